//! Committed files that are made from the source. `make generate` rewrites them.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn check(path: &str, wanted: &str) {
    if env::var_os("STOKER_REGENERATE").is_some() {
        fs::write(root().join(path), wanted).unwrap();
    }
    assert!(fs::read_to_string(root().join(path)).unwrap() == wanted, "{path} is out of date: run `make generate`");
}

/// The modules of a folder, in the order of its `mod.rs`, which becomes the header's.
fn modules(folder: &str) -> Vec<PathBuf> {
    let folder = root().join(folder);
    let list = fs::read_to_string(folder.join("mod.rs")).unwrap();
    let names = list.lines().filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';'));
    let file = |name: &str| [folder.join(format!("{name}.rs")), folder.join(name).join("mod.rs")];
    names.map(|name| file(name).into_iter().find(|path| path.exists()).unwrap()).collect()
}

fn header(config: &str, sources: &[PathBuf]) -> String {
    let config = cbindgen::Config::from_file(root().join(config)).unwrap();
    let builder = sources.iter().fold(cbindgen::Builder::new().with_config(config), cbindgen::Builder::with_src);
    let mut header = Vec::new();
    builder.generate().unwrap().write(&mut header);
    String::from_utf8(header).unwrap()
}

#[test]
fn the_headers_match_the_source() {
    let sources = [modules("src/abi"), modules("src/ffi")].concat();
    let (plugin, library): (Vec<_>, Vec<_>) = sources.into_iter().partition(|path| path.ends_with("abi/plugin.rs"));
    check("include/stoker.h", &header("cbindgen.toml", &library));
    check("include/stoker_plugin.h", &header("plugins/cbindgen.toml", &plugin));
}

#[test]
fn the_table_of_flags_matches_the_registry() {
    const START: &str = "| Flag | Type | Default | Meaning |\n|---|---|---|---|\n";
    let page = fs::read_to_string(root().join("docs/flags.md")).unwrap();
    let mut wanted = page[..page.find(START).unwrap() + START.len()].to_owned();
    for flag in stoker::flags::all() {
        let default = if flag.default.is_empty() { "none".to_owned() } else { format!("`{}`", flag.default) };
        let group = flag.group.map(|group| format!(" In the group `{}`.", group.name)).unwrap_or_default();
        writeln!(wanted, "| `{}` | {} | {default} | {}{group} |", flag.name, flag.type_name, flag.help).unwrap();
    }
    check("docs/flags.md", &wanted);
}

#[test]
fn the_header_has_the_version_of_the_package() {
    use stoker::abi::*;
    let version = format!("{STOKER_VERSION_MAJOR}.{STOKER_VERSION_MINOR}.{STOKER_VERSION_PATCH}");
    assert_eq!(version, env!("CARGO_PKG_VERSION"));
}
