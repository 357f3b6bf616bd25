//! Arguments for the operators whose inputs must fit each other so closely that random ones never do.

use crate::dtype::Dtype;
use crate::interpreter::ops::number::Number;
use crate::interpreter::ops::{Description, OpInput};

/// Each input is a dtype's letter (`f`loat32, `u`int8 or `i`nt64) and its extents, and then perhaps `=` and its
/// elements. A capital letter is a number that the fuzzer chooses.
const EXAMPLES: &[(&str, &str)] = &[
    ("Resize", "fABCD f8=00001111 f0= i4=ABEF"),
    ("Upsample", "fABC f3=1DE"),
    ("RNN", "fABC f1DC f1DD"),
    ("GRU", "fABC f13C f131 f16 iB f1B1"),
    ("LSTM", "fABC f14C f141 f18 iB f1B1 f1B1"),
    ("LinearAttention", "fABC fABC fABD fA1CD fAB1 fAB1"),
    ("CausalConvWithState", "fABC fB13 fB fAB2"),
    ("Col2Im", "fA2B i1=3 i1=2"),
    ("MaxUnpool", "fABC iABC"),
    ("NegativeLogLikelihoodLoss", "fABC iAC fB"),
    ("MatMulInteger", "uABC uCD uB uD"),
    ("DynamicQuantizeMatMul", "fABC uCD fD uD fD"),
    ("QLinearMatMul", "uABC f u uCD fD uD f u"),
    ("ConvInteger", "uABC uDBE u uD"),
    ("QLinearConv", "uABC f u uDBE fD uD f u iD"),
    ("DFT", "fAB1 i=C"),
    ("STFT", "fAB1 i=C fD"),
    ("MelWeightMatrix", "i=A i=B i=C f=D f=E"),
    ("GridSample", "fABCD fAEF2"),
    ("AffineGrid", "fA23 i4=ABCD"),
    ("DeformConv", "fABC fDB1 fA1C fD fA1C"),
    ("RoiAlign", "fABCD f14=00EF i1"),
    ("MaxRoiPool", "fABCD f15=000EF"),
    ("GroupedMatMul", "fAB fCBD iAE fCD"),
    ("Pack", "uAB"),
    ("Unpack", "uA1 i=B"),
];

/// The operator's example, if it has one, with these numbers for the letters from `A` on.
pub(super) fn arguments(name: &str, letters: impl FnOnce() -> [i64; 6]) -> Option<Vec<Option<OpInput>>> {
    let ((_, example), letters) = (EXAMPLES.iter().find(|(known, _)| *known == name)?, letters());
    let number = |it: u8| if it.is_ascii_digit() { i64::from(it - b'0') } else { letters[usize::from(it - b'A')] };
    let argument = |text: &str| {
        let dtype = match &text[..1] {
            "f" => Dtype::Float32,
            "u" => Dtype::Uint8,
            _ => Dtype::Int64,
        };
        let (shape, elements) = text[1..].split_once('=').map_or((&text[1..], None), |(a, b)| (a, Some(b)));
        let value = elements.map(|all| all.bytes().flat_map(|it| Number::from(number(it)).encode(dtype)).collect());
        Some(OpInput { description: Description::new(dtype, &Vec::from_iter(shape.bytes().map(number))), value })
    };
    Some(example.split(' ').map(argument).collect())
}
