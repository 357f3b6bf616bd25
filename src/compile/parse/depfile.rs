//! A compiler's dependency output, in make's syntax.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

/// The files after the colon of each rule, or `None` if there is no rule.
pub(in crate::compile) fn parse(mut text: &[u8]) -> Option<Vec<PathBuf>> {
    let (mut files, mut word) = (None::<Vec<PathBuf>>, Vec::new());
    let mut after_colon = false;
    loop {
        let (length, literal) = match *text {
            [b'\\', b'\r', b'\n', ..] => (3, None),
            [b'\\', b'\n', ..] => (2, None),
            [b'\\', byte @ (b' ' | b'\t' | b'#' | b':'), ..] | [b'$', byte @ b'$', ..] => (2, Some(byte)),
            [b':'] | [b':', b' ' | b'\t' | b'\r' | b'\n', ..] if !after_colon => {
                word.clear();
                files.get_or_insert_default();
                after_colon = true;
                (1, None)
            }
            [] | [b' ' | b'\t' | b'\r' | b'\n', ..] => (1, None),
            [byte, ..] => (1, Some(byte)),
        };
        match literal {
            Some(byte) => word.push(byte),
            None if after_colon && !word.is_empty() => {
                files.as_mut()?.push(OsString::from_vec(word.split_off(0)).into())
            }
            None => word.clear(),
        }
        after_colon &= !text.starts_with(b"\n");
        if text.split_off(..length).is_none() {
            return files;
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn escapes_continued_lines_and_phony_rules_are_read() {
        let files = super::parse(b"my\\ out.o : a\\ b.c \\\r\n $$c\\#.h d:e.h\nd:e.h:\n\nx: f\\g").unwrap();
        assert_eq!(files, ["a b.c", "$c#.h", "d:e.h", "f\\g"].map(std::path::PathBuf::from));
        assert_eq!(super::parse(b"no rule\n"), None);
    }
}
