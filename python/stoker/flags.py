"""The library's settings. A name is its environment variable's, in any letter case, with or without `STOKER_`."""

from __future__ import annotations

import json
import os
from typing import Any

from . import _abi as abi
from ._calls import call, encode
from ._handle import read_text

__all__ = ["describe", "get", "set"]


def get(name: str) -> str:
    """A flag's value as text. Booleans read `"true"` or `"false"`."""
    return read_text(lambda text, hold: call(abi.flag_get, encode(name), text, None, hold))


def set(name: str, value: object) -> None:
    """Sets a flag, overriding the environment. None undoes that."""
    text = value if value is None or isinstance(value, str | bytes | os.PathLike) else str(value)
    call(abi.flag_set, encode(name), encode(text))


def describe() -> list[dict[str, Any]]:
    """Every flag, with its `name`, `type`, `value`, `source`, `default` and `help`."""
    return list(json.loads(read_text(lambda text, hold: call(abi.flag_list, text, hold))))
