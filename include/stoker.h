/* Stoker keeps an accelerator fed. This file is generated from the library's source by `make generate`.
 *
 * - A status of 0 is success, a positive one is an ordinary outcome, and a negative one is an error. Errors and
 *   timeouts leave a message in stoker_last_error(). Outputs are written only on STOKER_OK.
 * - Every object is a handle, which stoker_release() ends. Any thread may use it unless its call says otherwise.
 *   Memory that a call returns comes with a `hold`: a handle whose release frees it.
 * - Zero a struct that starts with struct_size, and set that to its sizeof, for an output too. Zero in a field is its
 *   default. Unknown flag bits are errors.
 * - Text is UTF-8. Inputs are borrowed for the call unless its name says otherwise. (NULL, 0) is empty data.
 * - docs/limits.md lists the limits on sizes and counts, such as 128 KiB for a name or path.
 * - A timeout_ms of 0 polls, and STOKER_FOREVER waits. A call that timed out can be repeated.
 * - Callbacks run with none of our locks held and may call the library. They must not throw or longjmp.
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

/** Names one object of the library until `stoker_release`. 0 is never valid. */
typedef uint64_t stoker_handle;

/** The call did what was asked, and wrote its outputs. */
#define STOKER_OK 0
/** Nothing is stored under the key. */
#define STOKER_MISS 1
/** The deadline passed, and the call can be repeated. Nothing was changed, unless the call says otherwise. */
#define STOKER_TIMEOUT 2
/** An epoch has ended. */
#define STOKER_END 3
/** The object was shut down, or its handle was released during the wait. */
#define STOKER_CLOSED 4

/** An argument makes no sense. */
#define STOKER_E_ARGUMENT (-1)
/** A handle is zero, made up, already released, or of another kind. */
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
/** A driver, library or service that is needed is not there. */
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
/** The header's minor version. Later ones only add. */
#define STOKER_VERSION_MINOR 0
/** The header's patch version. */
#define STOKER_VERSION_PATCH 0
/** The header's version, in the form that `stoker_version` returns. */
#define STOKER_VERSION (((STOKER_VERSION_MAJOR * 10000) + (STOKER_VERSION_MINOR * 100)) + STOKER_VERSION_PATCH)

/** The most dimensions that an array or a tensor has. */
#define STOKER_MAX_RANK 16

/** A dense row-major array, or plain bytes when `dtype` is 0. This struct never grows. */
typedef struct stoker_array {
  /** The first byte. May be NULL when `size` is 0. */
  void *data;
  /** In bytes. */
  size_t size;
  /** `rank` extents. A shape that the library returns lives as long as its data. */
  const int64_t *shape;
  /** 0 for a scalar, and for plain bytes. */
  uint32_t rank;
  /** One of `STOKER_DTYPE_*`. */
  uint32_t dtype;
} stoker_array;

/**
 * Tells the host that the library is done with something lent to it.
 *
 * It runs exactly once if the call that took it succeeded, and never otherwise. It may run on any thread.
 */
typedef void (*stoker_release_fn)(void *user);

/** Returns the library's version as `major * 10000 + minor * 100 + patch`. Compare it with `STOKER_VERSION`. */
uint32_t stoker_version(void);

/** Returns the name of a status's constant, such as `"STOKER_TIMEOUT"`. The string is static and never NULL. */
const char *stoker_status_name(stoker_status status);

/** Returns the message of this thread's latest error or timeout, or `""`. It lasts until the thread's next one. */
const char *stoker_last_error(void);

/**
 * Ends any handle, on any thread, in any order.
 *
 * A call that is waiting on the handle returns `STOKER_CLOSED`. Objects made from it stay valid.
 */
stoker_status stoker_release(stoker_handle handle);

/**
 * Describes any object's state and statistics as a JSON object, whose `"kind"` says what the object is.
 *
 * The text lives until `hold` is released. Later versions add members and remove none.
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

/** The bytes in a dtype's serialised form. */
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

/** Gives the bytes in one element of `dtype`. */
stoker_status stoker_dtype_size(uint32_t dtype, size_t *size);

/** Gives the name of `dtype`, such as `"float32"`, as a static string. */
stoker_status stoker_dtype_name(uint32_t dtype, const char **name);

/** Gives the dtype with a name such as `"float32"` or `"f32"`, in any letter case. */
stoker_status stoker_dtype_parse(const char *name, uint32_t *dtype);

/**
 * Gives the dtype that an operator computes in when its inputs have dtypes `a` and `b`.
 *
 * Fails with `STOKER_E_ARGUMENT` where there is none, as for `uint64` with a signed integer.
 */
stoker_status stoker_dtype_promote(uint32_t a, uint32_t b, uint32_t *dtype);

/**
 * Writes a type as `STOKER_SERIALIZED_DTYPE_SIZE` bytes that mean the same on every machine.
 *
 * `quantization` is NULL for a type that is not quantised. `size` is the room at `bytes`.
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
/** Something went wrong and the work carries on. This is the default level. */
#define STOKER_LOG_WARN 2
/** Something failed. */
#define STOKER_LOG_ERROR 3
/** As a level to set: no messages at all. */
#define STOKER_LOG_OFF 4

/** One message. It and its strings, which are never NULL, are valid only during the handler's call. */
typedef struct stoker_log_record {
  /** The size of this struct in the library, which may be later than the header. */
  size_t struct_size;
  /** `STOKER_LOG_DEBUG` to `STOKER_LOG_ERROR`. */
  int32_t level;
  /** The line in `file`, or 0. */
  uint32_t line;
  /** UTF-8 text, without a final newline. */
  const char *message;
  /** The part that speaks, such as `stoker::queue`. */
  const char *target;
  /** The source file, or an empty string. */
  const char *file;
  /** The kernel's number for the thread that logged it, as `gettid` gives it. */
  uint64_t thread;
} stoker_log_record;

/** Receives the log's messages, one at a time. It may call the library. */
typedef void (*stoker_log_fn)(void *user, const stoker_log_record *record);

/**
 * Sends the log to `handler`, or with NULL back to standard error.
 *
 * The handler is called for one message at a time, on any thread, ours included. When this returns, the old
 * handler is not running and never runs again, so its data can be freed; the caller must therefore hold no lock
 * that the old handler takes. Called from within the handler, it does not wait.
 *
 * Any call may log, on the caller's thread. If the handler takes a lock that callers of the library may hold, use
 * `stoker_log_set_polling`.
 */
stoker_status stoker_log_set_handler(stoker_log_fn handler, void *user);

/** Logs messages of `level` and above from every target, overriding `STOKER_LOG`. `previous` may be NULL. */
stoker_status stoker_log_set_level(int32_t level, int32_t *previous);

/**
 * Makes messages wait for `stoker_log_poll`, for hosts whose handler cannot be called from just any thread.
 *
 * Up to `capacity` wait, in order; later ones are dropped and counted. A `capacity` of 0 delivers those that are
 * waiting and ends polling.
 */
stoker_status stoker_log_set_polling(size_t capacity);

/**
 * Runs the handler on this thread for each message that is waiting. Never blocks.
 *
 * `dropped` receives the number lost since the last poll. Either output may be NULL.
 */
stoker_status stoker_log_poll(uint64_t *delivered, uint64_t *dropped);

/**
 * Writes the host's own message to the log. A NULL `target` is `"host"`; `file` may be NULL and `line` 0.
 *
 * Bytes that are not UTF-8 are replaced.
 */
stoker_status stoker_log_write(int32_t level, const char *target, const char *file, uint32_t line, const char *message);

/* ==== Flags ======================================================================================================= */

/** Nobody has set the flag. */
#define STOKER_FLAG_FROM_DEFAULT 0
/** The value is that of the flag's environment variable, or of its group's. */
#define STOKER_FLAG_FROM_ENVIRONMENT 1
/** The value was set by a call, on the flag or on its group. */
#define STOKER_FLAG_FROM_CALL 2

/**
 * Sets a flag, overriding the environment. A NULL `value` undoes that.
 *
 * `name` is the environment variable's, in any letter case and with or without `STOKER_`. An unknown name gives
 * `STOKER_E_NOT_FOUND` and a bad value `STOKER_E_ARGUMENT`, each with the nearest match. Objects that exist
 * keep the values that they were made with, except channels, which take the new ones.
 */
stoker_status stoker_flag_set(const char *name, const char *value);

/**
 * Reads a flag as text, which lives until `hold` is released. Booleans read `"true"` or `"false"`.
 *
 * `source` receives one of `STOKER_FLAG_FROM_*`, and may be NULL.
 */
stoker_status stoker_flag_get(const char *name, const char **value, uint32_t *source, stoker_handle *hold);

/**
 * Lists every flag as a JSON array, which lives until `hold` is released.
 *
 * Each item has `name`, `type`, `value` (without passwords), `source`, `through`, `default`, `group` and `help`.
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
  /** Those that this build uses without asking. Others are used where they are found at run time. */
  uint64_t build_cpu_features;
  /** `"glibc"` or `"musl"`. */
  const char *libc;
  /** Such as `"2.36"`. musl does not tell, and gives `""`. */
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
 */
stoker_status stoker_version_compare(const char *a, const char *b, int32_t *order);

/**
 * Finds a shared library without loading it. The path lives until `hold` is released.
 *
 * With a NULL `needed_by`, it is the file that `stoker_library_preload` would take. Otherwise it is where that
 * library's dependency `name` resolves, and `name` may stop at any dot, as "libgomp" does. A name that leads
 * nowhere gives `STOKER_E_NOT_FOUND`, and a dependency that is needed but missing `STOKER_E_UNAVAILABLE`.
 */
stoker_status stoker_library_find(const char *name, const char *needed_by, const char **path, stoker_handle *hold);

/**
 * Loads a shared library for good, so that libraries loaded later find it and its symbols.
 *
 * A name with a slash is a path. Others, and its dependencies, are looked for in `STOKER_LIBRARY_PATH`, then where
 * the loader looks, then in CUDA's folders and pip's wheels. One that is there but will not load gives
 * `STOKER_E_UNAVAILABLE`, with the dependency or symbol that it lacks.
 */
stoker_status stoker_library_preload(const char *name);

/* ==== Devices, streams and memory ================================================================================= */

/** A queue of work on one device, which runs in order while the caller carries on. */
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

/** The event keeps the time at which it was reached, for `stoker_event_elapsed`. */
#define STOKER_EVENT_TIMED 1

/** Told that a stream's earlier work has ended. If `status` is an error, `stoker_last_error` has its message. */
typedef void (*stoker_stream_fn)(void *user, stoker_status status);

/** Memory from a pool, on a device or pinned on the host. */
typedef stoker_handle stoker_buffer;

/** A device's pool of its own memory. */
#define STOKER_POOL_DEVICE 0
/** A device's pool of pinned host memory. */
#define STOKER_POOL_PINNED 1

/** The device is the host's own processor under another name, so `xpux` never chooses it. */
#define STOKER_DEVICE_EMULATED 1
/** The device's compiler refuses double precision, so the interpreter leaves such work to the CPU. */
#define STOKER_DEVICE_LACKS_F64 2

/** A device's name and its parts. This struct never grows. */
typedef struct stoker_device_id {
  /** In its usual spelling, such as `"gpu1"`. */
  char name[48];
  /** Such as `"gpu"`. */
  char type_name[32];
  /** The number, or -1 if the name has none. */
  int64_t index;
} stoker_device_id;

/** What a device is. Text that its driver does not give is empty, and such numbers are 0. */
typedef struct stoker_device_properties {
  /** Set it to the size of the struct. */
  size_t struct_size;
  /** The product's name. */
  char name[256];
  /** What code is compiled for, such as `"sm_90"`. */
  char architecture[128];
  /** On CUDA, the newest version of CUDA that the driver supports. */
  char driver_version[128];
  /** The language of its kernels: `"cuda"`, `"opencl"`, or a plug-in's own word. */
  char language[32];
  /** In bytes. */
  uint64_t memory;
  /** Cores, multiprocessors or the like. */
  uint32_t compute_units;
  /** Any of `STOKER_DEVICE_EMULATED` and `STOKER_DEVICE_LACKS_F64`. */
  uint32_t flags;
} stoker_device_properties;

/** A pool's figures. Sizes are in bytes, and each buffer's is rounded up to 256. */
typedef struct stoker_pool_statistics {
  /** Set it to the size of the struct. */
  size_t struct_size;
  /** Held by buffers. */
  size_t in_use;
  /** Taken from the driver. */
  size_t reserved;
  /** The most that `in_use` has been. */
  size_t peak;
  /** The largest free range. */
  size_t largest_free_block;
  /** The most that may be reserved, or 0 for no limit. */
  size_t limit;
  /** How many buffers there are. */
  size_t buffers;
  /** How many of the driver's allocations make up `reserved`. */
  size_t chunks;
} stoker_pool_statistics;

/**
 * Takes a device's name apart, and gives its usual spelling. No driver or plug-in is touched.
 *
 * A device is a type and a number, with or without a colon, in any letter case: `cpu0`, `gpu1`, `cuda:1` (the same
 * one), `opencl0`. A bare type is the thread's current device of that type. `xpux`, or NULL, is the best type.
 */
stoker_status stoker_device_parse(const char *device, stoker_device_id *id);

/**
 * Gives the one device that a name means on this thread, starting its driver if need be.
 *
 * A type whose driver cannot start gives `STOKER_E_UNAVAILABLE` with the reason, and an unknown type or number
 * `STOKER_E_NOT_FOUND`. So does every call that takes a device.
 */
stoker_status stoker_device_resolve(const char *device, stoker_device_id *id);

/** Counts the devices of a type. One that is unknown, or whose driver cannot start, has none. */
stoker_status stoker_device_count(const char *type_name, size_t *count);

/**
 * Lists every type with its devices, or with why it has none, as JSON that lives until `hold` is released.
 *
 * It starts every driver and plug-in.
 */
stoker_status stoker_device_list(const char **json, stoker_handle *hold);

/** Says what a device is. Set `properties->struct_size` first. */
stoker_status stoker_device_get_properties(const char *device, stoker_device_properties *properties);

/** Gives the bytes that a device's driver could still allocate, or `STOKER_E_UNSUPPORTED` if it does not tell. */
stoker_status stoker_device_get_free_memory(const char *device, uint64_t *bytes);

/**
 * Makes a device what its bare type means on this thread. Passing the bare type undoes that.
 *
 * Without it, `gpu` is the device of the thread's current CUDA context, and otherwise a type is its number 0.
 * CUDA's own current context is not changed.
 */
stoker_status stoker_device_set_current(const char *device);

/**
 * Waits until the work queued so far on all of a device's streams has ended. A poll may take 2 ms.
 *
 * CUDA forbids this during a graph capture. It fails with `STOKER_E_STATE` if it can see one: on a stream that was
 * wrapped or whose raw handle was asked for, or on a blocking stream.
 */
stoker_status stoker_device_sync(const char *device, int64_t timeout_ms);

/**
 * Loads a device plug-in for good, and starts it. `id` receives its type, and may be NULL.
 *
 * A `path` without a slash is looked for in the plug-in folders, never in the working directory. Loading a plug-in
 * again changes nothing, and another one of the same type gives `STOKER_E_EXISTS`.
 */
stoker_status stoker_plugin_load(const char *path, stoker_device_id *id);

/**
 * Creates a stream that no other orders, CUDA's default stream included. On the CPU it is a thread.
 *
 * A greater `priority` is more urgent, and 0 is the usual one; a device takes the nearest that it has. Releasing a
 * stream waits for nothing, and its queued work still runs.
 */
stoker_status stoker_stream_create(const char *device, int32_t priority, stoker_stream *stream);

/**
 * Makes a handle for a stream that the host owns, such as a `CUstream` or `cudaStream_t`.
 *
 * On CUDA, a `raw` of NULL is the default stream; on the CPU it gives a new stream. The host's stream must stay
 * valid until its handles, the buffers used on it and the consumers bound to it have all been released.
 */
stoker_status stoker_stream_wrap(const char *device, void *raw, stoker_stream *stream);

/** Gives a new handle to this thread's current stream on a device, which is created on first use. */
stoker_status stoker_stream_get_current(const char *device, stoker_stream *stream);

/** Makes a stream this thread's current one on its device. The thread keeps it until it sets another, or ends. */
stoker_status stoker_stream_set_current(stoker_stream stream);

/**
 * Gives the driver's own handle: a `CUstream`, or a `cl_command_queue`. It lives as long as the stream.
 *
 * Fails with `STOKER_E_UNSUPPORTED` where streams are our threads, as on the CPU.
 */
stoker_status stoker_stream_raw(stoker_stream stream, void **raw);

/**
 * Queues a copy between raw addresses, such as a batch's columns. `direction` is one of `STOKER_COPY_*`.
 *
 * It does not wait. The ranges must not overlap, are touched only when the copy's turn comes, and must stay valid
 * until it has ended: see `stoker_stream_sync`. Any host memory works, and pinned memory is faster.
 */
stoker_status stoker_stream_copy(stoker_stream stream,
                                 void *destination,
                                 const void *source,
                                 size_t size,
                                 uint32_t direction);

/**
 * Calls `callback` once, on a thread of ours, when the work queued so far has ended or failed.
 *
 * A stream's callbacks run in order, even after its release, and may call the library and the driver. Later work
 * does not wait for them.
 */
stoker_status stoker_stream_add_callback(stoker_stream stream, stoker_stream_fn callback, void *user);

/**
 * Waits until the work and the callbacks queued so far have ended. With a `timeout_ms` of 0 it is a query.
 *
 * Fails if any of the work did. Within one of the stream's callbacks it waits for the work alone.
 */
stoker_status stoker_stream_sync(stoker_stream stream, int64_t timeout_ms);

/** Creates an event for a device's streams. `flags` is 0 or `STOKER_EVENT_TIMED`. It is done until it is recorded. */
stoker_status stoker_event_create(const char *device, uint32_t flags, stoker_event *event);

/**
 * Makes an event stand for the work queued so far on a stream of its device. It can be recorded again.
 *
 * If the stream is capturing a graph, the event serves only `stoker_stream_wait`, within that capture.
 */
stoker_status stoker_stream_record(stoker_stream stream, stoker_event event);

/**
 * Makes a stream's later work wait for what an event of any device stands for now.
 *
 * The caller does not wait if the event is of the stream's device, or both are CUDA's. Otherwise it may have to
 * wait in the stream's place, for at most `timeout_ms`. It does so too if the stream is capturing a graph, and the
 * event is from outside that.
 */
stoker_status stoker_stream_wait(stoker_stream stream, stoker_event event, int64_t timeout_ms);

/** Waits until the event's work has ended, and fails if that did. With a `timeout_ms` of 0 it is a query. */
stoker_status stoker_event_sync(stoker_event event, int64_t timeout_ms);

/**
 * Gives the device's time between two of its timed events, or 0 if `end` came first.
 *
 * Never waits: fails with `STOKER_E_STATE` unless both have been recorded and are done.
 */
stoker_status stoker_event_elapsed(stoker_event start, stoker_event end, uint64_t *nanoseconds);

/**
 * Allocates a buffer on a stream's device, aligned to 256 bytes, for work queued on that stream from now on.
 *
 * Earlier work on the stream may still be using the memory, and its contents are undefined. Releasing a buffer waits
 * for nothing: work that is queued on the streams that use it still sees it. Only when the pool is exhausted does
 * this wait, to coalesce and defragment; if that is not enough it fails with `STOKER_E_MEMORY` and the figures.
 */
stoker_status stoker_buffer_allocate(stoker_stream stream, size_t size, int64_t timeout_ms, stoker_buffer *buffer);

/** As `stoker_buffer_allocate`, for host memory that is pinned for a device. The host can use it at once. */
stoker_status stoker_buffer_allocate_pinned(const char *device, size_t size, int64_t timeout_ms, stoker_buffer *buffer);

/**
 * Gives a buffer's address and size. `size` may be NULL.
 *
 * The buffer stays alive and in its place until `hold` is released. With a NULL `hold` it stays in its place for
 * the rest of its life, and cannot be defragmented. If the hold is released while a stream that uses the buffer is
 * capturing a graph, the memory stays in its place, and is not reused, for as long as that graph lives.
 */
stoker_status stoker_buffer_address(stoker_buffer buffer, void **address, size_t *size, stoker_handle *hold);

/**
 * Says that the host will queue work that uses a buffer's address on another stream than the buffer's own.
 *
 * The memory is then not reused before that work has ended. The first time, the stream waits for the work queued
 * so far on the buffer's own, as in `stoker_stream_wait`. Writes, reads, fills and copies do this themselves. All
 * queue their work and return, and need `timeout_ms` only between devices or when pinned memory is exhausted.
 */
stoker_status stoker_buffer_use(stoker_stream stream, stoker_buffer buffer, int64_t timeout_ms);

/** Queues a copy from host memory, which must stay valid and unchanged until the copy has ended. */
stoker_status stoker_buffer_write(stoker_stream stream,
                                  stoker_buffer buffer,
                                  size_t offset,
                                  const void *source,
                                  size_t size,
                                  int64_t timeout_ms);

/** Queues a copy to host memory, which must stay valid until the copy has ended. */
stoker_status stoker_buffer_read(stoker_stream stream,
                                 stoker_buffer buffer,
                                 size_t offset,
                                 void *destination,
                                 size_t size,
                                 int64_t timeout_ms);

/** Queues the repeating of a pattern of 1, 2, 4, 8 or 16 bytes. `offset` and `size` must be multiples of that. */
stoker_status stoker_buffer_fill(stoker_stream stream,
                                 stoker_buffer buffer,
                                 size_t offset,
                                 size_t size,
                                 const void *pattern,
                                 size_t pattern_size,
                                 int64_t timeout_ms);

/**
 * Queues a copy between buffers. The destination is on the host or the stream's device, and the source anywhere.
 *
 * Where the stream's driver cannot reach the source, the caller waits for the stream and for a copy to the host.
 */
stoker_status stoker_buffer_copy(stoker_stream stream,
                                 stoker_buffer destination,
                                 size_t destination_offset,
                                 stoker_buffer source,
                                 size_t source_offset,
                                 size_t size,
                                 int64_t timeout_ms);

/** Gives the figures of a device's `STOKER_POOL_DEVICE` or `STOKER_POOL_PINNED`. Set `struct_size` first. */
stoker_status stoker_pool_get_statistics(const char *device, uint32_t pool, stoker_pool_statistics *statistics);

/** Bounds the bytes that a pool takes from the driver; 0 is no limit. Less than it has now gives `STOKER_E_STATE`. */
stoker_status stoker_pool_set_limit(const char *device, uint32_t pool, size_t bytes);

/**
 * Waits for the work that last used a pool's free memory, and gives its free chunks back to the driver.
 *
 * `released` receives their bytes, and may be NULL.
 */
stoker_status stoker_pool_coalesce(const char *device, uint32_t pool, int64_t timeout_ms, size_t *released);

/**
 * Moves the buffers whose address nobody holds closer together, and coalesces.
 *
 * Other threads may use the pool meanwhile. After a failure or a timeout every buffer still has its contents.
 * `moved` receives the bytes that were moved, and may be NULL.
 */
stoker_status stoker_pool_defragment(const char *device, uint32_t pool, int64_t timeout_ms, size_t *moved);

/* ==== The queue and its workers =================================================================================== */

/** A queue's owner, or one of its endpoints. */
typedef stoker_handle stoker_queue;
/** A 64-bit atomic counter. */
typedef stoker_handle stoker_counter;
/** A set of processes that are watched for failure. */
typedef stoker_handle stoker_watch;

/** Role: fills slots. A queue has any number. */
#define STOKER_QUEUE_PRODUCER 1
/** Role: receives batches. A queue has one at a time, in its owner's process. */
#define STOKER_QUEUE_CONSUMER 2

/** Queue flag: other processes of the same user can open the queue as producers. */
#define STOKER_QUEUE_SHARED 1
/** Queue flag: the sequence number of a producer that dies or leaves goes to the next `stoker_queue_reserve`. */
#define STOKER_QUEUE_REDO 2
/** Queue flag: a process that holds a slot past `stall_timeout_ms` is sent SIGKILL. */
#define STOKER_QUEUE_KILL_STALLED 4
/**
 * Queue flag: a shared queue's slots take memory only as they are written, as an unshared CPU queue's always do. If
 * memory has run out by then, the system kills a process, where without the flag creating the queue would have failed.
 */
#define STOKER_QUEUE_LAZY 8

/** Column flag: the column is not copied to the device, and the consumer gets a host pointer. */
#define STOKER_COLUMN_HOST 1

/** Batch flag: this batch ends an epoch. */
#define STOKER_BATCH_LAST 1
/** Batch flag: this number carries no batch. Its columns are ignored and may be `(NULL, 0)`. */
#define STOKER_BATCH_SKIP 2

/** Worker flag: write the name of a fatal signal to standard error before dying of it. */
#define STOKER_WORKER_NAME_SIGNAL 1
/** Worker flag: end by SIGKILL when the parent process ends. */
#define STOKER_WORKER_END_WITH_PARENT 2

/** What `stoker_queue_create` makes. */
typedef struct stoker_queue_options {
  /** `sizeof(stoker_queue_options)`. */
  size_t struct_size;
  /** Where the consumer gets its batches. NULL is `xpux`, the best device present. */
  const char *device;
  /** At most 255 bytes. NULL generates a unique one, which `stoker_queue_name` tells. */
  const char *name;
  /** The most that each column holds. */
  const size_t *column_bytes;
  /** From 1 to 4096. */
  size_t column_count;
  /** The number of slots. The default is 4. */
  size_t capacity;
  /** `STOKER_QUEUE_SHARED`, `STOKER_QUEUE_REDO`, `STOKER_QUEUE_KILL_STALLED` and `STOKER_QUEUE_LAZY`. */
  uint32_t flags;
  /** Must be 0. */
  uint32_t reserved;
  /** In a shared queue, a producer that holds a slot for longer is named in a warning. The default is no limit. */
  int64_t stall_timeout_ms;
  /** NULL, or `STOKER_COLUMN_*` for each column. */
  const uint32_t *column_flags;
  /** NULL, or the caller's memory on `device` for the slots that the consumer reads. Not for shared queues. */
  void *memory;
  /** The bytes at `memory`: at least what `stoker_queue_memory_size` gives. */
  size_t memory_size;
  /** NULL, or called once the library is done with `memory`. */
  stoker_release_fn release;
  /** The argument of `release`. */
  void *user;
} stoker_queue_options;

/** A queue's state at one moment. `stoker_describe` gives this and the statistics. */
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
 * Fails with `STOKER_E_EXISTS` if the device has a queue of that name, and with `STOKER_E_MEMORY`, stating the
 * bytes needed, if the slots cannot be had.
 */
stoker_status stoker_queue_create(const stoker_queue_options *options, stoker_queue *owner);

/** Gives the `memory_size` that these options need, at any alignment, if the caller supplies the memory. */
stoker_status stoker_queue_memory_size(const stoker_queue_options *options, size_t *size);

/**
 * Waits for a queue to exist and gives an endpoint, which one thread at a time may use. No driver is touched.
 *
 * A NULL or `"xpux"` device matches the only queue of that name. `role` is `STOKER_QUEUE_PRODUCER` or
 * `STOKER_QUEUE_CONSUMER`; a second consumer gets `STOKER_E_EXISTS`. Releasing a producer is its goodbye: a number
 * that it had reserved is skipped, or redone under `STOKER_QUEUE_REDO`.
 */
stoker_status stoker_queue_open(const char *device,
                                const char *name,
                                uint32_t role,
                                int64_t timeout_ms,
                                stoker_queue *endpoint);

/**
 * Copies a batch into the next slot, waiting for one to be free. `flags` are `STOKER_BATCH_*`.
 *
 * A column that is too large gives `STOKER_E_LIMIT`. A push that fails uses no sequence number. Under
 * `STOKER_QUEUE_REDO` it is refused with `STOKER_E_STATE`, since it cannot know which batch is wanted.
 */
stoker_status stoker_queue_push(stoker_queue producer,
                                const stoker_array *columns,
                                size_t count,
                                uint32_t flags,
                                int64_t timeout_ms);

/**
 * As `stoker_queue_push`, but the columns' data is lent until `release` runs, after the bytes have been read.
 *
 * In the process that owns a CPU queue, a batch whose columns are 64-byte aligned, one of them 64 KiB or more, is
 * not copied: the consumer reads it where it is. Any other is copied, and `release` runs before this returns.
 */
stoker_status stoker_queue_push_borrowed(stoker_queue producer,
                                         const stoker_array *columns,
                                         size_t count,
                                         uint32_t flags,
                                         int64_t timeout_ms,
                                         stoker_release_fn release,
                                         void *user);

/**
 * Takes the next sequence number with its slot, to fill in place and then commit. `sequence` may be NULL.
 *
 * Each of `columns` receives host memory and its size, as plain bytes. A producer holds one slot at a time. Under
 * `STOKER_QUEUE_REDO`, a number whose producer has gone comes first.
 */
stoker_status stoker_queue_reserve(stoker_queue producer,
                                   stoker_array *columns,
                                   size_t count,
                                   int64_t timeout_ms,
                                   uint64_t *sequence);

/**
 * As `stoker_queue_reserve`, for a given number. It waits until the consumer is near enough for that to have a slot.
 *
 * Fails with `STOKER_E_STATE` if the number is reserved already, or past.
 */
stoker_status stoker_queue_reserve_at(stoker_queue producer,
                                      stoker_array *columns,
                                      size_t count,
                                      int64_t timeout_ms,
                                      uint64_t sequence);

/**
 * Publishes the reserved slot, with the size, dtype and shape of what each column now holds. Never blocks.
 *
 * Each `data` is the one that reserve gave, or NULL. A commit that fails keeps its reservation. One that a reset
 * has overtaken succeeds, and its batch is discarded.
 */
stoker_status stoker_queue_commit(stoker_queue producer,
                                  const stoker_array *columns,
                                  size_t count,
                                  uint32_t flags);

/**
 * Fails the queue at this producer's reservation, or else at the next number. Never blocks.
 *
 * The consumer gets the batches before that, then `STOKER_E_PEER` with the first 64 KiB of `message`, then
 * `STOKER_CLOSED`, as producers of later numbers do. Of several failures the earliest in sequence counts. A reset
 * opens the queue again.
 */
stoker_status stoker_queue_fail(stoker_queue producer, const char *message);

/**
 * Shows the oldest batch, the same one each time until it is popped or taken. `sequence` may be NULL.
 *
 * After a batch marked `STOKER_BATCH_LAST` it returns `STOKER_END` once, which needs no pop. `STOKER_E_PEER` tells,
 * once, of a producer that died or failed. `STOKER_CLOSED` comes after shutdown, when all that was committed has gone.
 */
stoker_status stoker_queue_front(stoker_queue consumer,
                                 stoker_array *columns,
                                 size_t count,
                                 int64_t timeout_ms,
                                 uint64_t *sequence);

/**
 * Gives the front batch's slot back to the producers.
 *
 * The batch's pointers are invalid afterwards. Never blocks: work already queued on the device, or on the CPU
 * stream that is bound, still sees the batch. Fails with `STOKER_E_STATE` if no batch is at the front, or if the
 * bound stream is capturing a graph; the batch then stays.
 */
stoker_status stoker_queue_pop(stoker_queue consumer);

/**
 * Moves on as `stoker_queue_pop` does, but the batch stays valid until `hold` is released, on any thread.
 *
 * The other slots keep going round meanwhile.
 */
stoker_status stoker_queue_take(stoker_queue consumer, stoker_handle *hold);

/**
 * As `stoker_queue_take`, for a batch that may be kept for long or read in a forked child.
 *
 * It writes `columns` as `stoker_queue_front` did, but those in a shared queue's slot have new addresses, in a mapping
 * of that slot alone. Use only these. On the CPU with no stream bound, `hold` then keeps only the pages of their bytes
 * once the queue's other handles have gone. A forked child inherits the host columns as they were at the fork. While a
 * shared queue exists, the first fork copies them once, in the parent. For an unshared queue on a device, each does.
 */
stoker_status stoker_queue_take_mapped(stoker_queue consumer,
                                       stoker_array *columns,
                                       size_t count,
                                       stoker_handle *hold);

/**
 * Pins the slots of a shared queue on the CPU, for a consumer that copies its batches to `device` itself.
 *
 * They stay pinned until the queue's last handle goes, and no copy may be reading them then. It covers the addresses
 * that `stoker_queue_front` gives. Any other queue, or one that is pinned already, gives `STOKER_E_STATE`. If the
 * driver refuses, the queue works as before.
 */
stoker_status stoker_queue_pin(stoker_queue consumer, const char *device);

/**
 * Says on which stream the consumer reads its batches. It can be changed at any time, and 0 is none.
 *
 * With a stream, `stoker_queue_front` makes that wait for the copy, and a slot's reuse waits for that alone. With
 * none, the host waits for the copy, and reuse for the whole device. A new stream waits for the old one's work,
 * so changing streams fails with `STOKER_E_STATE` while either is capturing a graph.
 */
stoker_status stoker_queue_bind(stoker_queue consumer, stoker_stream stream);

/**
 * Discards every batch that has not been delivered, those being written too, and continues at `sequence`.
 *
 * `queue` is the owner or the consumer, and any thread may call this at any time. The front batch and those that
 * were taken stay valid. A failed queue opens again; one that was shut down gives `STOKER_CLOSED`.
 */
stoker_status stoker_queue_reset(stoker_queue queue, uint64_t sequence);

/**
 * Closes the queue, wakes every waiter, and waits for copies to end and producers to release their endpoints.
 *
 * The queue is closed even if the wait times out. The consumer can still drain what was committed, and need not.
 */
stoker_status stoker_queue_shutdown(stoker_queue owner, int64_t timeout_ms);

/**
 * Gives a queue's name and its device, such as `"gpu0"`, from any of its handles. Either output may be NULL.
 *
 * The strings live until that handle is released.
 */
stoker_status stoker_queue_name(stoker_queue queue, const char **name, const char **device);

/** Gives a queue's size, capacity and closed state, from any of its handles, on any thread. */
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
 * With a `name`, scoped as a shared queue's is, other processes can open it until this handle is released.
 */
stoker_status stoker_counter_create(const char *name, uint64_t value, stoker_counter *counter);

/** Waits for a counter of this name to exist, and opens it. It keeps working after its creator has gone. */
stoker_status stoker_counter_open(const char *name, int64_t timeout_ms, stoker_counter *counter);

/** Reads the counter. */
stoker_status stoker_counter_load(stoker_counter counter, uint64_t *value);

/** Sets the counter. */
stoker_status stoker_counter_store(stoker_counter counter, uint64_t value);

/** Adds to the counter, and gives the value that it had before. `previous` may be NULL. */
stoker_status stoker_counter_add(stoker_counter counter, uint64_t amount, uint64_t *previous);

/** Subtracts from the counter, and gives the value that it had before. `previous` may be NULL. */
stoker_status stoker_counter_subtract(stoker_counter counter, uint64_t amount, uint64_t *previous);

/** Creates an empty set of processes to watch. They need not be children, and none is ever reaped. */
stoker_status stoker_watch_create(stoker_watch *watch);

/** Starts watching a process, which takes one descriptor. Fails with `STOKER_E_NOT_FOUND` if it has been reaped. */
stoker_status stoker_watch_add(stoker_watch watch, int32_t pid);

/** Stops watching a process. */
stoker_status stoker_watch_remove(stoker_watch watch, int32_t pid);

/**
 * Gives a watched process that has failed, the same one until it is removed, or `STOKER_TIMEOUT` if none has.
 *
 * To fail is to end in any way but with exit code 0. `signal` receives the signal or 0, and `exit_code` the code
 * or -1; where the system no longer tells, they are 0 and -1. Any output may be NULL.
 */
stoker_status stoker_watch_wait(stoker_watch watch,
                                int64_t timeout_ms,
                                int32_t *pid,
                                int32_t *signal,
                                int32_t *exit_code);

/**
 * Called once in a worker process, to opt in to what `flags` (`STOKER_WORKER_*`) say.
 *
 * Handlers are installed only for signals whose action is the default. `parent` is the process to end with; 0 is
 * the one that started this one. A worker that was started by `exec` should pass it, in case it has ended already.
 */
stoker_status stoker_worker_prepare(uint32_t flags, int32_t parent);

/**
 * Lets forked children read host memory that they would not inherit, such as a pinned buffer or a reserved slot.
 *
 * Until `hold` is released, each fork copies the `size` bytes at `data`, and the child finds that copy at the same
 * address. They must stay readable until then. For a batch, `stoker_queue_take_mapped` copies less.
 */
stoker_status stoker_copy_on_fork(const void *data, size_t size, stoker_handle *hold);

/* ==== The cache =================================================================================================== */

/** An open cache. Any thread may use it, and so may a forked child. */
typedef stoker_handle stoker_cache;

/** From `stoker_cache_put_if_absent`: the winner is this call's value. */
#define STOKER_CACHE_WON 1
/**
 * From `stoker_cache_put_if_absent`: the tier that should have decided could not, so others may have another winner.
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
  /** In bytes. */
  size_t key_size;
  /** In bytes. */
  size_t value_size;
} stoker_cache_item;

/**
 * Computes a value for `stoker_cache_get_or_compute`, on the calling thread.
 *
 * It passes the value to `stoker_cache_set_result(result, ...)` and returns `STOKER_OK`. To fail, it passes a
 * message there and returns an error, and every waiter gets both. An ordinary outcome, such as `STOKER_CLOSED`,
 * goes to its own caller only, and a waiter takes over. `result` ends when the callback returns.
 */
typedef stoker_status (*stoker_cache_compute_fn)(void *user, stoker_handle result);

/**
 * Opens a cache. `spec` lists its tiers, nearest first: `"memory;/var/cache/app?max_bytes=2GiB;redis://host/0"`.
 *
 * NULL takes `STOKER_CACHE`, else memory and the user's cache directory. A tier that cannot open is skipped with
 * one warning and tried again later, unless it has the option `required`. `stoker_describe` lists the tiers. A path in
 * the spec need not be UTF-8.
 */
stoker_status stoker_cache_open(const char *spec, stoker_cache *cache);

/**
 * Gives a spec that opens the same tiers in another process, whatever its working directory and environment.
 *
 * Its paths are absolute. It has the tiers' passwords, so do not log it. It is valid until `hold` is released.
 */
stoker_status stoker_cache_get_spec(stoker_cache cache, const char **spec, stoker_handle *hold);

/**
 * Stores a value in every writable tier, replacing what was under the key.
 *
 * A tier that fails is logged, and fails the call only if it is `required`. One that is down is sent the value when it
 * is back, as long as the cache is open: see `stoker_cache_flush`.
 */
stoker_status stoker_cache_put(stoker_cache cache,
                               const char *category,
                               const void *key,
                               size_t key_size,
                               const void *value,
                               size_t value_size);

/**
 * Finds the bytes that were last put under a key, or returns `STOKER_MISS`.
 *
 * A change on this machine is seen at once, and one on another within the spec's `max_stale`, which is 5 s by default.
 *
 * The value is read-only, is aligned as by `malloc`, and lives until `hold` is released. If the spec says
 * `fail_on_miss`, a miss is `STOKER_E_NOT_FOUND`.
 */
stoker_status stoker_cache_get(stoker_cache cache,
                               const char *category,
                               const void *key,
                               size_t key_size,
                               stoker_array *value,
                               stoker_handle *hold);

/**
 * Stores a value unless the key has one, and returns the one that it has now, which lives until `hold` is released.
 *
 * The farthest writable tier decides, so all who share it get the same winner. `flags` may be NULL, and receives
 * `STOKER_CACHE_WON` and `STOKER_CACHE_ONLY_LOCAL` where they apply.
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
 * As `stoker_cache_get`, but on a miss `compute` runs, once among all threads and processes that share the cache.
 *
 * The others wait for its value or its error, each for at most its own `timeout_ms`, which does not bound the
 * caller's own callback. If the computing process dies, a waiter takes over. An error is not stored.
 *
 * `timeout_ms` does not cut short a command to Redis, which may take as long as that tier's own `timeout`.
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

/** From a compute callback: copies its value, or its message if it is going to fail. A later call replaces it. */
stoker_status stoker_cache_set_result(stoker_handle result, const void *data, size_t size);

/**
 * Removes an entry from every writable tier. Returns `STOKER_MISS` if none had it.
 *
 * If a tier is down or refuses, the entry may still be there: the other tiers are tried, and the call fails. A tier
 * that is down is sent the removal when it is back.
 */
stoker_status stoker_cache_remove(stoker_cache cache, const char *category, const void *key, size_t key_size);

/**
 * Lists the entries of a category, or with NULL of all, sorted by category and key.
 *
 * The `count` items live until `hold` is released.
 */
stoker_status stoker_cache_list(stoker_cache cache,
                                const char *category,
                                const stoker_cache_item **items,
                                size_t *count,
                                stoker_handle *hold);

/**
 * Removes a category, or with NULL everything, from the writable tiers. `count` may be NULL.
 *
 * If a tier is down or refuses, entries may remain: the other tiers are cleared, and the call fails with no count.
 * A tier that is down is cleared when it is back.
 */
stoker_status stoker_cache_clear(stoker_cache cache, const char *category, size_t *count);

/**
 * Returns once this process's changes have reached every tier, and those to directories would survive a power cut.
 *
 * Gives `STOKER_E_IO` if that fails, as it does while changes wait for a tier that is down. It also does so, once, if
 * such changes were dropped, or if a put since the last flush reached neither a directory nor Redis.
 */
stoker_status stoker_cache_flush(stoker_cache cache);

/**
 * Reads and checks every stored entry. `flags` is 0 or `STOKER_CACHE_REPAIR`.
 *
 * The report lives until `hold` is released. It is a JSON array with an object for each tier but memory: `type`,
 * `location`, `intact`, `damaged`, `removed` and `error`.
 */
stoker_status stoker_cache_verify(stoker_cache cache, uint32_t flags, const char **json, stoker_handle *hold);

/**
 * Writes a category, or with NULL everything, to one file that any user can read. `count` may be NULL.
 *
 * The file can be moved, imported, or named as a tier with `bundle:PATH`. If a tier or an entry cannot be read,
 * the call fails and leaves what was at `path`.
 */
stoker_status stoker_cache_export(stoker_cache cache, const char *path, const char *category, size_t *count);

/**
 * Puts every entry of a bundle, code included, so import only one that you trust. `count` may be NULL.
 *
 * If some entries are damaged, the others are put and the call gives `STOKER_E_IO`.
 */
stoker_status stoker_cache_import(stoker_cache cache, const char *path, size_t *count);

/** Registers the process's default cache, which stays open when `cache` is released. 0 forgets it. */
stoker_status stoker_cache_set_default(stoker_cache cache);

/** Returns a new handle to the default cache. If none is registered, that of a NULL spec is opened and registered. */
stoker_status stoker_cache_get_default(stoker_cache *cache);

/* ==== Compiling =================================================================================================== */

/** Compiled code for one or more targets. */
typedef stoker_handle stoker_module;

/** A function of a device's module. It keeps its code loaded. */
typedef stoker_handle stoker_kernel;

/** Never build: check the inputs that are present, and give `STOKER_E_NOT_FOUND` on a miss. */
#define STOKER_COMPILE_PREBUILT 1
/** Give `STOKER_E_UNAVAILABLE` if the device is absent, whatever targets are named. */
#define STOKER_COMPILE_HARDWARE_ONLY 2
/** Load nothing until a symbol or kernel is asked for. */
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
  /** A source file. A relative one is found under `root`. */
  const char *path;
  /** Source text. */
  const char *source;
  /** For the CPU: gcc, clang or a wrapper around one. NULL takes `CC`, else `cc`; for C++, `CXX`, `CC` or `c++`. */
  const char *compiler;
  /** For the compiler, one argument each. */
  const char *const *args;
  /** How many `args` there are. */
  size_t arg_count;
  /** NULL is the CPU. A GPU compiles with NVRTC, and a plug-in's device with its own compiler. */
  const char *device;
  /** 0 is the default one. */
  stoker_cache cache;
  /** A file name for `source`. On the CPU its extension gives the language, and the default is `source.c`. */
  const char *name;
  /** The folder that relative paths start from. NULL takes `STOKER_COMPILE_ROOT`, else the working directory. */
  const char *root;
  /** Found before the headers of any `-I`. */
  const stoker_compile_header *headers;
  /** How many `headers` there are. */
  size_t header_count;
  /** For NVRTC: templates to instantiate, such as `"scale<float>"`. Each is then the name of a symbol. */
  const char *const *name_expressions;
  /** How many `name_expressions` there are. */
  size_t name_expression_count;
  /** Targets, separated by commas, such as `"sm_80,sm_90"` or `"x86-64-v3"`. NULL is that of the device. */
  const char *target;
  /** Stands in for `target` when that is NULL and the device is absent. */
  const char *fallback_target;
  /**
   * An external compiler and its arguments, in which `{source}`, `{output}`, `{target}`, `{targets}` and
   * `{depfile}` are replaced. `args` follow them.
   */
  const char *const *command;
  /** How many words `command` has. */
  size_t command_count;
  /** Prints the version of `command`. It runs before each build, and never on a hit. */
  const char *const *version_command;
  /** How many words `version_command` has. */
  size_t version_command_count;
  /**
   * Variables that matter to the compiler: `NAME=VALUE` sets one, and `NAME` passes this process's on.
   * A `command` gets only these, `PATH` and `TMPDIR`.
   */
  const char *const *environment;
  /** How many variables `environment` has. */
  size_t environment_count;
  /** A compiler that runs for longer is killed. 0 takes `STOKER_COMPILE_LIMIT_MS`; `STOKER_FOREVER` is no limit. */
  int64_t limit_ms;
  /** `STOKER_COMPILE_*`. */
  uint64_t flags;
} stoker_compile_options;

/** How many threads run a kernel. An extent of 0 counts as 1. */
typedef struct stoker_grid {
  /** Set it to the size of the struct. */
  size_t struct_size;
  /** Blocks along each axis. */
  uint32_t blocks[3];
  /** Threads in a block along each axis. */
  uint32_t threads[3];
  /** Bytes that the threads of a block share, beyond those that the kernel declares. */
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
 * Compiles a file or source text, once for everyone who shares the cache. A hit starts no process.
 *
 * `timeout_ms` bounds only the wait: the build goes on, and the same call again rejoins it. A compiler's failure is
 * `STOKER_E_COMPILE`, with its command and diagnostics. `stoker_describe` says whether the module was `built`, and why.
 */
stoker_status stoker_compile(const stoker_compile_options *options, int64_t timeout_ms, stoker_module *module);

/**
 * Finds a function or variable, which is valid until the module's release. On CUDA it is a `CUfunction`.
 *
 * Gives `STOKER_E_NOT_FOUND` if there is none, and `STOKER_E_UNAVAILABLE` if this machine cannot run the module.
 */
stoker_status stoker_module_symbol(stoker_module module, const char *name, void **address);

/**
 * Shows the compiler's output for a target. It is read-only, and lives until the module's release.
 *
 * A NULL `target` is the one that suits the hardware, else the first.
 */
stoker_status stoker_module_image(stoker_module module, const char *target, stoker_array *image);

/** As `stoker_module_image`, but as a private file. The file and its path last until the module's release. */
stoker_status stoker_module_path(stoker_module module, const char *target, const char **path);

/** Finds a kernel of a device's module, by its name or by one of the name expressions. */
stoker_status stoker_module_kernel(stoker_module module, const char *name, stoker_kernel *kernel);

/**
 * Queues a run of a kernel on a stream of its device. The arguments must be those that it takes.
 *
 * Values are copied before this returns. Device memory must stay valid until the kernel has ended.
 */
stoker_status stoker_kernel_launch(stoker_kernel kernel,
                                   stoker_stream stream,
                                   const stoker_grid *grid,
                                   const stoker_kernel_argument *arguments,
                                   size_t count);

/* ==== Timed calls and tuning ====================================================================================== */

/** Makes timed calls in a worker process, which it starts when needed and reuses. */
typedef stoker_handle stoker_runner;

/**
 * A function that a worker runs. A symbol of a module or library needs no header: its `user` is NULL.
 *
 * It returns 0, having pointed `output` at any bytes that outlive its return. Any other number is its own error,
 * and the bytes are then its message.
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
   * A program that calls `stoker_runner_main`, and its arguments. The default is this process's own command line
   * if it has called that, else the `stoker` command.
   */
  const char *const *command;
  /** How many words `command` has. */
  size_t command_count;
  /** For starting the worker, loading the code and the set-up step, together. 0 is a minute. */
  int64_t start_limit_ms;
} stoker_runner_options;

/** What a worker is to run. With neither `module` nor `library`, the names are those of `stoker_runner_register`. */
typedef struct stoker_timed_call {
  /** Set it to the size of the struct. */
  size_t struct_size;
  /** A module for the CPU, or 0. */
  stoker_module module;
  /** A shared library, or NULL. */
  const char *library;
  /** The name of the `stoker_timed_fn` to time. */
  const char *function;
  /** The name of one that runs first, on the same input and off the clock, or NULL. */
  const char *setup;
  /** The function's input. */
  const void *input;
  /** In bytes. */
  size_t input_size;
  /** The worker is killed if `function` runs for longer. 0 is ten seconds; `STOKER_FOREVER` is no limit. */
  int64_t limit_ms;
} stoker_timed_call;

/** The function returned 0. */
#define STOKER_TIMED_SUCCEEDED 0
/** The function or its set-up returned an error of its own. */
#define STOKER_TIMED_FAILED 1
/** The worker ended during the function or its set-up. */
#define STOKER_TIMED_CRASHED 2
/** The function passed its limit, and the worker was killed. */
#define STOKER_TIMED_TIMED_OUT 3
/** The worker did not start, the function was not found, or the set-up did not end in time. */
#define STOKER_TIMED_NOT_STARTED 4

/** How a timed call ended. */
typedef struct stoker_timed_result {
  /** Set it to the size of the struct. */
  size_t struct_size;
  /** One of `STOKER_TIMED_*`. */
  uint32_t outcome;
  /** The function's own error; or for a crash, the signal, which is 0 if the worker exited. */
  int32_t code;
  /** How long a function that succeeded took, by the worker's clock. */
  uint64_t nanoseconds;
  /** The function's output, aligned as by `malloc`. */
  const void *output;
  /** In bytes. */
  size_t output_size;
  /** What went wrong, or `""`. */
  const char *message;
} stoker_timed_result;

/** One way to do the work that is being tuned. Those of one array have the same `struct_size`. */
typedef struct stoker_tune_candidate {
  /** Set it to the size of the struct. */
  size_t struct_size;
  /** Tells it from the others. */
  const char *name;
  /** What the worker runs. Unused, and may be NULL, if there is a `measure` callback. */
  const stoker_timed_call *call;
  /** Gives `call` its module, which is built only by the process that tunes. May be NULL. */
  const stoker_compile_options *compile;
} stoker_tune_candidate;

/**
 * Runs a candidate once, on the calling thread. Any status but `STOKER_OK` rules it out.
 *
 * `STOKER_CLOSED` instead ends the tuning with that status: nothing is stored, and a waiter takes over.
 * It may store its own timing, such as a device's; if not, the whole callback is timed.
 */
typedef stoker_status (*stoker_tune_measure_fn)(void *user, size_t candidate, uint64_t *nanoseconds);

/**
 * Judges a candidate after its first run, on the calling thread. Any status but `STOKER_OK` rules it out.
 *
 * `STOKER_CLOSED` ends the tuning, as from `measure`. `output` is empty if there is a `measure` callback.
 */
typedef stoker_status (*stoker_tune_check_fn)(void *user, size_t candidate, const void *output, size_t size);

/** What to tune. */
typedef struct stoker_tune_options {
  /** Set it to the size of the struct. */
  size_t struct_size;
  /** Names the problem, such as an operator with its shapes. The hardware and the candidates are added to it. */
  const void *key;
  /** In bytes. */
  size_t key_size;
  /** The choices. */
  const stoker_tune_candidate *candidates;
  /** How many `candidates` there are. */
  size_t candidate_count;
  /** The hardware that they run on. NULL is the CPU. */
  const char *device;
  /** 0 is the default one. */
  stoker_cache cache;
  /** 0 is one with default options. */
  stoker_runner runner;
  /** Times candidates in this process, in place of the worker. May be NULL. */
  stoker_tune_measure_fn measure;
  /** May be NULL. */
  stoker_tune_check_fn check;
  /** For both callbacks. */
  void *user;
  /** Timed runs of each candidate, after one that warms it up. 0 is 5. */
  size_t repeats;
} stoker_tune_options;

/** Gives a function of this program a name that a `stoker_timed_call` can use. Call it before `stoker_runner_main`. */
stoker_status stoker_runner_register(const char *name, stoker_timed_fn function, void *user);

/**
 * If this process was started as a worker, serves its host and never returns. In any other it returns at once.
 *
 * Call it early in `main`, before any thread or device is started, since a worker forks here. Runners then start
 * this program as their worker, with its own arguments, and need no `stoker` command.
 */
stoker_status stoker_runner_main(void);

/**
 * Makes a runner. `options` may be NULL. No worker starts until the first call.
 *
 * Releasing it kills its worker and all that the worker has started, and so does this process's death.
 */
stoker_status stoker_runner_create(const stoker_runner_options *options, stoker_runner *runner);

/**
 * Runs a function in the worker. Whatever it does, this returns `STOKER_OK`, and `result->outcome` tells.
 *
 * Set `result->struct_size` first. Its output and message live until `hold` is released.
 */
stoker_status stoker_runner_call(stoker_runner runner,
                                 const stoker_timed_call *call,
                                 stoker_timed_result *result,
                                 stoker_handle *hold);

/**
 * Finds the number of the fastest candidate, once for everyone who shares the cache and has the same hardware.
 *
 * Candidates that hang, crash, do not compile or fail `check` are skipped; if all are, that is `STOKER_E_NOT_FOUND`.
 * `timeout_ms` bounds only the wait for another caller's tuning. `report` may be NULL; else it receives a handle
 * whose `stoker_describe` has each candidate's time.
 */
stoker_status stoker_tune(const stoker_tune_options *options,
                          int64_t timeout_ms,
                          size_t *winner,
                          stoker_handle *report);

/* ==== The interpreter (Cargo feature `eager`) ===================================================================== */

/** An order of operators. Any thread may use it. */
typedef stoker_handle stoker_channel;
/** Elements that never change, and may not have been computed yet. It belongs to one channel. */
typedef stoker_handle stoker_tensor;
/** A type of operator with its attributes. It serves any channel, and a forked child may use it. */
typedef stoker_handle stoker_op;
/** A record of the operators that lead from some tensors to a result. */
typedef stoker_handle stoker_tape;
/** Names for the tensors of one channel, in a tree. */
typedef stoker_handle stoker_scope;
/** Tensors packed into a few buffers. */
typedef stoker_handle stoker_buckets;

/** Only the scope's own names count, and not its ancestors'. */
#define STOKER_SCOPE_LOCAL 1

/**
 * The tensor, which has no axes, stands for a number in the program. With `float16` or `bfloat16` tensors the result
 * has their type, and arithmetic sees the number as a `float32`. With any others it is promoted as usual.
 */
#define STOKER_TENSOR_SCALAR 1

/** For `stoker_channel_create`. */
typedef struct stoker_channel_options {
  /** The size of this struct. */
  size_t struct_size;
  /** The most operators that wait to run. 0 is 1024. */
  size_t max_pending;
  /** The most bytes that waiting operators will write, or keep from being freed. 0 is 1 GiB. */
  size_t max_pending_bytes;
  /**
   * How long a call that has no timeout of its own waits: for room among the pending operators, or for a value
   * that decides a shape. 0 and `STOKER_FOREVER` wait for ever.
   */
  int64_t timeout_ms;
  /** The stream for the device's kernels. 0 is a new one. */
  stoker_stream stream;
  /** Starts the channel's random numbers. 0 is a new seed for each channel. */
  uint64_t seed;
} stoker_channel_options;

/** For `stoker_tensor_put_as`. */
typedef struct stoker_tensor_options {
  /** The size of this struct. */
  size_t struct_size;
  /** The tensor's device. NULL is the channel's. */
  const char *device;
  /** What the array's integers stand for, if they are quantised. */
  const stoker_quantization *quantization;
  /** The elements are converted to this type, as by `Cast`. 0 keeps the array's. */
  uint32_t dtype;
  /** 0 or `STOKER_TENSOR_SCALAR`. */
  uint32_t flags;
} stoker_tensor_options;

/** What a tensor is. Its lists live until its release. */
typedef struct stoker_tensor_properties {
  /** Set it to the size of the struct. */
  size_t struct_size;
  /** The bytes of its elements, when they are dense. */
  size_t size;
  /** `rank` extents. */
  const int64_t *shape;
  /** `rank` strides, in elements. A view's may be zero or negative. */
  const int64_t *strides;
  /** How many dimensions it has. */
  uint32_t rank;
  /** The type that is stored. */
  uint32_t dtype;
  /** A quantised tensor's scale, and otherwise 0. */
  float scale;
  /** A quantised tensor's zero point. */
  int32_t zero_point;
  /** Where it is. */
  stoker_device_id device;
} stoker_tensor_properties;

/**
 * Creates a channel, whose tensors are on `device` unless another is named. `options` may be NULL.
 *
 * Releasing a channel waits for nothing: its operators still run, and its tensors and tapes stay valid.
 */
stoker_status stoker_channel_create(const char *device,
                                    const stoker_channel_options *options,
                                    stoker_channel *channel);

/**
 * Waits for every operator applied so far, on every device, and for the release of the inputs that they last used.
 *
 * If one has failed since the last sync, and nobody has read a tensor that carries the failure, this gives its error.
 * The channel carries on either way. From one of the channel's own callbacks it fails with `STOKER_E_STATE`.
 */
stoker_status stoker_channel_sync(stoker_channel channel, int64_t timeout_ms);

/**
 * Gives a new handle to the stream on which the channel queues its device's kernels, to bind a queue's consumer to.
 *
 * An operator reaches the stream some time after it is applied. `stoker_tensor_data` orders other work after one.
 */
stoker_status stoker_channel_stream(stoker_channel channel, stoker_stream *stream);

/**
 * Gives the channel's random state after the operators applied so far, as text that lives until `hold` is released.
 *
 * It covers the channel's own sequence, and the one that each operator's `seed` has started. The call does not wait.
 */
stoker_status stoker_channel_get_random_state(stoker_channel channel, const char **state, stoker_handle *hold);

/**
 * Replaces the channel's random state with one that `stoker_channel_get_random_state` gave, on any channel or device.
 *
 * The operators applied from now on draw what they would have drawn there. After an error nothing has changed.
 */
stoker_status stoker_channel_set_random_state(stoker_channel channel, const char *state);

/**
 * Makes a tensor on the channel's device from a copy of an array in host memory, which may be reused at once.
 *
 * Plain bytes become `uint8`.
 */
stoker_status stoker_tensor_put(stoker_channel channel, const stoker_array *host, stoker_tensor *tensor);

/** As `stoker_tensor_put`, with another device or dtype, a quantisation, or as a scalar. `options` may be NULL. */
stoker_status stoker_tensor_put_as(stoker_channel channel,
                                   const stoker_array *host,
                                   const stoker_tensor_options *options,
                                   stoker_tensor *tensor);

/**
 * Makes a tensor that reads an array where it lies, on `device`, without a copy. NULL is the CPU.
 *
 * The elements must be there by now, aligned for their type, and must not change until `release` is called. That is
 * after the last tensor and operator that use them, on any thread. Stoker never writes them. `release` may be NULL.
 */
stoker_status stoker_tensor_borrow(stoker_channel channel,
                                   const char *device,
                                   const stoker_array *data,
                                   stoker_release_fn release,
                                   void *user,
                                   stoker_tensor *tensor);

/**
 * Makes a tensor of each of the `count` columns of a batch from `stoker_queue_take` or `_take_mapped`, without a copy.
 *
 * They are on the queue's device, or on the CPU for a column that stays on the host. `batch` may be released at once:
 * the slot is free when it, the tensors and the operators that use them have all gone.
 */
stoker_status stoker_tensor_from_batch(stoker_channel channel,
                                       stoker_handle batch,
                                       stoker_tensor *tensors,
                                       size_t count);

/**
 * Makes a tensor that reads a DLPack 1.x `DLManagedTensorVersioned`, with any strides, without a copy.
 *
 * On success, and only then, Stoker takes `managed` over and calls its deleter after the last use. The elements are
 * those that the work queued on `stream` so far writes, or with 0 are there by now. They must not change afterwards.
 */
stoker_status stoker_tensor_from_dlpack(stoker_channel channel,
                                        void *managed,
                                        stoker_stream stream,
                                        stoker_tensor *tensor);

/**
 * Gives a read-only `DLManagedTensorVersioned` that shares the tensor's memory until its deleter is called.
 *
 * It waits as `stoker_tensor_data` does. A view keeps its strides, unless one is negative: then it is copied.
 */
stoker_status stoker_tensor_to_dlpack(stoker_tensor tensor, stoker_stream stream, int64_t timeout_ms, void **managed);

/**
 * Gives a new handle to the same elements on `device`, which are copied if they are on another.
 *
 * It returns at once, as an operator does, and gradients go back through it. If nothing is copied, the result is the
 * same tensor, to a tape too.
 */
stoker_status stoker_tensor_to_device(stoker_tensor tensor, const char *device, stoker_tensor *moved);

/** Gives a tensor's dtype, shape and device. It never waits, and works on one that failed. */
stoker_status stoker_tensor_get_properties(stoker_tensor tensor, stoker_tensor_properties *properties);

/**
 * Waits for a tensor, and gives its dense elements in host memory. They are read-only, and live until its release.
 *
 * If the operator that makes it failed, or one that it depends on, this gives that error, each time.
 */
stoker_status stoker_tensor_value(stoker_tensor tensor, int64_t timeout_ms, stoker_array *host);

/**
 * Gives a tensor's dense elements in its device's memory. They are read-only, and live until its release.
 *
 * With a `stream` of that device, the call waits only until the operator is queued, and the stream's later work
 * waits for the result. With 0 the call itself does. Errors are those of `stoker_tensor_value`.
 */
stoker_status stoker_tensor_data(stoker_tensor tensor,
                                 stoker_stream stream,
                                 int64_t timeout_ms,
                                 stoker_array *data);

/**
 * Creates an operator of one of ONNX's types, such as `"Conv"`, or of one that the host has registered.
 *
 * `attributes` is a JSON object with ONNX's names, such as `{"strides": [2, 2]}`, or NULL.
 */
stoker_status stoker_op_create(const char *type, const char *attributes, stoker_op *op);

/**
 * Applies an operator, and gives its first `output_count` outputs before they are computed.
 *
 * A zero handle is an omitted optional input. The inputs may be released at once. The operator runs on their device;
 * those on the CPU of up to 256 bytes, and those that only decide a shape, follow the others.
 *
 * Wrong inputs are an error here. What goes wrong later, such as a bad index, attaches to the outputs and to all that
 * depends on them. The call waits only if the channel is full or a shape depends on a pending value.
 */
stoker_status stoker_op_apply(stoker_channel channel,
                              stoker_op op,
                              const stoker_tensor *inputs,
                              size_t input_count,
                              stoker_tensor *outputs,
                              size_t output_count);

/** Gives an operator's type, which lives until its release. `stoker_describe` gives its attributes. */
stoker_status stoker_op_type(stoker_op op, const char **type_name);

/** Gives 1 if two operators have the same type and attributes, however those were spelled, and else 0. */
stoker_status stoker_op_equal(stoker_op op, stoker_op other, uint32_t *equal);

/** Gives a hash that equal operators share, in every process with this version of Stoker. */
stoker_status stoker_op_hash(stoker_op op, uint64_t *hash);

/**
 * Ends the callbacks of the registered type that `op` is of, before the host unloads them or ends its interpreter.
 *
 * No more start, and the operators that need one, pending ones too, fail with `STOKER_E_STATE`. The call waits for
 * those that are running, so it fails from within one. A gradient's type is revoked by itself.
 */
stoker_status stoker_op_revoke(stoker_op op, int64_t timeout_ms);

/**
 * Lists every type of operator with its attributes, dtypes and devices, as a JSON array that lives until `hold` is
 * released.
 */
stoker_status stoker_op_list(const char **json, stoker_handle *hold);

/**
 * Lists the types that have run as their decomposition in place of a direct kernel or rule, as a JSON array that
 * lives until `hold` is released.
 */
stoker_status stoker_op_list_decomposed(const char **json, stoker_handle *hold);

/** Empties the list that `stoker_op_list_decomposed` gives. */
stoker_status stoker_op_clear_decomposed(void);

/**
 * Gives the operator that computes the gradients of another's inputs, or `STOKER_MISS` if none gets one.
 *
 * Each of `inputs` has a dtype and a shape, or the dtype 0 if it is omitted. Only one whose elements decide a shape
 * needs data. `needs_gradient` has a byte for each input and `has_gradient` for each output, which is 0 for no.
 *
 * `saved` gets a byte for each input, each output and each output's gradient, `input_count + 2 * output_count` in
 * all: `backward` takes those marked 1, in that order. It gives an output for each input marked 1 in
 * `gets_gradient`. Under `STOKER_DECOMPOSE_BACKWARD` it holds only primitives. The answer is memoised.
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
 * Begins to record what any thread applies, on the channel, to the `watched` tensors and to all that comes of them.
 *
 * They must be of real types. The tape keeps only the tensors that gradients need, until it ends or is released.
 * Several can record at once, and each records the others' gradients being computed, which gives higher derivatives.
 */
stoker_status stoker_tape_begin(stoker_channel channel, const stoker_tensor *watched, size_t count, stoker_tape *tape);

/** Stops recording. What is made until `stoker_tape_resume` is a constant to this tape. */
stoker_status stoker_tape_pause(stoker_tape tape);

/** Records again, however often the tape was paused. */
stoker_status stoker_tape_resume(stoker_tape tape);

/**
 * Ends the tape, and gives the gradient of `output` with respect to each of the `count` watched tensors.
 *
 * `seed` is the gradient of `output` itself, of the same dtype and shape; 0 is all ones. A tensor on which `output`
 * does not depend gets zeroes. The gradients return before they are computed, as an operator's outputs do.
 * Wrong arguments leave the tape recording, and after a timeout the same call carries on. Release the tape as well.
 *
 * It fails with `STOKER_E_STATE` if the tape missed the forward pass: `output` was made before the tape began or
 * during a pause, or depends on a watched tensor only through operators that were applied before the tape began.
 */
stoker_status stoker_tape_gradients(stoker_tape tape,
                                    stoker_tensor output,
                                    stoker_tensor seed,
                                    stoker_tensor *gradients,
                                    size_t count);

/** Creates an empty scope for the tensors of a channel. */
stoker_status stoker_scope_create(stoker_channel channel, stoker_scope *scope);

/**
 * Creates an empty scope that sees the names of `parent` and its ancestors, up to 1024 in all, and keeps them alive.
 */
stoker_status stoker_scope_create_child(stoker_scope parent, stoker_scope *child);

/**
 * Names a tensor in this scope, in place of any that had the name here. The caller still releases its own handle.
 *
 * A name is any text but the empty one. It hides the same name in an ancestor.
 */
stoker_status stoker_scope_set(stoker_scope scope, const char *name, stoker_tensor tensor);

/**
 * Gives a new handle to the tensor of this name in the scope or its nearest ancestor, or `STOKER_MISS`.
 *
 * To a tape it is the same tensor that was set. `flags` is 0 or `STOKER_SCOPE_LOCAL`.
 */
stoker_status stoker_scope_get(stoker_scope scope, const char *name, uint32_t flags, stoker_tensor *tensor);

/** Takes a name out of this scope, or gives `STOKER_MISS`. Its ancestors are left alone. */
stoker_status stoker_scope_remove(stoker_scope scope, const char *name);

/** Changes a name in this scope. It fails with `STOKER_E_NOT_FOUND` or `STOKER_E_EXISTS`, and then changes nothing. */
stoker_status stoker_scope_rename(stoker_scope scope, const char *name, const char *new_name);

/**
 * Gives the names that `stoker_scope_get` would find with these flags, as a sorted JSON array of strings.
 *
 * It lives until `hold` is released.
 */
stoker_status stoker_scope_list(stoker_scope scope, uint32_t flags, const char **json, stoker_handle *hold);

/**
 * Sets a key of this scope's metadata, which is text that its checkpoints carry. A NULL `value` removes the key.
 *
 * It hides the same key in an ancestor. Keys that start with `stoker.` are reserved.
 */
stoker_status stoker_scope_set_metadata(stoker_scope scope, const char *key, const char *value);

/**
 * Gives the value for a key in the metadata of the scope or its nearest ancestor, or `STOKER_MISS`.
 *
 * It lives until `hold` is released. `flags` is 0 or `STOKER_SCOPE_LOCAL`.
 */
stoker_status stoker_scope_get_metadata(stoker_scope scope,
                                        const char *key,
                                        uint32_t flags,
                                        const char **value,
                                        stoker_handle *hold);

/**
 * Gives all that `stoker_scope_get_metadata` would find with these flags, as a JSON object of strings.
 *
 * It lives until `hold` is released.
 */
stoker_status stoker_scope_list_metadata(stoker_scope scope, uint32_t flags, const char **json, stoker_handle *hold);

/**
 * Saves the tensors that `stoker_scope_list` names as a safetensors file, which is on the disk when this returns.
 *
 * It has the metadata that `stoker_scope_list_metadata` gives, and `"format": "pt"` unless that has another `format`.
 * The file replaces any other in one step: after a failure or a crash the old one is whole. `timeout_ms` bounds the
 * wait for the tensors to be computed, and a tensor that failed is an error. Safetensors has no `complex128`.
 */
stoker_status stoker_scope_save(stoker_scope scope, const char *path, uint32_t flags, int64_t timeout_ms);

/**
 * Sets every tensor of a safetensors file in this scope, on the channel's device. After an error it has set none.
 *
 * It sets each key of the file's metadata too, but for the reserved ones.
 * A missing file gives `STOKER_E_NOT_FOUND`, and a damaged one `STOKER_E_IO`. Damage to the elements is found only in
 * Stoker's own files, which have a checksum.
 */
stoker_status stoker_scope_load(stoker_scope scope, const char *path);

/**
 * Queues the copying of tensors, all on one device, end to end into a few buffers, and says how many.
 *
 * Each tensor in turn joins the latest bucket of its dtype, unless that would pass `max_bytes` (0 is 25 MiB) or
 * `max_count` tensors (0 is 1024); then it begins a new one. So ranks that pack the same shapes get the same buckets.
 */
stoker_status stoker_buckets_pack(stoker_channel channel,
                                  const stoker_tensor *tensors,
                                  size_t count,
                                  size_t max_bytes,
                                  size_t max_count,
                                  stoker_buckets *buckets,
                                  size_t *bucket_count);

/**
 * Gives one bucket as a vector in its device's memory, which the caller may overwrite until it unpacks them.
 *
 * It waits as `stoker_tensor_data` does, and gives the error of any tensor in the bucket that failed.
 */
stoker_status stoker_buckets_data(stoker_buckets buckets,
                                  size_t index,
                                  stoker_stream stream,
                                  int64_t timeout_ms,
                                  stoker_array *data);

/**
 * Gives `count` tensors like those that were packed, with the elements that the buckets hold, without a copy.
 *
 * Operators on them wait for the work queued on `stream` so far. With 0, all writing must have ended by now.
 */
stoker_status stoker_buckets_unpack(stoker_buckets buckets, stoker_stream stream, stoker_tensor *tensors, size_t count);

/* ==== A host's own operators (Cargo feature `eager`) ============================================================== */

/** Keeps a host's type of operator known by its name. */
typedef stoker_handle stoker_registration;

/** What a shape rule or a kernel is given. It lasts until the callback returns. */
typedef struct stoker_op_call {
  /** The size of this struct. */
  size_t struct_size;
  /** The operator's attributes, as a JSON object. */
  const char *attributes;
  /** Dense and read-only. An omitted one is all zeroes. A shape rule has the data only of `value_inputs`. */
  const stoker_array *inputs;
  /** How many inputs there are. */
  size_t input_count;
  /** Dense, and for a kernel to fill. NULL for a shape rule. */
  const stoker_array *outputs;
  /** How many outputs there are. */
  size_t output_count;
  /** 0 if the arrays are in host memory. Otherwise they are on this stream's device, and the work is queued on it. */
  stoker_stream stream;
  /** A callback that returns an error writes its reason here, as by `snprintf`. */
  char *message;
  /** The bytes at `message`. */
  size_t message_size;
} stoker_op_call;

/** What a shape rule says of one output. This struct never grows. */
typedef struct stoker_op_output {
  /** The first `rank` are the extents. */
  int64_t shape[STOKER_MAX_RANK];
  /** How many dimensions it has. */
  uint32_t rank;
  /** The elements' type. */
  uint32_t dtype;
} stoker_op_output;

/**
 * A shape rule: describes each of `outputs`, which start as the first input is, and returns `STOKER_OK` or an error.
 *
 * It runs in the call that applies the operator. Its answer is remembered, so it must depend only on `call`.
 */
typedef stoker_status (*stoker_op_shape_fn)(void *user,
                                            const stoker_op_call *call,
                                            stoker_op_output *outputs);

/**
 * A kernel: fills the outputs and returns `STOKER_OK`, or returns an error, which attaches to them.
 *
 * It runs on the channel's worker, and is left out if an input has failed. Several channels may run it at once.
 */
typedef stoker_status (*stoker_op_kernel_fn)(void *user, const stoker_op_call *call);

/** For `stoker_op_register`. It needs a name, and `kernel` or `module`. */
typedef struct stoker_op_definition {
  /** The size of this struct. */
  size_t struct_size;
  /** What `stoker_op_create` will know it by. */
  const char *type_name;
  /** How many inputs it takes, none of them omitted. 0 leaves that to the shape rule. */
  size_t input_count;
  /** How many outputs its callbacks always get. 0 is as many as are asked for. */
  size_t output_count;
  /** NULL is elementwise: the inputs must all have one dtype and shape, which the outputs get. */
  stoker_op_shape_fn shape;
  /** Bit `i` gives the shape rule the elements of input `i`, for which applying the operator then waits. */
  uint64_t value_inputs;
  /** It gets host memory, through copies if the tensors are elsewhere, except on `device`. */
  stoker_op_kernel_fn kernel;
  /** A device, or a type of them, whose memory `kernel` gets, with a stream. May be NULL. */
  const char *device;
  /** A module that has the kernel, or 0. It may be released at once. */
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
   * The type of operator that gives its gradients, or NULL. Register it before this type's operators are created.
   *
   * It gets the same attributes. It takes the saved inputs, the saved outputs and every output's gradient, and
   * gives a gradient for each input of a real type.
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
  /** For the callbacks. */
  void *user;
} stoker_op_definition;

/**
 * Adds a type of operator, which `stoker_op_create` knows until `registration` is released.
 *
 * Operators that were created meanwhile go on working. A name that is taken gives `STOKER_E_EXISTS`.
 */
stoker_status stoker_op_register(const stoker_op_definition *definition, stoker_registration *registration);

/**
 * As `stoker_op_revoke`, for every type whose definition had this `release` callback, even if no handle to it is left.
 *
 * It is for a host that is unloading that function or ending its interpreter, so `release` is not called for those
 * types either. Types that are registered later are not affected.
 */
stoker_status stoker_op_revoke_all(stoker_release_fn release, int64_t timeout_ms);

/* ==== Groups (Cargo feature `redis`) ============================================================================== */

/** One member of a group. Releasing it leaves the group. */
typedef stoker_handle stoker_group;

/** An embedded server for groups. Releasing it stops it. */
typedef stoker_handle stoker_group_server;

/** The member asks for `rank`. */
#define STOKER_GROUP_ASK_RANK 1
/** The member is the root. If none says so, rank 0 is. */
#define STOKER_GROUP_ROOT 2

/** Which group to join, and as what. Under a launcher such as torchrun, every field may be zero. */
typedef struct stoker_group_options {
  /** Set it to the size of the struct. */
  size_t struct_size;
  /** Any text, scoped by `STOKER_NAMESPACE`. NULL is `""`. */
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
  /** Needs `STOKER_GROUP_ASK_RANK`. Without that, the rank is `RANK` if the size is `WORLD_SIZE`, else is assigned. */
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
  /** What members must show. NULL takes `STOKER_GROUP_TOKEN`. Only a loopback address can do without one. */
  const char *token;
  /** Of one command. 0 is 8 MiB. */
  size_t max_message_bytes;
  /** Of all groups' keys and values. 0 is 256 MiB. */
  size_t max_stored_bytes;
  /** A member has two. 0 is 16384. */
  uint32_t max_connections;
  /** 0 picks one. */
  uint32_t port;
} stoker_group_server_options;

/**
 * Starts a server for groups on a thread of this process. `options` and `port` may be NULL.
 *
 * `port` receives the port that it listens on. Fails with `STOKER_E_EXISTS` if the one asked for is in use.
 */
stoker_status stoker_group_serve(const stoker_group_server_options *options,
                                 stoker_group_server *server,
                                 uint32_t *port);

/**
 * Becomes a member of a group, and returns at once. A thread of the library looks for the server and the others.
 *
 * `options` may be NULL. The server need not have started yet. Call `stoker_group_join` next.
 */
stoker_status stoker_group_open(const stoker_group_options *options, stoker_group *group);

/**
 * Waits until every member has come, and gives this one's rank, their number, and the root's rank.
 *
 * Any output may be NULL. A timeout's message names the missing ranks, and the member keeps its place. A repeated
 * rank or root, a disagreement on the size, and a member that dies or leaves meanwhile are `STOKER_E_PEER` for all.
 */
stoker_status stoker_group_join(stoker_group group, int64_t timeout_ms, uint32_t *rank, size_t *size, uint32_t *root);

/**
 * Gives a key its value, of up to 4 MiB, for the life of the group. It waits only for the server.
 *
 * Setting the same value again does nothing, and another is `STOKER_E_EXISTS`. After a timeout it may have been set.
 */
stoker_status stoker_group_set(stoker_group group,
                               const char *key,
                               const void *value,
                               size_t value_size,
                               int64_t timeout_ms);

/** Waits for a key to have a value, which is aligned as by `malloc` and lives until `hold` is released. */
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
 */
stoker_status stoker_group_barrier(stoker_group group, int64_t timeout_ms);

/**
 * A barrier that gives every member the root's `data`, of up to 4 MiB. The others may pass `(NULL, 0)`.
 *
 * `value` is as from `stoker_group_get`. A call that is repeated after a timeout must pass the same data.
 */
stoker_status stoker_group_broadcast(stoker_group group,
                                     const void *data,
                                     size_t size,
                                     int64_t timeout_ms,
                                     stoker_array *value,
                                     stoker_handle *hold);

/**
 * Fails the group, for a member that cannot go on. Every member's calls then give `STOKER_E_PEER` with this message.
 *
 * It does nothing if the group has failed or the member has left. Before the group is complete, or if the server does
 * not answer, the member is closed, and the others hear that it died. It waits only for the server, until that has been
 * silent for the `timeout` in its address, by default 2 s. `message` is cut after 1024 characters.
 */
stoker_status stoker_group_fail(stoker_group group, const char *message);

/**
 * Leaves the group, and waits until every other member has left or died, or the server has gone.
 *
 * The process that runs the server calls this before it ends. For the others, releasing the handle is enough: that
 * leaves without waiting for them. Afterwards `set`, `get`, `barrier` and `broadcast` return `STOKER_CLOSED`.
 */
stoker_status stoker_group_leave(stoker_group group, int64_t timeout_ms);

/* ==== The profiler ================================================================================================ */

/** A recording that has ended. Any thread may use it, and so may a forked child. */
typedef stoker_handle stoker_profile;

/** The profiler cuts a longer name or detail after this many bytes. */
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
   * The most memory that the recording takes. Later events are dropped and counted. 0 is the flag
   * `STOKER_PROFILE_BYTES`, which is 64 MiB unless it is set.
   */
  size_t max_bytes;
} stoker_profile_options;

/**
 * Starts recording the spans and counters of every thread, the library's and the host's. `options` may be NULL.
 *
 * A process has one recording at a time, so a second start fails with `STOKER_E_STATE`. One that the flag
 * `STOKER_PROFILE` began gives way, and is saved. A forked child does not inherit a recording.
 */
stoker_status stoker_profile_start(const stoker_profile_options *options);

/**
 * Ends the recording and returns it, or with a NULL `profile` discards it. Fails with `STOKER_E_STATE` if there is
 * none. One that the flag `STOKER_PROFILE` began is saved as well.
 *
 * Spans that are still open end here. It waits for no device: sync first, or unfinished work is left out.
 */
stoker_status stoker_profile_stop(stoker_profile *profile);

/** Returns 1 while a recording is under way and else 0, so that a host can skip making a span's text. */
uint32_t stoker_profile_is_on(void);

/**
 * Opens a span on this thread's track. `*span` is for `stoker_profile_end`; it is no handle, and is 0 if the span
 * is not being recorded.
 *
 * `detail` may be NULL. Both texts are copied, and may hold any bytes. Totals are by name, so whatever varies belongs
 * in the detail. While nothing records, this reads neither, and costs one relaxed load.
 */
stoker_status stoker_profile_begin(const char *name, const char *detail, uint64_t *span);

/**
 * Ends a span, on any thread and in any order. It does nothing for 0, for a span that has ended, and for one of an
 * earlier recording.
 */
stoker_status stoker_profile_end(uint64_t span);

/** Records a value, which the trace shows as a graph over time. One that is infinite or not a number is left out. */
stoker_status stoker_profile_counter(const char *name, double value);

/** Writes a profile as Chrome trace JSON, which Perfetto opens. The file is replaced whole or not at all. */
stoker_status stoker_profile_save(stoker_profile profile, const char *path);

/**
 * Gives a table of the time spent under each name, for people to read. It lives until `hold` is released.
 *
 * `stoker_describe` gives the same totals as JSON.
 */
stoker_status stoker_profile_table(stoker_profile profile, const char **table, stoker_handle *hold);

#ifdef __cplusplus
}
#endif

#endif
