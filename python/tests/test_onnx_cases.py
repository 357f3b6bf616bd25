"""ONNX's own single-node cases, for every built-in operator."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import pytest

import stoker
import stoker.onnx
from applications import Array, apply, flags

OPERATORS = {name for name, entry in stoker.Op.types().items() if entry["builtin"]}
DTYPES = set(range(onnx.TensorProto.FLOAT, onnx.TensorProto.BFLOAT16 + 1)) - {onnx.TensorProto.STRING}
# Their expected masks come from NumPy's generator.
RANDOM = {f"test_training_dropout{variant}" for variant in ("", "_mask", "_default", "_default_mask")}
# The GPU kit carries the cases, for a machine whose onnx ships none.
FOLDER = Path(os.environ.get("STOKER_TEST_ONNX_CASES") or Path(onnx.__file__).parent / "backend/test/data/node")
# What ONNX's own runner allows in each of these cases.
RTOL, ATOL = 1e-3, 1e-7
# Of opsets that the pinned onnx lacks.
NEWER = ["Expm1", "GeGLU", "GroupedMatMul", "Log1p", "LogCumSumExp", "Pack", "SwiGLU", "Unpack"]


class Case(NamedTuple):
    folder: Path
    graph: onnx.GraphProto
    opset: int

    def arrays(self, kind: str, count: int) -> list[Array]:
        paths = (self.folder / "test_data_set_0" / f"{kind}_{index}.pb" for index in range(count))
        return [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


def cases() -> list[Case]:
    found = []
    for folder in sorted(FOLDER.glob("test_*")):
        model = onnx.load(folder / "model.onnx")
        graph = model.graph
        dtypes = {value.type.tensor_type.elem_type for value in [*graph.input, *graph.output]}
        if (
            len(graph.node) == 1
            and graph.node[0].op_type in OPERATORS
            and dtypes <= DTYPES
            and folder.name not in RANDOM
        ):
            found.append(Case(folder, graph, model.opset_import[0].version))
    return found


CASES = cases()


def test_no_case_has_dropped_out() -> None:
    assert len(CASES) >= 645
    assert {case.graph.node[0].op_type for case in CASES} == OPERATORS - {"AdamW", *NEWER}


@pytest.mark.parametrize("decomposed", [False, True], ids=["direct", "decomposed"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.folder.name.removeprefix("test_"))
def test_case_gives_onnxs_outputs(device: str, case: Case, decomposed: bool) -> None:
    graph, node = case.graph, case.graph.node[0]
    given = dict(zip((value.name for value in graph.input), case.arrays("input", len(graph.input)), strict=True))
    with flags(decompose_all=decomposed), stoker.Channel(device) as channel:
        op = stoker.onnx.to_op(node, case.opset)
        results = apply(channel, op, *map(given.get, node.input), outputs=len(node.output))
        channel.sync()
        named = [result for result, name in zip(results, node.output, strict=True) if name]
        for result, expected in zip(named, case.arrays("output", len(graph.output)), strict=True):
            assert (result.dtype, result.shape) == (expected.dtype.name, expected.shape)
            actual = result.numpy().view(expected.dtype)
            if expected.dtype.kind in "biu":
                np.testing.assert_array_equal(actual, expected)
            else:
                np.testing.assert_allclose(actual.astype(float), expected.astype(float), RTOL, ATOL)
