//! The profiler, for C.

use std::ffi::{CStr, c_char};

use super::arguments::{file_path, optional_c_text, output, sized, write_optional};
use super::boundary::boundary;
use super::handles::{self, Kind, Object, Typed};
use super::hold::return_text;
use crate::abi::{stoker_handle, stoker_profile, stoker_profile_options, stoker_status};
use crate::error::{Result, error};
use crate::profile::{self, Profile, Span};

impl Object for Profile {
    fn describe(&self) -> serde_json::Value {
        self.describe()
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for Profile {
    const KIND: Kind = Kind::Profile;
    const SURVIVES_FORK: bool = true;
}

/// A C string in any encoding, which must not be NULL.
#[inline]
unsafe fn bytes<'a>(pointer: *const c_char, what: &str) -> Result<&'a [u8]> {
    // SAFETY: `pointer` is NULL or a C string.
    Ok(unsafe { optional_c_text(pointer) }.ok_or_else(|| error!(Argument, "{what} is NULL"))?.to_bytes())
}

/// Starts recording the spans and counters of every thread, the library's and the host's. `options` may be NULL.
///
/// A process has one recording at a time, so a second start fails with `STOKER_E_STATE`. The exception is a recording
/// that the flag `STOKER_PROFILE` began, which is stopped and saved. A forked child does not inherit a recording.
///
/// In the flag `STOKER_PROFILE`, `%%` stands for `%`. Programs that run one after another replace each other's trace
/// unless the name has `%p`. An event's text takes extra space unless it was seen recently, and stopping needs up to 40
/// more bytes for each event. When the buffer fills, the earlier spans still end properly, the trace marks the place,
/// and `dropped` counts the rest. Device work queued behind 4,096 unfinished spans of one stream is dropped too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_profile_start(options: *const stoker_profile_options) -> stoker_status {
    boundary(|| {
        // SAFETY: `options` is readable for its `struct_size`, and any bytes are valid for its fields.
        let options = if options.is_null() { Default::default() } else { unsafe { sized(options, "options") }? };
        profile::start(Some(options.max_bytes).filter(|&bytes| bytes > 0))
    })
}

/// Stops the recording and returns a handle to it, or discards it if `profile` is NULL.
///
/// Fails with `STOKER_E_STATE` if nothing is being recorded. A recording that the flag `STOKER_PROFILE` began is also
/// saved. Spans that are still open end now. The call does not wait for devices: sync them first, or their unfinished
/// work is left out.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_profile_stop(profile: *mut stoker_profile) -> stoker_status {
    boundary(|| {
        let reserved = (!profile.is_null()).then(handles::ReservedHandle::new).transpose()?;
        let stopped = profile::stop()?;
        if let Some(reserved) = reserved {
            // SAFETY: `profile` is NULL or writable.
            unsafe { write_optional(profile, reserved.fill(stopped)) };
        }
        Ok(())
    })
}

/// Returns 1 while a recording is under way and else 0, so that a host can skip making a span's text.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_profile_is_on() -> u32 {
    std::panic::catch_unwind(profile::is_on).unwrap_or(false).into()
}

/// Opens a span on this thread's track. `*span` receives a token for `stoker_profile_end`, or 0 if the span is not
/// being recorded. The token is not a handle, so do not release it.
///
/// `detail` may be NULL. Both strings are copied, and may hold any bytes. Totals are grouped by name, so put whatever
/// varies in the detail. While nothing is being recorded, the call reads neither string, and costs one relaxed load.
///
/// Text that is not UTF-8 becomes U+FFFD. A span that overlaps another without nesting, as those of coroutines do,
/// moves to an extra track. One that is open at the stop is marked `unfinished`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_profile_begin(
    name: *const c_char,
    detail: *const c_char,
    span: *mut u64,
) -> stoker_status {
    boundary(|| {
        // SAFETY: `span` is NULL or writable.
        let span = unsafe { output(span, "span") }?;
        if name.is_null() {
            return Err(error!(Argument, "name is NULL"));
        }
        let opened = profile::host_span(|| {
            // SAFETY: `name` and `detail` are NULL or C strings.
            let [name, detail] = [name, detail].map(|text| unsafe { optional_c_text(text) });
            (name.unwrap_or_default().to_bytes(), detail.map(CStr::to_bytes))
        });
        span.write(opened.into_number());
        Ok(())
    })
}

/// Ends a span, on any thread and in any order. It does nothing for 0, for a span that has ended, and for one of an
/// earlier recording.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_profile_end(span: u64) -> stoker_status {
    boundary(|| {
        drop(Span::from_number(span));
        Ok(())
    })
}

/// Records a counter's value, which the trace shows as a graph over time. Infinities and NaNs are ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_profile_counter(name: *const c_char, value: f64) -> stoker_status {
    boundary(|| {
        if name.is_null() || profile::is_on() && value.is_finite() {
            // SAFETY: `name` is NULL or a C string.
            let name = unsafe { bytes(name, "name") }?;
            profile::counters("host", |label| label.name_bytes(name).real("value", value));
        }
        Ok(())
    })
}

/// Writes a profile as Chrome trace JSON, which Perfetto opens. The file is replaced whole or not at all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_profile_save(profile: stoker_profile, path: *const c_char) -> stoker_status {
    // SAFETY: `path` is NULL or a C string.
    boundary(|| handles::borrow::<Profile>(profile)?.save(unsafe { file_path(path) }?))
}

/// Returns a table of the time spent under each name, for people to read. It is valid until the caller releases `hold`.
///
/// `stoker_describe` gives the same totals as JSON.
///
/// `self` is a span's time less that of the spans within it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_profile_table(
    profile: stoker_profile,
    table: *mut *const c_char,
    hold: *mut stoker_handle,
) -> stoker_status {
    // SAFETY: `table` and `hold` are NULL or writable.
    boundary(|| unsafe { return_text(&handles::borrow::<Profile>(profile)?.table(), table, "table", hold) })
}
