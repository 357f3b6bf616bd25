//! One application of a built-in operator, as its decomposition sees it.

use std::ops::Deref;

use super::attributes::Attributes;
use super::graph::Graph;
use super::number::Number;
use super::op::Kernels;
use super::operator::{Operator, Types};
use super::term::Term;
use crate::dtype::Dtype;
use crate::error::{Result, bail, error};

/// The attributes, and inputs that have passed the shared checks.
pub(super) struct Site<'g, 'a> {
    pub graph: &'g Graph,
    pub operator: &'static Operator,
    pub attributes: &'a Attributes,
    pub inputs: Vec<Option<Term<'g>>>,
    /// Which of them are scalars, in the sense of `promotion`.
    pub scalars: &'a [usize],
    pub output_count: usize,
    pub kernels: Kernels,
}

impl Deref for Site<'_, '_> {
    type Target = Attributes;
    fn deref(&self) -> &Attributes {
        self.attributes
    }
}

impl<'g> Site<'g, '_> {
    pub fn input(&self, place: usize) -> Term<'g> {
        self.inputs[place].expect("required inputs were checked")
    }

    /// The first input.
    pub fn x(&self) -> Term<'g> {
        self.input(0)
    }

    pub fn all(&self) -> impl Iterator<Item = Term<'g>> {
        self.inputs.iter().flatten().copied()
    }

    /// A required input that keeps its own type, which must be among `types`.
    pub fn typed(&self, place: usize, types: Types) -> Result<Term<'g>> {
        types.check(self.operator.input_name(place), self.input(place).dtype()).map(|()| self.input(place))
    }

    pub fn indices(&self, place: usize) -> Result<Term<'g>> {
        let indices = self.typed(place, Types::Integers)?;
        // A huge unsigned index must not wrap to one that counts from the end.
        Ok(if indices.dtype() == Dtype::Uint64 { indices.min(i64::MAX) } else { indices }.cast(Dtype::Int64))
    }

    /// An input that must have at least `rank` axes.
    pub fn ranked(&self, place: usize, rank: usize) -> Result<Term<'g>> {
        let (name, input) = (self.operator.input_name(place), self.input(place));
        if input.rank() < rank {
            bail!(Argument, "{name} is {}, but needs a rank of at least {rank}", input.description());
        }
        Ok(input)
    }

    /// An optional input, which must have this shape.
    pub fn shaped(&self, place: usize, shape: &[i64]) -> Result<Option<Term<'g>>> {
        match self.inputs[place] {
            Some(input) if input.shape()[..] != *shape => {
                let name = self.operator.input_name(place);
                bail!(Argument, "{name} is {}, but must have shape {shape:?}", input.description())
            }
            input => Ok(input),
        }
    }

    /// An optional input of one element, without its axes.
    pub fn single(&self, place: usize) -> Result<Option<Term<'g>>> {
        match self.inputs[place] {
            Some(input) if input.count() != 1 => {
                let name = self.operator.input_name(place);
                bail!(Argument, "{name} is {}, but must be a single element", input.description())
            }
            input => Ok(input.map(|input| input.reshape(&[]))),
        }
    }

    /// The same, or else the attribute that it was in older opsets.
    ///
    /// For an input of integers, `whole` makes the attribute a number that their type must hold.
    pub fn single_or(
        &self,
        place: usize,
        attribute: &str,
        whole: impl FnOnce(Number) -> Number,
    ) -> Result<Option<Term<'g>>> {
        let (dtype, mut old) = (self.x().dtype(), self.exact(attribute));
        if let (Some(given), Some(range)) = (old, dtype.integers()) {
            let number = whole(given);
            if number.real().fract() != 0.0 || !range.contains(&number.integer()) {
                bail!(Argument, "{attribute} is {}, which {dtype} cannot hold; apply Cast first", given.real());
            }
            old = Some(number);
        }
        self.either(place, self.single(place)?, old.map(|number| self.x().scalar(number)))
    }

    fn either<T>(&self, place: usize, input: Option<T>, attribute: Option<T>) -> Result<Option<T>> {
        if input.is_some() && attribute.is_some() {
            let name = self.operator.input_name(place);
            bail!(Argument, "{name} was given both as an input and as an attribute; leave one out");
        }
        Ok(input.or(attribute))
    }

    fn numbers(&self, place: usize, types: Types) -> Result<Option<Vec<Number>>> {
        let (Some(input), name) = (self.inputs[place], self.operator.input_name(place)) else { return Ok(None) };
        let description = self.typed(place, types)?.description();
        let bytes = self.graph.known(input.value).filter(|bytes| bytes.len() == description.bytes());
        let bytes = bytes.ok_or_else(|| error!(Argument, "it reads the elements of {name}, which were not given"))?;
        let dtype = description.dtype;
        Ok(bytes.chunks(dtype.size()).map(|element| Number::decode(dtype, element)).collect())
    }

    /// The one element of an optional input, or else the attribute of its name.
    pub fn number(&self, place: usize, types: Types) -> Result<Option<Number>> {
        self.single(place)?;
        let input = self.numbers(place, types)?.map(|numbers| numbers[0]);
        self.either(place, input, self.optional_float(self.operator.input_name(place)).map(Number::Real))
    }

    pub fn integer(&self, place: usize) -> Result<Option<i64>> {
        Ok(self.number(place, Types::Integers)?.map(saturated))
    }

    /// The elements of an optional input, or else the attribute of its name, which it was in older opsets.
    pub fn list(&self, place: usize) -> Result<Option<Vec<i64>>> {
        let name = self.operator.input_name(place);
        if let Some(input) = self.inputs[place].filter(|input| input.rank() > 1) {
            bail!(Argument, "{name} is {}, but must be a list", input.description());
        }
        let input = self.numbers(place, Types::Integers)?.map(|numbers| numbers.into_iter().map(saturated).collect());
        self.either(place, input, self.ints(name).map(<[i64]>::to_vec))
    }

    pub fn required_list(&self, place: usize) -> Result<Vec<i64>> {
        let name = self.operator.input_name(place);
        self.list(place)?.ok_or_else(|| error!(Argument, "input {place} ({name}) is missing"))
    }

    /// The attribute `axis`, among the first input's.
    pub fn axis(&self) -> Result<usize> {
        axis(self.int("axis"), self.x().rank())
    }

    /// Whether to use the direct kernel, which suits these inputs.
    pub fn direct(&self) -> bool {
        if self.kernels == Kernels::Declined {
            self.graph.note_decomposed(self.operator.name);
        }
        self.kernels == Kernels::Used
    }
}

fn saturated(number: Number) -> i64 {
    number.integer().try_into().unwrap_or(i64::MAX)
}

/// A negative axis counts from the end.
pub(super) fn axis(axis: i64, rank: usize) -> Result<usize> {
    let counted = if axis < 0 { axis + rank as i64 } else { axis };
    let counted = usize::try_from(counted).ok().filter(|&counted| counted < rank);
    counted.ok_or_else(|| error!(Argument, "axis {axis} is out of range for rank {rank}"))
}

/// Distinct axes, in the order given.
pub(super) fn axes(given: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut seen = vec![false; rank];
    let check = |&one: &i64| match axis(one, rank)? {
        axis if std::mem::replace(&mut seen[axis], true) => bail!(Argument, "{given:?} names axis {axis} twice"),
        axis => Ok(axis),
    };
    given.iter().map(check).collect()
}
