"""onnxruntime's contrib operators, each against onnxruntime."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import stoker
from onnx_graphs import assert_agrees, normal

F = np.float32


def one_node(op_type, inputs, outputs=(F,), domain="com.microsoft", **attributes):
    """Returns a model whose inputs after the first are weights, and its feed. `None` omits an input or an output."""
    arrays = {f"i{index}": np.asarray(array) for index, array in enumerate(inputs) if array is not None}
    results = {f"o{index}": np.dtype(dtype) for index, dtype in enumerate(outputs) if dtype is not None}
    reads = [f"i{index}" * (array is not None) for index, array in enumerate(inputs)]
    writes = [f"o{index}" * (dtype is not None) for index, dtype in enumerate(outputs)]
    x = arrays.pop("i0")
    graph = helper.make_graph(
        [helper.make_node(op_type, reads, writes, domain=domain, **attributes)],
        op_type,
        [helper.make_tensor_value_info("i0", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(it), None)
            for name, it in results.items()
        ],
        [numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), {"i0": x}


def check(op_type, inputs, outputs=(F,), **attributes):
    is_quantized = outputs[0] is not F
    assert_agrees(*one_node(op_type, inputs, outputs, **attributes), atol=1 if is_quantized else 1e-4)


def quantized(dtype, *shape, scale=0.03):
    """A tensor, its scale and its zero point. Products of them do not saturate onnxruntime's 16-bit sums."""
    middle = 60 if dtype is np.uint8 else 0
    return [np.random.default_rng(shape).integers(middle - 60, middle + 60, shape, dtype), F(scale), dtype(middle + 3)]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_quantized_elementwise_operators(dtype):
    x, other, to = quantized(dtype, 2, 3, 4), quantized(dtype, 3, 4, scale=0.02), [F(0.025), dtype(20)]
    for op_type in "QLinearAdd", "QLinearMul":
        check(op_type, x + other + to, [dtype])
        check(op_type, x + other + to[:1], [dtype])
    check("QLinearSigmoid", [*x, F(1 / 256), dtype(0)], [dtype])
    check("QLinearLeakyRelu", x + to, [dtype], alpha=0.3)
    check("QLinearLeakyRelu", [*x[:2], None, to[0], None], [dtype])
    check("QLinearWhere", [normal(2, 3, 4) > 0, *x, *other, *to], [dtype])
    check("QLinearConcat", to + x + quantized(dtype, 2, 5, 4, scale=0.01), [dtype], axis=1)
    for opset, axis in (13, 1), (11, 1), (11, -1):
        check("QLinearSoftmax", [*x, F(1 / 256), dtype(np.iinfo(dtype).min)], [dtype], opset=opset, axis=axis)
    check("DequantizeLinear", x)
    check("DequantizeLinear", [x[0], F([0.1, 0.2]), dtype([1, 2])], axis=0)
    check("QuantizeLinear", [normal(2, 3), *to], [dtype])


@pytest.mark.parametrize("channels_last", [0, 1])
def test_quantized_pools(channels_last):
    inputs = [*quantized(np.uint8, 2, 5, 6, 7), F(0.01), np.uint8(128)]
    check("QLinearGlobalAveragePool", inputs, [np.uint8], channels_last=channels_last)
    for more in {"pads": [1, 0, 1, 1]}, {"pads": [1, 1, 1, 1], "count_include_pad": 1}, {"ceil_mode": 1}:
        window = {"kernel_shape": [3, 2], "strides": [2, 2], **more}
        check("QLinearAveragePool", inputs, [np.uint8], channels_last=channels_last, **window)


def test_quantized_products():
    a, b = quantized(np.uint8, 5, 5), quantized(np.int8, 5, 3)
    columns, bias = [F([0.01, 0.02, 0.03]), np.int8([0, 1, -2])], np.int32([900, -700, 50])
    check("QGemm", a + b)
    check("QGemm", [*a, b[0].T, *columns, bias], transA=1, transB=1, alpha=0.5)
    check("QGemm", [*a, *b, bias, F(0.05), np.uint8(128)], [np.uint8])
    check("MatMulIntegerToFloat", [a[0], b[0], a[1], b[1]])
    check("MatMulIntegerToFloat", [np.stack([a[0], a[0].T]), b[0], a[1], columns[0], a[2], columns[1], normal(3)])


@pytest.mark.parametrize("flags", ["", "transA", "transB", "transBatchA transB", "transBatchA transA transBatchB"])
def test_fused_matmul(flags):
    x = normal(3, 3, 3, 3)
    check("FusedMatMul", [x, x[::-1] + 1], alpha=0.25, **dict.fromkeys(flags.split(), 1))


def test_fused_activations():
    factors = [normal(4, 5), normal(3, 5), normal(3)]
    check("FusedMatMul", factors[:2], transB=1)
    check("FusedGemm", factors, transB=1, alpha=0.5, beta=2.0, activation="Relu")
    check("FusedGemm", factors, transB=1, activation="HardSigmoid", activation_alpha=0.1, activation_beta=0.3)
    image = [normal(1, 4, 5, 5), normal(6, 2, 3, 3), normal(6)]
    check("FusedConv", [*image, normal(1, 6, 3, 3)], group=2, activation="Relu")
    for activation, parameters in ("Clip", [-1.0, 2.0]), ("LeakyRelu", [0.2]), ("HardSigmoid", [0.1, 0.3]):
        check("FusedConv", image, group=2, pads=[1, 0, 1, 0], activation=activation, activation_params=parameters)
    check("QuickGelu", [normal(3, 4)])
    check("QuickGelu", [normal(3, 4)], alpha=1.0)
    check("BiasGelu", [normal(3, 4), normal(4)])
    check("FastGelu", [normal(3, 4), normal(4)])
    check("FastGelu", [normal(3, 4)])


def test_normalizations():
    x, skip, (gamma, beta, bias) = normal(2, 3, 8), normal(1, 3, 8), normal(3, 8)
    check("SkipLayerNormalization", [x, skip, gamma])
    check("SkipLayerNormalization", [x, skip, gamma, beta, bias], [F, None, None, F], epsilon=0.1)
    check("SkipSimplifiedLayerNormalization", [x, skip, gamma, bias], [F, None, None, F], epsilon=0.1)
    check("SimplifiedLayerNormalization", [x, normal(3, 8)], domain="", axis=1, epsilon=0.1)
    ids, mask = np.int32([[4, 0, 2], [1, 3, 3]]), np.int32([[1, 1, 0], [1, 1, 1]])
    words, positions = normal(5, 8), normal(6, 8)
    check("EmbedLayerNormalization", [ids, None, words, positions, None, gamma, beta], [F, np.int32])
    inputs = [ids, ids % 2, words, positions, normal(2, 8), gamma, beta, mask, ids[::-1]]
    check("EmbedLayerNormalization", inputs, [F, np.int32, F], epsilon=0.1, mask_index_type=1)


@pytest.mark.parametrize("mask", [None, [3, 4], [3, 4, 0, 2], [[1, 0, 1, 1], [1, 1, 0, 0]], [np.tri(4), np.tri(4).T]])
def test_attention(mask):
    x, mask = normal(2, 4, 6), None if mask is None else np.int32(mask)
    check("Attention", [x, normal(6, 18), normal(18), mask], num_heads=2)
    inputs = [x, normal(6, 14), normal(14), mask, None, normal(1, 2, 4, 4)]
    check("Attention", inputs, num_heads=2, qkv_hidden_sizes=[4, 4, 6], scale=0.3, mask_filter_value=-2.0)
    if np.shape(mask) != (4,):  # Only Attention takes starts.
        check("MultiHeadAttention", [x, x[::-1], normal(2, 4, 8), normal(20), mask, normal(2, 2, 4, 4)], num_heads=2)


def test_causal_and_cross_attention():
    x = normal(2, 4, 6)
    check("Attention", [x, normal(6, 18), normal(18), np.int32([3, 4])], num_heads=3, unidirectional=1)
    check("MultiHeadAttention", [x, normal(2, 5, 6), normal(2, 5, 4), None, np.int32([5, 2])], num_heads=2)
    check("MultiHeadAttention", [x, normal(2, 2, 5, 3), -normal(2, 2, 5, 3)], num_heads=2)


@pytest.mark.parametrize(
    ("op_type", "count", "settings", "form"),
    [
        ("MatMulNBits", 3, {}, ""),
        ("FusedConv", 2, {"activation": "Mish"}, ' with activation = "Mish"'),
        ("QuickGelu", 1, {"beta": 2}, " with beta = 2"),
        ("SkipLayerNormalization", 3, {"outputs": [F, F]}, " with output 1"),
        ("Attention", 5, {"num_heads": 1}, " with past"),
        ("Attention", 3, {"num_heads": 1, "do_rotary": 1}, " with do_rotary = 1"),
        ("MultiHeadAttention", 1, {"num_heads": 1}, " without key"),
        ("MultiHeadAttention", 8, {"num_heads": 1}, " with input 6"),
    ],
)
def test_other_forms_are_listed_as_lacking(op_type, count, settings, form):
    model, _ = one_node(op_type, [normal(2)] * count, **settings)
    with pytest.raises(
        stoker.Error, match=f'lacks: {op_type} of the domain "com.microsoft"{form}; the file from before'
    ):
        stoker.onnx.Model(stoker.Channel("cpu"), model)


def test_a_registered_operator_wins():
    model, feed = one_node("QuickGelu", [normal(3)])
    with stoker.Registration("QuickGelu", lambda x: -x), stoker.Channel("cpu") as channel:
        np.testing.assert_array_equal(stoker.onnx.Model(channel, model).run(feed)["o0"].numpy(), -feed["i0"])


def test_gradients_pass_through_an_expansion():
    model, feed = one_node("FusedMatMul", [normal(2, 3), normal(4, 3)], transB=1, alpha=0.5)
    with stoker.Channel("cpu") as channel, channel.tape(x := channel.put(feed["i0"])) as tape:
        (gradient,) = tape.gradients(channel.apply("ReduceSum", stoker.onnx.Model(channel, model).run({"i0": x})["o0"]))
        np.testing.assert_allclose(gradient.numpy(), np.ones((2, 4)) @ normal(4, 3) * 0.5, atol=1e-6)
