#!/usr/bin/env python3
"""Tests and times Stoker on this machine's GPU, most important first, and saves each result as it comes."""

from __future__ import annotations

import argparse
import datetime
import faulthandler
import functools
import math
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

import machine
from results import FILE_NAME, Results
from runner import Runner
from steps import KIT, STEPS, Kit

BUDGET_SECONDS = 480
# For killing the last cases, removing their files and printing the summary.
ENDING_SECONDS = 5
# Each job has a CUDA context, and more of them only wait for the driver.
MAX_JOBS = 16
STAND_IN = """\
********************************************************************************
*  THIS IS THE STAND-IN DRIVER, NOT A GPU. NO FIGURE HERE DESCRIBES HARDWARE.  *
********************************************************************************"""


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def parse_arguments() -> argparse.Namespace:
    cores = min(len(os.sched_getaffinity(0)), MAX_JOBS)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", help="the steps to run, in this order; by default all")
    parser.add_argument("--list", action="store_true", help="list the steps and their limits")
    parser.add_argument("--out", type=Path, default=Path(), metavar="FOLDER", help=f"where {FILE_NAME} is appended to")
    parser.add_argument("--budget", type=positive, default=BUDGET_SECONDS, metavar="SECONDS", help="the run's limit")
    parser.add_argument("--time-factor", type=positive, default=1, help="multiplies the limits of steps and cases")
    parser.add_argument("--jobs", type=positive, default=cores, help="how many cases run at once")
    parser.add_argument("--quick", action="store_true", help="a few cases of each step, to try the kit itself")
    options = parser.parse_args()
    if unknown := [name for name in options.steps if name not in STEPS]:
        parser.error(f"there is no step {unknown[0]!r}; the steps are {', '.join(STEPS)}")
    return options


def environment_for(driver: machine.Driver, scratch: Path, quick: bool) -> dict[str, str]:
    """The user's own settings of Stoker are left out, and whatever a case writes goes to the scratch folder."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("STOKER_")}
    for name, folders in (
        ("LD_LIBRARY_PATH", [KIT / "lib"]),
        ("PYTHONPATH", [KIT / "python", KIT / "python/tests", KIT / "python/pytest.zip", KIT / "cases"]),
        ("STOKER_LIBRARY_PATH", machine.library_folders(driver.cuda)),
    ):
        environment[name] = os.pathsep.join(filter(None, [*map(str, folders), environment.get(name)]))
    for name in ("XDG_CACHE_HOME", "TMPDIR", "TRITON_CACHE_DIR"):
        environment[name] = str(scratch)
    environment.update(STOKER_NAMESPACE=scratch.name, PYTHONUNBUFFERED="1", TORCHINDUCTOR_COMPILE_THREADS="1")
    if machine.lacks_bytecode("torch"):
        # Otherwise each job would compile PyTorch's source again.
        environment.update(PYTHONPYCACHEPREFIX=str(scratch / "bytecode"), PYTHONDONTWRITEBYTECODE="")
    else:
        environment.update(PYTHONDONTWRITEBYTECODE="1")
    if driver.is_stand_in:
        # It computes only with PTX, which Stoker loads for a card that is newer than NVRTC.
        environment.update(STANDIN_ARCH="250", STOKER_TEST_STAND_IN="1")
    if quick:
        environment["STOKER_TEST_BATCHES"] = "500"
    return environment


def main() -> int:
    start, options = time.monotonic(), parse_arguments()
    if options.list:
        print(*(f"{name:10} {step.seconds:4g} s  {step.about}" for name, step in STEPS.items()), sep="\n")
        return 0
    faulthandler.dump_traceback_later(machine.PROBE_SECONDS, exit=True)
    driver = machine.open_driver()
    faulthandler.cancel_dump_traceback_later()
    banner = [STAND_IN] if driver.is_stand_in else []
    with tempfile.TemporaryDirectory(prefix="stoker-kit-", ignore_cleanup_errors=True) as scratch:
        environment = environment_for(driver, Path(scratch), options.quick)
        libraries = machine.find_libraries(KIT / "bin/stoker", environment, driver.cuda)
        description = machine.describe(driver) | libraries
        description.update(
            profile=(KIT / "profile").read_text().strip(), quick=options.quick, date=str(datetime.date.today())
        )
        print(*banner, *(f"{name}: {value}" for name, value in description.items()), sep="\n", flush=True)
        try:
            results = Results(options.out, description)
        except OSError as error:
            sys.exit(f"the results cannot be saved: {error}")
        deadline, cores = start + options.budget - ENDING_SECONDS, math.ceil(options.jobs)
        runner = Runner(results, environment, cores=cores, deadline=deadline, time_factor=options.time_factor)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: runner.interrupt())
        kit = Kit(runner, driver, bool(libraries["nvrtc"]), Path(scratch), options.quick)
        for name in dict.fromkeys(options.steps or STEPS):
            runner.step(name, STEPS[name].seconds, functools.partial(STEPS[name].work, kit))
        print(f"\n== summary: {', '.join(driver.gpus)}", results.summary(), *banner, sep="\n", flush=True)
    return 0 if results.succeeded() else 1


if __name__ == "__main__":
    sys.exit(main())
