//! The interface to the operating system. No other module makes a system call, and nothing here logs.
//!
//! There are three layers, and callers name all of them as `sys::name`:
//!
//! 1. Portable modules that need no platform, such as [`Deadline`] and [`lock`].
//! 2. The platform, which is a folder such as `linux/`.
//! 3. Portable modules that are built on the platform, such as [`exit`] and [`net`].
//!
//! # What a platform provides
//!
//! A port is a folder with these modules, and with the public items that Linux's have.
//!
//! | Module | Provides | On Linux |
//! |---|---|---|
//! | [`barrier`] | A memory fence on every thread of the process | `membarrier` |
//! | [`clock`] | Monotonic time: exact, coarse, and in cheap ticks | `clock_gettime`, `rdtsc` |
//! | [`futex`] | Sleeping on a word, in one process or across several | `futex` |
//! | `native_thread` | Starting a detached thread; a thread's id and name | pthreads |
//! | [`fork`] | State that a forked child can use | `pthread_atfork` |
//! | `exit_handlers` | Running a function at exit, ahead of a driver's destructors | `atexit`, GOT patching |
//! | [`identity`] | The host's name, and unique tokens | `getrandom` |
//! | [`machine`], [`memory`] | The processor, the kernel, and how much memory is free | `/proc`, cgroups |
//! | [`map`] | Anonymous and shared mappings | `mmap` |
//! | [`shared_file`] | Shared memory with byte locks that end with their process | `memfd`, `fcntl` |
//! | [`shared_words`] | Counters that all users of the machine share | System V memory |
//! | [`shared_range`], [`fork_copy`] | Snapshots of shared and pinned memory for a forked child | `mmap`, `mremap` |
//! | [`file`](mod@file), [`scratch`] | Positioned I/O, locks, folders; private temporary folders | POSIX, `O_TMPFILE` |
//! | [`stderr`] | Writing to standard error without a lock | `write` |
//! | [`socket`], [`waker`] | Named local sockets that pass descriptors; waiting on them | `SCM_RIGHTS`, `eventfd` |
//! | `stream_socket`, `listener` | Non-blocking client and server sockets | `poll`, `epoll` |
//! | [`process`] | Starting, watching and killing processes | `posix_spawn`, pidfds |
//! | [`loader`], [`memory_library`] | Loading a shared library from a file or from bytes | `dlopen` |
//! | [`elf`] | Reading a library's dependencies without loading it | ELF's dynamic section |
//!
//! It also provides [`is_transient`], and `run_on_load!`, which runs a function when the library is loaded.
//!
//! Every implementation keeps three rules. It never raises a signal in the host. It takes no process-wide lock that a
//! `fork` could leave held. And it visits the same [`fault`] sites, since the tests name them.
//!
//! Code for one processor is in [`float_environment`], [`prefetch`], [`clock`], [`elf`] and `linux/imports.rs`.

#![allow(unsafe_code)]

// Portable, and independent of the platform.
mod deadline;
pub mod fallible;
pub mod fault;
pub mod float_environment;
pub mod lock;
pub mod prefetch;
mod wait_hook;

// The platform.
#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
compile_error!("Stoker has no `sys` implementation for this operating system; see src/sys/mod.rs");

// Portable, and built on the platform.
pub mod adaptive_lock;
pub mod atomic_file;
pub mod exit;
pub mod huge_pages;
mod interrupt;
#[cfg(feature = "redis")]
pub mod net;
pub mod thread;

pub use deadline::{Deadline, Timeout};
pub use interrupt::Interrupt;
#[cfg(feature = "redis")]
pub use linux::listener;
#[cfg(feature = "redis")]
use linux::stream_socket;
pub use linux::{
    barrier, clock, elf, errno::is_transient, file, fork, fork_copy, futex, identity, loader, machine, map, memory,
    memory_library, process, scratch, shared_file, shared_range, shared_words, socket, stderr, waker,
};
use linux::{exit_handlers, native_thread, run_on_load};
