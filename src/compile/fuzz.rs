//! The fuzz harness: what must hold for any compiler's output, source or stored record. No file is touched.

use std::os::unix::ffi::OsStrExt;

use super::bytes::{find, split};
use super::dependencies::options::{FORCED_INCLUDES, HEADER_FOLDERS, LIBRARY_FOLDERS, Options};
use super::encoding::Writer;
use super::inputs::Input;
use super::parse::source::{BYTE_ORDER_MARK, scan};
use super::parse::verbose::{self, Verbose};
use super::parse::{depfile, script};
use super::record::{self, Build};
use super::request::{Request, Source};
use super::target::{self, Hardware};

/// A list of targets, and on a second line a card's architecture.
pub fn targets(text: &str) {
    let (list, card) = text.split_once('\n').unwrap_or((text, "sm_90"));
    let read = |list: &str| {
        let mut request = Request::new(Source::Text { text: Vec::new(), name: None });
        request.target = Some(list.to_owned());
        Hardware::Cpu.targets(&request)
    };
    let Ok(targets) = read(list) else { return };
    assert_eq!(read(&targets.join(" ,")).unwrap(), targets);
    for (index, name) in targets.iter().enumerate() {
        assert!(!name.starts_with('-') && !targets[..index].contains(name), "{name:?} is an option, or a repeat");
        if target::cuda_fit(name, card).is_some() {
            assert!(target::cuda_fit(name, name).is_some(), "{name} runs on {card}, but not on its own card");
        }
    }
}

/// A stored list of builds.
pub fn builds(stored: &[u8]) {
    for build in record::items(stored).filter_map(Build::decode).flatten() {
        let again = record::with_build(stored, &build).unwrap();
        let first = record::items(&again).next().unwrap();
        assert_eq!(record::inputs(first), build.inputs);
        assert_eq!(Build::decode(first).unwrap().as_ref(), Ok(&build));
        assert!(record::items(&again).skip(1).all(|older| record::items(stored).any(|item| item == older)));

        let inputs: Vec<_> = Input::all(&build.inputs).flatten().collect();
        let mut written = Writer::default();
        inputs.iter().for_each(|input| input.write(&mut written));
        let fields = |input: Input<'_>| (input.kind, input.base, input.name.to_owned(), input.value.to_vec());
        assert!(Input::all(&written.0).map(|input| fields(input.unwrap())).eq(inputs.into_iter().map(fields)));
    }
}

/// A dependency file. Its names must also come back from one that is written as gcc does it.
pub fn dependencies(text: &[u8]) {
    let Some(mut files) = depfile::parse(text) else { return };
    files.retain(|file| !file.as_os_str().as_bytes().contains(&b'\\'));
    let mut written = b"out.o:".to_vec();
    for file in &files {
        written.extend(b" \\\n ");
        for &byte in file.as_os_str().as_bytes() {
            match byte {
                b' ' | b'\t' | b'#' => written.extend([b'\\', byte]),
                b'$' => written.extend(b"$$"),
                _ => written.push(byte),
            }
        }
    }
    assert_eq!(depfile::parse(&written), Some(files));
}

/// What a compiler prints under `-v` or `-dM`.
pub fn verbose_output(text: &[u8]) {
    fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
        text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty())
    }
    let reported = Verbose::parse(text, b"scratch");
    let mut printed = lines(text);
    assert!(lines(&reported.diagnostics).all(|kept| printed.any(|line| line == kept)), "a diagnostic was made up");
    for command in &reported.commands {
        assert!(verbose::first_words(command).iter().all(|word| word.as_os_str().len() <= command.len()));
    }
    let options = Options::printed(&reported.commands);
    [HEADER_FOLDERS, LIBRARY_FOLDERS, FORCED_INCLUDES].iter().for_each(|names| _ = options.paths(names));
    assert!(target::features_assumed(&String::from_utf8_lossy(text)).split(' ').is_sorted());
}

/// A response file, or a wrapper script.
pub fn words(text: &[u8]) {
    let words = split(text);
    let escaped = |word: &Vec<u8>| word.iter().flat_map(|&byte| [b'\\', byte]).chain([b' ']).collect::<Vec<_>>();
    assert_eq!(split(&words.iter().flat_map(escaped).collect::<Vec<_>>()), words);
    assert!(script::words(text).all(|word| find(text, word.as_os_str().as_bytes()).is_some()));
}

/// C or C++, whose headers depend neither on how its lines end nor on a line before them.
pub fn source(text: &[u8]) {
    let found = scan(text);
    assert!(found.leading.is_none_or(|leading| leading <= found.lookups.len()));
    if text.contains(&b'\r') || text.starts_with(BYTE_ORDER_MARK) {
        return;
    }
    let lines: Vec<_> = [&b"#include <first>"[..]].into_iter().chain(text.split(|&byte| byte == b'\n')).collect();
    let other = scan(&lines.join(&b"\r\n"[..]));
    assert_eq!(other.lookups[1..], found.lookups);
    assert_eq!((other.computed, other.uncacheable), (found.computed, found.uncacheable));
}
