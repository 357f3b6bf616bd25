//! The definition of a built-in operator, and the input checks and type promotion that all of them share.

use serde_json::json;

use super::attributes::{Attribute, Attributes};
use super::context::OpContext;
use super::graph::{Graph, Var};
use super::promotion::{common_type, is_half};
use super::search::{Search, Stage};
use super::signature::Signature;
use super::type_constraint::TypeConstraint;
use crate::dtype::Dtype;
use crate::error::{Result, bail};

pub(super) type Outputs<'g> = Result<Vec<Var<'g>>>;
type Decomposition = for<'g> fn(&OpContext<'g, '_>) -> Outputs<'g>;

/// A built-in type of operator: one row of the table. Its decomposition is also its shape rule, and its gradient is
/// derived from that.
pub(super) struct OpDef {
    pub name: &'static str,
    pub signature: Signature,
    /// The dtypes that the promoted inputs may have.
    types: TypeConstraint,
    decomposition: Decomposition,
    pub attributes: &'static [Attribute],
    pub recorded_outputs: usize,
    pub replaceable: bool,
    pub search: Option<Search>,
    composite: bool,
    differentiable: bool,
    direct_kernel: bool,
    widens: bool,
    widens_for_scalars: bool,
    sees_quantization: bool,
}

impl OpDef {
    /// `inputs` is written as [`Signature`] describes.
    pub const fn new(
        name: &'static str,
        inputs: &'static str,
        types: TypeConstraint,
        decomposition: Decomposition,
    ) -> Self {
        Self {
            name,
            signature: Signature(inputs),
            types,
            decomposition,
            attributes: &[],
            recorded_outputs: 1,
            replaceable: false,
            search: None,
            composite: true,
            differentiable: true,
            direct_kernel: false,
            widens: false,
            widens_for_scalars: false,
            sees_quantization: false,
        }
    }

    pub const fn with_attributes(self, attributes: &'static [Attribute]) -> Self {
        Self { attributes, ..self }
    }

    /// Lets a registered type take its name. Every new operator allows that, since programs may use the name already.
    pub const fn replaceable(self) -> Self {
        Self { replaceable: true, ..self }
    }

    /// Lists the operator as a single primitive, after promotion and broadcasting, instead of as a composite.
    pub const fn primitive(self) -> Self {
        Self { composite: false, ..self }
    }

    /// Lists the operator as having no gradient, or one that is always zero.
    pub const fn non_differentiable(self) -> Self {
        Self { differentiable: false, ..self }
    }

    /// Lists the operator as having a direct kernel: a fused primitive that the CPU runs.
    pub const fn with_direct_kernel(self) -> Self {
        Self { direct_kernel: true, ..self }
    }

    /// Computes in `float32` if the inputs are 16-bit reals, and rounds the first output back.
    pub const fn widening(self) -> Self {
        Self { widens: true, ..self }
    }

    /// As `widening`, but only if a scalar input would otherwise be rounded to 16 bits before the arithmetic.
    ///
    /// Operators that compare or select do round it, so that `x == 0.1` holds where `x` was made from 0.1.
    pub const fn widening_for_scalars(self) -> Self {
        Self { widens_for_scalars: true, ..self }
    }

    /// Passes the first input on still quantised. Otherwise inputs are dequantised to `float32`.
    pub const fn keeps_quantization(self) -> Self {
        Self { sees_quantization: true, ..self }
    }

    /// Has a tape keep this many outputs even if the caller asks for fewer, because the gradient reads them.
    pub const fn records_outputs(self, recorded_outputs: usize) -> Self {
        Self { recorded_outputs, ..self }
    }

    /// Runs host code before the decomposition, which reads the results from [`OpContext::found`].
    pub const fn with_search(self, search: Search) -> Self {
        Self { search: Some(search), ..self }
    }

    /// Checks and promotes the inputs, and adds the decomposition's nodes to `graph`.
    pub fn expand<'g>(
        &self,
        graph: &'g Graph,
        attributes: &Attributes,
        inputs: &[Option<Var<'g>>],
        scalars: &[usize],
        output_count: usize,
        stage: Stage,
    ) -> Outputs<'g> {
        let (decomposition, found_count) = match (&self.search, stage) {
            (None, _) => (self.decomposition, 0),
            (Some(search), Stage::BeforeSearch) => (search.prepare, 0),
            (Some(search), Stage::AfterSearch) => (self.decomposition, search.found_count),
            (Some(_), Stage::Whole) => {
                bail!(Unsupported, "its inputs' elements decide its shape, so only a tape can differentiate it")
            }
        };
        let (inputs, found) = inputs.split_at(inputs.len() - found_count);
        let found = found.iter().flatten().copied().collect();
        let mut forms: Vec<&str> = self.signature.inputs().collect();
        if self.signature.is_variadic() {
            forms.resize(inputs.len().max(forms.len()), forms[forms.len() - 1]);
        }
        if inputs.iter().skip(forms.len()).any(Option::is_some) {
            let names: Vec<_> = (0..forms.len()).map(|index| self.signature.input_name(index)).collect();
            let taken = if names.is_empty() { "none".to_owned() } else { format!("only {}", names.join(", ")) };
            bail!(Argument, "{} inputs were given, but it takes {taken}", inputs.len());
        }
        let mut inputs = inputs.to_vec();
        inputs.resize(forms.len(), None);

        let (mut promoted, mut has_scalar) = (Vec::new(), false);
        for (index, (input, form)) in inputs.iter_mut().zip(&forms).enumerate() {
            let Some(input) = input else {
                if form.ends_with('?') {
                    continue;
                }
                bail!(Argument, "input {index} ({}) is missing", self.signature.input_name(index));
            };
            TypeConstraint::All.check(self.signature.input_name(index), input.dtype())?;
            if index > 0 || !self.sees_quantization {
                *input = input.dequantized(Dtype::Float32);
            }
            if !form.starts_with(['@', '#']) {
                promoted.push((index, input.dtype()));
                has_scalar |= scalars.contains(&index) || (input.rank() == 0 && input.dtype().is_integer());
            }
        }
        let common = common_type(&promoted, scalars)?;
        let widens = self.widens || (self.widens_for_scalars && has_scalar);
        let narrow = common.filter(|&common| widens && is_half(common));
        if let Some(common) = common {
            self.types.check(self.signature.input_name(promoted[0].0), common)?;
            let working = if narrow.is_some() { Dtype::Float32 } else { common };
            promoted.iter().for_each(|&(index, _)| inputs[index] = inputs[index].map(|input| input.cast(working)));
        }

        let ctx = OpContext { graph, signature: self.signature, attributes, inputs, found, scalars, output_count };
        let mut outputs = decomposition(&ctx)?;
        if let Some(common) = common.filter(|_| widens) {
            outputs[0] = outputs[0].cast(common);
        }
        Ok(outputs)
    }

    /// The operator's entry in [`super::list`].
    pub fn describe(&self) -> serde_json::Value {
        let dtypes = Dtype::ALL.iter().filter(|&&dtype| self.types.contains(dtype)).map(|dtype| dtype.name());
        json!({
            "type": self.name,
            "builtin": true,
            "replaceable": self.replaceable,
            "inputs": self.signature.inputs().map(|input| input.trim_start_matches(['@', '#'])).collect::<Vec<_>>(),
            "attributes": Attributes::defaults(self.attributes),
            "dtypes": dtypes.collect::<Vec<_>>(),
            "devices": ["any"],
            "differentiable": self.differentiable,
            "composite": self.composite,
            "direct_kernel": self.direct_kernel,
        })
    }
}
