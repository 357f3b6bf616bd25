//! Channels with a device finish their operators before the process exits.
//!
//! The worker calls compilers and drivers, which crash if `exit` destroys their statics under them.

use std::sync::{Arc, Once, Weak};

use super::channel::Core;
use crate::accelerator::PATIENCE_AT_EXIT;
use crate::device::Wait;
use crate::sys::fork::PerProcess;
use crate::sys::lock::Mutex;
use crate::sys::{exit, fault};

static CHANNELS: PerProcess<Mutex<Vec<Weak<Core>>>> = PerProcess::new();

extern "C" fn finish_operators() {
    let (channels, wait) = (CHANNELS.get().lock().clone(), Wait::new(PATIENCE_AT_EXIT));
    for core in channels.iter().filter_map(Weak::upgrade).filter(|_| !fault::skipped("eager.exit")) {
        let ticket = core.state.lock().backlog.submitted;
        let _ = core.wait_for(ticket, "its operators", &wait);
    }
}

/// Call once a channel has a site. Its accelerator's own handler then runs after this one.
pub(super) fn finish_before_exit(core: &Arc<Core>) {
    static AT_EXIT: Once = Once::new();
    AT_EXIT.call_once(|| exit::at_exit(finish_operators));
    exit::ahead_of_exit(finish_operators);
    let mut channels = CHANNELS.get().lock();
    channels.retain(|known| known.strong_count() != 0 && known.as_ptr() != Arc::as_ptr(core));
    channels.push(Arc::downgrade(core));
}
