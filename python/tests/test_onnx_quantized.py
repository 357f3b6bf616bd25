"""Statically quantised graphs run on bytes and give what their nodes give, and so do near misses."""

import numpy as np
import pytest
from onnx import helper

import stoker
from onnx_graphs import assert_agrees, model_of, normal

BYTES = [np.uint8, np.int8]
CONV = "a = DequantizeLinear(x, xs, xz)  k = DequantizeLinear<axis = 0>(w, ws, wz)"
CONV += "  c = DequantizeLinear<axis = 0>(b, bs)  p = Conv(a, k, c)"
QUANTIZED = "q = QuantizeLinear(p, ys, yz)  y = Cast<to = 1>(q)"


def random_bytes(dtype, *shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8).view(dtype)


def middle(dtype, offset):
    return dtype(np.iinfo(dtype).min + 128 + offset)


def parameters(shape, axis=0, activations=np.uint8, weights=np.int8):
    """The scales are powers of two, so that the reals are exact and both ways round alike."""
    filters = shape[axis]
    scales = np.float32(2.0 ** -(6 + np.arange(filters) % 3))
    found = {"xs": np.float32(1 / 32), "xz": middle(activations, -9), "ys": np.float32(1 / 4)}
    found |= {"w": random_bytes(weights, *shape), "ws": scales, "wz": np.full(filters, middle(weights, 0))}
    return found | {"b": np.int32(5000 * normal(filters)), "bs": scales / 32, "yz": middle(activations, 20)}


def graph_of(nodes, x, weights, outputs="float[] y"):
    return model_of(f"g ({x.dtype}[] x) => ({outputs}) {{ {nodes} }}", **weights)


def recognized(nodes, x, weights, outputs="float[] y", atol=1e-4):
    return assert_agrees(graph_of(nodes, x, weights, outputs), {"x": x}, atol=atol)


@pytest.mark.parametrize(("activations", "weights"), [(a, w) for a in BYTES for w in BYTES])
@pytest.mark.parametrize(
    ("image", "shape", "attributes"),
    [
        ((2, 3, 19, 17), (70, 3, 7, 7), "strides = [2, 2], pads = [3, 3, 3, 3]"),
        ((1, 16, 30, 31), (130, 16, 1, 1), "group = 1"),
        ((2, 8, 9, 9), (5, 8, 1, 1), "strides = [2, 3]"),
        ((1, 5, 11, 12), (7, 5, 3, 2), "dilations = [2, 3], pads = [0, 4, 2, 1]"),
        ((2, 15, 6, 7), (6, 5, 3, 3), 'group = 3, auto_pad = "SAME_LOWER"'),
        ((2, 83, 9, 8), (83, 1, 3, 3), "group = 83, pads = [1, 1, 1, 1], strides = [1, 2]"),
        ((1, 32, 7, 7), (32, 1, 5, 5), "group = 32"),
        ((1, 4, 5, 5), (8, 1, 2, 2), "group = 4"),
        ((3, 2, 40), (9, 2, 5), "pads = [6, 0]"),
        ((1, 3, 4, 5, 6), (4, 3, 2, 3, 2), "pads = [1, 0, 1, 0, 2, 1]"),
    ],
)
def test_convolutions(image, shape, attributes, activations, weights):
    x, given = random_bytes(activations, *image), parameters(shape, 0, activations, weights)
    nodes = CONV.replace("Conv(", f"Conv<{attributes}>(")
    for zero_points in given["wz"], given["wz"] + np.arange(shape[0]).astype(weights) % 5:
        given["wz"] = zero_points
        assert recognized(f"{nodes}  {QUANTIZED}", x, given) == {"QLinearConv": 1}
        assert recognized(f"{nodes}  y = Neg(p)", x, given) == {"ConvInteger": 1}


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("clip", ["Relu(p)", "Clip(p, low, high)", "Clip(p, , high)", "Clip(p, high, low)"])
def test_clipping_before_quantising(clip, dtype):
    given = parameters((6, 4, 3, 3), 0, dtype) | {"low": np.float32(-1.3), "high": np.float32(6)}
    nodes = f"{CONV}  r = {clip}  {QUANTIZED.replace('(p', '(r')}"
    assert recognized(nodes, random_bytes(dtype, 1, 4, 8, 8), given) == {"QLinearConv": 1}


def test_convolutions_in_other_forms_and_near_misses():
    x, given, nodes = random_bytes(np.uint8, 1, 4, 8, 8), parameters((4, 4, 3, 3)), f"{CONV}  {QUANTIZED}"
    linear, integer = {"QLinearConv": 1}, {"ConvInteger": 1}
    assert recognized(nodes.replace("ws, wz", "ws").replace("k, c", "k"), x, given) == linear
    one_scale = {"ws": given["ws"][0], "wz": np.int8(3), "bs": given["bs"][0]}
    assert recognized(nodes, x, given | one_scale) == linear
    trained = f"v = QuantizeLinear<axis = 0>(f, ws, wz)  {nodes.replace('(w,', '(v,')}"
    assert recognized(trained, x, given | {"f": normal(4, 4, 3, 3)}) == linear
    assert recognized(nodes, x, given | {"bs": 2 * given["bs"]}) == integer
    assert recognized(nodes, x, given | {"b": np.full(4, 2**31 - 1, np.int32)}) == linear
    assert recognized(nodes, x, given | {"ys": np.float32(-0.25)}) == integer
    assert recognized(nodes, x, given | {"yz": np.int16(0)}) == integer
    assert recognized(nodes, x, given | {"ys": 16 * given["ws"], "yz": np.uint8([1, 99, 3, 200])}) == integer
    assert recognized(nodes, x, given, "float[] y, float[] p") == integer
    assert recognized(nodes.replace("axis = 0>(w", "axis = 1>(w"), x, given) == {}
    assert recognized(nodes, x, given | {"xs": given["ws"], "xz": np.uint8([1, 2, 3, 4])}) == {}
    assert recognized(nodes, x, given | {"w": np.int16(given["w"]), "wz": np.int16(given["wz"])}) == {}


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize(
    ("product", "rows", "axis", "is_rewritten"),
    [
        ("MatMul(a, k)", (2, 7), 1, True),
        ("MatMul(a, k)", (), 1, True),
        ("Gemm(a, k, c)", (7,), 1, True),
        ("Gemm<transB = 1>(a, k, c)", (7,), 0, True),
        ("MatMul(a, k)", (7,), 0, False),
        ("Gemm<transB = 1>(a, k, c)", (7,), 1, False),
        ("Gemm<alpha = 2.0>(a, k, c)", (7,), 1, False),
        ("Gemm<beta = 2.0>(a, k, c)", (7,), 1, False),
        ("Gemm<transA = 1>(a, k, c)", (67,), 1, False),
    ],
)
def test_matrix_products(product, rows, axis, is_rewritten, dtype):
    nodes = CONV.replace("0>(w", f"{axis}>(w").replace("Conv(a, k, c)", product)
    found = recognized(f"{nodes}  {QUANTIZED}", random_bytes(dtype, *rows, 67), parameters((67, 67), axis, dtype))
    assert found == ({"MatMulInteger": 1} if is_rewritten else {})


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("channels", [3, 64, 70])
@pytest.mark.parametrize(
    "node",
    [
        "MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(a)",
        "MaxPool<kernel_shape = [2, 2], dilations = [1, 2], strides = [2, 2], ceil_mode = 1>(a)",
        "MaxPool<kernel_shape = [2, 3]>(a)",
        "Flatten(a)",
        "Transpose(a)",
        "Add(a, a)",
    ],
)
def test_other_nodes_between_conversions(node, channels, dtype):
    x, given = random_bytes(dtype, 2, channels, 9, 10), parameters((1,), 0, dtype)
    for changed in {"ys": given["xs"], "yz": given["xz"]}, {"ys": given["xs"]}, {"yz": given["xz"]}:
        assert recognized(f"a = DequantizeLinear(x, xs, xz)  p = {node}  {QUANTIZED}", x, given | changed) == {}


def with_microsoft_operator(node, x, given):
    model = graph_of(f"q = com.microsoft.{node}  y = Cast<to = 1>(q)", x, given)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize(
    "node",
    [
        "QLinearAdd(x, xs, xz, v, ys, xz, ys, yz)",
        "QLinearMul(x, xs, xz, v, xs, yz, ys)",
        "QLinearSigmoid(x, xs, xz, fine, yz)",
        "QLinearLeakyRelu<alpha = 0.3>(x, xs, xz, xs, yz)",
        "QLinearSoftmax<axis = 1, opset = 13>(x, xs, xz, fine, least)",
        "QLinearSoftmax<axis = 1, opset = 11>(x, xs, xz, fine, least)",
        "QLinearAveragePool<kernel_shape = [2, 3], strides = [2, 1]>(x, xs, xz, xs, yz)",
        "QLinearGlobalAveragePool<channels_last = 0>(x, xs, xz, fine, yz)",
        "QLinearConcat<axis = 1>(ys, yz, x, xs, xz, v, ys, xz)",
        "QLinearWhere(mask, x, xs, xz, v, ys, xz, ys, yz)",
    ],
)
def test_the_operators_of_onnxruntime(node, dtype):
    x, given = random_bytes(dtype, 1, 3, 4, 5), parameters((1,), 0, dtype)
    given |= {"v": np.flip(x), "mask": normal(5) > 0, "fine": np.float32(1 / 256), "least": middle(dtype, -128)}
    assert_agrees(with_microsoft_operator(node, x, given), {"x": x}, atol=1)


@pytest.mark.parametrize(("attributes", "axis"), [("transB = 0", 1), ("transB = 1", 0), ("alpha = 0.5", 1)])
@pytest.mark.parametrize("rest", ["", ", b", ", b, ys, yz"])
def test_qgemm(attributes, axis, rest):
    x, given = random_bytes(np.uint8, 5, 9), parameters((9, 9), axis, weights=np.uint8)
    model = with_microsoft_operator(f"QGemm<{attributes}>(x, xs, xz, w, ws, wz{rest})", x, given)
    assert_agrees(model, {"x": x}, atol=1 if "ys" in rest else 1e-4)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("QLinearAdd(x, xs, xz, x, xs, xz)", "without C_scale"),
        ("QLinearGlobalAveragePool<axis = 1>(x, xs, xz, ys, yz)", "with axis = 1"),
    ],
)
def test_malformed_operators_of_onnxruntime(node, message):
    model = with_microsoft_operator(node, random_bytes(np.uint8, 1), parameters((1,)))
    with pytest.raises(stoker.Error, match=message):
        stoker.onnx.Model(stoker.Channel("cpu"), model)


@pytest.mark.parametrize("name", ["w", "ws", "b", "xs", "ys"])
def test_replaced_weights_take_effect(name):
    x, given, nodes = random_bytes(np.uint8, 1, 4, 8, 8), parameters((4, 4, 3, 3)), f"{CONV}  {QUANTIZED}"
    changed, channel = {name: np.asarray(given[name] + given[name])}, stoker.Channel("cpu")
    found = stoker.onnx.Model(channel, graph_of(nodes, x, given)).run({"x": x} | changed)
    expected = stoker.onnx.Model(channel, graph_of(nodes, x, given | changed), optimize=False).run({"x": x})
    np.testing.assert_array_equal(found["y"].numpy(), expected["y"].numpy())
