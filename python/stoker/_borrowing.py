"""Tensors that read other libraries' arrays where they lie."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any

from . import _abi as abi
from . import _dlpack
from ._arrays import HOST, Array, c_array, host_storage
from ._calls import encode
from ._errors import ArgumentError
from ._handle import handle_of
from ._loans import MARK, Loan
from ._streams import Stream
from ._tensor import LentTensor, Tensor

if TYPE_CHECKING:
    from ._channel import Channel


def is_on_cuda(source: Any) -> bool:
    return hasattr(source, "__dlpack_device__") and source.__dlpack_device__()[0] in (_dlpack.CUDA, _dlpack.MANAGED)


def _host_tensor(source: Any) -> tuple[_dlpack.Tensor, object]:
    """Not through NumPy's own DLPack, whose older versions refuse arrays that are read-only."""
    storage, dtype = host_storage(source)
    size, extents = storage.itemsize, ctypes.c_int64 * storage.ndim
    if any(stride % size for stride in storage.strides):
        raise ArgumentError(f"the array's strides, {storage.strides}, are not whole elements; put a copy of it instead")
    lists = extents(*storage.shape), extents(*(stride // size for stride in storage.strides))
    kind = dtype.dlpack_code, 8 * size, 1
    return _dlpack.Tensor(storage.ctypes.data, _dlpack.CPU, 0, storage.ndim, *kind, *lists), storage


def borrow(channel: Channel, source: Any) -> Tensor:
    tensor, stream = LentTensor.__new__(LentTensor), None
    tensor.channel = channel
    if is_on_cuda(source):
        device = f"gpu{source.__dlpack_device__()[1]}"
        stream = channel.stream if device == channel.device else Stream.current(device)
        capsule = _dlpack.capsule_of(source, stream=stream.raw or 1)
        shared, owner = _dlpack.tensor_in(capsule), capsule
    elif isinstance(source, Array) and source.device != HOST:
        shared, owner = None, source
    else:
        shared, owner = _host_tensor(source)
    loan = Loan(owner)
    try:
        if shared is None:
            array, name = c_array(source.address, source.shape, source._dtype), encode(source.device)
            mark = MARK, ctypes.byref(loan.managed)
            channel._attempt(abi.tensor_borrow, channel._handle, name, array, *mark, tensor._handle)
        else:
            loan.managed.tensor = shared
            managed = ctypes.byref(loan.managed)
            channel._attempt(abi.tensor_from_dlpack, channel._handle, managed, handle_of(stream), tensor._handle)
    finally:
        if tensor.handle:
            tensor._loan = loan
        else:
            loan.cancel()
    return tensor
