"""The part of `applications.APPLICATIONS` for the operators of vision, audio, recurrent and quantised models."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def applications(of: Callable[..., Any], x: Callable[..., Any], positive: Callable[..., Any]) -> list[Any]:
    """`of` makes an application. `x` and `positive` make random `float64` arrays from their extents."""
    return []
