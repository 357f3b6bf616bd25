//! What the machine is: its processor, memory, kernel and C library.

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

/// How many processors this process may use, within its affinity and quota.
pub fn usable_processors() -> u32 {
    std::thread::available_parallelism().map_or(1, |count| count.get() as u32)
}

/// In bytes.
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

/// The C library's kind, and its version where it tells: musl does not.
pub fn c_library() -> (&'static CStr, &'static CStr) {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions, and its text is static.
    return (c"glibc", unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) });
    #[cfg(not(target_env = "gnu"))]
    return (if cfg!(target_env = "musl") { c"musl" } else { c"unknown" }, c"");
}
