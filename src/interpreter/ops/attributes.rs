//! An operator's attributes: parsed from JSON, checked against its definition, and written back in a canonical form.

use serde_json::{Map, Value as Json, json};

use super::number::Number;
use super::type_constraint::TypeConstraint;
use crate::dtype::Dtype;
use crate::error::{Result, bail, error};
use crate::flags::{nearest, one_of};

/// An attribute's type, with its default. An attribute that has no default may be absent.
#[derive(Clone, Copy)]
pub(super) enum AttributeType {
    Int(Option<i64>),
    /// 0 or 1.
    Flag(bool),
    /// A `float32`, as in ONNX.
    Float(Option<f64>),
    /// A number that is used as an element of an input, such as `Clip`'s `min`. It is not rounded to `float32`.
    Exact,
    Ints,
    /// Any string.
    Text,
    /// A list of `float32`.
    Floats,
    /// One of these strings. The first is the default.
    Choice(&'static [&'static str]),
    /// A list of these strings, in any case.
    Choices(&'static [&'static str]),
    Type(Option<Dtype>),
    /// A tensor of one element.
    Scalar,
    Required(&'static AttributeType),
}

pub(super) type Attribute = (&'static str, AttributeType);

#[derive(Clone)]
enum AttributeValue {
    Absent,
    Int(i64),
    Float(f64),
    Exact(Number),
    Ints(Vec<i64>),
    Text(String),
    Choice(&'static str),
    /// Of `Float`s or of `Choice`s.
    List(Vec<AttributeValue>),
    Type(Dtype),
    Scalar(Dtype, Number),
}

/// A value for each attribute that an operator takes.
#[derive(Clone)]
pub(super) struct Attributes(Vec<(&'static str, AttributeValue)>);

/// Reads a JSON object. No text, or `null`, is an empty one.
pub(super) fn object(text: &str) -> Result<Map<String, Json>> {
    if ["", "null"].contains(&text.trim()) {
        return Ok(Map::new());
    }
    serde_json::from_str(text).map_err(|why| error!(Argument, "the attributes are not a JSON object: {why}"))
}

impl Attributes {
    pub fn parse(known: &[Attribute], mut given: Map<String, Json>) -> Result<Self> {
        let names = || known.iter().map(|&(name, _)| name);
        match given.keys().find(|key| names().all(|name| name != *key)) {
            Some(key) if known.is_empty() => bail!(Argument, "it takes no attributes, but was given {key:?}"),
            Some(key) => bail!(Argument, "it has no attribute {key:?}; did you mean {:?}?", nearest(key, names())),
            None => {}
        }
        let read = |&(name, kind): &Attribute| {
            let value = match (given.remove(name).filter(|json| !json.is_null()), kind) {
                (Some(json), _) => kind.read(&json).map_err(|why| error!(Argument, "attribute {name:?}: {why}"))?,
                (None, AttributeType::Required(_)) => bail!(Argument, "it needs the attribute {name:?}"),
                (None, _) => kind.default(),
            };
            Ok((name, value))
        };
        known.iter().map(read).collect::<Result<_>>().map(Self)
    }

    /// Each attribute with its default, or null.
    pub fn defaults(known: &[Attribute]) -> Json {
        known.iter().map(|&(name, kind)| (name, kind.default().to_json())).collect()
    }

    pub fn to_json(&self) -> Json {
        let present = self.0.iter().filter(|(_, value)| !matches!(value, AttributeValue::Absent));
        present.map(|(name, value)| (*name, value.to_json())).collect()
    }

    fn get(&self, name: &str) -> &AttributeValue {
        self.0.iter().find(|(known, _)| *known == name).map_or(&AttributeValue::Absent, |(_, value)| value)
    }

    pub fn optional_int(&self, name: &str) -> Option<i64> {
        if let AttributeValue::Int(int) = *self.get(name) { Some(int) } else { None }
    }

    pub fn int(&self, name: &str) -> i64 {
        self.optional_int(name).expect("the attribute is required or has a default")
    }

    pub fn flag(&self, name: &str) -> bool {
        self.int(name) != 0
    }

    pub fn optional_float(&self, name: &str) -> Option<f64> {
        if let AttributeValue::Float(float) = *self.get(name) { Some(float) } else { None }
    }

    pub fn float(&self, name: &str) -> f64 {
        self.optional_float(name).expect("the attribute has a default")
    }

    pub fn exact(&self, name: &str) -> Option<Number> {
        if let AttributeValue::Exact(number) = *self.get(name) { Some(number) } else { None }
    }

    pub fn ints(&self, name: &str) -> Option<&[i64]> {
        if let AttributeValue::Ints(ints) = self.get(name) { Some(ints) } else { None }
    }

    pub fn text(&self, name: &str) -> &str {
        if let AttributeValue::Text(text) = self.get(name) { text } else { "" }
    }

    pub fn choice(&self, name: &str) -> &'static str {
        if let AttributeValue::Choice(word) = self.get(name) { word } else { "" }
    }

    pub fn floats(&self, name: &str) -> Option<Vec<f64>> {
        let AttributeValue::List(items) = self.get(name) else { return None };
        items.iter().map(|item| if let AttributeValue::Float(float) = *item { Some(float) } else { None }).collect()
    }

    pub fn choices(&self, name: &str) -> Option<Vec<&'static str>> {
        let AttributeValue::List(items) = self.get(name) else { return None };
        items.iter().map(|item| if let AttributeValue::Choice(word) = *item { Some(word) } else { None }).collect()
    }

    pub fn dtype(&self, name: &str) -> Option<Dtype> {
        if let AttributeValue::Type(dtype) = *self.get(name) { Some(dtype) } else { None }
    }

    pub fn scalar(&self, name: &str) -> Option<(Dtype, Number)> {
        if let AttributeValue::Scalar(dtype, number) = *self.get(name) { Some((dtype, number)) } else { None }
    }
}

impl AttributeType {
    fn default(self) -> AttributeValue {
        match self {
            Self::Int(Some(int)) => AttributeValue::Int(int),
            Self::Flag(flag) => AttributeValue::Int(flag.into()),
            Self::Float(Some(float)) => AttributeValue::Float(float),
            Self::Choice(words) => AttributeValue::Choice(words[0]),
            Self::Type(Some(dtype)) => AttributeValue::Type(dtype),
            Self::Scalar => AttributeValue::Scalar(Dtype::Float32, Number::Real(0.0)),
            _ => AttributeValue::Absent,
        }
    }

    fn read(self, json: &Json) -> Result<AttributeValue, String> {
        let expected = |what: &str| format!("{json} is not {what}");
        Ok(match self {
            // ONNX writes 0 for a type that is left to its default.
            Self::Type(_) if json == 0 => self.default(),
            Self::Required(Self::Type(_)) | Self::Type(_) => AttributeValue::Type(dtype(json)?),
            Self::Required(kind) => kind.read(json)?,
            Self::Int(_) => AttributeValue::Int(json.as_i64().ok_or_else(|| expected("a 64-bit integer"))?),
            Self::Flag(_) => match number(json) {
                Some(Number::Integer(flag @ 0..=1)) => AttributeValue::Int(flag as i64),
                _ => return Err(expected("0, 1, true or false")),
            },
            Self::Float(_) => {
                let real = number(json).filter(|_| !json.is_boolean()).ok_or_else(|| expected("a number"))?.real();
                if real.is_finite() && (real as f32).is_infinite() {
                    return Err(expected("within the range of float32"));
                }
                // Round-trip through the shortest decimal, so that 0.1 and the float32 nearest to it both mean 0.1.
                AttributeValue::Float((real as f32).to_string().parse().unwrap_or(real))
            }
            Self::Exact => {
                let given = number(json).filter(|_| !json.is_boolean()).ok_or_else(|| expected("a number"))?;
                // 1 and 1.0 must have the same canonical form.
                let real = Number::Real(given.real());
                AttributeValue::Exact(if real.integer() == given.integer() { real } else { given })
            }
            Self::Ints => {
                let ints = json.as_array().and_then(|items| items.iter().map(Json::as_i64).collect());
                AttributeValue::Ints(ints.ok_or_else(|| expected("a list of integers"))?)
            }
            Self::Text => AttributeValue::Text(json.as_str().ok_or_else(|| expected("a string"))?.to_owned()),
            Self::Floats | Self::Choices(_) => {
                let item = if let Self::Choices(words) = self { Self::Choice(words) } else { Self::Float(None) };
                let items = json.as_array().ok_or_else(|| expected("a list"))?;
                AttributeValue::List(items.iter().map(|json| item.read(json)).collect::<Result<_, _>>()?)
            }
            Self::Choice(words) => {
                let words: Vec<_> = words.iter().map(|&word| (word, word)).collect();
                AttributeValue::Choice(one_of(json.as_str().ok_or_else(|| expected("a string"))?, &words)?)
            }
            Self::Scalar => {
                let form = || expected(r#"a number, or an object such as {"dtype": "int32", "value": 7}"#);
                let (dtype, value) = match json {
                    Json::Object(fields) if fields.len() == 2 && fields.contains_key("dtype") => {
                        (dtype(&json["dtype"])?, &json["value"])
                    }
                    Json::Bool(_) => (Dtype::Bool, json),
                    _ => (Dtype::Float32, json),
                };
                let value = value.as_array().filter(|list| list.len() == 1).map_or(value, |list| &list[0]);
                let value = number(value).ok_or_else(form)?;
                let stored = Number::decode(dtype, &value.encode(dtype)).unwrap_or(Number::Real(value.real()));
                let fits = match stored {
                    Number::Integer(integer) => integer == value.integer() && stored.real() == value.real(),
                    Number::Real(real) => real.is_finite() == value.real().is_finite(),
                };
                if !fits {
                    return Err(format!("{dtype} cannot hold {}", value.real()));
                }
                AttributeValue::Scalar(dtype, stored)
            }
        })
    }
}

fn number(json: &Json) -> Option<Number> {
    match json {
        Json::Bool(flag) => Some(Number::Integer((*flag).into())),
        Json::Number(number) => number.as_i128().map(Number::Integer).or(number.as_f64().map(Number::Real)),
        Json::String(word) => word.parse().ok().filter(|real: &f64| !real.is_finite()).map(Number::Real),
        _ => None,
    }
}

fn dtype(json: &Json) -> Result<Dtype, String> {
    let dtype = match (json.as_str(), json.as_u64().and_then(|number| number.try_into().ok())) {
        // ONNX's own names for these two.
        (Some(name), _) if name.eq_ignore_ascii_case("float") => Ok(Dtype::Float32),
        (Some(name), _) if name.eq_ignore_ascii_case("double") => Ok(Dtype::Float64),
        (Some(name), _) => Dtype::parse(name),
        (_, Some(number)) => Dtype::from_number(number),
        _ => return Err(format!("{json} is not the name or number of a dtype")),
    };
    match dtype.map_err(|error| error.to_string())? {
        dtype if TypeConstraint::All.contains(dtype) => Ok(dtype),
        dtype => Err(format!("operators do not compute in {dtype}")),
    }
}

impl AttributeValue {
    fn to_json(&self) -> Json {
        let real = |real: f64| if real.is_finite() { json!(real) } else { json!(real.to_string().to_lowercase()) };
        match *self {
            Self::Absent => Json::Null,
            Self::Int(int) => json!(int),
            Self::Float(float) | Self::Exact(Number::Real(float)) => real(float),
            Self::Exact(Number::Integer(integer)) => json!(integer),
            Self::Ints(ref ints) => json!(ints),
            Self::Text(ref text) => json!(text),
            Self::Choice(word) => json!(word),
            Self::List(ref items) => items.iter().map(Self::to_json).collect(),
            Self::Type(dtype) => json!(dtype.name()),
            Self::Scalar(dtype, Number::Integer(integer)) => json!({"dtype": dtype.name(), "value": integer}),
            Self::Scalar(dtype, Number::Real(value)) => json!({"dtype": dtype.name(), "value": real(value)}),
        }
    }
}
