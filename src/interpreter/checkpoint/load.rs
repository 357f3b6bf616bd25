//! Loading a checkpoint's tensors. The threads of large kernels read them straight into their own memory.
//!
//! A file is mapped only on request, since a mapped file that shrinks raises SIGBUS.

#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::format::*;
use super::header::{Entry, SafetensorsFile};
use super::shards::{self, Shard};
use crate::device::Wait;
use crate::error::{Error, Result, bail};
use crate::interpreter::eager::{Channel, Unfilled};
use crate::interpreter::weight_file::io_error;
use crate::log;
use crate::sys::lock::Mutex;

/// About this much is read before it is handed on. It bounds an accelerator's staging memory, and how long the threads
/// are kept from other kernels.
const BATCH_BYTES: usize = 128 << 20;
/// One thread's read. Less than this in all is not worth waking another.
const CHUNK_BYTES: usize = 4 << 20;

/// What to load, and how.
#[derive(Default)]
pub struct LoadOptions<'a> {
    /// `None` is every tensor.
    pub names: Option<BTreeSet<&'a str>>,
    /// Whether the CPU's tensors stay in a mapping of their file.
    pub maps: bool,
}

struct Loader<'a> {
    channel: &'a Channel,
    wait: &'a Wait<'a>,
    maps: bool,
    loaded: Checkpoint,
}

/// Opens a shard, and gives its chosen tensors in the file's order.
fn open(shard: &Shard) -> Result<(SafetensorsFile, Vec<Entry>)> {
    let file = SafetensorsFile::open(&shard.path)?;
    let names = shard.names.clone().unwrap_or_else(|| file.names());
    let mut entries = names.iter().map(|name| file.entry(name)).collect::<Result<Vec<_>>>()?;
    entries.sort_by_key(|entry| entry.range.start);
    Ok((file, entries))
}

impl Loader<'_> {
    /// Calls `work` for each job, on several threads if the jobs cover enough bytes.
    fn for_each<T: Send, R: Send>(&self, bytes: usize, jobs: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
        if bytes < CHUNK_BYTES {
            return jobs.into_iter().map(work).collect();
        }
        let (count, jobs, results) = (jobs.len(), Mutex::new(jobs.into_iter()), Mutex::new(Vec::new()));
        self.channel.run_in_parallel(count, &|_| {
            let job = jobs.lock().next();
            let result = job.map(&work);
            results.lock().extend(result);
        });
        std::mem::take(&mut *results.lock())
    }

    /// These tensors' part of the checksum.
    fn sum(&self, tensors: Vec<(&Entry, &[u8])>) -> u64 {
        let bytes = tensors.iter().map(|(_, bytes)| bytes.len()).sum();
        let parts = self.for_each(bytes, tensors, |(entry, bytes)| checksum(&entry.name, &entry.description, bytes));
        parts.into_iter().fold(0, u64::wrapping_add)
    }

    /// Reads some tensors, and adds their part to `sum`.
    fn read(&mut self, file: &SafetensorsFile, entries: &[Entry], sum: &mut Option<u64>) -> Result<()> {
        let bytes = entries.iter().map(|entry| entry.range.len()).sum();
        self.channel.reserve_host_memory(bytes);
        let allocate = |entry: &Entry| {
            let memory = self.channel.allocate_unfilled(entry.range.len(), self.wait);
            memory.map_err(|error| error.on(format_args!("tensor {:?}", entry.name)))
        };
        let mut memories = entries.iter().map(allocate).collect::<Result<Vec<Unfilled>>>()?;
        let chunks = entries.iter().zip(&mut memories).flat_map(|(entry, memory)| {
            entry.range.clone().step_by(CHUNK_BYTES).zip(memory.bytes().chunks_mut(CHUNK_BYTES))
        });
        let is_whole =
            |(offset, chunk): (usize, &mut [_])| Ok(file.file.read_into(offset as u64, chunk)? == chunk.len());
        for outcome in self.for_each(bytes, chunks.collect(), is_whole) {
            if !outcome.map_err(io_error)? {
                bail!(Io, "it was truncated while it was being read");
            }
        }
        if let Some(sum) = sum {
            // SAFETY: every chunk has been filled.
            let filled = memories.iter_mut().map(|memory| unsafe { memory.bytes().assume_init_ref() });
            *sum = sum.wrapping_add(self.sum(entries.iter().zip(filled).collect()));
        }
        for (Entry { name, description, is_scalar, .. }, memory) in entries.iter().zip(memories) {
            // SAFETY: every chunk has been filled.
            let tensor = unsafe { self.channel.adopt_filled(memory, description.clone(), *is_scalar, self.wait) };
            self.loaded.tensors.insert(name.clone(), tensor?);
        }
        Ok(())
    }

    /// Makes tensors that stay in the file, and adds their part to `sum`. Returns those that are not aligned there.
    fn map(&mut self, file: &SafetensorsFile, entries: Vec<Entry>, sum: &mut Option<u64>) -> Result<Vec<Entry>> {
        let (map, mut mapped, mut left) = (Arc::new(file.file.map(file.size).map_err(io_error)?), vec![], vec![]);
        for entry in entries {
            match self.channel.view_mapping(&map, entry.range.clone(), entry.description.clone(), entry.is_scalar) {
                Some(tensor) => mapped.push((entry, tensor)),
                None => left.push(entry),
            }
        }
        if let Some(sum) = sum {
            let bytes = mapped.iter().map(|(entry, tensor)| Ok((entry, tensor.value(self.wait)?.data())));
            *sum = sum.wrapping_add(self.sum(bytes.collect::<Result<_>>()?));
        }
        self.loaded.tensors.extend(mapped.into_iter().map(|(entry, tensor)| (entry.name, tensor)));
        Ok(left)
    }

    fn load(&mut self, shard: &Shard) -> Result<()> {
        let (file, mut entries) = open(shard)?;
        let is_ours = file.value(FORMAT_KEY).or(file.value(CHECKSUM_KEY)).is_some();
        let mut sum = (is_ours && entries.len() == file.names().len()).then_some(0);
        if self.maps {
            entries = self.map(&file, entries, &mut sum)?;
            if !entries.is_empty() {
                let (count, path) = (entries.len(), &shard.path);
                log::emit!(Warn, "{count} tensors of {path:?} are not aligned, so they are read; save it again");
            }
        }
        let mut rest = entries.as_slice();
        while !rest.is_empty() {
            self.wait.next_poll("the checkpoint")?;
            let mut bytes = 0;
            let is_enough = |entry: &Entry| {
                bytes += entry.range.len();
                bytes >= BATCH_BYTES
            };
            let batch;
            (batch, rest) = rest.split_at(rest.iter().position(is_enough).map_or(rest.len(), |last| last + 1));
            self.read(&file, batch, &mut sum)?;
        }
        if sum.is_some_and(|sum| file.value(CHECKSUM_KEY) != Some(&format!("{sum:016x}"))) {
            bail!(
                Io,
                "it is damaged: its checksum is wrong; if it was edited, take the \"stoker.*\" keys out of its metadata"
            );
        }
        self.loaded.metadata.extend(file.metadata());
        Ok(())
    }
}

/// Names the shard in an error, unless it is the file that the caller named.
fn in_shard(error: Error, shard: &Shard, path: &Path) -> Error {
    if shard.path == path { error } else { error.on(format_args!("shard {:?}", shard.path)) }
}

pub(in crate::interpreter) fn load(
    channel: &Channel,
    path: &Path,
    options: &LoadOptions<'_>,
    wait: &Wait<'_>,
) -> Result<Checkpoint> {
    let shards = shards::find(path, options.names.as_ref())?;
    // A shard that is missing or truncated is reported before the others have been read.
    for shard in shards.iter().skip(1) {
        open(shard).map_err(|error| in_shard(error, shard, path))?;
    }
    let maps = options.maps && channel.device().is_cpu();
    let mut loader = Loader { channel, wait, maps, loaded: Checkpoint::default() };
    for shard in &shards {
        loader.load(shard).map_err(|error| in_shard(error, shard, path))?;
    }
    Ok(loader.loaded)
}

/// The names of a checkpoint's tensors.
pub fn names(path: &Path) -> Result<BTreeSet<String>> {
    let names_in = |shard: Shard| shard.names.map_or_else(|| Ok(SafetensorsFile::open(&shard.path)?.names()), Ok);
    let all = shards::find(path, None).and_then(|shards| shards.into_iter().map(names_in).collect::<Result<Vec<_>>>());
    Ok(all.map_err(|error| error.on(format_args!("cannot read {path:?}")))?.into_iter().flatten().collect())
}
