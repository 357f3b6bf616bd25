"""DLPack between Stoker and PyTorch on a GPU. One side is always late, so a missing wait shows as wrong values."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pytest

import stoker
from cuda_torch import ON_STAND_IN, keep_busy, torch

COUNT = 256 if ON_STAND_IN else 1 << 20
LAG_MS = 20 if ON_STAND_IN else 50


@pytest.fixture(params=["default stream", "side stream"], autouse=True)
def stream(request: pytest.FixtureRequest) -> Iterator[None]:
    # The first launch of a kernel loads it, which may wait for the device.
    keep_busy(0)
    torch.zeros(COUNT, device="cuda").fill_(1).neg()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream() if request.param == "side stream" else torch.cuda.current_stream()):
        yield


@pytest.fixture
def channel() -> Iterator[stoker.Channel]:
    with stoker.Channel("gpu0") as channel:
        yield channel


def ramp() -> np.ndarray[tuple[int], np.dtype[np.float32]]:
    return np.arange(COUNT, dtype=np.float32)


def test_pytorch_takes_an_array_of_each_type_where_it_lies() -> None:
    for dtype in (torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.uint8, torch.bool):
        sent = torch.arange(24).view(2, 3, 4).to(dtype)
        array = stoker.to_device(sent, "gpu0")
        taken = torch.from_dlpack(array)
        assert (taken.device, taken.dtype, taken.data_ptr()) == (torch.device("cuda", 0), dtype, array.address)
        del array
        assert torch.equal(taken.cpu(), sent)


def test_an_arrays_memory_is_not_reused_before_pytorch_has_read_it() -> None:
    taken = torch.from_dlpack(stoker.to_device(ramp(), "gpu0"))
    keep_busy(LAG_MS)
    negated = taken.neg()
    del taken
    stoker.to_device(np.zeros(COUNT, np.float32), "gpu0")
    np.testing.assert_array_equal(negated.cpu().numpy(), -ramp())


def test_a_queues_slot_is_not_reused_before_pytorch_has_read_it() -> None:
    with stoker.Queue([4 * COUNT], device="gpu0", capacity=2) as queue:
        producer, consumer = stoker.Producer(queue.name, device="gpu0"), stoker.Consumer(queue.name, device="gpu0")
        negated = []
        for number in range(6):
            producer.push(ramp() + number)
            batch = consumer.get()
            assert batch is not None
            taken = torch.from_dlpack(batch[0])
            keep_busy(LAG_MS)
            negated.append(taken.neg())
            del batch, taken
        for number, result in enumerate(negated):
            np.testing.assert_array_equal(result.cpu().numpy(), -(ramp() + number))


def test_pytorch_waits_for_a_channels_result_and_keeps_it(channel: stoker.Channel) -> None:
    channel.apply("Neg", channel.put(ramp())).numpy()
    operand = channel.put(ramp() + 1)
    channel.sync()
    with torch.cuda.stream(torch.cuda.ExternalStream(channel.stream.raw)):
        keep_busy(LAG_MS)
    early = torch.from_dlpack(channel.apply("Neg", operand)).neg()
    taken = torch.from_dlpack(channel.apply("Neg", operand))
    keep_busy(LAG_MS)
    late = taken.neg()
    del taken
    channel.apply("Neg", channel.put(ramp())).numpy()
    for result in (early, late):
        np.testing.assert_array_equal(result.cpu().numpy(), ramp() + 1)


def test_a_channel_waits_for_pytorchs_writes_and_keeps_the_tensor(channel: stoker.Channel) -> None:
    channel.apply("Neg", channel.put(ramp())).numpy()
    source = torch.zeros(COUNT, device="cuda")
    keep_busy(LAG_MS)
    source.fill_(7)
    borrowed = channel.borrow(source)
    del source
    torch.zeros(COUNT, device="cuda")
    np.testing.assert_array_equal(channel.apply("Neg", borrowed).numpy(), np.full(COUNT, -7))


def test_strides_and_offsets_pass_through_a_channel_in_both_directions(channel: stoker.Channel) -> None:
    whole = torch.arange(48.0).view(6, 8)
    part = whole.cuda()[1:, ::2].t()
    borrowed = channel.borrow(part)
    back = torch.from_dlpack(borrowed)
    assert (back.data_ptr(), back.stride()) == (part.data_ptr(), part.stride())
    assert torch.equal(torch.from_dlpack(channel.apply("Neg", borrowed)).cpu(), whole[1:, ::2].t().neg())
