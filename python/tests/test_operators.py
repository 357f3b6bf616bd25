"""What ONNX's cases leave out: mistakes, mixed and quantised types, extremes, and the decomposition flags."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pytest
import torch

import stoker
from applications import APPLICATIONS, Application, Array, apply, compute, flags

ROWS = np.arange(6, dtype=np.float32).reshape(2, 3)
IMAGE = np.zeros((1, 2, 4, 4), np.float32)


@pytest.mark.parametrize(
    ("type_name", "inputs", "attributes", "message"),
    [
        ("Softmx", [ROWS], {}, 'did you mean "Softmax"'),
        ("Gemm", [ROWS, ROWS], {"transb": 1}, 'Gemm: it has no attribute "transb"; did you mean "transB"'),
        ("Pad", [ROWS], {"mode": "reflct"}, 'did you mean "reflect"'),
        ("Concat", [ROWS], {}, 'Concat: it needs the attribute "axis"'),
        ("Cast", [ROWS], {"to": "float8_e5m2"}, "operators do not compute in float8_e5m2"),
        ("Cast", [ROWS], {"to": "uint8", "scale": 1.0, "zero_point": 256}, "uint8 cannot have the zero point 256"),
        ("ConstantOfShape", [[1]], {"value": {"dtype": "uint8", "value": 300}}, "uint8 cannot hold 300"),
        ("Pad", [np.uint8([1])], {"pads": [1, 0], "value": 300}, "value is 300, which uint8 cannot hold"),
        ("Pad", [[1]], {"pads": [1, 0], "value": 0.5}, "value is 0.5, which int64 cannot hold"),
        ("Clip", [np.uint8([1])], {"min": 256}, "min is 256, which uint8 cannot hold"),
        ("Clip", [[1]], {"max": np.nan}, "max is NaN, which int64 cannot hold"),
        ("Add", [ROWS], {}, "Add: input 1 (B) is missing"),
        ("Relu", [ROWS, ROWS], {}, "Relu: 2 inputs were given, but it takes only X"),
        ("Add", [ROWS, ROWS.T], {}, "Add: shapes [2, 3] and [3, 2] do not broadcast"),
        ("Add", [np.uint64(1), np.int8(1)], {}, "no integer type holds both uint64 and int8"),
        ("Exp", [[1]], {}, "Exp: input is int64, but must be of a floating-point type; apply Cast first"),
        ("MatMul", [ROWS, ROWS], {}, "MatMul: A is float32[2, 3] and B is float32[2, 3]"),
        ("Reshape", [ROWS, [4, -1]], {}, "Reshape: float32[2, 3] cannot take shape [4, -1]: it has 6 elements"),
        ("Expand", [ROWS, [2**62, 2, 3]], {}, "more bytes than an address can count"),
        ("Softmax", [ROWS], {"axis": 2}, "Softmax: axis 2 is out of range for rank 2"),
        ("ReduceSum", [ROWS, [1, -1]], {}, "names axis 1 twice"),
        ("ReduceSum", [ROWS, [0]], {"axes": [0]}, "axes was given both as an input and as an attribute"),
        ("Slice", [ROWS, [0], [1], [0], [0]], {}, "steps [0] has a 0"),
        ("Range", [0, 5, 0], {}, "there is no range from 0 to 5 in steps of 0"),
        ("Conv", [IMAGE, np.zeros((1, 3, 2, 2), np.float32)], {}, "takes 3 channels"),
        ("MaxPool", [IMAGE], {"kernel_shape": [5, 1]}, "a window that spans 5 does not fit on axis 2"),
    ],
)
def test_a_mistake_is_explained_when_it_is_made(
    channel: stoker.Channel, type_name: str, inputs: list[Any], attributes: dict[str, Any], message: str
) -> None:
    with pytest.raises(stoker.Error, match=re.escape(message)):
        apply(channel, stoker.Op(type_name, **attributes), *inputs)
    channel.sync()


@pytest.mark.parametrize(
    ("type_name", "indices"),
    [("Gather", [2]), ("Gather", np.uint64(2**64 - 1)), *(("SoftmaxCrossEntropyLoss", [0, bad]) for bad in (3, -1))],
)
def test_an_index_out_of_range_fails_the_output(channel: stoker.Channel, type_name: str, indices: Any) -> None:
    with pytest.raises(stoker.Error, match=type_name):
        compute(channel, type_name, ROWS, indices)


@pytest.mark.parametrize(
    ("type_name", "inputs", "attributes", "expected"),
    [
        ("Slice", [ROWS], {"starts": [1], "ends": [9], "axes": [1]}, ROWS[:, 1:]),
        ("Pad", [ROWS], {"pads": [1, 0, 0, 0], "value": 7.0}, np.pad(ROWS, [(1, 0), (0, 0)], constant_values=7)),
        ("Clip", [ROWS], {"min": 1.0, "max": 4.0}, ROWS.clip(1, 4)),
        ("Clip", [[0, 2**62]], {"min": 2**24 + 1, "max": 2**60 + 1}, np.array([2**24 + 1, 2**60 + 1])),
        ("Clip", [[-9, 0, 9]], {"min": 0.5, "max": 7.5}, np.array([1, 1, 7])),
        ("Clip", [[-9, 0]], {"min": -7.5, "max": -0.5}, np.array([-7, -1])),
        ("Clip", [np.uint8([0, 255])], {"min": -3.4e38, "max": np.inf}, np.uint8([0, 255])),
        ("Clip", [[0.0, 1e300]], {"min": 1 / 3, "max": 1e200}, np.array([1 / 3, 1e200])),
        ("Pad", [np.uint64([1])], {"pads": [1, 0], "value": 2**64 - 1}, np.uint64([2**64 - 1, 1])),
        ("Pad", [[1.0]], {"pads": [1, 0], "value": np.pi}, np.array([np.pi, 1])),
        ("Gemm", [np.int8([[100, 100]]), np.int8([[2], [2]])], {"alpha": 0.25}, np.int8([[100]])),
        ("Split", [ROWS], {"split": [2]}, ROWS),
        ("Reshape", [ROWS], {"shape": [-1]}, ROWS.ravel()),
        ("ReduceMean", [ROWS], {"axes": [1], "keepdims": 0}, ROWS.mean(1)),
        ("Squeeze", [ROWS[None, None]], {"axes": [0]}, ROWS[None]),
        ("Add", [np.uint8(200), np.int8(100)], {}, np.int16(300)),
        ("Add", [2**62 + 1, True], {}, np.int64(2**62 + 2)),
        ("Less", [np.int8(-1), np.uint32(1)], {}, np.True_),
        ("Mul", [np.complex64(1j), 0.1], {}, np.complex128(0.1j)),
        ("Concat", [np.array([1], "int8"), np.array([0.5], "float16")], {"axis": 0}, np.array([1, 0.5], "float16")),
        ("Pow", [np.float16(-1), 2049], {}, np.float16(-1)),
        ("Mod", [[-7, 7, 7], [3, -3, 0]], {}, np.array([2, -2, 0], "int64")),
        ("ReduceMean", [np.full(300, 200, np.uint8)], {}, np.array([200], "uint8")),
        ("ReduceMean", [np.full(4000, 60000, np.float16)], {}, np.array([60000], "float16")),
        ("Range", [2**62, 2**62 - 3, -2], {}, np.array([2**62, 2**62 - 2], "int64")),
        ("Slice", [[1, 2, 3], [2**63 - 1], [-(2**63)], [0], [-1]], {}, np.array([3, 2, 1], "int64")),
        ("Relu", [np.array([np.nan, -1], "float32")], {}, np.array([np.nan, 0], "float32")),
        ("Sigmoid", [np.array([-np.inf, -200, 200, np.inf], "float32")], {}, np.array([0, 0, 1, 1], "float32")),
        ("Softplus", [np.array([-np.inf, -200, 200, np.inf], "float32")], {}, np.array([0, 0, 200, np.inf], "float32")),
        (
            "LogSoftmax",
            [np.array([[-np.inf], [0], [1e4]], "float32")],
            {"axis": 0},
            np.array([[-np.inf], [-1e4], [0]], "float32"),
        ),
        ("MatMul", [ROWS[:, :0], ROWS[:0]], {}, np.zeros_like(ROWS)),
        ("Softmax", [ROWS[:, :0]], {}, ROWS[:, :0]),
        ("Conv", [IMAGE[:0], IMAGE], {}, IMAGE[:0, :1, :1, :1]),
    ],
)
def test_old_forms_mixed_types_and_extremes_give_exact_results(
    channel: stoker.Channel, type_name: str, inputs: list[Any], attributes: dict[str, Any], expected: Array
) -> None:
    np.testing.assert_array_equal(compute(channel, type_name, *inputs, **attributes), expected, strict=True)


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
@pytest.mark.parametrize("before", [(0, 0, 2, 2), (1, 0, 3, 0), (1, 1, 1, 1), (0, 0, 0, 9), (0, 0, 38, 0)])
def test_padding_of_any_width_is_numpys(channel: stoker.Channel, mode: Any, before: tuple[int, ...]) -> None:
    x, after = np.arange(12 * 5 * 40 * 7, dtype=np.float32).reshape(12, 5, 40, 7), (0, 1, 0, 3)
    expected = np.pad(x, list(zip(before, after, strict=True)), mode)
    np.testing.assert_array_equal(compute(channel, "Pad", x, [*before, *after], mode=mode), expected, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_erf_saturates_at_exactly_one(channel: stoker.Channel, dtype: str) -> None:
    np.testing.assert_array_equal(compute(channel, "Erf", np.array([-np.inf, -6, 6, 1e9], dtype)), [-1, -1, 1, 1])


@pytest.mark.parametrize("application", {it.type_name: it for it in APPLICATIONS[::-1]}.values(), ids=str)
def test_an_operator_computes_in_each_dtype_that_it_lists(channel: stoker.Channel, application: Application) -> None:
    def cast(x: Any, dtype: str) -> stoker.Tensor:
        return apply(channel, stoker.Op("Cast", to=dtype), x)[0]

    listed = stoker.Op.types()[application.type_name]["dtypes"]
    for dtype in {"DequantizeLinear": ["float16", "float32"]}.get(application.type_name, listed):
        is_real = "float" in dtype
        # Small whole numbers keep integers from wrapping, unless they are subtracted.
        inputs = [cast(x if is_real else np.ceil(abs(x)), dtype) for x in application.reals]
        result = application.run(channel, inputs)[0]
        exact = application.run(channel, [cast(x, "float64") for x in inputs])[0]
        assert result.dtype == application.attributes.get("to", dtype)
        expected = exact if is_real else cast(cast(exact, "int64"), dtype)
        if is_real or "int" in dtype or np.array_equal(exact.numpy(), expected.numpy()):
            tolerance = {"bfloat16": 5e-2, "float16": 5e-3}.get(dtype, 1e-5)
            actual, wanted = (cast(x, "float64").numpy() for x in (result, expected))
            np.testing.assert_allclose(actual, wanted, tolerance, tolerance, err_msg=dtype)


@pytest.mark.parametrize("seed", range(12))
def test_windows_of_random_geometry_agree_with_pytorch(channel: stoker.Channel, seed: int) -> None:
    random, axes = np.random.default_rng(seed), seed % 3 + 1
    kernel, strides, dilations = (random.integers(1, top, axes).tolist() for top in (4, 4, 3))
    pads, extra = [int(random.integers(k // 2 + 1)) for k in kernel], [int(random.integers(s)) for s in strides]
    x, w = random.normal(size=(2, 4, *random.integers(5, 8, axes))), random.normal(size=(4, 2, *kernel))
    ceil, padded = bool(seed & 1), bool(seed & 2)

    def compare(type_name: str, inputs: list[Array], peer: str, *arguments: Any, **attributes: Any) -> None:
        expected = getattr(torch.nn.functional, f"{peer}{axes}d")(*map(torch.from_numpy, inputs), *arguments)
        actual = compute(channel, type_name, *inputs, kernel_shape=kernel, strides=strides, pads=2 * pads, **attributes)
        np.testing.assert_allclose(actual, expected.numpy(), 1e-9, 1e-9, err_msg=type_name, strict=True)

    spaced = {"dilations": dilations, "group": 2}
    compare("Conv", [x, w], "conv", None, strides, pads, dilations, 2, **spaced)
    transposed = (None, strides, pads, extra, 2, dilations)
    compare("ConvTranspose", [x, w], "conv_transpose", *transposed, output_padding=extra, **spaced)
    compare("MaxPool", [x], "max_pool", kernel, strides, pads, dilations, ceil, dilations=dilations, ceil_mode=ceil)
    compare(
        "AveragePool", [x], "avg_pool", kernel, strides, pads, ceil, padded, ceil_mode=ceil, count_include_pad=padded
    )


def test_dropout_keeps_its_share(channel: stoker.Channel) -> None:
    def drop(**attributes: Any) -> Array:
        return compute(channel, "Dropout", np.ones(4000, np.float32), np.float32(0.75), True, **attributes)

    assert set(drop()) == {0, 4}
    assert drop(seed=1).mean() == pytest.approx(1, abs=0.1)


def test_a_quantised_tensor_stays_so_in_views_and_is_real_in_arithmetic(channel: stoker.Channel) -> None:
    quantize = stoker.Op("Cast", to="uint8", scale=0.5, zero_point=10)
    [quantized] = apply(channel, quantize, np.array([[-9, 0.3], [1, 500]], "float32"))
    [turned] = apply(channel, stoker.Op("Transpose"), quantized)
    assert turned.quantization == (0.5, 10)
    np.testing.assert_array_equal(turned.numpy(), np.array([[0, 12], [11, 255]], "uint8"), strict=True)
    np.testing.assert_array_equal(
        compute(channel, "Neg", turned), np.array([[5, -1], [-0.5, -122.5]], "float32"), strict=True
    )
    np.testing.assert_array_equal(compute(channel, "Cast", turned, to="int32"), [[-5, 1], [0, 122]])


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, []),
        ({"decompose_forward": True}, ["LogSoftmax", "Softmax"]),
        ({"decompose_backward": True}, []),
        ({"decompose_all": True, "decompose_forward_blacklist": "Softmax"}, ["LogSoftmax"]),
        ({"decompose_eager": True}, ["LogSoftmax", "Relu", "Softmax"]),
        ({"decompose_eager": True, "decompose_backward_blacklist": "softmax, Relu"}, ["LogSoftmax"]),
    ],
)
def test_the_record_shows_what_the_flags_decomposed(settings: dict[str, Any], expected: list[str]) -> None:
    stoker.Op.clear_decomposed()
    with flags(**settings), stoker.Channel("cpu0") as channel:
        x = channel.put(ROWS)
        with channel.tape(x) as tape:
            for type_name in ("Relu", "Softmax", "Exp", "LogSoftmax"):
                [x] = apply(channel, stoker.Op(type_name), x)
            tape.gradients(x)
    assert stoker.Op.decomposed() == expected


def test_a_blacklist_can_shrink_and_is_untouched_by_a_bad_list() -> None:
    name = "decompose_forward_blacklist"
    with flags(**{name: "softmax;LogSoftmax"}):
        with pytest.raises(stoker.ArgumentError, match='did you mean "Gelu"'):
            stoker.flags.set(name, "Relu,Geluu")
        with pytest.raises(stoker.ArgumentError, match='"Quaternion" among those that are built in'):
            stoker.flags.set(name, "Relu,Quaternion")
        assert stoker.flags.get(name) == "LogSoftmax,Softmax"
        stoker.flags.set(name, "Softmax")
        assert stoker.flags.get(name) == "Softmax"


def test_half_precision_survives_large_intermediate_values() -> None:
    channel = stoker.Channel("cpu")
    tall = np.full((1, 256), 20, np.float16)
    assert float(channel.apply("Gemm", tall, tall, transB=True, alpha=1 / 256)) == 400
    ties = channel.put(np.ones(1 << 17, np.float16))
    with channel.tape(ties) as tape:
        assert tape.gradients(channel.apply("ReduceMax", ties))[0].numpy().astype(float).sum() == 1


def test_a_whole_negative_factor_keeps_an_integer_product_exact() -> None:
    large = np.array([[2**60 + 1]])
    assert int(stoker.Channel("cpu").apply("Gemm", large, np.array([[1]]), alpha=-1)) == -(2**60) - 1


def test_onnxs_own_spellings_of_attributes_are_understood() -> None:
    assert stoker.Op("Cast", to="FLOAT") == stoker.Op("Cast", to="float32")
    assert stoker.Op("Cast", to="DOUBLE") == stoker.Op("Cast", to="float64")
    assert stoker.Op("Clip", min=1) == stoker.Op("Clip", min=1.0)
    assert stoker.Op("ConstantOfShape", value=[1.5]) == stoker.Op("ConstantOfShape", value=1.5)
