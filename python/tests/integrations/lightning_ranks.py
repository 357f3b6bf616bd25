"""One rank of test_lightning.py's job."""

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from ranks import Samples, Stream, play, record, take_records
from torch.utils import data

import stoker


class Net(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def training_step(self, batch, _):
        record(batch)
        return (self.weight * batch["x"] - 1).square().mean()

    def validation_step(self, batch, _):
        record(batch)
        self.log("mean", batch["x"].mean(), sync_dist=True, batch_size=len(batch["x"]))

    def predict_step(self, batch, _):
        record(batch)
        return (self.weight * batch["x"]).tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.001)


def trainer(folder, **options):
    lightning.seed_everything(0, workers=True, verbose=False)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    options = {"enable_checkpointing": "callbacks" in options, "max_epochs": 2} | options
    return lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", default_root_dir=folder, **quiet, **options)


def fit(kind, folder):
    net, job = Net(), trainer(folder, accumulate_grad_batches=3)
    job.fit(net, kind(Samples(16), 2, shuffle=True, num_workers=2), kind(Samples(7), 2, num_workers=1))
    return net.weight.item(), job.global_step, job.callback_metrics["mean"].item()


def fit_from_a_hook(kind, folder):
    class Custom(kind):
        def __init__(self, count, **options):
            super().__init__(Samples(count), **options)

    class Data(lightning.LightningDataModule):
        def train_dataloader(self):
            options = {"batch_size": 2, "shuffle": True, "drop_last": True, "num_workers": 1}
            return Custom(13, persistent_workers=True, **options)

    net = Net()
    trainer(folder).fit(net, Data())
    return net.weight.item()


def fit_a_stream(kind, folder):
    net = Net()
    trainer(folder, limit_train_batches=3).fit(net, kind(Stream(12), 2, num_workers=2))
    return net.weight.item()


def predict(kind, folder):
    class Indices(lightning.pytorch.callbacks.BasePredictionWriter):
        def write_on_epoch_end(self, _trainer, _net, _predictions, indices):
            self.indices = indices

    job = trainer(folder, callbacks=[writer := Indices("epoch")], enable_checkpointing=False)
    return job.predict(Net(), kind(Samples(11), 2, num_workers=1)), writer.indices


def resume(kind, folder):
    """From the end of an epoch, which is where a `DataLoader` resumes."""
    for epochs, checkpoint in ((1, None), (3, folder / "saved.ckpt")):
        take_records()
        net, job = Net(), trainer(folder, max_epochs=epochs, callbacks=[ModelCheckpoint(folder, "saved")])
        job.fit(net, kind(Samples(12), 2, shuffle=True, num_workers=1), ckpt_path=checkpoint)
    return net.weight.item(), job.global_step


def fabric(kind, _folder):
    fabric = lightning.Fabric(accelerator="cpu", devices=2, strategy="ddp")
    fabric.launch()
    fabric.seed_everything(0, workers=True, verbose=False)
    net = torch.nn.Linear(1, 1)
    net, optimizer = fabric.setup(net, torch.optim.SGD(net.parameters(), 0.001))
    loader, gathered = fabric.setup_dataloaders(kind(Samples(15), 2, shuffle=True, num_workers=2)), []
    for _ in range(2):
        for step, batch in enumerate(loader):
            record(batch)
            gathered.append(fabric.all_gather(batch["x"]).tolist())
            with fabric.no_backward_sync(net, enabled=step % 2 == 0):
                fabric.backward(net(batch["x"][:, None]).square().mean())
            if step % 2:
                optimizer.step()
                optimizer.zero_grad()
    return gathered, net.weight.item(), len(loader)


def fabric_resume(kind, folder):
    class Batches(data.BatchSampler):
        """Fabric rebuilds a batch sampler only if it is of a subclass."""

    fabric = lightning.Fabric(accelerator="cpu", devices=2, strategy="ddp")
    fabric.launch()
    fabric.seed_everything(0, workers=True, verbose=False)
    for epoch in range(2):
        shuffler = torch.Generator().manual_seed(1)
        if epoch:
            shuffler.set_state(fabric.load(folder / "saved.ckpt")["shuffler"])
        batches = Batches(data.RandomSampler(Samples(12)), 2, drop_last=False)
        loader = fabric.setup_dataloaders(kind(Samples(12), batch_sampler=batches, num_workers=1, generator=shuffler))
        for batch in loader:
            record(batch)
        fabric.save(folder / "saved.ckpt", {"shuffler": shuffler.get_state()})


if __name__ == "__main__":
    for scenario in (fit_from_a_hook, fit, fit_a_stream, predict, resume, fabric, fabric_resume):
        play(scenario, stoker.Loader, "stoker")
        play(scenario, data.DataLoader, "torch")
