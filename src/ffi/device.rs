//! Devices and their plug-ins, for C.

use std::ffi::c_char;

use super::arguments::{file_path, optional_text, output, struct_size, timeout, write_optional, write_sized};
use super::guard::guard;
use super::hold::return_text;
use crate::abi::{
    STOKER_DEVICE_EMULATED, STOKER_DEVICE_LACKS_F64, stoker_device_id, stoker_device_properties, stoker_handle,
    stoker_status,
};
use crate::device::{self, Device, DeviceName, Wait};
use crate::error::{Result, bail};

unsafe fn parse(device: *const c_char) -> Result<DeviceName> {
    // SAFETY: the caller's pointer is NULL or a C string.
    DeviceName::parse(unsafe { optional_text(device, "device") }?)
}

/// The device that a `const char *device` means on this thread.
pub(super) unsafe fn open_device(device: *const c_char) -> Result<Device> {
    // SAFETY: the caller's pointer is NULL or a C string.
    Device::open(&unsafe { parse(device) }?)
}

/// As many whole characters as fit before a NUL.
fn field<const N: usize>(text: &str) -> [c_char; N] {
    let bytes = &text.as_bytes()[..text.floor_char_boundary(N - 1)];
    std::array::from_fn(|place| bytes.get(place).map_or(0, |&byte| byte as c_char))
}

pub(super) fn id_of(name: &impl ToString, kind: &str, index: Option<u32>) -> stoker_device_id {
    stoker_device_id { name: field(&name.to_string()), type_name: field(kind), index: index.map_or(-1, i64::from) }
}

/// Takes a device's name apart, and gives its usual spelling. No driver or plug-in is touched.
///
/// A device is a type and a number, with or without a colon, in any letter case: `cpu0`, `gpu1`, `cuda:1` (the same
/// one), `opencl0`. A bare type is the thread's current device of that type. `xpux`, or NULL, is the best type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_device_parse(device: *const c_char, id: *mut stoker_device_id) -> stoker_status {
    guard(|| {
        // SAFETY: the caller's pointers are NULL or valid.
        let (id, name) = unsafe { (output(id, "id")?, parse(device)?) };
        id.write(id_of(&name, name.kind().unwrap_or("xpux"), name.index()));
        Ok(())
    })
}

/// Gives the one device that a name means on this thread, starting its driver if need be.
///
/// A type whose driver cannot start gives `STOKER_E_UNAVAILABLE` with the reason, and an unknown type or number
/// `STOKER_E_NOT_FOUND`. So does every call that takes a device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_device_resolve(device: *const c_char, id: *mut stoker_device_id) -> stoker_status {
    guard(|| {
        // SAFETY: the caller's pointers are NULL or valid.
        let (id, device) = unsafe { (output(id, "id")?, open_device(device)?) };
        id.write(id_of(&device, device.kind(), Some(device.index())));
        Ok(())
    })
}

/// Counts the devices of a type. One that is unknown, or whose driver cannot start, has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_device_count(type_name: *const c_char, count: *mut usize) -> stoker_status {
    guard(|| {
        // SAFETY: the caller's pointers are NULL or valid.
        let (count, name) =
            unsafe { (output(count, "count")?, DeviceName::parse(optional_text(type_name, "type_name")?)?) };
        if name.index().is_some() {
            bail!(Argument, "{name} is one device; leave its number out to count its type");
        }
        count.write(device::count(&name));
        Ok(())
    })
}

/// Lists every type with its devices, or with why it has none, as JSON that lives until `hold` is released.
///
/// It starts every driver and plug-in.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_device_list(json: *mut *const c_char, hold: *mut stoker_handle) -> stoker_status {
    // SAFETY: the caller's pointers are NULL or writable.
    guard(|| unsafe {
        output(json, "json").and(output(hold, "hold"))?;
        return_text(&device::describe().to_string(), json, "json", hold)
    })
}

/// Says what a device is. Set `properties->struct_size` first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_device_get_properties(
    device: *const c_char,
    properties: *mut stoker_device_properties,
) -> stoker_status {
    guard(|| {
        // SAFETY: the caller's pointer is NULL or a C string.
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
        // SAFETY: the caller's pointer is NULL or a struct of the size that it states.
        unsafe { write_sized(properties, &found, "properties") }
    })
}

/// Gives the bytes that a device's driver could still allocate, or `STOKER_E_UNSUPPORTED` if it does not tell.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_device_get_free_memory(device: *const c_char, bytes: *mut u64) -> stoker_status {
    guard(|| {
        // SAFETY: the caller's pointers are NULL or valid.
        let (bytes, device) = unsafe { (output(bytes, "bytes")?, open_device(device)?) };
        let Some(free) = device.free_memory()? else { bail!(Unsupported, "{device} does not tell its free memory") };
        bytes.write(free);
        Ok(())
    })
}

/// Makes a device what its bare type means on this thread. Passing the bare type undoes that.
///
/// Without it, `gpu` is the device of the thread's current CUDA context, and otherwise a type is its number 0.
/// CUDA's own current context is not changed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_device_set_current(device: *const c_char) -> stoker_status {
    guard(|| {
        // SAFETY: the caller's pointer is NULL or a C string.
        let name = unsafe { parse(device) }?;
        let device = Device::open(&name)?;
        if name.index().is_some() { device.make_current() } else { device::forget_current(device.kind()) }
    })
}

/// Waits until the work queued so far on all of a device's streams has ended. A poll may take 2 ms.
///
/// CUDA forbids this during a graph capture. It fails with `STOKER_E_STATE` if it can see one: on a stream that was
/// wrapped or whose raw handle was asked for, or on a blocking stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_device_sync(device: *const c_char, timeout_ms: i64) -> stoker_status {
    guard(|| {
        let wait = Wait::new(timeout(timeout_ms)?);
        // SAFETY: the caller's pointer is NULL or a C string.
        unsafe { open_device(device) }?.sync_within(&wait)
    })
}

/// Loads a device plug-in for good, and starts it. `id` receives its type, and may be NULL.
///
/// A `path` without a slash is looked for in the plug-in folders, never in the working directory. Loading a plug-in
/// again changes nothing, and another one of the same type gives `STOKER_E_EXISTS`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_plugin_load(path: *const c_char, id: *mut stoker_device_id) -> stoker_status {
    // SAFETY: the caller's pointers are NULL or valid, and it vouches for the plug-in.
    guard(|| unsafe {
        let kind = device::load_plugin(file_path(path)?)?;
        write_optional(id, id_of(&kind, kind, None));
        Ok(())
    })
}
