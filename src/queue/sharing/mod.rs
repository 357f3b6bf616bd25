//! Queues and counters that other processes open by name.

pub(super) mod guest;
pub(super) mod rendezvous;
mod stalls;
pub(super) mod warden;
