"""Debian's and Ubuntu's packages: installed by root, or unpacked under target/tools by anyone."""

from __future__ import annotations

import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from paths import FOLDER, MissingToolError, link

ROOT = FOLDER / "root"


def apt(*arguments: str) -> None:
    command = ["apt-get", "-qq", "--yes", "--no-install-recommends", "-oDPkg::Lock::Timeout=300", *arguments]
    environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    subprocess.run(command, check=True, env=environment, stdout=subprocess.DEVNULL)


@functools.cache
def update(*options: str) -> None:
    try:
        apt(*options, "update")
    except subprocess.CalledProcessError:
        # One broken source need not hold what we want; the download says so if it does.
        print("some package lists could not be fetched", flush=True)


def can_install() -> bool:
    return os.geteuid() == 0 and shutil.which("apt-get") is not None


def install(packages: list[str]) -> None:
    print(f"installing {' '.join(packages)} with apt-get", flush=True)
    update()
    apt("install", "--no-remove", *packages)


@functools.cache
def private_state() -> tempfile.TemporaryDirectory[str]:
    """Package lists and downloads of our own, as the system's belong to root. They last for this process."""
    state = tempfile.TemporaryDirectory(prefix="stoker-apt-")
    for folder in ("lists/partial", "archives/partial"):
        Path(state.name, folder).mkdir(parents=True)
    # Root's apt downloads as another user.
    Path(state.name).chmod(0o755)
    return state


def unpack(packages: list[str]) -> None:
    """Unpacks the packages under ROOT, with those of their dependencies that are not installed."""
    if not shutil.which("apt-get"):
        raise MissingToolError(f"there is no apt-get to fetch Debian's {' '.join(packages)} with")
    print(f"unpacking {' '.join(packages)} under {ROOT}", flush=True)
    state = private_state().name
    options = (f"-oDir::State::Lists={state}/lists", f"-oDir::Cache={state}", "-oDebug::NoLocking=true")
    update(*options)
    apt(*options, "install", "--download-only", "--reinstall", *packages)
    for archive in Path(state, "archives").glob("*.deb"):
        subprocess.run(["dpkg", "--extract", archive, ROOT], check=True)
        archive.unlink()
    complete_compiler()
    fix_links()


def complete_compiler() -> None:
    """An unpacked g++ looks beside itself for the parts that it shares with the installed gcc."""
    for ours in ROOT.glob("usr/lib*/gcc/*/*"):
        # File by file: a later package may add to any of the folders.
        for part in Path("/", ours.relative_to(ROOT)).rglob("*"):
            beside = ROOT / part.relative_to("/")
            if part.is_file() and not os.path.lexists(beside):
                beside.parent.mkdir(parents=True, exist_ok=True)
                beside.symlink_to(part)
    # The package's installation script would have made this name.
    if (ROOT / "usr/bin/g++").exists():
        link(FOLDER / "bin/c++", ROOT / "usr/bin/g++")


def fix_links() -> None:
    """Points each broken link at its target, which is either unpacked or installed."""
    for path in ROOT.rglob("*"):
        if path.is_symlink() and not path.exists():
            meant = Path(os.path.normpath(Path("/", path.parent.relative_to(ROOT), path.readlink())))
            unpacked = ROOT / meant.relative_to("/")
            if unpacked.exists():
                link(path, unpacked)
            elif meant.exists():
                path.unlink()
                path.symlink_to(meant)
