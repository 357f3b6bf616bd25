//! The inputs that a built-in operator takes.

/// ONNX's names for an operator's inputs, separated by spaces, such as `"data @indices #axes?"`.
///
/// | Form | Meaning |
/// |---|---|
/// | `name` | Promoted to one dtype with the other plain inputs. That dtype must meet the operator's type constraint |
/// | `@name` | Keeps its own dtype |
/// | `#name` | Keeps its own dtype, and its elements are read while the operator is lowered, as a shape's are |
/// | `name?` | May be omitted |
/// | `name*` | Variadic. It must be the last input |
///
/// The elements of a `#name` become part of a plan's key, so they must be few. A search (`search.rs`) can read any number.
#[derive(Clone, Copy)]
pub(super) struct Signature(pub &'static str);

impl Signature {
    /// Each input, with its markers.
    pub fn inputs(self) -> impl Iterator<Item = &'static str> {
        self.0.split_terminator(' ')
    }

    pub fn is_variadic(self) -> bool {
        self.0.ends_with('*')
    }

    /// An input's name without its markers. An index past the end gives the last name.
    pub fn input_name(self, index: usize) -> &'static str {
        self.inputs().take(index + 1).last().unwrap_or_default().trim_matches(['@', '#', '?', '*'])
    }

    /// Bit `i` is set if input `i`'s elements are read.
    pub fn read_values(self) -> u64 {
        self.inputs().enumerate().map(|(index, input)| u64::from(input.starts_with('#')) << index).sum()
    }
}
