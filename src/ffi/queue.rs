//! The queue, for C.

use std::ffi::{c_char, c_void};

use super::arguments::{
    items, known_flags, optional_c_text, optional_text, output, outputs, release_callback, sized, text, time_limit,
    timeout, write_optional, write_sized,
};
use super::boundary::boundary;
use super::device::open_device;
use super::handles::{self, Exclusive, Kind, Leased, Object, ReservedHandle, Typed};
use super::hold::Hold;
use super::stream::optional_stream;
use crate::abi::*;
use crate::array::Array;
use crate::error::{Result, bail, error};
use crate::queue::{
    self, CallerMemory, Column, Consumer, HeldBatch, Observer, Options, Producer, Queue, QueueState, TakenBatch,
};

impl Object for Queue {
    fn describe(&self) -> serde_json::Value {
        self.observer().describe()
    }

    fn released(&self) {
        self.close();
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for Queue {
    const KIND: Kind = Kind::Queue;
}

/// The object behind a producer's or a consumer's handle. One thread at a time leases `endpoint`. Any thread may use
/// `observer` meanwhile, to read the queue's state or to end that thread's wait.
struct Endpoint<T> {
    observer: Observer,
    endpoint: Exclusive<T>,
}

impl<T: Send + 'static> Object for Endpoint<T> {
    fn describe(&self) -> serde_json::Value {
        self.observer.describe()
    }

    fn released(&self) {
        self.observer.interrupt();
    }
}

impl<T: Send + 'static> Leased for Endpoint<T>
where
    Self: Typed,
{
    type Part = T;
    #[inline(always)]
    fn part(&self) -> &Exclusive<T> {
        &self.endpoint
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for Endpoint<Producer> {
    const KIND: Kind = Kind::Producer;
    const LEASED: bool = true;
}

// SAFETY: no other type has this kind.
unsafe impl Typed for Endpoint<Consumer> {
    const KIND: Kind = Kind::Consumer;
    const LEASED: bool = true;
}

impl Object for HeldBatch {
    fn describe(&self) -> serde_json::Value {
        serde_json::json!({ "sequence": self.batch().sequence() })
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for HeldBatch {
    const KIND: Kind = Kind::Batch;
}

/// The observer of an owner or of either endpoint.
fn observer(queue: stoker_queue) -> Result<Observer> {
    if handles::is::<Endpoint<Producer>>(queue) {
        Ok(handles::borrow::<Endpoint<Producer>>(queue)?.observer.clone())
    } else if handles::is::<Endpoint<Consumer>>(queue) {
        Ok(handles::borrow::<Endpoint<Consumer>>(queue)?.observer.clone())
    } else if handles::is::<Queue>(queue) {
        Ok(handles::borrow::<Queue>(queue)?.observer().clone())
    } else {
        Err(handles::wrong_kind(queue, "queue"))
    }
}

fn insert_producer(producer: Producer) -> Result<stoker_queue> {
    handles::insert(Endpoint { observer: producer.observer().clone(), endpoint: Exclusive::new(producer) })
}

unsafe fn read_options<'a>(options: *const stoker_queue_options) -> Result<Options<'a>> {
    // SAFETY: `options` is NULL or readable for its `struct_size`. Its strings are NULL or C strings, its arrays are
    // NULL or have `column_count` items, and `memory` stays valid until `release` is called.
    unsafe {
        let given = sized(options, "options")?;
        known_flags(
            given.flags,
            STOKER_QUEUE_SHARED
                | STOKER_QUEUE_REDO
                | STOKER_QUEUE_KILL_STALLED
                | STOKER_QUEUE_LAZY
                | STOKER_QUEUE_UNPUBLISHED,
            "options->flags",
        )?;
        known_flags(given.reserved, 0, "options->reserved")?;
        if given.column_count > queue::MAX_COLUMNS {
            bail!(Limit, "options->column_count is {}, but the most is {}", given.column_count, queue::MAX_COLUMNS);
        }
        if given.memory.is_null() && (given.memory_size != 0 || given.release.is_some()) {
            bail!(Argument, "options->memory is NULL, but has a size or a release callback");
        }
        let mut options = Options::new(
            optional_text(given.device, "options->device")?,
            items(given.column_bytes, given.column_count, "options->column_bytes")?,
        );
        let flagged = if given.column_flags.is_null() { 0 } else { given.column_count };
        for (column, &flags) in
            options.columns.iter_mut().zip(items(given.column_flags, flagged, "options->column_flags")?)
        {
            known_flags(flags, STOKER_COLUMN_HOST, "options->column_flags")?;
            *column = Column { stays_on_host: flags & STOKER_COLUMN_HOST != 0, ..*column };
        }
        options.name = optional_text(given.name, "options->name")?;
        options.capacity = given.capacity;
        options.shared = given.flags & STOKER_QUEUE_SHARED != 0;
        options.lazy = given.flags & STOKER_QUEUE_LAZY != 0;
        options.unpublished = given.flags & STOKER_QUEUE_UNPUBLISHED != 0;
        options.redo = given.flags & STOKER_QUEUE_REDO != 0;
        options.kill_stalled = given.flags & STOKER_QUEUE_KILL_STALLED != 0;
        options.stall_timeout = time_limit(given.stall_timeout_ms, "options->stall_timeout_ms")?.flatten();
        let release = Box::new(release_callback(given.release, given.user));
        options.memory =
            (!given.memory.is_null()).then(|| CallerMemory::new(given.memory.cast(), given.memory_size, release));
        Ok(options)
    }
}

/// A batch's columns. Those of a skipped batch are not looked at.
#[inline(always)]
unsafe fn read_columns<'a>(columns: *const stoker_array, count: usize, flags: u32) -> Result<&'a [Array<'a>]> {
    // SAFETY: `columns` is NULL or points to `count` arrays whose data and shapes outlive `'a`.
    unsafe { Ok(Array::from_raw(items(columns, if flags & STOKER_BATCH_SKIP == 0 { count } else { 0 }, "columns")?)) }
}

unsafe fn write_state(state: QueueState, place: *mut stoker_queue_state) -> Result<()> {
    let QueueState { size, capacity, column_count, producers, closed } = state;
    let state = stoker_queue_state { struct_size: 0, size, capacity, column_count, producers, closed: closed.into() };
    // SAFETY: `place` is NULL or writable for its `struct_size`.
    unsafe { write_sized(place, &state, "state") }
}

/// Creates a queue and returns its owner. Releasing the owner shuts the queue down and frees its name.
///
/// Use `stoker_queue_open` to get producers and a consumer. Fails with `STOKER_E_EXISTS` if the device has a queue of
/// that name, and with `STOKER_E_MEMORY`, stating the bytes needed, if the slots cannot be allocated.
///
/// Columns are aligned to 64 bytes on the CPU, and to 256 on other devices.
///
/// A shared queue reserves all of its memory here, in a memfd that cannot shrink, so no later access raises SIGBUS. The
/// machine, the cgroup and `ulimit -f` must all allow that size. The owner keeps six descriptors for the queue and each
/// worker one, however many workers and batches there are.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_create(
    options: *const stoker_queue_options,
    owner: *mut stoker_queue,
) -> stoker_status {
    boundary(|| {
        // SAFETY: `options` is NULL or a valid struct whose pointers outlive this call; `owner` is NULL or writable.
        let (options, owner) = unsafe { (read_options(options)?, output(owner, "owner")?) };
        let reserved = ReservedHandle::new()?;
        owner.write(reserved.fill(Queue::create(options)?));
        Ok(())
    })
}

/// Returns how many bytes of `options->memory`, at any alignment, a queue with these options needs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_memory_size(
    options: *const stoker_queue_options,
    size: *mut usize,
) -> stoker_status {
    boundary(|| {
        // SAFETY: `options` is NULL or a valid struct whose pointers outlive this call; `size` is NULL or writable.
        let (options, size) = unsafe { (read_options(options)?, output(size, "size")?) };
        size.write(options.memory_size()?);
        Ok(())
    })
}

/// Waits for a queue to exist, and opens an endpoint, which one thread at a time may use. It loads no driver.
///
/// A NULL or `"xpux"` device matches the only queue of that name. `role` is `STOKER_QUEUE_PRODUCER` or
/// `STOKER_QUEUE_CONSUMER`; a second consumer gets `STOKER_E_EXISTS`.
///
/// Releasing a producer closes its endpoint, and the queue stays open for the others. A sequence number that it had
/// reserved is skipped, or under `STOKER_QUEUE_REDO` given to another producer.
///
/// A bare type such as "gpu" matches the only queue of that name on a device of that type, else the one on the type's
/// default device. A new consumer continues where the previous one was released. A forked worker must open its own
/// endpoint.
///
/// Between processes, each side checks the other's user with the kernel and refuses another user. A library with
/// another shared-memory format gets `STOKER_E_UNSUPPORTED`. Opening another process's queue (or counter) waits up to
/// 500 ms for its owner to answer, even with a shorter timeout.
///
/// The owner knows that a worker is alive by a lock on the queue's descriptor, so a worker that closes descriptors it
/// does not own, or that calls `exec`, counts as dead. Before Linux 6.15 the cause of death is unknown if the worker
/// was reaped first, as it is when SIGCHLD is ignored, and any such end with an open endpoint counts as a death. A
/// worker that is dumping core or freeing much memory is noticed only when it has finished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_open(
    device: *const c_char,
    name: *const c_char,
    role: u32,
    timeout_ms: i64,
    endpoint: *mut stoker_queue,
) -> stoker_status {
    boundary(|| {
        // SAFETY: `device` and `name` are NULL or C strings; `endpoint` is NULL or writable.
        let (device, name, endpoint) =
            unsafe { (optional_text(device, "device")?, text(name, "name")?, output(endpoint, "endpoint")?) };
        let timeout = timeout(timeout_ms)?;
        endpoint.write(match role {
            STOKER_QUEUE_PRODUCER => insert_producer(Producer::open(device, name, timeout)?)?,
            STOKER_QUEUE_CONSUMER => {
                let consumer = Consumer::open(device, name, timeout)?;
                handles::insert(Endpoint { observer: consumer.observer().clone(), endpoint: Exclusive::new(consumer) })?
            }
            _ => bail!(Argument, "role is {role}; use STOKER_QUEUE_PRODUCER or STOKER_QUEUE_CONSUMER"),
        });
        Ok(())
    })
}

/// Gives the descriptor of a queue with `STOKER_QUEUE_UNPUBLISHED`, to send to another process over a Unix socket.
///
/// The queue owns it, and forked children do not inherit it. Close neither it nor a duplicate in this process, since
/// producers would then take the owner for dead. Any other queue gives `STOKER_E_STATE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_get_descriptor(owner: stoker_queue, descriptor: *mut i32) -> stoker_status {
    boundary(|| {
        // SAFETY: `descriptor` is NULL or writable.
        let descriptor = unsafe { output(descriptor, "descriptor")? };
        descriptor.write(handles::borrow::<Queue>(owner)?.descriptor()?);
        Ok(())
    })
}

/// Opens a producer from a descriptor that another process got from `stoker_queue_get_descriptor`.
///
/// You still own the descriptor, and may close it at once. Returns `STOKER_CLOSED` if the queue is closed, and
/// `STOKER_E_PEER` if no other process owns a queue in that file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_open_descriptor(descriptor: i32, producer: *mut stoker_queue) -> stoker_status {
    boundary(|| {
        // SAFETY: `producer` is NULL or writable.
        let producer = unsafe { output(producer, "producer")? };
        producer.write(insert_producer(Producer::open_descriptor(descriptor)?)?);
        Ok(())
    })
}

/// Waits for a free slot, and copies a batch into it. `flags` are `STOKER_BATCH_*`.
///
/// A column that is too large gives `STOKER_E_LIMIT`. A push that fails uses no sequence number. Under
/// `STOKER_QUEUE_REDO` it fails with `STOKER_E_STATE`: use `stoker_queue_reserve`, which says which batch to make.
///
/// Columns of 4 MiB or more, or of 256 KiB or more on their way to a device, are copied with streaming stores. A
/// waiting call spins for a few microseconds, yields for up to 200 more if recent waits were short, and then sleeps.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_push(
    producer: stoker_queue,
    columns: *const stoker_array,
    count: usize,
    flags: u32,
    timeout_ms: i64,
) -> stoker_status {
    boundary(|| {
        let mut producer = handles::lease::<Endpoint<Producer>>(producer)?;
        // SAFETY: `columns` is NULL or points to `count` arrays whose data and shapes outlive this call.
        producer.push(unsafe { read_columns(columns, count, flags) }?, flags, timeout(timeout_ms)?)
    })
}

/// As `stoker_queue_push`, but it may avoid the copy. The columns' data must stay valid and unchanged until `release`
/// is called.
///
/// The consumer reads the data in place if this process owns the queue, the queue is on the CPU, every column is
/// 64-byte aligned, and one has 64 KiB or more. Otherwise the batch is copied, and `release` is called before this
/// returns.
///
/// For a batch that is read in place, `release` runs when the batch is popped, its hold is released, a reset discards
/// it, or the queue's last handle goes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_push_borrowed(
    producer: stoker_queue,
    columns: *const stoker_array,
    count: usize,
    flags: u32,
    timeout_ms: i64,
    release: stoker_release_fn,
    user: *mut c_void,
) -> stoker_status {
    boundary(|| {
        let mut producer = handles::lease::<Endpoint<Producer>>(producer)?;
        if release.is_none() {
            bail!(Argument, "release is NULL, so nothing could tell when the data is free; use stoker_queue_push");
        }
        // SAFETY: `columns` is NULL or points to `count` valid arrays, whose data stays valid until `release` is
        // called.
        let due = unsafe {
            let (columns, release) = (read_columns(columns, count, flags)?, release_callback(release, user));
            producer.push_borrowed(columns, flags, timeout(timeout_ms)?, Box::new(release))?
        };
        // The callback may use this producer.
        drop(producer);
        due.into_iter().for_each(|release| release());
        Ok(())
    })
}

#[inline(always)]
unsafe fn reserve(
    producer: stoker_queue,
    wanted: Option<u64>,
    columns: *mut stoker_array,
    count: usize,
    timeout_ms: i64,
) -> Result<u64> {
    let mut producer = handles::lease::<Endpoint<Producer>>(producer)?;
    producer.check_column_count(count)?;
    // SAFETY: `columns` is NULL or writable for `count` items.
    let (columns, timeout) = (unsafe { outputs(columns, count, "columns") }?, timeout(timeout_ms)?);
    let mut slot = match wanted {
        None => producer.reserve(timeout)?,
        Some(sequence) => producer.reserve_at(sequence, timeout)?,
    };
    for (column, room) in columns.iter_mut().zip(slot.columns()) {
        column.write(stoker_array { data: room.as_mut_ptr().cast(), size: room.len(), ..stoker_array::default() });
    }
    Ok(slot.sequence())
}

/// Reserves the next sequence number and its slot, for the caller to fill in place and pass to `stoker_queue_commit`.
///
/// Each of `columns` receives the address and capacity of that column's host memory, which the caller may write until
/// it commits. `sequence` may be NULL. A producer reserves one slot at a time. Under `STOKER_QUEUE_REDO`, a number
/// whose producer died or was released is handed out first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_reserve(
    producer: stoker_queue,
    columns: *mut stoker_array,
    count: usize,
    timeout_ms: i64,
    sequence: *mut u64,
) -> stoker_status {
    // SAFETY: `columns` is NULL or writable for `count` arrays; `sequence` is NULL or writable.
    boundary(|| unsafe {
        reserve(producer, None, columns, count, timeout_ms).map(|number| write_optional(sequence, number))
    })
}

/// As `stoker_queue_reserve`, for a given sequence number. It waits until the consumer has advanced far enough for that
/// number to have a slot.
///
/// Fails with `STOKER_E_STATE` if the number is already reserved, or the queue has passed it.
///
/// Under `STOKER_QUEUE_REDO` it redoes only the number that it asks for, so a producer that waits here does not count
/// as one that could redo another number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_reserve_at(
    producer: stoker_queue,
    columns: *mut stoker_array,
    count: usize,
    timeout_ms: i64,
    sequence: u64,
) -> stoker_status {
    // SAFETY: `columns` is NULL or writable for `count` arrays.
    boundary(|| unsafe { reserve(producer, Some(sequence), columns, count, timeout_ms) }.map(drop))
}

/// Publishes the reserved slot as a batch. `columns` gives each column's size, dtype and shape. Never blocks.
///
/// Each `data` must be the address that the reservation returned, or NULL. If the commit fails, the slot stays
/// reserved. If the queue was reset since the reservation, the commit succeeds and the batch is discarded.
///
/// In the owner's process, on a device with native streams, the commit of a batch of up to 2 MiB queues its upload
/// itself, without waiting for the device or changing the thread's CUDA context. The copy thread uploads all others.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_commit(
    producer: stoker_queue,
    columns: *const stoker_array,
    count: usize,
    flags: u32,
) -> stoker_status {
    boundary(|| {
        let mut producer = handles::lease::<Endpoint<Producer>>(producer)?;
        // SAFETY: `columns` is NULL or points to `count` arrays whose data and shapes outlive this call.
        producer.commit(unsafe { read_columns(columns, count, flags) }?, flags)
    })
}

/// Reports a producer's failure at its reserved sequence number, or at the next number if it has none. Never blocks.
///
/// The consumer gets the earlier batches, then `STOKER_E_PEER` with the first 64 KiB of `message`, and then
/// `STOKER_CLOSED`. Producers of later numbers get `STOKER_CLOSED`. Of several failures, the one with the lowest number
/// is reported. `stoker_queue_reset` reopens the queue.
///
/// A producer with no reservation that has used `stoker_queue_reserve_at` fails after the last number that it took. An
/// earlier number that nobody reserves is reported as lost, with the message, once no producer is left or after 5 s.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_fail(producer: stoker_queue, message: *const c_char) -> stoker_status {
    boundary(|| {
        let mut producer = handles::lease::<Endpoint<Producer>>(producer)?;
        // SAFETY: `message` is NULL or a C string.
        let message = unsafe { optional_c_text(message) }.ok_or_else(|| error!(Argument, "message is NULL"))?;
        producer.fail(&message.to_string_lossy())
    })
}

/// Waits for the next batch, and returns its columns without removing it. `sequence` may be NULL.
///
/// It returns the same batch each time until `stoker_queue_pop` or `stoker_queue_take`. The queue owns the columns'
/// memory, which is valid until the batch is popped.
///
/// After a batch marked `STOKER_BATCH_LAST` it returns `STOKER_END` once, which needs no pop. It returns
/// `STOKER_E_PEER` once for a producer that died or failed. After a shutdown it returns the committed batches, and then
/// `STOKER_CLOSED`.
///
/// The owner checks every size, dtype and shape that a worker process wrote. A batch that fails the check is never
/// shown, and gives `STOKER_E_PEER`.
///
/// While the bound stream captures a graph, the calling thread waits for the upload. If the batch's slot was given back
/// during this same capture, the upload cannot start until the capture ends, and the call gives `STOKER_E_STATE`. A
/// capture never closes a queue.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_front(
    consumer: stoker_queue,
    columns: *mut stoker_array,
    count: usize,
    timeout_ms: i64,
    sequence: *mut u64,
) -> stoker_status {
    boundary(|| {
        let mut consumer = handles::lease::<Endpoint<Consumer>>(consumer)?;
        consumer.check_column_count(count)?;
        // SAFETY: `columns` is NULL or writable for `count` items.
        let columns = unsafe { outputs(columns, count, "columns") }?;
        let batch = consumer.front(timeout(timeout_ms)?)?;
        columns.iter_mut().zip(batch.raw_columns()).for_each(|(place, &column)| _ = place.write(column));
        // SAFETY: `sequence` is NULL or writable.
        unsafe { write_optional(sequence, batch.sequence()) };
        Ok(())
    })
}

/// Removes the front batch, and returns its slot to the producers. Never blocks.
///
/// The batch's pointers are invalid afterwards, except for work that is already queued on the device, or on a bound CPU
/// stream. Fails with `STOKER_E_STATE` if no batch is at the front, or if the bound stream is capturing a graph; the
/// batch then stays at the front.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_queue_pop(consumer: stoker_queue) -> stoker_status {
    boundary(|| handles::lease::<Endpoint<Consumer>>(consumer)?.pop())
}

/// Removes the front batch as `stoker_queue_pop` does, but its memory stays valid until the caller releases `hold`, on
/// any thread.
///
/// Meanwhile the queue keeps running on its other slots.
///
/// The hold keeps all of the queue's memory alive, and a forked child does not inherit a shared queue's memory;
/// `stoker_queue_take_mapped` has neither limit. Taking a batch and releasing its hold both work during a graph
/// capture, and the slot is reused after the capture. Releasing the queue's last handle during a capture returns at
/// once, and frees the slots afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_take(consumer: stoker_queue, hold: *mut stoker_handle) -> stoker_status {
    boundary(|| {
        let mut consumer = handles::lease::<Endpoint<Consumer>>(consumer)?;
        // SAFETY: `hold` is NULL or writable.
        let (hold, reserved) = (unsafe { output(hold, "hold") }?, ReservedHandle::new()?);
        hold.write(reserved.fill(consumer.take()?));
        Ok(())
    })
}

/// As `stoker_queue_take`, for a batch that may be kept for a long time or read in a forked child.
///
/// It writes `columns` as `stoker_queue_front` did, except that columns in a shared queue's slot have new addresses, in
/// a separate mapping of that slot. Use only the new addresses. On the CPU with no stream bound, once the queue's other
/// handles are released, `hold` keeps only the pages that hold the batch's bytes.
///
/// A forked child inherits the host columns as they were at the fork. For a shared queue that still exists, the parent
/// copies them once, at the first fork. For an unshared queue on a device, every fork copies them.
///
/// After a fork, neither process sees the other's writes to the batch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_take_mapped(
    consumer: stoker_queue,
    columns: *mut stoker_array,
    count: usize,
    hold: *mut stoker_handle,
) -> stoker_status {
    boundary(|| {
        let mut consumer = handles::lease::<Endpoint<Consumer>>(consumer)?;
        consumer.check_column_count(count)?;
        // SAFETY: `columns` is NULL or writable for `count` arrays; `hold` is NULL or writable.
        let (columns, hold) = unsafe { (outputs(columns, count, "columns")?, output(hold, "hold")?) };
        let reserved = ReservedHandle::new()?;
        let mapped = consumer.take_mapped(|index, column| _ = columns[index].write(column))?;
        hold.write(reserved.fill(Hold::new(mapped)));
        Ok(())
    })
}

/// Pins the slots of a shared CPU queue for `device`, for a consumer that copies its batches there itself.
///
/// This covers the addresses that `stoker_queue_front` returns. They stay pinned until the queue's last handle is
/// released, and no copy may still be reading them then. Any other kind of queue, or one that is already pinned, gives
/// `STOKER_E_STATE`. If the driver refuses, the queue works as before.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_pin(consumer: stoker_queue, device: *const c_char) -> stoker_status {
    boundary(|| {
        let mut consumer = handles::lease::<Endpoint<Consumer>>(consumer)?;
        // SAFETY: `device` is NULL or a C string.
        consumer.pin(&unsafe { open_device(device) }?)
    })
}

/// Sets the stream on which the consumer uses its batches, or none for 0. It can be changed at any time.
///
/// With a stream, `stoker_queue_front` makes that stream wait for the batch's upload, and a slot is reused once that
/// stream has finished with it. With none, `stoker_queue_front` itself waits for the upload, and reuse waits for the
/// whole device. A new stream waits for the old one's work, so changing streams fails with `STOKER_E_STATE` while
/// either is capturing a graph.
///
/// Bind the new stream before you destroy the old one. Unbinding is allowed during a capture.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_queue_bind(consumer: stoker_queue, stream: stoker_stream) -> stoker_status {
    boundary(|| {
        let mut consumer = handles::lease::<Endpoint<Consumer>>(consumer)?;
        consumer.bind(optional_stream(stream)?)
    })
}

/// Discards every batch that has not been delivered, including those being written, and continues at `sequence`.
///
/// `queue` is the owner or the consumer, and any thread may call this at any time. The front batch and batches that
/// were taken stay valid. A failed queue reopens; one that was shut down gives `STOKER_CLOSED`.
///
/// A push that is still waiting for a slot has no number yet, so its batch goes in after the reset. A `STOKER_END` that
/// has not been returned is discarded.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_queue_reset(queue: stoker_queue, sequence: u64) -> stoker_status {
    boundary(|| match handles::is::<Endpoint<Producer>>(queue) {
        true => Err(handles::wrong_kind(queue, "queue's owner or consumer")),
        false => observer(queue)?.reset(sequence),
    })
}

/// Closes the queue, wakes every waiting call, and waits for copies to finish and producers to release their endpoints.
///
/// The queue is closed even if the wait times out. The consumer may still read the committed batches, but does not have
/// to.
///
/// A stopped worker cannot delay it past its deadline, and a death that is noticed afterwards is only logged. On CUDA,
/// an upload that waits for an unbound consumer or for a graph capture is not waited for: it happens when the consumer
/// drains the queue, which passes over numbers that were never committed.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_queue_shutdown(owner: stoker_queue, timeout_ms: i64) -> stoker_status {
    boundary(|| handles::borrow::<Queue>(owner)?.shutdown(timeout(timeout_ms)?))
}

/// Returns a queue's name and its device, such as `"gpu0"`, from any of its handles. Either output may be NULL.
///
/// The strings are valid until that handle is released.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_name(
    queue: stoker_queue,
    name: *mut *const c_char,
    device: *mut *const c_char,
) -> stoker_status {
    boundary(|| {
        let observer = observer(queue)?;
        // SAFETY: `name` and `device` are NULL or writable.
        unsafe {
            write_optional(name, observer.c_names().0.as_ptr());
            write_optional(device, observer.c_names().1.as_ptr());
        }
        Ok(())
    })
}

/// Returns a queue's size, capacity and closed state, from any of its handles, on any thread.
///
/// `stoker_describe` adds these statistics. `slow_stage` is the greatest of `seconds_held_up_by`, or null before any
/// wait. `batches` and `bytes` count what was popped or taken. `producer_waits` and `consumer_waits` count and time the
/// waits longer than a few microseconds, and `copies` the uploads. `skipped`, `discarded`, `lost` and `redone` count
/// sequence numbers, and `deaths` workers. `staged` is true if shared slots could not be pinned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_get_state(queue: stoker_queue, state: *mut stoker_queue_state) -> stoker_status {
    // SAFETY: `state` is NULL or writable for its `struct_size`.
    boundary(|| unsafe { write_state(observer(queue)?.state(), state) })
}

/// As `stoker_queue_get_state`, by name. Returns `STOKER_MISS` if there is no such queue now. `state` may be NULL.
///
/// It waits only for the answer of another process that owns the queue.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_find(
    device: *const c_char,
    name: *const c_char,
    timeout_ms: i64,
    state: *mut stoker_queue_state,
) -> stoker_status {
    // SAFETY: `device` and `name` are NULL or C strings; `state` is NULL or writable for its `struct_size`.
    boundary(|| unsafe {
        match queue::find(optional_text(device, "device")?, text(name, "name")?, timeout(timeout_ms)?)? {
            None => bail!(Miss, "there is no such queue"),
            Some(_) if state.is_null() => Ok(()),
            Some(found) => write_state(found, state),
        }
    })
}
