//! The callbacks of each registered operator type, which the host can revoke for as long as any of them may run.

use std::sync::{Arc, Weak};

use super::active_calls::ActiveCalls;
use super::arguments::timeout;
use super::boundary::boundary;
use crate::abi::{stoker_release_fn, stoker_status};
use crate::device::Wait;
use crate::error::bail;
use crate::sys::fork::Inherited;

static ALL: Inherited<Vec<Weak<Callbacks>>> = Inherited::new(Vec::new());

pub(super) struct Callbacks {
    pub(super) release: stoker_release_fn,
    /// Calls of the kernel and of the shape rule.
    pub(super) calls: ActiveCalls,
    pub(super) release_calls: ActiveCalls,
}

impl Callbacks {
    pub(super) fn new(release: stoker_release_fn) -> Arc<Self> {
        let callbacks =
            Arc::new(Self { release, calls: ActiveCalls::default(), release_calls: ActiveCalls::default() });
        ALL.with(|all| {
            // Pruning only when the list is full keeps registration amortised O(1).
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
/// Call it before unloading that function or shutting down the language runtime that it needs. `release` is then not
/// called for those types either. Types that are registered later are not affected.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_op_revoke_all(release: stoker_release_fn, timeout_ms: i64) -> stoker_status {
    boundary(|| {
        let Some(release) = release else { bail!(Argument, "release is NULL") };
        let wait = Wait::new(timeout(timeout_ms)?);
        let all = ALL.with(|all| Vec::from_iter(all.iter().filter_map(Weak::upgrade)));
        let chosen = all.iter().filter(|known| known.release.is_some_and(|own| std::ptr::fn_addr_eq(own, release)));
        // Revoke them all before waiting for any, so that a timeout leaves none enabled.
        let counts = chosen.flat_map(|callbacks| [&callbacks.calls, &callbacks.release_calls]);
        let poll = Wait::new(std::time::Duration::ZERO);
        let busy: Vec<_> = counts.filter(|calls| calls.revoke(&poll).is_err()).collect();
        busy.iter().try_for_each(|calls| calls.revoke(&wait))
    })
}
