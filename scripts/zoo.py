"""Downloads or exports a model for the benchmarks and the examples: `zoo.py NAME`, in the frameworks' Python.

The model is target/tools/models/NAME/model.onnx. Typical inputs go beside it as inputs.safetensors, which is written
last. The models come from both of PyTorch's exporters, because the two write the same layer in different ways.
"""

from __future__ import annotations

import runpy
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import onnxruntime
import safetensors.numpy
from paths import CHECKOUT, MODELS, link

Inputs = dict[str, "np.ndarray[Any, Any]"]
RANDOM = np.random.default_rng(0)


def download(repository: str, file: str, path: Path) -> None:
    link(path, Path(huggingface_hub.hf_hub_download(repository, file, local_dir=MODELS / repository)))


def export(module: Any, name: str, shape: tuple[int, ...], path: Path, *, dynamo: bool) -> Inputs:
    """Exports a module of one input, whose first axis is the batch."""
    import torch

    axes = {0: "batch"}
    dynamic: dict[str, Any] = {"dynamic_shapes": (axes,)} if dynamo else {"dynamic_axes": {name: axes}}
    example = (torch.zeros(2, *shape),)
    torch.onnx.export(module.eval(), example, path, input_names=[name], dynamo=dynamo, verbose=False, **dynamic)
    return {name: RANDOM.standard_normal((1, *shape), np.float32)}


def classifier(name: str, path: Path, *, dynamo: bool) -> Inputs:
    import timm

    return export(timm.create_model(name, pretrained=True), "images", (3, 224, 224), path, dynamo=dynamo)


def vit(path: Path) -> Inputs:
    from transformers import ViTForImageClassification

    module = ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return export(module, "pixel_values", (3, 224, 224), path, dynamo=True)


def whisper_encoder(path: Path) -> Inputs:
    from transformers import WhisperModel

    module = WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    return export(module, "input_features", (80, 3000), path, dynamo=False)


def minilm(file: str, path: Path) -> Inputs:
    download("Xenova/all-MiniLM-L6-v2", file, path)
    tokens = RANDOM.integers(1000, 30000, (1, 128))
    return {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}


def distilgpt2(path: Path) -> Inputs:
    """The inputs are a prompt of 64 tokens. Those of the decoding step after it are in step.safetensors."""
    runpy.run_path(str(CHECKOUT / "examples/export_gpt2.py"))["export"](path)
    session = onnxruntime.InferenceSession(path)
    cached = [value.name for value in session.get_inputs()[1:]]
    prompt = {"input_ids": RANDOM.integers(0, 50000, (1, 64))}
    prompt |= {name: np.zeros((1, 12, 0, 64), np.float32) for name in cached}
    logits, *cache = session.run(None, prompt)
    step = {"input_ids": logits[:, -1:].argmax(-1), **dict(zip(cached, cache, strict=True))}
    safetensors.numpy.save_file(step, path.with_name("step.safetensors"))
    return prompt


def piper(path: Path) -> Inputs:
    download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", path)
    # Between the marks for start and end come 40 phonemes, and padding follows each symbol.
    symbols = [1, *RANDOM.integers(14, 39, 40), 2]
    phonemes = np.array([[each for symbol in symbols for each in (symbol, 0)][:-1]])
    # The first and last scales are those of the noise. With none, two runs give the same sound.
    scales = np.array([0, 1, 0], np.float32)
    return {"input": phonemes, "input_lengths": np.array([phonemes.size]), "scales": scales}


ZOO: dict[str, Callable[[Path], Inputs]] = {
    "resnet18": partial(classifier, "resnet18.a1_in1k", dynamo=False),
    "resnet50": partial(classifier, "resnet50.a1_in1k", dynamo=True),
    "mobilenetv3": partial(classifier, "mobilenetv3_large_100.ra_in1k", dynamo=False),
    "vit": vit,
    "minilm": partial(minilm, "onnx/model.onnx"),
    "minilm-int8": partial(minilm, "onnx/model_quantized.onnx"),
    "whisper-encoder": whisper_encoder,
    "distilgpt2": distilgpt2,
    "piper": piper,
}

if __name__ == "__main__":
    folder = MODELS / sys.argv[1]
    folder.mkdir(parents=True, exist_ok=True)
    safetensors.numpy.save_file(ZOO[folder.name](folder / "model.onnx"), folder / "inputs.safetensors")
