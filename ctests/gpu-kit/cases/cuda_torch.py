"""PyTorch, with a stand-in for its CUDA calls if the driver is the stand-in."""

from __future__ import annotations

import gc
import importlib
import os

import torch

__all__ = ["ON_STAND_IN", "keep_busy", "torch"]

ON_STAND_IN = "STOKER_TEST_STAND_IN" in os.environ
if ON_STAND_IN:
    importlib.import_module("torch_cuda_standin").install()
if not torch.cuda.is_available():
    raise ImportError(f"PyTorch {torch.__version__} cannot use this machine's GPU")
# The cases collect garbage before they fork, which is then quick.
gc.freeze()


def keep_busy(milliseconds: float) -> None:
    """Delays the current stream's later work. A GPU spins for a number of cycles, at 1 to 2 GHz."""
    torch.cuda._sleep(int(milliseconds * 1e6))
