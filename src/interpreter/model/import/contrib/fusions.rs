//! The products, activations and normalisations into which onnxruntime's optimisers merge several nodes.

use serde_json::{Value as Json, json};

use super::{Builder, Expansion, Value};
use crate::dtype::Dtype;

pub(super) static EXPANSIONS: &[Expansion] = &[
    ("FusedMatMul", "A B", matmul),
    ("FusedGemm", "A B C?", gemm),
    ("FusedConv", "X W B? Z?", conv),
    ("QuickGelu", "X", |b| {
        let alpha = b.float("alpha", 1.702);
        vec![b.with("Swish", json!({"alpha": alpha}), &b.inputs::<1>())]
    }),
    ("BiasGelu", "A B", |b| gelu(b, "none")),
    ("FastGelu", "X bias?", |b| gelu(b, "tanh")),
    ("SimplifiedLayerNormalization", "X scale", |b| {
        let attributes = b.pass("axis epsilon stash_type");
        vec![b.with("RMSNormalization", attributes, &b.inputs::<2>())]
    }),
    ("SkipLayerNormalization", "input skip gamma beta? bias?", |b| {
        let [x, skip, gamma, beta, bias] = b.inputs();
        let [y, sum] = normalize_sum(b, "LayerNormalization", [x, bias, skip], [gamma, beta]);
        vec![y, None, None, sum]
    }),
    ("SkipSimplifiedLayerNormalization", "input skip gamma bias?", |b| {
        let [x, skip, gamma, bias] = b.inputs();
        let [y, sum] = normalize_sum(b, "RMSNormalization", [x, bias, skip], [gamma, None]);
        vec![y, None, None, sum]
    }),
    (
        "EmbedLayerNormalization",
        "input_ids segment_ids? word_embedding position_embedding segment_embedding? gamma beta mask? position_ids?",
        embed,
    ),
];

/// Each activation, with its attributes in the order of `activation_params`.
const ACTIVATIONS: &[(&str, &[&str])] = &[
    ("Clip", &["min", "max"]),
    ("Elu", &["alpha"]),
    ("HardSigmoid", &["alpha", "beta"]),
    ("HardSwish", &[]),
    ("LeakyRelu", &["alpha"]),
    ("Relu", &[]),
    ("Selu", &["alpha", "gamma"]),
    ("Sigmoid", &[]),
    ("Softplus", &[]),
    ("Softsign", &[]),
    ("Tanh", &[]),
    ("ThresholdedRelu", &["alpha"]),
];

/// `FusedConv` lists the activation's parameters, and `FusedGemm` names each.
fn activate(b: &mut Builder<'_, '_>, x: Value) -> Vec<Value> {
    let known = |name: &Json| ACTIVATIONS.iter().find(|(known, _)| name == known);
    let Some(&(type_name, names)) = b.take("activation", known) else { return vec![x] };
    let listed = b.take("activation_params", |list| list.as_array().filter(|it| it.len() == names.len()).cloned());
    let parameters = names.iter().enumerate().filter_map(|(index, &name)| {
        let value = listed.as_ref().map(|list| list[index].clone());
        Some((name, value.or_else(|| b.attributes.remove(&format!("activation_{name}")))?))
    });
    let parameters = Json::from_iter(parameters);
    vec![b.with(type_name, parameters, &[x])]
}

fn matmul(b: &mut Builder<'_, '_>) -> Vec<Value> {
    let [left, right] = b.inputs();
    let factors = [(left, 'A'), (right, 'B')].map(|(x, name)| {
        match (b.flag(&format!("transBatch{name}")), b.flag(&format!("trans{name}"))) {
            (false, false) => x,
            (false, true) => b.permuted(x, "...ij->...ji"),
            (true, false) => b.permuted(x, "i...j->...ij"),
            (true, true) => b.permuted(x, "i...j->...ji"),
        }
    });
    let (product, alpha) = (b.apply("MatMul", &factors), b.float("alpha", 1.0));
    vec![b.scaled(product, alpha)]
}

fn gemm(b: &mut Builder<'_, '_>) -> Vec<Value> {
    let mut attributes = b.pass("alpha beta");
    for name in ["transA", "transB"] {
        attributes[name] = json!(b.flag(name));
    }
    let y = b.with("Gemm", attributes, &b.inputs::<3>());
    activate(b, y)
}

fn conv(b: &mut Builder<'_, '_>) -> Vec<Value> {
    let ([x, weights, bias, residual], window) =
        (b.inputs(), b.pass("auto_pad dilations group kernel_shape pads strides"));
    let y = b.with("Conv", window, &[x, weights, bias]);
    let sum = b.sum(&[y, residual]);
    activate(b, sum)
}

fn gelu(b: &mut Builder<'_, '_>, approximate: &str) -> Vec<Value> {
    let x = b.sum(&b.inputs::<2>());
    vec![b.with("Gelu", json!({"approximate": approximate}), &[x])]
}

/// Returns the normalised sum, and the sum.
fn normalize_sum(b: &mut Builder<'_, '_>, type_name: &str, terms: [Value; 3], [gamma, beta]: [Value; 2]) -> [Value; 2] {
    let (sum, epsilon) = (b.sum(&terms), b.float("epsilon", 1e-12));
    [b.with(type_name, json!({"epsilon": epsilon}), &[sum, gamma, beta]), sum]
}

fn embed(b: &mut Builder<'_, '_>) -> Vec<Value> {
    let [ids, segment_ids, words, positions, segments, gamma, beta, mask, position_ids] = b.inputs();
    let position_ids = position_ids.or_else(|| b.positions(ids, 1));
    let terms = [[words, ids], [positions, position_ids], [segments, segment_ids]]
        .map(|lookup| lookup[0].and(lookup[1]).and_then(|_| b.apply("Gather", &lookup)));
    let [y, sum] = normalize_sum(b, "LayerNormalization", terms, [gamma, beta]);
    // This only says whether the lengths are wanted. They are 0 without a mask.
    b.flag("mask_index_type");
    let mask = mask.or_else(|| b.scaled(ids, 0.0));
    let lengths = b.with("ReduceSum", json!({"axes": [1], "keepdims": 0}), &[mask]);
    vec![y, b.with("Cast", json!({"to": Dtype::Int32 as u32}), &[lengths]), sum]
}
