//! Operators, for C.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;

use smallvec::SmallVec;

use super::arguments::{self, c_text, items, optional_text_within, output, text, timeout};
use super::boundary::boundary;
use super::channel::ChannelObject;
use super::handles::{self, Kind, Object, ReservedHandle, Typed};
use super::hold::return_text;
use super::limits;
use super::tensor::{TensorObject, optional_tensor, return_tensors};
use crate::abi::{stoker_array, stoker_channel, stoker_handle, stoker_op, stoker_status, stoker_tensor};
use crate::array::Array;
use crate::device::Wait;
use crate::dtype::Dtype;
use crate::error::{Error, Result, Status, bail};
use crate::interpreter::eager::Tensor;
use crate::interpreter::ops::{self, Description, Op, OpInput, Policy};
use crate::sys::Interrupt;

pub(super) struct OpObject {
    op: Op,
    type_name: CString,
    released: Interrupt,
}

impl OpObject {
    pub(super) fn new(op: Op) -> Self {
        Self { type_name: c_text(op.type_name()), op, released: Interrupt::default() }
    }
}

impl Drop for OpObject {
    fn drop(&mut self) {
        // A channel may have cached a plan for it after its registration was released.
        if self.op.has_unregistered_type() {
            crate::interpreter::eager::drop_unregistered_plans();
        }
    }
}

impl Object for OpObject {
    fn describe(&self) -> serde_json::Value {
        let attributes = serde_json::from_str::<serde_json::Value>(&self.op.attributes()).unwrap_or_default();
        serde_json::json!({ "type": self.op.type_name(), "attributes": attributes })
    }

    fn released(&self) {
        self.released.raise_for_pollers();
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for OpObject {
    const KIND: Kind = Kind::Op;
    const SURVIVES_FORK: bool = true;
}

#[inline]
fn check_counts(op: &Op, input_count: usize, output_count: usize) -> Result<()> {
    if input_count.max(output_count) > limits::MAX_ITEMS {
        let (name, most) = (op.type_name(), limits::MAX_ITEMS);
        bail!(Limit, "operator {name} has {input_count} inputs and {output_count} outputs, but the most is {most}");
    }
    if output_count == 0 {
        bail!(Argument, "operator {} cannot have 0 outputs", op.type_name());
    }
    Ok(())
}

/// Creates an operator of one of ONNX's types, such as `"Conv"`, or of one that the host has registered.
///
/// `attributes` is a JSON object with ONNX's names, such as `{"strides": [2, 2]}`, or NULL.
///
/// For integer inputs, `Clip`'s attributes move inwards to whole numbers, so a `min` of 0.5 acts as 1. A bound that no
/// element can meet, such as a `min` of 300 for `uint8`, is an error, and so is a `value` for `Pad` that the type
/// cannot hold. The `broadcast` attribute of opsets before 7 is refused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_op_create(
    r#type: *const c_char,
    attributes: *const c_char,
    op: *mut stoker_op,
) -> stoker_status {
    boundary(|| {
        // SAFETY: `type` and `attributes` are NULL or C strings; `op` is NULL or writable.
        let (op, type_name, attributes) = unsafe {
            (
                output(op, "op")?,
                text(r#type, "type")?,
                optional_text_within(attributes, limits::MAX_ATTRIBUTE_BYTES, "attributes")?,
            )
        };
        op.write(handles::insert(OpObject::new(Op::new(type_name, attributes)?))?);
        Ok(())
    })
}

/// Applies an operator, and returns handles to its first `output_count` outputs without waiting for them. The caller
/// releases each.
///
/// A zero handle is an omitted optional input. The caller may release the inputs at once. The operator runs on its
/// inputs' device. CPU inputs of up to 256 bytes, and inputs that only determine a shape, need not be on that device.
///
/// Invalid inputs fail this call. An error during execution, such as an index out of range, is returned when an output,
/// or any tensor computed from one, is read. The call waits only if the channel is full or a shape depends on a pending
/// value.
///
/// On an accelerator, a kernel depends on its operators and dtypes, and on its views' numbers of axes in steps of four.
/// A new shape compiles another only if the decomposition changes, as when an extent becomes 1 or cuBLAS cannot take
/// the strides. No more chains are fused once a device has 4096 kernels. Positions and offsets have 64 bits, and
/// nothing outside a matrix product is contracted into a fused multiply-add.
///
/// If several indices are out of range, an accelerator's error may name any of them. A negative label is reported as
/// the number of classes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_op_apply(
    channel: stoker_channel,
    op: stoker_op,
    inputs: *const stoker_tensor,
    input_count: usize,
    outputs: *mut stoker_tensor,
    output_count: usize,
) -> stoker_status {
    boundary(|| {
        let (channel, op) = (handles::borrow::<ChannelObject>(channel)?, handles::borrow::<OpObject>(op)?);
        check_counts(&op.op, input_count, output_count)?;
        // SAFETY: `inputs` is NULL or points to `input_count` handles; `outputs` is NULL or writable for
        // `output_count`. They may overlap, so the inputs are read before the outputs are borrowed.
        unsafe {
            let destinations = || arguments::outputs(outputs, output_count, "outputs");
            let pin = handles::borrow::<TensorObject>;
            match (items(inputs, input_count, "inputs")?, output_count) {
                (&[a], 1) if a != 0 => apply_single_output(&channel, &op.op, [&pin(a)?.tensor], destinations()?),
                (&[a, b], 1) if a != 0 && b != 0 => {
                    apply_single_output(&channel, &op.op, [&pin(a)?.tensor, &pin(b)?.tensor], destinations()?)
                }
                (inputs, _) => {
                    let pinned = inputs.iter().copied().map(optional_tensor).collect::<Result<SmallVec<[_; 4]>>>()?;
                    let inputs = pinned.iter().map(|input| input.as_ref().map(|input| &input.tensor));
                    let wait = channel.default_wait();
                    return_tensors(destinations()?, || channel.object.apply_within(&op.op, inputs, output_count, &wait))
                }
            }
        }
    })
}

/// The usual case of one output and one or two inputs, which may take the fast path.
#[inline(always)]
fn apply_single_output<const COUNT: usize>(
    channel: &ChannelObject,
    op: &Op,
    inputs: [&Tensor; COUNT],
    destinations: &mut [MaybeUninit<stoker_tensor>],
) -> Result<()> {
    let reserved = ReservedHandle::new()?;
    let output = match channel.object.try_apply_fast(op, inputs) {
        Some(output) => output,
        None => channel
            .object
            .apply_within(op, inputs.map(Some), 1, &channel.default_wait())?
            .next()
            .expect("one output was asked for"),
    };
    destinations[0].write(reserved.fill(TensorObject::new(output)));
    Ok(())
}

/// Returns the name of an operator's type, valid until the operator is released. `stoker_describe` has its attributes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_op_type(op: stoker_op, type_name: *mut *const c_char) -> stoker_status {
    boundary(|| {
        // SAFETY: `type_name` is NULL or writable.
        unsafe { output(type_name, "type_name") }?.write(handles::borrow::<OpObject>(op)?.type_name.as_ptr());
        Ok(())
    })
}

/// Sets `*equal` to 1 if two operators have the same type and attributes, however the JSON was spelled, and else to 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_op_equal(op: stoker_op, other: stoker_op, equal: *mut u32) -> stoker_status {
    boundary(|| {
        let (op, other) = (handles::borrow::<OpObject>(op)?, handles::borrow::<OpObject>(other)?);
        // SAFETY: `equal` is NULL or writable.
        unsafe { output(equal, "equal") }?.write((op.op == other.op).into());
        Ok(())
    })
}

/// Returns a hash that is the same for equal operators, in every process that uses this version of Stoker.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_op_hash(op: stoker_op, hash: *mut u64) -> stoker_status {
    boundary(|| {
        // SAFETY: `hash` is NULL or writable.
        unsafe { output(hash, "hash") }?.write(handles::borrow::<OpObject>(op)?.op.fingerprint());
        Ok(())
    })
}

/// Disables the callbacks of `op`'s registered type. Call it before unloading them, or shutting down the language
/// runtime that they need.
///
/// No further callback starts, and operators that need one, pending ones included, fail with `STOKER_E_STATE`. The call
/// waits for running callbacks, so it fails if it is called from one. It does not revoke the type's `gradient`: revoke
/// that separately.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_op_revoke(op: stoker_op, timeout_ms: i64) -> stoker_status {
    boundary(|| {
        let object = handles::borrow::<OpObject>(op)?;
        let (op, wait) = (&object.op, Wait::new(timeout(timeout_ms)?).with_interrupt(&object.released));
        let Some(custom) = op.custom() else {
            bail!(Argument, "operator {} is built in, so it has no callbacks to revoke", op.type_name());
        };
        custom.revoke(&wait).map_err(|error| error.on(format_args!("operator {}", op.type_name())))
    })
}

/// Lists every type of operator with its attributes, dtypes and devices, as a JSON array that is valid until the caller
/// releases `hold`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_op_list(json: *mut *const c_char, hold: *mut stoker_handle) -> stoker_status {
    // SAFETY: `json` and `hold` are NULL or writable.
    boundary(|| unsafe { return_text(&ops::list().to_string(), json, "json", hold) })
}

/// Lists the operator types that have run as their decomposition into primitives, instead of a direct kernel or
/// gradient rule. The JSON array is valid until the caller releases `hold`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_op_list_decomposed(
    json: *mut *const c_char,
    hold: *mut stoker_handle,
) -> stoker_status {
    // SAFETY: `json` and `hold` are NULL or writable.
    boundary(|| unsafe { return_text(&serde_json::json!(ops::decomposed()).to_string(), json, "json", hold) })
}

/// Empties the list that `stoker_op_list_decomposed` gives.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_op_clear_decomposed() -> stoker_status {
    boundary(|| {
        ops::forget_decomposed();
        Ok(())
    })
}

/// Converts one input of `stoker_op_backward_graph`. Its elements are copied only if the operator reads its value.
fn argument(op: &Op, index: usize, array: &Array<'_>) -> Result<Option<OpInput>> {
    let (dtype, raw) = (array.dtype()?, array.raw());
    if dtype == Dtype::Bytes {
        return Ok(None);
    }
    let size = dtype.bytes_of(array.shape())?;
    // SAFETY: `check` reads only the shape, which is that of the valid `array`.
    unsafe { Array::of_raw(stoker_array { size, ..*raw }) }.check()?;
    if size > isize::MAX as usize {
        bail!(Argument, "no memory is as large as {dtype} of shape {:?}", array.shape());
    }
    let value = op.reads_value(index).then(|| array.data());
    if value.is_some_and(|value| value.len() != size) {
        bail!(Argument, "its elements decide what the operator does, so give its {size} bytes as data");
    }
    Ok(Some(OpInput { description: Description::new(dtype, array.shape()), value: value.map(<[u8]>::to_vec) }))
}

/// Returns the operator that computes the gradients of `op`'s inputs, or `STOKER_MISS` if no input gets a gradient.
///
/// Each of `inputs` has a dtype and a shape, or the dtype 0 if it is omitted. It needs data only if its elements
/// determine a shape. `needs_gradient` has a byte for each input and `has_gradient` a byte for each output; 0 means no.
///
/// `saved` receives a byte for each input, each output and each output's gradient, `input_count + 2 * output_count` in
/// all. The inputs of `backward` are those marked 1, in that order. It has an output for each input that is marked 1 in
/// `gets_gradient`. The caller releases `backward`. Under `STOKER_DECOMPOSE_BACKWARD` it consists only of primitives.
/// The result is memoised.
///
/// A backward operator saves only the tensors that it reads, recomputes other values, and can itself be differentiated.
/// It treats no input as a scalar.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_op_backward_graph(
    op: stoker_op,
    inputs: *const stoker_array,
    needs_gradient: *const u8,
    input_count: usize,
    has_gradient: *const u8,
    output_count: usize,
    backward: *mut stoker_op,
    saved: *mut u8,
    gets_gradient: *mut u8,
) -> stoker_status {
    boundary(|| {
        let op = &handles::borrow::<OpObject>(op)?.op;
        check_counts(op, input_count, output_count)?;
        // SAFETY: each array is NULL or has the length that the header gives it, and the three outputs are writable.
        let (inputs, needs, has, destination, saved, gets_gradient) = unsafe {
            let mask = |bytes, count, what| {
                items::<u8>(bytes, count, what).map(|bytes| Vec::from_iter(bytes.iter().map(|&byte| byte != 0)))
            };
            (
                Array::from_raw(items(inputs, input_count, "inputs")?),
                mask(needs_gradient, input_count, "needs_gradient")?,
                mask(has_gradient, output_count, "has_gradient")?,
                output(backward, "backward")?,
                arguments::outputs(saved, input_count + 2 * output_count, "saved")?,
                arguments::outputs(gets_gradient, input_count, "gets_gradient")?,
            )
        };
        let argument = |(index, array)| {
            argument(op, index, array)
                .map_err(|error| error.on(format_args!("operator {}: input {index}", op.type_name())))
        };
        let (arguments, policy) =
            (inputs.iter().enumerate().map(argument).collect::<Result<Vec<_>>>()?, Policy::from_flags());
        let Some(graph) = op.backward(&arguments, &needs, &has, policy.backward, &policy)? else {
            return Err(Error::new(Status::Miss, "no input gets a gradient"));
        };
        destination.write(handles::insert(OpObject::new(graph.op.clone()))?);
        let masks = [&graph.saved_inputs, &graph.saved_outputs, &graph.saved_gradients, &graph.input_gradients];
        for (byte, &bit) in saved.iter_mut().chain(gets_gradient).zip(masks.into_iter().flatten()) {
            byte.write(bit.into());
        }
        Ok(())
    })
}
