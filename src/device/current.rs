//! Each thread's current devices and streams.

use std::cell::RefCell;

use super::{Device, Stream};
use crate::error::{Result, error};

#[derive(Default)]
struct ThreadCurrent {
    /// At most one of each type.
    devices: Vec<Device>,
    /// At most one for each device. Those from before a fork belong to no device that the child can name.
    streams: Vec<Stream>,
}

thread_local! {
    static CURRENT: RefCell<ThreadCurrent> = RefCell::default();
}

fn with<R>(change: impl FnOnce(&mut ThreadCurrent) -> R) -> Result<R> {
    let changed = CURRENT.try_with(|current| change(&mut current.borrow_mut()));
    changed.map_err(|_| error!(State, "a thread that is exiting has no current device or stream"))
}

/// The number that this thread has chosen for a type.
pub(super) fn index_of(kind: &str) -> Option<u32> {
    with(|current| current.devices.iter().find(|device| device.kind() == kind).map(Device::index)).ok()?
}

/// Undoes [`Device::make_current`] for a type.
pub fn forget_current(kind: &str) -> Result<()> {
    with(|current| current.devices.retain(|device| device.kind() != kind))
}

impl Device {
    /// Makes this what its bare type means on this thread. The driver's own current device is left alone.
    pub fn make_current(&self) -> Result<()> {
        forget_current(self.kind())?;
        with(|current| current.devices.push(self.clone()))
    }

    /// This thread's stream on the device, which is created if none was chosen.
    pub fn current_stream(&self) -> Result<Stream> {
        match with(|current| current.streams.iter().find(|stream| stream.device() == self).cloned())? {
            Some(stream) => Ok(stream),
            None => self.create_stream().and_then(|stream| stream.make_current().map(|()| stream)),
        }
    }
}

impl Stream {
    /// Makes this the thread's stream on its device, until another is or the thread ends.
    pub fn make_current(&self) -> Result<()> {
        with(|current| {
            current.streams.retain(|stream| stream.device() != self.device());
            current.streams.push(self.clone());
        })
    }
}
