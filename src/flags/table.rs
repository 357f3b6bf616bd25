//! Every setting of the library. `docs/reference/flags.md` is generated from this table.

use super::{Address, CacheSpec, Flag, Folders, LogFilter, OperatorTypes, Secret};

macro_rules! flags {
    ($(#[doc = $help:literal] $(#[doc = $more:literal])* $name:ident: $type:ty = $default:literal $(in $group:ident)?;)*) => {
        $(
            #[doc = $help]
            $(#[doc = $more])*
            pub static $name: Flag<$type> = Flag::new(
                concat!("STOKER_", stringify!($name)),
                concat!($help $(, $more)*),
                $default,
                flags!(@group $($group)?),
            );
        )*

        pub(super) static ALL: &[&super::Definition] = &[$(&$name.definition),*];
    };
    (@group) => { None };
    (@group $group:ident) => { Some(&$group.definition) };
}

flags! {
    /// Which messages are logged: `debug`, `info`, `warn`, `error` or `off`, or env_logger's list of
    /// `target=level`, such as `warn,stoker::queue=debug`.
    LOG: LogFilter = "warn";

    /// The tiers of a cache that is opened without a spec, nearest first. `default` is the folder `stoker` in
    /// `$XDG_CACHE_HOME` or `~/.cache`.
    CACHE: CacheSpec = "memory;default";

    /// Keeps the shared queues, counters and groups of one job apart from those of the user's other jobs. If it is
    /// empty, the Slurm job (`SLURM_JOB_ID`) is used.
    NAMESPACE: String = "";

    /// The default server for groups: `HOST:PORT` of an embedded server, or a Redis URL. If it is empty, rank 0 starts
    /// a server at `MASTER_ADDR`.
    GROUP_SERVER: Address = "";

    /// The port of the server that rank 0 starts at `MASTER_ADDR`. 0 is `MASTER_PORT` plus 314.
    GROUP_PORT: u64 = "0";

    /// The password of an embedded group server, for both the server and its members. It is required unless the server
    /// listens only on loopback.
    GROUP_TOKEN: Secret = "";

    /// Folders of device plug-ins, separated by colons, in place of `stoker/devices` beside the library.
    DEVICE_PATH: Folders = "";

    /// Folders, separated by colons, that are searched first for CUDA's libraries and for what plug-ins need.
    LIBRARY_PATH: Folders = "";

    /// The folder that a compile request's relative paths start from, in place of the working directory.
    COMPILE_ROOT: String = "";

    /// Never run a compiler. A request checks the inputs that are present against the cache, and a miss is an error.
    COMPILE_PREBUILT: bool = "false";

    /// The most compilers that run at once among this user's processes on the machine, for each value of
    /// `STOKER_NAMESPACE`. 0 is the number of processors, and at least 4.
    COMPILE_JOBS: u64 = "0";

    /// A compiler that runs for more milliseconds than this is killed, unless its request says otherwise. 0 is no limit.
    COMPILE_LIMIT_MS: u64 = "1800000";

    /// Applying an operator waits until it has run, and returns its error.
    EAGER_SYNC: bool = "false";

    /// Chains of elementwise operators run as one pass. Results are the same to the bit either way.
    EAGER_FUSE: bool = "true";

    /// Anomaly detection: an operator fails if one of its inputs is modified, or if it makes NaN or infinity where its
    /// inputs had none. It reads every tensor on the host, so it is slow.
    EAGER_CHECK: bool = "false";

    /// An operator that a device cannot run is an error, instead of falling back to the CPU.
    EAGER_STRICT: bool = "false";

    /// How many threads share a large kernel on the CPU. 0 is the number of processors that the process may use.
    EAGER_THREADS: u64 = "0";

    /// Delays returning dead tensors to the pool until they total this many bytes, or until a sync. 0 frees each at
    /// once.
    EAGER_FREE_BYTES: u64 = "0";

    /// Profiles the process, and saves the trace in this file at exit. It is read at the first span. `%p` stands for
    /// the process id, `%r` for the rank and `%h` for the host name.
    PROFILE: String = "";

    /// The most memory that a profile's recording takes, from 65536 to 2147483648 bytes. Later events are dropped.
    PROFILE_BYTES: u64 = "67108864";

    /// Sets `STOKER_DECOMPOSE_FORWARD` and `STOKER_DECOMPOSE_BACKWARD` at once.
    DECOMPOSE_ALL: bool = "false";

    /// Applying a composite operator runs its decomposition into primitives, and not its direct kernel.
    DECOMPOSE_FORWARD: bool = "false" in DECOMPOSE_ALL;

    /// `stoker_op_backward_graph` differentiates an operator's decomposition, instead of using the operator's own
    /// gradient rule.
    DECOMPOSE_BACKWARD: bool = "false" in DECOMPOSE_ALL;

    /// Tapes differentiate an operator's decomposition, instead of using the operator's own gradient rule.
    DECOMPOSE_EAGER: bool = "false";

    /// Operators, separated by commas, that keep their direct kernels. A new list replaces the old one.
    DECOMPOSE_FORWARD_BLACKLIST: OperatorTypes = "";

    /// Operators, separated by commas, that keep their own gradient rules. A new list replaces the old one.
    DECOMPOSE_BACKWARD_BLACKLIST: OperatorTypes = "";

    /// Sets the three queue speed-ups below at once.
    QUEUE_SPEEDUPS_ALL: bool = "true";

    /// A thread that waits on a queue spins for some microseconds before it sleeps.
    QUEUE_SPIN: bool = "true" in QUEUE_SPEEDUPS_ALL;

    /// Large unshared queues ask the kernel for huge pages.
    QUEUE_HUGE_PAGES: bool = "true" in QUEUE_SPEEDUPS_ALL;

    /// A large push copies with stores that bypass the processor's caches.
    QUEUE_STREAMING_STORES: bool = "true" in QUEUE_SPEEDUPS_ALL;
}

/// Variables that start with `STOKER_` and are not flags: the fault hooks' plan, the tests' own settings, and a worker's mark.
pub(super) const NOT_FLAGS: &[&str] = &["STOKER_FAULT", "STOKER_REGENERATE", "STOKER_TEST_", "STOKER_WORKER_CHANNEL"];
