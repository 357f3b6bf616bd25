//! Checking a stored build's inputs against this machine. No process is started, so a cache hit is fast.

use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::bytes::{digest, read_file};
use super::categories::{DIGESTS, VERSIONS};
use super::folders::{ABSOLUTE, Base};
use super::inputs::{COVERS_ASSEMBLY, Input, InputKind, UNREADABLE, is_absence, stamp};
use super::parse::source::scan;
use super::resolved::ResolvedRequest;
use super::target;
use crate::cache::Cache;
use crate::sys::file::{File, Metadata};

/// The digest of a file this large is cached under its stamp, so that each machine reads the file only once.
const LARGE_FILE: u64 = 1 << 20;

/// A request and its cache, which together give each input its current value.
#[derive(Clone, Copy)]
pub(super) struct BuildContext<'a> {
    pub resolved: &'a ResolvedRequest,
    pub cache: &'a Cache,
}

impl BuildContext<'_> {
    /// The file that an input is about, if it is about one.
    pub fn file(self, kind: InputKind, base: Base, name: &Path) -> Option<PathBuf> {
        match kind {
            InputKind::File | InputKind::Presence | InputKind::Library => self.resolved.folders.resolve(base, name),
            InputKind::Compiler | InputKind::CompilerPath => self.resolved.compiler.file.clone().ok(),
            InputKind::Program => {
                self.resolved.environment.find_program(name.as_os_str(), self.resolved.folders.root())
            }
            _ => None,
        }
    }

    /// An input's current value. `file` is the result of [`Self::file`].
    pub fn observe(self, kind: InputKind, base: Base, name: &Path, file: Option<&Path>) -> Vec<u8> {
        let bytes = |path: PathBuf| path.into_os_string().into_vec();
        let value = match kind {
            InputKind::File | InputKind::Library | InputKind::Compiler | InputKind::Program => {
                file.map(|file| self.contents(file))
            }
            InputKind::Presence => {
                file.map(|file| Metadata::of_target(file).map(|metadata| vec![metadata.is_folder().into()]))
            }
            InputKind::CompilerPath => file.map(|file| file.canonicalize().map(bytes)),
            InputKind::Variable => {
                self.resolved.environment.get(name).map(|value| Ok(digest(value.as_bytes()).to_vec()))
            }
            InputKind::Folder => self.resolved.folders.resolve(base, name).map(bytes).map(Ok),
            InputKind::Processor => Some(Ok(target::processor().into_bytes())),
            InputKind::Spelling => Some(Ok(self.resolved.compiler.spelling().into_bytes())),
            InputKind::Version => self.cached(VERSIONS, name.as_os_str().as_bytes()).map(Ok),
        };
        value.map_or_else(Vec::new, |value| {
            value.unwrap_or_else(|cause| if is_absence(&cause) { Vec::new() } else { UNREADABLE.to_vec() })
        })
    }

    pub fn cached(self, category: &str, key: &[u8]) -> Option<Vec<u8>> {
        Some(self.cache.get(category, key).ok()??.value().to_vec())
    }

    fn contents(self, path: &Path) -> io::Result<Vec<u8>> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(ErrorKind::InvalidInput.into());
        }
        let large = (metadata.size >= LARGE_FILE).then(|| stamp(&metadata)).flatten();
        if let Some(known) = large.and_then(|stamp| self.cached(DIGESTS, &stamp)) {
            return Ok(known);
        }
        let mut hasher = blake3::Hasher::new();
        let mut buffer = Vec::<u8>::with_capacity(metadata.size.saturating_add(1).min(64 << 10) as usize);
        let buffer: &mut [MaybeUninit<u8>] = buffer.spare_capacity_mut();
        let capacity = buffer.len();
        loop {
            let part = file.read_some(hasher.count(), buffer)?;
            hasher.update(part);
            if part.is_empty() || part.len() < capacity && hasher.count() == metadata.size {
                break;
            }
        }
        let value = hasher.finalize().as_bytes().to_vec();
        if let Some(stamp) = large.filter(|&before| file.metadata().is_ok_and(|after| stamp(&after) == Some(before))) {
            // If this fails, the file is merely read again next time.
            let _ = self.cache.put(DIGESTS, &stamp, &value);
        }
        Ok(value)
    }

    /// How an input has changed, in words, or `None` if it has not.
    fn change(self, input: Input<'_>) -> Option<String> {
        let (resolved, Input { kind, base, name, value, .. }) = (self.resolved, input);
        if resolved.prebuilt && kind.is_toolchain() && resolved.compiler.file.is_err() {
            return None;
        }
        let file = self.file(kind, base, name);
        let stamp_now = || stamp(&Metadata::of_target(file.as_ref()?).ok()?);
        if !input.stamp.is_empty() && stamp_now().is_some_and(|now| now == input.stamp) {
            return None;
        }
        let now = self.observe(kind, base, name, file.as_deref());
        if now == value || resolved.prebuilt && now.is_empty() {
            return None;
        }
        let verb = match (value.is_empty(), now.is_empty()) {
            (true, _) => "has appeared",
            (_, true) => "is gone",
            _ => "has changed",
        };
        Some(format!("{} {verb}", input.subject(resolved)))
    }

    /// A sentence for each input of a list that has changed.
    pub fn changes(self, inputs: &[u8]) -> impl Iterator<Item = String> {
        let unreadable = || Some("the stored inputs cannot be read".to_owned());
        let changes =
            Input::all(inputs).filter_map(move |input| input.map_or_else(unreadable, |input| self.change(input)));
        let unlisted =
            move || self.may_lack_assembly(inputs).then(|| "its assembly may have read other files".to_owned());
        changes.chain(std::iter::once_with(unlisted).flatten())
    }

    /// Whether a list lacks [`COVERS_ASSEMBLY`] although the source's assembly may read files.
    fn may_lack_assembly(self, inputs: &[u8]) -> bool {
        let (resolved, mut inputs) = (self.resolved, Input::all(inputs).flatten().peekable());
        if resolved.prebuilt || inputs.peek().is_some_and(|first| first.name == COVERS_ASSEMBLY) {
            return false;
        }
        let own_files = inputs.filter(|input| input.kind == InputKind::File && input.base != ABSOLUTE);
        let mut texts =
            own_files.filter_map(|input| read_file(&resolved.folders.resolve(input.base, input.name)?).ok());
        let may_read = |text: &[u8]| scan(text).assembly.is_possible();
        resolved.text.iter().chain(resolved.request.headers.iter().map(|(_, text)| text)).any(|text| may_read(text))
            || texts.any(|text| may_read(&text))
    }
}

#[cfg(test)]
mod tests {
    use super::super::encoding::Writer;
    use super::super::request::{Request, Source};
    use super::*;

    fn holds(source: &str, inputs: &[u8]) -> bool {
        let cache = Cache::open(Some("memory")).unwrap();
        let resolved =
            ResolvedRequest::new(&Request::new(Source::Text { text: source.into(), name: None }), &cache).unwrap();
        BuildContext { resolved: &resolved, cache: &cache }.changes(inputs).next().is_none()
    }

    #[test]
    fn a_build_without_the_mark_holds_unless_its_assembly_may_read_files() {
        let (mut marked, name) = (Writer::default(), COVERS_ASSEMBLY.as_ref());
        Input { kind: InputKind::Variable, base: ABSOLUTE, name, value: &[], stamp: &[] }.write(&mut marked);
        let embeds = r#"asm(".INCBIN \"blob\"");"#;
        assert_eq!([holds("int x;", &[]), holds(embeds, &[]), holds(embeds, &marked.0)], [true, false, true]);
    }
}
