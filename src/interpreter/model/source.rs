//! The bytes of a model, in a file or in memory, and the files of its external weights.
//!
//! Files are read and never mapped, since a mapped file that shrinks raises SIGBUS.

use std::mem::MaybeUninit;
use std::path::Path;

use prost::Message;
use prost::bytes::Buf;

use crate::error::{Error, Result, bail, error};
use crate::interpreter::weight_file::{self, io_error};
use crate::sys::file::File;

/// How much is read at a time for decoding. Most of a file is weights, which the decoder skips.
const CHUNK_BYTES: usize = 16 << 10;
/// Protobuf's own limit. Larger models keep their weights in other files.
const MAX_MESSAGE_BYTES: usize = i32::MAX as usize;
/// How deeply bodies and calls of functions may nest. The decoder's own limit is just above it.
pub(super) const MAX_DEPTH: usize = 30;

pub(super) fn too_deep() -> Error {
    error!(Limit, "its graphs or functions are nested more than {MAX_DEPTH} deep, or a function calls itself")
}

pub(super) enum Source<'a> {
    File(File, usize),
    Memory(&'a [u8]),
}

impl Source<'_> {
    pub fn open(path: &Path) -> Result<Self> {
        weight_file::open(path).map(|(file, size, _)| Self::File(file, size as usize))
    }

    /// Opens a file of external weights. It may be a link, as in Hugging Face's cache, but its name stays in `folder`.
    pub fn open_within(folder: &Path, location: &str) -> Result<Self> {
        if !weight_file::stays_in_folder(location) {
            bail!(Argument, "external weights must be in the model's folder, and their location is absolute or has ..");
        }
        Self::open(&folder.join(location))
    }

    pub fn size(&self) -> usize {
        match self {
            Self::File(_, size) => *size,
            Self::Memory(bytes) => bytes.len(),
        }
    }

    /// Fills `target` from a range that lies within [`Self::size`].
    pub fn read_into(&self, offset: usize, target: &mut [MaybeUninit<u8>]) -> Result<()> {
        match self {
            Self::Memory(bytes) => _ = target.write_copy_of_slice(&bytes[offset..][..target.len()]),
            Self::File(file, _) if file.read_into(offset as u64, target).map_err(io_error)? == target.len() => {}
            Self::File(..) => bail!(Io, "it was truncated while it was being read"),
        }
        Ok(())
    }

    fn chunk_at(&self, offset: usize) -> Result<Vec<u8>> {
        let size = CHUNK_BYTES.min(self.size() - offset);
        match self {
            Self::Memory(bytes) => Ok(bytes[offset..][..size].to_vec()),
            Self::File(file, _) => match file.read(offset as u64, size).map_err(io_error)? {
                bytes if bytes.len() == size => Ok(bytes),
                _ => bail!(Io, "it was truncated while it was being read"),
            },
        }
    }

    pub fn decode<M: Message + Default>(&self) -> Result<M> {
        let start = self.chunk_at(0)?;
        weight_file::check_is_not_placeholder(&start)?;
        match &start[..] {
            [] => bail!(Io, "it is empty"),
            [b'P', b'K', 3, 4, ..] => bail!(Io, "it is a zip archive, such as PyTorch saves, and not an ONNX model"),
            [_, _, _, _, 0, 0, 0, 0, b'{', ..] => bail!(Io, "it is a safetensors file, which has weights but no graph"),
            [_, _, _, _, b'O', b'R', b'T', b'M', ..] => {
                bail!(Io, "it is in onnxruntime's own .ort format; use the .onnx file that it was converted from")
            }
            _ if self.size() > MAX_MESSAGE_BYTES => bail!(Io, "it has over 2 GiB, which no ONNX model's own file can"),
            _ => {}
        }
        let mut reader = Reader { source: self, chunk: start, start: 0, position: 0, error: None };
        let decoded = M::decode(&mut reader);
        reader.error.map_or(Ok(()), Err)?;
        decoded.map_err(|cause| match cause.to_string() {
            cause if cause.ends_with("recursion limit reached") => too_deep(),
            cause if cause.ends_with("buffer underflow") => {
                error!(Io, "it is truncated, or is not an ONNX model: it ends too soon, after {} bytes", self.size())
            }
            cause => error!(Io, "it is damaged, or is not an ONNX model: {cause}"),
        })
    }
}

/// Gives the decoder a chunk at a time, and does not read what it skips.
struct Reader<'a> {
    source: &'a Source<'a>,
    chunk: Vec<u8>,
    /// The chunk's offset in the source.
    start: usize,
    position: usize,
    /// A `Buf` cannot fail, so after an error it gives bytes that are not valid in any message.
    error: Option<Error>,
}

impl Buf for Reader<'_> {
    fn remaining(&self) -> usize {
        self.source.size() - self.position
    }

    fn chunk(&self) -> &[u8] {
        &self.chunk[self.position - self.start..]
    }

    fn advance(&mut self, count: usize) {
        self.position += count;
        if self.position >= self.start + self.chunk.len() {
            self.start = self.position;
            self.chunk = self.source.chunk_at(self.position).unwrap_or_else(|error| {
                self.error.get_or_insert(error);
                vec![0xff; CHUNK_BYTES.min(self.remaining())]
            });
        }
    }
}
