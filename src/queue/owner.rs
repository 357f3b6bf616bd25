//! A queue's owner, which creates it, holds its name and shuts it down.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::hub::Hub;
use super::names::{self, Registration};
use super::observer::{Link, Observer};
use super::options::Options;
use super::segment::Label;
use super::sharing::rendezvous::{self, Name, Publication};
use super::sharing::warden::Warden;
use super::statistics::Blame;
use super::waiter::{Habit, Pause, Waiter};
use crate::device::Device;
use crate::error::{Error, Result, error};
use crate::flags;
use crate::log;
use crate::sys::Timeout;
use crate::sys::lock::Mutex;

/// Dropping the owner shuts the queue down and frees its name. Endpoints and held batches stay valid.
pub struct Queue {
    hub: Arc<Hub>,
    observer: Observer,
    name: Mutex<Option<(Registration, Option<Publication>)>>,
}

impl Queue {
    /// Makes a queue with all of its slots.
    pub fn create(mut options: Options<'_>) -> Result<Self> {
        log::report_flag_problems();
        let name = options.name.map_or_else(|| format!("queue-{:016x}", rendezvous::unique_number()), str::to_owned);
        names::check("queue", &name)?;
        let device = options.open_device().map_err(|error| error.on(format_args!("queue {name:?}")))?;
        let label = Label { name, device: device.to_string() };
        let queue = Self::build(&options, device, &label).map_err(|error| error.on(&label))?;
        *queue.hub.core.on_drop.lock() = options.memory.take().map(|memory| memory.release);
        let layout = &queue.hub.core.segment.layout;
        log::emit!(Info, "{label}: created with {} slots of {} bytes", layout.capacity, layout.slots.stride);
        Ok(queue)
    }

    fn build(options: &Options<'_>, device: Device, label: &Label) -> Result<Self> {
        let namespace = flags::namespace();
        let registration = Registration::new(label, options.shared.then_some(&namespace))?;
        let hub = Arc::new(Hub::new(options, device, label.clone())?);
        let publish = |file| {
            let warden = Warden::new(hub.core.clone(), file, options.stall_timeout, options.kill_stalled)?;
            Publication::new(&Name { kind: "queue", namespace: &namespace, name: &label.name }, &label.device, warden)
        };
        let publication = hub.core.file.clone().map(publish).transpose()?;
        registration.reveal(&hub);
        let observer = Observer::new(Link::Home(hub.clone()));
        Ok(Self { hub, observer, name: Mutex::new(Some((registration, publication))) })
    }

    /// Gives the queue's name, state and statistics, and resets it.
    pub fn observer(&self) -> &Observer {
        &self.observer
    }

    /// Closes the queue, wakes every waiter, and waits for copies to end and producers to be dropped.
    ///
    /// The consumer can still drain what was committed, and need not.
    pub fn shutdown(&self, timeout: Timeout) -> Result<()> {
        let segment = &self.hub.core.segment;
        self.hub.core.close();
        let mut habit = Habit::sleepy();
        let mut waiter = Waiter::new(segment, self.hub.bell(), &mut habit, None, timeout);
        loop {
            let copies = self.hub.transfer().map_or(0, |transfer| transfer.copies_left());
            if copies == 0 && segment.producers() == 0 {
                return Ok(());
            }
            self.observer.check_interrupt()?;
            self.hub.watch_uploads_for(&mut waiter);
            if waiter.pause(|| Blame::Producers) == Pause::Expired {
                return Err(self.stragglers(copies));
            }
        }
    }

    fn stragglers(&self, copies: usize) -> Error {
        let segment = &self.hub.core.segment;
        let whose = fmt::from_fn(|f| {
            let seats = [0].into_iter().chain(segment.guests().map(|(seat, _)| seat));
            let mut open = seats.filter(|&seat| segment.seats()[seat as usize].producers.load(SeqCst) > 0).take(8);
            open.try_for_each(|seat| write!(f, "; {} has not released its endpoint", self.hub.core.who(seat)))
        });
        let (label, producers) = (&segment.label, segment.producers());
        error!(
            Timeout,
            "{label} is closed but not finished (open producers: {producers}, copies under way: {copies}){whose}"
        )
    }

    /// Does now what dropping does, and ends a `shutdown` that is waiting.
    pub fn close(&self) {
        let name = self.name.lock().take();
        if name.is_some() {
            self.hub.core.close();
            self.observer.interrupt();
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.close();
    }
}
