//! A worker is two processes. The server runs calls. Its parent, the supervisor, runs none of the host's code. As a
//! subreaper it adopts the server's orphans, whatever group or session they have moved to, and kills them at the end.

use std::time::Duration;
use std::{fs, io, ptr};

use rustix::process::{self, DumpableBehavior, Pid, Signal, WaitOptions};

use super::spawn::{CHANNEL_FD, KILL_PIPE_FD};
use super::{Exit, Process, WorkerChannel};
use crate::sys::Deadline;
use crate::sys::linux::errno::checked;
use crate::sys::linux::poll::{NO_FD, PollFlags, poll_until};
use crate::sys::linux::{file, signal};

/// Forks the server, and returns in it. The supervisor ends when the server does, or when the host hangs up or dies.
///
/// [`WorkerChannel::is_inherited`] must be true, which shows that this process was started only to be a worker.
pub fn become_server() -> io::Result<WorkerChannel> {
    // The kernel takes any pid here to mean "on".
    let _ = process::set_child_subreaper(Some(Pid::INIT));
    // SAFETY: the default action involves no handler.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    disarm_kill_pipe();
    flush_output();
    // SAFETY: the library's own state stays usable in a forked child. The child runs nothing else but the host's timed
    // functions, which the host registers in order to have them run there.
    match checked(unsafe { libc::fork() })? {
        0 => _ = process::set_parent_process_death_signal(Some(Signal::KILL)),
        server => signal::with_all_blocked(|| supervise(&Process::open(server.cast_unsigned()))),
    }
    WorkerChannel::inherited()
}

/// The kill pipe would end the supervisor before it could kill the server's descendants.
fn disarm_kill_pipe() {
    // SAFETY: a worker inherits this descriptor from `spawn`, and nothing in it owns the number. If a wrapper script
    // has closed it, both calls fail with `EBADF`.
    unsafe {
        libc::fcntl(KILL_PIPE_FD, libc::F_SETFL, 0);
        libc::close(KILL_PIPE_FD);
    }
}

/// Flushes C's buffered streams, whose contents would be lost if the worker were killed.
pub fn flush_output() {
    // SAFETY: `fflush` accepts NULL, which means every stream.
    unsafe { libc::fflush(ptr::null_mut()) };
}

/// Ends the server, without running the exit handlers of a host that never reached its own work.
pub fn exit_now(code: i32) -> ! {
    // SAFETY: `_exit` takes only an integer, and runs no code of this process.
    unsafe { libc::_exit(code) }
}

fn supervise(server: &Process) -> ! {
    let exit = loop {
        if let Some(exit) = server.exit() {
            break exit;
        }
        // The channel's data is the server's to read, so this polls only for a hang-up.
        if poll_until([(CHANNEL_FD, PollFlags::RDHUP)], Deadline::after(Duration::ZERO)) {
            let _ = server.kill();
            break Exit::Code(0);
        }
        server.wait_for_exit_or([CHANNEL_FD, NO_FD], PollFlags::RDHUP, Deadline::NEVER);
    };
    kill_descendants();
    // The supervisor dies of the server's signal, so that the host sees it, but without a second core dump.
    if let Exit::Signal(signal) = exit {
        let _ = process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
        // SAFETY: all zeroes is the empty signal set, and the default action involves no handler.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::pthread_sigmask(libc::SIG_SETMASK, &std::mem::zeroed(), ptr::null_mut());
            libc::raise(signal);
        }
    }
    exit_now(if let Exit::Code(code) = exit { code } else { 1 })
}

/// Kills and reaps children until there are none. Each one that dies leaves its own children to the supervisor.
fn kill_descendants() {
    let own = std::process::id().to_string();
    let is_child = |pid: &i32| {
        let status = fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
        String::from_utf8_lossy(&status).rsplit_once(") ").is_some_and(|(_, rest)| rest.split(' ').nth(1) == Some(&own))
    };
    // A child's pid cannot be reused until we reap it, so `kill` cannot hit another process.
    while process::wait(WaitOptions::NOHANG).is_ok() {
        let names = file::names("/proc".as_ref()).unwrap_or_default();
        let pids = names.iter().filter_map(|name| name.to_str()?.parse().ok());
        let mut children: Vec<Pid> = pids.filter(is_child).filter_map(Pid::from_raw).collect();
        children.retain(|&pid| process::kill_process(pid, Signal::KILL).is_ok());
        if children.is_empty() {
            return;
        }
        children.into_iter().for_each(|pid| _ = process::waitpid(Some(pid), WaitOptions::empty()));
    }
}
