"""examples/generate.cpp, on the model that examples/export_gpt2.py exports."""

import os
import subprocess
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

MODEL = Path(__file__).parents[3] / "target/tools/models/distilgpt2/model.onnx"


@pytest.mark.parametrize("prompt", [[464, 5519, 1043, 326, 262], [40]], ids=["five tokens", "one token"])
def test_generate_gives_the_tokens_that_pytorch_gives(prompt):
    tokens = torch.tensor([prompt])
    reference = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    expected = reference.generate(tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=24, do_sample=False)
    printed = subprocess.check_output([os.environ["GENERATE"], MODEL, "24", *map(str, prompt)], text=True)
    assert prompt + [int(word) for word in printed.split()] == expected[0].tolist()
