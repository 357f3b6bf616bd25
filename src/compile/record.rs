//! What the cache holds under a key: the latest few builds, each with the inputs that it was made from.

use std::cell::RefCell;

use super::context::BuildContext;
use super::encoding::{Reader, Writer};
use crate::sys::fallible::{self, AllocationFailed};

const MAGIC: &[u8] = b"STKC";
const VERSION: u64 = 1;
/// Branches and machines that differ only in a header or a compiler share a key, and must not push each other out.
const MAX_BUILDS: usize = 8;
const MAX_BYTES: usize = 16 << 20;

/// One run of a compiler.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Build {
    /// A list of `Input`.
    pub inputs: Vec<u8>,
    pub image: Vec<u8>,
    /// The compiler's name and version.
    pub compiler: String,
    pub warnings: String,
    /// The processor's features that a named target assumes, separated by spaces.
    pub features: String,
    /// The symbol of each name expression.
    pub symbols: Vec<String>,
}

impl Build {
    pub fn try_clone(&self) -> Result<Self, AllocationFailed> {
        let (inputs, image) = (fallible::copy_of(&self.inputs)?, fallible::copy_of(&self.image)?);
        let [compiler, warnings, features] = [&self.compiler, &self.warnings, &self.features].map(String::clone);
        Ok(Self { inputs, image, compiler, warnings, features, symbols: self.symbols.clone() })
    }

    fn encode(&self) -> Result<Vec<u8>, AllocationFailed> {
        let texts = [&self.compiler, &self.warnings, &self.features].into_iter().chain(&self.symbols);
        let fields = [&self.inputs[..], &self.image].into_iter().chain(texts.map(String::as_bytes));
        Ok(Writer::with_capacity_for(fields.clone())?.list(fields).finish())
    }

    pub fn decode(bytes: &[u8]) -> Option<Result<Self, AllocationFailed>> {
        let mut from = Reader(bytes);
        let (inputs, image) = (fallible::copy_of(from.bytes()?), fallible::copy_of(from.bytes()?));
        let (compiler, warnings, features) = (from.text()?.into(), from.text()?.into(), from.text()?.into());
        let symbols = from.map(|symbol| String::from_utf8_lossy(symbol).into_owned()).collect();
        Some(inputs.and_then(|inputs| Ok(Self { inputs, image: image?, compiler, warnings, features, symbols })))
    }
}

/// The items of a stored list, newest first. One in another format has none.
pub(super) fn items(stored: &[u8]) -> Reader<'_> {
    let mut from = Reader(stored.strip_prefix(MAGIC).unwrap_or_default());
    if from.number() == Some(VERSION) { from } else { Reader::default() }
}

/// A stored list with a new first item, and as many of the others as fit.
pub(super) fn with_item(stored: &[u8], item: &[u8]) -> Result<Vec<u8>, AllocationFailed> {
    let mut size = 0;
    let older = items(stored).filter(|older| *older != item).take(MAX_BUILDS - 1).take_while(|older| {
        size += older.len();
        size <= MAX_BYTES
    });
    let kept: Vec<_> = [item].into_iter().chain(older).collect();
    let mut to = Writer::with_capacity_for([&MAGIC].into_iter().chain(&kept))?;
    to.0.extend(MAGIC);
    Ok(to.number(VERSION).list(kept).finish())
}

pub(super) fn with_build(stored: &[u8], build: &Build) -> Result<Vec<u8>, AllocationFailed> {
    with_item(stored, &build.encode()?)
}

/// The inputs of an item, which come first so that a stale build's image is never copied.
pub(super) fn inputs(item: &[u8]) -> &[u8] {
    Reader(item).bytes().unwrap_or_default()
}

/// The builds whose inputs are all unchanged.
pub(super) fn valid(stored: &[u8], context: BuildContext<'_>) -> impl Iterator<Item = Result<Build, AllocationFailed>> {
    items(stored).filter(move |item| context.changes(inputs(item)).next().is_none()).filter_map(Build::decode)
}

/// For the cache's look-ups: accepts a list that has a valid build, and leaves that build in `found`.
pub(super) fn acceptor(
    context: BuildContext<'_>,
    found: &RefCell<Option<Result<Build, AllocationFailed>>>,
) -> impl Fn(&[u8]) -> bool {
    move |stored| {
        found.replace(valid(stored, context).next());
        found.borrow().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::super::inputs::{Input, InputKind};
    use super::*;

    /// A list in format 1, which must stay readable.
    const FIXTURE: &[u8] = b"STKC\x01\x26\x0b\x00\x02\x03a.h\x02vv\x01s\x05image\x03gcc\x04warn\x04avx2\x05_Z1fv";

    #[test]
    fn the_first_format_is_still_read_and_written() {
        let build = Build::decode(items(FIXTURE).next().unwrap()).unwrap().unwrap();
        assert_eq!((&build.image[..], &*build.features, &*build.symbols[0]), (&b"image"[..], "avx2", "_Z1fv"));
        let input = Input::all(&build.inputs).next().unwrap().unwrap();
        assert_eq!(
            (input.kind, input.base, input.name.to_str(), input.value),
            (InputKind::File, 2, Some("a.h"), &b"vv"[..])
        );
        assert_eq!(with_build(&[], &build).unwrap(), FIXTURE);
    }

    #[test]
    fn another_version_or_a_cut_record_holds_no_build() {
        assert_eq!(items(&[b"STKC\x02", &FIXTURE[5..]].concat()).count(), 0);
        assert!((0..FIXTURE.len()).all(|size| items(&FIXTURE[..size]).count() == 0));
    }

    #[test]
    fn the_oldest_builds_are_dropped() {
        let stored = (0..20_u8).fold(Vec::new(), |stored, item| with_item(&stored, &[item]).unwrap());
        assert_eq!(items(&stored).collect::<Vec<_>>().concat(), [19, 18, 17, 16, 15, 14, 13, 12]);
    }
}
