"""ONNX's own cases for its operators, each loaded as a model."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import stoker
import stoker.onnx
from applications import flags

OPERATORS = {name for name, entry in stoker.Op.types().items() if entry["builtin"]}
DTYPES = set(range(onnx.TensorProto.FLOAT, onnx.TensorProto.BFLOAT16 + 1)) - {onnx.TensorProto.STRING}
# Their expected outputs come from NumPy's generator.
RANDOM = ("test_bernoulli", "test_training_dropout")
# The cases of these need operators that Stoker lacks.
LACKING = ("test_ai_onnx_ml", "test_image_decoder", "test_tfidfvectorizer")
# onnxruntime fails these too. The first three differ from it as they do from us, and the DFTs expect rounding noise.
DISPUTED = {
    "test_resize_downsample_scales_linear_align_corners",
    "test_resize_downsample_scales_cubic_align_corners",
    "test_maxunpool_export_with_output_shape",
    "test_dft_inverse",
    "test_dft_inverse_opset19",
}
# These are newer than the cases, or are not ONNX's, or have none.
WITHOUT_CASES = {"Expm1", "GeGLU", "GroupedMatMul", "Log1p", "LogCumSumExp", "Pack", "SwiGLU", "Unpack"}
WITHOUT_CASES |= {"AdamW", "DynamicQuantizeMatMul", "GlobalLpPool", "MaxRoiPool"}
# The GPU kit carries the cases, for a machine whose onnx ships none.
FOLDER = Path(os.environ.get("STOKER_TEST_ONNX_CASES") or Path(onnx.__file__).parent / "backend/test/data/node")
# What ONNX's own runner allows in each of these cases.
RTOL, ATOL = 1e-3, 1e-7


def element_type(declared):
    kind = declared.WhichOneof("value")
    inner = getattr(declared, kind).elem_type
    return inner if kind == "tensor_type" else element_type(inner)


def is_wanted(name, graph):
    is_random = name.startswith(RANDOM) and "zero_ratio" not in name
    is_lacking = name.startswith(LACKING) or graph.node[0].op_type == "FlexAttention"
    dtypes = {element_type(value.type) for value in [*graph.input, *graph.output]}
    return dtypes <= DTYPES and not is_random and not is_lacking and name not in DISPUTED


GRAPHS = {folder.name: onnx.load(folder / "model.onnx").graph for folder in sorted(FOLDER.glob("test_*"))}
CASES = {name: graph for name, graph in GRAPHS.items() if is_wanted(name, graph)}
SINGLE = [name for name, graph in CASES.items() if len(graph.node) == 1]


def stored(name, kind, values):
    readers = {
        "tensor_type": (onnx.TensorProto, numpy_helper.to_array),
        "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
        "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
    }
    found = {}
    for index, value in enumerate(values):
        message, convert = readers[value.type.WhichOneof("value")]
        data = (FOLDER / name / "test_data_set_0" / f"{kind}_{index}.pb").read_bytes()
        found[value.name] = convert(message.FromString(data))
    return found


def assert_equal(result, expected):
    if expected is None:
        assert result is None
    elif isinstance(expected, list):
        for pair in zip(result, expected, strict=True):
            assert_equal(*pair)
    else:
        assert (result.dtype, result.shape) == (expected.dtype.name, expected.shape)
        actual = result.numpy().view(expected.dtype)
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(actual, expected)
        else:
            np.testing.assert_allclose(actual.astype(float), expected.astype(float), RTOL, ATOL)


def check(name, device):
    graph = CASES[name]
    with stoker.Channel(device) as channel:
        results = stoker.onnx.Model(channel, FOLDER / name / "model.onnx").run(stored(name, "input", graph.input))
        channel.sync()
        for output, expected in stored(name, "output", graph.output).items():
            assert_equal(results[output], expected)


def test_no_case_has_dropped_out():
    assert len(CASES) >= 1500
    tested = {node.op_type for graph in CASES.values() for node in graph.node}
    random = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
    assert OPERATORS - tested == WITHOUT_CASES | random


@pytest.mark.parametrize("decomposed", [False, True], ids=["direct", "decomposed"])
@pytest.mark.parametrize("name", SINGLE)
def test_case_gives_onnxs_outputs(device, name, decomposed):
    with flags(decompose_all=decomposed):
        check(name, device)


@pytest.mark.parametrize("name", [name for name in CASES if name not in SINGLE])
def test_case_of_several_nodes_gives_onnxs_outputs(name):
    check(name, "cpu")
