"""Memory that tensors share with NumPy, PyTorch and queues."""

from __future__ import annotations

import collections
import weakref
from typing import Any

import numpy as np
import pytest
import torch

import stoker
from programs import run_on_standin
from stoker import _dlpack


def address(array: Any) -> int:
    capsule = _dlpack.capsule_of(array)
    return int(_dlpack.tensor_in(capsule).data)


def header_of(capsule: Any) -> _dlpack.Managed:
    return _dlpack.Managed.from_address(_dlpack._pointer_of(capsule, b"dltensor_versioned"))


def numbers() -> Any:
    return np.arange(64 * 512, dtype=np.float32).reshape(64, 512)


@pytest.mark.parametrize("index", [np.s_[:], np.s_[1:, ::3], np.s_[2, 5, ...], np.s_[:, None, 7]])
def test_numpys_views_go_in_and_out_with_their_strides_and_no_copy(index: Any) -> None:
    channel, source = stoker.Channel("cpu"), numbers()[index].T
    source.flags.writeable = False
    tensor = channel.borrow(source)
    back = np.from_dlpack(tensor)
    assert (back.ctypes.data, back.shape, back.flags.writeable) == (source.ctypes.data, source.shape, False)
    assert back.tolist() == source.tolist() and (tensor + 1).numpy().tolist() == (source + 1).tolist()


def test_a_tensor_that_pytorch_negates_lazily_keeps_its_sign() -> None:
    channel, negated = stoker.Channel("cpu"), torch.tensor([1j]).conj().imag
    assert [make(negated).numpy().tolist() for make in (channel.put, channel.borrow)] == [[-1], [-1]]


def test_text_is_not_an_operand() -> None:
    with pytest.raises(TypeError):
        stoker.Channel("cpu").put(1.0) + "a"


def test_views_that_run_backwards_repeat_or_are_empty_are_read_and_exported() -> None:
    channel = stoker.Channel("cpu")
    for source in (numbers()[::-1, ::-2], np.broadcast_to(numbers()[0], (3, 512)), numbers()[:0]):
        assert torch.from_dlpack(channel.borrow(source)).tolist() == source.tolist()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.bool, torch.complex64, torch.int64])
def test_pytorchs_tensors_go_in_and_out_with_no_copy(dtype: Any) -> None:
    channel, source = stoker.Channel("cpu"), torch.from_numpy(numbers()).to(dtype)[:, 1::2]
    back = torch.from_dlpack(channel.apply("Transpose", channel.borrow(source)))
    assert (back.data_ptr(), back.stride(), back.dtype) == (source.data_ptr(), (2, 512), dtype)
    assert torch.equal(back, source.t())


def test_an_export_keeps_its_memory_whether_or_not_anyone_takes_it_and_a_copy_is_the_importers_own() -> None:
    channel, pool = stoker.Channel("cpu"), stoker.Pool("cpu")
    before = pool.statistics()["in_use"]
    tensor = channel.put(numbers())
    own = np.from_dlpack(tensor, copy=True)
    own[:] = 0
    for export in (torch.from_dlpack, stoker.Tensor.__dlpack__):
        kept = export(-tensor)
        channel.sync()
        assert pool.statistics()["in_use"] == before + 2 * own.nbytes
        del kept
        assert pool.statistics()["in_use"] == before + own.nbytes
    assert tensor.numpy().tolist() == numbers().tolist()


def test_a_copy_that_an_importer_asks_for_is_made_and_flagged() -> None:
    tensor = stoker.Channel("cpu").put(numbers())
    for source in (tensor, tensor.array()):
        capsule = _dlpack.capsule_of(source, copy=True)
        assert header_of(capsule).flags == 2 and header_of(capsule).tensor.data != address(tensor)
        assert np.from_dlpack(source, copy=True).tolist() == numbers().tolist()


def test_an_export_with_no_elements_has_no_address() -> None:
    tensor = stoker.Channel("cpu").put(numbers()[:0])
    capsule = _dlpack.capsule_of(tensor)
    assert header_of(capsule).tensor.data is None and np.from_dlpack(tensor).shape == (0, 512)


def test_an_export_of_a_later_major_version_is_refused() -> None:
    class Later:
        def __dlpack_device__(self) -> tuple[int, int]:
            return 1, 0

        def __dlpack__(self, **options: Any) -> Any:
            capsule = numbers().__dlpack__(**options)
            header_of(capsule).version = 2
            return capsule

    with pytest.raises(BufferError, match="DLPack 2"):
        stoker.Channel("cpu").borrow(Later())


def test_borrowed_memory_is_never_written_and_is_kept_until_its_last_use() -> None:
    channel, source = stoker.Channel("cpu"), np.ones(1 << 20, np.float32)
    alive = weakref.ref(source)
    assert (-channel.borrow(source)).numpy()[0] == -1 and (source == 1).all()
    view = channel.apply("Reshape", channel.borrow(source), [2, -1])
    del source
    channel.sync()
    assert alive() is not None and (view.numpy() == 1).all()
    del view
    channel.sync()
    assert alive() is None


def test_borrowed_arrays_are_released_without_a_wait_and_a_refused_one_is_not_kept() -> None:
    channel, sources = stoker.Channel("cpu"), [np.ones(2) for _ in range(100)]
    sources.append(np.ones(17, np.uint8)[1:].view(np.float64))
    alive = [weakref.ref(source) for source in sources]
    with pytest.raises(stoker.ArgumentError, match="not aligned"):
        channel.borrow(sources.pop())
    while sources:
        channel.borrow(sources.pop())
    assert not any(each() is not None for each in alive)
    with pytest.raises(stoker.ArgumentError, match="not whole elements"):
        channel.borrow(np.ones(4, "f4,u1")["f0"])


def test_an_array_on_a_device_is_borrowed_there_and_exported_as_a_copy_on_the_cpu() -> None:
    channel, source = stoker.Channel("opencl0"), stoker.to_device(numbers(), "opencl0")
    tensor = channel.borrow(source)
    assert (tensor.device, tensor.array().address, address(tensor)) == ("opencl0", source.address, source.address)
    assert np.from_dlpack(-tensor, device="cpu").tolist() == (-numbers()).tolist()
    with pytest.raises(BufferError):
        np.from_dlpack(tensor, device="cpu", copy=False)
    with pytest.raises(stoker.ArgumentError, match="borrow"):
        tensor + source


def test_the_stand_in_gpus_order_dlpack_by_streams_in_both_directions() -> None:
    run_on_standin("""
        import numpy as np, stoker
        source = np.arange(1 << 16, dtype=np.int32)
        channel, stream = stoker.Channel("gpu0"), stoker.Stream("gpu0")

        class Exporter:
            "Its elements are still on their way when it is asked."
            def __init__(self, device):
                self.stream = stoker.Stream(device)
                self.buffer = stoker.Buffer(self.stream, source.nbytes)
                self.array = self.buffer.array(source.shape, np.int32)
                self.__dlpack_device__ = self.array.__dlpack_device__
                for number in range(40):
                    self.buffer.fill(np.int32(number))
            def __dlpack__(self, *, stream):
                stoker.Stream.wrap(self.array.device, 0 if stream == 1 else stream).wait(self.stream.record())
                return self.array.__dlpack__(stream=-1)

        for device in ("gpu0", "gpu1"):
            tensor = channel.borrow(Exporter(device))
            assert tensor.device == device and (tensor.numpy() == 39).all()

        for raw in (stream.raw, None, 1, 2, -1):
            capsule = channel.put(source).__dlpack__(stream=raw, max_version=(1, 0))
            seen, found = stoker._dlpack.tensor_in(capsule), np.zeros_like(source)
            reader = stoker.Stream.wrap("gpu0", 0) if raw in (None, 1, 2) else stream
            arguments = found.ctypes.data, seen.data, found.nbytes, stoker._abi.COPY_TO_HOST
            assert (seen.device_type, stoker._abi.stream_copy(reader.handle, *arguments)) == (2, 0)
            reader.sync()
            assert (found == source).all()
    """)


@pytest.mark.parametrize("device", ["cpu0", "opencl0"])
def test_a_consumers_batches_become_tensors_whose_slot_is_free_when_they_are(device: str) -> None:
    channel, queue = stoker.Channel(device), stoker.Queue([numbers().nbytes, 8], device=device, capacity=1)
    producer, consumer = stoker.Producer(queue.name), stoker.Consumer(queue.name)
    producer.push(numbers(), np.int64(7))
    batches = channel.batches(consumer)
    batch = next(batches)
    assert (batch.sequence, batch[0].device, int(batch[1])) == (0, device, 7)
    view = channel.apply("Transpose", batch[0])
    del batch
    with pytest.raises(stoker.Timeout):
        producer.push(b"", b"", timeout=0.05)
    assert view.numpy().tolist() == numbers().T.tolist()
    del view
    channel.sync()
    producer.push(b"ab", b"", last=True, timeout=60)
    assert [each.numpy().tolist() for (each, _) in batches] == [[97, 98]]
    with pytest.raises(stoker.Timeout):
        next(channel.batches(consumer, timeout=0))


Pair = collections.namedtuple("Pair", "image name")


@pytest.mark.parametrize(("made_on", "used_on"), [("cpu0", "cpu0"), ("opencl0", "opencl0"), ("cpu0", "opencl0")])
def test_a_loaders_batches_become_tensors_in_the_same_structure(made_on: str, used_on: str) -> None:
    channel = stoker.Channel(used_on)
    samples = [{"pair": Pair(np.full(128, index, np.float32), f"n{index}"), "label": index} for index in range(40)]
    sums = []
    for batch in channel.batches(stoker.Loader(samples, 4, num_workers=1, device=made_on)):
        assert (batch["pair"].image.device, len(batch["pair"].name)) == (used_on, 4)
        sums.append(channel.apply("ReduceMean", batch["pair"].image, [1], keepdims=0) + batch["label"])
    assert np.concatenate(sums).tolist() == list(range(0, 80, 2))


@pytest.mark.parametrize("device", ["cpu0", "opencl0"])
def test_batches_from_a_source_that_reuses_its_buffer_keep_their_values(device: str) -> None:
    channel, buffer = stoker.Channel(device), np.zeros(1 << 12, np.float32)

    def refilled(samples: list[int]) -> dict[str, list[object]]:
        buffer[:] = samples[0]
        return {"views": [buffer, torch.from_numpy(buffer)[::2]]}

    for source in (refilled([step]) for step in range(3)), stoker.Loader([0, 1, 2], collate_fn=refilled):
        batches = [batch["views"] for batch in channel.batches(source)]
        assert [[view.numpy()[-1] for view in views] for views in batches] == [[0, 0], [1, 1], [2, 2]]
        assert {view.device for views in batches for view in views} == {device}
