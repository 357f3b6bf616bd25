"""Runs programs within time limits, and records each case's result as it comes."""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import subprocess
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from results import FAILED, PASSED, SKIPPED, UNFINISHED, Record, Results

MARKER = "@kit "
POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Job:
    """A program that is one case, or with `reports_cases` one that reports its own: see cases/reporting.py."""

    name: str
    command: Sequence[str | Path]
    seconds: float = 30
    """The limit for each case."""
    settings: Mapping[str, str] = field(default_factory=dict)
    reports_cases: bool = False
    expect: str = ""
    """A regular expression that the output must match."""
    succeeds: bool = True
    skip_on_failure: str = ""
    """For a job that probes the machine: the reason to report, as a skip, if the job fails."""


def end_session(leader: subprocess.Popen[bytes]) -> None:
    """Kills a job's process groups, since a C test gives each case its own.

    The leader is reaped last, so until then no other session can have its number.
    """
    groups = {leader.pid}
    for entry in Path("/proc").iterdir():
        with contextlib.suppress(OSError, ValueError):
            if os.getsid(int(entry.name)) == leader.pid:
                groups.add(os.getpgid(int(entry.name)))
    for group in groups:
        with contextlib.suppress(OSError):
            os.killpg(group, signal.SIGKILL)
    # A process that is stuck in the driver may never end.
    with contextlib.suppress(subprocess.TimeoutExpired):
        leader.wait(2)


def describe_exit(code: int) -> str:
    return f"exit status {code}" if code >= 0 else f"killed by signal {-code} ({signal.strsignal(-code)})"


class Attempt:
    """One process of a job."""

    def __init__(self, runner: Runner, job: Job, first_case: int) -> None:
        self._runner, self._job, self._first_case = runner, job, first_case
        self._limit = job.seconds * runner.time_factor
        self._open_case: str | None = None
        self._lines: list[str] = []
        self._since = time.monotonic()
        self.cases_begun, self.case_failed = 0, False
        self.records: list[Record] = []

    def run(self) -> None:
        settings = {"STOKER_TEST_FIRST_CASE": str(self._first_case), "STOKER_TEST_CASE_SECONDS": str(self._limit)}
        # A file, unlike a pipe, cannot be held open by a process that a case leaves behind.
        with tempfile.NamedTemporaryFile("ab") as log, Path(log.name).open("rb") as reader:
            try:
                process = subprocess.Popen(
                    self._job.command,
                    env={**self._runner.environment, **self._job.settings, **settings},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            except OSError as error:
                return self._conclude(FAILED, str(error))
            try:
                stopped = self._watch(process.pid, reader)
            finally:
                end_session(process)
            for line in reader:
                self._parse_line(line)
        self._conclude(*stopped or self._status_of_exit(process.returncode))

    def _watch(self, pid: int, reader: IO[bytes]) -> tuple[str, str] | None:
        """Returns a status and a reason if the process has to be stopped."""
        while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            for line in self._whole_lines(reader):
                self._parse_line(line)
            if time.monotonic() - self._since > self._limit:
                return FAILED, f"killed after its limit of {self._limit:g} s"
            if reason := self._runner.reason_to_stop():
                return UNFINISHED, reason
            time.sleep(POLL_SECONDS)
        return None

    @staticmethod
    def _whole_lines(reader: IO[bytes]) -> Iterator[bytes]:
        text = reader.read()
        whole = text.rfind(b"\n") + 1
        reader.seek(whole - len(text), os.SEEK_CUR)
        return iter(text[:whole].splitlines())

    def _parse_line(self, raw: bytes) -> None:
        line = raw.decode(errors="replace").rstrip()
        try:
            event = json.loads(line.removeprefix(MARKER)) if line.startswith(MARKER) else {}
        except ValueError:
            event = {}
        if "begin" in event:
            self._open_case, self._since = event["begin"], time.monotonic()
            self.cases_begun += 1
        elif "status" in event:
            self._record(**event)
        elif line:
            self._lines.append(line)

    def _status_of_exit(self, code: int) -> tuple[str, str]:
        job, output = self._job, "\n".join(self._lines)
        if (code == 0) != job.succeeds or self._open_case:
            return FAILED, describe_exit(code)
        if not re.search(job.expect, output):
            return FAILED, f"it did not print {job.expect!r}"
        if skipped := re.search(r"^not run[^:\n]*: (.*)", output, re.MULTILINE):
            return SKIPPED, skipped[1]
        return PASSED, ""

    def _conclude(self, status: str, reason: str) -> None:
        if status == FAILED and self._job.skip_on_failure:
            self._record(SKIPPED, f"{self._job.skip_on_failure} ({reason})", whole=True)
        elif self._open_case or not self._job.reports_cases or (status != PASSED and not self.case_failed):
            self._record(status, reason)

    def _record(self, status: str, reason: str = "", **details: Any) -> None:
        if reason:
            details["reason"] = reason
        if status in (FAILED, UNFINISHED) or "whole" in details or "figure" in details:
            details["output"] = "\n".join(self._lines)
        now = time.monotonic()
        record = self._runner.record(self._open_case or self._job.name, status, now - self._since, **details)
        self.records.append(record)
        self.case_failed |= status == FAILED and self._open_case is not None
        self._open_case, self._lines, self._since = None, [], now


class Runner:
    """Runs one step at a time, so a timed step has the machine to itself."""

    def __init__(
        self, results: Results, environment: Mapping[str, str], *, cores: int, deadline: float, time_factor: float = 1
    ) -> None:
        self.results, self.environment, self.cores, self.time_factor = results, environment, cores, time_factor
        self._deadline = self._step_deadline = deadline
        self._step, self._interrupted = "", False

    def interrupt(self) -> None:
        self._interrupted = True

    def reason_to_stop(self) -> str:
        if self._interrupted:
            return "the run was interrupted"
        if time.monotonic() >= self._deadline:
            return "the run's time is used up"
        return "the step's time is used up" if time.monotonic() >= self._step_deadline else ""

    def record(self, case: str, status: str, seconds: float = 0, **details: Any) -> Record:
        return self.results.add("case", step=self._step, case=case, status=status, seconds=round(seconds, 2), **details)

    def skip(self, case: str, reason: str) -> None:
        """Records that this machine cannot run something. The summary repeats the reason."""
        self.record(case, SKIPPED, reason=reason, whole=True)

    def step(self, name: str, seconds: float, work: Callable[[], object]) -> None:
        start = time.monotonic()
        self._step, self._step_deadline = name, start + seconds * self.time_factor
        print(f"\n== {name}", flush=True)
        self.results.add("step", step=name)
        try:
            if reason := self.reason_to_stop():
                self.record("every case", UNFINISHED, reason=reason)
            else:
                work()
        except Exception:
            self.record("the step itself", FAILED, reason="the kit raised an exception", output=traceback.format_exc())
        self.results.add("end", step=name, seconds=round(time.monotonic() - start, 1))

    def run(self, jobs: Sequence[Job], *, alone: bool = False) -> list[Record]:
        """The jobs start in order, one to a core unless each must run `alone`."""
        with ThreadPoolExecutor(1 if alone else self.cores) as pool:
            return [record for records in pool.map(self._run_job, jobs) for record in records]

    def _run_job(self, job: Job) -> list[Record]:
        """A case that fails may leave CUDA unusable in its process, so the cases after it get a new one."""
        records, first_case = list[Record](), 0
        while not (reason := self.reason_to_stop()):
            attempt = Attempt(self, job, first_case)
            attempt.run()
            records += attempt.records
            first_case += attempt.cases_begun
            if not attempt.case_failed:
                return records
        return [*records, self.record(job.name, UNFINISHED, reason=reason)]
