"""Has Cargo build the library, and puts it in the wheel with its plug-ins, declarations and notices."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class LibraryHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        cargo = shutil.which("cargo") or shutil.which("cargo", path=Path("~/.cargo/bin").expanduser())
        if not cargo:
            raise RuntimeError("building Stoker needs Rust, and cargo is not on PATH: install it with rustup")
        target = root / os.environ.get("CARGO_TARGET_DIR", "target")
        build = [cargo, "build", "--locked", "--workspace", "--release", "--target-dir", str(target)]
        subprocess.run(build, cwd=root, check=True)
        subprocess.run([sys.executable, "-B", root / "python/declare.py"], check=True)

        built = target / "release"
        subprocess.run(["sh", root / "scripts/notices", built], env={**os.environ, "CARGO": cargo}, check=True)
        destinations = {built / "libstoker.so": "stoker/lib/libstoker.so.1"}
        destinations[built / "THIRD-PARTY-NOTICES"] = "stoker/lib/THIRD-PARTY-NOTICES"
        destinations |= {plugin: f"stoker/lib/stoker/devices/{plugin.name}" for plugin in built.glob("libstoker_*.so")}
        if version == "editable":
            for source, destination in destinations.items():
                (copy := root / "python" / destination).parent.mkdir(parents=True, exist_ok=True)
                copy.unlink(missing_ok=True)
                shutil.copy(source, copy)
        else:
            destinations[root / "python/stoker/_abi.py"] = "stoker/_abi.py"
            build_data["force_include"] = {str(source): destination for source, destination in destinations.items()}
        # ctypes ties the wheel to a processor, but to no version of Python.
        build_data.update(pure_python=False, tag=f"py3-none-{sysconfig.get_platform().replace('-', '_')}")
