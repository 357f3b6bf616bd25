//! The queue: batches travel from producer threads or processes to one consumer, on the CPU or an accelerator.
//!
//! | Layer | Modules |
//! |---|---|
//! | What users hold | `owner`, `producer`, `consumer`, `mapped`, `observer`, `counter`, `watch` |
//! | The owner's process | `hub` joins `core` and its `ledger` to the `transfer` thread; `names` finds it |
//! | Other processes | `sharing` |
//! | What all sides see | `segment`, laid out by `layout`, holds the `ring`, its `bell`s and each `batch`'s record |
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

mod atomic;
mod batch;
mod bell;
mod consumer;
mod copy;
mod core;
mod counter;
mod failure;
#[cfg(feature = "faults")]
#[doc(hidden)]
pub mod fuzz;
mod hub;
mod layout;
mod ledger;
mod loan;
mod mapped;
mod names;
mod observer;
mod options;
mod owner;
mod producer;
mod ring;
mod segment;
mod sharing;
mod statistics;
mod transfer;
mod waiter;
mod watch;

pub use batch::Batch;
pub use consumer::{Consumer, HeldBatch, TakenBatch};
pub use counter::Counter;
pub use layout::MAX_COLUMNS;
pub use loan::Release;
pub use mapped::MappedBatch;
pub use names::find;
pub use observer::Observer;
pub use options::{CallerMemory, Column, Options};
pub use owner::Queue;
pub use producer::{Producer, Reservation};
pub use statistics::QueueState;
pub use watch::{Exit, Failure, Watch, prepare_worker};
