"""Gives a PyTorch that was built without CUDA a `torch.cuda` that runs on the stand-in driver.

Call `install()` in a process of its own, with target/standin on LD_LIBRARY_PATH. Streams, events, copies and captures
are then the driver's, so its delays and its checks apply to them. It tells nothing about speed.

- A device tensor's address is the driver's, and faults if the host reads it. Any operator works, and so does autograd:
  in its turn on the current stream, its inputs are read, PyTorch computes on the CPU, and its outputs are written.
- Memory follows the rules of PyTorch's caching allocators. A freed block is at once reused on the stream that it was
  allocated on, unless `record_stream` named others, whose work must end first. `record_stream` does nothing for memory
  that came through DLPack. Pinned memory is not reused before the copies that PyTorch queued from it have ended.
- A graph is captured on the driver's stream, so the driver refuses what a capture forbids. The work is kept here, and
  a replay queues it again.
"""

from __future__ import annotations

import atexit
import collections
import ctypes as c
import functools
import os
import queue
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import torch_cuda_runtime as runtime
from torch_cuda_runtime import BLOCK_BYTES, Block, Stream, cu, current_stream, driver, enqueue, index_of, is_cuda, libc

aten = torch.ops.aten
DLPACK_CPU, DLPACK_CUDA = 1, 2


def span(tensor: torch.Tensor) -> int:
    """The bytes from its first element to the end of its last."""
    last = sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.element_size() if tensor.numel() else 0


def laid_out_as(model: torch.Tensor, memory: torch.Tensor) -> torch.Tensor:
    return memory[: span(model)].view(model.dtype).as_strided(model.shape, model.stride())


def pinned_like(model: torch.Tensor) -> torch.Tensor:
    return laid_out_as(model, runtime.pinned_allocator.allocate(span(model), None)[0])


def device_like(model: torch.Tensor, device: int) -> DeviceTensor:
    memory, block = runtime.device_allocator.allocate(span(model), current_stream(device))
    return DeviceTensor(laid_out_as(model, memory), device, block)


def dense_like(tensor: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
    return torch.empty(tensor.shape, dtype=dtype or tensor.dtype)


def is_pinned(tensor: torch.Tensor, device: Any = None) -> bool:
    kind, memory_type, on_host = c.c_uint(), c.c_int(2), 1
    answers = (c.c_void_p * 1)(c.addressof(kind))
    cu(index_of(), "cuPointerGetAttributes", 1, c.byref(memory_type), answers, tensor.data_ptr())
    return kind.value == on_host


def pin_memory(tensor: torch.Tensor, device: Any = None) -> torch.Tensor:
    if tensor.is_cuda:
        raise RuntimeError("only dense CPU tensors can be pinned")
    return tensor if is_pinned(tensor) else pinned_like(dense_like(tensor)).copy_(tensor)


def copy_bytes(target: int, source: int, size: int, stream: Stream) -> None:
    cu(stream.device_index, "cuMemcpyAsync", target, source, size, stream.cuda_stream)


def copy(target: torch.Tensor, source: torch.Tensor, non_blocking: bool = False) -> torch.Tensor:
    """Between the host and a device. The driver gets dense, pinned memory of one type."""
    there, here = (target, source) if target.is_cuda else (source, target)
    alike = (here.dtype, here.shape) == (there.dtype, there.shape) and here.is_contiguous()
    pinned = here if alike and is_pinned(here) else pinned_like(dense_like(there))
    dense, device = there if there.is_contiguous() else there.contiguous(), there.device.index
    if target.is_cuda and pinned is not here:
        pinned.copy_(here)
    ends = (dense, pinned) if target.is_cuda else (pinned, dense)
    enqueue(device, functools.partial(copy_bytes, ends[0].data_ptr(), ends[1].data_ptr(), span(dense)))
    if block := runtime.pinned_allocator.live.get(pinned.untyped_storage().data_ptr()):
        block.used_on.add(current_stream(device))
    if target.is_cuda and dense is not there:
        there.copy_(dense)
    to_pageable = not target.is_cuda and pinned is not here
    if to_pageable or not non_blocking:
        current_stream(device).synchronize()
    return here.copy_(pinned) if to_pageable else target


class Executor:
    """Computes a stream's operators. The stream hands over through semaphores, so no Python runs on its thread."""

    def __init__(self) -> None:
        self.lock, self.tasks = threading.RLock(), queue.SimpleQueue[Callable[[], object]]()
        self.started, self.finished = (c.c_uint64 * 4)(), (c.c_uint64 * 4)()
        self.staging = torch.empty(0, dtype=torch.uint8)
        for semaphore in (self.started, self.finished):
            libc.sem_init(semaphore, 0, 0)
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self) -> None:
        while True:
            if libc.sem_wait(self.started) != 0:
                continue
            try:
                with torch.no_grad():
                    self.tasks.get()()
            except Exception as error:
                os.write(2, f"an operator failed on the stand-in GPU: {error!r}\n".encode())
                os.abort()
            libc.sem_post(self.finished)

    def launch(self, operands: list[Operand], compute: Callable[[list[torch.Tensor]], object], stream: Stream) -> None:
        sizes = [span(operand.model) + -span(operand.model) % BLOCK_BYTES for operand in operands]
        with self.lock:
            if (size := sum(sizes)) > len(self.staging):
                memory = (c.c_char * (2 * size)).from_address(runtime.reserve(2 * size, None))
                self.staging = torch.frombuffer(memory, dtype=torch.uint8)
            parts = self.staging[:size].split(sizes)
            staged = [laid_out_as(operand.model, part) for operand, part in zip(operands, parts, strict=True)]
            for operand, tensor in zip(operands, staged, strict=True):
                if operand.is_read:
                    copy_bytes(tensor.data_ptr(), operand.address, span(tensor), stream)
            self.tasks.put(functools.partial(compute, staged))
            cu(stream.device_index, "cuLaunchHostFunc", stream.cuda_stream, libc.sem_post, self.started)
            cu(stream.device_index, "cuLaunchHostFunc", stream.cuda_stream, libc.sem_wait, self.finished)
            for operand, tensor in zip(operands, staged, strict=True):
                if operand.is_written:
                    copy_bytes(operand.address, tensor.data_ptr(), span(tensor), stream)


executors: dict[Stream, Executor] = collections.defaultdict(Executor)


class Operand:
    """Like a kernel's argument, it does not keep its memory alive."""

    def __init__(self, tensor: DeviceTensor, *, is_read: bool, is_written: bool) -> None:
        self.address, self.is_read, self.is_written = tensor.data_ptr(), is_read, is_written
        self.model = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def run_operator(operator: Any, args: Any, kwargs: Any) -> Any:
    tensors = [it for it in tree_leaves((args, kwargs)) if isinstance(it, torch.Tensor)]
    inputs = list({id(it): it for it in tensors if it.is_cuda}.values())
    device, positions = inputs[0].device.index, {id(it): position for position, it in enumerate(inputs)}
    if any(it.device != inputs[0].device and (it.is_cuda or it.dim()) for it in tensors):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {operator}")
    named = dict(zip((it.name for it in operator._schema.arguments), args, strict=False)) | kwargs
    changed = [named.get(it.name) for it in operator._schema.arguments if it.alias_info and it.alias_info.is_write]
    written = set(map(id, tree_leaves(changed)))
    template = tree_map_only(DeviceTensor, lambda it: Placeholder(positions[id(it)]), (args, kwargs))

    def apply(values: list[torch.Tensor]) -> Any:
        positional, keywords = tree_map_only(Placeholder, lambda it: values[it.index], template)
        return operator(*positional, **keywords)

    # A run on zeros gives the shapes and types of the results.
    zeros = [laid_out_as(it, torch.zeros(span(it), dtype=torch.uint8)) for it in inputs]
    trial, returned = apply(zeros), dict(zip(map(id, zeros), inputs, strict=True))
    if isinstance(trial, bool | int | float | complex):
        return apply([it.cpu() for it in inputs])
    result = tree_map_only(
        torch.Tensor, lambda it: returned[id(it)] if id(it) in returned else device_like(it, device), trial
    )
    if "empty" in operator.__name__:
        return result
    fresh = {at: it for at, it in enumerate(tree_leaves(result)) if it is not None and id(it) not in positions}
    operands = [Operand(it, is_read=True, is_written=id(it) in written) for it in inputs]
    operands += [Operand(it, is_read=False, is_written=True) for it in fresh.values()]
    targets = {at: position for position, at in enumerate(fresh, len(inputs))}

    def compute(staged: list[torch.Tensor]) -> None:
        values = tree_leaves(apply(staged))
        for at, position in targets.items():
            staged[position].copy_(values[at])

    enqueue(device, lambda stream: executors[stream].launch(operands, compute, stream))
    return result


class Placeholder:
    """Stands for a device tensor among an operator's arguments."""

    def __init__(self, index: int) -> None:
        self.index = index


class DeviceTensor(torch.Tensor):
    """`mapped` is a CPU tensor at the device's address, which holds the memory and must never be read."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    is_cuda, is_cpu = True, False

    def __new__(cls, mapped: torch.Tensor, device: int, block: Block | None) -> DeviceTensor:
        layout = mapped.shape, mapped.stride(), mapped.storage_offset()
        self = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=mapped.dtype)
        self.mapped, self.block, self.device_index = mapped, block, device
        return self

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if operator.is_view:
            base = args[0]
            views = operator(base.mapped, *args[1:], **kwargs)
            return tree_map_only(torch.Tensor, lambda view: cls(view, base.device_index, base.block), views)
        if operator is aten.copy_.default and args[0].is_cuda != args[1].is_cuda:
            return copy(*args, **kwargs)
        if torch.Tag.inplace_view in operator.tags:
            raise NotImplementedError(f"the stand-in lacks {operator}")
        return run_operator(operator, args, kwargs)

    @property
    def device(self) -> torch.device:
        return torch.device("cuda", self.device_index)

    def data_ptr(self) -> int:
        return self.mapped.data_ptr()

    def record_stream(self, stream: Stream) -> None:
        if self.block and stream != self.block.stream:
            self.block.used_on.add(stream)

    def cpu(self) -> torch.Tensor:
        return self.to("cpu")

    def tolist(self) -> Any:
        return self.cpu().tolist()

    def __repr__(self) -> str:
        return f"DeviceTensor({tuple(self.shape)}, {self.dtype}, {self.device})"


def to(original: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    device = kwargs.get("device", args[0] if args and isinstance(args[0], str | int | torch.device) else None)
    if device is None or not (is_cuda(device) or tensor.is_cuda):
        return original(tensor, *args, **kwargs)
    dtype = kwargs.get("dtype") or next((it for it in args if isinstance(it, torch.dtype)), tensor.dtype)
    non_blocking = bool(kwargs.get("non_blocking") or (len(args) > 1 and args[-1] is True))
    model = dense_like(tensor, dtype)
    if not is_cuda(device):
        return copy(pinned_like(model) if non_blocking else model, tensor.detach(), non_blocking)
    if tensor.is_cuda and tensor.device.index == index_of(device):
        return original(tensor, dtype)
    return copy(device_like(model, index_of(device)), tensor.detach().cpu(), non_blocking)


def create(original: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
    """In place of a function such as `torch.zeros`."""
    device, is_empty = kwargs.get("device"), "empty" in original.__name__
    if kwargs.pop("pin_memory", False):
        return pin_memory(original(*args, **kwargs))
    if not is_cuda(device):
        return original(*args, **kwargs)
    values = original(*args, **kwargs | {"device": "cpu", "requires_grad": False})
    made = values if values.is_cuda else device_like(values, index_of(device))
    if not is_empty and made is not values:
        operands = [Operand(made, is_read=False, is_written=True)]
        enqueue(index_of(device), lambda on: executors[on].launch(operands, lambda out: out[0].copy_(values), on))
    return made.requires_grad_(kwargs.get("requires_grad", False))


def capsule_device(capsule: Any) -> Any:
    """The type and the number of the device that a DLPack capsule names, to be read or changed."""
    name = c.PYFUNCTYPE(c.c_char_p, c.py_object)(("PyCapsule_GetName", c.pythonapi))(capsule)
    start = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(("PyCapsule_GetPointer", c.pythonapi))(capsule, name)
    return (c.c_int32 * 2).from_address(start + {b"dltensor": 8, b"dltensor_versioned": 40}[name])


def to_capsule(original: Any, tensor: torch.Tensor, **options: Any) -> Any:
    if not isinstance(tensor, DeviceTensor):
        return original(tensor, **options)
    capsule = original(tensor.mapped)
    capsule_device(capsule)[:] = DLPACK_CUDA, tensor.device_index
    return capsule


def from_capsule(original: Any, capsule: Any) -> torch.Tensor:
    kind, index = device = capsule_device(capsule)
    if kind != DLPACK_CUDA:
        return original(capsule)
    device[:] = DLPACK_CPU, 0
    return DeviceTensor(original(capsule), index, None)


def wrap(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(lambda *args, **kwargs: replacement(original, *args, **kwargs)))


def finish(pid: int) -> None:
    """The executors' threads stop with the interpreter, and a stream would wait for them for ever."""
    for stream in list(executors) if os.getpid() == pid and not runtime.captures else []:
        stream.synchronize()


def install() -> None:
    """`torch.cuda.graph`, `torch.from_dlpack`, `Tensor.__dlpack__` and `DataLoader` remain PyTorch's own code."""
    vars(torch.cuda).update(
        CUDAGraph=runtime.CUDAGraph,
        Event=runtime.Event,
        ExternalStream=runtime.ExternalStream,
        Stream=Stream,
        _sleep=runtime.sleep,
        current_device=index_of,
        current_stream=current_stream,
        default_stream=runtime.default_stream,
        device=runtime.use_device,
        device_count=lambda: runtime.cu_get(0, "cuDeviceGetCount"),
        empty_cache=runtime.empty_cache,
        init=driver,
        is_available=lambda: True,
        is_current_stream_capturing=runtime.is_current_stream_capturing,
        memory_allocated=runtime.memory_allocated,
        set_device=runtime.set_device,
        set_stream=runtime.set_stream,
        stream=runtime.use_stream,
        synchronize=runtime.synchronize,
    )
    vars(torch.accelerator).update(
        current_accelerator=lambda check_available=False: torch.device("cuda"),
        current_device_index=index_of,
        is_available=lambda: True,
        set_device_index=runtime.set_device,
    )
    for name in ("arange", "empty", "empty_like", "full", "ones", "rand", "randint", "randn", "tensor", "zeros"):
        wrap(torch, name, create)
    wrap(torch.Tensor, "to", to)
    wrap(torch._C, "_to_dlpack", to_capsule)
    wrap(torch._C, "_to_dlpack_versioned", to_capsule)
    wrap(torch._C, "_from_dlpack", from_capsule)
    torch.Tensor.cuda = lambda self, device=None, non_blocking=False: self.to(
        index_of(device), non_blocking=non_blocking
    )
    torch.Tensor.is_pinned, torch.Tensor.pin_memory = is_pinned, pin_memory
    # A module's parameters change their class when they move, so they cannot be changed in place.
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    atexit.register(finish, os.getpid())
