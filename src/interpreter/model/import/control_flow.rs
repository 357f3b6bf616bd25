//! Nodes that have graphs as attributes.

use std::collections::HashMap;

use serde_json::Value as Json;

use super::{Importer, Namespace};
use crate::error::{Result, bail, error};
use crate::interpreter::model::graph::{Kind, Node, Scan, SequenceOp};
use crate::interpreter::model::opsets::Attributes;
use crate::interpreter::model::proto::NodeProto;

impl Importer<'_> {
    pub(super) fn control_flow(
        &mut self,
        mut proto: NodeProto,
        attributes: &Attributes,
        node: &mut Node,
        outer: &Namespace<'_>,
    ) -> Result<Kind> {
        let mut declared = Vec::new();
        for name in if proto.op_type == "If" { &["then_branch", "else_branch"][..] } else { &["body"] } {
            let body = proto.attribute.iter_mut().find(|it| it.name == *name).and_then(|it| it.g.take());
            let body = body.ok_or_else(|| error!(Argument, "it needs the graph {name:?}"))?;
            declared = self.declared(body.output.iter());
            let mut names = Namespace { values: HashMap::new(), outer: Some(outer), depth: outer.depth + 1, ..*outer };
            node.bodies.push(self.graph(*body, &mut names)?);
        }
        let (inputs, outputs, body) = (node.inputs.len(), node.outputs.len(), &node.bodies[0]);
        let (kind, fits) = match &*proto.op_type {
            "If" => (Kind::If, node.bodies.iter().all(|it| it.inputs.is_empty() && it.outputs.len() == outputs)),
            "Loop" => {
                node.inputs.resize(inputs.max(2), None);
                let fits = body.inputs.len() == inputs.max(2) && body.outputs.len() > outputs.max(inputs.max(2) - 2);
                (Kind::Loop(declared.into()), fits)
            }
            "Scan" => {
                let is_batched = outer.opset < 9;
                let scanned = attributes.get("num_scan_inputs").and_then(Json::as_u64).unwrap_or(0) as usize;
                let (scanned, states) = (scanned.min(inputs), body.inputs.len().saturating_sub(scanned));
                let item = |name: &str, index| attributes.get(name).and_then(|list| list.get(index)?.as_i64());
                let walks = |count, axes, directions| {
                    let walk = |index: usize| (item(axes, index).unwrap_or(0), item(directions, index) == Some(1));
                    (0..count).map(walk).collect()
                };
                let directions = if is_batched { "directions" } else { "scan_input_directions" };
                let scan = Scan {
                    inputs: walks(scanned, "scan_input_axes", directions),
                    outputs: walks(outputs.saturating_sub(states), "scan_output_axes", "scan_output_directions"),
                    is_batched,
                    declared: declared.into(),
                };
                let fits =
                    (states + scanned, states + scanned + usize::from(is_batched)) == (body.inputs.len(), inputs);
                (Kind::Scan(scan.into()), fits && scanned > 0 && body.outputs.len() == outputs && outputs >= states)
            }
            _ => (Kind::Sequence(SequenceOp::Map), (body.inputs.len(), body.outputs.len()) == (inputs, outputs)),
        };
        if !fits {
            bail!(Argument, "its {inputs} inputs and {outputs} outputs do not match those of its graph");
        }
        Ok(kind)
    }
}
