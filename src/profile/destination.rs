//! Where a recording that `STOKER_PROFILE` started is saved: a file that no other process also uses.

use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::{env, process};

use xxhash_rust::xxh3::xxh3_128;

use super::timeline::Profile;
use crate::error::Result;
use crate::flags;
use crate::log::{self, Level};
use crate::sys::socket::Socket;
use crate::sys::stderr::Stderr;
use crate::sys::{fork, identity};

/// Those of torchrun, Open MPI, MPICH and Slurm.
const RANK_VARIABLES: [&str; 4] = ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"];

/// Where this process's trace goes.
pub(super) struct Destination {
    path: PathBuf,
    /// A lock on the path: an abstract socket, which the kernel frees however the process ends.
    _lock: Option<Socket>,
}

/// This process's rank, if a launcher gave it one.
pub(super) fn rank() -> Option<u32> {
    RANK_VARIABLES.iter().find_map(|name| env::var(name).ok()?.parse().ok())
}

impl Destination {
    /// `None` if the flag is not set.
    pub fn from_flag() -> Option<Self> {
        let pattern = Some(flags::PROFILE.get()).filter(|pattern| !pattern.is_empty())?;
        let (path, placeholders) = expand(&pattern);
        // The host may change its folder before the end.
        let mut path = path::absolute(&path).unwrap_or(path);
        if placeholders.contains('p') {
            return Some(Self { path, _lock: None });
        }
        if let Some(rank) = rank().filter(|&rank| rank > 0 && !placeholders.contains('r')) {
            path = tagged(&path, &format!("rank{rank}"));
        }
        let name = format!("stoker-profile-{:032x}", xxh3_128(path.as_os_str().as_bytes()));
        let lock = if fork::epoch() == 0 { Socket::listen(&name) } else { Err(ErrorKind::AddrInUse.into()) };
        if lock.as_ref().is_err_and(|cause| cause.kind() == ErrorKind::AddrInUse) {
            path = tagged(&path, &process::id().to_string());
        }
        Some(Self { path, _lock: lock.ok() })
    }

    /// Saves the profile. The host's log handler may be gone by now, so messages go to standard error.
    pub fn save(&self, profile: &Result<Profile>) {
        let (path, saved) = (&self.path, profile.as_ref().map_err(Clone::clone));
        let (level, message) = match saved.and_then(|profile| profile.save(path).map(|()| profile)) {
            Err(error) => (Level::Error, format!("{error}\n")),
            Ok(profile) if log::enabled(Level::Info, "stoker::profile") => {
                (Level::Info, format!("saved the profile as {path:?}\n{}", profile.table()))
            }
            Ok(Profile { overflow: Some(overflow), .. }) => {
                (Level::Warn, format!("{path:?} lacks {} events; raise STOKER_PROFILE_BYTES\n", overflow.events))
            }
            Ok(_) => return,
        };
        if log::enabled(level, "stoker::profile") {
            let _ = Stderr.write_all(format!("stoker: {message}").as_bytes());
        }
    }
}

/// The path, and the letters of the placeholders that it had.
fn expand(pattern: &str) -> (PathBuf, String) {
    let (mut path, mut used, mut letters) = (String::new(), String::new(), pattern.chars().peekable());
    while let Some(letter) = letters.next() {
        let placeholder = letters.next_if(|next| letter == '%' && "prh%".contains(*next));
        used.extend(placeholder);
        match placeholder {
            Some('p') => path += &process::id().to_string(),
            Some('r') => path += &rank().unwrap_or(0).to_string(),
            Some('h') => path += identity::host(),
            _ => path.push(letter),
        }
    }
    (path.into(), used)
}

/// `trace.json` becomes `trace.TAG.json`.
fn tagged(path: &Path, tag: &str) -> PathBuf {
    path.with_extension(tag).with_added_extension(path.extension().unwrap_or_default())
}
