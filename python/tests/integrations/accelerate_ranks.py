"""One rank of test_accelerate.py's job."""

import os
import pickle

import torch
import transformers
from accelerate import Accelerator, DataLoaderConfiguration, skip_first_batches
from accelerate.utils import set_seed
from ranks import Samples, Stream, play, record
from torch.utils import data

import stoker

RANK = int(os.environ["RANK"])


def accelerator(accumulate=1, **options):
    """Each rank has its own seed, so that the shuffles agree only if Accelerate makes them."""
    set_seed(RANK)
    config = DataLoaderConfiguration(**options)
    return Accelerator(cpu=True, gradient_accumulation_steps=accumulate, dataloader_config=config)


def two_epochs(job, loader):
    gathered, loader = [], job.prepare(loader)
    for _ in range(2):
        for batch in loader:
            record(batch)
            gathered.append(job.gather_for_metrics(batch["x"]).tolist())
    return gathered


def sharded(kind, _folder):
    return two_epochs(accelerator(), kind(Samples(13), 2, shuffle=True, num_workers=2))


def split_and_seedable(kind, _folder):
    job = accelerator(split_batches=True, use_seedable_sampler=True, data_seed=5)
    return two_epochs(job, kind(Samples(13), 4, shuffle=True, num_workers=1, persistent_workers=True))


def sampler_of_batches(kind, _folder):
    class Batches(Samples):
        def __getitem__(self, indices):
            return data.default_collate([Samples.__getitem__(self, index) for index in indices])

    sampler = data.BatchSampler(data.SequentialSampler(range(10)), 2, drop_last=False)
    return two_epochs(accelerator(), kind(Batches(10), None, sampler=sampler, num_workers=1))


def dispatched(kind, _folder):
    return two_epochs(accelerator(dispatch_batches=True), kind(Samples(14), 2, shuffle=True, num_workers=1))


def dispatched_stream(kind, _folder):
    return two_epochs(accelerator(), kind(Stream(13), 2, num_workers=1))


def sharded_stream(kind, _folder):
    return two_epochs(accelerator(dispatch_batches=False), kind(Stream(13), 2, num_workers=1))


def stateful(kind, _folder):
    job = accelerator(use_stateful_dataloader=True)
    set_seed(0)
    return two_epochs(job, kind(Samples(13), 2, shuffle=True, num_workers=2))


def accumulated(kind, _folder):
    job, net, synced = accelerator(accumulate=2), torch.nn.Linear(1, 1), []
    loader = kind(Samples(20), 2, shuffle=True, num_workers=1)
    net, optimizer, loader = job.prepare(net, torch.optim.SGD(net.parameters(), 0.001), loader)
    for batch in loader:
        record(batch)
        with job.accumulate(net):
            job.backward(net(batch["x"][:, None]).square().mean())
            optimizer.step()
            optimizer.zero_grad()
        synced.append(job.sync_gradients)
    return synced, net.module.weight.item()


def skipped(kind, _folder):
    for dispatch, dataset in ((False, Samples(12)), (True, Samples(12)), (False, Stream(12)), (True, Stream(12))):
        job, loader = accelerator(dispatch_batches=dispatch), kind(dataset, 2, num_workers=1)
        for each in (job.prepare(loader), loader) if dispatch else (job.prepare(loader),):
            for batch in skip_first_batches(each, 2):
                record(batch)


def pickled(kind, _folder):
    loader = accelerator().prepare(kind(Samples(8), 2, shuffle=True, num_workers=1))
    for batch in pickle.loads(pickle.dumps(loader)):
        record(batch)
    return hasattr(loader, "dl_state_dict")


def saved_state(kind, folder, dataset=None, workers=1, skipped=0, **options):
    """Returns the steps of an unbroken run, and those after a load of each of its saves. A step draws a number too."""

    def start():
        job = accelerator(use_stateful_dataloader=True, **options)
        return job, job.prepare(kind(dataset or Samples(16), 2, shuffle=not dataset, num_workers=workers))

    def steps(loader, epochs):
        for _ in range(epochs):
            for batch in loader:
                yield batch["x"].tolist(), batch["noise"].tolist(), torch.rand(()).item()

    (job, loader), unbroken, resumed = start(), [], {}
    list(steps(loader, skipped))
    for step in steps(loader, 2):
        unbroken.append(step)
        if len(unbroken) in (2, 4):
            job.save_state(folder / str(len(unbroken)))
    job.wait_for_everyone()
    for taken in (2, 4):
        job, loader = start()
        job.load_state(folder / str(taken))
        resumed[taken] = list(steps(loader, 2 - taken // 4))
    return unbroken, resumed


def saved_state_with_a_seedable_sampler(kind, folder):
    """The saves are in the second epoch, whose number decides the shuffle."""
    return saved_state(kind, folder, skipped=1, use_seedable_sampler=True, data_seed=3)


def saved_state_of_one_rank(kind, folder):
    """Only the first rank saves. Returns the indices of the rest of the epoch, unbroken and resumed."""

    def start():
        job = accelerator(use_stateful_dataloader=True)
        set_seed(0)
        return job, job.prepare(kind(Samples(16), 2, shuffle=True, num_workers=1))

    job, loader = start()
    list(loader)
    next(batches := iter(loader))
    if job.is_main_process:
        job.save_state(folder)
    unbroken = [batch["x"].tolist() for batch in batches]
    job.wait_for_everyone()
    job, loader = start()
    job.load_state(folder)
    return unbroken, [batch["x"].tolist() for batch in loader]


def saved_state_without_workers(kind, folder):
    return saved_state(kind, folder, workers=0)


def saved_state_dispatched(kind, folder):
    return saved_state(kind, folder, dispatch_batches=True)


def saved_state_of_a_stream(kind, folder):
    return saved_state(kind, folder, Stream(16))


class Net(torch.nn.Linear):
    def forward(self, x, noise, ours, labels=None):
        record({"x": x, "noise": noise, "ours": ours})
        outputs = self.weight[0] * x
        return {"loss": (outputs - 1).square().mean(), "outputs": outputs}


def trainer_job(trainer, folder, dataset, **options):
    """Trains, resumes in the middle of the second epoch, and predicts."""
    options |= {"per_device_train_batch_size": 2, "per_device_eval_batch_size": 2, "gradient_accumulation_steps": 2}
    options |= {"save_steps": 4, "max_steps": 7, "dataloader_num_workers": 1, "dataloader_pin_memory": False}
    options |= {"use_cpu": True, "ddp_backend": "gloo", "report_to": [], "disable_tqdm": True, "label_names": []}
    arguments, results = transformers.TrainingArguments(folder, **options), []
    for checkpoint in (None, str(folder / "checkpoint-4")):
        set_seed(0)
        job = trainer(Net(1, 1, bias=False), arguments, train_dataset=dataset)
        job.train(checkpoint)
        results.append(job.model.weight.item())
    return results, job.predict(Samples(7)).predictions[1].tolist()


def trainer(_kind, folder):
    return trainer_job(transformers.Trainer, folder, Samples(24))


def trainer_on_a_stream(_kind, folder):
    return trainer_job(transformers.Trainer, folder, Stream(24), dataloader_persistent_workers=True)


def trainer_with_a_loader(kind, folder):
    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            return self.accelerator.prepare(kind(self.train_dataset, 2, shuffle=True, num_workers=1))

    return trainer_job(Trainer, folder, Samples(24))


if __name__ == "__main__":
    scenarios = [sharded, split_and_seedable, sampler_of_batches, dispatched, dispatched_stream, sharded_stream]
    scenarios += [stateful, accumulated, skipped, pickled, trainer_with_a_loader]
    for scenario in (*scenarios, trainer, trainer_on_a_stream):
        play(scenario, data.DataLoader, "torch")
    for scenario in scenarios:
        play(scenario, stoker.Loader, "dropped")
    stoker.integrations.install("accelerate")
    for scenario in (*scenarios, trainer, trainer_on_a_stream):
        play(scenario, stoker.Loader, "kept")
    play(sharded, data.DataLoader, "plain")
    play(saved_state_of_one_rank, stoker.Loader, "kept")
    play(saved_state_with_a_seedable_sampler, stoker.Loader, "kept")
    for scenario in (saved_state, saved_state_without_workers, saved_state_dispatched, saved_state_of_a_stream):
        play(scenario, stoker.Loader, "kept")
