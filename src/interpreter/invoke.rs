//! Applying a built-in operator by its name, to tensors and literals. The typed functions of C++ and Python call this.

use std::cell::RefCell;
use std::rc::Rc;

use hashbrown::HashTable;
use serde_json::{Value as Json, json};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use super::eager::{Channel, Tensor};
use super::operand::{Operand, working_dtype};
use super::ops::{AttributeKind, Number, Op, Parameter, Schema};
use crate::device::Wait;
use crate::dtype::Dtype;
use crate::error::{Result, bail, error};

/// A thread's cache is emptied when it has this many operators.
const MAX_CACHED_OPS: usize = 1024;
/// An operator with longer attributes is not cached.
const MAX_KEY_BYTES: usize = 4096;
const COMPARISONS: &[&str] = &["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"];

/// An attribute's name and value.
pub type Attribute<'a> = (&'a str, Operand<'a>);
/// An operator's outputs.
pub type Outputs = SmallVec<[Tensor; 2]>;
type Key = SmallVec<[u8; 256]>;

struct CachedOp {
    key: Box<[u8]>,
    op: Op,
    /// Each input, and whether a list of integers may be given as the attribute of the same name instead.
    inputs: Vec<(Parameter, bool)>,
}

thread_local! {
    /// With a cache for each thread, a look-up needs no lock, and a fork cannot leave it half changed.
    static CACHE: RefCell<HashTable<Rc<CachedOp>>> = const { RefCell::new(HashTable::new()) };
}

#[inline]
fn push_field(key: &mut Key, tag: u8, bytes: &[u8]) {
    key.extend_from_slice(&((bytes.len() as u64) << 8 | u64::from(tag)).to_ne_bytes());
    key.extend_from_slice(bytes);
}

fn push_attribute(key: &mut Key, (name, value): &Attribute<'_>) {
    match *value {
        Operand::None => return,
        Operand::Tensor(_) => push_field(key, b't', &[]),
        Operand::Number(Number::Integer(integer), dtype) => push_field(key, dtype as u8, &integer.to_ne_bytes()),
        Operand::Number(Number::Real(real), dtype) => push_field(key, dtype as u8, &real.to_ne_bytes()),
        Operand::List(dtype, bytes) => push_field(key, 0x80 | dtype as u8, bytes),
        Operand::Text(text) => push_field(key, b's', text.as_bytes()),
        Operand::Texts(texts) => {
            push_field(key, b'[', &[]);
            texts.iter().for_each(|text| push_field(key, b's', text.as_bytes()));
        }
    }
    push_field(key, b'=', name.as_bytes());
}

#[cold]
fn create(type_name: &str, attributes: &[Attribute<'_>], key: &[u8]) -> Result<CachedOp> {
    let schema = Schema::find(type_name).ok_or_else(|| error!(NotFound, "no built-in operator is {type_name:?}"))?;
    let has = |name: &str, kind| schema.attributes().any(|known| known.name == name && known.kind == kind);
    let mut given = serde_json::Map::new();
    for &(name, value) in attributes.iter().filter(|(_, value)| !matches!(value, Operand::None)) {
        let mut json = value.to_json().map_err(|error| error.on(format_args!("{type_name}: attribute {name:?}")))?;
        if let Operand::Number(_, dtype) = value
            && has(name, AttributeKind::Scalar)
        {
            json = json!({ "dtype": dtype.name(), "value": json });
        }
        if given.insert(name.to_owned(), json).is_some() {
            bail!(Argument, "{type_name}: {name:?} was given twice");
        }
    }
    let inputs = schema.inputs().map(|input| (input, input.is_optional && has(input.name, AttributeKind::Ints)));
    let op = Op::builtin(schema, &Json::Object(given).to_string())?;
    Ok(CachedOp { key: key.into(), op, inputs: inputs.collect() })
}

#[inline]
fn find(type_name: &str, attributes: &[Attribute<'_>]) -> Result<Rc<CachedOp>> {
    let mut key = Key::new();
    push_field(&mut key, b':', type_name.as_bytes());
    attributes.iter().for_each(|attribute| push_attribute(&mut key, attribute));
    let hash = xxh3_64(&key);
    // The cache is gone while its thread ends.
    if let Ok(Some(known)) = CACHE.try_with(|cache| cache.borrow().find(hash, |known| *known.key == *key).cloned()) {
        return Ok(known);
    }
    let created = Rc::new(create(type_name, attributes, &key)?);
    if key.len() <= MAX_KEY_BYTES {
        _ = CACHE.try_with(|cache| {
            let cache = &mut *cache.borrow_mut();
            if cache.len() == MAX_CACHED_OPS {
                cache.clear();
            }
            cache.insert_unique(hash, created.clone(), |known| xxh3_64(&known.key));
        });
    }
    Ok(created)
}

impl CachedOp {
    fn is_promoted(&self, index: usize) -> bool {
        self.inputs.get(index).or(self.inputs.last()).is_some_and(|(input, _)| input.is_promoted)
    }

    /// The dtype that literals take: the common one of the promoted tensors, or else the first tensor's.
    fn dtype_for_literals(&self, inputs: &[Operand<'_>]) -> Option<Dtype> {
        let tensors = || inputs.iter().enumerate().filter_map(|(index, input)| Some((index, input.tensor()?)));
        let promoted = tensors().filter(|&(index, _)| self.is_promoted(index)).map(|(_, each)| working_dtype(each));
        let common = promoted.reduce(|common, dtype| common.promote(dtype).unwrap_or(common));
        common.or_else(|| tensors().next().map(|(_, first)| working_dtype(first)))
    }

    /// The tensor for each input that is a literal.
    fn put_literals(
        &self,
        channel: &Channel,
        inputs: &[Operand<'_>],
        wait: &Wait<'_>,
    ) -> Result<SmallVec<[Option<Tensor>; 3]>> {
        let (like, type_name) = (self.dtype_for_literals(inputs), self.op.type_name());
        let put = |(index, input): (usize, &Operand<'_>)| {
            let tensor = input.put(channel, like.filter(|_| self.is_promoted(index) || input.is_real()), wait);
            match (tensor, input) {
                // An integer that the dtype cannot hold is above every element, or below every one.
                (Err(_), &Operand::Number(Number::Integer(integer), _)) if COMPARISONS.contains(&type_name) => {
                    let bound = Number::Real(f64::INFINITY.copysign(integer as f64));
                    Operand::Number(bound, Dtype::Float32).put(channel, None, wait)
                }
                (tensor, _) => tensor.map_err(|error| error.on(format_args!("operator {type_name}: input {index}"))),
            }
        };
        inputs.iter().enumerate().map(put).collect()
    }

    #[inline]
    fn apply(&self, channel: &Channel, inputs: &[Operand<'_>], count: usize, wait: &Wait<'_>) -> Result<Outputs> {
        let given = inputs.iter().rposition(|input| !matches!(input, Operand::None)).map_or(0, |last| last + 1);
        let (inputs, op) = (&inputs[..given], &self.op);
        let has_literals = inputs.iter().any(|input| !matches!(input, Operand::None | Operand::Tensor(_)));
        let literals = if has_literals { self.put_literals(channel, inputs, wait)? } else { SmallVec::new() };
        let tensor = |index: usize| inputs[index].tensor().or_else(|| literals.get(index)?.as_ref());
        let fast = match (given, count) {
            (1, 1) => tensor(0).and_then(|a| channel.try_apply_fast(op, [a])),
            (2, 1) => tensor(0).zip(tensor(1)).and_then(|(a, b)| channel.try_apply_fast(op, [a, b])),
            _ => None,
        };
        let mut outputs = Outputs::new();
        match fast {
            Some(output) => outputs.push(output),
            None => outputs.extend(channel.apply_within(op, (0..given).map(tensor), count, wait)?),
        }
        Ok(outputs)
    }
}

/// Applies the built-in operator of this type, and gives its first `count` outputs.
#[inline]
pub fn invoke(
    channel: &Channel,
    type_name: &str,
    attributes: &[Attribute<'_>],
    inputs: &[Operand<'_>],
    count: usize,
    wait: &Wait<'_>,
) -> Result<Outputs> {
    let op = find(type_name, attributes)?;
    let is_attribute = |(input, &(_, may_be)): (&Operand<'_>, &(Parameter, bool))| {
        may_be && matches!(input, Operand::List(dtype, _) if dtype.is_integer())
    };
    if !inputs.iter().zip(&op.inputs).any(is_attribute) {
        return op.apply(channel, inputs, count, wait);
    }
    // As an attribute, a shape or a list of axes needs no tensor.
    let mut attributes = SmallVec::<[_; 6]>::from_slice(attributes);
    let mut inputs = SmallVec::<[_; 5]>::from_slice(inputs);
    for (input, known) in inputs.iter_mut().zip(&op.inputs).filter(|(input, known)| is_attribute((input, known))) {
        attributes.push((known.0.name, std::mem::replace(input, Operand::None)));
    }
    find(type_name, &attributes)?.apply(channel, &inputs, count, wait)
}
