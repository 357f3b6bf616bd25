"""Tapes."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from . import _abi as abi
from ._calls import call
from ._errors import StateError
from ._handle import Handle, handle_of
from ._tensor import Tensor, blanks

if TYPE_CHECKING:
    from ._channel import Channel


def _handle(tensor: Tensor, what: str) -> ctypes.c_uint64:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{what} must be a stoker.Tensor, not {type(tensor).__name__}")
    return tensor._handle


class Tape(Handle):
    """Records what any thread applies on a channel to the watched tensors, and to all that comes of them.

    It keeps only what gradients need. A tape also records the gradients of those inside it, for higher derivatives.
    """

    def __init__(self) -> None:
        raise TypeError("a stoker.Tape comes from a Channel's tape")

    def _begin(self, channel: Channel, watched: tuple[Tensor, ...]) -> None:
        self.channel, self._count, self._pauses = channel, len(watched), 0
        handles = (ctypes.c_uint64 * len(watched))(*(_handle(each, "what a tape watches") for each in watched))
        call(abi.tape_begin, channel._handle, handles, len(watched), self._handle)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """What is made within the block is a constant to this tape."""
        call(abi.tape_pause, self._handle)
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            if self.handle and not self._pauses:
                with contextlib.suppress(StateError):  # It ended within the block.
                    call(abi.tape_resume, self._handle)

    def gradients(self, output: Tensor, seed: Any = None) -> tuple[Tensor, ...]:
        """Ends the tape, and gives the gradient of `output` for each watched tensor, or zeroes if it has no part in it.

        `seed` is the gradient of `output` itself, by default ones. It raises `StateError` if the tape missed the
        forward pass, having begun too late or been paused.
        """
        result = _handle(output, "the output")
        seed = None if seed is None else self.channel._operand(seed, output._facts.dtype)
        handles, gradients = blanks(self.channel, self._count)
        start = handle_of(seed)
        self.channel._attempt(abi.tape_gradients, self._handle, result, start, handles, self._count)
        return gradients
