"""Buckets."""

import random

import numpy as np
import pytest

import stoker


def members(buckets):
    return [bucket["tensors"] for bucket in buckets.describe()["buckets"]]


def test_tensors_are_grouped_by_dtype_under_both_limits():
    channel = stoker.Channel("cpu")
    sizes = [(10, "f4"), (3, "f2"), (10, "f4"), (6, "f4"), (99, "f4"), (1, "f2"), (1, "f2"), (1, "f2"), (1, "f4")]
    tensors = [channel.put(np.ones(*size)) for size in sizes]
    assert members(stoker.Buckets(channel, tensors)) == [[0, 2, 3, 4, 8], [1, 5, 6, 7]]
    limited = stoker.Buckets(channel, tensors, max_bytes=100, max_count=3)
    assert members(limited) == [[0, 2], [1, 5, 6], [3], [4], [7], [8]]
    assert [array.shape for array in limited] == [(20,), (5,), (6,), (99,), (1,), (1,)]
    assert stoker.Buckets(channel, []).unpack() == ()


@pytest.mark.parametrize("seed", range(20))
def test_what_is_written_to_the_buckets_is_unpacked_and_the_originals_stay(seed):
    rng, channel = random.Random(seed), stoker.Channel("cpu")
    shapes = [[rng.choice([0, 1, 2, 3, 30]) for _ in range(rng.randrange(4))] for _ in range(rng.randrange(12))]
    arrays = [
        np.random.default_rng(seed).integers(0, 99, shape).astype(rng.choice(["f4", "f2", "i8"])) for shape in shapes
    ]
    arrays = [np.asarray(array) for array in arrays]
    tensors = [channel.apply("Transpose", array.T) if rng.random() < 0.5 else channel.put(array) for array in arrays]
    with stoker.Buckets(channel, tensors, max_bytes=rng.choice([1, 100, None]), max_count=rng.randrange(4)) as buckets:
        for bucket in buckets:
            np.from_dlpack(bucket)[:] *= 2
        unpacked = buckets.unpack()
    for array, tensor, doubled in zip(arrays, tensors, unpacked, strict=True):
        np.testing.assert_array_equal(tensor.numpy(), array, strict=True)
        np.testing.assert_array_equal(doubled.numpy(), np.asarray(array * 2), strict=True)


def test_misuse_and_a_failed_gradient_are_errors():
    channel = stoker.Channel("cpu")
    good, bad = channel.put([1.0, 2.0]), channel.apply("Gather", [1.0], [5])
    with pytest.raises(stoker.ArgumentError, match="tensor 1, which is on opencl0"):
        stoker.Buckets(channel, [good, good.to("opencl")])
    buckets = stoker.Buckets(channel, [good, bad], max_count=1)
    kept = np.from_dlpack(buckets.array(0))
    with pytest.raises(stoker.ArgumentError, match="Gather"):
        buckets.array(1)
    with pytest.raises(stoker.ArgumentError, match="no bucket 2"):
        buckets.array(2)
    buckets.unpack()
    with pytest.raises(stoker.StateError, match="unpacked"):
        buckets.array(0)
    buckets.close()
    assert kept.tolist() == [1, 2]
