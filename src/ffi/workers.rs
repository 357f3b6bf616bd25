//! Monitoring and preparing worker processes, for C.

use std::ffi::c_void;

use super::arguments::{items, known_flags, output, timeout, write_optional};
use super::boundary::boundary;
use super::handles::{self, Kind, Object, Typed};
use super::hold::Hold;
use crate::abi::{
    STOKER_WORKER_END_WITH_PARENT, STOKER_WORKER_NAME_SIGNAL, stoker_handle, stoker_status, stoker_watch,
};
use crate::error::{Result, bail};
use crate::queue::{Exit, Watch, prepare_worker};
use crate::sys::fork_copy::{self, ForkCopy};

impl Object for Watch {
    fn describe(&self) -> serde_json::Value {
        Watch::describe(self)
    }

    fn released(&self) {
        self.interrupt();
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for Watch {
    const KIND: Kind = Kind::Watch;
}

fn process_id(pid: i32) -> Result<u32> {
    if pid > 0 { Ok(pid.unsigned_abs()) } else { bail!(Argument, "{pid} is not a process id") }
}

/// Creates an empty set of processes to monitor. They need not be children, and Stoker never reaps them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_watch_create(watch: *mut stoker_watch) -> stoker_status {
    boundary(|| {
        // SAFETY: `watch` is NULL or writable.
        unsafe { output(watch, "watch") }?.write(handles::insert(Watch::default())?);
        Ok(())
    })
}

/// Starts monitoring a process, which uses one file descriptor. Fails with `STOKER_E_NOT_FOUND` if it has been reaped.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_watch_add(watch: stoker_watch, pid: i32) -> stoker_status {
    boundary(|| handles::borrow::<Watch>(watch)?.add(process_id(pid)?))
}

/// Stops monitoring a process.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_watch_remove(watch: stoker_watch, pid: i32) -> stoker_status {
    boundary(|| handles::borrow::<Watch>(watch)?.remove(process_id(pid)?))
}

/// Waits for a monitored process to fail, which is to end in any way but with exit code 0.
///
/// It returns the same process each time until that is removed, and `STOKER_TIMEOUT` if none has failed. `signal`
/// receives the fatal signal or 0, and `exit_code` the code or -1. If the system no longer has the exit status, they
/// are 0 and -1. Any output may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_watch_wait(
    watch: stoker_watch,
    timeout_ms: i64,
    pid: *mut i32,
    signal: *mut i32,
    exit_code: *mut i32,
) -> stoker_status {
    boundary(|| {
        let failure = handles::borrow::<Watch>(watch)?.wait(timeout(timeout_ms)?)?;
        // SAFETY: `pid`, `signal` and `exit_code` are NULL or writable.
        unsafe {
            write_optional(pid, failure.pid as i32);
            write_optional(signal, if let Exit::Signal(signal) = failure.exit { signal } else { 0 });
            write_optional(exit_code, if let Exit::Code(code) = failure.exit { code } else { -1 });
        }
        Ok(())
    })
}

/// Sets up the behaviour that `flags` (`STOKER_WORKER_*`) ask for. Call it once, in a worker process.
///
/// Signal handlers are installed only for signals that have their default action. `parent` is the process whose end
/// kills this one; 0 is the current parent. A worker that was started by `exec` should pass its parent's id, in case
/// the parent has already ended.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_worker_prepare(flags: u32, parent: i32) -> stoker_status {
    boundary(|| {
        known_flags(flags, STOKER_WORKER_NAME_SIGNAL | STOKER_WORKER_END_WITH_PARENT, "flags")?;
        let parent = (parent != 0).then(|| process_id(parent)).transpose()?;
        prepare_worker(flags & STOKER_WORKER_NAME_SIGNAL != 0, flags & STOKER_WORKER_END_WITH_PARENT != 0, parent)
    })
}

/// Lets forked children read host memory that they would not inherit, such as a pinned buffer or a reserved slot.
///
/// Until the caller releases `hold`, each fork copies the `size` bytes at `data`, and the child finds that copy at the
/// same address. The bytes must stay readable until then. For a batch, `stoker_queue_take_mapped` copies less.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_copy_on_fork(
    data: *const c_void,
    size: usize,
    hold: *mut stoker_handle,
) -> stoker_status {
    boundary(|| {
        // SAFETY: `hold` is NULL or writable, and `data` is NULL or has `size` bytes until the hold is released.
        unsafe {
            let (bytes, hold) = (items(data.cast::<u8>(), size, "data")?, output(hold, "hold")?);
            if !fork_copy::is_mapped(bytes.as_ptr(), size) {
                bail!(Argument, "size is {size}, but there is not that much host memory at data");
            }
            hold.write(handles::insert(Hold::new(ForkCopy::new(bytes.as_ptr(), size)))?);
        }
        Ok(())
    })
}
