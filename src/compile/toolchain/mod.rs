//! Running each kind of compiler, and finding out what it read.

mod attempt;
mod external;
mod host;
mod in_process;

pub(super) use attempt::BuildAttempt;
pub(super) use host::installed;

use super::compiler::Toolchain;
use super::record::Build;
use crate::error::Result;

/// Compiles for the attempt's target, and records the build's inputs in the attempt's tracker.
pub(super) fn build(attempt: &mut BuildAttempt<'_>) -> Result<Build> {
    match &attempt.resolved.toolchain {
        Toolchain::Host { is_cpp_compiler, is_cpp_source } => host::build(attempt, *is_cpp_source && !is_cpp_compiler),
        Toolchain::External { .. } => external::build(attempt),
        Toolchain::Nvrtc => in_process::build_with_nvrtc(attempt),
        Toolchain::Driver { device, name, architecture } => {
            in_process::build_with_driver(attempt, device, name, architecture)
        }
    }
}
