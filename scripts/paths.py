"""The paths of the checkout and of the fetched tools."""

from __future__ import annotations

import os
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
FOLDER = CHECKOUT / "target" / "tools"
MODELS = FOLDER / "models"
WITH_TOOLS = str(CHECKOUT / "scripts" / "with-tools")


def link(name: Path, target: Path) -> None:
    """Makes a relative link, which survives a move of the checkout."""
    name.parent.mkdir(parents=True, exist_ok=True)
    name.unlink(missing_ok=True)
    name.symlink_to(os.path.relpath(target, name.parent))


class MissingToolError(Exception):
    """A tool is absent and cannot be fetched."""
