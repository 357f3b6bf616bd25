"""Random numbers, drawn from the same generators and in the same order as PyTorch's loader draws them."""

from __future__ import annotations

import copy
import random
from typing import Any

import numpy as np


class RandomState:
    """Wraps a `torch.Generator` or a `numpy.random.Generator`. None means the framework's global generator."""

    def __init__(self, torch: Any, generator: Any, *, is_global: bool = False) -> None:
        self._is_global = is_global or generator is None
        self._torch = None if isinstance(generator, np.random.Generator) else torch
        self._generator: Any = generator or (torch.default_generator if torch else None)

    def seed(self) -> int:
        if self._torch:
            return int(self._torch.empty((), dtype=self._torch.int64).random_(generator=self._generator))
        return int.from_bytes((self._generator or np.random).bytes(8), "little") >> 1

    def permutation(self, count: int) -> list[int]:
        generator, torch = self._generator, self._torch
        if self._is_global:
            generator = torch.Generator().manual_seed(self.seed()) if torch else np.random.default_rng(self.seed())
        return list((torch.randperm(count, generator=generator) if torch else generator.permutation(count)).tolist())

    def clone(self) -> RandomState:
        """An independent copy, which draws the numbers that this one would draw next."""
        if self._torch:
            generator = self._torch.Generator().set_state(self._generator.get_state())
        elif self._generator is None:
            generator = np.random.RandomState()
            generator.set_state(np.random.get_state())
        else:
            generator = copy.deepcopy(self._generator)
        return RandomState(self._torch, generator, is_global=self._is_global)


def seed_worker(torch: Any, base_seed: int, number: int) -> None:
    random.seed(base_seed + number)
    np.random.seed(np.random.SeedSequence([number, base_seed & 0xFFFFFFFF, base_seed >> 32, 0]).generate_state(4))
    if torch:
        torch.manual_seed(base_seed + number)
