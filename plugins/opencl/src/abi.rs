//! The definitions that `stoker_plugin.h` is generated from. Nothing of Stoker is linked.

#![allow(dead_code, non_camel_case_types)]

#[path = "../../../src/abi/base.rs"]
mod base;
#[path = "../../../src/abi/device.rs"]
mod device;
#[path = "../../../src/abi/plugin.rs"]
mod plugin;

pub use base::*;
pub use device::*;
pub use plugin::*;
