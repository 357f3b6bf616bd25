from __future__ import annotations

import contextlib
import copy
import os
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pytest
import torch

import stoker
from programs import eventually, finish, in_child, run_on_standin, start


@contextlib.contextmanager
def ends(*column_bytes: int, **options: Any) -> Iterator[tuple[stoker.Queue, stoker.Producer, stoker.Consumer]]:
    with (
        stoker.Queue(column_bytes, device="cpu", **options) as queue,
        stoker.Producer(queue.name) as producer,
        stoker.Consumer(queue.name) as consumer,
    ):
        yield queue, producer, consumer


def first_column(consumer: stoker.Consumer) -> Any:
    batch = consumer.get(0)
    assert batch
    return batch[0]


def test_epochs_come_in_order_with_their_shapes_and_types() -> None:
    with ends(96, 16, capacity=2) as (queue, producer, consumer), ThreadPoolExecutor() as pool:

        def produce() -> None:
            for number in range(6):
                producer.push(np.full((number, 2), number, np.int64).T, "é" * number, last=number == 3)
            producer.close()
            queue.shutdown()

        produced = pool.submit(produce)
        epochs = [list(consumer), list(consumer), list(consumer)]
        produced.result()
        assert consumer.describe()["batches"] == 6
    assert [[batch.sequence for batch in epoch] for epoch in epochs] == [[0, 1, 2, 3], [4, 5], []]
    for number, (numbers, text) in enumerate(epochs[0] + epochs[1]):
        np.testing.assert_array_equal(numbers, np.full((2, number), number, np.int64), strict=True)
        assert bytes(text).decode() == "é" * number


def test_the_slot_that_is_filled_is_the_slot_that_numpy_and_pytorch_read() -> None:
    with ends(64) as (_, producer, consumer):
        with producer.reserve() as slot:
            address = torch.arange(6.0, out=torch.from_dlpack(slot.array(0, [6], torch.float32))).data_ptr()
        tensor = torch.from_dlpack(first_column(consumer))
    assert (tensor.data_ptr(), tensor.tolist()) == (address, [0, 1, 2, 3, 4, 5])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.bool, torch.complex64])
def test_pytorchs_types_go_both_ways_by_dlpack(dtype: Any) -> None:
    sent = torch.arange(12.0).to(dtype).view(3, 4)[1:].t()
    with ends(96) as (_, producer, consumer):
        producer.push(sent)
        array = first_column(consumer)
    for received in (torch.from_dlpack(array), torch.from_dlpack(copy.deepcopy(array))):
        assert received.dtype == dtype
        assert received.tolist() == sent.tolist()


def test_any_view_of_a_batch_keeps_its_slot_and_the_last_one_frees_it() -> None:
    with ends(8, capacity=2) as (_, producer, consumer):
        producer.push(np.array([7, 8], np.int32))
        view = torch.from_dlpack(first_column(consumer)[1:])[0]
        for number in range(10):
            producer.push(np.array([number] * 2, np.int32), timeout=0)
            assert first_column(consumer)[0] == number
        producer.push(b"")
        with pytest.raises(stoker.Timeout):
            producer.push(b"", timeout=0)
        assert view.item() == 8
        del view
        producer.push(b"", timeout=0)


def test_a_forked_child_keeps_a_shared_batch_as_it_was_but_not_the_endpoint() -> None:
    with ends(8, shared=True, capacity=2) as (_, producer, consumer):
        producer.push(b"original")
        array = first_column(consumer)

        def child() -> bool:
            seen = bytes(array)
            array[:] = 0
            with pytest.raises(stoker.ForkedError):
                consumer.get(0)
            return seen == b"original"

        assert in_child(child)
        assert bytes(array) == b"original"


def test_a_reserved_slot_cannot_be_committed_or_unmapped_under_its_arrays() -> None:
    with ends(1 << 20) as (queue, producer, consumer):
        slot = producer.reserve()
        part = slot.array(0, [1 << 20], "u8")[5:]
        with pytest.raises(stoker.StateError, match="`del` it before you commit"):
            slot.commit()
        del part
        slot.last = True
        slot.commit()
        with pytest.raises(stoker.StateError, match="no longer reserved"):
            slot.array(0, [1], np.uint8)
        assert [len(batch[0]) for batch in consumer] == [1 << 20]
        array = producer.reserve().array(0, [1 << 20], np.uint8)
        producer.close()
        assert queue.state().producers == 1
    array[:] = 1
    del array
    assert producer.handle == 0


def test_a_slots_array_takes_any_integers_and_refuses_what_does_not_fit() -> None:
    with ends(16, 8) as (_, producer, consumer):
        with producer.reserve() as slot:
            for column, shape, error in [
                (2, [1], IndexError),
                (-3, [1], IndexError),
                (0, [-1], stoker.ArgumentError),
                (0, [1 << 64], stoker.ArgumentError),
                (0, [1 << 62] * 4, stoker.LimitError),
                (0, [1.0], TypeError),
            ]:
                with pytest.raises(error):
                    slot.array(column, shape, np.uint8)
            slot.array(0, np.array([2, 2]), "float32")[:] = 5
            torch.from_dlpack(slot.array(-1, (), torch.bfloat16)).fill_(3)
        numbers, half = consumer.get(0)
        assert numbers.tolist() == [[5, 5], [5, 5]] and torch.from_dlpack(half).item() == 3


@pytest.mark.parametrize("size", [8, 1 << 18])
def test_threads_pass_batches_in_order_and_drop_them_anywhere(size: int) -> None:
    with ends(size, 8, capacity=3) as (queue, _, consumer), ThreadPoolExecutor(4) as pool:

        def produce(first: int) -> None:
            with stoker.Producer(queue.name) as producer:
                for number in range(first, first + 200, 2):
                    producer.push(np.full(size // 8, number), np.int64(number))
                    with producer.reserve() as slot:
                        slot.array(0, [size // 8], np.int64)[:] = slot.array(1, (), np.int64)[...] = number + 1

        def number_of(data: Any, number: Any) -> int:
            assert (data == number).all()
            return int(number)

        producers = [pool.submit(produce, first) for first in (0, 200)]
        numbers = [each.result() for each in [pool.submit(number_of, *consumer.get(60)) for _ in range(400)]]
        assert [each.result() for each in producers] == [None, None]
    assert sorted(numbers, key=lambda number: number >= 200) == list(range(400))


def test_endpoints_can_be_subclassed() -> None:
    class Counting(stoker.Producer):
        pushes = 0

        def push(self, *columns: Any, **options: Any) -> None:
            self.pushes += 1
            super().push(*columns, **options)

    class Text(stoker.Consumer):
        def get(self, timeout: float | None = None) -> Any:
            batch = super().get(timeout)
            return batch and bytes(batch[0]).decode()

    with stoker.Queue([8], device="cpu") as queue:
        producer = Counting(queue.name)
        producer.push(bytearray(b"one"), timeout=None)
        producer.push(memoryview(b"two"), last=np.True_, timeout=10**400)
        with pytest.raises(TypeError, match="'lats'"):
            producer.push(b"", lats=True)
        assert (list(Text(queue.name)), producer.pushes) == (["one", "two"], 3)
        del producer
        assert queue.state().producers == 0


def test_numbers_can_be_chosen_skipped_and_reset() -> None:
    with ends(8, name="chosen") as (queue, producer, consumer):
        producer.reserve(1).commit()
        producer.reserve(0).skip()
        assert getattr(consumer.get(0), "sequence", None) == 1
        producer.push(b"dropped")
        assert stoker.Queue.find("chosen") == queue.state() == stoker.QueueState(1, 4, 1, 1, False)
        queue.reset(40)
        assert producer.reserve().sequence == 40
        consumer.reset(7)
        assert stoker.Producer(queue.name, device="cpu").reserve().sequence == 7
    assert stoker.Queue.find("chosen") is None


def test_an_exception_in_a_reservation_reaches_the_consumer() -> None:
    with ends(8) as (_, producer, consumer):
        with pytest.raises(stoker.LimitError, match="needs 16 bytes, but has 8"), producer.reserve() as slot:
            slot.array(0, [2], np.int64)
        with pytest.raises(stoker.PeerError, match=r"LimitError: .*needs 16 bytes"):
            consumer.get()
        with pytest.raises(stoker.Closed):
            consumer.get()


def test_bad_input_raises_with_the_librarys_message_and_loses_nothing() -> None:
    with ends(8, name="train") as (queue, producer, consumer):
        with pytest.raises(stoker.LimitError, match='queue "train" on cpu0: column 0 has 9 bytes'):
            producer.push(bytes(9))
        with pytest.raises(stoker.ExistsError):
            stoker.Consumer("train")
        with pytest.raises(TimeoutError, match=r"within 120 ms; the slow stage is the producers"):
            consumer.get(0.12)
        for wrong in (
            lambda: producer.push(b"", b""),
            lambda: producer.push(np.array(["text"])),
            lambda: consumer.get(-1),
            lambda: consumer.get(float("nan")),
            lambda: queue.reset(-1),
            lambda: stoker.Queue([1 << 64]),
            lambda: stoker.Queue([1], name="a\0b"),
            lambda: stoker.Queue([1], host_columns=[1]),
        ):
            with pytest.raises(stoker.ArgumentError):
                wrong()
        for wrong in (lambda: producer.push([1]), lambda: copy.copy(queue)):
            with pytest.raises(TypeError):
                wrong()
        producer.push(b"whole")
        assert bytes(first_column(consumer)) == b"whole"
    with pytest.raises(stoker.HandleError):
        consumer.get()


def test_a_wait_lets_other_threads_run_refuses_them_the_consumer_and_ends_on_close() -> None:
    with ends(8) as (queue, _, consumer), ThreadPoolExecutor() as pool:
        waiting = pool.submit(consumer.get)
        eventually(lambda: queue.describe()["consumer_waits"]["count"])
        with pytest.raises(stoker.StateError, match="another thread"):
            consumer.get()
        consumer.close()
        assert isinstance(waiting.exception(), stoker.Closed)


def test_a_redo_is_awaited_for_the_whole_timeout_although_no_producer_is_open() -> None:
    with ends(8, shared=True, redo=True) as (queue, producer, consumer):
        producer.close()

        def die_in_a_slot() -> bool:
            with stoker.Producer(queue.name).reserve():
                os.kill(os.getpid(), signal.SIGKILL)
            return True

        def replace_late() -> None:
            eventually(lambda: queue.describe()["deaths"])
            time.sleep(0.5)
            stoker.Producer(queue.name).reserve().commit()

        assert not in_child(die_in_a_slot)
        threading.Thread(target=replace_late, daemon=True).start()
        assert getattr(consumer.get(100), "sequence", None) == 0
        assert not in_child(die_in_a_slot)
        eventually(lambda: queue.describe()["deaths"] == 2)
        with pytest.raises(stoker.PeerError, match="no producer is left"):
            consumer.get(0.1)


@pytest.mark.parametrize("bound", [False, True])
def test_on_the_stand_in_gpu_kept_batches_stay_whole(bound: bool) -> None:
    run_on_standin(f"""
        import numpy as np, stoker
        queue = stoker.Queue([4096, 8], device="gpu0", host_columns=[1], capacity=2)
        producer, consumer = stoker.Producer(queue.name), stoker.Consumer(queue.name)
        consumer.bind(stoker.Stream("gpu0") if {bound} else None)
        kept = []
        for number in range(50):
            producer.push(np.full(512, number), np.int64(number))
            kept.append(consumer.get())
        for number, (data, label) in enumerate(kept):
            assert data.device == "gpu0" and (stoker.to_host(data) == number).all() and label == number
    """)


def test_a_counter_is_shared_by_name_and_wraps_around() -> None:
    with stoker.Counter(5, name="steps") as counter:
        assert in_child(lambda: stoker.Counter.open("steps").add(2) == 5)
        assert (counter.add(-8), counter.load()) == (7, 2**64 - 1)
        counter.store(3)
        assert counter.load() == 3


def test_a_watch_tells_how_a_prepared_worker_ended() -> None:
    worker = start("import os, stoker; stoker.prepare_worker(); os.kill(os.getpid(), 15)")
    with stoker.Watch(worker.pid) as watch:
        assert watch.wait() == stoker.WatchFailure(worker.pid, signal.SIGTERM, -1)
        watch.remove(worker.pid)
        assert watch.wait(0) is None
    assert "SIGTERM" in finish(worker, -signal.SIGTERM)[1]


def test_closed_does_not_repeat_an_earlier_error() -> None:
    with ends(8) as (queue, producer, _):
        queue.close()
        with pytest.raises(stoker.ArgumentError, match="cache spec"):
            stoker.Cache("nonesuch")
        with pytest.raises(stoker.Closed, match=r"^it has been closed"):
            producer.push(b"a")
