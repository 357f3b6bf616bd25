"""Scopes, and their checkpoints as safetensors files."""

import json
import os
import random
import resource
import struct

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import stoker

X = np.arange(6, dtype=np.float32).reshape(2, 3)
DTYPES = ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "c8"]


@pytest.fixture
def scope():
    return stoker.Scope(stoker.Channel("cpu"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a 'model'.safetensors"


def contents(scope):
    return {name: (tensor.dtype, tensor.shape, tensor.numpy().tobytes()) for name, tensor in scope.items()}


def assorted():
    arrays = {name: (np.arange(24) % 5).astype(name).reshape(2, 3, 4) for name in DTYPES}
    return {
        **arrays,
        'a "name"\n\\ é': X,
        "scalar": np.array(2.5),
        "empty": np.ones((0, 3), "i2"),
        "odd": X.astype("u1")[0],
    }


def test_names_are_found_through_ancestors_and_changed_only_locally(scope):
    scope.update(w=1, b=2)
    middle = scope.child()
    leaf = middle.child()
    middle["w"] = 10
    middle.close()
    assert {name: int(tensor) for name, tensor in leaf.items()} == {"b": 2, "w": 10}
    assert (leaf.names(local=True), leaf.get("w", local=True), int(scope["w"])) == ([], None, 1)
    with pytest.raises(KeyError):
        del leaf["b"]
    with pytest.raises(stoker.NotFoundError, match="of its own"):
        leaf.rename("b", "c")
    with pytest.raises(stoker.ExistsError, match="remove it first"):
        scope.rename("b", "w")
    scope.rename("b", "b")
    scope.rename("b", "c")
    assert (list(leaf), int(leaf["c"])) == (["c", "w"], 2)
    leaf["c"] = 3
    del scope["c"]
    assert (int(leaf["c"]), "c" in scope) == (3, False)
    assert (leaf.pop("w", None), int(leaf.pop("c"))) == (None, 3)
    leaf["d"] = 4
    leaf.clear()
    assert list(leaf) == ["w"]


def test_a_scope_refuses_an_empty_name_and_another_channels_tensor(scope):
    with pytest.raises(stoker.ArgumentError, match="empty"):
        scope[""] = 1
    with pytest.raises(stoker.ArgumentError, match="another channel"):
        scope["x"] = stoker.Channel("cpu").put(X)
    assert not scope


def test_a_tape_knows_a_tensor_by_any_of_its_handles(scope):
    scope["w"] = X
    with scope.channel.tape(scope["w"]) as tape:
        assert tape.gradients(scope["w"] * scope["w"])[0].numpy().tolist() == (2 * X).tolist()


@pytest.mark.parametrize("device", ["cpu", "opencl"])
def test_safetensors_reads_ours(device, path):
    scope, arrays = stoker.Scope(stoker.Channel(device)), assorted()
    scope.update(arrays)
    child = scope.child()
    child["view"] = scope.channel.apply("Transpose", scope.channel.put(X) + 1)
    child.save(path)
    expected, read = {**arrays, "view": X.T + 1}, safetensors.numpy.load_file(path)
    assert read.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(read[name], array, strict=True)
    child.save(path, local=True)
    assert list(safetensors.numpy.load_file(path)) == ["view"]
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("device", ["cpu0", "opencl0"])
def test_we_read_safetensors(device, path):
    scope, arrays = stoker.Scope(stoker.Channel(device)), assorted()
    safetensors.numpy.save_file(arrays, path, metadata={"format": "np"})
    scope.update(scalar=7, other=8)
    scope.load(path)
    assert set(scope) == {*arrays, "other"}
    for name, array in arrays.items():
        assert scope[name].device == device
        np.testing.assert_array_equal(scope[name].numpy(), array, strict=True)


def test_narrow_reals_and_quantised_types_survive(scope, path):
    narrow = {name: torch.tensor(X).to(getattr(torch, name)) for name in ["bfloat16", "float8_e4m3fn", "float8_e5m2"]}
    safetensors.torch.save_file(narrow, path)
    scope.load(path)
    assert all(scope[name].numpy().tolist() == X.astype(getattr(ml_dtypes, name)).tolist() for name in narrow)
    scope["q"] = scope.channel.put(X.astype("i1"), quantization=(0.1, -3))
    scope.save(path)
    assert all(torch.equal(safetensors.torch.load_file(path)[name].float(), torch.tensor(X)) for name in narrow)
    again = stoker.Scope(scope.channel)
    again.load(path)
    assert (contents(again), again["q"].quantization) == (contents(scope), (np.float32(0.1), -3))


def test_a_file_of_format_1_opens(scope, path):
    header = (
        b'{"__metadata__":{"stoker.format":"1","stoker.checksum":"423701130c06465f","stoker.quantization.q":"5e-1 1"},'
        b'"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]},"q":{"dtype":"U8","shape":[2],"data_offsets":[4,6]}}'
    )
    path.write_bytes(struct.pack("<Q", len(header)) + header + struct.pack("<f2B", 1.5, 2, 3))
    scope.load(path)
    assert (float(scope["w"]), scope["q"].numpy().tolist(), scope["q"].quantization) == (1.5, [2, 3], (0.5, 1))


def metadata_in(path):
    with safetensors.safe_open(path, "np") as file:
        return {key: value for key, value in file.metadata().items() if not key.startswith("stoker.")}


def test_a_new_file_has_the_format_that_hugging_faces_tools_require(scope, path):
    scope["w"] = X
    scope.save(path)
    assert (metadata_in(path), scope.metadata) == ({"format": "pt"}, {})


def test_a_files_metadata_survives_loading_and_saving(scope, path):
    theirs = {"format": "flax", "licence": "mit", "": "", 'a "key"\n': "é\0" + "x" * 200_000}
    safetensors.numpy.save_file({"w": X}, path, metadata=theirs)
    for _ in range(2):
        loaded = stoker.Scope(scope.channel)
        loaded.load(path)
        loaded.save(path)
        assert loaded.metadata == metadata_in(path) == theirs


def test_what_described_a_replaced_tensor_is_not_kept(scope, path):
    scope["q"] = scope.channel.put(b"abc", quantization=(0.25, 3))
    scope.save(path)
    scope.load(path)
    scope["q"] = b"abc"
    scope.save(path)
    scope.load(path)
    assert (scope["q"].quantization, scope.metadata) == (None, {"format": "pt"})


def test_metadata_is_inherited_and_changed_as_names_are(scope, path):
    child = scope.child()
    scope.metadata.update(step="1", licence="mit")
    child.metadata = {"step": "2", "notes": "n" * 200_000}
    del child.metadata["notes"]
    with pytest.raises(KeyError):
        del child.metadata["licence"]
    for wrong, error in ({"stoker.checksum": "0"}, stoker.ArgumentError), ({"step": None}, TypeError):
        with pytest.raises(error):
            child.metadata = wrong
    assert (child.metadata, scope.metadata["step"]) == ({"licence": "mit", "step": "2"}, "1")
    child.save(path)
    assert metadata_in(path) == {"format": "pt", "licence": "mit", "step": "2"}
    child.save(path, local=True)
    scope.load(path)
    assert scope.metadata == {"format": "pt", "licence": "mit", "step": "2"}
    assert metadata_in(path) == {"format": "pt", "step": "2"}


def test_a_damaged_file_is_an_error_or_loads_what_was_saved(scope, path):
    scope.update(w=X, n=np.arange(5, dtype="i2"), q=scope.channel.put(b"abc", quantization=(0.25, 3)))
    scope.save(path)
    whole, rng = path.read_bytes(), random.Random(1)
    flips = [whole[:at] + bytes([byte ^ 1 << rng.randrange(8)]) + whole[at + 1 :] for at, byte in enumerate(whole)]
    refused = 0
    for damaged in [*flips, *(whole[:end] for end in range(len(whole))), whole + b"\0"]:
        path.write_bytes(damaged)
        loaded = stoker.Scope(scope.channel)
        try:
            loaded.load(path)
        except (stoker.IoError, stoker.UnsupportedError, stoker.ArgumentError) as error:
            assert path.name in str(error) and not loaded and not loaded.metadata
            refused += 1
        else:
            assert (contents(loaded), loaded["q"].quantization) == (contents(scope), (0.25, 3))
    # Only damage to the name of the format's note, to other metadata or to the padding goes unseen.
    assert refused > 2 * len(whole) - 30


@pytest.mark.parametrize(
    "entry",
    [
        {"dtype": "F32", "shape": [2**62], "data_offsets": [0, 0]},
        {"dtype": "U8", "shape": [2**40], "data_offsets": [0, 2**40]},
        {"dtype": "U8", "shape": [0, 2**64 - 1], "data_offsets": [0, 0]},
        {"dtype": "U8", "shape": [0] * 17, "data_offsets": [0, 0]},
        {"dtype": "F4", "shape": [0], "data_offsets": [0, 0]},
        None,
    ],
)
def test_a_header_that_asks_too_much_is_refused(scope, path, entry):
    header = json.dumps({"x": entry}).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header)
    with pytest.raises(stoker.Error, match="cannot load") as refusal:
        scope.load(path)
    assert "bug" not in str(refusal.value)


def test_what_is_no_file_is_refused(scope, path):
    with pytest.raises(stoker.NotFoundError):
        scope.load(path)
    os.mkfifo(path)
    for call in (scope.load, scope.save):
        for other in (path, path.parent):
            with pytest.raises(stoker.IoError, match="ordinary file"):
                call(other)


def test_a_save_follows_a_link_and_keeps_the_permissions(scope, path):
    link = path.with_name("latest")
    link.symlink_to(path.name)
    path.touch(0o600)
    scope["w"] = X
    scope.save(link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o600)
    assert list(safetensors.numpy.load_file(path)) == ["w"]


def test_a_save_that_fails_leaves_the_old_file(scope, path):
    scope["w"] = X
    scope.save(path)
    old = path.read_bytes()
    for name, value, message in [
        ("bad", scope.channel.apply("Gather", X, [9]), 'tensor "bad".*Gather'),
        ("wide", np.ones(2, "c16"), "complex128"),
        ("__metadata__", 1, "rename"),
        ("large", np.ones(1 << 20), "cannot save"),
    ]:
        child, limits = scope.child(), resource.getrlimit(resource.RLIMIT_FSIZE)
        child[name] = value
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 22, limits[1]))
        try:
            with pytest.raises(stoker.Error, match=message):
                child.save(path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert (path.read_bytes(), list(path.parent.iterdir())) == (old, [path])
