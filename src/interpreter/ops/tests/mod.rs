//! The structure of lowered graphs. The Python package's tests run them and check their results.

mod custom;

use std::sync::Arc;

use serde_json::json;
use stoker_kernels::Function;

use super::*;
use crate::dtype::Dtype;
use crate::flags::{OperatorTypes, Value as _};

fn tensor(dtype: Dtype, shape: &[i64]) -> Option<OpInput> {
    Some(OpInput { description: Description::new(dtype, shape), value: None })
}

fn floats(shape: &[i64]) -> Option<OpInput> {
    tensor(Dtype::Float32, shape)
}

fn op(type_name: &str, attributes: serde_json::Value) -> Op {
    Op::new(type_name, Some(&attributes.to_string())).unwrap()
}

fn primitives(lowered: &Lowered) -> Vec<Primitive> {
    let primitive = |node: &Node| if let Node::Primitive(it, ..) = node { Some(it.clone()) } else { None };
    lowered.nodes.iter().filter_map(primitive).collect()
}

fn backward(op: &Op, inputs: &[Option<OpInput>], needs: &[bool], has: &[bool]) -> Option<Arc<Backward>> {
    op.backward(inputs, needs, has, false, &Policy::default()).unwrap()
}

#[test]
fn the_blacklists_know_exactly_the_tables_operators() {
    let mut names: Vec<&str> = table::all().map(|operator| operator.name).collect();
    names.sort_unstable();
    assert_eq!(names, OperatorTypes::known().collect::<Vec<_>>());
}

#[test]
fn spellings_of_one_operator_are_equal() {
    let plain = Op::new("Gemm", None).unwrap();
    let spelt = op("Gemm", json!({"transB": false, "beta": 1, "transA": null}));
    assert_eq!((&plain, plain.fingerprint()), (&spelt, spelt.fingerprint()));
    assert_ne!(plain, op("Gemm", json!({"transB": 1})));
    assert_eq!(op("LeakyRelu", json!({"alpha": f64::from(0.01f32)})), op("LeakyRelu", json!({})));
    assert_eq!(op("Cast", json!({"to": 10})), op("Cast", json!({"to": "f16"})));
    assert_eq!(plain.attributes(), r#"{"alpha":1.0,"beta":1.0,"transA":0,"transB":0}"#);
}

#[test]
fn plain_work_is_lowered_to_no_needless_node() {
    let lower = |op: Op, inputs: &[_]| primitives(&op.lower(inputs, 1).unwrap());
    let add = Primitive::Map(Function::Add);
    assert_eq!(lower(op("Add", json!({})), &[floats(&[16]), floats(&[16])]), std::slice::from_ref(&add));
    assert_eq!(
        lower(op("Gemm", json!({"transB": 1})), &[floats(&[2, 3]), floats(&[4, 3]), floats(&[4])]),
        [Primitive::Transpose(vec![1, 0]), Primitive::MatMul, Primitive::Expand, add]
    );
    let normalization = op("LayerNormalization", json!({})).lower(&[floats(&[2, 4]), floats(&[4])], 1).unwrap();
    assert!(matches!(normalization.nodes[..], [Node::Fused { .. }]));
}

#[test]
fn a_direct_kernel_yields_to_the_policy_unless_blacklisted() {
    let forward = Policy { forward: true, ..Policy::default() };
    let spared = Policy { forward_blacklist: OperatorTypes::parse("Relu, softmax").unwrap(), ..forward.clone() };
    for name in ["Softmax", "SoftmaxGrad"] {
        let allowed = [&Policy::default(), &forward, &spared].map(|policy| policy.allows_direct_kernels(name));
        assert_eq!(allowed, [true, false, true]);
    }
}

#[test]
fn a_backward_operator_saves_only_what_it_reads() {
    let saves = |name, inputs: &[_], needs: &[bool], has: &[bool]| {
        let backward = backward(&op(name, json!({})), inputs, needs, has).unwrap();
        (backward.saved_inputs.clone(), backward.saved_outputs.clone())
    };
    let square = [floats(&[3, 3]), floats(&[3, 3])];
    assert_eq!(saves("Add", &square, &[true, true], &[true]), (vec![false, false], vec![false]));
    assert_eq!(saves("MatMul", &square, &[true, false], &[true]), (vec![false, true], vec![false]));
    for name in ["Relu", "Sigmoid", "Tanh", "Softmax", "LogSoftmax"] {
        assert_eq!(saves(name, &square[..1], &[true], &[true]), (vec![false], vec![true]), "{name}");
    }
    let scores = [floats(&[2, 3]), tensor(Dtype::Int64, &[2])];
    let loss = saves("SoftmaxCrossEntropyLoss", &scores, &[true, true], &[true, false]);
    assert_eq!(loss, (vec![false, true], vec![false, true]));
}

#[test]
fn there_is_no_backward_operator_where_no_gradient_flows() {
    let x = [floats(&[3])];
    assert!(backward(&op("Floor", json!({})), &x, &[true], &[true]).is_none());
    assert!(backward(&op("Exp", json!({})), &x, &[false], &[true]).is_none());
    assert!(backward(&op("Exp", json!({})), &x, &[true], &[false]).is_none());
    assert!(backward(&op("Neg", json!({})), &[tensor(Dtype::Int32, &[3])], &[true], &[true]).is_none());
}

#[test]
fn equal_requests_share_one_backward_operator() {
    let ask = |shape| backward(&op("Sin", json!({})), &[floats(shape)], &[true], &[true]).unwrap();
    // Another test may fill the cache, and so empty it, between two calls.
    assert!((0..3).any(|_| Arc::ptr_eq(&ask(&[5]), &ask(&[5]))));
    assert_ne!(ask(&[5]).op, ask(&[6]).op);
    let wrong = ask(&[5]).op.lower(&[floats(&[6]), floats(&[6])], 1);
    assert_eq!(wrong.err().unwrap().message(), "SinGrad: input 0 is float32[6], but it was made for float32[5]");
}

#[test]
fn a_random_mask_is_never_drawn_again_for_the_gradient() {
    let training = Some(OpInput { description: Description::new(Dtype::Bool, &[]), value: Some(vec![1]) });
    let (dropout, inputs, needs) = (op("Dropout", json!({})), [floats(&[9]), None, training], [true, false, false]);
    assert_eq!(dropout.recorded_outputs(1), 2);
    assert_eq!(backward(&dropout, &inputs, &needs, &[true, false]).unwrap().saved_outputs, [false, true]);
    assert!(dropout.backward(&inputs, &needs, &[true], false, &Policy::default()).is_err());
}
