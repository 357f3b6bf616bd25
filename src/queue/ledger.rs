//! The owner's slow paths: what it does about deaths, resets and shutdown, and what it has to tell the consumer.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::atomic::Ordering::*;
use std::time::Duration;

use super::core::Core;
use super::failure;
use super::ring::{Claim, Stage};
use crate::abi::STOKER_BATCH_SKIP;
use crate::error::{Error, Result, bail, error};
use crate::log;
use crate::sys::process::Exit;

/// A batch that kills every worker that tries it is not redone for ever.
const MAX_DEATHS: u32 = 3;

/// A producer and what it holds.
#[derive(Clone, Copy)]
pub(super) struct Writer {
    pub(super) claim: Claim,
    pub(super) seat: u32,
}

/// A process whose seat's lock has gone.
pub(super) struct Death {
    pub(super) seat: u32,
    pub(super) pid: u32,
    /// `None` if the process lives on.
    pub(super) exit: Option<Exit>,
    pub(super) stalled: bool,
}

impl Death {
    fn story(&self) -> String {
        match self.exit {
            _ if self.stalled => format!("producer process {} stalled and was killed by signal 9 (SIGKILL)", self.pid),
            Some(exit) => format!("producer process {} {exit}", self.pid),
            None => format!("producer process {} ran another program or closed the queue's descriptor", self.pid),
        }
    }
}

/// What became of a ticket's writers.
#[derive(Default)]
struct Incident {
    deaths: u32,
    story: String,
    lost: bool,
    /// It came after shutdown, which voids a slot that is being written as soon as anybody looks at it. So only the
    /// log tells of it: a device's copy thread looks at once, and a consumer on the CPU at any time.
    is_late: bool,
}

#[derive(Default)]
pub(super) struct Ledger {
    incidents: BTreeMap<u64, Incident>,
    /// Deaths that cost no batch, each with the ticket that was next at the time.
    notices: VecDeque<(u64, String)>,
    /// Under redo, the death that left the queue without a producer.
    deserted: Option<String>,
    /// Writers whose tickets a reset has voided. Each still has its slot.
    strays: Vec<Writer>,
}

impl Core {
    /// How messages name the producer in a seat.
    pub(super) fn who(&self, seat: u32) -> impl fmt::Display {
        fmt::from_fn(move |f| match seat {
            0 => f.write_str("a producer in this process"),
            _ => write!(f, "producer process {}", self.segment.pid_of(seat)),
        })
    }

    fn writers_in_ring(&self) -> Vec<Writer> {
        let ring = self.segment.ring();
        let writer = |(ticket, stage)| match stage {
            Stage::Writing { seat } => Some(Writer { claim: self.keeper.claim_of(ring, ticket), seat }),
            _ => None,
        };
        ring.survey().filter_map(writer).collect()
    }

    /// Every producer that holds a slot.
    pub(super) fn writers(&self) -> Vec<Writer> {
        let ledger = self.ledger.lock();
        [&self.writers_in_ring()[..], &ledger.strays].concat()
    }

    /// Takes back all that a dead process held, and frees its seat.
    pub(super) fn bury(&self, death: &Death) {
        let (segment, ring, story) = (&self.segment, self.segment.ring(), death.story());
        let statistics = &segment.header().statistics;
        let mut news = Vec::new();
        let mut ledger = self.ledger.lock();

        for Writer { claim, seat } in self.writers_in_ring().into_iter().filter(|writer| writer.seat == death.seat) {
            let incident = ledger.incidents.entry(claim.ticket).or_default();
            incident.deaths += 1;
            incident.is_late = ring.is_closed();
            incident.story = format!("{story} while writing sequence {}", claim.sequence);
            incident.lost = !segment.redo || incident.deaths >= MAX_DEATHS;
            if incident.lost {
                if segment.redo {
                    incident.story += &format!(", the last of {MAX_DEATHS} producers to die on it");
                }
                ring.lose(claim.ticket, seat);
                news.push(format!("{}; that batch is lost", incident.story));
            } else {
                ring.redo(claim.ticket, seat);
                statistics.redone.add(1);
                news.push(format!("{}; that number goes to the next stoker_queue_reserve", incident.story));
            }
        }
        // It may have died between giving a ticket up and saying so.
        ring.announce_redo();
        self.reclaim(&mut ledger, Some(death.seat));

        let seat = &segment.seats()[death.seat as usize];
        let had_producers = seat.producers.swap(0, SeqCst) > 0;
        seat.occupant.fetch_add(1, SeqCst);
        // To exit between batches is only an untidy goodbye, unless the code says that something went wrong.
        if news.is_empty() && had_producers && death.exit != Some(Exit::Code(0)) && !ring.is_closed() {
            let next = ring.first_unclaimed().0;
            let story =
                format!("{story} between batches, before sequence {}", self.keeper.claim_of(ring, next).sequence);
            if !segment.redo {
                ledger.notices.push_back((next, story.clone()));
                self.has_notices.store(true, SeqCst);
            } else if segment.producers() == 0 {
                ledger.deserted = Some(story.clone());
            }
            news.push(story);
        }
        statistics.deaths.add(u64::from(!news.is_empty()));
        drop(ledger);
        segment.wake_everyone();
        news.iter().for_each(|news| log::emit!(Warn, "{}: {news}", segment.label));
    }

    /// Offers again each stray's slot that has been handed back, and those of the `dead`.
    fn reclaim(&self, ledger: &mut Ledger, dead: Option<u32>) {
        let let_go = |stray: &mut Writer| {
            self.segment.record(stray.claim.slot).0.swap(0, SeqCst) != 0 || dead == Some(stray.seat)
        };
        ledger.strays.extract_if(.., let_go).for_each(|stray| self.offer(stray.claim.slot));
        self.has_strays.store(!ledger.strays.is_empty(), SeqCst);
    }

    /// Takes back the slots that strays have let go, and forgets what can no longer matter.
    pub(super) fn tidy(&self) {
        let mut ledger = self.ledger.lock();
        self.reclaim(&mut ledger, None);
        let oldest = self.segment.header().statistics.delivery.0.oldest.load(Relaxed);
        ledger.incidents.retain(|&ticket, incident| incident.lost || ticket >= oldest);
        if self.segment.producers() > 0 {
            ledger.deserted = None;
        }
    }

    /// Records that the owner threw a batch away.
    #[cold]
    pub(super) fn note_damage(&self, ticket: u64, sequence: u64, why: Error) {
        let story = format!("sequence {sequence} was damaged in shared memory ({why})");
        self.ledger.lock().incidents.insert(ticket, Incident { story, lost: true, ..Incident::default() });
    }

    /// Tells why a ticket carries no batch, if the consumer is to hear of it.
    pub(super) fn explain_loss(&self, claim: Claim) -> Result<()> {
        let incident = self.ledger.lock().incidents.remove(&claim.ticket);
        if incident.as_ref().is_some_and(|incident| incident.is_late) {
            return Ok(());
        }
        let story = incident
            .map_or_else(|| format!("sequence {} was not completed", claim.sequence), |incident| incident.story);
        bail!(Peer, "{}: {story}; that batch is lost", self.segment.label)
    }

    /// The oldest death that cost no batch, if it came before `ticket` was claimed.
    pub(super) fn take_notice(&self, ticket: u64) -> Option<Error> {
        let mut ledger = self.ledger.lock();
        let (_, story) = ledger.notices.pop_front_if(|(next, _)| *next <= ticket)?;
        self.has_notices.store(!ledger.notices.is_empty(), SeqCst);
        Some(error!(Peer, "{}: {story}; the queue carries on", self.segment.label))
    }

    /// For a consumer that can wait no longer: loses a ticket that awaits a redo, or that stands before a failure.
    pub(super) fn give_up(&self, claim: Claim) {
        let mut ledger = self.ledger.lock();
        let ring = self.segment.ring();
        let (stage, failed) = (ring.stage(claim.ticket), ring.failure().is_some());
        if (stage == Stage::Redo || failed) && ring.lose_unclaimed(claim.ticket) {
            ledger.deserted = None;
            let incident = ledger.incidents.entry(claim.ticket).or_default();
            if incident.story.is_empty() {
                incident.story = format!("no producer committed sequence {}", claim.sequence);
            }
            incident.story += &match failed {
                true => format!(", and another has failed at a later number ({})", failure::message(&self.segment)),
                false => ", and no producer is left to redo it".to_owned(),
            };
            incident.lost = true;
        }
        drop(ledger);
        self.segment.wake(&self.segment.header().filled);
    }

    /// For the same consumer: the death that left it without producers.
    pub(super) fn take_desertion(&self) -> Option<Error> {
        let story = self.ledger.lock().deserted.take()?;
        Some(error!(Peer, "{}: {story}, and no producer is left", self.segment.label))
    }

    pub(super) fn close(&self) {
        // The lock keeps a reset from running beside it.
        let ledger = self.ledger.lock();
        self.segment.ring().close();
        drop(ledger);
        self.segment.wake_everyone();
    }

    /// Voids the ring, and returns the slots that the caller must recycle. It has discarded `also` batches itself.
    pub(super) fn reset(&self, sequence: u64, also: u64) -> Result<Vec<u32>> {
        let (segment, ring) = (&self.segment, self.segment.ring());
        let mut ledger = self.ledger.lock();
        if ring.is_closed() {
            bail!(Closed, "{} has been shut down", segment.label);
        }
        let mut naps = 0..20_000;
        let voided = self.keeper.reset(ring, sequence, || {
            naps.next().inspect(|_| std::thread::sleep(Duration::from_micros(100))).is_some()
        });
        segment.header().notes.clear();
        let floor = self.keeper.head();
        self.floor.store(floor, SeqCst);
        let statistics = &segment.header().statistics;
        statistics.delivery.0.oldest.store(floor, Relaxed);

        let (mut slots, mut discarded) = (Vec::new(), also);
        for (claim, stage) in voided {
            match stage {
                Stage::Writing { seat } => ledger.strays.push(Writer { claim, seat }),
                _ => slots.push(claim.slot),
            }
            discarded += match stage {
                Stage::Ready { flags } => u64::from(flags & STOKER_BATCH_SKIP == 0),
                Stage::Writing { .. } => 1,
                _ => 0,
            };
        }
        statistics.discarded.add(discarded);
        // The batches no longer matter, but the deaths do.
        let untold = std::mem::take(&mut ledger.incidents).into_values().filter(|incident| incident.lost);
        ledger.notices.extend(untold.map(|incident| (0, incident.story)));
        self.has_notices.store(!ledger.notices.is_empty(), SeqCst);
        self.reclaim(&mut ledger, None);
        Ok(slots)
    }
}
