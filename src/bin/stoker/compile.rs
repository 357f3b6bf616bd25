//! `stoker compile`.

use std::ffi::OsString;
use std::path::PathBuf;

use serde_json::Value as Json;
use stoker::cache::Cache;
use stoker::internal::compile::{self, Request, Source};
use stoker::internal::device::DeviceName;
use stoker::{Error, Result};

use crate::Report;

#[derive(clap::Args)]
pub struct Arguments {
    /// The source file
    source: PathBuf,
    /// Say why it was built, and list all that its key covers
    #[arg(long)]
    explain: bool,
    /// Also write the compiler's output to this file
    #[arg(short, long)]
    output: Option<PathBuf>,
    /// The cache's tiers [default: $STOKER_CACHE, else the user's cache]
    #[arg(long, value_name = "SPEC", value_parser = crate::cache::spec())]
    cache: Option<String>,
    /// The host's compiler [default: $CC, else cc]
    #[arg(long)]
    compiler: Option<OsString>,
    /// The device, such as gpu or opencl0 [default: the CPU]
    #[arg(long)]
    device: Option<String>,
    /// Targets, as in sm_80,sm_90 [default: the device's]
    #[arg(long)]
    target: Option<String>,
    /// The target if the device is absent
    #[arg(long, value_name = "TARGET")]
    fallback_target: Option<String>,
    /// Fail if the device is absent, whatever targets are named
    #[arg(long)]
    hardware_only: bool,
    /// The folder that relative paths start from
    #[arg(long)]
    root: Option<PathBuf>,
    /// A template for NVRTC to instantiate; may be repeated
    #[arg(long, value_name = "EXPRESSION")]
    name_expression: Vec<String>,
    /// The arguments after -- are an external compiler's whole command line, with {source} and {output}
    #[arg(long, requires = "args")]
    external: bool,
    /// One word of the external compiler's version command; may be repeated
    #[arg(long, value_name = "WORD", allow_hyphen_values = true, requires = "external")]
    version_command: Vec<OsString>,
    /// A variable that matters to the compiler; may be repeated
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// Only look: never build
    #[arg(long)]
    prebuilt: bool,
    /// The compiler's arguments
    #[arg(last = true)]
    args: Vec<OsString>,
}

fn texts(list: &Json) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Json::as_str)
}

fn explanation(module: &Json) -> String {
    let mut lines: Vec<String> = texts(&module["reasons"]).map(|reason| format!("because {reason}")).collect();
    for artifact in module["artifacts"].as_array().into_iter().flatten() {
        let parts = artifact["key"].as_object().into_iter().flatten().filter(|(_, value)| *value != "");
        lines.push("key:".to_owned());
        lines.extend(parts.map(|(part, value)| format!("  {part}: {}", value.as_str().unwrap_or_default())));
        lines.push("checked on each hit:".to_owned());
        lines.extend(texts(&artifact["inputs"]).map(|input| format!("  {input}")));
    }
    lines.join("\n") + "\n"
}

fn why_unstored(cache: &Cache, error: &Error) -> String {
    match cache.describe()["tiers"].as_array().into_iter().flatten().any(|tier| tier["trusted"] == false) {
        true => "the cache is not trusted with code, as a folder that other users can write is not; \
            use a private folder, or add ?trusted to its spec if all of them may supply code"
            .to_owned(),
        false => error.message().to_owned(),
    }
}

pub fn run(arguments: Arguments) -> Result<Report> {
    let mut request = Request::new(Source::File(arguments.source));
    *(if arguments.external { &mut request.command } else { &mut request.args }) = arguments.args;
    request.device = arguments.device.map(|name| DeviceName::parse(Some(&name))).transpose()?;
    (request.compiler, request.root) = (arguments.compiler, arguments.root);
    (request.target, request.fallback_target) = (arguments.target, arguments.fallback_target);
    (request.version_command, request.environment) = (arguments.version_command, arguments.env);
    (request.name_expressions, request.prebuilt) = (arguments.name_expression, arguments.prebuilt);
    request.hardware_only = arguments.hardware_only;
    // The module may need symbols of the program that it is meant for.
    request.load_later = true;

    let cache = Cache::open(arguments.cache.as_deref())?;
    let module = compile::compile(&request, &cache, None)?;
    if let Some(path) = &arguments.output {
        std::fs::write(path, module.image(None)?)
            .map_err(|cause| Error::io(format_args!("cannot write {path:?}"), &cause))?;
    }
    let json = module.describe();
    let outcome = if json["built"] == true { "built" } else { "found in the cache" };
    let source = json["source"].as_str().unwrap_or_default();
    cache.flush().map_err(|error| {
        Error::new(
            error.status(),
            format_args!("{source}: {outcome}, but could not be stored: {}", why_unstored(&cache, &error)),
        )
    })?;
    let more = if arguments.explain { explanation(&json) } else { String::new() };
    Ok(Report { text: format!("{source}: {outcome}\n{more}"), json, passed: true })
}
