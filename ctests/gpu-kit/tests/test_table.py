"""The manual's section of results. The figures here are made up."""

from __future__ import annotations

import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

import table
from results import Results

RUN = {"stand_in": False, "quick": False, "profile": "release", "gpus": ["Made-up GPU"], "cuda": "13.0", "cores": 8}
RUN |= {"date": "2001-02-03", "kernel": "6.1", "torch": "2.11.0"}


def generate(docs: Path, *options: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-B", table.__file__, "--docs", str(docs), *options]
    return subprocess.run(command, capture_output=True, text=True)


def write_results(docs: Path, **differences: Any) -> Results:
    entrants = [
        {"name": "stoker", "part": "ours", "seconds": [0.001, 0.002, 0.004]},
        {"name": "slow", "part": "peer", "seconds": [0.009, 0.009, 0.009]},
        {"name": "bare", "part": "peer", "seconds": [0.001, 0.001, 0.001]},
        {"name": "limit", "part": "aside", "seconds": [0.0001, 0.0001, 0.0001]},
    ]
    results = Results(docs, RUN | differences)
    results.add("step", step="upload")
    figure = {"bytes": 10**6, "goal": 0.95, "entrants": entrants}
    results.add("case", step="upload", case="upload/1MB", status="passed", seconds=1, figure=figure)
    results.add("case", step="upload", case="upload/2MB", status="failed", seconds=1)
    results.add("end", step="upload", seconds=2)
    results.add("step", step="loader")
    shutil.copy(results.path, docs / "gpu-results.jsonl")
    return results


@pytest.fixture
def docs(tmp_path: Path) -> Path:
    shutil.copy(table.DOCS / "gpu.md", tmp_path)
    return tmp_path


def test_the_manual_is_up_to_date() -> None:
    assert generate(table.DOCS, "--check").stderr == ""


def test_a_cards_results_become_tables_and_without_them_nothing_has_run(docs: Path) -> None:
    summary = write_results(docs).summary()
    assert "0.50 (0.25 to 1.00) times the speed of bare; goal 0.95: MISSED" in summary
    assert "out of date" in generate(docs, "--check").stderr and generate(docs).returncode == 0
    page = (docs / "gpu.md").read_text()
    assert "| `upload/1MB` | 500/s, 0.50 GB/s | bare | 1,000/s, 1.00 GB/s | 0.50 (0.25 to 1.00) | 0.95 |" in page
    assert "| `queue` | Not run |  |  |  |\n| `upload` | 1 | 1 | 0 | 0 |\n| `loader` | 0 | 0 | 0 | 1 |" in page
    assert "Made-up GPU" in page and "Failed in `upload`: `upload/2MB`" in page and table.NOTHING_HAS_RUN not in page
    (docs / "gpu-results.jsonl").unlink()
    generate(docs)
    assert table.NOTHING_HAS_RUN in (page := (docs / "gpu.md").read_text()) and "Made-up GPU" not in page


@pytest.mark.parametrize(
    ("difference", "refusal"),
    [
        ({"stand_in": True}, "stand-in"),
        ({"quick": True}, "--quick"),
        ({"profile": "dev"}, "debug build"),
        ({"gpus": ["Another"]}, "different GPUs"),
    ],
)
def test_one_unfit_run_in_the_file_leaves_the_page_alone(docs: Path, difference: dict[str, Any], refusal: str) -> None:
    before = (docs / "gpu.md").read_text()
    write_results(docs)
    write_results(docs, **difference)
    outcome = generate(docs)
    assert outcome.returncode == 1 and refusal in outcome.stderr and (docs / "gpu.md").read_text() == before
