//! Watching and preparing worker processes, for C.

use std::ffi::c_void;

use super::arguments::{items, known_flags, output, timeout, write_optional};
use super::guard::guard;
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

/// Creates an empty set of processes to watch. They need not be children, and none is ever reaped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_watch_create(watch: *mut stoker_watch) -> stoker_status {
    guard(|| {
        // SAFETY: the caller's pointer is NULL or writable.
        unsafe { output(watch, "watch") }?.write(handles::insert(Watch::default())?);
        Ok(())
    })
}

/// Starts watching a process, which takes one descriptor. Fails with `STOKER_E_NOT_FOUND` if it has been reaped.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_watch_add(watch: stoker_watch, pid: i32) -> stoker_status {
    guard(|| handles::borrow::<Watch>(watch)?.add(process_id(pid)?))
}

/// Stops watching a process.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_watch_remove(watch: stoker_watch, pid: i32) -> stoker_status {
    guard(|| handles::borrow::<Watch>(watch)?.remove(process_id(pid)?))
}

/// Gives a watched process that has failed, the same one until it is removed, or `STOKER_TIMEOUT` if none has.
///
/// To fail is to end in any way but with exit code 0. `signal` receives the signal or 0, and `exit_code` the code
/// or -1; where the system no longer tells, they are 0 and -1. Any output may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_watch_wait(
    watch: stoker_watch,
    timeout_ms: i64,
    pid: *mut i32,
    signal: *mut i32,
    exit_code: *mut i32,
) -> stoker_status {
    guard(|| {
        let failure = handles::borrow::<Watch>(watch)?.wait(timeout(timeout_ms)?)?;
        // SAFETY: the caller's pointers are NULL or writable.
        unsafe {
            write_optional(pid, failure.pid as i32);
            write_optional(signal, if let Exit::Signal(signal) = failure.exit { signal } else { 0 });
            write_optional(exit_code, if let Exit::Code(code) = failure.exit { code } else { -1 });
        }
        Ok(())
    })
}

/// Called once in a worker process, to opt in to what `flags` (`STOKER_WORKER_*`) say.
///
/// Handlers are installed only for signals whose action is the default. `parent` is the process to end with; 0 is
/// the one that started this one. A worker that was started by `exec` should pass it, in case it has ended already.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_worker_prepare(flags: u32, parent: i32) -> stoker_status {
    guard(|| {
        known_flags(flags, STOKER_WORKER_NAME_SIGNAL | STOKER_WORKER_END_WITH_PARENT, "flags")?;
        let parent = (parent != 0).then(|| process_id(parent)).transpose()?;
        prepare_worker(flags & STOKER_WORKER_NAME_SIGNAL != 0, flags & STOKER_WORKER_END_WITH_PARENT != 0, parent)
    })
}

/// Lets forked children read host memory that they would not inherit, such as a pinned buffer or a reserved slot.
///
/// Until `hold` is released, each fork copies the `size` bytes at `data`, and the child finds that copy at the same
/// address. They must stay readable until then. For a batch, `stoker_queue_take_mapped` copies less.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_copy_on_fork(
    data: *const c_void,
    size: usize,
    hold: *mut stoker_handle,
) -> stoker_status {
    guard(|| {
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
