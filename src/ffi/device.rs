//! Devices and their plug-ins, for C.

use std::ffi::c_char;

use super::arguments::{file_path, optional_text, output, struct_size, timeout, write_optional, write_sized};
use super::boundary::boundary;
use super::hold::return_text;
use crate::abi::{
    STOKER_DEVICE_EMULATED, STOKER_DEVICE_LACKS_F64, stoker_device_id, stoker_device_properties, stoker_handle,
    stoker_status,
};
use crate::device::{self, Device, DeviceName, Wait};
use crate::error::{Result, bail};

unsafe fn parse(device: *const c_char) -> Result<DeviceName> {
    // SAFETY: `device` is NULL or a C string.
    DeviceName::parse(unsafe { optional_text(device, "device") }?)
}

/// The device that a `const char *device` means on this thread.
pub(super) unsafe fn open_device(device: *const c_char) -> Result<Device> {
    // SAFETY: `device` is NULL or a C string.
    Device::open(&unsafe { parse(device) }?)
}

/// As `open_device`, but quicker if the name is the canonical one of `likely`.
#[cfg(feature = "eager")]
pub(super) unsafe fn open_likely_device(device: *const c_char, likely: &Device) -> Result<Device> {
    // SAFETY: `device` is NULL or a C string.
    let name = unsafe { super::arguments::optional_c_text(device) };
    let digits = name.and_then(|name| name.to_bytes().strip_prefix(likely.kind().as_bytes()));
    match digits {
        Some(&[digit]) if char::from(digit).to_digit(10) == Some(likely.index()) => Ok(likely.clone()),
        // SAFETY: `device` is NULL or a C string.
        _ => unsafe { open_device(device) },
    }
}

/// A fixed-size C string with as many whole characters of `text` as fit.
fn field<const N: usize>(text: &str) -> [c_char; N] {
    let bytes = &text.as_bytes()[..text.floor_char_boundary(N - 1)];
    let mut field = [0; N];
    field[..bytes.len()].copy_from_slice(bytes);
    field.map(|byte| byte as c_char)
}

pub(super) fn id_of(name: &impl ToString, kind: &str, index: Option<u32>) -> stoker_device_id {
    stoker_device_id { name: field(&name.to_string()), type_name: field(kind), index: index.map_or(-1, i64::from) }
}

/// Parses a device's name into its canonical spelling, type and number. It loads no driver or plug-in.
///
/// A name is a type and a number, with or without a colon, in any letter case: `cpu0`, `gpu1`, `cuda:1` (the same as
/// `gpu1`), `opencl0`. A type alone means the thread's current device of that type. `xpux`, or NULL, means the best
/// type present.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_device_parse(device: *const c_char, id: *mut stoker_device_id) -> stoker_status {
    boundary(|| {
        // SAFETY: `device` is NULL or a C string; `id` is NULL or writable.
        let (id, name) = unsafe { (output(id, "id")?, parse(device)?) };
        id.write(id_of(&name, name.kind().unwrap_or("xpux"), name.index()));
        Ok(())
    })
}

/// Resolves a name to the device that it means on this thread, and starts that device's driver if necessary.
///
/// Like every call that takes a device, it gives `STOKER_E_UNAVAILABLE` if the driver cannot start, and
/// `STOKER_E_NOT_FOUND` for an unknown type or number.
///
/// CUDA's primary contexts are retained on first use, and never released. A forked child starts with empty pools.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_device_resolve(device: *const c_char, id: *mut stoker_device_id) -> stoker_status {
    boundary(|| {
        // SAFETY: `device` is NULL or a C string; `id` is NULL or writable.
        let (id, device) = unsafe { (output(id, "id")?, open_device(device)?) };
        id.write(id_of(&device, device.kind(), Some(device.index())));
        Ok(())
    })
}

/// Counts the devices of a type. The count is 0 if the type is unknown or its driver cannot start.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_device_count(type_name: *const c_char, count: *mut usize) -> stoker_status {
    boundary(|| {
        // SAFETY: `type_name` is NULL or a C string; `count` is NULL or writable.
        let (count, name) =
            unsafe { (output(count, "count")?, DeviceName::parse(optional_text(type_name, "type_name")?)?) };
        if name.index().is_some() {
            bail!(Argument, "{name} is one device; leave its number out to count its type");
        }
        count.write(device::count(&name));
        Ok(())
    })
}

/// Lists every type of device as JSON, with its devices or the reason why it has none.
///
/// It starts every driver and plug-in. The text is valid until the caller releases `hold`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_device_list(json: *mut *const c_char, hold: *mut stoker_handle) -> stoker_status {
    // SAFETY: `json` and `hold` are NULL or writable.
    boundary(|| unsafe {
        output(json, "json").and(output(hold, "hold"))?;
        return_text(&device::describe().to_string(), json, "json", hold)
    })
}

/// Returns a device's name, architecture and memory. Set `properties->struct_size` first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_device_get_properties(
    device: *const c_char,
    properties: *mut stoker_device_properties,
) -> stoker_status {
    boundary(|| {
        // SAFETY: `device` is NULL or a C string; `properties` is NULL or writable for its `struct_size`.
        let found = unsafe { struct_size(properties, "properties").and_then(|_| open_device(device)) }?.properties()?;
        let found = stoker_device_properties {
            struct_size: 0,
            name: field(&found.name),
            architecture: field(&found.architecture),
            driver_version: field(&found.driver_version),
            language: field(&found.language),
            memory: found.memory,
            compute_units: found.compute_units,
            flags: (u32::from(found.emulated) * STOKER_DEVICE_EMULATED)
                | (u32::from(found.lacks_f64) * STOKER_DEVICE_LACKS_F64),
        };
        // SAFETY: `properties` is NULL or writable for its `struct_size`.
        unsafe { write_sized(properties, &found, "properties") }
    })
}

/// Returns how many bytes a device's driver could still allocate, or `STOKER_E_UNSUPPORTED` if it does not report that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_device_get_free_memory(device: *const c_char, bytes: *mut u64) -> stoker_status {
    boundary(|| {
        // SAFETY: `device` is NULL or a C string; `bytes` is NULL or writable.
        let (bytes, device) = unsafe { (output(bytes, "bytes")?, open_device(device)?) };
        let Some(free) = device.free_memory()? else { bail!(Unsupported, "{device} does not tell its free memory") };
        bytes.write(free);
        Ok(())
    })
}

/// Sets this thread's current device of a type: after `"gpu1"`, `"gpu"` means gpu1. Passing the type alone resets it.
///
/// By default `gpu` is the device of the thread's current CUDA context, and any other type is its device 0. This call
/// does not change CUDA's current context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_device_set_current(device: *const c_char) -> stoker_status {
    boundary(|| {
        // SAFETY: `device` is NULL or a C string.
        let name = unsafe { parse(device) }?;
        let device = Device::open(&name)?;
        if name.index().is_some() { device.make_current() } else { device::forget_current(device.kind()) }
    })
}

/// Waits until the work queued so far on all of a device's streams has finished. A `timeout_ms` of 0 may take 2 ms.
///
/// CUDA forbids this during a graph capture. The call fails with `STOKER_E_STATE` if it detects a capture, which it can
/// on a blocking stream, and on one that was passed to `stoker_stream_wrap` or `stoker_stream_raw`.
///
/// On a driver before CUDA 12.5 it spins, unless the context's flags say otherwise.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_device_sync(device: *const c_char, timeout_ms: i64) -> stoker_status {
    boundary(|| {
        let wait = Wait::new(timeout(timeout_ms)?);
        // SAFETY: `device` is NULL or a C string.
        unsafe { open_device(device) }?.sync_within(&wait)
    })
}

/// Loads a device plug-in, which is never unloaded, and starts it. `id` receives its type of device, and may be NULL.
///
/// A `path` without a slash is looked for in the plug-in folders, never in the working directory. Loading a plug-in
/// again does nothing. A different plug-in for the same type gives `STOKER_E_EXISTS`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_plugin_load(path: *const c_char, id: *mut stoker_device_id) -> stoker_status {
    // SAFETY: `path` is NULL or a C string that names a library which implements `stoker_plugin.h`; `id` is NULL or
    // writable.
    boundary(|| unsafe {
        let kind = device::load_plugin(file_path(path)?)?;
        write_optional(id, id_of(&kind, kind, None));
        Ok(())
    })
}
