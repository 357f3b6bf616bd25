//! Compiling: requests, modules and kernels.

use std::ffi::{c_char, c_void};

use super::{stoker_cache, stoker_handle};

/// Compiled code for one or more targets.
pub type stoker_module = stoker_handle;

/// A function of a module that was compiled for a device. It keeps its code loaded, even after the module's release.
pub type stoker_kernel = stoker_handle;

/// Never run a compiler. A cached build is checked against those of its input files that exist, and a miss is
/// `STOKER_E_NOT_FOUND`.
///
/// A request that several different builds would fit is a miss too. An absent source is identified by its path below
/// `root`.
pub const STOKER_COMPILE_PREBUILT: u64 = 1;
/// Fail with `STOKER_E_UNAVAILABLE` if the device is absent, even if targets are named.
pub const STOKER_COMPILE_HARDWARE_ONLY: u64 = 2;
/// Do not load the code until a symbol or kernel is looked up.
pub const STOKER_COMPILE_LOAD_LATER: u64 = 4;

/// A header that exists only in memory. This struct never grows.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct stoker_compile_header {
    /// As `#include` spells it: a relative path without `..`.
    pub name: *const c_char,
    /// Its contents.
    pub text: *const c_char,
}

/// What to compile, and how. Give either `path` or `source`; the rest is optional.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct stoker_compile_options {
    /// Set it to the size of the struct.
    pub struct_size: usize,
    /// A source file. A relative path starts from `root`.
    pub path: *const c_char,
    /// Source text.
    pub source: *const c_char,
    /// For the CPU: gcc, clang or a wrapper around one. NULL uses `CC`, else `cc`; for C++, `CXX`, else `CC`, else
    /// `c++`.
    pub compiler: *const c_char,
    /// The compiler's arguments, one in each string.
    pub args: *const *const c_char,
    /// How many `args` there are.
    pub arg_count: usize,
    /// The device to compile for. NULL is the CPU. A GPU uses NVRTC, and a plug-in's device the plug-in's compiler.
    pub device: *const c_char,
    /// The cache that stores the build. 0 is the default cache.
    pub cache: stoker_cache,
    /// A file name for `source`. On the CPU its extension gives the language, and the default is `source.c`.
    ///
    /// The CPU's compiler refuses a header, a `.cu` file or an unknown extension, unless `args` has `-x`.
    pub name: *const c_char,
    /// The folder that relative paths start from. NULL takes `STOKER_COMPILE_ROOT`, else the working directory.
    ///
    /// Relative paths in `args` start here too, and so does `#include "name"` in source text.
    pub root: *const c_char,
    /// In-memory headers, which are searched before any `-I` folder.
    ///
    /// Only a file beside the including file is found before these. An external command gets an `-I` for them, after
    /// `args`.
    pub headers: *const stoker_compile_header,
    /// How many `headers` there are.
    pub header_count: usize,
    /// For NVRTC: templates to instantiate, such as `"scale<float>"`. Each is then the name of a symbol.
    pub name_expressions: *const *const c_char,
    /// How many `name_expressions` there are.
    pub name_expression_count: usize,
    /// Targets, separated by commas, such as `"sm_80,sm_90"` or `"x86-64-v3"`. NULL is the device's own.
    pub target: *const c_char,
    /// The target to use if `target` is NULL and the device is absent.
    pub fallback_target: *const c_char,
    /// An external compiler and its arguments, in which `{source}`, `{output}`, `{target}`, `{targets}` and
    /// `{depfile}` are replaced. `args` follow them.
    ///
    /// `-MMD` is run as `-MD`. Header folders are learnt from `-I` and its relatives, `-Wp,`, `-Xcompiler`, response
    /// files, `CPATH` and its relatives in `environment`, and the text of a wrapper script. If the command is not a
    /// script and has no `{depfile}`, a header in a folder that it finds by itself can hide the one that Stoker tracks.
    /// A hit checks the programs and files that `command` and `version_command` name. The output is loaded only if a
    /// symbol is asked for.
    pub command: *const *const c_char,
    /// How many strings `command` has.
    pub command_count: usize,
    /// A command that prints the version of `command`. It runs before each build, and never on a cache hit.
    pub version_command: *const *const c_char,
    /// How many strings `version_command` has.
    pub version_command_count: usize,
    /// Environment variables that affect the compiler: `NAME=VALUE` sets one, and `NAME` passes on this process's
    /// value. A `command` gets only these, `PATH` and `TMPDIR`.
    pub environment: *const *const c_char,
    /// How many variables `environment` has.
    pub environment_count: usize,
    /// A compiler that runs for longer is killed. 0 takes `STOKER_COMPILE_LIMIT_MS`; `STOKER_FOREVER` is no limit.
    pub limit_ms: i64,
    /// `STOKER_COMPILE_*`.
    pub flags: u64,
}

/// The launch dimensions of a kernel. An extent of 0 counts as 1.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct stoker_grid {
    /// Set it to the size of the struct.
    pub struct_size: usize,
    /// Blocks along each axis.
    pub blocks: [u32; 3],
    /// Threads in a block along each axis.
    pub threads: [u32; 3],
    /// The dynamic shared memory of each block, in bytes.
    pub shared_bytes: usize,
}

/// One argument of a kernel: `{&value, sizeof value}`, or `{address, 0}` for device memory. This struct never grows.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct stoker_kernel_argument {
    /// The value's bytes, or the device address itself.
    pub data: *const c_void,
    /// In bytes, or 0 for a device address.
    pub size: usize,
}
