//! The operators that onnxruntime's quantiser adds to ONNX's own. Each is an operator on reals between
//! `DequantizeLinear` and `QuantizeLinear`, and is imported as those nodes.

use serde_json::{Value as Json, json};

use super::Importer;
use crate::error::{Result, bail};
use crate::interpreter::model::graph::{Kind, Node, ValueId};
use crate::interpreter::model::opsets::{Attributes, built_in};
use crate::interpreter::model::proto::NodeProto;

/// The type of the operator on reals that a node stands for, if it is one of these.
pub(super) fn real_type(proto: &NodeProto) -> Option<&str> {
    let known =
        ["Add", "Mul", "Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool", "Concat", "Where"];
    match (&*proto.domain, &*proto.op_type) {
        ("com.microsoft", "QGemm") => Some("Gemm"),
        ("com.microsoft", name) => name.strip_prefix("QLinear").filter(|name| known.contains(name)),
        _ => None,
    }
}

impl Importer<'_> {
    pub(super) fn quantized_operator(
        &mut self,
        type_name: &str,
        mut attributes: Attributes,
        node: &Node,
        nodes: &mut Vec<Node>,
    ) -> Result<()> {
        if attributes.remove("channels_last").is_some_and(|it| it != 0) {
            bail!(Unsupported, "channels_last must be 0");
        }
        let is_flattening = attributes.remove("opset").and_then(|it| it.as_i64()).is_some_and(|opset| opset < 13);
        // Where each operand starts, which its scale and zero point follow, and where the result's scale is.
        let (operands, result) = match type_name {
            "Add" | "Mul" => (vec![0, 3], 6),
            "Gemm" => (vec![0, 3], 7),
            "Where" => (vec![1, 4], 7),
            "Concat" => ((2..node.inputs.len().max(3)).step_by(3).collect(), 0),
            _ => (vec![0], 3),
        };
        let mut required = operands.iter().flat_map(|&at| [at, at + 1]).chain((type_name != "Gemm").then_some(result));
        if let Some(missing) = required.find(|&at| node.input(at).is_none()) {
            bail!(Argument, "input {missing} is missing");
        }
        let mut add = |kind, inputs: &[Option<ValueId>]| {
            let output = self.constants.new_value();
            nodes.push(Node { inputs: inputs.into(), ..Node::new(&node.label, kind, &[], output) });
            Some(output)
        };
        let op = |type_name, attributes| built_in(type_name, attributes).map(Kind::Op);
        let mut reals = Vec::from_iter((type_name == "Where").then(|| node.input(0)));
        // Only the weights of a product may have more than one scale.
        let axis = i64::from(attributes.get("transB").is_none_or(|it| *it == 0));
        for &at in &operands {
            reals.push(add(
                op("DequantizeLinear", json!({"axis": axis}))?,
                &[at, at + 1, at + 2].map(|it| node.input(it)),
            ));
        }
        if type_name == "Gemm" && node.input(6).is_some() {
            let scale = add(op("Mul", json!({}))?, &[node.input(1), node.input(4)]);
            reals.push(add(op("DequantizeLinear", json!({"axis": -1}))?, &[node.input(6), scale]));
            attributes.insert("beta".to_owned(), attributes.get("alpha").cloned().unwrap_or(json!(1.0)));
        }
        let axis = attributes.get("axis").and_then(Json::as_i64).unwrap_or(-1);
        let real = built_in(type_name, Json::Object(attributes))?;
        let y = add(if is_flattening { Kind::Flattening { op: real, axis } } else { Kind::Op(real) }, &reals);
        if let scale @ Some(_) = node.input(result) {
            let mut zero_point = node.input(result + 1);
            if zero_point.is_none() {
                let zero = add(op("Sub", json!({}))?, &[scale; 2]);
                zero_point = add(op("CastLike", json!({}))?, &[zero, node.input(operands[0])]);
            }
            add(op("QuantizeLinear", json!({}))?, &[y, scale, zero_point]);
        }
        nodes.last_mut().expect("nodes were added").outputs.clone_from(&node.outputs);
        Ok(())
    }
}
