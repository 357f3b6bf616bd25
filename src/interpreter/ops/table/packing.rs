//! Small unsigned codes, packed into words. Each group of codes is the digits of one number, and the numbers' bits fill
//! the words. The least significant digit or bit always comes first.

use stoker_kernels::Function::{BitAnd, Pow, ShiftRight};

use crate::dtype::Dtype;
use crate::error::{Result, bail};
use crate::interpreter::ops::attributes::Attribute;
use crate::interpreter::ops::attributes::AttributeType::{Int, Type};
use crate::interpreter::ops::context::OpContext;
use crate::interpreter::ops::graph::Var;
use crate::interpreter::ops::op_def::{OpDef, Outputs};
use crate::interpreter::ops::type_constraint::TypeConstraint::Integers;

const AXIS: Attribute = ("axis", Int(Some(-1)));
const BITS: Attribute = ("bits", Int(None));
const GROUP_SIZE: Attribute = ("group_size", Int(None));
const RADIX: Attribute = ("radix", Int(None));

pub(super) static OPERATORS: &[OpDef] = &[
    OpDef::new("Pack", "X", Integers, pack)
        .with_attributes(&[AXIS, BITS, GROUP_SIZE, ("output_type", Type(Some(Dtype::Uint8))), RADIX])
        .non_differentiable()
        .replaceable(),
    OpDef::new("Unpack", "X #count", Integers, unpack)
        .with_attributes(&[AXIS, BITS, GROUP_SIZE, RADIX])
        .non_differentiable()
        .replaceable(),
];

/// Numbers of `length` digits in base `radix`.
#[derive(Clone, Copy)]
struct Numeral {
    radix: i64,
    length: i64,
}

impl Numeral {
    /// A group as codes, and as bits.
    fn of_group(ctx: &OpContext<'_, '_>) -> Result<[Self; 2]> {
        let (radix, length) = match ["bits", "radix", "group_size"].map(|name| ctx.optional_int(name)) {
            [Some(bits @ 1..=8), None, None] => (1 << bits, 1),
            [None, Some(radix @ 2..=256), Some(length @ 1..)] => (radix, length),
            _ => bail!(Argument, "give either bits from 1 to 8, or a radix from 2 to 256 and a positive group_size"),
        };
        let Some(limit) = radix.checked_pow(length.min(64) as u32) else {
            bail!(Argument, "a group of {length} codes of radix {radix} does not fit in int64");
        };
        Ok([Self { radix, length }, Self { radix: 2, length: i64::from((limit - 1).ilog2()) + 1 }])
    }

    fn of_word(name: &str, dtype: Dtype) -> Result<Self> {
        if !matches!(dtype, Dtype::Uint8 | Dtype::Uint32) {
            bail!(Argument, "{name} is {dtype}, but must be uint8 or uint32");
        }
        Ok(Self { radix: 2, length: 8 * dtype.size() as i64 })
    }

    /// How many numbers hold this many digits.
    fn count(self, digits: i64) -> i64 {
        digits / self.length + i64::from(digits % self.length > 0)
    }

    /// From `[rows, digits]` to `[rows, numbers]`. Zeros complete the last number.
    fn joined(self, digits: Var<'_>) -> Var<'_> {
        let (rows, given) = (digits.shape()[0], digits.shape()[1]);
        let (count, places) = (self.count(given), digits.graph.positions(&[self.length]));
        let whole = digits.pad(&[(0, 0), (0, count * self.length - given)], 0).reshape(&[rows, count, self.length]);
        (whole.cast(Dtype::Int64) * places.scalar(self.radix).binary(Pow, places)).sum(&[2]).reshape(&[rows, count])
    }

    /// From `[rows, numbers]` to `[rows, digits]`.
    fn split(self, numbers: Var<'_>) -> Var<'_> {
        let (rows, count, places) = (numbers.shape()[0], numbers.shape()[1], numbers.graph.positions(&[self.length]));
        let numbers = numbers.cast(Dtype::Int64).reshape(&[rows, count, 1]);
        let digits = match self.radix {
            2 => numbers.binary(ShiftRight, places).binary(BitAnd, 1),
            radix => numbers / places.scalar(radix).binary(Pow, places) % radix,
        };
        digits.cast(Dtype::Uint8).reshape(&[rows, count.saturating_mul(self.length)])
    }
}

/// Applies `function` to a matrix whose rows are the lines along `axis`.
fn by_rows<'g>(x: Var<'g>, axis: usize, function: impl FnOnce(Var<'g>) -> Var<'g>) -> Outputs<'g> {
    let (last, lines) = (x.rank() - 1, x.move_axis(axis, x.rank() - 1));
    let rows = function(lines.reshape(&[lines.length(&Vec::from_iter(0..last)), x.shape()[axis]]));
    x.graph.check()?;
    Ok(vec![rows.reshape(&lines.shape_with(last, rows.shape()[1])).move_axis(last, axis)])
}

fn pack<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let dtype = ctx.dtype("output_type").expect("it has a default");
    let ([codes, bits], word) = (Numeral::of_group(ctx)?, Numeral::of_word("output_type", dtype)?);
    by_rows(ctx.x(), ctx.axis()?, |rows| word.joined(bits.split(codes.joined(rows))).cast(dtype))
}

fn unpack<'g>(ctx: &OpContext<'g, '_>) -> Outputs<'g> {
    let ([codes, bits], word) = (Numeral::of_group(ctx)?, Numeral::of_word("X", ctx.x().dtype())?);
    let (axis, count) = (ctx.axis()?, ctx.integer(1)?.expect("the input is required"));
    if count < 0 {
        bail!(Argument, "count is {count}, but must not be negative");
    }
    let used = codes.count(count).saturating_mul(bits.length);
    if word.count(used) != ctx.x().shape()[axis] {
        let (x, words) = (ctx.x().description(), word.count(used));
        bail!(Argument, "X is {x}, but {count} codes take {words} words on axis {axis}");
    }
    by_rows(ctx.x(), axis, |rows| codes.split(bits.joined(word.split(rows).narrow(1, 0, used))).narrow(1, 0, count))
}
