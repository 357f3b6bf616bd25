"""Runs examples/train.cpp on real data."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import unittest
from pathlib import Path

from feed import CHECKOUT, Case, idx


class Training(Case):
    def train(self, *checkpoint: Path, device: str = "cpu", status: int = 0, cnn: bool = False) -> str:
        return self.output(os.environ["TRAIN"], *["--cnn"] * cnn, self.data, device, *checkpoint, status=status)

    def assert_reaches(self, output: str, least: float) -> None:
        (accuracy,) = re.findall(r"(?m)^test accuracy: (.*)$", output)
        self.assertGreaterEqual(float(accuracy), least, output)


class Digits(Training):
    def test_it_learns_and_repeats_to_the_last_figure_however_it_is_scheduled(self) -> None:
        first = self.train()
        self.assert_reaches(first, 0.90)
        losses = re.findall(r"step +\d+/\d+ +loss (\S+)", first)
        self.assertLess(float(losses[-1]), float(losses[0]))

        self.environment.update(STOKER_EAGER_SYNC="1", STOKER_EAGER_FUSE="0", STOKER_EAGER_THREADS="3")
        figures = re.compile(r"(?:loss|accuracy:) \S+")
        self.assertEqual(figures.findall(self.train()), figures.findall(first))

    def test_a_run_that_is_killed_twice_resumes_to_the_same_weights(self) -> None:
        whole, broken = self.folder / "whole", self.folder / "broken"
        accuracy = self.train(whole).splitlines()[-1]
        # Its first progress line kills it, since nobody reads.
        reading, writing = os.pipe()
        os.close(reading)
        self.addCleanup(os.close, writing)
        for _ in range(2):
            command = (os.environ["TRAIN"], self.data, "cpu", broken)
            killed = subprocess.run(command, env=self.environment, stdout=writing, timeout=600, check=False)
            self.assertEqual(killed.returncode, -signal.SIGPIPE)
        self.assert_says(self.train(broken), "from step 400\n", accuracy)
        self.assertEqual(broken.read_bytes(), whole.read_bytes())
        self.assert_says(self.train(broken), "from step 2000\n", accuracy)

    def test_a_set_smaller_than_a_batch_is_learnt_and_its_checkpoint_serves_no_other(self) -> None:
        for part in ("train", "t10k"):
            (self.data / f"{part}-images-idx3-ubyte").write_bytes(idx((2, 1, 1), bytes([0, 9])))
            (self.data / f"{part}-labels-idx1-ubyte").write_bytes(idx((2,), bytes([1, 3])))
        checkpoint = self.folder / "checkpoint"
        self.assert_reaches(self.train(checkpoint), 1)
        self.data = CHECKOUT / "examples/data/digits"
        self.assertIn("is of another network, or for other data", self.train(checkpoint, status=1))
        checkpoint.write_bytes(checkpoint.read_bytes()[:-1])
        self.assertIn(str(checkpoint), self.train(checkpoint, status=1))

    def test_a_missing_device_or_file_is_named(self) -> None:
        self.assertRegex(self.train(device="abacus3", status=1), "train: .*abacus")
        (self.data / "t10k-labels-idx1-ubyte").unlink()
        self.assertIn("has no t10k-labels-idx1-ubyte", self.train(status=1))


class Fashion(Training):
    def test_it_learns_fashion_mnist(self) -> None:
        self.use_fashion_mnist()
        self.assert_reaches(self.train(), 0.84)

    def test_the_convolutional_network_learns_it_too(self) -> None:
        self.use_fashion_mnist()
        self.assert_reaches(self.train(cnn=True), 0.85)


class OpenCl(Training):
    def test_it_learns_with_only_the_devices_name_changed(self) -> None:
        self.environment["STOKER_EAGER_STRICT"] = "true"
        output = self.train(device="opencl0")
        self.assertIn("training on opencl0", output)
        self.assert_reaches(output, 0.90)


if __name__ == "__main__":
    unittest.main()
