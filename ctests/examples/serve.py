"""Runs examples/serve.cpp: whatever batch a sequence lands in, its embedding is what onnxruntime gives it alone."""

import re
import subprocess
import sys

import numpy as np
import onnxruntime

program, model = sys.argv[1:]
session = onnxruntime.InferenceSession(model)


def alone(tokens):
    ids = np.array([tokens])
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    mean = session.run(None, feeds)[0][0].mean(0)
    return mean / np.linalg.norm(mean)


# No two lengths are equal, so every batch of several sequences has padding.
random = np.random.default_rng(0)
sequences = [[101, *random.integers(1000, 30000, length), 102] for length in random.permutation(32)]
bad = {5: [101, 99999, 102], 11: [], 20: [1000] * 513}
for place, tokens in bad.items():
    sequences.insert(place, tokens)

lines = "".join(" ".join(map(str, tokens)) + "\n" for tokens in sequences)
done = subprocess.run([program, model], input=lines, capture_output=True, text=True)
assert done.returncode == 0, done.stderr
for place, (tokens, answer) in enumerate(zip(sequences, done.stdout.splitlines(), strict=True)):
    if place in bad:
        assert answer.startswith("error: "), answer
    else:
        np.testing.assert_allclose(np.array(answer.split(), float), alone(tokens), atol=1e-5, rtol=0)
answered, batches = map(int, re.search(r"(\d+) sequences in (\d+) batches", done.stderr).groups())
assert batches < answered == 32, done.stderr
