//! Inputs and outputs in reports and files, where a sequence is the tensors `NAME.0`, `NAME.1` and so on.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value as Json, json};
use stoker::Result;
use stoker::internal::device::{Device, DeviceName, Wait};
use stoker::internal::dtype::Dtype;
use stoker::internal::eager::{Channel, Lookup, Scope, Tensor, Value, ValueInfo};
use stoker::internal::ops::Op;

pub type NamedValues = Vec<(String, Value)>;

fn flatten(values: &NamedValues) -> impl Iterator<Item = (String, &Tensor)> {
    values.iter().flat_map(|(name, value)| {
        let name = move |index| if let Value::Sequence(_) = value { format!("{name}.{index}") } else { name.clone() };
        value.tensors().iter().enumerate().map(move |(index, tensor)| (name(index), tensor))
    })
}

/// Joins the tensors of each declared sequence. Any other tensor keeps its name, for the model to take or refuse.
pub fn gather(declared: &[ValueInfo], mut tensors: BTreeMap<String, Tensor>) -> NamedValues {
    let mut values = Vec::new();
    for ValueInfo { name, is_optional, .. } in declared.iter().filter(|it| it.is_sequence) {
        let items = Vec::from_iter((0..).map_while(|index| tensors.remove(&format!("{name}.{index}"))));
        if !(items.is_empty() && *is_optional) {
            values.push((name.clone(), Value::Sequence(items.into())));
        }
    }
    values.extend(tensors.into_iter().map(|(name, tensor)| (name, Value::Tensor(tensor))));
    values
}

pub fn save(channel: &Channel, values: &NamedValues, path: &Path) -> Result<()> {
    let scope = Scope::new(channel);
    flatten(values).try_for_each(|(name, tensor)| scope.set(&name, tensor))?;
    scope.save(path, Lookup::Local, &Wait::forever())
}

pub fn cast(tensor: &Tensor, dtype: Dtype) -> Result<Tensor> {
    Channel::of(tensor).apply(&Op::new("Cast", Some(&json!({"to": dtype.name()}).to_string()))?, &[tensor])
}

/// The least, mean and greatest element, if the elements have an order. A NaN among them shows in the mean.
fn statistics(tensor: &Tensor) -> Result<Option<[f64; 3]>> {
    let (description, wait) = (tensor.description(), Wait::forever());
    if description.count() == 0 || description.dtype.is_complex() {
        return Ok(None);
    }
    let on_cpu = Channel::of(tensor).move_to(tensor, &Device::open(&DeviceName::parse(Some("cpu"))?)?, &wait)?;
    let wide = cast(&on_cpu, Dtype::Float64)?.on_host()?;
    let elements = wide.value(&wait)?.data().as_chunks().0.iter().map(|&bytes| f64::from_ne_bytes(bytes));
    let [least, sum, most] =
        elements.fold([f64::NAN, 0.0, f64::NAN], |[least, sum, most], x| [least.min(x), sum + x, most.max(x)]);
    Ok(Some([least, sum / description.count() as f64, most]))
}

/// Adds a line for each tensor, and returns the same as JSON.
pub fn summarize(title: &str, values: &NamedValues, lines: &mut Vec<String>) -> Result<Json> {
    lines.push(format!("{title}:"));
    let summary = |(name, tensor): (String, &Tensor)| {
        let (description, statistics) = (tensor.description(), statistics(tensor)?);
        let range = statistics.map(|[least, mean, most]| format!(", from {least:.4} to {most:.4}, mean {mean:.4}"));
        lines.push(format!("  {name}: {description}{}", range.unwrap_or_default()));
        let [least, mean, most] = [0, 1, 2].map(|index| statistics.map(|all| all[index]));
        let (dtype, shape) = (description.dtype.name(), &description.shape[..]);
        Ok(json!({"name": name, "dtype": dtype, "shape": shape, "min": least, "mean": mean, "max": most}))
    };
    flatten(values).map(summary).collect()
}
