//! The shape of the source tree: layers in order, no import cycles, and system calls only in `sys`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// A path from the crate's root, such as `["cache", "entry"]`.
type ModulePath = Vec<String>;
/// Each module's code, without comments and unit tests.
type Modules = BTreeMap<ModulePath, String>;

fn declared(code: &str) -> impl Iterator<Item = &str> {
    code.lines().filter_map(|line| line.rsplit_once("mod ")?.1.strip_suffix(';'))
}

fn read_module(file: &Path, path: ModulePath, modules: &mut Modules) {
    let text = fs::read_to_string(file).unwrap();
    let text = text.replace("#[cfg(test)]\nmod tests;", "");
    let text = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code = text.lines().filter(|line| !line.trim().starts_with("//")).collect::<Vec<_>>().join("\n");
    for name in declared(&code) {
        let files = [file.with_file_name(format!("{name}.rs")), file.with_file_name(name).join("mod.rs")];
        let child = files.iter().find(|file| file.exists()).unwrap_or_else(|| panic!("{file:?} declares {name}"));
        read_module(child, [&path[..], &[name.to_owned()]].concat(), modules);
    }
    modules.insert(path, code);
}

fn modules() -> Modules {
    let mut modules = Modules::new();
    read_module(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/lib.rs"), Vec::new(), &mut modules);
    modules
}

/// Reads a path or a tree of them, such as `a::{b, c::D}`, from the start of `text`.
fn read_tree(text: &mut &str, mut prefix: ModulePath, paths: &mut Vec<ModulePath>) {
    loop {
        if let Some(list) = text.strip_prefix('{') {
            *text = list.trim_start();
            while !text.starts_with('}') {
                read_tree(text, prefix.clone(), paths);
                *text = text[text.find([',', '}']).unwrap()..].trim_start_matches(',').trim_start();
            }
            *text = &text[1..];
            return;
        }
        let (word, rest) = text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len()));
        match word {
            "crate" => prefix.clear(),
            "super" => _ = prefix.pop(),
            "self" | "" => {}
            name => prefix.push(name.to_owned()),
        }
        *text = rest.strip_prefix("::").unwrap_or(rest);
        if text.len() == rest.len() {
            return paths.push(prefix);
        }
    }
}

/// The paths in a module's code that follow one of `starts`.
fn paths_after(module: &ModulePath, code: &str, starts: &[&str], skip_start: bool) -> Vec<ModulePath> {
    let mut paths = Vec::new();
    for (at, start) in starts.iter().flat_map(|start| code.match_indices(start)) {
        if !code[..at].ends_with("::") {
            read_tree(&mut &code[at + if skip_start { start.len() } else { 0 }..], module.clone(), &mut paths);
        }
    }
    paths
}

/// The module that defines what a path names, following its parents' imports and re-exports.
fn defining_module(modules: &Modules, path: &[String]) -> ModulePath {
    let length = (0..=path.len()).rfind(|&length| modules.contains_key(&path[..length])).unwrap();
    let module = path[..length].to_vec();
    let imports = paths_after(&module, &modules[&module], &["use "], true);
    let is_source = |import: &&ModulePath| {
        import.last() == path.get(length) && import.len() > length + 1 && modules.contains_key(&import[..=length])
    };
    imports.iter().find(is_source).map_or(module, |import| defining_module(modules, import))
}

/// Each pair of sibling modules in which the first, or a module inside it, uses the second.
fn sibling_imports(modules: &Modules) -> BTreeSet<(ModulePath, ModulePath)> {
    let mut imports = BTreeSet::new();
    for (user, code) in modules {
        for path in paths_after(user, code, &["crate::", "super::"], false) {
            let used = defining_module(modules, &path);
            if let Some(depth) = user.iter().zip(&used).position(|(ours, theirs)| ours != theirs) {
                imports.insert((user[..=depth].to_vec(), used[..=depth].to_vec()));
            }
        }
    }
    imports
}

#[test]
fn a_layer_uses_only_those_declared_before_it() {
    let modules = modules();
    let imports = sibling_imports(&modules);
    for parent in [vec![], vec!["interpreter".to_owned()]] {
        let layers: Vec<&str> = declared(&modules[&parent]).collect();
        let position = |path: &ModulePath| layers.iter().position(|layer| layer == path.last().unwrap());
        let mut pairs = imports.iter().filter(|(user, _)| user[..user.len() - 1] == parent).peekable();
        assert!(pairs.peek().is_some());
        pairs.for_each(|(user, used)| assert!(position(used) < position(user), "{user:?} uses {used:?}"));
    }
}

#[test]
fn sibling_modules_do_not_import_each_other_in_a_cycle() {
    let mut imports = sibling_imports(&modules());
    // What is left once every module that uses nothing, or that nothing uses, has been taken away.
    loop {
        let (users, used): (BTreeSet<_>, BTreeSet<_>) = imports.iter().cloned().unzip();
        let count = imports.len();
        imports.retain(|(from, to)| used.contains(from) && users.contains(to));
        if imports.len() == count {
            break;
        }
    }
    let lines: Vec<_> =
        imports.iter().map(|(from, to)| format!("{} -> {}", from.join("::"), to.last().unwrap())).collect();
    assert!(lines.is_empty(), "these imports form cycles:\n{}", lines.join("\n"));
}

#[test]
fn only_sys_calls_the_operating_system() {
    for (path, code) in modules().iter().filter(|(path, _)| path.first().is_none_or(|layer| layer != "sys")) {
        assert!(!code.contains("libc::") && !code.contains("rustix::"), "{} makes a system call", path.join("::"));
    }
}
