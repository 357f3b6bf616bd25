//! Timed calls in a worker process that can be killed, and choosing the fastest candidate once.
//! See `docs/reference/tuning.md`.

#[cfg(feature = "faults")]
pub mod fuzz;
mod protocol;
mod runner;
mod tuning;
mod worker;

pub use runner::{Code, Outcome, Runner, TimedCall};
pub use tuning::{Candidate, Report, Tuning, tune};
pub use worker::{Returned, register, serve};
