"""Lightning's `Trainer` resumes on the batches of an unbroken run, from wherever it saves a checkpoint."""

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from ranks import Job
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset
from torchdata.stateful_dataloader.sampler import RandomSampler, StatefulDistributedSampler

import stoker
from samples import FunctionDataset

pytestmark = pytest.mark.filterwarnings("ignore")

DATASET = FunctionDataset(8, lambda index: index + torch.rand(()))
PERSISTENT = {"num_workers": 2, "persistent_workers": True}


class Unsized(IterableDataset):
    def __iter__(self):
        return (index + torch.rand(()) for index in range(8))


class StatefulUnsized(IterableDataset):
    position = 0

    def __iter__(self):
        while self.position < 8:
            self.position += 1
            yield self.position + torch.rand(())
        self.position = 0

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def training_step(self, batch):
        parts = batch.values() if isinstance(batch, dict) else [batch]
        self.seen.append([part.tolist() for part in parts])
        return self.weight * torch.rand(())

    def validation_step(self, *_):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def fit(loader, checkpoint, callbacks=(), validation=None, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        accelerator="cpu",
        callbacks=list(callbacks),
        enable_checkpointing=bool(callbacks),
        **quiet | {"max_epochs": 3} | options,
    )
    trainer.fit(model := Model(), loader, validation, ckpt_path=checkpoint)
    return model.seen


def check(folder, make, saves, **options):
    torch.manual_seed(0)
    unbroken = fit(make(), None, [ModelCheckpoint(folder, "{step}", save_top_k=-1, **saves)], **options)
    checkpoints = {int(path.stem.removeprefix("step=")): path for path in folder.iterdir()}
    assert len(checkpoints) >= 3
    for step in sorted(checkpoints)[:-1]:
        torch.load(checkpoints[step], weights_only=True)
        torch.manual_seed(1)
        assert fit(make(), checkpoints[step], **options) == unbroken[step:], step


LOADERS = {
    "shuffle": lambda: stoker.Loader(DATASET, 2, shuffle=True),
    "workers": lambda: stoker.Loader(DATASET, 2, shuffle=True, num_workers=2),
    "set_epoch": lambda: stoker.Loader(DATASET, 2, sampler=DistributedSampler(DATASET, 1, 0), **PERSISTENT),
    "stateful sampler": lambda: stoker.Loader(DATASET, 2, sampler=StatefulDistributedSampler(DATASET, 1, 0)),
    "stateful iterator": lambda: stoker.Loader(DATASET, 2, sampler=RandomSampler(DATASET), num_workers=1),
    "no length": lambda: stoker.Loader(Unsized(), 2, num_workers=1),
    "no length or workers": lambda: stoker.Loader(Unsized(), 2),
    "no length, stateful": lambda: stoker.Loader(StatefulUnsized(), 2, **PERSISTENT),
    "no length or workers, stateful": lambda: stoker.Loader(StatefulUnsized(), 2),
    "two loaders": lambda: {name: stoker.Loader(DATASET, 2, shuffle=True) for name in "ab"},
}
AFTER_EPOCHS = {"save_on_train_epoch_end": True}


@pytest.mark.parametrize("name", LOADERS)
def test_checkpoints_after_steps(name, tmp_path):
    check(tmp_path, LOADERS[name], {"every_n_train_steps": 2})


@pytest.mark.parametrize("name", ["shuffle", "stateful iterator", "no length", "two loaders"])
def test_checkpoints_after_epochs_when_training_by_steps(name, tmp_path):
    """Lightning counts the last epoch twice here, with any loader, so an order from `set_epoch` would differ."""
    check(tmp_path, LOADERS[name], AFTER_EPOCHS, max_steps=12, max_epochs=-1)


@pytest.mark.parametrize("num_workers", [0, 1])
def test_checkpoints_after_epochs_are_otherwise_resumed_as_with_pytorchs_loader(num_workers, tmp_path):
    """Lightning saves the loader's state in these, but does not load it."""

    def resumed(kind):
        torch.manual_seed(0)
        saver = ModelCheckpoint(tmp_path / kind.__name__, "{epoch}", save_top_k=-1)
        unbroken = fit(kind(DATASET, 2, shuffle=True, num_workers=num_workers), None, [saver])
        return unbroken, fit(kind(DATASET, 2, shuffle=True, num_workers=num_workers), f"{saver.dirpath}/epoch=0.ckpt")

    assert resumed(stoker.Loader) == resumed(DataLoader)


@pytest.mark.parametrize("name", ["shuffle", "set_epoch", "stateful sampler"])
def test_epochs_that_are_cut_short(name, tmp_path):
    check(tmp_path, LOADERS[name], {"every_n_train_steps": 1}, limit_train_batches=2)


@pytest.mark.parametrize("interval", [1.0, 2])
@pytest.mark.parametrize("name", ["shuffle", "no length"])
def test_checkpoints_after_validation(name, interval, tmp_path):
    options = {"validation": stoker.Loader(range(2)), "val_check_interval": interval, "num_sanity_val_steps": 0}
    check(tmp_path, LOADERS[name], {"save_on_train_epoch_end": False}, **options)


def test_two_ranks_resume_on_their_own_samples_from_the_first_ranks_state(tmp_path):
    first, second = Job("lightning_resume_ranks.py", tmp_path).outcomes("resume", "stoker")
    assert len(first["batches"]) == 10
    assert first["batches"] == first["result"]
    assert [indices for indices, _ in second["batches"]] == [indices for indices, _ in second["result"]]
    assert all(ours[1] != theirs[1] for ours, theirs in zip(first["batches"], second["batches"], strict=True))
