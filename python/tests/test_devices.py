from __future__ import annotations

import os
from pathlib import Path

import numpy as np
import pytest
import torch

import stoker
from programs import run_on_standin
from stoker import devices, platform

DEVICES = pytest.mark.parametrize("device", ["cpu0", "opencl0"])


def test_devices_are_named_counted_and_described() -> None:
    assert (devices.parse("CUDA:1"), devices.parse("cpu")) == (("gpu", 1), ("cpu", None))
    assert (devices.resolve("cpu"), devices.count("cpu"), devices.count("abacus")) == ("cpu0", 1, 0)
    assert devices.load_plugin("libstoker_opencl.so") == "opencl"
    assert {"cpu", "gpu", "opencl"} <= {kind["type"] for kind in devices.describe()["types"]}
    assert devices.properties("opencl0")["language"] == "opencl"


def test_the_stand_in_gpus_have_a_current_one_raw_streams_and_dlpack_on_the_importers_stream() -> None:
    run_on_standin("""
        import numpy as np, stoker
        stoker.devices.set_current("gpu1")
        stream = stoker.Stream("gpu", priority=1)
        assert stream.device == "gpu1" and stoker.Stream.wrap("gpu", stream.raw).raw == stream.raw != 0
        other = stoker.Stream("gpu")
        other.set_current()
        assert stoker.Stream.current("gpu").raw == other.raw
        array = stoker.to_device(np.arange(5, dtype=np.int16), "gpu")
        assert 0 < stoker.devices.free_memory("gpu") < stoker.devices.properties("gpu")["memory"]
        for version in (None, (1, 0)):
            capsule = array.__dlpack__(stream=stream.raw, max_version=version)
            seen = stoker._dlpack.tensor_in(capsule)
            assert (seen.data, seen.device_type, seen.device_id, seen.bits) == (array.address, 2, 1, 16)
        del array
        assert stoker.Pool("gpu1").statistics()["buffers"] == 1
        del capsule
        assert stoker.Pool("gpu1").statistics()["buffers"] == 0
    """)


@DEVICES
def test_buffers_are_written_filled_copied_and_read(device: str) -> None:
    with stoker.Stream(device) as stream, stoker.Stream(device) as other:
        buffer, pinned = stoker.Buffer(stream, 16), stoker.Buffer(stream, 12, pinned=True)
        start = stream.record(stoker.Event(device, timed=True))
        buffer.fill(np.int32(7))
        buffer.write(np.array([1, 2], np.int32), offset=4)
        end = stream.record(stoker.Event(device, timed=True))
        other.wait(end)
        pinned.copy_from(buffer, source_offset=4, stream=other)
        other.record().sync()
        end.sync()
        assert end.done() and end.elapsed_since(start) >= 0
        assert pinned.array([2], np.int32, offset=4).tolist() == [2, 7]
        assert buffer.read().cast("i").tolist() == [7, 1, 2, 7]
        with pytest.raises(stoker.LimitError):
            buffer.array([5], np.int32)
        assert stream.done()


@DEVICES
def test_arrays_go_to_a_device_and_back(device: str) -> None:
    for sent in (torch.arange(6.0).view(2, 3).t(), torch.ones(3, dtype=torch.bfloat16), torch.ones(0, 2)):
        assert torch.equal(torch.from_dlpack(stoker.to_host(stoker.to_device(sent, device))), sent)


def test_the_loader_feeds_an_opencl_device() -> None:
    batches = list(stoker.Loader(range(40), 4, num_workers=2, prefetch_factor=1, device="opencl0"))
    assert {batch.device for batch in batches} == {"opencl0"}
    assert np.concatenate([stoker.to_host(batch) for batch in batches]).tolist() == list(range(40))


def test_a_view_keeps_its_buffer_until_the_pool_can_give_it_back() -> None:
    pool, stream = stoker.Pool("cpu"), stoker.Stream("cpu")
    with stoker.Buffer(stream, 1 << 20) as buffer:
        array = buffer.array([1 << 20], np.uint8)
    pool.defragment()
    array[:] = 1
    assert pool.statistics()["in_use"] == 1 << 20
    del array
    assert pool.coalesce() >= 1 << 20
    pool.set_limit(4096)
    with pytest.raises(MemoryError, match="4096"):
        stoker.Buffer(stream, 1 << 20)
    pool.set_limit(None)


def test_the_platform_is_described_and_libraries_are_found(tmp_path: Path) -> None:
    described = platform.describe()
    assert f"{described['libc']} {described['libc_version']}" == os.confstr("CS_GNU_LIBC_VERSION")
    assert set(described["build_cpu_features"]) <= set(described["cpu_features"])
    assert platform.compare_versions("2.9", "2.10rc1") == -1
    assert platform.find_library("libc", needed_by=platform.find_library("libm.so.6")).exists()
    platform.preload_library("libm.so.6")
    with pytest.raises(stoker.NotFoundError, match="absent"):
        platform.preload_library(tmp_path / "absent.so")
