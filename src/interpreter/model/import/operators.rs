//! Nodes that apply an operator, and the old forms that take several of today's.

use serde_json::{Value as Json, json};

use super::{Importer, listed};
use crate::dtype::Dtype;
use crate::error::Result;
use crate::interpreter::model::graph::{Kind, Node};
use crate::interpreter::model::opsets::{self, Attributes, built_in};
use crate::interpreter::model::proto::{NodeProto, TensorFields};
use crate::interpreter::model::tensors;
use crate::interpreter::ops::Op;

impl Importer<'_> {
    pub(super) fn operator(
        &mut self,
        proto: &NodeProto,
        mut attributes: Attributes,
        mut node: Node,
        opset: i64,
        nodes: &mut Vec<Node>,
    ) -> Result<()> {
        let type_name = if opsets::is_standard(&proto.domain) { &*proto.op_type } else { "" };
        // The number of its outputs is the number of parts that `Split` makes.
        while type_name != "Split" && node.outputs.pop_if(|output| output.is_none()).is_some() {}
        let dtype_names = ["to", "dtype", "output_dtype"].into_iter().filter(|_| !type_name.is_empty());
        let mut dtypes = dtype_names.filter_map(|name| attributes.get(name)?.as_i64()).filter(|&number| number != 0);
        if let Some(lacking) = dtypes.find_map(|number| tensors::dtype(number).err()) {
            self.lacking.insert(lacking);
            return Ok(());
        }
        let is_old_training = (type_name, opset < 14, node.outputs.len() > 1) == ("BatchNormalization", true, true);
        if is_old_training {
            attributes.insert("training_mode".to_owned(), json!(1));
        }
        let axis = attributes.get("axis").and_then(Json::as_i64).unwrap_or(1);
        let Some(op) = opsets::operator(proto, attributes.clone(), opset)? else {
            return self.expand(proto, attributes, &node, nodes);
        };
        let op = self.shared(op);
        node.kind = Kind::Op(op.clone());
        match (type_name, opset) {
            ("Softmax" | "LogSoftmax" | "Hardmax", ..13) if axis != -1 => node.kind = Kind::Flattening { op, axis },
            // The mask had the type of the data.
            ("Dropout", ..10) if let (Some(x), Some(&Some(mask))) = (node.input(0), node.outputs.get(1)) => {
                let (flags, cast) = (self.constants.new_value(), Kind::Op(built_in("CastLike", json!({}))?));
                node.outputs[1] = Some(flags);
                nodes.push(Node::new(&node.label, cast, &[flags, x], mask));
            }
            _ if is_old_training && node.outputs.len() > 3 => self.batch_statistics(&mut node, &op, nodes)?,
            _ => {}
        }
        nodes.push(node);
        Ok(())
    }

    /// The one object for all the operators that equal this one.
    pub(super) fn shared(&mut self, op: Op) -> Op {
        self.ops.insert(op.clone());
        self.ops.get(&op).cloned().unwrap_or(op)
    }

    /// Before opset 14, training gave the batch's own mean too, and as in onnxruntime its inverse standard deviation.
    fn batch_statistics(&mut self, node: &mut Node, op: &Op, nodes: &mut Vec<Node>) -> Result<()> {
        let (wanted, variance) = (node.outputs.split_off(3), self.constants.new_value());
        let kind = Kind::Op(built_in("BatchNormalization", json!({"training_mode": 1, "momentum": 0}))?);
        nodes.push(Node { kind, outputs: vec![None, wanted[0], Some(variance)], ..node.clone() });
        let Some(&Some(inverse)) = wanted.get(1) else { return Ok(()) };
        let [epsilon, sum, deviation] = [(); 3].map(|()| self.constants.new_value());
        let number = op.attribute("epsilon").as_f64().unwrap_or_default() as f32;
        self.store(
            epsilon,
            listed(Dtype::Float32, &[], TensorFields { float_data: vec![number], ..Default::default() }),
        );
        for (type_name, inputs, output) in
            [("Add", &[variance, epsilon][..], sum), ("Sqrt", &[sum], deviation), ("Reciprocal", &[deviation], inverse)]
        {
            nodes.push(Node::new(&node.label, Kind::Op(built_in(type_name, json!({}))?), inputs, output));
        }
        Ok(())
    }
}
