//! Tapes, for C.

use super::arguments::{items, output, outputs};
use super::channel::ChannelObject;
use super::guard::guard;
use super::handles::{self, Kind, Object, Typed};
use super::limits::{self, at_most};
use super::stream::Awaited;
use super::tensor::{TensorObject, optional_tensor, return_tensors, with_tensors};
use crate::abi::{stoker_channel, stoker_status, stoker_tape, stoker_tensor};
use crate::error::bail;
use crate::interpreter::eager::Tape;

type TapeObject = Awaited<Tape>;

impl Object for TapeObject {
    fn describe(&self) -> serde_json::Value {
        self.object.describe()
    }

    fn released(&self) {
        self.abandon();
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for TapeObject {
    const KIND: Kind = Kind::Tape;
}

/// Begins to record what any thread applies, on the channel, to the `watched` tensors and to all that comes of them.
///
/// They must be of real types. The tape keeps only the tensors that gradients need, until it ends or is released.
/// Several can record at once, and each records the others' gradients being computed, which gives higher derivatives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_tape_begin(
    channel: stoker_channel,
    watched: *const stoker_tensor,
    count: usize,
    tape: *mut stoker_tape,
) -> stoker_status {
    guard(|| {
        let channel = handles::borrow::<ChannelObject>(channel)?;
        // SAFETY: the caller's pointers are NULL or valid.
        let (watched, tape) =
            unsafe { (items(watched, at_most(count, limits::TENSORS, "count")?, "watched")?, output(tape, "tape")?) };
        let begun = with_tensors(watched, |watched| channel.object.begin_tape(watched))?;
        tape.write(handles::insert(Awaited::new(begun))?);
        Ok(())
    })
}

/// Stops recording. What is made until `stoker_tape_resume` is a constant to this tape.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_tape_pause(tape: stoker_tape) -> stoker_status {
    guard(|| handles::borrow::<TapeObject>(tape)?.object.set_paused(true))
}

/// Records again, however often the tape was paused.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_tape_resume(tape: stoker_tape) -> stoker_status {
    guard(|| handles::borrow::<TapeObject>(tape)?.object.set_paused(false))
}

/// Ends the tape, and gives the gradient of `output` with respect to each of the `count` watched tensors.
///
/// `seed` is the gradient of `output` itself, of the same dtype and shape; 0 is all ones. A tensor on which `output`
/// does not depend gets zeroes. The gradients return before they are computed, as an operator's outputs do.
/// Wrong arguments leave the tape recording, and after a timeout the same call carries on. Release the tape as well.
///
/// It fails with `STOKER_E_STATE` if the tape missed the forward pass: `output` was made before the tape began or
/// during a pause, or depends on a watched tensor only through operators that were applied before the tape began.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_tape_gradients(
    tape: stoker_tape,
    output: stoker_tensor,
    seed: stoker_tensor,
    gradients: *mut stoker_tensor,
    count: usize,
) -> stoker_status {
    guard(|| {
        let (tape, output) = (handles::borrow::<TapeObject>(tape)?, handles::borrow::<TensorObject>(output)?);
        let (seed, watched) = (optional_tensor(seed)?, tape.object.watched_count());
        if count != watched {
            bail!(Argument, "count is {count}, but the tape watches {watched} tensors");
        }
        let (seed, wait) = (seed.as_ref().map(|seed| &seed.tensor), tape.until_released(tape.object.channel().wait()));
        // SAFETY: the caller's pointer is NULL or writable.
        let places = unsafe { outputs(gradients, count, "gradients") }?;
        return_tensors(places, || tape.object.gradients(&output.tensor, seed, &wait))
    })
}
