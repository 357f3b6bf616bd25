//! A model's inputs: read from a file, or made up from what it declares.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::json;
use stoker::internal::device::Wait;
use stoker::internal::eager::{Channel, Extent, Lookup, Model, Scope, Value, ValueInfo};
use stoker::internal::ops::Op;
use stoker::{Error, Result, Status};

use super::values::{self, NamedValues};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// A safetensors file with each input under its name, or with weights to replace; may be repeated [default: random
    /// reals from 0 to 1, and ones for other types]
    #[arg(long, value_name = "FILE")]
    inputs: Vec<PathBuf>,
    /// The length of a symbolic extent in made-up inputs, which is otherwise 1; may be repeated
    #[arg(long, value_name = "NAME=N", value_parser = parse_dim, conflicts_with = "inputs")]
    dim: Vec<(String, u32)>,
}

fn parse_dim(text: &str) -> Result<(String, u32), &'static str> {
    let parsed = text.rsplit_once('=').and_then(|(name, length)| Some((name.to_owned(), length.parse().ok()?)));
    parsed.ok_or("give a name and a length, as in batch=8")
}

/// The name by which `stoker model info` shows a symbolic extent, or else the fixed length.
fn name_of(extent: &Extent) -> Result<&str, i64> {
    match extent {
        Extent::Symbolic(name) => Ok(if name.is_empty() { "?" } else { name }),
        Extent::Fixed(length) => Err(*length),
    }
}

fn symbolic_names(model: &Model) -> BTreeSet<&str> {
    model.inputs().iter().filter_map(|input| input.shape.as_ref()).flatten().flat_map(name_of).collect()
}

impl Arguments {
    pub fn are_made_up(&self) -> bool {
        self.inputs.is_empty()
    }

    fn length(&self, name: &str) -> i64 {
        self.dim.iter().rfind(|(given, _)| given == name).map_or(1, |&(_, length)| length.into())
    }

    /// Adds to a run's error that the inputs were made up, which may be its cause.
    pub fn explain(&self, model: &Model, error: Error) -> Error {
        if !self.are_made_up() || model.inputs().is_empty() {
            return error;
        }
        let extents = Vec::from_iter(symbolic_names(model).iter().map(|name| format!("{name}={}", self.length(name))));
        let advice = match &*extents.join(", ") {
            "" => "; give real ones with --inputs".to_owned(),
            extents => format!(", with {extents}; set other extents with --dim NAME=N, or give --inputs"),
        };
        Error::new(error.status(), format_args!("{error}. The inputs were made up{advice}"))
    }

    pub fn provide(&self, model: &Model, channel: &Channel) -> Result<NamedValues> {
        if !self.are_made_up() {
            let scope = Scope::new(channel);
            for path in &self.inputs {
                scope.load(path, &Wait::forever())?;
            }
            return Ok(values::gather(model.inputs(), scope.list(Lookup::Local)));
        }
        let names = symbolic_names(model);
        if let Some((unknown, _)) = self.dim.iter().find(|(name, _)| !names.contains(&**name)) {
            let why = format_args!("the model's inputs have no symbolic extent {unknown:?}; they have {names:?}");
            return Err(Error::new(Status::NotFound, why));
        }
        let required = model.inputs().iter().filter(|input| !input.is_optional);
        required.map(|input| Ok((input.name.clone(), self.make_up(input, channel)?))).collect()
    }

    fn make_up(&self, input: &ValueInfo, channel: &Channel) -> Result<Value> {
        let (Some(dtype), Some(extents)) = (input.dtype, &input.shape) else {
            let why = format_args!("the model does not give the dtype and rank of {:?}, so use --inputs", input.name);
            return Err(Error::new(Status::Argument, why));
        };
        let length = |name| self.length(name);
        let shape = Vec::from_iter(extents.iter().map(|extent| name_of(extent).map_or_else(|fixed| fixed, length)));
        // A 1 is valid as a token, an index or a length, and as a mask it hides nothing.
        let range = json!({"shape": shape, "low": if dtype.is_real() { 0 } else { 1 }, "high": 1});
        let drawn = channel.apply(&Op::new("RandomUniform", Some(&range.to_string()))?, &[])?;
        let tensor = values::cast(&drawn, dtype)?;
        Ok(if input.is_sequence { Value::Sequence(vec![tensor].into()) } else { Value::Tensor(tensor) })
    }
}
