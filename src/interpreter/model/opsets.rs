//! From a node, as its opset defines it, to one of today's operators.

use serde_json::{Map, Value as Json, json};

use super::proto::{AttributeKind, AttributeProto, NodeProto, OpsetProto};
use super::tensors::TensorReader;
use crate::error::{Result, bail};
use crate::interpreter::ops::{Number, Op};

/// The newest opset whose operators' meanings are known.
pub(super) const LATEST_OPSET: i64 = 29;

pub(super) type Attributes = Map<String, Json>;

pub(super) fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

/// The version of the standard operators among these imports.
pub(super) fn standard_version(imports: &[OpsetProto]) -> Option<i64> {
    imports.iter().filter(|import| is_standard(&import.domain)).map(|import| import.version).max()
}

fn real(number: f64) -> Json {
    if number.is_finite() { json!(number) } else { json!(number.to_string().to_lowercase()) }
}

/// The attributes that are numbers, text or tensors, as [`Op::new`] takes them.
pub(super) fn attributes(node: &NodeProto, reader: &mut TensorReader<'_>) -> Result<Attributes> {
    let text = |bytes: &Vec<u8>| json!(String::from_utf8_lossy(bytes));
    let mut value = |attribute: &AttributeProto| {
        Ok(match (attribute.kind(), &attribute.t) {
            (AttributeKind::Float, _) => real(attribute.f.into()),
            (AttributeKind::Int, _) => json!(attribute.i),
            (AttributeKind::String, _) => text(&attribute.s),
            (AttributeKind::Floats, _) => attribute.floats.iter().map(|&number| real(number.into())).collect(),
            (AttributeKind::Ints, _) => json!(attribute.ints),
            (AttributeKind::Strings, _) => attribute.strings.iter().map(text).collect(),
            (_, Some(tensor)) => {
                let tensor = reader.read(tensor)?;
                let numbers = tensor.numbers().map(|number| match number {
                    Some(Number::Integer(integer)) => json!(integer),
                    other => other.map_or(Json::Null, |number| real(number.real())),
                });
                let mut value = Json::from_iter(numbers);
                if tensor.description().count() == 1 {
                    value = value[0].take();
                }
                json!({"dtype": tensor.description().dtype as u32, "value": value})
            }
            _ => Json::Null,
        })
    };
    let named = |attribute: &AttributeProto| -> Result<_> {
        let value: Result<_> = value(attribute);
        Ok((attribute.name.clone(), value.map_err(|error| error.on(format_args!("attribute {:?}", attribute.name)))?))
    };
    node.attribute.iter().map(named).collect()
}

/// Rewrites the attributes of a standard operator so that they mean today what they meant in `opset`.
fn modernize(type_name: &str, attributes: &mut Attributes, opset: i64) -> Result<()> {
    let mut default = |name: &str, value: Json| _ = attributes.entry(name).or_insert(value);
    match (type_name, opset) {
        ("Softmax" | "LogSoftmax" | "Hardmax", ..13) | ("Concat", ..4) | ("DFT", ..20) => default("axis", json!(1)),
        ("Clip", ..11) => {
            default("min", real(f32::MIN.into()));
            default("max", real(f32::MAX.into()));
        }
        ("HammingWindow", ..29) => {
            default("alpha", json!(25.0 / 46.0));
            default("beta", json!(21.0 / 46.0));
        }
        ("RoiAlign", ..16) => default("coordinate_transformation_mode", json!("output_half_pixel")),
        ("Gemm" | "GroupedMatMul", _) => {
            // Any number but 0 transposes.
            for (_, flag) in attributes.iter_mut().filter(|(name, flag)| name.starts_with("trans") && flag.is_i64()) {
                *flag = json!(*flag != 0);
            }
        }
        ("BatchNormalization" | "Dropout", ..7) if attributes.remove("is_test").is_none_or(|it| it == 0) => {
            bail!(Unsupported, "{type_name} trains by default in opset {opset}; convert the model to a later one")
        }
        _ => {}
    }
    if opset < 7 {
        attributes.remove("consumed_inputs");
        if !attributes.contains_key("axis") {
            attributes.remove("broadcast");
        }
    }
    Ok(())
}

/// The operator for a node of this type. It is `None` if Stoker has none, and none is registered.
pub(super) fn operator(node: &NodeProto, mut attributes: Attributes, opset: i64) -> Result<Option<Op>> {
    let (type_name, is_standard) = (&*node.op_type, is_standard(&node.domain));
    if is_standard {
        modernize(type_name, &mut attributes, opset)?;
    }
    // At first `Resize` was only a new name.
    let type_name = if is_standard && type_name == "Resize" && opset < 11 { "Upsample" } else { type_name };
    let may_be_built_in = is_standard
        || matches!((&*node.domain, type_name), ("ai.onnx.preview.training", _))
        || matches!((&*node.domain, type_name), ("com.microsoft", "Gelu" | "DynamicQuantizeMatMul"));
    let exists = Op::exists(type_name, may_be_built_in);
    exists.then(|| Op::new(type_name, Some(&Json::Object(attributes).to_string()))).transpose()
}

/// A built-in operator, even if the host has registered another under its name.
pub(super) fn built_in(type_name: &str, attributes: Json) -> Result<Op> {
    Op::builtin_named(type_name, &attributes.to_string())
}
