"""torchvision's tensors arrive as they do from PyTorch's loader."""

from __future__ import annotations

from typing import Any

import pytest
import torch
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader
from torchvision import tv_tensors

import stoker


def sample(size: int) -> Any:
    image = tv_tensors.Image(torch.arange(3 * size * size).view(size, size, 3).permute(2, 0, 1))
    boxes = tv_tensors.BoundingBoxes([[1, 2, 3, size]], format="XYWH", canvas_size=(size, size))
    return image, {"boxes": boxes, "masks": tv_tensors.Mask(image[:1] % 2), "labels": torch.tensor([size])}


def described(loader: Any) -> list[Any]:
    return [(type(each), vars(each), each.stride(), each.tolist()) for each in tree_leaves(list(loader))]


@pytest.mark.parametrize("worker_method", ["process", "thread"])
def test_detection_batches(worker_method: Any) -> None:
    dataset = [sample(size) for size in (9, 40, 30, 50)]
    arguments: Any = {"batch_size": 2, "num_workers": 1, "collate_fn": lambda batch: tuple(zip(*batch, strict=True))}
    ours = stoker.Loader(dataset, worker_method=worker_method, **arguments)
    assert described(ours) == described(DataLoader(dataset, **arguments))


@pytest.mark.parametrize("return_type", ["Tensor", "TVTensor"])
@pytest.mark.parametrize("num_workers", [0, 1])
def test_stacked_images(return_type: str, num_workers: int) -> None:
    dataset = [sample(30)[0]] * 3
    with tv_tensors.set_return_type(return_type):
        ours, theirs = (described(kind(dataset, 2, num_workers=num_workers)) for kind in (stoker.Loader, DataLoader))
    assert ours == theirs
