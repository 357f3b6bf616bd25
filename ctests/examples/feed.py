"""Runs examples/feed.cpp on real data, good and bad. The expected accuracies are those in the digits' README."""

from __future__ import annotations

import gzip
import json
import os
import shutil
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

CHECKOUT = Path(__file__).resolve().parents[2]
DIGITS_ACCURACY = "accuracy: 306/360\n"
BUILT, FOUND = "model: built from", "model: found in the cache"


def idx(shape: tuple[int, ...], content: bytes) -> bytes:
    return struct.pack(f">2xBB{len(shape)}I", 8, len(shape), *shape) + content


class Case(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="stoker-feed-"))
        self.addCleanup(shutil.rmtree, self.folder)
        self.data = self.folder / "it's my $DATA"
        shutil.copytree(CHECKOUT / "examples/data/digits", self.data, ignore=shutil.ignore_patterns("*.md"))
        self.environment = {**os.environ, "XDG_CACHE_HOME": str(self.folder / "cache"), "MAKEFLAGS": ""}
        self.environment.pop("STOKER_CACHE", None)

    def output(self, *command: str | Path, status: int = 0) -> str:
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True, timeout=600, check=False)
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        return done.stdout + done.stderr

    def feed(self, *device: str, status: int = 0) -> str:
        return self.output(os.environ["FEED"], self.data, *device, status=status)

    def use_fashion_mnist(self) -> None:
        places = [root / "usr/share/datasets/fashion-mnist" for root in (CHECKOUT / "target/tools/root", Path("/"))]
        found = [place for place in places if place.is_dir()]
        self.assertTrue(found, "Fashion-MNIST is missing: `make tools` fetches it")
        self.data = found[0]

    def assert_says(self, output: str, *parts: str) -> None:
        for part in parts:
            self.assertIn(part, output)


class Digits(Case):
    def test_the_first_run_builds_the_model_and_the_second_finds_it(self) -> None:
        first = self.feed("cpu")
        self.assert_says(first, "device: cpu0", BUILT, DIGITS_ACCURACY)
        self.assertNotIn("[warning", first)
        self.assertRegex(first, r"throughput: [1-9]\d* images/s")
        self.assert_says(self.feed("cpu"), FOUND, DIGITS_ACCURACY)

    def test_the_librarys_messages_arrive_through_the_handler(self) -> None:
        self.assertRegex(self.feed(), r"(?m)^\[\w+ stoker::\w+")

    def test_other_training_data_at_the_same_path_gets_a_model_of_its_own(self) -> None:
        self.feed()
        # With the classes renumbered, the first model would get nearly every image wrong.
        for labels in self.data.glob("*labels*"):
            content = labels.read_bytes()
            labels.write_bytes(content[:8] + bytes((label + 1) % 10 for label in content[8:]))
        self.assert_says(self.feed(), BUILT, DIGITS_ACCURACY)

        images = self.data / "train-images-idx3-ubyte"
        content = images.read_bytes()
        images.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
        self.assertIn(BUILT, self.feed())

    def test_the_same_data_gzipped_and_spelt_with_a_dot_finds_the_same_model(self) -> None:
        self.feed()
        for plain in list(self.data.iterdir()):
            plain.with_name(plain.name.replace("-idx3", ".idx3") + ".gz").write_bytes(gzip.compress(plain.read_bytes()))
            plain.unlink()
        self.assert_says(self.feed(), FOUND, DIGITS_ACCURACY)

    def test_a_damaged_cache_is_rebuilt(self) -> None:
        self.feed()
        for entry in (self.folder / "cache").rglob("*"):
            if entry.is_file():
                entry.write_bytes(entry.read_bytes()[:-1])
        self.assert_says(self.feed(), BUILT, DIGITS_ACCURACY)

    def test_a_flag_alone_profiles_it_and_the_trace_can_be_drawn(self) -> None:
        trace, picture = self.folder / "it's a trace.json", self.folder / "timeline.svg"
        self.environment["STOKER_PROFILE"] = str(trace)
        self.assertIn(DIGITS_ACCURACY, self.feed("cpu"))
        names = {event["name"] for event in json.loads(trace.read_bytes())["traceEvents"]}
        self.assertLessEqual({"cache.get", "cache.compute", "cache.put"}, names)

        trace.write_bytes(trace.read_bytes().replace(b"cache.compute", rb"<&\u0001"))
        draw = (sys.executable, CHECKOUT / "scripts/timeline.py", trace, picture)
        self.output(*draw)
        self.assertIn("<&?", ElementTree.parse(picture).getroot().itertext())
        self.assertIn("no span in that time", self.output(*draw, "--skip", "1e9", status=1))

    def test_a_class_with_no_training_image_is_never_chosen(self) -> None:
        (self.data / "train-images-idx3-ubyte").write_bytes(idx((2, 1, 1), bytes([100, 200])))
        (self.data / "train-labels-idx1-ubyte").write_bytes(idx((2,), bytes([1, 3])))
        (self.data / "t10k-images-idx3-ubyte").write_bytes(idx((3, 1, 1), bytes([0, 190, 0])))
        (self.data / "t10k-labels-idx1-ubyte").write_bytes(idx((3,), bytes([1, 3, 255])))
        self.assertIn("accuracy: 2/3\n", self.feed())


class Standin(Case):
    def setUp(self) -> None:
        super().setUp()
        others = os.environ.get("LD_LIBRARY_PATH")
        self.environment["LD_LIBRARY_PATH"] = os.environ["STANDIN"] + (f":{others}" if others else "")

    def test_the_same_program_takes_the_gpu_and_gives_the_same_result_twice(self) -> None:
        self.assert_says(self.feed(), "device: gpu0", BUILT, DIGITS_ACCURACY)
        self.assert_says(self.feed("cuda:1"), "device: gpu1", FOUND, DIGITS_ACCURACY)

    def test_a_driver_with_no_gpu_leaves_the_cpu(self) -> None:
        self.environment["STANDIN_DEVICES"] = "0"
        self.assert_says(self.feed(), "device: cpu0", DIGITS_ACCURACY)
        self.assertRegex(self.feed("gpu0", status=1), "feed: .*gpu0")

    def test_a_failed_upload_ends_the_run_with_its_reason_and_stores_no_model(self) -> None:
        self.environment["STANDIN_FAIL"] = "cuMemcpyHtoDAsync:5:700"
        self.assertRegex(self.feed(status=1), "feed: .*gpu0")
        del self.environment["STANDIN_FAIL"]
        self.assert_says(self.feed(), BUILT, DIGITS_ACCURACY)


class BadData(Case):
    def assert_refused(self, name: str, content: bytes, *parts: str) -> None:
        path = self.data / name
        good = path.read_bytes()
        path.write_bytes(content)
        self.assert_says(self.feed(status=1), str(self.data), *parts)
        path.write_bytes(good)

    def test_a_missing_folder_or_file_is_named(self) -> None:
        (self.data / "t10k-labels-idx1-ubyte").unlink()
        self.assertIn("has no t10k-labels-idx1-ubyte", self.feed(status=1))
        shutil.rmtree(self.data)
        self.assertIn(f"cannot open the folder {self.data}", self.feed(status=1))

    def test_a_damaged_file_is_named_with_its_fault(self) -> None:
        name = "train-images-idx3-ubyte"
        good = (self.data / name).read_bytes()
        packed = gzip.compress(good)
        for content, fault in (
            (b"", "is not an IDX file of images"),
            (b"<html>404 Not Found</html>", "is not an IDX file of images"),
            ((self.data / "train-labels-idx1-ubyte").read_bytes(), "is not an IDX file of images"),
            (good[:-1], "is truncated: it has 91967 of the 91968 bytes"),
            (good + b"\0", "goes on after the 91968 bytes"),
            (idx((0, 8, 8), b""), "is empty"),
            (idx((2**32 - 1,) * 3, b""), "more bytes than fit in memory"),
            (packed[: len(packed) // 2], "gzip cannot unpack it"),
            (packed[:-8] + bytes(8), "gzip cannot unpack it"),
            (gzip.compress(good[:-1]), "is truncated"),
            (gzip.compress(good * 20), "goes on after"),
        ):
            with self.subTest(fault):
                self.assert_refused(name, content, name, fault)

    def test_files_that_do_not_belong_together_are_refused(self) -> None:
        self.assert_refused("train-labels-idx1-ubyte", idx((5,), bytes(5)), "1437 images", "5 labels")
        self.assert_refused("t10k-images-idx3-ubyte", idx((360, 4, 16), bytes(360 * 64)), "8 by 8", "4 by 16")

    def test_a_missing_gzip_is_named(self) -> None:
        self.environment["PATH"] = str(self.folder)
        self.assert_refused("train-labels-idx1-ubyte", gzip.compress(b""), "cannot run gzip")


class Fashion(Case):
    def test_fashion_mnist_gives_its_known_accuracy_beside_the_digits_in_one_cache(self) -> None:
        self.feed()
        self.use_fashion_mnist()
        self.assert_says(self.feed(), BUILT, "accuracy: 6768/10000\n")


class Demo(Case):
    def test_make_demo_runs_the_digits_and_then_any_folder(self) -> None:
        self.environment["STOKER_CACHE"] = str(self.folder / "cache")
        self.assert_says(self.output("make", "-C", CHECKOUT, "demo"), BUILT, DIGITS_ACCURACY, "test accuracy: 0.9")
        again = self.output("make", "-C", CHECKOUT, "demo", f"DATA={self.data}", "DEVICE=cpu")
        self.assert_says(again, FOUND, DIGITS_ACCURACY, "training on cpu0", "test accuracy: 0.9")


if __name__ == "__main__":
    unittest.main()
