"""example.py SOURCE COMMAND...: runs an example in an empty folder, and compares its output with its last comment.

There, `…` stands for any text within a line, and one space for several.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

source, command = Path(sys.argv[1]), sys.argv[2:]
_, said, promised = source.read_text().rpartition(" Output:")
promised = re.sub(r"(?m)^(//|#)", "", promised)
assert said and promised.strip(), f"{source} does not say what it prints"


def tidy(text):
    return "\n".join(" ".join(line.split()) for line in text.strip().splitlines())


with tempfile.TemporaryDirectory() as folder:
    Path(folder, "examples").symlink_to(source.parents[2] / "examples")
    environment = {**os.environ, "XDG_CACHE_HOME": folder, "STOKER_NAMESPACE": Path(folder).name}
    printed = subprocess.check_output(command, cwd=folder, env=environment, text=True)
if not re.fullmatch(".*".join(map(re.escape, tidy(promised).split("…"))), tidy(printed)):
    sys.exit(f"{source} promises:\n{tidy(promised)}\nbut printed:\n{printed}")
