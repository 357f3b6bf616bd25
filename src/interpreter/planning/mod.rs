//! Planning: from an operator and its inputs' layouts to a list of kernels. Nothing here has memory or a channel.
//!
//! [`Plan::new`] has `ops` lower the operator to primitives, `planner` turn those into kernels, and `fusion` join the
//! elementwise ones. A plan holds no addresses, so it serves every later application with the same layouts.

mod action;
pub(crate) mod fusion;
mod hash;
mod layout;
mod plan;
mod planner;
mod settings;
mod strided_value;

pub(crate) use action::{Action, CustomKernel, PreparedKernel};
pub(crate) use fusion::MemoryRef;
pub(crate) use hash::{FastHash, mix};
pub(crate) use layout::{Layout, dense_strides};
pub(crate) use plan::{HEAP_BYTES, HOST_VALUE_BYTES, InlinePolicy, OpLabel, Plan, PlanKey};
pub(crate) use planner::StorageSpec;
pub(crate) use settings::Settings;
