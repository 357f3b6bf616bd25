//! What any thread may do with an owner or an endpoint, even while another is in a call on it.

use std::ffi::{CStr, CString};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::*};

use super::hub::Hub;
use super::segment::Segment;
use super::sharing::guest::Guest;
use super::statistics::{self, QueueState};
use super::transfer::Transfer;
use crate::error::{Error, Result, bail, error};

/// The way to a queue.
#[derive(Clone)]
pub(super) enum Link {
    /// It is this process's.
    Home(Arc<Hub>),
    Away(Arc<Guest>),
}

impl Link {
    #[inline(always)]
    pub(super) fn segment(&self) -> &Segment {
        match self {
            Self::Home(hub) => &hub.core.segment,
            Self::Away(guest) => &guest.segment,
        }
    }

    /// The uploads of a queue that is this process's, and on an accelerator.
    pub(super) fn transfer(&self) -> Option<&Transfer> {
        if let Self::Home(hub) = self { hub.transfer() } else { None }
    }
}

/// Reads a queue's state, and ends the waits of the owner or endpoint that it came from.
#[derive(Clone)]
pub struct Observer {
    pub(super) link: Link,
    own: Arc<Own>,
}

struct Own {
    interrupted: AtomicBool,
    name: CString,
    device: CString,
}

impl Observer {
    pub(super) fn new(link: Link) -> Self {
        let label = &link.segment().label;
        let [name, device] = [&label.name, &label.device].map(|text| CString::new(text.as_str()).unwrap_or_default());
        Self { link, own: Arc::new(Own { interrupted: false.into(), name, device }) }
    }

    /// The queue's name.
    pub fn name(&self) -> &str {
        &self.link.segment().label.name
    }

    /// The queue's device, with its number.
    pub fn device(&self) -> &str {
        &self.link.segment().label.device
    }

    /// The name and the device, as C reads them.
    pub(crate) fn c_names(&self) -> (&CStr, &CStr) {
        (&self.own.name, &self.own.device)
    }

    /// The queue's state now.
    pub fn state(&self) -> QueueState {
        if let Link::Away(guest) = &self.link {
            guest.close_if_orphaned();
        }
        QueueState::of(self.link.segment())
    }

    /// The queue's state and statistics.
    pub fn describe(&self) -> serde_json::Value {
        if let Some(transfer) = self.link.transfer() {
            transfer.count_uploads();
        }
        let mut description = statistics::describe(self.link.segment(), self.state());
        if let Link::Home(hub) = &self.link {
            description["staged"] = hub.transfer().is_some_and(|transfer| transfer.is_staged()).into();
            description["columns_on_host"] = hub.core.on_host.to_vec().into();
        }
        description
    }

    /// Discards every batch that has not been delivered, those being written too, and continues at `sequence`.
    pub fn reset(&self, sequence: u64) -> Result<()> {
        match &self.link {
            Link::Home(hub) => hub.reset(sequence),
            Link::Away(guest) => bail!(Unsupported, "{}: only its owner's process can reset it", guest.segment.label),
        }
    }

    /// Makes this and every later wait end with `Closed`.
    pub fn interrupt(&self) {
        self.own.interrupted.store(true, SeqCst);
        self.link.segment().wake_everyone();
    }

    pub(super) fn check_interrupt(&self) -> Result<()> {
        if self.own.interrupted.load(SeqCst) { Err(self.closed()) } else { Ok(()) }
    }

    #[cold]
    pub(super) fn closed(&self) -> Error {
        error!(Closed, "{} is closed", self.link.segment().label)
    }
}
