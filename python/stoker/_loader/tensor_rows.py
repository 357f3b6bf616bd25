"""A batch of a `TensorDataset`, whose rows can be gathered without making a tensor of each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._arrays import NumpyArray


def is_tensor_dataset(torch: Any, dataset: Any) -> bool:
    """Whether it is PyTorch's own `TensorDataset`, or a `Subset` of one. A subclass may change the samples."""
    kind, data = type(dataset), torch.utils.data
    if kind not in (data.TensorDataset, data.Subset) or "__getitems__" in vars(dataset):
        return False
    is_unpatched = kind.__getitem__.__module__ == kind.__module__
    return is_unpatched and (kind is data.TensorDataset or is_tensor_dataset(torch, dataset.dataset))


class TensorRows(NamedTuple):
    """Stands for a batch's samples, which have not been read."""

    dataset: Any
    indices: Sequence[Any]

    @classmethod
    def of(cls, torch: Any, dataset: Any, indices: Sequence[Any]) -> TensorRows:
        while isinstance(dataset, torch.utils.data.Subset):
            dataset, indices = dataset.dataset, [dataset.indices[index] for index in indices]
        return cls(dataset, list(indices))

    def samples(self) -> list[Any]:
        return [self.dataset[index] for index in self.indices]

    def numbers(self) -> NumpyArray | None:
        """The indices, or None unless each is an integer within every tensor."""
        if set(map(type, self.indices)) != {int} or not all(tensor.ndim for tensor in self.dataset.tensors):
            return None
        length = min(map(len, self.dataset.tensors), default=0)
        return np.array(self.indices, np.intp) if min(self.indices) >= -length and max(self.indices) < length else None
