//! What a kind of hardware must provide: memory, copies, streams, and raw compile and launch.
//!
//! A method with a default is optional: the layer above has a fallback for it, or reports it as unsupported. That layer
//! also checks ranges, never asks for zero bytes, and puts the device's name in front of every error.

use std::ffi::{CStr, CString, c_char, c_void};
use std::time::Duration;

use crate::abi;
use crate::error::{Error, Result, error};
use crate::sys::fallible;

/// The driver of one type of device, such as `gpu`.
pub(super) trait Driver: Send + Sync {
    /// Whether the hardware may be present. It is cheap and starts nothing.
    fn detect(&self) -> bool {
        true
    }

    /// Starts the driver and gives its devices. It is called again only after a failure.
    fn start(&self) -> Result<Vec<Box<dyn Backend>>>;

    /// The device that the host has made current on this thread by the driver's own means.
    fn current(&self) -> Option<u32> {
        None
    }
}

/// One device. Any thread may call any method at any time.
///
/// Work is queued on `stream`. Without [`Streams`] that is null and the work is done on return.
pub(super) trait Backend: Send + Sync {
    fn properties(&self) -> Result<Properties>;

    /// The bytes that can still be allocated, if the driver reports that.
    fn free_memory(&self) -> Result<Option<u64>>;

    /// Binds one of the library's threads to this device for the rest of that thread's life.
    fn bind_to_thread(&self) -> Result<()> {
        Ok(())
    }

    /// Makes the device the calling thread's current one for the length of `calls`, if its driver has such a thing.
    fn while_current(&self, calls: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        calls()
    }

    /// Whether one stream may write part of an allocation while another stream uses a different part.
    fn shares_allocations(&self) -> bool {
        true
    }

    /// `None` means that ordinary host memory will do.
    fn allocate(&self, _kind: MemoryKind, _size: usize) -> Result<Option<*mut u8>> {
        Ok(None)
    }

    /// `start` came from `allocate`, and no work uses it any more.
    unsafe fn free(&self, _kind: MemoryKind, _start: *mut u8) {}

    /// The range is mapped until `unpin`.
    unsafe fn pin(&self, _start: *mut u8, _size: usize) -> Result<()> {
        Err(unsupported("pin the host's own memory"))
    }

    /// `start` was given to `pin`, and no work uses it any more.
    unsafe fn unpin(&self, _start: *mut u8) {}

    /// Both ranges are valid until the copy ends, and do not overlap.
    unsafe fn copy(&self, stream: Raw, range: CopyRange, direction: Direction) -> Result<()>;

    /// As `copy`, from memory that is known to be pinned to memory that is known to be the device's.
    unsafe fn upload_pinned(&self, stream: Raw, range: CopyRange) -> Result<()> {
        // SAFETY: both ranges are valid until the copy ends, the source on the host and the destination on the device.
        unsafe { self.copy(stream, range, Direction::ToDevice) }
    }

    /// Whether `copy_from_peer` reaches the other devices of this type.
    fn reaches_peers(&self) -> bool {
        false
    }

    /// As `copy`, to this device from number `peer` of its type.
    unsafe fn copy_from_peer(&self, _stream: Raw, _transfer: CopyRange, _peer: u32) -> Result<()> {
        Err(unsupported("copy from another device"))
    }

    /// Whether `fill` takes patterns of this many bytes.
    fn fills(&self, pattern_size: usize) -> bool;

    /// The range is device memory, valid until the fill ends, and its start and size are multiples of the pattern's.
    unsafe fn fill(&self, stream: Raw, start: *mut u8, size: usize, pattern: &[u8]) -> Result<()>;

    /// The device's own streams. Without them, each stream is a thread of ours.
    fn streams(&self) -> Option<&dyn Streams> {
        None
    }

    /// Whether the driver may compile a kernel again, on its own threads, when a launch starts to run.
    fn compiles_at_launch(&self) -> bool {
        false
    }

    fn find_compiler(&self) -> Result<()> {
        Err(unsupported("compile kernels"))
    }

    fn compile(&self, _source: &Source<'_>) -> Result<Compiled> {
        Err(unsupported("compile kernels"))
    }

    /// The image is whole and came from a compiler: drivers do not check.
    unsafe fn load_module(&self, _image: &[u8]) -> Result<Raw> {
        Err(unsupported("load kernels"))
    }

    /// No work uses the module any more.
    unsafe fn unload_module(&self, _module: Raw) {}

    /// The kernel lives as long as its module.
    unsafe fn find_kernel(&self, _module: Raw, _name: &CStr) -> Result<Raw> {
        Err(unsupported("load kernels"))
    }

    /// The arguments are those that the kernel takes. They are read before this returns.
    unsafe fn launch(&self, _stream: Raw, _kernel: Raw, _grid: &Grid, _arguments: &[Argument<'_>]) -> Result<()> {
        Err(unsupported("launch kernels"))
    }
}

/// A driver's own streams and events. Every `Raw` passed in is live and of the right kind, and every event that is
/// waited for or asked about has been recorded.
pub(super) trait Streams {
    fn create_stream(&self, priority: i32) -> Result<Raw>;

    /// Checks a stream that the host made.
    unsafe fn wrap_stream(&self, host: Raw) -> Result<Raw>;

    /// Queued work still runs.
    unsafe fn destroy_stream(&self, stream: Raw, wrapped: bool);

    /// `None` if the driver cannot tell.
    unsafe fn is_idle(&self, stream: Raw) -> Result<Option<bool>>;

    fn create_event(&self, timed: bool) -> Result<Raw>;

    /// Streams that wait for it still do.
    unsafe fn destroy_event(&self, event: Raw);

    unsafe fn record(&self, stream: Raw, event: Raw) -> Result<()>;

    /// Whether `wait` takes events of the other devices of this type.
    fn waits_for_peers(&self) -> bool;

    unsafe fn wait(&self, stream: Raw, event: Raw) -> Result<()>;

    unsafe fn is_done(&self, event: Raw) -> Result<bool>;

    /// Blocks until the event is done, or returns false at once if the driver cannot.
    unsafe fn synchronize_event(&self, event: Raw) -> Result<bool>;

    /// Both events are timed and done. The result is zero if `end` came first.
    unsafe fn elapsed(&self, start: Raw, end: Raw) -> Result<Duration>;

    /// Whether streams can capture graphs. If so, a call that a capture forbids fails with `Status::State`.
    fn has_captures(&self) -> bool {
        false
    }

    /// Whether this is the driver's default stream, which is never destroyed and cannot capture.
    fn is_default(&self, _stream: Raw) -> bool {
        false
    }

    unsafe fn capture(&self, _stream: Raw) -> Capture {
        Capture::None
    }

    /// Runs `release` once the graph that the stream is capturing has gone, or never if the driver cannot tell.
    unsafe fn keep_in_graph(&self, _stream: Raw, _release: Box<dyn FnOnce() + Send>) {}

    /// Makes the event stand for the work on every stream, the host's too, or returns false if the driver cannot.
    unsafe fn record_device(&self, _event: Raw) -> Result<bool> {
        Ok(false)
    }

    /// Whether the driver can wait for the whole device. If not, each of our streams is waited for.
    fn synchronizes_device(&self) -> bool;

    fn synchronize_device(&self) -> Result<()>;
}

/// A stream's part in a graph capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Capture {
    None,
    /// Its work goes into the graph of the capture that has this number, and does not run.
    Active(u64),
    /// It is the default stream, and takes no work while a stream that it orders is capturing.
    Implicit,
}

pub(super) fn unsupported(action: &str) -> Error {
    error!(Unsupported, "the device cannot {action}")
}

/// A driver's opaque handle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Raw(pub *mut c_void);

// SAFETY: only the driver looks behind the pointer, and drivers take calls from any thread.
unsafe impl Send for Raw {}
// SAFETY: a shared reference only copies the pointer.
unsafe impl Sync for Raw {}

/// Where memory lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    /// On the device.
    Device,
    /// On the host, where the device reaches it fastest.
    Pinned,
}

/// Which ends of a copy are device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Direction {
    /// Neither.
    OnHost = abi::STOKER_COPY_ON_HOST,
    /// The destination.
    ToDevice = abi::STOKER_COPY_TO_DEVICE,
    /// The source.
    ToHost = abi::STOKER_COPY_TO_HOST,
    /// Both.
    OnDevice = abi::STOKER_COPY_ON_DEVICE,
}

impl Direction {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::OnHost => "on host",
            Self::ToDevice => "to device",
            Self::ToHost => "to host",
            Self::OnDevice => "on device",
        }
    }

    pub(super) fn between(to_device: bool, from_device: bool) -> Self {
        [[Self::OnHost, Self::ToHost], [Self::ToDevice, Self::OnDevice]][usize::from(to_device)]
            [usize::from(from_device)]
    }
}

/// The source, destination and size of a copy.
#[derive(Clone, Copy)]
pub(super) struct CopyRange {
    pub to: *mut u8,
    pub from: *const u8,
    pub size: usize,
}

// SAFETY: the code that queues a copy keeps its ranges valid until it has ended, on whichever thread it runs.
unsafe impl Send for CopyRange {}

/// A device's properties. Text that its driver does not give is empty, and such numbers are 0.
#[derive(Clone, Debug, Default)]
pub struct Properties {
    /// The product's name.
    pub name: String,
    /// What code is compiled for, such as `sm_90`.
    pub architecture: String,
    /// As the driver gives it.
    pub driver_version: String,
    /// What [`super::Device::compile`] takes: `cuda`, `opencl`, or a plug-in's own word.
    pub language: String,
    /// In bytes.
    pub memory: u64,
    /// Cores, multiprocessors or the like.
    pub compute_units: u32,
    /// Whether it is the host's own processor under another name, which `xpux` never chooses.
    pub emulated: bool,
    /// Whether its compiler refuses double precision.
    pub lacks_f64: bool,
}

/// Source code to compile as it is: nothing is cached, and its includes are not tracked.
#[derive(Clone, Copy, Debug, Default)]
pub struct Source<'a> {
    /// In the device's language.
    pub text: &'a str,
    /// For the device's compiler, one argument each.
    pub options: &'a [&'a str],
}

impl<'a> Source<'a> {
    /// The text, without options.
    pub fn new(text: &'a str) -> Self {
        Self { text, options: &[] }
    }

    /// Calls `body` with the text and the options as C strings.
    pub(super) fn with_c_text<R>(&self, body: impl FnOnce(*const c_char, &[*const c_char]) -> Result<R>) -> Result<R> {
        let texts = [self.text].into_iter().chain(self.options.iter().copied());
        let terminated = |text: &str| {
            let bytes = fallible::joined(&[text.as_bytes(), &[0]])?;
            CString::from_vec_with_nul(bytes).map_err(|_| error!(Argument, "a source or option has a NUL"))
        };
        let texts: Vec<_> = texts.map(terminated).collect::<Result<_>>()?;
        let pointers: Vec<_> = texts.iter().map(|text| text.as_ptr()).collect();
        body(pointers[0], &pointers[1..])
    }
}

/// What a device's compiler made.
#[derive(Clone, Debug, Default)]
pub struct Compiled {
    /// For [`super::Device::load_module`].
    pub image: Vec<u8>,
    /// Warnings.
    pub log: String,
}

/// How many threads run a kernel.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    /// Blocks along each axis.
    pub blocks: [u32; 3],
    /// Threads in a block along each axis.
    pub threads: [u32; 3],
    /// Bytes that the threads of a block share, beyond those that the kernel declares.
    pub shared_bytes: u32,
}

/// One argument of a kernel.
#[derive(Clone, Debug)]
pub enum Argument<'a> {
    /// An address in device memory.
    Address(usize),
    /// The bytes of anything else.
    Value(std::borrow::Cow<'a, [u8]>),
}

impl Argument<'_> {
    /// The bytes that the kernel receives.
    pub(super) fn bytes(&self) -> *const [u8] {
        match self {
            Self::Address(address) => {
                std::ptr::slice_from_raw_parts(std::ptr::from_ref(address).cast(), size_of::<usize>())
            }
            Self::Value(bytes) => &raw const **bytes,
        }
    }
}
