"""A function for each built-in operator. `make generate` writes this file from the table of operators.

Each takes ONNX's inputs, which may be tensors, numbers, lists or arrays, and its attributes by keyword. A number takes
the dtype of the tensors beside it. `outputs` asks for a tuple of that many outputs, to get the optional ones. A
variadic input takes its tensors one by one, or in lists.
"""

# fmt: off

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, overload

import numpy as np

from ._channel import Channel, Tensor
from ._native import invoke

_Operand: TypeAlias = "Tensor | float | Sequence[Any] | np.ndarray[Any, Any] | np.generic"

__all__ = [
    "abs", "acos", "acosh", "adagrad", "adam", "adamw", "add", "affine_grid", "and_", "argmax", "argmin", "asin",
    "asinh", "atan", "atanh", "attention", "average_pool", "batch_normalization", "bernoulli", "bit_cast", "bit_shift",
    "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "blackman_window", "cast", "cast_like",
    "causal_conv_with_state", "ceil", "celu", "center_crop_pad", "clip", "col2im", "compress", "concat",
    "constant_of_shape", "conv", "conv_integer", "conv_transpose", "cos", "cosh", "cumprod", "cumsum", "deform_conv",
    "depth_to_space", "dequantize_linear", "det", "dft", "div", "dropout", "dynamic_quantize_linear",
    "dynamic_quantize_matmul", "einsum", "elu", "equal", "erf", "exp", "expand", "expm1", "eye_like", "flatten",
    "floor", "gather", "gather_elements", "gather_nd", "geglu", "gelu", "gemm", "global_average_pool", "global_lp_pool",
    "global_max_pool", "greater", "greater_or_equal", "grid_sample", "group_normalization", "grouped_matmul", "gru",
    "hamming_window", "hann_window", "hard_sigmoid", "hard_swish", "hardmax", "identity", "instance_normalization",
    "is_inf", "is_nan", "layer_normalization", "leaky_relu", "less", "less_or_equal", "linear_attention", "log",
    "log1p", "log_cumsum_exp", "log_softmax", "lp_normalization", "lp_pool", "lrn", "lstm", "matmul", "matmul_integer",
    "max", "max_pool", "max_roi_pool", "max_unpool", "mean", "mean_variance_normalization", "mel_weight_matrix", "min",
    "mish", "mod", "momentum", "mul", "multinomial", "neg", "negative_log_likelihood_loss", "non_max_suppression",
    "non_zero", "not_", "one_hot", "or_", "p_relu", "pack", "pad", "pow", "qlinear_conv", "qlinear_matmul",
    "quantize_linear", "random_normal", "random_normal_like", "random_uniform", "random_uniform_like", "range",
    "reciprocal", "reduce_l1", "reduce_l2", "reduce_log_sum", "reduce_log_sum_exp", "reduce_max", "reduce_mean",
    "reduce_min", "reduce_prod", "reduce_sum", "reduce_sum_square", "relu", "reshape", "resize", "reverse_sequence",
    "rms_normalization", "rnn", "roi_align", "rotary_embedding", "round", "scatter", "scatter_elements", "scatter_nd",
    "selu", "shape", "shrink", "sigmoid", "sign", "sin", "sinh", "size", "slice", "softmax",
    "softmax_cross_entropy_loss", "softplus", "softsign", "space_to_depth", "split", "sqrt", "squeeze", "stft", "sub",
    "sum", "swiglu", "swish", "tan", "tanh", "tensor_scatter", "thresholded_relu", "tile", "top_k", "transpose",
    "trilu", "unique", "unpack", "unsqueeze", "upsample", "where", "xor_",
]


def _spread(inputs: tuple[_Operand, ...]) -> list[_Operand]:
    """The operands of a variadic input, where a list with a tensor in it stands for its items."""
    spread: list[_Operand] = []
    for each in inputs:
        if isinstance(each, (list, tuple)) and any(isinstance(item, Tensor) for item in each):
            spread += each
        else:
            spread.append(each)
    return spread


def abs(x: _Operand) -> Tensor:
    """`Abs`."""
    return invoke(None, "Abs", None, (x,), ())


def acos(input: _Operand) -> Tensor:
    """`Acos`."""
    return invoke(None, "Acos", None, (input,), ())


def acosh(input: _Operand) -> Tensor:
    """`Acosh`."""
    return invoke(None, "Acosh", None, (input,), ())


def adagrad(r: _Operand, t: _Operand, *inputs: _Operand, outputs: int, decay_factor: float = 0.0, epsilon: float = 1e-6,
        norm_coefficient: float = 0.0) -> tuple[Tensor, ...]:
    """`Adagrad`."""
    return invoke(None, "Adagrad", outputs, (r, t, *_spread(inputs)), ("decay_factor", decay_factor, "epsilon", epsilon,
        "norm_coefficient", norm_coefficient))


def adam(r: _Operand, t: _Operand, *inputs: _Operand, outputs: int, alpha: float = 0.9, beta: float = 0.999,
        epsilon: float = 1e-6, norm_coefficient: float = 0.0, norm_coefficient_post: float = 0.0) -> tuple[Tensor, ...]:
    """`Adam`."""
    return invoke(None, "Adam", outputs, (r, t, *_spread(inputs)), ("alpha", alpha, "beta", beta, "epsilon", epsilon,
        "norm_coefficient", norm_coefficient, "norm_coefficient_post", norm_coefficient_post))


def adamw(r: _Operand, t: _Operand, *inputs: _Operand, outputs: int, alpha: float = 0.9, beta: float = 0.999,
        epsilon: float = 1e-8, weight_decay: float = 0.01) -> tuple[Tensor, ...]:
    """`AdamW`."""
    return invoke(None, "AdamW", outputs, (r, t, *_spread(inputs)), ("alpha", alpha, "beta", beta, "epsilon", epsilon,
        "weight_decay", weight_decay))


def add(a: _Operand, b: _Operand) -> Tensor:
    """`Add`."""
    return invoke(None, "Add", None, (a, b), ())


def affine_grid(theta: _Operand, size: _Operand, *, align_corners: bool = False) -> Tensor:
    """`AffineGrid`."""
    return invoke(None, "AffineGrid", None, (theta, size), ("align_corners", align_corners))


def and_(a: _Operand, b: _Operand) -> Tensor:
    """`And`."""
    return invoke(None, "And", None, (a, b), ())


def argmax(data: _Operand, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> Tensor:
    """`ArgMax`."""
    return invoke(None, "ArgMax", None, (data,), ("axis", axis, "keepdims", keepdims,
        "select_last_index", select_last_index))


def argmin(data: _Operand, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> Tensor:
    """`ArgMin`."""
    return invoke(None, "ArgMin", None, (data,), ("axis", axis, "keepdims", keepdims,
        "select_last_index", select_last_index))


def asin(input: _Operand) -> Tensor:
    """`Asin`."""
    return invoke(None, "Asin", None, (input,), ())


def asinh(input: _Operand) -> Tensor:
    """`Asinh`."""
    return invoke(None, "Asinh", None, (input,), ())


def atan(input: _Operand) -> Tensor:
    """`Atan`."""
    return invoke(None, "Atan", None, (input,), ())


def atanh(input: _Operand) -> Tensor:
    """`Atanh`."""
    return invoke(None, "Atanh", None, (input,), ())


@overload
def attention(q: _Operand, k: _Operand, v: _Operand, attn_mask: _Operand | None = None,
        past_key: _Operand | None = None, past_value: _Operand | None = None, nonpad_kv_seqlen: _Operand | None = None,
        *, outputs: None = None, is_causal: bool = False, kv_num_heads: int | None = None,
        q_num_heads: int | None = None, qk_matmul_output_mode: int = 0, scale: float | None = None,
        softcap: float = 0.0, softmax_precision: Any | None = None) -> Tensor: ...
@overload
def attention(q: _Operand, k: _Operand, v: _Operand, attn_mask: _Operand | None = None,
        past_key: _Operand | None = None, past_value: _Operand | None = None, nonpad_kv_seqlen: _Operand | None = None,
        *, outputs: int, is_causal: bool = False, kv_num_heads: int | None = None, q_num_heads: int | None = None,
        qk_matmul_output_mode: int = 0, scale: float | None = None, softcap: float = 0.0,
        softmax_precision: Any | None = None) -> tuple[Tensor, ...]: ...
def attention(q: _Operand, k: _Operand, v: _Operand, attn_mask: _Operand | None = None,
        past_key: _Operand | None = None, past_value: _Operand | None = None, nonpad_kv_seqlen: _Operand | None = None,
        *, outputs: int | None = None, is_causal: bool = False, kv_num_heads: int | None = None,
        q_num_heads: int | None = None, qk_matmul_output_mode: int = 0, scale: float | None = None,
        softcap: float = 0.0, softmax_precision: Any | None = None) -> Tensor | tuple[Tensor, ...]:
    """`Attention`. Outputs: Y, [present_key], [present_value], [qk_matmul_output]."""
    return invoke(None, "Attention", outputs, (q, k, v, attn_mask, past_key, past_value, nonpad_kv_seqlen), (
        "is_causal", is_causal, "kv_num_heads", kv_num_heads, "q_num_heads", q_num_heads,
        "qk_matmul_output_mode", qk_matmul_output_mode, "scale", scale, "softcap", softcap,
        "softmax_precision", softmax_precision))


def average_pool(x: _Operand, *, auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = "NOTSET",
        ceil_mode: bool = False, count_include_pad: bool = False, dilations: Sequence[int] | None = None,
        kernel_shape: Sequence[int], pads: Sequence[int] | None = None, strides: Sequence[int] | None = None) -> Tensor:
    """`AveragePool`."""
    return invoke(None, "AveragePool", None, (x,), ("auto_pad", auto_pad, "ceil_mode", ceil_mode,
        "count_include_pad", count_include_pad, "dilations", dilations, "kernel_shape", kernel_shape, "pads", pads,
        "strides", strides))


@overload
def batch_normalization(x: _Operand, scale: _Operand, b: _Operand, input_mean: _Operand, input_var: _Operand, *,
        outputs: None = None, epsilon: float = 0.00001, momentum: float = 0.9, spatial: bool = True,
        training_mode: bool = False) -> Tensor: ...
@overload
def batch_normalization(x: _Operand, scale: _Operand, b: _Operand, input_mean: _Operand, input_var: _Operand, *,
        outputs: int, epsilon: float = 0.00001, momentum: float = 0.9, spatial: bool = True,
        training_mode: bool = False) -> tuple[Tensor, ...]: ...
def batch_normalization(x: _Operand, scale: _Operand, b: _Operand, input_mean: _Operand, input_var: _Operand, *,
        outputs: int | None = None, epsilon: float = 0.00001, momentum: float = 0.9, spatial: bool = True,
        training_mode: bool = False) -> Tensor | tuple[Tensor, ...]:
    """`BatchNormalization`. Outputs: Y, [running_mean], [running_var]."""
    return invoke(None, "BatchNormalization", outputs, (x, scale, b, input_mean, input_var), ("epsilon", epsilon,
        "momentum", momentum, "spatial", spatial, "training_mode", training_mode))


def bernoulli(input: _Operand, *, dtype: Any | None = None, seed: float | None = None) -> Tensor:
    """`Bernoulli`."""
    return invoke(None, "Bernoulli", None, (input,), ("dtype", dtype, "seed", seed))


def bit_cast(input: _Operand, *, to: Any) -> Tensor:
    """`BitCast`."""
    return invoke(None, "BitCast", None, (input,), ("to", to))


def bit_shift(x: _Operand, y: _Operand, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    """`BitShift`."""
    return invoke(None, "BitShift", None, (x, y), ("direction", direction))


def bitwise_and(a: _Operand, b: _Operand) -> Tensor:
    """`BitwiseAnd`."""
    return invoke(None, "BitwiseAnd", None, (a, b), ())


def bitwise_not(x: _Operand) -> Tensor:
    """`BitwiseNot`."""
    return invoke(None, "BitwiseNot", None, (x,), ())


def bitwise_or(a: _Operand, b: _Operand) -> Tensor:
    """`BitwiseOr`."""
    return invoke(None, "BitwiseOr", None, (a, b), ())


def bitwise_xor(a: _Operand, b: _Operand) -> Tensor:
    """`BitwiseXor`."""
    return invoke(None, "BitwiseXor", None, (a, b), ())


def blackman_window(channel: Channel, size: _Operand, *, output_datatype: Any = "float32",
        periodic: bool = True) -> Tensor:
    """`BlackmanWindow`."""
    return invoke(channel, "BlackmanWindow", None, (size,), ("output_datatype", output_datatype, "periodic", periodic))


def cast(input: _Operand, *, round_mode: Literal["up", "down", "nearest"] = "up", saturate: bool = True,
        scale: float | None = None, to: Any, zero_point: int | None = None) -> Tensor:
    """`Cast`."""
    return invoke(None, "Cast", None, (input,), ("round_mode", round_mode, "saturate", saturate, "scale", scale,
        "to", to, "zero_point", zero_point))


def cast_like(input: _Operand, target_type: _Operand, *, round_mode: Literal["up", "down", "nearest"] = "up",
        saturate: bool = True) -> Tensor:
    """`CastLike`."""
    return invoke(None, "CastLike", None, (input, target_type), ("round_mode", round_mode, "saturate", saturate))


def causal_conv_with_state(input: _Operand, weight: _Operand, bias: _Operand | None = None,
        past_state: _Operand | None = None, *, activation: Literal["none", "silu", "swish"] = "none",
        dilation: int = 1) -> tuple[Tensor, ...]:
    """`CausalConvWithState`. Outputs: output, present_state."""
    return invoke(None, "CausalConvWithState", 2, (input, weight, bias, past_state), ("activation", activation,
        "dilation", dilation))


def ceil(x: _Operand) -> Tensor:
    """`Ceil`."""
    return invoke(None, "Ceil", None, (x,), ())


def celu(x: _Operand, *, alpha: float = 1.0) -> Tensor:
    """`Celu`."""
    return invoke(None, "Celu", None, (x,), ("alpha", alpha))


def center_crop_pad(input_data: _Operand, shape: _Operand, *, axes: Sequence[int] | None = None) -> Tensor:
    """`CenterCropPad`."""
    return invoke(None, "CenterCropPad", None, (input_data, shape), ("axes", axes))


def clip(input: _Operand, min: _Operand | None = None, max: _Operand | None = None) -> Tensor:
    """`Clip`."""
    return invoke(None, "Clip", None, (input, min, max), ())


def col2im(input: _Operand, image_shape: _Operand, block_shape: _Operand, *, dilations: Sequence[int] | None = None,
        pads: Sequence[int] | None = None, strides: Sequence[int] | None = None) -> Tensor:
    """`Col2Im`."""
    return invoke(None, "Col2Im", None, (input, image_shape, block_shape), ("dilations", dilations, "pads", pads,
        "strides", strides))


def compress(input: _Operand, condition: _Operand, *, axis: int | None = None) -> Tensor:
    """`Compress`."""
    return invoke(None, "Compress", None, (input, condition), ("axis", axis))


def concat(*inputs: _Operand, axis: int) -> Tensor:
    """`Concat`."""
    return invoke(None, "Concat", None, (*_spread(inputs),), ("axis", axis))


def constant_of_shape(channel: Channel, input: _Operand, *, value: float | np.generic | None = None) -> Tensor:
    """`ConstantOfShape`."""
    return invoke(channel, "ConstantOfShape", None, (input,), ("value", value))


def conv(x: _Operand, w: _Operand, b: _Operand | None = None, *,
        auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = "NOTSET",
        dilations: Sequence[int] | None = None, group: int = 1, kernel_shape: Sequence[int] | None = None,
        pads: Sequence[int] | None = None, strides: Sequence[int] | None = None) -> Tensor:
    """`Conv`."""
    return invoke(None, "Conv", None, (x, w, b), ("auto_pad", auto_pad, "dilations", dilations, "group", group,
        "kernel_shape", kernel_shape, "pads", pads, "strides", strides))


def conv_integer(x: _Operand, w: _Operand, x_zero_point: _Operand | None = None, w_zero_point: _Operand | None = None,
        *, auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = "NOTSET",
        dilations: Sequence[int] | None = None, group: int = 1, kernel_shape: Sequence[int] | None = None,
        pads: Sequence[int] | None = None, strides: Sequence[int] | None = None) -> Tensor:
    """`ConvInteger`."""
    return invoke(None, "ConvInteger", None, (x, w, x_zero_point, w_zero_point), ("auto_pad", auto_pad,
        "dilations", dilations, "group", group, "kernel_shape", kernel_shape, "pads", pads, "strides", strides))


def conv_transpose(x: _Operand, w: _Operand, b: _Operand | None = None, *,
        auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = "NOTSET",
        dilations: Sequence[int] | None = None, group: int = 1, kernel_shape: Sequence[int] | None = None,
        output_padding: Sequence[int] | None = None, output_shape: Sequence[int] | None = None,
        pads: Sequence[int] | None = None, strides: Sequence[int] | None = None) -> Tensor:
    """`ConvTranspose`."""
    return invoke(None, "ConvTranspose", None, (x, w, b), ("auto_pad", auto_pad, "dilations", dilations, "group", group,
        "kernel_shape", kernel_shape, "output_padding", output_padding, "output_shape", output_shape, "pads", pads,
        "strides", strides))


def cos(input: _Operand) -> Tensor:
    """`Cos`."""
    return invoke(None, "Cos", None, (input,), ())


def cosh(input: _Operand) -> Tensor:
    """`Cosh`."""
    return invoke(None, "Cosh", None, (input,), ())


def cumprod(x: _Operand, axis: _Operand, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """`CumProd`."""
    return invoke(None, "CumProd", None, (x, axis), ("exclusive", exclusive, "reverse", reverse))


def cumsum(x: _Operand, axis: _Operand, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """`CumSum`."""
    return invoke(None, "CumSum", None, (x, axis), ("exclusive", exclusive, "reverse", reverse))


def deform_conv(x: _Operand, w: _Operand, offset: _Operand, b: _Operand | None = None, mask: _Operand | None = None, *,
        dilations: Sequence[int] | None = None, group: int = 1, kernel_shape: Sequence[int] | None = None,
        offset_group: int = 1, pads: Sequence[int] | None = None, strides: Sequence[int] | None = None) -> Tensor:
    """`DeformConv`."""
    return invoke(None, "DeformConv", None, (x, w, offset, b, mask), ("dilations", dilations, "group", group,
        "kernel_shape", kernel_shape, "offset_group", offset_group, "pads", pads, "strides", strides))


def depth_to_space(input: _Operand, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    """`DepthToSpace`."""
    return invoke(None, "DepthToSpace", None, (input,), ("blocksize", blocksize, "mode", mode))


def dequantize_linear(x: _Operand, x_scale: _Operand, x_zero_point: _Operand | None = None, *, axis: int = 1,
        block_size: int = 0, output_dtype: Any | None = None) -> Tensor:
    """`DequantizeLinear`."""
    return invoke(None, "DequantizeLinear", None, (x, x_scale, x_zero_point), ("axis", axis, "block_size", block_size,
        "output_dtype", output_dtype))


def det(x: _Operand) -> Tensor:
    """`Det`."""
    return invoke(None, "Det", None, (x,), ())


def dft(input: _Operand, dft_length: _Operand | None = None, axis: _Operand | None = None, *, inverse: bool = False,
        onesided: bool = False) -> Tensor:
    """`DFT`."""
    return invoke(None, "DFT", None, (input, dft_length, axis), ("inverse", inverse, "onesided", onesided))


def div(a: _Operand, b: _Operand) -> Tensor:
    """`Div`."""
    return invoke(None, "Div", None, (a, b), ())


@overload
def dropout(data: _Operand, ratio: _Operand | None = None, training_mode: _Operand | None = None, *,
        outputs: None = None, seed: int | None = None) -> Tensor: ...
@overload
def dropout(data: _Operand, ratio: _Operand | None = None, training_mode: _Operand | None = None, *, outputs: int,
        seed: int | None = None) -> tuple[Tensor, ...]: ...
def dropout(data: _Operand, ratio: _Operand | None = None, training_mode: _Operand | None = None, *,
        outputs: int | None = None, seed: int | None = None) -> Tensor | tuple[Tensor, ...]:
    """`Dropout`. Outputs: output, [mask]."""
    return invoke(None, "Dropout", outputs, (data, ratio, training_mode), ("seed", seed))


def dynamic_quantize_linear(x: _Operand) -> tuple[Tensor, ...]:
    """`DynamicQuantizeLinear`. Outputs: y, y_scale, y_zero_point."""
    return invoke(None, "DynamicQuantizeLinear", 3, (x,), ())


def dynamic_quantize_matmul(a: _Operand, b: _Operand, b_scale: _Operand, b_zero_point: _Operand | None = None,
        bias: _Operand | None = None) -> Tensor:
    """`DynamicQuantizeMatMul`."""
    return invoke(None, "DynamicQuantizeMatMul", None, (a, b, b_scale, b_zero_point, bias), ())


def einsum(*inputs: _Operand, equation: str) -> Tensor:
    """`Einsum`."""
    return invoke(None, "Einsum", None, (*_spread(inputs),), ("equation", equation))


def elu(x: _Operand, *, alpha: float = 1.0) -> Tensor:
    """`Elu`."""
    return invoke(None, "Elu", None, (x,), ("alpha", alpha))


def equal(a: _Operand, b: _Operand) -> Tensor:
    """`Equal`."""
    return invoke(None, "Equal", None, (a, b), ())


def erf(input: _Operand) -> Tensor:
    """`Erf`."""
    return invoke(None, "Erf", None, (input,), ())


def exp(input: _Operand) -> Tensor:
    """`Exp`."""
    return invoke(None, "Exp", None, (input,), ())


def expand(input: _Operand, shape: _Operand) -> Tensor:
    """`Expand`."""
    return invoke(None, "Expand", None, (input, shape), ())


def expm1(input: _Operand) -> Tensor:
    """`Expm1`."""
    return invoke(None, "Expm1", None, (input,), ())


def eye_like(input: _Operand, *, dtype: Any | None = None, k: int = 0) -> Tensor:
    """`EyeLike`."""
    return invoke(None, "EyeLike", None, (input,), ("dtype", dtype, "k", k))


def flatten(input: _Operand, *, axis: int = 1) -> Tensor:
    """`Flatten`."""
    return invoke(None, "Flatten", None, (input,), ("axis", axis))


def floor(x: _Operand) -> Tensor:
    """`Floor`."""
    return invoke(None, "Floor", None, (x,), ())


def gather(data: _Operand, indices: _Operand, *, axis: int = 0) -> Tensor:
    """`Gather`."""
    return invoke(None, "Gather", None, (data, indices), ("axis", axis))


def gather_elements(data: _Operand, indices: _Operand, *, axis: int = 0) -> Tensor:
    """`GatherElements`."""
    return invoke(None, "GatherElements", None, (data, indices), ("axis", axis))


def gather_nd(data: _Operand, indices: _Operand, *, batch_dims: int = 0) -> Tensor:
    """`GatherND`."""
    return invoke(None, "GatherND", None, (data, indices), ("batch_dims", batch_dims))


def geglu(a: _Operand, b: _Operand, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    """`GeGLU`."""
    return invoke(None, "GeGLU", None, (a, b), ("approximate", approximate))


def gelu(x: _Operand, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    """`Gelu`."""
    return invoke(None, "Gelu", None, (x,), ("approximate", approximate))


def gemm(a: _Operand, b: _Operand, c: _Operand | None = None, *, alpha: float = 1.0, beta: float = 1.0,
        trans_a: bool = False, trans_b: bool = False) -> Tensor:
    """`Gemm`."""
    return invoke(None, "Gemm", None, (a, b, c), ("alpha", alpha, "beta", beta, "transA", trans_a, "transB", trans_b))


def global_average_pool(x: _Operand) -> Tensor:
    """`GlobalAveragePool`."""
    return invoke(None, "GlobalAveragePool", None, (x,), ())


def global_lp_pool(x: _Operand, *, p: int = 2) -> Tensor:
    """`GlobalLpPool`."""
    return invoke(None, "GlobalLpPool", None, (x,), ("p", p))


def global_max_pool(x: _Operand) -> Tensor:
    """`GlobalMaxPool`."""
    return invoke(None, "GlobalMaxPool", None, (x,), ())


def greater(a: _Operand, b: _Operand) -> Tensor:
    """`Greater`."""
    return invoke(None, "Greater", None, (a, b), ())


def greater_or_equal(a: _Operand, b: _Operand) -> Tensor:
    """`GreaterOrEqual`."""
    return invoke(None, "GreaterOrEqual", None, (a, b), ())


def grid_sample(x: _Operand, grid: _Operand, *, align_corners: bool = False,
        mode: Literal["linear", "nearest", "cubic", "bilinear", "bicubic"] = "linear",
        padding_mode: Literal["zeros", "border", "reflection"] = "zeros") -> Tensor:
    """`GridSample`."""
    return invoke(None, "GridSample", None, (x, grid), ("align_corners", align_corners, "mode", mode,
        "padding_mode", padding_mode))


def group_normalization(x: _Operand, scale: _Operand, bias: _Operand, *, epsilon: float = 0.00001, num_groups: int,
        stash_type: Any = "float32") -> Tensor:
    """`GroupNormalization`."""
    return invoke(None, "GroupNormalization", None, (x, scale, bias), ("epsilon", epsilon, "num_groups", num_groups,
        "stash_type", stash_type))


def grouped_matmul(input: _Operand, weights: _Operand, group_indices: _Operand, bias: _Operand | None = None, *,
        trans_b: bool = False) -> Tensor:
    """`GroupedMatMul`."""
    return invoke(None, "GroupedMatMul", None, (input, weights, group_indices, bias), ("transB", trans_b))


@overload
def gru(x: _Operand, w: _Operand, r: _Operand, b: _Operand | None = None, sequence_lens: _Operand | None = None,
        initial_h: _Operand | None = None, *, outputs: None = None, activation_alpha: Sequence[float] | None = None,
        activation_beta: Sequence[float] | None = None, activations: Sequence[str] | None = None,
        clip: float | None = None, direction: Literal["forward", "reverse", "bidirectional"] = "forward",
        hidden_size: int | None = None, layout: bool = False, linear_before_reset: bool = False) -> Tensor: ...
@overload
def gru(x: _Operand, w: _Operand, r: _Operand, b: _Operand | None = None, sequence_lens: _Operand | None = None,
        initial_h: _Operand | None = None, *, outputs: int, activation_alpha: Sequence[float] | None = None,
        activation_beta: Sequence[float] | None = None, activations: Sequence[str] | None = None,
        clip: float | None = None, direction: Literal["forward", "reverse", "bidirectional"] = "forward",
        hidden_size: int | None = None, layout: bool = False,
        linear_before_reset: bool = False) -> tuple[Tensor, ...]: ...
def gru(x: _Operand, w: _Operand, r: _Operand, b: _Operand | None = None, sequence_lens: _Operand | None = None,
        initial_h: _Operand | None = None, *, outputs: int | None = None,
        activation_alpha: Sequence[float] | None = None, activation_beta: Sequence[float] | None = None,
        activations: Sequence[str] | None = None, clip: float | None = None,
        direction: Literal["forward", "reverse", "bidirectional"] = "forward", hidden_size: int | None = None,
        layout: bool = False, linear_before_reset: bool = False) -> Tensor | tuple[Tensor, ...]:
    """`GRU`. Outputs: Y, [Y_h]."""
    return invoke(None, "GRU", outputs, (x, w, r, b, sequence_lens, initial_h), ("activation_alpha", activation_alpha,
        "activation_beta", activation_beta, "activations", activations, "clip", clip, "direction", direction,
        "hidden_size", hidden_size, "layout", layout, "linear_before_reset", linear_before_reset))


def hamming_window(channel: Channel, size: _Operand, *, alpha: float = 0.54, beta: float = 0.46,
        output_datatype: Any = "float32", periodic: bool = True) -> Tensor:
    """`HammingWindow`."""
    return invoke(channel, "HammingWindow", None, (size,), ("alpha", alpha, "beta", beta,
        "output_datatype", output_datatype, "periodic", periodic))


def hann_window(channel: Channel, size: _Operand, *, output_datatype: Any = "float32", periodic: bool = True) -> Tensor:
    """`HannWindow`."""
    return invoke(channel, "HannWindow", None, (size,), ("output_datatype", output_datatype, "periodic", periodic))


def hard_sigmoid(x: _Operand, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    """`HardSigmoid`."""
    return invoke(None, "HardSigmoid", None, (x,), ("alpha", alpha, "beta", beta))


def hard_swish(x: _Operand) -> Tensor:
    """`HardSwish`."""
    return invoke(None, "HardSwish", None, (x,), ())


def hardmax(input: _Operand, *, axis: int = -1) -> Tensor:
    """`Hardmax`."""
    return invoke(None, "Hardmax", None, (input,), ("axis", axis))


def identity(input: _Operand) -> Tensor:
    """`Identity`."""
    return invoke(None, "Identity", None, (input,), ())


def instance_normalization(input: _Operand, scale: _Operand, b: _Operand, *, epsilon: float = 0.00001) -> Tensor:
    """`InstanceNormalization`."""
    return invoke(None, "InstanceNormalization", None, (input, scale, b), ("epsilon", epsilon))


def is_inf(x: _Operand, *, detect_negative: bool = True, detect_positive: bool = True) -> Tensor:
    """`IsInf`."""
    return invoke(None, "IsInf", None, (x,), ("detect_negative", detect_negative, "detect_positive", detect_positive))


def is_nan(x: _Operand) -> Tensor:
    """`IsNaN`."""
    return invoke(None, "IsNaN", None, (x,), ())


@overload
def layer_normalization(x: _Operand, scale: _Operand, b: _Operand | None = None, *, outputs: None = None,
        axis: int = -1, epsilon: float = 0.00001, stash_type: Any = "float32") -> Tensor: ...
@overload
def layer_normalization(x: _Operand, scale: _Operand, b: _Operand | None = None, *, outputs: int, axis: int = -1,
        epsilon: float = 0.00001, stash_type: Any = "float32") -> tuple[Tensor, ...]: ...
def layer_normalization(x: _Operand, scale: _Operand, b: _Operand | None = None, *, outputs: int | None = None,
        axis: int = -1, epsilon: float = 0.00001, stash_type: Any = "float32") -> Tensor | tuple[Tensor, ...]:
    """`LayerNormalization`. Outputs: Y, [Mean], [InvStdDev]."""
    return invoke(None, "LayerNormalization", outputs, (x, scale, b), ("axis", axis, "epsilon", epsilon,
        "stash_type", stash_type))


def leaky_relu(x: _Operand, *, alpha: float = 0.01) -> Tensor:
    """`LeakyRelu`."""
    return invoke(None, "LeakyRelu", None, (x,), ("alpha", alpha))


def less(a: _Operand, b: _Operand) -> Tensor:
    """`Less`."""
    return invoke(None, "Less", None, (a, b), ())


def less_or_equal(a: _Operand, b: _Operand) -> Tensor:
    """`LessOrEqual`."""
    return invoke(None, "LessOrEqual", None, (a, b), ())


def linear_attention(query: _Operand, key: _Operand, value: _Operand, past_state: _Operand | None = None,
        decay: _Operand | None = None, beta: _Operand | None = None, *, outputs: int = 2, chunk_size: int = 64,
        kv_num_heads: int, q_num_heads: int, scale: float = 0.0,
        update_rule: Literal["gated_delta", "linear", "gated", "delta"] = "gated_delta",
        v_num_heads: int = 0) -> tuple[Tensor, ...]:
    """`LinearAttention`. Outputs: output, present_state, [states]."""
    return invoke(None, "LinearAttention", outputs, (query, key, value, past_state, decay, beta), (
        "chunk_size", chunk_size, "kv_num_heads", kv_num_heads, "q_num_heads", q_num_heads, "scale", scale,
        "update_rule", update_rule, "v_num_heads", v_num_heads))


def log(input: _Operand) -> Tensor:
    """`Log`."""
    return invoke(None, "Log", None, (input,), ())


def log1p(input: _Operand) -> Tensor:
    """`Log1p`."""
    return invoke(None, "Log1p", None, (input,), ())


def log_cumsum_exp(x: _Operand, *, axis: int = 0) -> Tensor:
    """`LogCumSumExp`."""
    return invoke(None, "LogCumSumExp", None, (x,), ("axis", axis))


def log_softmax(input: _Operand, *, axis: int = -1) -> Tensor:
    """`LogSoftmax`."""
    return invoke(None, "LogSoftmax", None, (input,), ("axis", axis))


def lp_normalization(input: _Operand, *, axis: int = -1, p: int = 2) -> Tensor:
    """`LpNormalization`."""
    return invoke(None, "LpNormalization", None, (input,), ("axis", axis, "p", p))


def lp_pool(x: _Operand, *, auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = "NOTSET",
        ceil_mode: bool = False, dilations: Sequence[int] | None = None, kernel_shape: Sequence[int], p: int = 2,
        pads: Sequence[int] | None = None, strides: Sequence[int] | None = None) -> Tensor:
    """`LpPool`."""
    return invoke(None, "LpPool", None, (x,), ("auto_pad", auto_pad, "ceil_mode", ceil_mode, "dilations", dilations,
        "kernel_shape", kernel_shape, "p", p, "pads", pads, "strides", strides))


def lrn(x: _Operand, *, alpha: float = 0.0001, beta: float = 0.75, bias: float = 1.0, size: int) -> Tensor:
    """`LRN`."""
    return invoke(None, "LRN", None, (x,), ("alpha", alpha, "beta", beta, "bias", bias, "size", size))


@overload
def lstm(x: _Operand, w: _Operand, r: _Operand, b: _Operand | None = None, sequence_lens: _Operand | None = None,
        initial_h: _Operand | None = None, initial_c: _Operand | None = None, p: _Operand | None = None, *,
        outputs: None = None, activation_alpha: Sequence[float] | None = None,
        activation_beta: Sequence[float] | None = None, activations: Sequence[str] | None = None,
        clip: float | None = None, direction: Literal["forward", "reverse", "bidirectional"] = "forward",
        hidden_size: int | None = None, input_forget: bool = False, layout: bool = False) -> Tensor: ...
@overload
def lstm(x: _Operand, w: _Operand, r: _Operand, b: _Operand | None = None, sequence_lens: _Operand | None = None,
        initial_h: _Operand | None = None, initial_c: _Operand | None = None, p: _Operand | None = None, *,
        outputs: int, activation_alpha: Sequence[float] | None = None, activation_beta: Sequence[float] | None = None,
        activations: Sequence[str] | None = None, clip: float | None = None,
        direction: Literal["forward", "reverse", "bidirectional"] = "forward", hidden_size: int | None = None,
        input_forget: bool = False, layout: bool = False) -> tuple[Tensor, ...]: ...
def lstm(x: _Operand, w: _Operand, r: _Operand, b: _Operand | None = None, sequence_lens: _Operand | None = None,
        initial_h: _Operand | None = None, initial_c: _Operand | None = None, p: _Operand | None = None, *,
        outputs: int | None = None, activation_alpha: Sequence[float] | None = None,
        activation_beta: Sequence[float] | None = None, activations: Sequence[str] | None = None,
        clip: float | None = None, direction: Literal["forward", "reverse", "bidirectional"] = "forward",
        hidden_size: int | None = None, input_forget: bool = False,
        layout: bool = False) -> Tensor | tuple[Tensor, ...]:
    """`LSTM`. Outputs: Y, [Y_h], [Y_c]."""
    return invoke(None, "LSTM", outputs, (x, w, r, b, sequence_lens, initial_h, initial_c, p), (
        "activation_alpha", activation_alpha, "activation_beta", activation_beta, "activations", activations,
        "clip", clip, "direction", direction, "hidden_size", hidden_size, "input_forget", input_forget,
        "layout", layout))


def matmul(a: _Operand, b: _Operand) -> Tensor:
    """`MatMul`."""
    return invoke(None, "MatMul", None, (a, b), ())


def matmul_integer(a: _Operand, b: _Operand, a_zero_point: _Operand | None = None,
        b_zero_point: _Operand | None = None) -> Tensor:
    """`MatMulInteger`."""
    return invoke(None, "MatMulInteger", None, (a, b, a_zero_point, b_zero_point), ())


def max(*data: _Operand) -> Tensor:
    """`Max`."""
    return invoke(None, "Max", None, (*_spread(data),), ())


@overload
def max_pool(x: _Operand, *, outputs: None = None,
        auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = "NOTSET", ceil_mode: bool = False,
        dilations: Sequence[int] | None = None, kernel_shape: Sequence[int], pads: Sequence[int] | None = None,
        storage_order: bool = False, strides: Sequence[int] | None = None) -> Tensor: ...
@overload
def max_pool(x: _Operand, *, outputs: int, auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = "NOTSET",
        ceil_mode: bool = False, dilations: Sequence[int] | None = None, kernel_shape: Sequence[int],
        pads: Sequence[int] | None = None, storage_order: bool = False,
        strides: Sequence[int] | None = None) -> tuple[Tensor, ...]: ...
def max_pool(x: _Operand, *, outputs: int | None = None,
        auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = "NOTSET", ceil_mode: bool = False,
        dilations: Sequence[int] | None = None, kernel_shape: Sequence[int], pads: Sequence[int] | None = None,
        storage_order: bool = False, strides: Sequence[int] | None = None) -> Tensor | tuple[Tensor, ...]:
    """`MaxPool`. Outputs: Y, [Indices]."""
    return invoke(None, "MaxPool", outputs, (x,), ("auto_pad", auto_pad, "ceil_mode", ceil_mode, "dilations", dilations,
        "kernel_shape", kernel_shape, "pads", pads, "storage_order", storage_order, "strides", strides))


def max_roi_pool(x: _Operand, rois: _Operand, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0) -> Tensor:
    """`MaxRoiPool`."""
    return invoke(None, "MaxRoiPool", None, (x, rois), ("pooled_shape", pooled_shape, "spatial_scale", spatial_scale))


def max_unpool(x: _Operand, i: _Operand, output_shape: _Operand | None = None, *, kernel_shape: Sequence[int],
        pads: Sequence[int] | None = None, strides: Sequence[int] | None = None) -> Tensor:
    """`MaxUnpool`."""
    return invoke(None, "MaxUnpool", None, (x, i, output_shape), ("kernel_shape", kernel_shape, "pads", pads,
        "strides", strides))


def mean(*data: _Operand) -> Tensor:
    """`Mean`."""
    return invoke(None, "Mean", None, (*_spread(data),), ())


def mean_variance_normalization(x: _Operand, *, axes: Sequence[int] | None = None, epsilon: float = 1e-9) -> Tensor:
    """`MeanVarianceNormalization`."""
    return invoke(None, "MeanVarianceNormalization", None, (x,), ("axes", axes, "epsilon", epsilon))


def mel_weight_matrix(channel: Channel, num_mel_bins: _Operand, dft_length: _Operand, sample_rate: _Operand,
        lower_edge_hertz: _Operand, upper_edge_hertz: _Operand, *, output_datatype: Any = "float32") -> Tensor:
    """`MelWeightMatrix`."""
    return invoke(channel, "MelWeightMatrix", None, (num_mel_bins, dft_length, sample_rate, lower_edge_hertz,
        upper_edge_hertz), ("output_datatype", output_datatype))


def min(*data: _Operand) -> Tensor:
    """`Min`."""
    return invoke(None, "Min", None, (*_spread(data),), ())


def mish(x: _Operand) -> Tensor:
    """`Mish`."""
    return invoke(None, "Mish", None, (x,), ())


def mod(a: _Operand, b: _Operand, *, fmod: bool = False) -> Tensor:
    """`Mod`."""
    return invoke(None, "Mod", None, (a, b), ("fmod", fmod))


def momentum(r: _Operand, t: _Operand, *inputs: _Operand, outputs: int, alpha: float, beta: float = 1.0,
        mode: Literal["standard", "nesterov"] = "standard", norm_coefficient: float = 0.0) -> tuple[Tensor, ...]:
    """`Momentum`."""
    return invoke(None, "Momentum", outputs, (r, t, *_spread(inputs)), ("alpha", alpha, "beta", beta, "mode", mode,
        "norm_coefficient", norm_coefficient))


def mul(a: _Operand, b: _Operand) -> Tensor:
    """`Mul`."""
    return invoke(None, "Mul", None, (a, b), ())


def multinomial(input: _Operand, *, dtype: Any = "int32", sample_size: int = 1, seed: float | None = None) -> Tensor:
    """`Multinomial`."""
    return invoke(None, "Multinomial", None, (input,), ("dtype", dtype, "sample_size", sample_size, "seed", seed))


def neg(x: _Operand) -> Tensor:
    """`Neg`."""
    return invoke(None, "Neg", None, (x,), ())


def negative_log_likelihood_loss(input: _Operand, target: _Operand, weight: _Operand | None = None, *,
        ignore_index: int | None = None, reduction: Literal["mean", "sum", "none"] = "mean") -> Tensor:
    """`NegativeLogLikelihoodLoss`."""
    return invoke(None, "NegativeLogLikelihoodLoss", None, (input, target, weight), ("ignore_index", ignore_index,
        "reduction", reduction))


def non_max_suppression(boxes: _Operand, scores: _Operand, max_output_boxes_per_class: _Operand | None = None,
        iou_threshold: _Operand | None = None, score_threshold: _Operand | None = None, *,
        center_point_box: bool = False) -> Tensor:
    """`NonMaxSuppression`."""
    return invoke(None, "NonMaxSuppression", None, (boxes, scores, max_output_boxes_per_class, iou_threshold,
        score_threshold), ("center_point_box", center_point_box))


def non_zero(x: _Operand) -> Tensor:
    """`NonZero`."""
    return invoke(None, "NonZero", None, (x,), ())


def not_(x: _Operand) -> Tensor:
    """`Not`."""
    return invoke(None, "Not", None, (x,), ())


def one_hot(indices: _Operand, depth: _Operand, values: _Operand, *, axis: int = -1) -> Tensor:
    """`OneHot`."""
    return invoke(None, "OneHot", None, (indices, depth, values), ("axis", axis))


def or_(a: _Operand, b: _Operand) -> Tensor:
    """`Or`."""
    return invoke(None, "Or", None, (a, b), ())


def p_relu(x: _Operand, slope: _Operand) -> Tensor:
    """`PRelu`."""
    return invoke(None, "PRelu", None, (x, slope), ())


def pack(x: _Operand, *, axis: int = -1, bits: int | None = None, group_size: int | None = None,
        output_type: Any = "uint8", radix: int | None = None) -> Tensor:
    """`Pack`."""
    return invoke(None, "Pack", None, (x,), ("axis", axis, "bits", bits, "group_size", group_size,
        "output_type", output_type, "radix", radix))


def pad(data: _Operand, pads: _Operand | None = None, constant_value: _Operand | None = None,
        axes: _Operand | None = None, *, mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
        value: float | None = None) -> Tensor:
    """`Pad`."""
    return invoke(None, "Pad", None, (data, pads, constant_value, axes), ("mode", mode, "value", value))


def pow(x: _Operand, y: _Operand) -> Tensor:
    """`Pow`."""
    return invoke(None, "Pow", None, (x, y), ())


def qlinear_conv(x: _Operand, x_scale: _Operand, x_zero_point: _Operand, w: _Operand, w_scale: _Operand,
        w_zero_point: _Operand, y_scale: _Operand, y_zero_point: _Operand, b: _Operand | None = None, *,
        auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = "NOTSET",
        dilations: Sequence[int] | None = None, group: int = 1, kernel_shape: Sequence[int] | None = None,
        pads: Sequence[int] | None = None, strides: Sequence[int] | None = None) -> Tensor:
    """`QLinearConv`."""
    return invoke(None, "QLinearConv", None, (x, x_scale, x_zero_point, w, w_scale, w_zero_point, y_scale, y_zero_point,
        b), ("auto_pad", auto_pad, "dilations", dilations, "group", group, "kernel_shape", kernel_shape, "pads", pads,
        "strides", strides))


def qlinear_matmul(a: _Operand, a_scale: _Operand, a_zero_point: _Operand, b: _Operand, b_scale: _Operand,
        b_zero_point: _Operand, y_scale: _Operand, y_zero_point: _Operand) -> Tensor:
    """`QLinearMatMul`."""
    return invoke(None, "QLinearMatMul", None, (a, a_scale, a_zero_point, b, b_scale, b_zero_point, y_scale,
        y_zero_point), ())


def quantize_linear(x: _Operand, y_scale: _Operand, y_zero_point: _Operand | None = None, *, axis: int = 1,
        block_size: int = 0, output_dtype: Any | None = None, precision: Any | None = None,
        saturate: bool = True) -> Tensor:
    """`QuantizeLinear`."""
    return invoke(None, "QuantizeLinear", None, (x, y_scale, y_zero_point), ("axis", axis, "block_size", block_size,
        "output_dtype", output_dtype, "precision", precision, "saturate", saturate))


def random_normal(channel: Channel, *, dtype: Any = "float32", mean: float = 0.0, scale: float = 1.0,
        seed: float | None = None, shape: Sequence[int]) -> Tensor:
    """`RandomNormal`."""
    return invoke(channel, "RandomNormal", None, (), ("dtype", dtype, "mean", mean, "scale", scale, "seed", seed,
        "shape", shape))


def random_normal_like(input: _Operand, *, dtype: Any | None = None, mean: float = 0.0, scale: float = 1.0,
        seed: float | None = None) -> Tensor:
    """`RandomNormalLike`."""
    return invoke(None, "RandomNormalLike", None, (input,), ("dtype", dtype, "mean", mean, "scale", scale,
        "seed", seed))


def random_uniform(channel: Channel, *, dtype: Any = "float32", high: float = 1.0, low: float = 0.0,
        seed: float | None = None, shape: Sequence[int]) -> Tensor:
    """`RandomUniform`."""
    return invoke(channel, "RandomUniform", None, (), ("dtype", dtype, "high", high, "low", low, "seed", seed,
        "shape", shape))


def random_uniform_like(input: _Operand, *, dtype: Any | None = None, high: float = 1.0, low: float = 0.0,
        seed: float | None = None) -> Tensor:
    """`RandomUniformLike`."""
    return invoke(None, "RandomUniformLike", None, (input,), ("dtype", dtype, "high", high, "low", low, "seed", seed))


def range(channel: Channel, start: _Operand, limit: _Operand, delta: _Operand, *,
        stash_type: Any = "float32") -> Tensor:
    """`Range`."""
    return invoke(channel, "Range", None, (start, limit, delta), ("stash_type", stash_type))


def reciprocal(x: _Operand) -> Tensor:
    """`Reciprocal`."""
    return invoke(None, "Reciprocal", None, (x,), ())


def reduce_l1(data: _Operand, axes: _Operand | None = None, *, keepdims: bool = True,
        noop_with_empty_axes: bool = False) -> Tensor:
    """`ReduceL1`."""
    return invoke(None, "ReduceL1", None, (data, axes), ("keepdims", keepdims,
        "noop_with_empty_axes", noop_with_empty_axes))


def reduce_l2(data: _Operand, axes: _Operand | None = None, *, keepdims: bool = True,
        noop_with_empty_axes: bool = False) -> Tensor:
    """`ReduceL2`."""
    return invoke(None, "ReduceL2", None, (data, axes), ("keepdims", keepdims,
        "noop_with_empty_axes", noop_with_empty_axes))


def reduce_log_sum(data: _Operand, axes: _Operand | None = None, *, keepdims: bool = True,
        noop_with_empty_axes: bool = False) -> Tensor:
    """`ReduceLogSum`."""
    return invoke(None, "ReduceLogSum", None, (data, axes), ("keepdims", keepdims,
        "noop_with_empty_axes", noop_with_empty_axes))


def reduce_log_sum_exp(data: _Operand, axes: _Operand | None = None, *, keepdims: bool = True,
        noop_with_empty_axes: bool = False) -> Tensor:
    """`ReduceLogSumExp`."""
    return invoke(None, "ReduceLogSumExp", None, (data, axes), ("keepdims", keepdims,
        "noop_with_empty_axes", noop_with_empty_axes))


def reduce_max(data: _Operand, axes: _Operand | None = None, *, keepdims: bool = True,
        noop_with_empty_axes: bool = False) -> Tensor:
    """`ReduceMax`."""
    return invoke(None, "ReduceMax", None, (data, axes), ("keepdims", keepdims,
        "noop_with_empty_axes", noop_with_empty_axes))


def reduce_mean(data: _Operand, axes: _Operand | None = None, *, keepdims: bool = True,
        noop_with_empty_axes: bool = False) -> Tensor:
    """`ReduceMean`."""
    return invoke(None, "ReduceMean", None, (data, axes), ("keepdims", keepdims,
        "noop_with_empty_axes", noop_with_empty_axes))


def reduce_min(data: _Operand, axes: _Operand | None = None, *, keepdims: bool = True,
        noop_with_empty_axes: bool = False) -> Tensor:
    """`ReduceMin`."""
    return invoke(None, "ReduceMin", None, (data, axes), ("keepdims", keepdims,
        "noop_with_empty_axes", noop_with_empty_axes))


def reduce_prod(data: _Operand, axes: _Operand | None = None, *, keepdims: bool = True,
        noop_with_empty_axes: bool = False) -> Tensor:
    """`ReduceProd`."""
    return invoke(None, "ReduceProd", None, (data, axes), ("keepdims", keepdims,
        "noop_with_empty_axes", noop_with_empty_axes))


def reduce_sum(data: _Operand, axes: _Operand | None = None, *, keepdims: bool = True,
        noop_with_empty_axes: bool = False) -> Tensor:
    """`ReduceSum`."""
    return invoke(None, "ReduceSum", None, (data, axes), ("keepdims", keepdims,
        "noop_with_empty_axes", noop_with_empty_axes))


def reduce_sum_square(data: _Operand, axes: _Operand | None = None, *, keepdims: bool = True,
        noop_with_empty_axes: bool = False) -> Tensor:
    """`ReduceSumSquare`."""
    return invoke(None, "ReduceSumSquare", None, (data, axes), ("keepdims", keepdims,
        "noop_with_empty_axes", noop_with_empty_axes))


def relu(x: _Operand) -> Tensor:
    """`Relu`."""
    return invoke(None, "Relu", None, (x,), ())


def reshape(data: _Operand, shape: _Operand | None = None, *, allowzero: bool = False) -> Tensor:
    """`Reshape`."""
    return invoke(None, "Reshape", None, (data, shape), ("allowzero", allowzero))


def resize(x: _Operand, roi: _Operand | None = None, scales: _Operand | None = None, sizes: _Operand | None = None, *,
        antialias: bool = False, axes: Sequence[int] | None = None, coordinate_transformation_mode: str = "half_pixel",
        cubic_coeff_a: float = -0.75, exclude_outside: bool = False, extrapolation_value: float = 0.0,
        keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
        mode: Literal["nearest", "linear", "cubic"] = "nearest", nearest_mode: str = "round_prefer_floor") -> Tensor:
    """`Resize`."""
    return invoke(None, "Resize", None, (x, roi, scales, sizes), ("antialias", antialias, "axes", axes,
        "coordinate_transformation_mode", coordinate_transformation_mode, "cubic_coeff_a", cubic_coeff_a,
        "exclude_outside", exclude_outside, "extrapolation_value", extrapolation_value,
        "keep_aspect_ratio_policy", keep_aspect_ratio_policy, "mode", mode, "nearest_mode", nearest_mode))


def reverse_sequence(input: _Operand, sequence_lens: _Operand, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    """`ReverseSequence`."""
    return invoke(None, "ReverseSequence", None, (input, sequence_lens), ("batch_axis", batch_axis,
        "time_axis", time_axis))


def rms_normalization(x: _Operand, scale: _Operand, *, axis: int = -1, epsilon: float = 0.00001,
        stash_type: Any = "float32") -> Tensor:
    """`RMSNormalization`."""
    return invoke(None, "RMSNormalization", None, (x, scale), ("axis", axis, "epsilon", epsilon,
        "stash_type", stash_type))


@overload
def rnn(x: _Operand, w: _Operand, r: _Operand, b: _Operand | None = None, sequence_lens: _Operand | None = None,
        initial_h: _Operand | None = None, *, outputs: None = None, activation_alpha: Sequence[float] | None = None,
        activation_beta: Sequence[float] | None = None, activations: Sequence[str] | None = None,
        clip: float | None = None, direction: Literal["forward", "reverse", "bidirectional"] = "forward",
        hidden_size: int | None = None, layout: bool = False) -> Tensor: ...
@overload
def rnn(x: _Operand, w: _Operand, r: _Operand, b: _Operand | None = None, sequence_lens: _Operand | None = None,
        initial_h: _Operand | None = None, *, outputs: int, activation_alpha: Sequence[float] | None = None,
        activation_beta: Sequence[float] | None = None, activations: Sequence[str] | None = None,
        clip: float | None = None, direction: Literal["forward", "reverse", "bidirectional"] = "forward",
        hidden_size: int | None = None, layout: bool = False) -> tuple[Tensor, ...]: ...
def rnn(x: _Operand, w: _Operand, r: _Operand, b: _Operand | None = None, sequence_lens: _Operand | None = None,
        initial_h: _Operand | None = None, *, outputs: int | None = None,
        activation_alpha: Sequence[float] | None = None, activation_beta: Sequence[float] | None = None,
        activations: Sequence[str] | None = None, clip: float | None = None,
        direction: Literal["forward", "reverse", "bidirectional"] = "forward", hidden_size: int | None = None,
        layout: bool = False) -> Tensor | tuple[Tensor, ...]:
    """`RNN`. Outputs: Y, [Y_h]."""
    return invoke(None, "RNN", outputs, (x, w, r, b, sequence_lens, initial_h), ("activation_alpha", activation_alpha,
        "activation_beta", activation_beta, "activations", activations, "clip", clip, "direction", direction,
        "hidden_size", hidden_size, "layout", layout))


def roi_align(x: _Operand, rois: _Operand, batch_indices: _Operand, *,
        coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
        mode: Literal["avg", "max"] = "avg", output_height: int = 1, output_width: int = 1, sampling_ratio: int = 0,
        spatial_scale: float = 1.0) -> Tensor:
    """`RoiAlign`."""
    return invoke(None, "RoiAlign", None, (x, rois, batch_indices), (
        "coordinate_transformation_mode", coordinate_transformation_mode, "mode", mode, "output_height", output_height,
        "output_width", output_width, "sampling_ratio", sampling_ratio, "spatial_scale", spatial_scale))


def rotary_embedding(x: _Operand, cos_cache: _Operand, sin_cache: _Operand, position_ids: _Operand | None = None, *,
        interleaved: bool = False, num_heads: int | None = None, rotary_embedding_dim: int = 0) -> Tensor:
    """`RotaryEmbedding`."""
    return invoke(None, "RotaryEmbedding", None, (x, cos_cache, sin_cache, position_ids), ("interleaved", interleaved,
        "num_heads", num_heads, "rotary_embedding_dim", rotary_embedding_dim))


def round(x: _Operand) -> Tensor:
    """`Round`."""
    return invoke(None, "Round", None, (x,), ())


def scatter(data: _Operand, indices: _Operand, updates: _Operand, *, axis: int = 0) -> Tensor:
    """`Scatter`."""
    return invoke(None, "Scatter", None, (data, indices, updates), ("axis", axis))


def scatter_elements(data: _Operand, indices: _Operand, updates: _Operand, *, axis: int = 0,
        reduction: Literal["none", "add", "mul", "max", "min", "mean"] = "none") -> Tensor:
    """`ScatterElements`."""
    return invoke(None, "ScatterElements", None, (data, indices, updates), ("axis", axis, "reduction", reduction))


def scatter_nd(data: _Operand, indices: _Operand, updates: _Operand, *,
        reduction: Literal["none", "add", "mul", "max", "min", "mean"] = "none") -> Tensor:
    """`ScatterND`."""
    return invoke(None, "ScatterND", None, (data, indices, updates), ("reduction", reduction))


def selu(x: _Operand, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Tensor:
    """`Selu`."""
    return invoke(None, "Selu", None, (x,), ("alpha", alpha, "gamma", gamma))


def shape(data: _Operand, *, end: int | None = None, start: int = 0) -> Tensor:
    """`Shape`."""
    return invoke(None, "Shape", None, (data,), ("end", end, "start", start))


def shrink(input: _Operand, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    """`Shrink`."""
    return invoke(None, "Shrink", None, (input,), ("bias", bias, "lambd", lambd))


def sigmoid(x: _Operand) -> Tensor:
    """`Sigmoid`."""
    return invoke(None, "Sigmoid", None, (x,), ())


def sign(input: _Operand) -> Tensor:
    """`Sign`."""
    return invoke(None, "Sign", None, (input,), ())


def sin(input: _Operand) -> Tensor:
    """`Sin`."""
    return invoke(None, "Sin", None, (input,), ())


def sinh(input: _Operand) -> Tensor:
    """`Sinh`."""
    return invoke(None, "Sinh", None, (input,), ())


def size(data: _Operand) -> Tensor:
    """`Size`."""
    return invoke(None, "Size", None, (data,), ())


def slice(data: _Operand, starts: _Operand | None = None, ends: _Operand | None = None, axes: _Operand | None = None,
        steps: _Operand | None = None) -> Tensor:
    """`Slice`."""
    return invoke(None, "Slice", None, (data, starts, ends, axes, steps), ())


def softmax(input: _Operand, *, axis: int = -1) -> Tensor:
    """`Softmax`."""
    return invoke(None, "Softmax", None, (input,), ("axis", axis))


@overload
def softmax_cross_entropy_loss(scores: _Operand, labels: _Operand, weights: _Operand | None = None, *,
        outputs: None = None, ignore_index: int | None = None,
        reduction: Literal["mean", "sum", "none"] = "mean") -> Tensor: ...
@overload
def softmax_cross_entropy_loss(scores: _Operand, labels: _Operand, weights: _Operand | None = None, *, outputs: int,
        ignore_index: int | None = None, reduction: Literal["mean", "sum", "none"] = "mean") -> tuple[Tensor, ...]: ...
def softmax_cross_entropy_loss(scores: _Operand, labels: _Operand, weights: _Operand | None = None, *,
        outputs: int | None = None, ignore_index: int | None = None,
        reduction: Literal["mean", "sum", "none"] = "mean") -> Tensor | tuple[Tensor, ...]:
    """`SoftmaxCrossEntropyLoss`. Outputs: output, [log_prob]."""
    return invoke(None, "SoftmaxCrossEntropyLoss", outputs, (scores, labels, weights), ("ignore_index", ignore_index,
        "reduction", reduction))


def softplus(x: _Operand) -> Tensor:
    """`Softplus`."""
    return invoke(None, "Softplus", None, (x,), ())


def softsign(input: _Operand) -> Tensor:
    """`Softsign`."""
    return invoke(None, "Softsign", None, (input,), ())


def space_to_depth(input: _Operand, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    """`SpaceToDepth`."""
    return invoke(None, "SpaceToDepth", None, (input,), ("blocksize", blocksize, "mode", mode))


def split(input: _Operand, split: _Operand | None = None, *, outputs: int, axis: int = 0,
        num_outputs: int | None = None) -> tuple[Tensor, ...]:
    """`Split`."""
    return invoke(None, "Split", outputs, (input, split), ("axis", axis, "num_outputs", num_outputs))


def sqrt(x: _Operand) -> Tensor:
    """`Sqrt`."""
    return invoke(None, "Sqrt", None, (x,), ())


def squeeze(data: _Operand, axes: _Operand | None = None) -> Tensor:
    """`Squeeze`."""
    return invoke(None, "Squeeze", None, (data, axes), ())


def stft(signal: _Operand, frame_step: _Operand, window: _Operand | None = None, frame_length: _Operand | None = None,
        *, onesided: bool = True) -> Tensor:
    """`STFT`."""
    return invoke(None, "STFT", None, (signal, frame_step, window, frame_length), ("onesided", onesided))


def sub(a: _Operand, b: _Operand) -> Tensor:
    """`Sub`."""
    return invoke(None, "Sub", None, (a, b), ())


def sum(*data: _Operand) -> Tensor:
    """`Sum`."""
    return invoke(None, "Sum", None, (*_spread(data),), ())


def swiglu(a: _Operand, b: _Operand, *, alpha: float = 1.0) -> Tensor:
    """`SwiGLU`."""
    return invoke(None, "SwiGLU", None, (a, b), ("alpha", alpha))


def swish(x: _Operand, *, alpha: float = 1.0) -> Tensor:
    """`Swish`."""
    return invoke(None, "Swish", None, (x,), ("alpha", alpha))


def tan(input: _Operand) -> Tensor:
    """`Tan`."""
    return invoke(None, "Tan", None, (input,), ())


def tanh(input: _Operand) -> Tensor:
    """`Tanh`."""
    return invoke(None, "Tanh", None, (input,), ())


def tensor_scatter(past_cache: _Operand, update: _Operand, write_indices: _Operand | None = None, *, axis: int = -2,
        mode: Literal["linear", "circular"] = "linear") -> Tensor:
    """`TensorScatter`."""
    return invoke(None, "TensorScatter", None, (past_cache, update, write_indices), ("axis", axis, "mode", mode))


def thresholded_relu(x: _Operand, *, alpha: float = 1.0) -> Tensor:
    """`ThresholdedRelu`."""
    return invoke(None, "ThresholdedRelu", None, (x,), ("alpha", alpha))


def tile(input: _Operand, repeats: _Operand) -> Tensor:
    """`Tile`."""
    return invoke(None, "Tile", None, (input, repeats), ())


def top_k(x: _Operand, k: _Operand | None = None, *, axis: int = -1, largest: bool = True,
        sorted: bool = True) -> tuple[Tensor, ...]:
    """`TopK`. Outputs: Values, Indices."""
    return invoke(None, "TopK", 2, (x, k), ("axis", axis, "largest", largest, "sorted", sorted))


def transpose(data: _Operand, *, perm: Sequence[int] | None = None) -> Tensor:
    """`Transpose`."""
    return invoke(None, "Transpose", None, (data,), ("perm", perm))


def trilu(input: _Operand, k: _Operand | None = None, *, upper: bool = True) -> Tensor:
    """`Trilu`."""
    return invoke(None, "Trilu", None, (input, k), ("upper", upper))


@overload
def unique(x: _Operand, *, outputs: None = None, axis: int | None = None, sorted: bool = True) -> Tensor: ...
@overload
def unique(x: _Operand, *, outputs: int, axis: int | None = None, sorted: bool = True) -> tuple[Tensor, ...]: ...
def unique(x: _Operand, *, outputs: int | None = None, axis: int | None = None,
        sorted: bool = True) -> Tensor | tuple[Tensor, ...]:
    """`Unique`. Outputs: Y, [indices], [inverse_indices], [counts]."""
    return invoke(None, "Unique", outputs, (x,), ("axis", axis, "sorted", sorted))


def unpack(x: _Operand, count: _Operand, *, axis: int = -1, bits: int | None = None, group_size: int | None = None,
        radix: int | None = None) -> Tensor:
    """`Unpack`."""
    return invoke(None, "Unpack", None, (x, count), ("axis", axis, "bits", bits, "group_size", group_size,
        "radix", radix))


def unsqueeze(data: _Operand, axes: _Operand | None = None) -> Tensor:
    """`Unsqueeze`."""
    return invoke(None, "Unsqueeze", None, (data, axes), ())


def upsample(x: _Operand, scales: _Operand | None = None, *,
        mode: Literal["nearest", "linear", "bilinear"] = "nearest") -> Tensor:
    """`Upsample`."""
    return invoke(None, "Upsample", None, (x, scales), ("mode", mode))


def where(condition: _Operand, x: _Operand, y: _Operand) -> Tensor:
    """`Where`."""
    return invoke(None, "Where", None, (condition, x, y), ())


def xor_(a: _Operand, b: _Operand) -> Tensor:
    """`Xor`."""
    return invoke(None, "Xor", None, (a, b), ())
