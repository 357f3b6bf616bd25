//! Channels, for C.

use std::ffi::c_char;

use super::arguments::{output, sized, text_within, timeout};
use super::device::open_device;
use super::guard::guard;
use super::handles::{self, Kind, Object, Typed};
use super::hold::return_text;
use super::limits;
use super::stream::{Awaited, optional_stream};
use crate::abi::{stoker_channel, stoker_channel_options, stoker_handle, stoker_status, stoker_stream};
use crate::device::Wait;
use crate::interpreter::eager::{Channel, Options};

pub(super) type ChannelObject = Awaited<Channel>;

impl ChannelObject {
    /// The wait of a call that has no timeout of its own.
    #[inline]
    pub(super) fn usual_wait(&self) -> Wait<'_> {
        self.until_released(self.object.wait())
    }
}

impl Object for ChannelObject {
    fn describe(&self) -> serde_json::Value {
        self.object.describe()
    }

    fn released(&self) {
        self.abandon();
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for ChannelObject {
    const KIND: Kind = Kind::Channel;
}

/// Creates a channel, whose tensors are on `device` unless another is named. `options` may be NULL.
///
/// Releasing a channel waits for nothing: its operators still run, and its tensors and tapes stay valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_channel_create(
    device: *const c_char,
    options: *const stoker_channel_options,
    channel: *mut stoker_channel,
) -> stoker_status {
    guard(|| {
        // SAFETY: the caller's pointers are NULL or valid.
        let (channel, given) = unsafe {
            (
                output(channel, "channel")?,
                if options.is_null() { Default::default() } else { sized(options, "options")? },
            )
        };
        let or = |given: usize, usual: usize| if given == 0 { usual } else { given };
        let usual = Options::default();
        let options = Options {
            max_pending: or(given.max_pending, usual.max_pending),
            max_pending_bytes: or(given.max_pending_bytes, usual.max_pending_bytes),
            timeout: timeout(given.timeout_ms)?.filter(|timeout| !timeout.is_zero()),
            stream: optional_stream(given.stream)?,
            seed: (given.seed != 0).then_some(given.seed),
        };
        // SAFETY: the caller's pointer is NULL or a C string.
        let device = unsafe { open_device(device) }?;
        channel.write(handles::insert(Awaited::new(Channel::new(&device, options)?))?);
        Ok(())
    })
}

/// Waits for every operator applied so far, on every device, and for the release of the inputs that they last used.
///
/// If one has failed since the last sync, and nobody has read a tensor that carries the failure, this gives its error.
/// The channel carries on either way. From one of the channel's own callbacks it fails with `STOKER_E_STATE`.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_channel_sync(channel: stoker_channel, timeout_ms: i64) -> stoker_status {
    guard(|| {
        let channel = handles::borrow::<ChannelObject>(channel)?;
        channel.object.sync(&channel.wait(timeout_ms)?)
    })
}

/// Gives a new handle to the stream on which the channel queues its device's kernels, to bind a queue's consumer to.
///
/// An operator reaches the stream some time after it is applied. `stoker_tensor_data` orders other work after one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_channel_stream(channel: stoker_channel, stream: *mut stoker_stream) -> stoker_status {
    guard(|| {
        // SAFETY: the caller's pointer is NULL or writable.
        let (stream, channel) = (unsafe { output(stream, "stream") }?, handles::borrow::<ChannelObject>(channel)?);
        stream.write(handles::insert(Awaited::new(channel.object.stream().clone()))?);
        Ok(())
    })
}

/// Gives the channel's random state after the operators applied so far, as text that lives until `hold` is released.
///
/// It covers the channel's own sequence, and the one that each operator's `seed` has started. The call does not wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_channel_get_random_state(
    channel: stoker_channel,
    state: *mut *const c_char,
    hold: *mut stoker_handle,
) -> stoker_status {
    guard(|| {
        let text = handles::borrow::<ChannelObject>(channel)?.object.random_state();
        // SAFETY: the caller's pointers are NULL or writable.
        unsafe { return_text(&text, state, "state", hold) }
    })
}

/// Replaces the channel's random state with one that `stoker_channel_get_random_state` gave, on any channel or device.
///
/// The operators applied from now on draw what they would have drawn there. After an error nothing has changed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_channel_set_random_state(
    channel: stoker_channel,
    state: *const c_char,
) -> stoker_status {
    guard(|| {
        let channel = handles::borrow::<ChannelObject>(channel)?;
        // SAFETY: the caller's pointer is NULL or a C string.
        channel.object.set_random_state(unsafe { text_within(state, limits::METADATA_BYTES, "state") }?)
    })
}
