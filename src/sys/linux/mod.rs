//! The platform layer for Linux. [`crate::sys`] lists what it must provide.
//!
//! Calls go through rustix, with its `use-libc` feature, so that sanitizers, preloaded libraries and the tests' fault
//! sweeps can intercept them. The `libc` crate is used directly only where rustix does not do the same thing:
//!
//! | Calls | Why not rustix |
//! |---|---|
//! | pthreads, signals, `dlopen`, `atexit`, `fork`, `posix_spawn`, System V memory | It has none of them |
//! | `fcntl` for byte-range locks, OFD locks and `SIGIO`; `PIDFD_GET_INFO` | It has none of them |
//! | `open`, `memfd_create`, `syncfs`, `gettid`, `getrandom` | Its first call takes the loader's lock, in `dlsym` |
//! | `fchmod`, `eventfd`, `madvise`, `gethostname` | It bypasses the C function, so interposers would miss it |
//! | `poll` | It calls `ppoll`, whose timeout does not count the time for which the process is stopped |
//! | `SO_PEERCRED` | Its type cannot hold the pid 0 of a peer in another pid namespace |
//! | `mremap` | Version 1.1's `mremap_fixed` passes `MAP_FIXED` to the C library in place of `MREMAP_FIXED` |

pub mod barrier;
pub mod clock;
pub mod elf;
pub(super) mod errno;
pub(super) mod exit_handlers;
pub mod file;
pub mod fork;
pub mod fork_copy;
pub mod futex;
pub mod identity;
mod imports;
#[cfg(feature = "redis")]
pub mod listener;
pub mod loader;
mod loader_guard;
pub mod machine;
pub mod map;
pub mod memory;
pub mod memory_library;
pub(super) mod native_thread;
mod poll;
mod private_fd;
pub mod process;
pub mod scratch;
pub mod shared_file;
pub mod shared_range;
pub mod shared_words;
mod signal;
pub mod socket;
pub mod stderr;
#[cfg(feature = "redis")]
pub(super) mod stream_socket;
pub mod waker;

/// Has an `extern "C" fn()` run when the library is loaded.
///
/// A static link leaves out object files that nothing refers to, so use this in the module whose statics need it.
macro_rules! run_on_load {
    ($function:ident) => {
        #[used]
        #[unsafe(link_section = ".init_array")]
        static ON_LOAD: extern "C" fn() = $function;
    };
}

pub(super) use run_on_load;
