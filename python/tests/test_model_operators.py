"""The operators of vision, audio, recurrent and quantised models, on shapes that ONNX's own cases do not have."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F

import stoker
from applications import Array, apply, compute, flags

RANDOM = np.random.default_rng(20)


@pytest.fixture(params=["direct", "decomposed"])
def channel(request: pytest.FixtureRequest, device: str) -> Iterator[stoker.Channel]:
    global RANDOM
    RANDOM = np.random.default_rng(20)
    with flags(decompose_all=request.param == "decomposed"), stoker.Channel(device) as channel:
        yield channel


def reals(*shape: int, scale: float = 1) -> Array:
    return np.asarray(RANDOM.normal(0, scale, shape), np.float32)


def integers(dtype: str, *shape: int) -> Array:
    return np.asarray(RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape), dtype)


def pick(*choices: Any) -> Any:
    return choices[RANDOM.integers(len(choices))]


def peer(type_name: str, inputs: tuple[Any, ...], count: int, opset: int, attributes: dict[str, Any]) -> list[Array]:
    feeds = {f"x{index}": np.asarray(x) for index, x in enumerate(inputs) if x is not None}
    names = ["" if x is None else f"x{index}" for index, x in enumerate(inputs)]
    outputs, make = [f"y{index}" for index in range(count)], onnx.helper
    domain = "" if onnx.defs.has(type_name) else "com.microsoft"
    graph = make.make_graph(
        [make.make_node(type_name, names, outputs, domain=domain, **attributes)],
        type_name,
        [make.make_tensor_value_info(name, make.np_dtype_to_tensor_dtype(x.dtype), None) for name, x in feeds.items()],
        [make.make_empty_tensor_value_info(name) for name in outputs],
    )
    opsets = [make.make_opsetid("", opset), make.make_opsetid("com.microsoft", 1)]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    model = make.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
    return list(onnxruntime.InferenceSession(model, options).run(None, feeds))


def agree(found: stoker.Tensor | Array, expected: Any, message: object = "", tolerance: float = 1e-4) -> None:
    actual = found.numpy() if isinstance(found, stoker.Tensor) else found
    np.testing.assert_allclose(actual, np.asarray(expected), tolerance, tolerance, err_msg=str(message), strict=True)


def compare(
    channel: stoker.Channel, type_name: str, *inputs: Any, outputs: int = 1, opset: int = 21, **attributes: Any
) -> None:
    """With onnxruntime."""
    results = apply(channel, stoker.Op(type_name, **attributes), *inputs, outputs=outputs)
    for result, expected in zip(results, peer(type_name, inputs, outputs, opset, attributes), strict=True):
        agree(result, expected, (type_name, attributes, [np.shape(x) for x in inputs]))


def test_resizing_agrees_with_onnxruntime(channel: stoker.Channel) -> None:
    mappings = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
    for mapping, mode, _ in itertools.product([*mappings, "tf_crop_and_resize"], ["nearest", "linear", "cubic"], "abc"):
        x, crops = reals(pick(1, 2), pick(1, 3, 9), pick(4, 7, 13), pick(5, 6, 14)), mapping not in mappings
        attributes: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": mapping}
        if mode == "nearest":
            attributes["nearest_mode"] = pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
        elif mode == "cubic":
            attributes |= {"exclude_outside": pick(0, 1), "cubic_coeff_a": pick(-0.5, -0.75)}
        roi = np.float32([0, 0, -0.13, 0.21, 1, 1, 0.77, 1.23]) if crops else None
        scales = np.float32([1, 1, pick(0.3, 0.5, 2, 2.7), pick(0.75, 1.5, 3)])
        sizes = [*x.shape[:2], pick(1, 3, 26), pick(2, 9, 28)]
        compare(channel, "Resize", x, roi, *pick([scales], [None, sizes]), **attributes)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialiasing_agrees_with_pytorch(channel: stoker.Channel, mode: str) -> None:
    x, options = reals(2, 8, 31, 10), {"mode": mode, "antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5}
    expected = F.interpolate(torch.from_numpy(x), (7, 23), mode=f"bi{mode}", antialias=True)
    agree(compute(channel, "Resize", x, None, None, [7, 23], axes=[-2, -1], **options), expected)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_upsample_is_also_the_resize_of_opset_10(channel: stoker.Channel, mode: str) -> None:
    x, scales = reals(1, 9, 7, 5), np.float32([1, 1, 0.6, 2.5])
    agree(compute(channel, "Upsample", x, scales, mode=mode), peer("Resize", (x, scales), 1, 10, {"mode": mode})[0])
    compare(channel, "Upsample", x, mode=mode, scales=[1.0, 1.0, 2.0, 3.0], opset=7)


@pytest.mark.parametrize(("type_name", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers_agree_with_onnxruntime(channel: stoker.Channel, type_name: str, gates: int) -> None:
    states, roles = 2 if gates == 4 else 1, {1: 1, 3: 2, 4: 3}[gates]
    unusual = {
        "activations": ["HardSigmoid", "ScaledTanh", "Softsign"][:roles],
        "activation_alpha": [0.3, 0.8][:roles],
        "activation_beta": [0.4, 1.2][:roles],
    }
    variant = {1: {}, 3: {"linear_before_reset": 0}, 4: {"input_forget": 1}}[gates]
    for direction, options in itertools.product(
        ["forward", "reverse", "bidirectional"], [{}, {}, {"clip": 0.7}, unusual, variant]
    ):
        steps, batch, size = pick(1, 5, 19) if options else 37, pick(1, 3, 9), pick(1, 5, 70)
        count = 2 if direction == "bidirectional" else 1
        inputs = [reals(steps, batch, 6), reals(count, gates * size, 6), reals(count, gates * size, size, scale=0.1)]
        optional = [reals(count, 2 * gates * size), np.int32(RANDOM.integers(0, steps + 1, batch))]
        optional += [reals(count, batch, size) for _ in range(states)]
        optional += [reals(count, 3 * size)] if gates == 4 and options else []
        inputs += [pick(x, x, None) for x in optional]
        attributes: dict[str, Any] = {"linear_before_reset": 1} if gates == 3 else {}
        attributes |= {name: value * count if isinstance(value, list) else value for name, value in options.items()}
        compare(channel, type_name, *inputs, outputs=1 + states, hidden_size=size, direction=direction, **attributes)


def test_a_long_lstms_gradients_agree_with_pytorch(channel: stoker.Channel) -> None:
    torch.manual_seed(0)
    layer, x = torch.nn.LSTM(3, 4, bias=False, batch_first=True), torch.randn(2, 35, 3, requires_grad=True)
    layer(x)[0].sum().backward()

    def reordered(weights: Any) -> Any:
        return weights.detach().reshape(4, 4, -1)[[0, 3, 1, 2]].reshape(1, 16, -1).numpy()

    point = [channel.put(it) for it in (x.detach().numpy(), *map(reordered, layer.parameters()))]
    with channel.tape(*point) as tape:
        gradients = tape.gradients(apply(channel, stoker.Op("LSTM", layout=1), *point)[0])
    for found, expected in zip(gradients, [x.grad, *(reordered(it.grad) for it in layer.parameters())], strict=True):
        agree(found, expected)


@pytest.mark.parametrize(("left", "right"), list(itertools.product(["uint8", "int8"], repeat=2)))
def test_integer_products_are_exact(channel: stoker.Channel, left: str, right: str) -> None:
    for m, k, n in [(1, 1, 1), (1, 64, 130), (7, 3, 17), (13, 130, 64), (200, 36, 70), (0, 4, 2), (3, 0, 2)]:
        a, b = integers(left, 2, m, k), integers(right, *pick([k, n], [k, n], [k, n], [2, k, n]))
        a_zero, b_zero = integers(left, *pick([], [m], [2, m, 1])), pick(0, 1, 1) * integers(right, *pick([], [n]))
        expected = (np.int32(a) - (a_zero[:, None] if a_zero.ndim == 1 else a_zero)) @ (np.int32(b) - b_zero)
        transposed = apply(channel, stoker.Op("Transpose"), b.T.copy())[0]
        # The second use packs the weights, and the third finds them packed.
        for weights in [transposed, channel.put(b)] * 3:
            agree(compute(channel, "MatMulInteger", a, weights, a_zero, b_zero), expected, (m, k, n), 0)


def test_dynamic_quantisation_agrees_with_onnxruntime(channel: stoker.Channel) -> None:
    for x in [reals(3, 70), abs(reals(300, 401)), -abs(reals(5)), np.zeros(4, np.float32), reals()]:
        compare(channel, "DynamicQuantizeLinear", x, outputs=3)
    # Without VNNI, onnxruntime saturates unless the weights are unsigned or small.
    for shape, n, b in [((2, 9, 36), 70, "uint8"), ((1, 7), 64, "int8"), ((130, 64), 129, "int8")]:
        each = pick([], [n])
        weights, zero = integers(b, shape[-1], n) // 2, np.asarray(integers(b, *each) // 2)
        inputs = [reals(*shape), weights, reals(*each, scale=0.01), pick(zero, None), pick(reals(n), None)]
        compare(channel, "DynamicQuantizeMatMul", *inputs)
    assert np.isnan(compute(channel, "DynamicQuantizeMatMul", np.float32([[1, np.nan]]), weights[:2], reals())).all()


def test_quantised_convolutions_agree_with_onnxruntime(channel: stoker.Channel) -> None:
    for axes, groups in itertools.product([1, 2, 3], [1, 2, 6]):
        x, zero = integers("uint8", 2, 6, *[7, 6, 5][:axes]), integers("uint8")
        w = integers("uint8", 12, 6 // groups, *[pick(1, 3) for _ in range(axes)])
        options = {"group": groups, "strides": [pick(1, 2)] * axes, "dilations": [pick(1, 2)] * axes}
        options["pads"] = [pick(0, 1, 2) for _ in range(2 * axes)]
        compare(channel, "ConvInteger", x, w, zero, integers("uint8"), **options)
        scales = np.float32(2.0 ** -RANDOM.integers(6, 9, 12))
        inputs = [x, np.float32(0.25), zero, w, scales, np.full(12, 120, np.uint8), np.float32(2), integers("uint8")]
        compare(channel, "QLinearConv", *inputs, np.int32(integers("int16", 12)), **options)


@pytest.mark.parametrize("length", [1, 7, 400, 521, 1024, 1042, 3000])
def test_fourier_transforms_agree_with_numpy(channel: stoker.Channel, length: int) -> None:
    def parts(z: Array) -> Array:
        return np.stack([z.real, z.imag], -1)

    x = RANDOM.normal(size=(2, length // 2 + 3, 3, 2))
    z = x[..., 0] + 1j * x[..., 1]
    for given, attributes, expected in [
        (x, {}, parts(np.fft.fft(z, length, 1))),
        (x, {"inverse": 1}, parts(np.fft.ifft(z, length, 1))),
        (x[..., :1].copy(), {"onesided": 1}, parts(np.fft.rfft(z.real, length, 1))),
        (x, {"inverse": 1, "onesided": 1}, np.fft.irfft(z, length, 1)[..., None]),
    ]:
        agree(compute(channel, "DFT", given, length, axis=1, **attributes), expected, attributes, 1e-9)
    signal, window = torch.from_numpy(reals(2, 2 * length + 9)), torch.from_numpy(reals(length))
    spectra = torch.stft(signal, length, length // 3 + 1, window=window, center=False, return_complex=True)
    found = compute(channel, "STFT", signal.numpy()[..., None], length // 3 + 1, window.numpy())
    agree(found, parts(spectra.mT.numpy()), tolerance=1e-3)


def test_grid_sampling_agrees_with_pytorch(channel: stoker.Channel) -> None:
    modes, paddings = ["bilinear", "nearest", "bicubic"], ["zeros", "border", "reflection"]
    for mode, padding, aligns in itertools.product(modes, paddings, [False, True]):
        extents = [pick(1, 4, 7) for _ in range(2 if mode == "bicubic" else pick(2, 3))]
        x, grid = reals(2, 3, *extents), reals(2, *[3, 5, 2][: len(extents)], len(extents), scale=2)
        expected = F.grid_sample(torch.from_numpy(x), torch.from_numpy(grid), mode, padding, aligns)
        found = compute(channel, "GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=aligns)
        agree(found, expected, (mode, padding, aligns))


def test_region_pooling_agrees_with_onnxruntime(channel: stoker.Channel) -> None:
    x, corners = reals(2, 300, 19, 23), RANDOM.uniform(-6, 40, (40, 2))
    rois, images = np.float32(np.hstack([corners, corners + RANDOM.uniform(0, 30, (40, 2))])), RANDOM.integers(0, 2, 40)
    for mode, ratio, mapping in itertools.product(["avg", "max"], [0, 2], ["half_pixel", "output_half_pixel"]):
        options = {"mode": mode, "sampling_ratio": ratio, "coordinate_transformation_mode": mapping}
        compare(channel, "RoiAlign", x, rois, images, output_height=5, output_width=3, spatial_scale=0.5, **options)
    compare(channel, "MaxRoiPool", x, np.insert(rois, 0, images, 1), pooled_shape=[3, 4], spatial_scale=0.5)


def test_the_other_layers_agree_with_their_peers(channel: stoker.Channel) -> None:
    x = reals(2, 12, 5, 7)
    compare(channel, "LRN", x, size=5, alpha=0.3, beta=0.6, bias=2.0)
    compare(channel, "LpPool", x, kernel_shape=[2, 3], strides=[2, 2], pads=[1, 0, 0, 1], p=3, ceil_mode=1)
    compare(channel, "GlobalLpPool", x, p=1)
    compare(channel, "MeanVarianceNormalization", x, axes=[1, 3])
    compare(channel, "LpNormalization", np.float32([[0, -3], [0, 4]]), axis=0, p=1)
    compare(channel, "DepthToSpace", x, blocksize=2, mode="CRD")
    compare(channel, "Col2Im", reals(2, 12, 12), [5, 7], [2, 3], dilations=[2, 1], strides=[1, 2], pads=[1, 0, 0, 1])
    compare(channel, "BatchNormalization", x, *(abs(reals(12, 5, 7)) for _ in range(4)), spatial=0, opset=7)
    pooled, indices = apply(channel, stoker.Op("MaxPool", kernel_shape=[2, 2], strides=[2, 2]), x, outputs=2)
    expected = F.max_unpool2d(*F.max_pool2d(torch.from_numpy(x), 2, return_indices=True), 2, output_size=(5, 7))
    agree(compute(channel, "MaxUnpool", pooled, indices, x.shape, kernel_shape=[2, 2], strides=[2, 2]), expected)


def test_whole_offsets_deform_a_convolution_into_that_of_a_moved_image(channel: stoker.Channel) -> None:
    x, w, options = reals(2, 6, 7, 8), reals(4, 3, 2, 3), {"group": 2, "strides": [2, 1], "dilations": [1, 2]}
    moves, offsets = [(1, 0), (0, -2), (-1, 1)], np.zeros((2, 3, 6, 2, 3, 4), np.float32)
    offsets[:] = np.reshape(moves, (3, 1, 2, 1, 1))
    padded = np.pad(x, [(0, 0), (0, 0), (2, 2), (2, 2)]).reshape(2, 3, 2, 11, 12)
    moved = np.hstack([padded[:, part, :, 2 + dy :, 2 + dx :][..., :7, :8] for part, (dy, dx) in enumerate(moves)])
    found = compute(channel, "DeformConv", x, w, offsets.reshape(2, 36, 3, 4), offset_group=3, **options)
    agree(found, compute(channel, "Conv", moved, w, **options))


IMAGE, NONE, BYTES = np.zeros((1, 4, 4, 4), np.float32), np.zeros((0, 4, 4, 4), np.float32), np.zeros((2, 2), np.uint8)
LAYER = [np.zeros(shape, np.float32) for shape in [(3, 1, 2), (1, 8, 2), (1, 8, 2)]]


@pytest.mark.parametrize(
    ("type_name", "inputs", "attributes", "shape"),
    [
        ("Resize", [NONE, None, np.float32([1, 1, 2, 2])], {"mode": "linear"}, (0, 4, 8, 8)),
        ("Resize", [IMAGE, np.float32([]), np.float32([]), [1, 4, 0, 2]], {}, (1, 4, 0, 2)),
        ("LSTM", [LAYER[0][:0], *LAYER[1:]], {}, (0, 1, 1, 2)),
        ("LSTM", [LAYER[0][:, :0], *LAYER[1:]], {}, (3, 1, 0, 2)),
        ("RoiAlign", [IMAGE, np.zeros((0, 4), np.float32), np.int64([])], {"output_width": 7}, (0, 4, 1, 7)),
        ("GridSample", [NONE, NONE[..., :2]], {}, (0, 4, 4, 4)),
        ("DFT", [NONE[..., :1]], {}, (0, 4, 4, 2)),
        ("DynamicQuantizeMatMul", [NONE[..., :2], BYTES, np.float32(1)], {}, (0, 4, 4, 2)),
        ("ConvInteger", [np.uint8(NONE), np.uint8(IMAGE)], {}, (0, 1, 1, 1)),
    ],
)
def test_empty_tensors_pass(
    channel: stoker.Channel, type_name: str, inputs: list[Any], attributes: dict[str, Any], shape: tuple[int, ...]
) -> None:
    assert compute(channel, type_name, *inputs, **attributes).shape == shape


@pytest.mark.parametrize(
    ("type_name", "inputs", "attributes", "message"),
    [
        ("Resize", [IMAGE], {}, "give either scales or sizes"),
        ("Resize", [IMAGE, None, np.float32([1, 1, 0, 2])], {}, "must have 4 positive numbers"),
        ("Resize", [IMAGE, None, None, [1, 4, 4, 2**40]], {}, "the most is 33554432 entries"),
        ("LSTM", LAYER, {"hidden_size": 3}, "hidden_size is 3, but R is"),
        ("LSTM", LAYER, {"activations": ["Tanh"]}, "must have 3 for each direction"),
        ("LSTM", [*LAYER, None, [4]], {}, "index 4 is out of range"),
        ("GRU", LAYER, {}, "must have shape [1, 6, 2]"),
        ("RoiAlign", [IMAGE, np.float32([[0, 0, 1, 1]]), [1]], {}, "index 1 is out of range"),
        ("RoiAlign", [IMAGE, np.float32([[0, 0, 1, np.nan]]), [0]], {}, "rois has NaN"),
        ("DFT", [IMAGE], {}, "its last axis must have 1 real part or 2 complex ones"),
        ("STFT", [IMAGE[0, :, :, :1], 1, None, 5], {}, "a frame of 5 samples does not fit"),
        ("MatMulInteger", [BYTES, BYTES, None, np.uint8([1, 2, 3])], {}, "b_zero_point is uint8[3], which does not"),
        ("DepthToSpace", [IMAGE], {"blocksize": 3}, "not a multiple of 3 * 3"),
    ],
)
def test_bad_arguments_are_named(
    channel: stoker.Channel, type_name: str, inputs: list[Any], attributes: dict[str, Any], message: str
) -> None:
    with pytest.raises(stoker.Error, match=re.escape(message)):
        compute(channel, type_name, *inputs, **attributes)
