//! Channels, for C.

use std::ffi::c_char;

use super::arguments::{output, sized, text_within, timeout};
use super::boundary::boundary;
use super::device::open_device;
use super::handles::{self, Kind, Object, Typed};
use super::hold::return_text;
use super::limits;
use super::stream::{Interruptible, optional_stream};
use crate::abi::{stoker_channel, stoker_channel_options, stoker_handle, stoker_status, stoker_stream};
use crate::device::Wait;
use crate::interpreter::eager::{Channel, ChannelOptions};

pub(super) type ChannelObject = Interruptible<Channel>;

impl ChannelObject {
    /// The wait of a call that has no timeout of its own.
    #[inline]
    pub(super) fn default_wait(&self) -> Wait<'_> {
        self.until_released(self.object.wait())
    }
}

impl Object for ChannelObject {
    fn describe(&self) -> serde_json::Value {
        self.object.describe()
    }

    fn released(&self) {
        self.interrupt();
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for ChannelObject {
    const KIND: Kind = Kind::Channel;
}

/// Creates a channel. `device` is the default device of its tensors. `options` may be NULL.
///
/// Releasing a channel does not wait: its pending operators still run, and its tensors and tapes stay valid.
///
/// A small operator runs on the caller's thread when nothing is pending. Others run on the channel's worker thread,
/// which starts when it is first needed and ends after 2 s without work. On the CPU, tensors of up to 64 KiB come from
/// `malloc`, and larger ones from the pool. Operators that are pending at a fork run only in the parent.
///
/// At exit, Stoker's handler runs before the destructors of drivers and compilers. To keep that order it redirects
/// `__cxa_atexit` in NVRTC, LLVM, PoCL, plug-ins and their dependencies. The handler also waits for an OpenCL kernel's
/// first launch, which may compile.
///
/// From then on, compiling or loading a device's module, or the first launch of the host's own OpenCL kernel, gives
/// `STOKER_E_STATE`, and a built-in operator that would need a compiler runs on the CPU. The paused threads resume if
/// anything waits for them, or if the exit takes over 5 s.
///
/// A driver that has already shut down gives `STOKER_E_DEVICE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_channel_create(
    device: *const c_char,
    options: *const stoker_channel_options,
    channel: *mut stoker_channel,
) -> stoker_status {
    boundary(|| {
        // SAFETY: `options` is NULL or readable for its `struct_size`; `channel` is NULL or writable.
        let (channel, given) = unsafe {
            (
                output(channel, "channel")?,
                if options.is_null() { Default::default() } else { sized(options, "options")? },
            )
        };
        let or = |given: usize, defaults: usize| if given == 0 { defaults } else { given };
        let defaults = ChannelOptions::default();
        let options = ChannelOptions {
            max_pending: or(given.max_pending, defaults.max_pending),
            max_pending_bytes: or(given.max_pending_bytes, defaults.max_pending_bytes),
            timeout: timeout(given.timeout_ms)?.filter(|timeout| !timeout.is_zero()),
            stream: optional_stream(given.stream)?,
            seed: (given.seed != 0).then_some(given.seed),
        };
        // SAFETY: `device` is NULL or a C string.
        let device = unsafe { open_device(device) }?;
        channel.write(handles::insert(Interruptible::new(Channel::new(&device, options)?))?);
        Ok(())
    })
}

/// Waits until every operator applied so far has finished, on every device, and the inputs that only those operators
/// still used have been released.
///
/// If an operator has failed since the last sync, this returns its error, unless reading a tensor has returned it
/// already. The channel stays usable either way. Called from one of the channel's own callbacks, it fails with
/// `STOKER_E_STATE`.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_channel_sync(channel: stoker_channel, timeout_ms: i64) -> stoker_status {
    boundary(|| {
        let channel = handles::borrow::<ChannelObject>(channel)?;
        channel.object.sync(&channel.wait(timeout_ms)?)
    })
}

/// Returns the stream on which the channel queues its device's kernels, for example for `stoker_queue_bind`. The caller
/// releases the new handle.
///
/// An operator reaches the stream some time after it is applied. To order your own work after an operator, pass your
/// stream to `stoker_tensor_data`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_channel_stream(channel: stoker_channel, stream: *mut stoker_stream) -> stoker_status {
    boundary(|| {
        // SAFETY: `stream` is NULL or writable.
        let (stream, channel) = (unsafe { output(stream, "stream") }?, handles::borrow::<ChannelObject>(channel)?);
        stream.write(handles::insert(Interruptible::new(channel.object.stream().clone()))?);
        Ok(())
    })
}

/// Returns the state of the channel's random generators after the operators applied so far. It does not wait.
///
/// The state covers the channel's own generator, and the one for each operator's `seed` attribute. The text is valid
/// until the caller releases `hold`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_channel_get_random_state(
    channel: stoker_channel,
    state: *mut *const c_char,
    hold: *mut stoker_handle,
) -> stoker_status {
    boundary(|| {
        let text = handles::borrow::<ChannelObject>(channel)?.object.random_state();
        // SAFETY: `state` and `hold` are NULL or writable.
        unsafe { return_text(&text, state, "state", hold) }
    })
}

/// Restores a state from `stoker_channel_get_random_state`, which may be that of any channel or device.
///
/// Operators applied from now on draw the numbers that they would have drawn on that channel. After an error nothing
/// has changed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_channel_set_random_state(
    channel: stoker_channel,
    state: *const c_char,
) -> stoker_status {
    boundary(|| {
        let channel = handles::borrow::<ChannelObject>(channel)?;
        // SAFETY: `state` is NULL or a C string.
        channel.object.set_random_state(unsafe { text_within(state, limits::MAX_METADATA_BYTES, "state") }?)
    })
}
