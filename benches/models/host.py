"""`host.py LIBRARY MODEL INPUTS FOLDER` does what host.hpp describes. It imports only the library that is named."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.numpy

Arrays = dict[str, Any]


def load_stoker(path: str) -> Callable[[Arrays], Arrays]:
    import stoker

    model = stoker.onnx.Model(stoker.Channel("cpu"), path)
    return lambda inputs: {name: tensor.numpy() for name, tensor in model.run(inputs).items()}


def load_onnxruntime(path: str) -> Callable[[Arrays], Arrays]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = int(os.environ["STOKER_EAGER_THREADS"])
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def main(library: str, model: str, inputs_path: str, folder: str) -> None:
    run = {"stoker": load_stoker, "onnxruntime": load_onnxruntime}[library](model)
    inputs = safetensors.numpy.load_file(inputs_path)
    outputs: Arrays = {}
    while line := sys.stdin.readline():
        start = time.perf_counter()
        for _ in range(int(line.split()[1])):
            outputs.clear()
            outputs = run(inputs)
        print(time.perf_counter() - start, flush=True)
    if folder:
        for name, array in outputs.items():
            array.tofile(Path(folder, name))


if __name__ == "__main__":
    main(*sys.argv[1:])
