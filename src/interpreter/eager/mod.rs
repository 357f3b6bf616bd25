//! The interpreter: operators that return at once, on tensors that never change.
//!
//! ```
//! use stoker::array::Array;
//! use stoker::internal::device::{Device, DeviceName, Wait};
//! use stoker::internal::dtype::Dtype;
//! use stoker::internal::eager::{Channel, ChannelOptions};
//! use stoker::internal::ops::Op;
//!
//! let channel = Channel::new(&Device::open(&DeviceName::parse(Some("cpu"))?)?, ChannelOptions::default())?;
//! let x = channel.put(Array::new(&[1, 2, 3], Dtype::Uint8, &[3]))?;
//! let doubled = channel.apply(&Op::new("Add", None)?, &[&x, &x])?;
//! assert_eq!(doubled.on_host()?.value(&Wait::forever())?.data(), [2, 4, 6]);
//! # Ok::<(), stoker::Error>(())
//! ```
//!
//! `apply.rs` lists the steps from [`Channel::apply`] to a kernel. The words that they use:
//!
//! | Word | Meaning |
//! |---|---|
//! | plan | The kernels that compute one operator, for inputs of given layouts. It is cached |
//! | storage | A block of memory that is written once. A tensor is a strided view of one |
//! | task | One step of a plan, bound to storages |
//! | inline | On the thread that applies the operator, without being queued |
//! | ticket | A queued operator's sequence number. Its outputs are *ready* once the operators up to it have run |
//! | executor | The token that a thread holds to run queued operators: usually the worker, or else a waiting caller |
//! | context | One accelerator as a channel uses it. `None` is the CPU. It is not a CUDA context |
//! | host value | A small tensor of an accelerator whose elements are kept in host memory, and uploaded on first use |
//!
//! Each group of modules below uses only itself and the groups before it.

#![allow(unsafe_code)]

// Memory, and views of it.
mod context;
mod failure;
mod memory;
mod raw_tensor;
mod storage;

// Running queued operators.
mod anomaly;
mod executor;
mod op_queue;
mod task;
mod thread_pool;

// What a channel remembers.
mod dependencies;
mod gradient_rule;
mod packed_weights;
mod plan_cache;
mod random;
mod state;
mod tape_log;

// What a channel does.
mod access;
mod apply;
mod dispatch;
mod eviction;
mod scheduler;
mod transfer;

// The public types.
mod channel;
mod constant;
mod dlpack;
mod fill;
mod import;
mod tape;
mod tensor;

pub use channel::Channel;
pub(crate) use constant::{Constant, WeakChannel};
pub use eviction::drop_unregistered_plans;
pub(crate) use fill::Unfilled;
pub use import::PutOptions;
pub use state::ChannelOptions;
pub use tape::Tape;
pub use tensor::Tensor;
