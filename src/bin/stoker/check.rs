//! `stoker check`: the conformance suite, on one device.

use std::io::{self, Write};
use std::path::PathBuf;

use serde_json::json;
use stoker::internal::device::conformance::{self, Verdict};
use stoker::internal::device::{self, Device, DeviceName};
use stoker::{Error, Result, Status};

use crate::Report;

#[derive(clap::Args)]
pub struct Arguments {
    /// Such as cpu, gpu1 or opencl0
    device: String,

    /// Load this plug-in first
    #[arg(long, value_name = "FILE")]
    plugin: Option<PathBuf>,

    /// Leave out the case of this name
    #[arg(long, value_name = "CASE")]
    skip: Vec<String>,
}

pub fn run(arguments: &Arguments) -> Result<Report> {
    let names = || conformance::cases().map(|case| case.name);
    if let Some(unknown) = arguments.skip.iter().find(|skipped| names().all(|name| name != *skipped)) {
        let nearest = stoker::internal::flags::nearest(unknown, names());
        return Err(Error::new(
            Status::NotFound,
            format_args!("there is no case {unknown:?}; did you mean {nearest}?"),
        ));
    }
    if let Some(plugin) = &arguments.plugin {
        // SAFETY: loading runs the file's code, which must keep the plug-in interface's contract. The user named this
        // very file in order to run it, and the leading "." keeps a bare name from being looked up elsewhere.
        #[allow(unsafe_code)]
        unsafe { device::load_plugin(&PathBuf::from(".").join(plugin)) }?;
    }
    let device = Device::open(&DeviceName::parse(Some(&arguments.device))?)?;

    let (mut text, mut cases) = (String::new(), Vec::new());
    for case in conformance::cases() {
        let left_out = arguments.skip.iter().any(|skipped| skipped == case.name);
        if !left_out {
            // If the device's code crashes or hangs, this is all that says where.
            let _ = writeln!(io::stderr(), "running {}", case.name);
        }
        let (verdict, reason) = match if left_out { Verdict::Skipped("as asked".to_owned()) } else { case.run(&device) }
        {
            Verdict::Passed => ("passed", None),
            Verdict::Skipped(reason) => ("skipped", Some(reason)),
            Verdict::Failed(reason) => ("failed", Some(reason)),
        };
        text +=
            &format!("{verdict:8} {}{}\n", case.name, reason.as_ref().map_or(String::new(), |why| format!(": {why}")));
        cases.push(json!({ "name": case.name, "verdict": verdict, "reason": reason }));
    }
    let count = |verdict| cases.iter().filter(|case| case["verdict"] == verdict).count();
    let [passed, skipped, failed] = ["passed", "skipped", "failed"].map(count);
    text += &format!("{device}: {passed} passed, {skipped} skipped, {failed} failed\n");
    let json =
        json!({ "device": device.to_string(), "passed": passed, "skipped": skipped, "failed": failed, "cases": cases });
    Ok(Report { json, text, passed: failed == 0 })
}
