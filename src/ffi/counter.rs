//! The atomic counter, for C.

use std::ffi::c_char;
use std::sync::atomic::Ordering::SeqCst;

use super::arguments::{optional_text, output, text, timeout, write_optional};
use super::boundary::boundary;
use super::handles::{self, Kind, Object, Typed};
use crate::abi::{stoker_counter, stoker_status};
use crate::queue::Counter;

impl Object for Counter {
    fn describe(&self) -> serde_json::Value {
        Counter::describe(self)
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for Counter {
    const KIND: Kind = Kind::Counter;
}

/// Creates a 64-bit atomic counter. Its operations are sequentially consistent, and wrap around.
///
/// `name` may be NULL. If it is not, other processes of the same user and `STOKER_NAMESPACE` can open the counter until
/// this handle is released.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_counter_create(
    name: *const c_char,
    value: u64,
    counter: *mut stoker_counter,
) -> stoker_status {
    boundary(|| {
        // SAFETY: `name` is NULL or a C string; `counter` is NULL or writable.
        let (name, counter) = unsafe { (optional_text(name, "name")?, output(counter, "counter")?) };
        counter.write(handles::insert(Counter::create(name, value)?)?);
        Ok(())
    })
}

/// Waits for a counter of this name to exist, and opens it. The new handle keeps working after the creator has exited.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_counter_open(
    name: *const c_char,
    timeout_ms: i64,
    counter: *mut stoker_counter,
) -> stoker_status {
    boundary(|| {
        // SAFETY: `name` is NULL or a C string; `counter` is NULL or writable.
        let (name, counter) = unsafe { (text(name, "name")?, output(counter, "counter")?) };
        counter.write(handles::insert(Counter::open(name, timeout(timeout_ms)?)?)?);
        Ok(())
    })
}

/// Reads the counter.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_counter_load(counter: stoker_counter, value: *mut u64) -> stoker_status {
    boundary(|| {
        let counter = handles::borrow::<Counter>(counter)?;
        // SAFETY: `value` is NULL or writable.
        unsafe { output(value, "value") }?.write(counter.atomic().load(SeqCst));
        Ok(())
    })
}

/// Sets the counter.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_counter_store(counter: stoker_counter, value: u64) -> stoker_status {
    boundary(|| handles::borrow::<Counter>(counter).map(|counter| counter.atomic().store(value, SeqCst)))
}

/// Adds to the counter, and returns the value that it had before. `previous` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_counter_add(counter: stoker_counter, amount: u64, previous: *mut u64) -> stoker_status {
    boundary(|| {
        let before = handles::borrow::<Counter>(counter)?.atomic().fetch_add(amount, SeqCst);
        // SAFETY: `previous` is NULL or writable.
        unsafe { write_optional(previous, before) };
        Ok(())
    })
}

/// Subtracts from the counter, and returns the value that it had before. `previous` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_counter_subtract(
    counter: stoker_counter,
    amount: u64,
    previous: *mut u64,
) -> stoker_status {
    // SAFETY: `previous` is NULL or writable.
    unsafe { stoker_counter_add(counter, amount.wrapping_neg(), previous) }
}
