"""Every host array that Python holds is readable in a forked child, with the bytes that it had at the fork."""

from __future__ import annotations

import textwrap

import pytest

from programs import run_on_standin

PRELUDE = """
import numpy as np
import stoker
from programs import check_later, in_child

VALUES = np.arange(50_000, dtype=np.float32)

def ends(device, **options):
    queue = stoker.Queue([VALUES.nbytes] * 2, device=device, capacity=2, host_columns=[1], **options)
    return queue, stoker.Producer(queue.name, device=device), stoker.Consumer(queue.name, device=device)

def check(arrays, overwrite):
    later = check_later(lambda: all((array == VALUES).all() for array in arrays))
    assert all((array == VALUES).all() for array in arrays)
    overwrite()
    assert later()
"""


def run(program: str) -> None:
    run_on_standin(PRELUDE + textwrap.dedent(program))


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("as_tensors", [False, True])
def test_the_host_columns_of_a_batch(device: str, shared: bool, as_tensors: bool) -> None:
    run(f"""
        queue, producer, consumer = ends({device!r}, shared={shared})
        batches = stoker.Channel("cpu").batches(consumer) if {as_tensors} else iter(consumer)
        producer.push(VALUES, VALUES)
        column = next(batches)[1]
        arrays = [np.asarray(column), np.from_dlpack(column)]
        del column

        def reuse_the_slot():
            arrays.clear()
            for _ in range(4):
                producer.push(-VALUES, -VALUES, timeout=60)
                assert (np.asarray(next(batches)[1]) == -VALUES).all()

        check(arrays, reuse_the_slot)
    """)


@pytest.mark.parametrize(("device", "shared"), [("cpu", True), ("cuda", False)])
def test_a_reserved_slot(device: str, shared: bool) -> None:
    run(f"""
        queue, producer, consumer = ends({device!r}, shared={shared})
        with producer.reserve() as slot:
            arrays = [slot.array(column, VALUES.shape, np.float32) for column in (0, 1)]
            arrays[0][:] = arrays[1][:] = VALUES
            assert in_child(lambda: arrays[1].fill(5) is None)
            check(arrays, lambda: arrays[1].fill(7))
            arrays.clear()
        assert (consumer.get()[1] == 7).all()
    """)


def test_a_pinned_buffer() -> None:
    run("""
        buffer = stoker.Buffer(stoker.Stream("cuda"), VALUES.nbytes + 100, pinned=True)
        array = buffer.array(VALUES.shape, np.float32, offset=100)
        array[:] = VALUES
        check([array], lambda: array.fill(7))
        assert in_child(lambda: in_child(lambda: bool((array == 7).all())))
    """)


def test_what_was_read_from_a_device() -> None:
    run("""
        tensor = stoker.Channel("cuda").put(VALUES)
        on_host = tensor.to("cpu")
        arrays = [tensor.numpy(), on_host.numpy(), np.from_dlpack(on_host), np.from_dlpack(on_host.array())]
        check([*arrays, stoker.to_host(tensor.array())], arrays.clear)
    """)
