// A function for each built-in operator. `make generate` writes this file from the table of operators.
//
// Each takes ONNX's inputs, which may be tensors, numbers or lists, and then a struct of its attributes, as in
// `ops::conv(x, w, {}, {.pads = {1, 1, 1, 1}})`. Name the members that you set: they are in alphabetical order, and
// later versions may add others between them. A template argument asks for optional outputs, as in `dropout<2>(x)`.
#ifndef STOKER_OPS_HPP
#define STOKER_OPS_HPP

#include "arithmetic.hpp"
#include "channel.hpp"

namespace stoker::ops {

/// `Abs`.
inline Tensor abs(const Operand &x) {
  return detail::invoke(0, "Abs", {}, {x});
}

/// `Acos`.
inline Tensor acos(const Operand &input) {
  return detail::invoke(0, "Acos", {}, {input});
}

/// `Acosh`.
inline Tensor acosh(const Operand &input) {
  return detail::invoke(0, "Acosh", {}, {input});
}

struct AdagradAttributes {
  std::optional<double> decay_factor{};  ///< Default: 0.0.
  std::optional<double> epsilon{};  ///< Default: 1e-6.
  std::optional<double> norm_coefficient{};  ///< Default: 0.0.
};

/// `Adagrad`.
inline std::vector<Tensor> adagrad(const Operand &r, const Operand &t, Operands inputs, size_t output_count,
    const AdagradAttributes &attributes = {}) {
  return detail::invoke(0, "Adagrad", {detail::attribute("decay_factor", attributes.decay_factor),
      detail::attribute("epsilon", attributes.epsilon),
      detail::attribute("norm_coefficient", attributes.norm_coefficient)},
      std::move(inputs).after({r, t}), output_count);
}

struct AdamAttributes {
  std::optional<double> alpha{};  ///< Default: 0.9.
  std::optional<double> beta{};  ///< Default: 0.999.
  std::optional<double> epsilon{};  ///< Default: 1e-6.
  std::optional<double> norm_coefficient{};  ///< Default: 0.0.
  std::optional<double> norm_coefficient_post{};  ///< Default: 0.0.
};

/// `Adam`.
inline std::vector<Tensor> adam(const Operand &r, const Operand &t, Operands inputs, size_t output_count,
    const AdamAttributes &attributes = {}) {
  return detail::invoke(0, "Adam", {detail::attribute("alpha", attributes.alpha),
      detail::attribute("beta", attributes.beta), detail::attribute("epsilon", attributes.epsilon),
      detail::attribute("norm_coefficient", attributes.norm_coefficient),
      detail::attribute("norm_coefficient_post", attributes.norm_coefficient_post)},
      std::move(inputs).after({r, t}), output_count);
}

struct AdamWAttributes {
  std::optional<double> alpha{};  ///< Default: 0.9.
  std::optional<double> beta{};  ///< Default: 0.999.
  std::optional<double> epsilon{};  ///< Default: 1e-8.
  std::optional<double> weight_decay{};  ///< Default: 0.01.
};

/// `AdamW`.
inline std::vector<Tensor> adamw(const Operand &r, const Operand &t, Operands inputs, size_t output_count,
    const AdamWAttributes &attributes = {}) {
  return detail::invoke(0, "AdamW", {detail::attribute("alpha", attributes.alpha),
      detail::attribute("beta", attributes.beta), detail::attribute("epsilon", attributes.epsilon),
      detail::attribute("weight_decay", attributes.weight_decay)},
      std::move(inputs).after({r, t}), output_count);
}

/// `Add`.
inline Tensor add(const Operand &a, const Operand &b) {
  return detail::invoke(0, "Add", {}, {a, b});
}

struct AffineGridAttributes {
  std::optional<bool> align_corners{};  ///< Default: false.
};

/// `AffineGrid`.
inline Tensor affine_grid(const Operand &theta, const Operand &size, const AffineGridAttributes &attributes = {}) {
  return detail::invoke(0, "AffineGrid", {detail::attribute("align_corners", attributes.align_corners)},
      {theta, size});
}

/// `And`.
inline Tensor and_(const Operand &a, const Operand &b) {
  return detail::invoke(0, "And", {}, {a, b});
}

struct ArgMaxAttributes {
  std::optional<int64_t> axis{};  ///< Default: 0.
  std::optional<bool> keepdims{};  ///< Default: true.
  std::optional<bool> select_last_index{};  ///< Default: false.
};

/// `ArgMax`.
inline Tensor argmax(const Operand &data, const ArgMaxAttributes &attributes = {}) {
  return detail::invoke(0, "ArgMax", {detail::attribute("axis", attributes.axis),
      detail::attribute("keepdims", attributes.keepdims),
      detail::attribute("select_last_index", attributes.select_last_index)},
      {data});
}

struct ArgMinAttributes {
  std::optional<int64_t> axis{};  ///< Default: 0.
  std::optional<bool> keepdims{};  ///< Default: true.
  std::optional<bool> select_last_index{};  ///< Default: false.
};

/// `ArgMin`.
inline Tensor argmin(const Operand &data, const ArgMinAttributes &attributes = {}) {
  return detail::invoke(0, "ArgMin", {detail::attribute("axis", attributes.axis),
      detail::attribute("keepdims", attributes.keepdims),
      detail::attribute("select_last_index", attributes.select_last_index)},
      {data});
}

/// `Asin`.
inline Tensor asin(const Operand &input) {
  return detail::invoke(0, "Asin", {}, {input});
}

/// `Asinh`.
inline Tensor asinh(const Operand &input) {
  return detail::invoke(0, "Asinh", {}, {input});
}

/// `Atan`.
inline Tensor atan(const Operand &input) {
  return detail::invoke(0, "Atan", {}, {input});
}

/// `Atanh`.
inline Tensor atanh(const Operand &input) {
  return detail::invoke(0, "Atanh", {}, {input});
}

struct AttentionAttributes {
  std::optional<bool> is_causal{};  ///< Default: false.
  std::optional<int64_t> kv_num_heads{};
  std::optional<int64_t> q_num_heads{};
  std::optional<int64_t> qk_matmul_output_mode{};  ///< Default: 0.
  std::optional<double> scale{};
  std::optional<double> softcap{};  ///< Default: 0.0.
  uint32_t softmax_precision{};
};

/// `Attention`. Outputs: Y, [present_key], [present_value], [qk_matmul_output].
template <size_t Count = 1>
Outputs<Count> attention(const Operand &q, const Operand &k, const Operand &v, const Operand &attn_mask = {},
    const Operand &past_key = {}, const Operand &past_value = {}, const Operand &nonpad_kv_seqlen = {},
    const AttentionAttributes &attributes = {}) {
  return detail::invoke<Count>(0, "Attention", {detail::attribute("is_causal", attributes.is_causal),
      detail::attribute("kv_num_heads", attributes.kv_num_heads),
      detail::attribute("q_num_heads", attributes.q_num_heads),
      detail::attribute("qk_matmul_output_mode", attributes.qk_matmul_output_mode),
      detail::attribute("scale", attributes.scale), detail::attribute("softcap", attributes.softcap),
      detail::attribute("softmax_precision", attributes.softmax_precision)},
      {q, k, v, attn_mask, past_key, past_value, nonpad_kv_seqlen});
}

struct AveragePoolAttributes {
  std::string auto_pad{};  ///< The first of "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID".
  std::optional<bool> ceil_mode{};  ///< Default: false.
  std::optional<bool> count_include_pad{};  ///< Default: false.
  Ints dilations{};
  Ints kernel_shape{};  ///< Required.
  Ints pads{};
  Ints strides{};
};

/// `AveragePool`.
inline Tensor average_pool(const Operand &x, const AveragePoolAttributes &attributes) {
  return detail::invoke(0, "AveragePool", {detail::attribute("auto_pad", attributes.auto_pad),
      detail::attribute("ceil_mode", attributes.ceil_mode),
      detail::attribute("count_include_pad", attributes.count_include_pad),
      detail::attribute("dilations", attributes.dilations), detail::attribute("kernel_shape", attributes.kernel_shape),
      detail::attribute("pads", attributes.pads), detail::attribute("strides", attributes.strides)},
      {x});
}

struct BatchNormalizationAttributes {
  std::optional<double> epsilon{};  ///< Default: 0.00001.
  std::optional<double> momentum{};  ///< Default: 0.9.
  std::optional<bool> spatial{};  ///< Default: true.
  std::optional<bool> training_mode{};  ///< Default: false.
};

/// `BatchNormalization`. Outputs: Y, [running_mean], [running_var].
template <size_t Count = 1>
Outputs<Count> batch_normalization(const Operand &x, const Operand &scale, const Operand &b, const Operand &input_mean,
    const Operand &input_var, const BatchNormalizationAttributes &attributes = {}) {
  return detail::invoke<Count>(0, "BatchNormalization", {detail::attribute("epsilon", attributes.epsilon),
      detail::attribute("momentum", attributes.momentum), detail::attribute("spatial", attributes.spatial),
      detail::attribute("training_mode", attributes.training_mode)},
      {x, scale, b, input_mean, input_var});
}

struct BernoulliAttributes {
  uint32_t dtype{};
  std::optional<double> seed{};
};

/// `Bernoulli`.
inline Tensor bernoulli(const Operand &input, const BernoulliAttributes &attributes = {}) {
  return detail::invoke(0, "Bernoulli", {detail::attribute("dtype", attributes.dtype),
      detail::attribute("seed", attributes.seed)},
      {input});
}

struct BitCastAttributes {
  uint32_t to{};  ///< Required.
};

/// `BitCast`.
inline Tensor bit_cast(const Operand &input, const BitCastAttributes &attributes) {
  return detail::invoke(0, "BitCast", {detail::attribute("to", attributes.to)},
      {input});
}

struct BitShiftAttributes {
  std::string direction{};  ///< Required.
};

/// `BitShift`.
inline Tensor bit_shift(const Operand &x, const Operand &y, const BitShiftAttributes &attributes) {
  return detail::invoke(0, "BitShift", {detail::attribute("direction", attributes.direction)},
      {x, y});
}

/// `BitwiseAnd`.
inline Tensor bitwise_and(const Operand &a, const Operand &b) {
  return detail::invoke(0, "BitwiseAnd", {}, {a, b});
}

/// `BitwiseNot`.
inline Tensor bitwise_not(const Operand &x) {
  return detail::invoke(0, "BitwiseNot", {}, {x});
}

/// `BitwiseOr`.
inline Tensor bitwise_or(const Operand &a, const Operand &b) {
  return detail::invoke(0, "BitwiseOr", {}, {a, b});
}

/// `BitwiseXor`.
inline Tensor bitwise_xor(const Operand &a, const Operand &b) {
  return detail::invoke(0, "BitwiseXor", {}, {a, b});
}

struct BlackmanWindowAttributes {
  uint32_t output_datatype{};  ///< Default: "float32".
  std::optional<bool> periodic{};  ///< Default: true.
};

/// `BlackmanWindow`.
inline Tensor blackman_window(const Channel &channel, const Operand &size,
    const BlackmanWindowAttributes &attributes = {}) {
  return detail::invoke(channel.get(), "BlackmanWindow", {
      detail::attribute("output_datatype", attributes.output_datatype),
      detail::attribute("periodic", attributes.periodic)},
      {size});
}

struct CastAttributes {
  std::string round_mode{};  ///< The first of "up", "down", "nearest".
  std::optional<bool> saturate{};  ///< Default: true.
  std::optional<double> scale{};
  uint32_t to{};  ///< Required.
  std::optional<int64_t> zero_point{};
};

/// `Cast`.
inline Tensor cast(const Operand &input, const CastAttributes &attributes) {
  return detail::invoke(0, "Cast", {detail::attribute("round_mode", attributes.round_mode),
      detail::attribute("saturate", attributes.saturate), detail::attribute("scale", attributes.scale),
      detail::attribute("to", attributes.to), detail::attribute("zero_point", attributes.zero_point)},
      {input});
}

struct CastLikeAttributes {
  std::string round_mode{};  ///< The first of "up", "down", "nearest".
  std::optional<bool> saturate{};  ///< Default: true.
};

/// `CastLike`.
inline Tensor cast_like(const Operand &input, const Operand &target_type, const CastLikeAttributes &attributes = {}) {
  return detail::invoke(0, "CastLike", {detail::attribute("round_mode", attributes.round_mode),
      detail::attribute("saturate", attributes.saturate)},
      {input, target_type});
}

struct CausalConvWithStateAttributes {
  std::string activation{};  ///< The first of "none", "silu", "swish".
  std::optional<int64_t> dilation{};  ///< Default: 1.
};

/// `CausalConvWithState`. Outputs: output, present_state.
inline Outputs<2> causal_conv_with_state(const Operand &input, const Operand &weight, const Operand &bias = {},
    const Operand &past_state = {}, const CausalConvWithStateAttributes &attributes = {}) {
  return detail::invoke<2>(0, "CausalConvWithState", {detail::attribute("activation", attributes.activation),
      detail::attribute("dilation", attributes.dilation)},
      {input, weight, bias, past_state});
}

/// `Ceil`.
inline Tensor ceil(const Operand &x) {
  return detail::invoke(0, "Ceil", {}, {x});
}

struct CeluAttributes {
  std::optional<double> alpha{};  ///< Default: 1.0.
};

/// `Celu`.
inline Tensor celu(const Operand &x, const CeluAttributes &attributes = {}) {
  return detail::invoke(0, "Celu", {detail::attribute("alpha", attributes.alpha)},
      {x});
}

struct CenterCropPadAttributes {
  Ints axes{};
};

/// `CenterCropPad`.
inline Tensor center_crop_pad(const Operand &input_data, const Operand &shape,
    const CenterCropPadAttributes &attributes = {}) {
  return detail::invoke(0, "CenterCropPad", {detail::attribute("axes", attributes.axes)},
      {input_data, shape});
}

/// `Clip`.
inline Tensor clip(const Operand &input, const Operand &min = {}, const Operand &max = {}) {
  return detail::invoke(0, "Clip", {}, {input, min, max});
}

struct Col2ImAttributes {
  Ints dilations{};
  Ints pads{};
  Ints strides{};
};

/// `Col2Im`.
inline Tensor col2im(const Operand &input, const Operand &image_shape, const Operand &block_shape,
    const Col2ImAttributes &attributes = {}) {
  return detail::invoke(0, "Col2Im", {detail::attribute("dilations", attributes.dilations),
      detail::attribute("pads", attributes.pads), detail::attribute("strides", attributes.strides)},
      {input, image_shape, block_shape});
}

struct CompressAttributes {
  std::optional<int64_t> axis{};
};

/// `Compress`.
inline Tensor compress(const Operand &input, const Operand &condition, const CompressAttributes &attributes = {}) {
  return detail::invoke(0, "Compress", {detail::attribute("axis", attributes.axis)},
      {input, condition});
}

struct ConcatAttributes {
  std::optional<int64_t> axis{};  ///< Required.
};

/// `Concat`.
inline Tensor concat(Operands inputs, const ConcatAttributes &attributes) {
  return detail::invoke(0, "Concat", {detail::attribute("axis", attributes.axis)},
      std::move(inputs).after({}));
}

struct ConstantOfShapeAttributes {
  Number value{};
};

/// `ConstantOfShape`.
inline Tensor constant_of_shape(const Channel &channel, const Operand &input,
    const ConstantOfShapeAttributes &attributes = {}) {
  return detail::invoke(channel.get(), "ConstantOfShape", {detail::attribute("value", attributes.value)},
      {input});
}

struct ConvAttributes {
  std::string auto_pad{};  ///< The first of "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID".
  Ints dilations{};
  std::optional<int64_t> group{};  ///< Default: 1.
  Ints kernel_shape{};
  Ints pads{};
  Ints strides{};
};

/// `Conv`.
inline Tensor conv(const Operand &x, const Operand &w, const Operand &b = {}, const ConvAttributes &attributes = {}) {
  return detail::invoke(0, "Conv", {detail::attribute("auto_pad", attributes.auto_pad),
      detail::attribute("dilations", attributes.dilations), detail::attribute("group", attributes.group),
      detail::attribute("kernel_shape", attributes.kernel_shape), detail::attribute("pads", attributes.pads),
      detail::attribute("strides", attributes.strides)},
      {x, w, b});
}

struct ConvIntegerAttributes {
  std::string auto_pad{};  ///< The first of "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID".
  Ints dilations{};
  std::optional<int64_t> group{};  ///< Default: 1.
  Ints kernel_shape{};
  Ints pads{};
  Ints strides{};
};

/// `ConvInteger`.
inline Tensor conv_integer(const Operand &x, const Operand &w, const Operand &x_zero_point = {},
    const Operand &w_zero_point = {}, const ConvIntegerAttributes &attributes = {}) {
  return detail::invoke(0, "ConvInteger", {detail::attribute("auto_pad", attributes.auto_pad),
      detail::attribute("dilations", attributes.dilations), detail::attribute("group", attributes.group),
      detail::attribute("kernel_shape", attributes.kernel_shape), detail::attribute("pads", attributes.pads),
      detail::attribute("strides", attributes.strides)},
      {x, w, x_zero_point, w_zero_point});
}

struct ConvTransposeAttributes {
  std::string auto_pad{};  ///< The first of "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID".
  Ints dilations{};
  std::optional<int64_t> group{};  ///< Default: 1.
  Ints kernel_shape{};
  Ints output_padding{};
  Ints output_shape{};
  Ints pads{};
  Ints strides{};
};

/// `ConvTranspose`.
inline Tensor conv_transpose(const Operand &x, const Operand &w, const Operand &b = {},
    const ConvTransposeAttributes &attributes = {}) {
  return detail::invoke(0, "ConvTranspose", {detail::attribute("auto_pad", attributes.auto_pad),
      detail::attribute("dilations", attributes.dilations), detail::attribute("group", attributes.group),
      detail::attribute("kernel_shape", attributes.kernel_shape),
      detail::attribute("output_padding", attributes.output_padding),
      detail::attribute("output_shape", attributes.output_shape), detail::attribute("pads", attributes.pads),
      detail::attribute("strides", attributes.strides)},
      {x, w, b});
}

/// `Cos`.
inline Tensor cos(const Operand &input) {
  return detail::invoke(0, "Cos", {}, {input});
}

/// `Cosh`.
inline Tensor cosh(const Operand &input) {
  return detail::invoke(0, "Cosh", {}, {input});
}

struct CumProdAttributes {
  std::optional<bool> exclusive{};  ///< Default: false.
  std::optional<bool> reverse{};  ///< Default: false.
};

/// `CumProd`.
inline Tensor cumprod(const Operand &x, const Operand &axis, const CumProdAttributes &attributes = {}) {
  return detail::invoke(0, "CumProd", {detail::attribute("exclusive", attributes.exclusive),
      detail::attribute("reverse", attributes.reverse)},
      {x, axis});
}

struct CumSumAttributes {
  std::optional<bool> exclusive{};  ///< Default: false.
  std::optional<bool> reverse{};  ///< Default: false.
};

/// `CumSum`.
inline Tensor cumsum(const Operand &x, const Operand &axis, const CumSumAttributes &attributes = {}) {
  return detail::invoke(0, "CumSum", {detail::attribute("exclusive", attributes.exclusive),
      detail::attribute("reverse", attributes.reverse)},
      {x, axis});
}

struct DeformConvAttributes {
  Ints dilations{};
  std::optional<int64_t> group{};  ///< Default: 1.
  Ints kernel_shape{};
  std::optional<int64_t> offset_group{};  ///< Default: 1.
  Ints pads{};
  Ints strides{};
};

/// `DeformConv`.
inline Tensor deform_conv(const Operand &x, const Operand &w, const Operand &offset, const Operand &b = {},
    const Operand &mask = {}, const DeformConvAttributes &attributes = {}) {
  return detail::invoke(0, "DeformConv", {detail::attribute("dilations", attributes.dilations),
      detail::attribute("group", attributes.group), detail::attribute("kernel_shape", attributes.kernel_shape),
      detail::attribute("offset_group", attributes.offset_group), detail::attribute("pads", attributes.pads),
      detail::attribute("strides", attributes.strides)},
      {x, w, offset, b, mask});
}

struct DepthToSpaceAttributes {
  std::optional<int64_t> blocksize{};  ///< Required.
  std::string mode{};  ///< The first of "DCR", "CRD".
};

/// `DepthToSpace`.
inline Tensor depth_to_space(const Operand &input, const DepthToSpaceAttributes &attributes) {
  return detail::invoke(0, "DepthToSpace", {detail::attribute("blocksize", attributes.blocksize),
      detail::attribute("mode", attributes.mode)},
      {input});
}

struct DequantizeLinearAttributes {
  std::optional<int64_t> axis{};  ///< Default: 1.
  std::optional<int64_t> block_size{};  ///< Default: 0.
  uint32_t output_dtype{};
};

/// `DequantizeLinear`.
inline Tensor dequantize_linear(const Operand &x, const Operand &x_scale, const Operand &x_zero_point = {},
    const DequantizeLinearAttributes &attributes = {}) {
  return detail::invoke(0, "DequantizeLinear", {detail::attribute("axis", attributes.axis),
      detail::attribute("block_size", attributes.block_size),
      detail::attribute("output_dtype", attributes.output_dtype)},
      {x, x_scale, x_zero_point});
}

/// `Det`.
inline Tensor det(const Operand &x) {
  return detail::invoke(0, "Det", {}, {x});
}

struct DFTAttributes {
  std::optional<bool> inverse{};  ///< Default: false.
  std::optional<bool> onesided{};  ///< Default: false.
};

/// `DFT`.
inline Tensor dft(const Operand &input, const Operand &dft_length = {}, const Operand &axis = {},
    const DFTAttributes &attributes = {}) {
  return detail::invoke(0, "DFT", {detail::attribute("inverse", attributes.inverse),
      detail::attribute("onesided", attributes.onesided)},
      {input, dft_length, axis});
}

/// `Div`.
inline Tensor div(const Operand &a, const Operand &b) {
  return detail::invoke(0, "Div", {}, {a, b});
}

struct DropoutAttributes {
  std::optional<int64_t> seed{};
};

/// `Dropout`. Outputs: output, [mask].
template <size_t Count = 1>
Outputs<Count> dropout(const Operand &data, const Operand &ratio = {}, const Operand &training_mode = {},
    const DropoutAttributes &attributes = {}) {
  return detail::invoke<Count>(0, "Dropout", {detail::attribute("seed", attributes.seed)},
      {data, ratio, training_mode});
}

/// `DynamicQuantizeLinear`. Outputs: y, y_scale, y_zero_point.
inline Outputs<3> dynamic_quantize_linear(const Operand &x) {
  return detail::invoke<3>(0, "DynamicQuantizeLinear", {}, {x});
}

/// `DynamicQuantizeMatMul`.
inline Tensor dynamic_quantize_matmul(const Operand &a, const Operand &b, const Operand &b_scale,
    const Operand &b_zero_point = {}, const Operand &bias = {}) {
  return detail::invoke(0, "DynamicQuantizeMatMul", {}, {a, b, b_scale, b_zero_point, bias});
}

struct EinsumAttributes {
  std::string equation{};  ///< Required.
};

/// `Einsum`.
inline Tensor einsum(Operands inputs, const EinsumAttributes &attributes) {
  return detail::invoke(0, "Einsum", {detail::attribute("equation", attributes.equation)},
      std::move(inputs).after({}));
}

struct EluAttributes {
  std::optional<double> alpha{};  ///< Default: 1.0.
};

/// `Elu`.
inline Tensor elu(const Operand &x, const EluAttributes &attributes = {}) {
  return detail::invoke(0, "Elu", {detail::attribute("alpha", attributes.alpha)},
      {x});
}

/// `Equal`.
inline Tensor equal(const Operand &a, const Operand &b) {
  return detail::invoke(0, "Equal", {}, {a, b});
}

/// `Erf`.
inline Tensor erf(const Operand &input) {
  return detail::invoke(0, "Erf", {}, {input});
}

/// `Exp`.
inline Tensor exp(const Operand &input) {
  return detail::invoke(0, "Exp", {}, {input});
}

/// `Expand`.
inline Tensor expand(const Operand &input, const Operand &shape) {
  return detail::invoke(0, "Expand", {}, {input, shape});
}

/// `Expm1`.
inline Tensor expm1(const Operand &input) {
  return detail::invoke(0, "Expm1", {}, {input});
}

struct EyeLikeAttributes {
  uint32_t dtype{};
  std::optional<int64_t> k{};  ///< Default: 0.
};

/// `EyeLike`.
inline Tensor eye_like(const Operand &input, const EyeLikeAttributes &attributes = {}) {
  return detail::invoke(0, "EyeLike", {detail::attribute("dtype", attributes.dtype),
      detail::attribute("k", attributes.k)},
      {input});
}

struct FlattenAttributes {
  std::optional<int64_t> axis{};  ///< Default: 1.
};

/// `Flatten`.
inline Tensor flatten(const Operand &input, const FlattenAttributes &attributes = {}) {
  return detail::invoke(0, "Flatten", {detail::attribute("axis", attributes.axis)},
      {input});
}

/// `Floor`.
inline Tensor floor(const Operand &x) {
  return detail::invoke(0, "Floor", {}, {x});
}

struct GatherAttributes {
  std::optional<int64_t> axis{};  ///< Default: 0.
};

/// `Gather`.
inline Tensor gather(const Operand &data, const Operand &indices, const GatherAttributes &attributes = {}) {
  return detail::invoke(0, "Gather", {detail::attribute("axis", attributes.axis)},
      {data, indices});
}

struct GatherElementsAttributes {
  std::optional<int64_t> axis{};  ///< Default: 0.
};

/// `GatherElements`.
inline Tensor gather_elements(const Operand &data, const Operand &indices,
    const GatherElementsAttributes &attributes = {}) {
  return detail::invoke(0, "GatherElements", {detail::attribute("axis", attributes.axis)},
      {data, indices});
}

struct GatherNDAttributes {
  std::optional<int64_t> batch_dims{};  ///< Default: 0.
};

/// `GatherND`.
inline Tensor gather_nd(const Operand &data, const Operand &indices, const GatherNDAttributes &attributes = {}) {
  return detail::invoke(0, "GatherND", {detail::attribute("batch_dims", attributes.batch_dims)},
      {data, indices});
}

struct GeGLUAttributes {
  std::string approximate{};  ///< The first of "none", "tanh".
};

/// `GeGLU`.
inline Tensor geglu(const Operand &a, const Operand &b, const GeGLUAttributes &attributes = {}) {
  return detail::invoke(0, "GeGLU", {detail::attribute("approximate", attributes.approximate)},
      {a, b});
}

struct GeluAttributes {
  std::string approximate{};  ///< The first of "none", "tanh".
};

/// `Gelu`.
inline Tensor gelu(const Operand &x, const GeluAttributes &attributes = {}) {
  return detail::invoke(0, "Gelu", {detail::attribute("approximate", attributes.approximate)},
      {x});
}

struct GemmAttributes {
  std::optional<double> alpha{};  ///< Default: 1.0.
  std::optional<double> beta{};  ///< Default: 1.0.
  std::optional<bool> trans_a{};  ///< Default: false.
  std::optional<bool> trans_b{};  ///< Default: false.
};

/// `Gemm`.
inline Tensor gemm(const Operand &a, const Operand &b, const Operand &c = {}, const GemmAttributes &attributes = {}) {
  return detail::invoke(0, "Gemm", {detail::attribute("alpha", attributes.alpha),
      detail::attribute("beta", attributes.beta), detail::attribute("transA", attributes.trans_a),
      detail::attribute("transB", attributes.trans_b)},
      {a, b, c});
}

/// `GlobalAveragePool`.
inline Tensor global_average_pool(const Operand &x) {
  return detail::invoke(0, "GlobalAveragePool", {}, {x});
}

struct GlobalLpPoolAttributes {
  std::optional<int64_t> p{};  ///< Default: 2.
};

/// `GlobalLpPool`.
inline Tensor global_lp_pool(const Operand &x, const GlobalLpPoolAttributes &attributes = {}) {
  return detail::invoke(0, "GlobalLpPool", {detail::attribute("p", attributes.p)},
      {x});
}

/// `GlobalMaxPool`.
inline Tensor global_max_pool(const Operand &x) {
  return detail::invoke(0, "GlobalMaxPool", {}, {x});
}

/// `Greater`.
inline Tensor greater(const Operand &a, const Operand &b) {
  return detail::invoke(0, "Greater", {}, {a, b});
}

/// `GreaterOrEqual`.
inline Tensor greater_or_equal(const Operand &a, const Operand &b) {
  return detail::invoke(0, "GreaterOrEqual", {}, {a, b});
}

struct GridSampleAttributes {
  std::optional<bool> align_corners{};  ///< Default: false.
  std::string mode{};  ///< The first of "linear", "nearest", "cubic", "bilinear", "bicubic".
  std::string padding_mode{};  ///< The first of "zeros", "border", "reflection".
};

/// `GridSample`.
inline Tensor grid_sample(const Operand &x, const Operand &grid, const GridSampleAttributes &attributes = {}) {
  return detail::invoke(0, "GridSample", {detail::attribute("align_corners", attributes.align_corners),
      detail::attribute("mode", attributes.mode), detail::attribute("padding_mode", attributes.padding_mode)},
      {x, grid});
}

struct GroupNormalizationAttributes {
  std::optional<double> epsilon{};  ///< Default: 0.00001.
  std::optional<int64_t> num_groups{};  ///< Required.
  uint32_t stash_type{};  ///< Default: "float32".
};

/// `GroupNormalization`.
inline Tensor group_normalization(const Operand &x, const Operand &scale, const Operand &bias,
    const GroupNormalizationAttributes &attributes) {
  return detail::invoke(0, "GroupNormalization", {detail::attribute("epsilon", attributes.epsilon),
      detail::attribute("num_groups", attributes.num_groups), detail::attribute("stash_type", attributes.stash_type)},
      {x, scale, bias});
}

struct GroupedMatMulAttributes {
  std::optional<bool> trans_b{};  ///< Default: false.
};

/// `GroupedMatMul`.
inline Tensor grouped_matmul(const Operand &input, const Operand &weights, const Operand &group_indices,
    const Operand &bias = {}, const GroupedMatMulAttributes &attributes = {}) {
  return detail::invoke(0, "GroupedMatMul", {detail::attribute("transB", attributes.trans_b)},
      {input, weights, group_indices, bias});
}

struct GRUAttributes {
  std::vector<double> activation_alpha{};
  std::vector<double> activation_beta{};
  std::vector<const char *> activations{};
  std::optional<double> clip{};
  std::string direction{};  ///< The first of "forward", "reverse", "bidirectional".
  std::optional<int64_t> hidden_size{};
  std::optional<bool> layout{};  ///< Default: false.
  std::optional<bool> linear_before_reset{};  ///< Default: false.
};

/// `GRU`. Outputs: Y, [Y_h].
template <size_t Count = 1>
Outputs<Count> gru(const Operand &x, const Operand &w, const Operand &r, const Operand &b = {},
    const Operand &sequence_lens = {}, const Operand &initial_h = {}, const GRUAttributes &attributes = {}) {
  return detail::invoke<Count>(0, "GRU", {detail::attribute("activation_alpha", attributes.activation_alpha),
      detail::attribute("activation_beta", attributes.activation_beta),
      detail::attribute("activations", attributes.activations), detail::attribute("clip", attributes.clip),
      detail::attribute("direction", attributes.direction), detail::attribute("hidden_size", attributes.hidden_size),
      detail::attribute("layout", attributes.layout),
      detail::attribute("linear_before_reset", attributes.linear_before_reset)},
      {x, w, r, b, sequence_lens, initial_h});
}

struct HammingWindowAttributes {
  std::optional<double> alpha{};  ///< Default: 0.54.
  std::optional<double> beta{};  ///< Default: 0.46.
  uint32_t output_datatype{};  ///< Default: "float32".
  std::optional<bool> periodic{};  ///< Default: true.
};

/// `HammingWindow`.
inline Tensor hamming_window(const Channel &channel, const Operand &size,
    const HammingWindowAttributes &attributes = {}) {
  return detail::invoke(channel.get(), "HammingWindow", {detail::attribute("alpha", attributes.alpha),
      detail::attribute("beta", attributes.beta), detail::attribute("output_datatype", attributes.output_datatype),
      detail::attribute("periodic", attributes.periodic)},
      {size});
}

struct HannWindowAttributes {
  uint32_t output_datatype{};  ///< Default: "float32".
  std::optional<bool> periodic{};  ///< Default: true.
};

/// `HannWindow`.
inline Tensor hann_window(const Channel &channel, const Operand &size, const HannWindowAttributes &attributes = {}) {
  return detail::invoke(channel.get(), "HannWindow", {detail::attribute("output_datatype", attributes.output_datatype),
      detail::attribute("periodic", attributes.periodic)},
      {size});
}

struct HardSigmoidAttributes {
  std::optional<double> alpha{};  ///< Default: 0.2.
  std::optional<double> beta{};  ///< Default: 0.5.
};

/// `HardSigmoid`.
inline Tensor hard_sigmoid(const Operand &x, const HardSigmoidAttributes &attributes = {}) {
  return detail::invoke(0, "HardSigmoid", {detail::attribute("alpha", attributes.alpha),
      detail::attribute("beta", attributes.beta)},
      {x});
}

/// `HardSwish`.
inline Tensor hard_swish(const Operand &x) {
  return detail::invoke(0, "HardSwish", {}, {x});
}

struct HardmaxAttributes {
  std::optional<int64_t> axis{};  ///< Default: -1.
};

/// `Hardmax`.
inline Tensor hardmax(const Operand &input, const HardmaxAttributes &attributes = {}) {
  return detail::invoke(0, "Hardmax", {detail::attribute("axis", attributes.axis)},
      {input});
}

/// `Identity`.
inline Tensor identity(const Operand &input) {
  return detail::invoke(0, "Identity", {}, {input});
}

struct InstanceNormalizationAttributes {
  std::optional<double> epsilon{};  ///< Default: 0.00001.
};

/// `InstanceNormalization`.
inline Tensor instance_normalization(const Operand &input, const Operand &scale, const Operand &b,
    const InstanceNormalizationAttributes &attributes = {}) {
  return detail::invoke(0, "InstanceNormalization", {detail::attribute("epsilon", attributes.epsilon)},
      {input, scale, b});
}

struct IsInfAttributes {
  std::optional<bool> detect_negative{};  ///< Default: true.
  std::optional<bool> detect_positive{};  ///< Default: true.
};

/// `IsInf`.
inline Tensor is_inf(const Operand &x, const IsInfAttributes &attributes = {}) {
  return detail::invoke(0, "IsInf", {detail::attribute("detect_negative", attributes.detect_negative),
      detail::attribute("detect_positive", attributes.detect_positive)},
      {x});
}

/// `IsNaN`.
inline Tensor is_nan(const Operand &x) {
  return detail::invoke(0, "IsNaN", {}, {x});
}

struct LayerNormalizationAttributes {
  std::optional<int64_t> axis{};  ///< Default: -1.
  std::optional<double> epsilon{};  ///< Default: 0.00001.
  uint32_t stash_type{};  ///< Default: "float32".
};

/// `LayerNormalization`. Outputs: Y, [Mean], [InvStdDev].
template <size_t Count = 1>
Outputs<Count> layer_normalization(const Operand &x, const Operand &scale, const Operand &b = {},
    const LayerNormalizationAttributes &attributes = {}) {
  return detail::invoke<Count>(0, "LayerNormalization", {detail::attribute("axis", attributes.axis),
      detail::attribute("epsilon", attributes.epsilon), detail::attribute("stash_type", attributes.stash_type)},
      {x, scale, b});
}

struct LeakyReluAttributes {
  std::optional<double> alpha{};  ///< Default: 0.01.
};

/// `LeakyRelu`.
inline Tensor leaky_relu(const Operand &x, const LeakyReluAttributes &attributes = {}) {
  return detail::invoke(0, "LeakyRelu", {detail::attribute("alpha", attributes.alpha)},
      {x});
}

/// `Less`.
inline Tensor less(const Operand &a, const Operand &b) {
  return detail::invoke(0, "Less", {}, {a, b});
}

/// `LessOrEqual`.
inline Tensor less_or_equal(const Operand &a, const Operand &b) {
  return detail::invoke(0, "LessOrEqual", {}, {a, b});
}

struct LinearAttentionAttributes {
  std::optional<int64_t> chunk_size{};  ///< Default: 64.
  std::optional<int64_t> kv_num_heads{};  ///< Required.
  std::optional<int64_t> q_num_heads{};  ///< Required.
  std::optional<double> scale{};  ///< Default: 0.0.
  std::string update_rule{};  ///< The first of "gated_delta", "linear", "gated", "delta".
  std::optional<int64_t> v_num_heads{};  ///< Default: 0.
};

/// `LinearAttention`. Outputs: output, present_state, [states].
template <size_t Count = 2>
Outputs<Count> linear_attention(const Operand &query, const Operand &key, const Operand &value,
    const Operand &past_state = {}, const Operand &decay = {}, const Operand &beta = {},
    const LinearAttentionAttributes &attributes = {}) {
  return detail::invoke<Count>(0, "LinearAttention", {detail::attribute("chunk_size", attributes.chunk_size),
      detail::attribute("kv_num_heads", attributes.kv_num_heads),
      detail::attribute("q_num_heads", attributes.q_num_heads), detail::attribute("scale", attributes.scale),
      detail::attribute("update_rule", attributes.update_rule),
      detail::attribute("v_num_heads", attributes.v_num_heads)},
      {query, key, value, past_state, decay, beta});
}

/// `Log`.
inline Tensor log(const Operand &input) {
  return detail::invoke(0, "Log", {}, {input});
}

/// `Log1p`.
inline Tensor log1p(const Operand &input) {
  return detail::invoke(0, "Log1p", {}, {input});
}

struct LogCumSumExpAttributes {
  std::optional<int64_t> axis{};  ///< Default: 0.
};

/// `LogCumSumExp`.
inline Tensor log_cumsum_exp(const Operand &x, const LogCumSumExpAttributes &attributes = {}) {
  return detail::invoke(0, "LogCumSumExp", {detail::attribute("axis", attributes.axis)},
      {x});
}

struct LogSoftmaxAttributes {
  std::optional<int64_t> axis{};  ///< Default: -1.
};

/// `LogSoftmax`.
inline Tensor log_softmax(const Operand &input, const LogSoftmaxAttributes &attributes = {}) {
  return detail::invoke(0, "LogSoftmax", {detail::attribute("axis", attributes.axis)},
      {input});
}

struct LpNormalizationAttributes {
  std::optional<int64_t> axis{};  ///< Default: -1.
  std::optional<int64_t> p{};  ///< Default: 2.
};

/// `LpNormalization`.
inline Tensor lp_normalization(const Operand &input, const LpNormalizationAttributes &attributes = {}) {
  return detail::invoke(0, "LpNormalization", {detail::attribute("axis", attributes.axis),
      detail::attribute("p", attributes.p)},
      {input});
}

struct LpPoolAttributes {
  std::string auto_pad{};  ///< The first of "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID".
  std::optional<bool> ceil_mode{};  ///< Default: false.
  Ints dilations{};
  Ints kernel_shape{};  ///< Required.
  std::optional<int64_t> p{};  ///< Default: 2.
  Ints pads{};
  Ints strides{};
};

/// `LpPool`.
inline Tensor lp_pool(const Operand &x, const LpPoolAttributes &attributes) {
  return detail::invoke(0, "LpPool", {detail::attribute("auto_pad", attributes.auto_pad),
      detail::attribute("ceil_mode", attributes.ceil_mode), detail::attribute("dilations", attributes.dilations),
      detail::attribute("kernel_shape", attributes.kernel_shape), detail::attribute("p", attributes.p),
      detail::attribute("pads", attributes.pads), detail::attribute("strides", attributes.strides)},
      {x});
}

struct LRNAttributes {
  std::optional<double> alpha{};  ///< Default: 0.0001.
  std::optional<double> beta{};  ///< Default: 0.75.
  std::optional<double> bias{};  ///< Default: 1.0.
  std::optional<int64_t> size{};  ///< Required.
};

/// `LRN`.
inline Tensor lrn(const Operand &x, const LRNAttributes &attributes) {
  return detail::invoke(0, "LRN", {detail::attribute("alpha", attributes.alpha),
      detail::attribute("beta", attributes.beta), detail::attribute("bias", attributes.bias),
      detail::attribute("size", attributes.size)},
      {x});
}

struct LSTMAttributes {
  std::vector<double> activation_alpha{};
  std::vector<double> activation_beta{};
  std::vector<const char *> activations{};
  std::optional<double> clip{};
  std::string direction{};  ///< The first of "forward", "reverse", "bidirectional".
  std::optional<int64_t> hidden_size{};
  std::optional<bool> input_forget{};  ///< Default: false.
  std::optional<bool> layout{};  ///< Default: false.
};

/// `LSTM`. Outputs: Y, [Y_h], [Y_c].
template <size_t Count = 1>
Outputs<Count> lstm(const Operand &x, const Operand &w, const Operand &r, const Operand &b = {},
    const Operand &sequence_lens = {}, const Operand &initial_h = {}, const Operand &initial_c = {},
    const Operand &p = {}, const LSTMAttributes &attributes = {}) {
  return detail::invoke<Count>(0, "LSTM", {detail::attribute("activation_alpha", attributes.activation_alpha),
      detail::attribute("activation_beta", attributes.activation_beta),
      detail::attribute("activations", attributes.activations), detail::attribute("clip", attributes.clip),
      detail::attribute("direction", attributes.direction), detail::attribute("hidden_size", attributes.hidden_size),
      detail::attribute("input_forget", attributes.input_forget), detail::attribute("layout", attributes.layout)},
      {x, w, r, b, sequence_lens, initial_h, initial_c, p});
}

/// `MatMul`.
inline Tensor matmul(const Operand &a, const Operand &b) {
  return detail::invoke(0, "MatMul", {}, {a, b});
}

/// `MatMulInteger`.
inline Tensor matmul_integer(const Operand &a, const Operand &b, const Operand &a_zero_point = {},
    const Operand &b_zero_point = {}) {
  return detail::invoke(0, "MatMulInteger", {}, {a, b, a_zero_point, b_zero_point});
}

/// `Max`.
inline Tensor max(Operands data) {
  return detail::invoke(0, "Max", {}, std::move(data).after({}));
}

struct MaxPoolAttributes {
  std::string auto_pad{};  ///< The first of "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID".
  std::optional<bool> ceil_mode{};  ///< Default: false.
  Ints dilations{};
  Ints kernel_shape{};  ///< Required.
  Ints pads{};
  std::optional<bool> storage_order{};  ///< Default: false.
  Ints strides{};
};

/// `MaxPool`. Outputs: Y, [Indices].
template <size_t Count = 1>
Outputs<Count> max_pool(const Operand &x, const MaxPoolAttributes &attributes) {
  return detail::invoke<Count>(0, "MaxPool", {detail::attribute("auto_pad", attributes.auto_pad),
      detail::attribute("ceil_mode", attributes.ceil_mode), detail::attribute("dilations", attributes.dilations),
      detail::attribute("kernel_shape", attributes.kernel_shape), detail::attribute("pads", attributes.pads),
      detail::attribute("storage_order", attributes.storage_order), detail::attribute("strides", attributes.strides)},
      {x});
}

struct MaxRoiPoolAttributes {
  Ints pooled_shape{};  ///< Required.
  std::optional<double> spatial_scale{};  ///< Default: 1.0.
};

/// `MaxRoiPool`.
inline Tensor max_roi_pool(const Operand &x, const Operand &rois, const MaxRoiPoolAttributes &attributes) {
  return detail::invoke(0, "MaxRoiPool", {detail::attribute("pooled_shape", attributes.pooled_shape),
      detail::attribute("spatial_scale", attributes.spatial_scale)},
      {x, rois});
}

struct MaxUnpoolAttributes {
  Ints kernel_shape{};  ///< Required.
  Ints pads{};
  Ints strides{};
};

/// `MaxUnpool`.
inline Tensor max_unpool(const Operand &x, const Operand &i, const Operand &output_shape = {},
    const MaxUnpoolAttributes &attributes = {}) {
  return detail::invoke(0, "MaxUnpool", {detail::attribute("kernel_shape", attributes.kernel_shape),
      detail::attribute("pads", attributes.pads), detail::attribute("strides", attributes.strides)},
      {x, i, output_shape});
}

/// `Mean`.
inline Tensor mean(Operands data) {
  return detail::invoke(0, "Mean", {}, std::move(data).after({}));
}

struct MeanVarianceNormalizationAttributes {
  Ints axes{};
  std::optional<double> epsilon{};  ///< Default: 1e-9.
};

/// `MeanVarianceNormalization`.
inline Tensor mean_variance_normalization(const Operand &x,
    const MeanVarianceNormalizationAttributes &attributes = {}) {
  return detail::invoke(0, "MeanVarianceNormalization", {detail::attribute("axes", attributes.axes),
      detail::attribute("epsilon", attributes.epsilon)},
      {x});
}

struct MelWeightMatrixAttributes {
  uint32_t output_datatype{};  ///< Default: "float32".
};

/// `MelWeightMatrix`.
inline Tensor mel_weight_matrix(const Channel &channel, const Operand &num_mel_bins, const Operand &dft_length,
    const Operand &sample_rate, const Operand &lower_edge_hertz, const Operand &upper_edge_hertz,
    const MelWeightMatrixAttributes &attributes = {}) {
  return detail::invoke(channel.get(), "MelWeightMatrix", {
      detail::attribute("output_datatype", attributes.output_datatype)},
      {num_mel_bins, dft_length, sample_rate, lower_edge_hertz, upper_edge_hertz});
}

/// `Min`.
inline Tensor min(Operands data) {
  return detail::invoke(0, "Min", {}, std::move(data).after({}));
}

/// `Mish`.
inline Tensor mish(const Operand &x) {
  return detail::invoke(0, "Mish", {}, {x});
}

struct ModAttributes {
  std::optional<bool> fmod{};  ///< Default: false.
};

/// `Mod`.
inline Tensor mod(const Operand &a, const Operand &b, const ModAttributes &attributes = {}) {
  return detail::invoke(0, "Mod", {detail::attribute("fmod", attributes.fmod)},
      {a, b});
}

struct MomentumAttributes {
  std::optional<double> alpha{};  ///< Required.
  std::optional<double> beta{};  ///< Default: 1.0.
  std::string mode{};  ///< The first of "standard", "nesterov".
  std::optional<double> norm_coefficient{};  ///< Default: 0.0.
};

/// `Momentum`.
inline std::vector<Tensor> momentum(const Operand &r, const Operand &t, Operands inputs, size_t output_count,
    const MomentumAttributes &attributes) {
  return detail::invoke(0, "Momentum", {detail::attribute("alpha", attributes.alpha),
      detail::attribute("beta", attributes.beta), detail::attribute("mode", attributes.mode),
      detail::attribute("norm_coefficient", attributes.norm_coefficient)},
      std::move(inputs).after({r, t}), output_count);
}

/// `Mul`.
inline Tensor mul(const Operand &a, const Operand &b) {
  return detail::invoke(0, "Mul", {}, {a, b});
}

struct MultinomialAttributes {
  uint32_t dtype{};  ///< Default: "int32".
  std::optional<int64_t> sample_size{};  ///< Default: 1.
  std::optional<double> seed{};
};

/// `Multinomial`.
inline Tensor multinomial(const Operand &input, const MultinomialAttributes &attributes = {}) {
  return detail::invoke(0, "Multinomial", {detail::attribute("dtype", attributes.dtype),
      detail::attribute("sample_size", attributes.sample_size), detail::attribute("seed", attributes.seed)},
      {input});
}

/// `Neg`.
inline Tensor neg(const Operand &x) {
  return detail::invoke(0, "Neg", {}, {x});
}

struct NegativeLogLikelihoodLossAttributes {
  std::optional<int64_t> ignore_index{};
  std::string reduction{};  ///< The first of "mean", "sum", "none".
};

/// `NegativeLogLikelihoodLoss`.
inline Tensor negative_log_likelihood_loss(const Operand &input, const Operand &target, const Operand &weight = {},
    const NegativeLogLikelihoodLossAttributes &attributes = {}) {
  return detail::invoke(0, "NegativeLogLikelihoodLoss", {detail::attribute("ignore_index", attributes.ignore_index),
      detail::attribute("reduction", attributes.reduction)},
      {input, target, weight});
}

struct NonMaxSuppressionAttributes {
  std::optional<bool> center_point_box{};  ///< Default: false.
};

/// `NonMaxSuppression`.
inline Tensor non_max_suppression(const Operand &boxes, const Operand &scores,
    const Operand &max_output_boxes_per_class = {}, const Operand &iou_threshold = {},
    const Operand &score_threshold = {}, const NonMaxSuppressionAttributes &attributes = {}) {
  return detail::invoke(0, "NonMaxSuppression", {detail::attribute("center_point_box", attributes.center_point_box)},
      {boxes, scores, max_output_boxes_per_class, iou_threshold, score_threshold});
}

/// `NonZero`.
inline Tensor non_zero(const Operand &x) {
  return detail::invoke(0, "NonZero", {}, {x});
}

/// `Not`.
inline Tensor not_(const Operand &x) {
  return detail::invoke(0, "Not", {}, {x});
}

struct OneHotAttributes {
  std::optional<int64_t> axis{};  ///< Default: -1.
};

/// `OneHot`.
inline Tensor one_hot(const Operand &indices, const Operand &depth, const Operand &values,
    const OneHotAttributes &attributes = {}) {
  return detail::invoke(0, "OneHot", {detail::attribute("axis", attributes.axis)},
      {indices, depth, values});
}

/// `Or`.
inline Tensor or_(const Operand &a, const Operand &b) {
  return detail::invoke(0, "Or", {}, {a, b});
}

/// `PRelu`.
inline Tensor p_relu(const Operand &x, const Operand &slope) {
  return detail::invoke(0, "PRelu", {}, {x, slope});
}

struct PackAttributes {
  std::optional<int64_t> axis{};  ///< Default: -1.
  std::optional<int64_t> bits{};
  std::optional<int64_t> group_size{};
  uint32_t output_type{};  ///< Default: "uint8".
  std::optional<int64_t> radix{};
};

/// `Pack`.
inline Tensor pack(const Operand &x, const PackAttributes &attributes = {}) {
  return detail::invoke(0, "Pack", {detail::attribute("axis", attributes.axis),
      detail::attribute("bits", attributes.bits), detail::attribute("group_size", attributes.group_size),
      detail::attribute("output_type", attributes.output_type), detail::attribute("radix", attributes.radix)},
      {x});
}

struct PadAttributes {
  std::string mode{};  ///< The first of "constant", "reflect", "edge", "wrap".
  Number value{};
};

/// `Pad`.
inline Tensor pad(const Operand &data, const Operand &pads = {}, const Operand &constant_value = {},
    const Operand &axes = {}, const PadAttributes &attributes = {}) {
  return detail::invoke(0, "Pad", {detail::attribute("mode", attributes.mode),
      detail::attribute("value", attributes.value)},
      {data, pads, constant_value, axes});
}

/// `Pow`.
inline Tensor pow(const Operand &x, const Operand &y) {
  return detail::invoke(0, "Pow", {}, {x, y});
}

struct QLinearConvAttributes {
  std::string auto_pad{};  ///< The first of "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID".
  Ints dilations{};
  std::optional<int64_t> group{};  ///< Default: 1.
  Ints kernel_shape{};
  Ints pads{};
  Ints strides{};
};

/// `QLinearConv`.
inline Tensor qlinear_conv(const Operand &x, const Operand &x_scale, const Operand &x_zero_point, const Operand &w,
    const Operand &w_scale, const Operand &w_zero_point, const Operand &y_scale, const Operand &y_zero_point,
    const Operand &b = {}, const QLinearConvAttributes &attributes = {}) {
  return detail::invoke(0, "QLinearConv", {detail::attribute("auto_pad", attributes.auto_pad),
      detail::attribute("dilations", attributes.dilations), detail::attribute("group", attributes.group),
      detail::attribute("kernel_shape", attributes.kernel_shape), detail::attribute("pads", attributes.pads),
      detail::attribute("strides", attributes.strides)},
      {x, x_scale, x_zero_point, w, w_scale, w_zero_point, y_scale, y_zero_point, b});
}

/// `QLinearMatMul`.
inline Tensor qlinear_matmul(const Operand &a, const Operand &a_scale, const Operand &a_zero_point, const Operand &b,
    const Operand &b_scale, const Operand &b_zero_point, const Operand &y_scale, const Operand &y_zero_point) {
  return detail::invoke(0, "QLinearMatMul", {}, {a, a_scale, a_zero_point, b, b_scale, b_zero_point, y_scale,
      y_zero_point});
}

struct QuantizeLinearAttributes {
  std::optional<int64_t> axis{};  ///< Default: 1.
  std::optional<int64_t> block_size{};  ///< Default: 0.
  uint32_t output_dtype{};
  uint32_t precision{};
  std::optional<bool> saturate{};  ///< Default: true.
};

/// `QuantizeLinear`.
inline Tensor quantize_linear(const Operand &x, const Operand &y_scale, const Operand &y_zero_point = {},
    const QuantizeLinearAttributes &attributes = {}) {
  return detail::invoke(0, "QuantizeLinear", {detail::attribute("axis", attributes.axis),
      detail::attribute("block_size", attributes.block_size),
      detail::attribute("output_dtype", attributes.output_dtype), detail::attribute("precision", attributes.precision),
      detail::attribute("saturate", attributes.saturate)},
      {x, y_scale, y_zero_point});
}

struct RandomNormalAttributes {
  uint32_t dtype{};  ///< Default: "float32".
  std::optional<double> mean{};  ///< Default: 0.0.
  std::optional<double> scale{};  ///< Default: 1.0.
  std::optional<double> seed{};
  Ints shape{};  ///< Required.
};

/// `RandomNormal`.
inline Tensor random_normal(const Channel &channel, const RandomNormalAttributes &attributes) {
  return detail::invoke(channel.get(), "RandomNormal", {detail::attribute("dtype", attributes.dtype),
      detail::attribute("mean", attributes.mean), detail::attribute("scale", attributes.scale),
      detail::attribute("seed", attributes.seed), detail::attribute("shape", attributes.shape)},
      {});
}

struct RandomNormalLikeAttributes {
  uint32_t dtype{};
  std::optional<double> mean{};  ///< Default: 0.0.
  std::optional<double> scale{};  ///< Default: 1.0.
  std::optional<double> seed{};
};

/// `RandomNormalLike`.
inline Tensor random_normal_like(const Operand &input, const RandomNormalLikeAttributes &attributes = {}) {
  return detail::invoke(0, "RandomNormalLike", {detail::attribute("dtype", attributes.dtype),
      detail::attribute("mean", attributes.mean), detail::attribute("scale", attributes.scale),
      detail::attribute("seed", attributes.seed)},
      {input});
}

struct RandomUniformAttributes {
  uint32_t dtype{};  ///< Default: "float32".
  std::optional<double> high{};  ///< Default: 1.0.
  std::optional<double> low{};  ///< Default: 0.0.
  std::optional<double> seed{};
  Ints shape{};  ///< Required.
};

/// `RandomUniform`.
inline Tensor random_uniform(const Channel &channel, const RandomUniformAttributes &attributes) {
  return detail::invoke(channel.get(), "RandomUniform", {detail::attribute("dtype", attributes.dtype),
      detail::attribute("high", attributes.high), detail::attribute("low", attributes.low),
      detail::attribute("seed", attributes.seed), detail::attribute("shape", attributes.shape)},
      {});
}

struct RandomUniformLikeAttributes {
  uint32_t dtype{};
  std::optional<double> high{};  ///< Default: 1.0.
  std::optional<double> low{};  ///< Default: 0.0.
  std::optional<double> seed{};
};

/// `RandomUniformLike`.
inline Tensor random_uniform_like(const Operand &input, const RandomUniformLikeAttributes &attributes = {}) {
  return detail::invoke(0, "RandomUniformLike", {detail::attribute("dtype", attributes.dtype),
      detail::attribute("high", attributes.high), detail::attribute("low", attributes.low),
      detail::attribute("seed", attributes.seed)},
      {input});
}

struct RangeAttributes {
  uint32_t stash_type{};  ///< Default: "float32".
};

/// `Range`.
inline Tensor range(const Channel &channel, const Operand &start, const Operand &limit, const Operand &delta,
    const RangeAttributes &attributes = {}) {
  return detail::invoke(channel.get(), "Range", {detail::attribute("stash_type", attributes.stash_type)},
      {start, limit, delta});
}

/// `Reciprocal`.
inline Tensor reciprocal(const Operand &x) {
  return detail::invoke(0, "Reciprocal", {}, {x});
}

struct ReduceL1Attributes {
  std::optional<bool> keepdims{};  ///< Default: true.
  std::optional<bool> noop_with_empty_axes{};  ///< Default: false.
};

/// `ReduceL1`.
inline Tensor reduce_l1(const Operand &data, const Operand &axes = {}, const ReduceL1Attributes &attributes = {}) {
  return detail::invoke(0, "ReduceL1", {detail::attribute("keepdims", attributes.keepdims),
      detail::attribute("noop_with_empty_axes", attributes.noop_with_empty_axes)},
      {data, axes});
}

struct ReduceL2Attributes {
  std::optional<bool> keepdims{};  ///< Default: true.
  std::optional<bool> noop_with_empty_axes{};  ///< Default: false.
};

/// `ReduceL2`.
inline Tensor reduce_l2(const Operand &data, const Operand &axes = {}, const ReduceL2Attributes &attributes = {}) {
  return detail::invoke(0, "ReduceL2", {detail::attribute("keepdims", attributes.keepdims),
      detail::attribute("noop_with_empty_axes", attributes.noop_with_empty_axes)},
      {data, axes});
}

struct ReduceLogSumAttributes {
  std::optional<bool> keepdims{};  ///< Default: true.
  std::optional<bool> noop_with_empty_axes{};  ///< Default: false.
};

/// `ReduceLogSum`.
inline Tensor reduce_log_sum(const Operand &data, const Operand &axes = {},
    const ReduceLogSumAttributes &attributes = {}) {
  return detail::invoke(0, "ReduceLogSum", {detail::attribute("keepdims", attributes.keepdims),
      detail::attribute("noop_with_empty_axes", attributes.noop_with_empty_axes)},
      {data, axes});
}

struct ReduceLogSumExpAttributes {
  std::optional<bool> keepdims{};  ///< Default: true.
  std::optional<bool> noop_with_empty_axes{};  ///< Default: false.
};

/// `ReduceLogSumExp`.
inline Tensor reduce_log_sum_exp(const Operand &data, const Operand &axes = {},
    const ReduceLogSumExpAttributes &attributes = {}) {
  return detail::invoke(0, "ReduceLogSumExp", {detail::attribute("keepdims", attributes.keepdims),
      detail::attribute("noop_with_empty_axes", attributes.noop_with_empty_axes)},
      {data, axes});
}

struct ReduceMaxAttributes {
  std::optional<bool> keepdims{};  ///< Default: true.
  std::optional<bool> noop_with_empty_axes{};  ///< Default: false.
};

/// `ReduceMax`.
inline Tensor reduce_max(const Operand &data, const Operand &axes = {}, const ReduceMaxAttributes &attributes = {}) {
  return detail::invoke(0, "ReduceMax", {detail::attribute("keepdims", attributes.keepdims),
      detail::attribute("noop_with_empty_axes", attributes.noop_with_empty_axes)},
      {data, axes});
}

struct ReduceMeanAttributes {
  std::optional<bool> keepdims{};  ///< Default: true.
  std::optional<bool> noop_with_empty_axes{};  ///< Default: false.
};

/// `ReduceMean`.
inline Tensor reduce_mean(const Operand &data, const Operand &axes = {}, const ReduceMeanAttributes &attributes = {}) {
  return detail::invoke(0, "ReduceMean", {detail::attribute("keepdims", attributes.keepdims),
      detail::attribute("noop_with_empty_axes", attributes.noop_with_empty_axes)},
      {data, axes});
}

struct ReduceMinAttributes {
  std::optional<bool> keepdims{};  ///< Default: true.
  std::optional<bool> noop_with_empty_axes{};  ///< Default: false.
};

/// `ReduceMin`.
inline Tensor reduce_min(const Operand &data, const Operand &axes = {}, const ReduceMinAttributes &attributes = {}) {
  return detail::invoke(0, "ReduceMin", {detail::attribute("keepdims", attributes.keepdims),
      detail::attribute("noop_with_empty_axes", attributes.noop_with_empty_axes)},
      {data, axes});
}

struct ReduceProdAttributes {
  std::optional<bool> keepdims{};  ///< Default: true.
  std::optional<bool> noop_with_empty_axes{};  ///< Default: false.
};

/// `ReduceProd`.
inline Tensor reduce_prod(const Operand &data, const Operand &axes = {}, const ReduceProdAttributes &attributes = {}) {
  return detail::invoke(0, "ReduceProd", {detail::attribute("keepdims", attributes.keepdims),
      detail::attribute("noop_with_empty_axes", attributes.noop_with_empty_axes)},
      {data, axes});
}

struct ReduceSumAttributes {
  std::optional<bool> keepdims{};  ///< Default: true.
  std::optional<bool> noop_with_empty_axes{};  ///< Default: false.
};

/// `ReduceSum`.
inline Tensor reduce_sum(const Operand &data, const Operand &axes = {}, const ReduceSumAttributes &attributes = {}) {
  return detail::invoke(0, "ReduceSum", {detail::attribute("keepdims", attributes.keepdims),
      detail::attribute("noop_with_empty_axes", attributes.noop_with_empty_axes)},
      {data, axes});
}

struct ReduceSumSquareAttributes {
  std::optional<bool> keepdims{};  ///< Default: true.
  std::optional<bool> noop_with_empty_axes{};  ///< Default: false.
};

/// `ReduceSumSquare`.
inline Tensor reduce_sum_square(const Operand &data, const Operand &axes = {},
    const ReduceSumSquareAttributes &attributes = {}) {
  return detail::invoke(0, "ReduceSumSquare", {detail::attribute("keepdims", attributes.keepdims),
      detail::attribute("noop_with_empty_axes", attributes.noop_with_empty_axes)},
      {data, axes});
}

/// `Relu`.
inline Tensor relu(const Operand &x) {
  return detail::invoke(0, "Relu", {}, {x});
}

struct ReshapeAttributes {
  std::optional<bool> allowzero{};  ///< Default: false.
};

/// `Reshape`.
inline Tensor reshape(const Operand &data, const Operand &shape = {}, const ReshapeAttributes &attributes = {}) {
  return detail::invoke(0, "Reshape", {detail::attribute("allowzero", attributes.allowzero)},
      {data, shape});
}

struct ResizeAttributes {
  std::optional<bool> antialias{};  ///< Default: false.
  Ints axes{};
  /// The first of "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
  /// "tf_half_pixel_for_nn", "tf_crop_and_resize".
  std::string coordinate_transformation_mode{};
  std::optional<double> cubic_coeff_a{};  ///< Default: -0.75.
  std::optional<bool> exclude_outside{};  ///< Default: false.
  std::optional<double> extrapolation_value{};  ///< Default: 0.0.
  std::string keep_aspect_ratio_policy{};  ///< The first of "stretch", "not_larger", "not_smaller".
  std::string mode{};  ///< The first of "nearest", "linear", "cubic".
  std::string nearest_mode{};  ///< The first of "round_prefer_floor", "round_prefer_ceil", "floor", "ceil".
};

/// `Resize`.
inline Tensor resize(const Operand &x, const Operand &roi = {}, const Operand &scales = {}, const Operand &sizes = {},
    const ResizeAttributes &attributes = {}) {
  return detail::invoke(0, "Resize", {detail::attribute("antialias", attributes.antialias),
      detail::attribute("axes", attributes.axes),
      detail::attribute("coordinate_transformation_mode", attributes.coordinate_transformation_mode),
      detail::attribute("cubic_coeff_a", attributes.cubic_coeff_a),
      detail::attribute("exclude_outside", attributes.exclude_outside),
      detail::attribute("extrapolation_value", attributes.extrapolation_value),
      detail::attribute("keep_aspect_ratio_policy", attributes.keep_aspect_ratio_policy),
      detail::attribute("mode", attributes.mode), detail::attribute("nearest_mode", attributes.nearest_mode)},
      {x, roi, scales, sizes});
}

struct ReverseSequenceAttributes {
  std::optional<int64_t> batch_axis{};  ///< Default: 1.
  std::optional<int64_t> time_axis{};  ///< Default: 0.
};

/// `ReverseSequence`.
inline Tensor reverse_sequence(const Operand &input, const Operand &sequence_lens,
    const ReverseSequenceAttributes &attributes = {}) {
  return detail::invoke(0, "ReverseSequence", {detail::attribute("batch_axis", attributes.batch_axis),
      detail::attribute("time_axis", attributes.time_axis)},
      {input, sequence_lens});
}

struct RMSNormalizationAttributes {
  std::optional<int64_t> axis{};  ///< Default: -1.
  std::optional<double> epsilon{};  ///< Default: 0.00001.
  uint32_t stash_type{};  ///< Default: "float32".
};

/// `RMSNormalization`.
inline Tensor rms_normalization(const Operand &x, const Operand &scale,
    const RMSNormalizationAttributes &attributes = {}) {
  return detail::invoke(0, "RMSNormalization", {detail::attribute("axis", attributes.axis),
      detail::attribute("epsilon", attributes.epsilon), detail::attribute("stash_type", attributes.stash_type)},
      {x, scale});
}

struct RNNAttributes {
  std::vector<double> activation_alpha{};
  std::vector<double> activation_beta{};
  std::vector<const char *> activations{};
  std::optional<double> clip{};
  std::string direction{};  ///< The first of "forward", "reverse", "bidirectional".
  std::optional<int64_t> hidden_size{};
  std::optional<bool> layout{};  ///< Default: false.
};

/// `RNN`. Outputs: Y, [Y_h].
template <size_t Count = 1>
Outputs<Count> rnn(const Operand &x, const Operand &w, const Operand &r, const Operand &b = {},
    const Operand &sequence_lens = {}, const Operand &initial_h = {}, const RNNAttributes &attributes = {}) {
  return detail::invoke<Count>(0, "RNN", {detail::attribute("activation_alpha", attributes.activation_alpha),
      detail::attribute("activation_beta", attributes.activation_beta),
      detail::attribute("activations", attributes.activations), detail::attribute("clip", attributes.clip),
      detail::attribute("direction", attributes.direction), detail::attribute("hidden_size", attributes.hidden_size),
      detail::attribute("layout", attributes.layout)},
      {x, w, r, b, sequence_lens, initial_h});
}

struct RoiAlignAttributes {
  std::string coordinate_transformation_mode{};  ///< The first of "half_pixel", "output_half_pixel".
  std::string mode{};  ///< The first of "avg", "max".
  std::optional<int64_t> output_height{};  ///< Default: 1.
  std::optional<int64_t> output_width{};  ///< Default: 1.
  std::optional<int64_t> sampling_ratio{};  ///< Default: 0.
  std::optional<double> spatial_scale{};  ///< Default: 1.0.
};

/// `RoiAlign`.
inline Tensor roi_align(const Operand &x, const Operand &rois, const Operand &batch_indices,
    const RoiAlignAttributes &attributes = {}) {
  return detail::invoke(0, "RoiAlign", {
      detail::attribute("coordinate_transformation_mode", attributes.coordinate_transformation_mode),
      detail::attribute("mode", attributes.mode), detail::attribute("output_height", attributes.output_height),
      detail::attribute("output_width", attributes.output_width),
      detail::attribute("sampling_ratio", attributes.sampling_ratio),
      detail::attribute("spatial_scale", attributes.spatial_scale)},
      {x, rois, batch_indices});
}

struct RotaryEmbeddingAttributes {
  std::optional<bool> interleaved{};  ///< Default: false.
  std::optional<int64_t> num_heads{};
  std::optional<int64_t> rotary_embedding_dim{};  ///< Default: 0.
};

/// `RotaryEmbedding`.
inline Tensor rotary_embedding(const Operand &x, const Operand &cos_cache, const Operand &sin_cache,
    const Operand &position_ids = {}, const RotaryEmbeddingAttributes &attributes = {}) {
  return detail::invoke(0, "RotaryEmbedding", {detail::attribute("interleaved", attributes.interleaved),
      detail::attribute("num_heads", attributes.num_heads),
      detail::attribute("rotary_embedding_dim", attributes.rotary_embedding_dim)},
      {x, cos_cache, sin_cache, position_ids});
}

/// `Round`.
inline Tensor round(const Operand &x) {
  return detail::invoke(0, "Round", {}, {x});
}

struct ScatterAttributes {
  std::optional<int64_t> axis{};  ///< Default: 0.
};

/// `Scatter`.
inline Tensor scatter(const Operand &data, const Operand &indices, const Operand &updates,
    const ScatterAttributes &attributes = {}) {
  return detail::invoke(0, "Scatter", {detail::attribute("axis", attributes.axis)},
      {data, indices, updates});
}

struct ScatterElementsAttributes {
  std::optional<int64_t> axis{};  ///< Default: 0.
  std::string reduction{};  ///< The first of "none", "add", "mul", "max", "min", "mean".
};

/// `ScatterElements`.
inline Tensor scatter_elements(const Operand &data, const Operand &indices, const Operand &updates,
    const ScatterElementsAttributes &attributes = {}) {
  return detail::invoke(0, "ScatterElements", {detail::attribute("axis", attributes.axis),
      detail::attribute("reduction", attributes.reduction)},
      {data, indices, updates});
}

struct ScatterNDAttributes {
  std::string reduction{};  ///< The first of "none", "add", "mul", "max", "min", "mean".
};

/// `ScatterND`.
inline Tensor scatter_nd(const Operand &data, const Operand &indices, const Operand &updates,
    const ScatterNDAttributes &attributes = {}) {
  return detail::invoke(0, "ScatterND", {detail::attribute("reduction", attributes.reduction)},
      {data, indices, updates});
}

struct SeluAttributes {
  std::optional<double> alpha{};  ///< Default: 1.6732632.
  std::optional<double> gamma{};  ///< Default: 1.050701.
};

/// `Selu`.
inline Tensor selu(const Operand &x, const SeluAttributes &attributes = {}) {
  return detail::invoke(0, "Selu", {detail::attribute("alpha", attributes.alpha),
      detail::attribute("gamma", attributes.gamma)},
      {x});
}

struct ShapeAttributes {
  std::optional<int64_t> end{};
  std::optional<int64_t> start{};  ///< Default: 0.
};

/// `Shape`.
inline Tensor shape(const Operand &data, const ShapeAttributes &attributes = {}) {
  return detail::invoke(0, "Shape", {detail::attribute("end", attributes.end),
      detail::attribute("start", attributes.start)},
      {data});
}

struct ShrinkAttributes {
  std::optional<double> bias{};  ///< Default: 0.0.
  std::optional<double> lambd{};  ///< Default: 0.5.
};

/// `Shrink`.
inline Tensor shrink(const Operand &input, const ShrinkAttributes &attributes = {}) {
  return detail::invoke(0, "Shrink", {detail::attribute("bias", attributes.bias),
      detail::attribute("lambd", attributes.lambd)},
      {input});
}

/// `Sigmoid`.
inline Tensor sigmoid(const Operand &x) {
  return detail::invoke(0, "Sigmoid", {}, {x});
}

/// `Sign`.
inline Tensor sign(const Operand &input) {
  return detail::invoke(0, "Sign", {}, {input});
}

/// `Sin`.
inline Tensor sin(const Operand &input) {
  return detail::invoke(0, "Sin", {}, {input});
}

/// `Sinh`.
inline Tensor sinh(const Operand &input) {
  return detail::invoke(0, "Sinh", {}, {input});
}

/// `Size`.
inline Tensor size(const Operand &data) {
  return detail::invoke(0, "Size", {}, {data});
}

/// `Slice`.
inline Tensor slice(const Operand &data, const Operand &starts = {}, const Operand &ends = {}, const Operand &axes = {},
    const Operand &steps = {}) {
  return detail::invoke(0, "Slice", {}, {data, starts, ends, axes, steps});
}

struct SoftmaxAttributes {
  std::optional<int64_t> axis{};  ///< Default: -1.
};

/// `Softmax`.
inline Tensor softmax(const Operand &input, const SoftmaxAttributes &attributes = {}) {
  return detail::invoke(0, "Softmax", {detail::attribute("axis", attributes.axis)},
      {input});
}

struct SoftmaxCrossEntropyLossAttributes {
  std::optional<int64_t> ignore_index{};
  std::string reduction{};  ///< The first of "mean", "sum", "none".
};

/// `SoftmaxCrossEntropyLoss`. Outputs: output, [log_prob].
template <size_t Count = 1>
Outputs<Count> softmax_cross_entropy_loss(const Operand &scores, const Operand &labels, const Operand &weights = {},
    const SoftmaxCrossEntropyLossAttributes &attributes = {}) {
  return detail::invoke<Count>(0, "SoftmaxCrossEntropyLoss", {
      detail::attribute("ignore_index", attributes.ignore_index), detail::attribute("reduction", attributes.reduction)},
      {scores, labels, weights});
}

/// `Softplus`.
inline Tensor softplus(const Operand &x) {
  return detail::invoke(0, "Softplus", {}, {x});
}

/// `Softsign`.
inline Tensor softsign(const Operand &input) {
  return detail::invoke(0, "Softsign", {}, {input});
}

struct SpaceToDepthAttributes {
  std::optional<int64_t> blocksize{};  ///< Required.
  std::string mode{};  ///< The first of "DCR", "CRD".
};

/// `SpaceToDepth`.
inline Tensor space_to_depth(const Operand &input, const SpaceToDepthAttributes &attributes) {
  return detail::invoke(0, "SpaceToDepth", {detail::attribute("blocksize", attributes.blocksize),
      detail::attribute("mode", attributes.mode)},
      {input});
}

struct SplitAttributes {
  std::optional<int64_t> axis{};  ///< Default: 0.
  std::optional<int64_t> num_outputs{};
};

/// `Split`.
inline std::vector<Tensor> split(const Operand &input, size_t output_count, const Operand &split = {},
    const SplitAttributes &attributes = {}) {
  return detail::invoke(0, "Split", {detail::attribute("axis", attributes.axis),
      detail::attribute("num_outputs", attributes.num_outputs)},
      {input, split}, output_count);
}

/// `Sqrt`.
inline Tensor sqrt(const Operand &x) {
  return detail::invoke(0, "Sqrt", {}, {x});
}

/// `Squeeze`.
inline Tensor squeeze(const Operand &data, const Operand &axes = {}) {
  return detail::invoke(0, "Squeeze", {}, {data, axes});
}

struct STFTAttributes {
  std::optional<bool> onesided{};  ///< Default: true.
};

/// `STFT`.
inline Tensor stft(const Operand &signal, const Operand &frame_step, const Operand &window = {},
    const Operand &frame_length = {}, const STFTAttributes &attributes = {}) {
  return detail::invoke(0, "STFT", {detail::attribute("onesided", attributes.onesided)},
      {signal, frame_step, window, frame_length});
}

/// `Sub`.
inline Tensor sub(const Operand &a, const Operand &b) {
  return detail::invoke(0, "Sub", {}, {a, b});
}

/// `Sum`.
inline Tensor sum(Operands data) {
  return detail::invoke(0, "Sum", {}, std::move(data).after({}));
}

struct SwiGLUAttributes {
  std::optional<double> alpha{};  ///< Default: 1.0.
};

/// `SwiGLU`.
inline Tensor swiglu(const Operand &a, const Operand &b, const SwiGLUAttributes &attributes = {}) {
  return detail::invoke(0, "SwiGLU", {detail::attribute("alpha", attributes.alpha)},
      {a, b});
}

struct SwishAttributes {
  std::optional<double> alpha{};  ///< Default: 1.0.
};

/// `Swish`.
inline Tensor swish(const Operand &x, const SwishAttributes &attributes = {}) {
  return detail::invoke(0, "Swish", {detail::attribute("alpha", attributes.alpha)},
      {x});
}

/// `Tan`.
inline Tensor tan(const Operand &input) {
  return detail::invoke(0, "Tan", {}, {input});
}

/// `Tanh`.
inline Tensor tanh(const Operand &input) {
  return detail::invoke(0, "Tanh", {}, {input});
}

struct TensorScatterAttributes {
  std::optional<int64_t> axis{};  ///< Default: -2.
  std::string mode{};  ///< The first of "linear", "circular".
};

/// `TensorScatter`.
inline Tensor tensor_scatter(const Operand &past_cache, const Operand &update, const Operand &write_indices = {},
    const TensorScatterAttributes &attributes = {}) {
  return detail::invoke(0, "TensorScatter", {detail::attribute("axis", attributes.axis),
      detail::attribute("mode", attributes.mode)},
      {past_cache, update, write_indices});
}

struct ThresholdedReluAttributes {
  std::optional<double> alpha{};  ///< Default: 1.0.
};

/// `ThresholdedRelu`.
inline Tensor thresholded_relu(const Operand &x, const ThresholdedReluAttributes &attributes = {}) {
  return detail::invoke(0, "ThresholdedRelu", {detail::attribute("alpha", attributes.alpha)},
      {x});
}

/// `Tile`.
inline Tensor tile(const Operand &input, const Operand &repeats) {
  return detail::invoke(0, "Tile", {}, {input, repeats});
}

struct TopKAttributes {
  std::optional<int64_t> axis{};  ///< Default: -1.
  std::optional<bool> largest{};  ///< Default: true.
  std::optional<bool> sorted{};  ///< Default: true.
};

/// `TopK`. Outputs: Values, Indices.
inline Outputs<2> top_k(const Operand &x, const Operand &k = {}, const TopKAttributes &attributes = {}) {
  return detail::invoke<2>(0, "TopK", {detail::attribute("axis", attributes.axis),
      detail::attribute("largest", attributes.largest), detail::attribute("sorted", attributes.sorted)},
      {x, k});
}

struct TransposeAttributes {
  Ints perm{};
};

/// `Transpose`.
inline Tensor transpose(const Operand &data, const TransposeAttributes &attributes = {}) {
  return detail::invoke(0, "Transpose", {detail::attribute("perm", attributes.perm)},
      {data});
}

struct TriluAttributes {
  std::optional<bool> upper{};  ///< Default: true.
};

/// `Trilu`.
inline Tensor trilu(const Operand &input, const Operand &k = {}, const TriluAttributes &attributes = {}) {
  return detail::invoke(0, "Trilu", {detail::attribute("upper", attributes.upper)},
      {input, k});
}

struct UniqueAttributes {
  std::optional<int64_t> axis{};
  std::optional<bool> sorted{};  ///< Default: true.
};

/// `Unique`. Outputs: Y, [indices], [inverse_indices], [counts].
template <size_t Count = 1>
Outputs<Count> unique(const Operand &x, const UniqueAttributes &attributes = {}) {
  return detail::invoke<Count>(0, "Unique", {detail::attribute("axis", attributes.axis),
      detail::attribute("sorted", attributes.sorted)},
      {x});
}

struct UnpackAttributes {
  std::optional<int64_t> axis{};  ///< Default: -1.
  std::optional<int64_t> bits{};
  std::optional<int64_t> group_size{};
  std::optional<int64_t> radix{};
};

/// `Unpack`.
inline Tensor unpack(const Operand &x, const Operand &count, const UnpackAttributes &attributes = {}) {
  return detail::invoke(0, "Unpack", {detail::attribute("axis", attributes.axis),
      detail::attribute("bits", attributes.bits), detail::attribute("group_size", attributes.group_size),
      detail::attribute("radix", attributes.radix)},
      {x, count});
}

/// `Unsqueeze`.
inline Tensor unsqueeze(const Operand &data, const Operand &axes = {}) {
  return detail::invoke(0, "Unsqueeze", {}, {data, axes});
}

struct UpsampleAttributes {
  std::string mode{};  ///< The first of "nearest", "linear", "bilinear".
};

/// `Upsample`.
inline Tensor upsample(const Operand &x, const Operand &scales = {}, const UpsampleAttributes &attributes = {}) {
  return detail::invoke(0, "Upsample", {detail::attribute("mode", attributes.mode)},
      {x, scales});
}

/// `Where`.
inline Tensor where(const Operand &condition, const Operand &x, const Operand &y) {
  return detail::invoke(0, "Where", {}, {condition, x, y});
}

/// `Xor`.
inline Tensor xor_(const Operand &a, const Operand &b) {
  return detail::invoke(0, "Xor", {}, {a, b});
}

}  // namespace stoker::ops

#endif
