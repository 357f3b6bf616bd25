//! The queue: batches travel from producer threads or processes to one consumer, on the CPU or an accelerator.
//!
//! ```
//! use stoker::array::Array;
//! use stoker::queue::{Consumer, Options, Producer, Queue};
//!
//! let queue = Queue::create(Options::new(Some("cpu"), &[64]))?;
//! let name = queue.observer().name();
//! Producer::open(None, name, None)?.push(&[Array::bytes(b"hello")], 0, None)?;
//!
//! let mut consumer = Consumer::open(None, name, None)?;
//! let batch = consumer.front(None)?;
//! assert_eq!(batch.column(0).unwrap().data(), b"hello");
//! consumer.pop()?;
//! # Ok::<(), stoker::Error>(())
//! ```
//!
//! # How a batch reaches `front`
//!
//! On the CPU, the consumer reads the slot that the producer filled. None of these steps locks or allocates.
//!
//! 1. `Producer::reserve` or `push` claims a *ticket*, the next position in the ring, with a free slot (`ring`).
//! 2. The producer fills the slot, and writes each column's size, dtype and shape to the slot's record (`batch`).
//! 3. `Producer::commit` marks the ticket ready, and notifies the event count `filled` (`event_count`).
//! 4. `Consumer::front` calls `HostQueue::take_ready`. That takes the ticket from the ring, checks the record, and
//!    returns a `Dequeued`. If the ticket is not ready, `Consumer::wait_for_batch` polls and backs off (`waiter`).
//! 5. The `Dequeued` stays at the cursor's front, and `front` returns a [`Batch`], a view of its slot.
//! 6. `Consumer::pop` *offers* the slot, which attaches it to a later ticket, and notifies the event count `freed`.
//!
//! On an accelerator the host slots are pinned, and the `Uploader` replaces step 4: see `docs/architecture.md`.
//!
//! # Modules
//!
//! Each row uses only the rows below it.
//!
//! | Layer | Modules |
//! |---|---|
//! | What users hold | `owner`, `producer`, `consumer`, `held`, `mapped`, `counter`, `watch` |
//! | Finding a queue | `registry` (by name), `observer`, `sharing` (between processes) |
//! | The stages | `pipeline` joins `host_queue` (with `recovery`, `incidents`) to `uploader`, and keeps the `cursor` |
//! | Shared memory | `segment`, whose `layout` places the `header`, the `ring`, each `batch`'s record and the slots |

mod atomic;
mod batch;
mod borrowed;
mod bound_stream;
mod consumer;
mod copy;
mod counter;
mod cursor;
mod event_count;
mod failure;
#[cfg(feature = "faults")]
pub(crate) mod fuzz;
mod header;
mod held;
mod host_queue;
mod incidents;
mod layout;
mod mapped;
mod observer;
mod options;
mod owner;
mod pipeline;
mod producer;
mod recovery;
mod registry;
mod ring;
mod segment;
mod sharing;
mod slot_mappings;
mod state;
mod statistics;
mod uploader;
mod waiter;
mod watch;

pub use batch::Batch;
pub use consumer::Consumer;
pub(crate) use counter::Counter;
pub(crate) use held::{HeldBatch, TakenBatch};
pub(crate) use layout::MAX_COLUMNS;
pub(crate) use mapped::MappedBatch;
pub use observer::Observer;
pub use options::Options;
pub(crate) use options::{CallerMemory, Column};
pub use owner::Queue;
pub use producer::Producer;
pub(crate) use registry::find;
pub(crate) use state::QueueState;
pub(crate) use watch::{Exit, Watch, prepare_worker};
