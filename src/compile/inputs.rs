//! What a build depended on beyond its key, and whether that is still so. Checking starts no process.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::folders::{ABSOLUTE, Base};
use super::plan::{Plan, read_file};
use super::scan::scan;
use super::wire::{Reader, Writer};
use super::{DIGESTS, VERSIONS, digest, target};
use crate::cache::Cache;
use crate::sys::file::{self, File, Metadata};

/// The digest of a file this large is kept in the cache, for machines whose stamps differ from the builder's.
const LARGE_FILE: u64 = 1 << 20;
/// In the units of files' times.
pub(super) const SECOND: i128 = 1_000_000_000;
/// Stands for a file that is there and cannot be read.
pub(super) const UNREADABLE: &[u8] = b"?";
/// Marks a list of inputs that has the files which the assembler read. Those that release 1.0 stored lack it. As a
/// variable's name it can never be set, so it holds for every reader.
pub(super) const COVERS_ASSEMBLY: &str = "=assembly";

/// The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    /// The contents of a header, an archive, or a file that an argument names.
    File = 0,
    /// Whether there is a file, a folder or nothing.
    Presence = 1,
    /// The value of an environment variable.
    Variable = 2,
    /// Where a numbered folder lies, if that turned out to matter.
    Folder = 3,
    /// What `native` means here.
    Processor = 4,
    /// The contents of the request's compiler.
    Compiler = 5,
    /// The compiler's name and its own words, as in `gcc -m64`.
    Spelling = 6,
    /// Where the compiler really lies, since it finds its passes from there.
    Location = 7,
    /// The contents of the program that a name leads to.
    Program = 8,
    /// The contents of a shared library that the compiler needs or links with.
    Library = 9,
    /// What the version command last printed, for anyone who shares the cache.
    Version = 10,
}

impl Kind {
    const ALL: [Self; 11] = {
        use Kind::*;
        [File, Presence, Variable, Folder, Processor, Compiler, Spelling, Location, Program, Library, Version]
    };

    fn is_toolchain(self) -> bool {
        self as u8 >= Self::Compiler as u8
    }
}

/// One thing that a build depended on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Input<'a> {
    pub kind: Kind,
    pub base: Base,
    pub name: &'a Path,
    /// Empty if it was absent.
    pub value: &'a [u8],
    /// If not empty, a file with this stamp need not be read.
    pub stamp: &'a [u8],
}

impl<'a> Input<'a> {
    pub fn write(&self, to: &mut Writer) {
        to.number(self.kind as u64).number(self.base as u64);
        to.list([self.name.as_os_str().as_bytes(), self.value, self.stamp]);
    }

    fn read(from: &mut Reader<'a>) -> Option<Self> {
        let (kind, base) = (*Kind::ALL.get(from.number()? as usize)?, from.number()? as Base);
        let name = OsStr::from_bytes(from.bytes()?).as_ref();
        Some(Self { kind, base, name, value: from.bytes()?, stamp: from.bytes()? })
    }

    /// Its name, for people.
    pub fn subject(self, plan: &Plan) -> String {
        let Self { kind, base, name, .. } = self;
        let path = plan.folders.resolve(base, name).unwrap_or_default();
        let (path, name) = (path.display(), name.display());
        match kind {
            Kind::File | Kind::Presence => format!("the file {path}"),
            Kind::Variable => format!("the environment variable {name}"),
            Kind::Folder => format!("the place of the folder {path}"),
            Kind::Processor => "the processor that `native` means".to_owned(),
            Kind::Compiler | Kind::Spelling | Kind::Location => format!("the compiler {}", plan.compiler.spelling()),
            Kind::Program => format!("the compiler's program {name}"),
            Kind::Library => format!("the library {path}"),
            Kind::Version => "the compiler's version".to_owned(),
        }
    }

    /// Each input of a list. `None` is one that cannot be read, and ends it.
    pub fn all(list: &'a [u8]) -> impl Iterator<Item = Option<Self>> {
        let mut left = Reader(list);
        std::iter::from_fn(move || {
            let input = (!left.0.is_empty()).then(|| Self::read(&mut left))?;
            left = input.map_or_else(Reader::default, |_| left);
            Some(input)
        })
    }
}

/// Stands for a file's contents: no edit keeps it, since programs cannot set the time of last change.
///
/// A file that changed a moment ago has none, as another edit could get the same time. Nor has one from before
/// the year 2000: that is how images with fixed times look, and two versions of such a file could agree in all of this.
pub(super) fn stamp(metadata: &Metadata) -> Option<[u8; 16]> {
    let trusted = (946_684_800 * SECOND..file::clock() - 2 * SECOND).contains(&metadata.changed);
    let fields = [
        metadata.identity.0.into(),
        metadata.identity.1.into(),
        metadata.size.into(),
        metadata.modified,
        metadata.changed,
    ];
    trusted.then(|| xxhash_rust::xxh3::xxh3_128(fields.map(i128::to_le_bytes).as_flattened()).to_le_bytes())
}

pub(super) fn is_absence(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

/// The machine as one request sees it.
#[derive(Clone, Copy)]
pub(super) struct World<'a> {
    pub plan: &'a Plan,
    pub cache: &'a Cache,
}

impl World<'_> {
    /// The file that an input is about, if it is about one.
    pub fn file(self, kind: Kind, base: Base, name: &Path) -> Option<PathBuf> {
        match kind {
            Kind::File | Kind::Presence | Kind::Library => self.plan.folders.resolve(base, name),
            Kind::Compiler | Kind::Location => self.plan.compiler.file.clone().ok(),
            Kind::Program => self.plan.environment.find_program(name.as_os_str(), self.plan.folders.root()),
            _ => None,
        }
    }

    /// An input's present value. `file` is what `file` gave.
    pub fn observe(self, kind: Kind, base: Base, name: &Path, file: Option<&Path>) -> Vec<u8> {
        let bytes = |path: PathBuf| path.into_os_string().into_vec();
        let value = match kind {
            Kind::File | Kind::Library | Kind::Compiler | Kind::Program => file.map(|file| self.contents(file)),
            Kind::Presence => {
                file.map(|file| Metadata::of_target(file).map(|metadata| vec![metadata.is_folder().into()]))
            }
            Kind::Location => file.map(|file| file.canonicalize().map(bytes)),
            Kind::Variable => self.plan.environment.get(name).map(|value| Ok(digest(value.as_bytes()).to_vec())),
            Kind::Folder => self.plan.folders.resolve(base, name).map(bytes).map(Ok),
            Kind::Processor => Some(Ok(target::processor().into_bytes())),
            Kind::Spelling => Some(Ok(self.plan.compiler.spelling().into_bytes())),
            Kind::Version => self.remembered(VERSIONS, name.as_os_str().as_bytes()).map(Ok),
        };
        value.map_or_else(Vec::new, |value| {
            value.unwrap_or_else(|cause| if is_absence(&cause) { Vec::new() } else { UNREADABLE.to_vec() })
        })
    }

    pub fn remembered(self, category: &str, key: &[u8]) -> Option<Vec<u8>> {
        Some(self.cache.get(category, key).ok()??.value().to_vec())
    }

    fn contents(self, path: &Path) -> io::Result<Vec<u8>> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(ErrorKind::InvalidInput.into());
        }
        let large = (metadata.size >= LARGE_FILE).then(|| stamp(&metadata)).flatten();
        if let Some(known) = large.and_then(|stamp| self.remembered(DIGESTS, &stamp)) {
            return Ok(known);
        }
        let mut hasher = blake3::Hasher::new();
        let mut buffer = Vec::<u8>::with_capacity(metadata.size.saturating_add(1).min(64 << 10) as usize);
        let buffer: &mut [MaybeUninit<u8>] = buffer.spare_capacity_mut();
        let room = buffer.len();
        loop {
            let part = file.read_some(hasher.count(), buffer)?;
            hasher.update(part);
            if part.is_empty() || part.len() < room && hasher.count() == metadata.size {
                break;
            }
        }
        let value = hasher.finalize().as_bytes().to_vec();
        if let Some(stamp) = large.filter(|&before| file.metadata().is_ok_and(|after| stamp(&after) == Some(before))) {
            // Without it the file is only read again.
            let _ = self.cache.put(DIGESTS, &stamp, &value);
        }
        Ok(value)
    }

    /// How an input has changed, in words, or `None` if it holds.
    fn change(self, input: Input<'_>) -> Option<String> {
        let (plan, Input { kind, base, name, value, .. }) = (self.plan, input);
        if plan.prebuilt && kind.is_toolchain() && plan.compiler.file.is_err() {
            return None;
        }
        let file = self.file(kind, base, name);
        let stamp_now = || stamp(&Metadata::of_target(file.as_ref()?).ok()?);
        if !input.stamp.is_empty() && stamp_now().is_some_and(|now| now == input.stamp) {
            return None;
        }
        let now = self.observe(kind, base, name, file.as_deref());
        if now == value || plan.prebuilt && now.is_empty() {
            return None;
        }
        let verb = match (value.is_empty(), now.is_empty()) {
            (true, _) => "has appeared",
            (_, true) => "is gone",
            _ => "has changed",
        };
        Some(format!("{} {verb}", input.subject(plan)))
    }

    /// A sentence for each input of a list that no longer holds.
    pub fn changes(self, inputs: &[u8]) -> impl Iterator<Item = String> {
        let unreadable = || Some("the stored inputs cannot be read".to_owned());
        let changes =
            Input::all(inputs).filter_map(move |input| input.map_or_else(unreadable, |input| self.change(input)));
        let unlisted =
            move || self.may_lack_assembly(inputs).then(|| "its assembly may have read other files".to_owned());
        changes.chain(std::iter::once_with(unlisted).flatten())
    }

    /// Whether a list without [`COVERS_ASSEMBLY`] is of a source for which that matters.
    fn may_lack_assembly(self, inputs: &[u8]) -> bool {
        let (plan, mut inputs) = (self.plan, Input::all(inputs).flatten().peekable());
        if plan.prebuilt || inputs.peek().is_some_and(|first| first.name == COVERS_ASSEMBLY) {
            return false;
        }
        let own_files = inputs.filter(|input| input.kind == Kind::File && input.base != ABSOLUTE);
        let mut texts = own_files.filter_map(|input| read_file(&plan.folders.resolve(input.base, input.name)?).ok());
        let may_read = |text: &[u8]| scan(text).assembly.is_possible();
        plan.text.iter().chain(plan.request.headers.iter().map(|(_, text)| text)).any(|text| may_read(text))
            || texts.any(|text| may_read(&text))
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Request, Source};
    use super::*;

    fn holds(source: &str, inputs: &[u8]) -> bool {
        let cache = Cache::open(Some("memory")).unwrap();
        let plan = Plan::new(&Request::new(Source::Text { text: source.into(), name: None }), &cache).unwrap();
        World { plan: &plan, cache: &cache }.changes(inputs).next().is_none()
    }

    #[test]
    fn a_build_without_the_mark_holds_unless_its_assembly_may_read_files() {
        let (mut marked, name) = (Writer::default(), COVERS_ASSEMBLY.as_ref());
        Input { kind: Kind::Variable, base: ABSOLUTE, name, value: &[], stamp: &[] }.write(&mut marked);
        let embeds = r#"asm(".INCBIN \"blob\"");"#;
        assert_eq!([holds("int x;", &[]), holds(embeds, &[]), holds(embeds, &marked.0)], [true, false, true]);
    }
}
