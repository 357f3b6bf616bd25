//! Fallible allocation, for sizes that a caller or a peer chooses. A failure is an error, where `Vec` would abort.

use std::{fmt, io};

use crate::error::{Error, Status};

/// The allocator refused this many bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AllocationFailed(usize);

impl fmt::Display for AllocationFailed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot allocate {} bytes", self.0)
    }
}

impl From<AllocationFailed> for Error {
    #[cold]
    fn from(failure: AllocationFailed) -> Self {
        Self::new(Status::Memory, failure)
    }
}

impl From<AllocationFailed> for io::Error {
    fn from(failure: AllocationFailed) -> Self {
        Self::new(io::ErrorKind::OutOfMemory, failure.to_string())
    }
}

/// An empty vector that can take `count` items without growing.
pub fn with_capacity<T>(count: usize) -> Result<Vec<T>, AllocationFailed> {
    let mut items = Vec::new();
    items.try_reserve_exact(count).map_err(|_| AllocationFailed(count.saturating_mul(size_of::<T>())))?;
    Ok(items)
}

/// As `concat`.
pub fn joined(parts: &[&[u8]]) -> Result<Vec<u8>, AllocationFailed> {
    let mut whole = with_capacity(parts.iter().map(|part| part.len()).sum())?;
    parts.iter().for_each(|part| whole.extend_from_slice(part));
    Ok(whole)
}

/// As `to_vec`.
pub fn copy_of(bytes: &[u8]) -> Result<Vec<u8>, AllocationFailed> {
    joined(&[bytes])
}

/// As `concat`, for text.
pub fn joined_text(parts: &[&str]) -> Result<String, AllocationFailed> {
    let (mut whole, size) = (String::new(), parts.iter().map(|part| part.len()).sum());
    whole.try_reserve_exact(size).map_err(|_| AllocationFailed(size))?;
    whole.extend(parts.iter().copied());
    Ok(whole)
}

/// As `collect`.
pub fn collected<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>, AllocationFailed> {
    let mut all = with_capacity(items.len())?;
    all.extend(items);
    Ok(all)
}
