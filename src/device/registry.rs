//! Finding a type of device by name, among the built-in ones and the plug-ins.

use super::kind::{CPU, DeviceKind, GPU};
use super::{DeviceName, plugin};
use crate::error::{Result, error};
use crate::flags;

fn known() -> impl Iterator<Item = &'static DeviceKind> {
    [&CPU, &GPU].into_iter().chain(plugin::loaded().into_iter().map(|plugin| &plugin.kind))
}

pub(super) fn find(name: &str) -> Result<&'static DeviceKind> {
    let look = || known().find(|kind| kind.name == name);
    if let Some(kind) = look() {
        return Ok(kind);
    }
    let failures = plugin::scan();
    look().ok_or_else(|| {
        error!(
            NotFound,
            "there is no type of device called {name:?}; did you mean {}, or is its plug-in missing from {:?}?{}",
            flags::nearest(name, known().map(|kind| kind.name)),
            plugin::plugin_folders(),
            failures.iter().map(|failure| format!(" Also, {failure}.")).collect::<String>(),
        )
    })
}

/// What `xpux` means: CUDA, else the first plug-in with an accelerator, else the CPU.
pub(super) fn best() -> &'static DeviceKind {
    if known().any(DeviceKind::was_started_by_a_parent) {
        return &CPU;
    }
    if GPU.is_accelerator() {
        return &GPU;
    }
    plugin::scan();
    plugin::loaded().into_iter().map(|plugin| &plugin.kind).find(|kind| kind.is_accelerator()).unwrap_or(&CPU)
}

/// How many devices have the type that a name gives. A type that is unknown or cannot start has none.
pub fn count(name: &DeviceName) -> usize {
    name.kind().map_or_else(|| Ok(best()), find).and_then(DeviceKind::devices).map_or(0, <[_]>::len)
}

/// Every type with its devices, or with why it has none, as JSON. Every driver is started.
pub fn describe() -> serde_json::Value {
    let failures: Vec<_> = plugin::scan().iter().map(ToString::to_string).collect();
    let plugins = plugin::loaded().into_iter().map(|plugin| plugin.kind.describe(Some(&plugin.path)));
    let types: Vec<_> = [&CPU, &GPU].map(|kind| kind.describe(None)).into_iter().chain(plugins).collect();
    serde_json::json!({
        "best": best().name,
        "types": types,
        "plugin_folders": plugin::plugin_folders().iter().map(|folder| folder.to_string_lossy()).collect::<Vec<_>>(),
        "plugin_failures": failures,
    })
}
