"""The cases of sweep.py for the operators of vision, audio, recurrent and quantised models."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from sweep_cases import SIZES, Case, Inputs

SINGLE = ("float32",)
WIDE = ("float32", "float64")
LARGE = ("large",)
DOUBLED = [1.0, 1.0, 2.0, 2.0]


def _image(*constants: Any) -> Callable[[Inputs], list[Any]]:
    return lambda make: [make.image(), *constants]


def _resizing() -> list[Case]:
    def resize(mode: str, peer: str) -> Case:
        inputs = _image(np.zeros(0), DOUBLED)
        return Case(f"Resize-{mode}", inputs, lambda x: F.interpolate(x, None, 2, peer), attributes={"mode": mode})

    def space_to_depth(x: Any) -> Any:
        return F.pixel_unshuffle(x, 2).unflatten(1, (-1, 4)).transpose(1, 2).flatten(1, 2)

    return [
        resize("nearest", "nearest"),
        resize("linear", "bilinear"),
        resize("cubic", "bicubic"),
        Case("Upsample", _image(DOUBLED), lambda x: F.interpolate(x, None, 2)),
        Case("DepthToSpace", _image(), lambda x: F.pixel_shuffle(x, 2), attributes={"blocksize": 2, "mode": "CRD"}),
        Case("SpaceToDepth", _image(), space_to_depth, attributes={"blocksize": 2}),
    ]


def _sampling() -> list[Case]:
    def with_grid(make: Inputs) -> list[Any]:
        x = make.image()
        return [x, make.dense(len(x), *x.shape[2:], 2, low=-1, high=1)]

    def undeformed(make: Inputs) -> list[Any]:
        x = make.image()
        return [x, make.dense(32, 32, 3, 3), x.new_zeros(len(x), 18, x.shape[2] - 2, x.shape[3] - 2)]

    def whole(*rest: Any) -> Callable[[Inputs], list[Any]]:
        """Regions that cover their images, for which PyTorch's pools are peers."""
        return lambda make: [make.dense(8, make.size(4, 256), 28, 28), *rest]

    size, sevens = [8, 1, 128, 128], {"output_height": 7, "output_width": 7}
    aligned, pooled = whole([[0.0, 0, 28, 28]] * 8, [*range(8)]), whole([[image, 0, 0, 27, 27.0] for image in range(8)])
    return [
        Case("GridSample", with_grid, lambda x, grid: F.grid_sample(x, grid, align_corners=False), WIDE),
        Case(
            "AffineGrid", lambda make: [make.dense(8, 2, 3), size], lambda x: F.affine_grid(x, size, False), WIDE, LARGE
        ),
        Case("DeformConv", undeformed, lambda x, w, _: F.conv2d(x, w), WIDE, SIZES, differentiated=2),
        Case("RoiAlign", aligned, lambda x: F.avg_pool2d(x, 4), WIDE, SIZES, sevens),
        Case("MaxRoiPool", pooled, lambda x: F.max_pool2d(x, 4), WIDE, SIZES, {"pooled_shape": [7, 7]}),
    ]


def _recurrent() -> list[Case]:
    def weights(gates: int) -> Callable[[Inputs], list[Any]]:
        def inputs(make: Inputs) -> list[Any]:
            size = make.size(8, 256)
            matrices = (make.dense(1, gates * size, size, low=-0.05, high=0.05) for _ in "WR")
            return [make.dense(make.size(4, 128), 1, size), *matrices]

        return inputs

    def peer(layer: Any, order: list[int]) -> Callable[..., Any]:
        def run(x: Any, *matrices: Any) -> Any:
            h = x.new_zeros(1, *x.shape[1:])
            reordered = [it.reshape(len(order), -1)[order].reshape(it.shape[1:]) for it in matrices]
            return layer(x, (h, h) if len(order) == 4 else h, reordered, False, 1, 0.0, True, False, False)[0][:, None]

        return run

    def sequences(make: Inputs) -> list[Any]:
        return [make.dense(1, make.size(4, 128), 64, low=-1, high=1) for _ in "qkv"]

    def filters(make: Inputs) -> list[Any]:
        return [make.dense(1, make.columns, make.rows), make.dense(make.columns, 1, 4)]

    linear = {"q_num_heads": 1, "kv_num_heads": 1, "update_rule": "linear"}
    return [
        Case("LinearAttention", sequences, lambda q, k, v: (q @ k.mT).tril() @ v / 8, WIDE, SIZES, linear),
        Case("CausalConvWithState", filters, lambda x, w: F.conv1d(F.pad(x, (3, 0)), w, groups=len(w)), WIDE, SIZES),
        Case("RNN", weights(1), peer(torch.rnn_tanh, [0]), SINGLE, SIZES),
        Case("GRU", weights(3), peer(torch.gru, [1, 0, 2]), SINGLE, SIZES, {"linear_before_reset": 1}),
        Case("LSTM", weights(4), peer(torch.lstm, [0, 2, 3, 1]), SINGLE, SIZES),
    ]


def _signals() -> list[Case]:
    def spectra(x: Any, window: Any) -> Any:
        return torch.view_as_real(torch.stft(x, 400, 160, window=window, center=False, return_complex=True).mT)

    def fourier(x: Any) -> Any:
        return torch.view_as_real(torch.fft.fft(torch.view_as_complex(x)))

    def window(name: str, peer: Callable[[], Any]) -> Case:
        return Case(name, lambda _: [400], peer, SINGLE, LARGE)

    def mel_weights() -> Any:
        edges = (401 * 700 * ((1 + 8000 / 700) ** (torch.arange(82.0).double() / 82) - 1) / 16000).floor().float()
        offsets, widths = torch.arange(201.0)[:, None] - edges[1:-1], edges.diff().clamp(min=1)
        return (1 - offsets.abs() / torch.where(offsets < 0, widths[:-1], widths[1:])).relu()

    bands = [80, 400, 16000, 0.0, 8000.0]
    return [
        window("HannWindow", lambda: torch.hann_window(400)),
        window("HammingWindow", lambda: torch.hamming_window(400, True, 25 / 46, 21 / 46)),
        window("BlackmanWindow", lambda: torch.blackman_window(400)),
        Case("MelWeightMatrix", lambda _: bands, mel_weights, SINGLE, LARGE),
        Case("STFT", lambda make: [make.dense(1, make.size(800, 160_000)), 160, make.dense(400)], spectra, WIDE, SIZES),
        Case("DFT", lambda make: [make.dense(make.rows, make.columns, 2)], fourier, WIDE, SIZES),
    ]


def _quantized() -> list[Case]:
    def quantize(x: Any) -> tuple[Any, Any, Any]:
        least, greatest = x.aminmax()
        scale = (greatest - least) / 255
        zero_point = (-least / scale).round()
        return ((x / scale).round() + zero_point).clamp(0, 255).byte(), scale, zero_point

    def weights(make: Inputs) -> Any:
        return make.dense(make.columns, make.columns, dtype=torch.int8)

    def dynamic(a: Any, b: Any) -> Any:
        quantized, scale, zero_point = quantize(a)
        return (quantized - zero_point) @ b.float() * (scale / 64)

    def filters(make: Inputs) -> list[Any]:
        return [make.image(), make.dense(32, 32, 3, 3)]

    def linear(a: Any, b: Any) -> list[Any]:
        zero = np.zeros((), np.int8)
        return [a, 1.0, zero, b, 1.0, zero, 4096.0, zero]

    def requantized(sums: Any) -> Any:
        return (sums / 4096).round().clamp(-128, 127).char()

    def convolved(x: Any, w: Any) -> Any:
        return F.conv2d(x.float(), w.float()).round().int()

    return [
        Case("DynamicQuantizeLinear", lambda make: [make.x()], lambda x: quantize(x)[0], SINGLE, differentiated=0),
        Case("DynamicQuantizeMatMul", lambda make: [make.x(), weights(make), 1 / 64], dynamic, SINGLE, SIZES, {}, 0),
        Case(
            "QLinearMatMul",
            lambda make: linear(make.x(), weights(make)),
            lambda a, b: requantized(torch._int_mm(a, b)),
            ["int8"],
            SIZES,
        ),
        Case("ConvInteger", filters, convolved, ["int8"]),
        Case("QLinearConv", lambda make: linear(*filters(make)), lambda x, w: requantized(convolved(x, w)), ["int8"]),
    ]


def _others() -> list[Case]:
    def labelled(make: Inputs) -> list[Any]:
        return [make.x(), make.indices(make.columns, make.rows)]

    def standardize(x: Any) -> Any:
        return F.batch_norm(x, None, None, training=True, eps=1e-12)

    def spread(make: Inputs) -> list[Any]:
        x = make.dense(1, 1, make.rows * make.columns)
        return [x, 2 * torch.arange(x.numel()).reshape(x.shape)]

    def columns(make: Inputs) -> list[Any]:
        return [make.dense(8, 32 * 9, 26 * 26), [28, 28], [3, 3]]

    window, pairs = {"kernel_shape": [2, 2], "strides": [2, 2]}, {"kernel_shape": [2], "strides": [2]}
    return [
        Case("MeanVarianceNormalization", _image(), standardize, WIDE),
        Case("MaxUnpool", spread, lambda x, indices: F.max_unpool1d(x, indices, 2), WIDE, SIZES, pairs),
        Case("Col2Im", columns, lambda x: F.fold(x, 28, 3), WIDE, LARGE),
        Case("GlobalMaxPool", _image(), lambda x: x.amax((2, 3), True)),
        Case("GlobalLpPool", _image(), lambda x: torch.linalg.vector_norm(x, 2, (2, 3), True)),
        Case("LpPool", _image(), lambda x: F.lp_pool2d(x, 2, 2), WIDE, attributes=window),
        Case("LRN", _image(), lambda x: F.local_response_norm(x, 5), WIDE, attributes={"size": 5}),
        Case("LpNormalization", lambda make: [make.x()], F.normalize),
        Case("NegativeLogLikelihoodLoss", labelled, F.nll_loss, WIDE),
    ]


LAYER_CASES: list[Case] = [*_resizing(), *_sampling(), *_recurrent(), *_signals(), *_quantized(), *_others()]
