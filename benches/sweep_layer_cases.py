"""The cases of sweep.py for the operators of vision, audio, recurrent and quantised models."""

from __future__ import annotations

from sweep_cases import Case

LAYER_CASES: list[Case] = []
