//! Operators that are named in the call, and indexing, for C.

use std::ffi::c_char;

use smallvec::SmallVec;

use super::arguments::{self, items, known_flags, list, output, text};
use super::boundary::boundary;
use super::channel::ChannelObject;
use super::handles::{self, Borrowed};
use super::limits::{self, check_limit};
use super::tensor::{TensorObject, return_tensors};
use crate::abi::*;
use crate::dtype::Dtype;
use crate::error::{Result, bail, error};
use crate::interpreter::eager::Channel;
use crate::interpreter::indexing::{self, Index};
use crate::interpreter::invoke::invoke;
use crate::interpreter::operand::{Operand, literal_dtype};
use crate::interpreter::ops::Number;

/// Whether a [`Number`] holds each element of the type.
fn is_number(dtype: Dtype) -> bool {
    dtype.integers().is_some() || dtype.is_real()
}

/// A number, and the dtype that it has unless a tensor decides. `None` if the operand is of another kind.
#[inline]
fn number(raw: &stoker_operand) -> Result<Option<(Number, Dtype)>> {
    let (number, default) = match raw.kind {
        STOKER_OPERAND_BOOL => (Number::Integer((raw.integer != 0).into()), Dtype::Bool),
        STOKER_OPERAND_UINT if raw.integer < 0 => (Number::Integer(raw.integer.cast_unsigned().into()), Dtype::Uint64),
        STOKER_OPERAND_INT | STOKER_OPERAND_UINT => (Number::Integer(raw.integer.into()), Dtype::Int64),
        STOKER_OPERAND_REAL => (Number::Real(raw.real), Dtype::Float32),
        _ => return Ok(None),
    };
    Ok(Some((number, if raw.dtype == 0 { default } else { Dtype::from_number(raw.dtype)? })))
}

/// Reads an operand that is neither a tensor nor a list of strings.
#[inline]
unsafe fn literal<'a>(raw: &stoker_operand) -> Result<Operand<'a>> {
    // SAFETY: the `data` of a list or of text is NULL or has `count` items, which outlive `'a`.
    let bytes = |item_size: usize| unsafe {
        let count = check_limit(raw.count, limits::MAX_ATTRIBUTE_BYTES / item_size, "count")?;
        items(raw.data.cast::<u8>(), count * item_size, "data")
    };
    Ok(match raw.kind {
        STOKER_OPERAND_NONE => Operand::None,
        STOKER_OPERAND_LIST => match Dtype::from_number(raw.dtype)? {
            dtype if is_number(dtype) => Operand::List(dtype, bytes(dtype.size())?),
            dtype => bail!(Argument, "a list's dtype cannot be {dtype}"),
        },
        STOKER_OPERAND_TEXT => {
            Operand::Text(str::from_utf8(bytes(1)?).map_err(|_| error!(Argument, "data is not UTF-8"))?)
        }
        STOKER_OPERAND_TENSOR => bail!(Argument, "it is a tensor, which only an input can be"),
        STOKER_OPERAND_TEXTS => bail!(Argument, "it is text, which only an attribute can be"),
        kind => match number(raw)? {
            Some((number, dtype)) if is_number(dtype) || dtype.is_complex() => Operand::Number(number, dtype),
            Some((_, dtype)) => bail!(Argument, "a number's dtype cannot be {dtype}"),
            None => bail!(Argument, "kind is {kind}; use one of STOKER_OPERAND_*"),
        },
    })
}

unsafe fn texts<'a>(raw: &stoker_operand) -> Result<Vec<&'a str>> {
    // SAFETY: `data` is NULL or has `count` pointers, each NULL or a C string that outlives `'a`.
    unsafe { list(raw.data.cast::<*const c_char>(), raw.count, "data")?.iter().map(|&it| text(it, "data")).collect() }
}

/// Applies the built-in operator of this type, and returns handles to its first `output_count` outputs. It is
/// `stoker_op_create` and `stoker_op_apply` in one call, whose inputs may also be numbers and lists.
///
/// A `channel` of 0 is that of the first tensor among the inputs. Each thread remembers the operators that it has
/// named, so a repeated call does not parse its attributes again. A registered type never takes a built-in one's place.
///
/// A literal takes the dtype of the tensors that it is promoted with, as `stoker_dtype_of_number` says, and a number is
/// a scalar as with `STOKER_TENSOR_SCALAR`. An input that is not promoted, such as a shape or indices, takes that dtype
/// only if it is real. A comparison accepts an integer that the tensor's dtype cannot hold.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_op_invoke(
    channel: stoker_channel,
    r#type: *const c_char,
    attributes: *const stoker_attribute,
    attribute_count: usize,
    inputs: *const stoker_operand,
    input_count: usize,
    outputs: *mut stoker_tensor,
    output_count: usize,
) -> stoker_status {
    // SAFETY: `type` is NULL or a C string. Each array is NULL or has its count of items, whose pointers are NULL or
    // valid for their kinds. `outputs` is writable.
    boundary(|| unsafe {
        let type_name = text(r#type, "type")?;
        let (attributes, inputs) =
            (list(attributes, attribute_count, "attributes")?, list(inputs, input_count, "inputs")?);
        if check_limit(output_count, limits::MAX_ITEMS, "output_count")? == 0 {
            bail!(Argument, "operator {type_name} cannot have 0 outputs");
        }

        let mut lists = Vec::new();
        for attribute in attributes.iter().filter(|attribute| attribute.value.kind == STOKER_OPERAND_TEXTS) {
            lists.push(texts(&attribute.value)?);
        }
        let (mut lists, mut named) = (lists.iter(), SmallVec::<[_; 6]>::new());
        for stoker_attribute { name, value } in attributes.iter().filter(|it| it.value.kind != STOKER_OPERAND_NONE) {
            let name = text(*name, "an attribute's name")?;
            let value = match value.kind {
                STOKER_OPERAND_TEXTS => Operand::Texts(lists.next().expect("each list was read")),
                _ => literal(value).map_err(|error| error.on(format_args!("{type_name}: attribute {name:?}")))?,
            };
            named.push((name, value));
        }

        let mut pinned = SmallVec::<[Borrowed<TensorObject>; 4]>::new();
        for input in inputs.iter().filter(|input| input.kind == STOKER_OPERAND_TENSOR) {
            pinned.push(handles::borrow(input.tensor)?);
        }
        let (mut tensors, mut operands) = (pinned.iter(), SmallVec::<[_; 5]>::new());
        for (index, input) in inputs.iter().enumerate() {
            operands.push(match input.kind {
                STOKER_OPERAND_TENSOR => Operand::Tensor(&tensors.next().expect("each tensor was pinned").tensor),
                _ => literal(input).map_err(|error| error.on(format_args!("operator {type_name}: input {index}")))?,
            });
        }

        let (given, implied);
        let (channel, wait) = match pinned.first() {
            Some(first) if channel == 0 => {
                implied = Channel::of(&first.tensor);
                (&implied, first.default_wait(&implied))
            }
            None if channel == 0 => bail!(Argument, "operator {type_name} was given neither a tensor nor a channel"),
            _ => {
                given = handles::borrow::<ChannelObject>(channel)?;
                (&given.object, given.default_wait())
            }
        };
        let destinations = arguments::outputs(outputs, output_count, "outputs")?;
        return_tensors(destinations, || invoke(channel, type_name, &named, &operands, output_count, &wait))
    })
}

/// Returns the dtype that a number takes beside a tensor of type `like`.
///
/// As in PyTorch, that is `like`, unless the number is of a higher kind. The kinds are boolean, integer, real and
/// complex, and a number's kind is that of its `dtype`, which it then keeps. An integer that `like` cannot hold is an
/// error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_dtype_of_number(
    operand: *const stoker_operand,
    like: u32,
    dtype: *mut u32,
) -> stoker_status {
    boundary(|| {
        // SAFETY: `operand` is NULL or readable; `dtype` is NULL or writable.
        let (raw, dtype) = unsafe { (&items(operand, 1, "operand")?[0], output(dtype, "dtype")?) };
        let (number, own) = number(raw)?.ok_or_else(|| error!(Argument, "the operand is not a number"))?;
        dtype.write(literal_dtype([number], own, Dtype::from_number(like)?)? as u32);
        Ok(())
    })
}

fn index(raw: &stoker_index) -> Result<Index> {
    known_flags(raw.flags, STOKER_INDEX_NO_START | STOKER_INDEX_NO_STOP, "flags")?;
    let unless = |flag: u32, bound: i64| (raw.flags & flag == 0).then_some(bound);
    Ok(match raw.kind {
        STOKER_INDEX_POSITION => Index::Position(raw.start),
        STOKER_INDEX_SLICE => {
            Index::Slice(unless(STOKER_INDEX_NO_START, raw.start), unless(STOKER_INDEX_NO_STOP, raw.stop), raw.step)
        }
        STOKER_INDEX_NEW_AXIS => Index::NewAxis,
        STOKER_INDEX_ELLIPSIS => Index::Ellipsis,
        STOKER_INDEX_TENSOR => Index::Tensor(handles::borrow::<TensorObject>(raw.tensor)?.tensor.clone()),
        kind => bail!(Argument, "kind is {kind}; use one of STOKER_INDEX_*"),
    })
}

/// Returns what NumPy gives for `tensor[indices[0], indices[1], ...]`. The caller releases it.
///
/// It applies operators, so it has a gradient and waits as `stoker_op_apply` does. Without a tensor among the indices
/// the result is a view. A position out of range fails this call, but one within a tensor fails when the result is
/// read. The call waits for a mask's elements, since they decide the shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_tensor_index(
    tensor: stoker_tensor,
    indices: *const stoker_index,
    count: usize,
    result: *mut stoker_tensor,
) -> stoker_status {
    boundary(|| {
        let object = handles::borrow::<TensorObject>(tensor)?;
        // SAFETY: `indices` is NULL or has `count` items; `result` is NULL or writable.
        let (raw, result) = unsafe { (list(indices, count, "indices")?, arguments::outputs(result, 1, "result")?) };
        let indices = raw.iter().map(index).collect::<Result<Vec<_>>>()?;
        let wait = object.default_wait(&Channel::of(&object.tensor));
        return_tensors(result, || Ok([indexing::index(&object.tensor, &indices, &wait)?]))
    })
}
