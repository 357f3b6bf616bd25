//! Facts about the machine: its processor, memory, kernel and C library.

use std::ffi::CStr;
use std::fs;

/// The value after `name` and a colon, in one of the kernel's text files.
fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let (_, value) = text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name)?;
    Some(value.trim().to_owned())
}

fn memory(name: &str) -> Option<u64> {
    field("/proc/meminfo", name)?.strip_suffix(" kB")?.parse::<u64>().ok()?.checked_mul(1024)
}

/// The processor's product name, where the kernel knows it.
pub fn processor_name() -> Option<String> {
    field("/proc/cpuinfo", "model name")
}

/// The first processor's model, cache and features, without what differs from one moment or core to the next.
pub fn processor_model() -> &'static str {
    use std::io::{BufRead, BufReader};
    const FIELDS: [&str; 9] = [
        "vendor_id",
        "cpu family",
        "model",
        "model name",
        "cache size",
        "flags",
        "CPU implementer",
        "CPU part",
        "Features",
    ];
    static MODEL: once_cell::race::OnceBox<String> = once_cell::race::OnceBox::new();
    MODEL.get_or_init(|| {
        let lines = fs::File::open("/proc/cpuinfo")
            .into_iter()
            .flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
        let wanted = |line: &String| line.split_once(':').is_some_and(|(name, _)| FIELDS.contains(&name.trim()));
        let model = lines.take_while(|line| !line.is_empty()).filter(wanted).collect::<Vec<_>>().join("\n");
        // An unidentified processor is named after its host, so that it matches no other machine's.
        Box::new(if model.is_empty() { format!("that of {}", super::identity::host()) } else { model })
    })
}

/// How many processors this process may use, within its affinity and quota.
pub fn usable_processors() -> u32 {
    std::thread::available_parallelism().map_or(1, |count| count.get() as u32)
}

/// The machine's physical memory, in bytes.
pub fn total_memory() -> Option<u64> {
    memory("MemTotal")
}

/// Bytes that could be used without swapping.
pub fn available_memory() -> Option<u64> {
    memory("MemAvailable")
}

/// As `uname -r` gives it.
pub fn kernel_version() -> Option<String> {
    Some(fs::read_to_string("/proc/sys/kernel/osrelease").ok()?.trim().to_owned())
}

/// The C library's name and version. musl reports no version.
pub fn c_library() -> (&'static CStr, &'static CStr) {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call returns a static C string.
    return (c"glibc", unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) });
    #[cfg(not(target_env = "gnu"))]
    return (if cfg!(target_env = "musl") { c"musl" } else { c"unknown" }, c"");
}
