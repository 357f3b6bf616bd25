"""The kit's steps, most important first."""

from __future__ import annotations

import dataclasses
import importlib.util
import os
import subprocess
import sys
import zipfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import machine
from results import PASSED
from runner import Job, Runner

KIT = Path(__file__).resolve().parent
# The programs in tests/ whose names start with none of these are the step `device`.
QUEUE_TESTS, KERNEL_TESTS = ("cuda_queue",), ("cuda_accelerator", "cuda_compile", "cuda_kernel")
ONNX_TESTS = "test_onnx_cases.py"
# With --quick, each program runs only its first case, and these none, since each of theirs is long.
NOT_QUICK = ("cuda_accelerator_programs",)
# Each compute-sanitizer takes one of ten ports to reach its program.
MAX_SANITIZERS = 8
# The limit of a job that has PyTorch to import, perhaps from a cold disk.
TORCH_SECONDS = 60


def with_settings(jobs: Iterable[Job], settings: dict[str, str]) -> list[Job]:
    return [dataclasses.replace(job, settings={**job.settings, **settings}) for job in jobs]


class Kit:
    """Each public method is a step."""

    def __init__(self, runner: Runner, driver: machine.Driver, has_nvrtc: bool, scratch: Path, quick: bool) -> None:
        self._runner, self._driver, self._has_nvrtc = runner, driver, has_nvrtc
        self._scratch, self._quick = scratch, quick

    def _has(self, *needs: str) -> bool:
        """Each need is `nvrtc` or a Python package. The step is recorded as skipped if one is missing."""
        for need in needs:
            if need == "nvrtc" and not self._has_nvrtc:
                self._runner.skip("every case", machine.nvrtc_remedy(self._driver.cuda))
                return False
            if need != "nvrtc" and not importlib.util.find_spec(need):
                self._runner.skip("every case", f"this Python lacks {need}")
                return False
        return True

    def _unpacked(self, archive: str) -> Path:
        folder = self._scratch / Path(archive).stem
        if not folder.exists():
            with zipfile.ZipFile(KIT / archive) as opened:
                opened.extractall(folder)
        return folder

    def _with_faults(self, faults: str = "") -> dict[str, str]:
        path = os.pathsep.join([str(self._unpacked("lib/faults.zip")), self._runner.environment["LD_LIBRARY_PATH"]])
        return {"LD_LIBRARY_PATH": path} | ({"STOKER_FAULT": faults} if faults else {})

    def _c_cases(self, programs: Iterable[Path], seconds: float = 30) -> list[Job]:
        jobs = []
        for program in sorted(programs):
            # A case blocks one stream, which on a GPU would also block any other stream on the same hardware queue.
            settings = {"CUDA_DEVICE_MAX_CONNECTIONS": "32", "STANDIN_BLOCKING": "1"}
            # These cases choose for themselves when the stand-in is to run PTX.
            settings["STANDIN_ARCH"] = "80"
            settings |= self._with_faults() if "faults" in program.name else {}
            listed = subprocess.check_output(
                [program, "--list"], env=self._runner.environment, text=True, timeout=machine.PROBE_SECONDS
            )
            for case in listed.split()[: int(program.name not in NOT_QUICK) if self._quick else None]:
                jobs.append(Job(f"{program.name} {case}", [program, case], seconds, settings))
        return jobs

    def _pytest(self, file: str, *options: str, shards: int = 1, seconds: float = 30) -> list[Job]:
        shards = 1 if self._quick else max(1, shards)
        command = [sys.executable, "-m", "pytest", "-p", "reporting", "-p", "no:cacheprovider", "-c", os.devnull]
        command += ["-q", "-s", "-x", "--tb=short", f"--rootdir={KIT}", str(KIT / file), *options]
        settings = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return [
            Job(
                f"{' '.join([file, *options])}, part {shard + 1}",
                [*command, f"--shard={shard}/{shards}"],
                seconds,
                settings,
                True,
            )
            for shard in range(shards)
        ]

    def _operator_tests(self, file: str, *options: str, shards: int) -> list[Job]:
        settings = {"STOKER_EAGER_STRICT": "true"}
        if file == ONNX_TESTS:
            settings["STOKER_TEST_ONNX_CASES"] = str(self._unpacked("data/onnx-cases.zip"))
        options = (*options, "--device=gpu0", *(["--max-cases=4"] if self._quick else []))
        return with_settings(self._pytest(f"python/tests/{file}", *options, shards=shards), settings)

    def _timed(self, name: str, *command: str | Path, seconds: float) -> None:
        arguments = [*command, *(["--quick"] if self._quick else [])]
        self._runner.run([Job(name, arguments, seconds, reports_cases=True)], alone=True)

    def _timed_beside_pytorch(self, program: str, *arguments: str) -> None:
        peer = KIT / "cases/torch_peer.py"
        self._timed(program, sys.executable, peer, KIT / "bin" / program, *arguments, seconds=TORCH_SECONDS)

    def _conformance(self) -> Job:
        skip = [] if self._has_nvrtc else ["--skip", "a_kernel_computes"]
        return Job("stoker check", [KIT / "bin/stoker", "check", "gpu0", *skip], expect=" 0 failed")

    def _feed(self) -> Job:
        return Job("feed", [KIT / "bin/feed", KIT / "data/digits", "gpu0"], expect="accuracy: 306/360")

    def queue(self) -> None:
        race = [KIT / "tests/cuda_queue_race"]
        programs = [path for path in KIT.glob("tests/cuda_*") if path.name.startswith(QUEUE_TESTS)]
        first = [*self._c_cases(race), self._feed()]
        for wait in ("wait_copied", "wait_consumed"):
            name, settings = f"without {wait}, the race finds a mismatch", self._with_faults(f"queue.{wait}:skip")
            first.append(Job(name, race, settings=settings, expect="mismatch in", succeeds=False))
        # These depend on the card's own timing, which many other processes would disturb.
        self._runner.run(first)
        self._runner.run(self._c_cases(set(programs) - set(race)))

    def upload(self) -> None:
        self._timed("upload", KIT / "bin/upload", "upload/", seconds=20)

    def loader(self) -> None:
        if self._has("torch"):
            compiled = self._pytest("cases/test_loader_cuda.py", "-k", "compile", seconds=90)
            shards = self._runner.cores // 3
            others = self._pytest(
                "cases/test_loader_cuda.py", "-k", "not compile", shards=shards, seconds=TORCH_SECONDS
            )
            self._runner.run(others + compiled)

    def training(self) -> None:
        if self._has("torch"):
            self._timed("training", sys.executable, KIT / "cases/training.py", seconds=TORCH_SECONDS)

    def dlpack(self) -> None:
        if self._has("torch"):
            options = [] if self._has_nvrtc else ["-k", "not channel"]
            self._runner.run(self._pytest("cases/test_dlpack_cuda.py", *options, seconds=TORCH_SECONDS))

    def device(self) -> None:
        programs = [path for path in KIT.glob("tests/cuda_*") if not path.name.startswith(QUEUE_TESTS + KERNEL_TESTS)]
        self._runner.run([self._conformance(), *self._c_cases(programs)])

    def kernels(self) -> None:
        if self._has("nvrtc"):
            # The stand-in would take many minutes to interpret the example's kernels.
            device = "cpu0" if self._driver.is_stand_in else "gpu0"
            command, accuracy = [KIT / "bin/train", KIT / "data/digits"], r"test accuracy: (0\.9|1\.0)"
            train = Job(f"train on {device}", [*command, device], 45, {"STOKER_EAGER_STRICT": "true"}, expect=accuracy)
            programs = [path for path in KIT.glob("tests/cuda_*") if path.name.startswith(KERNEL_TESTS)]
            self._runner.run([train, *self._c_cases(programs, 45)])

    def onnx(self) -> None:
        if self._has("nvrtc", "numpy", "onnx"):
            self._runner.run(self._operator_tests(ONNX_TESTS, shards=self._runner.cores))

    def gradients(self) -> None:
        if self._has("nvrtc", "numpy"):
            self._runner.run(self._operator_tests("test_gradients.py", shards=self._runner.cores))

    def sanitizer(self) -> None:
        if not (sanitizer := machine.find_sanitizer()):
            self._runner.skip("every case", "compute-sanitizer is neither on PATH nor in a CUDA toolkit")
            return
        # Stoker makes some calls only to see whether they fail.
        prefix = [sanitizer, "--tool", "memcheck", "--report-api-errors", "no", "--error-exitcode", "99"]
        probe, unusable = [*prefix, str(KIT / "bin/write_at")], "compute-sanitizer does not work on this machine"
        in_bounds = Job("a write in bounds passes", [*probe, "inside"], 20, skip_on_failure=unusable)
        out_of_bounds = Job("a write out of bounds is found", [*probe, "outside"], 20, skip_on_failure=unusable)
        for job in (in_bounds, dataclasses.replace(out_of_bounds, expect="Invalid __global__ write", succeeds=False)):
            if self._runner.run([job])[0]["status"] != PASSED:
                return
        jobs = [self._conformance(), self._feed()]
        if self._has_nvrtc and importlib.util.find_spec("onnx"):
            shards = min(self._runner.cores, MAX_SANITIZERS - len(jobs))
            # Each buffer of the pool gets an allocation of its own, so that the sanitizer knows its bounds.
            exact = self._with_faults("pool.share:skip")
            jobs += with_settings(self._operator_tests(ONNX_TESTS, "-k", "direct", shards=shards), exact)
        self._runner.run([dataclasses.replace(job, command=[*prefix, *job.command]) for job in jobs])

    def overlap(self) -> None:
        self._timed_beside_pytorch("upload", "overlap/|pageable/")

    def step(self) -> None:
        if self._has("nvrtc"):
            self._timed_beside_pytorch("step")


@dataclass(frozen=True)
class Step:
    work: Callable[[Kit], None]
    seconds: float
    about: str


STEPS = {
    step.work.__name__: step
    for step in (
        Step(Kit.queue, 75, "the queue delivers the right bytes"),
        Step(Kit.upload, 45, "timed: the queue's uploads, beside a bare cuMemcpyHtoDAsync loop"),
        Step(Kit.loader, 100, "the loader's CUDA tensors: side streams, graph capture, killed workers"),
        Step(Kit.training, 80, "timed: a training loop fed by the loader, beside DataLoader"),
        Step(Kit.dlpack, 65, "DLPack to and from PyTorch"),
        Step(Kit.device, 60, "streams, memory, copies, graph capture, the profiler and `stoker check`"),
        Step(Kit.kernels, 75, "compiled kernels, the interpreter and the training example"),
        Step(Kit.onnx, 60, "ONNX's cases for each operator"),
        Step(Kit.gradients, 75, "gradients against finite differences"),
        Step(Kit.sanitizer, 60, "`stoker check`, the queue and ONNX's cases under compute-sanitizer"),
        Step(Kit.overlap, 80, "timed: uploads behind kernels, and from pageable memory"),
        Step(Kit.step, 70, "timed: the interpreter's step of gradient descent, beside PyTorch"),
    )
}
