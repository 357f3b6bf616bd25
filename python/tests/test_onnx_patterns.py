"""The patterns that the loader recognises give what their nodes give, and so do near misses."""

import numpy as np
import pytest

from onnx_graphs import assert_agrees, model_of, normal

NUMBERS = {"half": 0.5, "one": 1, "two": 2, "three": 3, "root": 2**0.5, "tiny": 1e-3, "zero": 0, "lowest": -3e38}
NUMBERS |= {"cubic": 0.044715, "slope": (2 / np.pi) ** 0.5, "mild": -2}


def recognized(nodes, inputs, opset=17, outputs="float[] y", **weights):
    declared = ", ".join(f"{'bool' if array.dtype == bool else 'float'}[] {name}" for name, array in inputs.items())
    numbers = {name: np.float32(number) for name, number in NUMBERS.items()}
    return assert_agrees(model_of(f"g ({declared}) => ({outputs}) {{ {nodes} }}", opset, **numbers | weights), inputs)


ERF = "a = Div(x, root)  b = Erf(a)  c = Add(b, one)"
TANH = "e = Mul(p, cubic)  f = Add(x, e)  g = Mul(f, slope)  h = Tanh(g)  c = Add(one, h)"


@pytest.mark.parametrize("gate", [ERF, f"p = Pow(x, three)  {TANH}", f"s = Mul(x, x)  p = Mul(x, s)  {TANH}"])
@pytest.mark.parametrize("product", ["d = Mul(x, c)  y = Mul(d, half)", "d = Mul(half, x)  y = Mul(c, d)"])
def test_gelu(gate, product):
    inputs = {"x": 3 * normal(5, 7)}
    assert recognized(f"{gate} {product}", inputs) == {"Gelu": 1}
    assert recognized(f"{gate} {product}", inputs, half=np.float32(0.6)) == {}
    assert recognized(f"{gate} {product}", inputs, outputs="float[] y, float[] c") == {}
    assert recognized(f"{gate} {product}", inputs, one=np.float32([[[1]]])) == {"Gelu": 1}


@pytest.mark.parametrize("axis", [-1, 2, 1])
@pytest.mark.parametrize("shape", [(4,), (4, 1)])
@pytest.mark.parametrize("end", ["y = Identity(n)", "y = Mul(scale, n)", "s = Mul(n, scale)  y = Add(s, bias)"])
def test_normalisations_of_any_axis_with_any_parameters(axis, shape, end):
    mean = f"ReduceMean<axes = [{axis}]>"
    deviation = f"p = Pow(c, two)  v = {mean}(p)  e = Add(v, tiny)  d = Sqrt(e)"
    inputs, weights = {"x": normal(3, 4, 4)}, {"scale": normal(*shape), "bias": normal(*shape) + 1}
    layer = f"m = {mean}(x)  c = Sub(x, m)  {deviation}  n = Div(c, d)  {end}"
    assert recognized(layer, inputs, **weights) == {"LayerNormalization": 1}
    rms = f"c = Neg(x)  {deviation}  r = Reciprocal(d)  n = Mul(c, r)  {end}"
    assert recognized(rms, inputs, **weights) == {"RMSNormalization": 1}


@pytest.mark.parametrize(
    "scores",
    [
        "p = MatMul(q, k)  s = Div(p, three)",
        "a = Mul(q, half)  b = Mul(k, root)  p = MatMul(a, b)  s = Add(bias, p)",
        "p = MatMul(q, k)  a = Mul(p, half)  b = Where(mask, a, lowest)  s = Add(b, bias)",
        "p = MatMul(q, k)  b = Where(mask, lowest, p)  s = Cast<to = 1>(b)",
    ],
)
@pytest.mark.parametrize(("queries", "keys"), [((2, 3), (2, 3)), ((3,), (3,)), ((2, 3), (2, 1)), ((), ())])
@pytest.mark.parametrize(("opset", "axis"), [(17, -1), (17, -2), (11, 1)])
def test_attention_with_any_shapes_and_axis(scores, queries, keys, opset, axis):
    inputs = {"q": normal(*queries, 5, 8), "k": normal(*keys, 8, 6), "v": normal(*keys, 6, 4)}
    inputs |= {"bias": normal(5, 6), "mask": normal(6) > 0}
    nodes = f"{scores}  w = Softmax<axis = {axis}>(s)  y = MatMul(w, v)"
    assert recognized(nodes, inputs, opset) == {"Attention": 1}


def test_what_is_not_attention_is_left_alone():
    inputs = {"q": normal(1, 2, 5, 8), "k": normal(1, 2, 8, 6), "v": normal(1, 2, 6, 4), "mask": normal(6) > 0}
    attend = "w = Softmax(s)  y = MatMul(w, v)"
    assert recognized(f"p = MatMul(q, k)  s = Where(mask, p, mild)  {attend}", inputs) == {}
    assert recognized(f"p = MatMul(q, k)  a = Add(p, one)  s = Mul(a, half)  {attend}", inputs) == {}
    assert recognized(f"s = MatMul(q, k)  {attend}", inputs, outputs="float[] y, float[] w") == {}


@pytest.mark.parametrize("columns", [(), (24,)])
def test_quantised_products_that_share_their_activations(columns):
    nodes = "a, step, offset = DynamicQuantizeLinear(x)"
    for name in "u", "v":
        nodes += f" {name}1 = MatMulInteger(a, w, offset, w_zero)  {name}2 = Cast<to = 1>({name}1)"
        nodes += f" {name}3 = Mul(step, scale)  {name} = Mul({name}2, {name}3)"
    weights = {"w": (normal(16, 24) * 20).astype(np.int8), "w_zero": np.full(columns, 3, np.int8), "bias": normal(24)}
    nodes += " y = Add(bias, u)"
    outputs, scale = "float[] y, float[] v", np.full(columns, 0.01, np.float32)
    found = recognized(nodes, {"x": normal(2, 5, 16)}, outputs=outputs, scale=scale, **weights)
    assert found == {"DynamicQuantizeMatMul": 2}
