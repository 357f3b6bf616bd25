"""The stand-in for PyTorch's CUDA calls keeps the rules that tests on it rely on."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

import pytest
import torch

import torch_cuda_standin
from programs import run_on_standin


@contextmanager
def paused() -> Iterator[None]:
    torch_cuda_standin.driver().standin_set(b"STANDIN_PAUSED", b"1")
    yield
    torch_cuda_standin.driver().standin_set(b"STANDIN_PAUSED", None)


def check_operators_and_gradients_agree_with_the_cpu() -> None:
    model = torch.nn.Sequential(torch.nn.Linear(5, 4), torch.nn.ReLU(), torch.nn.Linear(4, 3))
    inputs, labels, found = torch.rand(6, 5), torch.arange(6) % 3, []
    for device in ("cpu", "cuda:1"):
        loss = torch.nn.functional.cross_entropy(model.to(device)(inputs.to(device)), labels.to(device))
        assert loss.device == torch.device(device)
        found.append([loss.item(), *(it.cpu() for it in torch.autograd.grad(loss, list(model.parameters())))])
    torch.testing.assert_close(*found)
    with pytest.raises(RuntimeError, match="same device"):
        inputs.cuda() + inputs


def check_a_copy_reads_pinned_memory_in_its_turn_and_keeps_it() -> None:
    source = torch.zeros(4).pin_memory()
    address = source.data_ptr()
    with paused():
        arrived = source.to("cuda", non_blocking=True)
        source += 1
        del source
        assert torch.zeros(4).pin_memory().data_ptr() != address
    assert arrived.tolist() == [1] * 4


def check_only_record_stream_keeps_a_block_from_its_own_stream() -> None:
    side = torch.cuda.Stream()
    for size, recorded in ((1000, False), (2000, True)):
        tensor = torch.empty(size, device="cuda")
        address = tensor.data_ptr()
        with paused():
            with torch.cuda.stream(side):
                tensor.sum()
            (tensor[1:] if recorded else torch.from_dlpack(tensor)).record_stream(side)
            del tensor
            with torch.cuda.stream(side):
                assert torch.empty(size, device="cuda").data_ptr() != address
            other = torch.empty(size, device="cuda")
            assert (other.data_ptr() != address) == recorded
        side.synchronize()
    assert torch.empty(size, device="cuda").data_ptr() == address


def check_a_graph_runs_only_when_replayed_and_its_capture_is_the_drivers() -> None:
    total, graph, driver = torch.zeros(2, device="cuda"), torch.cuda.CUDAGraph(), torch_cuda_standin.driver()
    with torch.cuda.graph(graph):
        status = ctypes.c_int()
        driver.cuStreamIsCapturing(ctypes.c_void_p(torch.cuda.current_stream().cuda_stream), ctypes.byref(status))
        assert status.value == 1 and torch.cuda.is_current_stream_capturing()
        total += torch.arange(2, device="cuda") * 2
    assert total.tolist() == [0, 0]
    graph.replay()
    graph.replay()
    assert total.tolist() == [0, 4]


def check_dataloader_pins_its_batches() -> None:
    batches = list(torch.utils.data.DataLoader(torch.arange(4), 2, num_workers=1, pin_memory=True))
    assert [(batch.is_pinned(), batch.cuda().tolist()) for batch in batches] == [(True, [0, 1]), (True, [2, 3])]


def test_it_keeps_pytorchs_rules() -> None:
    """In one process, since importing PyTorch takes longer than all the checks."""
    output = run_on_standin("""
        import test_torch_cuda_standin as tests
        tests.torch_cuda_standin.install()
        print(len([check() for name, check in vars(tests).items() if name.startswith("check_")]))
    """)
    assert output == "5\n"
