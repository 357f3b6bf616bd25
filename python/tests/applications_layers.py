"""The part of `applications.APPLICATIONS` for the operators of vision, audio, recurrent and quantised models."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np


def applications(of: Callable[..., Any], x: Callable[..., Any], positive: Callable[..., Any]) -> list[Any]:
    """`of` makes an application. `x` and `positive` make random `float64` arrays from their extents."""

    def recurrent(name: str, gates: int, steps: int, directions: int, *rest: Any, **attributes: Any) -> Any:
        width, direction = 2 * gates, "bidirectional" if directions == 2 else "reverse"
        weights = [x(directions, width, 3) / 2, x(directions, width, 2) / 2, x(directions, 2 * width) / 2]
        return of(name, x(steps, 2, 3), *weights, *rest, direction=direction, **attributes)

    regions, weights = np.float32([[0.3, 0.6, 3.2, 2.9], [-1.2, 1, 5, 2]]), np.int8([[1, -2], [4, -6], [3, 0]])
    attention = [x(1, 3, 4) / 2, x(1, 3, 2) / 2, x(1, 3, 3), x(1, 1, 2, 3), -positive(1, 3, 2), positive(1, 3, 1) / 2]
    return [
        of("Resize", x(1, 2, 2, 3), None, None, [1, 2, 4, 5]),
        of("Resize", x(1, 8, 5, 3), None, None, [3, 4], axes=[2, 3], mode="cubic", antialias=1),
        of("Upsample", x(1, 2, 3), scales=[1, 1, 2]),
        of("Upsample", x(1, 2, 3), scales=[1, 1, 1.5], mode="linear"),
        of("DepthToSpace", x(1, 8, 2, 1), blocksize=2),
        of("SpaceToDepth", x(1, 2, 4, 2), blocksize=2),
        of("Col2Im", x(1, 8, 6), [3, 4], [2, 2], strides=[1, 2], pads=[1, 0, 0, 0]),
        of("CausalConvWithState", x(1, 2, 4), x(2, 1, 3), x(2), x(1, 2, 2), activation="silu", outputs=2),
        of("LpPool", x(1, 3, 4, 3), kernel_shape=[2, 2], pads=[1, 0, 0, 1], p=3),
        of("GlobalLpPool", x(2, 2, 3)),
        of("GlobalMaxPool", x(2, 2, 3, 2)),
        of("MaxUnpool", x(1, 2, 2), [[[1, 2], [4, 7]]], kernel_shape=[2], strides=[2]),
        *(of("LpNormalization", x(2, 3), p=p) for p in (1, 2)),
        of("MeanVarianceNormalization", x(2, 2, 2, 3)),
        of("LRN", x(1, 5, 2, 2), size=4, alpha=0.5),
        of("BatchNormalization", x(2, 3, 2), x(3, 2), x(3, 2), x(3, 2), positive(3, 2), spatial=0),
        of("NegativeLogLikelihoodLoss", x(3, 4), [3, 1, 0], positive(4), ignore_index=1),
        of("DFT", x(2, 5, 2)),
        of("DFT", x(3, 2, 2), 5, 0, inverse=1, onesided=1),
        of("STFT", x(1, 9, 1), 2, x(4)),
        of("GridSample", x(2, 2, 3, 4), x(2, 2, 3, 2) * 0.6),
        of("GridSample", x(1, 2, 3, 4), x(1, 2, 3, 2), mode="cubic", padding_mode="reflection"),
        of("AffineGrid", x(2, 2, 3), [2, 1, 2, 3]),
        of("DeformConv", x(1, 2, 3, 3), x(2, 2, 2, 2), x(1, 8, 2, 2) / 2, x(2), x(1, 4, 2, 2)),
        of("RoiAlign", x(2, 2, 4, 5), regions, [1, 0], output_height=2, output_width=2),
        of("MaxRoiPool", x(2, 2, 4, 5), np.insert(regions, 0, [1, 0], 1), pooled_shape=[2, 2]),
        recurrent("RNN", 1, 3, 2, None, x(2, 2, 2), outputs=2),
        recurrent("GRU", 3, 2, 1, [2, 1], outputs=2),
        recurrent("GRU", 3, 2, 1, linear_before_reset=1),
        recurrent("LSTM", 4, 2, 1, [1, 2], x(1, 2, 2), x(1, 2, 2), outputs=3),
        of("LinearAttention", *attention, q_num_heads=2, kv_num_heads=1, outputs=2),
        of("DynamicQuantizeMatMul", x(2, 3).astype("float32"), weights, positive(2), np.int8(1), x(2)),
    ]
