"""A loader that is given another's state yields what that one would have gone on to yield."""

import io
import itertools
import os
import pickle
import random
import signal
import time

import numpy as np
import pytest
import torch
from torch.utils import data

import stoker
from programs import run
from samples import CountsSamples, FunctionDataset, KillsWorker, Sharded
from stoker._loader import generators

WORKERS = {
    "none": {},
    "new": {"num_workers": 2},
    "persistent": {"num_workers": 2, "persistent_workers": True},
}
with_each_kind_of_worker = pytest.mark.parametrize("workers", WORKERS.values(), ids=WORKERS)
END_OF_EPOCH = "end of epoch"


def seed_all(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def noise():
    """Normal samples are made in pairs, so every other one changes only a generator's cache."""
    return random.gauss(0, 1) + np.random.randn() + torch.randn(1, dtype=torch.float64).item()


def noisy(index):
    return np.array([index, noise()])


def stored(state):
    file = io.BytesIO()
    torch.save(pickle.loads(pickle.dumps(state)), file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def events(loader, epochs, step=noise):
    """Yields None when an iterator has been made, each batch, and `END_OF_EPOCH`."""
    for epoch in epochs:
        if hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(epoch)
        batches = iter(loader)
        yield epoch, None
        for batch in batches:
            step()
            yield epoch, batch.tolist()
        yield epoch + 1, END_OF_EPOCH


def record(loader, epochs, step=noise):
    """Each event, and the epoch and the state after it."""
    return [(event, epoch, loader.state_dict()) for epoch, event in events(loader, epochs, step)]


def batches_in(history):
    return [event for event, _, _ in history if event is not None]


def check(make, step=noise, every=1):
    """Resumes from each point of the first two epochs, and then once more from the resumed run."""
    seed_all(1)
    loader = make()
    history = [(None, 0, loader.state_dict()), *record(loader, range(3), step)]
    seed_all(1)
    assert [event for _, event in events(make(), range(3), step) if event is not None] == batches_in(history)
    for point in range(0, sum(epoch < 2 for _, epoch, _ in history), every):
        rest = history[point:]
        for _ in range(1 if point % 3 else 2):
            seed_all(99)
            loader, (_, epoch, state) = make(), rest[0]
            loader.load_state_dict(stored(state))
            resumed = record(loader, range(epoch, 3), step)
            assert batches_in(resumed) == batches_in(rest[1:]), point
            rest = resumed[point // 3 % 2 :]


class Position:
    """Returns to the start when an iteration ends."""

    def __init__(self, count=11, make=int):
        self.count, self.make, self.position, self.passes = count, make, 0, 0

    def __len__(self):
        return self.count

    def shard(self):
        info, order = stoker.get_worker_info(), np.random.default_rng(self.passes).permutation(self.count)
        # The first worker's shard is the shorter by more than a batch.
        return np.split(order, [self.count // 3])[info.id] if info else order

    def __iter__(self):
        for index in self.shard()[self.position :]:
            self.position += 1
            yield self.make(index)
        self.position, self.passes = 0, self.passes + 1

    def state_dict(self):
        return {"position": np.int64(self.position), "passes": np.array([self.passes])}

    def load_state_dict(self, state):
        self.position, self.passes = int(state["position"]), int(state["passes"][0])


class Restarts(Position):
    """Starts again at each iteration, unless it has just loaded a state."""

    start = None

    def __iter__(self):
        self.position, self.passes, self.start = self.start or 0, self.passes + (self.start is None), None
        for index in self.shard()[self.position :]:
            self.position += 1
            yield self.make(index)

    def load_state_dict(self, state):
        super().load_state_dict(state)
        self.start = self.position if self.passes else None


class OwnIterator(Position):
    def __iter__(self):
        self.position = 0
        return self

    def __next__(self):
        if self.position == len(shard := self.shard()):
            raise StopIteration
        self.position += 1
        return self.make(shard[self.position - 1])


class Iterator(OwnIterator):
    def __iter__(self):
        return self


class StatefulIterator:
    def __init__(self, count=11, make=int):
        self.count, self.make = count, make

    def __iter__(self):
        return Iterator(self.count, self.make)


class LargeState(Position):
    def state_dict(self):
        return super().state_dict() | {"buffer": bytes(150_000)}


class Shuffled:
    """Has no state, and shuffles from a global generator."""

    def __init__(self, count=11, make=int):
        self.count, self.make = count, make

    def __iter__(self):
        for part in np.array_split(np.arange(self.count), 3):
            yield from map(self.make, np.random.permutation(part))


class Batches(Position):
    def __iter__(self):
        return ([index, 0] for index in super().__iter__())


DATASET = FunctionDataset(11, noisy)
ORDERS = {
    "sequential": lambda: {},
    "shuffle": lambda: {"shuffle": True, "drop_last": True},
    "generator": lambda: {"shuffle": True, "generator": torch.Generator().manual_seed(random.getrandbits(30))},
    "numpy": lambda: {"shuffle": True, "framework": "numpy"},
    "numpy generator": lambda: {"shuffle": True, "generator": np.random.default_rng(random.getrandbits(30))},
    "unbatched": lambda: {"sampler": data.RandomSampler(DATASET, num_samples=5), "batch_size": None},
    "distributed": lambda: {"sampler": data.DistributedSampler(DATASET, 2, 1), "batch_size": 1},
    "weighted": lambda: {"sampler": data.WeightedRandomSampler(range(1, 12), 13)},
    "replacement": lambda: {
        "sampler": data.RandomSampler(DATASET, True, 70, torch.Generator().manual_seed(random.getrandbits(30))),
        "batch_size": 12,
    },
    "shuffled in parts": lambda: {"sampler": Shuffled(), "batch_size": 2},
    "stateful": lambda: {"sampler": Position(), "batch_size": 2},
    "restarting": lambda: {"sampler": Restarts(), "batch_size": 2},
    "stateful iterator": lambda: {"sampler": StatefulIterator(), "batch_size": 2},
    "stateful batches": lambda: {"batch_sampler": Batches(6), "batch_size": 1},
}


@pytest.mark.parametrize("order", ORDERS)
def test_samplers_without_workers(order):
    check(lambda: stoker.Loader(DATASET, **{"batch_size": 3} | ORDERS[order]()))


@pytest.mark.parametrize(("order", "kind"), [("shuffle", "new"), *((order, "persistent") for order in ORDERS)])
def test_samplers_with_workers(order, kind):
    arguments = {"batch_size": 3, "prefetch_factor": 1, **WORKERS[kind]}
    check(lambda: stoker.Loader(DATASET, **arguments | ORDERS[order]()), every=1 if order == "shuffle" else 5)


@with_each_kind_of_worker
@pytest.mark.parametrize("style", [Position, Restarts, OwnIterator, StatefulIterator, LargeState, Shuffled])
def test_iterable_datasets(style, workers):
    # Without workers or a state, the dataset's draws are mixed with the loop's and cannot all be made again.
    make = noisy if workers or style is not Shuffled else int
    count = 5 if workers and style is Shuffled else 11
    check(
        lambda: stoker.Loader(style(count, make), 2, **workers),
        every=1 if not workers else 2 if style is Restarts else 5,
    )


@pytest.mark.parametrize("persistent", [False, True])
def test_threads(persistent):
    arguments = {"num_workers": 2, "worker_method": "thread", "persistent_workers": persistent}
    check(lambda: stoker.Loader(range(11), 2, shuffle=True, **arguments))
    check(lambda: stoker.Loader(Position(), 2, **arguments))


@pytest.mark.parametrize("step", [noise, list])
def test_workers_that_start_the_next_epoch_early(step):
    arguments = {"shuffle": True, "prefetch_next_epoch": True, **WORKERS["persistent"]}
    check(lambda: stoker.Loader(DATASET, 4, **arguments), step)


@with_each_kind_of_worker
def test_a_shuffled_data_pipe(workers):
    pipes = data.datapipes.iter
    check(lambda: stoker.Loader(pipes.IterableWrapper(range(9)).shuffle().sharding_filter(), 2, **workers), every=2)


class Counting(FunctionDataset):
    reads = 0

    def __getitem__(self, index):
        self.reads += 1
        return np.array([index, self.reads])

    def state_dict(self):
        return {"reads": self.reads}

    def load_state_dict(self, state):
        self.reads = state["reads"]


@with_each_kind_of_worker
def test_a_stateful_map_style_dataset(workers):
    check(lambda: stoker.Loader(Counting(7, int), 2, shuffle=True, **workers), every=2)


@with_each_kind_of_worker
def test_no_sample_is_read_again_and_the_state_is_small(workers):
    def make(read):
        return stoker.Loader(FunctionDataset(200_000, read), 50, sampler=range(0, 200_000, 200), **workers)

    loader, counted = make(noisy), CountsSamples()
    assert len(list(itertools.islice(loader, 15))) == 15
    state = loader.state_dict()
    assert len(pickle.dumps(state)) < 40_000
    loader = make(counted)
    loader.load_state_dict(state)
    assert len(list(loader)) == 5
    assert counted.count == 250


@pytest.mark.parametrize("method", ["process", "thread"])
@pytest.mark.parametrize("style", [FunctionDataset, Position])
def test_out_of_order_no_sample_is_lost_or_repeated(style, method):
    def read(index):
        time.sleep(0.05 * (index % 9 == 0))
        return index

    for taken in (1, 6, 19):
        first, second = (
            stoker.Loader(style(20, read), num_workers=2, in_order=False, worker_method=method) for _ in range(2)
        )
        seen = list(itertools.islice(first, taken))
        second.load_state_dict(first.state_dict())
        assert sorted(map(int, seen + list(second))) == list(range(20))


@with_each_kind_of_worker
def test_a_batch_that_raised_is_not_repeated(workers):
    first, second = (stoker.Loader(FunctionDataset(6, lambda i: i // (i != 2)), **workers) for _ in range(2))
    batches = iter(first)
    with pytest.raises(ZeroDivisionError):
        list(batches)
    second.load_state_dict(first.state_dict())
    assert list(map(int, second)) == [3, 4, 5]


def test_the_state_follows_the_iterator_that_was_read_last():
    first, second = (stoker.Loader(range(6)) for _ in range(2))
    batches = iter(first)
    next(batches), next(iter(first)), next(batches)
    second.load_state_dict(first.state_dict())
    second.load_state_dict({})
    assert list(map(int, pickle.loads(pickle.dumps(second)))) == [2, 3, 4, 5]


@with_each_kind_of_worker
def test_a_running_loader_can_go_back(workers):
    loader = stoker.Loader(DATASET, 2, shuffle=True, **workers)
    history = record(loader, range(2))
    loader.load_state_dict(history[2][2])
    assert batches_in(record(loader, range(2))) == batches_in(history[3:])


@with_each_kind_of_worker
def test_another_ranks_state_gives_this_ranks_samples(workers):
    def make(rank):
        seed_all(0)
        return stoker.Loader(DATASET, 1, sampler=data.DistributedSampler(DATASET, 2, rank), **workers)

    theirs, ours = (record(make(rank), range(3)) for rank in range(2))
    for point in (3, 7, 9, 13):
        loader = make(1)
        loader.load_state_dict(theirs[point][2])
        assert batches_in(record(loader, range(theirs[point][1], 3))) == batches_in(ours[point + 1 :])


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"dataset": range(9)}, "dataset was range of length 8, but this one's is range of length 9"),
        ({"dataset": list(range(8))}, "dataset"),
        ({"dataset": Sharded(8)}, "dataset"),
        ({"batch_size": 4}, "batch_size was 2, but this one's is 4"),
        ({"drop_last": True}, "drop_last"),
        ({"shuffle": True}, "sampler was shuffle=False"),
        ({"num_workers": 1}, "num_workers was 0"),
    ],
)
def test_a_different_loaders_state_is_refused(change, complaint):
    arguments = {"dataset": range(8), "batch_size": 2}
    loader = stoker.Loader(**arguments)
    next(iter(loader))
    with pytest.raises(stoker.ArgumentError, match=complaint):
        stoker.Loader(**arguments | change).load_state_dict(loader.state_dict())


def test_another_subset_and_what_is_no_state_are_refused():
    first, second = (stoker.Loader(data.Subset(range(8), indices)) for indices in ([1, 2], [1, 3]))
    with pytest.raises(stoker.ArgumentError, match="Subset"):
        second.load_state_dict(first.state_dict())
    for junk in (None, {"_num_yielded": 3}, [first.state_dict()]):
        with pytest.raises(stoker.ArgumentError, match="not a result of its state_dict"):
            first.load_state_dict(junk)


def test_between_epochs_the_number_of_workers_may_change():
    first, second = (stoker.Loader(range(9), shuffle=True, num_workers=count) for count in (1, 2))
    list(first)
    state, expected = first.state_dict(), list(first)
    second.load_state_dict(state)
    assert list(second) == expected


def test_a_datasets_state_that_cannot_be_saved_fails_only_state_dict():
    class Unpicklable(Position):
        def state_dict(self):
            return {"function": lambda: None}

    loader = stoker.Loader(Unpicklable(), **WORKERS["persistent"])
    assert len(list(loader)) == 11
    with pytest.raises(stoker.StateError, match="could not save the dataset's state"):
        loader.state_dict()


@pytest.mark.parametrize("style", [FunctionDataset, Position, Restarts, OwnIterator, StatefulIterator, LargeState])
def test_a_killed_worker_is_redone_with_the_same_random_numbers(style, tmp_path):
    def epochs(fatal):
        kills = KillsWorker(tmp_path, fatal)
        seed_all(0)
        loader = stoker.Loader(style(11, lambda index: noisy(kills(index)[1])), 2, **WORKERS["persistent"])
        return batches_in(record(loader, range(2)))

    first_of_a_worker = int(Position().shard()[0])
    assert epochs({first_of_a_worker, 5, 10}) == epochs(set())
    assert len(list(tmp_path.iterdir())) == 3


def test_a_worker_that_is_killed_between_epochs_keeps_its_state():
    def epochs(kills):
        seed_all(0)
        loader = stoker.Loader(Restarts(11, noisy), 2, **WORKERS["persistent"])
        list(loader)
        if kills:
            os.kill(loader._iterator._workers[0].pid, signal.SIGKILL)
        return [batch.tolist() for batch in loader]

    assert epochs(True) == epochs(False)


def test_a_stateful_dataset_that_kills_every_worker_is_given_up(tmp_path):
    with pytest.raises(stoker.PeerError, match="the last of 3 to die on one batch"):
        list(stoker.Loader(Position(11, KillsWorker(tmp_path, {5}, times=9)), num_workers=2))


def test_the_watcher_reads_memory_and_agrees_with_the_generators_methods():
    watcher = generators.Watcher(torch)
    assert watcher._views
    assert watcher.changes() is None
    draws = {"python": lambda: random.gauss(0, 1), "numpy": np.random.randn, "torch": lambda: torch.randn(1)}
    for name, draw in [*draws.items()] * 3:
        draw()
        assert watcher.changes() == {name: generators.get_globals(torch)[name]}
    for seed in range(1000, 1003):
        seed_all(seed)
        assert watcher.changes() == generators.get_globals(torch)


def test_a_worker_may_replace_numpys_generator():
    def initialise(number):
        np.random.set_bit_generator(np.random.Philox(number))

    check(lambda: stoker.Loader(DATASET, 4, worker_init_fn=initialise, **WORKERS["persistent"]), every=3)


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_a_new_process_with_numpy_alone(context, tmp_path):
    script = tmp_path / "train.py"
    script.write_text(f"""
import pathlib, pickle, random, sys
import numpy as np, stoker

class Noisy:
    def __len__(self): return 9
    def __getitem__(self, index): return index + np.random.rand() + random.random()

if __name__ == "__main__":
    workers = dict(num_workers=2, persistent_workers=True, multiprocessing_context={context!r})
    loader = stoker.Loader(Noisy(), 2, True, **workers)
    file = pathlib.Path({str(tmp_path / "state")!r})
    if file.exists():
        loader.load_state_dict(pickle.loads(file.read_bytes()))
    for epoch in range(2):
        for number, batch in enumerate(loader):
            if file.exists():
                print(batch.tolist())
            elif number == 1:
                file.write_bytes(pickle.dumps(loader.state_dict()))
    assert "torch" not in sys.modules
""")
    unbroken, resumed = (run(f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')") for _ in range(2))
    assert len(unbroken.splitlines()) == 8
    assert resumed == unbroken
