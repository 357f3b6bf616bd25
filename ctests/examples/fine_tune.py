"""examples/fine_tune.cpp, on a model that is exported as its guide says. The argument is the program's path."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import nn

FINE_TUNE = Path(sys.argv.pop()).resolve()
OPTIONS = {"dynamo": False, "do_constant_folding": False, "keep_initializers_as_inputs": True}


class FineTune(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        torch.manual_seed(0)
        layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.Linear(6, 2), nn.Flatten(), nn.Linear(48, 3)
        self.module = nn.Sequential(*layers).eval()
        self.images, self.labels = torch.randn(32, 1, 8, 8), torch.randint(3, (32,))
        save_file({"images": self.images, "labels": self.labels}, self.folder / "data")

    def tune(self, output):
        path = self.folder / "model"
        torch.onnx.export(self.module, (self.images,), path, input_names=["images"], output_names=[output], **OPTIONS)
        return subprocess.run([FINE_TUNE, "model", "data", "tuned"], cwd=self.folder, capture_output=True, text=True)

    def test_pytorch_loads_the_tuned_weights_and_finds_the_same_loss(self):
        done = self.tune("logits")
        self.assertEqual(done.returncode, 0, done.stderr)
        tuned, loss = load_file(self.folder / "tuned"), float(done.stdout.removeprefix("loss:"))
        self.assertEqual(set(tuned), set(dict(self.module.named_parameters())))
        self.module.load_state_dict(tuned, strict=False)
        self.assertLess(loss, 0.05)
        self.assertAlmostEqual(loss, nn.functional.cross_entropy(self.module(self.images), self.labels).item(), 4)

    def test_a_wrong_name_is_shown_with_the_right_ones(self):
        self.assertEqual(self.tune("scores").stderr, 'there is no tensor "logits"; the names are ["scores"]\n')


if __name__ == "__main__":
    unittest.main()
