"""How batches cross from worker processes, and what a worker costs its parent."""

from __future__ import annotations

import collections
import gc
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from torch.utils import data

import programs
import stoker
from samples import LARGE, FunctionDataset, stamped
from stoker import _native


class Tagged(torch.Tensor):  # type: ignore[misc]
    tag: Any


class Restored(Tagged):
    def __setstate__(self, state: Any) -> None:
        self.tag = "restored", state


def tagged(kind: Any, tensor: Any, tag: Any) -> Any:
    made = tensor.as_subclass(kind)
    made.tag = tag
    return made


def first_batches(make: Any) -> list[Any]:
    """Ours, and PyTorch's."""
    loaders = (kind([0], num_workers=1, collate_fn=lambda _: make()) for kind in (stoker.Loader, data.DataLoader))
    return [next(iter(loader)) for loader in loaders]


def describe(tensor: Any) -> Any:
    facts = type(tensor), tensor.dtype, tensor.stride(), tensor.requires_grad, tensor.is_leaf
    return facts, repr(vars(tensor)), tensor.tolist()


def test_subclasses_and_parameters_travel_in_the_slot() -> None:
    def make() -> Any:
        values = torch.arange(4.0 * LARGE).view(1, 4, 2, -1)
        twice = tagged(Tagged, values.contiguous(memory_format=torch.channels_last), {"size": torch.ones(2)})
        return [
            twice,
            twice,
            tagged(Restored, values.bfloat16(), 3),
            tagged(Tagged, values.clone(), None).requires_grad_(),
            values.clone().requires_grad_(),
            torch.nn.Parameter(values.clone()),
            torch.nn.Parameter(values.clone(), requires_grad=False),
        ]

    ours, theirs = first_batches(make)
    assert list(map(describe, ours)) == list(map(describe, theirs))
    assert ours[0] is ours[1]
    # An unpickled tensor would own its memory.
    assert not any(tensor.untyped_storage().resizable() for tensor in ours)


def test_slices_and_grey_images_keep_their_strides() -> None:
    def make() -> Any:
        grey = torch.ones(2, 1, 3, 3).to(memory_format=torch.channels_last)
        return grey, *(torch.arange(60).view(6, 10)[part] for part in ((..., slice(0, 9, 2)), (..., 3)))

    ours, theirs = first_batches(make)
    assert list(map(describe, ours)) == list(map(describe, theirs))


@pytest.mark.parametrize("num_workers", [0, 1])
def test_stacked_clips_have_pytorchs_strides(num_workers: int) -> None:
    clip = np.arange(120).reshape(2, 4, 5, 3).transpose(0, 3, 1, 2)
    dataset = [(clip, torch.from_numpy(clip))] * 2
    [ours], [theirs] = (kind(dataset, 2, num_workers=num_workers) for kind in (stoker.Loader, data.DataLoader))
    assert list(map(describe, ours)) == list(map(describe, theirs))


def test_a_thin_slice_of_a_large_tensor_loses_only_its_gaps() -> None:
    ours, theirs = first_batches(lambda: torch.arange(600_000).view(3, -1)[:, :2].t().expand(50, 2, 3))
    assert ours.equal(theirs) and ours.stride() == (0, 1, 2)


def test_an_empty_tensor_has_the_usual_strides_and_can_grow() -> None:
    batches = first_batches(lambda: torch.ones(0, 4))
    assert [(batch.stride(), batch.resize_(5).shape) for batch in batches] == [((4, 1), (5,))] * 2


def test_small_tensors_are_stacked_without_pytorch_only_if_a_copy_of_their_memory_is_right() -> None:
    square, out = torch.arange(4.0).view(2, 2), np.empty((2, 2, 2), np.float32)
    small = _native.small_tensors([square, torch.arange(9.0)[5:].view(2, 2)])
    small.write(out)
    assert small.shape == (2, 2, 2) and out.flatten().tolist() == [0, 1, 2, 3, 5, 6, 7, 8]
    assert _native.small_tensors([square[0, 0], square[0, 1]]).shape == (2,)
    others = square.t(), square._neg_view(), square.view(4), square.int(), square.to("meta"), square.to_sparse()
    for other in (*others, square.clone().requires_grad_(), out[0]):
        assert _native.small_tensors([square, other]) is None
    square.resize_(1)
    with pytest.raises(RuntimeError, match="changed its shape"):
        small.write(out)


def test_samples_whose_memory_differs_from_their_values() -> None:
    square = torch.arange(4.0).view(2, 2)
    dataset = [(square, square, square * 1j), (square.t(), square._neg_view(), (square * 1j).conj())]
    [ours], [theirs] = stoker.Loader(dataset, 2, num_workers=1), data.DataLoader(dataset, 2)
    assert list(map(describe, ours)) == list(map(describe, theirs))


class Negated(data.TensorDataset):
    def __getitem__(self, index: int) -> Any:
        return [-each for each in super().__getitem__(index)]


ROWS = torch.arange(24.0).view(6, 2, 2)


@pytest.mark.parametrize("num_workers", [0, 1])
@pytest.mark.parametrize(
    "dataset",
    [
        data.TensorDataset(ROWS, ROWS[:, 0, 0].long(), ROWS.bfloat16(), ROWS > 3, torch.arange(9)[3:]),
        data.TensorDataset(ROWS.mT, ROWS[..., :0]),
        data.TensorDataset((ROWS * 1j).conj().resolve_conj(), ROWS._neg_view()),
        data.Subset(data.Subset(data.TensorDataset(ROWS), [5, 4, 1, 0, 0, 2]), range(5, -1, -1)),
        data.Subset(data.TensorDataset(ROWS), torch.arange(6)),
        data.Subset(Negated(ROWS), range(6)),
    ],
)
def test_a_tensor_datasets_rows_are_gathered_as_pytorch_would_stack_them(dataset: Any, num_workers: int) -> None:
    tasks = [[4, 0, 4], (-1, -6), [np.int64(1)], [0, 6], [-7], [3]]

    def outcomes(loader: Any) -> Any:
        batches = iter(loader)
        for _ in tasks:
            try:
                yield list(map(describe, next(batches)))
            except IndexError:
                yield "out of range"

    ours = stoker.Loader(dataset, batch_sampler=tasks, num_workers=num_workers)
    assert list(outcomes(ours)) == list(outcomes(data.DataLoader(dataset, batch_sampler=tasks)))


def test_a_collate_fn_gets_a_tensor_datasets_samples() -> None:
    [samples] = stoker.Loader(data.TensorDataset(torch.arange(2)), 2, collate_fn=lambda samples: samples)
    assert samples == [(0,), (1,)]


class Doubling(collections.UserDict[str, Any]):
    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(key, 2 * value)


class Summed(collections.namedtuple("Summed", "parts total")):
    def __new__(cls, parts: Any, _total: Any = None) -> Any:
        return super().__new__(cls, parts, parts.sum())


def test_a_container_of_the_users_is_given_tensors() -> None:
    dataset = [(Doubling(x=torch.ones(2)), Summed(torch.ones(2)))] * 2
    [ours], [theirs] = (kind(dataset, 2, num_workers=1) for kind in (stoker.Loader, data.DataLoader))
    assert repr(ours) == repr(theirs)


def test_a_batchs_numbers_and_strings_cost_no_python_calls() -> None:
    calls: list[str] = []

    def collate(_samples: Any) -> Any:
        sys.setprofile(lambda _, event, __: calls.append(event))
        return len(calls), [(index, str(index)) for index in range(5000)], torch.ones(1)

    counts = [batch[0] for batch in stoker.Loader(range(2), num_workers=1, collate_fn=collate)]
    assert 0 < counts[1] < 5000


@pytest.mark.parametrize("num_workers", [0, 1])
@pytest.mark.parametrize("which", [0, 1])
def test_a_batch_in_which_one_sample_needs_a_gradient(num_workers: int, which: int) -> None:
    def outcome(kind: Any) -> Any:
        dataset = [{"x": torch.ones(2, requires_grad=index == which)} for index in range(2)]
        try:
            return describe(next(iter(kind(dataset, 2, num_workers=num_workers)))["x"])
        except RuntimeError as error:
            return str(error).strip().splitlines()[-1]

    assert outcome(stoker.Loader) == outcome(data.DataLoader)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("num_workers", [0, 1])
@pytest.mark.parametrize("layout", [torch.strided, torch.jagged, torch.sparse_coo])
def test_tensors_that_cannot_be_stacked_get_pytorchs_error(num_workers: int, layout: Any) -> None:
    parts = [torch.ones(2), torch.ones(3)]
    sample = parts[0].to_sparse() if layout is torch.sparse_coo else torch.nested.nested_tensor(parts, layout=layout)
    with pytest.raises(RuntimeError, match="not currently supported by the default collate_fn"):
        next(iter(stoker.Loader([sample] * 2, 2, num_workers=num_workers)))


def descriptors() -> int:
    return len(list(Path("/proc/self/fd").iterdir()))


def test_a_worker_costs_four_descriptors() -> None:
    before = descriptors()
    batches = iter(stoker.Loader(FunctionDataset(8, stamped), num_workers=2))
    counts = [descriptors(), *(descriptors() for _ in batches)]
    assert max(counts) - before <= 4 * 2


def test_a_death_is_noticed_without_an_exit_code_or_a_closed_sentinel() -> None:
    program = """
        import os, signal, warnings, samples, stoker
        warnings.simplefilter("ignore", DeprecationWarning)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        reader, writer = os.pipe()

        def die(index):
            if os.fork() == 0:
                os.close(writer)
                os.read(reader, 1)
            os._exit(1)

        try:
            list(stoker.Loader(samples.Sharded(1, die), num_workers=1))
        except stoker.PeerError:
            print("noticed")
    """
    assert programs.run(program).strip() == "noticed"


@pytest.mark.parametrize("collects", [False, True])
def test_a_workers_collector_skips_the_parents_objects(collects: bool) -> None:
    inherited: list[Any] = []
    dataset = FunctionDataset(1, lambda _: (gc.isenabled(), any(each is inherited for each in gc.get_objects())))
    frozen = gc.get_freeze_count()
    (gc.enable if collects else gc.disable)()
    try:
        assert list(stoker.Loader(dataset, None, num_workers=1)) == [[collects, False]]
        assert (gc.isenabled(), gc.get_freeze_count()) == (collects, frozen)
    finally:
        gc.enable()
