"""Models' files: external weights, and each way in which a file can be wrong."""

import os

import numpy as np
import onnx
import pytest
from onnx import helper

import stoker
from onnx_graphs import model_of, normal

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 90387606\n"
X, W = normal(2, 300), normal(300, 300)


def product():
    return model_of("g (float[2, 300] x) => (float[2, 300] y) { y = MatMul(x, w) }", w=W)


def load(model, **options):
    return stoker.onnx.Model(stoker.Channel("cpu"), model, **options)


def assert_multiplies(model):
    np.testing.assert_allclose(model.run({"x": X})["y"].numpy(), X @ W, atol=1e-4)


def with_location(location, **others):
    model = product()
    weight = model.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **others}.items():
        weight.external_data.add(key=key, value=str(value))
    return model.SerializeToString()


def test_external_weights_are_found_beside_a_link_as_in_hugging_faces_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots/main/é onnx"
    blobs.mkdir(), snapshot.mkdir(parents=True)
    (blobs / "1").write_bytes(with_location("./model.data", offset=3, length=W.nbytes))
    (blobs / "2").write_bytes(b"abc" + W.tobytes())
    (snapshot / "model.onnx").symlink_to("../../../blobs/1")
    (snapshot / "model.data").symlink_to("../../../blobs/2")
    loaded, from_bytes = load(snapshot / "model.onnx"), load((blobs / "1").read_bytes(), folder=snapshot)
    (blobs / "2").write_bytes(b"")
    assert_multiplies(loaded), assert_multiplies(from_bytes)


def test_a_bare_file_name_finds_its_weights_in_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(product(), "model.onnx", save_as_external_data=True)
    assert_multiplies(load("model.onnx"))


def test_wrong_external_weights_are_named(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir(), os.mkfifo(folder / "pipe")
    for path, content in {"outside": W.tobytes(), "model/short": bytes(8), "model/pointer": LFS_POINTER}.items():
        (tmp_path / path).write_bytes(content)
    for location, message in {
        "../outside": "absolute or has ..",
        "a/../../outside": "absolute or has ..",
        str(tmp_path / "outside"): "absolute or has ..",
        "missing": '"missing": No such file',
        "short": '"short" is truncated',
        "pointer": "Git LFS pointer",
        "pipe": "not an ordinary file",
    }.items():
        with pytest.raises(stoker.Error, match=f'tensor "w": .*{message}'):
            load(with_location(location), folder=folder)
    with pytest.raises(stoker.ArgumentError, match="load the model by its path"):
        load(with_location("outside"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (LFS_POINTER, "Git LFS pointer"),
        (b"\xef\xbb\xbf" + LFS_POINTER.replace(b"\n", b"\r\n"), "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"PK\x03\x04archive/data.pkl", "zip archive"),
        (b"\x02\0\0\0\0\0\0\0{}", "safetensors"),
        (b"\x14\0\0\0ORTM\0\0", "onnxruntime's own .ort format"),
        (b"some text", "not an ONNX model"),
    ],
)
def test_another_kind_of_file_is_named(tmp_path, content, message):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(stoker.Error, match=f"model.onnx.*{message}"):
        load(tmp_path / "model.onnx")


def test_a_file_that_is_cut_anywhere_in_its_graph_is_truncated():
    whole = product().SerializeToString()
    for size in [*range(1, 120), *range(120, len(whole) - 100, 9973), *range(len(whole) - 100, len(whole) - 20)]:
        with pytest.raises(stoker.Error, match=r"truncated|damaged"):
            load(whole[:size])


def test_everything_that_is_lacking_is_listed_at_once():
    graph = """g (string[1] s, bool c) => (float[1] y) {
        a = StringNormalizer(s)
        y = If(c) <then_branch = yes () => (float[1] p) { p = ImageDecoder(a) },
                   else_branch = no () => (float[1] q) { q = local.Mine(a) }>
    }"""
    with pytest.raises(stoker.UnsupportedError) as caught:
        load(model_of(graph))
    lacking = 'ImageDecoder, Mine of the domain "local", StringNormalizer, string tensors'
    assert str(caught.value).endswith(f"it needs what Stoker lacks: {lacking}")


def nested(depth):
    """The bytes of a model whose `If`s nest so deep, which is more than protobuf's own Python could copy."""

    def field(number, content):
        size, prefix = len(content), [number << 3 | 2]
        while size > 127:
            size, prefix = size >> 7, [*prefix, size & 127 | 128]
        return bytes([*prefix, size]) + content

    def graph(node):
        return field(1, node) + helper.make_graph([], "g", [], [onnx.ValueInfoProto(name="y")]).SerializeToString()

    leaf = graph(helper.make_node("Not", ["c"], ["y"]).SerializeToString())
    inner = leaf
    for _ in range(depth):
        branches = field(5, field(1, b"then_branch") + field(6, inner)) + field(
            5, field(1, b"else_branch") + field(6, leaf)
        )
        inner = graph(helper.make_node("If", ["c"], ["y"]).SerializeToString() + branches)
    inputs = field(11, onnx.ValueInfoProto(name="c").SerializeToString())
    return field(7, inner + inputs) + field(8, helper.make_opsetid("", 21).SerializeToString())


def test_nesting_has_a_limit():
    assert not load(nested(30)).run({"c": True})["y"].numpy()
    for depth in 31, 1000:
        with pytest.raises(stoker.Error, match="nested more than 30 deep"):
            load(nested(depth))


def test_functions_cannot_recurse_or_multiply_without_end():
    head, main = (
        '<domain: "local", opset_import: ["" : 21, "local" : 1]>',
        "g (float x) => (float y) { y = local.F0(x) }",
    )
    with pytest.raises(stoker.Error, match="calls itself"):
        load(model_of(f"{main} {head} F0(x) => (y) {{ y = local.F0(x) }}"))
    calls = " ".join(f"a{index} = local.F{{next}}(x)" for index in range(1100))
    functions = (f"{head} F{it}(x) => (a0) {{ {calls.format(next=it + 1)} }}" for it in range(3))
    with pytest.raises(stoker.Error, match="more than 1048576 nodes"):
        load(model_of(f"{main} {' '.join(functions)} {head} F3(x) => (x) {{ }}"))
