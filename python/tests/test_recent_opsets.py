"""What opsets 28 and 29 added, beside PyTorch and NumPy, since the pinned onnx has no cases for it."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F

import stoker
import stoker.onnx
from applications import Array, apply, compute

RANDOM = np.random.default_rng(29)
ROWS, BYTES = np.ones((2, 3), np.float32), np.ones(3, np.uint8)


def _x(*shape: int) -> Array:
    return np.asarray(RANDOM.normal(size=shape), np.float32)


def assert_close(actual: Array, expected: Any) -> None:
    np.testing.assert_allclose(actual, np.asarray(expected), 1e-4, 1e-5, strict=True)


def test_log1p_and_expm1_keep_small_and_special_values(channel: stoker.Channel) -> None:
    x = np.array([0, 1e-30, 1e-8, 1e-3, 0.9, 1, 5, 88, 100, np.inf, np.nan], np.float32)
    x = np.concatenate([x, -x])
    for name, function in (("Log1p", np.log1p), ("Expm1", np.expm1)):
        with np.errstate(all="ignore"):
            actual, expected = compute(channel, name, x), function(x)
        np.testing.assert_allclose(actual, expected, 1e-6, strict=True)
        np.testing.assert_array_equal(np.signbit(actual[x == 0]), [False, True])


def test_gated_activations(channel: stoker.Channel) -> None:
    a, b = torch.tensor(_x(3, 5)), torch.tensor(_x(3, 5))
    assert_close(compute(channel, "SwiGLU", a, b, alpha=0.5), a * (a / 2).sigmoid() * b)
    assert_close(compute(channel, "GeGLU", a, b, approximate="tanh"), F.gelu(a, approximate="tanh") * b)


def test_log_cum_sum_exp_is_stable(channel: stoker.Channel) -> None:
    special = np.array([[-np.inf, -np.inf, 1, 1, np.inf, np.inf, np.nan], [-500, -500, 0, 900, 2, np.nan, np.inf]])
    for x in (_x(3, 37), _x(2, 0), special.astype(np.float32)):
        with np.errstate(invalid="ignore"):
            assert_close(compute(channel, "LogCumSumExp", x, axis=-1), np.logaddexp.accumulate(x, -1))


@pytest.mark.parametrize("shape", [(1, 2), (5, 3), (0, 2), (3, 0)])
def test_grouped_matmul(channel: stoker.Channel, shape: tuple[int, int]) -> None:
    x, weights, bias, indices = _x(shape[0], 3), _x(4, 3, 6), _x(4, 6), RANDOM.integers(0, 4, shape)
    expected = np.einsum("mk,mskn->msn", x, weights[indices])
    assert_close(compute(channel, "GroupedMatMul", x, weights, indices, bias), expected + bias[indices])
    assert_close(compute(channel, "GroupedMatMul", x, weights.swapaxes(1, 2), indices, transB=1), expected)


@pytest.mark.parametrize(("radix", "size"), [(8, 1), (256, 1), (3, 5), (3, 39), (2, 62)])
@pytest.mark.parametrize("dtype", ["uint8", "uint32"])
def test_pack_and_unpack(channel: stoker.Channel, radix: int, size: int, dtype: str) -> None:
    codes, width = RANDOM.integers(0, radix, (83, 2), np.uint8), (radix**size - 1).bit_length()
    spelling = {"bits": width} if size == 1 else {"radix": radix, "group_size": size}
    words = compute(channel, "Pack", codes, axis=0, output_type=dtype, **spelling)
    assert (words.dtype, len(words)) == (dtype, np.ceil(np.ceil(83 / size) * width / (8 * words.itemsize)))
    expected = sum(int(code) * radix ** (at % size) << at // size * width for at, code in enumerate(codes[:, 1]))
    assert int.from_bytes(words[:, 1].tobytes(), "little") == expected
    np.testing.assert_array_equal(compute(channel, "Unpack", words, 83, axis=0, **spelling), codes, strict=True)


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64"])
def test_a_scattered_mean_of_integers_is_exact_and_rounds_down(channel: stoker.Channel, dtype: str) -> None:
    data, updates = (RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, count, dtype) for count in (20, 50))
    indices = RANDOM.integers(-20, 20, 50, np.int32)
    groups = [[int(data[at]), *updates[indices % 20 == at].tolist()] for at in range(20)]
    expected = [sum(group) // len(group) for group in groups]
    assert compute(channel, "ScatterElements", data, indices, updates, reduction="mean").tolist() == expected
    assert compute(channel, "ScatterND", data, indices[:, None], updates, reduction="mean").tolist() == expected


def test_new_attributes_and_ranks(channel: stoker.Channel) -> None:
    x, b, c = _x(2, 3, 4, 6), _x(4, 5), _x(5)
    assert_close(compute(channel, "Gemm", x, b, c, transA=1, beta=2.0), x.swapaxes(2, 3) @ b + 2 * c)
    assert_close(compute(channel, "Gemm", c, b, transA=1, transB=1), b @ c)
    assert_close(compute(channel, "SpaceToDepth", x, blocksize=2, mode="CRD"), F.pixel_unshuffle(torch.tensor(x), 2))
    standardized = compute(channel, "MeanVarianceNormalization", x, axes=[], epsilon=0.5)
    assert_close(standardized, (x - x.mean()) / (x.std() + 0.5))
    mean = compute(channel, "ScatterND", b, [[1], [-3]], [c, c], reduction="mean")
    assert_close(mean, [b[0], (b[1] + 2 * c) / 3, b[2], b[3]])


def test_hamming_windows_coefficients_follow_the_opset(channel: stoker.Channel) -> None:
    node = onnx.helper.make_node("HammingWindow", ["size"], ["y"])
    for opset, alpha in ((28, 25 / 46), (29, 0.54)):
        [window] = apply(channel, stoker.onnx.to_op(node, opset), 9)
        assert_close(window.numpy(), torch.hamming_window(9, True, alpha, 1 - alpha))


def test_a_node_transposes_for_any_number_but_zero() -> None:
    node = onnx.helper.make_node("Gemm", ["a", "b"], ["y"], transA=0, transB=-2)
    assert stoker.onnx.to_op(node, 29) == stoker.Op("Gemm", transB=True)


def test_dilated_causal_convolution(channel: stoker.Channel) -> None:
    x, weights, past = _x(2, 3, 4), _x(3, 1, 3), _x(2, 3, 6)
    y, state = apply(channel, stoker.Op("CausalConvWithState", dilation=3), x, weights, None, past, outputs=2)
    whole = torch.tensor(np.concatenate([past, x], 2))
    assert_close(y.numpy(), F.conv1d(whole, torch.tensor(weights), dilation=3, groups=3))
    assert_close(state.numpy(), whole[..., 4:])


def test_linear_attention_shares_keys_among_values_and_gives_every_state(channel: stoker.Channel) -> None:
    q, k, v = _x(2, 19, 2, 4), _x(2, 19, 2, 4), _x(2, 19, 6, 5)
    op = stoker.Op("LinearAttention", q_num_heads=2, kv_num_heads=2, v_num_heads=6, update_rule="linear")
    y, last, states = apply(channel, op, *(x.reshape(2, 19, -1) for x in (q, k, v)), outputs=3)
    expected = np.einsum("bthk,bthv->bthkv", k.repeat(3, 2), v).cumsum(1)
    assert_close(states.numpy(), expected)
    assert_close(last.numpy(), expected[:, -1])
    assert_close(y.numpy(), np.einsum("bthk,bthkv->bthv", q.repeat(3, 2), expected).reshape(2, 19, -1) / 2)


@pytest.mark.parametrize(
    ("type_name", "inputs", "attributes", "message"),
    [
        ("SwiGLU", [ROWS, ROWS[0]], {}, "B is float32[3], but must have shape [2, 3]"),
        ("GroupedMatMul", [ROWS, ROWS[None], [[0], [0]]], {}, "must be [M, K], [G, K, N] and [M, S]"),
        ("GroupedMatMul", [ROWS, ROWS[None], [[0], [-1]]], {"transB": 1}, "out of range"),
        ("Pack", [BYTES], {"bits": 3, "radix": 3}, "give either bits"),
        ("Pack", [BYTES], {"radix": 2, "group_size": 63}, "does not fit in int64"),
        ("Pack", [BYTES], {"bits": 3, "output_type": "int8"}, "must be uint8 or uint32"),
        ("Unpack", [BYTES, 9], {"bits": 3}, "9 codes take 4 words"),
        ("Unpack", [BYTES, 2**63 - 1], {"bits": 8}, "codes take"),
        ("ScatterND", [[True], [[0]], [True]], {"reduction": "mean"}, "data is bool"),
        ("CausalConvWithState", [ROWS[None], ROWS[:, None]], {"dilation": 0}, "dilation is 0"),
        ("LinearAttention", [ROWS[None]] * 3, {"q_num_heads": 3, "kv_num_heads": 1, "v_num_heads": 3}, "v_num_heads"),
        ("DequantizePacked", [BYTES], {}, "is not supported"),
    ],
)
def test_bad_input_is_refused(type_name: str, inputs: list[Any], attributes: dict[str, Any], message: str) -> None:
    with pytest.raises(stoker.Error, match=re.escape(message)), stoker.Channel("cpu") as channel:
        compute(channel, type_name, *inputs, **attributes)
