//! Inlining the functions that a model defines.

use std::collections::HashMap;

use super::{Importer, Namespace};
use crate::error::{Result, bail};
use crate::interpreter::model::graph::Node;
use crate::interpreter::model::opsets;
use crate::interpreter::model::proto::{AttributeProto, FunctionProto, NodeProto};

impl Importer<'_> {
    pub(super) fn inline(
        &mut self,
        function: &FunctionProto,
        proto: &NodeProto,
        call: &Node,
        caller: &Namespace<'_>,
        nodes: &mut Vec<Node>,
    ) -> Result<()> {
        if call.inputs.len() > function.input.len() || call.outputs.len() > function.output.len() {
            bail!(Argument, "it has more inputs or outputs than its function");
        }
        let arguments = function.input.iter().enumerate().map(|(index, name)| (name.clone(), call.input(index)));
        let opset = opsets::standard_version(&function.opset_import).unwrap_or(caller.opset);
        let mut names = Namespace { values: arguments.collect(), outer: None, opset, depth: caller.depth + 1 };
        let mut body = function.node.clone();
        let attributes = function.attribute_proto.iter().chain(&proto.attribute);
        bind_attributes(&mut body, &attributes.map(|attribute| (&*attribute.name, attribute)).collect());
        self.nodes(body, &mut names, nodes)?;
        for (&output, name) in call.outputs.iter().zip(&function.output) {
            nodes.push(Node { inputs: vec![names.find(name)?], outputs: vec![output], ..call.clone() });
        }
        Ok(())
    }
}

/// Gives a function's nodes the attributes of one call. An attribute that refers to one that it lacks is left out.
fn bind_attributes(nodes: &mut [NodeProto], given: &HashMap<&str, &AttributeProto>) {
    for node in nodes {
        node.attribute.retain_mut(|attribute| {
            if attribute.ref_attr_name.is_empty() {
                attribute.g.iter_mut().for_each(|body| bind_attributes(&mut body.node, given));
                return true;
            }
            let Some(&value) = given.get(&*attribute.ref_attr_name) else { return false };
            *attribute = AttributeProto { name: attribute.name.clone(), ..value.clone() };
            true
        });
    }
}
