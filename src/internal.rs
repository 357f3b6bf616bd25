//! What the `stoker` command, the Rust tests and the fuzzers need from the private modules.
//!
//! This is not part of the crate's API, and any release may change it. Items are listed one by one, so that the
//! compiler still reports dead code in those modules.

pub mod abi {
    pub use crate::abi::*;
}

#[cfg(feature = "faults")]
pub mod sys {
    pub use crate::sys::{elf, fault, loader, lock, memory_library};
}

pub mod flags {
    pub use crate::flags::{
        Address, CacheSpec, Folders, LogFilter, OperatorTypes, Value, all, describe, find, nearest, parse_bytes,
        parse_duration, problems,
    };
}

pub mod log {
    pub use crate::log::{Level, set_flag, set_level, set_polling};
}

pub mod profile {
    pub use crate::profile::{Value, counter, is_on, span, span_with, start, stop};
}

pub mod platform {
    pub use crate::platform::{CpuFeatures, compare_versions, describe, find_library, load, toolkit};
}

pub mod dtype {
    pub use crate::dtype::{Dtype, deserialize, serialize};
}

#[cfg(all(feature = "faults", feature = "redis"))]
pub mod redis {
    pub use crate::redis::fuzz;
}

pub mod cache {
    pub use crate::cache::Cache;
    pub use crate::cache::contents::VerifyReport;
    pub use crate::cache::entry::ListedEntry;

    #[cfg(feature = "faults")]
    pub mod fuzz {
        pub use crate::cache::fuzz::*;
    }
}

pub mod device {
    pub use crate::device::{Buffer, Device, DeviceName, MemoryKind, Wait, conformance, describe, load_plugin};
}

#[cfg(feature = "faults")]
pub mod queue {
    pub mod fuzz {
        pub use crate::queue::fuzz::*;
    }
}

pub mod compile {
    #[cfg(feature = "faults")]
    pub use crate::compile::fuzz;
    pub use crate::compile::{Request, Source, compile, compilers};
}

pub mod tune {
    #[cfg(feature = "faults")]
    pub use crate::tune::fuzz;
    pub use crate::tune::serve;
}

#[cfg(feature = "eager")]
pub mod accelerator {
    pub use crate::interpreter::accelerator::{Accelerator, Launcher};
}

#[cfg(feature = "eager")]
pub mod ops {
    #[cfg(feature = "faults")]
    pub use crate::interpreter::ops::fuzz;
    pub use crate::interpreter::ops::{AttributeKind, AttributeSchema, Parameter, Schema};
    pub use crate::interpreter::ops::{Custom, CustomArgs, Description, Op, OpInput, families, register};
}

#[cfg(feature = "eager")]
pub mod eager {
    pub use crate::interpreter::eager::{Channel, ChannelOptions, PutOptions, Tensor};
    pub use crate::interpreter::model::{Extent, Model, ModelOptions, Value, ValueInfo};
    pub use crate::interpreter::scope::{Lookup, Scope};
}

#[cfg(all(feature = "faults", feature = "redis"))]
pub mod group {
    pub use crate::group::{fuzz, server};
}
