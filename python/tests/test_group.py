"""Groups of ranks."""

from __future__ import annotations

import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import programs
import stoker


@pytest.fixture
def address() -> Iterator[str]:
    with stoker.GroupServer() as server:
        yield f"127.0.0.1:{server.port}"


def fill(address: str, size: int) -> list[stoker.Group]:
    members = [stoker.Group("job", server=address, size=size, rank=rank) for rank in range(size)]
    return [member.join(programs.TIMEOUT_SECONDS) for member in members]


def test_members_get_ranks_and_exchange_bytes_text_and_arrays(address: str) -> None:
    def run(number: int) -> tuple[int, bytes]:
        with stoker.Group("job", server=address, size=3, root=number == 2).join() as group:
            assert (group.rank == group.root) == (number == 2)
            group.set(f"shape {group.rank}", np.array([group.rank, 7]))
            assert np.frombuffer(group.get("shape 1"), int).tolist() == [1, 7]
            group.barrier()
            assert group.broadcast() == b""
            return group.rank, group.broadcast("é" if number == 2 else None)

    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(run, range(3))) == [(rank, "é".encode()) for rank in range(3)]


def test_a_timeout_names_the_missing_and_the_whole_wait_and_is_resumed(address: str) -> None:
    first, second = fill(address, 2)
    with pytest.raises(stoker.Timeout, match="within 180 ms: rank 1 is missing"):
        first.barrier(0.18)
    second.barrier()
    first.barrier()
    assert first.describe()["barriers"] == 1
    with pytest.raises(stoker.Timeout, match="rank 1 did not leave"):
        first.leave(0)
    with pytest.raises(stoker.PeerError, match="has left"):
        second.barrier()


def test_closing_ends_a_wait_on_another_thread(address: str) -> None:
    first, _second = fill(address, 2)
    threading.Timer(0.2, first.close).start()
    with pytest.raises((stoker.Closed, stoker.HandleError)):
        first.get("never")


def test_bad_arguments_are_refused(address: str) -> None:
    for options in [{"size": 0}, {"size": -1}, {"size": 2, "rank": 2}, {"size": 2, "rank": 1 << 32}]:
        with pytest.raises(stoker.ArgumentError):
            stoker.Group(server=address, **options)  # type: ignore[arg-type]
    with pytest.raises(stoker.ArgumentError, match="needs a token"):
        stoker.GroupServer("0.0.0.0")


def test_ctrl_c_ends_a_barrier_which_can_then_be_resumed(address: str) -> None:
    program = f"""
        import stoker
        group = stoker.Group("job", server={address!r}, size=2, rank=1).join()
        try:
            group.set("waiting", b"")
            group.barrier()
        except KeyboardInterrupt:
            group.set("interrupted", b"")
        group.barrier()
        group.close()
    """
    other = programs.start(program)
    with stoker.Group("job", server=address, size=2, rank=0).join(programs.TIMEOUT_SECONDS) as group:
        group.get("waiting", timeout=programs.TIMEOUT_SECONDS)
        other.send_signal(signal.SIGINT)
        group.get("interrupted", timeout=programs.TIMEOUT_SECONDS)
        group.barrier(programs.TIMEOUT_SECONDS)
        programs.finish(other)
        programs.eventually(lambda: group.describe()["left"] == [1])


@pytest.mark.parametrize(
    ("ending", "code", "words"),
    [
        ("group = join(); 1 / 0", 1, "without close"),
        ("(lambda group: sys.exit(1))(join())", 1, "without close"),
        ("with join(): 1 / 0", 1, "failed: ZeroDivisionError: division by zero"),
        ("with join(): sys.exit(3)", 3, "failed: SystemExit: 3"),
        ("with join(): sys.exit(0)", 0, "every other member has left"),
    ],
)
def test_a_rank_that_ends_badly_fails_the_group(address: str, ending: str, code: int, words: str) -> None:
    program = f"""
        import stoker, sys
        join = lambda: stoker.Group("job", server={address!r}, size=2, rank=1).join()
        {ending}
    """
    other = programs.start(program)
    group = stoker.Group("job", server=address, size=2, rank=0)
    with group.join(programs.TIMEOUT_SECONDS), pytest.raises(stoker.PeerError, match=words):
        group.get("never", timeout=programs.TIMEOUT_SECONDS)
    assert "Exception ignored" not in programs.finish(other, code)[1]


def test_a_group_works_under_torchrun_beside_its_store(tmp_path: Path) -> None:
    script = tmp_path / "job.py"
    script.write_text(
        "import os, stoker\n"
        "with stoker.Group().join(60) as group:\n"
        "    assert (group.rank, group.size) == (int(os.environ['RANK']), 2)\n"
        "    os.write(1, group.broadcast(f'from {group.rank};'))\n"
        "    group.leave(60)\n"
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [*launcher, f"--master-port={port}", str(script)]
    assert subprocess.check_output(command, timeout=programs.TIMEOUT_SECONDS) == b"from 0;from 0;"
