//! A build's inputs: the files, variables and programs that it depended on beyond its key, in their stored form.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::encoding::{Reader, Writer};
use super::folders::Base;
use super::resolved::ResolvedRequest;
use crate::sys::file::{self, Metadata};

/// One second, in the unit of files' timestamps.
pub(super) const SECOND: i128 = 1_000_000_000;
/// The value of a file that exists but cannot be read.
pub(super) const UNREADABLE: &[u8] = b"?";
/// Marks a list of inputs that includes the files which the assembler read. Lists that release 1.0 stored lack it.
/// It is stored as the name of a variable that can never be set, so 1.0 reads it as an input that is unchanged.
pub(super) const COVERS_ASSEMBLY: &str = "=assembly";

/// What an input's value describes. The numbers are part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum InputKind {
    /// The contents of a header, an archive, or a file that an argument names.
    File = 0,
    /// Whether there is a file, a folder or nothing.
    Presence = 1,
    /// The value of an environment variable.
    Variable = 2,
    /// The absolute path of a numbered folder, if the build depends on it.
    Folder = 3,
    /// What `native` means here.
    Processor = 4,
    /// The contents of the request's compiler.
    Compiler = 5,
    /// The compiler's name and its own words, as in `gcc -m64`.
    Spelling = 6,
    /// The compiler's canonical path, since it finds its passes relative to that.
    CompilerPath = 7,
    /// The contents of the program that a name leads to.
    Program = 8,
    /// The contents of a shared library that the compiler needs or links with.
    Library = 9,
    /// What the version command last printed, for anyone who shares the cache.
    Version = 10,
}

impl InputKind {
    const ALL: [Self; 11] = {
        use InputKind::*;
        [File, Presence, Variable, Folder, Processor, Compiler, Spelling, CompilerPath, Program, Library, Version]
    };

    pub fn is_toolchain(self) -> bool {
        self as u8 >= Self::Compiler as u8
    }
}

/// One thing that a build depended on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Input<'a> {
    pub kind: InputKind,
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
        let (kind, base) = (*InputKind::ALL.get(from.number()? as usize)?, from.number()? as Base);
        let name = OsStr::from_bytes(from.bytes()?).as_ref();
        Some(Self { kind, base, name, value: from.bytes()?, stamp: from.bytes()? })
    }

    /// What messages call it.
    pub fn subject(self, resolved: &ResolvedRequest) -> String {
        let Self { kind, base, name, .. } = self;
        let path = resolved.folders.resolve(base, name).unwrap_or_default();
        let (path, name) = (path.display(), name.display());
        match kind {
            InputKind::File | InputKind::Presence => format!("the file {path}"),
            InputKind::Variable => format!("the environment variable {name}"),
            InputKind::Folder => format!("the place of the folder {path}"),
            InputKind::Processor => "the processor that `native` means".to_owned(),
            InputKind::Compiler | InputKind::Spelling | InputKind::CompilerPath => {
                format!("the compiler {}", resolved.compiler.spelling())
            }
            InputKind::Program => format!("the compiler's program {name}"),
            InputKind::Library => format!("the library {path}"),
            InputKind::Version => "the compiler's version".to_owned(),
        }
    }

    /// Decodes a list of inputs. A damaged one gives `None`, which ends the list.
    pub fn all(list: &'a [u8]) -> impl Iterator<Item = Option<Self>> {
        let mut left = Reader(list);
        std::iter::from_fn(move || {
            let input = (!left.0.is_empty()).then(|| Self::read(&mut left))?;
            left = input.map_or_else(Reader::default, |_| left);
            Some(input)
        })
    }
}

/// A hash of a file's inode, size and times. Every edit changes it, since programs cannot set a file's ctime.
///
/// A file that changed in the last two seconds has no stamp, as another edit could get the same ctime. Nor has one
/// from before the year 2000: container images fix their files' times, so two versions could have the same stamp.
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
