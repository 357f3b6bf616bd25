//! Borrowed arrays in host memory, laid out as C's `stoker_array`.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::{ptr, slice};

use crate::abi::stoker_array;
use crate::dtype::Dtype;
use crate::error::{Result, bail};

/// The most dimensions that an array can have.
pub(crate) const MAX_RANK: usize = crate::abi::STOKER_MAX_RANK;

/// A dense row-major array, or plain bytes. It is not validated when it is made: each function that takes one checks
/// it.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Array<'a>(stoker_array, PhantomData<&'a [u8]>);

impl<'a> Array<'a> {
    /// Plain bytes.
    pub fn bytes(data: &'a [u8]) -> Self {
        Self::new(data, Dtype::Bytes, &[])
    }

    /// Elements of `dtype`, given as their bytes.
    #[doc(hidden)]
    pub fn new(data: &'a [u8], dtype: Dtype, shape: &'a [i64]) -> Self {
        let mut array = Self::without_data(data.len(), dtype, shape);
        array.0.data = data.as_ptr().cast_mut().cast();
        array
    }

    /// Describes data that is already in place, as in a reserved slot.
    pub(crate) fn without_data(size: usize, dtype: Dtype, shape: &'a [i64]) -> Self {
        let rank = shape.len().try_into().unwrap_or(u32::MAX);
        Self(
            stoker_array { data: ptr::null_mut(), size, shape: shape.as_ptr(), rank, dtype: dtype as u32 },
            PhantomData,
        )
    }

    /// Views C's arrays.
    ///
    /// # Safety
    /// For `'a`, each `data` is NULL or has `size` readable bytes, and each `shape` is NULL or has `rank` items,
    /// unless that size or rank is one that the function which takes the array refuses.
    #[inline]
    pub(crate) unsafe fn from_raw(arrays: &'a [stoker_array]) -> &'a [Self] {
        // SAFETY: `Array` is `repr(transparent)` over `stoker_array`, so the two slices have the same layout.
        unsafe { slice::from_raw_parts(arrays.as_ptr().cast(), arrays.len()) }
    }

    /// Views one of C's arrays.
    ///
    /// # Safety
    /// As for `from_raw`.
    #[inline]
    pub(crate) unsafe fn of_raw(array: stoker_array) -> Self {
        Self(array, PhantomData)
    }

    /// The array as C sees it.
    #[inline]
    pub(crate) fn raw(&self) -> &stoker_array {
        &self.0
    }

    /// Checks that the dtype exists, and that it and the shape agree with the size.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        if self.0.rank | self.0.dtype == 0 { Ok(()) } else { self.check_typed() }
    }

    fn check_typed(&self) -> Result<()> {
        let rank = self.0.rank as usize;
        if rank > MAX_RANK {
            bail!(Limit, "its rank is {rank}, but the most is {MAX_RANK}");
        }
        if self.shape().len() != rank {
            bail!(Argument, "its rank is {rank}, but its shape is NULL or misaligned");
        }
        self.dtype()?.check_shape(self.shape(), self.0.size)
    }

    /// The elements' bytes. Empty if the array came without data.
    #[inline]
    pub fn data(&self) -> &'a [u8] {
        if self.0.data.is_null() || self.0.size > isize::MAX as usize {
            return &[];
        }
        // SAFETY: every constructor requires a `data` that is not NULL to have `size` readable bytes for `'a`.
        unsafe { slice::from_raw_parts(self.0.data.cast(), self.0.size) }
    }

    /// The extents.
    #[inline]
    pub(crate) fn shape(&self) -> &'a [i64] {
        if self.0.shape.is_null() || !self.0.shape.is_aligned() || self.0.rank as usize > MAX_RANK {
            return &[];
        }
        // SAFETY: every constructor requires a `shape` that is not NULL to have `rank` items for `'a`, and it is
        // aligned.
        unsafe { slice::from_raw_parts(self.0.shape, self.0.rank as usize) }
    }

    /// The elements' type.
    pub(crate) fn dtype(&self) -> Result<Dtype> {
        Dtype::from_number(self.0.dtype)
    }
}
