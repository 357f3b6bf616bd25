"""Writes the seeds and the dictionary of the target `models`: `target/tools/python/bin/python tests/fuzz/models.py`."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper, parser

# Each is an opset and a graph in ONNX's textual syntax, and must fit in the fuzzer's 1,024 bytes.
GRAPHS = {
    "A convolution with a batch normalisation": """15 (float[n,1,3,3] x) => (float y)
        <float[2,1,1,1] w = {1, 2}, float[2] s = {1, 2}, float[2] b = {0, 1}> {
        c = Conv<pads = [0, 1, 0, 1]>(x, w)  d = BatchNormalization(c, s, b, b, s)  e = Relu(d)
        y = MaxPool<kernel_shape = [2, 2]>(e) }""",
    "Attention and GELU": """17 (float[1,2,n,4] x) => (float y)
        <float h = {0.5}, float o = {1}, float r = {1.4142135}> {
        k = Transpose<perm = [0, 1, 3, 2]>(x)  s = MatMul(x, k)  t = Mul(s, h)  p = Softmax<axis = -1>(t)
        a = MatMul(p, x)  b = Div(a, r)  c = Erf(b)  d = Add(c, o)  e = Mul(a, d)  y = Mul(e, h) }""",
    "A layer normalisation": """13 (float[n,2] x) => (float y) <float t = {2}, float e = {0.001}, float[2] g = {1, 2}> {
        m = ReduceMean<axes = [-1]>(x)  c = Sub(x, m)  p = Pow(c, t)  v = ReduceMean<axes = [-1]>(p)  w = Add(v, e)
        s = Sqrt(w)  q = Div(c, s)  r = Mul(q, g)  y = Add(r, g) }""",
    "A quantised product": """13 (float[n,2] x) => (float y) <int8[2,2] w = {1, 2, 3, 4}, int8 z = {0}, float s = {2}> {
        q, t, u = DynamicQuantizeLinear(x)  p = MatMulInteger(q, w, u, z)  f = Cast<to = 1>(p)  m = Mul(t, s)
        y = Mul(f, m) }""",
    "Constants to fold": """13 (float[n,2] x) => (float y) <float[2,2] w = {1, 2, 3, 4}> {
        a = Constant<value_ints = [2]>()  b = ConstantOfShape<value = float[1] {1}>(a)  t = Transpose(w)
        i = Identity(t)  g = Gemm<transB = 1>(x, i, b)  s = Shape(x)  y = Reshape(g, s) }""",
    "Old opsets": """9 (float[n,2,2] x) => (float y, float v) <float[2] s = {1, 2}> {
        a, m = Dropout(x)  b = Softmax(a)  c = Clip<min = 0.0>(b)  d, e, f, g, v = BatchNormalization(c, s, s, s, s)
        h, i = Split<axis = 1>(d)  j = Squeeze(i)  y = Add(j, m) }""",
    "If": """16 (bool c, float[n] x) => (float y) <bool k = {1}> {
        y = If(c) <then_branch = t () => (float a) { a = Neg(x) }, else_branch = e () => (float b) {
        b = If(k) <then_branch = u () => (float d) { d = Abs(x) },
        else_branch = v () => (float f) { f = Exp(x) }> }> }""",
    "Loop": """16 (float[n] x) => (float y, float z) <int64 m = {3}, bool c = {1}> {
        y, z = Loop(m, c, x) <body = b (int64 i, bool d, float a) => (bool e, float f, float[2] g) {
        e = Identity(d)  f = Add(a, x)  g = Neg(f) }> }""",
    "Scan": """16 (float[2] s, float[n,2] x) => (float y, float z) {
        y, z = Scan(s, x) <num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [1],
        body = b (float a, float i) => (float c, float o) { c = Add(a, i)  o = Neg(c) }> }""",
    "Scan with a batch": """8 (float[n,2] s, float[n,3,2] x) => (float y, float z) {
        y, z = Scan("", s, x) <num_scan_inputs = 1,
        body = b (float a, float i) => (float c, float o) { c = Add(a, i)  o = Neg(c) }> }""",
    "Sequences": """18 (seq(float[n]) s, optional(float[2]) o) => (float y, bool h, int64 l) <int64 i = {1}> {
        h = OptionalHasElement(o)  x = OptionalGetElement(o)  a = SequenceInsert(s, x, i)  b = SequenceErase(a)
        c = SequenceMap(b) <body = m (float u) => (float v) { v = Neg(u) }>  d = ConcatFromSequence<axis = 0>(c)
        e = SplitToSequence(d)  l = SequenceLength(e)  y = SequenceAt(e, i) }""",
    "Functions": """18 (float[n] x) => (float y) { y = l.F<a = 0.5>(x) }
        <domain: "l", opset_import: ["" : 18, "l" : 1]> F <a> (p) => (q) {
        r = LeakyRelu<alpha: float = @a>(p)  q = l.G(r) }
        <domain: "l", opset_import: ["" : 18]> G (p) => (q) { q = Add(p, p) }""",
}


def parse(text: str) -> onnx.ModelProto:
    opset, graph = text.split(" ", 1)
    return parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}, "l" : 1]> g {graph}')


def with_stored_tensors(*, external: bool) -> onnx.ModelProto:
    """The ways to store a tensor that the textual syntax lacks."""
    model = parse("18 (float[2] x) => (float y) { a = Add(x, r)  y = Add(a, s) }")
    raw = model.graph.initializer.add()
    raw.CopyFrom(numpy_helper.from_array(np.ones(2, np.float32), "r"))
    if external:
        onnx.external_data_helper.set_external_data(raw, "w", offset=0, length=8)
    values, indices = numpy_helper.from_array(np.ones(1, np.float32), "s"), numpy_helper.from_array(np.array([[1, 0]]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 2]))
    return model


def escape(data: bytes) -> str:
    return "".join(chr(byte) if chr(byte).isalnum() and byte < 128 else f"\\x{byte:02x}" for byte in data)


def main() -> None:
    seeds = {title: ("r", parse(text)) for title, text in GRAPHS.items()}
    seeds["Raw and sparse tensors"] = ("r", with_stored_tensors(external=False))
    seeds["An external tensor"] = ("l", with_stored_tensors(external=True))
    lines = (f"# {title}\n{part}{escape(model.SerializeToString())}\n" for title, (part, model) in seeds.items())
    folder, notice = Path(__file__).parent, "# models.py writes this file.\n"
    (folder / "seeds/models").write_text(notice + "".join(lines))
    nodes = [node for _, model in seeds.values() for node in model.graph.node]
    words = {node.op_type for node in nodes} | {attribute.name for node in nodes for attribute in node.attribute}
    (folder / "dictionaries/models").write_text(notice + "".join(f'"{word}"\n' for word in sorted(words)))


if __name__ == "__main__":
    main()
