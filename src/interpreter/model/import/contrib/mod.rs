//! onnxruntime's contrib operators, which its quantiser and optimisers write. Each is expanded into standard nodes.

mod attention;
mod builder;
mod fusions;
mod quantized;

use self::builder::{Builder, Value};
use super::Importer;
use crate::error::Result;
use crate::interpreter::model::graph::Node;
use crate::interpreter::model::opsets::{self, Attributes};
use crate::interpreter::model::proto::NodeProto;

pub(super) const DOMAIN: &str = "com.microsoft";

/// A type's name, its inputs, and what writes its nodes and returns its outputs. An input with `?` may be omitted, one
/// with `!` must be, and `...` admits any more.
type Expansion = (&'static str, &'static str, fn(&mut Builder<'_, '_>) -> Vec<Value>);

fn find(proto: &NodeProto) -> Option<&'static Expansion> {
    let is_contrib = proto.domain == DOMAIN
        || (opsets::is_standard(&proto.domain) && proto.op_type == "SimplifiedLayerNormalization");
    let mut all = [quantized::EXPANSIONS, fusions::EXPANSIONS, attention::EXPANSIONS].into_iter().flatten();
    all.find(|(name, ..)| is_contrib && *name == proto.op_type)
}

/// The first way in which a node's inputs depart from a signature.
fn unsuitable_input(signature: &str, node: &Node) -> Option<String> {
    let names = Vec::from_iter(signature.split(' '));
    let is_given = |index: &usize| node.input(*index).is_some();
    let departure = names.iter().enumerate().find_map(|(index, name)| match name.strip_suffix('!') {
        Some(name) => is_given(&index).then(|| format!("with {name}")),
        None => (!is_given(&index) && !name.ends_with(['?', '.'])).then(|| format!("without {name}")),
    });
    let extra = (names.len()..node.inputs.len()).find(is_given).filter(|_| !signature.ends_with("..."));
    departure.or(extra.map(|index| format!("with input {index}")))
}

impl Importer<'_> {
    /// Adds the nodes that stand for a node without an operator, or else notes what is lacking.
    pub(super) fn expand(
        &mut self,
        proto: &NodeProto,
        attributes: Attributes,
        node: &Node,
        nodes: &mut Vec<Node>,
    ) -> Result<()> {
        let name = match opsets::is_standard(&proto.domain) {
            true => proto.op_type.clone(),
            false => format!("{} of the domain {:?}", proto.op_type, proto.domain),
        };
        let Some((_, signature, expand)) = find(proto) else {
            self.lacking.insert(name);
            return Ok(());
        };
        let mut forms = Vec::from_iter(unsuitable_input(signature, node));
        let mut builder = Builder::new(self, node, attributes);
        let results = expand(&mut builder);
        forms.extend(builder.attributes.iter().map(|(name, value)| format!("with {name} = {value}")));
        let mut expansion = builder.finish()?;
        for (index, &output) in node.outputs.iter().enumerate().filter(|(_, output)| output.is_some()) {
            match results.get(index).copied().flatten() {
                None => forms.push(format!("with output {index}")),
                result => expansion.push(Node { inputs: vec![result], outputs: vec![output], ..node.clone() }),
            }
        }
        self.lacking.extend(forms.first().map(|form| format!("{name} {form}")));
        self.node_count += expansion.len();
        nodes.append(&mut expansion);
        Ok(())
    }
}
