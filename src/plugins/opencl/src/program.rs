//! Compiling OpenCL C, and running its kernels.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::{CStr, CString, c_char, c_void};
use std::{ptr, slice};

use cl3::command_queue::enqueue_nd_range_kernel;
use cl3::device::{CL_DEVICE_SINGLE_FP_CONFIG, CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT};
use cl3::kernel::{create_kernel, release_kernel, set_kernel_arg, set_kernel_arg_svm_pointer};
use cl3::program::*;
use parking_lot::Mutex;

use crate::abi::*;
use crate::device::Device;
use crate::failure::{EntryError, Result, entry};
use crate::queue::{Owned, submit};

/// Its arguments are part of its state, so one launch at a time sets them.
type Kernel = Mutex<Owned>;

struct Module {
    kernels: Mutex<BTreeMap<CString, Box<Kernel>>>,
    program: Owned,
}

/// Builds a program and gives its log.
fn build(program: &Owned, device: &Device, options: &CStr) -> Result<String> {
    let built = build_program(program.0, &[device.id], options, None, ptr::null_mut());
    let log = get_program_build_info(program.0, device.id, CL_PROGRAM_BUILD_LOG).map(String::from).unwrap_or_default();
    match built {
        Ok(()) => Ok(log),
        Err(code) => Err(EntryError(STOKER_E_COMPILE, format!("{}: {log}", EntryError::from(code).1))),
    }
}

/// By default, float division on a GPU may be off by 2.5 ulp, even in 6 / 3. Only some devices accept this option.
fn exact_division(device: &Device) -> Option<&'static CStr> {
    let abilities = device.number(CL_DEVICE_SINGLE_FP_CONFIG).ok()?;
    (abilities & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT != 0).then_some(c"-cl-fp32-correctly-rounded-divide-sqrt")
}

/// OpenCL takes its options as one string, in which double quotes keep an argument whole.
fn join<'a>(options: impl Iterator<Item = &'a CStr>) -> CString {
    let quoted = |option: &CStr| match option.to_string_lossy() {
        option if option.contains(char::is_whitespace) => format!("\"{option}\" "),
        option => format!("{option} "),
    };
    CString::new(options.map(quoted).collect::<String>()).unwrap_or_default()
}

pub unsafe extern "C" fn compile(
    device: u32,
    source: *const c_char,
    options: *const *const c_char,
    option_count: usize,
    output: stoker_plugin_output_fn,
    user: *mut c_void,
) -> stoker_status {
    // SAFETY: the source and the options are C strings, and `output` copies what it is given.
    entry(|| unsafe {
        let (device, source) = (Device::numbered(device), CStr::from_ptr(source).to_string_lossy());
        // A length of 0 would mean "up to a NUL".
        let program = Owned(create_program_with_source(device.context()?, &[&format!("{source}\n")])?, release_program);
        let given = (0..option_count).map(|index| CStr::from_ptr(*options.add(index)));
        let options = join(exact_division(device).into_iter().chain(given));
        let log = CString::new(build(&program, device, &options)?).unwrap_or_default();
        let images: Vec<Vec<u8>> = get_program_info(program.0, CL_PROGRAM_BINARIES)?.into();
        if let (Some(output), Some(image)) = (output, images.first()) {
            output(user, image.as_ptr().cast(), image.len(), log.as_ptr());
        }
        Ok(())
    })
}

pub unsafe extern "C" fn module_load(
    device: u32,
    image: *const c_void,
    size: usize,
    module: *mut *mut c_void,
) -> stoker_status {
    // SAFETY: the image is whole, and the result is writable.
    entry(|| unsafe {
        let (device, image) = (Device::numbered(device), slice::from_raw_parts(image.cast(), size));
        let program = Owned(create_program_with_binary(device.context()?, &[device.id], &[image])?, release_program);
        // Some drivers' binaries are intermediate code, whose division is chosen only now.
        build(&program, device, exact_division(device).unwrap_or_default())?;
        *module = Box::into_raw(Box::new(Module { kernels: Mutex::default(), program })).cast();
        Ok(())
    })
}

pub unsafe extern "C" fn module_unload(_device: u32, module: *mut c_void) {
    // SAFETY: it came from `module_load`.
    drop(unsafe { Box::from_raw(module.cast::<Module>()) });
}

pub unsafe extern "C" fn kernel_find(
    _device: u32,
    module: *mut c_void,
    name: *const c_char,
    kernel: *mut *mut c_void,
) -> stoker_status {
    // SAFETY: the module is live, the name is a C string, and the result is writable.
    entry(|| unsafe {
        let (module, name) = (&*module.cast::<Module>(), CStr::from_ptr(name));
        let mut kernels = module.kernels.lock();
        let found = match kernels.entry(name.to_owned()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(vacant) => {
                vacant.insert(Box::new(Owned(create_kernel(module.program.0, name)?, release_kernel).into()))
            }
        };
        *kernel = ptr::from_ref::<Kernel>(found).cast_mut().cast();
        Ok(())
    })
}

/// `shared_bytes`, if any, go to one more argument than the host gives, which must be a `local` pointer.
pub unsafe extern "C" fn kernel_launch(
    _device: u32,
    stream: *mut c_void,
    kernel: *mut c_void,
    launch: *const stoker_plugin_launch,
) -> stoker_status {
    // SAFETY: the kernel is live, and the launch and its arguments are valid for the call.
    entry(|| unsafe {
        let (kernel, launch) = ((*kernel.cast::<Kernel>()).lock(), &*launch);
        for index in 0..launch.argument_count {
            let argument = *launch.arguments.add(index as usize);
            match argument.is_address {
                0 => set_kernel_arg(kernel.0, index, argument.size as usize, argument.value),
                _ => {
                    set_kernel_arg_svm_pointer(kernel.0, index, argument.value.cast::<*const c_void>().read_unaligned())
                }
            }?;
        }
        if launch.shared_bytes > 0 {
            set_kernel_arg(kernel.0, launch.argument_count, launch.shared_bytes as usize, ptr::null())?;
        }
        let local = launch.threads.map(|threads| threads as usize);
        let global: [usize; 3] = std::array::from_fn(|axis| launch.blocks[axis] as usize * local[axis]);
        let queued =
            enqueue_nd_range_kernel(stream, kernel.0, 3, ptr::null(), global.as_ptr(), local.as_ptr(), 0, ptr::null());
        submit(stream, queued?).map(drop)
    })
}
