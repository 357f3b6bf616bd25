//! The callbacks of each registered type of operator, which the host can revoke for as long as any may run.

use std::sync::{Arc, Weak};

use super::arguments::timeout;
use super::gate::Gate;
use super::guard::guard;
use crate::abi::{stoker_release_fn, stoker_status};
use crate::device::Wait;
use crate::error::bail;
use crate::sys::fork::Inherited;

static ALL: Inherited<Vec<Weak<Callbacks>>> = Inherited::new(Vec::new());

pub(super) struct Callbacks {
    pub(super) release: stoker_release_fn,
    /// For the kernel and the shape rule.
    pub(super) gate: Gate,
    pub(super) release_gate: Gate,
}

impl Callbacks {
    pub(super) fn new(release: stoker_release_fn) -> Arc<Self> {
        let callbacks = Arc::new(Self { release, gate: Gate::default(), release_gate: Gate::default() });
        ALL.with(|all| {
            // Looking only when the list must grow keeps the cost of each registration constant.
            if all.len() == all.capacity() {
                all.retain(|known| known.strong_count() != 0);
            }
            all.push(Arc::downgrade(&callbacks));
        });
        callbacks
    }
}

/// As `stoker_op_revoke`, for every type whose definition had this `release` callback, even if no handle to it is left.
///
/// It is for a host that is unloading that function or ending its interpreter, so `release` is not called for those
/// types either. Types that are registered later are not affected.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_op_revoke_all(release: stoker_release_fn, timeout_ms: i64) -> stoker_status {
    guard(|| {
        let Some(release) = release else { bail!(Argument, "release is NULL") };
        let wait = Wait::new(timeout(timeout_ms)?);
        let all = ALL.with(|all| Vec::from_iter(all.iter().filter_map(Weak::upgrade)));
        let chosen = all.iter().filter(|known| known.release.is_some_and(|own| std::ptr::fn_addr_eq(own, release)));
        // One that is slow to end is no reason to leave the others open.
        let gates = chosen.flat_map(|callbacks| [&callbacks.gate, &callbacks.release_gate]);
        let poll = Wait::new(std::time::Duration::ZERO);
        let busy: Vec<_> = gates.filter(|gate| gate.close(&poll).is_err()).collect();
        busy.iter().try_for_each(|gate| gate.close(&wait))
    })
}
