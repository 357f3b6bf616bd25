//! The queue's options, roles and flags, and those of its workers.

use std::ffi::{c_char, c_void};

use super::{stoker_handle, stoker_release_fn};

/// A queue's owner, from `stoker_queue_create`, or a producer or consumer endpoint, from `stoker_queue_open`.
pub type stoker_queue = stoker_handle;
/// A 64-bit atomic counter.
pub type stoker_counter = stoker_handle;
/// A set of processes that are monitored for failure.
pub type stoker_watch = stoker_handle;

/// Role: writes batches into the queue's slots. A queue can have any number of producers.
pub const STOKER_QUEUE_PRODUCER: u32 = 1;
/// Role: reads the batches in order. A queue has one consumer at a time, in its owner's process.
pub const STOKER_QUEUE_CONSUMER: u32 = 2;

/// Queue flag: other processes of the same user can open the queue as producers.
pub const STOKER_QUEUE_SHARED: u32 = 1;
/// Queue flag: if a producer dies or is released before it commits, the next `stoker_queue_reserve` gets its sequence
/// number, so that another producer makes that batch.
pub const STOKER_QUEUE_REDO: u32 = 2;
/// Queue flag: a process that keeps a slot reserved for longer than `stall_timeout_ms` is sent SIGKILL.
pub const STOKER_QUEUE_KILL_STALLED: u32 = 4;
/// Queue flag: a shared queue's pages are allocated when they are first written, as an unshared CPU queue's always are.
/// If memory has run out by then, the system kills a process. Without this flag, `stoker_queue_create` allocates them
/// all, and fails if it cannot.
pub const STOKER_QUEUE_LAZY: u32 = 8;
/// Queue flag: other processes open a shared CPU queue by `stoker_queue_get_descriptor`, and not by name. The queue then
/// costs one descriptor and no thread, and does not watch its producers: you must notice a death, and release the queue.
pub const STOKER_QUEUE_UNPUBLISHED: u32 = 16;

/// Column flag: the column is not copied to the device, and the consumer gets a host pointer.
pub const STOKER_COLUMN_HOST: u32 = 1;

/// Batch flag: this batch ends an epoch.
pub const STOKER_BATCH_LAST: u32 = 1;
/// Batch flag: this sequence number has no batch, and the consumer skips it. The columns are ignored, and may be
/// `(NULL, 0)`.
pub const STOKER_BATCH_SKIP: u32 = 2;

/// Worker flag: on a fatal signal, write the signal's name to standard error before the process dies.
pub const STOKER_WORKER_NAME_SIGNAL: u32 = 1;
/// Worker flag: kill this process with SIGKILL when its parent process ends.
///
/// The end of the thread that forked the worker does not count.
pub const STOKER_WORKER_END_WITH_PARENT: u32 = 2;

/// The options of `stoker_queue_create`. A batch is a fixed number of arrays, its columns, and occupies one slot.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct stoker_queue_options {
    /// `sizeof(stoker_queue_options)`.
    pub struct_size: usize,
    /// The device on which the consumer gets its batches. NULL is `xpux`, the best device present.
    pub device: *const c_char,
    /// The queue's name, of at most 255 bytes. NULL generates a unique one, which `stoker_queue_name` returns.
    pub name: *const c_char,
    /// The maximum size of each column, in bytes.
    pub column_bytes: *const usize,
    /// The number of columns, from 1 to 4096.
    pub column_count: usize,
    /// The number of slots. The default is 4.
    pub capacity: usize,
    /// `STOKER_QUEUE_SHARED`, `STOKER_QUEUE_REDO`, `STOKER_QUEUE_KILL_STALLED`, `STOKER_QUEUE_LAZY` and
    /// `STOKER_QUEUE_UNPUBLISHED`.
    pub flags: u32,
    /// Must be 0.
    pub reserved: u32,
    /// For a shared queue: a warning names any producer that keeps a slot reserved for longer. The default is no limit.
    pub stall_timeout_ms: i64,
    /// NULL, or `STOKER_COLUMN_*` for each column.
    pub column_flags: *const u32,
    /// NULL, or memory on `device` that the caller lends for the slots that the consumer reads. It must stay valid
    /// until `release` is called. A shared queue cannot use it.
    ///
    /// On OpenCL leave this NULL, so that each slot gets an allocation of its own. `release` runs once the queue's last
    /// handle has gone and the device has finished with the memory.
    pub memory: *mut c_void,
    /// The size of `memory`: at least what `stoker_queue_memory_size` returns.
    pub memory_size: usize,
    /// NULL, or a function that is called when the library no longer uses `memory`.
    pub release: stoker_release_fn,
    /// The argument of `release`.
    pub user: *mut c_void,
}

/// A snapshot of a queue's state. `stoker_describe` returns this and the statistics.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct stoker_queue_state {
    /// Set this to `sizeof(stoker_queue_state)` before the call.
    pub struct_size: usize,
    /// Batches that are committed and not yet popped or taken.
    pub size: usize,
    /// The number of slots.
    pub capacity: usize,
    /// The columns in each batch.
    pub column_count: usize,
    /// Open producer endpoints, in all processes.
    pub producers: u32,
    /// 1 if the queue has been shut down or failed, else 0.
    pub closed: u32,
}
