//! A type of device, such as `gpu`, whose driver is started on first use.

use std::path::Path;
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use super::backend::Driver;
use super::{Device, cpu, cuda};
use crate::error::{Result, bail};
use crate::log;
use crate::sys::exit;
use crate::sys::fork::{self, PerProcess};
use crate::sys::lock::Mutex;

pub(super) struct DeviceKind {
    pub(super) name: &'static str,
    pub(super) driver: &'static dyn Driver,
    /// One more than the fork epoch of the process that is starting the driver or has done so, else 0.
    claimed: AtomicU32,
    devices: PerProcess<Mutex<Option<&'static [Device]>>>,
}

pub(super) static CPU: DeviceKind = DeviceKind::new("cpu", &cpu::Cpu);
pub(super) static GPU: DeviceKind = DeviceKind::new("gpu", &cuda::Cuda);

impl DeviceKind {
    pub(super) const fn new(name: &'static str, driver: &'static dyn Driver) -> Self {
        Self { name, driver, claimed: AtomicU32::new(0), devices: PerProcess::new() }
    }

    /// Starts the driver if need be. A failure is not remembered, since the host may mend its cause.
    pub(super) fn devices(&'static self) -> Result<&'static [Device]> {
        let mut devices = self.devices.get().lock();
        if let Some(devices) = *devices {
            return Ok(devices);
        }
        if self.was_started_by_a_parent() {
            bail!(
                Unavailable,
                "its driver was started before this process was forked, and cannot work in the child; \
                 use the CPU here, fork earlier, or start the process with exec"
            );
        }
        let backends = if ptr::eq(self, &CPU) {
            self.driver.start()?
        } else {
            self.claimed.store(fork::epoch() + 1, SeqCst);
            exit::while_loading(|| self.driver.start()).inspect_err(|_| self.claimed.store(0, SeqCst))?
        };
        let started =
            &*Vec::leak((0..).zip(backends).map(|(index, backend)| Device::new(self, index, backend)).collect());
        *devices = Some(started);
        drop(devices);
        log::emit!(Debug, "found {} device(s) of type {}", started.len(), self.name);
        Ok(started)
    }

    pub(super) fn was_started_by_a_parent(&self) -> bool {
        ![0, fork::epoch() + 1].contains(&self.claimed.load(SeqCst))
    }

    pub(super) fn is_accelerator(&'static self) -> bool {
        let first = || self.devices().ok()?.first()?.properties().ok();
        self.driver.detect() && first().is_some_and(|properties| !properties.emulated)
    }

    pub(super) fn describe(&'static self, plugin: Option<&Path>) -> serde_json::Value {
        let (devices, problem) = self.devices().map_or_else(|error| (&[][..], Some(error)), |devices| (devices, None));
        serde_json::json!({
            "type": self.name,
            "plugin": plugin.map(Path::to_string_lossy),
            "detected": self.driver.detect(),
            "devices": devices.iter().map(Device::describe).collect::<Vec<_>>(),
            "problem": problem.map(|problem| problem.to_string()),
        })
    }
}
