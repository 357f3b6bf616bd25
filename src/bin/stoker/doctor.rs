//! `stoker doctor`: what Stoker finds on this machine, and a remedy for each problem.
//!
//! Absent hardware is not reported as a problem. Hardware that seems to be present and cannot be used is.

use std::path::Path;

use serde_json::{Value as Json, json};
use stoker::cache::Cache;
use stoker::internal::platform::{self, CpuFeatures, toolkit};
use stoker::internal::{device, flags, log};

use crate::Report;

#[derive(Default)]
struct Findings {
    text: String,
    problems: Vec<Json>,
}

/// A value as people read it: no quotes or brackets, and a word for nothing.
fn plain(value: &Json) -> String {
    match value {
        Json::String(text) if !text.is_empty() => text.clone(),
        Json::Array(items) if !items.is_empty() => items.iter().map(plain).collect::<Vec<_>>().join(", "),
        Json::String(_) | Json::Array(_) | Json::Null => "none".to_owned(),
        other => other.to_string(),
    }
}

fn items(list: &Json) -> impl Iterator<Item = &Json> {
    list.as_array().into_iter().flatten()
}

impl Findings {
    fn heading(&mut self, heading: &str) {
        self.text += &format!("{}{heading}\n", if self.text.is_empty() { "" } else { "\n" });
    }

    fn line(&mut self, label: &str, text: impl std::fmt::Display) {
        self.text += &format!("  {label:15} {text}\n");
    }

    /// The library's messages end with their remedy after a semicolon. A driver's may need `otherwise`.
    fn problem(&mut self, subject: &str, message: &str, otherwise: &str) {
        let (problem, remedy) = message.rsplit_once("; ").unwrap_or((message, otherwise));
        self.problems.push(json!({ "subject": subject, "problem": problem, "remedy": remedy }));
    }

    fn platform(&mut self) -> Json {
        let found = platform::describe();
        let build = &found["build"];
        self.heading("Machine");
        self.line("processor", plain(&found["processor"]));
        self.line("CPU features", plain(&found["cpu_features"]));
        self.line("kernel", plain(&found["kernel"]));
        self.line("C library", format_args!("{} {}", plain(&found["libc"]), plain(&found["libc_version"])));
        self.heading("Build");
        for name in ["version", "file", "target", "compiler", "profile", "features"] {
            self.line(name, plain(&build[name]));
        }
        self.line("CPU features", plain(&build["cpu_features"]));

        let lacking = CpuFeatures(CpuFeatures::of_build().0 & !CpuFeatures::present().0).names();
        if !lacking.is_empty() {
            let message = format!("this build uses {}, which this machine lacks", lacking.join(", "));
            self.problem("build", &message, "build without -C target-cpu and -C target-feature");
        }
        found
    }

    fn devices(&mut self) -> Json {
        let found = device::describe();
        self.heading("Devices");
        for kind in items(&found["types"]) {
            let name = plain(&kind["type"]);
            for device in items(&kind["devices"]) {
                self.device(device);
            }
            if let Some(problem) = kind["problem"].as_str() {
                self.line(&name, format_args!("none: {problem}"));
                let has_nvidia =
                    || Path::new("/dev/nvidiactl").exists() || platform::find_library("libcuda.so.1").is_ok();
                if if name == "gpu" { has_nvidia() } else { kind["detected"] == true } {
                    self.problem(&name, problem, "mend the device's driver, or remove its plug-in");
                }
            }
        }
        self.line("xpux", plain(&found["best"]));

        self.heading("Plug-ins");
        self.line("folders", plain(&found["plugin_folders"]));
        for kind in items(&found["types"]).filter(|kind| !kind["plugin"].is_null()) {
            self.line(&plain(&kind["type"]), plain(&kind["plugin"]));
        }
        for failure in items(&found["plugin_failures"]) {
            self.problem("plug-in", &plain(failure), "remove it from the folder");
        }
        found
    }

    fn device(&mut self, device: &Json) {
        let label = plain(&device["device"]);
        if let Some(problem) = device["problem"].as_str() {
            return self.problem(&label, problem, "mend the device's driver");
        }
        let [name, architecture, driver] = ["name", "architecture", "driver_version"].map(|key| plain(&device[key]));
        let gibibytes = device["memory"].as_f64().unwrap_or(0.0) / f64::from(1 << 30);
        self.line(&label, format_args!("{name}, {gibibytes:.1} GiB, {architecture}, driver {driver}"));
    }

    /// Loads each, since a library that is found may still lack a dependency.
    fn libraries(&mut self, has_gpu: bool) -> Json {
        self.heading("Libraries");
        let mut found = json!({});
        for (name, files) in [("nvrtc", toolkit::NVRTC), ("cublas", toolkit::CUBLAS)] {
            let path = toolkit::find(files).ok();
            found[name] = json!(path.as_deref().map(Path::to_string_lossy));
            self.line(name, plain(&found[name]));
            // SAFETY: `path` is NVRTC or cuBLAS from the library search path, whose initialisers have no preconditions.
            // No symbol is looked up.
            #[allow(unsafe_code)]
            if let Some(Err(error)) = path.map(|path| unsafe { platform::load(path) }) {
                self.problem(name, error.message(), "reinstall it");
            }
        }
        if has_gpu && found["nvrtc"].is_null() {
            let remedy = &format!("{}, or add its folder to STOKER_LIBRARY_PATH", toolkit::nvrtc_remedy());
            self.problem("nvrtc", "kernels cannot be compiled for the GPU without NVRTC", remedy);
        }
        found
    }

    /// Having no compiler is not a problem, since production images have none on purpose.
    fn compilers(&mut self) -> Json {
        let found = stoker::internal::compile::compilers();
        self.heading("Compilers");
        for compiler in items(&found) {
            let [name, path, version] = ["name", "path", "version"].map(|key| plain(&compiler[key]));
            self.line(&name, format_args!("{path}, {version}"));
        }
        if items(&found).next().is_none() {
            self.line("none", "only prebuilt modules can be used; install gcc or clang to build others");
        }
        found
    }

    fn flags(&mut self) -> Json {
        let found = flags::describe();
        self.heading("Flags");
        for flag in items(&found) {
            let [name, value, source] = ["name", "value", "source"].map(|key| plain(&flag[key]));
            self.line(&format!("{name:32}"), format_args!("{value} ({source})"));
        }
        for problem in flags::problems() {
            self.problem("flags", &problem, "correct the variable, or unset it");
        }
        found
    }

    /// A tier shows its faults only when it is used, so one small entry is put and removed.
    fn cache(&mut self) -> Json {
        const REMEDY: &str = "make that tier reachable and writable, or change STOKER_CACHE";
        self.heading("Cache");
        let cache = match Cache::open(None) {
            Ok(cache) => cache,
            Err(error) => {
                self.problem("cache", error.message(), REMEDY);
                return Json::Null;
            }
        };
        let _ = (cache.get("stoker.doctor", b""), cache.put("stoker.doctor", b"", b""), cache.flush());
        let _ = cache.remove("stoker.doctor", b"");
        let mut found = cache.describe();
        for (tier, policies) in found["tiers"].as_array_mut().into_iter().flatten().zip(cache.eviction_policies()) {
            let (kind, location) = (plain(&tier["type"]), tier["location"].as_str().unwrap_or_default().to_owned());
            self.line(&kind, format_args!("{location}{}", if tier["read_only"] == true { " (read-only)" } else { "" }));
            if let Some(error) = tier["last_error"].as_str() {
                self.problem("cache", &format!("the {kind} tier {location}: {error}"), REMEDY);
            }
            let never_evicts = |policy: &&String| {
                *policy == "noeviction" || (policy.starts_with("volatile-") && tier["ttl_ms"].is_null())
            };
            if let Some(policy) = policies.iter().find(never_evicts).filter(|_| tier["read_only"] == false) {
                let problem = format!(
                    "the {kind} tier {location} cannot evict entries under maxmemory-policy {policy}, so once it is \
                     full it refuses every put, and groups on it fail"
                );
                let remedy = match policy.as_str() {
                    "noeviction" => "give the server a maxmemory, and the maxmemory-policy volatile-lru or allkeys-lru",
                    _ => "leave ttl=none out of its spec, or give the server the maxmemory-policy allkeys-lru",
                };
                self.problem("cache", &format!("{problem}; {remedy}"), remedy);
            }
            if kind == "redis" {
                tier["eviction_policies"] = json!(policies);
            }
            if tier["needs_trust"] == true {
                let problem = format!("the {kind} tier {location} is not used for code, as other users can write it");
                let remedy = "make it yours and run chmod go-w on it, or add ?trusted or ?trusted=no to its spec";
                self.problem("cache", &format!("{problem}; {remedy}"), remedy);
            }
        }
        found
    }
}

pub fn run() -> Report {
    // Whatever would be logged is in the report. Polling mode holds the messages back without changing `STOKER_LOG`,
    // which is reported too.
    log::set_polling(1);
    let mut findings = Findings::default();
    let (platform, devices) = (findings.platform(), findings.devices());
    let has_gpu = items(&devices["types"]).any(|kind| kind["type"] == "gpu" && kind["problem"].is_null());
    let (libraries, compilers) = (findings.libraries(has_gpu), findings.compilers());
    let (flags, cache) = (findings.flags(), findings.cache());

    let problems = std::mem::take(&mut findings.problems);
    findings.heading(if problems.is_empty() { "No problems found." } else { "Problems" });
    for problem in &problems {
        findings.line(&plain(&problem["subject"]), plain(&problem["problem"]));
        findings.line("", format_args!("remedy: {}", plain(&problem["remedy"])));
    }
    let passed = problems.is_empty();
    let json = json!({
        "platform": platform, "devices": devices, "libraries": libraries, "compilers": compilers, "flags": flags, "cache": cache, "problems": problems,
    });
    Report { json, text: findings.text, passed }
}
