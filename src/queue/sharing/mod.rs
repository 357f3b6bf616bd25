//! Queues and counters that other processes open by name.

pub(super) mod attachment;
pub(super) mod peer_monitor;
pub(super) mod rendezvous;
mod stalls;
