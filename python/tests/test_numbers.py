"""Results that a narrow intermediate value would spoil: scalars, running sums, means and some gradients."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
import pytest
import torch

import stoker
from applications import Array, compute, flags

HALVES = ["float16", "bfloat16"]
VALUES = [0, 6e-8, 0.001, 0.1, 0.5, 1, -1, -3.3, 1000, 2048, 30000, 65504]


def both(channel: stoker.Channel, values: Any, dtype: str) -> tuple[stoker.Tensor, torch.Tensor]:
    theirs = torch.tensor(values, dtype=getattr(torch, dtype))
    return channel.put(theirs), theirs


def assert_same(ours: stoker.Tensor, theirs: torch.Tensor, rtol: float = 0) -> None:
    torch.testing.assert_close(torch.from_dlpack(ours.to("cpu")), theirs, rtol=rtol, atol=0, equal_nan=True)


def gradient(channel: stoker.Channel, function: Callable[[Any], Any], x: Any, seed: Any = None) -> stoker.Tensor:
    watched = x if isinstance(x, stoker.Tensor) else channel.put(x)
    with channel.tape(watched) as tape:
        return tape.gradients(function(watched), seed)[0]


@pytest.mark.parametrize("dtype", HALVES)
def test_scaling_by_a_number_gives_pytorchs_values_and_gradients(channel: stoker.Channel, dtype: str) -> None:
    x, theirs = both(channel, VALUES, dtype)
    theirs.requires_grad_()
    for number in (65536, 65536.0, 1e-8, 1.2345, np.int64(65536), np.float32(70000), np.float64(1e-8)):
        for scale in (lambda x, n=number: x * n, lambda x, n=number: n * x, lambda x, n=number: x / n):
            # NumPy's own product would turn PyTorch's tensor into an array.
            expected = scale(theirs, float(number))
            assert_same(scale(x), expected.detach())
            (slope,) = torch.autograd.grad(expected, theirs, theirs.detach())
            assert_same(gradient(channel, scale, x, x), slope)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(
    ("name", "function"),
    [("Add", operator.add), ("Sub", operator.sub), ("Div", operator.truediv), ("Pow", operator.pow)],
)
def test_arithmetic_with_a_number_rounds_once(
    channel: stoker.Channel, dtype: str, name: str, function: Callable[[Any, Any], Any]
) -> None:
    """PyTorch's CPU kernels round the number first for some of these, so the reference is its `float32` result."""
    x, theirs = both(channel, VALUES, dtype)
    rtol = torch.finfo(theirs.dtype).eps if name == "Pow" else 0
    for number in (70000, -70000.0, 2049, 1.0004, 3e-8):
        for order in (1, -1):
            expected = function(*(theirs.float(), torch.tensor(float(number)))[::order]).to(theirs.dtype)
            assert torch.result_type(*(theirs, number)[::order]) == expected.dtype
            assert_same(function(*(x, number)[::order]), expected, rtol)
            assert_same(channel.apply(name, *(x, number)[::order]), expected, rtol)


@pytest.mark.parametrize("dtype", HALVES)
def test_comparing_and_choosing_with_a_number_agree_with_pytorch(channel: stoker.Channel, dtype: str) -> None:
    x, theirs = both(channel, VALUES, dtype)
    for number in (0.1, 1e-8, 2049, 70000):
        for compare in (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge):
            assert_same(compare(x, number), compare(theirs, number))
    assert_same(channel.apply("Clip", x, 0.1, 2049), theirs.clamp(0.1, 2049))
    assert_same(channel.apply("Where", x > 1, x, 0.3), torch.where(theirs > 1, theirs, 0.3))


def test_other_operators_see_a_number_unrounded(channel: stoker.Channel) -> None:
    x, theirs = both(channel, [[1000, 60000]], "float16")
    assert_same(channel.apply("Mod", x, 2049), (theirs.float() % 2049).half())
    assert_same(channel.apply("Sum", x, x, -70000), (2 * theirs.float() - 70000).half())
    assert_same(channel.apply("Gemm", x, np.float16([[1], [1]]), -70000.0), torch.tensor([[-9000.0]]).half())
    assert_same(x / channel.put(65536), theirs / torch.tensor(65536))
    assert_same(x / channel.put(np.float32(65536)), theirs.float() / 65536)
    assert_same(channel.apply("Div", theirs, 65536.0), theirs / 65536)
    assert_same(channel.apply("Range", channel.put(np.float16(0)), 1.0, 0.25), torch.arange(0, 1, 0.25).half())


def test_loss_scaling_rescues_a_gradient_that_would_underflow(channel: stoker.Channel) -> None:
    w, theirs = both(channel, 1.0, "float16")
    (theirs.requires_grad_() * 1e-4 * 1e-4 * 65536).backward(torch.tensor(0.5).half())
    ours = gradient(channel, lambda w: w * 1e-4 * 1e-4 * 65536, w, 0.5)
    assert_same(ours, theirs.grad)
    assert 0 < float(ours) < 1


def test_a_registered_operator_gets_a_number_in_its_tensors_type() -> None:
    with stoker.Registration("Times", np.multiply), stoker.Channel("cpu") as channel:
        product = channel.apply("Times", channel.put(np.float16(3)), 0.5)
        assert (product.dtype, float(product)) == ("float16", 1.5)


def test_an_integer_that_does_not_fit_compares_exactly_and_never_wraps(channel: stoker.Channel) -> None:
    for dtype in ("uint8", "int32", "uint64"):
        ends = [np.iinfo(dtype).min, np.iinfo(dtype).max]
        x = channel.put(np.array(ends, dtype))
        for number in (ends[0] - 1, ends[1] + 1, -(2**2000)):
            for compare in (operator.eq, operator.ne, operator.lt, operator.ge):
                assert compare(x, number).numpy().tolist() == [compare(end, number) for end in ends]
            with pytest.raises(stoker.ArgumentError, match="cannot hold"):
                x * number
    assert (channel.put(np.uint8([4]), quantization=(0.5, 0)) * -300).numpy().tolist() == [-600]


@pytest.mark.parametrize("dtype", [*HALVES, "float32", "complex64"])
@pytest.mark.parametrize(("shape", "axis"), [((70_000,), 0), ((2, 3000, 3), 1), ((5, 2100), 0)])
def test_running_sums_are_rounded_once(channel: stoker.Channel, dtype: str, shape: tuple[int, ...], axis: int) -> None:
    values = np.random.default_rng(3).choice([0.1, 0.1, 0.1, 0.3], shape)
    x, theirs = both(channel, values * (1 - 3j) if dtype == "complex64" else values, dtype)
    wide, rtol = theirs.to(torch.complex128 if theirs.is_complex() else torch.float64), torch.finfo(theirs.dtype).eps
    backwards = wide.flip(axis).cumsum(axis).flip(axis)
    assert_same(channel.apply("CumSum", x, axis), wide.cumsum(axis).to(theirs.dtype), rtol)
    assert_same(channel.apply("CumSum", x, axis, reverse=1, exclusive=1), (backwards - wide).to(theirs.dtype), rtol)
    if not theirs.is_complex():
        assert_same(
            gradient(channel, lambda x: channel.apply("CumSum", x, axis), x, x), backwards.to(theirs.dtype), rtol
        )


@pytest.mark.parametrize(
    "values", [[1e8, *[1] * 600, -1e8], [3e38, 3e38, -3e38], [1, math.inf, *[1] * 300, -math.inf], [1, math.nan, 1]]
)
def test_running_sums_at_extremes_are_pytorchs(channel: stoker.Channel, values: list[float]) -> None:
    x, theirs = both(channel, values, "float32")
    assert_same(channel.apply("CumSum", x, 0), theirs.cumsum(0))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_the_mean_of_integers_is_exact(channel: stoker.Channel, dtype: str) -> None:
    lowest, highest = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    choices = np.array(
        [lowest, lowest + 1, highest - 1, highest, highest // 3, lowest // 3, max(lowest, -1), 0, 1, 5], dtype
    )
    for count in (2, 3, 40):
        rows = np.vstack([np.random.default_rng(count).choice(choices, (200, count)), np.tile(choices, (count, 1)).T])
        expected = np.array([int(Fraction(sum(row), count)) for row in rows.tolist()], dtype)
        np.testing.assert_array_equal(compute(channel, "ReduceMean", rows, [1], keepdims=0), expected, strict=True)


def products_of_the_others(factors: Array) -> Array:
    def product(others: list[float]) -> float:
        if not all(map(math.isfinite, others)):
            return math.prod(np.sign(each) if math.isfinite(each) else each for each in others)
        exact = math.prod(map(Fraction, others))
        return float(exact) if abs(exact) < 2**1023 else math.inf if exact > 0 else -math.inf

    listed = factors.tolist()
    with np.errstate(all="ignore"):
        return np.array([product(listed[:at] + listed[at + 1 :]) for at in range(len(listed))]).astype(factors.dtype)


FACTORS = [
    np.float32([1e-30, 1e-30, 3]),
    np.float32([1e30, -1e30, 1e-25]),
    np.float32([1e-30, 1e30, 1e-30, 1e30, 2]),
    np.float32([1e30, 1e30, 1e-30, 1e-30, 0]),
    np.float32([1e-42, 1e38, 1e-20, 1e-20, 1e38]),
    np.float32([0, 1e30, 1e30, 0]),
    np.float32([2, np.inf, -3]),
    np.float32([2, np.nan, 3]),
    np.float32([1e-9] * 5),
    np.float16([1e-4, 1e-4, 2]),
    np.float16([1000, 1000, 0.01]),
    np.float64([1e-200, 1e-200, 1e300, 1e-250, 1e200]),
]


@pytest.mark.parametrize("factors", FACTORS, ids=str)
def test_a_factors_gradient_is_the_product_of_the_others(channel: stoker.Channel, factors: Array) -> None:
    expected, eps = products_of_the_others(factors), np.finfo(factors.dtype).eps
    found = gradient(channel, lambda x: channel.apply("ReduceProd", x), factors)
    np.testing.assert_allclose(found.numpy(), expected, 3 * eps, strict=True)
    if np.isfinite(factors).all():
        data, indices = np.ones(2, factors.dtype), np.zeros(len(factors), np.int64)
        found = gradient(
            channel, lambda x: channel.apply("ScatterElements", data, indices, x, reduction="mul"), factors
        )
        np.testing.assert_allclose(found.numpy(), expected, min(2000 * eps, 0.002), strict=True)


def test_a_long_products_gradient_survives_partial_products_out_of_range(channel: stoker.Channel) -> None:
    factors = np.tile(np.float32([2, 0.5]), 600)
    for arranged in (factors, np.sort(factors)):
        found = gradient(channel, lambda x: channel.apply("ReduceProd", x), arranged, np.float32([3]))
        np.testing.assert_array_equal(found.numpy(), 3 / arranged)


@pytest.mark.parametrize("factors", [[2.0, 0.0, 3.0], [0.0, 5.0, 0.0], [0.0, 0.0, 0.0, 7.0]])
def test_a_products_second_derivatives_are_exact_at_zeros(channel: stoker.Channel, factors: list[float]) -> None:
    x, theirs = both(channel, factors, "float64")
    seed, indices = np.arange(1.0, len(factors) + 1), np.zeros(len(factors), np.int64)
    expected = torch.autograd.functional.hvp(math.prod, theirs, torch.tensor(seed))[1]
    for product in (
        lambda x: channel.apply("ReduceProd", x),
        lambda x: channel.apply("ScatterElements", [1.0], indices, x, reduction="mul"),
    ):
        assert_same(gradient(channel, lambda x, product=product: gradient(channel, product, x), x, seed), expected)


@pytest.mark.parametrize("decomposed", [False, True])
@pytest.mark.parametrize("ceil_mode", [False, True])
def test_padding_takes_no_share_of_a_pools_gradient(device: str, decomposed: bool, ceil_mode: bool) -> None:
    image = np.full((2, 2, 4, 5), -np.inf, np.float32)
    image[0, 0, 1, 1], image[1, 0], image[1, 1] = 3, np.inf, 0
    pool = stoker.Op("MaxPool", kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 0], ceil_mode=ceil_mode)
    expected = np.zeros_like(image)
    for top in range(-1, 3 + ceil_mode, 2):
        for left in range(0, 4 + ceil_mode, 2):
            window = np.s_[..., max(top, 0) : top + 3, left : left + 2]
            wins = image[window] == image[window].max((2, 3), keepdims=True)
            expected[window] += wins / wins.sum((2, 3), keepdims=True)
    with flags(decompose_eager=decomposed), stoker.Channel(device) as channel:
        found = gradient(channel, lambda x: channel.apply(pool, x), image).numpy()
    np.testing.assert_allclose(found, expected, 1e-6)
    # PyTorch gives each window's gradient to one element, so only the totals are alike.
    theirs = torch.tensor(image, requires_grad=True)
    torch.nn.functional.max_pool2d(theirs, (3, 2), 2, (1, 0), ceil_mode=ceil_mode).sum().backward()
    np.testing.assert_allclose(found.sum((2, 3)), theirs.grad.sum((2, 3)), 1e-6)
