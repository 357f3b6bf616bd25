//! The host's name, and random tokens that identify a process or a single event.

use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use super::fork::PerProcess;

struct Identity {
    host: String,
    seed: u64,
    tokens_issued: AtomicU64,
}

impl Default for Identity {
    fn default() -> Self {
        let (mut host, mut random) = ([0u8; 256], [0u8; 8]);
        // SAFETY: both buffers are writable for the lengths given.
        unsafe {
            libc::gethostname(host.as_mut_ptr().cast(), host.len() - 1);
            libc::getrandom(random.as_mut_ptr().cast(), random.len(), libc::GRND_NONBLOCK);
        }
        // The time and the pid keep the seed unique where a sandbox refuses `getrandom`.
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        Self {
            host: CStr::from_bytes_until_nul(&host).unwrap_or_default().to_string_lossy().into_owned(),
            seed: u64::from_ne_bytes(random) ^ time ^ u64::from(std::process::id()) << 40,
            tokens_issued: AtomicU64::new(0),
        }
    }
}

static IDENTITY: PerProcess<Identity> = PerProcess::new();

/// This machine's name.
pub fn host() -> &'static str {
    &IDENTITY.get().host
}

/// A random number that stays the same for the life of this process. A forked child has another.
pub fn process_token() -> u64 {
    IDENTITY.get().seed
}

/// A number that no other call is likely to return, in any process.
pub fn fresh_token() -> u64 {
    let identity = IDENTITY.get();
    xxhash_rust::xxh3::xxh3_64_with_seed(&identity.tokens_issued.fetch_add(1, Relaxed).to_ne_bytes(), identity.seed)
}
