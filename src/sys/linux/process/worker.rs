//! Settings that a worker process applies to itself: reporting fatal signals, and ending with its parent.

use std::io::{self, Cursor, Write};
use std::{mem, ptr};

use super::{Process, signal_name};
use crate::sys::linux::errno::checked;
use crate::sys::linux::map::Map;
use crate::sys::linux::{fork, native_thread};

/// Writes a fatal signal's name to standard error before the process dies of it.
///
/// A signal that the host handles or ignores is left alone, since it may not be fatal at all.
pub fn report_fatal_signals() -> io::Result<()> {
    extern "C" fn report(signal: i32) {
        let mut line = Cursor::new([0_u8; 96]);
        let name = signal_name(signal).unwrap_or("?");
        let _ = writeln!(line, "stoker: worker {} is ending on signal {signal} ({name})", std::process::id());
        let _ = rustix::io::write(rustix::stdio::stderr(), &line.get_ref()[..line.position() as usize]);
        // SAFETY: `raise` is async-signal-safe. `SA_RESETHAND` has restored the default action, so the signal ends the
        // process once this handler returns and unblocks it.
        unsafe { libc::raise(signal) };
    }

    // SAFETY: all zeroes is valid for these structs, and the new stack is never unmapped.
    unsafe {
        // After a stack overflow, the handler can run only on an alternate stack.
        let mut stack: libc::stack_t = mem::zeroed();
        checked(libc::sigaltstack(ptr::null(), &mut stack))?;
        if stack.ss_flags & libc::SS_DISABLE != 0 {
            let map = Map::anonymous(64 << 10)?;
            let stack = libc::stack_t { ss_sp: map.start().cast(), ss_flags: 0, ss_size: map.size() };
            checked(libc::sigaltstack(&stack, ptr::null_mut()))?;
            mem::forget(map);
        }
        for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGABRT, libc::SIGTERM] {
            let mut action: libc::sigaction = mem::zeroed();
            checked(libc::sigaction(signal, ptr::null(), &mut action))?;
            if action.sa_sigaction == libc::SIG_DFL {
                action.sa_sigaction = report as extern "C" fn(i32) as usize;
                action.sa_flags = libc::SA_RESETHAND | libc::SA_ONSTACK;
                checked(libc::sigaction(signal, &action, ptr::null_mut()))?;
            }
        }
    }
    Ok(())
}

/// Kills this process when `parent`, by default the one that started it, ends or has ended.
///
/// `PR_SET_PDEATHSIG` would fire when the *thread* that forked ends, so a thread of ours waits instead.
pub fn exit_with_parent(parent: Option<u32>) -> io::Result<()> {
    // An orphan's `getppid` names whoever adopted it.
    let parent = Process::open(parent.or_else(fork::parent).unwrap_or_else(std::os::unix::process::parent_id));
    if parent.pid() == 0 {
        return Err(io::Error::other("the parent is outside this process's pid namespace"));
    }
    native_thread::spawn(c"stoker-parent", move || {
        parent.await_exit();
        let _ = Process::open(std::process::id()).kill();
    })
}
