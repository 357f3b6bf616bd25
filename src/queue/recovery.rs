//! The host queue's slow paths: recovering from a producer's death, reporting it to the consumer, reset and close.

use std::fmt;
use std::sync::atomic::Ordering::*;
use std::time::Duration;

use super::host_queue::HostQueue;
use super::incidents::{ActiveWriter, Death, IncidentLog};
use super::ring::{Claim, TicketState};
use crate::abi::STOKER_BATCH_SKIP;
use crate::error::{Error, Result, bail, error};
use crate::log;
use crate::sys::process::Exit;

/// A batch is lost once this many producers have died writing it, so that it is not redone for ever.
const MAX_DEATHS: u32 = 3;

impl HostQueue {
    /// How messages name the producer in a process slot.
    pub(super) fn describe_producer(&self, process: u32) -> impl fmt::Display {
        fmt::from_fn(move |f| match process {
            0 => f.write_str("a producer in this process"),
            _ => write!(f, "producer process {}", self.segment.pid_of(process)),
        })
    }

    fn writers_in_ring(&self) -> Vec<ActiveWriter> {
        let ring = self.segment.ring();
        let writer = |(ticket, state)| match state {
            TicketState::Writing { process } => {
                Some(ActiveWriter { claim: self.ring_owner.claim_of(ring, ticket), process })
            }
            _ => None,
        };
        ring.scan().filter_map(writer).collect()
    }

    /// Every producer that holds a slot.
    pub(super) fn writers(&self) -> Vec<ActiveWriter> {
        let incidents = self.incidents.lock();
        [&self.writers_in_ring()[..], &incidents.voided_writers].concat()
    }

    /// Takes back every slot that a dead process held, and frees its process slot.
    pub(super) fn recover_from_death(&self, death: &Death) {
        let (segment, ring, description) = (&self.segment, self.segment.ring(), death.description());
        let statistics = &segment.header().statistics;
        let mut warnings = Vec::new();
        let mut incidents = self.incidents.lock();

        for ActiveWriter { claim, process } in
            self.writers_in_ring().into_iter().filter(|writer| writer.process == death.process)
        {
            let incident = incidents.by_ticket.entry(claim.ticket).or_default();
            incident.deaths += 1;
            incident.after_shutdown = ring.is_closed();
            incident.description = format!("{description} while writing sequence {}", claim.sequence);
            incident.lost = !segment.redo || incident.deaths >= MAX_DEATHS;
            if incident.lost {
                if segment.redo {
                    incident.description += &format!(", the last of {MAX_DEATHS} producers to die on it");
                }
                ring.lose(claim.ticket, process);
                warnings.push(format!("{}; that batch is lost", incident.description));
            } else {
                ring.redo(claim.ticket, process);
                statistics.redone.add(1);
                warnings.push(format!("{}; that number goes to the next stoker_queue_reserve", incident.description));
            }
        }
        // The process may have died between marking a ticket for redo and announcing that.
        ring.announce_redo();
        self.reclaim_voided_slots(&mut incidents, Some(death.process));

        let process_slot = &segment.process_slots()[death.process as usize];
        let had_producers = process_slot.producers.swap(0, SeqCst) > 0;
        process_slot.occupant.fetch_add(1, SeqCst);
        // An exit with code 0 between batches is not reported, even if the process left its endpoints open.
        if warnings.is_empty() && had_producers && death.exit != Some(Exit::Code(0)) && !ring.is_closed() {
            let next = ring.first_unclaimed().0;
            let description = format!(
                "{description} between batches, before sequence {}",
                self.ring_owner.claim_of(ring, next).sequence
            );
            if !segment.redo {
                incidents.death_notices.push_back((next, description.clone()));
                self.has_death_notices.store(true, SeqCst);
            } else if segment.producers() == 0 {
                incidents.last_producer_death = Some(description.clone());
            }
            warnings.push(description);
        }
        statistics.deaths.add(u64::from(!warnings.is_empty()));
        drop(incidents);
        segment.notify_everyone();
        warnings.iter().for_each(|warning| log::emit!(Warn, "{}: {warning}", segment.label));
    }

    /// Offers again each slot that a voided writer has returned, and each that the `dead` process held.
    fn reclaim_voided_slots(&self, incidents: &mut IncidentLog, dead: Option<u32>) {
        let is_returned = |writer: &mut ActiveWriter| {
            self.segment.record(writer.claim.slot).0.swap(0, SeqCst) != 0 || dead == Some(writer.process)
        };
        incidents.voided_writers.extract_if(.., is_returned).for_each(|writer| self.offer(writer.claim.slot));
        self.has_voided_writers.store(!incidents.voided_writers.is_empty(), SeqCst);
    }

    /// Takes back the slots that voided writers have returned, and drops the incidents that no longer matter.
    pub(super) fn reclaim_slots(&self) {
        let mut incidents = self.incidents.lock();
        self.reclaim_voided_slots(&mut incidents, None);
        let oldest = self.segment.header().statistics.delivery.0.oldest.load(Relaxed);
        incidents.by_ticket.retain(|&ticket, incident| incident.lost || ticket >= oldest);
        if self.segment.producers() > 0 {
            incidents.last_producer_death = None;
        }
    }

    /// Returns the reason for a lost ticket as an error, unless the consumer is not to be told.
    pub(super) fn explain_loss(&self, claim: Claim) -> Result<()> {
        let incident = self.incidents.lock().by_ticket.remove(&claim.ticket);
        if incident.as_ref().is_some_and(|incident| incident.after_shutdown) {
            return Ok(());
        }
        let description = incident
            .map_or_else(|| format!("sequence {} was not completed", claim.sequence), |incident| incident.description);
        bail!(Peer, "{}: {description}; that batch is lost", self.segment.label)
    }

    /// The oldest death that cost no batch, if it came before `ticket` was claimed.
    pub(super) fn take_death_notice(&self, ticket: u64) -> Option<Error> {
        let mut incidents = self.incidents.lock();
        let (_, description) = incidents.death_notices.pop_front_if(|(next, _)| *next <= ticket)?;
        self.has_death_notices.store(!incidents.death_notices.is_empty(), SeqCst);
        Some(error!(Peer, "{}: {description}; the queue carries on", self.segment.label))
    }

    /// Marks an unclaimed ticket as lost, if it awaits a redo or comes before a failure. The consumer calls this when
    /// it stops waiting for that ticket.
    pub(super) fn give_up(&self, claim: Claim) {
        let mut incidents = self.incidents.lock();
        let ring = self.segment.ring();
        let (state, failed) = (ring.state(claim.ticket), ring.failure().is_some());
        if (state == TicketState::Redo || failed) && ring.lose_unclaimed(claim.ticket) {
            incidents.last_producer_death = None;
            let incident = incidents.by_ticket.entry(claim.ticket).or_default();
            if incident.description.is_empty() {
                incident.description = format!("no producer committed sequence {}", claim.sequence);
            }
            incident.description += &match failed {
                true => format!(", and another has failed at a later number ({})", self.segment.failure_message()),
                false => ", and no producer is left to redo it".to_owned(),
            };
            incident.lost = true;
        }
        drop(incidents);
        self.segment.notify_all(&self.segment.header().filled);
    }

    /// The death that left the queue without producers, for a consumer that has stopped waiting.
    pub(super) fn take_last_producer_death(&self) -> Option<Error> {
        let description = self.incidents.lock().last_producer_death.take()?;
        Some(error!(Peer, "{}: {description}, and no producer is left", self.segment.label))
    }

    pub(super) fn close(&self) {
        // The lock keeps a reset from running at the same time.
        let incidents = self.incidents.lock();
        self.segment.ring().close();
        drop(incidents);
        self.segment.notify_everyone();
    }

    /// Voids the ring, and returns the slots that the caller must recycle. `already_discarded` counts the batches that
    /// the caller has taken from the ring and discards itself.
    pub(super) fn reset(&self, sequence: u64, already_discarded: u64) -> Result<Vec<u32>> {
        let (segment, ring) = (&self.segment, self.segment.ring());
        let mut incidents = self.incidents.lock();
        if ring.is_closed() {
            bail!(Closed, "{} has been shut down", segment.label);
        }
        let mut sleeps = 0..20_000;
        let voided = self.ring_owner.reset(ring, sequence, || {
            sleeps.next().inspect(|_| std::thread::sleep(Duration::from_micros(100))).is_some()
        });
        segment.header().failures.clear();
        let reset_ticket = self.ring_owner.head();
        self.reset_ticket.store(reset_ticket, SeqCst);
        let statistics = &segment.header().statistics;
        statistics.delivery.0.oldest.store(reset_ticket, Relaxed);

        let (mut slots, mut discarded) = (Vec::new(), already_discarded);
        for (claim, state) in voided {
            match state {
                TicketState::Writing { process } => incidents.voided_writers.push(ActiveWriter { claim, process }),
                _ => slots.push(claim.slot),
            }
            discarded += match state {
                TicketState::Ready { flags } => u64::from(flags & STOKER_BATCH_SKIP == 0),
                TicketState::Writing { .. } => 1,
                _ => 0,
            };
        }
        statistics.discarded.add(discarded);
        // The lost batches no longer matter, but the consumer must still hear of the deaths.
        let unreported = std::mem::take(&mut incidents.by_ticket).into_values().filter(|incident| incident.lost);
        incidents.death_notices.extend(unreported.map(|incident| (0, incident.description)));
        self.has_death_notices.store(!incidents.death_notices.is_empty(), SeqCst);
        self.reclaim_voided_slots(&mut incidents, None);
        Ok(slots)
    }
}
