//! Replays the fuzzer's seeds, and every input with which it has found a defect.
#![cfg(all(feature = "faults", feature = "eager", feature = "redis"))]

#[path = "fuzz/src/targets/mod.rs"]
mod targets;

use std::fs;
use std::panic::catch_unwind;
use std::path::Path;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

#[test]
fn every_part_of_every_target_has_seeds_that_break_no_promise() {
    for target in targets::ALL {
        for seed in target.seeds() {
            assert!(
                catch_unwind(|| target.run(&seed)).is_ok_and(|ran| ran),
                "{}: {}",
                target.name,
                seed.escape_ascii()
            );
        }
        for &(letter, _) in target.parts {
            assert!(target.seeds().any(|seed| seed[0] == letter), "{} has no seed for {}", target.name, letter as char);
        }
    }
}

#[test]
fn damaged_models_are_refused_or_run() {
    let target = targets::ALL.iter().find(|target| target.name == "models").unwrap();
    let mut random = TestRng::deterministic_rng(RngAlgorithm::XorShift);
    let mut below = |limit: usize| random.next_u32() as usize % limit;
    for seed in target.seeds() {
        assert!(seed[0] != b'r' || targets::model::run(&seed[1..]) == 2, "{} does not run", seed.escape_ascii());
        for _ in 0..300 {
            let mut input = seed.clone();
            // Most changes keep the length, since any other spoils the enclosing messages at once.
            let [at, other] = [(); 2].map(|()| 1 + below(seed.len() - 1));
            match below(16) {
                0 => input.truncate(at),
                1..6 => input[at] ^= 1 << below(8),
                6..11 => input[at] = input[at].wrapping_add([1, u8::MAX][below(2)]),
                _ => input[at] = input[other],
            }
            assert!(catch_unwind(|| target.run(&input)).is_ok(), "{}", input.escape_ascii());
        }
    }
}

#[test]
fn what_the_fuzzer_found_stays_mended() {
    let findings = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fuzz/findings")).unwrap();
    let breaks = |name: &String, input: Vec<u8>| {
        let target = targets::ALL.iter().find(|target| name.split('-').next() == Some(target.name));
        !catch_unwind(|| target.expect("a finding's name starts with its target's").run(&input)).is_ok_and(|ran| ran)
    };
    let broken = findings.map(Result::unwrap).filter_map(|file| {
        Some(file.file_name().into_string().unwrap()).filter(|name| breaks(name, fs::read(file.path()).unwrap()))
    });
    assert_eq!(broken.collect::<Vec<_>>(), [""; 0]);
}
