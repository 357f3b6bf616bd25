//! Starting compilers and workers: without a shell, with fresh signals, in a process group that cannot outlive us.

use std::ffi::{CString, OsStr, OsString, c_char};
use std::mem::{MaybeUninit, transmute};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fmt, io, ptr};

use super::{Exit, Process};
use crate::sys::file::Metadata;
use crate::sys::fork::{self, PrivateFd};
use crate::sys::socket::poll_for;
use crate::sys::{Deadline, checked, fault};

/// Where a child finds its lifeline: above the descriptors that shell scripts can name.
pub(super) const LIFELINE: RawFd = 10;
/// Where a worker finds its channel.
pub(super) const CHANNEL: RawFd = 11;
/// Linux's number on every architecture that we support. The `libc` crate lacks it.
const F_SETSIG: i32 = 10;

/// The program that a name means to a process with this `PATH` and working folder, as `execvp` would find it.
pub fn find_program(name: &OsStr, search_path: Option<&OsStr>, folder: &Path) -> Option<PathBuf> {
    let runs = |path: &PathBuf| Metadata::of_target(path).is_ok_and(|metadata| metadata.is_executable());
    if name.as_bytes().contains(&b'/') {
        return Some(folder.join(name)).filter(runs);
    }
    let entries = env::split_paths(search_path.unwrap_or("/usr/bin:/bin".as_ref()));
    entries.map(|entry| folder.join(entry).join(name)).find(runs)
}

/// A program to start.
#[derive(Clone, Debug, Default)]
pub struct Command {
    /// The file to run.
    pub program: PathBuf,
    /// Its name, then its arguments.
    pub words: Vec<OsString>,
    /// All of its variables. The last of a name counts.
    pub environment: Vec<(OsString, OsString)>,
    /// Its working directory, if that is not ours.
    pub folder: Option<PathBuf>,
}

/// As a person could paste it into a shell.
impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quote = |word: &OsString| match word.to_string_lossy() {
            word if !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "+,-./:=@_".contains(c)) => {
                word.into_owned()
            }
            word => format!("'{}'", word.replace('\'', r"'\''")),
        };
        f.write_str(&self.words.iter().map(quote).collect::<Vec<_>>().join(" "))
    }
}

/// The reading end, which never blocks, and the writing end.
pub(super) fn pipe() -> io::Result<[PrivateFd; 2]> {
    // SAFETY: there is room for both descriptors, which are then ours alone.
    PrivateFd::open_several(|| unsafe {
        let mut fds = [-1; 2];
        checked(libc::pipe2(fds.as_mut_ptr(), libc::O_CLOEXEC))?;
        libc::fcntl(fds[0], libc::F_SETFL, libc::O_NONBLOCK);
        Ok(fds.map(|fd| OwnedFd::from_raw_fd(fd)))
    })
}

/// A copy that filling the child's low descriptors cannot overwrite.
fn out_of_the_way(fd: RawFd) -> io::Result<PrivateFd> {
    // SAFETY: the call takes no pointers, and the new descriptor is ours alone.
    PrivateFd::open(|| unsafe {
        checked(libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, CHANNEL + 1)).map(|copy| OwnedFd::from_raw_fd(copy))
    })
}

fn c_strings(texts: impl Iterator<Item = Vec<u8>>) -> io::Result<(Vec<CString>, Vec<*mut c_char>)> {
    let texts: Vec<CString> = texts.map(CString::new).collect::<Result<_, _>>()?;
    let pointers = texts.iter().map(|text| text.as_ptr().cast_mut()).chain([ptr::null_mut()]).collect();
    Ok((texts, pointers))
}

impl Command {
    /// Starts the program. Each pair is a descriptor of ours and the number that it has there; the standard ones
    /// that are not given lead to `/dev/null`.
    pub(super) fn spawn(&self, fds: &[(RawFd, RawFd)]) -> io::Result<Child> {
        fault::check("sys.spawn")?;
        let lifeline = pipe()?;
        let given = fds.iter().copied().chain([(lifeline[0].as_raw_fd(), LIFELINE)]);
        let given: Vec<_> =
            given.map(|(ours, theirs)| Ok((out_of_the_way(ours)?, theirs))).collect::<io::Result<_>>()?;
        // When the writing end is written to, or closes with our death, the kernel itself kills the group. Unlike
        // `kill`, that is safe once the leader has been reaped and its number may be another's. It is armed before the
        // start, so that a worker's supervisor, which disarms it, always has the last word.
        let watched = lifeline[0].as_raw_fd();
        // SAFETY: the calls take no pointers.
        unsafe {
            if libc::fcntl(watched, F_SETSIG, libc::SIGKILL) == 0 {
                libc::fcntl(watched, libc::F_SETFL, libc::O_ASYNC);
            }
        }
        let pid = self.posix_spawn(&given)?;
        let process = Process::open(pid.cast_unsigned());
        // SAFETY: as above.
        unsafe { libc::fcntl(watched, libc::F_SETOWN, -pid) };
        Ok(Child { process, lifeline, epoch: fork::epoch() })
    }

    fn posix_spawn(&self, fds: &[(PrivateFd, RawFd)]) -> io::Result<i32> {
        type CloseFrom = unsafe extern "C" fn(*mut libc::posix_spawn_file_actions_t, i32) -> i32;
        let c_path = |path: &PathBuf| CString::new(path.as_os_str().as_bytes());
        let (program, folder) = (c_path(&self.program)?, self.folder.as_ref().map(c_path).transpose()?);
        let (_words, words) = c_strings(self.words.iter().map(|word| word.as_bytes().to_vec()))?;
        let variables: std::collections::BTreeMap<_, _> = self.environment.iter().cloned().collect();
        let (_variables, variables) =
            c_strings(variables.iter().map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat()))?;
        let (mut actions, mut attributes, mut signals) =
            (MaybeUninit::uninit(), MaybeUninit::uninit(), MaybeUninit::uninit());
        let (actions, attributes, signals) = (actions.as_mut_ptr(), attributes.as_mut_ptr(), signals.as_mut_ptr());
        // SAFETY: each struct is initialised before it is used and destroyed after, and the strings outlive the calls.
        unsafe {
            libc::posix_spawnattr_init(attributes);
            libc::sigemptyset(signals);
            libc::posix_spawnattr_setsigmask(attributes, signals);
            // A compiler that inherited an ignored SIGCHLD could not wait for its own passes.
            libc::sigfillset(signals);
            libc::posix_spawnattr_setsigdefault(attributes, signals);
            let flags = libc::POSIX_SPAWN_SETPGROUP | libc::POSIX_SPAWN_SETSIGDEF | libc::POSIX_SPAWN_SETSIGMASK;
            libc::posix_spawnattr_setflags(attributes, flags as _);

            libc::posix_spawn_file_actions_init(actions);
            let step = |number| match fds.iter().find(|(_, theirs)| *theirs == number) {
                Some((ours, _)) => libc::posix_spawn_file_actions_adddup2(actions, ours.as_raw_fd(), number),
                None if number > libc::STDERR_FILENO => libc::posix_spawn_file_actions_addclose(actions, number),
                None => libc::posix_spawn_file_actions_addopen(actions, number, c"/dev/null".as_ptr(), libc::O_RDWR, 0),
            };
            let mut errors: Vec<i32> = (0..=CHANNEL).map(step).collect();
            errors.extend(folder.map(|folder| libc::posix_spawn_file_actions_addchdir_np(actions, folder.as_ptr())));
            // The host's other descriptors stay behind too, from glibc 2.34.
            let close_from = libc::dlsym(libc::RTLD_DEFAULT, c"posix_spawn_file_actions_addclosefrom_np".as_ptr());
            let close_from = transmute::<*mut libc::c_void, Option<CloseFrom>>(close_from);
            errors.extend(close_from.map(|close_from| close_from(actions, CHANNEL + 1)));

            let mut pid = 0;
            let error = errors.into_iter().find(|&error| error != 0).unwrap_or_else(|| {
                libc::posix_spawn(&mut pid, program.as_ptr(), actions, attributes, words.as_ptr(), variables.as_ptr())
            });
            libc::posix_spawn_file_actions_destroy(actions);
            libc::posix_spawnattr_destroy(attributes);
            if error == 0 { Ok(pid) } else { Err(io::Error::from_raw_os_error(error)) }
        }
    }
}

/// A process that we started. Dropping it kills its group, and so does our death.
#[derive(Debug)]
pub struct Child {
    process: Process,
    lifeline: [PrivateFd; 2],
    epoch: u32,
}

impl Child {
    /// How long a killed process may take to go. Only one that is stuck in a driver takes longer.
    pub const KILL_TIMEOUT: Duration = Duration::from_secs(2);

    /// Its number.
    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    /// How it ended, or `None` if it still runs at the deadline.
    pub fn wait(&self, deadline: Deadline) -> Option<Exit> {
        loop {
            match self.process.exit() {
                None if !deadline.passed() => self.process.pause([-1; 2], 0, deadline),
                exit => return exit,
            }
        }
    }

    pub(super) fn process(&self) -> &Process {
        &self.process
    }
}

impl Process {
    /// Sleeps until it may have ended, or one of `fds` has `events`. -1 is no descriptor.
    pub(super) fn pause(&self, fds: [RawFd; 2], events: i16, deadline: Deadline) {
        let (own, deadline) = match &self.fd {
            Some(own) => (own.as_raw_fd(), deadline),
            None => (-1, deadline.at_most(Duration::from_millis(5))),
        };
        poll_for([(own, libc::POLLIN), (fds[0], events), (fds[1], events)], deadline);
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.epoch != fork::epoch() {
            return;
        }
        let Process { pid, fd } = &self.process;
        // SAFETY: the byte is readable, the pipe has our own reader, and `waitid` gets room for its answer. The
        // group's number is its leader's while that runs, and only our own child is reaped.
        unsafe {
            libc::write(self.lifeline[1].as_raw_fd(), c"".as_ptr().cast(), 1);
            if self.process.exit().is_none() {
                libc::kill(-pid, libc::SIGKILL);
            }
            if self.wait(Deadline::after(Self::KILL_TIMEOUT)).is_some_and(|exit| exit != Exit::Unknown) {
                let (kind, id) = fd.as_ref().map_or((libc::P_PID, *pid), |fd| (libc::P_PIDFD, fd.as_raw_fd()));
                libc::waitid(kind, id as _, &mut std::mem::zeroed(), libc::WEXITED | libc::WNOHANG);
            }
        }
    }
}
