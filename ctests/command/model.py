"""`stoker model`, run as a user would run it. The argument is the command's path."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np
import onnx
from safetensors.numpy import load_file, save_file

STOKER = sys.argv.pop()
DENSE = """(float[batch, 2] x, int64[batch, ?] ids) => (float[batch, 3] y, int64[batch, ?] twice)
    <float[2, 3] w = {1, 2, 3, -4, 5, -6}> { p = MatMul(x, w)  y = Softmax(p)  twice = Add(ids, ids) }"""
LISTS = """(seq(float[n]) items, optional(float[1]) extra) => (seq(float[n]) longer, bool has) {
    last = Constant<value_floats = [7.0]>()  longer = SequenceInsert(items, last)  has = OptionalHasElement(extra) }"""
X = np.float32([[1, 0], [0.5, -1]])


class ModelCommand(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.write(DENSE)
        save_file({"x": X, "ids": np.int64([[3], [4]])}, self.folder / "in")

    def write(self, graph, **metadata):
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 18], producer_name: "us"> g {graph}')
        onnx.helper.set_model_props(model, metadata)
        onnx.save(model, self.folder / "m.onnx")

    def text(self, arguments, code=0):
        action, *options = arguments.split()
        command = [STOKER, "model", action, "m.onnx", *options]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        self.assertEqual(done.returncode, code, done.stderr)
        return done.stderr if code and "--json" not in options else done.stdout

    def json(self, arguments, code=0):
        return json.loads(self.text(f"{arguments} --json", code))

    def test_info_lists_what_the_model_declares_and_shows_any_name_safely(self):
        self.write(DENSE, **{"\x1b[2J": "a\nb"})
        shown = self.text("info")
        self.assertIn("opset: 18\nweights: 1, with 6 parameters in 24 B\n", shown)
        self.assertIn("inputs:\n  x: float32[batch, 2]\n  ids: int64[batch, ?]\n", shown)
        self.assertIn('metadata:\n  \\u{1b}[2J: "a\\nb"\n', shown)
        info = self.json("info")
        self.assertEqual(info["operators"], {"Add": 1, "MatMul": 1, "Softmax": 1})
        self.assertEqual([output["shape"] for output in info["outputs"]], [["batch", 3], ["batch", None]])

    def test_run_reads_inputs_and_saves_outputs_on_each_device(self):
        powers = np.exp(X @ np.float32([[1, 2, 3], [-4, 5, -6]]))
        for device in ("cpu0", "opencl0"):
            report = self.json(f"run --inputs in --output {device} --device {device} --profile")
            saved = load_file(self.folder / device)
            np.testing.assert_allclose(saved["y"], powers / powers.sum(1, keepdims=True), rtol=1e-5)
            self.assertEqual((report["device"], saved["twice"].tolist()), (device, [[6], [8]]))
            summary = {"name": "twice", "dtype": "int64", "shape": [2, 1], "min": 6, "mean": 7, "max": 8}
            self.assertEqual(report["outputs"][1], summary)
            self.assertIn(("Softmax", 1), [(row["operator"], row["count"]) for row in report["profile"]])

    def test_inputs_are_made_up_with_the_extents_that_are_asked_for(self):
        self.assertIn("made-up inputs:\n  x: float32[1, 2]", self.text("run"))
        x, ids = self.json("run --dim batch=50 --dim ?=3")["inputs"]
        self.assertEqual((x["shape"], ids["shape"], ids["min"], ids["max"]), ([50, 2], [50, 3], 1, 1))
        self.assertTrue(0 <= x["min"] < 0.2 and 0.8 < x["max"] < 1, x)
        self.assertEqual(self.json("run --dim batch=0")["outputs"][0]["mean"], None)

    def test_a_sequence_is_a_tensor_for_each_index(self):
        self.write(LISTS)
        self.assertEqual([each["name"] for each in self.json("run")["outputs"]], ["longer.0", "longer.1", "has"])
        save_file({f"items.{index}": np.float32([index]) for index in range(11)}, self.folder / "in")
        self.text("run --inputs in -o out")
        saved = load_file(self.folder / "out")
        self.assertEqual([saved[f"longer.{index}"].item() for index in range(12)], [*range(11), 7])
        self.assertFalse(saved["has"])

    def test_bench_times_runs_and_profiles_one(self):
        report = self.json("bench --runs 30 --profile --dim batch=64")
        runs = report["runs"]
        self.assertTrue(runs["count"] == 30 and 0 < runs["min_ms"] <= runs["median_ms"] <= runs["max_ms"], runs)
        counts = {row["operator"]: row["count"] for row in report["profile"]}
        self.assertEqual(counts, {"MatMul": 1, "Softmax": 1, "Add": 1})
        self.assertAlmostEqual(sum(row["share"] for row in report["profile"]), 1)
        self.assertRegex(self.text("bench --time 0s"), r"\nload: .*\nfirst run: .*\nlater runs: .* median of 1, .*\n$")

    def test_a_mistake_is_named(self):
        self.assertIn('no symbolic extent "bach"; they have {"?", "batch"}', self.text("run --dim bach=2", 1))
        self.assertIn("as in batch=8", self.text("run --dim batch=-1", 2))
        self.text("run --dim batch=2 --inputs in", 2)
        self.text("bench --runs 0", 2)
        save_file({"x": X}, self.folder / "in")
        self.assertIn('needs the input "ids"', self.text("run --inputs in", 1))
        self.write("(float[1] x) => (float[1] y) { a = First(x)  y = Second(a) }")
        refusal = self.json("info", 1)
        self.assertEqual(refusal["status"], "STOKER_E_UNSUPPORTED")
        self.assertIn("First, Second", refusal["error"])

    def test_weights_and_inputs_may_be_in_separate_files(self):
        save_file({"w": np.zeros((2, 3), np.float32)}, self.folder / "tuned")
        self.text("run --inputs tuned --inputs in -o out")
        np.testing.assert_allclose(load_file(self.folder / "out")["y"], 1 / 3, rtol=1e-6)

    def test_a_failure_names_the_extents_that_were_made_up(self):
        self.write("(float[n, k] x) => (float[n, 1] y) <float[2, 1] w = {1, 2}> { y = MatMul(x, w) }")
        for action in "run", "run --profile", "bench":
            self.assertRegex(self.text(f"{action} --dim n=5", 1), "MatMul.*made up, with k=1, n=5; .* --dim")
        save_file({"x": X[:, :1].copy()}, self.folder / "in")
        self.assertNotIn("made up", self.text("run --inputs in", 1))

    def test_a_failed_run_saves_nothing(self):
        self.write("(float[1] x, int64[n] i) => (float[n] y) { y = Gather(x, i) }")
        self.assertIn("Gather", self.text("run -o out", 1))
        self.assertFalse((self.folder / "out").exists())


if __name__ == "__main__":
    unittest.main()
