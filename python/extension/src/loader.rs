//! The loader's work for each batch. `python/stoker/_loader/protocol.py` describes the messages.

mod backoff;
pub mod commands;
pub mod ring;
pub mod stack;
