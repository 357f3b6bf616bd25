//! Generates a typed function for each built-in operator, in C++ and in Python, as a module of `tests/generated.rs`.

pub mod cpp;
pub mod python;

use stoker::internal::ops::{AttributeSchema, Parameter, Schema};

const WIDTH: usize = 120;
/// Parts of a type's name that other libraries write as one word.
const WORDS: &[(&str, &str)] = &[
    ("ArgMax", "Argmax"),
    ("ArgMin", "Argmin"),
    ("Col2Im", "Col2im"),
    ("CumProd", "Cumprod"),
    ("CumSum", "Cumsum"),
    ("AdamW", "Adamw"),
    ("GeGLU", "Geglu"),
    ("MatMul", "Matmul"),
    ("NaN", "Nan"),
    ("QLinear", "Qlinear"),
    ("SwiGLU", "Swiglu"),
];
/// The keywords of either language that ONNX uses as names.
const KEYWORDS: &[&str] = &["and", "if", "lambda", "not", "or", "xor"];

/// One operator, as both languages present it.
struct Function {
    type_name: &'static str,
    name: String,
    inputs: Vec<Parameter>,
    /// In alphabetical order, and without those that an input of the same name replaces.
    attributes: Vec<AttributeSchema>,
    outputs: Vec<Parameter>,
}

impl Function {
    /// Every operator, in the order of their names.
    fn all() -> Vec<Self> {
        let function = |schema: Schema| {
            let inputs = Vec::from_iter(schema.inputs());
            let is_own = |attribute: &AttributeSchema| {
                inputs.iter().all(|input| !input.name.eq_ignore_ascii_case(attribute.name))
            };
            let mut attributes = Vec::from_iter(schema.attributes().filter(is_own));
            attributes.sort_by_key(|attribute| snake_case(attribute.name));
            let (type_name, outputs) = (schema.name(), schema.outputs().collect());
            Self { type_name, name: snake_case(type_name), inputs, attributes, outputs }
        };
        let mut all = Vec::from_iter(Schema::all().map(function));
        all.sort_by_key(|function| function.name.clone());
        all
    }

    /// Whether its inputs are usually all literals, so that no tensor says which channel to use.
    fn takes_channel(&self) -> bool {
        self.inputs.iter().all(|input| input.is_read)
    }

    /// How many outputs it gives unless the caller asks for more, or `None` if the caller must say.
    fn output_count(&self) -> Option<usize> {
        let required = self.outputs.iter().filter(|output| !output.is_optional).count();
        self.outputs.iter().all(|output| !output.is_variadic).then_some(required)
    }

    fn has_optional_outputs(&self) -> bool {
        self.outputs.iter().any(|output| output.is_optional)
    }

    /// How many inputs have no default: all up to the last required one.
    fn required_inputs(&self) -> usize {
        self.inputs.iter().rposition(|input| !input.is_optional).map_or(0, |last| last + 1)
    }

    /// The function's documentation.
    fn summary(&self) -> String {
        let name = |output: &Parameter| {
            if output.is_optional { format!("[{}]", output.name) } else { output.name.to_owned() }
        };
        match self.outputs.len() {
            1 => format!("`{}`.", self.type_name),
            _ => {
                format!("`{}`. Outputs: {}.", self.type_name, Vec::from_iter(self.outputs.iter().map(name)).join(", "))
            }
        }
    }
}

/// `LayerNormalization` becomes `layer_normalization`, and `RMSNormalization` becomes `rms_normalization`.
fn snake_case(name: &str) -> String {
    let letters = Vec::from_iter(WORDS.iter().fold(name.to_owned(), |name, (old, new)| name.replace(old, new)).chars());
    let mut snake = String::new();
    for (index, letter) in letters.iter().enumerate() {
        if letter.is_uppercase() && index > 0 && letters[index - 1] != '_' {
            let starts_word = letters.get(index + 1).is_some_and(|next| next.is_lowercase());
            snake.extend((letters[index - 1].is_lowercase() || starts_word).then_some('_'));
        }
        snake.push(letter.to_ascii_lowercase());
    }
    if KEYWORDS.contains(&snake.as_str()) { snake + "_" } else { snake }
}

/// `start`, the items with commas between them, and `end`. A line that would be too long continues after `indent`.
fn wrapped(start: &str, items: impl IntoIterator<Item = String>, end: &str, indent: usize) -> String {
    let (mut text, mut items) = (start.to_owned(), items.into_iter().peekable());
    if items.peek().is_none() {
        return text + end;
    }
    while let Some(item) = items.next() {
        let item = item + if items.peek().is_some() { ", " } else { end };
        if text.rsplit('\n').next().unwrap().len() + item.trim_end().len() > WIDTH {
            text = format!("{}\n{}", text.trim_end(), " ".repeat(indent));
        }
        text += &item;
    }
    text
}
