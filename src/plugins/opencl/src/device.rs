//! The devices of every platform that have shared virtual memory, GPUs first.

use std::ffi::c_char;
use std::path::Path;
use std::sync::OnceLock;
use std::{fs, ptr};

use cl3::context::{CL_CONTEXT_PLATFORM, create_context};
use cl3::device::*;
use cl3::error_codes::DLOPEN_RUNTIME_LOAD_FAILED;
use cl3::types::cl_context;
use parking_lot::Mutex;

use crate::abi::*;
use crate::failure::{EntryError, Result, entry};

pub struct Device {
    pub id: cl_device_id,
    is_cpu: bool,
    /// Made on first use and never released. Each device has its own, as its memory is its own.
    context: Mutex<cl_context>,
}

// SAFETY: OpenCL's devices and contexts can be used from any thread.
unsafe impl Send for Device {}
// SAFETY: the context, which is the only mutable field, is behind a lock.
unsafe impl Sync for Device {}

static DEVICES: OnceLock<Vec<Device>> = OnceLock::new();

impl Device {
    pub fn numbered(index: u32) -> &'static Self {
        &DEVICES.get().expect("start comes first")[index as usize]
    }

    pub fn context(&self) -> Result<cl_context> {
        let mut context = self.context.lock();
        if context.is_null() {
            // A loader may choose any platform if none is named.
            let properties = [CL_CONTEXT_PLATFORM, get_device_info(self.id, CL_DEVICE_PLATFORM)?.into(), 0];
            *context = create_context(&[self.id], properties.as_ptr(), None, ptr::null_mut())?;
        }
        Ok(*context)
    }

    pub fn number(&self, name: cl_device_info) -> Result<u64> {
        Ok(get_device_info(self.id, name)?.into())
    }
}

/// Starting a platform can load a whole compiler and install signal handlers, so look for a GPU's node first.
pub extern "C" fn detect() -> i32 {
    let mut nodes = fs::read_dir("/dev/dri").into_iter().flatten().flatten();
    let renders = nodes.any(|node| node.file_name().to_string_lossy().starts_with("renderD"));
    (renders || ["/dev/kfd", "/dev/dxg", "/dev/mali0"].iter().any(|node| Path::new(node).exists())).into()
}

fn find() -> Result<Vec<Device>> {
    let unavailable = |why: &str| EntryError(STOKER_E_UNAVAILABLE, why.to_owned());
    let platforms = match cl3::platform::get_platform_ids() {
        Err(DLOPEN_RUNTIME_LOAD_FAILED) => {
            return Err(unavailable("libOpenCL.so.1 will not load; install an OpenCL loader, such as ocl-icd"));
        }
        platforms => platforms.unwrap_or_default(),
    };
    // A platform that fails must not hide the others.
    let ids =
        platforms.into_iter().flat_map(|platform| get_device_ids(platform, CL_DEVICE_TYPE_ALL).unwrap_or_default());
    let mut devices: Vec<_> = ids.map(|id| Device { id, is_cpu: false, context: Mutex::default() }).collect();
    if devices.is_empty() {
        return Err(unavailable("no OpenCL driver has a device; install your GPU's, or PoCL for the CPU"));
    }
    let has = |device: &Device, name, bit: u64| device.number(name).is_ok_and(|bits| bits & bit != 0);
    devices.retain(|device| has(device, CL_DEVICE_SVM_CAPABILITIES, CL_DEVICE_SVM_COARSE_GRAIN_BUFFER));
    if devices.is_empty() {
        return Err(unavailable(
            "no OpenCL device has shared virtual memory; install a driver for OpenCL 2.0 or later",
        ));
    }
    devices.iter_mut().for_each(|device| device.is_cpu = has(device, CL_DEVICE_TYPE, CL_DEVICE_TYPE_CPU));
    devices.sort_by_key(|device| device.is_cpu);
    Ok(devices)
}

pub unsafe extern "C" fn start(count: *mut u32) -> stoker_status {
    entry(|| {
        let found = find()?;
        // SAFETY: the count is writable.
        unsafe { *count = DEVICES.get_or_init(|| found).len() as u32 };
        Ok(())
    })
}

pub unsafe extern "C" fn properties(device: u32, properties: *mut stoker_device_properties) -> stoker_status {
    fn put(field: &mut [c_char], text: &str) {
        let max_bytes = field.len() - 1;
        field.iter_mut().zip(text.trim().bytes()).take(max_bytes).for_each(|(cell, byte)| *cell = byte as c_char);
    }
    entry(|| {
        // SAFETY: the struct is zeroed, and every version has these fields.
        let (device, properties) = (Device::numbered(device), unsafe { &mut *properties });
        let text = |name| get_device_info(device.id, name).map(String::from);
        put(&mut properties.name, &text(CL_DEVICE_NAME)?);
        put(&mut properties.architecture, &text(CL_DEVICE_VERSION)?);
        put(&mut properties.driver_version, &text(CL_DRIVER_VERSION)?);
        put(&mut properties.language, "opencl");
        properties.memory = device.number(CL_DEVICE_GLOBAL_MEM_SIZE)?;
        properties.compute_units = get_device_info(device.id, CL_DEVICE_MAX_COMPUTE_UNITS)?.into();
        properties.flags = if device.is_cpu { STOKER_DEVICE_EMULATED } else { 0 };
        if device.number(CL_DEVICE_DOUBLE_FP_CONFIG).unwrap_or(0) == 0 {
            properties.flags |= STOKER_DEVICE_LACKS_F64;
        }
        Ok(())
    })
}
