"""Operators of the user's own.

This is the one place where Python runs inside the library, and on its threads. A thread that the interpreter's exit
killed there would abort the process, so the callbacks are revoked before that.
"""

from __future__ import annotations

import atexit
import ctypes
import itertools
import json
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _abi as abi
from . import _dtypes
from ._arrays import Shape, host_storage, shape_of, to_numpy, to_shape, view
from ._calls import bounded, call, encode, sized, wait
from ._compile import Module
from ._errors import ArgumentError, Error, LimitError, raise_on_return
from ._handle import Handle, handle_of
from ._op import forget_built_ins

Function = Callable[..., Any]
_EVERY_INPUT = (1 << 64) - 1

# Each type's callbacks, by its `user`, until the library releases them.
_callbacks: dict[int, object] = {}
_numbers = itertools.count(1)
# No bytecode runs in `pop`, so Ctrl-C cannot be lost there.
_release = abi.release_fn(_callbacks.pop)


class _Revoker:
    """Revokes the callbacks after the last of `atexit`'s handlers, any of which may read a tensor.

    `atexit` drops its handlers once all have run, and before the interpreter kills other threads.
    """

    is_exiting = False

    def __call__(self) -> None:
        self.is_exiting = True

    def __del__(self) -> None:
        # A child of `multiprocessing` drops its parent's handlers without running them.
        if self.is_exiting:
            wait(lambda ms: abi.op_revoke_all(_release, ms), None)


atexit.register(_Revoker())


class _ShapeAndDtype(NamedTuple):
    shape: Shape
    dtype: str


def _input(array: abi.array_t, *, has_data: bool) -> Any:
    """A copy, since Python may keep it after the call."""
    if array.dtype == abi.DTYPE_BYTES:
        return None
    shape, dtype = shape_of(array), _dtypes.BY_NUMBER[array.dtype]
    if not has_data:
        return _ShapeAndDtype(shape, dtype.name)
    return to_numpy(view(array.data, shape, dtype.storage, None).copy(), dtype)


def _each_output(result: Any, count: int) -> Sequence[Any]:
    results = result if isinstance(result, list | tuple) else [result]
    if len(results) != count:
        raise ArgumentError(f"it returned {len(results)} results for {count} outputs")
    return results


def _reporting(work: Callable[..., None], *, on_caller: bool) -> Callable[..., int]:
    """A callback that turns exceptions into a status and a message."""

    def callback(_user: int | None, pointer: Any, *rest: Any) -> int:
        given = pointer.contents
        try:
            work(given, json.loads(given.attributes), *rest)
        except BaseException as error:
            if on_caller and not isinstance(error, Exception):
                raise_on_return(error)
            last = traceback.extract_tb(error.__traceback__)[-1]
            own = last.filename == __file__
            text = str(error) if own else f"{error!r} at {last.filename}:{last.lineno}"
            message = text.encode(errors="replace")[: given.message_size - 1] + b"\0"
            message_buffer = ctypes.c_void_p.from_buffer(given, abi.op_call_t.message.offset)
            ctypes.memmove(message_buffer, message, len(message))
            if isinstance(error, Error) and error.status < 0:
                return error.status
            return abi.E_ARGUMENT if isinstance(error, ValueError | TypeError) else abi.E_INTERNAL
        return abi.OK

    return callback


def _shape_rule(rule: Function, value_inputs: Sequence[int]) -> Any:
    def describe(given: abi.op_call_t, attributes: dict[str, Any], outputs: Any) -> None:
        arrays = enumerate(given.inputs[: given.input_count])
        found = rule(*(_input(array, has_data=index in value_inputs) for index, array in arrays), **attributes)
        for index, (shape, dtype) in enumerate(
            _each_output(found if type(found) is list else [found], given.output_count)
        ):
            output, extents = outputs[index], to_shape(shape)
            if len(extents) > len(output.shape):
                raise LimitError(f"output {index} has {len(extents)} dimensions, but the most is {len(output.shape)}")
            output.shape[: len(extents)], output.rank, output.dtype = extents, len(extents), _dtypes.parse(dtype).number

    return abi.op_shape_fn(_reporting(describe, on_caller=True))


def _kernel(function: Function) -> Any:
    def run(given: abi.op_call_t, attributes: dict[str, Any]) -> None:
        found = function(*(_input(array, has_data=True) for array in given.inputs[: given.input_count]), **attributes)
        for index, result in enumerate(_each_output(found, given.output_count)):
            output, (storage, dtype) = given.outputs[index], host_storage(result)
            shape, wanted = shape_of(output), _dtypes.BY_NUMBER[output.dtype]
            if (storage.shape, dtype) != (shape, wanted):
                what = f"{dtype.name} of shape {storage.shape}"
                raise ArgumentError(f"it returned {what} for output {index}, which is {wanted.name} of shape {shape}")
            np.copyto(view(output.data, shape, wanted.storage, None), storage)

    return abi.op_kernel_fn(_reporting(run, on_caller=False))


def _address(callback: Any) -> ctypes.c_void_p:
    """`ctypes.cast` would put the callback in a cycle, which only a collection frees."""
    return ctypes.c_void_p.from_buffer_copy(callback)


def _mask(name: str, indices: Sequence[int]) -> int:
    return sum({1 << bounded(f"each of {name}", index, 6) for index in indices})


class Registration(Handle):
    """Adds a type of operator, which is known until this is closed. Operators made meanwhile go on working.

    `kernel(*inputs, **attributes)` takes NumPy arrays, and returns one for each of the `outputs`. It runs on the
    channel's worker, and what it raises attaches to the outputs. It may instead be a `Module` that has a `symbol`.

    `shape(*inputs, **attributes)` returns `(shape, dtype)`, or a list of those. Each input is such a pair with named
    fields, but those whose indices are in `value_inputs` are arrays. Without it, all inputs and outputs are alike.

    `gradient(*inputs, *output_gradients, **attributes)` is a kernel that returns a gradient for each real input. It
    may instead name a type of operator, which gets the `saved_inputs` and `saved_outputs` in place of the inputs.

    After the last `atexit` handler, exit waits for a kernel that is running and starts no other. Closing frees the
    functions once no `Op`, pending work or tape needs them.
    """

    def __init__(
        self,
        type: str,
        kernel: Function | Module,
        *,
        symbol: str | None = None,
        shape: Function | None = None,
        inputs: int | None = None,
        outputs: int = 1,
        value_inputs: Sequence[int] = (),
        gradient: Function | str | None = None,
        saved_inputs: Sequence[int] | None = None,
        saved_outputs: Sequence[int] = (),
    ) -> None:
        if not (isinstance(kernel, Module) or callable(kernel)):
            raise TypeError(f"a kernel is a function or a stoker.Module, not {kernel!r}")
        self.type = type
        callbacks = {} if isinstance(kernel, Module) else {"kernel": _kernel(kernel)}
        callbacks |= {"shape": _shape_rule(shape, tuple(value_inputs))} if shape else {}
        definition = sized(
            abi.op_definition_t,
            type_name=encode(type),
            input_count=bounded("inputs", inputs or 0),
            output_count=bounded("outputs", outputs),
            value_inputs=_mask("value_inputs", value_inputs),
            module=handle_of(kernel) if isinstance(kernel, Module) else 0,
            symbol=encode(symbol),
            saved_inputs=_EVERY_INPUT if saved_inputs is None else _mask("saved_inputs", saved_inputs),
            saved_outputs=_mask("saved_outputs", saved_outputs),
            **{name: _address(callback) for name, callback in callbacks.items()},
        )
        if callable(gradient):
            if saved_inputs is not None or saved_outputs:
                raise ArgumentError("a gradient that is a function gets all the inputs, so nothing else can be saved")

            def like_real_inputs(*given: _ShapeAndDtype, **_attributes: Any) -> list[_ShapeAndDtype]:
                return [each for each in given[:-outputs] if "float" in each.dtype]

            self._gradient = Registration(f"{type}Gradient", gradient, shape=like_real_inputs, outputs=0)
            gradient = self._gradient.type
        definition.gradient = encode(gradient)
        number = next(_numbers)
        if callbacks:
            _callbacks[number] = callbacks
            definition.release, definition.user = _address(_release), number
        try:
            call(abi.op_register, definition, self._handle)
        except BaseException:
            if not self.handle:
                _callbacks.pop(number, None)
            self.close()
            raise
        forget_built_ins()

    def close(self) -> None:
        super().close()
        forget_built_ins()
        if gradient := self.__dict__.pop("_gradient", None):
            gradient.close()
