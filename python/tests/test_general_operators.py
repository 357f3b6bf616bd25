"""Indexing, selection, sorting, contractions, bits and functions, beside onnxruntime, PyTorch and NumPy."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import stoker
from applications import Array, apply, compute, flags

RANDOM = np.random.default_rng(20)
ROWS = np.arange(6, dtype=np.float32).reshape(2, 3)


def _x(*shape: int) -> Array:
    return np.asarray(RANDOM.normal(size=shape), np.float32)


def _integers(low: Any, high: Any, *shape: int, dtype: str = "int64") -> Array:
    return np.asarray(RANDOM.integers(low, high, shape), dtype)


def _of(type_name: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
    arrays = [None if x is None else np.asarray(x) for x in inputs]
    return pytest.param(type_name, arrays, attributes, outputs, id=type_name)


def onnxruntimes(type_name: str, inputs: list[Any], attributes: dict[str, Any], outputs: int) -> list[Array]:
    helper, names = onnx.helper, ["" if x is None else f"x{index}" for index, x in enumerate(inputs)]
    given = {name: x for name, x in zip(names, inputs, strict=True) if name}
    node = helper.make_node(type_name, names, [f"y{index}" for index in range(outputs)], **attributes)
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None) for name, x in given.items()
    ]
    graph = helper.make_graph([node], "node", declared, [helper.make_empty_tensor_value_info(y) for y in node.output])
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, given)


_REDUCTIONS = [f"Reduce{kind}" for kind in ("L1", "L2", "LogSum", "LogSumExp", "SumSquare", "Sum", "Max", "Prod")]
_BOXES, _SCORES = np.abs(_x(2, 150, 4)), np.round(_x(2, 3, 150), 1)
_NO_AXES = np.zeros(0, np.int64)
_EINSUMS = {
    "ij,jk": [(3, 4), (4, 5)],
    "ij,jk->ki": [(3, 0), (0, 5)],
    "bhqd,bhkd->bhqk": [(2, 3, 4, 5), (2, 3, 6, 5)],
    "bqhd,bkhd->bhkq": [(2, 4, 1, 5), (2, 6, 3, 5)],
    "...ij,...jk->...ik": [(2, 1, 3, 4), (1, 5, 4, 2)],
    "i...j,j->...": [(2, 3, 4, 5), (5,)],
    "bi,bi->b": [(3, 7), (3, 7)],
    "i,j": [(3,), (4,)],
    "ii": [(4, 4)],
    "iji->ji": [(3, 2, 3)],
    "iii,ij->j": [(3, 3, 3), (3, 2)],
    "ab,bc,cd,de->ea": [(5, 2), (2, 6), (6, 1), (1, 3)],
    "ij,ij,ij->i": [(2, 3)] * 3,
    "abc,xb->cx": [(2, 3, 4), (5, 3)],
    " b a ": [(2, 3)],
    "Ba,aA": [(2, 3), (3, 4)],
    ",i->i": [(), (3,)],
}


@pytest.mark.parametrize(
    ("type_name", "inputs", "attributes", "outputs"),
    [
        _of("GatherND", _x(3, 4, 5, 2), _integers([-3, -4, -5], [3, 4, 5], 7, 2, 3)),
        _of("GatherND", _x(3, 4, 5, 2), _integers(-4, 4, 3, 6, 2), batch_dims=1),
        _of("GatherND", _x(3, 4, 5), _integers(-5, 5, 3, 4, 1), batch_dims=2),
        _of("GatherND", _x(3, 4), _integers(0, 1, 0, 2)),
        _of("GatherND", _x(3, 4) > 0, [2, -1]),
        *(
            _of("ScatterND", _x(3, 4, 5), _integers(-3, 3, 9, 2, 2), _x(9, 2, 5), reduction=reduction)
            for reduction in ("add", "mul", "max", "min")
        ),
        _of("ScatterND", _integers(0, 9, 3, 4), [[-1, 0], [0, 3]], [20, 21]),
        _of("ScatterND", _x(3, 4), _integers(0, 1, 0, 1), _x(0, 4)),
        *(_of("NonZero", x) for x in (_x(3, 1, 4, 5) > 0, _integers(0, 2, 70), 0 * _x(2, 3), _x(2, 0, 3))),
        _of("NonZero", np.float32([np.nan, -0.0, 1e-42])),
        _of("TopK", np.round(_x(3, 70, 2)), [9], axis=-2, outputs=2),
        _of("TopK", _x(2, 5), [0], outputs=2),
        _of("TopK", _x(0, 5), [2], outputs=2),
        *(_of("Unique", _integers(-9, 9, 6, 7), sorted=order, outputs=4) for order in (0, 1)),
        *(_of("Unique", _integers(0, 2, 2, 30, 2, dtype="float32"), axis=-2, sorted=it, outputs=4) for it in (0, 1)),
        *(_of("Compress", _x(3, 5), _x(length) > 0, axis=-1) for length in (3, 5, 8)),
        _of("Compress", _x(3, 5), _x(15) > 0),
        _of("Compress", _x(3, 5), [False] * 3, axis=0),
        _of("NonMaxSuppression", _BOXES, _SCORES, [40], np.float32([0.3])),
        _of("NonMaxSuppression", _BOXES, _SCORES, [2**63 - 1], np.float32(0.5), np.float32(0.5), center_point_box=1),
        _of("NonMaxSuppression", _BOXES, _SCORES, [5], None, np.float32([9])),
        _of("NonMaxSuppression", _BOXES, _SCORES),
        _of("NonMaxSuppression", _BOXES[:, :0], _SCORES[..., :0], [5]),
        *(_of(name, np.abs(_x(3, 4, 5)), [-1, 0], keepdims=0) for name in _REDUCTIONS),
        *(_of(name, _x(2, 0, 3), [1]) for name in _REDUCTIONS),
        *(_of(name, np.abs(_x(2, 3)), _NO_AXES) for name in _REDUCTIONS),
        *(_of(name, _integers(1, 9, 3, 4, dtype="int32"), [1]) for name in ("ReduceL1", "ReduceL2", "ReduceLogSum")),
        _of("ReduceLogSumExp", np.float32([[1000, 1000], [-1000, -1001], [-np.inf, 3]]), [1]),
        _of("Squeeze", _x(1, 3, 1), _NO_AXES),
        _of("Concat", _x(2, 0), _x(2, 3), axis=1),
        _of("Concat", _x(0, 0), _x(2, 3), axis=1),
        _of("Split", _x(7, 2), num_outputs=3, outputs=3),
        _of("Reshape", _x(0, 3, 4), [-1, 6]),
        _of("Pad", _x(3, 4), [1, 2], None, [-1], mode="wrap"),
        _of("Shape", _x(2, 3, 4), start=-2, end=9),
        _of("Range", np.int16(9), np.int16(-3), np.int16(-5)),
        _of("OneHot", _integers(-7, 7, 3, 4), 5, np.float32([-1, 2]), axis=-2),
        _of("OneHot", np.float32([0.5, 2.9, -1]), np.float32([3]), np.float32([0, 1]), axis=0),
        _of("ReverseSequence", _x(3, 5, 2), [5, 1, 3], batch_axis=0, time_axis=1),
        _of("EyeLike", _x(3, 5), k=-1, dtype=onnx.TensorProto.INT64),
        _of("CenterCropPad", _x(4, 7, 3), [6, 2], axes=[-1, 1]),
        _of("Hardmax", np.round(_x(3, 4, 5)), axis=1),
        _of("Mean", _x(2, 3), _x(3), _x(2, 1)),
        _of("PRelu", _x(2, 3, 4), _x(3, 1)),
        *(_of(name, 9 * _x(40), alpha=0.7) for name in ("Elu", "Selu", "Celu", "ThresholdedRelu")),
        _of("Shrink", _integers(-9, 9, 40, dtype="int8"), lambd=2.5, bias=1.5),
        *(_of("Det", _x(*shape)) for shape in ((1, 1), (2, 3, 5, 5), (0, 2, 2))),
    ],
)
def test_odd_arguments_give_what_onnxruntime_gives(
    channel: stoker.Channel, type_name: str, inputs: list[Any], attributes: dict[str, Any], outputs: int
) -> None:
    results = apply(channel, stoker.Op(type_name, **attributes), *inputs, outputs=outputs)
    for result, expected in zip(results, onnxruntimes(type_name, inputs, attributes, outputs), strict=True):
        np.testing.assert_allclose(result.numpy(), expected, 2e-5, 1e-6, strict=True)


@pytest.mark.parametrize(("equation", "shapes"), _EINSUMS.items())
def test_einsum_is_numpys(channel: stoker.Channel, equation: str, shapes: list[tuple[int, ...]]) -> None:
    operands = [_integers(-5, 5, *shape, dtype="float32") for shape in shapes]
    expected = np.einsum(equation, *operands)
    np.testing.assert_array_equal(compute(channel, "Einsum", *operands, equation=equation), expected, strict=True)


@pytest.mark.parametrize("decomposed", [False, True], ids=["direct", "decomposed"])
@pytest.mark.parametrize(
    ("dtype", "length", "k"),
    [("float32", 1000, 3), ("float16", 37, 37), ("float64", 300, 20), ("float32", 9, 1), ("int8", 900, 70)]
    + [(dtype, 100, 5) for dtype in ("uint32", "uint64", "int64")],
)
def test_top_k_is_a_stable_sort(device: str, dtype: str, length: int, k: int, decomposed: bool) -> None:
    if "float" in dtype:
        special = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0], dtype)
        x = np.round(_x(4, length), 1).astype(dtype)
    else:
        special = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
        x = np.frombuffer(RANDOM.bytes(4 * length * special.itemsize), dtype).reshape(4, length).copy()
    # Rows of extremes and of rising values, where every element beats the earlier ones.
    x[0], x[1] = RANDOM.choice(special, length), np.sort(x[1])
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    with flags(decompose_all=decomposed), stoker.Channel(device) as channel:
        for largest in (0, 1):
            values, indices = apply(channel, stoker.Op("TopK", k=k, largest=largest), x, outputs=2)
            expected = np.argsort(-ranks if largest else ranks, kind="stable")[:, :k]
            np.testing.assert_array_equal(indices.numpy(), expected, strict=True)
            np.testing.assert_array_equal(values.numpy(), np.take_along_axis(x, expected, 1), strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "Elu"])
def test_functions_are_accurate_over_their_whole_range(channel: stoker.Channel, name: str, dtype: str) -> None:
    limits = np.finfo(dtype)
    sizes = np.concatenate([np.geomspace(1e-30, float(limits.max) / 2, 500), np.linspace(0, 5, 500)])
    near_one = 1 + np.outer([-1, 1], np.geomspace(limits.eps, 0.5, 50)).ravel()
    edges = [1, limits.max, np.log(limits.max) + 0.5, np.inf, np.nan]
    x = np.outer([1, -1], np.concatenate([sizes, near_one, edges])).astype(dtype)
    peer = {"Elu": lambda x: np.where(x > 0, x, np.expm1(x))}.get(name) or getattr(np, name.replace("A", "arc").lower())
    with np.errstate(all="ignore"):
        expected = peer(x.astype(np.longdouble)).astype(dtype)
    np.testing.assert_allclose(compute(channel, name, x), expected, 8 * limits.eps, strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_bit_operators_are_numpys(channel: stoker.Channel, dtype: str) -> None:
    a, b = np.frombuffer(RANDOM.bytes(160 * np.dtype(dtype).itemsize), dtype).reshape(2, 80)
    amounts = np.arange(-2, 78).astype(dtype)
    for actual, expected in [
        (compute(channel, "BitwiseAnd", a, b), a & b),
        (compute(channel, "BitwiseOr", a, b[0]), a | b[0]),
        (compute(channel, "BitwiseXor", a, b), a ^ b),
        (compute(channel, "BitwiseNot", a), ~a),
        (compute(channel, "BitShift", a, amounts, direction="LEFT"), a << amounts),
        (compute(channel, "BitShift", a, amounts, direction="RIGHT"), a >> amounts),
    ]:
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_a_bit_cast_sees_a_pending_strided_result(channel: stoker.Channel) -> None:
    x = _x(300, 200)
    bits = channel.apply("BitCast", channel.apply("Transpose", channel.put(x) * 3), to="int32") + 1
    np.testing.assert_array_equal(bits.numpy(), (x * 3).T.view("int32") + 1, strict=True)


@pytest.mark.parametrize("length", [0, 1, 2, 7, 50])
def test_a_cumulative_product_is_numpys(channel: stoker.Channel, length: int) -> None:
    for x in (_x(2, length, 3), 2 * _integers(-3, 3, 2, length, 3) + 1):
        np.testing.assert_allclose(compute(channel, "CumProd", x, 1), x.cumprod(1), 1e-5, strict=True)


def test_a_cumulative_product_survives_factors_whose_own_product_overflows(channel: stoker.Channel) -> None:
    x = np.float32([[0, 1, 1e30, 1e30], [1e-30, 1, 1e30, 1e30]])
    np.testing.assert_allclose(compute(channel, "CumProd", x, -1), x.cumprod(-1), 1e-6)


def test_gradients_at_singular_points_are_pytorchs(channel: stoker.Channel) -> None:
    def gradient(type_name: str, x: Array) -> Array:
        with channel.tape(watched := channel.put(x)) as tape:
            return tape.gradients(channel.apply(type_name, watched))[0].numpy()

    np.testing.assert_array_equal(gradient("ReduceL2", np.zeros(3)), np.zeros(3))
    np.testing.assert_array_equal(gradient("Det", np.array([[0.0, 2], [0, 4]])), [[4, 0], [-2, 0]])
    x = torch.tensor([-200.0, -3, 0, 1e-9, 19, 21, 200], requires_grad=True)
    for name in ("Mish", "Elu", "Selu", "Celu", "Softsign"):
        [expected] = torch.autograd.grad(getattr(torch.nn.functional, name.lower())(x).sum(), x)
        np.testing.assert_allclose(gradient(name, x.detach().numpy()), expected, 1e-5, 1e-9, err_msg=name)


@pytest.mark.parametrize(
    ("type_name", "inputs", "attributes", "message"),
    [
        ("GatherND", [ROWS, [[0, 3]]], {}, "index 3 is out of range for an axis of 3 elements"),
        ("ScatterND", [ROWS, [[1, -4]], ROWS[0, :1]], {}, "index -4 is out of range for an axis of 3 elements"),
        ("GatherND", [ROWS, [[0, 0, 0]]], {}, "the last extent of indices must be at most"),
        ("GatherND", [ROWS, [[0]]], {"batch_dims": 1}, "must share 1 batch axes"),
        ("ScatterND", [ROWS, [[0]], ROWS], {}, "updates is float32[2, 3], but must have shape [1, 3]"),
        ("TensorScatter", [ROWS, ROWS[:, :2], [0, 2]], {"axis": 1}, "index 3 is out of range"),
        ("ReverseSequence", [ROWS, [1, 3, 1]], {}, "index 2 is out of range"),
        ("TopK", [ROWS, [4]], {}, "K is 4, but axis 1 of float32[2, 3] has 3 elements"),
        ("NonZero", [ROWS, [[0]]], {}, "NonZero: 2 inputs were given, but it takes only X"),
        ("Compress", [ROWS, [1, 0]], {}, "condition is int64, but must be bool"),
        ("NonMaxSuppression", [_BOXES, _SCORES[:1]], {}, "must be [batch, boxes, 4] and [batch, classes, boxes]"),
        ("NonMaxSuppression", [_BOXES, _SCORES, 1, 1.5], {}, "iou_threshold is 1.5, but must be from 0 to 1"),
        ("Einsum", [ROWS, ROWS], {"equation": "ij,jk"}, "extent 2 of input 1 meets an earlier 3"),
        ("Einsum", [ROWS], {"equation": "ijk"}, 'does not fit the term "ijk"'),
        ("Einsum", [ROWS], {"equation": "ij->k"}, "only letters of the inputs"),
        ("Einsum", [ROWS], {"equation": "i1"}, "has '1', but may have only letters"),
        ("BitCast", [ROWS], {"to": "int64"}, "float32 has 32 bits, but int64 has 64"),
        ("Det", [ROWS], {}, "must be square"),
        ("RandomNormalLike", [[1]], {}, "cannot draw numbers of int64"),
        ("RandomUniform", [ROWS], {"shape": [1]}, "it takes none"),
        ("If", [], {}, '"If" exists only inside models'),
        ("StringSplit", [], {}, "is not supported, since tensors cannot hold strings"),
    ],
)
def test_a_mistake_is_explained(
    channel: stoker.Channel, type_name: str, inputs: list[Any], attributes: dict[str, Any], message: str
) -> None:
    with pytest.raises(stoker.Error, match=re.escape(message)):
        compute(channel, type_name, *inputs, **attributes)


def test_no_onnx_operator_is_taken_for_a_misspelling() -> None:
    for name in {schema.name for schema in onnx.defs.get_all_schemas_with_history()} - set(stoker.Op.types()):
        with pytest.raises(stoker.Error, match=f'ONNX\'s operator "{name}" (is not supported|exists only inside)'):
            stoker.Op(name)


def test_shapes_that_data_decides_neither_pile_up_plans_nor_evict_the_hot_ones() -> None:
    def plans() -> int:
        return int(channel.describe()["plans"])

    with stoker.Channel("cpu") as channel:
        for index in range(50):
            channel.apply("NonZero", np.arange(50) == index)
        assert plans() == 2
        hot, counts = channel.put(ROWS), [2]
        # Each new shape takes one plan, until the cache is full.
        while counts[-1] == max(counts):
            channel.apply("Neg", hot)
            channel.apply("Shape", np.zeros((0, len(counts))))
            counts.append(plans())
        channel.apply("Neg", hot)
        assert plans() == counts[-1]


def test_a_few_very_long_plans_fill_the_cache_too() -> None:
    weights, counts = np.ones((1, 1, 1), np.float32), [0]
    with stoker.Channel("cpu") as channel:
        while counts[-1] == max(counts) and len(counts) < 100:
            channel.apply("RNN", np.ones((2000 + len(counts), 1, 1), np.float32), weights, weights, hidden_size=1)
            counts.append(channel.describe()["plans"])
    assert counts[-1] < max(counts)
