//! What a caller needs to know of a built-in operator: its inputs, attributes and outputs.

use serde_json::Value as Json;

use super::attributes::{AttributeType, Attributes};
use super::op_def::OpDef;
use super::signature::Signature;
use super::table;

/// The outputs of the operators that can have several, written as a [`Signature`].
const OUTPUTS: &[(&str, &str)] = &[
    ("Adagrad", "outputs*"),
    ("Adam", "outputs*"),
    ("AdamW", "outputs*"),
    ("Attention", "Y present_key? present_value? qk_matmul_output?"),
    ("BatchNormalization", "Y running_mean? running_var?"),
    ("CausalConvWithState", "output present_state"),
    ("Dropout", "output mask?"),
    ("DynamicQuantizeLinear", "y y_scale y_zero_point"),
    ("GRU", "Y Y_h?"),
    ("LSTM", "Y Y_h? Y_c?"),
    ("LayerNormalization", "Y Mean? InvStdDev?"),
    ("LinearAttention", "output present_state states?"),
    ("MaxPool", "Y Indices?"),
    ("Momentum", "outputs*"),
    ("RNN", "Y Y_h?"),
    ("SoftmaxCrossEntropyLoss", "output log_prob?"),
    ("Split", "outputs*"),
    ("TopK", "Values Indices"),
    ("Unique", "Y indices? inverse_indices? counts?"),
];

/// The interface of one row of the table.
#[derive(Clone, Copy)]
pub struct Schema(pub(super) &'static OpDef);

/// An input or an output.
#[derive(Clone, Copy)]
pub struct Parameter {
    /// ONNX's name.
    pub name: &'static str,
    /// Whether it may be omitted.
    pub is_optional: bool,
    /// Whether it stands for any number of tensors.
    pub is_variadic: bool,
    /// Whether it is promoted to one dtype with the other such inputs.
    pub is_promoted: bool,
    /// Whether its elements are read while the operator is lowered, as a shape's are.
    pub is_read: bool,
}

/// An attribute's type, as a host's language sees it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AttributeKind {
    /// An integer.
    Int,
    /// A boolean.
    Flag,
    /// A real number.
    Float,
    /// An integer or a real number.
    Number,
    /// A number with a dtype.
    Scalar,
    /// A list of integers.
    Ints,
    /// A list of real numbers.
    Floats,
    /// A string.
    Text,
    /// A list of strings.
    Texts,
    /// A dtype.
    Dtype,
}

/// One attribute.
pub struct AttributeSchema {
    /// ONNX's name.
    pub name: &'static str,
    /// Its type.
    pub kind: AttributeKind,
    /// Whether it must be given.
    pub is_required: bool,
    /// Its default, or null.
    pub default: Json,
    /// The strings that it may be, if there are only a few.
    pub choices: &'static [&'static str],
}

fn parameters(signature: Signature) -> impl Iterator<Item = Parameter> {
    signature.inputs().filter(|form| !form.is_empty()).map(|form| Parameter {
        name: form.trim_matches(|c: char| !c.is_alphanumeric() && c != '_'),
        is_optional: form.ends_with('?'),
        is_variadic: form.ends_with('*'),
        is_promoted: form.starts_with(char::is_alphabetic),
        is_read: form.starts_with('#'),
    })
}

fn kind_of(attribute: AttributeType) -> AttributeKind {
    match attribute {
        AttributeType::Int(_) => AttributeKind::Int,
        AttributeType::Flag(_) => AttributeKind::Flag,
        AttributeType::Float(_) => AttributeKind::Float,
        AttributeType::Exact => AttributeKind::Number,
        AttributeType::Ints => AttributeKind::Ints,
        AttributeType::Choice(_) | AttributeType::Text => AttributeKind::Text,
        AttributeType::Floats => AttributeKind::Floats,
        AttributeType::Choices(_) => AttributeKind::Texts,
        AttributeType::Type(_) => AttributeKind::Dtype,
        AttributeType::Scalar => AttributeKind::Scalar,
        AttributeType::Required(inner) => kind_of(*inner),
    }
}

impl Schema {
    /// Every built-in operator, in the table's order.
    pub fn all() -> impl Iterator<Item = Self> {
        table::all().map(Self)
    }

    /// The built-in operator of this type.
    pub fn find(name: &str) -> Option<Self> {
        table::find(name).map(Self)
    }

    /// Its type.
    pub fn name(self) -> &'static str {
        self.0.name
    }

    /// Its inputs, in order.
    pub fn inputs(self) -> impl Iterator<Item = Parameter> {
        parameters(self.0.signature)
    }

    /// Its outputs, in order.
    pub fn outputs(self) -> impl Iterator<Item = Parameter> {
        let listed = OUTPUTS.iter().find(|(name, _)| *name == self.0.name);
        parameters(Signature(listed.map_or("output", |(_, outputs)| outputs)))
    }

    /// Its attributes, in the table's order.
    pub fn attributes(self) -> impl Iterator<Item = AttributeSchema> {
        let mut defaults = Attributes::defaults(self.0.attributes);
        self.0.attributes.iter().map(move |&(name, attribute)| AttributeSchema {
            name,
            kind: kind_of(attribute),
            is_required: matches!(attribute, AttributeType::Required(_)),
            default: defaults[name].take(),
            choices: match attribute {
                AttributeType::Choice(words) | AttributeType::Required(&AttributeType::Choice(words)) => words,
                _ => &[],
            },
        })
    }
}
