//! The owner's record of dead producers and lost batches, kept until the consumer has been told of them.

use std::collections::{BTreeMap, VecDeque};

use super::ring::Claim;
use crate::sys::process::Exit;

/// A producer that holds a slot.
#[derive(Clone, Copy)]
pub(super) struct ActiveWriter {
    pub(super) claim: Claim,
    pub(super) process: u32,
}

/// An attached process that no longer holds the lock on its process slot.
pub(super) struct Death {
    pub(super) process: u32,
    pub(super) pid: u32,
    /// `None` if the process lives on.
    pub(super) exit: Option<Exit>,
    pub(super) stalled: bool,
}

impl Death {
    pub(super) fn description(&self) -> String {
        match self.exit {
            _ if self.stalled => format!("producer process {} stalled and was killed by signal 9 (SIGKILL)", self.pid),
            Some(exit) => format!("producer process {} {exit}", self.pid),
            None => format!("producer process {} ran another program or closed the queue's descriptor", self.pid),
        }
    }
}

/// What happened to the writers of one ticket.
#[derive(Default)]
pub(super) struct Incident {
    pub(super) deaths: u32,
    pub(super) description: String,
    pub(super) lost: bool,
    /// Such a death is only logged. After shutdown, a slot that is being written is voided as soon as the owner reaches
    /// it, which a copy thread does at once and a CPU consumer at any time. Reporting the death to the consumer would
    /// therefore depend on timing.
    pub(super) after_shutdown: bool,
}

#[derive(Default)]
pub(super) struct IncidentLog {
    pub(super) by_ticket: BTreeMap<u64, Incident>,
    /// Deaths that cost no batch, each with the ticket that was next at the time.
    pub(super) death_notices: VecDeque<(u64, String)>,
    /// With redo, the death that left the queue without a producer.
    pub(super) last_producer_death: Option<String>,
    /// Writers whose tickets a reset has voided. Each still holds its slot.
    pub(super) voided_writers: Vec<ActiveWriter>,
}

impl IncidentLog {
    pub(super) fn record_loss(&mut self, ticket: u64, description: String) {
        self.by_ticket.insert(ticket, Incident { description, lost: true, ..Incident::default() });
    }
}
