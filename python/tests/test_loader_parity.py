"""The loader beside PyTorch's own, argument by argument."""

from __future__ import annotations

import collections
import dataclasses
import inspect
import itertools
import random
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch
from torch.utils import data

import stoker
from samples import FunctionDataset, stamped

WORKERS = pytest.mark.parametrize("num_workers", [0, 2])


class Pair(NamedTuple):
    left: Any
    right: Any


@dataclasses.dataclass
class Box:
    content: Any


def assert_same(ours: Any, theirs: Any) -> None:
    assert type(ours) is type(theirs)
    if isinstance(theirs, torch.Tensor):
        assert (ours.dtype, ours.shape, ours.layout) == (theirs.dtype, theirs.shape, theirs.layout)
        assert ours.requires_grad == theirs.requires_grad
        assert ours.to_dense().to(torch.complex128).tolist() == theirs.to_dense().to(torch.complex128).tolist()
    elif isinstance(theirs, np.ndarray):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    elif isinstance(theirs, Box):
        assert_same(ours.content, theirs.content)
    elif isinstance(theirs, Mapping):
        assert_same(list(ours.items()), list(theirs.items()))
    elif isinstance(theirs, Sequence) and not isinstance(theirs, str | bytes):
        for mine, other in zip(ours, theirs, strict=True):
            assert_same(mine, other)
    else:
        assert ours == theirs


def three_epochs(loader: Any) -> list[Any]:
    return [list(loader) for _ in range(3)]


def compare(dataset: Any, run: Callable[[Any], Any] = three_epochs, fresh: Any = dict, **arguments: Any) -> None:
    """`fresh` makes the arguments that have state. Both loaders must also leave the generators in the same state."""
    outcomes = []
    for kind in (stoker.Loader, data.DataLoader):
        torch.manual_seed(1)
        random.seed(2)
        np.random.seed(3)
        loader = kind(dataset, **arguments, **fresh())
        outcomes.append([run(loader), torch.rand(1), torch.rand(1, generator=loader.generator)])
    assert_same(*outcomes)


def augmented(index: int) -> Any:
    info = data.get_worker_info()
    who = (info.id, info.num_workers, info.seed, len(info.dataset)) if info else ()
    return index, torch.rand(2), np.random.rand(2), random.random(), who


def seeded() -> dict[str, Any]:
    return {"generator": torch.Generator().manual_seed(7)}


def test_the_arguments_and_their_defaults_are_pytorchs() -> None:
    ours, theirs = (inspect.signature(kind).parameters.values() for kind in (stoker.Loader, data.DataLoader))
    described = [[(each.name, each.kind, each.default) for each in both] for both in (ours, theirs)]
    assert described[0][:-4] == described[1]


@WORKERS
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("batch_size", "drop_last"), [(None, False), (1, False), (4, False), (4, True), (50, True)])
def test_batches_order_length_and_random_numbers(
    num_workers: int, shuffle: bool, batch_size: int, drop_last: bool
) -> None:
    def run(loader: Any) -> Any:
        return three_epochs(loader), len(loader), len(iter(loader)), list(loader.sampler), loader.batch_size

    arguments = {"num_workers": num_workers, "shuffle": shuffle, "batch_size": batch_size, "drop_last": drop_last}
    compare(FunctionDataset(22, augmented), run, **arguments)


@pytest.mark.parametrize("fresh", [dict, seeded])
@pytest.mark.parametrize("persistent_workers", [False, True])
@pytest.mark.parametrize("training_draws", [False, True])
def test_shuffles_by_generator_whoever_else_draws(fresh: Any, persistent_workers: bool, training_draws: bool) -> None:
    def run(loader: Any) -> Any:
        return [[(batch, torch.rand(int(training_draws))) for batch in loader] for _ in range(4)]

    arguments = {"shuffle": True, "num_workers": 3, "persistent_workers": persistent_workers}
    compare(FunctionDataset(301, augmented), run, fresh, batch_size=8, **arguments)


@WORKERS
@pytest.mark.parametrize("count", [20, 21])
@pytest.mark.parametrize("taken", [1, 6, 7, 10, 11])
def test_breaking_out_leaves_the_same_shuffle_for_the_next_epoch(num_workers: int, count: int, taken: int) -> None:
    def run(loader: Any) -> Any:
        return [list(itertools.islice(loader, taken)) for _ in range(2)]

    compare(FunctionDataset(count, int), run, seeded, batch_size=2, shuffle=True, num_workers=num_workers)


class EagerBatches:
    def __iter__(self) -> Iterator[list[int]]:
        order = torch.randperm(20).tolist()
        return iter([order[:1], order[1:12], order[12:15], order[15:]])


SAMPLERS: dict[str, Callable[[], dict[str, Any]]] = {
    "list": lambda: {"sampler": [5, 3, 3, 19, 0], "batch_size": 2},
    "empty": lambda: {"sampler": []},
    "weighted": lambda: {"sampler": data.WeightedRandomSampler(torch.arange(20.0), 33), "batch_size": 4},
    "subset": lambda: {"sampler": data.SubsetRandomSampler(range(3, 17)), "batch_size": None},
    "batches": lambda: {"batch_sampler": data.BatchSampler(data.RandomSampler(range(20)), 3, False)},
    "eager batches of varying size": lambda: {"batch_sampler": EagerBatches()},
}


@WORKERS
@pytest.mark.parametrize("name", SAMPLERS)
def test_samplers(num_workers: int, name: str) -> None:
    compare(FunctionDataset(20, augmented), fresh=SAMPLERS[name], num_workers=num_workers)


CHANGES: dict[str, Callable[[Any], None]] = {
    "batch size": lambda loader: setattr(loader.batch_sampler, "batch_size", 4),
    "drop last": lambda loader: setattr(loader.batch_sampler, "drop_last", True),
    "sampler": lambda loader: setattr(loader.batch_sampler, "sampler", [7, 6]),
    "generator": lambda loader: setattr(loader.sampler, "generator", torch.Generator().manual_seed(5)),
}


@pytest.mark.parametrize("workers", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}])
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_to_the_loaders_own_samplers_counts(workers: dict[str, Any], name: str) -> None:
    def run(loader: Any) -> Any:
        before = list(loader)
        CHANGES[name](loader)
        return before, len(loader), list(loader), list(loader)

    compare(FunctionDataset(20, augmented), run, batch_size=3, shuffle=True, **workers)


@pytest.mark.parametrize("name", ["dataset", "batch_size", "sampler", "batch_sampler", "drop_last"])
def test_what_pytorch_will_not_have_replaced_is_refused(name: str) -> None:
    for kind in (data.DataLoader, stoker.Loader):
        with pytest.raises(ValueError, match=name):
            setattr(kind([1, 2]), name, None)


@WORKERS
@pytest.mark.parametrize("batch_size", [None, 2])
def test_the_defaults_that_a_loader_shows(num_workers: int, batch_size: int | None) -> None:
    def run(loader: Any) -> Any:
        return loader.collate_fn, loader.prefetch_factor

    compare([1, 2], run, num_workers=num_workers, batch_size=batch_size)


def test_set_epoch_counts_although_the_workers_persist() -> None:
    def run(loader: Any) -> Any:
        return [loader.sampler.set_epoch(epoch) or list(loader) for epoch in (4, 9, 4)]

    dataset = FunctionDataset(40, augmented)
    sampler = data.DistributedSampler(dataset, num_replicas=2, rank=1)
    compare(dataset, run, sampler=sampler, batch_size=3, num_workers=2, persistent_workers=True)


@pytest.mark.parametrize("prefetch_factor", [None, 1, 5])
def test_a_sampler_is_drawn_from_no_further_ahead(prefetch_factor: int | None) -> None:
    def run(loader: Any) -> Any:
        return [loader.sampler.__length_hint__() for _ in loader]

    compare(
        FunctionDataset(40, int),
        run,
        lambda: {"sampler": iter(range(40))},
        num_workers=2,
        prefetch_factor=prefetch_factor,
    )


SAMPLES: dict[str, Callable[[int], Any]] = {
    "numbers": lambda i: (i, i / 2, i % 2 == 0, np.float32(i), np.uint8(i), np.bool_(i)),
    "mixed numbers": lambda i: i if i % 2 == 0 else i + 0.5,
    "mixed precision": lambda i: (np.ones(2, "fd"[i % 2]), torch.ones(2).to([torch.half, torch.float][i % 2])),
    "arrays": lambda i: [np.full((2, 3), i, kind) for kind in "?bBhiqefdFD"],
    "odd arrays": lambda i: (np.array(i), np.zeros((0, 2)), np.arange(12).reshape(3, 4).T + i, np.arange(9)[::2]),
    "tensors": lambda i: (torch.tensor(i), torch.arange(6).view(2, 3).t() * i, torch.ones(3, 0), torch.ones(9000)),
    "tensors that NumPy lacks": lambda i: [
        torch.full((9000,), i).to(torch.bfloat16),
        torch.ones(2).to(torch.float8_e5m2),
    ],
    "text": lambda i: ("é" * i, b"\0" * i),
    "nested": lambda i: {"a": {"b": (i, [np.ones(2) * i, "name"])}, 3: Pair(i, {"c": torch.ones(1)})},
    "containers": lambda i: [collections.OrderedDict(z=i), collections.UserDict(y=i), collections.deque([i]), range(2)],
    "large": stamped,
}


@WORKERS
@pytest.mark.parametrize("batch_size", [None, 3])
@pytest.mark.parametrize("name", SAMPLES)
def test_kinds_of_sample(num_workers: int, batch_size: int | None, name: str) -> None:
    compare(FunctionDataset(8, SAMPLES[name]), list, num_workers=num_workers, batch_size=batch_size)


def test_a_mapping_that_cannot_be_changed() -> None:
    compare(FunctionDataset(4, lambda i: types.MappingProxyType({"a": i})), list, batch_size=2)


COLLATORS: dict[str, Callable[[Any], Any]] = {
    "pytorch's own": data.default_collate,
    "around pytorch's": lambda samples: Box(data.default_collate(samples)),
    "padding": lambda samples: torch.nn.utils.rnn.pad_sequence([torch.ones(int(i) * 700) for _, i in samples]),
    "none": list,
    "other objects": lambda samples: (None, {1, 2}, np.array(["a", "bc"]), len(samples)),
    "other tensors": lambda _: [torch.ones(2, requires_grad=True), torch.eye(2).to_sparse(), torch.ones(2, 3).t()],
}


@WORKERS
@pytest.mark.parametrize("name", COLLATORS)
def test_collate_fn(num_workers: int, name: str) -> None:
    compare(FunctionDataset(20, stamped), list, batch_size=3, num_workers=num_workers, collate_fn=COLLATORS[name])


def related(samples: Any) -> Any:
    """Arrays that share memory, or are not row-major."""
    tokens = torch.arange(int(samples[0][1]), int(samples[0][1]) + 6000).view(2, 3000)
    images, plain = torch.rand(2, 3, 40, 50).to(memory_format=torch.channels_last), np.arange(6).reshape(2, 3)
    pairs = [tokens, tokens, tokens[:, :-1], tokens[:, 1:], plain, plain, torch.from_numpy(plain)]
    return [
        *pairs,
        images,
        images.bfloat16().mT,
        torch.ones(1).expand(5),
        np.asfortranarray(plain),
        torch.ones(0, 2).t(),
    ]


def test_arrays_from_workers_keep_their_strides_and_what_they_share() -> None:
    def run(loader: Any) -> Any:
        batches = list(loader)
        for batch in batches:
            batch[0][0, 5] = batch[4][0, 0] = -100
        strides = [each.strides if isinstance(each, np.ndarray) else each.stride() for each in batches[0][:-1]]
        return batches, strides, batches[0][0] is batches[0][1]

    compare(FunctionDataset(8, stamped), run, batch_size=2, num_workers=1, collate_fn=related)


@WORKERS
def test_a_batch_can_be_resized_where_pytorchs_can(num_workers: int) -> None:
    def grows(tensor: Any) -> bool:
        try:
            return bool(tensor.resize_(99_999).numel())
        except RuntimeError:
            return False

    def run(loader: Any) -> Any:
        return [grows(tensor) for tensor in next(iter(loader))]

    compare(FunctionDataset(2, lambda i: (*stamped(i), torch.ones(2))), run, batch_size=2, num_workers=num_workers)


@WORKERS
def test_a_rule_registered_with_pytorch(num_workers: int, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setitem(data._utils.collate.default_collate_fn_map, Pair, lambda batch, **_: len(batch))
    compare(FunctionDataset(5, lambda i: [Pair(i, i)]), list, batch_size=3, num_workers=num_workers)


@WORKERS
@pytest.mark.parametrize("kind", [float, bool, np.float32, np.ndarray, torch.Tensor])
def test_a_rule_that_replaces_one_of_pytorchs(num_workers: int, kind: type, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setitem(data._utils.collate.default_collate_fn_map, kind, lambda batch, **_: len(batch))
    dataset = FunctionDataset(5, lambda i: (i / 2, True, np.float32(i), np.ones(2), torch.ones(2)))
    compare(dataset, list, batch_size=3, num_workers=num_workers)


def test_pytorchs_usual_rules_leave_the_stacking_to_us() -> None:
    def collator(_index: int) -> str:
        return type(stoker.Loader([1])._builder().collator()).__name__

    assert [collator(0), *stoker.Loader(FunctionDataset(1, collator), None, num_workers=1)] == ["Collator"] * 2


@WORKERS
def test_getitems_of_a_subset(num_workers: int) -> None:
    class Bulk(FunctionDataset):
        def __getitems__(self, indices: list[int]) -> list[int]:
            return [index * len(indices) for index in indices]

    compare(data.Subset(Bulk(20, int), range(4, 15)), batch_size=4, num_workers=num_workers)


class Uneven(data.IterableDataset):  # type: ignore[misc]
    """Each worker has more samples than the one before."""

    first = 0

    def __iter__(self) -> Iterator[Any]:
        info = data.get_worker_info()
        return ((self.first + i, torch.rand(1)) for i in range(2 + 7 * info.id if info else 10))


def move_shard(number: int) -> None:
    data.get_worker_info().dataset.first = 100 * number + random.randrange(10)


@pytest.mark.parametrize("workers", [{}, {"num_workers": 3}, {"num_workers": 3, "persistent_workers": True}])
@pytest.mark.parametrize(("batch_size", "drop_last"), [(None, False), (3, False), (3, True)])
def test_iterable_datasets_and_worker_init_fn(workers: dict[str, Any], batch_size: int, drop_last: bool) -> None:
    compare(Uneven(), batch_size=batch_size, drop_last=drop_last, worker_init_fn=move_shard, **workers)


@pytest.mark.parametrize("context", ["spawn", "forkserver"])
def test_other_ways_to_start_workers(context: str) -> None:
    arguments: Any = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": context}
    compare(FunctionDataset(20, augmented), batch_size=4, shuffle=True, **arguments)


@WORKERS
def test_an_epoch_goes_on_after_an_exception(num_workers: int) -> None:
    def run(loader: Any) -> Any:
        batches, seen = iter(loader), []
        for _ in range(len(loader) + 1):
            try:
                seen.append(next(batches))
            except Exception as error:
                seen.append(type(error).__name__)
        return seen

    compare(FunctionDataset(6, lambda i: torch.ones(1 + (i == 3))), run, batch_size=2, num_workers=num_workers)
    compare(
        FunctionDataset(12, lambda i: 12 // (i - 5) if i != 8 else None), run, batch_size=2, num_workers=num_workers
    )


@WORKERS
def test_pin_memory_warns_without_a_gpu(num_workers: int, monkeypatch: pytest.MonkeyPatch) -> None:
    loader = stoker.Loader(FunctionDataset(2, lambda i: {"x": i}), num_workers=num_workers, pin_memory=True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.warns(UserWarning, match="pin_memory does nothing"):
        assert [batch["x"].item() for batch in loader] == [0, 1]


@pytest.mark.parametrize(
    "arguments",
    [
        {"num_workers": -1},
        {"timeout": -1},
        {"batch_size": 0},
        {"prefetch_factor": 2},
        {"persistent_workers": True},
        {"multiprocessing_context": "spawn"},
        {"multiprocessing_context": "clone", "num_workers": 1},
        {"shuffle": True, "sampler": [0]},
        {"batch_sampler": [[0]], "batch_size": 2},
        {"batch_sampler": [[0]], "drop_last": True},
        {"batch_size": None, "drop_last": True},
        {"dataset": [], "shuffle": True},
        {"dataset": Uneven(), "shuffle": True},
        {"dataset": Uneven(), "sampler": [0]},
    ],
)
def test_what_pytorch_refuses_is_refused(arguments: dict[str, Any]) -> None:
    for kind in (data.DataLoader, stoker.Loader):
        with pytest.raises(ValueError):
            kind(**{"dataset": [1, 2], **arguments})
