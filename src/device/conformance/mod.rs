//! One suite that every device must pass, whoever wrote its back end. `stoker check` runs it.

mod kernels;
mod memory;
mod streams;

use std::time::Duration;

use super::{Buffer, Device, Stream, Wait};
use crate::error::{Result, Status};

/// Work that takes longer than this counts as hung.
const CASE_TIMEOUT: Duration = Duration::from_secs(60);

/// One behaviour of a device.
pub struct Case {
    /// States the behaviour.
    pub name: &'static str,
    run: fn(&mut Fixture) -> Result<()>,
    /// Whether a device may lack it.
    optional: bool,
}

/// How a case ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The device behaves.
    Passed,
    /// The device lacks something optional.
    Skipped(String),
    /// What went wrong.
    Failed(String),
}

macro_rules! cases {
    ($optional:literal: $($module:ident::$case:ident)*) => {
        [$(Case { name: stringify!($case), run: $module::$case, optional: $optional }),*]
    };
}

/// Every case, simplest first.
pub fn cases() -> impl Iterator<Item = Case> {
    let required = cases!(false:
        memory::the_device_has_a_name
        memory::allocations_are_aligned_and_apart
        memory::an_impossible_allocation_fails_cleanly
        memory::copies_keep_to_their_range_in_every_direction
        memory::fills_keep_to_their_range
        memory::buffers_copy_between_devices
        memory::the_pool_keeps_contents_through_defragmenting
        streams::work_runs_in_order_and_touches_the_host_in_its_turn
        streams::an_event_orders_two_streams
        streams::an_event_is_done_only_after_its_work
        streams::callbacks_run_in_order_after_their_work
        streams::the_work_of_a_released_stream_still_runs
        streams::threads_share_the_device
    );
    let optional = cases!(true:
        memory::the_hosts_own_memory_can_be_pinned
        streams::events_keep_time
        streams::a_raw_stream_can_be_wrapped
        kernels::bad_source_gives_diagnostics
        kernels::a_kernel_loads_and_launches
        kernels::a_kernel_computes
    );
    required.into_iter().chain(optional)
}

impl Case {
    /// Runs the case.
    pub fn run(&self, device: &Device) -> Verdict {
        let outcome = device.create_stream().and_then(|stream| {
            let mut fixture =
                Fixture { device: device.clone(), stream, wait: Wait::new(CASE_TIMEOUT), host: Vec::new(), seed: 0 };
            let outcome = (self.run)(&mut fixture).and_then(|()| device.sync_within(&fixture.wait));
            if outcome.is_err() {
                // Work may still be using the fixture's memory.
                std::mem::forget(fixture.host);
            }
            outcome
        });
        match outcome {
            Ok(()) => Verdict::Passed,
            Err(error) if self.optional && matches!(error.status(), Status::Unsupported | Status::Unavailable) => {
                Verdict::Skipped(error.to_string())
            }
            Err(error) => Verdict::Failed(error.to_string()),
        }
    }
}

/// Fails the case unless something holds.
macro_rules! require {
    ($holds:expr, $($otherwise:tt)+) => {
        if !$holds {
            $crate::error::bail!(Device, $($otherwise)+);
        }
    };
}

use require;

/// What a case works with.
struct Fixture {
    device: Device,
    stream: Stream,
    wait: Wait<'static>,
    host: Vec<Vec<u8>>,
    seed: u64,
}

/// Pageable memory that lives as long as its fixture.
#[derive(Clone, Copy)]
struct HostBytes(*mut [u8]);

impl HostBytes {
    fn start(self) -> *mut u8 {
        self.0.cast()
    }

    /// Compares the memory, which no work may still be writing, with what it should hold.
    fn expect(self, wanted: &[u8], what: impl std::fmt::Display) -> Result<()> {
        // SAFETY: the fixture keeps the host memory until the case's work has ended.
        let found = unsafe { &*self.0 };
        if found != wanted {
            let index = found.iter().zip(wanted).take_while(|(found, wanted)| found == wanted).count();
            crate::error::bail!(Device, "{what}: byte {index} of {} is wrong", wanted.len());
        }
        Ok(())
    }
}

impl Fixture {
    /// Bytes that differ from those of every other call, and from themselves shifted.
    fn random_bytes(&mut self, size: usize) -> Vec<u8> {
        self.seed += 1;
        let mut bytes = vec![0; size];
        blake3::Hasher::new().update(&self.seed.to_le_bytes()).finalize_xof().fill(&mut bytes);
        bytes
    }

    fn host(&mut self, bytes: &[u8]) -> HostBytes {
        HostBytes(&raw mut **self.host.push_mut(bytes.to_vec()))
    }

    /// Queues the writing of `bytes` to the start of a buffer.
    fn write(&mut self, stream: &Stream, buffer: &Buffer, bytes: &[u8]) -> Result<()> {
        // SAFETY: the fixture keeps the host memory until the case's work has ended.
        unsafe { stream.write((buffer, 0), self.host(bytes).start(), bytes.len(), &self.wait) }
    }

    /// A buffer on the stream that will hold `bytes`.
    fn upload(&mut self, stream: &Stream, bytes: &[u8]) -> Result<Buffer> {
        let buffer = stream.allocate(bytes.len(), &self.wait)?;
        self.write(stream, &buffer, bytes).map(|()| buffer)
    }

    /// Queues the reading of a whole buffer.
    fn download(&mut self, stream: &Stream, buffer: &Buffer) -> Result<HostBytes> {
        let host = self.host(&vec![0; buffer.size()]);
        // SAFETY: the fixture keeps the host memory until the case's work has ended.
        unsafe { stream.read(host.start(), (buffer, 0), buffer.size(), &self.wait) }.map(|()| host)
    }

    fn expect_in(
        &mut self,
        stream: &Stream,
        buffer: &Buffer,
        wanted: &[u8],
        what: impl std::fmt::Display,
    ) -> Result<()> {
        let host = self.download(stream, buffer)?;
        stream.sync_within(&self.wait)?;
        host.expect(wanted, what)
    }

    /// Queues some milliseconds of work, so that a missing wait has time to show.
    fn delay(&self, stream: &Stream) -> Result<()> {
        let buffer = stream.allocate(16 << 20, &self.wait)?;
        (0..4).try_for_each(|value| stream.fill((&buffer, 0), buffer.size(), &[value], &self.wait))
    }
}
