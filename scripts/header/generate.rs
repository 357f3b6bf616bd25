//! Generates the C headers, as a module of `build.rs`. cbindgen translates the declarations and sorts them by kind, and
//! this regroups them by part, in the order of their source files.

use std::collections::HashMap;
use std::fmt::Write;
use std::{env, fs};

const WIDTH: usize = 120;

/// Each section's title, and its files in `src/`. A type must come before whatever uses it.
const SECTIONS: &[(&str, &[&str])] = &[
    ("Statuses, handles and arrays", &["abi/base", "ffi/base"]),
    ("Element types", &["abi/dtype", "ffi/dtype"]),
    ("The log", &["abi/log", "ffi/log"]),
    ("Flags", &["abi/flags", "ffi/flags"]),
    ("The platform", &["abi/platform", "ffi/platform"]),
    ("Devices, streams and memory", &["abi/device", "ffi/device", "ffi/stream", "ffi/event", "ffi/buffer"]),
    ("The queue and its workers", &["abi/queue", "ffi/queue", "ffi/counter", "ffi/workers"]),
    ("The cache", &["abi/cache", "ffi/cache"]),
    ("Compiling", &["abi/compile", "ffi/compile"]),
    ("Timed calls and tuning", &["abi/tune", "ffi/tune"]),
    (
        "The interpreter (Cargo feature `eager`)",
        &["abi/eager", "ffi/channel", "ffi/tensor", "ffi/op", "ffi/tape", "ffi/scope", "ffi/buckets"],
    ),
    ("Operators by name, and indexing (Cargo feature `eager`)", &["abi/operand", "ffi/operand"]),
    ("Models (Cargo feature `eager`)", &["abi/model", "ffi/model"]),
    ("A host's own operators (Cargo feature `eager`)", &["abi/registration", "ffi/registration", "ffi/callbacks"]),
    ("Groups (Cargo feature `redis`)", &["abi/group", "ffi/group"]),
    ("The profiler", &["abi/profile", "ffi/profile"]),
];

fn source(file: &str) -> String {
    fs::read_to_string(format!("src/{file}.rs")).unwrap()
}

fn our_names(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.to_ascii_lowercase().starts_with("stoker_"))
}

/// The name that a C declaration introduces, which may follow a type of ours.
fn name_in(declaration: &str) -> Option<&str> {
    let mut ours = our_names(declaration);
    let first = ours.next()?;
    let is_type = declaration.trim_start_matches("typedef ").trim_start_matches("const ").starts_with(first);
    if is_type { ours.next() } else { Some(first) }
}

/// What a file declares, in order, and whether each follows the one before it without an empty line.
fn declared(source: &str) -> Vec<(&str, bool)> {
    let (mut found, mut adjacent) = (Vec::new(), false);
    for line in source.lines() {
        adjacent &= !line.is_empty();
        if let Some(name) = line.strip_prefix("pub ").and_then(|rest| our_names(rest).next()) {
            found.push((name, std::mem::replace(&mut adjacent, true)));
        }
    }
    found
}

/// cbindgen's declarations with their comments, by name.
fn translate(files: &[&str]) -> HashMap<String, String> {
    let config = cbindgen::Config::from_file("cbindgen.toml").unwrap();
    let paths = files.iter().map(|file| format!("src/{file}.rs"));
    let mut text = Vec::new();
    paths
        .fold(cbindgen::Builder::new().with_config(config), cbindgen::Builder::with_src)
        .generate()
        .unwrap()
        .write(&mut text);
    let text = String::from_utf8(text).unwrap();
    let items = text.split("\n\n").map(str::trim).filter(|item| !item.is_empty());
    let named = |item: &str| {
        let (_, declaration) = item.split_once("\n */\n").unwrap_or_else(|| panic!("no doc comment on {item}"));
        (name_in(declaration).unwrap().to_owned(), shorten(item))
    };
    items.map(named).collect()
}

/// Puts a short comment on one line, drops each `struct` that a typedef makes needless, and brackets a minus sign.
fn shorten(item: &str) -> String {
    let mut short = String::new();
    let mut lines = &item.lines().collect::<Vec<_>>()[..];
    while let [line, rest @ ..] = lines {
        lines = rest;
        if let [text, end, after @ ..] = rest
            && (line.trim(), end.trim()) == ("/**", "*/")
            && text.len() + 4 <= WIDTH
        {
            writeln!(short, "{line}{} */", &text.trim_start()[1..]).unwrap();
            lines = after;
        } else if let Some((start, number)) = line.split_once(" -").filter(|_| line.starts_with("#define")) {
            writeln!(short, "{start} (-{number})").unwrap();
        } else if line.starts_with("typedef struct") {
            writeln!(short, "{line}").unwrap();
        } else {
            writeln!(short, "{}", line.replace("struct stoker_", "stoker_")).unwrap();
        }
    }
    short
}

fn arrange(files: &[&str], items: &mut HashMap<String, String>) -> String {
    let mut text = String::new();
    for file in files {
        for (name, adjacent) in declared(&source(file)) {
            text += if adjacent { "" } else { "\n" };
            text += &items.remove(name).unwrap_or_else(|| panic!("cbindgen left out {name}"));
        }
    }
    text
}

fn library() -> String {
    let mut items = translate(&SECTIONS.iter().flat_map(|(_, files)| files.iter().copied()).collect::<Vec<_>>());
    let mut body = String::new();
    for (title, files) in SECTIONS {
        write!(body, "\n/* {:=<1$} */\n{2}", format!("==== {title} "), WIDTH - 6, arrange(files, &mut items)).unwrap();
    }
    assert!(items.is_empty(), "no section has {:?}", items.keys());
    include_str!("stoker.h.in").replace("@DECLARATIONS@\n", &body)
}

fn plugin() -> String {
    include_str!("stoker_plugin.h.in")
        .replace("@DECLARATIONS@\n", &arrange(&["abi/plugin"], &mut translate(&["abi/plugin"])))
}

/// Fails the build if a committed header is out of date, or rewrites it if `STOKER_REGENERATE` is set.
pub fn check_or_rewrite() {
    println!("cargo::rerun-if-env-changed=STOKER_REGENERATE");
    for input in ["cbindgen.toml", "src/abi", "src/ffi"] {
        println!("cargo::rerun-if-changed={input}");
    }
    for (path, generated) in [("include/stoker.h", library()), ("include/stoker_plugin.h", plugin())] {
        println!("cargo::rerun-if-changed={path}");
        if fs::read_to_string(path).is_ok_and(|committed| committed == generated) {
            continue;
        }
        match env::var_os("STOKER_REGENERATE") {
            Some(_) => fs::write(path, generated).unwrap(),
            None => println!("cargo::error={path} is out of date: run `make generate`"),
        }
    }
}
