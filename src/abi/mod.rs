//! The structs, constants and callback types of the C interface. No logic lives here.

#![allow(non_camel_case_types)]

mod base;
mod cache;
mod compile;
mod device;
mod dtype;
mod eager;
mod flags;
mod group;
mod log;
mod model;
mod operand;
mod platform;
pub mod plugin;
mod profile;
mod queue;
mod registration;
mod tune;

pub use base::*;
pub use cache::*;
pub use compile::*;
pub use device::*;
pub use dtype::*;
pub use eager::*;
pub use flags::*;
pub use group::*;
pub use log::*;
pub use model::*;
pub use operand::*;
pub use platform::*;
pub use profile::*;
pub use queue::*;
pub use registration::*;
pub use tune::*;
