//! onnxruntime's attention operators, in their forms without past state.

use serde_json::{Value as Json, json};

use super::{Builder, Expansion, Value};

pub(super) static EXPANSIONS: &[Expansion] = &[
    ("Attention", "input weights bias? mask_index? past! attention_bias?", self_attention),
    ("MultiHeadAttention", "query key value bias? key_padding_mask? attention_bias?", multi_head),
];

/// Takes an attribute that is 0. Any other value is lacking.
fn expect_off(b: &mut Builder<'_, '_>, name: &str) {
    b.take(name, |value| (value == 0).then_some(()));
}

fn self_attention(b: &mut Builder<'_, '_>) -> Vec<Value> {
    let [x, weights, bias, mask, _, score_bias] = b.inputs();
    for name in ["do_rotary", "rotary_embedding_dim", "past_present_share_buffer"] {
        expect_off(b, name);
    }
    let product = b.apply("MatMul", &[x, weights]);
    let (projected, sizes) = (b.sum(&[product, bias]), b.attributes.remove("qkv_hidden_sizes"));
    let (parts, is_causal) =
        (b.several("Split", json!({"axis": -1, "split": sizes}), &[projected]), b.flag("unidirectional"));
    attend(b, parts, mask, score_bias, is_causal)
}

fn multi_head(b: &mut Builder<'_, '_>) -> Vec<Value> {
    let [q, k, v, bias, mask, score_bias] = b.inputs();
    let mut parts = [q, k, v];
    expect_off(b, "unidirectional");
    if bias.is_some() {
        let widths = parts.map(|part| b.extent(part, -1));
        let widths = b.with("Concat", json!({"axis": 0}), &widths);
        let biases: [Value; 3] = b.several("Split", json!({}), &[bias, widths]);
        parts = std::array::from_fn(|index| b.sum(&[parts[index], biases[index]]));
    }
    attend(b, parts, mask, score_bias, false)
}

fn attend(b: &mut Builder<'_, '_>, [q, k, v]: [Value; 3], mask: Value, bias: Value, is_causal: bool) -> Vec<Value> {
    let (heads, penalty) = (b.take("num_heads", Json::as_i64), b.float("mask_filter_value", -10000.0));
    let scale = Some(b.float("scale", 0.0)).filter(|&scale| scale != 0.0);
    let penalties = mask.and_then(|_| {
        let choice = [visible_keys(b, mask, k), b.scalar(0.0, q), b.scalar(penalty, q)];
        b.apply("Where", &choice)
    });
    let bias = b.sum(&[penalties, bias]);
    let attributes = json!({"q_num_heads": heads, "kv_num_heads": heads, "scale": scale, "is_causal": is_causal});
    vec![b.with("Attention", attributes, &[q, k, v, bias])]
}

/// Whether each key is seen, as `[batch, 1, 1 or queries, keys]`. A mask's rank, which only a run knows, says whether
/// it has bounds or flags.
fn visible_keys(b: &mut Builder<'_, '_>, mask: Value, k: Value) -> Value {
    let (shape, one) = (b.apply("Shape", &[mask]), b.integers(&[], &[1]));
    let rank = b.apply("Size", &[shape]);
    let has_bounds = b.apply("Equal", &[rank, one]);
    let flags = b.choose(
        has_bounds,
        [&|b| within_bounds(b, mask, k), &|b| {
            let zero = b.scalar(0.0, mask);
            b.apply("Greater", &[mask, zero])
        }],
    );
    let extents = [b.extent(k, 0), b.integers(&[2], &[1, -1]), b.extent(k, -2)];
    let shape = b.with("Concat", json!({"axis": 0}), &extents);
    b.apply("Reshape", &[flags, shape])
}

/// `bounds` has the end of each sequence, and then perhaps the start of each.
fn within_bounds(b: &mut Builder<'_, '_>, bounds: Value, k: Value) -> Value {
    let extents = [b.integers(&[1], &[-1]), b.extent(k, 0), b.integers(&[1], &[1])];
    let shape = b.with("Concat", json!({"axis": 0}), &extents);
    let (rows, two_rows) = (b.apply("Reshape", &[bounds, shape]), b.integers(&[3], &[2, 1, 1]));
    // This refuses a list of any other length.
    let (pair, first) = (b.apply("Expand", &[rows, two_rows]), b.integers(&[], &[0]));
    let (ends, total) = (b.apply("Gather", &[pair, first]), b.with("ReduceSum", json!({"axes": [0]}), &[rows]));
    let (starts, positions) = (b.apply("Sub", &[total, ends]), b.positions(k, -2));
    let tests = [b.apply("GreaterOrEqual", &[positions, starts]), b.apply("Less", &[positions, ends])];
    b.apply("And", &tests)
}
