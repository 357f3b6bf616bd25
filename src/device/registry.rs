//! The types of device that exist, each started on first use.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use super::backend::Driver;
use super::{Device, cpu, cuda};
use crate::error::{Result, bail, error};
use crate::log;
use crate::sys::fork::{self, PerProcess};
use crate::sys::lock::Mutex;

/// A type of device.
pub(super) struct Kind {
    pub(super) name: &'static str,
    pub(super) driver: &'static dyn Driver,
    /// One more than the fork epoch of the process that is starting the driver or has done so, else 0.
    claimed: AtomicU32,
    devices: PerProcess<Mutex<Option<&'static [Device]>>>,
}

pub(super) static CPU: Kind = Kind::new("cpu", &cpu::Cpu);
static GPU: Kind = Kind::new("gpu", &cuda::Cuda);

impl Kind {
    pub(super) const fn new(name: &'static str, driver: &'static dyn Driver) -> Self {
        Self { name, driver, claimed: AtomicU32::new(0), devices: PerProcess::new() }
    }

    /// Starts the driver if need be. A failure is not remembered, since the host may mend its cause.
    pub(super) fn devices(&'static self) -> Result<&'static [Device]> {
        let mut devices = self.devices.get().lock();
        if let Some(devices) = *devices {
            return Ok(devices);
        }
        let here = fork::epoch() + 1;
        if self.name != CPU.name && self.claimed.compare_exchange(0, here, SeqCst, SeqCst).is_err_and(|by| by != here) {
            bail!(
                Unavailable,
                "its driver was started before this process was forked, and cannot work in the child; \
                 use the CPU here, fork earlier, or start the process with exec"
            );
        }
        let backends = self.driver.start().inspect_err(|_| self.claimed.store(0, SeqCst))?;
        let started =
            &*Vec::leak((0..).zip(backends).map(|(index, backend)| Device::new(self, index, backend)).collect());
        *devices = Some(started);
        drop(devices);
        log::emit!(Debug, "found {} device(s) of type {}", started.len(), self.name);
        Ok(started)
    }

    fn is_accelerator(&'static self) -> bool {
        let first = || self.devices().ok()?.first()?.properties().ok();
        self.driver.detect() && first().is_some_and(|properties| !properties.emulated)
    }
}

pub(super) fn find(name: &str) -> Result<&'static Kind> {
    let found = [&CPU, &GPU].into_iter().find(|kind| kind.name == name);
    found.ok_or_else(|| error!(NotFound, "there is no type of device called {name:?}"))
}

/// What `xpux` means.
pub(super) fn best() -> &'static Kind {
    if GPU.is_accelerator() { &GPU } else { &CPU }
}
