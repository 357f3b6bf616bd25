"""The loader as frameworks and subclasses use it: as a `DataLoader`."""

from __future__ import annotations

import copy
import inspect
import itertools
import os
import pickle
import warnings
from collections.abc import Iterator
from typing import Any

import pytest
import torch
from torch.utils import data

import stoker
from programs import run

WORKERS = pytest.mark.parametrize(
    "workers", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}], ids=str
)


class Stream(data.IterableDataset):
    def __iter__(self) -> Iterator[int]:
        return iter(range(4))

    def __len__(self) -> int:
        return 3


def test_it_is_a_data_loader_although_pytorch_was_imported_last() -> None:
    run("""
        import copy, pickle, sys, warnings
        from stoker import Loader

        class Mine(Loader[int]):
            pass

        early = Mine(range(4), 2)
        assert [batch.tolist() for batch in early] == [[0, 1], [2, 3]]
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            Loader(range(4), num_workers=100_000)
        assert "100000 workers" in str(caught[0].message) and "torch" not in sys.modules

        import torch

        for kind in (Mine, Loader):
            made = kind(range(4), 2)
            for loader in (made, copy.copy(made), copy.deepcopy(made), pickle.loads(pickle.dumps(made))):
                assert type(loader) is kind and isinstance(loader, torch.utils.data.DataLoader)
                assert torch.equal(torch.cat(list(loader)), torch.arange(4))
        assert early.multiprocessing_context is None and early.framework == "numpy" and len(list(early)) == 2
    """)


@pytest.mark.parametrize("batch_size", [None, 2])
@pytest.mark.parametrize("dataset", [range(4), Stream()], ids=["map", "iterable"])
def test_it_has_every_attribute_of_a_data_loader(dataset: Any, batch_size: int | None) -> None:
    ours, theirs = (kind(dataset, batch_size, num_workers=1) for kind in (stoker.Loader, data.DataLoader))
    assert isinstance(ours, data.DataLoader)
    names = {*vars(theirs), "multiprocessing_context", "_auto_collation", "_index_sampler"}
    for name in names - {"_DataLoader__multiprocessing_context"}:
        mine, other = getattr(ours, name), getattr(theirs, name)
        assert type(mine) is type(other) and (mine == other or name.endswith("sampler")), name


class Forwards(stoker.Loader):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)


class ChoosesDevice(stoker.Loader):
    def __init__(self, dataset: Any, **keywords: Any) -> None:
        super().__init__(dataset, device="cpu", **keywords)


@pytest.mark.parametrize("kind", [stoker.Loader, Forwards, ChoosesDevice])
def test_it_can_be_rebuilt_from_its_signature_and_attributes(kind: Any) -> None:
    ours = {"framework": "numpy", "prefetch_next_epoch": True, "device": "cpu"}
    loader = kind(range(4), **{name: ours[name] for name in ours if (kind, name) != (ChoosesDevice, "device")})
    names = {*inspect.signature(loader.__init__).parameters, *inspect.signature(data.DataLoader).parameters}
    arguments = {name: value for name, value in vars(loader).items() if name in names}
    rebuilt = kind(**arguments | {"sampler": [3, 1], "batch_sampler": None})
    assert {name: getattr(rebuilt, name) for name in ours} == ours
    assert [batch.tolist() for batch in rebuilt] == [[3], [1]]


@pytest.mark.parametrize("is_set_first", [False, True])
def test_a_subclass_may_have_a_device_of_its_own(is_set_first: bool) -> None:
    class Moves(stoker.Loader):
        def __init__(self) -> None:
            if is_set_first:
                self.device = torch.device("meta")
            super().__init__(range(2))
            if not is_set_first:
                self.device = torch.device("meta")

        def __iter__(self) -> Iterator[Any]:
            return (batch.to(self.device) for batch in super().__iter__())

    assert [batch.is_meta for batch in Moves()] == [True, True]


def test_a_subclass_that_makes_its_own_batches_needs_no_dataset() -> None:
    class Fixed(stoker.Loader):
        def __iter__(self) -> Iterator[Any]:
            return iter("ab")

    assert [*iter(Fixed(None))] == ["a", "b"]
    with pytest.raises(ValueError, match="dataset"):
        stoker.Loader(None)


@WORKERS
def test_the_batch_sampler_decides_an_iterable_datasets_batch_size(workers: dict[str, Any]) -> None:
    ours, theirs = (kind(Stream(), 2, **workers) for kind in (stoker.Loader, data.DataLoader))
    ours.batch_sampler.batch_size = theirs.batch_sampler.batch_size = 3
    assert [batch.tolist() for batch in ours] == [batch.tolist() for batch in theirs]


class Endless:
    def __init__(self, sampler: Any) -> None:
        self.sampler = sampler

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(itertools.repeat(self.sampler))


@WORKERS
@pytest.mark.parametrize("name", ["sampler", "batch_sampler"])
def test_a_subclass_that_keeps_one_endless_iterator(workers: dict[str, Any], name: str) -> None:
    def epochs(base: Any) -> list[Any]:
        class Repeating(base):
            def __init__(self, *arguments: Any, **keywords: Any) -> None:
                super().__init__(*arguments, **keywords)
                self._DataLoader__initialized = False
                setattr(self, name, Endless(getattr(self, name)))
                self._DataLoader__initialized = True
                self.iterator = super().__iter__()

            def __iter__(self) -> Iterator[Any]:
                return itertools.islice(self.iterator, len(getattr(self, name).sampler))

        torch.manual_seed(0)
        loader = Repeating(torch.arange(7), None if name == "sampler" else 2, shuffle=True, **workers)
        with pytest.raises(ValueError, match=name):
            setattr(loader, name, None)
        seen = [[batch.tolist() for batch in loader] for _ in range(3)]
        loader.iterator = loader._get_iterator()
        return [*seen, [batch.tolist() for batch in loader]]

    assert epochs(stoker.Loader) == epochs(data.DataLoader)


@WORKERS
@pytest.mark.parametrize("at", [1, 4])
def test_peeking_at_a_new_iterator_in_mid_epoch(workers: dict[str, Any], at: int) -> None:
    def seen(kind: Any) -> list[Any]:
        torch.manual_seed(0)
        loader, batches = kind(range(10), 2, shuffle=True, **workers), []
        for step, batch in enumerate(loader):
            batches.append(batch.tolist())
            if step == at:
                batches.append(next(iter(loader)).tolist())
        return batches + [batch.tolist() for batch in loader]

    assert seen(stoker.Loader) == seen(data.DataLoader)


def test_dropping_the_private_iterator_ends_persistent_workers_and_a_copy_has_its_own() -> None:
    loader = stoker.Loader(range(4), num_workers=1, persistent_workers=True)
    assert len(list(loader)) == 4
    (worker,) = loader._iterator._workers
    assert worker.is_alive()
    for other in (copy.copy(loader), pickle.loads(pickle.dumps(loader))):
        assert iter(other) is not iter(loader)
    loader._iterator = None
    assert worker.exitcode == 0 and len(list(loader)) == 4


@WORKERS
@pytest.mark.parametrize("asks", [False, True])
def test_an_iterable_dataset_that_outruns_its_length_warns(workers: dict[str, Any], asks: bool) -> None:
    def warned(kind: Any) -> list[int]:
        loader = kind(Stream(), **workers)
        assert not asks or len(loader) == 3
        with warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings("ignore")
            warnings.filterwarnings("always", "Length of IterableDataset .* was reported to be 3")
            return [len(caught) for _ in range(2) for _ in loader]

    assert warned(stoker.Loader) == warned(data.DataLoader)
    assert any(warned(stoker.Loader)) == asks


def test_more_workers_than_cores_warn() -> None:
    with pytest.warns(UserWarning, match="This DataLoader will create"):
        stoker.Loader(range(4), num_workers=len(os.sched_getaffinity(0)) + 1)
