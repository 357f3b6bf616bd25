//! `python/stoker/ops.py`.

use stoker::internal::ops::{AttributeKind, AttributeSchema, Parameter};

use super::{Function, snake_case, wrapped};

const START: &str = r#""""A function for each built-in operator. `make generate` writes this file from the table of operators.

Each takes ONNX's inputs, which may be tensors, numbers, lists or arrays, and its attributes by keyword. A number takes
the dtype of the tensors beside it. `outputs` asks for a tuple of that many outputs, to get the optional ones. A
variadic input takes its tensors one by one, or in lists.
"""

# fmt: off

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, overload

import numpy as np

from ._channel import Channel, Tensor
from ._native import invoke

_Operand: TypeAlias = "Tensor | float | Sequence[Any] | np.ndarray[Any, Any] | np.generic"
"#;

const SPREAD: &str = r#"

def _spread(inputs: tuple[_Operand, ...]) -> list[_Operand]:
    """The operands of a variadic input, where a list with a tensor in it stands for its items."""
    spread: list[_Operand] = []
    for each in inputs:
        if isinstance(each, (list, tuple)) and any(isinstance(item, Tensor) for item in each):
            spread += each
        else:
            spread.append(each)
    return spread
"#;

fn keyword(attribute: &AttributeSchema) -> String {
    let words = Vec::from_iter(attribute.choices.iter().map(|word| format!("{word:?}")));
    let choice = format!("Literal[{}]", words.join(", "));
    let kind = match attribute.kind {
        AttributeKind::Int => "int",
        AttributeKind::Flag => "bool",
        AttributeKind::Float | AttributeKind::Number => "float",
        AttributeKind::Scalar => "float | np.generic",
        AttributeKind::Ints => "Sequence[int]",
        AttributeKind::Floats => "Sequence[float]",
        AttributeKind::Text if words.is_empty() || choice.len() > 64 => "str",
        AttributeKind::Text => &choice,
        AttributeKind::Texts => "Sequence[str]",
        AttributeKind::Dtype => "Any",
    };
    let default = match &attribute.default {
        _ if attribute.is_required => String::new(),
        default if default.is_null() || default.is_object() => " | None = None".to_owned(),
        default if attribute.kind == AttributeKind::Flag => {
            format!(" = {}", if *default == 1 { "True" } else { "False" })
        }
        default if attribute.kind == AttributeKind::Float && default.is_string() => format!(" = float({default})"),
        default => format!(" = {default}"),
    };
    format!("{}: {kind}{default}", snake_case(attribute.name))
}

/// The line that starts with `def`. `outputs` is that parameter, if it has one.
fn signature(function: &Function, outputs: Option<&str>, result: &str) -> String {
    let mut parameters = Vec::from_iter(function.takes_channel().then(|| "channel: Channel".to_owned()));
    parameters.extend(function.inputs.iter().enumerate().map(|(index, input)| match snake_case(input.name) {
        name if input.is_variadic => format!("*{name}: _Operand"),
        name if index >= function.required_inputs() => format!("{name}: _Operand | None = None"),
        name if input.is_optional => format!("{name}: _Operand | None"),
        name => format!("{name}: _Operand"),
    }));
    let keywords =
        Vec::from_iter(outputs.map(str::to_owned).into_iter().chain(function.attributes.iter().map(keyword)));
    if !keywords.is_empty() && function.inputs.iter().all(|input| !input.is_variadic) {
        parameters.push("*".to_owned());
    }
    wrapped(&format!("def {}(", function.name), parameters.into_iter().chain(keywords), &format!(") -> {result}"), 8)
}

fn function(function: &Function) -> String {
    const SEVERAL: &str = "tuple[Tensor, ...]";
    let (head, outputs) = match function.output_count() {
        None => (signature(function, Some("outputs: int"), &format!("{SEVERAL}:")), "outputs".to_owned()),
        Some(1) if function.has_optional_outputs() => {
            let one = signature(function, Some("outputs: None = None"), "Tensor: ...");
            let several = signature(function, Some("outputs: int"), &format!("{SEVERAL}: ..."));
            let either = signature(function, Some("outputs: int | None = None"), &format!("Tensor | {SEVERAL}:"));
            (format!("@overload\n{one}\n@overload\n{several}\n{either}"), "outputs".to_owned())
        }
        Some(1) => (signature(function, None, "Tensor:"), "None".to_owned()),
        Some(count) if function.has_optional_outputs() => (
            signature(function, Some(&format!("outputs: int = {count}")), &format!("{SEVERAL}:")),
            "outputs".to_owned(),
        ),
        Some(count) => (signature(function, None, &format!("{SEVERAL}:")), count.to_string()),
    };
    let channel = if function.takes_channel() { "channel" } else { "None" };
    let start = format!("    return invoke({channel}, {:?}, {outputs}, (", function.type_name);
    let input = |input: &Parameter| match snake_case(input.name) {
        name if input.is_variadic => format!("*_spread({name})"),
        name => name,
    };
    let end = if function.inputs.len() == 1 { ",), (" } else { "), (" };
    let call = wrapped(&start, function.inputs.iter().map(input), end, 8);
    let attributes = function.attributes.iter().map(|it| format!("{:?}, {}", it.name, snake_case(it.name)));
    format!("\n\n{head}\n    \"\"\"{}\"\"\"\n{}\n", function.summary(), wrapped(&call, attributes, "))", 8))
}

pub fn module() -> String {
    let all = Function::all();
    let names = wrapped("\n__all__ = [\n    ", all.iter().map(|it| format!("{:?}", it.name)), ",\n]\n", 4);
    format!("{START}{names}{SPREAD}{}", String::from_iter(all.iter().map(function)))
}
