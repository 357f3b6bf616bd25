"""The built kit, on the stand-in driver."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import machine
import pack
import results
import run
import table
from steps import STEPS

TARGET = pack.CHECKOUT / "target"
KIT = TARGET / "gpu-kit"


def command_in(folder: Path, *arguments: str) -> list[str | Path]:
    # The limits suit a card, and not a busy machine that imitates one.
    return [
        sys.executable,
        KIT / "run.py",
        "--quick",
        "--time-factor=10",
        "--budget=3000",
        f"--out={folder}",
        *arguments,
    ]


def environment_in(folder: Path, **settings: str) -> dict[str, str]:
    """NVRTC and cuBLAS lie as PyTorch's wheels for CUDA 13 put them, and pytest can come only from the kit."""
    wheels = folder / "site/nvidia/cu13/lib"
    wheels.mkdir(parents=True)
    for library in [*TARGET.glob("tools/cuda-nvrtc/lib*"), *TARGET.glob("standin/cublas/lib*")]:
        (wheels / library.name).symlink_to(library)
    (folder / "site/pytest.py").write_text("raise ImportError('this machine has no pytest')")
    path = os.pathsep.join([str(Path(__file__).parent), os.environ["PATH"]])
    reach = {"LD_LIBRARY_PATH": str(TARGET / "standin"), "PYTHONPATH": str(folder / "site"), "PATH": path}
    return {**os.environ, **reach, **settings}


def run_kit(folder: Path, *arguments: str, **settings: str) -> tuple[str, list[results.Record]]:
    command, environment = command_in(folder, *arguments), environment_in(folder, **settings)
    outcome = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    return outcome.stdout, results.read(folder / results.FILE_NAME)


def test_every_step_passes_and_no_figure_is_shown_as_a_gpus(tmp_path: Path) -> None:
    printed, records = run_kit(tmp_path)
    steps = results.by_step(records)
    assert list(steps) == list(STEPS) and list(STEPS)[:3] == ["queue", "upload", "loader"]
    assert [name for name, step in steps.items() if not step.counts()["passed"]] == []
    assert [record for record in records if record.get("whole")] == []
    assert all(records[0][name].startswith(f"{tmp_path}/site/nvidia/cu13/lib/") for name in ("nvrtc", "cublas"))
    figures = {record["case"]: record["figure"] for record in records if "figure" in record}
    peers = {name: sum(each["part"] == "peer" for each in figure["entrants"]) for name, figure in figures.items()}
    assert peers == {"upload/1MiB": 1, "training/96KiB": 2, "overlap/1MiB": 2, "pageable/1MiB": 2} | {
        "step/64-32-10, batch 32": 2
    }
    assert (figures["upload/1MiB"]["goal"], figures["training/96KiB"]["goal"]) == (0.95, 2)
    assert "NOT A GPU" in printed and "GB/s" not in printed and "times the speed" not in printed
    with pytest.raises(ValueError, match="stand-in"):
        table.section(records)
    # The table reads whatever the kit writes.
    relabelled = [record | {"stand_in": False, "quick": False, "profile": "release"} for record in records]
    assert all(f"| `{name}` |" in table.section(relabelled) for name in [*STEPS, *figures])


def test_steps_are_listed_and_an_unknown_one_is_refused(tmp_path: Path) -> None:
    listed = subprocess.check_output(command_in(tmp_path, "--list"), text=True)
    assert [line.split()[0] for line in listed.splitlines()] == list(STEPS)
    refused = subprocess.run(command_in(tmp_path, "queue", "lodaer"), capture_output=True, text=True)
    assert refused.returncode == 2 and "no step 'lodaer'" in refused.stderr and not list(tmp_path.iterdir())


@pytest.mark.parametrize("sanitizer", ["refused", "blind"])
def test_chosen_steps_say_what_the_machine_lacks(tmp_path: Path, sanitizer: str) -> None:
    printed, records = run_kit(tmp_path, "sanitizer", "onnx", SANITIZER_IS=sanitizer, STANDIN_DRIVER_VERSION="13000")
    summary = printed.partition("== summary")[2]
    assert list(results.by_step(records)) == ["sanitizer", "onnx"] and records[0]["nvrtc"] is None
    assert "compute-sanitizer does not work on this machine" in summary and "stoker check" not in printed
    assert "no NVRTC of CUDA 13.0 or earlier" in summary and "'nvidia-cuda-nvrtc<13.1'" in summary


def test_a_run_that_is_told_to_end_saves_what_it_has(tmp_path: Path) -> None:
    # With the stand-in paused, no copy ever ends.
    command, environment = command_in(tmp_path, "upload", "device"), environment_in(tmp_path, STANDIN_PAUSED="1")
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as kit:
        assert kit.stdout and "== upload\n" in kit.stdout
        kit.send_signal(signal.SIGTERM)
        assert "To finish: run.py --time-factor 2 upload device" in kit.stdout.read()
    steps = results.by_step(results.read(tmp_path / results.FILE_NAME))
    assert kit.returncode == 1 and [step.counts()["unfinished"] for step in steps.values()] == [1, 1]


def test_a_toolkits_nvrtc_is_used_if_the_wheels_is_too_new(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    wheel, toolkit = tmp_path / "site/nvidia/cu13/lib", tmp_path / "toolkit/lib64"
    for folder, version in ((wheel, "13.10"), (toolkit, "13.2.88")):
        folder.mkdir(parents=True)
        for name in ("libnvrtc.so.13", f"libnvrtc-builtins.so.{version}"):
            (folder / name).touch()
    monkeypatch.setattr(sys, "path", [str(tmp_path / "site")])
    monkeypatch.setenv("CUDA_HOME", str(toolkit.parent))
    for driver, expected in (((13, 10), [wheel, toolkit]), ((13, 2), [toolkit]), ((13, 0), [])):
        assert [folder for folder in machine.library_folders(driver) if tmp_path in folder.parents] == expected


def test_a_pytorch_without_bytecode_is_compiled_once_into_the_scratch_folder(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    package, scratch = tmp_path / "site/torch", tmp_path / "scratch"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    monkeypatch.syspath_prepend(package.parent)
    environment = run.environment_for(machine.Driver((13, 0), [], is_stand_in=False), scratch, quick=False)
    subprocess.check_call([sys.executable, "-S", "-c", "import torch"], env=environment, cwd=package.parent)
    assert list(scratch.glob("**/torch/__init__.*.pyc")) and not list(package.glob("**/*.pyc"))


def test_the_build_fails_if_the_kit_and_the_source_are_too_large_together(tmp_path: Path) -> None:
    for name in ("target/gpu-kit/library", "target/other", "src/code"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(bytes(1 << 20))
    pack.check_size(tmp_path / "target/gpu-kit", tmp_path, 2.5)
    with pytest.raises(SystemExit, match=r"together they must stay under 1\.5 MiB"):
        pack.check_size(tmp_path / "target/gpu-kit", tmp_path, 1.5)
