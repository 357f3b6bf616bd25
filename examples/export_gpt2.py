"""Exports distilgpt2 with a key-value cache, for generate.cpp: `python export_gpt2.py model.onnx`.

It needs torch, transformers and onnxscript.
"""

import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, DynamicCache

NAME = "distilbert/distilgpt2"


class Step(torch.nn.Module):  # type: ignore[misc]
    """A graph has only tensors for inputs and outputs, so the cache goes in and out as each layer's keys and values."""

    def __init__(self) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(NAME)

    def forward(self, tokens: torch.Tensor, past: list[torch.Tensor]) -> list[torch.Tensor]:
        cache = DynamicCache(zip(past[::2], past[1::2], strict=True))
        logits = self.model(tokens, past_key_values=cache).logits
        return [logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))]


def export(path: Path) -> None:
    step = Step().eval()
    config = step.model.config
    cached = [f"{layer}.{part}" for layer in range(config.n_layer) for part in ("key", "value")]
    # The exporter takes an extent of 0 or 1 for a constant, so the example has none.
    tokens = torch.zeros(2, 3, dtype=torch.int64)
    past = [torch.zeros(2, config.n_head, 5, config.n_embd // config.n_head) for _ in cached]
    torch.onnx.export(
        step,
        (tokens, past),
        path,
        input_names=["input_ids", *(f"past.{name}" for name in cached)],
        output_names=["logits", *(f"present.{name}" for name in cached)],
        dynamic_shapes=({0: "batch", 1: "sequence"}, [{0: "batch", 2: "past"}] * len(cached)),
        verbose=False,
    )


if __name__ == "__main__":
    export(Path(sys.argv[1]))
