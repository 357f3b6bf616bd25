//! Holds: handles whose only job is to keep returned memory alive.

use std::any::Any;
use std::ffi::c_char;

use super::arguments::{c_text, output};
use super::handles::{self, Kind, Object, Typed};
use crate::abi::stoker_handle;
use crate::error::Result;

/// Owns host memory to which a call has returned a pointer.
pub(super) struct Hold {
    kept: Box<dyn Any + Send + Sync>,
}

impl Hold {
    pub(super) fn new(kept: impl Send + Sync + 'static) -> Self {
        Self { kept: Box::new(kept) }
    }

    /// The owned value, if it is a `T`.
    pub(super) fn get<T: Any>(&self) -> Option<&T> {
        self.kept.downcast_ref()
    }
}

impl Object for Hold {
    fn describe(&self) -> serde_json::Value {
        serde_json::json!({})
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for Hold {
    const KIND: Kind = Kind::Hold;
    const SURVIVES_FORK: bool = true;
}

/// Returns a copy of `text` to C: `*pointer` is valid until `*hold` is released.
pub(super) unsafe fn return_text(
    text: &str,
    pointer: *mut *const c_char,
    what: &str,
    hold: *mut stoker_handle,
) -> Result<()> {
    // SAFETY: `pointer` and `hold` are NULL or writable.
    let (pointer, hold) = unsafe { (output(pointer, what)?, output(hold, "hold")?) };
    let text = c_text(text).into_bytes_with_nul();
    let start = text.as_ptr().cast();
    hold.write(handles::insert(Hold::new(text))?);
    pointer.write(start);
    Ok(())
}
