//! `stoker cache`, run as a user would run it.
#![cfg(feature = "cli")]

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Output};

use serde_json::{Value as Json, json};
use stoker::cache::Cache;
use tempfile::TempDir;

/// A home folder whose default cache has three entries.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        let home = Self(tempfile::tempdir().unwrap());
        let cache = Cache::open(home.0.path().join(".cache/stoker").to_str()).unwrap();
        cache.put("tuning", b"gemm", b"tile=32").unwrap();
        cache.put("tuning", b"\xff\x00", b"").unwrap();
        cache.put("a \"b\"\n", b"\x1b[2J", &[0; 2048]).unwrap();
        home
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.0).env("HOME", self.0.path()).env_remove("XDG_CACHE_HOME").env_remove("STOKER_CACHE");
        command
    }

    fn run(&self, arguments: &str, code: i32) -> Output {
        let output =
            self.command(env!("CARGO_BIN_EXE_stoker")).arg("cache").args(arguments.split(' ')).output().unwrap();
        assert_eq!(output.status.code(), Some(code), "{arguments}: {output:?}");
        output
    }

    fn text(&self, arguments: &str, code: i32) -> String {
        String::from_utf8(self.run(arguments, code).stdout).unwrap()
    }

    fn json(&self, arguments: &str, code: i32) -> Json {
        serde_json::from_str(&self.text(&format!("{arguments} --json"), code)).unwrap()
    }
}

#[test]
fn stats_and_list_show_any_text_safely() {
    let home = Home::new();
    assert_eq!(home.text("list", 0), "a \\\"b\\\"\\n\t\\x1b[2J\t2048\ntuning\tgemm\t7\ntuning\t\\xff\\x00\t0\n");
    let listed = home.json("list --category tuning", 0);
    assert_eq!(listed[1], json!({"category": "tuning", "key": null, "key_hex": "ff00", "value_bytes": 0}));
    let stats = home.json("stats --cache ~/.cache/stoker", 0);
    assert_eq!(stats["categories"][0], json!({"category": "a \"b\"\n", "entries": 1, "value_bytes": 2048}));
    assert_eq!((&stats["entries"], &stats["tiers"][0]["max_bytes"]), (&json!(3), &json!(10u64 << 30)));
    assert!(
        home.text("stats", 0).ends_with("category \"tuning\": 2 entries, 7 B\ntotal: 3 entries, 2.01 KiB of values\n")
    );
}

#[test]
fn entries_are_exported_cleared_and_imported() {
    let home = Home::new();
    assert_eq!(home.text("export all.stoker", 0), "exported 3 entries\n");
    assert_eq!(home.json("export --category tuning some.stoker", 0), json!({"exported": 2}));
    assert_eq!(home.json("clear --category tuning", 0), json!({"removed": 2}));
    assert_eq!(home.text("clear", 0), "removed 1 entry\n");
    assert_eq!(home.json("import some.stoker", 0), json!({"imported": 2}));
    assert_eq!(home.text("list", 0), home.text("list --cache bundle:all.stoker --category tuning", 0));
}

#[test]
fn verify_finds_damage_and_removes_it_only_when_asked() {
    let home = Home::new();
    assert_eq!(home.json("verify", 0)[0]["intact"], 3);
    let shards = fs::read_dir(home.0.path().join(".cache/stoker/stoker-v1")).unwrap();
    let mut files = shards.flat_map(|shard| fs::read_dir(shard.unwrap().path())).flatten().map(|f| f.unwrap().path());
    let (emptied, flipped) = (files.next().unwrap(), files.next().unwrap());
    let mut bytes = fs::read(&flipped).unwrap();
    bytes[10] ^= 1;
    fs::write(flipped, bytes).and(fs::write(emptied, "")).unwrap();
    assert!(home.text("verify", 1).ends_with("1 intact, 2 damaged; --repair removes them\n"));
    assert_eq!(home.json("verify --repair", 0)[0]["removed"], 2);
    assert_eq!(home.json("verify", 0)[0]["damaged"], 0);
}

#[test]
fn failures_and_tiers_that_were_missed_show_in_the_exit_code() {
    let home = Home::new();
    fs::write(home.0.path().join("notes"), "text").unwrap();
    assert!(home.text("stats --cache ./notes", 1).contains("down (cannot use"));
    assert!(home.json("clear --cache default;./notes", 1)["error"].as_str().unwrap().contains("may remain"));
    assert_eq!(home.text("list", 0), "");
    assert!(home.json("import notes", 1)["error"].as_str().unwrap().contains("not a bundle"));
    assert_eq!(home.json("list --cache memroy", 1)["status"], "STOKER_E_ARGUMENT");
    assert!(home.run("clean", 2).stdout.is_empty());
}

#[test]
fn a_blank_or_read_only_cache_is_not_cleared() {
    let home = Home::new();
    for blank in ["--cache=", "--cache=\t"] {
        assert!(String::from_utf8(home.run(&format!("clear {blank}"), 2).stderr).unwrap().contains("it is blank"));
    }
    assert_eq!(home.json("clear --cache default?read_only", 1)["status"], "STOKER_E_STATE");
    assert_eq!(home.json("stats", 0)["entries"], 3);
}

#[test]
fn an_export_that_misses_something_keeps_the_old_bundle() {
    let home = Home::new();
    home.run("export good.stoker", 0);
    let good = fs::read(home.0.path().join("good.stoker")).unwrap();
    let mut damaged = good.clone();
    damaged[good.windows(7).position(|bytes| bytes == b"tile=32").unwrap()] ^= 1;
    fs::write(home.0.path().join("damaged.stoker"), damaged).unwrap();
    let no_server = format!("redis+unix://{}/no.sock", home.0.path().display());
    for spec in [&no_server, "./typo", "default;./missing.stoker", "damaged.stoker"] {
        home.run(&format!("export good.stoker --cache {spec}"), 1);
        assert_eq!(fs::read(home.0.path().join("good.stoker")).unwrap(), good, "{spec}");
    }
    assert!(String::from_utf8(home.run("export empty --category x", 0).stderr).unwrap().contains("has no entries"));
}

#[test]
fn a_missing_folder_is_reported_and_not_made() {
    let home = Home(tempfile::tempdir().unwrap());
    assert_eq!(home.text("clear", 0), "removed 0 entries\n");
    for action in ["stats", "list", "verify", "export out", "clear"] {
        let said = String::from_utf8(home.run(&format!("{action} --cache ./typo"), 1).stderr).unwrap();
        assert!(said.contains("does not exist") && !home.0.path().join("typo").exists(), "{said}");
    }
}

#[test]
fn a_clear_is_seen_at_once_by_a_cache_whose_folder_is_not_named_in_utf8() {
    let home = Home::new();
    let folder = home.0.path().join(OsStr::from_bytes(b"caf\xe9"));
    let cache = Cache::open(Some(&format!("memory;file://{}/caf%E9", home.0.path().display()))).unwrap();
    for by_option in [true, false] {
        cache.put("c", b"k", b"v").unwrap();
        let mut command = home.command(env!("CARGO_BIN_EXE_stoker"));
        command.args(["cache", "clear"]);
        if by_option {
            command.arg("--cache").arg(&folder)
        } else {
            command.env("STOKER_CACHE", &folder)
        };
        assert_eq!(command.output().unwrap().stdout, b"removed 1 entry\n");
        assert!(cache.get("c", b"k").unwrap().is_none());
    }
}

#[test]
fn a_secret_is_not_printed_wherever_it_is_put() {
    let home = Home::new();
    let server = format!("redis+unix://{}/no.sock", home.0.path().display());
    for rest in ["?user=default:hunter2", "?requirepass=hunter2", "?key=hunter2", "?db=hunter2", "&pw=hunter2"] {
        let spec = format!("{server}{rest}");
        for arguments in [&["cache", "stats"][..], &["cache", "stats", "--json"], &["cache", &spec], &["doctor", &spec]]
        {
            let mut command = home.command(env!("CARGO_BIN_EXE_stoker"));
            let output =
                command.args(arguments).env("STOKER_CACHE", &spec).env("STOKER_LOG", "debug").output().unwrap();
            assert!(!output.status.success() && !format!("{output:?}").contains("hunter2"), "{output:?}");
        }
    }
}

#[test]
fn a_progress_bar_is_drawn_on_a_terminal_and_nowhere_else() {
    let home = Home::new();
    assert!(home.run("export bundle", 0).stderr.is_empty());
    let on_terminal = ["-c", "import pty, sys; pty.spawn(sys.argv[1:])", env!("CARGO_BIN_EXE_stoker")];
    let output =
        home.command("python3").args(on_terminal).args(["cache", "export", "bundle"]).env("TERM", "xterm").output();
    let screen = String::from_utf8(output.unwrap().stdout).unwrap();
    assert!(screen.contains("exporting [") && screen.contains("/3") && screen.contains("exported 3"), "{screen:?}");
}
