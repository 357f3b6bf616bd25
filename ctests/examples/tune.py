"""Runs examples/tune.c twice: it skips the tile that hangs, and then needs neither compiler nor worker."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

with tempfile.TemporaryDirectory() as folder:
    runs, compiler = Path(folder, "runs"), Path(folder, "counting")
    compiler.write_text('#!/bin/sh\necho >>"$RUNS"\nexec cc "$@"\n')
    compiler.chmod(0o755)
    environment = {**os.environ, "STOKER_CACHE": f"{folder}/cache", "CC": str(compiler), "RUNS": str(runs)}
    first, second = (
        json.loads(subprocess.check_output(sys.argv[1:], env=environment, text=True).splitlines()[-1]) for _ in range(2)
    )
    assert first["tuned"], first
    assert second == {**first, "tuned": False}, second
    assert "time limit" in first["candidates"][2]["skipped"], first
    assert all("nanoseconds" in first["candidates"][place] for place in (0, 1, 3, 4)), first
    assert len(runs.read_text()) == len(first["candidates"])
