"""Runs scenarios in two processes that share a gloo group, once with each kind of loader.

A scenario is a function of a loader's class and an empty folder. It gives each batch to `record`, and returns whatever
else should not depend on the loader.
"""

import json
import multiprocessing
import os
import random
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from torch.utils import data

TIMEOUT_SECONDS = 280

_batches, _makers = [], set()


def sample(index):
    """Shows the state of each random generator, and whether one of Stoker's worker processes made the sample."""
    noise = torch.tensor([torch.rand(()), random.random(), np.random.random()])
    ours = multiprocessing.current_process().name.startswith("stoker")
    return {"x": torch.tensor(float(index)), "noise": noise, "ours": torch.tensor(int(ours))}


class Samples(data.Dataset):
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return sample(index)


class Stream(data.IterableDataset):
    def __init__(self, count):
        self.count = count

    def __iter__(self):
        worker = data.get_worker_info()
        return map(sample, range(worker.id, self.count, worker.num_workers) if worker else range(self.count))


def record(batch):
    _batches.append([batch["x"].tolist(), batch["noise"].tolist()])
    _makers.update("stoker" if ours else "other" for ours in batch["ours"].tolist())


def take_records():
    batches, makers = _batches.copy(), sorted(_makers)
    _batches.clear()
    _makers.clear()
    return batches, makers


def play(scenario, kind, label):
    """Runs one scenario on this rank, and saves what it saw."""
    folder = Path(f"{scenario.__name__}-{label}")
    folder.mkdir(exist_ok=True)
    result = scenario(kind, folder)
    batches, makers = take_records()
    outcome = {"batches": batches, "makers": makers, "result": result}
    (folder / f"rank{os.environ['RANK']}.json").write_text(json.dumps(outcome))


class Job:
    """Two ranks of a script in this folder, run to their end."""

    def __init__(self, script, folder):
        self._folder = folder
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
        job |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""}
        command, ranks = [sys.executable, Path(__file__).with_name(script)], []
        try:
            for rank in "01":
                with (folder / f"log{rank}").open("w") as log:
                    variables = os.environ | job | {"RANK": rank, "LOCAL_RANK": rank}
                    ranks.append(subprocess.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log))
            # A rank whose peer has died fails in its next collective.
            assert [rank.wait(TIMEOUT_SECONDS) for rank in ranks] == [0, 0], self.log(0) + self.log(1)
        finally:
            for rank in ranks:
                rank.kill()
                rank.wait()

    def log(self, rank):
        return (self._folder / f"log{rank}").read_text()

    def outcomes(self, scenario, label):
        return [json.loads((self._folder / f"{scenario}-{label}/rank{rank}.json").read_text()) for rank in "01"]

    def check(self, scenario, label, makers):
        """The scenario's run of that label is the same as with `DataLoader`, and these workers made its samples."""
        for ours, theirs in zip(self.outcomes(scenario, label), self.outcomes(scenario, "torch"), strict=True):
            assert theirs["batches"] and theirs["makers"] == ["other"]
            assert ours == theirs | {"makers": makers}

    def indices(self, scenario, label):
        """The samples that each rank saw, in order."""
        outcomes = self.outcomes(scenario, label)
        return [[int(index) for batch, _ in outcome["batches"] for index in batch] for outcome in outcomes]
