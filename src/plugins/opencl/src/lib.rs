//! Stoker's device plug-in for OpenCL. Buffers are coarse-grained shared virtual memory, so they have addresses.
//!
//! A stream is a `cl_command_queue`. `stoker_plugin.h` states what each entry may assume of its arguments.

mod abi;
mod device;
mod failure;
mod memory;
mod program;
mod queue;

use abi::{STOKER_PLUGIN_MAJOR, STOKER_PLUGIN_MINOR, stoker_plugin};

const TABLE: stoker_plugin = stoker_plugin {
    struct_size: size_of::<stoker_plugin>(),
    major: STOKER_PLUGIN_MAJOR,
    minor: STOKER_PLUGIN_MINOR,
    type_name: c"opencl".as_ptr(),
    start: Some(device::start),
    allocate: Some(memory::allocate),
    free: Some(memory::free),
    copy: Some(memory::copy),
    last_error: Some(failure::last_error),
    detect: Some(device::detect),
    properties: Some(device::properties),
    free_memory: None,
    allocate_pinned: Some(memory::allocate_pinned),
    free_pinned: Some(memory::free_pinned),
    pin: None,
    unpin: None,
    fill: Some(memory::fill),
    copy_from_peer: None,
    stream_create: Some(queue::stream_create),
    stream_destroy: Some(queue::stream_destroy),
    stream_wait: Some(queue::stream_wait),
    event_create: Some(queue::event_create),
    event_destroy: Some(queue::event_destroy),
    event_record: Some(queue::event_record),
    event_query: Some(queue::event_query),
    stream_query: None,
    stream_wrap: Some(queue::stream_wrap),
    event_sync: Some(queue::event_sync),
    event_elapsed: Some(queue::event_elapsed),
    sync: None,
    compile: Some(program::compile),
    module_load: Some(program::module_load),
    module_unload: Some(program::module_unload),
    kernel_find: Some(program::kernel_find),
    kernel_launch: Some(program::kernel_launch),
};

/// The one export.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_plugin_entry() -> &'static stoker_plugin {
    &TABLE
}
