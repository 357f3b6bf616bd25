"""Small ONNX models written as text, and their comparison with onnxruntime."""

from pathlib import Path

import numpy as np
import onnxruntime
from onnx import numpy_helper, parser

import stoker


def model_of(graph, opset=21, **weights):
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]> {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items())
    return model


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def assert_agrees(model, *feeds, device="cpu", atol=1e-4):
    """Returns the patterns that were recognised."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, 3
    theirs = onnxruntime.InferenceSession(model if isinstance(model, Path) else model.SerializeToString(), options)
    for optimize in False, True:
        ours = stoker.onnx.Model(stoker.Channel(device), model, optimize=optimize)
        for inputs in feeds:
            for found, expected in zip(ours.run(inputs).values(), theirs.run(None, inputs), strict=True):
                pairs = zip(found, expected, strict=True) if isinstance(expected, list) else [(found, expected)]
                for tensor, array in pairs:
                    np.testing.assert_allclose(tensor.numpy(), array, atol=atol, rtol=0, strict=True)
    return ours.describe()["recognized"]
