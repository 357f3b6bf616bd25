"""Has Cargo build the library and the extension module, and puts them in the wheel with what they need."""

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
        build = [cargo, "build", "--locked", "--target-dir", str(target)]
        subprocess.run([*build, "--release"], cwd=root, check=True)
        # A free-threaded interpreter has no stable ABI, so there the module is built for that one version.
        is_free_threaded = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
        interpreter = {"PYO3_PYTHON": sys.executable} if is_free_threaded else {"PYO3_NO_PYTHON": "1"}
        subprocess.run(
            [*build, "--package", "stoker-python", "--profile", "extension"],
            cwd=root,
            env={**os.environ, **interpreter, "PYO3_BUILD_EXTENSION_MODULE": "1"},
            check=True,
        )
        subprocess.run([sys.executable, "-B", root / "python/declare.py"], check=True)

        built, extension = target / "release", target / "extension"
        notices = ["sh", str(root / "scripts/notices"), str(extension), "--workspace"]
        subprocess.run(notices, env={**os.environ, "CARGO": cargo}, check=True)
        suffix = sysconfig.get_config_var("EXT_SUFFIX") if is_free_threaded else ".abi3.so"
        destinations = {
            built / "libstoker.so": "stoker/lib/libstoker.so.1",
            extension / "lib_native.so": f"stoker/_native{suffix}",
            extension / "THIRD-PARTY-NOTICES": "stoker/lib/THIRD-PARTY-NOTICES",
        }
        destinations |= {plugin: f"stoker/lib/stoker/devices/{plugin.name}" for plugin in built.glob("libstoker_*.so")}
        if version == "editable":
            for source, destination in destinations.items():
                (copy := root / "python" / destination).parent.mkdir(parents=True, exist_ok=True)
                copy.unlink(missing_ok=True)
                shutil.copy(source, copy)
        else:
            destinations[root / "python/stoker/_abi.py"] = "stoker/_abi.py"
            build_data["force_include"] = {str(source): destination for source, destination in destinations.items()}
        python = f"cp{sys.version_info.major}{sys.version_info.minor}"
        abi = f"{python}-{python}{sys.abiflags}" if is_free_threaded else "cp310-abi3"
        build_data.update(pure_python=False, tag=f"{abi}-{sysconfig.get_platform().replace('-', '_')}")
