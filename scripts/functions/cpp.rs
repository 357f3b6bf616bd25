//! `include/stoker/ops.hpp`.

use stoker::internal::ops::{AttributeKind, AttributeSchema, Parameter};

use super::{Function, WIDTH, snake_case, wrapped};

const START: &str = r#"// A function for each built-in operator. `make generate` writes this file from the table of operators.
//
// Each takes ONNX's inputs, which may be tensors, numbers or lists, and then a struct of its attributes, as in
// `ops::conv(x, w, {}, {.pads = {1, 1, 1, 1}})`. Name the members that you set: they are in alphabetical order, and
// later versions may add others between them. A template argument asks for optional outputs, as in `dropout<2>(x)`.
#ifndef STOKER_OPS_HPP
#define STOKER_OPS_HPP

#include "arithmetic.hpp"
#include "channel.hpp"

namespace stoker::ops {
"#;
const END: &str = "\n}  // namespace stoker::ops\n\n#endif\n";

fn member(attribute: &AttributeSchema) -> String {
    let kind = match attribute.kind {
        AttributeKind::Int => "std::optional<int64_t>",
        AttributeKind::Flag => "std::optional<bool>",
        AttributeKind::Float => "std::optional<double>",
        AttributeKind::Number | AttributeKind::Scalar => "Number",
        AttributeKind::Ints => "Ints",
        AttributeKind::Floats => "std::vector<double>",
        AttributeKind::Text => "std::string",
        AttributeKind::Texts => "std::vector<const char *>",
        AttributeKind::Dtype => "uint32_t",
    };
    let line = format!("  {kind} {}{{}};", snake_case(attribute.name));
    let choices = || Vec::from_iter(attribute.choices.iter().map(|word| format!("{word:?}"))).join(", ");
    let comment = match &attribute.default {
        _ if attribute.is_required => "Required.".to_owned(),
        default if default.is_null() || default.is_object() => return line + "\n",
        _ if !attribute.choices.is_empty() => format!("The first of {}.", choices()),
        default if attribute.kind == AttributeKind::Flag => format!("Default: {}.", *default == 1),
        default => format!("Default: {default}."),
    };
    if line.len() + comment.len() + 7 <= WIDTH {
        return format!("{line}  ///< {comment}\n");
    }
    let words = comment.split(", ").map(str::to_owned);
    format!("{}\n{line}\n", wrapped("  /// ", words, "", 6).replace("\n      ", "\n  /// "))
}

fn function(function: &Function) -> String {
    let Function { type_name, name, inputs, attributes, .. } = function;
    let mut text = String::from("\n");
    if !attributes.is_empty() {
        text +=
            &format!("struct {type_name}Attributes {{\n{}}};\n\n", String::from_iter(attributes.iter().map(member)));
    }

    // The parameters, each with whether it could have a default.
    let mut parameters = Vec::from_iter(function.takes_channel().then(|| ("const Channel &channel".to_owned(), false)));
    for input in inputs {
        let kind = if input.is_variadic { "Operands " } else { "const Operand &" };
        parameters.push((format!("{kind}{}", snake_case(input.name)), input.is_optional));
    }
    if function.output_count().is_none() {
        let position = usize::from(function.takes_channel()) + function.required_inputs();
        parameters.insert(position, ("size_t output_count".to_owned(), false));
    }
    if !attributes.is_empty() {
        let has_default = attributes.iter().all(|it| !it.is_required) || parameters.last().is_some_and(|last| last.1);
        parameters.push((format!("const {type_name}Attributes &attributes"), has_default));
    }
    let required = parameters.iter().rposition(|parameter| !parameter.1).map_or(0, |last| last + 1);
    let defaulted = |(index, (text, _)): (usize, (String, bool))| if index < required { text } else { text + " = {}" };

    let (result, invoke, last) = match function.output_count() {
        None => ("inline std::vector<Tensor>".to_owned(), "invoke".to_owned(), ", output_count);"),
        Some(count) if function.has_optional_outputs() => {
            (format!("template <size_t Count = {count}>\nOutputs<Count>"), "invoke<Count>".to_owned(), ");")
        }
        Some(1) => ("inline Tensor".to_owned(), "invoke".to_owned(), ");"),
        Some(count) => (format!("inline Outputs<{count}>"), format!("invoke<{count}>"), ");"),
    };
    text += &format!("/// {}\n", function.summary());
    text += &wrapped(&format!("{result} {name}("), parameters.into_iter().enumerate().map(defaulted), ") {", 4);

    let channel = if function.takes_channel() { "channel.get()" } else { "0" };
    let attribute =
        |it: &AttributeSchema| format!("detail::attribute({:?}, attributes.{})", it.name, snake_case(it.name));
    text += &wrapped(
        &format!("\n  return detail::{invoke}({channel}, {type_name:?}, {{"),
        attributes.iter().map(attribute),
        "},",
        6,
    );
    let names = inputs.iter().filter(|input| !input.is_variadic).map(|input| snake_case(input.name));
    let (start, end) = match inputs.last() {
        Some(&Parameter { name, is_variadic: true, .. }) => (format!("std::move({}).after({{", snake_case(name)), "})"),
        _ => ("{".to_owned(), "}"),
    };
    let separator = if attributes.is_empty() { " " } else { "\n      " };
    wrapped(&format!("{text}{separator}{start}"), names, &format!("{end}{last}"), 6) + "\n}\n"
}

pub fn header() -> String {
    format!("{START}{}{END}", String::from_iter(Function::all().iter().map(function)))
}
