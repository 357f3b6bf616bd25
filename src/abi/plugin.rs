//! The table that a device plug-in returns. It becomes `stoker_plugin.h`, and only ever grows at its end.

use std::ffi::{c_char, c_void};

use super::{stoker_device_properties, stoker_status};

/// A table of another major version is refused.
pub const STOKER_PLUGIN_MAJOR: u32 = 1;
/// Later minor versions only add entries.
pub const STOKER_PLUGIN_MINOR: u32 = 0;

/// One argument of a kernel. It never grows.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct stoker_plugin_argument {
    /// The argument's bytes, which need not be aligned.
    pub value: *const c_void,
    /// The size of `value`, in bytes.
    pub size: u32,
    /// 1 if the bytes are an address in device memory, else 0.
    pub is_address: u32,
}

/// The arguments and dimensions of one kernel launch.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct stoker_plugin_launch {
    /// The size of this struct in the library, which may be newer than this header.
    pub struct_size: usize,
    /// The kernel's arguments, which are valid only until `kernel_launch` returns.
    pub arguments: *const stoker_plugin_argument,
    /// How many `arguments` there are.
    pub argument_count: u32,
    /// The dynamic shared memory of each block, in bytes.
    pub shared_bytes: u32,
    /// Blocks along each axis.
    pub blocks: [u32; 3],
    /// Threads in a block along each axis.
    pub threads: [u32; 3],
}

/// Receives a compiled image and the compiler's warnings, which may be NULL. It copies both.
pub type stoker_plugin_output_fn =
    Option<unsafe extern "C" fn(user: *mut c_void, image: *const c_void, size: usize, log: *const c_char)>;

/// The functions that implement a type of device. `start`, `allocate`, `free` and `copy` are required; any other entry
/// may be NULL.
///
/// Without `free_memory`, `stream_wrap`, `event_elapsed`, `compile` or `module_load`, the calls that need it give
/// `STOKER_E_UNSUPPORTED`. Without `properties` the device counts as an accelerator. If the plug-in has streams, each
/// slot of a queue gets an allocation of its own.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct stoker_plugin {
    /// The size of this struct in the plug-in. Entries past it count as NULL, and Stoker ignores those that it does not
    /// know.
    pub struct_size: usize,
    /// `STOKER_PLUGIN_MAJOR`.
    pub major: u32,
    /// `STOKER_PLUGIN_MINOR`.
    pub minor: u32,
    /// Such as "npu": up to 31 lower-case letters, digits and underscores, with a letter first and no digit last.
    pub type_name: *const c_char,

    /// Starts the driver and counts its devices. It is called before every entry but `detect`, and again only if it
    /// failed.
    pub start: Option<unsafe extern "C" fn(count: *mut u32) -> stoker_status>,
    /// Allocates device memory, with any alignment. Fails with `STOKER_E_MEMORY` when there is too little.
    pub allocate: Option<unsafe extern "C" fn(device: u32, size: usize, address: *mut *mut c_void) -> stoker_status>,
    /// Frees device memory. Stoker calls it only when no queued work uses that memory.
    pub free: Option<unsafe extern "C" fn(device: u32, address: *mut c_void)>,
    /// Queues a copy in a `STOKER_COPY_*` direction. Host memory may be pageable, and must not be read or written until
    /// the stream's earlier work has finished.
    pub copy: Option<
        unsafe extern "C" fn(
            device: u32,
            stream: *mut c_void,
            to: *mut c_void,
            from: *const c_void,
            size: usize,
            direction: u32,
        ) -> stoker_status,
    >,

    /// Returns the message of this thread's latest failure. Without it, errors name only the entry and the status.
    pub last_error: Option<unsafe extern "C" fn() -> *const c_char>,
    /// Returns 0 if there is certainly no accelerator, so that `xpux` need not start the driver. It must start nothing.
    pub detect: Option<unsafe extern "C" fn() -> i32>,
    /// Fills in the fields that it knows, within the zeroed struct's `struct_size`. Without it, the name is
    /// `type_name`.
    pub properties:
        Option<unsafe extern "C" fn(device: u32, properties: *mut stoker_device_properties) -> stoker_status>,
    /// Reports how many bytes can still be allocated.
    pub free_memory: Option<unsafe extern "C" fn(device: u32, bytes: *mut u64) -> stoker_status>,

    /// Allocates pinned host memory, which copies faster. Without it, ordinary memory is used.
    pub allocate_pinned:
        Option<unsafe extern "C" fn(device: u32, size: usize, address: *mut *mut c_void) -> stoker_status>,
    /// Frees memory from `allocate_pinned`, and is required with it.
    pub free_pinned: Option<unsafe extern "C" fn(device: u32, address: *mut c_void)>,
    /// Pins existing host memory. Without it, such memory is copied unpinned, or through a staging buffer.
    pub pin: Option<unsafe extern "C" fn(device: u32, address: *mut c_void, size: usize) -> stoker_status>,
    /// Undoes `pin`, and is required with it.
    pub unpin: Option<unsafe extern "C" fn(device: u32, address: *mut c_void)>,
    /// Fills device memory with a pattern of 1, 2, 4, 8 or 16 bytes, to which the address is aligned. Without it,
    /// Stoker uses `copy`.
    pub fill: Option<
        unsafe extern "C" fn(
            device: u32,
            stream: *mut c_void,
            address: *mut c_void,
            size: usize,
            pattern: *const c_void,
            pattern_size: usize,
        ) -> stoker_status,
    >,
    /// Copies from another device of this type. Without it, such copies go through the host.
    pub copy_from_peer: Option<
        unsafe extern "C" fn(
            device: u32,
            stream: *mut c_void,
            to: *mut c_void,
            from: *const c_void,
            size: usize,
            peer: u32,
        ) -> stoker_status,
    >,

    /// Creates an in-order queue; a greater priority is more urgent. Provide this entry and the next six, or none of
    /// them. Without them each stream is a thread of Stoker's, `stream` is NULL, and each entry must finish its work
    /// before it returns.
    pub stream_create:
        Option<unsafe extern "C" fn(device: u32, priority: i32, stream: *mut *mut c_void) -> stoker_status>,
    /// Destroys a stream. Work that is already queued on it must still run.
    pub stream_destroy: Option<unsafe extern "C" fn(device: u32, stream: *mut c_void)>,
    /// Makes the stream's later work wait for the latest recording of an event of this device.
    pub stream_wait:
        Option<unsafe extern "C" fn(device: u32, stream: *mut c_void, event: *mut c_void) -> stoker_status>,
    /// Creates an event. `flags` is 0 or `STOKER_EVENT_TIMED`.
    pub event_create: Option<unsafe extern "C" fn(device: u32, flags: u32, event: *mut *mut c_void) -> stoker_status>,
    /// Destroys an event. Streams that are already waiting for it must go on waiting for its work.
    pub event_destroy: Option<unsafe extern "C" fn(device: u32, event: *mut c_void)>,
    /// Records the event after the stream's work so far. That work must then finish without a further call, so flush
    /// the queue if the driver needs it.
    pub event_record:
        Option<unsafe extern "C" fn(device: u32, stream: *mut c_void, event: *mut c_void) -> stoker_status>,
    /// Returns `STOKER_OK` if a recorded event's work has finished, `STOKER_TIMEOUT` if not, or the work's error.
    pub event_query: Option<unsafe extern "C" fn(device: u32, event: *mut c_void) -> stoker_status>,

    /// As `event_query`, for all of a stream's work. Without it, Stoker records an event and polls it briefly.
    pub stream_query: Option<unsafe extern "C" fn(device: u32, stream: *mut c_void) -> stoker_status>,
    /// Validates a stream that the host owns, and returns a reference to it that `stream_destroy` can drop without
    /// destroying the host's stream.
    pub stream_wrap:
        Option<unsafe extern "C" fn(device: u32, host: *mut c_void, stream: *mut *mut c_void) -> stoker_status>,
    /// Blocks until a recorded event's work has ended. Without it, `event_query` is polled.
    pub event_sync: Option<unsafe extern "C" fn(device: u32, event: *mut c_void) -> stoker_status>,
    /// Reports the time between two timed events that have finished, or 0 if `end` came first.
    pub event_elapsed: Option<
        unsafe extern "C" fn(device: u32, start: *mut c_void, end: *mut c_void, nanoseconds: *mut u64) -> stoker_status,
    >,
    /// Blocks until all of a device's streams are idle. Without it, each stream that Stoker knows is waited for.
    pub sync: Option<unsafe extern "C" fn(device: u32) -> stoker_status>,

    /// Compiles source in the device's language and calls `output` once. On failure it returns `STOKER_E_COMPILE`, with
    /// the diagnostics in `last_error`.
    pub compile: Option<
        unsafe extern "C" fn(
            device: u32,
            source: *const c_char,
            options: *const *const c_char,
            option_count: usize,
            output: stoker_plugin_output_fn,
            user: *mut c_void,
        ) -> stoker_status,
    >,
    /// Loads a compiled image. Provide this entry and the next three, or none of them.
    pub module_load: Option<
        unsafe extern "C" fn(device: u32, image: *const c_void, size: usize, module: *mut *mut c_void) -> stoker_status,
    >,
    /// Unloads a module and its kernels. Stoker calls it only when no queued work uses them.
    pub module_unload: Option<unsafe extern "C" fn(device: u32, module: *mut c_void)>,
    /// Finds a kernel, or fails with `STOKER_E_NOT_FOUND`.
    pub kernel_find: Option<
        unsafe extern "C" fn(
            device: u32,
            module: *mut c_void,
            name: *const c_char,
            kernel: *mut *mut c_void,
        ) -> stoker_status,
    >,
    /// Queues a kernel on a stream.
    pub kernel_launch: Option<
        unsafe extern "C" fn(
            device: u32,
            stream: *mut c_void,
            kernel: *mut c_void,
            launch: *const stoker_plugin_launch,
        ) -> stoker_status,
    >,
}
