"""Adds pytest and ONNX's cases to a built kit, and checks that it fits a rented machine along with the source."""

from __future__ import annotations

import importlib
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
MAX_MIB = 64
# pytest, and what it imports under Python 3.11 and later. All are plain Python.
PYTEST = ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments")


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)


def write_zip(target: Path, members: Mapping[Path, Path]) -> None:
    """`members` gives the file for each name in the archive."""
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, file in members.items():
            archive.write(file, name)


def module_file(name: str) -> Path:
    return Path(str(importlib.import_module(name).__file__))


def licences(package: str) -> dict[Path, Path]:
    """A package's licence files. They go outside .dist-info, which Python would take for an installed package."""
    found = module_file(package).parents[2].glob(f"{package}-*.dist-info/**/LICENSE*")
    return {Path("licences", package, file.name): file for file in found if file.is_file()}


def pytest_files() -> dict[Path, Path]:
    members = {Path("py.py"): module_file("py")}
    for package in PYTEST:
        folder = module_file(package).parent
        members |= {file.relative_to(folder.parent): file for file in files_in(folder)} | licences(package)
    return members


def onnx_files() -> dict[Path, Path]:
    """Only the cases of Stoker's operators. Versions of onnx after 1.22 ship none as files."""
    tests = importlib.import_module("test_onnx_cases")
    files = (file for name in tests.CASES for file in files_in(tests.FOLDER / name))
    return {file.relative_to(tests.FOLDER): file for file in files} | licences("onnx")


def source_files(checkout: Path) -> list[Path]:
    """What git does not ignore, or in an unpacked archive all but what is built."""
    if (checkout / ".git").exists():
        command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        listed = subprocess.check_output(command, cwd=checkout, text=True).split("\0")
        return [checkout / name for name in listed if (checkout / name).is_file()]
    tops = [top for top in checkout.iterdir() if top.name != "target"]
    return [path for top in tops for path in (files_in(top) if top.is_dir() else [top])]


def check_size(kit: Path, checkout: Path, max_mib: float = MAX_MIB) -> None:
    own, source = (
        sum(path.stat().st_size for path in files) / 2**20 for files in (files_in(kit), source_files(checkout))
    )
    sizes = f"{kit} is {own:.1f} MiB and the source {source:.1f} MiB"
    if own + source >= max_mib:
        sys.exit(f"{sizes}, but together they must stay under {max_mib:g} MiB")
    print(f"{sizes}, of {max_mib:g} MiB. Run its run.py on the GPU machine.")


def main() -> None:
    kit = Path(sys.argv[1])
    sys.path.append(str(CHECKOUT / "python/tests"))
    write_zip(kit / "python/pytest.zip", pytest_files())
    write_zip(kit / "data/onnx-cases.zip", onnx_files())
    # It is a debug build, and the largest file of the kit unless it is compressed.
    faults = kit / "faults/libstoker.so.1"
    write_zip(kit / "lib/faults.zip", {Path(faults.name): faults})
    shutil.rmtree(faults.parent)
    check_size(kit, CHECKOUT)


if __name__ == "__main__":
    main()
