//! The owner's watch over other processes: it greets them, and notices when they stall or die.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::rendezvous::{Host, unique_number};
use super::stalls::Stalls;
use crate::error::{Error, Result};
use crate::log;
use crate::queue::core::Core;
use crate::queue::ledger::Death;
use crate::queue::statistics::QueueState;
use crate::sys::process::{Exit, Process, ProcessStore};
use crate::sys::shared_file::SharedFile;

/// A process loses its lock a moment before the kernel will say how it ended. After `exec` it never says.
const WAIT_FOR_STATUS: Duration = Duration::from_millis(300);

pub(in crate::queue) struct Warden {
    core: Arc<Core>,
    file: Arc<SharedFile>,
    instance: u64,
    records: ProcessStore,
    stalls: Option<Stalls>,
    kills_stalled: bool,
    /// By seat: since when its lock has been gone.
    silent_since: BTreeMap<u32, Instant>,
    /// The pids that were killed for stalling, until their deaths are seen.
    killed: Vec<u32>,
}

impl Warden {
    pub(in crate::queue) fn new(
        core: Arc<Core>,
        file: Arc<SharedFile>,
        stall_timeout: Option<Duration>,
        kills_stalled: bool,
    ) -> Result<Self> {
        // Guests know that the owner lives by this lock.
        let records = file.try_lock(0).and_then(|_| ProcessStore::new());
        Ok(Self {
            records: records.map_err(|cause| Error::io("cannot prepare to watch its producers", &cause))?,
            core,
            file,
            instance: unique_number(),
            stalls: stall_timeout.map(Stalls::new),
            kills_stalled,
            silent_since: BTreeMap::new(),
            killed: Vec::new(),
        })
    }

    fn exit_of(&mut self, pid: u32) -> Option<Exit> {
        let mut remembered = None;
        self.records.retain(|process| {
            if process.pid() == pid {
                remembered = Some(process.exit());
            }
            true
        });
        remembered.unwrap_or_else(|| Process::open(pid).exit())
    }

    fn notice_deaths(&mut self) {
        let core = self.core.clone();
        for (number, occupant) in core.segment.guests() {
            let seat = &core.segment.seats()[number as usize];
            // One that leaves properly vacates its seat before its lock goes.
            if !matches!(self.file.holder(number), Ok(None)) || seat.occupant.load(SeqCst) != occupant {
                continue;
            }
            let pid = (occupant >> 32) as u32;
            let exit = self.exit_of(pid);
            if exit.is_none()
                && self.silent_since.entry(number).or_insert_with(Instant::now).elapsed() < WAIT_FOR_STATUS
            {
                continue;
            }
            self.silent_since.remove(&number);
            let stalled = self.killed.extract_if(.., |killed| *killed == pid).count() > 0;
            core.bury(&Death { seat: number, pid, exit, stalled });
        }
    }

    fn notice_stalls(&mut self, elapsed: Duration) {
        let Some(stalls) = &mut self.stalls else { return };
        let segment = &self.core.segment;
        for writer in stalls.advance(self.core.writers(), elapsed) {
            let stall = format!(
                "{}: {} has held the slot of sequence {} for more than {} ms",
                segment.label,
                self.core.who(writer.seat),
                writer.claim.sequence,
                stalls.limit.as_millis()
            );
            // The pid comes from the kernel and not from the segment, and is checked again once it is pinned down.
            let holder = || self.file.holder(writer.seat).ok().flatten();
            let victim = holder().filter(|_| self.kills_stalled).map(Process::open);
            match victim.filter(|victim| holder() == Some(victim.pid())).map(|victim| (victim.kill(), victim.pid())) {
                None => log::emit!(Warn, "{stall}"),
                Some((Err(cause), _)) => log::emit!(Warn, "{stall}, and cannot be killed: {cause}"),
                Some((Ok(()), pid)) => {
                    self.killed.push(pid);
                    log::emit!(Warn, "{stall}, and has been killed");
                }
            }
        }
    }
}

impl Host for Warden {
    const TICKS: bool = true;

    fn file(&self) -> &SharedFile {
        &self.file
    }

    fn greeting(&mut self, visitor: u32) -> Value {
        // A dead worker's replacement must find its number waiting to be redone.
        self.notice_deaths();
        let segment = &self.core.segment;
        let seated = |pid| segment.guests().any(|(seat, _)| segment.pid_of(seat) == pid);
        self.records.retain(|known| known.pid() != visitor && (seated(known.pid()) || known.exit().is_none()));
        self.records.keep(&Process::open(visitor));

        let mut greeting = QueueState::of(segment).to_json();
        greeting["device"] = segment.label.device.as_str().into();
        greeting["instance"] = self.instance.into();
        greeting["visitor"] = visitor.into();
        greeting
    }

    fn tick(&mut self, elapsed: Duration) {
        self.notice_deaths();
        self.notice_stalls(elapsed);
        self.core.tidy();
    }
}
