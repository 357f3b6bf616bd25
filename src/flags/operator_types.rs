//! A set of built-in operators, for the blacklists.

use std::collections::BTreeSet;
use std::fmt;

use super::value::{Value, near, quoted};

/// The table of operators lies in a later layer, and its tests hold this list to it.
const NAMES: &str = "\
    Abs Add And ArgMax ArgMin AveragePool BatchNormalization Cast Ceil Clip Concat ConstantOfShape Conv \
    ConvTranspose Cos CumSum DequantizeLinear Div Dropout Equal Erf Exp Expand Flatten Floor Gather GatherElements \
    Gelu Gemm GlobalAveragePool Greater GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN LayerNormalization \
    LeakyRelu Less LessOrEqual Log LogSoftmax MatMul Max MaxPool Min Mod Mul Neg Not Or Pad Pow QuantizeLinear \
    RMSNormalization Range Reciprocal ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Relu Reshape Round \
    ScatterElements Shape Sigmoid Sign Sin Slice Softmax SoftmaxCrossEntropyLoss Softplus Split Sqrt Squeeze Sub Sum \
    Swish Tanh Tile Transpose Trilu Unsqueeze Where Xor";

/// Types of built-in operators.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OperatorTypes(BTreeSet<&'static str>);

impl OperatorTypes {
    /// Every type that a set can hold, in order.
    pub fn known() -> impl Iterator<Item = &'static str> {
        NAMES.split(' ')
    }

    /// Whether this type is in the set.
    pub fn contains(&self, type_name: &str) -> bool {
        self.0.contains(type_name)
    }
}

impl Value for OperatorTypes {
    const TYPE: &'static str = "operator types";

    fn parse(text: &str) -> Result<Self, String> {
        let name = |word: &str| quoted(word, text);
        let find = |word: &str| {
            let known = Self::known().find(|name| name.eq_ignore_ascii_case(word));
            known.ok_or_else(|| match near(word, Self::known()) {
                Some(guess) => format!("there is no operator {}; did you mean {guess:?}?", name(word)),
                None => format!("there is no operator {} among those that are built in", name(word)),
            })
        };
        text.split([',', ';'])
            .map(str::trim)
            .filter(|word| !word.is_empty())
            .map(find)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

impl fmt::Display for OperatorTypes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().copied()).join(","))
    }
}
