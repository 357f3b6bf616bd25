//! A worker is two processes. One serves calls. Its parent, the supervisor, runs none of the host's code: it adopts the
//! server's orphans, whatever group or session they have moved to, and kills them all at the end.

use std::time::Duration;
use std::{fs, io, ptr};

use super::spawn::{CHANNEL, LIFELINE};
use super::{Exit, Process, WorkerChannel};
use crate::sys::socket::poll_for;
use crate::sys::{Deadline, checked, file, signal};

/// Forks the server, and returns in it. The supervisor ends as the server does, or when the host hangs up or dies.
///
/// [`WorkerChannel::is_inherited`] must be true: this process exists only to serve us.
pub fn become_server() -> io::Result<WorkerChannel> {
    // SAFETY: none of the calls takes a pointer but NULL, and the process has no other business that they disturb.
    unsafe {
        libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1);
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        // The lifeline would kill the supervisor before it could tidy up.
        libc::fcntl(LIFELINE, libc::F_SETFL, 0);
        libc::close(LIFELINE);
        flush_output();
        match checked(libc::fork())? {
            0 => libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL),
            server => signal::with_all_blocked(|| keep(&Process::open(server.cast_unsigned()))),
        };
    }
    WorkerChannel::inherited()
}

/// Writes out what C's streams hold, which killing the worker would lose.
pub fn flush_output() {
    // SAFETY: NULL means every stream.
    unsafe { libc::fflush(ptr::null_mut()) };
}

/// Ends the server, without running the exit handlers of a host that never reached its own work.
pub fn exit_now(code: i32) -> ! {
    // SAFETY: the call has no preconditions.
    unsafe { libc::_exit(code) }
}

fn keep(server: &Process) -> ! {
    let exit = loop {
        if let Some(exit) = server.exit() {
            break exit;
        }
        // The channel's data is the server's to read, so only its end is asked about.
        if poll_for([(CHANNEL, libc::POLLRDHUP)], Deadline::after(Duration::ZERO)) {
            let _ = server.kill();
            break Exit::Code(0);
        }
        server.pause([CHANNEL, -1], libc::POLLRDHUP, Deadline::NEVER);
    };
    kill_descendants();
    // SAFETY: the structs are valid, and the process is ending.
    unsafe {
        if let Exit::Signal(signal) = exit {
            libc::prctl(libc::PR_SET_DUMPABLE, 0);
            libc::signal(signal, libc::SIG_DFL);
            libc::pthread_sigmask(libc::SIG_SETMASK, &std::mem::zeroed(), ptr::null_mut());
            libc::raise(signal);
        }
    }
    exit_now(if let Exit::Code(code) = exit { code } else { 1 })
}

/// Each child that dies leaves its own children to us, so this goes on until there are none.
fn kill_descendants() {
    let own = std::process::id().to_string();
    let is_child = |pid: &i32| {
        let status = fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
        String::from_utf8_lossy(&status).rsplit_once(") ").is_some_and(|(_, rest)| rest.split(' ').nth(1) == Some(&own))
    };
    // SAFETY: no status is asked for, and a child's number stays its own until we reap it.
    unsafe {
        while libc::waitpid(-1, ptr::null_mut(), libc::WNOHANG) >= 0 {
            let names = file::names("/proc".as_ref()).unwrap_or_default();
            let children: Vec<i32> =
                names.iter().filter_map(|name| name.to_str()?.parse().ok()).filter(is_child).collect();
            let killed: Vec<i32> = children.into_iter().filter(|&pid| libc::kill(pid, libc::SIGKILL) == 0).collect();
            if killed.is_empty() {
                return;
            }
            killed.into_iter().for_each(|pid| _ = libc::waitpid(pid, ptr::null_mut(), 0));
        }
    }
}
