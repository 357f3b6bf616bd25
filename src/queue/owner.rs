//! A queue's owner, which creates it, holds its name and shuts it down.

use std::fmt;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::observer::{Observer, QueueRef};
use super::options::Options;
use super::pipeline::Pipeline;
use super::registry::{self, NameLease};
use super::segment::QueueLabel;
use super::sharing::peer_monitor::PeerMonitor;
use super::sharing::rendezvous::{self, Publication, SharedName};
use super::statistics::Bottleneck;
use super::waiter::{Backoff, Pause, Waiter};
use crate::device::Device;
use crate::error::{Error, Result, error};
use crate::flags;
use crate::log;
use crate::sys::Timeout;
use crate::sys::lock::Mutex;

/// Dropping the owner shuts the queue down and frees its name. Endpoints and held batches stay valid.
pub struct Queue {
    pipeline: Arc<Pipeline>,
    observer: Observer,
    name: Mutex<Option<(NameLease, Option<Publication>)>>,
    is_unpublished: bool,
}

impl Queue {
    /// Makes a queue with all of its slots.
    pub fn create(mut options: Options<'_>) -> Result<Self> {
        log::report_flag_problems();
        let name = options.name.map_or_else(|| format!("queue-{:016x}", rendezvous::unique_number()), str::to_owned);
        registry::check_name("queue", &name)?;
        let device = options.open_device().map_err(|error| error.on(format_args!("queue {name:?}")))?;
        let label = QueueLabel { name, device: device.to_string() };
        let queue = Self::build(&options, device, &label).map_err(|error| error.on(&label))?;
        *queue.pipeline.host.on_drop.lock() = options.memory.take().map(|memory| memory.release);
        let layout = &queue.pipeline.host.segment.layout;
        log::emit!(Info, "{label}: created with {} slots of {} bytes", layout.capacity, layout.slots.stride);
        Ok(queue)
    }

    fn build(options: &Options<'_>, device: Device, label: &QueueLabel) -> Result<Self> {
        let namespace = flags::namespace();
        let lease = NameLease::new(label, options.shared.then_some(&namespace))?;
        let pipeline = Arc::new(Pipeline::new(options, device, label.clone())?);
        if let Some(file) = &pipeline.host.file {
            // Attached processes tell by this lock that the owner is alive.
            file.try_lock(0).map_err(|cause| Error::io("cannot lock its memory", &cause))?;
        }
        let publish = |file| {
            let monitor = PeerMonitor::new(pipeline.host.clone(), file, options.stall_timeout, options.kill_stalled)?;
            Publication::new(
                &SharedName { kind: "queue", namespace: &namespace, name: &label.name },
                &label.device,
                monitor,
            )
        };
        let publication = pipeline.host.file.clone().filter(|_| !options.unpublished).map(publish).transpose()?;
        lease.publish(&pipeline);
        let observer = Observer::new(QueueRef::Local(pipeline.clone()));
        Ok(Self {
            pipeline,
            observer,
            name: Mutex::new(Some((lease, publication))),
            is_unpublished: options.unpublished,
        })
    }

    /// The descriptor by which other processes open an unpublished queue.
    pub(crate) fn descriptor(&self) -> Result<RawFd> {
        let host = &self.pipeline.host;
        let descriptor = host.file.as_ref().filter(|_| self.is_unpublished).map(|file| file.as_fd().as_raw_fd());
        descriptor.ok_or_else(|| error!(State, "{} was not created with STOKER_QUEUE_UNPUBLISHED", host.segment.label))
    }

    /// Gives the queue's name, state and statistics, and resets it.
    pub fn observer(&self) -> &Observer {
        &self.observer
    }

    /// Closes the queue, wakes every waiter, and waits for copies to end and producers to be dropped.
    ///
    /// The consumer can still drain what was committed, and need not.
    pub(crate) fn shutdown(&self, timeout: Timeout) -> Result<()> {
        let segment = &self.pipeline.host.segment;
        self.pipeline.host.close();
        let mut backoff = Backoff::without_spinning();
        let mut waiter = Waiter::new(segment, self.pipeline.consumer_event_count(), &mut backoff, None, timeout);
        loop {
            let copies = self.pipeline.uploader().map_or(0, |uploader| uploader.copies_left());
            if copies == 0 && segment.producers() == 0 {
                return Ok(());
            }
            self.observer.check_interrupt()?;
            self.pipeline.poll_uploads_during_sleep(&mut waiter);
            if waiter.pause(|| Bottleneck::Producers) == Pause::Expired {
                return Err(self.shutdown_timed_out(copies));
            }
        }
    }

    fn shutdown_timed_out(&self, copies: usize) -> Error {
        let segment = &self.pipeline.host.segment;
        let open_endpoints = fmt::from_fn(|f| {
            let processes = [0].into_iter().chain(segment.attached_processes().map(|(process, _)| process));
            let mut open = processes
                .filter(|&process| segment.process_slots()[process as usize].producers.load(SeqCst) > 0)
                .take(8);
            open.try_for_each(|process| {
                write!(f, "; {} has not released its endpoint", self.pipeline.host.describe_producer(process))
            })
        });
        let (label, producers) = (&segment.label, segment.producers());
        error!(
            Timeout,
            "{label} is closed but not finished (open producers: {producers}, copies under way: {copies}){open_endpoints}"
        )
    }

    /// Closes the queue and frees its name, as dropping does. It also ends a `shutdown` that is waiting.
    pub(crate) fn close(&self) {
        let name = self.name.lock().take();
        if name.is_some() {
            self.pipeline.host.close();
            self.observer.interrupt();
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.close();
    }
}
