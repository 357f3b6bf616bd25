//! What a built-in operator's decomposition is given.

use std::ops::Deref;

use super::attributes::Attributes;
use super::graph::{Graph, Var};
use super::number::Number;
use super::signature::Signature;
use super::type_constraint::TypeConstraint;
use crate::dtype::Dtype;
use crate::error::{Result, bail, error};

/// One application of a built-in operator: its attributes, and its inputs after the shared checks and promotion.
pub(super) struct OpContext<'g, 'a> {
    pub graph: &'g Graph,
    pub signature: Signature,
    pub attributes: &'a Attributes,
    pub inputs: Vec<Option<Var<'g>>>,
    /// The results of the operator's search, if it has one.
    pub found: Vec<Var<'g>>,
    /// The indices of the inputs that are scalars, in the sense of `promotion`.
    pub scalars: &'a [usize],
    pub output_count: usize,
}

impl Deref for OpContext<'_, '_> {
    type Target = Attributes;
    fn deref(&self) -> &Attributes {
        self.attributes
    }
}

impl<'g> OpContext<'g, '_> {
    pub fn input(&self, index: usize) -> Var<'g> {
        self.inputs[index].expect("required inputs were checked")
    }

    /// The first input.
    pub fn x(&self) -> Var<'g> {
        self.input(0)
    }

    pub fn present_inputs(&self) -> impl Iterator<Item = Var<'g>> {
        self.inputs.iter().flatten().copied()
    }

    /// A required input that keeps its own type, which must be among `types`.
    pub fn input_of_type(&self, index: usize, types: TypeConstraint) -> Result<Var<'g>> {
        types.check(self.signature.input_name(index), self.input(index).dtype()).map(|()| self.input(index))
    }

    /// A required input of integers, cast to `int64`.
    pub fn indices(&self, index: usize) -> Result<Var<'g>> {
        let indices = self.input_of_type(index, TypeConstraint::Integers)?;
        // A huge unsigned index must not wrap to one that counts from the end.
        Ok(if indices.dtype() == Dtype::Uint64 { indices.min(i64::MAX) } else { indices }.cast(Dtype::Int64))
    }

    /// An input that must have at least `rank` axes.
    pub fn input_with_min_rank(&self, index: usize, rank: usize) -> Result<Var<'g>> {
        let (name, input) = (self.signature.input_name(index), self.input(index));
        if input.rank() < rank {
            bail!(Argument, "{name} is {}, but needs a rank of at least {rank}", input.description());
        }
        Ok(input)
    }

    /// An optional input, which must have this shape.
    pub fn input_with_shape(&self, index: usize, shape: &[i64]) -> Result<Option<Var<'g>>> {
        match self.inputs[index] {
            Some(input) if input.shape()[..] != *shape => {
                let name = self.signature.input_name(index);
                bail!(Argument, "{name} is {}, but must have shape {shape:?}", input.description())
            }
            input => Ok(input),
        }
    }

    /// Broadcasts `value`, which is or comes from input `index`, to this shape.
    pub fn expanded(&self, index: usize, value: Var<'g>, shape: &[i64]) -> Result<Var<'g>> {
        if !value.broadcasts_to(shape) {
            let name = self.signature.input_name(index);
            bail!(Argument, "{name} is {}, which does not broadcast to {shape:?}", self.input(index).description());
        }
        Ok(value.expand(shape))
    }

    /// An optional input that must have one element, reshaped to rank 0.
    pub fn scalar_input(&self, index: usize) -> Result<Option<Var<'g>>> {
        match self.inputs[index] {
            Some(input) if input.count() != 1 => {
                let name = self.signature.input_name(index);
                bail!(Argument, "{name} is {}, but must be a single element", input.description())
            }
            input => Ok(input.map(|input| input.reshape(&[]))),
        }
    }

    /// As `scalar_input`, or else the attribute that took its role in older opsets.
    ///
    /// If the first input holds integers, `whole` converts the attribute to a number that their type must hold.
    pub fn scalar_input_or(
        &self,
        index: usize,
        attribute: &str,
        whole: impl FnOnce(Number) -> Number,
    ) -> Result<Option<Var<'g>>> {
        let (dtype, mut old) = (self.x().dtype(), self.exact(attribute));
        if let (Some(given), Some(range)) = (old, dtype.integers()) {
            let number = whole(given);
            if number.real().fract() != 0.0 || !range.contains(&number.integer()) {
                bail!(Argument, "{attribute} is {}, which {dtype} cannot hold; apply Cast first", given.real());
            }
            old = Some(number);
        }
        self.either(index, self.scalar_input(index)?, old.map(|number| self.x().scalar(number)))
    }

    /// What input `index` gave, or else its attribute. Giving both is an error.
    pub fn either<T>(&self, index: usize, input: Option<T>, attribute: Option<T>) -> Result<Option<T>> {
        if input.is_some() && attribute.is_some() {
            let name = self.signature.input_name(index);
            bail!(Argument, "{name} was given both as an input and as an attribute; leave one out");
        }
        Ok(input.or(attribute))
    }

    /// The elements of an optional input.
    pub fn numbers(&self, index: usize, types: TypeConstraint) -> Result<Option<Vec<Number>>> {
        let (Some(input), name) = (self.inputs[index], self.signature.input_name(index)) else { return Ok(None) };
        let description = self.input_of_type(index, types)?.description();
        let bytes = self.graph.known_elements(input.id).filter(|bytes| bytes.len() == description.bytes());
        let bytes = bytes.ok_or_else(|| error!(Argument, "it reads the elements of {name}, which were not given"))?;
        let dtype = description.dtype;
        Ok(bytes.chunks(dtype.size()).map(|element| Number::decode(dtype, element)).collect())
    }

    /// The one element of an optional input, or else the attribute of its name.
    pub fn number(&self, index: usize, types: TypeConstraint) -> Result<Option<Number>> {
        self.scalar_input(index)?;
        let input = self.numbers(index, types)?.map(|numbers| numbers[0]);
        self.either(index, input, self.optional_float(self.signature.input_name(index)).map(Number::Real))
    }

    pub fn integer(&self, index: usize) -> Result<Option<i64>> {
        Ok(self.number(index, TypeConstraint::Integers)?.map(saturated))
    }

    /// The elements of an optional input, or else the attribute of its name, which it was in older opsets.
    pub fn int_list(&self, index: usize) -> Result<Option<Vec<i64>>> {
        let name = self.signature.input_name(index);
        if let Some(input) = self.inputs[index].filter(|input| input.rank() > 1) {
            bail!(Argument, "{name} is {}, but must be a list", input.description());
        }
        let input =
            self.numbers(index, TypeConstraint::Integers)?.map(|numbers| numbers.into_iter().map(saturated).collect());
        self.either(index, input, self.ints(name).map(<[i64]>::to_vec))
    }

    pub fn required_int_list(&self, index: usize) -> Result<Vec<i64>> {
        let name = self.signature.input_name(index);
        self.int_list(index)?.ok_or_else(|| error!(Argument, "input {index} ({name}) is missing"))
    }

    /// The attribute `axis`, resolved against the rank of the first input.
    pub fn axis(&self) -> Result<usize> {
        axis(self.int("axis"), self.x().rank())
    }
}

fn saturated(number: Number) -> i64 {
    number.integer().try_into().unwrap_or(i64::MAX)
}

/// Checks an axis against a rank. A negative one counts from the end.
pub(super) fn axis(axis: i64, rank: usize) -> Result<usize> {
    let counted = if axis < 0 { axis + rank as i64 } else { axis };
    let counted = usize::try_from(counted).ok().filter(|&counted| counted < rank);
    counted.ok_or_else(|| error!(Argument, "axis {axis} is out of range for rank {rank}"))
}

/// Resolves a list of axes, which must be distinct, and keeps their order.
pub(super) fn axes(given: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut seen = vec![false; rank];
    let check = |&one: &i64| match axis(one, rank)? {
        axis if std::mem::replace(&mut seen[axis], true) => bail!(Argument, "{given:?} names axis {axis} twice"),
        axis => Ok(axis),
    };
    given.iter().map(check).collect()
}
