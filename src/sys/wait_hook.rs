//! A function that every blocking wait calls first. [`super::exit`] installs one once the process is exiting.

use once_cell::race::OnceRef;

static HOOK: OnceRef<'static, fn()> = OnceRef::new();

/// Installs the hook. Only the first call has an effect.
pub(super) fn install(hook: &'static fn()) {
    let _ = HOOK.set(hook);
}

/// Calls the hook, if there is one.
#[inline]
pub(super) fn run() {
    if let Some(hook) = HOOK.get() {
        hook();
    }
}
