//! Dropping the plans of operators whose registration has been released, so that the host gets its callbacks back.

use std::sync::{Arc, Weak};

use super::channel::Core;
use crate::sys::fork::PerProcess;
use crate::sys::lock::Mutex;

/// The channels that may have a plan for a registered operator.
static CHANNELS: PerProcess<Mutex<Vec<Weak<Core>>>> = PerProcess::new();

impl Core {
    /// Call before it keeps a plan for a registered operator.
    pub(super) fn watch_registrations(self: &Arc<Self>) {
        let mut channels = CHANNELS.get().lock();
        channels.retain(|known| known.strong_count() != 0 && known.as_ptr() != Arc::as_ptr(self));
        channels.push(Arc::downgrade(self));
    }

    #[cold]
    pub(super) fn drop_unregistered_plans(&self) {
        let plans = self.state.lock().memo.remove_unregistered();
        // The host's release callback may run here, without the lock.
        drop(plans);
    }
}

/// Drops every channel's plans for types of operator that are not registered any more. One that is applied again is
/// planned again.
pub fn drop_unregistered_plans() {
    let channels = CHANNELS.get().lock().clone();
    channels.iter().filter_map(Weak::upgrade).for_each(|core| core.drop_unregistered_plans());
}
