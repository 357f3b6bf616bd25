//! Evicting the plans of operators whose registration has been released, so that the host gets its callbacks back.

use std::sync::{Arc, Weak};

use super::state::Core;
use crate::sys::fork::PerProcess;
use crate::sys::lock::Mutex;

/// The channels that may have a plan for a registered operator.
static CHANNELS: PerProcess<Mutex<Vec<Weak<Core>>>> = PerProcess::new();

/// A channel calls this before it caches a plan for a registered operator.
pub(super) fn watch_registrations(core: &Arc<Core>) {
    let mut channels = CHANNELS.get().lock();
    channels.retain(|known| known.strong_count() != 0 && known.as_ptr() != Arc::as_ptr(core));
    channels.push(Arc::downgrade(core));
}

#[cold]
pub(super) fn evict_unregistered(core: &Core) {
    let plans = core.state.lock().plans.remove_unregistered();
    // The host's release callback may run here, without the lock.
    drop(plans);
}

/// Drops every channel's plans for types of operator that are not registered any more. An operator of such a type that
/// is applied again is planned again.
pub fn drop_unregistered_plans() {
    let channels = CHANNELS.get().lock().clone();
    channels.iter().filter_map(Weak::upgrade).for_each(|core| evict_unregistered(&core));
}
