"""The rounds of frameworks.cpp. For each line `WORK ENTRANT 1` it prints the seconds of one epoch.

The models are trivial, and the frameworks neither log nor save. The entrant `list` has no loader, so it shows the time
that the framework takes by itself.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import sys
import tempfile
import time
import warnings
from typing import Any

import lightning
import torch
import transformers
from loader import WORKERS, fashion_mnist
from torch.utils import data

import stoker

LOADERS: dict[str, Any] = {"stoker": stoker.Loader, "pytorch": data.DataLoader}
IMAGES_IN_BATCH = 128
TEXTS, TEXTS_IN_BATCH, TOKENS = 32_000, 32, 128


class Brightness(lightning.LightningModule):  # type: ignore[misc]
    """Predicts an image's label from one pixel."""

    def __init__(self) -> None:
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.zeros(())), 0

    def training_step(self, batch: Any, _index: int) -> Any:
        images, labels = batch
        self.seen += len(labels)
        return torch.nn.functional.mse_loss(self.weight * images[:, 14, 14], labels.float())

    def configure_optimizers(self) -> Any:
        return torch.optim.SGD(self.parameters(), 1e-6)


def time_lightning(entrant: str) -> float:
    if entrant == "list":
        # Lightning would take a list for several loaders.
        loader = iter(list(stoker.Loader(fashion_mnist(), IMAGES_IN_BATCH, shuffle=True)))
    else:
        loader = LOADERS[entrant](fashion_mnist(), IMAGES_IN_BATCH, shuffle=True, num_workers=WORKERS)
    model, trainer = Brightness(), lightning.Trainer(accelerator="cpu", max_epochs=1, barebones=True)
    start = time.perf_counter()
    trainer.fit(model, loader)
    seconds = time.perf_counter() - start
    assert model.seen == len(fashion_mnist())
    return seconds


class Length(torch.nn.Module):  # type: ignore[misc]
    """Predicts a text's label from its length. It takes the arguments of a BERT classifier."""

    def __init__(self) -> None:
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.zeros(())), 0

    def forward(self, input_ids: Any, token_type_ids: Any, attention_mask: Any, labels: Any) -> Any:
        self.seen += len(labels)
        return {"loss": torch.nn.functional.mse_loss(self.weight * attention_mask.sum(1), labels.float())}


@functools.cache
def texts() -> list[dict[str, Any]]:
    """Random tokens, padded as a tokeniser does with `padding="max_length"` and `return_tensors="pt"`."""
    mask = (torch.arange(TOKENS) < torch.randint(8, TOKENS, (TEXTS, 1))).long()
    columns = {
        "input_ids": torch.randint(30_000, mask.shape) * mask,
        "token_type_ids": torch.zeros_like(mask),
        "attention_mask": mask,
    }
    return [{name: each[index] for name, each in columns.items()} | {"label": index % 2} for index in range(TEXTS)]


def time_trainer(entrant: str) -> float:
    """The Trainer makes its own loader. The adapter stays installed, so `pytorch` undoes its choice of class."""
    stoker.integrations.install("accelerate")
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=TEXTS_IN_BATCH,
            dataloader_num_workers=WORKERS,
            dataloader_pin_memory=False,
            num_train_epochs=1,
            optim="sgd",
            max_grad_norm=0,
            save_strategy="no",
            logging_strategy="no",
            report_to=[],
            disable_tqdm=True,
            use_cpu=True,
        )
        trainer = transformers.Trainer(model := Length(), arguments, train_dataset=texts())
        transformers.trainer.DataLoader = LOADERS.get(entrant, stoker.Loader)
        if entrant == "list":
            trainer.get_train_dataloader = list(trainer.get_train_dataloader()).copy
        start = time.perf_counter()
        trainer.train()
        seconds = time.perf_counter() - start
    assert model.seen == TEXTS
    return seconds


def main() -> None:
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    while line := sys.stdin.readline():
        work, entrant, _ = line.split()
        # The Trainer prints a summary.
        with contextlib.redirect_stdout(None):
            seconds = time_trainer(entrant) if work == "trainer-text" else time_lightning(entrant)
        print(seconds, flush=True)


if __name__ == "__main__":
    main()
