//! `stoker model`: describes, runs and times an ONNX model.

mod inputs;
mod profile;
mod values;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, HumanCount};
use serde_json::{Value as Json, json};
use stoker::Result;
use stoker::internal::device::{Device, DeviceName, Wait};
use stoker::internal::eager::{Channel, ChannelOptions, Model, ModelOptions, Value};
use stoker::internal::flags::parse_duration;

use self::values::NamedValues;
use crate::Report;

/// The most runs that are profiled, since a profile's buffer is bounded.
const MAX_PROFILED_RUNS: usize = 20;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List a model's inputs, outputs and operators, or say why it cannot be run
    Info(LoadArguments),
    /// Run a model once, and summarise its outputs
    Run(RunArguments),
    /// Time a model's loading, its first run and later runs
    Bench {
        #[command(flatten)]
        run: RunArguments,
        /// How many runs to time, after the first [default: as many as fill --time]
        #[arg(long, value_parser = clap::value_parser!(u32).range(1..), conflicts_with = "time")]
        runs: Option<u32>,
        /// How long to keep running it
        #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = parse_duration)]
        time: Duration,
    },
}

#[derive(clap::Args)]
struct LoadArguments {
    /// The ONNX file
    file: PathBuf,
    /// Keep the nodes exactly as they are written
    #[arg(long)]
    no_optimize: bool,
}

#[derive(clap::Args)]
struct RunArguments {
    #[command(flatten)]
    load: LoadArguments,
    #[command(flatten)]
    inputs: inputs::Arguments,
    /// Such as cpu, gpu1 or opencl0
    #[arg(long, default_value = "cpu")]
    device: String,
    /// Save the outputs in this safetensors file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Also show the time that each type of operator takes
    #[arg(long)]
    profile: bool,
}

/// A model that has been loaded, with its inputs on the device.
struct Session {
    model: Model,
    channel: Channel,
    inputs: NamedValues,
    load_time: Duration,
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let start = Instant::now();
    Ok((work()?, start.elapsed()))
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// Joins lines that hold names from the file, whose control characters must not reach a terminal.
fn printable(lines: &[String]) -> String {
    let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    lines.iter().flat_map(|line| line.chars().map(escape).chain(["\n".to_owned()])).collect()
}

impl LoadArguments {
    fn load(&self) -> Result<Model> {
        Model::load(&self.file, ModelOptions { is_unoptimized: self.no_optimize, ..Default::default() })
    }
}

impl Session {
    fn new(arguments: &RunArguments) -> Result<Self> {
        let device = Device::open(&DeviceName::parse(Some(&arguments.device))?)?;
        let channel = Channel::new(&device, ChannelOptions::default())?;
        let (model, load_time) = timed(|| arguments.load.load())?;
        let inputs = arguments.inputs.provide(&model, &channel)?;
        channel.sync(&Wait::forever())?;
        Ok(Self { model, channel, inputs, load_time })
    }

    /// Returns once the outputs are in host memory.
    fn run(&self) -> Result<Vec<Value>> {
        let (given, wait) = (self.inputs.iter().map(|(name, value)| (&**name, value.clone())), Wait::forever());
        let outputs = self.model.run(&self.channel, given, &wait)?;
        outputs.iter().flat_map(Value::tensors).try_for_each(|tensor| tensor.on_host()?.finish(&wait))?;
        Ok(outputs)
    }

    fn first_run(&self, arguments: &RunArguments) -> Result<Vec<Value>> {
        self.run().map_err(|error| arguments.inputs.explain(&self.model, error))
    }

    /// Saves the outputs if that is asked for, and describes them and the inputs.
    fn conclude(&self, arguments: &RunArguments, outputs: Vec<Value>) -> Result<(Json, Vec<String>)> {
        let outputs = Vec::from_iter(self.model.outputs().iter().map(|output| output.name.clone()).zip(outputs));
        if let Some(path) = &arguments.output {
            values::save(&self.channel, &outputs, path)?;
        }
        let device = self.channel.device().to_string();
        let mut lines = vec![format!("device: {device}")];
        let origin = if arguments.inputs.are_made_up() { "made-up inputs" } else { "inputs" };
        let inputs = values::summarize(origin, &self.inputs, &mut lines)?;
        let outputs = values::summarize("outputs", &outputs, &mut lines)?;
        Ok((json!({"device": device, "inputs": inputs, "outputs": outputs}), lines))
    }
}

fn info(model: &Model) -> (Json, Vec<String>) {
    let json = model.describe();
    let (text, number) = (|key| json[key].as_str().unwrap_or_default(), |key| json[key].as_u64().unwrap_or(0));
    let mut lines = vec![format!("producer: {}", text("producer")), format!("opset: {}", json["opset"])];
    let (parameters, bytes) = (HumanCount(number("parameters")), HumanBytes(number("weight_bytes")));
    lines.push(format!("weights: {}, with {parameters} parameters in {bytes}", number("weights")));
    for (title, values) in [("inputs", model.inputs()), ("outputs", model.outputs())] {
        lines.push(format!("{title}:"));
        lines.extend(values.iter().map(|value| format!("  {}: {value}", value.name)));
    }
    for title in ["metadata", "operators", "recognized"] {
        if let Some(entries) = json[title].as_object().filter(|entries| !entries.is_empty()) {
            lines.push(format!("{title}:"));
            lines.extend(entries.iter().map(|(name, value)| format!("  {name}: {value}")));
        }
    }
    (json, lines)
}

fn run_once(arguments: &RunArguments) -> Result<(Json, Vec<String>)> {
    let session = Session::new(arguments)?;
    if !arguments.profile {
        return session.conclude(arguments, session.first_run(arguments)?);
    }
    let (outputs, totals) = profile::record(|| session.first_run(arguments))?;
    let (mut json, mut lines) = session.conclude(arguments, outputs)?;
    json["profile"] = totals.report(1, &mut lines);
    Ok((json, lines))
}

fn bench(arguments: &RunArguments, runs: Option<u32>, time: Duration) -> Result<(Json, Vec<String>)> {
    let session = Session::new(arguments)?;
    let (outputs, first) = timed(|| session.first_run(arguments))?;
    let (mut json, mut lines) = session.conclude(arguments, outputs)?;
    let (mut times, start) = (Vec::new(), Instant::now());
    while runs.map_or(times.is_empty() || start.elapsed() < time, |runs| times.len() < runs as usize) {
        times.push(timed(|| session.run())?.1);
    }
    times.sort();
    let count = times.len();
    let [load, first, least, median, most] =
        [session.load_time, first, times[0], times[count / 2], times[count - 1]].map(milliseconds);
    json["load_ms"] = load.into();
    json["first_run_ms"] = first.into();
    json["runs"] = json!({"count": count, "min_ms": least, "median_ms": median, "max_ms": most});
    lines.push(format!("load: {load:.3} ms"));
    lines.push(format!("first run: {first:.3} ms"));
    lines.push(format!("later runs: {median:.3} ms is the median of {count}, from {least:.3} to {most:.3}"));

    if arguments.profile {
        // These are further runs, so that the profiler does not slow the timed ones.
        let count = count.min(MAX_PROFILED_RUNS);
        let ((), totals) = profile::record(|| (0..count).try_for_each(|_| session.run().map(drop)))?;
        json["profile"] = totals.report(count, &mut lines);
    }
    Ok((json, lines))
}

pub fn run(arguments: &Arguments) -> Result<Report> {
    let (json, lines) = match &arguments.action {
        Action::Info(arguments) => info(&arguments.load()?),
        Action::Run(arguments) => run_once(arguments)?,
        Action::Bench { run, runs, time } => bench(run, *runs, *time)?,
    };
    Ok(Report { json, text: printable(&lines), passed: true })
}
