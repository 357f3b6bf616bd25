//! What a spec's tiers and options mean. `flags::cache_spec` has its grammar.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::{Result, bail, error};
use crate::flags::cache_spec::{self, Files, Location, TierText};
use crate::flags::is_plain;
use crate::flags::server_url::{UrlOption, decoded, duration};
use crate::flags::{Value, parse_bytes};
use crate::sys::file::Umask;

/// A limit that is not set.
pub(super) const UNLIMITED: u64 = u64::MAX;
/// Each tier can add a timeout to every miss.
const MAX_TIERS: usize = 64;

/// Where a tier is.
#[derive(Debug, PartialEq)]
pub(super) enum TierLocation {
    Memory,
    /// The path is empty for `default` when the user has no cache folder.
    Directory(PathBuf),
    Bundle(PathBuf),
    #[cfg(feature = "redis")]
    Redis(crate::redis::RedisSettings),
}

/// How long Redis keeps an entry.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Lifetime {
    /// For a long time after its last use.
    #[default]
    Renewed,
    /// For this long after its put.
    Fixed(Duration),
    Unlimited,
}

/// A tier's options. Each kind of tier takes only some.
#[derive(Debug, Default, PartialEq)]
pub(super) struct TierOptions {
    pub required: bool,
    pub read_only: bool,
    /// Whether a missing folder is a failure, and is not made. No option sets it.
    pub must_exist: bool,
    pub fail_on_miss: bool,
    pub trusted: Option<bool>,
    pub on_success: Option<String>,
    pub on_failure: Option<String>,
    pub max_bytes: u64,
    pub max_entries: u64,
    pub umask: Option<Umask>,
    pub prefix: Option<String>,
    pub lifetime: Lifetime,
    pub max_stale: Option<Duration>,
    pub max_pending_bytes: u64,
    pub max_entry_bytes: u64,
}

#[derive(Debug, PartialEq)]
pub(super) struct TierSpec {
    pub location: TierLocation,
    pub options: TierOptions,
}

const FILES: Files = Files { exists: Path::exists, is_bundle: super::bundle::is_bundle };

pub(super) fn parse(spec: &str) -> Result<Vec<TierSpec>> {
    parse_with(spec, FILES)
}

/// A spec that `parse` has accepted, with every path absolute.
pub(super) fn absolute(spec: &str) -> String {
    cache_spec::parse_tiers(spec, FILES).map_or_else(|_| spec.to_owned(), |tiers| cache_spec::absolute_spec(&tiers))
}

/// Only `files` touches the file system.
pub(super) fn parse_with(spec: &str, files: Files) -> Result<Vec<TierSpec>> {
    match cache_spec::parts(spec).count() {
        0 => bail!(Argument, "cache spec: it names no tier; try \"memory;default\""),
        count if count > MAX_TIERS => bail!(Limit, "cache spec: it names {count} tiers, but the most is {MAX_TIERS}"),
        _ => {}
    }
    let refusal = |(number, why)| error!(Argument, "cache spec, tier {number}: {why}");
    let mut has_secrets = false;
    let read = |(number, text): (usize, TierText<'_>)| {
        has_secrets |= matches!(text.location, Location::Server(_));
        TierSpec::new(text, has_secrets).map_err(|why| refusal((number, why)))
    };
    (1..).zip(cache_spec::parse_tiers(spec, files).map_err(refusal)?).map(read).collect()
}

fn limit(text: &str, parse: impl Fn(&str) -> Result<u64, String>, form: &str) -> Result<u64, String> {
    if ["none", "unlimited"].iter().any(|word| word.eq_ignore_ascii_case(text)) {
        return Ok(UNLIMITED);
    }
    let limit = parse(text).map_err(|_| format!("it must be {form}, or none"))?;
    Some(limit).filter(|&limit| limit > 0).ok_or_else(|| "0 leaves no room; for no limit write none".to_owned())
}

impl TierLocation {
    /// Its kind, and where it is, without any password.
    pub fn names(&self) -> (&'static str, String) {
        let shown = |path: &Path| path.display().to_string();
        match self {
            Self::Memory => ("memory", String::new()),
            Self::Directory(path) => ("directory", shown(path)),
            Self::Bundle(path) => ("bundle", shown(path)),
            #[cfg(feature = "redis")]
            Self::Redis(server) => ("redis", server.to_string()),
        }
    }
}

impl TierSpec {
    /// A wrong value is quoted only if it is a plain word, and no server's password can have run on into it.
    fn new(text: TierText<'_>, has_secrets: bool) -> Result<Self, String> {
        let location = match text.location {
            Location::Memory => TierLocation::Memory,
            Location::Directory(path) => TierLocation::Directory(path),
            Location::Bundle(path) => TierLocation::Bundle(path),
            #[cfg(feature = "redis")]
            Location::Server(url) => TierLocation::Redis(crate::redis::RedisSettings::new(url)),
            #[cfg(not(feature = "redis"))]
            Location::Server(_) => return Err("this Stoker was built without its `redis` feature".to_owned()),
        };
        let options = TierOptions {
            read_only: matches!(location, TierLocation::Bundle(_)),
            max_bytes: if location == TierLocation::Memory { 256 << 20 } else { 10 << 30 },
            max_entries: UNLIMITED,
            max_entry_bytes: 512 << 20,
            max_pending_bytes: 64 << 20,
            ..TierOptions::default()
        };
        let mut tier = Self { location, options };
        for UrlOption { name, value } in text.options {
            tier.set(name, value).map_err(|why| match value.filter(|v| !has_secrets && is_plain(v)) {
                Some(value) => format!("{name}={value}: {why}"),
                None => format!("{name}: {why}"),
            })?;
        }
        Ok(tier)
    }

    fn set(&mut self, name: &str, typed: Option<&str>) -> Result<(), String> {
        let value = typed.map(|typed| decoded(typed).to_string_lossy().into_owned());
        let switch = || value.as_deref().map_or(Ok(true), bool::parse).map_err(|_| "it must be true or false");
        let text = || value.as_deref().ok_or_else(|| format!("it needs a value, as in {name}=..."));
        let size = || limit(text()?, parse_bytes, "a size such as 4096, 500MB or 1.5 GiB");
        let options = &mut self.options;
        match name {
            "required" => options.required = switch()?,
            "read_only" => options.read_only = switch()?,
            "fail_on_miss" => options.fail_on_miss = switch()?,
            "trusted" => options.trusted = Some(switch()?),
            "on_success" => options.on_success = Some(text()?.to_owned()),
            "on_failure" => options.on_failure = Some(text()?.to_owned()),
            "prefix" => options.prefix = Some(text()?.to_owned()),
            "max_bytes" => options.max_bytes = size()?,
            "max_entry_bytes" => options.max_entry_bytes = size()?,
            "max_entries" => options.max_entries = limit(&text()?.replace('_', ""), u64::parse, "a whole number")?,
            "max_pending_bytes" => options.max_pending_bytes = size()?,
            "max_stale" => {
                // A check is also what renews an entry in Redis.
                let max_stale = Some(duration(text()?)?).filter(|time| time.as_secs() <= 86_400);
                options.max_stale = Some(max_stale.ok_or("it must be at most a day")?);
            }
            "ttl" if text()?.eq_ignore_ascii_case("none") => options.lifetime = Lifetime::Unlimited,
            "ttl" => {
                let ttl = Some(duration(text()?)?).filter(|ttl| ttl.as_millis() > 0);
                options.lifetime = Lifetime::Fixed(ttl.ok_or("it must be at least 1ms, or none")?);
            }
            "umask" => {
                let umask = u32::from_str_radix(text()?, 8).ok().filter(|&umask| umask <= 0o077);
                options.umask = Some(Umask(umask.ok_or("it must be octal, from 000 to 077, such as 007")?));
            }
            _ =>
            {
                #[cfg(feature = "redis")]
                if let TierLocation::Redis(server) = &mut self.location {
                    text()?;
                    server.set(name, &decoded(typed.unwrap_or_default()))?;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::env;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::flags::{Address, CacheSpec};

    fn refusal(spec: &str) -> String {
        parse(spec).expect_err(spec).to_string()
    }

    #[test]
    fn a_spec_means_the_same_however_it_is_typed() {
        let usual = parse("memory;/a b/c?max_bytes=2147483648&required=true").unwrap();
        for spec in [
            " Memory ; /a b/c ? max_bytes = 2G & required ; ",
            "MEMORY://;;FILE:///a%20b/c/?MAX-BYTES=2 gib&Required=yes",
            "\u{feff}memory\r\nfile://localhost/a b//c?max_size=2048m?required\r\n",
            "\"memory:;file:/a b/./c?required=ON&max_bytes=2%20GiB&\"",
        ] {
            assert_eq!(parse(spec).unwrap(), usual, "{spec}");
        }
        let within = |folder: PathBuf| TierLocation::Directory(folder.join("x"));
        assert_eq!(parse("./x").unwrap()[0].location, within(env::current_dir().unwrap()));
        for spec in ["~/x", "file://~/x"] {
            assert_eq!(
                parse(spec).unwrap()[0].location,
                env::var_os("HOME").map(PathBuf::from).map_or(TierLocation::Directory("".into()), within)
            );
        }
    }

    #[test]
    fn a_wrong_spec_names_the_part_at_fault() {
        for (part, why) in [
            ("memroy", "did you mean \"memory\""),
            ("memory,/tmp", "Separate tiers"),
            ("memory /tmp", "Separate tiers"),
            ("/tmp,redis://host", "separate tiers"),
            ("memory:2G", "max_bytes=SIZE"),
            ("max_bytes=2G", "options follow"),
            ("$HOME/cache", "neither a tier nor a path"),
            ("~ann/cache", "full path"),
            ("reddis://host", "did you mean \"redis\""),
            ("file://tmp/cache", "three slashes"),
            ("bundle:", "cannot use the path"),
            ("/tmp?max_byte=1G", "did you mean \"max_bytes\""),
            ("/tmp?max_bytes=2 GX", "max_bytes=2 GX: it must be a size"),
            ("/tmp?max_bytes", "needs a value"),
            ("/tmp?max_entries=0", "write none"),
            ("/tmp?max_entries=1&max_entries=2", "twice"),
            ("/tmp?umask=999", "octal"),
            ("none", "write \"memory\""),
            ("cache", "start it with \"./\""),
            ("\"memory\"", "quotes"),
            ("/tmp/a&max_bytes=2G", "options follow"),
            ("/tmp/a,max_bytes=2G", "options follow"),
            ("/tmp/a&required", "options follow"),
            ("bundle:/a redis://host", "separate tiers"),
            ("memory?ttl=1h", "option \"ttl\" is not one of"),
            ("memory?hunter2", "option 1 is not one of"),
        ] {
            let message = refusal(&format!("memory; {part}"));
            assert!(message.contains("tier 2: ") && message.contains(why), "{message}");
        }
        assert!(refusal(" ; ").contains("names no tier"));
    }

    #[cfg(feature = "redis")]
    #[test]
    fn a_server_is_shown_and_refused_without_its_password() {
        for (spec, shown) in [
            ("Redis://hunter2@Host", "redis://host:6379/0"),
            ("rediss://ann:hunter2@[::1]:7000, b:7001/2/", "rediss://[::1]:7000,b:7001/2"),
            ("unix:/run/a-b.sock?pass=hunter2&db=1", "redis+unix:///run/a-b.sock?db=1"),
            ("unix:/run/a.sock@hunter2", "redis+unix:///***?db=0"),
        ] {
            assert_eq!(parse(spec).unwrap()[0].location.names().1, shown);
        }
        for spec in [
            "redis://:hunter2@host:port",
            "redis://:hunter2@host/x",
            "redis://:hunter2;hunter2@host",
            "redis://ann:1;hunter2@host",
            "redis://ann:hunter2?hunter2@host",
            "redis://ann:hunter2",
            "redis:hunter2@host",
            "reddis://:hunter2@host",
            "redis://host?password=hunter2&hunter2",
            "redis://host?pasword=hunter2",
            "redis://:hunter2@host?ca_file=x",
            "redis://:hunter2@host?timeout=5",
            "memory?max_bytes=1G,redis://:hunter2@host:99999",
            "memory?max_bytes=1G redis://:hunter2@host",
            "unix:///s,redis://:hunter2@host",
            "redis+unix:///s&password=hunter2",
            "redis://host:1,password=hunter2",
            "redis://host?ttl=1h,password=hunter2",
            "redis://host?user=ann,password=hunter2",
            "redis://host?db=0 password=hunter2",
            "redis://host?password:hunter2",
            "redis://host?password hunter2",
            "redis+unix:///s?password=hunter2;hunter2",
            "redis+unix:///s?password=hunter2;hunter2/hunter2",
            "redis://host?password=hunter2;/hunter2",
            "redis://host?password=hunter2;./hunter2?required",
            "redis://hunter2;/hunter2@host",
            "Rediss://ann:1;~/hunter2@host",
            "redis://host?requirepass=hunter2",
            "redis://host?key=hunter2",
            "redis://host?hunter2",
            "redis://host?required=hunter2",
            "redis://host?db=hunter2",
            "redis://host?prefix=a,key=hunter2",
            "redis://host/hunter2",
            "redis://host hunter2",
            "redis+unix:///:hunter2@/s",
            "redis+unix:///s,auth=hunter2",
            "hunter2://host",
            "//ann:hunter2@host:6379",
            "//hunter2@host",
            "bundle:ann:hunter2@host",
            "hunter2",
            "./c,redis:hunter2@host",
            "./c password=hunter2",
        ] {
            assert!(!refusal(spec).contains("hunter2"), "{}", refusal(spec));
            assert!(!(CacheSpec::conceal(spec) + &Address::conceal(spec)).contains("hunter2"), "{spec}");
        }
        for spec in
            ["redis://a,redis:7000", "redis://:a@host;/tmp", "redis://host;dir:/home/a@b", "file://~/a;/home/a@b"]
        {
            parse(spec).unwrap();
        }
        assert!(refusal("redis://host?password=hunter2&ttl=5").contains("ttl: "));
        for next in ["", " Memory", "default?required", "dir:./a", "dir:/R&D/run=1", "bundle:a", "redis://:a,pw=b@host"]
        {
            parse(&format!("redis://host?password=a&required;{next}")).unwrap();
        }
    }

    #[test]
    fn tiers_with_the_wrong_separator_are_refused_and_real_names_are_not() {
        for spec in [
            "./c,memory",
            "./c memory",
            "./c, Memory?max_bytes=1G",
            "./c\tdefault",
            "./c:memory",
            "./c|memory",
            "./c,memory,./d",
            "dir:./c,memory",
            "/a,/b",
            "/a ~/b",
            "/a:./b",
            "./c,bundle:x",
            "bundle:x,memory",
            "redis://host,memory",
            "unix:///s memory",
        ] {
            assert!(refusal(spec).contains("separate tiers with \";\""), "{spec}");
        }
        for spec in ["/my cache", "/a,b", "/in memory/c", "/a/memory", "/a, memory2", "/c++/lr=0.1,n=2", "/12:30"] {
            assert_eq!(parse(spec).unwrap()[0].location, TierLocation::Directory(spec.into()));
        }
        assert_eq!(parse("file:///c%2Cmemory").unwrap()[0].location, TierLocation::Directory("/c,memory".into()));
        let scratch = tempfile::tempdir().unwrap();
        let real = scratch.path().join("shared memory");
        assert!(refusal(real.to_str().unwrap()).contains("make that folder first"));
        std::fs::create_dir(&real).unwrap();
        assert_eq!(parse(real.to_str().unwrap()).unwrap()[0].location, TierLocation::Directory(real));
    }

    #[test]
    fn a_path_named_as_a_bundle_is_one_unless_it_is_a_folder() {
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().join("late.stoker");
        let location = || parse(path.to_str().unwrap()).unwrap().remove(0).location;
        assert_eq!(location(), TierLocation::Bundle(path.clone()));
        std::fs::create_dir(&path).unwrap();
        assert_eq!(location(), TierLocation::Directory(path.clone()));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn any_text_is_read_or_refused(
            spec in "(memory|rediss?|unix|file|://|max_bytes|ttl|password|[:;?&=/@%~,İé 019gG\\[\\]]){0,12}",
        ) {
            match parse(&spec) {
                Ok(tiers) => prop_assert!(!tiers.is_empty()),
                Err(error) => prop_assert!(error.message().starts_with("cache spec")),
            }
        }
    }
}
