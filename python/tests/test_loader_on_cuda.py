"""The loader on the stand-in driver, which aborts on a call that CUDA forbids."""

from __future__ import annotations

import textwrap

import pytest

from programs import run_on_standin

PRELUDE = """
import contextlib, itertools, os, signal, threading, time
import numpy as np
import samples, stoker
from cuda_helpers import *
from programs import eventually
"""
WITH_TORCH = """
import torch, torch_cuda_standin
torch_cuda_standin.install()

def order(batches):
    return samples.order([each.cpu() for each in batch] for batch in batches)
"""


def run(program: str, *, torch: bool = False) -> None:
    run_on_standin(PRELUDE + WITH_TORCH * torch + textwrap.dedent(program))


def test_tensors_obey_the_rules_of_pytorchs_allocator_and_nothing_waits_for_the_device() -> None:
    program = """
        main, side = torch.cuda.Stream(), torch.cuda.Stream()
        for num_workers, reader in itertools.product((0, 2), (main, side)):
            sums = []
            with torch.cuda.stream(main), stream_blocked(reader.cuda_stream):
                for data, labels in loader_of(24, num_workers):
                    assert data.is_cuda and data.block and data.shape == (2, samples.LARGE)
                    if reader is side:
                        side.wait_stream(main)
                        data.record_stream(side)
                    with torch.cuda.stream(reader):
                        sums.append(data.sum())
            reader.synchronize()
            assert [each.item() for each in sums] == [(4 * i + 1) * samples.LARGE for i in range(12)]
        assert device_waits() == 0
        del data, labels, sums
        assert torch.cuda.memory_allocated() == 0
    """
    run(program, torch=True)


def test_without_workers_the_current_stream_waits_for_the_upload() -> None:
    program = """
        with stream_blocked(stoker._loader.upload._stream_of("gpu0", os.getpid()).raw):
            sums = [data.sum() for data, _ in loader_of(4, 0)]
            time.sleep(0.2)
        assert [each.item() for each in sums] == [samples.LARGE, 5 * samples.LARGE]
    """
    run("import stoker._loader.upload" + textwrap.dedent(program), torch=True)


def test_batches_keep_coming_while_any_thread_captures_a_graph() -> None:
    program = """
        growing = samples.FunctionDataset(12, lambda i: np.full(9000 * (i + 1), i))
        for arguments in ({"device": "cuda"}, {"pin_memory": True}):
            for num_workers, where in itertools.product((0, 2), (on_another_thread, lambda scope: scope)):
                torch_cuda_standin.runtime.pinned_allocator.free.clear()
                loader = stoker.Loader(growing, 1, num_workers=num_workers, **arguments)
                batches = iter(loader)
                kept = [next(batches)]
                with where(torch.cuda.graph(torch.cuda.CUDAGraph())):
                    kept += [*batches, *loader]
                    del loader, batches
                assert [set(each.cpu().numpy().flat) for each in kept] == [{i} for i in range(12)] * 2
    """
    run(program, torch=True)


def test_every_kind_of_tensor_arrives_as_to_would_give_it() -> None:
    program = """
        images = torch.rand(2, 3, 4, 5).to(memory_format=torch.channels_last)
        tokens, named = torch.arange(6), torch.ones(2)
        named.unit = "metres"
        sample = dict(images=images, a=tokens, b=tokens, wide=torch.ones(1).expand(3), named=named, text="x")
        sample |= dict(half=torch.ones(3).bfloat16(), none=torch.ones(0, 2), plain=np.arange(3))
        for num_workers in (0, 1):
            (batch,) = stoker.Loader([sample], None, num_workers=num_workers, collate_fn=dict, device="cuda:1")
            assert batch.pop("text") == "x" and stoker.to_host(batch.pop("plain")).tolist() == [0, 1, 2]
            assert batch["images"].stride() == images.stride() and batch["wide"].stride() == (1,)
            assert batch["a"].data_ptr() != batch["b"].data_ptr()
            for name, tensor in batch.items():
                assert tensor.device == torch.device("cuda:1") and torch.equal(tensor.cpu(), sample[name]), name
        there = torch.ones(3, device="cuda")
        assert next(iter(stoker.Loader([there], None, device="cuda:0"))).data_ptr() == there.data_ptr()
    """
    run(program, torch=True)


@pytest.mark.parametrize("torch", [False, True])
def test_uploads_overlap_the_loop(torch: bool) -> None:
    program = """
        order = globals().get("order", samples.order)
        # The loop does not wait for an upload, and an upload does not wait for the loop's work on the device.
        order(loader_of(8, 0))
        with uploads_paused():
            batches = list(loader_of(8, 0))
        assert order(batches) == list(range(8))
        for num_workers in (0, 2):
            with stream_blocked(0):
                before, batches = driver.standin_count(b"device_work"), iter(loader_of(40, num_workers))
                kept = [next(batches) for _ in range(3)]
                # Two arrays in each batch, and with workers two batches ahead.
                eventually(lambda: driver.standin_count(b"device_work") - before == 2 * (3 + num_workers))
            assert order([*kept, *batches]) == list(range(40))
    """
    run(program, torch=torch)


def test_pin_memory_copies_nothing_on_the_loops_thread() -> None:
    program = """
        copiers, pin = set(), torch.Tensor.pin_memory
        def watched(tensor, *device):
            if not tensor.is_pinned():
                copiers.add(threading.current_thread())
            return pin(tensor, *device)
        torch.Tensor.pin_memory = watched
        dataset = samples.FunctionDataset(20, lambda i: (*samples.stamped(i), torch.ones(2)))
        for num_workers in (0, 2):
            batches = list(stoker.Loader(dataset, 2, num_workers=num_workers, pin_memory=True))
            assert all(tensor.is_pinned() for batch in batches for tensor in batch)
            assert order(batch[:2] for batch in batches) == list(range(20))
        assert len(copiers) == 1 and threading.current_thread() not in copiers
    """
    run(program, torch=True)


def test_an_array_waits_for_each_stream_that_was_named_and_not_for_the_device() -> None:
    run("""
        streams = [stoker.Stream("gpu0"), stoker.Stream("gpu0")]
        for num_workers, slow in itertools.product((0, 2), streams):
            reads = []
            with stream_blocked(slow.raw):
                for data, _ in loader_of(24, num_workers):
                    for stream in streams:
                        capsule = data.__dlpack__(stream=stream.raw)
                        reads.append(read_later(stream, stoker._dlpack.tensor_in(capsule).data, data.nbytes))
            [stream.sync() for stream in streams]
            assert [set(each.tolist()) for each in reads] == [{i, i + 1} for i in range(0, 24, 2) for _ in streams]
        assert device_waits() == 0
    """)


def test_a_batch_that_is_dropped_while_its_stream_captures_is_reused_later_and_without_a_device_wait() -> None:
    run("""
        pool = stoker.Pool("gpu0")
        for num_workers in (0, 2):
            with foreign_stream() as raw:
                batches = iter(loader_of(40, num_workers))
                data, _ = next(batches)
                with stream_blocked(raw):
                    data.__dlpack__(stream=raw)
                    address = data._address
                    with stoker.Stream.wrap("gpu0", raw) as reader:
                        floats = read_later(reader, address, data.nbytes)
                    with capturing(raw):
                        del data, _
                        rest = list(batches)
                    # The read that was queued before the capture has still not run.
                    rest += loader_of(40, num_workers)
                    assert address not in [batch[0]._address for batch in rest]
                del rest, batches
                eventually(lambda: pool.statistics()["buffers"] == 0)
                pool.coalesce()
            assert set(floats.tolist()) == {0, 1} and pool.statistics()["reserved"] == 0
        assert device_waits() == 0
    """)


def test_an_array_waits_for_a_stream_that_was_idle_when_another_was_named() -> None:
    run("""
        import pytest
        with foreign_stream() as first, foreign_stream() as second:
            array = stoker.to_device(np.ones(4), "gpu0")
            array.__dlpack__(stream=first)
            stoker.devices.sync("gpu0")
            array.__dlpack__(stream=second)
            with stream_blocked(first):
                del array
                with pytest.raises(stoker.Timeout):
                    stoker.Pool("gpu0").coalesce(timeout=0.2)
    """)


def test_a_stream_of_stokers_may_be_closed_before_an_array_that_it_was_named_to() -> None:
    run("""
        for make in (lambda: next(iter(loader_of(2, 0)))[0], lambda: stoker.to_device(np.ones(4), "gpu0")):
            array, stream = make(), stoker.Stream("gpu0")
            array.__dlpack__(stream=stream.raw)
            before = live_streams()
            stream.sync()
            stream.close()
            del array
            assert live_streams() == before - 1
        assert device_waits() == 0
    """)


def test_arrays_do_not_keep_the_streams_of_the_threads_that_uploaded_them() -> None:
    run("""
        arrays, all_started = {}, threading.Barrier(200)
        def upload(number):
            arrays[number] = stoker.to_device(np.full(4, number), "gpu0")
            all_started.wait()
        threads = [threading.Thread(target=upload, args=(number,)) for number in range(200)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        # A thread drops its current stream a moment after `join` returns.
        eventually(lambda: live_streams() == 0)
        assert all(stoker.to_host(arrays[number]).tolist() == [number] * 4 for number in range(200))
        pool = stoker.Pool("gpu0")
        arrays.clear()
        pool.coalesce()
        assert pool.statistics()["reserved"] == 0
    """)


def test_an_array_whose_address_was_read_is_safe_on_any_stream() -> None:
    run("""
        def from_a_consumer():
            queue = stoker.Queue([8 * samples.LARGE], device="gpu0", capacity=1)
            producer, consumer = stoker.Producer(queue.name), stoker.Consumer(queue.name)
            for i in range(0, 24, 2):
                producer.push(np.repeat(np.float32([i, i + 1]), samples.LARGE))
                copies.append(consumer.get())

        stream, copies = stoker.Stream("gpu0"), []
        from_a_consumer()
        for batches in (loader_of(24, 0), loader_of(24, 2), (copies.pop(0) for _ in range(12))):
            with stream_blocked(stream.raw):
                reads = [read_later(stream, batch[0].address, batch[0].nbytes) for batch in batches]
                [stoker.to_device(np.zeros(2 * samples.LARGE, np.float32), "gpu0") for _ in range(12)]
            stream.sync()
            assert [set(each.tolist()) for each in reads] == [{i, i + 1} for i in range(0, 24, 2)]
        eventually(lambda: stoker.Pool("gpu0").statistics()["buffers"] == 0)

        with uploads_paused():
            data, _ = next(iter(loader_of(2, 0)))
            reader = threading.Thread(target=lambda: data.address)
            reader.start()
            reader.join(0.2)
            assert reader.is_alive()
        reader.join()
    """)


def test_rings_are_pinned_once_for_all_epochs_and_freed_with_the_loader() -> None:
    run("""
        loader = loader_of(40, 2)
        assert samples.order(loader) == list(range(40))
        before = calls("cuMemHostRegister", "cuMemHostUnregister", "cuMemHostAlloc")
        assert before[0] - before[1] == 2
        for taken in (20, 3, 0, 1, 20):
            assert samples.order(itertools.islice(loader, taken)) == list(range(2 * taken))
        assert calls("cuMemHostRegister", "cuMemHostUnregister", "cuMemHostAlloc") == before
        first, second = iter(loader), iter(loader)
        assert samples.order(second) == samples.order(first) == list(range(40))
        loader.close()
        assert len(set(calls("cuMemHostRegister", "cuMemHostUnregister"))) == 1
        assert samples.order(loader) == list(range(40))
        del loader, first, second
        assert len(set(calls("cuMemHostRegister", "cuMemHostUnregister"))) == 1
        assert threading.active_count() == 1
    """)


def test_deaths_errors_and_timeouts_on_the_way_to_a_device_lose_nothing_else(tmp_path: object) -> None:
    run(f"""
        import logging, multiprocessing, pathlib, pytest, warnings
        logging.disable()
        warnings.filterwarnings("ignore", "This loader will start")
        dataset = samples.FunctionDataset(40, samples.KillsWorker(pathlib.Path("{tmp_path}"), {{0, 17, 39}}))
        loader = stoker.Loader(dataset, 2, num_workers=2, device="cuda", persistent_workers=True)
        assert samples.order(itertools.islice(loader, 7)) == list(range(14))
        assert samples.order(loader) == list(range(40))

        allowed = multiprocessing.Event()
        def awkward(index):
            allowed.wait()
            return samples.stamped(index) if index != 1 else 1 // 0
        batches = iter(stoker.Loader(samples.Sharded(4, awkward), 1, num_workers=3, device="cuda", timeout=0.1))
        with pytest.raises(stoker.Timeout, match="worker 0"):
            next(batches)
        allowed.set()
        seen = []
        while len(seen) < 4:
            try:
                seen += samples.stamps(next(batches))
            except (stoker.Timeout, ZeroDivisionError) as error:
                seen += [None] * isinstance(error, ZeroDivisionError)
        assert seen == [0, None, 2, 3]

        stoker.Pool("gpu0").set_limit(8 << 20)
        sizes = samples.FunctionDataset(3, lambda i: np.full(9 << 20 if i == 1 else 9, i, np.uint8))
        batches = iter(stoker.Loader(sizes, None, num_workers=1, device="cuda"))
        assert stoker.to_host(next(batches))[0] == 0
        with pytest.raises(MemoryError):
            next(batches)
        assert stoker.to_host(next(batches))[0] == 2

        driver.standin_set(b"STANDIN_FAIL", b"cuMemHostRegister")
        assert samples.order(loader_of(20, 2)) == list(range(20))
        batches = iter(loader_of(999, 2))
        next(batches)
    """)


def test_threads_upload_and_pin_ahead() -> None:
    program = """
        assert order(loader_of(8, 2, worker_method="thread")) == list(range(8))
        assert all(data.is_cuda for data, _ in loader_of(8, 2, worker_method="thread", in_order=False))
        pinned = list(loader_of(8, 2, worker_method="thread", device=None, pin_memory=True))
        assert order(pinned) == list(range(8)) and all(data.is_pinned() for data, _ in pinned)
        assert device_waits() == 0
        assert samples.order(loader_of(8, 2, worker_method="thread", framework="numpy")) == list(range(8))
    """
    run(program, torch=True)
