"""Gradients against finite differences, in float64."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pytest

import stoker
from applications import APPLICATIONS, Application, Array, apply, flags

Function = Callable[[list[stoker.Tensor]], stoker.Tensor]
STEP = 1e-6
MODES = {
    "shortcuts": {},
    "forward": {"decompose_forward": True},
    "eager": {"decompose_eager": True},
    "all": {"decompose_all": True, "decompose_eager": True},
}


@pytest.fixture(params=MODES)
def channel(request: pytest.FixtureRequest, device: str) -> Iterator[stoker.Channel]:
    with flags(**MODES[request.param]), stoker.Channel(device) as channel:
        yield channel


def mixture(channel: stoker.Channel, tensors: list[stoker.Tensor]) -> stoker.Tensor:
    """A scalar that depends on every real element in its own way, and has curvature."""
    random, terms = np.random.default_rng(1), []
    for tensor in tensors:
        if tensor.dtype == "float64":
            [shifted] = apply(channel, stoker.Op("Add"), tensor, random.uniform(0, 6, tensor.shape))
            terms += apply(channel, stoker.Op("ReduceSum", keepdims=0), *apply(channel, stoker.Op("Sin"), shifted))
    return apply(channel, stoker.Op("Sum"), *terms)[0]


def gradients(channel: stoker.Channel, function: Function, point: list[stoker.Tensor]) -> list[stoker.Tensor]:
    with channel.tape(*point) as tape:
        return list(tape.gradients(function(point)))


def check(channel: stoker.Channel, function: Function, point: list[Array]) -> None:
    """Along a random direction in each input, which no wrong gradient is orthogonal to."""
    random, tensors = np.random.default_rng(2), [channel.put(x) for x in point]
    for index, (x, gradient) in enumerate(zip(point, gradients(channel, function, tensors), strict=True)):
        direction = random.normal(size=x.shape)
        moved = [channel.put(np.asarray(x + step * direction)) for step in (STEP, -STEP)]
        ahead, behind = (function([*tensors[:index], there, *tensors[index + 1 :]]).numpy() for there in moved)
        assert (gradient.dtype, gradient.shape) == ("float64", x.shape)
        slope = np.sum(gradient.numpy() * direction)
        assert slope == pytest.approx((ahead - behind) / (2 * STEP), rel=1e-5, abs=1e-7), f"input {index}"


def test_every_differentiable_operator_has_a_case() -> None:
    listed = {name for name, entry in stoker.Op.types().items() if entry["builtin"] and entry["differentiable"]}
    assert {application.type_name for application in APPLICATIONS} == listed


@pytest.mark.parametrize("application", APPLICATIONS, ids=str)
def test_first_and_second_derivatives_match_differences(channel: stoker.Channel, application: Application) -> None:
    def loss(point: list[stoker.Tensor]) -> stoker.Tensor:
        return mixture(channel, application.run(channel, point))

    check(channel, loss, application.reals)
    check(channel, lambda point: mixture(channel, gradients(channel, loss, point)), application.reals)


@pytest.mark.parametrize(
    ("type_name", "x", "others", "expected"),
    [
        ("Relu", [-1, 0, 1], [], [0, 0, 1]),
        ("Abs", [-1, 0, 1], [], [-1, 0, 1]),
        ("Sigmoid", [-1000, 0, 1000], [], [0, 0.25, 0]),
        ("Softplus", [-1000, 0, 1000], [], [0, 0.5, 1]),
        ("Swish", [-1000, 0, 1000], [], [0, 0.5, 1]),
        ("Gelu", [-1000, 0, 1000], [], [0, 0.5, 1]),
        ("HardSwish", [-4, -3, 0, 3, 4], [], [0, 0, 0.5, 1, 1]),
        ("LogSoftmax", [-1000, 1000, 1000], [], [1, -0.5, -0.5]),
        ("Softmax", [-np.inf, 1000, 1000], [], [0, 0, 0]),
        ("Pow", [0, 0, 0], [[0, 1, 2]], [0, 1, 0]),
        ("Clip", [-1, 0, 1, 2], [np.float32(0), np.float32(1)], [0, 1, 1, 0]),
        ("ReduceMax", [3, 1, 3], [], [0.5, 0, 0.5]),
        ("ReduceProd", [2, 0, 3], [], [0, 6, 0]),
        ("ReduceProd", [2, 0, 0], [], [0, 0, 0]),
        ("Floor", [0.5, 1.5], [], [0, 0]),
    ],
)
def test_gradients_are_exact_at_ties_and_extremes(
    channel: stoker.Channel, type_name: str, x: list[float], others: list[Any], expected: list[float]
) -> None:
    op, point = stoker.Op(type_name), [channel.put(np.array(x, np.float32))]
    [gradient] = gradients(channel, lambda point: apply(channel, op, *point, *others)[0], point)
    np.testing.assert_allclose(gradient.numpy(), expected, atol=1e-6)


def test_each_input_of_a_mixed_operator_gets_a_gradient_of_its_own_type(channel: stoker.Channel) -> None:
    point = [channel.put(np.array([1, 2], np.float16)), channel.put(np.array(3, np.float64))]
    narrow, wide = (x.numpy() for x in gradients(channel, lambda it: apply(channel, stoker.Op("Mul"), *it)[0], point))
    np.testing.assert_array_equal(narrow, np.array([3, 3], np.float16), strict=True)
    np.testing.assert_array_equal(wide, np.array(3, np.float64), strict=True)


def test_dropouts_gradient_follows_the_mask_that_was_drawn(channel: stoker.Channel) -> None:
    ones = channel.put(np.ones(200, np.float32))
    with channel.tape(ones) as tape:
        [dropped] = apply(channel, stoker.Op("Dropout"), ones, np.float32(0.5), True)
        [gradient] = tape.gradients(dropped)
    assert set(dropped.numpy()) == {0, 2}
    np.testing.assert_array_equal(gradient.numpy(), dropped.numpy())
