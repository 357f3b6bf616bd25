"""Loading weights: chosen names, shards, mapping, and the files that people end up with."""

import json
import logging
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import stoker

INDEX = "model.safetensors.index.json"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 352824413\n"
SHARDS = {
    "model-00001-of-00002.safetensors": {"embed": np.arange(6, dtype="f4").reshape(2, 3), "empty": np.zeros(0, "f4")},
    "model-00002-of-00002.safetensors": {"head": np.arange(300, dtype="i2"), "step": np.array(7)},
}
FIRST, SECOND = SHARDS
ARRAYS = SHARDS[FIRST] | SHARDS[SECOND]


@pytest.fixture
def scope():
    return stoker.Scope(stoker.Channel("cpu"))


@pytest.fixture
def folder(tmp_path):
    made = tmp_path / "a model"
    made.mkdir()
    for shard, arrays in SHARDS.items():
        safetensors.numpy.save_file(arrays, made / shard, {"format": "pt"})
    write_index(made, {name: shard for shard, arrays in SHARDS.items() for name in arrays})
    return made


def write_index(folder, weight_map):
    (folder / INDEX).write_text(json.dumps({"metadata": {"total_size": 632}, "weight_map": weight_map}, indent=2))


def assert_has(scope, arrays):
    assert scope.names() == sorted(arrays)
    for name, array in arrays.items():
        np.testing.assert_array_equal(scope[name].numpy(), array, strict=True)


def is_mapped(path):
    return str(path) in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize("maps", [False, True])
@pytest.mark.parametrize("device", ["cpu", "opencl0"])
def test_shards_load_from_their_index_or_its_folder(folder, device, maps):
    for path in (folder / INDEX, folder):
        scope = stoker.Scope(stoker.Channel(device))
        scope.load(path, map=maps)
        assert_has(scope, ARRAYS)
        assert {each.device for each in scope.values()} == {scope.channel.device}
        assert scope.metadata == {"format": "pt"} and stoker.checkpoint_names(path) == sorted(ARRAYS)


def test_shards_load_from_hugging_faces_cache(scope, folder, tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots/abc"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    for number, file in enumerate(list(folder.iterdir())):
        file.rename(blobs / str(number))
        (snapshot / file.name).symlink_to(f"../../blobs/{number}")
    scope.load(snapshot / INDEX)
    assert_has(scope, ARRAYS)


def test_an_index_may_have_a_byte_order_mark_and_be_named_from_its_own_folder(scope, folder, monkeypatch):
    (folder / INDEX).write_text((folder / INDEX).read_text(), encoding="utf-8-sig", newline="\r\n")
    monkeypatch.chdir(folder)
    scope.load(INDEX)
    assert_has(scope, ARRAYS)


def test_only_chosen_names_are_loaded_and_only_their_shards_are_needed(scope, folder):
    (folder / FIRST).unlink()
    for path in (folder, folder / SECOND):
        scope.clear()
        scope.load(path, names=[])
        assert not scope
        scope.load(path, names=iter(["head", "head"]))
        assert_has(scope, {"head": ARRAYS["head"]})
        with pytest.raises(stoker.NotFoundError, match='no tensor "stepp"; did you mean "step"'):
            scope.load(path, names=["step", "stepp"])
        assert scope.names() == ["head"]
    with pytest.raises(TypeError, match="list of names"):
        scope.load(folder, names="head")


def test_a_shard_outside_the_folder_is_refused(scope, folder):
    outside = (folder / FIRST).rename(folder.parent / FIRST)
    for shard in (str(outside), f"../{FIRST}", f"./x/../../{FIRST}", "", ".", None):
        write_index(folder, {"embed": shard})
        with pytest.raises(stoker.IoError, match="not the name of a file within its folder"):
            scope.load(folder)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (SECOND, lambda whole: LFS_POINTER, f"{SECOND}.*Git LFS pointer"),
        (SECOND, lambda whole: whole[:-1], f"{SECOND}.*truncated"),
        (FIRST, lambda whole: whole[:20], f"{FIRST}.*truncated"),
        (FIRST, lambda whole: b"", f"{FIRST}.*truncated"),
        (FIRST, lambda whole: b"PK\3\4" + whole, "torch.save"),
        (FIRST, lambda whole: b'{"weight_map": {}}', "must end in .json"),
        (FIRST, lambda whole: b"\n<!DOCTYPE html><html>", "a web page"),
        (SECOND, None, f"{SECOND}.*No such file"),
        (INDEX, lambda whole: LFS_POINTER, "Git LFS pointer"),
        (INDEX, lambda whole: whole[:-9], "index is truncated"),
        (INDEX, lambda whole: whole.decode().encode("utf-16"), "not UTF-8"),
        (INDEX, lambda whole: b'{"n_layer": 6}', "weight_map"),
        (INDEX, lambda whole: whole.replace(b'"head"', b'"tail"'), f'{SECOND}.*no tensor "tail"'),
    ],
)
def test_an_error_names_the_file_and_the_cause(scope, folder, name, change, message):
    if change:
        (folder / name).write_bytes(change((folder / name).read_bytes()))
    else:
        (folder / name).unlink()
    with pytest.raises(stoker.Error, match=message):
        scope.load(folder)
    assert not scope and not scope.metadata


@pytest.mark.parametrize("maps", [False, True])
def test_large_tensors_arrive_whole_and_their_checksum_is_checked(scope, tmp_path, maps):
    rng, path = np.random.default_rng(1), tmp_path / "model.safetensors"
    arrays = {str(size): rng.integers(0, 256, size, np.uint8) for size in (5, (4 << 20) + 1, 9_000_001, 70_000)}
    saved = stoker.Scope(scope.channel)
    saved.update(arrays)
    saved.save(path)
    damaged = bytearray(path.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    (tmp_path / "damaged").write_bytes(damaged)
    with pytest.raises(stoker.IoError, match="checksum"):
        scope.load(tmp_path / "damaged", map=maps)
    scope.load(tmp_path, map=maps)
    assert_has(scope, arrays)


def test_a_file_is_mapped_only_on_request_and_until_its_last_tensor_goes(scope, folder):
    path = folder / FIRST
    scope.load(path)
    assert not is_mapped(path)
    scope.load(path, map=True)
    array = scope["embed"].numpy()
    # Saving replaces the file, and leaves the mapped one as it is.
    scope["embed"] = scope["embed"] + 1
    scope.save(path)
    scope.clear()
    scope.channel.sync()
    assert is_mapped(path) and array.tolist() == ARRAYS["embed"].tolist()
    del array
    assert not is_mapped(path)


def test_a_tensor_that_the_file_does_not_align_is_read_instead(scope, tmp_path, caplog):
    header = json.dumps({"x": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}}).encode().ljust(65)
    (tmp_path / "odd").write_bytes(struct.pack("<Q", len(header)) + header + struct.pack("<2f", 1, 2))
    with caplog.at_level(logging.WARNING):
        scope.load(tmp_path / "odd", map=True)
        stoker.flush_log()
    assert (scope["x"] * 2).numpy().tolist() == [2, 4] and "not aligned" in caplog.text
    assert not is_mapped(tmp_path / "odd")


def test_loading_takes_about_the_files_size(tmp_path):
    safetensors.numpy.save_file({"x": np.ones(64 << 20, np.uint8)}, tmp_path / "model.safetensors")
    program = """
import re, sys, stoker
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
scope = stoker.Scope(stoker.Channel("cpu"))
before = peak()
scope.load(sys.argv[1])
print((peak() - before) >> 10)
"""
    grown = subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True, check=True).stdout
    assert 50 < int(grown) < 80
