"""The streams, events, allocators and graphs of torch_cuda_standin.py, which says how to use them."""

from __future__ import annotations

import collections
import contextlib
import ctypes as c
import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

NOT_READY, NON_BLOCKING, BLOCKING_SYNC, DISABLE_TIMING, PORTABLE = 600, 1, 1, 2, 1
CAPTURE_MODES = {"global": 0, "thread_local": 1, "relaxed": 2}
BLOCK_BYTES = 512
libc = c.CDLL(None)


class ThreadState(threading.local):
    def __init__(self) -> None:
        self.device = 0
        self.streams: dict[int, Stream] = {}


thread = ThreadState()
captures: dict[int, CUDAGraph] = {}
"""The graphs that are being captured, by their streams' handles."""


@functools.cache
def driver() -> c.CDLL:
    library = c.CDLL("libcuda.so.1")
    assert hasattr(library, "standin_set"), "this is not the stand-in driver"
    assert library.cuInit(0) == 0
    return library


@functools.cache
def primary_context(device: int) -> c.c_void_p:
    context = c.c_void_p()
    if driver().cuDevicePrimaryCtxRetain(c.byref(context), device):
        raise RuntimeError("CUDA error: invalid device ordinal")
    return context


def cu(device: int, function: str, *arguments: Any) -> bool:
    """Calls the driver, and leaves the current device's context current, as CUDA's runtime does. False if not ready."""
    driver().cuCtxSetCurrent(primary_context(device))
    code = getattr(driver(), function)(*(c.c_uint64(it) if type(it) is int else it for it in arguments))
    if device != thread.device:
        driver().cuCtxSetCurrent(primary_context(thread.device))
    if code not in (0, NOT_READY):
        raise RuntimeError(f"CUDA error: {function} gave {code}")
    return code == 0


def cu_get(device: int, function: str, *arguments: Any) -> int:
    """For a call whose first argument receives its result."""
    result = c.c_uint64()
    cu(device, function, c.byref(result), *arguments)
    return result.value


def index_of(device: Any = None) -> int:
    index = device if device is None or isinstance(device, int) else torch.device(device).index
    return thread.device if index is None or index < 0 else index


def is_cuda(device: Any) -> bool:
    return isinstance(device, int) or (device is not None and torch.device(device).type == "cuda")


class Stream:
    def __init__(self, device: Any = None, priority: int = 0) -> None:
        self.device_index = index_of(device)
        self.cuda_stream = cu_get(self.device_index, "cuStreamCreateWithPriority", NON_BLOCKING, c.c_int(priority))

    @property
    def device(self) -> torch.device:
        return torch.device("cuda", self.device_index)

    def wait_event(self, event: Event) -> None:
        event.wait(self)

    def wait_stream(self, stream: Stream) -> None:
        self.wait_event(stream.record_event())

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def query(self) -> bool:
        return cu(self.device_index, "cuStreamQuery", self.cuda_stream)

    def synchronize(self) -> None:
        cu(self.device_index, "cuStreamSynchronize", self.cuda_stream)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and (self.device, self.cuda_stream) == (other.device, other.cuda_stream)

    def __hash__(self) -> int:
        return hash((self.device_index, self.cuda_stream))

    def __enter__(self) -> Stream:
        self._scope = use_stream(self)
        self._scope.__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._scope.__exit__(*exception)


class ExternalStream(Stream):
    def __init__(self, stream_ptr: int, device: Any = None) -> None:
        self.device_index, self.cuda_stream = index_of(device), stream_ptr


class Event:
    """As in PyTorch, the driver's event is made when it is first recorded."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False) -> None:
        self.cuda_event, self._flags = 0, BLOCKING_SYNC * blocking | DISABLE_TIMING * (not enable_timing)

    def record(self, stream: Stream | None = None) -> None:
        stream = stream or current_stream()
        if not self.cuda_event:
            self._device = stream.device_index
            self.cuda_event = cu_get(self._device, "cuEventCreate", self._flags)
            when_collected(self, cu, self._device, "cuEventDestroy_v2", self.cuda_event)
        cu(stream.device_index, "cuEventRecord", self.cuda_event, stream.cuda_stream)

    def wait(self, stream: Stream | None = None) -> None:
        stream = stream or current_stream()
        if self.cuda_event:
            cu(stream.device_index, "cuStreamWaitEvent", stream.cuda_stream, self.cuda_event, 0)

    def query(self) -> bool:
        return not self.cuda_event or cu(self._device, "cuEventQuery", self.cuda_event)

    def synchronize(self) -> None:
        if self.cuda_event:
            cu(self._device, "cuEventSynchronize", self.cuda_event)


def when_collected(thing: object, action: Callable[..., object], *arguments: Any) -> None:
    """Neither at exit nor in a forked child."""
    pid = os.getpid()
    weakref.finalize(thing, lambda: os.getpid() == pid and action(*arguments)).atexit = False


def default_stream(device: Any = None) -> Stream:
    return ExternalStream(0, device)


def current_stream(device: Any = None) -> Stream:
    return thread.streams.get(index_of(device)) or default_stream(device)


def set_device(device: Any) -> None:
    thread.device = index_of(device)


def set_stream(stream: Stream) -> None:
    thread.device, thread.streams[stream.device_index] = stream.device_index, stream


@contextlib.contextmanager
def use_device(device: Any) -> Iterator[None]:
    before, thread.device = thread.device, index_of(device)
    try:
        yield
    finally:
        thread.device = before


@contextlib.contextmanager
def use_stream(stream: Stream | None) -> Iterator[None]:
    stream = stream or current_stream()
    with use_device(stream.device):
        before = current_stream()
        set_stream(stream)
        try:
            yield
        finally:
            set_stream(before)


def synchronize(device: Any = None) -> None:
    cu(index_of(device), "cuCtxSynchronize")


def is_current_stream_capturing() -> bool:
    status = c.c_int()
    cu(thread.device, "cuStreamIsCapturing", current_stream().cuda_stream, c.byref(status))
    return status.value != 0


class Block:
    def __init__(self, address: int, size: int, stream: Stream | None) -> None:
        self.address, self.size, self.stream = address, size, stream
        self.used_on: set[Stream] = set()
        self.events: list[Event] = []


class Allocator:
    """A block of device memory belongs to a stream. One of pinned memory belongs to none."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.live: dict[int, Block] = {}
        self.free: dict[tuple[Stream | None, int], list[Block]] = collections.defaultdict(list)
        self.pending: collections.deque[Block] = collections.deque()

    def allocate(self, size: int, stream: Stream | None) -> tuple[torch.Tensor, Block]:
        """A CPU tensor of bytes at the block's address. The block is freed with that tensor's storage."""
        rounded = max(BLOCK_BYTES, size + -size % BLOCK_BYTES)
        # PyTorch allows itself the driver's allocator only beside a capture of its own current stream.
        is_capturing = bool(stream and stream.cuda_stream in captures)
        with self.lock:
            if not (stream and captures):
                self.reclaim()
            free = self.free[stream, rounded]
            block = free.pop() if free else Block(reserve(rounded, stream, relaxed=is_capturing), rounded, stream)
            self.live[block.address] = block
        memory = (c.c_char * rounded).from_address(block.address)
        when_collected(memory, self.release, block)
        if stream and (capture := captures.get(stream.cuda_stream)):
            capture.memory.append(memory)
        return torch.frombuffer(memory, dtype=torch.uint8)[:size], block

    def release(self, block: Block) -> None:
        with self.lock:
            del self.live[block.address]
            if block.used_on and not captures:
                self.record_uses(block)
            (self.pending if block.used_on or block.events else self.free[block.stream, block.size]).append(block)

    def record_uses(self, block: Block) -> None:
        while block.used_on:
            block.events.append(block.used_on.pop().record_event())

    def reclaim(self) -> None:
        for _ in range(len(self.pending)):
            block = self.pending.popleft()
            self.record_uses(block)
            block.events = [event for event in block.events if not event.query()]
            (self.pending if block.events else self.free[block.stream, block.size]).append(block)


device_allocator, pinned_allocator = Allocator(), Allocator()


def reserve(size: int, stream: Stream | None, *, relaxed: bool = True) -> int:
    """Memory from the driver, which only the relaxed mode allows during a capture."""
    mode = c.c_int(CAPTURE_MODES["relaxed"])
    if relaxed:
        cu(thread.device, "cuThreadExchangeStreamCaptureMode", c.byref(mode))
    try:
        if stream:
            return cu_get(stream.device_index, "cuMemAlloc_v2", size)
        return cu_get(thread.device, "cuMemHostAlloc", size, PORTABLE)
    finally:
        if relaxed:
            cu(thread.device, "cuThreadExchangeStreamCaptureMode", c.byref(mode))


def empty_cache() -> None:
    with device_allocator.lock:
        device_allocator.reclaim()
        for (stream, _), blocks in list(device_allocator.free.items()):
            while stream and blocks:
                stream.synchronize()
                cu(stream.device_index, "cuMemFree_v2", blocks.pop().address)


def memory_allocated(device: Any = None) -> int:
    blocks = list(device_allocator.live.values())
    return sum(block.size for block in blocks if block.stream and block.stream.device_index == index_of(device))


def enqueue(device: int, work: Callable[[Stream], object]) -> None:
    """Queues work on the current stream, or adds it to the graph that the stream is capturing."""
    stream = current_stream(device)
    if capture := captures.get(stream.cuda_stream):
        capture.work.append(work)
    else:
        work(stream)


class CUDAGraph:
    def __init__(self) -> None:
        self.work: list[Callable[[Stream], object]] = []
        self.memory: list[object] = []

    def capture_begin(self, pool: Any = None, capture_error_mode: str = "global") -> None:
        self.stream = current_stream()
        cu(thread.device, "cuStreamBeginCapture_v2", self.stream.cuda_stream, CAPTURE_MODES[capture_error_mode])
        captures[self.stream.cuda_stream] = self

    def capture_end(self) -> None:
        del captures[self.stream.cuda_stream]
        cu(thread.device, "cuStreamEndCapture", self.stream.cuda_stream, c.byref(c.c_void_p()))

    def replay(self) -> None:
        for work in self.work:
            enqueue(self.stream.device_index, work)


def sleep(cycles: int) -> None:
    """Keeps the current stream busy, at a cycle a nanosecond."""
    enqueue(
        thread.device, lambda on: cu(on.device_index, "cuLaunchHostFunc", on.cuda_stream, libc.usleep, cycles // 1000)
    )
