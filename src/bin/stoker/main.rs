//! The `stoker` command. Each subcommand has a file of its own.
//!
//! It exits with 0 on success, 1 if the work failed or found a problem, and 2 if the command line is wrong.

mod cache;
mod check;
mod compile;
mod doctor;
#[cfg(feature = "eager")]
mod model;

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};
use clap::{Parser, Subcommand};

/// Inspects this machine and its devices, compiles sources, runs models, and manages Stoker's caches.
#[derive(Parser)]
#[command(name = "stoker", version)]
struct Arguments {
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Inspect, check, empty or move a cache
    Cache(cache::Arguments),
    /// Run the conformance suite on a device
    Check(check::Arguments),
    /// Compile a source into the cache, or find it there
    Compile(Box<compile::Arguments>),
    /// Describe this machine's devices, libraries, compilers, flags and cache, and say how to mend what is wrong
    Doctor,
    /// Describe, run or time an ONNX model
    #[cfg(feature = "eager")]
    Model(model::Arguments),
    /// Serve timed calls for the process that started this one
    #[command(hide = true)]
    Worker,
}

/// A subcommand's result, for programs and for people.
struct Report {
    json: serde_json::Value,
    /// Whole lines.
    text: String,
    /// False if the subcommand ran to its end and found a problem.
    passed: bool,
}

fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        // A reader such as `head` has seen all that it wants.
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        printed => printed,
    }
}

fn run(arguments: Arguments) -> Result<bool, Box<dyn Error>> {
    let report = match arguments.command {
        Command::Cache(arguments) => cache::run(arguments),
        Command::Check(arguments) => check::run(&arguments),
        Command::Compile(arguments) => compile::run(*arguments),
        Command::Worker => stoker::internal::tune::serve().and(Err(stoker::Error::new(
            stoker::Status::State,
            "only a runner can start a worker; see docs/reference/tuning.md",
        ))),
        Command::Doctor => Ok(doctor::run()),
        #[cfg(feature = "eager")]
        Command::Model(arguments) => model::run(&arguments),
    };
    match &report {
        Ok(report) if arguments.json => print(&format!("{:#}\n", report.json))?,
        Ok(report) => print(&report.text)?,
        Err(error) if arguments.json => {
            let status = error.status().name().to_string_lossy();
            print(&format!("{:#}\n", serde_json::json!({"error": error.message(), "status": status})))?;
        }
        Err(_) => {}
    }
    Ok(report?.passed)
}

/// An argument in the wrong place may be a spec with a password, so only a plain word is repeated.
fn without_secrets(mut error: clap::Error) -> clap::Error {
    let is_plain = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || " \t._-<>[]".contains(c));
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidValue, ContextKind::InvalidSubcommand] {
        if matches!(error.get(kind), Some(ContextValue::String(word)) if !is_plain(word)) {
            error.insert(kind, ContextValue::String("***".to_owned()));
            error.remove(ContextKind::Suggested);
        }
    }
    error
}

fn main() -> ExitCode {
    match run(Arguments::try_parse().unwrap_or_else(|error| without_secrets(error).exit())) {
        Ok(passed) => ExitCode::from(u8::from(!passed)),
        Err(error) => {
            let _ = writeln!(io::stderr(), "stoker: {error}");
            ExitCode::FAILURE
        }
    }
}
