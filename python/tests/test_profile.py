"""What a trace holds, and who saves one."""

from __future__ import annotations

import asyncio
import collections
import ctypes
import json
import random
import threading
import time
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import stoker
from programs import finish, run, run_on_standin, start
from stoker import _abi as abi
from stoker import profile

Event = dict[str, Any]


class Trace:
    """A file that is strict JSON in UTF-8, and whose spans nest on every track, as viewers require."""

    def __init__(self, path: Path) -> None:
        self.whole = json.loads(path.read_bytes().decode(), parse_float=Decimal, parse_constant=pytest.fail)
        self.events: list[Event] = self.whole["traceEvents"]
        self.tracks = {event["tid"]: event["args"]["name"] for event in self.named("thread_name", "M")}
        self.spans = sorted((event for event in self.events if event["ph"] == "X"), key=lambda e: (e["ts"], -e["dur"]))
        enclosing: dict[int, list[Event]] = collections.defaultdict(list)
        for span in self.spans:
            stack = enclosing[span["tid"]]
            while stack and end(stack[-1]) <= span["ts"]:
                stack.pop()
            assert not stack or end(span) <= end(stack[-1])
            span["parent"] = stack[-1]["name"] if stack else None
            stack.append(span)

    def named(self, name: str, phase: str = "X") -> list[Event]:
        return [event for event in self.events if (event["name"], event["ph"]) == (name, phase)]

    def on_streams(self, name: str) -> list[Event]:
        return [span for span in self.named(name) if " stream " in self.tracks[span["tid"]]]

    def on_threads(self, name: str) -> list[Event]:
        return [span for span in self.named(name) if span not in self.on_streams(name)]


def end(span: Event) -> Any:
    return span["ts"] + span["dur"]


@pytest.fixture
def path(tmp_path: Path) -> Path:
    return tmp_path / "trace.json"


def test_spans_nest_on_their_threads_tracks_and_on_the_monotonic_clock(path: Path) -> None:
    together, threads = threading.Barrier(4), set()

    @profile.span("step")
    def step(number: int) -> None:
        threads.add(threading.get_native_id())
        with profile.span("layer", number):
            together.wait()

    with profile.record(path):
        before = time.monotonic_ns()
        workers = [threading.Thread(target=step, args=[number]) for number in range(4)]
        for action in (threading.Thread.start, threading.Thread.join):
            for worker in workers:
                action(worker)
        after = time.monotonic_ns()
    trace = Trace(path)
    layers = trace.named("layer")
    assert {layer["tid"] for layer in layers} == threads == set(trace.tracks)
    assert sorted((layer["args"]["detail"], layer["parent"]) for layer in layers) == [(n, "step") for n in "0123"]
    assert all(before < span["ts"] * 1000 and end(span) * 1000 < after + 1e6 for span in trace.spans)


def test_coroutines_that_overlap_get_tracks_of_their_own(path: Path) -> None:
    @profile.span("request")
    async def request() -> None:
        await asyncio.sleep(0)

    async def serve() -> None:
        await asyncio.gather(request(), request(), request())

    with profile.record(path):
        asyncio.run(serve())
    assert len({span["tid"] for span in Trace(path).named("request")}) == 3


def test_any_bytes_in_names_and_details_give_valid_json(path: Path) -> None:
    rng = random.Random(1)
    texts = [b"", b'"},{"\\', bytes(range(1, 256)), "\u2028é🔥".encode(), b"\xed\xa0\x80", b"\xf0\x9f", b"%s{}"]
    texts += [bytes(rng.choices(range(1, 256), k=rng.randrange(40))) for _ in range(300)]
    with profile.record(path) as recorded:
        for text in texts:
            abi.profile_begin(text, text, span := ctypes.c_uint64())
            abi.profile_end(span.value)
            abi.profile_counter(text, 0.5)
    trace, expected = Trace(path), [text.decode(errors="replace") for text in texts]
    assert [(span["name"], span["args"]["detail"]) for span in trace.spans] == [(text, text) for text in expected]
    assert [event["name"] for event in trace.events if event["ph"] == "C"] == expected
    assert {total["name"] for total in recorded.describe()["totals"]} == set(expected)
    assert rb"\\" not in path.read_bytes(), "Perfetto refuses a string that ends so"
    assert recorded.table().count("\n") == len(set(expected)) + 2


def test_long_text_is_cut_between_characters_and_no_text_is_refused(path: Path) -> None:
    with profile.record(path):
        for name in ("x" * 1024, "x" * 1025, "x" + "🔥" * 100_000, "a\0b", "\udc80"):
            with profile.span(name):
                pass
    expected = ["x" * 1024, "x" * 1024 + "…", "x" + "🔥" * 255 + "…", "a\\0b", "\\udc80"]
    assert [span["name"] for span in Trace(path).spans] == expected


def test_a_block_that_raises_is_still_saved_and_misuse_is_named(path: Path) -> None:
    with pytest.raises(KeyError), profile.record(path), profile.span("failing"):
        for value in (2.5, float("nan"), float("inf"), -1e300):
            profile.counter("loss", value)
        raise KeyError
    trace = Trace(path)
    assert [span["args"] for span in trace.spans] == [{}]
    assert [float(event["args"]["value"]) for event in trace.named("loss", "C")] == [2.5, -1e300]
    with pytest.raises(stoker.StateError, match="not recording"):
        profile.stop()
    with pytest.raises(TypeError, match="needs a name"):
        profile.span(print)  # type: ignore[arg-type]
    with pytest.raises(TypeError, match="runs none of its code"):
        profile.span("lazy")(lambda: (yield))


def test_the_table_has_the_traces_totals_with_the_greatest_first(path: Path) -> None:
    with profile.record(path) as recorded, profile.span("outer"):
        for _ in range(3):
            with profile.span("inner"):
                time.sleep(0.001)
    (outer,), inner = ([float(span["dur"]) for span in Trace(path).named(name)] for name in ("outer", "inner"))
    rows = [line.split() for line in recorded.table().splitlines()[1:-1]]
    assert [row[5:] for row in rows] == [["host", "outer"], ["host", "inner"]]
    expected = [outer / 1e3, (outer - sum(inner)) / 1e3, 1, outer, outer]
    expected += [sum(inner) / 1e3, sum(inner) / 1e3, 3, sum(inner) / 3, max(inner)]
    assert [float(cell) for row in rows for cell in row[:5]] == pytest.approx(expected, abs=0.001)


def test_the_trace_marks_where_its_buffer_filled(path: Path) -> None:
    with profile.record(path, max_bytes=65536):
        for _ in range(5000):
            with profile.span("step"):
                pass
    trace = Trace(path)
    (mark,) = trace.named("the profile's buffer is full", "i")
    assert mark["args"]["dropped"] == trace.whole["otherData"]["dropped"] == 5000 - len(trace.spans)
    assert mark["ts"] >= end(trace.spans[-1])


def test_a_queue_shows_its_copies_and_who_waited(path: Path) -> None:
    with stoker.Queue([64], device="cpu", name="profiled", capacity=2) as queue, profile.record(path):
        producer, consumer = stoker.Producer(queue.name), stoker.Consumer(queue.name)
        with pytest.raises(stoker.Timeout), profile.span("starved"):
            consumer.get(0.02)
        with pytest.raises(stoker.Timeout), profile.span("blocked"):
            while True:
                producer.push(bytes(48), timeout=0.02)
    trace = Trace(path)
    assert {(span["name"], span["parent"]) for span in trace.spans if span["cat"] == "queue"} == {
        ("queue.open", None),
        ("queue.wait_for_batch", "starved"),
        ("queue.copy", "blocked"),
        ("queue.wait_for_slot", "blocked"),
    }
    assert [span["args"] for span in trace.named("queue.copy")] == [{"queue": "profiled", "bytes": 48}] * 2
    assert sum(span["dur"] for span in trace.named("queue.wait_for_batch")) > 1000


def test_look_ups_and_compiles_show_their_outcomes(path: Path) -> None:
    source = stoker.Source(text="int profiled(void) { return 1; }")
    with stoker.Cache("memory") as cache, profile.record(path):
        for _ in range(2):
            cache.get_or_compute("answers", "key", lambda: "four")
            source.compile()
        with pytest.raises(stoker.CompileError):
            stoker.Source(text="not C").compile()
    trace = Trace(path)
    ours = [(span["name"], span["args"]) for span in trace.spans if span["args"].pop("category", "") == "answers"]
    assert ours[:2] == [("cache.get", {"result": "miss"}), ("cache.compute", {})]
    assert ("cache.put", {"bytes": 4}) in ours
    assert ours[-1] == ("cache.get", {"result": "hit", "bytes": 4})
    compiles, builds = trace.named("compile"), trace.named("compile.build")
    assert [span["args"]["result"] for span in compiles] == ["built", "hit", "failed"]
    assert [sum(span["ts"] < build["ts"] < end(span) for build in builds) for span in compiles] == [1, 0, 1]


def test_a_pools_counter_follows_its_buffers(path: Path) -> None:
    program = f"""
        import stoker
        with stoker.profile.record({str(path)!r}):
            stream = stoker.Stream("cpu")
            small, large = stoker.Buffer(stream, 1024), stoker.Buffer(stream, 4096)
            del small, large
            stoker.Pool("cpu").coalesce()
    """
    run(program)
    counts = [event["args"] for event in Trace(path).named("cpu0 pool", "C")]
    assert [count["in_use"] for count in counts] == [1024, 5120, 4096, 0, 0]
    assert [count["reserved"] for count in counts] == [2 << 20] * 4 + [0]


@pytest.mark.parametrize("device", ["cpu0", "opencl0", "gpu0"])
def test_a_streams_work_is_on_its_own_track_between_its_queueing_and_the_wait_for_it(path: Path, device: str) -> None:
    run_on_standin(f"""
        import numpy as np, stoker
        stream = stoker.Stream({device!r})
        first, second = stoker.Buffer(stream, 1 << 22), stoker.Buffer(stream, 1 << 22)
        with stoker.profile.record({str(path)!r}), stoker.profile.span("all"):
            for _ in range(20):
                first.fill(np.int32(7))
                second.copy_from(first)
            stream.sync()
    """)
    trace = Trace(path)
    for name in ("device.fill", "device.copy"):
        pairs = list(zip(trace.on_threads(name), trace.on_streams(name), strict=True))
        assert len(pairs) == 20
        for queued, ran in pairs:
            assert queued["ts"] <= ran["ts"] < end(ran) <= end(trace.named("all")[0])
            assert (ran["args"]["bytes"], ran["parent"], queued["args"]["device"]) == (1 << 22, None, device)
            assert trace.tracks[ran["tid"]].startswith(device)


def test_an_opencl_kernel_has_its_name_and_the_time_that_events_give(path: Path) -> None:
    text = "kernel void spin(global float *x, int n) { float y = *x; while (n--) y = y * y - 1; *x = y; }"
    spin, stream = stoker.Source(text=text, device="opencl").compile().kernel("spin"), stoker.Stream("opencl")
    value = stoker.Buffer(stream, 4)
    value.fill(np.float32(0))
    with profile.record(path):
        before = stream.record(stoker.Event("opencl", timed=True))
        spin.launch(stream, 1, 1, value, np.int32(20_000_000))
        after = stream.record(stoker.Event("opencl", timed=True))
        after.sync()
    (ran,) = Trace(path).on_streams("spin")
    assert 10_000 < ran["dur"] <= after.elapsed_since(before) * 1e6 + 1
    assert ran["args"] == {"blocks": "[1, 1, 1]", "threads": "[1, 1, 1]"}


def test_a_queues_uploads_have_device_time(path: Path) -> None:
    run_on_standin(f"""
        import stoker
        with stoker.profile.record({str(path)!r}), stoker.Queue([4096], device="gpu") as queue:
            producer, consumer = stoker.Producer(queue.name), stoker.Consumer(queue.name)
            for size in (1000, 2000):
                producer.push(bytes(size))
                consumer.get()
            stoker.devices.sync("gpu")
    """)
    assert [span["args"]["bytes"] for span in Trace(path).on_streams("queue.upload")] == [1000, 2000]


LOOK_UP = "import stoker; stoker.Cache('memory').get({!r}, 'key')"


def looked_up(folder: Path) -> set[str]:
    """Each trace's name, with PID for its process's number, and the categories that it looked up."""
    found = set()
    for path in folder.iterdir():
        trace = Trace(path)
        categories = [span["args"]["category"] for span in trace.named("cache.get")]
        found.add(path.name.replace(str(trace.events[0]["pid"]), "PID") + ":" + ",".join(categories))
    return found


def test_the_flag_gives_a_program_and_each_of_its_children_a_file(path: Path) -> None:
    program = f"""
        import os, subprocess, sys, stoker
        cache = stoker.Cache("memory")
        cache.get("before", "key")
        if os.fork() == 0:
            cache.get("forked", "key")
            sys.exit()
        os.wait()
        subprocess.run([sys.executable, "-c", {LOOK_UP.format("spawned")!r}], check=True)
        cache.get("after", "key")
    """
    run(program, STOKER_PROFILE=str(path))
    assert looked_up(path.parent) == {"trace.json:before,after", "trace.PID.json:forked", "trace.PID.json:spawned"}


@pytest.mark.parametrize(
    ("pattern", "rank", "name"),
    [("t.json", "0", "t.json"), ("t.json", "3", "t.rank3.json"), ("%r-%p%%p%x", "3", "3-PID%p%x")],
)
def test_the_flags_file_is_named_for_the_rank_and_the_process(
    tmp_path: Path, pattern: str, rank: str, name: str
) -> None:
    run(LOOK_UP.format("only"), STOKER_PROFILE=str(tmp_path / pattern), RANK=rank)
    assert looked_up(tmp_path) == {f"{name}:only"}


def test_the_flags_recording_is_saved_when_the_program_starts_its_own(path: Path) -> None:
    program = LOOK_UP.format("early") + "; stoker.profile.start(); " + LOOK_UP.format("late")
    run(program, STOKER_PROFILE=str(path))
    assert looked_up(path.parent) == {"trace.json:early"}


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_the_flag_traces_a_loaders_workers(path: Path, method: str) -> None:
    program = f"""
        import stoker
        assert len(list(stoker.Loader(range(8), 2, num_workers=2, multiprocessing_context={method!r}))) == 4
    """
    run(program, STOKER_PROFILE=str(path))
    assert len([Trace(file) for file in path.parent.iterdir()]) == 3


def test_what_went_wrong_with_the_flags_trace_is_said_and_fails_nothing(path: Path) -> None:
    program = "import stoker; cache = stoker.Cache('memory'); [cache.get('a', 'b') for _ in range(5000)]"
    _, errors = finish(start(program, STOKER_PROFILE=str(path), STOKER_PROFILE_BYTES="65536"))
    assert f"lacks {5000 - len(Trace(path).spans)} events; raise STOKER_PROFILE_BYTES" in errors
    _, errors = finish(start(program, STOKER_PROFILE=str(path.parent / "absent/trace.json")))
    assert "cannot save the profile" in errors
    _, errors = finish(start(program, STOKER_PROFILE=str(path), STOKER_LOG="warn,stoker::profile=info"))
    assert " 5000 " in next(line for line in errors.splitlines() if line.endswith("cache.get"))
