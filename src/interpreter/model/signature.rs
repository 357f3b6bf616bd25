//! What a model declares about its inputs and outputs.

use std::fmt;

use serde_json::json;

use super::proto::ValueInfoProto;
use super::tensors;
use crate::dtype::Dtype;
use crate::interpreter::ops::Description;

/// The name and type of an input, an output or a weight.
#[derive(Clone, Debug)]
pub struct ValueInfo {
    /// Its name in the file.
    pub name: String,
    /// `None` if the model does not say.
    pub dtype: Option<Dtype>,
    /// `None` if the model does not give even the rank.
    pub shape: Option<Vec<Extent>>,
    /// Whether it is a list of such tensors.
    pub is_sequence: bool,
    /// Whether it may be absent.
    pub is_optional: bool,
    /// Whether it is a weight that looks trainable.
    pub is_parameter: bool,
}

/// One axis of a declared shape.
#[derive(Clone, Debug)]
pub enum Extent {
    /// It is always this long.
    Fixed(i64),
    /// It may have any length. The name, such as `batch`, may be empty.
    Symbolic(String),
}

impl ValueInfo {
    /// Fails with the kind of tensor, if Stoker lacks that.
    pub(super) fn from_proto(proto: &ValueInfoProto) -> Result<Self, String> {
        let (mut declared, mut is_sequence, mut is_optional) = (&proto.value_type, false, false);
        while let Some(container) = declared.optional.as_ref().or(declared.sequence.as_ref()) {
            is_optional |= declared.optional.is_some();
            is_sequence |= declared.sequence.is_some();
            declared = &container.element;
        }
        let tensor = declared.tensor.as_ref();
        let dtype = tensor.filter(|it| it.data_type != 0).map(|it| tensors::dtype(it.data_type.into())).transpose()?;
        let shape = tensor.and_then(|it| it.shape.as_ref()).map(|shape| {
            let extents = shape.dim.iter().map(|dim| dim.value.filter(|&extent| extent >= 0).ok_or(&dim.name));
            extents.map(|extent| extent.map_or_else(|name| Extent::Symbolic(name.clone()), Extent::Fixed)).collect()
        });
        Ok(Self { name: proto.name.clone(), dtype, shape, is_sequence, is_optional, is_parameter: false })
    }

    pub(super) fn of_weight(name: String, description: &Description, is_parameter: bool) -> Self {
        let shape = Some(description.shape.iter().copied().map(Extent::Fixed).collect());
        Self { name, dtype: Some(description.dtype), shape, is_sequence: false, is_optional: false, is_parameter }
    }

    pub(super) fn allows_shape(&self, shape: &[i64]) -> bool {
        let fits = |(declared, given): (&Extent, &i64)| !matches!(declared, Extent::Fixed(fixed) if fixed != given);
        self.shape.as_ref().is_none_or(|declared| declared.len() == shape.len() && declared.iter().zip(shape).all(fits))
    }

    /// As JSON. An extent is a number, a name, or null.
    pub fn describe(&self) -> serde_json::Value {
        let extent = |extent: &Extent| match extent {
            Extent::Fixed(extent) => json!(extent),
            Extent::Symbolic(name) => json!(Some(name).filter(|name| !name.is_empty())),
        };
        json!({
            "name": self.name,
            "dtype": self.dtype.map(Dtype::name),
            "shape": self.shape.as_ref().map(|shape| Vec::from_iter(shape.iter().map(extent))),
            "sequence": self.is_sequence,
            "optional": self.is_optional,
        })
    }
}

/// The type alone, such as `float32[batch, 3]`.
impl fmt::Display for ValueInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let optional = if self.is_optional { "optional " } else { "" };
        let sequence = if self.is_sequence { "sequence of " } else { "" };
        write!(f, "{optional}{sequence}{}", self.dtype.map_or("tensor", Dtype::name))?;
        let extent = |extent: &Extent| match extent {
            Extent::Fixed(extent) => extent.to_string(),
            Extent::Symbolic(name) => if name.is_empty() { "?" } else { name }.to_owned(),
        };
        self.shape.iter().try_for_each(|shape| write!(f, "[{}]", Vec::from_iter(shape.iter().map(extent)).join(", ")))
    }
}
