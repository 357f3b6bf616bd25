//! A plug-in's table of functions. It is checked once, so that entries which need each other are all present or all
//! absent.

use std::ffi::{CStr, c_char};
use std::mem::offset_of;

use crate::abi::plugin::{STOKER_PLUGIN_MAJOR, stoker_plugin};
use crate::abi::{STOKER_OK, STOKER_TIMEOUT, stoker_status};
use crate::device::DeviceName;
use crate::error::{Error, Result, Status, bail};

#[derive(Clone)]
pub(super) struct PluginTable {
    pub(super) kind: String,
    pub(super) entries: stoker_plugin,
}

// SAFETY: the table holds only functions, which any thread may call, and a name that is not read again.
unsafe impl Send for PluginTable {}
// SAFETY: nothing changes the table after it has been read.
unsafe impl Sync for PluginTable {}

/// Calls an entry that returns a status. One that is absent is unsupported.
macro_rules! call {
    ($table:expr, $($call:tt)*) => {{
        let _call = $crate::sys::exit::DriverCall::begin();
        $crate::device::plugin::table::blocking_call!($table, $($call)*)
    }};
}

/// As `call!`, for an entry that waits for queued work, which an exit must not wait for.
macro_rules! blocking_call {
    ($table:expr, $entry:ident($($argument:expr),*)) => {{
        $crate::sys::exit::pause_point();
        $table.outcome(
            stringify!($entry),
            $table.entries.$entry.map(|entry| $crate::sys::float_environment::preserved(|| entry($($argument),*))),
        )
    }};
}

pub(super) use {blocking_call, call};

impl PluginTable {
    /// `start` is null, or a table of the size that it states.
    pub(super) unsafe fn read(start: *const u8) -> Result<Self> {
        if start.is_null() {
            bail!(Argument, "stoker_plugin_entry returned NULL; ask the plug-in's maker");
        }
        let mut entries = stoker_plugin::default();
        // SAFETY: no more is read than both sides have, and only whole fields, for which any bytes are valid.
        unsafe {
            let size = start.cast::<usize>().read_unaligned();
            if size < offset_of!(stoker_plugin, start) || !size.is_multiple_of(size_of::<usize>()) {
                bail!(Argument, "its struct_size is {size}; set it to sizeof(stoker_plugin)");
            }
            start.copy_to_nonoverlapping((&raw mut entries).cast(), size.min(size_of::<stoker_plugin>()));
        }
        if entries.major != STOKER_PLUGIN_MAJOR {
            bail!(
                Unsupported,
                "its table has major version {}, and this Stoker takes {STOKER_PLUGIN_MAJOR}; get a build for that",
                entries.major
            );
        }
        check_groups(&entries)?;
        // SAFETY: the name is NULL or a C string.
        let kind = unsafe { text(entries.type_name) };
        let parsed = DeviceName::parse(Some(&kind)).unwrap_or_default();
        if parsed.kind() != Some(&kind) || ["cpu", "gpu"].contains(&&*kind) {
            bail!(Argument, "its type_name {kind:?} is reserved, or is not a lower-case word without a final digit");
        }
        Ok(Self { kind, entries })
    }

    /// False for `STOKER_TIMEOUT` from a query. From any other entry, that is a failure too.
    pub(super) fn outcome(&self, entry: &str, status: Option<stoker_status>) -> Result<bool> {
        use Status::{Argument, Compile, Device, Memory, NotFound, Unavailable, Unsupported};
        let status = match status {
            Some(STOKER_OK) => return Ok(true),
            Some(STOKER_TIMEOUT) if entry.ends_with("_query") => return Ok(false),
            Some(status) => status,
            None => bail!(Unsupported, "its plug-in has no {entry} entry"),
        };
        // SAFETY: the entry gives NULL or a C string.
        let message = self.entries.last_error.map(|last_error| unsafe { text(last_error()) }).unwrap_or_default();
        let message = if message.is_empty() { format!("status {status}") } else { message };
        // Other statuses have meanings that our callers would act on.
        let passed_on = [Argument, NotFound, Memory, Unavailable, Unsupported, Compile];
        let status = Status::from_number(status).filter(|status| passed_on.contains(status)).unwrap_or(Device);
        Err(Error::new(status, format_args!("{entry} failed: {message}")))
    }
}

/// A plug-in's text, which may be NULL.
pub(super) unsafe fn text(start: *const c_char) -> String {
    // SAFETY: a pointer that is not NULL points to a C string.
    if start.is_null() { String::new() } else { unsafe { CStr::from_ptr(start) }.to_string_lossy().into_owned() }
}

fn check_groups(table: &stoker_plugin) -> Result<()> {
    macro_rules! group {
        ($($entry:ident),*) => { &[$((stringify!($entry), table.$entry.is_some())),*][..] };
    }
    let first =
        |group: &[(&'static str, bool)], present| group.iter().find(|entry| entry.1 == present).map(|entry| entry.0);
    if let Some(missing) = first(group!(start, allocate, free, copy), false) {
        bail!(Argument, "its table lacks the required entry {missing}; ask the plug-in's maker");
    }
    for group in [
        group!(allocate_pinned, free_pinned),
        group!(pin, unpin),
        group!(stream_create, stream_destroy, stream_wait, event_create, event_destroy, event_record, event_query),
        group!(module_load, module_unload, kernel_find, kernel_launch),
    ] {
        if let (Some(present), Some(missing)) = (first(group, true), first(group, false)) {
            bail!(
                Argument,
                "its table has {present} but lacks {missing}, which that requires; ask the plug-in's maker"
            );
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plug-ins are built against these offsets. Add to the end; never change a line.
    #[test]
    fn no_entry_of_the_table_has_moved() {
        macro_rules! offsets {
            ($($entry:ident)*) => { [$(offset_of!(stoker_plugin, $entry)),*] };
        }
        let since_1_0 = offsets!(
            type_name start allocate free copy last_error detect properties free_memory allocate_pinned free_pinned pin
            unpin fill copy_from_peer stream_create stream_destroy stream_wait event_create event_destroy event_record
            event_query stream_query stream_wrap event_sync event_elapsed sync compile module_load
            module_unload kernel_find kernel_launch
        );
        assert_eq!(offsets!(struct_size major minor), [0, 8, 12]);
        assert!(since_1_0.into_iter().eq((16..size_of::<stoker_plugin>()).step_by(8)));
    }
}
