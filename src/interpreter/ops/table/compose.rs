//! Built-in operators as parts of other decompositions.

use serde_json::Value as Json;

use crate::error::{Result, error};
use crate::interpreter::ops::attributes::Attributes;
use crate::interpreter::ops::graph::Var;
use crate::interpreter::ops::op_def::OpDef;
use crate::interpreter::ops::search::Stage;

/// A built-in operator with its attributes. A registered type never replaces it.
pub(super) struct Builtin(&'static OpDef, Attributes);

impl Builtin {
    pub fn new(name: &str, attributes: Json) -> Result<Self> {
        let operator = super::find(name).ok_or_else(|| error!(Unsupported, "{name} is not built in"))?;
        let attributes = Attributes::parse(operator.attributes, attributes.as_object().cloned().unwrap_or_default())?;
        Ok(Self(operator, attributes))
    }

    /// The first output. An error is left in the graph.
    pub fn apply<'g>(&self, inputs: &[Var<'g>]) -> Var<'g> {
        let (graph, given) = (inputs[0].graph, Vec::from_iter(inputs.iter().copied().map(Some)));
        let outputs = self.0.expand(graph, &self.1, &given, &[], 1, Stage::Whole);
        outputs.map_err(|failure| graph.fail(failure)).map_or(inputs[0], |outputs| outputs[0])
    }
}
