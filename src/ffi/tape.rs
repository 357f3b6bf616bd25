//! Tapes, for C.

use super::arguments::{items, output, outputs};
use super::boundary::boundary;
use super::channel::ChannelObject;
use super::handles::{self, Kind, Object, Typed};
use super::limits::{self, check_limit};
use super::stream::Interruptible;
use super::tensor::{TensorObject, optional_tensor, return_tensors, with_tensors};
use crate::abi::{stoker_channel, stoker_status, stoker_tape, stoker_tensor};
use crate::error::bail;
use crate::interpreter::eager::Tape;

type TapeObject = Interruptible<Tape>;

impl Object for TapeObject {
    fn describe(&self) -> serde_json::Value {
        self.object.describe()
    }

    fn released(&self) {
        self.interrupt();
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for TapeObject {
    const KIND: Kind = Kind::Tape;
}

/// Starts recording the operators that any thread applies on the channel to the `watched` tensors, or to tensors
/// computed from them.
///
/// The watched tensors must be floating-point. The tape keeps alive only the tensors that gradients need, until
/// `stoker_tape_gradients` or its release. Several tapes can record at once, and each records the others' backward
/// passes, which gives higher derivatives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_tape_begin(
    channel: stoker_channel,
    watched: *const stoker_tensor,
    count: usize,
    tape: *mut stoker_tape,
) -> stoker_status {
    boundary(|| {
        let channel = handles::borrow::<ChannelObject>(channel)?;
        // SAFETY: `watched` is NULL or points to `count` items; `tape` is NULL or writable.
        let (watched, tape) = unsafe {
            (items(watched, check_limit(count, limits::MAX_TENSORS, "count")?, "watched")?, output(tape, "tape")?)
        };
        let begun = with_tensors(watched, |watched| Tape::begin(&channel.object, watched))?;
        tape.write(handles::insert(Interruptible::new(begun))?);
        Ok(())
    })
}

/// Pauses recording. This tape treats tensors that are computed before `stoker_tape_resume` as constants.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_tape_pause(tape: stoker_tape) -> stoker_status {
    boundary(|| handles::borrow::<TapeObject>(tape)?.object.set_paused(true))
}

/// Resumes recording. Pauses do not nest: one call undoes any number of them.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_tape_resume(tape: stoker_tape) -> stoker_status {
    boundary(|| handles::borrow::<TapeObject>(tape)?.object.set_paused(false))
}

/// Stops the tape, and returns the gradient of `output` with respect to each of the `count` watched tensors.
///
/// `seed` is the gradient of `output` itself, of the same dtype and shape; 0 means all ones. A watched tensor on which
/// `output` does not depend gets zeroes. Like an operator's outputs, the gradients are returned before they are
/// computed. The caller releases them, and still releases the tape. After an invalid argument the tape is still
/// recording, and after a timeout, repeating the call resumes it.
///
/// It fails with `STOKER_E_STATE` if the tape missed the forward pass: `output` was computed before the tape began or
/// during a pause, or depends on a watched tensor only through operators that were applied before the tape began.
///
/// If `output` depends on a watched tensor both through recorded operators and through earlier ones, the earlier
/// results are constants. An `output` that is itself watched is never an error. To notice a missed forward pass, a
/// channel remembers the last 32,768 inputs of its operators. If another watched tensor does get a gradient, it looks
/// back only to the previous backward pass, so that state from earlier steps is a constant.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_tape_gradients(
    tape: stoker_tape,
    output: stoker_tensor,
    seed: stoker_tensor,
    gradients: *mut stoker_tensor,
    count: usize,
) -> stoker_status {
    boundary(|| {
        let (tape, output) = (handles::borrow::<TapeObject>(tape)?, handles::borrow::<TensorObject>(output)?);
        let (seed, watched) = (optional_tensor(seed)?, tape.object.watched_count());
        if count != watched {
            bail!(Argument, "count is {count}, but the tape watches {watched} tensors");
        }
        let (seed, wait) = (seed.as_ref().map(|seed| &seed.tensor), tape.until_released(tape.object.channel().wait()));
        // SAFETY: `gradients` is NULL or writable for `count` items.
        let destinations = unsafe { outputs(gradients, count, "gradients") }?;
        return_tensors(destinations, || tape.object.gradients(&output.tensor, seed, &wait))
    })
}
