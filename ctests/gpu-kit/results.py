"""The file of results. Each line is a JSON object, whose `kind` is one of:

run   the machine and the options of the run that the following lines belong to
step  a step starts
case  a case's `status`, with the `reason` and `output` if it did not pass, and a `figure` if it was timed
end   a step has ended
"""

from __future__ import annotations

import collections
import json
import statistics
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Record = dict[str, Any]
PASSED, FAILED, SKIPPED, UNFINISHED = STATUSES = ("passed", "failed", "skipped", "unfinished")
FILE_NAME = "results.jsonl"
# A whole run's failures must fit a file that is easy to bring back, and the summary the end of a terminal's log.
MAX_OUTPUT_CHARACTERS = 4000
MAX_SUMMARY_PROBLEMS = 20


@dataclass(frozen=True)
class Comparison:
    """Stoker beside the fastest peer. Rates are medians, in operations a second, and a ratio is that of one round."""

    rate: float
    peer: str
    peer_rate: float
    ratios: list[float]

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)


def rate_of(entrant: Record) -> float:
    return 1 / float(statistics.median(entrant["seconds"]))


def compare(figure: Record) -> Comparison | None:
    """Compares Stoker with the fastest peer.

    A figure's `entrants` are the implementations that were timed. Each has the `seconds` that an operation took in each
    round, and a `part`: "ours", "peer", or "aside" for one that is shown but not compared.
    """
    ours, peers = ([each for each in figure["entrants"] if each["part"] == part] for part in ("ours", "peer"))
    if not ours or not peers:
        return None
    peer = max(peers, key=rate_of)
    ratios = [theirs / own for own, theirs in zip(ours[0]["seconds"], peer["seconds"], strict=True)]
    return Comparison(rate_of(ours[0]), peer["name"], rate_of(peer), ratios)


def show_rate(rate: float, figure: Record) -> str:
    bandwidth = f", {rate * figure['bytes'] / 1e9:.2f} GB/s" if figure["bytes"] else ""
    return f"{rate:,.0f}/s{bandwidth}"


def show_ratio(comparison: Comparison) -> str:
    return f"{comparison.ratio:.2f} ({min(comparison.ratios):.2f} to {max(comparison.ratios):.2f})"


def conclusion(record: Record) -> str:
    figure = record["figure"]
    if record["stand_in"]:
        return "timed on the STAND-IN, so the figures mean nothing"
    if not (comparison := compare(figure)):
        return str(record.get("reason", "no peer was measured"))
    text = f"{show_rate(comparison.rate, figure)}: {show_ratio(comparison)} times the speed of {comparison.peer}"
    if goal := figure["goal"]:
        text += f"; goal {goal:g}: {'met' if comparison.ratio >= goal else 'MISSED'}"
    return text


def headline(record: Record) -> str:
    detail = conclusion(record) if "figure" in record else record.get("reason")
    return f"{record['status']:10} {record['step']}: {record['case']}" + (f": {detail}" if detail else "")


@dataclass
class StepResults:
    cases: list[Record] = field(default_factory=list)
    seconds: float | None = None
    """None if the run was killed during the step."""

    def counts(self) -> dict[str, int]:
        counts = collections.Counter(case["status"] for case in self.cases)
        counts[UNFINISHED] += self.seconds is None
        return {status: counts[status] for status in STATUSES}


def by_step(records: Iterable[Record]) -> dict[str, StepResults]:
    """A step that was run again replaces its earlier results, unless it had no time for a single case."""
    attempts: list[tuple[str, StepResults]] = []
    for record in records:
        if record["kind"] == "step":
            attempts.append((record["step"], StepResults()))
        elif record["kind"] == "case":
            attempts[-1][1].cases.append(record)
        elif record["kind"] == "end":
            attempts[-1][1].seconds = record["seconds"]
    steps: dict[str, StepResults] = {}
    for name, attempt in attempts:
        if name not in steps or any(case["status"] != UNFINISHED for case in attempt.cases):
            steps[name] = attempt
    return steps


def read(path: Path) -> list[Record]:
    """A line that does not close its object was cut short when the run was killed."""
    records = []
    for line in path.read_text().splitlines():
        try:
            records.append(json.loads(line))
        except ValueError:
            if not line.startswith("{") and line:
                raise ValueError(f"{path} is not a file of the kit's results") from None
    return records


class Results:
    """Prints each result and appends it to the file at once, so a run that is killed loses nothing."""

    def __init__(self, folder: Path, run: Record) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.path, self.records = folder / FILE_NAME, list[Record]()
        self._stand_in, self._lock = bool(run["stand_in"]), threading.Lock()
        if self.path.exists() and self.path.read_bytes()[-1:] not in (b"", b"\n"):
            self._append("\n")
        self.add("run", **run)

    def _append(self, text: str) -> None:
        with self.path.open("a") as file:
            file.write(text)

    def add(self, kind: str, **fields: Any) -> Record:
        record = {"kind": kind, **fields, "stand_in": self._stand_in}
        if len(output := record.get("output", "")) > MAX_OUTPUT_CHARACTERS:
            half = MAX_OUTPUT_CHARACTERS // 2
            record["output"] = f"{output[:half]}\n[...]\n{output[-half:]}"
        with self._lock:
            self.records.append(record)
            self._append(json.dumps(record) + "\n")
            if kind == "case":
                print(*self._lines(record), sep="\n", flush=True)
        return record

    def _lines(self, record: Record) -> list[str]:
        details = record.get("output", "").splitlines()
        if (figure := record.get("figure")) and not self._stand_in:
            details += [f"{each['name']:48} {show_rate(rate_of(each), figure)}" for each in figure["entrants"]]
        return [f"{headline(record)} ({record['seconds']:.1f} s)", *(f"    {line}" for line in details)]

    def summary(self) -> str:
        steps = by_step(self.records)
        cases = [case for step in steps.values() for case in step.cases]
        lines = []
        for name, step in steps.items():
            counts = ", ".join(f"{count} {status}" for status, count in step.counts().items() if count)
            lines.append(f"{name:10} {step.seconds or 0:4.0f} s  {counts}")
        lines += [headline(case) for case in cases if "figure" in case]
        lines += [headline(case).splitlines()[0] for case in cases if case["status"] == SKIPPED and case.get("whole")]
        failures = [headline(case)[:200] for case in cases if case["status"] == FAILED]
        lines += failures[:MAX_SUMMARY_PROBLEMS]
        if len(failures) > MAX_SUMMARY_PROBLEMS:
            lines.append(f"and {len(failures) - MAX_SUMMARY_PROBLEMS} more failures")
        if unfinished := [name for name, step in steps.items() if step.counts()[UNFINISHED]]:
            lines.append(f"To finish: run.py --time-factor 2 {' '.join(unfinished)}")
        return "\n".join([*lines, f"The results are in {self.path}"])

    def succeeded(self) -> bool:
        return not any(record.get("status") in (FAILED, UNFINISHED) for record in self.records)
