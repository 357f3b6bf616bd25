//! `stoker._native`: the calls of the Python package for which ctypes is too slow.
//!
//! It holds no copy of Stoker, and calls the shared library that the package has loaded. `python/stoker/_native.pyi`
//! has its types. Every class is frozen, and all shared state is atomic, written once, or in Python's own containers,
//! so it needs no GIL.

#[allow(dead_code, unused_imports)]
#[path = "../../../src/abi/mod.rs"]
mod abi;
mod arrays;
mod cache;
mod calls;
mod channel;
mod consumer;
mod endpoint;
mod fastcall;
mod handle;
mod held_bytes;
mod hooks;
mod index;
mod interpreter;
mod invoke;
mod library;
mod loader;
mod log;
mod lookup;
mod ops;
mod producer;
mod properties;
mod scalars;
mod tensor;

use pyo3::prelude::*;

#[pymodule(gil_used = false)]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        arrays::{connect_arrays, view},
        cache::{Cache, connect_cache},
        calls::{check, last_error, milliseconds, wait_for_callable},
        channel::Channel,
        consumer::Consumer,
        handle::Handle,
        hooks::connect_channels,
        invoke::invoke,
        loader::{
            commands::{CommandReader, CommandWriter},
            ring::{RingReader, RingWriter},
            stack::{SmallTensors, small_tensors},
        },
        log::{connect_log, flush_log, follow_level},
        ops::forget_named_ops,
        producer::{Producer, Slot},
        tensor::Tensor,
    };

    #[pymodule_export]
    const SLICE_MS: i64 = crate::calls::SLICE_MS;

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::library::init(module.py())?;
        crate::calls::init(module.py())?;
        crate::channel::init(module.py())?;
        crate::producer::init(module.py())?;
        crate::held_bytes::init(module.py())?;
        crate::handle::init(module.py())
    }
}
