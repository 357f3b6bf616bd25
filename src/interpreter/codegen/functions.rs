//! The C expression for each elementwise function. Arguments are given as names of variables.

use stoker_kernels::Element::{self, *};
use stoker_kernels::Function;

/// The type's name in `text/elements.h`.
pub(super) fn name(element: Element) -> &'static str {
    match element {
        Bool => "b8",
        U8 => "u8",
        U16 => "u16",
        U32 => "u32",
        U64 => "u64",
        I8 => "i8",
        I16 => "i16",
        I32 => "i32",
        I64 => "i64",
        F16 => "f16",
        Bf16 => "bf16",
        F32 => "f32",
        F64 => "f64",
        C64 => "c64",
        C128 => "c128",
    }
}

/// The type as which these elements are copied, so that types of one size share a program. A complex number keeps its
/// type, being less aligned than an integer of its size.
pub(super) fn storage_type(element: Element) -> Element {
    match element {
        I8 => U8,
        I16 | F16 | Bf16 => U16,
        I32 | F32 => U32,
        I64 | F64 => U64,
        other => other,
    }
}

fn is_signed(element: Element) -> bool {
    matches!(element, I8 | I16 | I32 | I64)
}

/// Reads a stored element. A `Bool` is made 0 or 1, since any byte but 0 is true.
pub(super) fn load(element: Element, stored: &str) -> String {
    if element == Bool { format!("{stored} != 0") } else { stored.to_owned() }
}

pub(super) fn cast(from: Element, to: Element, a: &str) -> String {
    let (source, target) = (name(from), name(to));
    match (from, to) {
        _ if from == to => a.to_owned(),
        (F16 | Bf16, _) => cast(F32, to, &format!("f32_of_{source}({a})")),
        (C64 | C128, Bool) => format!("{a}.re != 0 || {a}.im != 0"),
        (C64 | C128, C64 | C128) => format!("{target}_of({a}.re, {a}.im)"),
        (C64, _) => cast(F32, to, &format!("{a}.re")),
        (C128, _) => cast(F64, to, &format!("{a}.re")),
        (_, Bool) => format!("{a} != 0"),
        (_, C64 | C128) => format!("{target}_of({a}, 0)"),
        (F64 | I64 | U64, F16 | Bf16) => format!("{target}_of_f32(odd_of_{source}({a}))"),
        (I32 | U32, F16 | Bf16) => format!("{target}_of_f32(odd_of_i64({a}))"),
        (_, F16 | Bf16) => format!("{target}_of_f32({a})"),
        (F32 | F64, U8 | U16 | U32 | U64 | I8 | I16 | I32 | I64) => {
            // Both ends are powers of two, or zero, so an `f32` holds them exactly.
            let end = 1_i128 << (to.size() * 8 - usize::from(is_signed(to)));
            let least = if is_signed(to) { -end } else { 0 };
            let [low, high] = [least, end - 1].map(|limit| format!("({target}){:#x}ul", limit as u64));
            format!("{a} != {a} ? ({target})0 : {a} <= {least}.0f ? {low} : {a} >= {end}.0f ? {high} : ({target}){a}")
        }
        _ => format!("({target}){a}"),
    }
}

/// Any function but a cast. `element` is the first argument's type.
pub(super) fn apply(function: Function, element: Element, [a, b, c]: [&str; 3]) -> String {
    match (function, element) {
        (Function::Where, _) => format!("{a} ? {b} : {c}"),
        (Function::Random, _) => format!("uniform_of({a}, {b})"),
        (Function::Not, _) => format!("!{a}"),
        (Function::And, _) => format!("{a} & {b}"),
        (Function::Or, _) => format!("{a} | {b}"),
        (_, C64 | C128) => of_complex(function, name(element), a, b),
        (Function::Equal, _) => format!("{a} == {b}"),
        (Function::Less, _) => format!("{a} < {b}"),
        (Function::LessOrEqual, _) => format!("{a} <= {b}"),
        (_, F32 | F64) => of_reals(function, a, b),
        _ => of_integers(function, element, a, b),
    }
}

/// A C condition: whether `a` is strictly better than `b` for an argmax, or else an argmin. NaN is the best.
pub(super) fn beats(greatest: bool, element: Element) -> String {
    let order = if greatest { "a > b" } else { "a < b" };
    if matches!(element, F32 | F64) { format!("{order} || (a != a && b == b)") } else { order.to_owned() }
}

fn of_reals(function: Function, a: &str, b: &str) -> String {
    let call = |name| format!("{name}({a})");
    match function {
        Function::Neg => format!("-{a}"),
        Function::Abs => call("fabs"),
        Function::Floor => call("floor"),
        Function::Ceil => call("ceil"),
        Function::Round => call("rint"),
        Function::Sqrt => call("sqrt"),
        Function::Exp => call("exp"),
        Function::Log => call("log"),
        Function::Log1p => call("log1p"),
        Function::Sin => call("sin"),
        Function::Cos => call("cos"),
        Function::Tanh => call("tanh"),
        Function::Erf => call("erf"),
        Function::Atan => call("atan"),
        Function::Add => format!("{a} + {b}"),
        Function::Sub => format!("{a} - {b}"),
        Function::Mul => format!("{a} * {b}"),
        Function::Div => format!("{a} / {b}"),
        Function::Rem => format!("fmod({a}, {b})"),
        Function::Pow => format!("pow({a}, {b})"),
        Function::Max => format!("{a} > {b} || {a} != {a} ? {a} : {b}"),
        Function::Min => format!("{a} < {b} || {a} != {a} ? {a} : {b}"),
        _ => unreachable!("{function:?} is not a function of reals"),
    }
}

/// C leaves signed overflow undefined, so whatever may wrap is done on unsigned numbers.
fn of_integers(function: Function, element: Element, a: &str, b: &str) -> String {
    let (own, unsigned, signed) = (name(element), name(storage_type(element)), is_signed(element));
    let bits = 8 * element.size();
    let wrapping = |a: &str, operator: char, b: &str| format!("({own})(({unsigned}){a} {operator} ({unsigned}){b})");
    match function {
        Function::Neg => wrapping("0", '-', a),
        Function::Abs if signed => format!("{a} < 0 ? {} : {a}", wrapping("0", '-', a)),
        Function::Abs => a.to_owned(),
        Function::Add => wrapping(a, '+', b),
        Function::Sub => wrapping(a, '-', b),
        Function::Mul => wrapping(a, '*', b),
        Function::Div if signed => format!("{b} == -1 ? {} : {b} ? {a} / {b} : 0", wrapping("0", '-', a)),
        Function::Div => format!("{b} ? {a} / {b} : 0"),
        Function::Rem if signed => format!("{b} && {b} != -1 ? {a} % {b} : 0"),
        Function::Rem => format!("{b} ? {a} % {b} : 0"),
        Function::Pow if signed => format!("{b} >= 0 || {a} == 1 || {a} == -1 ? ({own})power({a}, {b}) : 0"),
        Function::Pow => format!("({own})power({a}, {b})"),
        Function::Max => format!("{a} > {b} ? {a} : {b}"),
        Function::Min => format!("{a} < {b} ? {a} : {b}"),
        Function::BitAnd => format!("{a} & {b}"),
        Function::BitOr => format!("{a} | {b}"),
        Function::BitXor => format!("{a} ^ {b}"),
        Function::ShiftLeft => format!("({unsigned}){b} < {bits} ? ({own})(({unsigned}){a} << {b}) : 0"),
        Function::ShiftRight => format!("({unsigned}){b} < {bits} ? {a} >> {b} : {a} >> {} >> 1", bits - 1),
        _ => unreachable!("{function:?} is not a function of integers"),
    }
}

fn of_complex(function: Function, own: &str, a: &str, b: &str) -> String {
    match function {
        Function::Neg => format!("{own}_of(-{a}.re, -{a}.im)"),
        Function::Add => format!("{own}_of({a}.re + {b}.re, {a}.im + {b}.im)"),
        Function::Sub => format!("{own}_of({a}.re - {b}.re, {a}.im - {b}.im)"),
        Function::Mul => format!("{own}_mul({a}, {b})"),
        Function::Div => format!("{own}_div({a}, {b})"),
        Function::Equal => format!("{a}.re == {b}.re && {a}.im == {b}.im"),
        _ => unreachable!("{function:?} is not a function of complex numbers"),
    }
}
