"""Python functions and compiled modules as operators."""

from __future__ import annotations

import threading
import weakref
from typing import Any

import numpy as np
import pytest
from onnx import parser

import stoker
from programs import in_child
from stoker import Registration
from stoker import _abi as abi

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize("device", ["cpu0", "opencl0"])
def test_a_kernel_gets_arrays_that_it_may_keep_and_its_attributes(device: str) -> None:
    kept = []

    def scale(x: Any, bias: Any, *, by: list[int]) -> Any:
        kept.append(x)
        return x * by[0] + (0 if bias is None else bias)

    channel = stoker.Channel(device)
    with Registration("Scale", scale):
        op, found = stoker.Op("Scale", by=[3]), channel.apply("Scale", channel.put(X.T), X.T, by=[2])
        assert not stoker.Op.types()["Scale"]["builtin"]
        with pytest.raises(stoker.ExistsError):
            Registration("Scale", scale)
    assert (found.device, found.numpy().tolist()) == (device, (3 * X.T).tolist())
    assert channel.apply(op, X, None).numpy().tolist() == (3 * X).tolist()
    assert [each.tolist() for each in kept] == [X.T.tolist(), X.tolist()]


def test_a_program_may_have_its_own_operator_under_the_name_of_a_newer_built_in_one() -> None:
    channel, x = stoker.Channel("cpu"), np.ones((1, 1, 2, 2), np.float32)
    assert channel.apply("Attention", x, x, x).numpy().sum() == 4
    with Registration("Attention", lambda q, k, v: q + k + v):
        assert not stoker.Op.types()["Attention"]["builtin"]
        assert channel.apply("Attention", x, x, x).numpy().sum() == 12
    assert channel.apply("Attention", x, x, x).numpy().sum() == 4


def test_a_name_means_what_is_registered_now() -> None:
    channel = stoker.Channel("cpu")
    for kernel, expected in (np.negative, -2), (np.square, 4):
        with Registration("Changing", kernel):
            assert float(channel.apply("Changing", 2.0)) == expected
    with pytest.raises(stoker.NotFoundError):
        channel.apply("Changing", 2.0)


def test_a_shape_rule_may_read_an_input_and_give_several_outputs() -> None:
    def shapes(x: Any, k: Any) -> list[tuple[Any, Any]]:
        return [((*x.shape[:-1], int(k)), x.dtype), ((*x.shape[:-1], int(k)), np.int64)]

    def largest(x: Any, k: Any) -> tuple[Any, Any]:
        order = np.argsort(-x)[..., :k]
        return np.take_along_axis(x, order, -1), order

    channel = stoker.Channel("cpu")
    with Registration("Largest", largest, shape=shapes, outputs=2, value_inputs=[1]):
        values, indices = channel.apply("Largest", X, 2, outputs=2)
        assert (values.numpy().tolist(), indices.numpy().tolist()) == ([[2, 1], [5, 4]], [[2, 1], [2, 1]])
        assert channel.apply("Largest", X, 1).shape == (2, 1)


def test_a_gradient_is_a_function_or_another_type() -> None:
    channel = stoker.Channel("cpu")
    x, y = channel.put(X), channel.put(X + 1)
    with (
        Registration("Exponential", np.exp, gradient="Mul", saved_inputs=[], saved_outputs=[0]),
        Registration(
            "Weigh",
            lambda a, n, b, *, by: a * b * by * int(n),
            shape=lambda a, n, b, *, by: a,
            gradient=lambda a, n, b, seed, *, by: (seed * b * by * int(n), seed * a * by * int(n)),
        ),
        channel.tape(x, y) as tape,
    ):
        found = tape.gradients(channel.apply("Weigh", channel.apply("Exponential", x), 2, y, by=3))
    np.testing.assert_allclose(found, [6 * np.exp(X) * (X + 1), 6 * np.exp(X)], rtol=1e-6)
    assert "WeighGradient" not in stoker.Op.types()


def test_what_a_function_raises_or_wrongly_returns_is_reported() -> None:
    def interrupted(_x: Any) -> Any:
        raise KeyboardInterrupt

    channel = stoker.Channel("cpu")
    for kernel, message in [
        (lambda x: getattr(x, "é" * 5000), "Faulty.*AttributeError"),
        (lambda x: 1 / 0, r"ZeroDivisionError\('division by zero'\) at .*test_registration.py:\d+"),
        (interrupted, "KeyboardInterrupt"),
        (lambda x: x.astype(np.float64), r"float64 of shape \(2, 3\) for output 0, which is float32"),
        (lambda x: x[0], r"shape \(3,\) for output 0"),
        (lambda x: (x, x), "2 results for 1 outputs"),
        (lambda x: None, "not NoneType"),
        (lambda x: channel.sync(), "a callback of the channel on cpu0 cannot wait"),
    ]:
        with Registration("Faulty", kernel), pytest.raises(stoker.Error, match=message):
            channel.apply("Faulty", X).numpy()
    for rule, kind in [
        (interrupted, KeyboardInterrupt),
        (lambda x: ([1] * 17, "float32"), stoker.LimitError),
        (lambda x: ([-1], "float32"), stoker.ArgumentError),
        (lambda x: x.shape, stoker.ArgumentError),
    ]:
        with Registration("Faulty", np.abs, shape=rule), pytest.raises(kind):
            channel.apply("Faulty", X)
    with pytest.raises(stoker.ExistsError):
        Registration("Neg", np.abs, gradient=np.abs)
    assert "NegGradient" not in stoker.Op.types() and float(channel.apply("Neg", 1.0)) == -1


def test_revoking_waits_for_a_kernel_that_is_running_and_fails_those_that_are_pending() -> None:
    started, gate, channel = threading.Event(), threading.Event(), stoker.Channel("cpu")

    def kernel(x: Any) -> Any:
        assert abi.op_revoke(op.handle, abi.FOREVER) == abi.E_STATE
        started.set()
        return gate.wait() and x

    with Registration("Revoked", kernel):
        op = stoker.Op("Revoked")
    running, pending = channel.apply(op, 1.0), channel.apply(op, 2.0)
    started.wait()
    statuses = [abi.op_revoke(op.handle, 10), in_child(lambda: abi.op_revoke(op.handle, 0) == abi.OK)]
    gate.set()
    assert [*statuses, abi.op_revoke(op.handle, abi.FOREVER), float(running)] == [abi.TIMEOUT, True, abi.OK, 1]
    with pytest.raises(stoker.StateError, match="revoked"):
        pending.numpy()
    with stoker.Op("Neg") as built_in:
        assert abi.op_revoke(built_in.handle, 0) == abi.E_ARGUMENT


def test_a_kernel_may_be_a_compiled_module() -> None:
    text = """__kernel void twice(__global const float *x, __global float *y, long count) {
        if (get_global_id(0) < count) y[get_global_id(0)] = 2 * x[get_global_id(0)];
    }"""
    module = stoker.Source(text=text, device="opencl0").compile()
    with Registration("Twice", module, symbol="twice", inputs=1):
        assert stoker.Channel("opencl0").apply("Twice", X).numpy().tolist() == (2 * X).tolist()


def test_a_models_node_of_another_domain_means_the_registered_type() -> None:
    header = '<ir_version: 10, opset_import: ["" : 21, "mine" : 1]>'
    model = parser.parse_model(header + "g (float[2, 3] x) => (float[2, 3] y) { y = mine.Roll<shift = 1>(x) }")
    with Registration("Roll", np.roll):
        found = stoker.onnx.Model(stoker.Channel("cpu"), model).run({"x": X})["y"]
    assert found.numpy().tolist() == np.roll(X, 1).tolist()


def test_a_closed_registration_frees_its_functions_once_no_work_or_tape_needs_them() -> None:
    gate, channel = threading.Event(), stoker.Channel("cpu")
    x = channel.put(3.0)

    def register() -> tuple[stoker.Registration, list[weakref.ref[object]]]:
        kernel, gradient = (lambda x: gate.wait() and 2 * x), (lambda x, seed: 2 * seed)
        return stoker.Registration("Twice", kernel, gradient=gradient), [weakref.ref(kernel), weakref.ref(gradient)]

    registration, functions = register()
    pending = channel.apply("Twice", x)
    registration.close()
    assert functions[0]() is not None
    gate.set()
    assert float(pending) == 6 and not any(function() for function in functions)

    registration, functions = register()
    with registration:
        tape = channel.tape(x)
        y = channel.apply("Twice", x)
    channel.sync()
    assert functions[1]() is not None
    assert float(tape.gradients(y)[0]) == 2
    channel.sync()
    assert not any(function() for function in functions)
