//! Lists the library's exports, with the signatures that they have in `src/ffi`, for `src/library.rs`.

use std::{env, fs};

const EXPORTS: &str = "../../src/ffi";

fn main() {
    println!("cargo::rerun-if-changed={EXPORTS}");
    let mut signatures = Vec::new();
    for entry in fs::read_dir(EXPORTS).expect(EXPORTS) {
        let file = entry.expect(EXPORTS).path();
        if file.extension().is_some_and(|extension| extension == "rs") {
            let source = fs::read_to_string(file).expect(EXPORTS);
            for export in source.split("#[unsafe(no_mangle)]").skip(1) {
                let (_, function) = export.split_once("extern \"C\" ").expect("an export is a C function");
                let (signature, _) = function.split_once('{').expect("an export has a body");
                signatures.push(format!("{signature};\n"));
            }
        }
    }
    signatures.sort();
    let folder = env::var("OUT_DIR").expect("Cargo sets it");
    fs::write(format!("{folder}/exports.rs"), format!("exports! {{\n{}}}\n", signatures.concat())).expect("exports.rs");
}
