//! The owner's monitor of attached processes. It answers their handshakes, and detects when they stall or die.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::rendezvous::{SharedObject, unique_number};
use super::stalls::StallDetector;
use crate::error::{Error, Result};
use crate::log;
use crate::queue::host_queue::HostQueue;
use crate::queue::incidents::Death;
use crate::queue::state::QueueState;
use crate::sys::process::{Exit, Process, ProcessStore};
use crate::sys::shared_file::SharedFile;

/// A dying process loses its lock shortly before the kernel reports its exit status. After `exec` no status comes.
const EXIT_STATUS_TIMEOUT: Duration = Duration::from_millis(300);

pub(in crate::queue) struct PeerMonitor {
    host: Arc<HostQueue>,
    file: Arc<SharedFile>,
    instance: u64,
    peers: ProcessStore,
    stalls: Option<StallDetector>,
    kills_stalled: bool,
    /// For each process slot whose lock has gone, when that was first seen.
    unlocked_since: BTreeMap<u32, Instant>,
    /// The pids that were killed for stalling, until their deaths are seen.
    killed: Vec<u32>,
}

impl PeerMonitor {
    pub(in crate::queue) fn new(
        host: Arc<HostQueue>,
        file: Arc<SharedFile>,
        stall_timeout: Option<Duration>,
        kills_stalled: bool,
    ) -> Result<Self> {
        Ok(Self {
            peers: ProcessStore::new().map_err(|cause| Error::io("cannot prepare to watch its producers", &cause))?,
            host,
            file,
            instance: unique_number(),
            stalls: stall_timeout.map(StallDetector::new),
            kills_stalled,
            unlocked_since: BTreeMap::new(),
            killed: Vec::new(),
        })
    }

    fn exit_of(&mut self, pid: u32) -> Option<Exit> {
        let mut remembered = None;
        self.peers.retain(|process| {
            if process.pid() == pid {
                remembered = Some(process.exit());
            }
            true
        });
        remembered.unwrap_or_else(|| Process::open(pid).exit())
    }

    fn detect_deaths(&mut self) {
        let host = self.host.clone();
        for (number, occupant) in host.segment.attached_processes() {
            let slot = &host.segment.process_slots()[number as usize];
            // A process that detaches normally vacates its process slot before it drops its lock.
            if !matches!(self.file.holder(number), Ok(None)) || slot.occupant.load(SeqCst) != occupant {
                continue;
            }
            let pid = (occupant >> 32) as u32;
            let exit = self.exit_of(pid);
            if exit.is_none()
                && self.unlocked_since.entry(number).or_insert_with(Instant::now).elapsed() < EXIT_STATUS_TIMEOUT
            {
                continue;
            }
            self.unlocked_since.remove(&number);
            let stalled = self.killed.extract_if(.., |killed| *killed == pid).count() > 0;
            host.recover_from_death(&Death { process: number, pid, exit, stalled });
        }
    }

    fn detect_stalls(&mut self, elapsed: Duration) {
        let Some(stalls) = &mut self.stalls else { return };
        let segment = &self.host.segment;
        for writer in stalls.advance(self.host.writers(), elapsed) {
            let stall = format!(
                "{}: {} has held the slot of sequence {} for more than {} ms",
                segment.label,
                self.host.describe_producer(writer.process),
                writer.claim.sequence,
                stalls.limit.as_millis()
            );
            // The pid comes from the kernel, not from shared memory. It is checked again after the process is opened,
            // in case it was reused.
            let holder = || self.file.holder(writer.process).ok().flatten();
            let stalled = holder().filter(|_| self.kills_stalled).map(Process::open);
            match stalled
                .filter(|stalled| holder() == Some(stalled.pid()))
                .map(|stalled| (stalled.kill(), stalled.pid()))
            {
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

impl SharedObject for PeerMonitor {
    const TICKS: bool = true;

    fn file(&self) -> &SharedFile {
        &self.file
    }

    fn handshake_message(&mut self, client: u32) -> Value {
        // A dead worker's replacement must find its number waiting to be redone.
        self.detect_deaths();
        let segment = &self.host.segment;
        let is_attached = |pid| segment.attached_processes().any(|(process, _)| segment.pid_of(process) == pid);
        self.peers.retain(|known| known.pid() != client && (is_attached(known.pid()) || known.exit().is_none()));
        self.peers.keep(&Process::open(client));

        let mut message = QueueState::of(segment).to_json();
        message["device"] = segment.label.device.as_str().into();
        message["instance"] = self.instance.into();
        message["visitor"] = client.into();
        message
    }

    fn tick(&mut self, elapsed: Duration) {
        self.detect_deaths();
        self.detect_stalls(elapsed);
        self.host.reclaim_slots();
    }
}
