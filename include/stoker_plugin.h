/* The interface of a device plug-in. This file is generated from the library's source by `make generate`.
 *
 * - A plug-in exports stoker_plugin_entry, and does not link to Stoker: it takes only types and constants from here.
 * - Any thread may call any entry, several at once. An entry must not exit, throw, or call Stoker.
 * - An entry that fails returns a negative status, and leaves its message for last_error.
 * - `device` is below the count that start gave. Sizes are never 0, and the two ranges of a copy never overlap.
 * - Stoker adds byte offsets to the addresses of device memory, but never dereferences them on the host.
 */

#ifndef STOKER_PLUGIN_H
#define STOKER_PLUGIN_H

#include "stoker.h"

#ifdef __cplusplus
extern "C" {
#endif

/** A table of another major version is refused. */
#define STOKER_PLUGIN_MAJOR 1
/** Later minor versions only add entries. */
#define STOKER_PLUGIN_MINOR 0

/** One argument of a kernel. It never grows. */
typedef struct stoker_plugin_argument {
  /** The argument's bytes, which need not be aligned. */
  const void *value;
  /** The size of `value`, in bytes. */
  uint32_t size;
  /** 1 if the bytes are an address in device memory, else 0. */
  uint32_t is_address;
} stoker_plugin_argument;

/** The arguments and dimensions of one kernel launch. */
typedef struct stoker_plugin_launch {
  /** The size of this struct in the library, which may be newer than this header. */
  size_t struct_size;
  /** The kernel's arguments, which are valid only until `kernel_launch` returns. */
  const stoker_plugin_argument *arguments;
  /** How many `arguments` there are. */
  uint32_t argument_count;
  /** The dynamic shared memory of each block, in bytes. */
  uint32_t shared_bytes;
  /** Blocks along each axis. */
  uint32_t blocks[3];
  /** Threads in a block along each axis. */
  uint32_t threads[3];
} stoker_plugin_launch;

/** Receives a compiled image and the compiler's warnings, which may be NULL. It copies both. */
typedef void (*stoker_plugin_output_fn)(void *user, const void *image, size_t size, const char *log);

/**
 * The functions that implement a type of device. `start`, `allocate`, `free` and `copy` are required; any other entry
 * may be NULL.
 *
 * Without `free_memory`, `stream_wrap`, `event_elapsed`, `compile` or `module_load`, the calls that need it give
 * `STOKER_E_UNSUPPORTED`. Without `properties` the device counts as an accelerator. If the plug-in has streams, each
 * slot of a queue gets an allocation of its own.
 */
typedef struct stoker_plugin {
  /**
   * The size of this struct in the plug-in. Entries past it count as NULL, and Stoker ignores those that it does not
   * know.
   */
  size_t struct_size;
  /** `STOKER_PLUGIN_MAJOR`. */
  uint32_t major;
  /** `STOKER_PLUGIN_MINOR`. */
  uint32_t minor;
  /** Such as "npu": up to 31 lower-case letters, digits and underscores, with a letter first and no digit last. */
  const char *type_name;
  /**
   * Starts the driver and counts its devices. It is called before every entry but `detect`, and again only if it
   * failed.
   */
  stoker_status (*start)(uint32_t *count);
  /** Allocates device memory, with any alignment. Fails with `STOKER_E_MEMORY` when there is too little. */
  stoker_status (*allocate)(uint32_t device, size_t size, void **address);
  /** Frees device memory. Stoker calls it only when no queued work uses that memory. */
  void (*free)(uint32_t device, void *address);
  /**
   * Queues a copy in a `STOKER_COPY_*` direction. Host memory may be pageable, and must not be read or written until
   * the stream's earlier work has finished.
   */
  stoker_status (*copy)(uint32_t device, void *stream, void *to, const void *from, size_t size, uint32_t direction);
  /** Returns the message of this thread's latest failure. Without it, errors name only the entry and the status. */
  const char *(*last_error)(void);
  /**
   * Returns 0 if there is certainly no accelerator, so that `xpux` need not start the driver. It must start nothing.
   */
  int32_t (*detect)(void);
  /**
   * Fills in the fields that it knows, within the zeroed struct's `struct_size`. Without it, the name is
   * `type_name`.
   */
  stoker_status (*properties)(uint32_t device, stoker_device_properties *properties);
  /** Reports how many bytes can still be allocated. */
  stoker_status (*free_memory)(uint32_t device, uint64_t *bytes);
  /** Allocates pinned host memory, which copies faster. Without it, ordinary memory is used. */
  stoker_status (*allocate_pinned)(uint32_t device, size_t size, void **address);
  /** Frees memory from `allocate_pinned`, and is required with it. */
  void (*free_pinned)(uint32_t device, void *address);
  /** Pins existing host memory. Without it, such memory is copied unpinned, or through a staging buffer. */
  stoker_status (*pin)(uint32_t device, void *address, size_t size);
  /** Undoes `pin`, and is required with it. */
  void (*unpin)(uint32_t device, void *address);
  /**
   * Fills device memory with a pattern of 1, 2, 4, 8 or 16 bytes, to which the address is aligned. Without it,
   * Stoker uses `copy`.
   */
  stoker_status (*fill)(uint32_t device,
                        void *stream,
                        void *address,
                        size_t size,
                        const void *pattern,
                        size_t pattern_size);
  /** Copies from another device of this type. Without it, such copies go through the host. */
  stoker_status (*copy_from_peer)(uint32_t device, void *stream, void *to, const void *from, size_t size, uint32_t peer);
  /**
   * Creates an in-order queue; a greater priority is more urgent. Provide this entry and the next six, or none of
   * them. Without them each stream is a thread of Stoker's, `stream` is NULL, and each entry must finish its work
   * before it returns.
   */
  stoker_status (*stream_create)(uint32_t device, int32_t priority, void **stream);
  /** Destroys a stream. Work that is already queued on it must still run. */
  void (*stream_destroy)(uint32_t device, void *stream);
  /** Makes the stream's later work wait for the latest recording of an event of this device. */
  stoker_status (*stream_wait)(uint32_t device, void *stream, void *event);
  /** Creates an event. `flags` is 0 or `STOKER_EVENT_TIMED`. */
  stoker_status (*event_create)(uint32_t device, uint32_t flags, void **event);
  /** Destroys an event. Streams that are already waiting for it must go on waiting for its work. */
  void (*event_destroy)(uint32_t device, void *event);
  /**
   * Records the event after the stream's work so far. That work must then finish without a further call, so flush
   * the queue if the driver needs it.
   */
  stoker_status (*event_record)(uint32_t device, void *stream, void *event);
  /** Returns `STOKER_OK` if a recorded event's work has finished, `STOKER_TIMEOUT` if not, or the work's error. */
  stoker_status (*event_query)(uint32_t device, void *event);
  /** As `event_query`, for all of a stream's work. Without it, Stoker records an event and polls it briefly. */
  stoker_status (*stream_query)(uint32_t device, void *stream);
  /**
   * Validates a stream that the host owns, and returns a reference to it that `stream_destroy` can drop without
   * destroying the host's stream.
   */
  stoker_status (*stream_wrap)(uint32_t device, void *host, void **stream);
  /** Blocks until a recorded event's work has ended. Without it, `event_query` is polled. */
  stoker_status (*event_sync)(uint32_t device, void *event);
  /** Reports the time between two timed events that have finished, or 0 if `end` came first. */
  stoker_status (*event_elapsed)(uint32_t device, void *start, void *end, uint64_t *nanoseconds);
  /** Blocks until all of a device's streams are idle. Without it, each stream that Stoker knows is waited for. */
  stoker_status (*sync)(uint32_t device);
  /**
   * Compiles source in the device's language and calls `output` once. On failure it returns `STOKER_E_COMPILE`, with
   * the diagnostics in `last_error`.
   */
  stoker_status (*compile)(uint32_t device,
                           const char *source,
                           const char *const *options,
                           size_t option_count,
                           stoker_plugin_output_fn output,
                           void *user);
  /** Loads a compiled image. Provide this entry and the next three, or none of them. */
  stoker_status (*module_load)(uint32_t device, const void *image, size_t size, void **module);
  /** Unloads a module and its kernels. Stoker calls it only when no queued work uses them. */
  void (*module_unload)(uint32_t device, void *module);
  /** Finds a kernel, or fails with `STOKER_E_NOT_FOUND`. */
  stoker_status (*kernel_find)(uint32_t device, void *module, const char *name, void **kernel);
  /** Queues a kernel on a stream. */
  stoker_status (*kernel_launch)(uint32_t device, void *stream, void *kernel, const stoker_plugin_launch *launch);
} stoker_plugin;

/** The one function that a plug-in exports. It returns a static table, and starts nothing. */
__attribute__((visibility("default"))) const stoker_plugin *stoker_plugin_entry(void);

#ifdef __cplusplus
}
#endif

#endif
