//! The limit on compilers that run at once, across the processes of one user, machine and namespace.

use std::io::ErrorKind;
use std::time::Duration;

use super::bytes::hex;
use crate::flags;
use crate::log::emit;
use crate::sys::socket::Socket;
use crate::sys::{machine, process};

/// Permission to run one compiler. It is an abstract socket's name, which the kernel frees if its holder dies.
/// Forked children do not inherit it.
pub(super) struct JobSlot {
    _name: Option<Socket>,
}

impl JobSlot {
    /// Waits for a free slot. The wait ends, since every compiler has a time limit.
    pub fn take(source: &str) -> Self {
        let jobs = Some(flags::COMPILE_JOBS.get()).filter(|&jobs| jobs > 0);
        let jobs = jobs.unwrap_or_else(|| machine::usable_processors().max(4).into());
        let scope = format!("stoker/compile/{}/{:.16}", process::user(), hex(flags::NAMESPACE.get().as_bytes()));
        let mut waited = false;
        loop {
            let mut tries = (0..jobs).map(|number| Socket::listen(&format!("{scope}/{number}")));
            if let Some(taken) =
                tries.find(|tried| !tried.as_ref().is_err_and(|cause| cause.kind() == ErrorKind::AddrInUse))
            {
                return Self {
                    _name: taken.inspect_err(|cause| emit!(Warn, "STOKER_COMPILE_JOBS cannot be kept: {cause}")).ok(),
                };
            }
            if !std::mem::replace(&mut waited, true) {
                emit!(Info, "{source} waits for one of {jobs} compilers to end (STOKER_COMPILE_JOBS)");
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}
