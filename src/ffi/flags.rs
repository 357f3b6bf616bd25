//! Flags, for C.

use std::ffi::c_char;

use super::arguments::{optional_os_str, text, write_optional};
use super::boundary::boundary;
use super::hold::return_text;
use crate::abi::{stoker_handle, stoker_status};
use crate::error::error;
use crate::{flags, log};

/// Sets a flag, overriding the environment. A NULL `value` removes the override.
///
/// `name` is the environment variable's name, in any letter case and with or without `STOKER_`. An unknown name gives
/// `STOKER_E_NOT_FOUND` and a bad value `STOKER_E_ARGUMENT`; the message suggests the nearest match. Existing objects
/// keep the values that they were created with, except channels, which use the new ones.
///
/// A call with a group's name replaces earlier calls on its members.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_flag_set(name: *const c_char, value: *const c_char) -> stoker_status {
    boundary(|| {
        // SAFETY: `name` and `value` are NULL or C strings.
        let (name, value) = unsafe { (text(name, "name")?, optional_os_str(value, "value")?) };
        let flag = flags::find(name)?;
        let value = value.map(|value| flag.text_of(value)).transpose();
        log::set_flag(name, value.map_err(|why| error!(Argument, "flag {}: {why}", flag.name))?.as_deref())
    })
}

/// Reads a flag as text, which is valid until the caller releases `hold`. Booleans read `"true"` or `"false"`.
///
/// `source` receives one of `STOKER_FLAG_FROM_*`, and may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_flag_get(
    name: *const c_char,
    value: *mut *const c_char,
    source: *mut u32,
    hold: *mut stoker_handle,
) -> stoker_status {
    boundary(|| {
        log::report_flag_problems();
        // SAFETY: `name` is NULL or a C string; `value`, `hold` and `source` are NULL or writable.
        unsafe {
            let reading = flags::find(text(name, "name")?)?.read();
            return_text(&reading.value, value, "value", hold)?;
            write_optional(source, reading.source as u32);
        }
        Ok(())
    })
}

/// Lists every flag as a JSON array, which is valid until the caller releases `hold`.
///
/// Each item has `name`, `type`, `value` (without passwords), `source`, `through`, `default`, `group` and `help`.
/// `through` names the flag that was set: this one, or its group.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_flag_list(json: *mut *const c_char, hold: *mut stoker_handle) -> stoker_status {
    boundary(|| {
        log::report_flag_problems();
        // SAFETY: `json` and `hold` are NULL or writable.
        unsafe { return_text(&flags::describe().to_string(), json, "json", hold) }
    })
}
