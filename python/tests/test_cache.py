from __future__ import annotations

import contextvars
import enum
import io
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import stoker
from programs import in_child


def contents(value: Any) -> bytes:
    return bytes(value)


@pytest.fixture
def cache(tmp_path: Path) -> Iterator[stoker.Cache]:
    with stoker.Cache(f"memory;{tmp_path}/cache") as opened:
        yield opened


def test_keys_and_values_are_bytes_text_or_arrays(cache: stoker.Cache) -> None:
    cache.put("a", "é", np.arange(6, dtype=np.uint8)[::2])
    cache.put("a", b"\0", b"")
    cache.put("b", np.array([1, 2], np.uint8), "text")
    assert [contents(cache.get(*name)) for name in (("a", "é".encode()), ("a", b"\0"), ("b", b"\1\2"))] == [
        b"\0\2\4",
        b"",
        b"text",
    ]
    assert list(map(astuple, cache.entries())) == [("a", b"\0", 0), ("a", "é".encode(), 3), ("b", b"\1\2", 4)]
    assert (cache.remove("a", "é"), cache.remove("a", "é"), cache.get("a", "é")) == (True, False, None)
    assert (cache.clear("b"), len(cache.entries("a"))) == (1, 1)


def test_a_value_is_read_only_is_not_copied_and_outlives_its_entry_and_its_cache(cache: stoker.Cache) -> None:
    cache.put("a", "key", np.arange(1 << 20))
    array, again = (np.frombuffer(cache.get("a", "key") or b"", np.int64) for _ in range(2))
    assert np.shares_memory(array, again)
    with pytest.raises(ValueError, match="WRITEABLE"):
        array.setflags(write=True)
    del again
    cache.put("a", "key", np.zeros(1 << 20))
    cache.close()
    assert (array == np.arange(1 << 20)).all()


@pytest.mark.parametrize("spec", ["memory", "memory;{}", "{}"])
def test_a_value_is_a_plain_memoryview_and_any_buffer_is_a_key_or_a_value(spec: str, tmp_path: Path) -> None:
    cache, data = stoker.Cache(spec.format(tmp_path)), bytes(range(8))
    buffers = [bytearray(data), memoryview(data), memoryview(data).cast("i"), memoryview(data[::-1])[::-1]]
    for source in [*buffers, np.frombuffer(data, np.int64)[0], np.frombuffer(data, np.uint8).reshape(2, 4).copy("F")]:
        cache.put(category="a", key=source, value=source)
        value = cache.get(category="a", key=data)
        assert type(value) is memoryview and value == data and hash(value) == hash(data)
        assert (value.readonly, value.format, value.shape, value.strides) == (True, "B", (8,), (1,))
        assert cache.remove("a", source)
    with pytest.raises(TypeError, match="read-write"):
        io.BytesIO(data).readinto(value.obj)
    part = value[6:]
    value.release()
    assert part == data[6:]
    for wrong in (lambda: cache.get("a\0b", "key"), lambda: cache.get(None, "key")):
        with pytest.raises(stoker.ArgumentError):
            wrong()
    for wrong in (lambda: cache.get(1, "key"), lambda: cache.get("a", 1), lambda: cache.put("a", "key", None)):
        with pytest.raises(TypeError):
            wrong()
    cache.close()
    with pytest.raises(stoker.HandleError):
        cache.get("a", "key")


def test_a_repeated_get_or_compute_starts_no_thread_and_sees_changes(monkeypatch: pytest.MonkeyPatch) -> None:
    cache = stoker.Cache("memory")
    assert cache.get_or_compute("a", "key", lambda: "first") == b"first"
    cache.put("a", "key", "second")
    with monkeypatch.context() as patched:
        patched.delattr(threading, "Thread")
        assert cache.get_or_compute("a", "key", bytes) == b"second"
    cache.remove("a", "key")
    assert cache.get_or_compute("a", "key", lambda: "third") == b"third"


def test_threads_get_whole_values_while_others_replace_them(cache: stoker.Cache) -> None:
    def work(number: int) -> bool:
        cache.put("a", "key", bytes([number]) * 300)
        values = [cache.get("a", "key") for _ in range(50)]
        return all(value == bytes(value[:1]) * 300 for value in values)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(100)))


def test_the_first_put_if_absent_wins_across_a_fork_and_a_pickle(cache: stoker.Cache) -> None:
    assert in_child(lambda: cache.put_if_absent("a", "key", "child").won)
    winner = pickle.loads(pickle.dumps(cache)).put_if_absent("a", "key", "parent")
    assert (winner.value, winner.won, winner.only_local) == (b"child", False, False)


def test_one_thread_computes_on_its_own_stack_and_the_others_get_its_value(cache: stoker.Cache) -> None:
    computed = []

    def ask(_: int) -> bytes:
        caller = threading.get_ident()

        def compute() -> str:
            computed.append(threading.get_ident() == caller)
            time.sleep(0.1)
            return "value"

        return bytes(cache.get_or_compute("a", "key", compute))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, range(4))) == [b"value"] * 4
    assert computed == [True]


def test_a_failed_or_interrupted_computation_raises_and_is_not_stored(cache: stoker.Cache) -> None:
    def interrupted() -> bytes:
        raise KeyboardInterrupt

    with pytest.raises(ZeroDivisionError):
        cache.get_or_compute("a", "key", lambda: 1 // 0)
    with pytest.raises(TypeError, match="not NoneType"):
        cache.get_or_compute("a", "key", lambda: None)
    with pytest.raises(stoker.StateError, match="would wait for itself"):
        cache.get_or_compute("a", "key", lambda: cache.get_or_compute("a", "key", bytes))
    with pytest.raises(KeyboardInterrupt):
        cache.get_or_compute("a", "key", interrupted)
    assert bytes(cache.get_or_compute("a", "key", lambda: "at last")) == b"at last"


def test_a_waiter_keeps_its_own_deadline(cache: stoker.Cache) -> None:
    with ThreadPoolExecutor() as pool:

        def compute() -> str:
            # Free-threaded Python gives every new thread a copy of the context.
            in_context = contextvars.copy_context().run
            return repr(pool.submit(in_context, cache.get_or_compute, "a", "key", bytes, timeout=0.01).exception())

        assert bytes(cache.get_or_compute("a", "key", compute)).startswith(b"Timeout(")


def test_bundles_carry_entries_and_verify_finds_them_whole(cache: stoker.Cache, tmp_path: Path) -> None:
    cache.put("a", "key", "value")
    cache.flush()
    assert [(tier["intact"], tier["damaged"]) for tier in cache.verify(repair=True)] == [(1, 0)]
    assert cache.export_bundle(tmp_path / "warm") == 1
    other = stoker.Cache("memory")
    assert (other.import_bundle(tmp_path / "warm"), contents(other.get("a", "key"))) == (1, b"value")
    with pytest.raises(stoker.Error, match="absent"):
        other.import_bundle(tmp_path / "absent")


def test_the_default_cache_can_be_set_and_forgotten(cache: stoker.Cache) -> None:
    cache.put("a", "key", "value")
    stoker.Cache.set_default(cache)
    cache.close()
    assert contents(stoker.Cache.get_default().get("a", "key")) == b"value"
    with pytest.raises(stoker.HandleError):
        stoker.Cache.set_default(cache)
    stoker.Cache.set_default(None)
    assert stoker.Cache.get_default().get("a", "key") is None


def test_a_path_names_one_folder_wherever_it_is_unpickled(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    for name in ["rel", "memory", "a;b?c=%41"]:
        stoker.Cache(Path(name)).put("c", "key", name)
        assert (tmp_path / name).is_dir()
    pickled = pickle.dumps(stoker.Cache(Path("rel")))
    monkeypatch.chdir(tmp_path / "memory")
    assert contents(pickle.loads(pickled).get("c", "key")) == b"rel"


@pytest.mark.parametrize("spec", ["./rel", " memory ; dir:rel?max_bytes=1MiB", "'file:rel'", "~/rel", "default", None])
def test_a_pickled_cache_is_the_same_cache_in_another_working_directory(
    spec: str | None, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    def move_to(folder: Path) -> None:
        folder.mkdir()
        monkeypatch.chdir(folder)
        monkeypatch.setenv("HOME", str(folder))
        monkeypatch.setenv("XDG_CACHE_HOME", str(folder))

    move_to(tmp_path / os.fsdecode(b"a;b?c=%41&d, memory \xff"))
    before = stoker.flags.get("cache")
    stoker.flags.set("cache", "./rel")
    try:
        cache = stoker.Cache(spec)
    finally:
        stoker.flags.set("cache", before)
    cache.put("c", "key", "value")
    move_to(tmp_path / "elsewhere")
    copy = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(cache))))
    assert copy.get("c", "key") == b"value"
    assert [tier["max_bytes"] for tier in copy.describe()["tiers"]] == [
        tier["max_bytes"] for tier in cache.describe()["tiers"]
    ]
    assert not list(Path().iterdir())


class Colour(str, enum.Enum):
    RED = "rød"


class Raw(bytes):
    pass


@pytest.mark.parametrize("name", [np.str_("rød"), Colour.RED, np.bytes_("rød".encode()), Raw("rød".encode())])
def test_a_subclass_of_text_or_bytes_means_its_plain_value(cache: stoker.Cache, name: Any) -> None:
    cache.put(name, name, name)
    assert contents(cache.get("rød", "rød")) == contents(cache.get_or_compute(name, name, bytes)) == "rød".encode()
    assert not cache.put_if_absent(name, name, "other").won
    assert cache.remove(name, name)
    for empty in (np.str_(""), np.bytes_(b"")):
        cache.put("a", empty, empty)
        assert list(map(astuple, cache.entries())) == [("a", b"", 0)]
    stoker.flags.set(np.str_("compile_root"), name)
    try:
        assert stoker.flags.get("compile_root") == "rød"
    finally:
        stoker.flags.set("compile_root", None)


def test_a_path_need_not_be_utf8(tmp_path: Path) -> None:
    folder = os.fsencode(tmp_path) + b"/caf\xe9"
    stoker.Cache(b"memory;" + folder).put("c", "key", "value")
    (item,) = os.scandir(os.fsencode(tmp_path))
    assert item.path == folder
    for spec in (folder, os.fsdecode(folder), Path(os.fsdecode(folder)), item):
        assert contents(pickle.loads(pickle.dumps(stoker.Cache(spec))).get("c", "key")) == b"value"


@pytest.mark.parametrize("is_back", [True, False])
def test_exit_sends_the_changes_that_wait_or_counts_them(tmp_path: Path, is_back: bool) -> None:
    (tmp_path / "mount").touch()
    program = f"""
import ctypes, os, stoker
cache = stoker.Cache("{tmp_path}/mount/cache")
cache.put("c", "key", "value")
ctypes.pythonapi.Py_IncRef(ctypes.py_object(cache))  # As a daemon thread's reference would, this outlives Python.
if {is_back}:
    os.remove("{tmp_path}/mount")
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert ("1 puts and removals never reached" in ended.stderr) != is_back
    if is_back:
        assert contents(stoker.Cache(f"{tmp_path}/mount/cache").get("c", "key")) == b"value"


def test_a_refused_spec_is_not_repeated(tmp_path: Path) -> None:
    for rest in ("?requirepass=hunter2", "?password=hunter2\0", ",memory?password=hunter2"):
        with pytest.raises(stoker.ArgumentError) as refusal:
            stoker.Cache(f"redis+unix://{tmp_path}/none{rest}")
        assert "hunter2" not in str(refusal.value)
