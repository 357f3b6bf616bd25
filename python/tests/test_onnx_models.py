"""Whole ONNX graphs, against onnxruntime."""

from __future__ import annotations

import gc
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import stoker
from onnx_graphs import assert_agrees, model_of, normal
from programs import CHECKOUT, run

MINILM = CHECKOUT / "target/tools/models/Xenova/all-MiniLM-L6-v2/onnx/model.onnx"


@pytest.mark.parametrize("operator", ["Conv", "MaxPool", "AveragePool"])
@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
def test_auto_pad_gives_what_the_standards_pads_give(operator: str, mode: str) -> None:
    channel = stoker.Channel("cpu")
    for extent, length, stride, dilation in itertools.product([5, 8], [1, 3], [1, 2, 4], [1, 2]):
        count = -(-extent // stride)
        total = max(0, (count - 1) * stride + (length - 1) * dilation + 1 - extent)
        before = total // 2 if mode == "SAME_UPPER" else total - total // 2
        window = f"kernel_shape = [{length}], strides = [{stride}], dilations = [{dilation}]"
        weights = {"w": normal(1, 1, length)} if operator == "Conv" else {}
        automatic, stated = (
            model_of(
                f"g (float[1, 1, {extent}] x) => (float[1, 1, {count}] y)"
                f"{{ y = {operator}<{window}, {padding}>({', '.join(['x', *weights])}) }}",
                **weights,
            )
            for padding in (f'auto_pad = "{mode}"', f"pads = [{before}, {total - before}]")
        )
        inputs = {"x": normal(1, 1, extent)}
        [expected] = onnxruntime.InferenceSession(stated.SerializeToString()).run(None, inputs)
        found = stoker.onnx.Model(channel, automatic).run(inputs)["y"].numpy()
        np.testing.assert_allclose(found, expected, atol=1e-5, strict=True, err_msg=f"{extent}, {window}")


def network() -> onnx.ModelProto:
    graph = """network (float[batch, 3, 20, 20] images) => (float[batch, 10] scores, float[batch, 10] odds) {
        a = Conv<pads = [1, 1, 1, 1]>(images, w1, b1)
        b = BatchNormalization(a, scale, b1, mean, variance)
        c = Relu(b)
        d = MaxPool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(c)
        e = Conv<group = 8, auto_pad = "SAME_UPPER">(d, w2)
        f = HardSwish(e)
        g = Add(f, d)
        h = Conv<strides = [2, 2]>(g, w3)
        i = AveragePool<kernel_shape = [2, 2]>(h)
        j = GlobalAveragePool(i)
        k = Flatten(j)
        l = Dropout(k)
        scores = Gemm<transB = 1>(l, w4)
        odds = Softmax(scores)
    }"""
    kernels = {"w1": normal(8, 3, 3, 3), "w2": normal(8, 1, 3, 3), "w3": normal(16, 8, 3, 3), "w4": normal(10, 16)}
    b1, scale, mean, deviation = normal(4, 8)
    scaled = {name: kernel / kernel[0].size ** 0.5 for name, kernel in kernels.items()}
    return model_of(graph, **scaled, b1=b1, scale=scale, mean=mean, variance=deviation**2 + 0.5)


def test_minilm_agrees_with_onnxruntime_at_128_tokens_and_on_a_padded_batch() -> None:
    def sentences(*lengths: int) -> dict[str, Any]:
        mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
        tokens = np.random.default_rng(0).integers(1000, 30000, mask.shape) * mask
        return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": tokens % 2}

    recognized = assert_agrees(MINILM, sentences(128), sentences(5, 19, 12))
    assert recognized == {"Attention": 6, "Gelu": 6, "LayerNormalization": 13}


@pytest.mark.parametrize("device", ["cpu0", "opencl0"])
def test_a_convolutional_network_agrees_with_onnxruntime(device: str) -> None:
    assert_agrees(network(), {"images": normal(3, 3, 20, 20)}, {"images": normal(1, 3, 20, 20)}, device=device)


@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_means_what_it_did_in_the_models_opset(opset: int) -> None:
    graph = """softmax (float[2, 3, 4] x) => (float[2, 3, 4] a, float[2, 3, 4] b, float[2, 3, 4] c) {
        a = Softmax(x)
        b = LogSoftmax<axis = 0>(x)
        c = Softmax<axis = 2>(x)
    }"""
    model = model_of(graph, opset)
    assert stoker.onnx.to_op(model.graph.node[0], opset) == stoker.Op("Softmax", axis=1 if opset < 13 else -1)
    assert_agrees(model, {"x": normal(2, 3, 4)})


def test_older_attributes_constants_and_omitted_values_are_understood() -> None:
    older = """older (float[2, 3] x) => (float[1, 1, 5] y) {
        a = Clip<min = -0.5>(x)
        b = Slice<starts = [1], ends = [2]>(a)
        c = Pad<pads = [0, 1, 0, 1], value = 7.0>(b)
        d = Dropout<ratio = 0.5>(c)
        y = Unsqueeze<axes = [0]>(d)
    }"""
    newer = """newer (float[2, 4] x) => (float[2, 4] x, float[2, 2] y, float[2, 2] z, int32[2] w, float[2, 1] v) {
        top = Constant<value_float = 0.5>()
        two = Constant<value_ints = [2]>()
        scale = Constant<value = float[4] {1, 2, 3, 4}>()
        a = Clip(x, "", top)
        y, unused = Split<axis = 1, num_outputs = 2>(a)
        z = Mul(y, y)
        w = ConstantOfShape<value = int32[1] {7}>(two)
        b, "", v = LayerNormalization(x, scale)
    }"""
    assert_agrees(model_of(older, 9), {"x": normal(2, 3)})
    assert_agrees(model_of(newer), {"x": normal(2, 4)})


def test_what_changed_between_opsets_keeps_its_old_meaning():
    clip = "g (float[3] x) => (float[3] a, float[3] b) { a = Clip<min = 0.0>(x)  b = Clip<max = 0.0>(x) }"
    assert_agrees(model_of(clip, 9), {"x": np.float32([np.inf, -np.inf, 1])})
    training = """g (float[4, 3, 2] x) => (float[4, 3, 2] y, float[3] m, float[3] v, float[3] a, float[3] b) {
        y, m, v, a, b = BatchNormalization<momentum = 0.7>(x, scale, bias, mean, variance)
    }"""
    scale, bias, mean, deviation = normal(4, 3)
    weights = {"scale": scale, "bias": bias, "mean": mean, "variance": deviation**2}
    assert_agrees(model_of(training, 9, **weights), {"x": normal(4, 3, 2)})
    for mode in "nearest", "linear":
        resize = f'g (float[1, 1, 4, 5] x) => (float[1, 1, h, w] y) {{ y = Resize<mode = "{mode}">(x, scales) }}'
        for scales in [1, 1, 2.5, 2], [1, 1, 0.6, 0.75], [1, 1, 1.5, 0.7]:
            assert_agrees(model_of(resize, 10, scales=np.float32(scales)), {"x": normal(1, 1, 4, 5)})
    squeeze = "g (float[1, 2, 1] x) => (float[2] y) { y = Squeeze(x, none) }"
    assert_agrees(model_of(squeeze, 13, none=np.int64([])), {"x": normal(1, 2, 1)})


def test_an_unnamed_last_part_of_a_split_still_counts():
    model = model_of("g (float[6] x) => (float[2] a, float[2] b) { a, b = Split(x) }", 13)
    model.graph.node[0].output.append("")
    a, b = stoker.onnx.Model(stoker.Channel("cpu"), model).run({"x": np.arange(6, dtype=np.float32)}).values()
    assert (a.numpy().tolist(), b.numpy().tolist()) == ([0, 1], [2, 3])


@pytest.mark.parametrize("device", ["cpu0", "opencl0"])
def test_branches_and_loops_read_the_values_around_them(device):
    graph = """g (float[2, 3] x, int64 count) => (float[2, 3] y, float[n, 2, 3] steps) {
        doubled = Add(x, x)
        go = Constant<value = bool {1}>()
        y, steps = Loop(count, go, x) <body = each (int64 i, bool c, float[2, 3] a)
                                                  => (bool again, float[2, 3] b, float[2, 3] s) {
            two = Constant<value = int64 {2}>()
            is_early = Less(i, two)
            b = If(is_early) <then_branch = yes () => (float[2, 3] p) { p = Add(a, doubled) },
                              else_branch = no () => (float[2, 3] q) { q = Mul(a, w) }>
            five = Constant<value = int64 {5}>()
            s = Neg(a)
            again = Less(i, five)
        }>
    }"""
    feeds = ({"x": normal(2, 3), "count": np.array(count)} for count in (0, 1, 4, 100))
    assert_agrees(model_of(graph, w=normal(3)), *feeds, device=device)


def test_a_scan_walks_any_axis_in_either_direction():
    graph = """g (float[2] start, float[2, n] x) => (float[2] end, float[2, n] sums) {
        end, sums = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1],
                                    scan_output_axes = [1], scan_output_directions = [1],
                                    body = each (float[2] a, float[2] item) => (float[2] b, float[2] c) {
            b = Add(a, item)
            c = Identity(b)
        }>
    }"""
    assert_agrees(model_of(graph), {"start": normal(2), "x": normal(2, 5)})


def test_sequences_go_in_and_come_out():
    graph = """g (seq(float[n]) given, float[5] x) => (seq(float[m]) shorter, float[k] joined) {
        two = Constant<value = int64 {2}>()
        parts = SplitToSequence(x, two)
        minus = Constant<value = int64 {-1}>()
        last = SequenceAt(parts, minus)
        longer = SequenceInsert(given, last, minus)
        shorter = SequenceErase(longer)
        joined = ConcatFromSequence<axis = 0>(longer)
    }"""
    assert_agrees(model_of(graph), {"given": [normal(3), normal(4)], "x": normal(5)})


def test_functions_take_attributes_and_omitted_inputs_and_call_each_other():
    graph = """g (float[4] x) => (float[4] y, float[4] z) {
        y = local.Outer<slope = 0.5>(x)
        z = local.Inner(x, top)
    }
    <domain: "local", opset_import: ["" : 21]>
    Inner<alpha: float = 0.25>(x, most) => (y) { a = LeakyRelu<alpha: float = @alpha>(x)  y = Clip(a, "", most) }
    <domain: "local", opset_import: ["" : 21, "local" : 1]>
    Outer<slope>(x) => (y) { a = local.Inner<alpha: float = @slope>(x)  y = Neg(a) }"""
    model = stoker.onnx.Model(stoker.Channel("cpu"), model_of(graph, top=np.float32(1)))
    y, z = model.run({"x": np.float32([-4, -2, 0, 2])}).values()
    assert (y.numpy().tolist(), z.numpy().tolist()) == ([2, 1, 0, -2], [-1, -0.5, 0, 1])


def test_unsorted_nodes_and_sparse_initializers_are_understood():
    model = model_of("g (float[2, 3] x) => (float[2, 3] y) { y = Mul(a, by_axes)  a = Add(x, by_position) }")
    for name, indices in ("by_position", [1, 5]), ("by_axes", [[0, 1], [1, 0]]):
        values = numpy_helper.from_array(np.float32([2, 3]), name)
        sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])
        model.graph.sparse_initializer.append(sparse)
    assert_agrees(model, {"x": normal(2, 3)})


def test_a_random_node_is_not_folded():
    model = model_of("g () => (float[50] y) { y = RandomUniform<shape = [50]>() }")
    loaded = stoker.onnx.Model(stoker.Channel("cpu"), model)
    assert (loaded.run({})["y"].numpy() != loaded.run({})["y"].numpy()).any()


def test_an_endless_loop_ends_at_the_channels_timeout():
    graph = """g (float x) => (float y) {
        y = Loop("", "", x) <body = each (int64 i, bool c, float a) => (bool d, float b) { d = Identity(c) b = Neg(a) }>
    }"""
    with pytest.raises(stoker.Timeout, match=r"^[^;]*; the run was abandoned"):
        stoker.onnx.Model(stoker.Channel("cpu", timeout=0.05), model_of(graph)).run({"x": 1.0})


def test_each_value_is_released_after_its_last_use():
    nodes = "\n".join(f"v{index + 1} = Note(v{index})" for index in range(40))
    channel, pool, held = stoker.Channel("cpu"), stoker.Pool("cpu"), []
    x, is_queued = channel.put(normal(1 << 16)), threading.Event()
    with stoker.Registration("Note", lambda x: is_queued.wait() and (held.append(pool.statistics()["in_use"]) or x)):
        model = stoker.onnx.Model(channel, model_of(f"chain (float[n] v0) => (float[n] v40) {{ {nodes} }}"))
    y = model.run({"v0": x})["v40"]
    is_queued.set()
    assert (y.numpy() == x.numpy()).all()
    assert len(held) == 40 and max(held) - held[0] == x.numpy().nbytes


def dense_layers():
    graph = """g (float[batch, 96] x) => (float[batch, 96] y) {
        a = MatMul(x, w1)
        b = Relu(a)
        c = Gemm<transB = 1>(b, w2, bias)
        tied = Transpose(w1)
        y = MatMul(c, tied)
    }"""
    return model_of(graph, w1=normal(96, 200) / 10, w2=normal(200, 200) / 14, bias=normal(200))


def wide_convolutions():
    """Each of the CPU's methods gets a layer: direct, Winograd, a tap at a time, and a window of one pixel."""
    graph = """g (float[batch, 5, h, w] x) => (float[batch, 64, i, j] y) {
        a = Conv<pads = [1, 2, 1, 2]>(x, w1, bias)
        b = Conv<pads = [1, 1, 1, 1]>(a, w2)
        c = Relu(b)
        d = Conv<pads = [9, 9, 9, 9], dilations = [9, 9], strides = [2, 1]>(c, w3)
        y = Conv(d, w4)
    }"""
    shapes = {"w1": (64, 5, 3, 5), "w2": (128, 64, 3, 3), "w3": (192, 128, 3, 3), "w4": (64, 192, 1, 1)}
    weights = {name: normal(*shape) / np.float32(np.prod(shape[1:]) ** 0.5) for name, shape in shapes.items()}
    return model_of(graph, bias=normal(64), **weights)


def test_convolutions_read_packed_weights_and_give_them_back_exactly():
    with_nan = normal(1, 5, 24, 20)
    with_nan[0, 0, 3, 3] = np.nan
    assert_agrees(wide_convolutions(), {"x": normal(2, 5, 24, 20)}, {"x": normal(1, 5, 4, 7)})
    model, plain = (stoker.onnx.Model(stoker.Channel("cpu"), wide_convolutions(), optimize=it) for it in (True, False))
    np.testing.assert_allclose(*(it.run({"x": with_nan})["y"].numpy() for it in (model, plain)), atol=1e-4)
    for stored in wide_convolutions().graph.initializer:
        np.testing.assert_array_equal(model.initializers[stored.name].numpy(), numpy_helper.to_array(stored))


@pytest.mark.parametrize("device", ["cpu0", "opencl0"])
def test_packed_weights_give_the_same_products_and_read_back_exactly(device):
    assert_agrees(dense_layers(), *({"x": normal(rows, 96)} for rows in (0, 1, 7, 300)), device=device)
    model = stoker.onnx.Model(stoker.Channel(device), dense_layers())
    for stored in dense_layers().graph.initializer:
        np.testing.assert_array_equal(model.initializers[stored.name].numpy(), numpy_helper.to_array(stored))


@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        (dense_layers(), {"x": normal(3, 96)}),
        (wide_convolutions(), {"x": normal(1, 5, 6, 6)}),
        (network(), {"images": normal(2, 3, 20, 20)}),
    ],
)
def test_any_weight_can_be_replaced_or_watched_although_it_was_folded_or_packed(model, inputs):
    channel = stoker.Channel("cpu")
    optimized, plain = (stoker.onnx.Model(channel, model, optimize=it) for it in (True, False))
    output, before = optimized.outputs[0], optimized.run(inputs)
    for name in optimized.initializers:
        found = []
        for loaded in optimized, plain:
            with channel.tape(weight := loaded.initializers[name]) as tape:
                [gradient] = tape.gradients(channel.apply("ReduceSum", loaded.run(inputs)[output] ** 2))
            found.append((gradient.numpy(), loaded.run({**inputs, name: weight * 2})[output].numpy()))
        for ours, expected in zip(*found, strict=True):
            np.testing.assert_allclose(ours, expected, atol=1e-3, rtol=1e-3, err_msg=name)
        assert found[0][0].any() and (found[0][1] != before[output].numpy()).any()
    assert (optimized.run(inputs)[output].numpy() == before[output].numpy()).all()


def test_weights_are_kept_once_even_if_a_product_shares_the_embeddings():
    graph = """g (int64[n] tokens) => (float[n, 2048] y) {
        a = Gather(table, tokens)
        b = MatMul(a, w)
        y = Gemm<transB = 1>(b, table)
    }"""
    proto, inputs = model_of(graph, table=normal(2048, 512) / 20, w=normal(512, 512) / 20), {"tokens": np.arange(9)}
    assert_agrees(proto, inputs)
    gc.collect()
    before, model = stoker.Pool("cpu").statistics()["in_use"], stoker.onnx.Model(stoker.Channel("cpu"), proto)
    for _ in range(3):
        model.run(inputs)["y"].numpy()
    assert stoker.Pool("cpu").statistics()["in_use"] - before < 1.1 * model.describe()["weight_bytes"]


def test_a_tape_that_missed_the_run_says_so():
    channel = stoker.Channel("cpu")
    model = stoker.onnx.Model(channel, dense_layers())
    weight, y = model.initializers["w2"], model.run({"x": normal(3, 96)})["y"]
    with channel.tape(weight) as tape, pytest.raises(stoker.StateError, match="before"):
        tape.gradients(channel.apply("ReduceSum", y))


@pytest.mark.parametrize("device", ["cpu0", "opencl0"])
def test_threads_run_one_model_with_one_copy_of_its_weights(device):
    graph = "g (float[1, 512, 4, 4] x) => (float[1, 512, 4, 4] y) { a = Conv(x, w)  y = Relu(a) }"
    model, x = (
        stoker.onnx.Model(stoker.Channel(device), model_of(graph, w=normal(512, 512, 1, 1))),
        normal(1, 512, 4, 4),
    )
    expected, pool = model.run({"x": x})["y"].numpy(), stoker.Pool(device)
    before, others = pool.statistics()["in_use"], [model.on(stoker.Channel(device)) for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        assert all(
            threads.map(lambda it: all((it.run({"x": x})["y"].numpy() == expected).all() for _ in range(20)), others)
        )
    assert pool.statistics()["in_use"] - before < 512 * 512 * 4


def test_inputs_are_checked_against_their_declared_types():
    graph = "g (float[n, 2] x, int64[n] i) => (float[n, 2] y) { y = Gather(x, i) }"
    model = stoker.onnx.Model(stoker.Channel("cpu"), model_of(graph))
    assert model.types["x"] == stoker.onnx.ValueInfo("float32", ("n", 2), is_sequence=False, is_optional=False)
    assert model.run({"x": np.ones((1, 2)), "i": np.int32([0])})["y"].dtype == "float32"
    for wrong in normal(1, 3), normal(2), np.ones((1, 2), np.uint8):
        with pytest.raises(stoker.ArgumentError, match=r"but the model takes float32\[n, 2\]"):
            model.run({"x": wrong, "i": [0]})


def test_a_wrong_weight_or_argument_is_named():
    channel, x = stoker.Channel("cpu"), normal(1, 96)
    model = stoker.onnx.Model(channel, dense_layers())
    with pytest.raises(stoker.ArgumentError, match=r'"bias" is float32\[1\], but the model takes float32\[200\]'):
        model.run({"x": x, "bias": normal(1)})
    with pytest.raises(stoker.ArgumentError, match=r'or weight "bais", .* are \["x"\]; did you mean "bias"\?'):
        model.run({"x": x, "bais": normal(200)})
    with pytest.raises(TypeError, match="channel first and then the model, but was given str and Channel"):
        stoker.onnx.Model("model.onnx", channel)


def test_statistics_masks_and_other_constants_are_not_parameters():
    channel = stoker.Channel("cpu")
    assert stoker.onnx.Model(channel, network()).parameters == ["w1", "w2", "w3", "w4", "b1", "scale"]
    graph = """g (float[2] x, bool c) => (float[2] y) {
        scaled = Mul(x, factor)
        a = Sum(scaled, bias, scalar, infinite, lowest)
        renamed = Identity(exponent)
        converted = Cast<to = 1>(renamed)
        b = Pow(a, converted)
        d = DequantizeLinear<axis = 0>(integers, scale)
        q, found, zero = DynamicQuantizeLinear(x)
        both = Mul(found, other_scale)
        y = If(c) <then_branch = yes () => (float[2] p) { p = Where(c, b, fill) },
                   else_branch = no () => (float[2] r) { r = Sum(d, both, inner) }>
    }"""
    weights = dict.fromkeys(["bias", "exponent", "scale", "other_scale", "fill", "inner", "unused"], normal(2))
    weights["factor"] = normal(1)
    masks = {"infinite": np.float32([0, -np.inf]), "lowest": np.float32([0, np.finfo("f").min])}
    model = stoker.onnx.Model(
        channel, model_of(graph, **weights, **masks, scalar=np.float32(2), integers=np.int8([1, 2]))
    )
    assert model.parameters == [name for name, it in model.types.items() if it.is_parameter] == ["bias", "inner"]


def test_a_models_weights_can_be_trained() -> None:
    channel = stoker.Channel("cpu")
    model, images, losses = stoker.onnx.Model(channel, network()), normal(4, 3, 20, 20), []
    for _ in range(10):
        weights = {name: model.initializers[name] for name in ("w1", "w3", "w4")}
        with channel.tape(*weights.values()) as tape:
            loss = channel.apply("SoftmaxCrossEntropyLoss", model.run({"images": images})["scores"], [2, 2, 2, 2])
            for (name, weight), gradient in zip(weights.items(), tape.gradients(loss), strict=True):
                model.initializers[name] = weight - 0.05 * gradient
        losses.append(float(loss))
    assert losses[-1] < losses[0] / 4


def test_what_cannot_run_is_named_with_its_node() -> None:
    channel = stoker.Channel("cpu")
    for node, message in [
        (helper.make_node("Einsum", ["x"], ["y"], "sum"), r"node 'sum' \(Einsum\): .*equation"),
        (helper.make_node("Neg", ["y"], ["y"]), "cycle"),
        (helper.make_node("Gelu", ["x"], ["y"], domain="other"), 'Gelu of the domain "other"'),
        (helper.make_node("Neg", ["z"], ["y"]), 'gives the value "z"'),
        (helper.make_node("Constant", [], ["y"], value_string="a"), "not value_string"),
        (helper.make_node("MatMul", ["x", "x"], ["y"], "square"), r"node 'square' \(MatMul\)"),
    ]:
        model = model_of("one (float[2, 3] x) => (float[2, 3] y) {}")
        model.graph.node.append(node)
        with pytest.raises(stoker.Error, match=message):
            stoker.onnx.Model(channel, model).run({"x": normal(2, 3)})
    for inputs, message in ({}, 'needs the input "images"'), ({"image": 0}, 'no input or weight "image"'):
        with pytest.raises(stoker.ArgumentError, match=message):
            stoker.onnx.Model(channel, network()).run(inputs)


def test_a_file_runs_without_the_onnx_package() -> None:
    program = (
        f"import sys, stoker; stoker.onnx.Model(stoker.Channel('cpu'), {str(MINILM)!r}); print('onnx' in sys.modules)"
    )
    assert run(program) == "False\n"
