//! Scanning C-like source for what a dependency file leaves out: how each header was named, which headers were only
//! probed with `__has_include`, and signs that the result depends on more than headers.
//!
//! Conditions are not evaluated, so the scan may find more than the compiler used, but never less.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::assembly::{self, Reads};
use crate::compile::bytes::find;
use crate::sys::fallible::{self, AllocationFailed};

pub(in crate::compile) const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// An `#include` or a `__has_include`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::compile) struct Lookup {
    pub name: PathBuf,
    pub quoted: bool,
    /// Whether it only asks if the header exists.
    pub probe: bool,
    /// Whether the search starts after the folder of the file that asks.
    pub next: bool,
}

#[derive(Debug, Default)]
pub(in crate::compile) struct Scan {
    pub lookups: Vec<Lookup>,
    /// How many of the lookups it takes to reach an `#include` that is under no condition, if there is one.
    pub leading: Option<usize>,
    /// Whether a macro names a header.
    pub computed: bool,
    /// Why its inputs cannot be known.
    pub uncacheable: Option<&'static str>,
    pub assembly: Reads,
    /// Whether it pastes tokens, and so can make any keyword.
    pub pastes: bool,
}

/// Without continued lines, and with `\n` for every line's end.
fn spliced(text: &[u8]) -> Result<Vec<u8>, AllocationFailed> {
    let (mut joined, mut left) =
        (fallible::with_capacity(text.len())?, text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text));
    while let Some(&byte) = left.split_off_first() {
        if byte != b'\n' && byte != b'\r' {
            joined.push(byte);
            continue;
        }
        if byte == b'\r' {
            left = left.strip_prefix(b"\n").unwrap_or(left);
        }
        match joined.iter().rposition(|byte| !b" \t".contains(byte)).filter(|&last| joined[last] == b'\\') {
            Some(backslash) => joined.truncate(backslash),
            None => joined.push(b'\n'),
        }
    }
    Ok(joined)
}

fn in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

fn is_string(token: &[u8]) -> bool {
    token.len() > 1 && token.ends_with(b"\"") && token[0] != b'\''
}

/// Appends the bytes that a string literal stands for.
fn decode(literal: &[u8], to: &mut Vec<u8>) {
    if literal[0] != b'"' {
        let (open, close) = (find(literal, b"("), literal.iter().rposition(|&byte| byte == b')'));
        return to.extend(open.zip(close).and_then(|(open, close)| literal.get(open + 1..close)).unwrap_or_default());
    }
    let mut left = &literal[1..literal.len() - 1];
    while !left.is_empty() {
        let number = |start: usize, radix: u32, most: usize| {
            let digits = left[start..].iter().take(most).map_while(|&byte| char::from(byte).to_digit(radix));
            digits.fold((start, 0_u8), |(end, value), digit| (end + 1, (u32::from(value) * radix + digit) as u8))
        };
        let (length, byte) = match *left {
            // The backslash stays, and the assembly around it then counts as computed.
            [b'\\', b'u' | b'U' | b'N' | b'o', ..] | [b'\\', b'x', b'{', ..] => (1, b'\\'),
            [b'\\', b'0'..=b'7', ..] => number(1, 8, 3),
            [b'\\', b'x', ..] => number(2, 16, usize::MAX),
            [b'\\', b'n' | b'r', ..] => (2, b'\n'),
            [b'\\', b't' | b'f' | b'v', ..] => (2, b' '),
            [b'\\', byte, ..] => (2, byte),
            _ => (1, left[0]),
        };
        to.push(byte);
        left = &left[length..];
    }
}

#[derive(Clone, Copy)]
struct Lexer<'a>(&'a [u8]);

impl<'a> Lexer<'a> {
    fn take(&mut self, count: usize) -> &'a [u8] {
        self.0.split_off(..count.min(self.0.len())).unwrap_or_default()
    }

    fn length_through(&self, from: usize, end: &[u8]) -> usize {
        find(&self.0[from..], end).map_or(self.0.len(), |at| from + at + end.len())
    }

    /// Passes blanks and comments, but not a line's end.
    fn skip_blanks(&mut self) {
        loop {
            match self.0 {
                [b'/', b'*', ..] => self.take(self.length_through(2, b"*/")),
                [b'/', b'/', ..] => self.take(find(self.0, b"\n").unwrap_or(usize::MAX)),
                [b' ' | b'\t' | 0x0b | 0x0c, ..] => self.take(1),
                _ => return,
            };
        }
    }

    /// A word, a number, a literal or one other byte. Empty at the end.
    fn token(&mut self) -> &'a [u8] {
        self.skip_blanks();
        let text = self.0;
        let length = match *text {
            [quote @ (b'"' | b'\''), ..] => {
                let mut at = 1;
                while text.get(at).is_some_and(|&byte| byte != quote && byte != b'\n') {
                    at += 1 + usize::from(text[at] == b'\\');
                }
                at + usize::from(text.get(at) == Some(&quote))
            }
            [b'0'..=b'9', ..] => text.iter().take_while(|&&byte| in_word(byte) || byte == b'\'').count(),
            _ => {
                let word = text.iter().take_while(|&&byte| in_word(byte)).count();
                let is_raw =
                    matches!(&text[..word], b"R" | b"LR" | b"uR" | b"UR" | b"u8R") && text.get(word) == Some(&b'"');
                match text.iter().take(word + 18).position(|&byte| byte == b'(').filter(|_| is_raw) {
                    Some(open) => self.length_through(open, &[b")", &text[word + 1..open], b"\""].concat()),
                    None => word.max(1),
                }
            }
        };
        self.take(length)
    }

    /// The next token of a statement, past line ends and the preprocessor's line markers.
    fn token_on_any_line(&mut self) -> &'a [u8] {
        loop {
            match (self.token(), self.0) {
                (b"\n", [b'#', b' ', b'0'..=b'9', ..]) => _ = self.take(find(self.0, b"\n").unwrap_or(usize::MAX)),
                (b"\n", _) => {}
                (token, _) => return token,
            }
        }
    }

    /// Passes adjacent string literals and appends their text. Returns the token after them, which is not passed.
    fn strings(&mut self, text: &mut Vec<u8>) -> &'a [u8] {
        loop {
            let mut ahead = *self;
            let token = ahead.token_on_any_line();
            if !is_string(token) {
                return token;
            }
            decode(token, text);
            *self = ahead;
        }
    }

    /// Reads the template of the `asm` statement whose keyword has just been passed.
    fn asm_statement(&mut self, reads: &mut Reads) {
        let (mut ahead, mut template) = (*self, Vec::new());
        loop {
            let token = ahead.token_on_any_line();
            match token.strip_prefix(b"__").map_or(token, |word| word.strip_suffix(b"__").unwrap_or(word)) {
                b"volatile" | b"inline" | b"goto" => {}
                b"(" => break,
                _ => return reads.indirect = true,
            }
        }
        *self = ahead;
        // The third is how the C library's headers rename a symbol.
        reads.indirect |= !matches!(self.strings(&mut template), b")" | b":" | b"__ASMNAME");
        reads.add_assembly(&template);
    }

    fn header(&mut self, probe: bool, next: bool) -> Option<Lookup> {
        self.skip_blanks();
        let close = [(b'"', b'"'), (b'<', b'>')].into_iter().find(|(open, _)| self.0.first() == Some(open))?.1;
        let length = self.0[1..].iter().take_while(|&&byte| byte != b'\n').position(|&byte| byte == close)?;
        let name = OsStr::from_bytes(&self.take(length + 2)[1..=length]).into();
        Some(Lookup { name, quoted: close == b'"', probe, next })
    }
}

pub(in crate::compile) fn scan(text: &[u8]) -> Scan {
    let Ok(text) = spliced(text) else {
        return Scan {
            computed: true,
            uncacheable: Some("could not be scanned for lack of memory"),
            ..Scan::default()
        };
    };
    let (mut lexer, mut scan) = (Lexer(&text), Scan::default());
    let mut before: [&[u8]; 2] = [b"\n"; 2];
    let (mut conditions, mut string) = (0_usize, Vec::new());
    loop {
        let token = lexer.token();
        match (before, token) {
            (_, []) => return scan,
            ([b"\n", b"#"] | [b"%", b":"], b"include" | b"include_next" | b"import") => {
                match lexer.header(false, token.ends_with(b"next")) {
                    Some(lookup) => scan.lookups.push(lookup),
                    None => scan.computed = true,
                }
                scan.leading = scan.leading.or((conditions == 0).then_some(scan.lookups.len()));
            }
            ([b"\n", b"#"] | [b"%", b":"], b"if" | b"ifdef" | b"ifndef") => conditions += 1,
            ([b"\n", b"#"] | [b"%", b":"], b"endif") => conditions = conditions.saturating_sub(1),
            ([_, b"defined" | b"ifdef" | b"ifndef" | b"elifdef" | b"elifndef" | b"define" | b"undef"], _) => {}
            ([b"defined", b"("], _) => {}
            (_, b"__has_include" | b"__has_include_next") => {
                match (lexer.token() == b"(").then(|| lexer.header(true, token.ends_with(b"next"))).flatten() {
                    Some(lookup) => scan.lookups.push(lookup),
                    None => scan.uncacheable = Some("probes for a header that a macro names"),
                }
            }
            (_, b"__TIME__" | b"__DATE__" | b"__TIMESTAMP__") => scan.uncacheable = Some("uses the time of the build"),
            (_, b"__has_embed") | ([b"\n", b"#"], b"embed") => scan.uncacheable = Some("embeds a file"),
            ([start, b"."], _)
                if assembly::is_directive(token) && (start == b"\n" || token.eq_ignore_ascii_case(b"incbin")) =>
            {
                scan.assembly.add_bare_directive();
            }
            ([_, b"#"], b"#") | ([b":", b"%"], b":") | (_, b"__CONCAT") => scan.pastes = true,
            (_, b"asm" | b"__asm" | b"__asm__") => lexer.asm_statement(&mut scan.assembly),
            _ if is_string(token) => {
                string.clear();
                decode(token, &mut string);
                lexer.strings(&mut string);
                scan.assembly.add_string(&string);
            }
            _ => {}
        }
        before = [before[1], token];
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn names(text: &str) -> Vec<String> {
        scan(text.as_bytes()).lookups.iter().map(|lookup| lookup.name.display().to_string()).collect()
    }

    #[test]
    fn headers_are_found_however_the_line_is_written() {
        let text = "\u{feff}#include <a//b.h>\r\n /* x */ # /**/ inc\\\r\nlude \"c d.h\"\r#if __has_include (<e>)\n";
        assert_eq!(names(text), ["a//b.h", "c d.h", "e"]);
    }

    #[test]
    fn literals_cannot_open_a_comment_that_hides_a_header() {
        for line in ["s = \"/*\";", "c = '\"'; s = \"/*\";", "s = R\"x(\"\n/*)x\";", "n = 1'0; s = \"'/*\";", "// /*"] {
            assert_eq!(names(&format!("{line}\n#include <a>\n/* #include <b> */")), ["a"], "{line}");
        }
    }

    #[test]
    fn only_a_use_makes_the_build_uncacheable() {
        for line in ["// __TIME__", "s = \"__DATE__\";", "#if defined(__has_include)", "#define __has_include(x) 0"] {
            assert_eq!(scan(line.as_bytes()).uncacheable, None, "{line}");
        }
        for line in ["s = __TIME__;", "#define HAS(x) __has_include(x)"] {
            assert!(scan(line.as_bytes()).uncacheable.is_some(), "{line}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3000, ..Default::default() })]

        #[test]
        fn the_first_header_is_found_whatever_follows(rest in "(#include|__has_include|R\"|[ \"'<>()/*\\\\\r\n1a#]){0,24}") {
            prop_assert_eq!(&names(&format!("#include <a>\n{rest}"))[0], "a");
        }
    }
}
