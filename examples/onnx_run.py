"""Runs an ONNX file node by node, and describes its outputs.

    python onnx_run.py model.onnx --inputs inputs.npz --save outputs.npz

An input that is not given is generated: random real numbers, or ones. `--size sequence_length=128` sets a named extent.
"""

from __future__ import annotations

import argparse
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

import stoker


def size(text: str) -> tuple[str, int]:
    name, _, extent = text.rpartition("=")
    if not name or int(extent) < 0:
        raise ValueError
    return name, int(extent)


def generate_input(declared: onnx.ValueInfoProto, sizes: dict[str, int], rng: np.random.Generator) -> Any:
    kind = declared.type.tensor_type
    shape = [axis.dim_value or sizes.get(axis.dim_param, 1) for axis in kind.shape.dim]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
    return np.ones(shape, dtype) if dtype.kind in "biu" else rng.standard_normal(shape).astype(dtype)


def run(options: argparse.Namespace) -> None:
    proto, sizes, rng = onnx.load(options.model), dict(options.size), np.random.default_rng(0)
    named = {axis.dim_param for each in proto.graph.input for axis in each.type.tensor_type.shape.dim} - {""}
    if unknown := sizes.keys() - named:
        raise ValueError(f"no extent is named {unknown.pop()}; the model has: {', '.join(sorted(named)) or 'none'}")
    with stoker.Channel(options.device) as channel:
        model = stoker.onnx.Model(channel, proto)
        inputs = {
            each.name: generate_input(each, sizes, rng) for each in proto.graph.input if each.name in model.inputs
        }
        inputs |= np.load(options.inputs) if options.inputs else {}

        def timed() -> tuple[dict[str, Any], float]:
            start = time.perf_counter()
            outputs = {name: tensor.numpy() for name, tensor in model.run(inputs).items()}
            return outputs, (time.perf_counter() - start) * 1000

        (outputs, first), (_, second) = timed(), timed()
        print(f"{len(proto.graph.node)} nodes on {channel.device}: {first:.1f} ms at first, then {second:.1f} ms")
        for name, array in outputs.items():
            print(f"{name}: {array.dtype} {list(array.shape)}, starting {array.ravel()[:4]}")
        if options.save:
            np.savez(options.save, **outputs)
        if options.profile:
            with stoker.profile.record(options.profile) as profile:
                timed()
            print(profile.table())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--device", help="by default the best one present")
    parser.add_argument("--inputs", type=Path, metavar="FILE.npz", help="arrays, by the names of the inputs")
    parser.add_argument("--size", type=size, action="append", default=[], metavar="NAME=N", help="by default 1")
    parser.add_argument("--save", type=Path, metavar="FILE.npz", help="write the outputs there")
    parser.add_argument("--profile", type=Path, metavar="FILE.json", help="write a trace there, and print its totals")
    options = parser.parse_args()
    try:
        run(options)
    except (stoker.Error, OSError, ValueError, DecodeError) as error:
        sys.exit(f"cannot run {options.model}: {error}")


if __name__ == "__main__":
    main()
