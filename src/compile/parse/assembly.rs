//! The files that assembly reads through `.incbin` and `.include`, which no compiler's dependency file lists.
//!
//! A scan of the source only says whether there may be any. If so, the toolchain preprocesses the source, and the
//! names are taken from the text that the assembler gets.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// Without their dot. Assemblers take them in any case.
const DIRECTIVES: [&[u8]; 2] = [b"incbin", b"include"];

/// A file that a directive names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::compile) struct Operand {
    pub name: PathBuf,
    /// Whether it is assembled in turn, and so may read others.
    pub is_assembly: bool,
}

/// What some code makes the assembler read. Conditions and comments are not evaluated, so it may list more.
#[derive(Debug, Default)]
pub(in crate::compile) struct Reads {
    pub files: Vec<Operand>,
    /// A directive or its file's name is put together by the assembler's macros or an `asm` statement's operands.
    pub computed: bool,
    /// Some of an `asm` statement comes from elsewhere than its own string literals, such as a macro.
    pub indirect: bool,
    /// A string literal ends in the first letters of a directive.
    partial: bool,
}

fn in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

pub(in crate::compile) fn is_directive(word: &[u8]) -> bool {
    DIRECTIVES.iter().any(|directive| directive.eq_ignore_ascii_case(word))
}

fn starts_a_directive(word: &[u8]) -> bool {
    DIRECTIVES.iter().any(|directive| directive.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word)))
}

/// Each word that follows a dot and is not part of a longer name, with the text after it.
fn dotted_words(text: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let dots = (0..text.len()).filter(|&at| text[at] == b'.' && (at == 0 || !in_name(text[at - 1])));
    dots.map(|at| text[at + 1..].split_at(text[at + 1..].iter().take_while(|&&byte| in_name(byte)).count()))
}

/// The quoted name after a directive, unless it has an escape or a substitution.
fn operand(word: &[u8], rest: &[u8]) -> Option<Operand> {
    let quoted = rest.trim_ascii_start().strip_prefix(b"\"")?;
    let length = quoted.iter().position(|byte| b"\"\\%{\n".contains(byte)).filter(|&end| quoted[end] == b'"')?;
    let name = OsStr::from_bytes(&quoted[..length]).into();
    Some(Operand { name, is_assembly: word.eq_ignore_ascii_case(b"include") })
}

/// Whether a macro's argument stands where a statement's instruction or directive belongs.
fn has_computed_mnemonic(text: &[u8]) -> bool {
    text.split(|byte| b"\n;".contains(byte)).any(|statement| {
        let words = statement.split(u8::is_ascii_whitespace);
        let mut after_labels = words.filter_map(|word| word.rsplit(|&byte| byte == b':').next()?.first());
        after_labels.next() == Some(&b'\\')
    })
}

impl Reads {
    /// Adds text that the assembler gets.
    pub fn add_assembly(&mut self, text: &[u8]) {
        self.add_string(text);
        for (word, rest) in dotted_words(text) {
            self.computed |= is_directive(word) && operand(word, rest).is_none();
            let is_continued = rest.first().is_some_and(|byte| b"\\%{|}".contains(byte));
            // After `.altmacro`, substitutions have no backslash to show them.
            self.computed |= is_continued && starts_a_directive(word) || word.eq_ignore_ascii_case(b"altmacro");
        }
        self.computed |= has_computed_mnemonic(text);
    }

    /// Adds any string. Even outside an `asm` statement it may be a macro's piece, or reach the assembler as a
    /// section's name.
    pub fn add_string(&mut self, text: &[u8]) {
        for (word, rest) in dotted_words(text) {
            self.files.extend(is_directive(word).then(|| operand(word, rest)).flatten());
            self.partial |= !word.is_empty() && starts_a_directive(word) && matches!(rest.trim_ascii(), b"" | b"\"");
        }
    }

    /// Adds a directive that stands outside any string, as in a source that is itself assembly.
    pub fn add_bare_directive(&mut self) {
        self.computed = true;
    }

    pub fn merge(&mut self, other: Self) {
        self.files.extend(other.files);
        self.computed |= other.computed;
        self.indirect |= other.indirect;
        self.partial |= other.partial;
    }

    /// Whether preprocessing could show that a file is read.
    pub fn is_possible(&self) -> bool {
        self.indirect || self.is_likely()
    }

    /// Whether the source has a directive, or the pieces of one and a macro to join them.
    pub fn is_likely(&self) -> bool {
        self.computed || !self.files.is_empty() || self.indirect && self.partial
    }
}

#[cfg(test)]
mod tests {
    use super::super::source::scan;
    use super::*;

    fn of_assembly(text: &str) -> Reads {
        let mut reads = Reads::default();
        reads.add_assembly(text.as_bytes());
        reads
    }

    fn names(reads: &Reads) -> Vec<&str> {
        reads.files.iter().map(|file| file.name.to_str().unwrap()).collect()
    }

    #[test]
    fn a_directive_is_found_in_any_case_and_after_any_statement() {
        let reads = of_assembly("a:.INCBIN\"a b\", 4; .Include\t\"c\"\nld.include \"no\"\n.incbinary \"no\"");
        assert_eq!((names(&reads), reads.computed), (vec!["a b", "c"], false));
    }

    #[test]
    fn only_a_substitution_that_could_make_a_directive_or_its_name_is_computed() {
        for text in
            [r#".inc\x "a""#, r#"a: \op "a""#, r#".incbin "\name""#, r".incbin \name", ".inc{bin|x}", ".ALTMACRO"]
        {
            assert!(of_assembly(text).computed, "{text}");
        }
        for text in [r"\name: nop", r"\name\()_end:", r"add\suffix \a, \b", ".L%=: .long 1b - .", r".int\x 1"] {
            assert!(!of_assembly(text).is_possible(), "{text}");
        }
    }

    #[test]
    fn literals_are_joined_and_decoded_as_the_compiler_does() {
        for source in [
            r#"asm(".inc" /**/ "bin \"a\"");"#,
            "__asm__ volatile(\".inc\"\n# 9 \"k.c\"\n\"bin \\\"a\\\"\");",
            r#"asm("x:\n\056\x69" "ncbin\t\"a\"");"#,
            r#"asm(R"x(.incbin "a")x");"#,
            r#"int x __attribute__((section("s\n.incbin \"a\" #")));"#,
        ] {
            assert_eq!(names(&scan(source.as_bytes()).assembly), ["a"], "{source}");
        }
    }

    #[test]
    fn only_assembly_that_is_not_spelt_out_needs_preprocessing() {
        for source in ["asm(A B);", "asm(\"nop\" MORE);", "#define ASM __asm__\nint x;", "#define A(x) asm(\".\" #x)"] {
            assert!(scan(source.as_bytes()).assembly.is_possible(), "{source}");
        }
        for source in [
            "asm volatile(\"\" ::: \"memory\");",
            "#include <asm/types.h>",
            "#define REDIRECT(name, alias) name __asm__ (__ASMNAME (#alias))",
            "const char *extension = \".inc\";",
        ] {
            assert!(!scan(source.as_bytes()).assembly.is_possible(), "{source}");
        }
    }
}
