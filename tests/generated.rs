//! Committed files that are made from the source. `make generate` rewrites them. `build.rs` checks the headers.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

#[cfg(feature = "eager")]
#[path = "../scripts/functions/mod.rs"]
mod functions;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn check(path: &str, wanted: &str) {
    if env::var_os("STOKER_REGENERATE").is_some() {
        fs::write(root().join(path), wanted).unwrap();
    }
    assert!(fs::read_to_string(root().join(path)).unwrap() == wanted, "{path} is out of date: run `make generate`");
}

#[test]
fn the_table_of_flags_matches_the_registry() {
    const START: &str = "| Flag | Type | Default | Meaning |\n|---|---|---|---|\n";
    let page = fs::read_to_string(root().join("docs/reference/flags.md")).unwrap();
    let mut wanted = page[..page.find(START).unwrap() + START.len()].to_owned();
    for flag in stoker::internal::flags::all() {
        let default = if flag.default.is_empty() { "none".to_owned() } else { format!("`{}`", flag.default) };
        let group = flag.group.map(|group| format!(" In the group `{}`.", group.name)).unwrap_or_default();
        writeln!(wanted, "| `{}` | {} | {default} | {}{group} |", flag.name, flag.type_name, flag.help).unwrap();
    }
    check("docs/reference/flags.md", &wanted);
}

#[cfg(feature = "eager")]
#[test]
fn the_list_of_operators_matches_the_table() {
    const START: &str = "| Family | Types |\n|---|---|\n";
    let page = fs::read_to_string(root().join("docs/reference/operators.md")).unwrap();
    let (before, list) = page.split_once(START).unwrap();
    let mut wanted = format!("{before}{START}");
    for (family, names) in stoker::internal::ops::families() {
        writeln!(wanted, "| {family} | {} |", names.join(" ")).unwrap();
    }
    check("docs/reference/operators.md", &format!("{wanted}\n{}", list.split_once("\n\n").unwrap().1));
}

#[test]
#[cfg(feature = "eager")]
fn the_typed_functions_match_the_table_of_operators() {
    check("include/stoker/ops.hpp", &functions::cpp::header());
    check("python/stoker/ops.py", &functions::python::module());
}

#[test]
fn the_header_has_the_version_of_the_package() {
    use stoker::internal::abi::*;
    let version = format!("{STOKER_VERSION_MAJOR}.{STOKER_VERSION_MINOR}.{STOKER_VERSION_PATCH}");
    assert_eq!(version, env!("CARGO_PKG_VERSION"));
}
