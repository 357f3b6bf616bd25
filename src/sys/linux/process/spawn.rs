//! Starting compilers and workers: with no shell, default signal actions, and a process group that cannot outlive us.

use std::ffi::{CString, OsStr, OsString, c_char};
use std::mem::{MaybeUninit, transmute};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fmt, io, ptr};

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use super::{Exit, Process};
use crate::sys::linux::file::Metadata;
use crate::sys::linux::fork;
use crate::sys::linux::poll::{NO_FD, PollFlags};
use crate::sys::linux::private_fd::PrivateFd;
use crate::sys::{Deadline, fault};

/// The child's number for the reading end of its kill pipe. It is above the descriptors that shell scripts can name.
///
/// The pipe is set up for signal-driven I/O, with SIGKILL as the signal and the child's process group as the owner. So
/// the kernel kills the group when we write to the pipe, or when our death closes it. Unlike `kill`, that is safe even
/// after the group's leader has been reaped and its pid reused.
pub(super) const KILL_PIPE_FD: RawFd = 10;
/// A worker's number for its channel to the host.
pub(super) const CHANNEL_FD: RawFd = 11;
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
    /// All of its variables. If a name is repeated, the last value is used.
    pub environment: Vec<(OsString, OsString)>,
    /// Its working directory, if that is not ours.
    pub folder: Option<PathBuf>,
}

/// Quotes the arguments so that a shell would accept them.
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
    PrivateFd::open_several(|| {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
        let _ = fcntl_setfl(&reader, OFlags::NONBLOCK);
        Ok([reader, writer])
    })
}

/// Duplicates a descriptor above the numbers that the child is given, so that setting those up cannot overwrite it.
fn duplicate_high(fd: BorrowedFd<'_>) -> io::Result<PrivateFd> {
    PrivateFd::open(|| Ok(rustix::io::fcntl_dupfd_cloexec(fd, CHANNEL_FD + 1)?))
}

fn c_strings(texts: impl Iterator<Item = Vec<u8>>) -> io::Result<(Vec<CString>, Vec<*mut c_char>)> {
    let texts: Vec<CString> = texts.map(CString::new).collect::<Result<_, _>>()?;
    let pointers = texts.iter().map(|text| text.as_ptr().cast_mut()).chain([ptr::null_mut()]).collect();
    Ok((texts, pointers))
}

impl Command {
    /// Starts the program. Each pair is a descriptor of ours and the number that it has there; the standard ones
    /// that are not given lead to `/dev/null`.
    pub(super) fn spawn(&self, fds: &[(BorrowedFd<'_>, RawFd)]) -> io::Result<Child> {
        fault::check("sys.spawn")?;
        let kill_pipe = pipe()?;
        let given = fds.iter().copied().chain([(kill_pipe[0].as_fd(), KILL_PIPE_FD)]);
        let given: Vec<_> =
            given.map(|(ours, theirs)| Ok((duplicate_high(ours)?, theirs))).collect::<io::Result<_>>()?;
        // The pipe is armed before the start, so that this cannot undo its disarming by a worker's supervisor.
        let reader = kill_pipe[0].as_fd();
        // SAFETY: `reader` is open, and `F_SETSIG` takes an integer.
        if unsafe { libc::fcntl(reader.as_raw_fd(), F_SETSIG, libc::SIGKILL) } == 0 {
            let _ = fcntl_setfl(reader, OFlags::ASYNC);
        }
        let pid = self.posix_spawn(&given)?;
        let process = Process::open(pid.cast_unsigned());
        // SAFETY: `reader` is open, and `F_SETOWN` takes an integer, which is negative for a process group.
        unsafe { libc::fcntl(reader.as_raw_fd(), libc::F_SETOWN, -pid) };
        Ok(Child { process, kill_pipe, epoch: fork::epoch() })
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
            let mut errors: Vec<i32> = (0..=CHANNEL_FD).map(step).collect();
            errors.extend(folder.map(|folder| libc::posix_spawn_file_actions_addchdir_np(actions, folder.as_ptr())));
            // From glibc 2.34, the host's other descriptors can be closed too.
            let close_from = libc::dlsym(libc::RTLD_DEFAULT, c"posix_spawn_file_actions_addclosefrom_np".as_ptr());
            let close_from = transmute::<*mut libc::c_void, Option<CloseFrom>>(close_from);
            errors.extend(close_from.map(|close_from| close_from(actions, CHANNEL_FD + 1)));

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
    kill_pipe: [PrivateFd; 2],
    epoch: u32,
}

impl Child {
    /// How long to wait for a killed process to end. Only one that is stuck in a driver takes longer.
    pub const KILL_TIMEOUT: Duration = Duration::from_secs(2);

    /// Its pid.
    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    /// How it ended, or `None` if it still runs at the deadline.
    pub fn wait(&self, deadline: Deadline) -> Option<Exit> {
        loop {
            match self.process.exit() {
                None if !deadline.passed() => self.process.wait_for_exit_or([NO_FD; 2], PollFlags::empty(), deadline),
                exit => return exit,
            }
        }
    }

    pub(super) fn process(&self) -> &Process {
        &self.process
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.epoch != fork::epoch() {
            return;
        }
        let Process { pid: Some(pid), fd } = &self.process else { return };
        // We hold the reading end too, so this cannot raise SIGPIPE.
        let _ = rustix::io::write(&self.kill_pipe[1], &[0]);
        // While the leader runs, no other group can have its pid.
        if self.process.exit().is_none() {
            let _ = kill_process_group(*pid, Signal::KILL);
        }
        // `Unknown` means that the host has reaped it, so the pid may be another child's by now.
        if self.wait(Deadline::after(Self::KILL_TIMEOUT)).is_some_and(|exit| exit != Exit::Unknown) {
            let id = fd.as_ref().map_or(WaitId::Pid(*pid), |fd| WaitId::PidFd(fd.as_fd()));
            let _ = waitid(id, WaitIdOptions::EXITED | WaitIdOptions::NOHANG);
        }
    }
}
