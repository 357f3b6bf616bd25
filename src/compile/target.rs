//! The hardware that a request is for, and which targets it can run.

use std::env::consts::ARCH;

use super::request::Request;
use crate::device::Device;
use crate::error::{Error, Result, Status, bail};
use crate::sys::{fault, machine};

/// Each target is built on a thread of its own.
const MAX_TARGETS: usize = 64;

/// A compiler's macro, and the kernel's name for the feature, where that is not the same but for case and `_`.
const RENAMED_FEATURES: [(&str, &str); 7] = [
    ("sse3", "pni"),
    ("bmi", "bmi1"),
    ("lzcnt", "abm"),
    ("armfeaturedotprod", "asimddp"),
    ("armfeaturematmulint8", "i8mm"),
    ("armfeaturefp16vectorarithmetic", "asimdhp"),
    ("armfeatureqrdmx", "asimdrdm"),
];
/// The other features that compilers use without being asked.
const FEATURES: &str = "ssse3 sse41 sse42 sse4a popcnt movbe bmi2 f16c fma fma4 xop gfni avx avx2 avxvnni avx512f \
    avx512bw avx512cd avx512dq avx512vl avx512ifma avx512vbmi avx512vbmi2 avx512vnni avx512bf16 avx512fp16 \
    avx512bitalg avx512vpopcntdq avx512er avx512pf atomics bf16 sve sve2";

pub(super) enum Hardware {
    Cpu,
    Device(Device),
    /// The device cannot be opened, for this reason.
    Absent(Error),
}

/// This processor's model and features, which is all that `native` can depend on.
pub(crate) fn processor() -> String {
    if fault::skipped("compile.processor") {
        "another processor".to_owned()
    } else {
        machine::processor_model().to_owned()
    }
}

fn plain(name: &str) -> String {
    name.replace('_', "").to_ascii_lowercase()
}

/// The features that a compiler's list of `#define` lines assumes.
pub(super) fn features_assumed(macros: &str) -> String {
    let feature = |line: &str| {
        let name = plain(line.split(' ').nth(1)?);
        let renamed = RENAMED_FEATURES.iter().find(|(from, _)| *from == name).map(|(_, to)| *to);
        renamed.or_else(|| FEATURES.split(' ').find(|known| *known == name.trim_start_matches("armfeature")))
    };
    let mut features: Vec<_> = macros.lines().filter_map(feature).collect();
    features.sort_unstable();
    features.join(" ")
}

/// `sm_90a` is ("sm", 90, "a").
fn cuda_parts(target: &str) -> Option<(&str, u32, &str)> {
    let (kind, rest) = target.split_once('_')?;
    let digits = rest.trim_end_matches(|c: char| c.is_ascii_lowercase());
    Some((kind, digits.parse().ok()?, &rest[digits.len()..]))
}

/// A cubin runs on later cards of its generation, and PTX on all later ones. A cubin is preferred, then the newest.
pub(super) fn cuda_fit(target: &str, architecture: &str) -> Option<usize> {
    let ((kind, built, suffix), (_, card, _)) = (cuda_parts(target)?, cuda_parts(architecture)?);
    let portable = kind == "compute" && suffix.is_empty();
    let runs = built == card || built < card && suffix != "a" && (portable || built / 10 == card / 10);
    runs.then_some(built as usize + if kind == "sm" { 1000 } else { 0 })
}

impl Hardware {
    pub fn find(request: &Request) -> Result<Self> {
        let Some(name) = &request.device else { return Ok(Self::Cpu) };
        match Device::open(name) {
            Ok(device) if device.is_cpu() => Ok(Self::Cpu),
            Ok(device) => Ok(Self::Device(device)),
            Err(error) if name.kind() == Some("cpu") => Err(error),
            Err(error) if request.hardware_only => bail!(Unavailable, "the request is for hardware only: {error}"),
            Err(error) => Ok(Self::Absent(error)),
        }
    }

    /// The targets to build for.
    pub fn targets(&self, request: &Request) -> Result<Vec<String>> {
        let list = match (&request.target, self, &request.fallback_target) {
            (Some(named), ..) | (None, Self::Absent(_), Some(named)) => named,
            (None, Self::Cpu, _) => ARCH,
            (None, Self::Device(device), _) => return Ok(vec![device.properties()?.architecture]),
            (None, Self::Absent(why), None) => bail!(Unavailable, "{why}; to build without it, name a target"),
        };
        let count = list.split(',').count();
        if count > MAX_TARGETS {
            bail!(Limit, "{count} targets are named, but the most is {MAX_TARGETS}");
        }
        let mut targets: Vec<String> = Vec::new();
        for target in list.split(',').map(str::trim) {
            if target.is_empty() || target.starts_with('-') {
                bail!(Argument, "{list:?} is not a list of targets, such as \"sm_80,sm_90\"");
            }
            if !targets.iter().any(|known| known == target) {
                targets.push(target.to_owned());
            }
        }
        Ok(if request.mentions("{targets}") { vec![targets.join(",")] } else { targets })
    }

    /// How well code for `targets` suits this hardware, more being better, or `None` if it would not run.
    pub fn fit(&self, targets: &str, features: &str) -> Result<Option<usize>> {
        match self {
            Self::Cpu if features.is_empty() => Ok(Some(0)),
            Self::Cpu => {
                let present = plain(&processor());
                let has = |feature| present.split_whitespace().any(|word| word == feature);
                Ok(features.split(' ').all(has).then(|| features.split(' ').count()))
            }
            Self::Device(device) => {
                let architecture = device.properties()?.architecture;
                let fit = |target| cuda_fit(target, &architecture).or((target == architecture).then_some(0));
                Ok(targets.split(',').filter_map(fit).max().or((targets == architecture).then_some(0)))
            }
            Self::Absent(why) => Err(Error::new(Status::Unavailable, format_args!("its device is absent: {why}"))),
        }
    }
}
