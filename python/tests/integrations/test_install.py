"""Turning the adapters on, in a single process."""

from programs import run

PREAMBLE = """
import multiprocessing, sys, threading, warnings
import stoker

def maker(_samples):
    return [multiprocessing.current_process().name, threading.current_thread().name]
"""


def test_an_adapter_waits_for_its_framework_and_keeps_our_arguments():
    run(
        PREAMBLE
        + """
stoker.integrations.install()
stoker.integrations.install("accelerate", "lightning")
assert not {"torch", "accelerate", "transformers", "lightning"} & set(sys.modules)
import accelerate, importlib.machinery, inspect, transformers.trainer
assert transformers.trainer.DataLoader is stoker.Loader
assert type(accelerate.data_loader.__loader__) is importlib.machinery.SourceFileLoader
assert list(inspect.signature(accelerate.skip_first_batches).parameters) == ["dataloader", "num_batches"]

loader = stoker.Loader(range(4), num_workers=1, collate_fn=maker, worker_method="thread")
prepared = accelerate.Accelerator(cpu=True).prepare(loader)
skip = accelerate.skip_first_batches
for each in (prepared, skip(prepared, 1), skip(dataloader=loader, num_batches=1)):
    process, thread = next(iter(each))
    assert process == "MainProcess" and thread.startswith("stoker"), (process, thread)
assert prepared.describe()["advice"]
"""
    )


def test_a_framework_that_is_not_as_expected_is_left_as_it_was():
    run(
        PREAMBLE
        + """
import accelerate, torch, transformers.trainer
from stoker.integrations import _accelerate

theirs = accelerate.data_loader
fetch, prepare = theirs.DataLoaderDispatcher._fetch_batches, theirs.prepare_data_loader.__code__
theirs.DataLoaderDispatcher._fetch_batches = lambda self, count, iterator: None
with warnings.catch_warnings(record=True) as caught:
    stoker.integrations.install("accelerate")
assert [each.category for each in caught] == [RuntimeWarning] and "_fetch_batches has other" in str(caught[0].message)
assert theirs.prepare_data_loader.__code__ is prepare
assert not hasattr(accelerate.checkpointing.save_accelerator_state, "__wrapped__")
assert transformers.trainer.DataLoader is torch.utils.data.DataLoader

theirs.DataLoaderDispatcher._fetch_batches = fetch
_accelerate.adapt(theirs)
transformers.Trainer.is_plain = lambda self, loader: isinstance(loader, DataLoader)
with warnings.catch_warnings(record=True) as caught:
    stoker.integrations._adapt("_transformers", transformers.trainer)
assert "is_plain" in str(caught[0].message) and transformers.trainer.DataLoader is torch.utils.data.DataLoader
"""
    )
