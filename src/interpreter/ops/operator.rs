//! A row of the table of operators, and the checks that all rows share.

use serde_json::json;

use super::attributes::{Attribute, Attributes};
use super::graph::Graph;
use super::op::Kernels;
use super::promotion::{common_type, is_half};
use super::site::Site;
use super::term::Term;
use crate::dtype::Dtype;
use crate::error::{Result, bail};

/// The types that an operator computes in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Types {
    Bool,
    Integers,
    Reals,
    /// Integers and reals.
    Numbers,
    /// Numbers and `bool`.
    Ordered,
    /// Numbers and complex ones.
    Arithmetic,
    All,
}

impl Types {
    pub fn contains(self, dtype: Dtype) -> bool {
        match self {
            Self::Bool => dtype == Dtype::Bool,
            Self::Integers => dtype.is_integer(),
            Self::Reals => dtype.is_real(),
            Self::Numbers => dtype.is_integer() || dtype.is_real(),
            Self::Ordered => Self::Numbers.contains(dtype) || dtype == Dtype::Bool,
            Self::Arithmetic => Self::Numbers.contains(dtype) || dtype.is_complex(),
            Self::All => Self::Ordered.contains(dtype) || dtype.is_complex(),
        }
    }

    pub fn check(self, input: &str, dtype: Dtype) -> Result<()> {
        let expected = match self {
            _ if self.contains(dtype) => return Ok(()),
            _ if !Self::All.contains(dtype) => bail!(Argument, "{input} is {dtype}, which operators do not compute in"),
            Self::Bool => "bool",
            Self::Integers => "of an integer type",
            Self::Reals => "of a floating-point type",
            Self::Numbers => "of an integer or floating-point type",
            Self::Ordered => "of a type that is not complex",
            Self::Arithmetic | Self::All => "of a numeric type",
        };
        bail!(Argument, "{input} is {dtype}, but must be {expected}; apply Cast first")
    }
}

pub(super) type Outputs<'g> = Result<Vec<Term<'g>>>;
type Decomposition = for<'g> fn(&Site<'g, '_>) -> Outputs<'g>;

/// A built-in type of operator. Its decomposition is also its shape rule.
pub(super) struct Operator {
    pub name: &'static str,
    /// ONNX's names for the inputs. The plain ones are promoted to one type, which must be among `types`. `@name`
    /// keeps its own type, and so does `#name`, whose elements are read. `name?` may be omitted and `name*` repeats.
    inputs: &'static str,
    types: Types,
    decomposition: Decomposition,
    pub attributes: &'static [Attribute],
    pub recorded_outputs: usize,
    composite: bool,
    differentiable: bool,
    direct_kernel: bool,
    widens: bool,
    widens_for_scalars: bool,
    sees_quantization: bool,
}

impl Operator {
    pub const fn new(name: &'static str, inputs: &'static str, types: Types, decomposition: Decomposition) -> Self {
        Self {
            name,
            inputs,
            types,
            decomposition,
            attributes: &[],
            recorded_outputs: 1,
            composite: true,
            differentiable: true,
            direct_kernel: false,
            widens: false,
            widens_for_scalars: false,
            sees_quantization: false,
        }
    }

    pub const fn with(self, attributes: &'static [Attribute]) -> Self {
        Self { attributes, ..self }
    }

    /// It is one primitive, after promotion and broadcasting.
    pub const fn primitive(self) -> Self {
        Self { composite: false, ..self }
    }

    /// Its gradient is zero, or it has none.
    pub const fn flat(self) -> Self {
        Self { differentiable: false, ..self }
    }

    pub const fn direct(self) -> Self {
        Self { direct_kernel: true, ..self }
    }

    /// It sees 16-bit reals as `float32`, and its first output is rounded back.
    pub const fn widening(self) -> Self {
        Self { widens: true, ..self }
    }

    /// The same, but only where a scalar would otherwise be rounded to 16 bits before the arithmetic.
    ///
    /// Operators that compare or choose do round it, so that `x == 0.1` holds where `x` was made from 0.1.
    pub const fn widening_for_scalars(self) -> Self {
        Self { widens_for_scalars: true, ..self }
    }

    /// Its first input stays quantised. Other operators see the `float32` that one stands for.
    pub const fn quantized(self) -> Self {
        Self { sees_quantization: true, ..self }
    }

    /// Its gradient reads this many outputs.
    pub const fn recording(self, recorded_outputs: usize) -> Self {
        Self { recorded_outputs, ..self }
    }

    pub fn signature(&self) -> impl Iterator<Item = &'static str> {
        self.inputs.split(' ')
    }

    pub fn input_name(&self, place: usize) -> &'static str {
        self.signature().take(place + 1).last().unwrap_or_default().trim_matches(['@', '#', '?', '*'])
    }

    /// Bit `i` is set if input `i`'s elements are read.
    pub fn read_values(&self) -> u64 {
        self.signature().enumerate().map(|(place, input)| u64::from(input.starts_with('#')) << place).sum()
    }

    pub fn expand<'g>(
        &'static self,
        graph: &'g Graph,
        attributes: &Attributes,
        inputs: &[Option<Term<'g>>],
        scalars: &[usize],
        output_count: usize,
        kernels: Kernels,
    ) -> Outputs<'g> {
        let mut signature: Vec<&str> = self.signature().collect();
        if self.inputs.ends_with('*') {
            signature.resize(inputs.len().max(1), self.inputs);
        }
        if inputs.iter().skip(signature.len()).any(Option::is_some) {
            let names: Vec<_> = (0..signature.len()).map(|place| self.input_name(place)).collect();
            bail!(Argument, "{} inputs were given, but it takes only {}", inputs.len(), names.join(", "));
        }
        let mut inputs = inputs.to_vec();
        inputs.resize(signature.len(), None);

        let (mut promoted, mut has_scalar) = (Vec::new(), false);
        for (place, (input, form)) in inputs.iter_mut().zip(&signature).enumerate() {
            let Some(input) = input else {
                if form.ends_with('?') {
                    continue;
                }
                bail!(Argument, "input {place} ({}) is missing", self.input_name(place));
            };
            Types::All.check(self.input_name(place), input.dtype())?;
            if place > 0 || !self.sees_quantization {
                *input = input.dequantized(Dtype::Float32);
            }
            if !form.starts_with(['@', '#']) {
                promoted.push((place, input.dtype()));
                has_scalar |= scalars.contains(&place) || (input.rank() == 0 && input.dtype().is_integer());
            }
        }
        let common = common_type(&promoted, scalars)?;
        let widens = self.widens || (self.widens_for_scalars && has_scalar);
        let narrow = common.filter(|&common| widens && is_half(common));
        if let Some(common) = common {
            self.types.check(self.input_name(promoted[0].0), common)?;
            let working = if narrow.is_some() { Dtype::Float32 } else { common };
            promoted.iter().for_each(|&(place, _)| inputs[place] = inputs[place].map(|input| input.cast(working)));
        }

        let site = Site { graph, operator: self, attributes, inputs, scalars, output_count, kernels };
        let mut outputs = (self.decomposition)(&site)?;
        if let Some(common) = common.filter(|_| widens) {
            outputs[0] = outputs[0].cast(common);
        }
        Ok(outputs)
    }

    pub fn describe(&self) -> serde_json::Value {
        let dtypes = Dtype::ALL.iter().filter(|&&dtype| self.types.contains(dtype)).map(|dtype| dtype.name());
        json!({
            "type": self.name,
            "builtin": true,
            "inputs": self.signature().map(|input| input.trim_start_matches(['@', '#'])).collect::<Vec<_>>(),
            "attributes": Attributes::defaults(self.attributes),
            "dtypes": dtypes.collect::<Vec<_>>(),
            "devices": ["any"],
            "differentiable": self.differentiable,
            "composite": self.composite,
            "direct_kernel": self.direct_kernel,
        })
    }
}
