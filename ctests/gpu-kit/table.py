"""Writes the section of results in docs/gpu.md from docs/gpu-results.jsonl, which is a file that the kit wrote."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Iterable
from pathlib import Path

import results
from results import FAILED, SKIPPED, STATUSES, Record
from steps import STEPS

DOCS = Path(__file__).resolve().parents[2] / "docs"
SECTION = re.compile(r"(<!-- ctests/gpu-kit/table.py writes from here -->\n).*(<!-- to here -->)", re.DOTALL)
MAX_FAILURES_SHOWN = 20
NOTHING_HAS_RUN = (
    "**Nothing has run on a GPU yet.** Stoker's CUDA code is tested only on a stand-in driver, so there are no figures."
)


def table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    names = list(header)
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in [names, *rows]]
    return "\n".join([lines[0], "|---" * len(names) + "|", *lines[1:]])


def check_publishable(records: list[Record]) -> None:
    runs = [record for record in records if record["kind"] == "run"]
    if not records or records[0]["kind"] != "run":
        raise ValueError("the results do not start with the machine that they came from")
    if any(record["stand_in"] for record in records):
        raise ValueError("these results come from the stand-in driver, and say nothing about a GPU")
    if any(run["quick"] or run["profile"] != "release" for run in runs):
        raise ValueError("these results come from --quick or from a debug build; run a release kit in full")
    if any(run["gpus"] != runs[0]["gpus"] for run in runs):
        raise ValueError("these results come from different GPUs; keep one machine's runs in a file")


def figure_row(case: Record) -> list[str]:
    figure = case["figure"]
    name, goal = f"`{case['case']}`", f"{figure['goal']:g}" if figure["goal"] else ""
    if not (comparison := results.compare(figure)):
        ours = next(entrant for entrant in figure["entrants"] if entrant["part"] == "ours")
        return [name, results.show_rate(results.rate_of(ours), figure), "None was measured", "", "", goal]
    own, theirs = (results.show_rate(rate, figure) for rate in (comparison.rate, comparison.peer_rate))
    return [name, own, comparison.peer, theirs, results.show_ratio(comparison), goal]


def section(records: list[Record]) -> str:
    check_publishable(records)
    run, steps = records[0], results.by_step(records)
    cases = [case for step in steps.values() for case in step.cases]
    pytorch = f"PyTorch {run['torch']}" if run["torch"] else "no PyTorch"
    parts = [
        f"The kit ran on {run['date']} on one {run['gpus'][0]}, with a driver for CUDA {run['cuda']},"
        f" {run['cores']} cores, Linux {run['kernel']} and {pytorch}.",
        table(
            ["Step", *(status.capitalize() for status in STATUSES)],
            (
                [f"`{name}`", *(steps[name].counts().values() if name in steps else ["Not run", "", "", ""])]
                for name in STEPS
            ),
        ),
    ]
    if figures := [figure_row(case) for case in cases if "figure" in case]:
        parts.append(table(["Measurement", "Stoker", "Fastest peer", "Its rate", "Ratio (range)", "Goal"], figures))
    failures = [f"- Failed in `{case['step']}`: `{case['case']}`" for case in cases if case["status"] == FAILED]
    skips = [case for case in cases if case["status"] == SKIPPED and case.get("whole")]
    if notes := failures[:MAX_FAILURES_SHOWN] + [f"- Skipped `{case['step']}`: {case['reason']}" for case in skips]:
        parts.append("\n".join(notes))
    return "\n\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the page is out of date")
    parser.add_argument("--docs", type=Path, default=DOCS, help="the folder that has both files")
    options = parser.parse_args()
    page, source = options.docs / "gpu.md", options.docs / "gpu-results.jsonl"
    try:
        text = section(results.read(source)) if source.exists() else NOTHING_HAS_RUN
    except ValueError as error:
        sys.exit(f"{source}: {error}")
    before = page.read_text()
    after, found = SECTION.subn(lambda match: f"{match[1]}\n{text}\n\n{match[2]}", before)
    if not found:
        sys.exit(f"{page} lacks the comments that mark the section of results")
    if options.check and after != before:
        sys.exit(f"{page} is out of date; run `make generate`")
    if after != before:
        page.write_text(after)


if __name__ == "__main__":
    main()
