//! `STOKER_PROFILE`: a recording that the host did not ask for, and a file for it that no other process takes.

use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{env, panic, process};

use xxhash_rust::xxh3::xxh3_128;

use super::{Profile, recorder};
use crate::error::Result;
use crate::flags;
use crate::log::{self, Level};
use crate::sys::socket::Socket;
use crate::sys::stderr::Stderr;
use crate::sys::{Deadline, exit, fork, identity};

/// Those of torchrun, Open MPI, MPICH and Slurm.
const RANK_VARIABLES: [&str; 4] = ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"];
/// A signal's handler may call `exit` on a thread that was adding a record, whose lock is then held for good.
const PATIENCE_AT_EXIT: Duration = Duration::from_millis(500);

/// Where this process's trace goes.
pub(super) struct Destination {
    path: PathBuf,
    /// A name that stands for the path, and that the kernel frees however the process ends.
    _claim: Option<Socket>,
}

/// This process's rank, if a launcher gave it one.
pub(super) fn rank() -> Option<u32> {
    RANK_VARIABLES.iter().find_map(|name| env::var(name).ok()?.parse().ok())
}

impl Destination {
    /// Also sees to it that the recording is stopped at exit.
    pub fn from_flag() -> Option<Self> {
        static IS_HOOKED: AtomicBool = AtomicBool::new(false);
        extern "C" fn at_exit() {
            let _ = panic::catch_unwind(|| recorder::stop_at_exit(Deadline::after(PATIENCE_AT_EXIT)));
        }

        let pattern = Some(flags::PROFILE.get()).filter(|pattern| !pattern.is_empty())?;
        if !IS_HOOKED.swap(true, Relaxed) {
            exit::at_exit(at_exit);
        }
        let (path, placeholders) = expand(&pattern);
        // The host may change its folder before the end.
        let mut path = path::absolute(&path).unwrap_or(path);
        if placeholders.contains('p') {
            return Some(Self { path, _claim: None });
        }
        if let Some(rank) = rank().filter(|&rank| rank > 0 && !placeholders.contains('r')) {
            path = tagged(&path, &format!("rank{rank}"));
        }
        let name = format!("stoker-profile-{:032x}", xxh3_128(path.as_os_str().as_bytes()));
        let claim = if fork::epoch() == 0 { Socket::listen(&name) } else { Err(ErrorKind::AddrInUse.into()) };
        if claim.as_ref().is_err_and(|cause| cause.kind() == ErrorKind::AddrInUse) {
            path = tagged(&path, &process::id().to_string());
        }
        Some(Self { path, _claim: claim.ok() })
    }

    /// Saves the profile. The host's log handler may be gone by now, so what there is to say goes to standard error.
    pub fn receive(&self, profile: &Result<Profile>) {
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
