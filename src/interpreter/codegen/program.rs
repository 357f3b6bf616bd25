//! Assembles a program's source from a template in `text/` and generated definitions.

use stoker_kernels::{Combine, Element, Expression, Function, Operation, Reduction};

use super::functions::{apply, beats, cast, load, name};
use super::{Language, THREADS, TILE};

/// One compilation unit, with one entry point.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Program {
    pub(super) template: Template,
    /// The element type, which the template calls `T`.
    pub(super) element: Element,
    /// The most axes of any of its views.
    pub(super) axes: usize,
}

/// Which template in `text/` a program uses, with what specialises it. An expression here has zero for each constant,
/// and reads its inputs in the order of its instructions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Template {
    Map(Expression),
    Reduce(Expression, Reduction),
    /// Holds the accumulator's type. `C64` there means the double-float pair of `text/float_pair.h`.
    Scan(Element),
    Copy,
    Gather,
    Scatter(Combine),
    MatMul,
}

impl Program {
    /// The entry point's name.
    pub fn entry(&self) -> &'static str {
        self.text().0
    }

    fn text(&self) -> (&'static str, &'static str) {
        match self.template {
            Template::Map(_) => ("map", include_str!("text/map.h")),
            Template::Reduce(..) => ("reduce", include_str!("text/reduce.h")),
            Template::Scan(_) => ("scan", include_str!("text/scan.h")),
            Template::Copy => ("copy", include_str!("text/copy.h")),
            Template::Gather => ("gather", include_str!("text/gather.h")),
            Template::Scatter(_) => ("scatter", include_str!("text/scatter.h")),
            Template::MatMul => ("product", include_str!("text/product.h")),
        }
    }

    /// Whether it needs a device with double precision.
    pub fn uses_f64(&self) -> bool {
        let is_double = |element| matches!(element, Element::F64 | Element::C128);
        match &self.template {
            Template::Map(expression) | Template::Reduce(expression, _) => {
                expression.0.iter().any(|one| is_double(one.element))
            }
            Template::Scan(accumulator) => is_double(*accumulator),
            _ => is_double(self.element),
        }
    }

    /// A whole translation unit.
    pub fn source(&self, language: Language) -> String {
        let precision = if self.uses_f64() { "#define USES_F64\n" } else { "" };
        [
            &format!("#define THREADS {THREADS}\n#define AXES {}\n{precision}", self.axes),
            language.prelude(),
            include_str!("text/elements.h"),
            include_str!("text/view.h"),
            &format!("typedef {} T;\n{}", name(self.element), self.definitions()),
            self.text().1,
        ]
        .join("\n")
    }

    /// The types, macros and functions that the template expects.
    fn definitions(&self) -> String {
        let element = self.element;
        let define = |head: &str, value: &str| format!("FUNCTION {head} {{ return {value}; }}\n");
        let combine = |function| define("T combine(T a, T b)", &apply(function, element, ["a", "b", ""]));
        let search = |greatest| define("bool beats(T a, T b)", &beats(greatest, element)) + "#define FINDS_INDEX\n";
        let loading = || define("T load(T a)", &load(element, "a"));
        match &self.template {
            Template::Map(expression) => evaluation(expression),
            Template::Reduce(expression, reduction) => {
                evaluation(expression)
                    + &match reduction {
                        Reduction::Sum => combine(Function::Add),
                        Reduction::Product => combine(Function::Mul),
                        Reduction::Max => combine(Function::Max),
                        Reduction::Min => combine(Function::Min),
                        Reduction::ArgMax { .. } => search(true),
                        Reduction::ArgMin { .. } => search(false),
                    }
            }
            &Template::Scan(accumulator) => {
                let add = match accumulator {
                    Element::C64 => include_str!("text/float_pair.h").to_owned(),
                    _ => define("Sum combine(Sum a, Sum b)", &apply(Function::Add, accumulator, ["a", "b", ""])),
                };
                format!("typedef {} Sum;\n", name(accumulator))
                    + &define("Sum widen(T a)", &cast(element, accumulator, "a"))
                    + &define("T narrow(Sum a)", &cast(accumulator, element, "a"))
                    + &add
            }
            Template::Copy | Template::Gather => loading(),
            Template::Scatter(how) => {
                loading()
                    + &match how {
                        Combine::Replace => define("T combine(T a, T b)", "b"),
                        Combine::Add => combine(Function::Add),
                        Combine::Mul => combine(Function::Mul),
                        Combine::Max => combine(Function::Max),
                        Combine::Min => combine(Function::Min),
                    }
            }
            Template::MatMul => {
                let sum = match element {
                    Element::F32 | Element::F64 => "fma(a, b, sum)".to_owned(),
                    _ => format!("combine({}, sum)", apply(Function::Mul, element, ["a", "b", ""])),
                };
                format!("#define TILE {TILE}\n")
                    + &define("T zero(void)", &cast(Element::I32, element, "0"))
                    + &combine(Function::Add)
                    + &define("T multiply_add(T a, T b, T sum)", &sum)
            }
        }
    }
}

/// The function `evaluate`, and lists of the `PARAMETERS` and `ARGUMENTS` that it has before the position.
fn evaluation(expression: &Expression) -> String {
    let (mut parameters, mut arguments, mut lines) = (String::new(), String::new(), String::new());
    for (number, instruction) in expression.0.iter().enumerate() {
        let (element, own) = (instruction.element, name(instruction.element));
        let value = match instruction.operation {
            Operation::Input(_) => {
                parameters += &format!("GLOBAL const {own} *input{number}, View view{number}, ");
                arguments += &format!("input{number}, view{number}, ");
                load(element, &format!("input{number}[offset(view{number}, position)]"))
            }
            Operation::Constant(_) => {
                parameters += &format!("{own} constant{number}, ");
                arguments += &format!("constant{number}, ");
                load(element, &format!("constant{number}"))
            }
            Operation::Position => "(i64)position".to_owned(),
            Operation::Apply(function, values) => {
                let (first, [a, b, c]) =
                    (expression.0[usize::from(values[0])].element, values.map(|v| format!("v{v}")));
                if function == Function::Cast { cast(first, element, &a) } else { apply(function, first, [&a, &b, &c]) }
            }
        };
        lines += &format!("  {own} v{number} = {value};\n");
    }
    format!(
        "#define PARAMETERS {parameters}\n#define ARGUMENTS {arguments}\n\
         FUNCTION T evaluate(PARAMETERS u64 position) {{\n{lines}  return v{};\n}}\n",
        expression.0.len() - 1
    )
}
