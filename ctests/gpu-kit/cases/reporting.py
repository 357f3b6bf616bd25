"""How a Python program reports its cases to the kit's runner. It is also a pytest plug-in, and kit.hpp is C++'s.

A program prints `@kit {"begin": NAME}` and then `@kit {"status": ...}` for each case, and exits at its first failure.
The runner then starts it again, with the number of cases to pass over in STOKER_TEST_FIRST_CASE.
"""

from __future__ import annotations

import faulthandler
import importlib
import json
import os
import signal
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pytest

FIRST_CASE = int(os.environ.get("STOKER_TEST_FIRST_CASE", "0"))
CASE_SECONDS = float(os.environ.get("STOKER_TEST_CASE_SECONDS", "0"))
_outcome: dict[str, str] = {}


def _report(**event: Any) -> None:
    sys.stdout.flush()
    os.write(sys.stdout.fileno(), f"\n@kit {json.dumps(event)}\n".encode())


def begin(name: str) -> None:
    """A case that hangs prints its threads' stacks just before the runner kills it."""
    _report(begin=name)
    faulthandler.register(signal.SIGALRM)
    signal.setitimer(signal.ITIMER_REAL, 0.9 * CASE_SECONDS)


def end(status: str, **details: Any) -> None:
    signal.setitimer(signal.ITIMER_REAL, 0)
    _report(status=status, **details)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--shard", default="0/1", help="I/N runs every Nth case, from the Ith on")
    parser.addoption("--max-cases", type=int, help="runs only so many cases, evenly spread")


def pytest_collection_finish(session: pytest.Session) -> None:
    shard, shards = map(int, session.config.getoption("--shard").split("/"))
    cases = session.items[shard::shards]
    if max_cases := session.config.getoption("--max-cases"):
        cases = cases[:: max(1, len(cases) // max_cases)][:max_cases]
    # Having no case left is fine, unlike having none at all.
    if session.items and not cases[FIRST_CASE:] and not session.testsfailed:
        importlib.import_module("pytest").exit("no case is left", returncode=0)
    session.items[:] = cases[FIRST_CASE:]


def pytest_runtest_logstart(nodeid: str) -> None:
    _outcome.clear()
    begin(nodeid.partition("::")[2])


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if report.failed:
        print(f"\n{report.longreprtext}")
        _outcome.update(status="failed")
    elif report.skipped and isinstance(report.longrepr, tuple):
        _outcome.update(status="skipped", reason=report.longrepr[2].removeprefix("Skipped: "))


def pytest_runtest_logfinish() -> None:
    end(**{"status": "passed", **_outcome})
