//! A plug-in as a driver, and its devices' memory, copies and kernels.

use std::ffi::{CStr, c_char, c_void};
use std::{mem, ptr, slice};

use super::table::{PluginTable, call, text};
use crate::abi::plugin::{stoker_plugin_argument, stoker_plugin_launch};
use crate::abi::{STOKER_DEVICE_EMULATED, STOKER_DEVICE_LACKS_F64, stoker_device_properties};
use crate::device::backend::{
    Argument, Backend, Compiled, CopyRange, Direction, Driver, Grid, MemoryKind, Properties, Raw, Source, Streams,
    unsupported,
};
use crate::error::{Error, Result, Status, bail, error};
use crate::sys::exit::{self, DriverCall, Libraries};
use crate::sys::{fallible, float_environment};

/// More than any machine has: a greater count is a plug-in's mistake.
const MAX_DEVICES: u32 = 4096;

impl Driver for PluginTable {
    fn detect(&self) -> bool {
        // SAFETY: the entry has no preconditions.
        self.entries.detect.is_none_or(|detect| float_environment::preserved(|| unsafe { detect() }) != 0)
    }

    fn start(&self) -> Result<Vec<Box<dyn Backend>>> {
        let mut count = 0;
        // SAFETY: the count is writable, and the registry starts a driver once.
        unsafe { call!(self, start(&mut count)) }.map_err(|error| Error::new(Status::Unavailable, error))?;
        if let Some(start) = self.entries.start {
            exit::precede_destructors(Libraries::Since(start as *const _));
        }
        // The host may have loaded the driver before the plug-in.
        exit::precede_destructors(Libraries::Named(&["libLLVM", "libclang-cpp", "libpocl"]));
        if count > MAX_DEVICES {
            bail!(Unavailable, "start counted {count} devices, which cannot be right; ask the plug-in's maker");
        }
        Ok((0..count).map(|index| Box::new(PluginDevice { table: self.clone(), index }) as _).collect())
    }
}

pub(super) struct PluginDevice {
    pub(super) table: PluginTable,
    pub(super) index: u32,
}

/// Text in a field that a plug-in may have filled to its last byte.
fn field(characters: &[c_char]) -> String {
    let bytes: Vec<u8> = characters.iter().map(|c| c.to_ne_bytes()[0]).take_while(|&byte| byte != 0).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

impl Backend for PluginDevice {
    fn properties(&self) -> Result<Properties> {
        // SAFETY: zeroes are valid for every field.
        let mut found: stoker_device_properties = unsafe { mem::zeroed() };
        found.struct_size = size_of_val(&found);
        if self.table.entries.properties.is_some() {
            // SAFETY: the struct is writable.
            unsafe { call!(self.table, properties(self.index, &mut found)) }?;
        }
        Ok(Properties {
            name: if found.name[0] == 0 { self.table.kind.clone() } else { field(&found.name) },
            architecture: field(&found.architecture),
            driver_version: field(&found.driver_version),
            language: field(&found.language),
            memory: found.memory,
            compute_units: found.compute_units,
            emulated: found.flags & STOKER_DEVICE_EMULATED != 0,
            lacks_f64: found.flags & STOKER_DEVICE_LACKS_F64 != 0,
        })
    }

    fn free_memory(&self) -> Result<Option<u64>> {
        let mut bytes = 0;
        // SAFETY: the number is writable.
        let ask = |_| unsafe { call!(self.table, free_memory(self.index, &mut bytes)) }.map(|_| bytes);
        self.table.entries.free_memory.map(ask).transpose()
    }

    /// OpenCL leaves that undefined, and the table has no way for a plug-in with queues of its own to allow it.
    fn shares_allocations(&self) -> bool {
        self.streams().is_none()
    }

    fn allocate(&self, kind: MemoryKind, size: usize) -> Result<Option<*mut u8>> {
        let mut start = ptr::null_mut();
        // SAFETY: the address is writable.
        unsafe {
            match kind {
                MemoryKind::Device => call!(self.table, allocate(self.index, size, &mut start))?,
                MemoryKind::Pinned if self.table.entries.allocate_pinned.is_none() => return Ok(None),
                MemoryKind::Pinned => call!(self.table, allocate_pinned(self.index, size, &mut start))?,
            };
        }
        if start.is_null() {
            bail!(Memory, "its plug-in gave a NULL address");
        }
        Ok(Some(start.cast()))
    }

    unsafe fn free(&self, kind: MemoryKind, start: *mut u8) {
        if let Some(free) =
            if kind == MemoryKind::Device { self.table.entries.free } else { self.table.entries.free_pinned }
        {
            let _call = DriverCall::begin();
            // SAFETY: the memory came from the entry that goes with this one.
            unsafe { free(self.index, start.cast()) };
        }
    }

    unsafe fn pin(&self, start: *mut u8, size: usize) -> Result<()> {
        // SAFETY: the range is mapped.
        unsafe { call!(self.table, pin(self.index, start.cast(), size)) }.map(drop)
    }

    unsafe fn unpin(&self, start: *mut u8) {
        if let Some(unpin) = self.table.entries.unpin {
            let _call = DriverCall::begin();
            // SAFETY: `pin` took the range.
            unsafe { unpin(self.index, start.cast()) };
        }
    }

    unsafe fn copy(&self, stream: Raw, range: CopyRange, direction: Direction) -> Result<()> {
        let CopyRange { to, from, size } = range;
        // SAFETY: both ranges are valid until the stream has passed the copy.
        unsafe { call!(self.table, copy(self.index, stream.0, to.cast(), from.cast(), size, direction as u32)) }
            .map(drop)
    }

    fn reaches_peers(&self) -> bool {
        self.table.entries.copy_from_peer.is_some()
    }

    unsafe fn copy_from_peer(&self, stream: Raw, range: CopyRange, peer: u32) -> Result<()> {
        let CopyRange { to, from, size } = range;
        // SAFETY: both ranges are valid until the stream has passed the copy.
        unsafe { call!(self.table, copy_from_peer(self.index, stream.0, to.cast(), from.cast(), size, peer)) }.map(drop)
    }

    fn fills(&self, _pattern_size: usize) -> bool {
        self.table.entries.fill.is_some()
    }

    unsafe fn fill(&self, stream: Raw, start: *mut u8, size: usize, pattern: &[u8]) -> Result<()> {
        let (start, bytes) = (start.cast(), pattern.as_ptr().cast());
        // SAFETY: the range is valid until the stream has passed the fill.
        unsafe { call!(self.table, fill(self.index, stream.0, start, size, bytes, pattern.len())) }.map(drop)
    }

    fn streams(&self) -> Option<&dyn Streams> {
        self.table.entries.stream_create.map(|_| self as _)
    }

    fn compiles_at_launch(&self) -> bool {
        self.streams().is_some() && self.properties().is_ok_and(|properties| properties.language == "opencl")
    }

    fn find_compiler(&self) -> Result<()> {
        let entries = &self.table.entries;
        entries.compile.zip(entries.module_load).map(drop).ok_or_else(|| unsupported("compile kernels"))
    }

    fn compile(&self, source: &Source<'_>) -> Result<Compiled> {
        unsafe extern "C" fn output(user: *mut c_void, image: *const c_void, size: usize, log: *const c_char) {
            if !image.is_null() {
                // SAFETY: `user` is `compiled` below, and the plug-in's image and text are valid for the call.
                unsafe {
                    let image = fallible::copy_of(slice::from_raw_parts(image.cast(), size)).map_err(Error::from);
                    *user.cast::<Option<Result<Compiled>>>() =
                        Some(image.map(|image| Compiled { image, log: text(log) }));
                }
            }
        }
        let mut compiled = None::<Result<Compiled>>;
        let user = (&raw mut compiled).cast();
        exit::while_compiling(|| {
            // SAFETY: the strings and `compiled` outlive the call.
            source.with_c_text(|text, options| unsafe {
                call!(self.table, compile(self.index, text, options.as_ptr(), options.len(), Some(output), user))
            })
        })?;
        compiled.ok_or_else(|| error!(Compile, "its plug-in's compiler succeeded, but gave no image"))?
    }

    unsafe fn load_module(&self, image: &[u8]) -> Result<Raw> {
        let mut module = Raw::default();
        // SAFETY: the image is a compiler's.
        unsafe { call!(self.table, module_load(self.index, image.as_ptr().cast(), image.len(), &mut module.0)) }?;
        Ok(module)
    }

    unsafe fn unload_module(&self, module: Raw) {
        if let Some(unload) = self.table.entries.module_unload {
            // SAFETY: the module is live and idle.
            unsafe { unload(self.index, module.0) };
        }
    }

    unsafe fn find_kernel(&self, module: Raw, name: &CStr) -> Result<Raw> {
        let mut kernel = Raw::default();
        // SAFETY: the module is live.
        unsafe { call!(self.table, kernel_find(self.index, module.0, name.as_ptr(), &mut kernel.0)) }?;
        Ok(kernel)
    }

    unsafe fn launch(&self, stream: Raw, kernel: Raw, grid: &Grid, arguments: &[Argument<'_>]) -> Result<()> {
        let describe = |argument: &Argument<'_>| stoker_plugin_argument {
            value: argument.bytes().cast(),
            size: argument.bytes().len() as u32,
            is_address: matches!(argument, Argument::Address(_)).into(),
        };
        let described: Vec<_> = arguments.iter().map(describe).collect();
        let launch = stoker_plugin_launch {
            struct_size: size_of::<stoker_plugin_launch>(),
            arguments: described.as_ptr(),
            argument_count: described.len() as u32,
            shared_bytes: grid.shared_bytes,
            blocks: grid.blocks,
            threads: grid.threads,
        };
        // SAFETY: the kernel is live and takes these arguments.
        unsafe { call!(self.table, kernel_launch(self.index, stream.0, kernel.0, &launch)) }.map(drop)
    }
}
