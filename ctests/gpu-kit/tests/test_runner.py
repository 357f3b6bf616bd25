"""The runner, with shell scripts as its jobs."""

from __future__ import annotations

import os
import sys
import textwrap
import threading
import time
from pathlib import Path

import pytest

import results
from results import Results
from runner import Job, Runner

LONG = 600


def runner_in(folder: Path, *, budget: float = LONG, cores: int = 4) -> Runner:
    return Runner(Results(folder, {"stand_in": False}), os.environ, cores=cores, deadline=time.monotonic() + budget)


def shell(name: str, script: str, seconds: float = LONG, *, reports_cases: bool = False) -> Job:
    return Job(name, ["bash", "-c", script], seconds, reports_cases=reports_cases)


def saved(folder: Path) -> dict[str, str]:
    cases = (record for record in results.read(folder / results.FILE_NAME) if record["kind"] == "case")
    return {f"{case['step']}: {case['case']}": f"{case['status']} {case.get('reason', '')}".strip() for case in cases}


def is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def test_each_way_to_end_gets_its_own_status_and_the_run_goes_on(tmp_path: Path) -> None:
    jobs = [
        shell("crashes", "echo last words; kill -KILL $$"),
        shell("fails", "exit 3"),
        Job("is missing", [tmp_path / "absent"]),
        Job("is silent", ["true"], expect="done"),
        Job("must fail", ["false"], succeeds=False),
        Job("must fail too", ["true"], succeeds=False),
        Job("probes", ["false"], skip_on_failure="no such tool"),
        shell("lacks", "echo 'not run: it needs two GPUs'"),
        shell("passes", "printf '\\377 is no text'"),
    ]
    runner = runner_in(tmp_path, cores=1)
    runner.step("a", LONG, lambda: runner.run(jobs))
    runner.step("b", LONG, lambda: 1 / 0)
    runner.step("c", LONG, lambda: runner.run(jobs[-1:]))
    assert saved(tmp_path) == {
        "a: crashes": "failed killed by signal 9 (Killed)",
        "a: fails": "failed exit status 3",
        "a: is missing": f"failed [Errno 2] No such file or directory: {tmp_path / 'absent'!r}",
        "a: is silent": "failed it did not print 'done'",
        "a: must fail": "passed",
        "a: must fail too": "failed exit status 0",
        "a: probes": "skipped no such tool (exit status 1)",
        "a: lacks": "skipped it needs two GPUs",
        "a: passes": "passed",
        "b: the step itself": "failed the kit raised an exception",
        "c: passes": "passed",
    }
    assert runner.results.records[2]["output"] == "last words" and not runner.results.succeeded()


def test_a_hung_case_is_killed_with_its_process_groups_and_the_next_case_runs(tmp_path: Path) -> None:
    # With `set -m` the child has a process group of its own, as a C test's case has.
    script = f"""
        set -m
        cases=("true" "sleep {LONG} & echo \\$! >{tmp_path}/pid; wait" "kill -KILL $$" "exit 0" "true")
        for ((i = STOKER_TEST_FIRST_CASE; i < 5; i++)); do
            echo '@kit {{"begin": "'$i'"}}'; eval "${{cases[i]}}"; echo '@kit {{"status": "passed"}}'
        done
        exit 4"""
    runner = runner_in(tmp_path)
    runner.step("a", LONG, lambda: runner.run([shell("five", script, 1.5, reports_cases=True)]))
    assert saved(tmp_path) == {
        "a: 0": "passed",
        "a: 1": "failed killed after its limit of 1.5 s",
        "a: 2": "failed killed by signal 9 (Killed)",
        "a: 3": "failed exit status 0",
        "a: 4": "passed",
        "a: five": "failed exit status 4",
    }
    assert not is_running(int((tmp_path / "pid").read_text()))


def test_pytests_cases_are_reported_one_by_one_and_go_on_after_a_failure(tmp_path: Path) -> None:
    source = """
        import pytest
        def test_fails(): assert 1 == 2
        def test_of_another_shard(): pass
        def test_skips(): pytest.skip("no need")
        def test_of_that_shard_too(): pass
        def test_fails_last(): raise KeyError
    """
    (tmp_path / "test_some.py").write_text(textwrap.dedent(source))
    command = [sys.executable, "-B", "-m", "pytest", "-p", "reporting", "-sx", "--shard=0/2", str(tmp_path)]
    job = Job("file", command, LONG, {"PYTHONPATH": str(Path(results.__file__).with_name("cases"))}, reports_cases=True)
    runner = runner_in(tmp_path)
    runner.step("a", LONG, lambda: runner.run([job]))
    assert saved(tmp_path) == {"a: test_fails": "failed", "a: test_skips": "skipped no need"} | {
        "a: test_fails_last": "failed"
    }
    assert "assert 1 == 2" in runner.results.records[2]["output"]


def test_a_step_ends_at_its_limit_and_the_next_one_runs(tmp_path: Path) -> None:
    runner = runner_in(tmp_path, cores=1)
    runner.step("a", 0.2, lambda: runner.run([shell("slow", f"sleep {LONG}"), shell("waiting", "true")]))
    runner.step("b", LONG, lambda: runner.run([shell("next", "true")]))
    late = "unfinished the step's time is used up"
    assert saved(tmp_path) == {"a: slow": late, "a: waiting": late, "b: next": "passed"}
    assert "To finish: run.py --time-factor 2 a\n" in runner.results.summary() and not runner.results.succeeded()


def test_the_run_ends_at_its_budget(tmp_path: Path) -> None:
    runner = runner_in(tmp_path, budget=0.3)
    runner.step("a", LONG, lambda: runner.run([shell("slow", f"sleep {LONG}")]))
    runner.step("b", LONG, lambda: pytest.fail("it had no time"))
    assert list(saved(tmp_path).values()) == ["unfinished the run's time is used up"] * 2


def test_a_result_is_printed_and_saved_while_its_program_still_runs(
    tmp_path: Path, capsys: pytest.CaptureFixture[str]
) -> None:
    script = f"""printf '@kit {{"begin": "one"}}\\n@kit {{"status": "passed"}}\\n@kit {{"beg'; sleep {LONG}"""
    runner = runner_in(tmp_path)
    job = shell("program", script, reports_cases=True)
    thread = threading.Thread(target=runner.step, args=("a", 60, lambda: runner.run([job])))
    thread.start()
    while thread.is_alive() and not saved(tmp_path):
        time.sleep(0.01)
    partial = results.by_step(results.read(tmp_path / results.FILE_NAME))
    runner.interrupt()
    thread.join()
    assert partial["a"].counts() == {"passed": 1, "failed": 0, "skipped": 0, "unfinished": 1}
    assert saved(tmp_path) == {"a: one": "passed", "a: program": "unfinished the run was interrupted"}
    assert "passed     a: one" in capsys.readouterr().out


def test_cases_run_side_by_side_unless_they_must_be_alone(tmp_path: Path) -> None:
    meet = "touch {0}/{1}; until [ -e {0}/{2} ]; do sleep 0.01; done"
    pair = [shell(own, meet.format(tmp_path, own, other), 60) for own, other in ("xy", "yx")]
    exclusive = [shell(name, f"mkdir {tmp_path}/lock && sleep 0.1 && rmdir {tmp_path}/lock") for name in "pqr"]
    runner = runner_in(tmp_path)
    runner.step("a", LONG, lambda: runner.run(pair) + runner.run(exclusive, alone=True))
    assert list(saved(tmp_path).values()) == ["passed"] * 5 and runner.results.succeeded()


def test_a_second_run_adds_to_a_file_that_was_cut_short(tmp_path: Path) -> None:
    first = runner_in(tmp_path)
    first.step("a", LONG, lambda: first.run([shell("case", "false")]))
    first.step("b", LONG, lambda: first.run([shell("case", "true")]))
    with first.results.path.open("a") as file:
        file.write('{"kind": "st')
    second = runner_in(tmp_path)
    second.step("a", LONG, lambda: second.run([shell("case", "true")]))
    second.interrupt()
    second.step("b", LONG, lambda: None)
    records = results.read(first.results.path)
    assert [record["kind"] for record in records].count("run") == 2
    assert [[case["status"] for case in step.cases] for step in results.by_step(records).values()] == [["passed"]] * 2
