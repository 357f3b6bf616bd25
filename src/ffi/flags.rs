//! Flags, for C.

use std::ffi::c_char;

use super::arguments::{optional_word, text, write_optional};
use super::guard::guard;
use super::hold::return_text;
use crate::abi::{stoker_handle, stoker_status};
use crate::error::error;
use crate::{flags, log};

/// Sets a flag, overriding the environment. A NULL `value` undoes that.
///
/// `name` is the environment variable's, in any letter case and with or without `STOKER_`. An unknown name gives
/// `STOKER_E_NOT_FOUND` and a bad value `STOKER_E_ARGUMENT`, each with the nearest match. Objects that exist
/// keep the values that they were made with, except channels, which take the new ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_flag_set(name: *const c_char, value: *const c_char) -> stoker_status {
    guard(|| {
        // SAFETY: the caller's pointers are NULL or C strings.
        let (name, value) = unsafe { (text(name, "name")?, optional_word(value, "value")?) };
        let flag = flags::find(name)?;
        let value = value.map(|value| flag.text_of(value)).transpose();
        log::set_flag(name, value.map_err(|why| error!(Argument, "flag {}: {why}", flag.name))?.as_deref())
    })
}

/// Reads a flag as text, which lives until `hold` is released. Booleans read `"true"` or `"false"`.
///
/// `source` receives one of `STOKER_FLAG_FROM_*`, and may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_flag_get(
    name: *const c_char,
    value: *mut *const c_char,
    source: *mut u32,
    hold: *mut stoker_handle,
) -> stoker_status {
    guard(|| {
        log::report_flag_problems();
        // SAFETY: the caller's pointers are NULL or valid.
        unsafe {
            let reading = flags::find(text(name, "name")?)?.read();
            return_text(&reading.value, value, "value", hold)?;
            write_optional(source, reading.source as u32);
        }
        Ok(())
    })
}

/// Lists every flag as a JSON array, which lives until `hold` is released.
///
/// Each item has `name`, `type`, `value` (without passwords), `source`, `through`, `default`, `group` and `help`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_flag_list(json: *mut *const c_char, hold: *mut stoker_handle) -> stoker_status {
    guard(|| {
        log::report_flag_problems();
        // SAFETY: the caller's pointers are NULL or writable.
        unsafe { return_text(&flags::describe().to_string(), json, "json", hold) }
    })
}
