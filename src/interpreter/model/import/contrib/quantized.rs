//! The operators of the QOperator format. Most dequantise, apply a standard operator, and quantise.

use serde_json::{Value as Json, json};

use super::{Builder, Expansion, Value};
use crate::dtype::Dtype;

const UNARY: &str = "X X_scale X_zero_point? Y_scale Y_zero_point?";
const BINARY: &str = "A A_scale A_zero_point? B B_scale B_zero_point? C_scale C_zero_point?";

pub(super) static EXPANSIONS: &[Expansion] = &[
    ("QuantizeLinear", "x y_scale y_zero_point?", |b| standard(b, "QuantizeLinear")),
    ("DequantizeLinear", "x x_scale x_zero_point?", |b| standard(b, "DequantizeLinear")),
    ("QLinearAdd", BINARY, |b| binary(b, "Add", &[])),
    ("QLinearMul", BINARY, |b| binary(b, "Mul", &[])),
    ("QLinearWhere", "condition X x_scale x_zero_point? Y y_scale y_zero_point? z_scale z_zero_point?", |b| {
        binary(b, "Where", &b.inputs::<1>())
    }),
    ("QLinearSigmoid", UNARY, |b| unary(b, |b, x| b.apply("Sigmoid", &[x]))),
    ("QLinearLeakyRelu", UNARY, |b| {
        let alpha = b.pass("alpha");
        unary(b, |b, x| b.with("LeakyRelu", alpha, &[x]))
    }),
    ("QLinearSoftmax", UNARY, |b| unary(b, softmax)),
    ("QLinearGlobalAveragePool", UNARY, |b| pool(b, "GlobalAveragePool", json!({}))),
    ("QLinearAveragePool", UNARY, |b| {
        let window = b.pass("auto_pad ceil_mode count_include_pad kernel_shape pads strides");
        pool(b, "AveragePool", window)
    }),
    ("QLinearConcat", "Y_scale Y_zero_point X X_scale X_zero_point ...", concat),
    ("QGemm", "A a_scale a_zero_point? B b_scale b_zero_point? C? y_scale? y_zero_point?", gemm),
    ("MatMulIntegerToFloat", "A B a_scale b_scale a_zero_point? b_zero_point? bias?", |b| {
        let [left, right, a_scale, b_scale, a_zero, b_zero, bias] = b.inputs();
        let sums = b.apply("MatMulInteger", &[left, right, a_zero, b_zero]);
        let product = rescale(b, sums, [a_scale, b_scale]);
        let y = b.sum(&[product, bias]);
        vec![b.apply("CastLike", &[y, a_scale])]
    }),
];

fn standard(b: &mut Builder<'_, '_>, type_name: &str) -> Vec<Value> {
    let axis = b.pass("axis");
    vec![b.with(type_name, axis, &b.inputs::<3>())]
}

/// The input at this index, which its scale and its zero point follow.
fn dequantize(b: &mut Builder<'_, '_>, index: usize) -> Value {
    b.apply("DequantizeLinear", &[index, index + 1, index + 2].map(|index| b.original.input(index)))
}

/// Quantises with the scale at this index and the zero point after it, or without that to the type of `like`.
fn quantize(b: &mut Builder<'_, '_>, y: Value, index: usize, like: Value) -> Vec<Value> {
    let zero_point = b.original.input(index + 1).or_else(|| b.scalar(0.0, like));
    vec![b.apply("QuantizeLinear", &[y, b.original.input(index), zero_point])]
}

fn unary(b: &mut Builder<'_, '_>, function: impl FnOnce(&mut Builder<'_, '_>, Value) -> Value) -> Vec<Value> {
    let x = dequantize(b, 0);
    let y = function(b, x);
    quantize(b, y, 3, b.original.input(0))
}

/// The two quantised operands follow the `plain` ones.
fn binary(b: &mut Builder<'_, '_>, type_name: &str, plain: &[Value]) -> Vec<Value> {
    let first = plain.len();
    let operands = [plain, &[dequantize(b, first), dequantize(b, first + 3)]].concat();
    let y = b.apply(type_name, &operands);
    quantize(b, y, first + 6, b.original.input(first))
}

fn softmax(b: &mut Builder<'_, '_>, x: Value) -> Value {
    let axis = b.take("axis", Json::as_i64).unwrap_or(-1);
    let y = b.with("Softmax", json!({"axis": axis}), &[x]);
    if b.take("opset", Json::as_i64).is_some_and(|opset| opset < 13) && axis != -1 {
        b.flatten_from(axis);
    }
    y
}

fn pool(b: &mut Builder<'_, '_>, type_name: &str, window: Json) -> Vec<Value> {
    unary(b, |b, x| {
        if !b.flag("channels_last") {
            return b.with(type_name, window, &[x]);
        }
        let x = b.permuted(x, "n...c->nc...");
        let y = b.with(type_name, window, &[x]);
        b.permuted(y, "nc...->n...c")
    })
}

fn concat(b: &mut Builder<'_, '_>) -> Vec<Value> {
    let parts = Vec::from_iter((2..b.original.inputs.len()).step_by(3).map(|index| dequantize(b, index)));
    let axis = b.pass("axis");
    let y = b.with("Concat", axis, &parts);
    quantize(b, y, 0, b.original.input(2))
}

/// The reals that the integer sums of a product stand for.
fn rescale(b: &mut Builder<'_, '_>, sums: Value, scales: [Value; 2]) -> Value {
    let factors = [b.with("Cast", json!({"to": Dtype::Float32 as u32}), &[sums]), b.apply("Mul", &scales)];
    b.apply("Mul", &factors)
}

fn gemm(b: &mut Builder<'_, '_>) -> Vec<Value> {
    let [left, a_scale, a_zero, right, b_scale, b_zero, bias, y_scale] = b.inputs();
    let [left, right] = [(left, "transA"), (right, "transB")]
        .map(|(x, flag)| if b.flag(flag) { b.apply("Transpose", &[x]) } else { x });
    let (product, alpha) = (b.apply("MatMulInteger", &[left, right, a_zero, b_zero]), b.float("alpha", 1.0));
    let (sums, a_scale) = (b.sum(&[product, bias]), b.scaled(a_scale, alpha));
    let y = rescale(b, sums, [a_scale, b_scale]);
    if y_scale.is_some() { quantize(b, y, 7, left) } else { vec![y] }
}
