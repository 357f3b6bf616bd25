//! Compiling, modules and kernels, for C.

use std::borrow::Cow;
use std::ffi::{CString, OsStr, OsString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::arguments::{
    self, items, known_flags, list, optional_c_text, optional_os_str, optional_text, output, sized, text, time_limit,
};
use super::boundary::boundary;
use super::handles::{self, Kind, Object, ReservedHandle, Typed};
use super::limits::{self, check_limit};
use super::stream::borrow_stream;
use crate::abi::*;
use crate::cache::Cache;
use crate::compile::{self, Module, Request, Source};
use crate::device::{Argument, DeviceName, Grid, Kernel};
use crate::error::{Result, bail, error};
use crate::sys::fallible;
use crate::sys::lock::Mutex;

pub(super) struct ModuleObject {
    pub(super) module: Module,
    /// The strings that `stoker_module_path` has returned, which must stay valid.
    paths: Mutex<Vec<CString>>,
}

impl Object for ModuleObject {
    fn describe(&self) -> serde_json::Value {
        self.module.describe()
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for ModuleObject {
    const KIND: Kind = Kind::Module;
}

impl Object for Kernel {
    fn describe(&self) -> serde_json::Value {
        serde_json::json!({})
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for Kernel {
    const KIND: Kind = Kind::Kernel;
}

/// Converts each string of a C array with `read`. A NULL item is an error.
unsafe fn each<T>(
    pointer: *const *const c_char,
    count: usize,
    what: &str,
    read: impl Fn(*const c_char) -> Result<Option<T>>,
) -> Result<Vec<T>> {
    // SAFETY: `pointer` is NULL or points to `count` items.
    let pointers = unsafe { list(pointer, count, what) }?.iter().enumerate();
    pointers.map(|(index, &item)| read(item)?.ok_or_else(|| error!(Argument, "{what}[{index}] is NULL"))).collect()
}

pub(super) unsafe fn os_strings(pointer: *const *const c_char, count: usize, what: &str) -> Result<Vec<OsString>> {
    // SAFETY: `pointer` is NULL or points to `count` pointers, each NULL or a C string.
    unsafe { each(pointer, count, what, |word| Ok(optional_os_str(word, what)?.map(OsStr::to_owned))) }
}

/// Runs `body` with a handle's cache, or for 0 with the default cache. Releasing the handle interrupts `body`'s waits.
pub(super) fn with_cache<R>(cache: stoker_cache, body: impl FnOnce(&Cache) -> Result<R>) -> Result<R> {
    if cache == 0 { body(&Cache::process_default()?) } else { body(&*handles::borrow::<Cache>(cache)?) }
}

pub(super) unsafe fn request(options: *const stoker_compile_options, what: &str) -> Result<(Request, stoker_cache)> {
    // SAFETY: `options` is NULL or readable for its `struct_size`. Its strings are NULL or C strings, and its arrays
    // are NULL or as long as their counts.
    unsafe {
        let options = sized(options, what)?;
        let owned = |pointer, what| Ok(optional_text(pointer, what)?.map(str::to_owned));
        let contents = |pointer| optional_c_text(pointer).map(|text| fallible::copy_of(text.to_bytes())).transpose();
        let source =
            match (optional_os_str(options.path, "path")?, contents(options.source)?, owned(options.name, "name")?) {
                (Some(path), None, None) => Source::File(path.into()),
                (None, Some(text), name) => Source::Text { text, name },
                (Some(_), None, Some(_)) => bail!(Argument, "{what} has a name, which is for source text, with a path"),
                _ => bail!(Argument, "{what} needs either path or source, and not both"),
            };
        let header = |header: &stoker_compile_header| match optional_os_str(header.name, "a header's name")?
            .zip(contents(header.text)?)
        {
            Some((name, text)) => Ok((name.into(), text)),
            None => bail!(Argument, "a header's name or text is NULL"),
        };
        known_flags(
            options.flags,
            STOKER_COMPILE_PREBUILT | STOKER_COMPILE_HARDWARE_ONLY | STOKER_COMPILE_LOAD_LATER,
            "flags",
        )?;
        let expression = |pointer| owned(pointer, "an item of name_expressions");
        let request = Request {
            source,
            compiler: optional_os_str(options.compiler, "compiler")?.map(OsStr::to_owned),
            args: os_strings(options.args, options.arg_count, "args")?,
            device: optional_text(options.device, "device")?.map(|name| DeviceName::parse(Some(name))).transpose()?,
            root: optional_os_str(options.root, "root")?.map(|root| Path::new(root).to_owned()),
            headers: list(options.headers, options.header_count, "headers")?
                .iter()
                .map(header)
                .collect::<Result<_>>()?,
            name_expressions: each(
                options.name_expressions,
                options.name_expression_count,
                "name_expressions",
                expression,
            )?,
            target: owned(options.target, "target")?,
            fallback_target: owned(options.fallback_target, "fallback_target")?,
            command: os_strings(options.command, options.command_count, "command")?,
            version_command: os_strings(options.version_command, options.version_command_count, "version_command")?,
            environment: os_strings(options.environment, options.environment_count, "environment")?,
            limit: time_limit(options.limit_ms, "limit_ms")?,
            prebuilt: options.flags & STOKER_COMPILE_PREBUILT != 0,
            hardware_only: options.flags & STOKER_COMPILE_HARDWARE_ONLY != 0,
            load_later: options.flags & STOKER_COMPILE_LOAD_LATER != 0,
        };
        Ok((request, options.cache))
    }
}

/// Compiles a file or source text, or finds the build in the cache. Of all who share the cache, only one runs the
/// compiler, and a hit starts no process.
///
/// `timeout_ms` limits only the wait: after a timeout the build continues, and repeating the call waits for that same
/// build. A compiler's failure is `STOKER_E_COMPILE`, with its command and diagnostics in the message.
/// `stoker_describe` says whether the module was `built`, and why.
///
/// These inputs cannot be tracked, so a source that has one is compiled every time, with a warning: `__TIME__`,
/// `__DATE__`, `__TIMESTAMP__` and `#embed`; precompiled headers, modules and profile data; a second source or an `-M`
/// option in `args`; `__has_include` of a macro; `#include` of a macro where there is no dependency file; a directive
/// or file name built by the assembler's own macros; and a wrapper script that does not pass `-v` on, or reads a file
/// whose path is known only by running it.
///
/// A build also depends on the values of `CPATH`, `C_INCLUDE_PATH`, `CPLUS_INCLUDE_PATH`, `LIBRARY_PATH`,
/// `COMPILER_PATH`, `GCC_EXEC_PREFIX`, `CCC_OVERRIDE_OPTIONS`, `LD_RUN_PATH`, `LDEMULATION` and every variable that a
/// wrapper script mentions, and on the results of `__has_include`. The target `native` counts as this processor's model
/// and features. To find the files of `.incbin` and `.include`, a source that may contain such assembly is preprocessed
/// once more with `-E`.
///
/// The folders of the source and of `-I`, `-iquote`, `-isystem`, `-idirafter` and `-L` may move, and `__FILE__` is
/// relative. Files in them are read on every hit. Other files, such as the compiler and the system's headers, are read
/// again only if their inode, size or change time differs.
///
/// The earlier builds of one request are kept within 16 MiB. A build is repeated if an input changes during it. With
/// gcc, an edit to a skipped duplicate of a `#pragma once` header is not seen if a macro names that header.
///
/// An error has the compiler's exit code or signal, and the first and last 32 KiB of its diagnostics. Warnings go to
/// the builder's log. Each module has its own static variables. Loading one leaves the thread's floating-point
/// environment unchanged, even with `-ffast-math`.
///
/// Before Linux 6.15 a host that ignores SIGCHLD loses exit codes: the presence of the output then decides, and an
/// external command's output is not cached. `STOKER_COMPILE_JOBS` is counted separately in each network namespace.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_compile(
    options: *const stoker_compile_options,
    timeout_ms: i64,
    module: *mut stoker_module,
) -> stoker_status {
    boundary(|| {
        // SAFETY: `options` is NULL or a valid struct whose pointers outlive this call; `module` is NULL or writable.
        let ((request, cache), module) = unsafe { (request(options, "options")?, output(module, "module")?) };
        let (timeout, reserved) = (arguments::timeout(timeout_ms)?, ReservedHandle::new()?);
        let compiled = with_cache(cache, |cache| compile::compile(&request, cache, timeout))?;
        module.write(reserved.fill(ModuleObject { module: compiled, paths: Mutex::default() }));
        Ok(())
    })
}

/// Returns the address of a function or variable, valid until the module is released. On CUDA it is a `CUfunction`.
///
/// Gives `STOKER_E_NOT_FOUND` if there is no such symbol, and `STOKER_E_UNAVAILABLE` if this machine cannot run the
/// module.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_module_symbol(
    module: stoker_module,
    name: *const c_char,
    address: *mut *mut c_void,
) -> stoker_status {
    boundary(|| {
        let object = handles::borrow::<ModuleObject>(module)?;
        // SAFETY: `name` is NULL or a C string; `address` is NULL or writable.
        let (name, address) = unsafe { (text(name, "name")?, output(address, "address")?) };
        address.write(object.module.symbol(name)?);
        Ok(())
    })
}

/// Returns the compiler's output for a target. The bytes are read-only, and valid until the module is released.
///
/// A NULL `target` selects the one that matches the hardware, or else the first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_module_image(
    module: stoker_module,
    target: *const c_char,
    image: *mut stoker_array,
) -> stoker_status {
    boundary(|| {
        let object = handles::borrow::<ModuleObject>(module)?;
        // SAFETY: `target` is NULL or a C string; `image` is NULL or writable.
        let (target, image) = unsafe { (optional_text(target, "target")?, output(image, "image")?) };
        let bytes = object.module.image(target)?;
        image.write(stoker_array {
            data: bytes.as_ptr().cast_mut().cast(),
            size: bytes.len(),
            ..stoker_array::default()
        });
        Ok(())
    })
}

/// As `stoker_module_image`, but returns the path of a private file with those bytes.
///
/// The file and the string are valid until the module is released.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_module_path(
    module: stoker_module,
    target: *const c_char,
    path: *mut *const c_char,
) -> stoker_status {
    boundary(|| {
        let object = handles::borrow::<ModuleObject>(module)?;
        // SAFETY: `target` is NULL or a C string; `path` is NULL or writable.
        let (target, path) = unsafe { (optional_text(target, "target")?, output(path, "path")?) };
        let wanted = CString::new(object.module.path(target)?.as_os_str().as_bytes()).unwrap_or_default();
        let mut paths = object.paths.lock();
        let shown = paths.iter().find(|shown| **shown == wanted).map(|shown| shown.as_ptr());
        path.write(shown.unwrap_or_else(|| paths.push_mut(wanted).as_ptr()));
        Ok(())
    })
}

/// Looks up a kernel in a device's module, by its name or by one of the `name_expressions`. The caller releases
/// `kernel`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_module_kernel(
    module: stoker_module,
    name: *const c_char,
    kernel: *mut stoker_kernel,
) -> stoker_status {
    boundary(|| {
        let object = handles::borrow::<ModuleObject>(module)?;
        // SAFETY: `name` is NULL or a C string; `kernel` is NULL or writable.
        let (name, kernel) = unsafe { (text(name, "name")?, output(kernel, "kernel")?) };
        kernel.write(handles::insert(object.module.kernel(name)?)?);
        Ok(())
    })
}

/// Queues a kernel on a stream of its device. The arguments must match the kernel's parameters.
///
/// Values are copied before this returns. Device memory must stay valid until the kernel has finished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_kernel_launch(
    kernel: stoker_kernel,
    stream: stoker_stream,
    grid: *const stoker_grid,
    arguments: *const stoker_kernel_argument,
    count: usize,
) -> stoker_status {
    boundary(|| {
        let (kernel, stream) = (handles::borrow::<Kernel>(kernel)?, borrow_stream(stream)?);
        // SAFETY: `grid` is NULL or readable for its `struct_size`. `arguments` is NULL or points to `count` items that
        // match the kernel's parameters, and their device memory outlives the run.
        unsafe {
            let stoker_grid { blocks, threads, shared_bytes, .. } = sized(grid, "grid")?;
            let Ok(shared_bytes) = i32::try_from(shared_bytes).map(i32::cast_unsigned) else {
                bail!(Argument, "grid->shared_bytes is {shared_bytes}, which is more than any device has");
            };
            let [blocks, threads] = [blocks, threads].map(|extents| extents.map(|extent| extent.max(1)));
            let argument = |&stoker_kernel_argument { data, size }: &_| match size {
                0 => Ok(Argument::Address(data as usize)),
                _ => {
                    let size = check_limit(size, limits::MAX_KERNEL_VALUE_BYTES, "an argument's size")?;
                    Ok(Argument::Value(Cow::Borrowed(items(data.cast(), size, "an argument's data")?)))
                }
            };
            let arguments: Vec<_> = list(arguments, count, "arguments")?.iter().map(argument).collect::<Result<_>>()?;
            stream.launch(&kernel, Grid { blocks, threads, shared_bytes }, &arguments)
        }
    })
}
