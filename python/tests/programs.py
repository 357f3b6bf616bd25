"""Runs a test's program in a process of its own."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable
from pathlib import Path

TESTS = Path(__file__).resolve().parent
CHECKOUT = TESTS.parents[1]
TIMEOUT_SECONDS = 120


def start(program: str, **variables: str) -> subprocess.Popen[str]:
    """Variables whose names end in PATH are extended, not replaced."""
    environment = dict(os.environ)
    for name, value in [("PYTHONPATH", str(TESTS)), *variables.items()]:
        extend = name.endswith("PATH") and name in environment
        environment[name] = f"{value}:{environment[name]}" if extend else value
    command = [sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(program)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, env=environment, stdout=pipe, stderr=pipe, text=True, start_new_session=True)


def finish(process: subprocess.Popen[str], code: int = 0) -> tuple[str, str]:
    """Waits for a program and every process that it started, and returns its standard output and error."""
    try:
        output, errors = process.communicate(timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        raise
    assert process.returncode == code, output + errors
    return output, errors


def run(program: str, **variables: str) -> str:
    """The output of a program that must succeed and write no error."""
    output, errors = finish(start(program, **variables))
    assert errors == ""
    return output


def run_on_standin(program: str) -> str:
    return run(program, LD_LIBRARY_PATH=str(CHECKOUT / "target/standin"), STANDIN_MAX_DELAY_US="500")


def interrupt_waits(setup: str, then: str = "") -> int:
    """Sends Ctrl-C during each of the `waits` that a program defines, and counts those that it ends."""
    loop = """
for wait in waits:
    try:
        print("waiting", flush=True)
        wait()
    except KeyboardInterrupt:
        print("interrupted", flush=True)
"""
    process = start(setup + loop + then)
    assert process.stdout
    interrupted = 0
    while process.stdout.readline() == "waiting\n":
        time.sleep(0.15)
        process.send_signal(signal.SIGINT)
        interrupted += process.stdout.readline() == "interrupted\n"
    assert finish(process)[1] == ""
    return interrupted


def in_child(check: Callable[[], bool]) -> bool:
    """Whether a check holds in a forked child."""
    if (pid := os.fork()) == 0:
        try:
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    return os.waitpid(pid, 0)[1] == 0


def check_later(check: Callable[[], bool]) -> Callable[[], bool]:
    """Forks a child now, which runs the check when the result is called."""
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            os.close(writer)
            os.read(reader, 1)
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    os.close(reader)

    def result() -> bool:
        os.write(writer, b"!")
        os.close(writer)
        return os.waitpid(pid, 0)[1] == 0

    return result


def eventually(check: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not check():
        assert time.monotonic() < deadline
        time.sleep(0.005)
