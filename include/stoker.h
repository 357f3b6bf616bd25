/* The C interface of Stoker. `make generate` writes this file from the doc comments in src/abi and src/ffi.
 *
 * - A status of 0 is success, a positive one is an ordinary outcome, and a negative one is an error. Errors and
 *   timeouts leave a message in stoker_last_error(). Outputs are written only on STOKER_OK.
 * - Every object is a handle. The caller owns each handle that a call returns, and frees it with stoker_release(). Any
 *   thread may use a handle unless its comment says otherwise.
 * - The library owns the memory that it returns. Most such calls also return a `hold`: a handle that keeps that memory
 *   valid until the caller releases it.
 * - If a struct starts with struct_size, zero it and set that field to its sizeof, even for an output. Zero in any
 *   other field selects the default. A struct from an older header is accepted; its size is always a multiple of 8.
 * - Unknown flag bits are errors.
 * - Text is UTF-8. A call keeps no pointer to its inputs unless its comment says so. (NULL, 0) is empty data.
 * - docs/limits.md lists the limits on sizes and counts, such as 128 KiB for a name or path.
 * - A timeout_ms of 0 polls, and STOKER_FOREVER waits without a deadline. A call that timed out can be repeated.
 * - Callbacks run with none of the library's locks held and may call the library. They must not throw or longjmp.
 * - A STOKER_ name that is not defined here, such as STOKER_CACHE, is a flag: see stoker_flag_set().
 * - Later versions 1.x only add to this file.
 */

#ifndef STOKER_H
#define STOKER_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ==== Statuses, handles and arrays ================================================================================ */

/** Zero is success, a positive number is an ordinary outcome, and a negative one is an error. */
typedef int32_t stoker_status;

/** Refers to one object of the library, until it is passed to `stoker_release`. 0 is never a valid handle. */
typedef uint64_t stoker_handle;

/** The call succeeded, and wrote its outputs. */
#define STOKER_OK 0
/** Nothing is stored under the key. */
#define STOKER_MISS 1
/** The deadline passed, and the call can be repeated. Nothing was changed, unless the call says otherwise. */
#define STOKER_TIMEOUT 2
/** From `stoker_queue_front`: the previous batch was the last of its epoch. */
#define STOKER_END 3
/** The object was shut down, or its handle was released during the wait. */
#define STOKER_CLOSED 4

/** An argument is invalid. */
#define STOKER_E_ARGUMENT (-1)
/** A handle is zero, was never issued, has been released, or refers to another kind of object. */
#define STOKER_E_HANDLE (-2)
/** The name or role is already taken. */
#define STOKER_E_EXISTS (-3)
/** Nothing has that name. */
#define STOKER_E_NOT_FOUND (-4)
/** The call is not allowed in the object's present state. */
#define STOKER_E_STATE (-5)
/** A size or count is above a limit. */
#define STOKER_E_LIMIT (-6)
/** There is not enough host or device memory. */
#define STOKER_E_MEMORY (-7)
/** A file, socket or other call to the operating system failed. */
#define STOKER_E_IO (-8)
/** A device or its driver reported a failure. */
#define STOKER_E_DEVICE (-9)
/** A driver, library or service that the call needs is missing or cannot start. */
#define STOKER_E_UNAVAILABLE (-10)
/** This build, version or device cannot do what was asked. */
#define STOKER_E_UNSUPPORTED (-11)
/** A compiler failed. */
#define STOKER_E_COMPILE (-12)
/** Another thread or process that the call depends on failed or died. */
#define STOKER_E_PEER (-13)
/** The handle was inherited through `fork` and cannot be used in the child. */
#define STOKER_E_FORKED (-14)
/** A bug in Stoker. */
#define STOKER_E_INTERNAL (-15)

/** As a `timeout_ms`: wait without a deadline. 0 polls. */
#define STOKER_FOREVER (-1)

/** The header's major version, which is also the number in the library's SONAME. */
#define STOKER_VERSION_MAJOR 1
/** The header's minor version. Later minor versions only add to the interface. */
#define STOKER_VERSION_MINOR 0
/** The header's patch version. */
#define STOKER_VERSION_PATCH 0
/** The header's version, in the form that `stoker_version` returns. */
#define STOKER_VERSION (((STOKER_VERSION_MAJOR * 10000) + (STOKER_VERSION_MINOR * 100)) + STOKER_VERSION_PATCH)

/** The most dimensions that an array or a tensor has. */
#define STOKER_MAX_RANK 16

/**
 * A dense row-major array, or plain bytes when `dtype` is 0. It owns neither its data nor its shape. This struct never
 * grows.
 */
typedef struct stoker_array {
  /** The first byte. May be NULL when `size` is 0. */
  void *data;
  /** The size of `data` in bytes. */
  size_t size;
  /** `rank` extents. A shape that the library returns lives as long as its data. */
  const int64_t *shape;
  /** The number of dimensions: 0 for a scalar, and for plain bytes. */
  uint32_t rank;
  /** One of `STOKER_DTYPE_*`. */
  uint32_t dtype;
} stoker_array;

/**
 * Tells the host that the library no longer uses something that the host lent it, which the host may now free.
 *
 * It is called exactly once if the call that it was passed to succeeded, and never otherwise. It may run on any
 * thread.
 */
typedef void (*stoker_release_fn)(void *user);

/** Returns the library's version as `major * 10000 + minor * 100 + patch`. Compare it with `STOKER_VERSION`. */
uint32_t stoker_version(void);

/** Returns the name of a status's constant, such as `"STOKER_TIMEOUT"`. The string is static and never NULL. */
const char *stoker_status_name(stoker_status status);

/**
 * Returns the message of this thread's latest error or timeout, or `""`.
 *
 * The library owns the string, which is valid until this thread's next error or timeout.
 */
const char *stoker_last_error(void);

/**
 * Releases a handle of any kind. Handles can be released on any thread and in any order.
 *
 * A call that is waiting on the handle returns `STOKER_CLOSED`. Objects that were created from it stay valid.
 */
stoker_status stoker_release(stoker_handle handle);

/**
 * Returns any object's state and statistics as a JSON object, whose `"kind"` says what the object is.
 *
 * The text is valid until the caller releases `hold`. Later versions add members and remove none.
 */
stoker_status stoker_describe(stoker_handle handle, const char **json, stoker_handle *hold);

/* ==== Element types =============================================================================================== */

/** Plain bytes, with no element type or shape. */
#define STOKER_DTYPE_BYTES 0
/** IEEE single precision. */
#define STOKER_DTYPE_FLOAT32 1
/** Unsigned 8-bit integer. */
#define STOKER_DTYPE_UINT8 2
/** Signed 8-bit integer. */
#define STOKER_DTYPE_INT8 3
/** Unsigned 16-bit integer. */
#define STOKER_DTYPE_UINT16 4
/** Signed 16-bit integer. */
#define STOKER_DTYPE_INT16 5
/** Signed 32-bit integer. */
#define STOKER_DTYPE_INT32 6
/** Signed 64-bit integer. */
#define STOKER_DTYPE_INT64 7
/** One byte, 0 or 1. */
#define STOKER_DTYPE_BOOL 9
/** IEEE half precision. */
#define STOKER_DTYPE_FLOAT16 10
/** IEEE double precision. */
#define STOKER_DTYPE_FLOAT64 11
/** Unsigned 32-bit integer. */
#define STOKER_DTYPE_UINT32 12
/** Unsigned 64-bit integer. */
#define STOKER_DTYPE_UINT64 13
/** Two `FLOAT32`, real part first. */
#define STOKER_DTYPE_COMPLEX64 14
/** Two `FLOAT64`, real part first. */
#define STOKER_DTYPE_COMPLEX128 15
/** The upper half of a `FLOAT32`. */
#define STOKER_DTYPE_BFLOAT16 16
/** 8-bit float with 4 exponent bits and no infinities. */
#define STOKER_DTYPE_FLOAT8_E4M3FN 17
/** 8-bit float with 4 exponent bits, no infinities and no negative zero. */
#define STOKER_DTYPE_FLOAT8_E4M3FNUZ 18
/** 8-bit float with 5 exponent bits. */
#define STOKER_DTYPE_FLOAT8_E5M2 19
/** 8-bit float with 5 exponent bits, no infinities and no negative zero. */
#define STOKER_DTYPE_FLOAT8_E5M2FNUZ 20

/** The number of bytes that `stoker_dtype_serialize` writes. */
#define STOKER_SERIALIZED_DTYPE_SIZE 16

/** Makes an integer dtype a quantised one, whose elements stand for `(stored - zero_point) * scale`. */
typedef struct stoker_quantization {
  /** `sizeof(stoker_quantization)`. */
  size_t struct_size;
  /** Finite and above zero, or 0 if the type is not quantised. */
  float scale;
  /** Within the range of the stored type. */
  int32_t zero_point;
} stoker_quantization;

/** Returns the size of one element of `dtype`, in bytes. */
stoker_status stoker_dtype_size(uint32_t dtype, size_t *size);

/** Returns the name of `dtype`, such as `"float32"`, as a static string. */
stoker_status stoker_dtype_name(uint32_t dtype, const char **name);

/** Looks up a dtype by a name such as `"float32"` or `"f32"`, in any letter case. */
stoker_status stoker_dtype_parse(const char *name, uint32_t *dtype);

/**
 * Returns the dtype that an operator computes in when its inputs have dtypes `a` and `b`.
 *
 * Fails with `STOKER_E_ARGUMENT` where there is none, as for `uint64` with a signed integer.
 */
stoker_status stoker_dtype_promote(uint32_t a, uint32_t b, uint32_t *dtype);

/**
 * Writes a type as `STOKER_SERIALIZED_DTYPE_SIZE` bytes that mean the same on every machine.
 *
 * `quantization` is NULL for a type that is not quantised. `size` is the capacity of `bytes`.
 */
stoker_status stoker_dtype_serialize(uint32_t dtype,
                                     const stoker_quantization *quantization,
                                     void *bytes,
                                     size_t size);

/** Reads what `stoker_dtype_serialize` wrote. `quantization` may be NULL only if the type is not quantised. */
stoker_status stoker_dtype_deserialize(const void *bytes,
                                       size_t size,
                                       uint32_t *dtype,
                                       stoker_quantization *quantization);

/* ==== The log ===================================================================================================== */

/** What the library is doing, step by step. */
#define STOKER_LOG_DEBUG 0
/** Events worth a line in a job's log. */
#define STOKER_LOG_INFO 1
/** Something went wrong, but the work continues. This is the default level. */
#define STOKER_LOG_WARN 2
/** Something failed. */
#define STOKER_LOG_ERROR 3
/** As a level to set: no messages at all. */
#define STOKER_LOG_OFF 4

/** One message. It and its strings, which are never NULL, are valid only during the handler's call. */
typedef struct stoker_log_record {
  /** The size of this struct in the library, which may be newer than this header. */
  size_t struct_size;
  /** `STOKER_LOG_DEBUG` to `STOKER_LOG_ERROR`. */
  int32_t level;
  /** The line in `file`, or 0. */
  uint32_t line;
  /** UTF-8 text, without a final newline. */
  const char *message;
  /** The module that logged it, such as `stoker::queue`. */
  const char *target;
  /** The source file, or an empty string. */
  const char *file;
  /** The id of the thread that logged it, as `gettid` returns it. */
  uint64_t thread;
} stoker_log_record;

/** Receives the log's messages, one at a time. It may call the library. */
typedef void (*stoker_log_fn)(void *user, const stoker_log_record *record);

/**
 * Sends log messages to `handler`, or with NULL to standard error. `handler` and `user` must stay valid until another
 * handler is set.
 *
 * The handler is called for one message at a time, on any thread, the library's included. This call waits for a
 * running call of the old handler, which is never called again, so its data can then be freed. The caller must
 * therefore hold no lock that the old handler takes. Called from within the handler, it does not wait.
 *
 * Any call may log, on the caller's thread. If the handler takes a lock that callers of the library may hold, use
 * `stoker_log_set_polling`.
 *
 * What the handler itself logs is delivered after it returns, and a handler that keeps answering its own messages is
 * cut off after three replies. A thread waits at most 200 ms for another thread's call of the handler, and then leaves
 * its message in a backlog of 16,384. Messages beyond that are dropped, and a warning gives their number.
 */
stoker_status stoker_log_set_handler(stoker_log_fn handler, void *user);

/**
 * Logs messages of `level` and above from every target, overriding `STOKER_LOG`. `previous` receives the old level,
 * and may be NULL.
 */
stoker_status stoker_log_set_level(int32_t level, int32_t *previous);

/**
 * Buffers messages until `stoker_log_poll`, for hosts whose handler can run only on certain threads.
 *
 * Up to `capacity` messages are kept, in order; later ones are dropped and counted. A `capacity` of 0 delivers the
 * buffered messages and turns buffering off.
 *
 * A forked child inherits polling, so it must poll too, or end it.
 */
stoker_status stoker_log_set_polling(size_t capacity);

/**
 * Calls the handler on this thread for each buffered message. Never blocks.
 *
 * `delivered` receives their number, and `dropped` the number lost since the last poll. Either may be NULL.
 */
stoker_status stoker_log_poll(uint64_t *delivered, uint64_t *dropped);

/**
 * Writes the host's own message to the log. A NULL `target` is `"host"`; `file` may be NULL and `line` 0.
 *
 * Bytes that are not UTF-8 are replaced.
 */
stoker_status stoker_log_write(int32_t level, const char *target, const char *file, uint32_t line, const char *message);

/* ==== Flags ======================================================================================================= */

/** The flag is not set, and has its default value. */
#define STOKER_FLAG_FROM_DEFAULT 0
/** The value is that of the flag's environment variable, or of its group's. */
#define STOKER_FLAG_FROM_ENVIRONMENT 1
/** The value was set by `stoker_flag_set`, on the flag or on its group. */
#define STOKER_FLAG_FROM_CALL 2

/**
 * Sets a flag, overriding the environment. A NULL `value` removes the override.
 *
 * `name` is the environment variable's name, in any letter case and with or without `STOKER_`. An unknown name gives
 * `STOKER_E_NOT_FOUND` and a bad value `STOKER_E_ARGUMENT`; the message suggests the nearest match. Existing objects
 * keep the values that they were created with, except channels, which use the new ones.
 *
 * A call with a group's name replaces earlier calls on its members.
 */
stoker_status stoker_flag_set(const char *name, const char *value);

/**
 * Reads a flag as text, which is valid until the caller releases `hold`. Booleans read `"true"` or `"false"`.
 *
 * `source` receives one of `STOKER_FLAG_FROM_*`, and may be NULL.
 */
stoker_status stoker_flag_get(const char *name, const char **value, uint32_t *source, stoker_handle *hold);

/**
 * Lists every flag as a JSON array, which is valid until the caller releases `hold`.
 *
 * Each item has `name`, `type`, `value` (without passwords), `source`, `through`, `default`, `group` and `help`.
 * `through` names the flag that was set: this one, or its group.
 */
stoker_status stoker_flag_list(const char **json, stoker_handle *hold);

/* ==== The platform ================================================================================================ */

/** x86-64's AVX. */
#define STOKER_CPU_AVX 1
/** x86-64's AVX2. */
#define STOKER_CPU_AVX2 2
/** x86-64's fused multiply-add. */
#define STOKER_CPU_FMA 4
/** The foundation of x86-64's AVX-512. */
#define STOKER_CPU_AVX512F 8
/** AArch64's NEON. */
#define STOKER_CPU_NEON 16

/** The machine and this build of the library. Its strings are static, and never NULL. */
typedef struct stoker_platform {
  /** Set it to the size of the struct. */
  size_t struct_size;
  /** The `STOKER_CPU_*` that the processor has and the operating system has enabled. */
  uint64_t cpu_features;
  /** The `STOKER_CPU_*` that this build requires. It uses others only if it detects them at run time. */
  uint64_t build_cpu_features;
  /** `"glibc"` or `"musl"`. */
  const char *libc;
  /** Such as `"2.36"`. It is `""` on musl, which does not report its version. */
  const char *libc_version;
  /** Such as `"x86_64-unknown-linux-gnu"`. */
  const char *build_target;
  /** The Rust compiler's name and version. */
  const char *build_compiler;
  /** `"release"` or `"debug"`. */
  const char *build_profile;
  /** The Cargo features that were on, separated by commas. */
  const char *build_features;
} stoker_platform;

/** Describes the machine and this build. Set `platform->struct_size` first. */
stoker_status stoker_platform_get(stoker_platform *platform);

/**
 * Sets `*order` to -1, 0 or 1 as version `a` is older than, the same as or newer than `b`. Any text is a version.
 *
 * Whatever precedes the first digit is ignored, and "2.9" < "2.10rc1" < "2.10" = "v2.10.0" < "2.10-ubuntu1".
 *
 * The suffixes `dev`, `a`, `alpha`, `b`, `beta`, `pre` and `rc` come before a release, and any other suffix after it.
 * Numbers may have any length.
 */
stoker_status stoker_version_compare(const char *a, const char *b, int32_t *order);

/**
 * Finds a shared library without loading it. `*path` is valid until the caller releases `hold`.
 *
 * With a NULL `needed_by`, it finds the file that `stoker_library_preload` would load. Otherwise it resolves the
 * dependency `name` of the library `needed_by`, and `name` may stop at any dot, as "libgomp" does. It gives
 * `STOKER_E_NOT_FOUND` if there is no such library or dependency, and `STOKER_E_UNAVAILABLE` if the dependency is
 * declared but its file is missing.
 *
 * It does not know `glibc-hwcaps` folders, the program's own `RPATH`, or `$LIB` and `$PLATFORM` in a path, all of
 * which loading leaves to the loader.
 */
stoker_status stoker_library_find(const char *name, const char *needed_by, const char **path, stoker_handle *hold);

/**
 * Loads a shared library and never unloads it, so that libraries loaded later find it and its symbols.
 *
 * A name with a slash is a path. Other names, and the library's dependencies, are looked for in `STOKER_LIBRARY_PATH`,
 * then where the dynamic loader looks, then in CUDA's folders and pip's wheels. A library that exists but cannot be
 * loaded gives `STOKER_E_UNAVAILABLE`, and the message names the missing dependency or symbol.
 *
 * pip's wheels are looked for beside Stoker, on `PYTHONPATH`, in the virtual environment, in `~/.local` and in the
 * system's Python. A file that is cut short, is no library or is for another processor is refused before the loader
 * sees it. Stoker never opens one of CUDA's libraries by a name without a version.
 */
stoker_status stoker_library_preload(const char *name);

/* ==== Devices, streams and memory ================================================================================= */

/** A queue of work on one device. The work runs in order, asynchronously with the caller. */
typedef stoker_handle stoker_stream;

/** A point in a stream's work, which the host and other streams can wait for. */
typedef stoker_handle stoker_event;

/** A copy from host memory to host memory. */
#define STOKER_COPY_ON_HOST 0
/** A copy from host memory to the stream's device. */
#define STOKER_COPY_TO_DEVICE 1
/** A copy from the stream's device to host memory. */
#define STOKER_COPY_TO_HOST 2
/** A copy within the stream's device. */
#define STOKER_COPY_ON_DEVICE 3

/** Event flag: the event records the time at which its stream reached it, for `stoker_event_elapsed`. */
#define STOKER_EVENT_TIMED 1

/** Called when a stream's earlier work has finished. If `status` is an error, `stoker_last_error` has its message. */
typedef void (*stoker_stream_fn)(void *user, stoker_status status);

/** Memory from a pool, on a device or pinned on the host. */
typedef stoker_handle stoker_buffer;

/** A device's pool of its own memory. */
#define STOKER_POOL_DEVICE 0
/** A device's pool of pinned host memory. */
#define STOKER_POOL_PINNED 1

/** The device runs on the host's CPU, as PoCL's does, so `xpux` never chooses it. */
#define STOKER_DEVICE_EMULATED 1
/** The device's compiler has no double precision, so the interpreter runs such operators on the CPU. */
#define STOKER_DEVICE_LACKS_F64 2

/** A device's name and its parts. This struct never grows. */
typedef struct stoker_device_id {
  /** The canonical name, such as `"gpu1"`. */
  char name[48];
  /** Such as `"gpu"`. */
  char type_name[32];
  /** The device's number within its type, or -1 if the name has none. */
  int64_t index;
} stoker_device_id;

/** A device's properties. Where the driver does not report one, text is empty and a number is 0. */
typedef struct stoker_device_properties {
  /** Set it to the size of the struct. */
  size_t struct_size;
  /** The product's name. */
  char name[256];
  /** What code is compiled for, such as `"sm_90"`. */
  char architecture[128];
  /** On CUDA, the newest version of CUDA that the driver supports. */
  char driver_version[128];
  /** The language of its kernels: `"cuda"`, `"opencl"`, or a name that its plug-in chooses. */
  char language[32];
  /** Its total memory, in bytes. */
  uint64_t memory;
  /** Cores, multiprocessors or the like. */
  uint32_t compute_units;
  /** Any of `STOKER_DEVICE_EMULATED` and `STOKER_DEVICE_LACKS_F64`. */
  uint32_t flags;
} stoker_device_properties;

/** A memory pool's statistics. Sizes are in bytes, and each buffer's size is rounded up to a multiple of 256. */
typedef struct stoker_pool_statistics {
  /** Set it to the size of the struct. */
  size_t struct_size;
  /** The memory that live buffers occupy. */
  size_t in_use;
  /** The memory that the pool has allocated from the driver. */
  size_t reserved;
  /** The highest value that `in_use` has had. */
  size_t peak;
  /** The largest free range. */
  size_t largest_free_block;
  /** The limit on `reserved`, or 0 if there is none. */
  size_t limit;
  /** How many buffers there are. */
  size_t buffers;
  /** How many of the driver's allocations make up `reserved`. */
  size_t chunks;
} stoker_pool_statistics;

/**
 * Parses a device's name into its canonical spelling, type and number. It loads no driver or plug-in.
 *
 * A name is a type and a number, with or without a colon, in any letter case: `cpu0`, `gpu1`, `cuda:1` (the same as
 * `gpu1`), `opencl0`. A type alone means the thread's current device of that type. `xpux`, or NULL, means the best
 * type present.
 */
stoker_status stoker_device_parse(const char *device, stoker_device_id *id);

/**
 * Resolves a name to the device that it means on this thread, and starts that device's driver if necessary.
 *
 * Like every call that takes a device, it gives `STOKER_E_UNAVAILABLE` if the driver cannot start, and
 * `STOKER_E_NOT_FOUND` for an unknown type or number.
 *
 * CUDA's primary contexts are retained on first use, and never released. A forked child starts with empty pools.
 */
stoker_status stoker_device_resolve(const char *device, stoker_device_id *id);

/** Counts the devices of a type. The count is 0 if the type is unknown or its driver cannot start. */
stoker_status stoker_device_count(const char *type_name, size_t *count);

/**
 * Lists every type of device as JSON, with its devices or the reason why it has none.
 *
 * It starts every driver and plug-in. The text is valid until the caller releases `hold`.
 */
stoker_status stoker_device_list(const char **json, stoker_handle *hold);

/** Returns a device's name, architecture and memory. Set `properties->struct_size` first. */
stoker_status stoker_device_get_properties(const char *device, stoker_device_properties *properties);

/**
 * Returns how many bytes a device's driver could still allocate, or `STOKER_E_UNSUPPORTED` if it does not report that.
 */
stoker_status stoker_device_get_free_memory(const char *device, uint64_t *bytes);

/**
 * Sets this thread's current device of a type: after `"gpu1"`, `"gpu"` means gpu1. Passing the type alone resets it.
 *
 * By default `gpu` is the device of the thread's current CUDA context, and any other type is its device 0. This call
 * does not change CUDA's current context.
 */
stoker_status stoker_device_set_current(const char *device);

/**
 * Waits until the work queued so far on all of a device's streams has finished. A `timeout_ms` of 0 may take 2 ms.
 *
 * CUDA forbids this during a graph capture. The call fails with `STOKER_E_STATE` if it detects a capture, which it can
 * on a blocking stream, and on one that was passed to `stoker_stream_wrap` or `stoker_stream_raw`.
 *
 * On a driver before CUDA 12.5 it spins, unless the context's flags say otherwise.
 */
stoker_status stoker_device_sync(const char *device, int64_t timeout_ms);

/**
 * Loads a device plug-in, which is never unloaded, and starts it. `id` receives its type of device, and may be NULL.
 *
 * A `path` without a slash is looked for in the plug-in folders, never in the working directory. Loading a plug-in
 * again does nothing. A different plug-in for the same type gives `STOKER_E_EXISTS`.
 */
stoker_status stoker_plugin_load(const char *path, stoker_device_id *id);

/**
 * Creates a stream that does not synchronise with any other, CUDA's default stream included. On the CPU it is a
 * thread.
 *
 * A greater `priority` is more urgent, and 0 is the default; the device uses the nearest that it supports. Releasing a
 * stream does not wait, and its queued work still runs.
 *
 * Only CUDA and some plug-ins use the priority. A CPU stream's thread exists only while it has work.
 */
stoker_status stoker_stream_create(const char *device, int32_t priority, stoker_stream *stream);

/**
 * Creates a handle for a stream that the host owns, such as a `CUstream` or `cudaStream_t`. Stoker never destroys it.
 *
 * On CUDA, a NULL `raw` is the default stream; on the CPU it creates a stream. The host's stream must stay valid until
 * its handles, the buffers used on it and the consumers bound to it have all been released.
 *
 * If `raw` came from `stoker_stream_raw` on CUDA, Stoker keeps that stream alive for as long as the new handle needs
 * it.
 */
stoker_status stoker_stream_wrap(const char *device, void *raw, stoker_stream *stream);

/** Returns this thread's current stream on a device, creating it on first use. The caller releases the new handle. */
stoker_status stoker_stream_get_current(const char *device, stoker_stream *stream);

/**
 * Makes a stream this thread's current stream on its device. The thread keeps the stream alive until it sets another,
 * or exits.
 */
stoker_status stoker_stream_set_current(stoker_stream stream);

/**
 * Returns the driver's handle for a stream: a `CUstream` or a `cl_command_queue`. It is valid as long as the stream.
 *
 * Fails with `STOKER_E_UNSUPPORTED` where streams are threads of the library, as on the CPU.
 */
stoker_status stoker_stream_raw(stoker_stream stream, void **raw);

/**
 * Queues a copy between raw addresses, such as a batch's columns. `direction` is one of `STOKER_COPY_*`.
 *
 * It does not wait. The ranges must not overlap. They are accessed only after the stream's earlier work, and must stay
 * valid until the copy has finished: see `stoker_stream_sync`. Any host memory works, and pinned memory is faster.
 *
 * On CUDA, pageable memory goes through a 4 MiB pinned buffer without blocking the caller, in overlapping pieces if it
 * is above 512 KiB. One such buffer is kept for each stream that copies at the same time.
 */
stoker_status stoker_stream_copy(stoker_stream stream,
                                 void *destination,
                                 const void *source,
                                 size_t size,
                                 uint32_t direction);

/**
 * Calls `callback` once, on a thread of the library, when the work queued so far has finished or failed.
 *
 * `user` must stay valid until then. A stream's callbacks run in order, even after its release, and may call the
 * library and the driver. Later work does not wait for them.
 */
stoker_status stoker_stream_add_callback(stoker_stream stream, stoker_stream_fn callback, void *user);

/**
 * Waits until the work and the callbacks queued so far have finished. A `timeout_ms` of 0 polls.
 *
 * If any of the work failed, it returns that error. Called from one of the stream's callbacks, it waits only for the
 * work.
 *
 * A wait with a deadline polls the driver, so it can return late by a sixteenth of its length, at most 2 ms. Waits
 * sleep whatever the flags of CUDA's context, which Stoker never changes. While a blocking stream captures a graph,
 * calls on CUDA's default stream are refused.
 */
stoker_status stoker_stream_sync(stoker_stream stream, int64_t timeout_ms);

/**
 * Creates an event for a device's streams. `flags` is 0 or `STOKER_EVENT_TIMED`.
 *
 * An event that has never been recorded counts as complete.
 */
stoker_status stoker_event_create(const char *device, uint32_t flags, stoker_event *event);

/**
 * Records an event on a stream of its device: the event completes when the work queued so far has finished.
 *
 * An event can be recorded again. One that is recorded during a graph capture can be used only by
 * `stoker_stream_wait`, within that capture.
 */
stoker_status stoker_stream_record(stoker_stream stream, stoker_event event);

/**
 * Makes a stream's later work wait for the latest recording of an event, which may be of any device.
 *
 * The call returns at once if the event is of the stream's device, or if both are CUDA's. Otherwise the calling thread
 * may have to wait for the event, for at most `timeout_ms`. It also waits if the stream is capturing a graph and the
 * event was recorded outside that capture.
 */
stoker_status stoker_stream_wait(stoker_stream stream, stoker_event event, int64_t timeout_ms);

/** Waits until the event's work has finished, and returns that work's error if it failed. A `timeout_ms` of 0 polls. */
stoker_status stoker_event_sync(stoker_event event, int64_t timeout_ms);

/**
 * Returns the device's time between two of its timed events, or 0 if `end` came first.
 *
 * Never waits: it fails with `STOKER_E_STATE` unless both have been recorded and are complete.
 */
stoker_status stoker_event_elapsed(stoker_event start, stoker_event end, uint64_t *nanoseconds);

/**
 * Allocates a buffer on a stream's device, aligned to 256 bytes. Its contents are undefined.
 *
 * Allocation is stream-ordered: earlier work on the stream may still be using the memory, so only work queued from now
 * on may touch it. Releasing a buffer does not wait, and its memory stays valid for the work already queued on the
 * streams that use it.
 *
 * The call waits only if the pool is exhausted, to coalesce and defragment it. If that frees too little, it fails with
 * `STOKER_E_MEMORY`, and the message has the pool's statistics.
 *
 * A pool takes chunks in multiples of 2 MiB, unless memory is short. Memory freed on one stream goes to another
 * stream, or back to the driver, only on coalescing, on exhaustion, or when the pool must grow although over half of
 * it and over 64 MiB is free. Memory released during a graph capture is reused elsewhere only after the capture.
 */
stoker_status stoker_buffer_allocate(stoker_stream stream, size_t size, int64_t timeout_ms, stoker_buffer *buffer);

/** As `stoker_buffer_allocate`, for host memory that is pinned for a device. The host can use it at once. */
stoker_status stoker_buffer_allocate_pinned(const char *device, size_t size, int64_t timeout_ms, stoker_buffer *buffer);

/**
 * Returns a buffer's address and size. `size` may be NULL.
 *
 * The address is valid until the caller releases `hold`, which keeps the buffer alive and stops defragmentation from
 * moving it. With a NULL `hold`, the buffer is never moved again, and the address is valid until the buffer's release.
 *
 * If `hold` is released while a stream that uses the buffer is capturing a graph, the memory is neither moved nor
 * reused for as long as that graph exists.
 */
stoker_status stoker_buffer_address(stoker_buffer buffer, void **address, size_t *size, stoker_handle *hold);

/**
 * Declares that the host will use a buffer's address on a stream other than the one that it was allocated on.
 *
 * After the buffer's release, its memory is not reused until that stream's work has finished. The first call for a
 * stream also makes it wait for the work queued so far on the buffer's own stream, as `stoker_stream_wait` does.
 *
 * `stoker_buffer_write`, `_read`, `_fill` and `_copy` do this themselves. All of these calls queue their work and
 * return. They wait, for at most `timeout_ms`, only between devices or when pinned memory is exhausted.
 */
stoker_status stoker_buffer_use(stoker_stream stream, stoker_buffer buffer, int64_t timeout_ms);

/** Queues a copy from host memory into a buffer. `source` must stay valid and unchanged until the copy has finished. */
stoker_status stoker_buffer_write(stoker_stream stream,
                                  stoker_buffer buffer,
                                  size_t offset,
                                  const void *source,
                                  size_t size,
                                  int64_t timeout_ms);

/** Queues a copy from a buffer to host memory. `destination` must stay valid until the copy has finished. */
stoker_status stoker_buffer_read(stoker_stream stream,
                                 stoker_buffer buffer,
                                 size_t offset,
                                 void *destination,
                                 size_t size,
                                 int64_t timeout_ms);

/**
 * Queues a fill of part of a buffer with a pattern of 1, 2, 4, 8 or 16 bytes.
 *
 * `offset` and `size` must be multiples of `pattern_size`.
 */
stoker_status stoker_buffer_fill(stoker_stream stream,
                                 stoker_buffer buffer,
                                 size_t offset,
                                 size_t size,
                                 const void *pattern,
                                 size_t pattern_size,
                                 int64_t timeout_ms);

/**
 * Queues a copy between buffers. The destination must be on the host or the stream's device; the source can be
 * anywhere.
 *
 * If the stream's driver cannot read the source, the data goes through the host, and the caller waits for the stream
 * and for the copy to the host.
 *
 * Stoker never enables CUDA's peer access, so a copy between GPUs goes through the host unless the program has enabled
 * it.
 */
stoker_status stoker_buffer_copy(stoker_stream stream,
                                 stoker_buffer destination,
                                 size_t destination_offset,
                                 stoker_buffer source,
                                 size_t source_offset,
                                 size_t size,
                                 int64_t timeout_ms);

/** Returns the statistics of a device's `STOKER_POOL_DEVICE` or `STOKER_POOL_PINNED`. Set `struct_size` first. */
stoker_status stoker_pool_get_statistics(const char *device, uint32_t pool, stoker_pool_statistics *statistics);

/**
 * Limits the bytes that a pool allocates from the driver; 0 removes the limit.
 *
 * Fails with `STOKER_E_STATE` if the pool has already reserved more.
 */
stoker_status stoker_pool_set_limit(const char *device, uint32_t pool, size_t bytes);

/**
 * Waits for the work that last used a pool's free memory, and returns its wholly free chunks to the driver.
 *
 * `released` receives their total size, and may be NULL.
 */
stoker_status stoker_pool_coalesce(const char *device, uint32_t pool, int64_t timeout_ms, size_t *released);

/**
 * Compacts a pool by moving buffers, except those that `stoker_buffer_address` keeps in place, and then coalesces it.
 *
 * Other threads may use the pool meanwhile. After a failure or a timeout every buffer still has its contents. `moved`
 * receives the number of bytes moved, and may be NULL.
 *
 * A buffer moves only into a free range that holds it whole, or into a new chunk. With neither, it stays.
 */
stoker_status stoker_pool_defragment(const char *device, uint32_t pool, int64_t timeout_ms, size_t *moved);

/* ==== The queue and its workers =================================================================================== */

/** A queue's owner, from `stoker_queue_create`, or a producer or consumer endpoint, from `stoker_queue_open`. */
typedef stoker_handle stoker_queue;
/** A 64-bit atomic counter. */
typedef stoker_handle stoker_counter;
/** A set of processes that are monitored for failure. */
typedef stoker_handle stoker_watch;

/** Role: writes batches into the queue's slots. A queue can have any number of producers. */
#define STOKER_QUEUE_PRODUCER 1
/** Role: reads the batches in order. A queue has one consumer at a time, in its owner's process. */
#define STOKER_QUEUE_CONSUMER 2

/** Queue flag: other processes of the same user can open the queue as producers. */
#define STOKER_QUEUE_SHARED 1
/**
 * Queue flag: if a producer dies or is released before it commits, the next `stoker_queue_reserve` gets its sequence
 * number, so that another producer makes that batch.
 */
#define STOKER_QUEUE_REDO 2
/** Queue flag: a process that keeps a slot reserved for longer than `stall_timeout_ms` is sent SIGKILL. */
#define STOKER_QUEUE_KILL_STALLED 4
/**
 * Queue flag: a shared queue's pages are allocated when they are first written, as an unshared CPU queue's always are.
 * If memory has run out by then, the system kills a process. Without this flag, `stoker_queue_create` allocates them
 * all, and fails if it cannot.
 */
#define STOKER_QUEUE_LAZY 8
/**
 * Queue flag: other processes open a shared CPU queue by `stoker_queue_get_descriptor`, and not by name. The queue then
 * costs one descriptor and no thread, and does not watch its producers: you must notice a death, and release the queue.
 */
#define STOKER_QUEUE_UNPUBLISHED 16

/** Column flag: the column is not copied to the device, and the consumer gets a host pointer. */
#define STOKER_COLUMN_HOST 1

/** Batch flag: this batch ends an epoch. */
#define STOKER_BATCH_LAST 1
/**
 * Batch flag: this sequence number has no batch, and the consumer skips it. The columns are ignored, and may be
 * `(NULL, 0)`.
 */
#define STOKER_BATCH_SKIP 2

/** Worker flag: on a fatal signal, write the signal's name to standard error before the process dies. */
#define STOKER_WORKER_NAME_SIGNAL 1
/**
 * Worker flag: kill this process with SIGKILL when its parent process ends.
 *
 * The end of the thread that forked the worker does not count.
 */
#define STOKER_WORKER_END_WITH_PARENT 2

/** The options of `stoker_queue_create`. A batch is a fixed number of arrays, its columns, and occupies one slot. */
typedef struct stoker_queue_options {
  /** `sizeof(stoker_queue_options)`. */
  size_t struct_size;
  /** The device on which the consumer gets its batches. NULL is `xpux`, the best device present. */
  const char *device;
  /** The queue's name, of at most 255 bytes. NULL generates a unique one, which `stoker_queue_name` returns. */
  const char *name;
  /** The maximum size of each column, in bytes. */
  const size_t *column_bytes;
  /** The number of columns, from 1 to 4096. */
  size_t column_count;
  /** The number of slots. The default is 4. */
  size_t capacity;
  /**
   * `STOKER_QUEUE_SHARED`, `STOKER_QUEUE_REDO`, `STOKER_QUEUE_KILL_STALLED`, `STOKER_QUEUE_LAZY` and
   * `STOKER_QUEUE_UNPUBLISHED`.
   */
  uint32_t flags;
  /** Must be 0. */
  uint32_t reserved;
  /**
   * For a shared queue: a warning names any producer that keeps a slot reserved for longer. The default is no limit.
   */
  int64_t stall_timeout_ms;
  /** NULL, or `STOKER_COLUMN_*` for each column. */
  const uint32_t *column_flags;
  /**
   * NULL, or memory on `device` that the caller lends for the slots that the consumer reads. It must stay valid
   * until `release` is called. A shared queue cannot use it.
   *
   * On OpenCL leave this NULL, so that each slot gets an allocation of its own. `release` runs once the queue's last
   * handle has gone and the device has finished with the memory.
   */
  void *memory;
  /** The size of `memory`: at least what `stoker_queue_memory_size` returns. */
  size_t memory_size;
  /** NULL, or a function that is called when the library no longer uses `memory`. */
  stoker_release_fn release;
  /** The argument of `release`. */
  void *user;
} stoker_queue_options;

/** A snapshot of a queue's state. `stoker_describe` returns this and the statistics. */
typedef struct stoker_queue_state {
  /** Set this to `sizeof(stoker_queue_state)` before the call. */
  size_t struct_size;
  /** Batches that are committed and not yet popped or taken. */
  size_t size;
  /** The number of slots. */
  size_t capacity;
  /** The columns in each batch. */
  size_t column_count;
  /** Open producer endpoints, in all processes. */
  uint32_t producers;
  /** 1 if the queue has been shut down or failed, else 0. */
  uint32_t closed;
} stoker_queue_state;

/**
 * Creates a queue and returns its owner. Releasing the owner shuts the queue down and frees its name.
 *
 * Use `stoker_queue_open` to get producers and a consumer. Fails with `STOKER_E_EXISTS` if the device has a queue of
 * that name, and with `STOKER_E_MEMORY`, stating the bytes needed, if the slots cannot be allocated.
 *
 * Columns are aligned to 64 bytes on the CPU, and to 256 on other devices.
 *
 * A shared queue reserves all of its memory here, in a memfd that cannot shrink, so no later access raises SIGBUS. The
 * machine, the cgroup and `ulimit -f` must all allow that size. The owner keeps six descriptors for the queue and each
 * worker one, however many workers and batches there are.
 */
stoker_status stoker_queue_create(const stoker_queue_options *options, stoker_queue *owner);

/** Returns how many bytes of `options->memory`, at any alignment, a queue with these options needs. */
stoker_status stoker_queue_memory_size(const stoker_queue_options *options, size_t *size);

/**
 * Waits for a queue to exist, and opens an endpoint, which one thread at a time may use. It loads no driver.
 *
 * A NULL or `"xpux"` device matches the only queue of that name. `role` is `STOKER_QUEUE_PRODUCER` or
 * `STOKER_QUEUE_CONSUMER`; a second consumer gets `STOKER_E_EXISTS`.
 *
 * Releasing a producer closes its endpoint, and the queue stays open for the others. A sequence number that it had
 * reserved is skipped, or under `STOKER_QUEUE_REDO` given to another producer.
 *
 * A bare type such as "gpu" matches the only queue of that name on a device of that type, else the one on the type's
 * default device. A new consumer continues where the previous one was released. A forked worker must open its own
 * endpoint.
 *
 * Between processes, each side checks the other's user with the kernel and refuses another user. A library with
 * another shared-memory format gets `STOKER_E_UNSUPPORTED`. Opening another process's queue (or counter) waits up to
 * 500 ms for its owner to answer, even with a shorter timeout.
 *
 * The owner knows that a worker is alive by a lock on the queue's descriptor, so a worker that closes descriptors it
 * does not own, or that calls `exec`, counts as dead. Before Linux 6.15 the cause of death is unknown if the worker
 * was reaped first, as it is when SIGCHLD is ignored, and any such end with an open endpoint counts as a death. A
 * worker that is dumping core or freeing much memory is noticed only when it has finished.
 */
stoker_status stoker_queue_open(const char *device,
                                const char *name,
                                uint32_t role,
                                int64_t timeout_ms,
                                stoker_queue *endpoint);

/**
 * Gives the descriptor of a queue with `STOKER_QUEUE_UNPUBLISHED`, to send to another process over a Unix socket.
 *
 * The queue owns it, and forked children do not inherit it. Close neither it nor a duplicate in this process, since
 * producers would then take the owner for dead. Any other queue gives `STOKER_E_STATE`.
 */
stoker_status stoker_queue_get_descriptor(stoker_queue owner, int32_t *descriptor);

/**
 * Opens a producer from a descriptor that another process got from `stoker_queue_get_descriptor`.
 *
 * You still own the descriptor, and may close it at once. Returns `STOKER_CLOSED` if the queue is closed, and
 * `STOKER_E_PEER` if no other process owns a queue in that file.
 */
stoker_status stoker_queue_open_descriptor(int32_t descriptor, stoker_queue *producer);

/**
 * Waits for a free slot, and copies a batch into it. `flags` are `STOKER_BATCH_*`.
 *
 * A column that is too large gives `STOKER_E_LIMIT`. A push that fails uses no sequence number. Under
 * `STOKER_QUEUE_REDO` it fails with `STOKER_E_STATE`: use `stoker_queue_reserve`, which says which batch to make.
 *
 * Columns of 4 MiB or more, or of 256 KiB or more on their way to a device, are copied with streaming stores. A
 * waiting call spins for a few microseconds, yields for up to 200 more if recent waits were short, and then sleeps.
 */
stoker_status stoker_queue_push(stoker_queue producer,
                                const stoker_array *columns,
                                size_t count,
                                uint32_t flags,
                                int64_t timeout_ms);

/**
 * As `stoker_queue_push`, but it may avoid the copy. The columns' data must stay valid and unchanged until `release`
 * is called.
 *
 * The consumer reads the data in place if this process owns the queue, the queue is on the CPU, every column is
 * 64-byte aligned, and one has 64 KiB or more. Otherwise the batch is copied, and `release` is called before this
 * returns.
 *
 * For a batch that is read in place, `release` runs when the batch is popped, its hold is released, a reset discards
 * it, or the queue's last handle goes.
 */
stoker_status stoker_queue_push_borrowed(stoker_queue producer,
                                         const stoker_array *columns,
                                         size_t count,
                                         uint32_t flags,
                                         int64_t timeout_ms,
                                         stoker_release_fn release,
                                         void *user);

/**
 * Reserves the next sequence number and its slot, for the caller to fill in place and pass to `stoker_queue_commit`.
 *
 * Each of `columns` receives the address and capacity of that column's host memory, which the caller may write until
 * it commits. `sequence` may be NULL. A producer reserves one slot at a time. Under `STOKER_QUEUE_REDO`, a number
 * whose producer died or was released is handed out first.
 */
stoker_status stoker_queue_reserve(stoker_queue producer,
                                   stoker_array *columns,
                                   size_t count,
                                   int64_t timeout_ms,
                                   uint64_t *sequence);

/**
 * As `stoker_queue_reserve`, for a given sequence number. It waits until the consumer has advanced far enough for that
 * number to have a slot.
 *
 * Fails with `STOKER_E_STATE` if the number is already reserved, or the queue has passed it.
 *
 * Under `STOKER_QUEUE_REDO` it redoes only the number that it asks for, so a producer that waits here does not count
 * as one that could redo another number.
 */
stoker_status stoker_queue_reserve_at(stoker_queue producer,
                                      stoker_array *columns,
                                      size_t count,
                                      int64_t timeout_ms,
                                      uint64_t sequence);

/**
 * Publishes the reserved slot as a batch. `columns` gives each column's size, dtype and shape. Never blocks.
 *
 * Each `data` must be the address that the reservation returned, or NULL. If the commit fails, the slot stays
 * reserved. If the queue was reset since the reservation, the commit succeeds and the batch is discarded.
 *
 * In the owner's process, on a device with native streams, the commit of a batch of up to 2 MiB queues its upload
 * itself, without waiting for the device or changing the thread's CUDA context. The copy thread uploads all others.
 */
stoker_status stoker_queue_commit(stoker_queue producer,
                                  const stoker_array *columns,
                                  size_t count,
                                  uint32_t flags);

/**
 * Reports a producer's failure at its reserved sequence number, or at the next number if it has none. Never blocks.
 *
 * The consumer gets the earlier batches, then `STOKER_E_PEER` with the first 64 KiB of `message`, and then
 * `STOKER_CLOSED`. Producers of later numbers get `STOKER_CLOSED`. Of several failures, the one with the lowest number
 * is reported. `stoker_queue_reset` reopens the queue.
 *
 * A producer with no reservation that has used `stoker_queue_reserve_at` fails after the last number that it took. An
 * earlier number that nobody reserves is reported as lost, with the message, once no producer is left or after 5 s.
 */
stoker_status stoker_queue_fail(stoker_queue producer, const char *message);

/**
 * Waits for the next batch, and returns its columns without removing it. `sequence` may be NULL.
 *
 * It returns the same batch each time until `stoker_queue_pop` or `stoker_queue_take`. The queue owns the columns'
 * memory, which is valid until the batch is popped.
 *
 * After a batch marked `STOKER_BATCH_LAST` it returns `STOKER_END` once, which needs no pop. It returns
 * `STOKER_E_PEER` once for a producer that died or failed. After a shutdown it returns the committed batches, and then
 * `STOKER_CLOSED`.
 *
 * The owner checks every size, dtype and shape that a worker process wrote. A batch that fails the check is never
 * shown, and gives `STOKER_E_PEER`.
 *
 * While the bound stream captures a graph, the calling thread waits for the upload. If the batch's slot was given back
 * during this same capture, the upload cannot start until the capture ends, and the call gives `STOKER_E_STATE`. A
 * capture never closes a queue.
 */
stoker_status stoker_queue_front(stoker_queue consumer,
                                 stoker_array *columns,
                                 size_t count,
                                 int64_t timeout_ms,
                                 uint64_t *sequence);

/**
 * Removes the front batch, and returns its slot to the producers. Never blocks.
 *
 * The batch's pointers are invalid afterwards, except for work that is already queued on the device, or on a bound CPU
 * stream. Fails with `STOKER_E_STATE` if no batch is at the front, or if the bound stream is capturing a graph; the
 * batch then stays at the front.
 */
stoker_status stoker_queue_pop(stoker_queue consumer);

/**
 * Removes the front batch as `stoker_queue_pop` does, but its memory stays valid until the caller releases `hold`, on
 * any thread.
 *
 * Meanwhile the queue keeps running on its other slots.
 *
 * The hold keeps all of the queue's memory alive, and a forked child does not inherit a shared queue's memory;
 * `stoker_queue_take_mapped` has neither limit. Taking a batch and releasing its hold both work during a graph
 * capture, and the slot is reused after the capture. Releasing the queue's last handle during a capture returns at
 * once, and frees the slots afterwards.
 */
stoker_status stoker_queue_take(stoker_queue consumer, stoker_handle *hold);

/**
 * As `stoker_queue_take`, for a batch that may be kept for a long time or read in a forked child.
 *
 * It writes `columns` as `stoker_queue_front` did, except that columns in a shared queue's slot have new addresses, in
 * a separate mapping of that slot. Use only the new addresses. On the CPU with no stream bound, once the queue's other
 * handles are released, `hold` keeps only the pages that hold the batch's bytes.
 *
 * A forked child inherits the host columns as they were at the fork. For a shared queue that still exists, the parent
 * copies them once, at the first fork. For an unshared queue on a device, every fork copies them.
 *
 * After a fork, neither process sees the other's writes to the batch.
 */
stoker_status stoker_queue_take_mapped(stoker_queue consumer,
                                       stoker_array *columns,
                                       size_t count,
                                       stoker_handle *hold);

/**
 * Pins the slots of a shared CPU queue for `device`, for a consumer that copies its batches there itself.
 *
 * This covers the addresses that `stoker_queue_front` returns. They stay pinned until the queue's last handle is
 * released, and no copy may still be reading them then. Any other kind of queue, or one that is already pinned, gives
 * `STOKER_E_STATE`. If the driver refuses, the queue works as before.
 */
stoker_status stoker_queue_pin(stoker_queue consumer, const char *device);

/**
 * Sets the stream on which the consumer uses its batches, or none for 0. It can be changed at any time.
 *
 * With a stream, `stoker_queue_front` makes that stream wait for the batch's upload, and a slot is reused once that
 * stream has finished with it. With none, `stoker_queue_front` itself waits for the upload, and reuse waits for the
 * whole device. A new stream waits for the old one's work, so changing streams fails with `STOKER_E_STATE` while
 * either is capturing a graph.
 *
 * Bind the new stream before you destroy the old one. Unbinding is allowed during a capture.
 */
stoker_status stoker_queue_bind(stoker_queue consumer, stoker_stream stream);

/**
 * Discards every batch that has not been delivered, including those being written, and continues at `sequence`.
 *
 * `queue` is the owner or the consumer, and any thread may call this at any time. The front batch and batches that
 * were taken stay valid. A failed queue reopens; one that was shut down gives `STOKER_CLOSED`.
 *
 * A push that is still waiting for a slot has no number yet, so its batch goes in after the reset. A `STOKER_END` that
 * has not been returned is discarded.
 */
stoker_status stoker_queue_reset(stoker_queue queue, uint64_t sequence);

/**
 * Closes the queue, wakes every waiting call, and waits for copies to finish and producers to release their endpoints.
 *
 * The queue is closed even if the wait times out. The consumer may still read the committed batches, but does not have
 * to.
 *
 * A stopped worker cannot delay it past its deadline, and a death that is noticed afterwards is only logged. On CUDA,
 * an upload that waits for an unbound consumer or for a graph capture is not waited for: it happens when the consumer
 * drains the queue, which passes over numbers that were never committed.
 */
stoker_status stoker_queue_shutdown(stoker_queue owner, int64_t timeout_ms);

/**
 * Returns a queue's name and its device, such as `"gpu0"`, from any of its handles. Either output may be NULL.
 *
 * The strings are valid until that handle is released.
 */
stoker_status stoker_queue_name(stoker_queue queue, const char **name, const char **device);

/**
 * Returns a queue's size, capacity and closed state, from any of its handles, on any thread.
 *
 * `stoker_describe` adds these statistics. `slow_stage` is the greatest of `seconds_held_up_by`, or null before any
 * wait. `batches` and `bytes` count what was popped or taken. `producer_waits` and `consumer_waits` count and time the
 * waits longer than a few microseconds, and `copies` the uploads. `skipped`, `discarded`, `lost` and `redone` count
 * sequence numbers, and `deaths` workers. `staged` is true if shared slots could not be pinned.
 */
stoker_status stoker_queue_get_state(stoker_queue queue, stoker_queue_state *state);

/**
 * As `stoker_queue_get_state`, by name. Returns `STOKER_MISS` if there is no such queue now. `state` may be NULL.
 *
 * It waits only for the answer of another process that owns the queue.
 */
stoker_status stoker_queue_find(const char *device,
                                const char *name,
                                int64_t timeout_ms,
                                stoker_queue_state *state);

/**
 * Creates a 64-bit atomic counter. Its operations are sequentially consistent, and wrap around.
 *
 * `name` may be NULL. If it is not, other processes of the same user and `STOKER_NAMESPACE` can open the counter until
 * this handle is released.
 */
stoker_status stoker_counter_create(const char *name, uint64_t value, stoker_counter *counter);

/**
 * Waits for a counter of this name to exist, and opens it. The new handle keeps working after the creator has exited.
 */
stoker_status stoker_counter_open(const char *name, int64_t timeout_ms, stoker_counter *counter);

/** Reads the counter. */
stoker_status stoker_counter_load(stoker_counter counter, uint64_t *value);

/** Sets the counter. */
stoker_status stoker_counter_store(stoker_counter counter, uint64_t value);

/** Adds to the counter, and returns the value that it had before. `previous` may be NULL. */
stoker_status stoker_counter_add(stoker_counter counter, uint64_t amount, uint64_t *previous);

/** Subtracts from the counter, and returns the value that it had before. `previous` may be NULL. */
stoker_status stoker_counter_subtract(stoker_counter counter, uint64_t amount, uint64_t *previous);

/** Creates an empty set of processes to monitor. They need not be children, and Stoker never reaps them. */
stoker_status stoker_watch_create(stoker_watch *watch);

/**
 * Starts monitoring a process, which uses one file descriptor. Fails with `STOKER_E_NOT_FOUND` if it has been reaped.
 */
stoker_status stoker_watch_add(stoker_watch watch, int32_t pid);

/** Stops monitoring a process. */
stoker_status stoker_watch_remove(stoker_watch watch, int32_t pid);

/**
 * Waits for a monitored process to fail, which is to end in any way but with exit code 0.
 *
 * It returns the same process each time until that is removed, and `STOKER_TIMEOUT` if none has failed. `signal`
 * receives the fatal signal or 0, and `exit_code` the code or -1. If the system no longer has the exit status, they
 * are 0 and -1. Any output may be NULL.
 */
stoker_status stoker_watch_wait(stoker_watch watch,
                                int64_t timeout_ms,
                                int32_t *pid,
                                int32_t *signal,
                                int32_t *exit_code);

/**
 * Sets up the behaviour that `flags` (`STOKER_WORKER_*`) ask for. Call it once, in a worker process.
 *
 * Signal handlers are installed only for signals that have their default action. `parent` is the process whose end
 * kills this one; 0 is the current parent. A worker that was started by `exec` should pass its parent's id, in case
 * the parent has already ended.
 */
stoker_status stoker_worker_prepare(uint32_t flags, int32_t parent);

/**
 * Lets forked children read host memory that they would not inherit, such as a pinned buffer or a reserved slot.
 *
 * Until the caller releases `hold`, each fork copies the `size` bytes at `data`, and the child finds that copy at the
 * same address. The bytes must stay readable until then. For a batch, `stoker_queue_take_mapped` copies less.
 */
stoker_status stoker_copy_on_fork(const void *data, size_t size, stoker_handle *hold);

/* ==== The cache =================================================================================================== */

/**
 * An open cache. Any thread may use it, and so may a forked child.
 *
 * A forked child gets connections and locks of its own, and leaves its parent's waiting changes to the parent.
 * `stoker_describe` gives for each tier `live`, its settings, `hits`, `misses`, `puts`, `damaged`, `errors`, `pending`
 * and `last_error`.
 */
typedef stoker_handle stoker_cache;

/** From `stoker_cache_put_if_absent`: this call's value was the one stored. */
#define STOKER_CACHE_WON 1
/**
 * From `stoker_cache_put_if_absent`: the farthest writable tier could not be used, so a nearer one chose the value.
 * Other users of that tier may have got a different value.
 */
#define STOKER_CACHE_ONLY_LOCAL 2

/** For `stoker_cache_verify`: remove the entries that are damaged. */
#define STOKER_CACHE_REPAIR 1

/** One entry of a listing. This struct never grows. */
typedef struct stoker_cache_item {
  /** Its category. */
  const char *category;
  /** Its key. */
  const void *key;
  /** The size of the key, in bytes. */
  size_t key_size;
  /** The size of the value, in bytes. */
  size_t value_size;
} stoker_cache_item;

/**
 * Computes a value for `stoker_cache_get_or_compute`, on the calling thread.
 *
 * To succeed, pass the value to `stoker_cache_set_result(result, ...)` and return `STOKER_OK`. To fail, pass a message
 * there and return an error: every waiting caller gets both. A positive status, such as `STOKER_CLOSED`, is returned
 * only to this caller, and one of the waiting callers computes the value instead.
 *
 * The library owns `result`, and releases it when the callback returns.
 */
typedef stoker_status (*stoker_cache_compute_fn)(void *user, stoker_handle result);

/**
 * Opens a cache. `spec` lists its tiers, or levels of storage, in the order in which they are searched, nearest first:
 * `"memory;/var/cache/app?max_bytes=2GiB;redis://host/0"`.
 *
 * NULL uses `STOKER_CACHE`, or if that is unset, memory and the user's cache directory. A tier that cannot be opened
 * is skipped with one warning and retried later, unless it has the option `required`. `stoker_describe` lists the
 * tiers. A path in the spec need not be UTF-8.
 *
 * Spaces around the parts of a spec, a trailing `;`, and the letter case of schemes, options and units make no
 * difference. A switch is on if it is named alone, and otherwise takes the same words as a boolean flag. A plain path
 * needs no percent-encoding. It names a bundle if the file is one, or if it ends in `.stoker` and is not a folder. The
 * memory tier belongs to this open cache alone, and is always the nearest.
 *
 * These specs are refused as likely mistakes: `cache` (write `./cache`); `./c,memory`, `./c memory` and `/a:/b`
 * (create the folder first, or write a percent-encoded `file://` URL); `//user:password@host` and `/a&max_bytes=2G`
 * (write a percent-encoded `file://` URL); and a folder that could be the rest of a password, as in
 * `redis://host?password=a;/b` or `redis://host;/a@b` (write `dir:` before it).
 *
 * An error gives the tier's number and the option's name, and never repeats the spec, which may hold a secret. Logs
 * and descriptions show a server only by its address and database. They show a socket's path that has characters other
 * than letters, digits and `/._-` only if the socket exists. `stoker_flag_list` shows `***` for a server's options and
 * for a malformed spec.
 *
 * A Redis Cluster counts as down while any of its primaries is, and a tier that is down is retried at least once a
 * second. A write that reaches a replica is retried once on a new connection, which follows a failover. With TLS, the
 * server's own certificate must not be an authority's (`CA:TRUE`), and a node that the cluster names by its address
 * may present the certificate of a host in the URL.
 */
stoker_status stoker_cache_open(const char *spec, stoker_cache *cache);

/**
 * Returns a spec that opens the same tiers in another process, whatever its working directory and environment.
 *
 * Its paths are absolute. It contains the tiers' passwords, so do not log it. It is valid until the caller releases
 * `hold`.
 */
stoker_status stoker_cache_get_spec(stoker_cache cache, const char **spec, stoker_handle *hold);

/**
 * Stores a copy of a value in every writable tier, replacing any value under the key.
 *
 * A tier's failure is logged, and fails the call only if the tier is `required`. A tier that is down is sent the value
 * when it comes back, if the cache is still open: see `stoker_cache_flush`.
 *
 * Once this returns, the value survives the process. How long it survives a crash of Redis is the server's setting.
 *
 * A directory's limits count temporary files and a 4 KiB `ledger` file too. An entry that exceeds the limit by itself
 * is not stored and evicts nothing. Eviction is exactly by last use up to 512 entries, and above that takes the oldest
 * eighth of a sample.
 *
 * A hit in memory counts as a use once a minute. A deleted directory is created again. A killed process's temporary
 * files are removed at the next open on its machine, or by any machine after a minute. A stopped writer delays each
 * other process once, by at most a second.
 */
stoker_status stoker_cache_put(stoker_cache cache,
                               const char *category,
                               const void *key,
                               size_t key_size,
                               const void *value,
                               size_t value_size);

/**
 * Returns the value that was last put under a key, or `STOKER_MISS`.
 *
 * The value is read-only, is aligned as by `malloc`, and is valid until the caller releases `hold`.
 *
 * A change on this machine is seen at once, and one on another machine within the spec's `max_stale`, which is 5 s by
 * default. If the spec has `fail_on_miss`, a miss is `STOKER_E_NOT_FOUND`.
 *
 * A hit in memory compares one shared counter and the clock, and makes no system call. If the key's counter has moved
 * or `max_stale` has passed, it first compares its checksum with the farther tier's, which for Redis is a round trip.
 *
 * The counters are the System V segment with the key `0x53544b02`; if the system refuses that, every get checks. Any
 * local user can write the counters, which can cause checks and misses or delay a change by `max_stale`, but cannot
 * expose or supply a value.
 *
 * A nearer tier's copy is dropped if the farther tier has no entry, since eviction and removal look alike. A nearer
 * tier has a value of its own, not a copy, if the farther tier was read-only, refused it, or was not in the writer's
 * spec. That value is served until the farther tier's value next changes, or this machine removes the key there.
 *
 * If the farther tier was not in the writer's spec, the order of the two values is known only for this machine's last
 * 65,000 or so changes, and otherwise a writable farther tier wins. On a file system without extended attributes,
 * every entry in front of a writable tier counts as a copy.
 *
 * A get renews a Redis entry that has no `ttl`, even when a nearer tier serves it, unless the Redis tier is
 * `read_only`. A bundle that comes before a writable tier wins over it, except for keys that this machine has put
 * recently. An open bundle keeps its index and up to 64 MiB of its blocks in memory, and its entries may be misses
 * while its file is overwritten in place.
 */
stoker_status stoker_cache_get(stoker_cache cache,
                               const char *category,
                               const void *key,
                               size_t key_size,
                               stoker_array *value,
                               stoker_handle *hold);

/**
 * Stores a value unless the key already has one. `winner` receives the value that the key has afterwards, which is
 * valid until the caller releases `hold`.
 *
 * The farthest writable tier decides atomically, so all callers that share it get the same winner. `flags` may be
 * NULL, and receives `STOKER_CACHE_WON` and `STOKER_CACHE_ONLY_LOCAL` where they apply.
 *
 * The winner overwrites the nearer tiers, and stands for as long as its entry does. A value in a read-only tier is
 * offered in place of the caller's. If the deciding tier is down, the next one decides.
 */
stoker_status stoker_cache_put_if_absent(stoker_cache cache,
                                         const char *category,
                                         const void *key,
                                         size_t key_size,
                                         const void *value,
                                         size_t value_size,
                                         stoker_array *winner,
                                         uint32_t *flags,
                                         stoker_handle *hold);

/**
 * As `stoker_cache_get`, but on a miss it calls `compute` and stores the value. This is single-flight: of all the
 * threads and processes that share the cache and ask for the key, only one computes.
 *
 * The others wait for its value or its error, each for at most its own `timeout_ms`. If the computing process dies,
 * one of them takes over. An error is not stored.
 *
 * `timeout_ms` does not limit the caller's own callback. Nor does it interrupt a command to Redis, which may take as
 * long as that tier's `timeout`.
 *
 * Waiters log at info level whom they wait for, and a fork of the computing process does not affect them. A Redis user
 * who may not subscribe holds the lease for 0.9 s at a time, and loses it if it is starved for longer. On NFS, a
 * waiter on another machine may be unable to read a failure, and then computes for itself. If several callers compute,
 * all get the first value that was stored.
 */
stoker_status stoker_cache_get_or_compute(stoker_cache cache,
                                          const char *category,
                                          const void *key,
                                          size_t key_size,
                                          stoker_cache_compute_fn compute,
                                          void *user,
                                          int64_t timeout_ms,
                                          stoker_array *value,
                                          stoker_handle *hold);

/**
 * Sets the result of a compute callback to a copy of `data`: the value, or the message if the callback will return an
 * error. A later call replaces it.
 */
stoker_status stoker_cache_set_result(stoker_handle result, const void *data, size_t size);

/**
 * Removes an entry from every writable tier. Returns `STOKER_MISS` if none had it.
 *
 * If a tier is down or refuses, the call still tries the other tiers and then fails, since the entry may remain. A
 * tier that is down is sent the removal when it comes back.
 */
stoker_status stoker_cache_remove(stoker_cache cache, const char *category, const void *key, size_t key_size);

/**
 * Lists the entries of a category, or of all categories if it is NULL, sorted by category and key.
 *
 * The `count` items, and what they point to, are valid until the caller releases `hold`.
 */
stoker_status stoker_cache_list(stoker_cache cache,
                                const char *category,
                                const stoker_cache_item **items,
                                size_t *count,
                                stoker_handle *hold);

/**
 * Removes a category's entries, or all entries if it is NULL, from the writable tiers. `count` receives their number,
 * and may be NULL.
 *
 * If a tier is down or refuses, the call still clears the other tiers and then fails, without writing `count`. A tier
 * that is down is cleared when it comes back.
 *
 * On Redis, clearing and listing scan only the prefix, taken literally.
 */
stoker_status stoker_cache_clear(stoker_cache cache, const char *category, size_t *count);

/**
 * Waits until this process's changes have reached every tier, and those in directories are synced to disk.
 *
 * It gives `STOKER_E_IO` if that fails, or while changes are waiting for a tier that is down. It also gives that
 * error, once, if such changes were dropped, or if a put since the last flush reached neither a directory nor Redis.
 *
 * While a tier is down, only each key's latest change waits for it. Past `max_pending_bytes` the oldest puts become
 * removals, so that replaced values do not return, and then the oldest changes are dropped.
 *
 * A waiting change is not sent if this machine has put the key since, but it does overwrite another machine's put.
 * Releasing the cache, or a normal exit, makes one last attempt and logs how many changes were lost.
 *
 * A lost put is still served by a nearer directory, but is never sent on, so put it again.
 *
 * While a change waits, or after a tier has refused a put, other caches on this machine get the new value or a miss,
 * provided that they name the server by the same address. That lasts after the writer has ended, until a reboot or
 * some millions of other changes (tens of thousands, after a clear).
 */
stoker_status stoker_cache_flush(stoker_cache cache);

/**
 * Reads and checks every stored entry. `flags` is 0 or `STOKER_CACHE_REPAIR`.
 *
 * The report is valid until the caller releases `hold`. It is a JSON array with an object for each tier but memory:
 * `type`, `location`, `intact`, `damaged`, `removed` and `error`.
 */
stoker_status stoker_cache_verify(stoker_cache cache, uint32_t flags, const char **json, stoker_handle *hold);

/**
 * Writes a category, or all entries if it is NULL, to a bundle: one file, which any user can read. `count` receives
 * the number of entries, and may be NULL.
 *
 * The file can be moved, imported, or used as a tier with `bundle:PATH`. If a tier or an entry cannot be read, the
 * call fails and leaves any old file at `path` unchanged.
 *
 * An export with no entries logs a warning.
 */
stoker_status stoker_cache_export(stoker_cache cache, const char *path, const char *category, size_t *count);

/**
 * Puts every entry of a bundle into the cache. `count` receives their number, and may be NULL.
 *
 * Entries can hold compiled code, so import only a bundle that you trust. If some entries are damaged, the others are
 * put and the call gives `STOKER_E_IO`.
 */
stoker_status stoker_cache_import(stoker_cache cache, const char *path, size_t *count);

/**
 * Sets the process's default cache, which calls use when their `cache` is 0. Passing 0 here unsets it.
 *
 * The default keeps the cache open, so the caller may release its handle.
 */
stoker_status stoker_cache_set_default(stoker_cache cache);

/**
 * Returns a new handle to the default cache, which the caller releases.
 *
 * If there is no default, it opens a cache with a NULL spec and makes that the default.
 */
stoker_status stoker_cache_get_default(stoker_cache *cache);

/* ==== Compiling =================================================================================================== */

/** Compiled code for one or more targets. */
typedef stoker_handle stoker_module;

/** A function of a module that was compiled for a device. It keeps its code loaded, even after the module's release. */
typedef stoker_handle stoker_kernel;

/**
 * Never run a compiler. A cached build is checked against those of its input files that exist, and a miss is
 * `STOKER_E_NOT_FOUND`.
 *
 * A request that several different builds would fit is a miss too. An absent source is identified by its path below
 * `root`.
 */
#define STOKER_COMPILE_PREBUILT 1
/** Fail with `STOKER_E_UNAVAILABLE` if the device is absent, even if targets are named. */
#define STOKER_COMPILE_HARDWARE_ONLY 2
/** Do not load the code until a symbol or kernel is looked up. */
#define STOKER_COMPILE_LOAD_LATER 4

/** A header that exists only in memory. This struct never grows. */
typedef struct stoker_compile_header {
  /** As `#include` spells it: a relative path without `..`. */
  const char *name;
  /** Its contents. */
  const char *text;
} stoker_compile_header;

/** What to compile, and how. Give either `path` or `source`; the rest is optional. */
typedef struct stoker_compile_options {
  /** Set it to the size of the struct. */
  size_t struct_size;
  /** A source file. A relative path starts from `root`. */
  const char *path;
  /** Source text. */
  const char *source;
  /**
   * For the CPU: gcc, clang or a wrapper around one. NULL uses `CC`, else `cc`; for C++, `CXX`, else `CC`, else
   * `c++`.
   */
  const char *compiler;
  /** The compiler's arguments, one in each string. */
  const char *const *args;
  /** How many `args` there are. */
  size_t arg_count;
  /** The device to compile for. NULL is the CPU. A GPU uses NVRTC, and a plug-in's device the plug-in's compiler. */
  const char *device;
  /** The cache that stores the build. 0 is the default cache. */
  stoker_cache cache;
  /**
   * A file name for `source`. On the CPU its extension gives the language, and the default is `source.c`.
   *
   * The CPU's compiler refuses a header, a `.cu` file or an unknown extension, unless `args` has `-x`.
   */
  const char *name;
  /**
   * The folder that relative paths start from. NULL takes `STOKER_COMPILE_ROOT`, else the working directory.
   *
   * Relative paths in `args` start here too, and so does `#include "name"` in source text.
   */
  const char *root;
  /**
   * In-memory headers, which are searched before any `-I` folder.
   *
   * Only a file beside the including file is found before these. An external command gets an `-I` for them, after
   * `args`.
   */
  const stoker_compile_header *headers;
  /** How many `headers` there are. */
  size_t header_count;
  /** For NVRTC: templates to instantiate, such as `"scale<float>"`. Each is then the name of a symbol. */
  const char *const *name_expressions;
  /** How many `name_expressions` there are. */
  size_t name_expression_count;
  /** Targets, separated by commas, such as `"sm_80,sm_90"` or `"x86-64-v3"`. NULL is the device's own. */
  const char *target;
  /** The target to use if `target` is NULL and the device is absent. */
  const char *fallback_target;
  /**
   * An external compiler and its arguments, in which `{source}`, `{output}`, `{target}`, `{targets}` and
   * `{depfile}` are replaced. `args` follow them.
   *
   * `-MMD` is run as `-MD`. Header folders are learnt from `-I` and its relatives, `-Wp,`, `-Xcompiler`, response
   * files, `CPATH` and its relatives in `environment`, and the text of a wrapper script. If the command is not a
   * script and has no `{depfile}`, a header in a folder that it finds by itself can hide the one that Stoker tracks.
   * A hit checks the programs and files that `command` and `version_command` name. The output is loaded only if a
   * symbol is asked for.
   */
  const char *const *command;
  /** How many strings `command` has. */
  size_t command_count;
  /** A command that prints the version of `command`. It runs before each build, and never on a cache hit. */
  const char *const *version_command;
  /** How many strings `version_command` has. */
  size_t version_command_count;
  /**
   * Environment variables that affect the compiler: `NAME=VALUE` sets one, and `NAME` passes on this process's
   * value. A `command` gets only these, `PATH` and `TMPDIR`.
   */
  const char *const *environment;
  /** How many variables `environment` has. */
  size_t environment_count;
  /** A compiler that runs for longer is killed. 0 takes `STOKER_COMPILE_LIMIT_MS`; `STOKER_FOREVER` is no limit. */
  int64_t limit_ms;
  /** `STOKER_COMPILE_*`. */
  uint64_t flags;
} stoker_compile_options;

/** The launch dimensions of a kernel. An extent of 0 counts as 1. */
typedef struct stoker_grid {
  /** Set it to the size of the struct. */
  size_t struct_size;
  /** Blocks along each axis. */
  uint32_t blocks[3];
  /** Threads in a block along each axis. */
  uint32_t threads[3];
  /** The dynamic shared memory of each block, in bytes. */
  size_t shared_bytes;
} stoker_grid;

/** One argument of a kernel: `{&value, sizeof value}`, or `{address, 0}` for device memory. This struct never grows. */
typedef struct stoker_kernel_argument {
  /** The value's bytes, or the device address itself. */
  const void *data;
  /** In bytes, or 0 for a device address. */
  size_t size;
} stoker_kernel_argument;

/**
 * Compiles a file or source text, or finds the build in the cache. Of all who share the cache, only one runs the
 * compiler, and a hit starts no process.
 *
 * `timeout_ms` limits only the wait: after a timeout the build continues, and repeating the call waits for that same
 * build. A compiler's failure is `STOKER_E_COMPILE`, with its command and diagnostics in the message.
 * `stoker_describe` says whether the module was `built`, and why.
 *
 * These inputs cannot be tracked, so a source that has one is compiled every time, with a warning: `__TIME__`,
 * `__DATE__`, `__TIMESTAMP__` and `#embed`; precompiled headers, modules and profile data; a second source or an `-M`
 * option in `args`; `__has_include` of a macro; `#include` of a macro where there is no dependency file; a directive
 * or file name built by the assembler's own macros; and a wrapper script that does not pass `-v` on, or reads a file
 * whose path is known only by running it.
 *
 * A build also depends on the values of `CPATH`, `C_INCLUDE_PATH`, `CPLUS_INCLUDE_PATH`, `LIBRARY_PATH`,
 * `COMPILER_PATH`, `GCC_EXEC_PREFIX`, `CCC_OVERRIDE_OPTIONS`, `LD_RUN_PATH`, `LDEMULATION` and every variable that a
 * wrapper script mentions, and on the results of `__has_include`. The target `native` counts as this processor's model
 * and features. To find the files of `.incbin` and `.include`, a source that may contain such assembly is preprocessed
 * once more with `-E`.
 *
 * The folders of the source and of `-I`, `-iquote`, `-isystem`, `-idirafter` and `-L` may move, and `__FILE__` is
 * relative. Files in them are read on every hit. Other files, such as the compiler and the system's headers, are read
 * again only if their inode, size or change time differs.
 *
 * The earlier builds of one request are kept within 16 MiB. A build is repeated if an input changes during it. With
 * gcc, an edit to a skipped duplicate of a `#pragma once` header is not seen if a macro names that header.
 *
 * An error has the compiler's exit code or signal, and the first and last 32 KiB of its diagnostics. Warnings go to
 * the builder's log. Each module has its own static variables. Loading one leaves the thread's floating-point
 * environment unchanged, even with `-ffast-math`.
 *
 * Before Linux 6.15 a host that ignores SIGCHLD loses exit codes: the presence of the output then decides, and an
 * external command's output is not cached. `STOKER_COMPILE_JOBS` is counted separately in each network namespace.
 */
stoker_status stoker_compile(const stoker_compile_options *options, int64_t timeout_ms, stoker_module *module);

/**
 * Returns the address of a function or variable, valid until the module is released. On CUDA it is a `CUfunction`.
 *
 * Gives `STOKER_E_NOT_FOUND` if there is no such symbol, and `STOKER_E_UNAVAILABLE` if this machine cannot run the
 * module.
 */
stoker_status stoker_module_symbol(stoker_module module, const char *name, void **address);

/**
 * Returns the compiler's output for a target. The bytes are read-only, and valid until the module is released.
 *
 * A NULL `target` selects the one that matches the hardware, or else the first.
 */
stoker_status stoker_module_image(stoker_module module, const char *target, stoker_array *image);

/**
 * As `stoker_module_image`, but returns the path of a private file with those bytes.
 *
 * The file and the string are valid until the module is released.
 */
stoker_status stoker_module_path(stoker_module module, const char *target, const char **path);

/**
 * Looks up a kernel in a device's module, by its name or by one of the `name_expressions`. The caller releases
 * `kernel`.
 */
stoker_status stoker_module_kernel(stoker_module module, const char *name, stoker_kernel *kernel);

/**
 * Queues a kernel on a stream of its device. The arguments must match the kernel's parameters.
 *
 * Values are copied before this returns. Device memory must stay valid until the kernel has finished.
 */
stoker_status stoker_kernel_launch(stoker_kernel kernel,
                                   stoker_stream stream,
                                   const stoker_grid *grid,
                                   const stoker_kernel_argument *arguments,
                                   size_t count);

/* ==== Timed calls and tuning ====================================================================================== */

/** Runs and times functions in a worker process, which it starts when needed and reuses. */
typedef stoker_handle stoker_runner;

/**
 * A function that a worker runs. One in a module or library need not include this header, and gets a NULL `user`.
 *
 * To succeed, return 0. To fail, return an error code of your own. In either case you may point `output` at bytes that
 * stay valid after the return: they are the result, or the error's message. The worker copies them.
 */
typedef int32_t (*stoker_timed_fn)(void *user,
                                   const void *input,
                                   size_t input_size,
                                   const void **output,
                                   size_t *output_size);

/** How a runner starts its worker. */
typedef struct stoker_runner_options {
  /** Set it to the size of the struct. */
  size_t struct_size;
  /**
   * The worker's command line: a program that calls `stoker_runner_main`, and its arguments. The default is this
   * process's own command line if it has called `stoker_runner_main`, and otherwise the `stoker` command.
   */
  const char *const *command;
  /** How many strings `command` has. */
  size_t command_count;
  /** The time limit for starting the worker, loading the code and running `setup`, together. 0 is a minute. */
  int64_t start_limit_ms;
} stoker_runner_options;

/**
 * A function for a worker to run. If there is neither `module` nor `library`, `function` and `setup` are names that
 * were given to `stoker_runner_register`.
 */
typedef struct stoker_timed_call {
  /** Set it to the size of the struct. */
  size_t struct_size;
  /** A module for the CPU, or 0. */
  stoker_module module;
  /** A shared library, or NULL. */
  const char *library;
  /** The name of the `stoker_timed_fn` to time. */
  const char *function;
  /** NULL, or the name of a `stoker_timed_fn` that runs first, on the same input, and is not timed. */
  const char *setup;
  /** The function's input. */
  const void *input;
  /** The size of `input`, in bytes. */
  size_t input_size;
  /** The worker is killed if `function` runs for longer. 0 is ten seconds; `STOKER_FOREVER` is no limit. */
  int64_t limit_ms;
} stoker_timed_call;

/** The function returned 0. */
#define STOKER_TIMED_SUCCEEDED 0
/** The function or its set-up returned an error of its own. */
#define STOKER_TIMED_FAILED 1
/** The worker died or exited during the function or its set-up. */
#define STOKER_TIMED_CRASHED 2
/** The function ran for longer than `limit_ms`, and the worker was killed. */
#define STOKER_TIMED_TIMED_OUT 3
/** The worker did not start, the function was not found, or the set-up did not end in time. */
#define STOKER_TIMED_NOT_STARTED 4

/** How a timed call ended. */
typedef struct stoker_timed_result {
  /** Set it to the size of the struct. */
  size_t struct_size;
  /** One of `STOKER_TIMED_*`. */
  uint32_t outcome;
  /**
   * For `STOKER_TIMED_FAILED`, the function's error code. For `STOKER_TIMED_CRASHED`, the signal, or 0 if the worker
   * exited.
   */
  int32_t code;
  /** How long a function that succeeded took, by the worker's clock. */
  uint64_t nanoseconds;
  /** The function's output, aligned as by `malloc`. */
  const void *output;
  /** The size of `output`, in bytes. */
  size_t output_size;
  /** What went wrong, or `""`. */
  const char *message;
} stoker_timed_result;

/**
 * One implementation of the work that is being tuned. All the candidates in an array must have the same `struct_size`.
 */
typedef struct stoker_tune_candidate {
  /** Set it to the size of the struct. */
  size_t struct_size;
  /** A name that no other candidate in the array has. */
  const char *name;
  /** What the worker runs. Unused, and may be NULL, if there is a `measure` callback. */
  const stoker_timed_call *call;
  /** NULL, or how to compile the module for `call`. It is compiled only by the process that does the tuning. */
  const stoker_compile_options *compile;
} stoker_tune_candidate;

/**
 * Runs a candidate once, on the calling thread. Returning any status but `STOKER_OK` rejects the candidate.
 *
 * `STOKER_CLOSED` instead cancels the tuning, which returns that status: nothing is stored, and a waiting caller tunes
 * instead. The callback may write its own measurement, such as a device's, to `nanoseconds`. If it does not, the whole
 * callback is timed.
 */
typedef stoker_status (*stoker_tune_measure_fn)(void *user, size_t candidate, uint64_t *nanoseconds);

/**
 * Checks a candidate's output after its first run, on the calling thread. Returning any status but `STOKER_OK` rejects
 * the candidate.
 *
 * `STOKER_CLOSED` cancels the tuning, as it does from `measure`. `output` is empty if there is a `measure` callback.
 */
typedef stoker_status (*stoker_tune_check_fn)(void *user, size_t candidate, const void *output, size_t size);

/** What to tune. */
typedef struct stoker_tune_options {
  /** Set it to the size of the struct. */
  size_t struct_size;
  /**
   * Identifies the problem, such as an operator with its shapes. The cache key also covers the hardware and the
   * candidates.
   */
  const void *key;
  /** The size of `key`, in bytes. */
  size_t key_size;
  /** The implementations to choose from. */
  const stoker_tune_candidate *candidates;
  /** How many `candidates` there are. */
  size_t candidate_count;
  /** The device that the candidates run on. NULL is the CPU. */
  const char *device;
  /** The cache that stores the result. 0 is the default cache. */
  stoker_cache cache;
  /** The runner that times the candidates. 0 uses one with default options. */
  stoker_runner runner;
  /** NULL, or a callback that times the candidates in this process, instead of in a worker. */
  stoker_tune_measure_fn measure;
  /** NULL, or a callback that checks each candidate's output. */
  stoker_tune_check_fn check;
  /** The first argument of both callbacks. */
  void *user;
  /** The number of timed runs of each candidate, after one warm-up run. 0 is 5. */
  size_t repeats;
} stoker_tune_options;

/**
 * Registers a function of this program under a name that a `stoker_timed_call` can use.
 *
 * Call it before `stoker_runner_main`. `user` must stay valid for the life of the process.
 */
stoker_status stoker_runner_register(const char *name, stoker_timed_fn function, void *user);

/**
 * If a runner started this process as its worker, serves that runner and never returns. Otherwise it returns at once.
 *
 * Call it early in `main`, before any thread or device is started, because a worker forks here. Runners then start
 * this program as their worker, with its own arguments, and do not need the `stoker` command.
 */
stoker_status stoker_runner_main(void);

/**
 * Creates a runner. `options` may be NULL. No worker starts until the first call.
 *
 * The worker, and every process that it has started, is killed when the runner is released or this process dies.
 *
 * The worker is reused until a call crashes or passes its limit. What it prints goes to the host's standard error.
 */
stoker_status stoker_runner_create(const stoker_runner_options *options, stoker_runner *runner);

/**
 * Runs and times a function in the worker. It returns `STOKER_OK` even if the function fails, crashes or hangs:
 * `result->outcome` says which.
 *
 * Set `result->struct_size` first. The result's output and message are valid until the caller releases `hold`.
 */
stoker_status stoker_runner_call(stoker_runner runner,
                                 const stoker_timed_call *call,
                                 stoker_timed_result *result,
                                 stoker_handle *hold);

/**
 * Times the candidates, and returns the index of the fastest. The result is cached, so only one of the callers that
 * share the cache and have the same hardware does the timing.
 *
 * Candidates that hang, crash, do not compile or fail `check` are skipped; if all are, the call gives
 * `STOKER_E_NOT_FOUND`. `timeout_ms` limits only the wait for another caller's tuning.
 *
 * `report` may be NULL. Otherwise it receives a handle, which the caller releases, and whose `stoker_describe` has
 * each candidate's time.
 *
 * If the process that is tuning dies, a waiter takes over. A device is identified by its name, architecture, compute
 * units and driver.
 */
stoker_status stoker_tune(const stoker_tune_options *options,
                          int64_t timeout_ms,
                          size_t *winner,
                          stoker_handle *report);

/* ==== The interpreter (Cargo feature `eager`) ===================================================================== */

/** An asynchronous executor: it runs operators in the order in which they were applied. Any thread may use it. */
typedef stoker_handle stoker_channel;
/** An immutable array, whose elements may not have been computed yet. It belongs to one channel. */
typedef stoker_handle stoker_tensor;
/** An operator: a type, such as `Conv`, with its attributes. It works on any channel, and a forked child may use it. */
typedef stoker_handle stoker_op;
/** A gradient tape: a record of the operators that lead from some tensors to a result. */
typedef stoker_handle stoker_tape;
/** A map from names to the tensors of one channel. A child scope also sees its ancestors' names. */
typedef stoker_handle stoker_scope;
/** Copies of some tensors, packed into a few flat buffers for a collective call such as an all-reduce. */
typedef stoker_handle stoker_buckets;

/** Scope flag: use only the scope's own names, and not its ancestors'. */
#define STOKER_SCOPE_LOCAL 1

/**
 * Tensor flag: the tensor has no dimensions, and stands for a literal such as the 0.1 in `x * 0.1`. Combined with a
 * `float16` or `bfloat16` tensor, it takes part in the arithmetic as a `float32`, and the result has the other
 * tensor's type. With any other type it is promoted as usual.
 */
#define STOKER_TENSOR_SCALAR 1

/** For `stoker_channel_create`. */
typedef struct stoker_channel_options {
  /** The size of this struct. */
  size_t struct_size;
  /** The limit on operators that are waiting to run. At the limit, applying another one waits. 0 is 1024. */
  size_t max_pending;
  /** The limit on the bytes that waiting operators will write, or keep from being freed. 0 is 1 GiB. */
  size_t max_pending_bytes;
  /**
   * The timeout of calls that have no `timeout_ms`. They wait while the channel is at one of the limits above, or
   * for a pending value that determines a shape. 0 and `STOKER_FOREVER` wait for ever.
   */
  int64_t timeout_ms;
  /** The stream on which the device's kernels are queued. 0 creates one. */
  stoker_stream stream;
  /** The seed of the channel's random numbers. 0 picks a new seed for each channel. */
  uint64_t seed;
} stoker_channel_options;

/** For `stoker_tensor_put_as`. */
typedef struct stoker_tensor_options {
  /** The size of this struct. */
  size_t struct_size;
  /** The tensor's device. NULL is the channel's. */
  const char *device;
  /** NULL, or the scale and zero point of the array's quantised integers. */
  const stoker_quantization *quantization;
  /** The elements are converted to this type, as by `Cast`. 0 keeps the array's. */
  uint32_t dtype;
  /** 0 or `STOKER_TENSOR_SCALAR`. */
  uint32_t flags;
} stoker_tensor_options;

/**
 * Load flag: map the files instead of reading them, so that all processes that do so share one copy of the elements.
 *
 * While any of the tensors lives, the files must not be overwritten or truncated, or the tensors change and the
 * process may die of SIGBUS. Removing a file, or replacing it as `stoker_scope_save` does, is safe. A tensor is read
 * as usual if it goes to an accelerator, or if the file does not align it for its dtype.
 */
#define STOKER_LOAD_MAP 1

/** For `stoker_scope_load_with`. */
typedef struct stoker_load_options {
  /** The size of this struct. */
  size_t struct_size;
  /** The names of the tensors to load. NULL is all of them. */
  const char *const *names;
  /** How many names there are. */
  size_t name_count;
  /** 0 or `STOKER_LOAD_MAP`. */
  uint32_t flags;
  /** Must be 0. */
  uint32_t reserved;
} stoker_load_options;

/** A tensor's dtype, shape and device. `shape` and `strides` are valid until the tensor's handle is released. */
typedef struct stoker_tensor_properties {
  /** Set it to the size of the struct. */
  size_t struct_size;
  /** The size of its elements in bytes, if they were stored densely. */
  size_t size;
  /** `rank` extents. */
  const int64_t *shape;
  /** `rank` strides, in elements. A view's may be zero or negative. */
  const int64_t *strides;
  /** How many dimensions it has. */
  uint32_t rank;
  /** The elements' type. For a quantised tensor it is the stored integer type. */
  uint32_t dtype;
  /** A quantised tensor's scale, and otherwise 0. */
  float scale;
  /** A quantised tensor's zero point. */
  int32_t zero_point;
  /** The device that holds it. */
  stoker_device_id device;
} stoker_tensor_properties;

/**
 * Creates a channel. `device` is the default device of its tensors. `options` may be NULL.
 *
 * Releasing a channel does not wait: its pending operators still run, and its tensors and tapes stay valid.
 *
 * A small operator runs on the caller's thread when nothing is pending. Others run on the channel's worker thread,
 * which starts when it is first needed and ends after 2 s without work. On the CPU, tensors of up to 64 KiB come from
 * `malloc`, and larger ones from the pool. Operators that are pending at a fork run only in the parent.
 *
 * At exit, Stoker's handler runs before the destructors of drivers and compilers. To keep that order it redirects
 * `__cxa_atexit` in NVRTC, LLVM, PoCL, plug-ins and their dependencies. The handler also waits for an OpenCL kernel's
 * first launch, which may compile.
 *
 * From then on, compiling or loading a device's module, or the first launch of the host's own OpenCL kernel, gives
 * `STOKER_E_STATE`, and a built-in operator that would need a compiler runs on the CPU. The paused threads resume if
 * anything waits for them, or if the exit takes over 5 s.
 *
 * A driver that has already shut down gives `STOKER_E_DEVICE`.
 */
stoker_status stoker_channel_create(const char *device,
                                    const stoker_channel_options *options,
                                    stoker_channel *channel);

/**
 * Waits until every operator applied so far has finished, on every device, and the inputs that only those operators
 * still used have been released.
 *
 * If an operator has failed since the last sync, this returns its error, unless reading a tensor has returned it
 * already. The channel stays usable either way. Called from one of the channel's own callbacks, it fails with
 * `STOKER_E_STATE`.
 */
stoker_status stoker_channel_sync(stoker_channel channel, int64_t timeout_ms);

/**
 * Returns the stream on which the channel queues its device's kernels, for example for `stoker_queue_bind`. The caller
 * releases the new handle.
 *
 * An operator reaches the stream some time after it is applied. To order your own work after an operator, pass your
 * stream to `stoker_tensor_data`.
 */
stoker_status stoker_channel_stream(stoker_channel channel, stoker_stream *stream);

/**
 * Returns the state of the channel's random generators after the operators applied so far. It does not wait.
 *
 * The state covers the channel's own generator, and the one for each operator's `seed` attribute. The text is valid
 * until the caller releases `hold`.
 */
stoker_status stoker_channel_get_random_state(stoker_channel channel, const char **state, stoker_handle *hold);

/**
 * Restores a state from `stoker_channel_get_random_state`, which may be that of any channel or device.
 *
 * Operators applied from now on draw the numbers that they would have drawn on that channel. After an error nothing
 * has changed.
 */
stoker_status stoker_channel_set_random_state(stoker_channel channel, const char *state);

/**
 * Creates a tensor on the channel's device from an array in host memory.
 *
 * The array is copied, so the caller may reuse it at once. Plain bytes become `uint8`.
 */
stoker_status stoker_tensor_put(stoker_channel channel, const stoker_array *host, stoker_tensor *tensor);

/** As `stoker_tensor_put`, with another device or dtype, a quantisation, or as a scalar. `options` may be NULL. */
stoker_status stoker_tensor_put_as(stoker_channel channel,
                                   const stoker_array *host,
                                   const stoker_tensor_options *options,
                                   stoker_tensor *tensor);

/**
 * Creates a tensor that reads the caller's array in place, without a copy. `device` is where the array is; NULL is the
 * CPU.
 *
 * The elements must already be written, and aligned for their type. They must stay valid and unchanged until `release`
 * is called, which happens on any thread once no tensor or operator uses them. Stoker never writes them. `release` may
 * be NULL.
 */
stoker_status stoker_tensor_borrow(stoker_channel channel,
                                   const char *device,
                                   const stoker_array *data,
                                   stoker_release_fn release,
                                   void *user,
                                   stoker_tensor *tensor);

/**
 * Creates a tensor for each of a batch's `count` columns, without a copy. `batch` is the hold from `stoker_queue_take`
 * or `stoker_queue_take_mapped`.
 *
 * The tensors are on the queue's device, or on the CPU for a `STOKER_COLUMN_HOST` column. The caller may release
 * `batch` at once: the slot is reused only when the hold and the tensors are released and the operators that read them
 * have finished.
 */
stoker_status stoker_tensor_from_batch(stoker_channel channel,
                                       stoker_handle batch,
                                       stoker_tensor *tensors,
                                       size_t count);

/**
 * Creates a tensor that reads a DLPack 1.x `DLManagedTensorVersioned`, with any strides, without a copy.
 *
 * On success Stoker owns `managed`, and calls its deleter after the last use. On failure the caller still owns it.
 * Operators on the tensor wait for the work queued so far on `stream`; if that is 0, the elements must already be
 * written. They must not change afterwards.
 */
stoker_status stoker_tensor_from_dlpack(stoker_channel channel,
                                        void *managed,
                                        stoker_stream stream,
                                        stoker_tensor *tensor);

/**
 * Exports a tensor as a read-only `DLManagedTensorVersioned` that shares its memory.
 *
 * The caller owns the result, and must call its deleter; the memory is valid until then. The call waits as
 * `stoker_tensor_data` does. A view keeps its strides, unless one is negative: then it is copied.
 */
stoker_status stoker_tensor_to_dlpack(stoker_tensor tensor, stoker_stream stream, int64_t timeout_ms, void **managed);

/**
 * Returns a new handle to a tensor with the same elements on `device`. They are copied only if they are on another.
 *
 * Like an operator, it returns before the copy is done, and is differentiable. If nothing is copied, a tape treats the
 * result and `tensor` as the same tensor.
 */
stoker_status stoker_tensor_to_device(stoker_tensor tensor, const char *device, stoker_tensor *moved);

/**
 * Returns another handle to the same tensor, which the caller releases. Nothing is copied, and a tape treats the two
 * as one.
 */
stoker_status stoker_tensor_share(stoker_tensor tensor, stoker_tensor *shared);

/**
 * Returns a new handle to the channel that a tensor belongs to, even if every other has been released. The caller
 * releases it.
 */
stoker_status stoker_tensor_channel(stoker_tensor tensor, stoker_channel *channel);

/** Returns a tensor's dtype, shape and device. It never waits, and works even if the tensor's operator failed. */
stoker_status stoker_tensor_get_properties(stoker_tensor tensor, stoker_tensor_properties *properties);

/**
 * Waits for a tensor, and returns its elements as a dense array in host memory.
 *
 * The array is read-only, and valid until this handle is released. If the tensor's operator failed, or one that it
 * depends on, every call returns that error.
 */
stoker_status stoker_tensor_value(stoker_tensor tensor, int64_t timeout_ms, stoker_array *host);

/**
 * Waits for a tensor as `stoker_tensor_value` does, and returns its elements as text for people, in nested lists.
 *
 * Real numbers have six significant digits, and 8-bit floats are shown as their bits. With more than 1000 elements,
 * only the ends of each axis are shown. The text is valid until the caller releases `hold`.
 */
stoker_status stoker_tensor_format(stoker_tensor tensor, int64_t timeout_ms, const char **text, stoker_handle *hold);

/**
 * Returns a tensor's elements as a dense array in its device's memory.
 *
 * The array is read-only, and valid until this handle is released. With a `stream` of that device, the call waits only
 * until the operator is queued, and makes the stream's later work wait for the result. With 0, the call waits for the
 * result. Errors are those of `stoker_tensor_value`.
 */
stoker_status stoker_tensor_data(stoker_tensor tensor,
                                 stoker_stream stream,
                                 int64_t timeout_ms,
                                 stoker_array *data);

/**
 * Creates an operator of one of ONNX's types, such as `"Conv"`, or of one that the host has registered.
 *
 * `attributes` is a JSON object with ONNX's names, such as `{"strides": [2, 2]}`, or NULL.
 *
 * For integer inputs, `Clip`'s attributes move inwards to whole numbers, so a `min` of 0.5 acts as 1. A bound that no
 * element can meet, such as a `min` of 300 for `uint8`, is an error, and so is a `value` for `Pad` that the type
 * cannot hold. The `broadcast` attribute of opsets before 7 is refused.
 */
stoker_status stoker_op_create(const char *type, const char *attributes, stoker_op *op);

/**
 * Applies an operator, and returns handles to its first `output_count` outputs without waiting for them. The caller
 * releases each.
 *
 * A zero handle is an omitted optional input. The caller may release the inputs at once. The operator runs on its
 * inputs' device. CPU inputs of up to 256 bytes, and inputs that only determine a shape, need not be on that device.
 *
 * Invalid inputs fail this call. An error during execution, such as an index out of range, is returned when an output,
 * or any tensor computed from one, is read. The call waits only if the channel is full or a shape depends on a pending
 * value.
 *
 * On an accelerator, a kernel depends on its operators and dtypes, and on its views' numbers of axes in steps of four.
 * A new shape compiles another only if the decomposition changes, as when an extent becomes 1 or cuBLAS cannot take
 * the strides. No more chains are fused once a device has 4096 kernels. Positions and offsets have 64 bits, and
 * nothing outside a matrix product is contracted into a fused multiply-add.
 *
 * If several indices are out of range, an accelerator's error may name any of them. A negative label is reported as
 * the number of classes.
 */
stoker_status stoker_op_apply(stoker_channel channel,
                              stoker_op op,
                              const stoker_tensor *inputs,
                              size_t input_count,
                              stoker_tensor *outputs,
                              size_t output_count);

/**
 * Returns the name of an operator's type, valid until the operator is released. `stoker_describe` has its attributes.
 */
stoker_status stoker_op_type(stoker_op op, const char **type_name);

/**
 * Sets `*equal` to 1 if two operators have the same type and attributes, however the JSON was spelled, and else to 0.
 */
stoker_status stoker_op_equal(stoker_op op, stoker_op other, uint32_t *equal);

/** Returns a hash that is the same for equal operators, in every process that uses this version of Stoker. */
stoker_status stoker_op_hash(stoker_op op, uint64_t *hash);

/**
 * Disables the callbacks of `op`'s registered type. Call it before unloading them, or shutting down the language
 * runtime that they need.
 *
 * No further callback starts, and operators that need one, pending ones included, fail with `STOKER_E_STATE`. The call
 * waits for running callbacks, so it fails if it is called from one. It does not revoke the type's `gradient`: revoke
 * that separately.
 */
stoker_status stoker_op_revoke(stoker_op op, int64_t timeout_ms);

/**
 * Lists every type of operator with its attributes, dtypes and devices, as a JSON array that is valid until the caller
 * releases `hold`.
 */
stoker_status stoker_op_list(const char **json, stoker_handle *hold);

/**
 * Lists the operator types that have run as their decomposition into primitives, instead of a direct kernel or
 * gradient rule. The JSON array is valid until the caller releases `hold`.
 */
stoker_status stoker_op_list_decomposed(const char **json, stoker_handle *hold);

/** Empties the list that `stoker_op_list_decomposed` gives. */
stoker_status stoker_op_clear_decomposed(void);

/**
 * Returns the operator that computes the gradients of `op`'s inputs, or `STOKER_MISS` if no input gets a gradient.
 *
 * Each of `inputs` has a dtype and a shape, or the dtype 0 if it is omitted. It needs data only if its elements
 * determine a shape. `needs_gradient` has a byte for each input and `has_gradient` a byte for each output; 0 means no.
 *
 * `saved` receives a byte for each input, each output and each output's gradient, `input_count + 2 * output_count` in
 * all. The inputs of `backward` are those marked 1, in that order. It has an output for each input that is marked 1 in
 * `gets_gradient`. The caller releases `backward`. Under `STOKER_DECOMPOSE_BACKWARD` it consists only of primitives.
 * The result is memoised.
 *
 * A backward operator saves only the tensors that it reads, recomputes other values, and can itself be differentiated.
 * It treats no input as a scalar.
 */
stoker_status stoker_op_backward_graph(stoker_op op,
                                       const stoker_array *inputs,
                                       const uint8_t *needs_gradient,
                                       size_t input_count,
                                       const uint8_t *has_gradient,
                                       size_t output_count,
                                       stoker_op *backward,
                                       uint8_t *saved,
                                       uint8_t *gets_gradient);

/**
 * Starts recording the operators that any thread applies on the channel to the `watched` tensors, or to tensors
 * computed from them.
 *
 * The watched tensors must be floating-point. The tape keeps alive only the tensors that gradients need, until
 * `stoker_tape_gradients` or its release. Several tapes can record at once, and each records the others' backward
 * passes, which gives higher derivatives.
 */
stoker_status stoker_tape_begin(stoker_channel channel, const stoker_tensor *watched, size_t count, stoker_tape *tape);

/** Pauses recording. This tape treats tensors that are computed before `stoker_tape_resume` as constants. */
stoker_status stoker_tape_pause(stoker_tape tape);

/** Resumes recording. Pauses do not nest: one call undoes any number of them. */
stoker_status stoker_tape_resume(stoker_tape tape);

/**
 * Stops the tape, and returns the gradient of `output` with respect to each of the `count` watched tensors.
 *
 * `seed` is the gradient of `output` itself, of the same dtype and shape; 0 means all ones. A watched tensor on which
 * `output` does not depend gets zeroes. Like an operator's outputs, the gradients are returned before they are
 * computed. The caller releases them, and still releases the tape. After an invalid argument the tape is still
 * recording, and after a timeout, repeating the call resumes it.
 *
 * It fails with `STOKER_E_STATE` if the tape missed the forward pass: `output` was computed before the tape began or
 * during a pause, or depends on a watched tensor only through operators that were applied before the tape began.
 *
 * If `output` depends on a watched tensor both through recorded operators and through earlier ones, the earlier
 * results are constants. An `output` that is itself watched is never an error. To notice a missed forward pass, a
 * channel remembers the last 32,768 inputs of its operators. If another watched tensor does get a gradient, it looks
 * back only to the previous backward pass, so that state from earlier steps is a constant.
 */
stoker_status stoker_tape_gradients(stoker_tape tape,
                                    stoker_tensor output,
                                    stoker_tensor seed,
                                    stoker_tensor *gradients,
                                    size_t count);

/** Creates an empty scope for the tensors of a channel. */
stoker_status stoker_scope_create(stoker_channel channel, stoker_scope *scope);

/**
 * Creates an empty scope that also sees the names of `parent` and its ancestors, and keeps those scopes alive.
 *
 * A scope can have up to 1024 ancestors.
 */
stoker_status stoker_scope_create_child(stoker_scope parent, stoker_scope *child);

/**
 * Binds a name to a tensor in this scope, replacing any earlier binding here and hiding any in an ancestor.
 *
 * A name is any non-empty text. The scope keeps the tensor alive, and the caller still releases its own handle.
 */
stoker_status stoker_scope_set(stoker_scope scope, const char *name, stoker_tensor tensor);

/**
 * Looks up a name in the scope and then in its ancestors, nearest first. Returns `STOKER_MISS` if none has it.
 *
 * The caller releases the new handle. A tape treats it as the same tensor that was set. `flags` is 0 or
 * `STOKER_SCOPE_LOCAL`.
 */
stoker_status stoker_scope_get(stoker_scope scope, const char *name, uint32_t flags, stoker_tensor *tensor);

/** Removes a name from this scope, or returns `STOKER_MISS`. Its ancestors are not changed. */
stoker_status stoker_scope_remove(stoker_scope scope, const char *name);

/** Renames a tensor in this scope. If it fails, with `STOKER_E_NOT_FOUND` or `STOKER_E_EXISTS`, nothing has changed. */
stoker_status stoker_scope_rename(stoker_scope scope, const char *name, const char *new_name);

/**
 * Returns the names that `stoker_scope_get` would find with these flags, as a sorted JSON array of strings.
 *
 * It is valid until the caller releases `hold`.
 */
stoker_status stoker_scope_list(stoker_scope scope, uint32_t flags, const char **json, stoker_handle *hold);

/** As `stoker_scope_list`, but returns an array of `count` strings, which is valid until the caller releases `hold`. */
stoker_status stoker_scope_names(stoker_scope scope,
                                 uint32_t flags,
                                 const char *const **names,
                                 size_t *count,
                                 stoker_handle *hold);

/**
 * Sets a key of this scope's metadata: text that is saved in its checkpoints. A NULL `value` removes the key.
 *
 * It hides the same key in an ancestor. Keys that start with `stoker.` are reserved.
 */
stoker_status stoker_scope_set_metadata(stoker_scope scope, const char *key, const char *value);

/**
 * Returns the value for a key in the metadata of the scope or its nearest ancestor, or `STOKER_MISS`.
 *
 * It is valid until the caller releases `hold`. `flags` is 0 or `STOKER_SCOPE_LOCAL`.
 */
stoker_status stoker_scope_get_metadata(stoker_scope scope,
                                        const char *key,
                                        uint32_t flags,
                                        const char **value,
                                        stoker_handle *hold);

/**
 * Returns all that `stoker_scope_get_metadata` would find with these flags, as a JSON object of strings.
 *
 * It is valid until the caller releases `hold`.
 */
stoker_status stoker_scope_list_metadata(stoker_scope scope, uint32_t flags, const char **json, stoker_handle *hold);

/**
 * Returns the keys of `stoker_scope_list_metadata` as a sorted array of `count` strings, which is valid until the
 * caller releases `hold`.
 */
stoker_status stoker_scope_metadata_keys(stoker_scope scope,
                                         uint32_t flags,
                                         const char *const **keys,
                                         size_t *count,
                                         stoker_handle *hold);

/**
 * Saves the tensors that `stoker_scope_list` names as a safetensors file, which is synced to disk before this returns.
 *
 * The file has the metadata that `stoker_scope_list_metadata` returns, plus `"format": "pt"` unless that sets
 * `format`. It replaces any old file atomically: after a failure or a crash the old one is intact. `timeout_ms` limits
 * the wait for the tensors to be computed. A tensor that failed is an error, and so is `complex128`, which safetensors
 * lacks.
 *
 * A symbolic link at `path` is followed, and the old file's permissions are kept. A killed process leaves a
 * `.stoker-*.tmp` only if the file system lacks `O_TMPFILE`, or the kill comes just before the rename.
 */
stoker_status stoker_scope_save(stoker_scope scope, const char *path, uint32_t flags, int64_t timeout_ms);

/**
 * Loads every tensor of a checkpoint into this scope, on the channel's device. After an error nothing is set.
 *
 * `path` is a safetensors file, a sharded checkpoint's index, whose name ends in `.json`, or a folder that has
 * `model.safetensors` or `model.safetensors.index.json`. Shards are looked for beside `path` itself, even if that is a
 * symbolic link. An index whose shard has an absolute name, or one with `..`, is refused.
 *
 * It also sets the files' metadata, except the reserved keys. A missing file gives `STOKER_E_NOT_FOUND`, and a damaged
 * one `STOKER_E_IO`. Damaged elements are detected only in files that Stoker wrote, which have a checksum.
 *
 * Keys of the scope's metadata that the files lack are kept.
 */
stoker_status stoker_scope_load(stoker_scope scope, const char *path);

/**
 * As `stoker_scope_load`, but can load only some tensors, or map the files. `options` may be NULL.
 *
 * A name that the checkpoint lacks gives `STOKER_E_NOT_FOUND`. Only the shards that have the chosen tensors are
 * opened. A checksum covers a whole file, so it is not checked if some of the file's tensors are left out.
 */
stoker_status stoker_scope_load_with(stoker_scope scope, const char *path, const stoker_load_options *options);

/**
 * Returns the sorted names of the tensors that `stoker_scope_load` would load, and reads only a header or an index.
 *
 * The array of `count` strings is valid until the caller releases `hold`.
 */
stoker_status stoker_checkpoint_names(const char *path, const char *const **names, size_t *count, stoker_handle *hold);

/**
 * Queues copies of tensors, all on one device, into a few flat buffers. `bucket_count` receives the number of buffers.
 *
 * Each tensor in turn is appended to the latest bucket of its dtype. It starts a new bucket if that one would exceed
 * `max_bytes` (0 is 25 MiB) or `max_count` tensors (0 is 1024). Ranks that pack the same shapes therefore get the same
 * buckets.
 */
stoker_status stoker_buckets_pack(stoker_channel channel,
                                  const stoker_tensor *tensors,
                                  size_t count,
                                  size_t max_bytes,
                                  size_t max_count,
                                  stoker_buckets *buckets,
                                  size_t *bucket_count);

/**
 * Returns one bucket as a 1-D array in its device's memory. The caller may overwrite it until `stoker_buckets_unpack`.
 *
 * It waits as `stoker_tensor_data` does, and returns the error of any tensor in the bucket that failed.
 */
stoker_status stoker_buckets_data(stoker_buckets buckets,
                                  size_t index,
                                  stoker_stream stream,
                                  int64_t timeout_ms,
                                  stoker_array *data);

/**
 * Returns `count` tensors with the packed tensors' shapes and the buckets' current contents, without a copy.
 *
 * Operators on them wait for the work queued so far on `stream`. If that is 0, all writes to the buckets must have
 * finished.
 *
 * A bucket is freed once the handle of the buckets and its last view have been released.
 */
stoker_status stoker_buckets_unpack(stoker_buckets buckets, stoker_stream stream, stoker_tensor *tensors, size_t count);

/* ==== Operators by name, and indexing (Cargo feature `eager`) ===================================================== */

/** Operand kind: an omitted input, or an attribute's default. */
#define STOKER_OPERAND_NONE 0
/** Operand kind: `tensor`. */
#define STOKER_OPERAND_TENSOR 1
/** Operand kind: false if `integer` is 0, and otherwise true. */
#define STOKER_OPERAND_BOOL 2
/** Operand kind: `integer`. */
#define STOKER_OPERAND_INT 3
/** Operand kind: `integer`, converted to `uint64_t`. */
#define STOKER_OPERAND_UINT 4
/** Operand kind: `real`. */
#define STOKER_OPERAND_REAL 5
/** Operand kind: `count` numbers of type `dtype` at `data`. */
#define STOKER_OPERAND_LIST 6
/** Operand kind: `count` bytes of text at `data`. Only an attribute can be text. */
#define STOKER_OPERAND_TEXT 7
/** Operand kind: `count` strings, where `data` is an array of `const char *`. */
#define STOKER_OPERAND_TEXTS 8

/**
 * An operator's input or an attribute's value: a tensor, or a literal. Fields that its kind does not use are ignored.
 */
typedef struct stoker_operand {
  /** One of `STOKER_OPERAND_*`. */
  uint32_t kind;
  /**
   * The type of a list's elements, or the type that a number has unless a tensor decides. For a number, 0 is `bool`,
   * `int64` or `float32`.
   */
  uint32_t dtype;
  /** A tensor. The caller still owns it. */
  stoker_tensor tensor;
  /** An integer or a boolean. */
  int64_t integer;
  /** A real number. */
  double real;
  /** The items of a list, or the bytes of text. */
  const void *data;
  /** How many there are. */
  size_t count;
} stoker_operand;

/** One attribute of an operator. */
typedef struct stoker_attribute {
  /** ONNX's name for it. */
  const char *name;
  /** Its value. A dtype is given by its number or its name. */
  stoker_operand value;
} stoker_attribute;

/** Index kind: the position `start`, which drops its axis. A negative one counts from the end. */
#define STOKER_INDEX_POSITION 0
/** Index kind: Python's `start:stop:step`. */
#define STOKER_INDEX_SLICE 1
/** Index kind: a new axis of extent 1. */
#define STOKER_INDEX_NEW_AXIS 2
/** Index kind: as many whole axes as the other items leave. */
#define STOKER_INDEX_ELLIPSIS 3
/** Index kind: `tensor`, which has integer positions or is a boolean mask. */
#define STOKER_INDEX_TENSOR 4

/** Index flag: the slice ignores `start`, and begins at the end of the axis from which `step` leads away. */
#define STOKER_INDEX_NO_START 1
/** Index flag: the slice ignores `stop`, and runs to the end of the axis. */
#define STOKER_INDEX_NO_STOP 2

/** One item of a subscript. Fields that its kind does not use are ignored. */
typedef struct stoker_index {
  /** One of the index kinds. */
  uint32_t kind;
  /** Any of the index flags. */
  uint32_t flags;
  /** A position, or the first one of a slice. */
  int64_t start;
  /** The position before which a slice ends. */
  int64_t stop;
  /** The distance between a slice's positions. It may be negative, but not 0. */
  int64_t step;
  /** A tensor of the same channel. The caller still owns it. */
  stoker_tensor tensor;
} stoker_index;

/**
 * Applies the built-in operator of this type, and returns handles to its first `output_count` outputs. It is
 * `stoker_op_create` and `stoker_op_apply` in one call, whose inputs may also be numbers and lists.
 *
 * A `channel` of 0 is that of the first tensor among the inputs. Each thread remembers the operators that it has
 * named, so a repeated call does not parse its attributes again. A registered type never takes a built-in one's place.
 *
 * A literal takes the dtype of the tensors that it is promoted with, as `stoker_dtype_of_number` says, and a number is
 * a scalar as with `STOKER_TENSOR_SCALAR`. An input that is not promoted, such as a shape or indices, takes that dtype
 * only if it is real. A comparison accepts an integer that the tensor's dtype cannot hold.
 */
stoker_status stoker_op_invoke(stoker_channel channel,
                               const char *type,
                               const stoker_attribute *attributes,
                               size_t attribute_count,
                               const stoker_operand *inputs,
                               size_t input_count,
                               stoker_tensor *outputs,
                               size_t output_count);

/**
 * Returns the dtype that a number takes beside a tensor of type `like`.
 *
 * As in PyTorch, that is `like`, unless the number is of a higher kind. The kinds are boolean, integer, real and
 * complex, and a number's kind is that of its `dtype`, which it then keeps. An integer that `like` cannot hold is an
 * error.
 */
stoker_status stoker_dtype_of_number(const stoker_operand *operand, uint32_t like, uint32_t *dtype);

/**
 * Returns what NumPy gives for `tensor[indices[0], indices[1], ...]`. The caller releases it.
 *
 * It applies operators, so it has a gradient and waits as `stoker_op_apply` does. Without a tensor among the indices
 * the result is a view. A position out of range fails this call, but one within a tensor fails when the result is
 * read. The call waits for a mask's elements, since they decide the shape.
 */
stoker_status stoker_tensor_index(stoker_tensor tensor,
                                  const stoker_index *indices,
                                  size_t count,
                                  stoker_tensor *result);

/* ==== Models (Cargo feature `eager`) ============================================================================== */

/** An ONNX model with its weights. Several threads may run it at once, each on a channel of its own. */
typedef stoker_handle stoker_model;
/** An immutable list of tensors, which some models take or give. */
typedef stoker_handle stoker_sequence;

/** Model flag: run the nodes exactly as the file has them, with nothing folded, recognised or packed. */
#define STOKER_MODEL_UNOPTIMIZED 1

/** A model's list of the inputs that have no initializer. */
#define STOKER_MODEL_INPUTS 0
/** A model's list of outputs. */
#define STOKER_MODEL_OUTPUTS 1
/** A model's list of weights, which are the initializers of its main graph. */
#define STOKER_MODEL_WEIGHTS 2

/** Value flag: it is a `stoker_sequence` of such tensors. */
#define STOKER_VALUE_SEQUENCE 1
/** Value flag: it may be absent, which the handle 0 stands for. */
#define STOKER_VALUE_OPTIONAL 2
/** Value flag: the model does not declare its rank. */
#define STOKER_VALUE_ANY_RANK 4
/**
 * Value flag: it is a weight that looks trainable, and not like a running statistic, a mask or another constant. ONNX
 * does not record that, so this is a guess from how the graph uses it.
 */
#define STOKER_VALUE_PARAMETER 8

/** For `stoker_model_load` and `stoker_model_load_bytes`. */
typedef struct stoker_model_options {
  /** The size of this struct. */
  size_t struct_size;
  /** The folder that has the model's external weights. NULL is that of the model's file. */
  const char *folder;
  /** 0 or `STOKER_MODEL_UNOPTIMIZED`. */
  uint64_t flags;
} stoker_model_options;

/**
 * The name and declared type of an input, an output or a weight. Its pointers are valid until the model is released.
 */
typedef struct stoker_value_info {
  /** Set it to the size of the struct. */
  size_t struct_size;
  /** Its name in the file. */
  const char *name;
  /** `rank` extents. A symbolic one is -1. */
  const int64_t *shape;
  /** `rank` names, such as `batch`. That of a fixed or unnamed extent is empty. */
  const char *const *axis_names;
  /** How many dimensions it has. */
  size_t rank;
  /** The elements' type, or 0 if the model does not declare one. */
  uint32_t dtype;
  /** `STOKER_VALUE_*` flags. */
  uint32_t flags;
} stoker_value_info;

/**
 * Loads an ONNX file, and any external weights that it names. `options` may be NULL.
 *
 * The files are read in full, and may change afterwards. A missing one gives `STOKER_E_NOT_FOUND`, and a damaged one
 * `STOKER_E_IO`. `STOKER_E_UNSUPPORTED` lists every operator and type that the model needs and Stoker lacks. A node of
 * another domain than ONNX's means the operator that is registered under its name when the model is loaded.
 */
stoker_status stoker_model_load(const char *path, const stoker_model_options *options, stoker_model *model);

/**
 * As `stoker_model_load`, for the bytes of a file. The model keeps no pointer to them.
 *
 * It can have external weights only if `options` gives their folder.
 */
stoker_status stoker_model_load_bytes(const void *data,
                                      size_t size,
                                      const stoker_model_options *options,
                                      stoker_model *model);

/** Returns the length of a list: `STOKER_MODEL_INPUTS`, `STOKER_MODEL_OUTPUTS` or `STOKER_MODEL_WEIGHTS`. */
stoker_status stoker_model_count(stoker_model model, uint32_t list, size_t *count);

/** Describes one item of a list. The lists are in the file's order. */
stoker_status stoker_model_get_info(stoker_model model, uint32_t list, size_t index, stoker_value_info *info);

/**
 * Returns a weight as the file has it, as a tensor on a channel. The caller releases the new handle.
 *
 * To a tape, it is the tensor that the model uses in its runs on that channel, unless a run replaces it. A name that is
 * not in `STOKER_MODEL_WEIGHTS` gives `STOKER_E_NOT_FOUND`.
 */
stoker_status stoker_model_get_weight(stoker_model model,
                                      stoker_channel channel,
                                      const char *name,
                                      stoker_tensor *tensor);

/**
 * Applies a model's nodes on a channel's device, and returns all its outputs in order, before they are computed.
 *
 * `values` has a tensor of that channel for each input, or a `stoker_sequence`, or 0 for an optional that is absent.
 * `names` says which input each is, and may also name weights, which are then replaced for this run. If it is NULL, the
 * values are the inputs in order. `output_count` must be the number of outputs, and the caller releases each of them.
 *
 * A value must have the declared shape. It is converted if it has another floating-point type than the declared one, or
 * a narrower integer type.
 *
 * `timeout_ms` limits the waits for space in the channel, and for values that decide a shape or a branch. It also ends
 * a loop. After `STOKER_TIMEOUT` there are no outputs, and another call starts from the beginning.
 */
stoker_status stoker_model_run(stoker_model model,
                               stoker_channel channel,
                               const char *const *names,
                               const stoker_handle *values,
                               size_t count,
                               int64_t timeout_ms,
                               stoker_handle *outputs,
                               size_t output_count);

/**
 * Creates the operator of one serialised ONNX `NodeProto`, with the meaning that its attributes have in this opset.
 *
 * Before opset 13, `Softmax`, `LogSoftmax` and `Hardmax` flattened their input from `axis` on. A model does so too, but
 * the operator alone does not.
 */
stoker_status stoker_op_create_from_node(const void *data, size_t size, int64_t opset, stoker_op *op);

/** Creates a sequence of tensors. It keeps them alive, and the caller still releases its own handles. */
stoker_status stoker_sequence_create(const stoker_tensor *tensors, size_t count, stoker_sequence *sequence);

/** Returns the tensor at an index of a sequence, or `STOKER_END` past its end. The caller releases the new handle. */
stoker_status stoker_sequence_get(stoker_sequence sequence, size_t index, stoker_tensor *tensor);

/* ==== A host's own operators (Cargo feature `eager`) ============================================================== */

/** The registration of an operator type that the host defines. Releasing it frees the type's name. */
typedef stoker_handle stoker_registration;

/** The arguments of a shape rule or a kernel. It and all that it points to are valid until the callback returns. */
typedef struct stoker_op_call {
  /** The size of this struct. */
  size_t struct_size;
  /** The operator's attributes, as a JSON object. */
  const char *attributes;
  /**
   * The inputs, dense and read-only. An omitted input's struct is all zeroes. A shape rule gets `data` only for the
   * inputs in `value_inputs`.
   */
  const stoker_array *inputs;
  /** How many inputs there are. */
  size_t input_count;
  /** The dense outputs that a kernel must fill. NULL for a shape rule. */
  const stoker_array *outputs;
  /** How many outputs there are. */
  size_t output_count;
  /**
   * 0 if the arrays are in host memory. Otherwise they are on this stream's device, and the kernel must queue its
   * work on this stream. The library releases the handle.
   */
  stoker_stream stream;
  /** A callback that returns an error writes its reason here, as by `snprintf`. */
  char *message;
  /** The size of `message`, in bytes. */
  size_t message_size;
} stoker_op_call;

/** The shape and dtype of one output, which a shape rule fills in. This struct never grows. */
typedef struct stoker_op_output {
  /** The first `rank` are the extents. */
  int64_t shape[STOKER_MAX_RANK];
  /** How many dimensions it has. */
  uint32_t rank;
  /** The elements' type. */
  uint32_t dtype;
} stoker_op_output;

/**
 * A shape rule: fills in each of `outputs`, and returns `STOKER_OK` or an error. On entry each has the first input's
 * shape and dtype.
 *
 * It runs within the call that applies the operator. Its result is cached, so it must depend only on `call`.
 */
typedef stoker_status (*stoker_op_shape_fn)(void *user,
                                            const stoker_op_call *call,
                                            stoker_op_output *outputs);

/**
 * A kernel: fills the outputs and returns `STOKER_OK`, or returns an error, which reading any output then returns.
 *
 * It runs on the channel's worker thread, and is not called if an input has failed. Several channels may call it at
 * once.
 *
 * A call from within it that would wait for its own channel gives `STOKER_E_STATE`.
 */
typedef stoker_status (*stoker_op_kernel_fn)(void *user, const stoker_op_call *call);

/** For `stoker_op_register`. It needs a name, and `kernel` or `module`. */
typedef struct stoker_op_definition {
  /** The size of this struct. */
  size_t struct_size;
  /** The name to pass to `stoker_op_create`. */
  const char *type_name;
  /** How many inputs it takes, none of which may be omitted. 0 accepts any number, for the shape rule to check. */
  size_t input_count;
  /** How many outputs its callbacks always get. With 0, they get as many as `stoker_op_apply` asks for. */
  size_t output_count;
  /** The shape rule. NULL means elementwise: all inputs must have the same dtype and shape, which the outputs get. */
  stoker_op_shape_fn shape;
  /**
   * If bit `i` is set, the shape rule gets the elements of input `i`. Applying the operator then waits for that
   * input.
   */
  uint64_t value_inputs;
  /** The kernel. Except on `device`, it gets host memory: tensors on other devices are copied to the host and back. */
  stoker_op_kernel_fn kernel;
  /** NULL, or a device or type of device on which `kernel` gets device memory and a stream. */
  const char *device;
  /** 0, or a module that has the kernel. The caller may release its handle as soon as `stoker_op_register` returns. */
  stoker_module module;
  /**
   * The kernel's name in `module`. For the CPU it is a `stoker_op_kernel_fn`, in place of `kernel`.
   *
   * For a device it takes the address of each input and each output, and then the first output's number of
   * elements as an `int64_t`. It runs with at least that many threads, along the first axis. `input_count` and
   * `output_count` must be set, and `kernel`, if there is one, serves the other devices.
   */
  const char *symbol;
  /**
   * NULL, or the operator type that computes this type's gradients. Register it before creating operators of this
   * type.
   *
   * It gets the same attributes. Its inputs are the saved inputs, the saved outputs and every output's gradient. Its
   * outputs are a gradient for each floating-point input.
   */
  const char *gradient;
  /** Bit `i` saves input `i` for `gradient`. */
  uint64_t saved_inputs;
  /** Bit `i` saves output `i` for `gradient`. */
  uint64_t saved_outputs;
  /**
   * Called once the registration and its operators have been released, and no pending work or tape needs them.
   * May be NULL.
   */
  stoker_release_fn release;
  /** The first argument of every callback. */
  void *user;
} stoker_op_definition;

/**
 * Registers an operator type, which `stoker_op_create` accepts until `registration` is released.
 *
 * The definition is copied. Operators that were created before the release keep working. A name that is taken gives
 * `STOKER_E_EXISTS`, unless it is that of a built-in type that `stoker_op_list` marks as `replaceable`.
 */
stoker_status stoker_op_register(const stoker_op_definition *definition, stoker_registration *registration);

/**
 * As `stoker_op_revoke`, for every type whose definition had this `release` callback, even if no handle to it is left.
 *
 * Call it before unloading that function or shutting down the language runtime that it needs. `release` is then not
 * called for those types either. Types that are registered later are not affected.
 */
stoker_status stoker_op_revoke_all(stoker_release_fn release, int64_t timeout_ms);

/* ==== Groups (Cargo feature `redis`) ============================================================================== */

/** This process's membership of a group of ranks. Releasing it leaves the group. */
typedef stoker_handle stoker_group;

/** An embedded server for groups. Releasing it stops it. */
typedef stoker_handle stoker_group_server;

/** Group flag: the member requests the rank in `rank`. */
#define STOKER_GROUP_ASK_RANK 1
/** Group flag: the member is the root of broadcasts. If no member sets it, rank 0 is the root. */
#define STOKER_GROUP_ROOT 2

/**
 * Which group to join, and with which rank. Under a launcher such as torchrun, every field but `struct_size` may be
 * zero.
 */
typedef struct stoker_group_options {
  /** Set it to the size of the struct. */
  size_t struct_size;
  /** The group's name: any text, within `STOKER_NAMESPACE`. NULL is `""`. */
  const char *name;
  /**
   * `HOST:PORT` of an embedded server, or a Redis URL. NULL takes `STOKER_GROUP_SERVER`, else a server that rank 0
   * starts at `MASTER_ADDR`, on `MASTER_PORT` plus 314.
   */
  const char *server;
  /** The server's token or password. For an embedded server, NULL takes `STOKER_GROUP_TOKEN`. */
  const char *token;
  /** How many members the group has, up to 4096. 0 takes `WORLD_SIZE`. */
  size_t size;
  /**
   * The rank to request, with `STOKER_GROUP_ASK_RANK`. Without that flag, the rank is the variable `RANK` if the
   * size equals `WORLD_SIZE`, and is assigned otherwise.
   */
  uint32_t rank;
  /** `STOKER_GROUP_*` bits. */
  uint32_t flags;
} stoker_group_options;

/** How to start an embedded server. */
typedef struct stoker_group_server_options {
  /** Set it to the size of the struct. */
  size_t struct_size;
  /** A name or address of this machine, or `"0.0.0.0"` or `"::"` for all. NULL is 127.0.0.1. */
  const char *address;
  /**
   * The secret that members must present. NULL takes `STOKER_GROUP_TOKEN`. It is required unless the address is
   * loopback.
   */
  const char *token;
  /** The limit on the size of one command. 0 is 8 MiB. */
  size_t max_message_bytes;
  /** The limit on the total size of all groups' keys and values. 0 is 256 MiB. */
  size_t max_stored_bytes;
  /** The limit on connections, of which each member uses two. 0 is 16384. */
  uint32_t max_connections;
  /** The TCP port to listen on. 0 picks a free one. */
  uint32_t port;
} stoker_group_server_options;

/**
 * Starts an embedded server for groups on a thread of this process. It runs until `server` is released.
 *
 * `port` receives the port that it listens on. `options` and `port` may be NULL. Fails with `STOKER_E_EXISTS` if the
 * requested port is in use.
 *
 * A message above `max_message_bytes`, or a `set` above `max_stored_bytes` (of which a sixteenth is kept for
 * barriers), gives `STOKER_E_LIMIT`. Above `max_connections` a member keeps trying, and its timeout says why; mind
 * `ulimit -n`.
 *
 * A client has 5 s and 2 KiB a message until it shows the token. Data in transit may take `max_stored_bytes` plus four
 * messages, after which the slowest client is disconnected. The server answers only `AUTH`, `PING`, `SUBSCRIBE`,
 * `UNSUBSCRIBE`, `PUBLISH`, `PUBSUB NUMSUB`, `SETBIT`, `GET`, `HSETNX`, `HGET`, `PEXPIRE` and `DEL`.
 */
stoker_status stoker_group_serve(const stoker_group_server_options *options,
                                 stoker_group_server *server,
                                 uint32_t *port);

/**
 * Starts joining a group, and returns at once. A thread of the library connects to the server and finds the other
 * members.
 *
 * `options` may be NULL. The server need not have started yet. Call `stoker_group_join` next.
 *
 * Members meet only if these also agree, when the server is the launcher's or the size is `WORLD_SIZE`:
 * `TORCHELASTIC_RUN_ID`, and with it `MASTER_PORT`; `TORCHELASTIC_RESTART_COUNT` and torchrun's folder for the run, if
 * `LOCAL_WORLD_SIZE` equals `WORLD_SIZE`; and, if `STOKER_NAMESPACE` is unset and one `srun` or `mpirun` started
 * everything, `SLURM_STEP_ID` or `PMIX_NAMESPACE`.
 *
 * Groups in different Redis databases never meet. A forked child does not keep its parent's membership alive.
 *
 * Rank 0 starts the launcher's server with its first group, and it runs until the process ends. It listens on loopback
 * if `MASTER_ADDR` is loopback or `LOCAL_WORLD_SIZE` equals `WORLD_SIZE`. If `MASTER_PORT` plus 314 passes 65535, 314
 * is subtracted. If another process has a group server on that port, rank 0 uses that one, so two ranks 0 are an error
 * for all. If anything else holds the port for 5 s, `stoker_group_join` gives `STOKER_E_EXISTS`.
 */
stoker_status stoker_group_open(const stoker_group_options *options, stoker_group *group);

/**
 * Waits until every member has joined, and returns this member's rank, the group's size and the root's rank.
 *
 * Any output may be NULL. After a timeout the member is still joining, and the message names the missing ranks. Every
 * member gets `STOKER_E_PEER` if two request the same rank or both claim to be the root, if they disagree on the size,
 * or if one dies or leaves meanwhile.
 *
 * On a disagreement it waits up to 3 s, so that the remaining members can arrive and hear of it. If the first member
 * to arrive is stopped, timeouts say only that, and if the member that runs the server is, they name the server.
 *
 * A process that arrives after its group is complete waits for the next group of that name. A rank whose torchrun ends
 * before the group is complete gets `STOKER_E_PEER`, and is counted in no later group.
 *
 * A group cannot meet while its Redis Cluster slot is moving.
 */
stoker_status stoker_group_join(stoker_group group, int64_t timeout_ms, uint32_t *rank, size_t *size, uint32_t *root);

/**
 * Sets a key to a value of up to 4 MiB, which cannot change for the life of the group. It waits only for the server.
 *
 * Setting the same value again does nothing, and a different one gives `STOKER_E_EXISTS`. After a timeout the key may
 * or may not be set.
 */
stoker_status stoker_group_set(stoker_group group,
                               const char *key,
                               const void *value,
                               size_t value_size,
                               int64_t timeout_ms);

/**
 * Waits until a member has set a key. The value is aligned as by `malloc`, and valid until the caller releases `hold`.
 *
 * It gives `STOKER_E_PEER` once all the other members have left without setting the key. If Redis has evicted the
 * values, or every member was stopped for longer than `ttl`, it gives `STOKER_E_IO`, and so does setting a key again
 * that this member knows to have been set. Barriers still work then.
 */
stoker_status stoker_group_get(stoker_group group,
                               const char *key,
                               int64_t timeout_ms,
                               stoker_array *value,
                               stoker_handle *hold);

/**
 * Waits until every member has made this call. A member makes one barrier or broadcast at a time.
 *
 * A timeout's message names the missing ranks. The member still counts as having arrived, and its next call resumes
 * the same barrier. Fails with `STOKER_E_PEER` once a member has died or left.
 *
 * A death can take up to 8 s to be noticed in a large group that is still meeting or mostly gone. The embedded server
 * drops a vanished machine after 30 s, and Redis after twice its `tcp-keepalive`, but if data was on its way there it
 * takes until TCP gives up. Redis disconnects a stopped member once 8 MiB of messages have waited for a minute, and
 * each `set` sends about 120 bytes.
 */
stoker_status stoker_group_barrier(stoker_group group, int64_t timeout_ms);

/**
 * A barrier that also returns the root's `data`, of up to 4 MiB, to every member. The others may pass `(NULL, 0)`.
 *
 * `value` is valid until the caller releases `hold`. A call that is repeated after a timeout must pass the same data.
 */
stoker_status stoker_group_broadcast(stoker_group group,
                                     const void *data,
                                     size_t size,
                                     int64_t timeout_ms,
                                     stoker_array *value,
                                     stoker_handle *hold);

/**
 * Fails the group, for a member that cannot continue. Every member's calls then give `STOKER_E_PEER` with `message`,
 * which is truncated to 1024 characters.
 *
 * It does nothing if the group has already failed or this member has left. If not all members have joined yet, or the
 * server does not answer, it closes this member instead, and the others are told that it died. It waits only for the
 * server, and gives up when that has been silent for the `timeout` in its address, by default 2 s.
 */
stoker_status stoker_group_fail(stoker_group group, const char *message);

/**
 * Leaves the group, and waits until every other member has left or died, or the server has stopped.
 *
 * The process that runs the server should call this before it exits. Other members can just release the handle, which
 * leaves without waiting. Afterwards `set`, `get`, `barrier` and `broadcast` return `STOKER_CLOSED`.
 *
 * The last member to leave deletes the group's keys. If everyone's last call is a barrier, even the server's process
 * need only release. A silent server can delay a release by twice the `timeout` in its address.
 */
stoker_status stoker_group_leave(stoker_group group, int64_t timeout_ms);

/* ==== The profiler ================================================================================================ */

/** A finished recording of the profiler. Any thread may use it, and so may a forked child. */
typedef stoker_handle stoker_profile;

/** The profiler truncates a span's name or detail to this many bytes. */
#define STOKER_PROFILE_MAX_TEXT 1024
/** The smallest buffer that a recording can have. */
#define STOKER_PROFILE_MIN_BYTES 65536
/** The largest buffer that a recording can have. */
#define STOKER_PROFILE_MAX_BYTES 2147483648

/** For `stoker_profile_start`. */
typedef struct stoker_profile_options {
  /** The size of this struct. */
  size_t struct_size;
  /**
   * The limit on the recording's memory. Events beyond it are dropped and counted. 0 uses the flag
   * `STOKER_PROFILE_BYTES`, whose default is 64 MiB.
   */
  size_t max_bytes;
} stoker_profile_options;

/**
 * Starts recording the spans and counters of every thread, the library's and the host's. `options` may be NULL.
 *
 * A process has one recording at a time, so a second start fails with `STOKER_E_STATE`. The exception is a recording
 * that the flag `STOKER_PROFILE` began, which is stopped and saved. A forked child does not inherit a recording.
 *
 * In the flag `STOKER_PROFILE`, `%%` stands for `%`. Programs that run one after another replace each other's trace
 * unless the name has `%p`. An event's text takes extra space unless it was seen recently, and stopping needs up to 40
 * more bytes for each event. When the buffer fills, the earlier spans still end properly, the trace marks the place,
 * and `dropped` counts the rest. Device work queued behind 4,096 unfinished spans of one stream is dropped too.
 */
stoker_status stoker_profile_start(const stoker_profile_options *options);

/**
 * Stops the recording and returns a handle to it, or discards it if `profile` is NULL.
 *
 * Fails with `STOKER_E_STATE` if nothing is being recorded. A recording that the flag `STOKER_PROFILE` began is also
 * saved. Spans that are still open end now. The call does not wait for devices: sync them first, or their unfinished
 * work is left out.
 */
stoker_status stoker_profile_stop(stoker_profile *profile);

/** Returns 1 while a recording is under way and else 0, so that a host can skip making a span's text. */
uint32_t stoker_profile_is_on(void);

/**
 * Opens a span on this thread's track. `*span` receives a token for `stoker_profile_end`, or 0 if the span is not
 * being recorded. The token is not a handle, so do not release it.
 *
 * `detail` may be NULL. Both strings are copied, and may hold any bytes. Totals are grouped by name, so put whatever
 * varies in the detail. While nothing is being recorded, the call reads neither string, and costs one relaxed load.
 *
 * Text that is not UTF-8 becomes U+FFFD. A span that overlaps another without nesting, as those of coroutines do,
 * moves to an extra track. One that is open at the stop is marked `unfinished`.
 */
stoker_status stoker_profile_begin(const char *name, const char *detail, uint64_t *span);

/**
 * Ends a span, on any thread and in any order. It does nothing for 0, for a span that has ended, and for one of an
 * earlier recording.
 */
stoker_status stoker_profile_end(uint64_t span);

/** Records a counter's value, which the trace shows as a graph over time. Infinities and NaNs are ignored. */
stoker_status stoker_profile_counter(const char *name, double value);

/** Writes a profile as Chrome trace JSON, which Perfetto opens. The file is replaced whole or not at all. */
stoker_status stoker_profile_save(stoker_profile profile, const char *path);

/**
 * Returns a table of the time spent under each name, for people to read. It is valid until the caller releases `hold`.
 *
 * `stoker_describe` gives the same totals as JSON.
 *
 * `self` is a span's time less that of the spans within it.
 */
stoker_status stoker_profile_table(stoker_profile profile, const char **table, stoker_handle *hold);

#ifdef __cplusplus
}
#endif

#endif
