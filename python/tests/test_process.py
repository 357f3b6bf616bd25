"""What the package does to its process: the log, flags, Ctrl-C and exit."""

from __future__ import annotations

import logging

import pytest

import stoker
from programs import finish, interrupt_waits, run, start


def test_messages_go_to_logging_at_its_level(caplog: pytest.LogCaptureFixture) -> None:
    stoker.Queue([1], device="cpu", name="quiet")
    with caplog.at_level(logging.INFO, "stoker"):
        stoker.Queue([1], device="cpu", name="100%s")
    (record,) = caplog.records
    assert (record.name, record.levelname, record.filename) == ("stoker.queue", "INFO", "owner.rs")
    assert record.getMessage().startswith('queue "100%s" on cpu0: created')


def test_a_message_from_a_thread_of_the_librarys_arrives_during_a_wait_and_one_at_exit_is_not_lost() -> None:
    output = run("""
        import logging, os, sys, warnings, stoker
        warnings.simplefilter("ignore")
        logging.basicConfig(stream=sys.stdout, format="%(threadName)s %(message)s")
        queue = stoker.Queue([1], device="cpu", name="q", shared=True, stall_timeout=0.01, kill_stalled=True)
        if os.fork() == 0:
            with stoker.Producer("q").reserve():
                os.read(os.pipe()[0], 1)
        try:
            stoker.Consumer("q").get()
        except stoker.PeerError:
            print("told")
        producer = stoker.Producer("q")
        producer.reserve()
        del producer
    """)
    assert output.index("has been killed") < output.index("told") < output.index("without committing")
    assert all(line.startswith(("MainThread", "told")) for line in output.splitlines())


def test_the_environments_log_level_is_left_alone() -> None:
    program = "import logging, stoker; logging.root.setLevel(10); print(stoker.flags.get('log'))"
    assert run(program, STOKER_LOG="error") == "error\n"


def test_flags_are_read_set_and_listed() -> None:
    stoker.flags.set("queue_spin", False)
    listed = {flag["name"]: flag for flag in stoker.flags.describe()}
    assert (stoker.flags.get("STOKER_QUEUE_SPIN"), listed["STOKER_QUEUE_SPIN"]["source"]) == ("false", "call")
    stoker.flags.set("queue_spin", None)
    assert stoker.flags.get("queue_spin") == "true"
    with pytest.raises(stoker.NotFoundError, match="STOKER_QUEUE_SPIN"):
        stoker.flags.get("queue_spun")


SETUP = """
import os, threading, time, numpy as np, stoker
queue = stoker.Queue([8], device="cpu", capacity=1)
full = stoker.Queue([8], device="cpu", capacity=1)
producer, cache, computing = stoker.Producer(full.name), stoker.Cache("memory"), threading.Event()
producer.push(b"")
def spin():
    computing.set()
    while True:
        pass
threading.Thread(target=cache.get_or_compute, args=("a", "key", spin), daemon=True).start()
computing.wait()
waits = [
    stoker.Consumer(queue.name).get,
    lambda: producer.push(b""),
    lambda: stoker.Producer("absent"),
    lambda: stoker.Counter.open("absent"),
    stoker.Watch(os.getpid()).wait,
    lambda: cache.get_or_compute("a", "key", bytes),
    full.shutdown,
]
"""


def test_ctrl_c_ends_every_kind_of_wait() -> None:
    assert interrupt_waits(SETUP) == 7


def test_exit_with_threads_waiting_computing_and_holding_memory_keeps_the_programs_status() -> None:
    program = """
for wait in waits[:-1]:
    threading.Thread(target=wait, daemon=True).start()
cache.put("a", "other", "value")
kept = [cache.get("a", "other"), stoker.to_device(np.ones(9), "cpu").__dlpack__()]
buffer = stoker.Buffer(stoker.Stream("cpu"), 64 << 20)
try:
    buffer.write(np.ones(8 << 20), timeout=0)
except stoker.Timeout:
    pass
class Slow:
    def __del__(self, sleep=time.sleep):
        sleep(0.2)
import sys; sys.slow = Slow()
raise SystemExit(3)
"""
    assert finish(start(SETUP + program), 3) == ("", "")


def test_copies_from_short_lived_threads_leave_few_threads_behind() -> None:
    output = run("""
        import os, threading, numpy as np, stoker
        count = lambda: len(os.listdir("/proc/self/task"))
        before, peak, kept = count(), 0, []
        for _ in range(500):
            thread = threading.Thread(target=lambda: kept.append(stoker.to_device(np.ones(9), "cpu")))
            thread.start()
            thread.join()
            peak = max(peak, count() - before)
        print(peak)
    """)
    assert int(output) < 64
