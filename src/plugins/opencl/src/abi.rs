//! The definitions that `stoker_plugin.h` is generated from. Nothing of Stoker is linked.

#![allow(dead_code, non_camel_case_types)]

#[path = "../../../abi/base.rs"]
mod base;
#[path = "../../../abi/device.rs"]
mod device;
#[path = "../../../abi/plugin.rs"]
mod plugin;

pub use base::*;
pub use device::*;
pub use plugin::*;
