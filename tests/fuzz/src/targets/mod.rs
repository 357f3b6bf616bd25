//! The targets, which the fuzzer and `tests/fuzz.rs` both run. Each panics if a promise is broken.

mod bundle;
mod checkpoint;
mod entry;
mod library;
pub mod model;
mod name;
mod spec;

use std::fs;
use std::path::Path;

use stoker::internal::ops;
use stoker::internal::{cache, compile, group, queue, redis, tune};

/// Some parsers, and the letter that sends an input to them.
type Part = (u8, fn(&[u8]));

pub struct Target {
    pub name: &'static str,
    pub parts: &'static [Part],
    seeds: &'static str,
}

macro_rules! targets {
    ($($name:ident: $parts:expr,)*) => {
        &[$(Target {
            name: stringify!($name),
            parts: &$parts,
            seeds: include_str!(concat!("../../seeds/", stringify!($name))),
        }),*]
    };
}

pub const ALL: &[Target] = targets! {
    specs: [
        (b's', |bytes| spec::cache(&text(bytes))),
        (b'a', |bytes| spec::address(&text(bytes))),
        (b'f', |bytes| spec::flag(&text(bytes))),
        (b'q', |bytes| spec::quantity(&text(bytes))),
    ],
    names: [
        (b'd', |bytes| name::device(&text(bytes))),
        (b't', |bytes| name::dtype(&text(bytes))),
        (b's', name::serialized_dtype),
        (b'v', |bytes| name::versions(&text(bytes))),
        (b'c', |bytes| compile::fuzz::targets(&text(bytes))),
        (b'e', cache::fuzz::file_name),
    ],
    operators: [
        (b'a', ops::fuzz::attributes),
        (b'o', ops::fuzz::application),
        (b'c', checkpoint::file),
    ],
    models: [
        (b'l', model::load),
        (b'r', |bytes| _ = model::run(bytes)),
    ],
    entries: [
        (b'e', entry::raw),
        (b's', |bytes| entry::raw(&entry::sealed(bytes))),
        (b'f', entry::file),
        (b'l', entry::ledger),
        (b'b', compile::fuzz::builds),
        (b't', tune::fuzz::report),
    ],
    bundles: [
        (b'r', bundle::raw),
        (b's', bundle::sealed),
    ],
    toolchain: [
        (b'd', compile::fuzz::dependencies),
        (b'v', compile::fuzz::verbose_output),
        (b'w', compile::fuzz::words),
        (b's', compile::fuzz::source),
        (b'e', library::elf),
        (b'l', library::loader_cache),
        (b'p', tune::fuzz::message),
    ],
    segments: [
        (b's', queue::fuzz::segment),
        (b'g', queue::fuzz::handshake),
    ],
    group: [
        (b's', server),
        (b'p', redis::fuzz::push),
        (b'r', redis::fuzz::reply),
        (b'm', group::fuzz::messages),
    ],
};

impl Target {
    /// The input's first byte names a part, which gets the rest. False if it names none.
    pub fn run(&self, input: &[u8]) -> bool {
        static SILENCE: std::sync::Once = std::sync::Once::new();
        SILENCE.call_once(|| stoker::internal::log::set_flag("log", Some("off")).unwrap());
        let part = self.parts.iter().find(|(letter, _)| input.first() == Some(letter));
        part.map(|(_, exercise)| exercise(&input[1..])).is_some()
    }

    /// One to a line, with the escapes `\n`, `\r`, `\0` and `\xHH`. A line that starts with `#` is a comment.
    pub fn seeds(&self) -> impl Iterator<Item = Vec<u8>> {
        self.seeds.lines().filter(|line| !line.starts_with('#')).map(|line| {
            let mut pieces = line.split('\\');
            let start = pieces.next().unwrap().as_bytes().to_vec();
            pieces.fold(start, |seed, piece| {
                let (byte, rest) = match piece.split_at(1) {
                    ("n", rest) => (b'\n', rest),
                    ("r", rest) => (b'\r', rest),
                    ("0", rest) => (0, rest),
                    ("x", rest) => (u8::from_str_radix(&rest[..2], 16).unwrap(), &rest[2..]),
                    _ => panic!("a bad escape in {line}"),
                };
                [&seed, &[byte][..], rest.as_bytes()].concat()
            })
        })
    }
}

fn text(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}

/// Lends a file that holds these bytes, in a folder of its own.
fn with_file(bytes: &[u8], exercise: impl FnOnce(&Path)) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    fs::write(&path, bytes).unwrap();
    exercise(&path);
}

/// A byte from 0xfc up says which client sends what follows.
fn server(bytes: &[u8]) {
    group::server::fuzz::requests(bytes.chunk_by(|_, &next| next < 0xfc).map(|piece| match piece {
        [client @ 0xfc..=0xff, rest @ ..] => (*client, rest),
        _ => (0, piece),
    }));
}
