//! `stoker cache`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::Subcommand;
use clap::builder::{OsStringValueParser, TypedValueParser};
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value as Json, json};
use stoker::internal::cache::{Cache, ListedEntry, VerifyReport};
use stoker::internal::flags::{CacheSpec, Value};
use stoker::{Error, Result, Status};

use crate::Report;

#[derive(clap::Args)]
pub struct Arguments {
    /// The cache's tiers, as in "/var/cache/app;redis://host" [default: $STOKER_CACHE, else the user's cache]
    #[arg(long, value_name = "SPEC", global = true, value_parser = spec())]
    cache: Option<String>,

    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Show the tiers, and what each category holds
    Stats,
    /// List the entries
    List(CategoryFilter),
    /// Read every entry and check its checksum
    Verify {
        /// Remove the entries that are damaged
        #[arg(long)]
        repair: bool,
    },
    /// Remove entries from the writable tiers
    Clear(CategoryFilter),
    /// Write entries to a bundle: one file that can be moved, imported, or used as a tier
    Export {
        /// The file to write
        bundle: PathBuf,
        #[command(flatten)]
        filter: CategoryFilter,
    },
    /// Put a bundle's entries, which may be code: import only a bundle that you trust
    Import {
        /// The file to read
        bundle: PathBuf,
    },
}

#[derive(clap::Args)]
struct CategoryFilter {
    /// Only this category
    #[arg(long)]
    category: Option<String>,
}

/// Parses `--cache`. A blank spec is most likely a script's unset variable, and must not mean the user's own cache.
pub fn spec() -> impl TypedValueParser<Value = String> {
    OsStringValueParser::new().try_map(|typed| {
        let text = CacheSpec::text_of(&typed).filter(|text| !text.trim().is_empty());
        text.ok_or("it is blank; leave it out to use the default cache")
    })
}

pub fn run(arguments: Arguments) -> Result<Report> {
    let may_be_new = match arguments.action {
        Action::Import { .. } => true,
        // The user's own cache may not have been used yet. A named one that is missing is more likely mistyped.
        Action::Clear(_) => arguments.cache.is_none(),
        _ => false,
    };
    let cache = if may_be_new { Cache::open } else { Cache::open_existing }(arguments.cache.as_deref())?;
    let mut report = match arguments.action {
        Action::Stats => stats(&cache)?,
        Action::List(filter) => list(&cache.list(filter.category.as_deref())?),
        Action::Verify { repair } => verify(&cache.verify(repair, &mut progress_bar("verifying"))?),
        Action::Clear(_) if persistent_tiers(&cache).iter().all(|tier| tier["read_only"] == true) => {
            return Err(Error::new(
                Status::State,
                "nothing can be cleared: the cache has no writable folder or server",
            ));
        }
        Action::Clear(filter) => {
            counted("removed", cache.clear(filter.category.as_deref(), &mut progress_bar("clearing"))?)
        }
        Action::Export { bundle, filter } => {
            // A bundle that was written is whole, whatever the tiers went through on the way.
            let count = cache.export(&bundle, filter.category.as_deref(), &mut progress_bar("exporting"))?;
            return Ok(counted("exported", count));
        }
        Action::Import { bundle } => counted("imported", cache.import(&bundle, &mut progress_bar("importing"))?),
    };
    cache.flush()?;
    // The library tolerates a broken tier, but the command must report that it could not use one.
    report.passed &= persistent_tiers(&cache).iter().all(|tier| tier["errors"] == 0 && tier["damaged"] == 0);
    Ok(report)
}

/// The command's own memory tier is empty, and says nothing about any other process's.
fn persistent_tiers(cache: &Cache) -> Vec<Json> {
    cache.describe()["tiers"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|tier| tier["type"] != "memory")
        .cloned()
        .collect()
}

/// Draws on standard error, and only if that is a terminal.
fn progress_bar(doing: &'static str) -> impl FnMut(usize, Option<usize>) {
    let style = |template| ProgressStyle::with_template(template).expect("the template is well formed");
    let bar = ProgressBar::no_length().with_style(style("{msg} {spinner} {human_pos} entries")).with_message(doing);
    let bar = bar.with_finish(ProgressFinish::AndClear);
    move |done, total| {
        if let (Some(total), None) = (total, bar.length()) {
            bar.set_style(style("{msg} [{wide_bar}] {human_pos}/{human_len}, {eta} left").progress_chars("=> "));
            bar.set_length(total as u64);
        }
        bar.set_position(done as u64);
    }
}

fn entries(count: usize) -> String {
    format!("{count} {}", if count == 1 { "entry" } else { "entries" })
}

fn counted(done: &str, count: usize) -> Report {
    Report { json: json!({done: count}), text: format!("{done} {}\n", entries(count)), passed: true }
}

fn tier_line(tier: &Json) -> String {
    let word = |name: &str| tier[name].as_str().unwrap_or_default();
    let bytes = |name: &str| tier[name].as_u64().map(HumanBytes);
    let details = [
        (tier["live"] == false).then(|| format!("down ({})", word("last_error"))),
        tier["entries"].as_u64().map(|count| entries(count as usize)),
        tier["max_entries"].as_u64().map(|limit| format!("at most {}", entries(limit as usize))),
        bytes("bytes").map(|size| format!("{size} used")),
        bytes("max_bytes").map(|limit| format!("at most {limit}")),
        Some(if tier["read_only"] == true { "read-only" } else { "writable" }.to_owned()),
        (tier["trusted"] == false).then(|| "not trusted with code".to_owned()),
    ];
    format!("{} {}: {}\n", word("type"), word("location"), details.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

fn stats(cache: &Cache) -> Result<Report> {
    let items = cache.list(None)?;
    let mut categories = BTreeMap::<&str, (usize, u64)>::new();
    for item in &items {
        let (count, bytes) = categories.entry(&item.category).or_default();
        (*count, *bytes) = (*count + 1, *bytes + item.value_size as u64);
    }
    let bytes: u64 = categories.values().map(|(_, bytes)| bytes).sum();
    let tiers = persistent_tiers(cache);

    let mut text: String = tiers.iter().map(tier_line).collect();
    for (category, &(count, bytes)) in &categories {
        text += &format!("category {category:?}: {}, {}\n", entries(count), HumanBytes(bytes));
    }
    text += &format!("total: {}, {} of values\n", entries(items.len()), HumanBytes(bytes));
    let describe = |(category, (count, bytes))| json!({"category": category, "entries": count, "value_bytes": bytes});
    let categories: Json = categories.into_iter().map(describe).collect();
    let json = json!({"entries": items.len(), "value_bytes": bytes, "categories": categories, "tiers": tiers});
    Ok(Report { json, text, passed: true })
}

/// Keeps an entry to one line without terminal control codes. Whatever is not printable is shown as its bytes.
fn escaped(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            if !c.is_ascii() && c.escape_debug().len() == 1 {
                text.push(c);
            } else {
                text += &c.to_string().as_bytes().escape_ascii().to_string();
            }
        }
        text += &chunk.invalid().escape_ascii().to_string();
    }
    text
}

fn list(items: &[ListedEntry]) -> Report {
    let describe = |item: &ListedEntry| {
        let key = str::from_utf8(&item.key).ok();
        let hex: String = item.key.iter().map(|byte| format!("{byte:02x}")).collect();
        json!({"category": item.category, "key": key, "key_hex": hex, "value_bytes": item.value_size})
    };
    let line = |item: &ListedEntry| {
        format!("{}\t{}\t{}\n", escaped(item.category.as_bytes()), escaped(&item.key), item.value_size)
    };
    Report { json: items.iter().map(describe).collect(), text: items.iter().map(line).collect(), passed: true }
}

fn verify(tier_reports: &[VerifyReport]) -> Report {
    let line = |tier_report: &VerifyReport| {
        let VerifyReport { kind, location, intact, damaged, removed, .. } = tier_report;
        let end = match &tier_report.error {
            Some(error) => format!("; not finished: {error}"),
            None if *removed > 0 => format!(", {removed} removed"),
            None if *damaged > 0 && *kind != "bundle" => "; --repair removes them".to_owned(),
            None => String::new(),
        };
        format!("{kind} {location}: {intact} intact, {damaged} damaged{end}\n")
    };
    Report {
        json: tier_reports.iter().map(VerifyReport::describe).collect(),
        text: tier_reports.iter().map(line).collect(),
        passed: tier_reports
            .iter()
            .all(|tier_report| tier_report.error.is_none() && tier_report.damaged == tier_report.removed),
    }
}
