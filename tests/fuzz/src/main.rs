//! Runs the target that `FUZZ_TARGET` names under libFuzzer, after writing its seeds into the folder `FUZZ_CORPUS`.

#![no_main]

mod targets;

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs};

use targets::Target;

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    let names: Vec<_> = targets::ALL.iter().map(|target| target.name).collect();
    targets::ALL.iter().find(|target| target.name == name).unwrap_or_else(|| panic!("{name:?} is not one of {names:?}"))
});

libfuzzer_sys::fuzz_target!(
    init: {
        if let Some(corpus) = env::var_os("FUZZ_CORPUS") {
            for (number, seed) in TARGET.seeds().enumerate() {
                fs::write(Path::new(&corpus).join(format!("seed-{number}")), seed).unwrap();
            }
        }
    },
    |input: &[u8]| {
        TARGET.run(input);
    }
);
