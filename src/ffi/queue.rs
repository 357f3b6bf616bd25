//! The queue, for C.

use std::ffi::{c_char, c_void};

use super::arguments::{
    items, known_flags, optional_c_text, optional_text, output, outputs, release_callback, sized, text, time_limit,
    timeout, write_optional, write_sized,
};
use super::device::open_device;
use super::guard::guard;
use super::handles::{self, Exclusive, Kind, Leased, Object, Typed, Vacancy};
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

unsafe fn read_options<'a>(options: *const stoker_queue_options) -> Result<Options<'a>> {
    // SAFETY: the caller's struct, and each pointer in it, is NULL or valid.
    unsafe {
        let given = sized(options, "options")?;
        known_flags(
            given.flags,
            STOKER_QUEUE_SHARED | STOKER_QUEUE_REDO | STOKER_QUEUE_KILL_STALLED | STOKER_QUEUE_LAZY,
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
    // SAFETY: the caller's arrays, and each pointer in them, are NULL or valid.
    unsafe { Ok(Array::from_raw(items(columns, if flags & STOKER_BATCH_SKIP == 0 { count } else { 0 }, "columns")?)) }
}

unsafe fn write_state(state: QueueState, place: *mut stoker_queue_state) -> Result<()> {
    let QueueState { size, capacity, column_count, producers, closed } = state;
    let state = stoker_queue_state { struct_size: 0, size, capacity, column_count, producers, closed: closed.into() };
    // SAFETY: the caller's struct is NULL or valid.
    unsafe { write_sized(place, &state, "state") }
}

/// Creates a queue and returns its owner. Releasing the owner shuts the queue down and frees its name.
///
/// Fails with `STOKER_E_EXISTS` if the device has a queue of that name, and with `STOKER_E_MEMORY`, stating the
/// bytes needed, if the slots cannot be had.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_create(
    options: *const stoker_queue_options,
    owner: *mut stoker_queue,
) -> stoker_status {
    guard(|| {
        // SAFETY: the caller's pointers are NULL or valid.
        let (options, owner) = unsafe { (read_options(options)?, output(owner, "owner")?) };
        let vacancy = Vacancy::new()?;
        owner.write(vacancy.fill(Queue::create(options)?));
        Ok(())
    })
}

/// Gives the `memory_size` that these options need, at any alignment, if the caller supplies the memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_memory_size(
    options: *const stoker_queue_options,
    size: *mut usize,
) -> stoker_status {
    guard(|| {
        // SAFETY: the caller's pointers are NULL or valid.
        let (options, size) = unsafe { (read_options(options)?, output(size, "size")?) };
        size.write(options.memory_size()?);
        Ok(())
    })
}

/// Waits for a queue to exist and gives an endpoint, which one thread at a time may use. No driver is touched.
///
/// A NULL or `"xpux"` device matches the only queue of that name. `role` is `STOKER_QUEUE_PRODUCER` or
/// `STOKER_QUEUE_CONSUMER`; a second consumer gets `STOKER_E_EXISTS`. Releasing a producer is its goodbye: a number
/// that it had reserved is skipped, or redone under `STOKER_QUEUE_REDO`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_open(
    device: *const c_char,
    name: *const c_char,
    role: u32,
    timeout_ms: i64,
    endpoint: *mut stoker_queue,
) -> stoker_status {
    guard(|| {
        // SAFETY: the caller's pointers are NULL or valid.
        let (device, name, endpoint) =
            unsafe { (optional_text(device, "device")?, text(name, "name")?, output(endpoint, "endpoint")?) };
        let timeout = timeout(timeout_ms)?;
        endpoint.write(match role {
            STOKER_QUEUE_PRODUCER => {
                let producer = Producer::open(device, name, timeout)?;
                handles::insert(Endpoint { observer: producer.observer().clone(), endpoint: Exclusive::new(producer) })?
            }
            STOKER_QUEUE_CONSUMER => {
                let consumer = Consumer::open(device, name, timeout)?;
                handles::insert(Endpoint { observer: consumer.observer().clone(), endpoint: Exclusive::new(consumer) })?
            }
            _ => bail!(Argument, "role is {role}; use STOKER_QUEUE_PRODUCER or STOKER_QUEUE_CONSUMER"),
        });
        Ok(())
    })
}

/// Copies a batch into the next slot, waiting for one to be free. `flags` are `STOKER_BATCH_*`.
///
/// A column that is too large gives `STOKER_E_LIMIT`. A push that fails uses no sequence number. Under
/// `STOKER_QUEUE_REDO` it is refused with `STOKER_E_STATE`, since it cannot know which batch is wanted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_push(
    producer: stoker_queue,
    columns: *const stoker_array,
    count: usize,
    flags: u32,
    timeout_ms: i64,
) -> stoker_status {
    guard(|| {
        let mut producer = handles::lease::<Endpoint<Producer>>(producer)?;
        // SAFETY: the caller's pointers are NULL or valid.
        producer.push(unsafe { read_columns(columns, count, flags) }?, flags, timeout(timeout_ms)?)
    })
}

/// As `stoker_queue_push`, but the columns' data is lent until `release` runs, after the bytes have been read.
///
/// In the process that owns a CPU queue, a batch whose columns are 64-byte aligned, one of them 64 KiB or more, is
/// not copied: the consumer reads it where it is. Any other is copied, and `release` runs before this returns.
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
    guard(|| {
        let mut producer = handles::lease::<Endpoint<Producer>>(producer)?;
        if release.is_none() {
            bail!(Argument, "release is NULL, so nothing could tell when the data is free; use stoker_queue_push");
        }
        // SAFETY: the caller's pointers are NULL or valid, and it lends the data until the callback.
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
    // SAFETY: the caller's pointer is NULL or writable.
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

/// Takes the next sequence number with its slot, to fill in place and then commit. `sequence` may be NULL.
///
/// Each of `columns` receives host memory and its size, as plain bytes. A producer holds one slot at a time. Under
/// `STOKER_QUEUE_REDO`, a number whose producer has gone comes first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_reserve(
    producer: stoker_queue,
    columns: *mut stoker_array,
    count: usize,
    timeout_ms: i64,
    sequence: *mut u64,
) -> stoker_status {
    // SAFETY: the caller's pointers are NULL or writable.
    guard(|| unsafe {
        reserve(producer, None, columns, count, timeout_ms).map(|number| write_optional(sequence, number))
    })
}

/// As `stoker_queue_reserve`, for a given number. It waits until the consumer is near enough for that to have a slot.
///
/// Fails with `STOKER_E_STATE` if the number is reserved already, or past.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_reserve_at(
    producer: stoker_queue,
    columns: *mut stoker_array,
    count: usize,
    timeout_ms: i64,
    sequence: u64,
) -> stoker_status {
    // SAFETY: the caller's pointer is NULL or writable.
    guard(|| unsafe { reserve(producer, Some(sequence), columns, count, timeout_ms) }.map(drop))
}

/// Publishes the reserved slot, with the size, dtype and shape of what each column now holds. Never blocks.
///
/// Each `data` is the one that reserve gave, or NULL. A commit that fails keeps its reservation. One that a reset
/// has overtaken succeeds, and its batch is discarded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_commit(
    producer: stoker_queue,
    columns: *const stoker_array,
    count: usize,
    flags: u32,
) -> stoker_status {
    guard(|| {
        let mut producer = handles::lease::<Endpoint<Producer>>(producer)?;
        // SAFETY: the caller's pointers are NULL or valid.
        producer.commit(unsafe { read_columns(columns, count, flags) }?, flags)
    })
}

/// Fails the queue at this producer's reservation, or else at the next number. Never blocks.
///
/// The consumer gets the batches before that, then `STOKER_E_PEER` with the first 64 KiB of `message`, then
/// `STOKER_CLOSED`, as producers of later numbers do. Of several failures the earliest in sequence counts. A reset
/// opens the queue again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_fail(producer: stoker_queue, message: *const c_char) -> stoker_status {
    guard(|| {
        let mut producer = handles::lease::<Endpoint<Producer>>(producer)?;
        // SAFETY: the caller's pointer is NULL or a C string.
        let message = unsafe { optional_c_text(message) }.ok_or_else(|| error!(Argument, "message is NULL"))?;
        producer.fail(&message.to_string_lossy())
    })
}

/// Shows the oldest batch, the same one each time until it is popped or taken. `sequence` may be NULL.
///
/// After a batch marked `STOKER_BATCH_LAST` it returns `STOKER_END` once, which needs no pop. `STOKER_E_PEER` tells,
/// once, of a producer that died or failed. `STOKER_CLOSED` comes after shutdown, when all that was committed has gone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_front(
    consumer: stoker_queue,
    columns: *mut stoker_array,
    count: usize,
    timeout_ms: i64,
    sequence: *mut u64,
) -> stoker_status {
    guard(|| {
        let mut consumer = handles::lease::<Endpoint<Consumer>>(consumer)?;
        consumer.check_column_count(count)?;
        // SAFETY: the caller's pointer is NULL or writable.
        let columns = unsafe { outputs(columns, count, "columns") }?;
        let batch = consumer.front(timeout(timeout_ms)?)?;
        columns.iter_mut().zip(batch.raw_columns()).for_each(|(place, &column)| _ = place.write(column));
        // SAFETY: as above.
        unsafe { write_optional(sequence, batch.sequence()) };
        Ok(())
    })
}

/// Gives the front batch's slot back to the producers.
///
/// The batch's pointers are invalid afterwards. Never blocks: work already queued on the device, or on the CPU
/// stream that is bound, still sees the batch. Fails with `STOKER_E_STATE` if no batch is at the front, or if the
/// bound stream is capturing a graph; the batch then stays.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_queue_pop(consumer: stoker_queue) -> stoker_status {
    guard(|| handles::lease::<Endpoint<Consumer>>(consumer)?.pop())
}

/// Moves on as `stoker_queue_pop` does, but the batch stays valid until `hold` is released, on any thread.
///
/// The other slots keep going round meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_take(consumer: stoker_queue, hold: *mut stoker_handle) -> stoker_status {
    guard(|| {
        let mut consumer = handles::lease::<Endpoint<Consumer>>(consumer)?;
        // SAFETY: the caller's pointer is NULL or writable.
        let (hold, vacancy) = (unsafe { output(hold, "hold") }?, Vacancy::new()?);
        hold.write(vacancy.fill(consumer.take()?));
        Ok(())
    })
}

/// As `stoker_queue_take`, for a batch that may be kept for long or read in a forked child.
///
/// It writes `columns` as `stoker_queue_front` did, but those in a shared queue's slot have new addresses, in a mapping
/// of that slot alone. Use only these. On the CPU with no stream bound, `hold` then keeps only the pages of their bytes
/// once the queue's other handles have gone. A forked child inherits the host columns as they were at the fork. While a
/// shared queue exists, the first fork copies them once, in the parent. For an unshared queue on a device, each does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_take_mapped(
    consumer: stoker_queue,
    columns: *mut stoker_array,
    count: usize,
    hold: *mut stoker_handle,
) -> stoker_status {
    guard(|| {
        let mut consumer = handles::lease::<Endpoint<Consumer>>(consumer)?;
        consumer.check_column_count(count)?;
        // SAFETY: the caller's pointers are NULL or writable, `columns` for `count` arrays.
        let (columns, hold) = unsafe { (outputs(columns, count, "columns")?, output(hold, "hold")?) };
        let vacancy = Vacancy::new()?;
        let mapped = consumer.take_mapped(|index, column| _ = columns[index].write(column))?;
        hold.write(vacancy.fill(Hold::new(mapped)));
        Ok(())
    })
}

/// Pins the slots of a shared queue on the CPU, for a consumer that copies its batches to `device` itself.
///
/// They stay pinned until the queue's last handle goes, and no copy may be reading them then. It covers the addresses
/// that `stoker_queue_front` gives. Any other queue, or one that is pinned already, gives `STOKER_E_STATE`. If the
/// driver refuses, the queue works as before.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_pin(consumer: stoker_queue, device: *const c_char) -> stoker_status {
    guard(|| {
        let mut consumer = handles::lease::<Endpoint<Consumer>>(consumer)?;
        // SAFETY: the caller's pointer is NULL or a C string.
        consumer.pin(&unsafe { open_device(device) }?)
    })
}

/// Says on which stream the consumer reads its batches. It can be changed at any time, and 0 is none.
///
/// With a stream, `stoker_queue_front` makes that wait for the copy, and a slot's reuse waits for that alone. With
/// none, the host waits for the copy, and reuse for the whole device. A new stream waits for the old one's work,
/// so changing streams fails with `STOKER_E_STATE` while either is capturing a graph.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_queue_bind(consumer: stoker_queue, stream: stoker_stream) -> stoker_status {
    guard(|| {
        let mut consumer = handles::lease::<Endpoint<Consumer>>(consumer)?;
        consumer.bind(optional_stream(stream)?)
    })
}

/// Discards every batch that has not been delivered, those being written too, and continues at `sequence`.
///
/// `queue` is the owner or the consumer, and any thread may call this at any time. The front batch and those that
/// were taken stay valid. A failed queue opens again; one that was shut down gives `STOKER_CLOSED`.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_queue_reset(queue: stoker_queue, sequence: u64) -> stoker_status {
    guard(|| match handles::is::<Endpoint<Producer>>(queue) {
        true => Err(handles::wrong_kind(queue, "queue's owner or consumer")),
        false => observer(queue)?.reset(sequence),
    })
}

/// Closes the queue, wakes every waiter, and waits for copies to end and producers to release their endpoints.
///
/// The queue is closed even if the wait times out. The consumer can still drain what was committed, and need not.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_queue_shutdown(owner: stoker_queue, timeout_ms: i64) -> stoker_status {
    guard(|| handles::borrow::<Queue>(owner)?.shutdown(timeout(timeout_ms)?))
}

/// Gives a queue's name and its device, such as `"gpu0"`, from any of its handles. Either output may be NULL.
///
/// The strings live until that handle is released.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_name(
    queue: stoker_queue,
    name: *mut *const c_char,
    device: *mut *const c_char,
) -> stoker_status {
    guard(|| {
        let observer = observer(queue)?;
        // SAFETY: the caller's pointers are NULL or writable.
        unsafe {
            write_optional(name, observer.c_names().0.as_ptr());
            write_optional(device, observer.c_names().1.as_ptr());
        }
        Ok(())
    })
}

/// Gives a queue's size, capacity and closed state, from any of its handles, on any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_queue_get_state(queue: stoker_queue, state: *mut stoker_queue_state) -> stoker_status {
    // SAFETY: the caller's struct is NULL or valid.
    guard(|| unsafe { write_state(observer(queue)?.state(), state) })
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
    // SAFETY: the caller's pointers are NULL or valid.
    guard(|| unsafe {
        match queue::find(optional_text(device, "device")?, text(name, "name")?, timeout(timeout_ms)?)? {
            None => bail!(Miss, "there is no such queue"),
            Some(_) if state.is_null() => Ok(()),
            Some(found) => write_state(found, state),
        }
    })
}
