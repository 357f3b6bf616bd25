"""What the programs of test_loader_on_cuda.py share. They run on the stand-in driver, each in a process of its own."""

from __future__ import annotations

import contextlib
import ctypes as c
import threading
from collections.abc import Iterator
from typing import Any

import stoker
from samples import FunctionDataset, stamped

driver = c.CDLL("libcuda.so.1")
driver.standin_calls.restype = driver.standin_count.restype = driver.standin_pinned_bytes.restype = c.c_uint64
driver.standin_live.restype = c.c_uint64
libc = c.CDLL(None)
_NON_BLOCKING, _GLOBAL_CAPTURE_MODE = 1, 0


def calls(*functions: str) -> list[int]:
    return [driver.standin_calls(function.encode()) for function in functions]


def device_waits() -> int:
    return int(driver.standin_count(b"context_wait"))


def live_streams() -> int:
    return int(driver.standin_live(b"stream"))


def _enter_context() -> None:
    context = c.c_void_p()
    assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(c.byref(context), 0) == 0
    assert driver.cuCtxSetCurrent(context) == 0


@contextlib.contextmanager
def foreign_stream() -> Iterator[int]:
    """A raw stream that Stoker did not make. The end of the block synchronises and destroys it."""
    _enter_context()
    stream = c.c_void_p()
    assert driver.cuStreamCreate(c.byref(stream), _NON_BLOCKING) == 0
    yield stream.value or 0
    assert driver.cuStreamSynchronize(stream) == driver.cuStreamDestroy_v2(stream) == 0


@contextlib.contextmanager
def capturing(raw_stream: int) -> Iterator[None]:
    """The stream captures a graph within the block. The capture must be valid at the end, and the graph is dropped."""
    _enter_context()
    stream, graph = c.c_void_p(raw_stream), c.c_void_p()
    assert driver.cuStreamBeginCapture_v2(stream, _GLOBAL_CAPTURE_MODE) == 0
    yield
    assert driver.cuStreamEndCapture(stream, c.byref(graph)) == driver.cuGraphDestroy(graph) == 0


def loader_of(count: int, num_workers: int, **arguments: Any) -> stoker.Loader[Any]:
    return stoker.Loader(FunctionDataset(count, stamped), 2, num_workers=num_workers, **{"device": "cuda", **arguments})


@contextlib.contextmanager
def stream_blocked(raw_stream: int) -> Iterator[None]:
    """Work that is queued on the stream within the block starts only at its end."""
    semaphore = (c.c_uint64 * 4)()
    c.pythonapi.Py_IncRef(c.py_object(semaphore))
    libc.sem_init(semaphore, 0, 0)
    _enter_context()
    assert driver.cuLaunchHostFunc(c.c_void_p(raw_stream), libc.sem_wait, semaphore) == 0
    try:
        yield
    finally:
        libc.sem_post(semaphore)


@contextlib.contextmanager
def uploads_paused() -> Iterator[None]:
    driver.standin_set(b"STANDIN_PAUSED", b"1")
    try:
        yield
    finally:
        driver.standin_set(b"STANDIN_PAUSED", b"0")


@contextlib.contextmanager
def on_another_thread(scope: contextlib.AbstractContextManager[Any]) -> Iterator[None]:
    """Another thread is within the scope for the length of the block."""
    step = threading.Barrier(2, timeout=100)

    def stay() -> None:
        with scope:
            step.wait()
            step.wait()

    thread = threading.Thread(target=stay)
    thread.start()
    step.wait()
    try:
        yield
    finally:
        step.wait()
        thread.join()


def read_later(stream: stoker.Stream, address: int, size: int) -> Any:
    """Queues a copy of device memory, as a kernel of the user's would read it, into the floats that it returns."""
    floats = stoker.Buffer(stream, size, pinned=True).array([size // 4], "float32")
    arguments = stream.handle, floats.ctypes.data, address, size, stoker._abi.COPY_TO_HOST
    assert stoker._abi.stream_copy(*arguments) == 0
    return floats
