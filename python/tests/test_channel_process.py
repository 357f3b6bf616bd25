"""A channel with work pending, through timeouts, Ctrl-C, exit and fork."""

from __future__ import annotations

import logging
import threading
import time

import numpy as np
import pytest

import stoker
from programs import finish, interrupt_waits, run, start

STUCK = """
import threading, time, numpy as np, stoker
gate = threading.Event()
holding = stoker.Registration("Hold", lambda x: gate.wait() and x)
channel = stoker.Channel("cpu", max_pending=2)
x = channel.put(np.ones(1 << 16, np.float32))
tape = channel.tape(x)
square = x * x
channel.sync()
held, extents = channel.apply("Hold", np.ones(1 << 16, np.float32)), channel.apply("Hold", [2, -1])
"""


def test_ctrl_c_ends_every_wait_and_each_call_can_be_repeated() -> None:
    program = """
waits = [
    channel.sync,
    held.numpy,
    held.array,
    lambda: np.from_dlpack(held),
    lambda: -held,
    lambda: channel.apply("Reshape", x, extents),
    lambda: channel.put(np.ones(1 << 16), dtype="int8"),
    lambda: held.to("opencl0"),
    lambda: tape.gradients(square),
]
"""
    repeat = "gate.set(); assert ([wait() for wait in waits][-1][0].numpy() == 2).all()"
    assert interrupt_waits(STUCK + "stoker.devices.resolve('opencl0')" + program, then=repeat) == 9


@pytest.mark.parametrize("timeout", [0, 0.12])
def test_a_timeout_ends_only_the_wait(timeout: float) -> None:
    gate, channel = threading.Event(), stoker.Channel("cpu", max_pending=1, timeout=timeout)
    with stoker.Registration("Hold", lambda x: gate.wait() and x):
        held = channel.apply("Hold", np.ones(1000))
    try:
        for wait in (lambda: -held, lambda: held.numpy(timeout), lambda: channel.sync(timeout)):
            began = time.monotonic()
            with pytest.raises(stoker.Timeout):
                wait()
            assert time.monotonic() - began >= timeout
    finally:
        gate.set()
    channel.sync()
    assert (-held).numpy()[0] == -1


def test_sync_delivers_what_the_worker_logged(caplog: pytest.LogCaptureFixture) -> None:
    def kernel(x: object) -> object:
        stoker._abi.log_write(stoker._abi.LOG_WARN, b"stoker::kernel", None, 0, b"from the worker")
        return x

    with stoker.Registration("Talk", kernel), stoker.Channel("cpu") as channel:
        channel.apply("Talk", 1.0)
        channel.sync()
    assert caplog.record_tuples == [("stoker.kernel", logging.WARNING, "from the worker")]


SLOW_EXIT = """
class Slow:
    def __del__(self, sleep=time.sleep):
        sleep(0.4)
import sys; sys.slow = Slow()
raise SystemExit(3)
"""


def test_exit_while_the_worker_reads_and_gives_back_borrowed_memory_keeps_the_programs_status() -> None:
    program = """
import time, numpy as np, stoker
channel = stoker.Channel("cpu", max_pending_bytes=1 << 40)
sources = [np.ones((2100, 2100)) for _ in range(2)]
kept = [channel.put(np.ones(9)).__dlpack__(), channel.put(np.ones(9)).numpy(), channel.borrow(sources[0])]
for _ in range(500):
    channel.apply("ReduceSum", channel.apply("Sin", channel.borrow(sources[1])))
del sources
"""
    assert finish(start(program + SLOW_EXIT), 3) == ("", "")


def test_exit_waits_for_a_python_kernel_that_is_running_and_starts_no_other() -> None:
    program = """
import itertools, threading, time, numpy as np, stoker
started = threading.Event()
def kernel(x):
    started.set()
    time.sleep(0.2)
    print("finished")
    return x
def shape(x):
    time.sleep(0.01)
    return x
def keep_applying(channel):
    for size in itertools.count(1):
        try:
            channel.apply("Shaped", np.ones(size))
        except stoker.StateError:
            pass
shaped = stoker.Registration("Shaped", np.abs, shape=shape)
threading.Thread(target=keep_applying, args=[stoker.Channel("cpu")], daemon=True).start()
with stoker.Registration("Slow", kernel), stoker.Channel("cpu") as channel:
    for _ in range(1000):
        channel.apply("Slow", 1.0)
started.wait()
"""
    output, errors = finish(start(program + SLOW_EXIT), 3)
    assert 0 < output.count("finished") < 1000 and errors == ""


def test_a_forked_child_keeps_arrays_and_operators_and_needs_a_channel_of_its_own() -> None:
    program = """
import os, warnings
warnings.simplefilter("ignore")
array, borrowed, negate = square.numpy(), channel.borrow(np.ones(9)), stoker.Registration("Negate", np.negative)
if (child := os.fork()) == 0:
    for inherited in (channel.sync, held.numpy, lambda: -x, lambda: tape.gradients(square)):
        try:
            inherited()
        except stoker.ForkedError:
            print("refused")
    own = stoker.Channel("cpu")
    print(own.apply("Negate", own.borrow(array) + 1).numpy().sum())
    raise SystemExit
status = os.waitpid(child, 0)[1]
gate.set()
print(status, held.numpy().sum())
"""
    assert run(STUCK + program) == "refused\n" * 4 + "-131072.0\n0 65536.0\n"
