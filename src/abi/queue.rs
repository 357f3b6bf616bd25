//! The queue's options, roles and flags, and those of its workers.

use std::ffi::{c_char, c_void};

use super::{stoker_handle, stoker_release_fn};

/// A queue's owner, or one of its endpoints.
pub type stoker_queue = stoker_handle;
/// A 64-bit atomic counter.
pub type stoker_counter = stoker_handle;
/// A set of processes that are watched for failure.
pub type stoker_watch = stoker_handle;

/// Role: fills slots. A queue has any number.
pub const STOKER_QUEUE_PRODUCER: u32 = 1;
/// Role: receives batches. A queue has one at a time, in its owner's process.
pub const STOKER_QUEUE_CONSUMER: u32 = 2;

/// Queue flag: other processes of the same user can open the queue as producers.
pub const STOKER_QUEUE_SHARED: u32 = 1;
/// Queue flag: the sequence number of a producer that dies or leaves goes to the next `stoker_queue_reserve`.
pub const STOKER_QUEUE_REDO: u32 = 2;
/// Queue flag: a process that holds a slot past `stall_timeout_ms` is sent SIGKILL.
pub const STOKER_QUEUE_KILL_STALLED: u32 = 4;
/// Queue flag: a shared queue's slots take memory only as they are written, as an unshared CPU queue's always do. If
/// memory has run out by then, the system kills a process, where without the flag creating the queue would have failed.
pub const STOKER_QUEUE_LAZY: u32 = 8;

/// Column flag: the column is not copied to the device, and the consumer gets a host pointer.
pub const STOKER_COLUMN_HOST: u32 = 1;

/// Batch flag: this batch ends an epoch.
pub const STOKER_BATCH_LAST: u32 = 1;
/// Batch flag: this number carries no batch. Its columns are ignored and may be `(NULL, 0)`.
pub const STOKER_BATCH_SKIP: u32 = 2;

/// Worker flag: write the name of a fatal signal to standard error before dying of it.
pub const STOKER_WORKER_NAME_SIGNAL: u32 = 1;
/// Worker flag: end by SIGKILL when the parent process ends.
pub const STOKER_WORKER_END_WITH_PARENT: u32 = 2;

/// What `stoker_queue_create` makes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct stoker_queue_options {
    /// `sizeof(stoker_queue_options)`.
    pub struct_size: usize,
    /// Where the consumer gets its batches. NULL is `xpux`, the best device present.
    pub device: *const c_char,
    /// At most 255 bytes. NULL generates a unique one, which `stoker_queue_name` tells.
    pub name: *const c_char,
    /// The most that each column holds.
    pub column_bytes: *const usize,
    /// From 1 to 4096.
    pub column_count: usize,
    /// The number of slots. The default is 4.
    pub capacity: usize,
    /// `STOKER_QUEUE_SHARED`, `STOKER_QUEUE_REDO`, `STOKER_QUEUE_KILL_STALLED` and `STOKER_QUEUE_LAZY`.
    pub flags: u32,
    /// Must be 0.
    pub reserved: u32,
    /// In a shared queue, a producer that holds a slot for longer is named in a warning. The default is no limit.
    pub stall_timeout_ms: i64,
    /// NULL, or `STOKER_COLUMN_*` for each column.
    pub column_flags: *const u32,
    /// NULL, or the caller's memory on `device` for the slots that the consumer reads. Not for shared queues.
    pub memory: *mut c_void,
    /// The bytes at `memory`: at least what `stoker_queue_memory_size` gives.
    pub memory_size: usize,
    /// NULL, or called once the library is done with `memory`.
    pub release: stoker_release_fn,
    /// The argument of `release`.
    pub user: *mut c_void,
}

/// A queue's state at one moment. `stoker_describe` gives this and the statistics.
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
