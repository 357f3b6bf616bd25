//! Buckets: many tensors packed into a few buffers, which a collective library may overwrite.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::eager::{Channel, Tensor};
use super::ops::Description;
use crate::abi::stoker_array;
use crate::device::{Device, Stream, Wait};
use crate::error::{Result, bail, error};

/// The most that one bucket holds. A tensor that is larger than `bytes` has one to itself.
#[derive(Clone, Copy, Debug)]
pub struct BucketLimits {
    /// Of all its tensors together.
    pub bytes: usize,
    /// How many tensors.
    pub count: usize,
}

impl Default for BucketLimits {
    fn default() -> Self {
        Self { bytes: 25 << 20, count: 1024 }
    }
}

/// Where one tensor was packed.
struct Member {
    description: Description,
    bucket: usize,
    /// In bytes.
    offset: usize,
}

/// Copies of some tensors, end to end in buffers of one dtype each. No tensor views them until `unpack`.
pub struct Buckets {
    channel: Channel,
    buffers: Vec<Tensor>,
    packed: Vec<Member>,
    is_unpacked: AtomicBool,
}

/// Returns the tensors of each bucket, and where each tensor goes. A tensor joins the latest bucket of its dtype if it
/// fits, and otherwise begins a new one, so ranks with the same shapes make the same buckets.
fn assign(tensors: &[&Tensor], limits: BucketLimits) -> (Vec<Vec<usize>>, Vec<Member>) {
    let (mut members, mut sizes, mut packed) = (Vec::<Vec<usize>>::new(), Vec::<usize>::new(), Vec::new());
    for (index, description) in tensors.iter().map(|tensor| tensor.description()).enumerate() {
        let latest = members.iter().rposition(|bucket| tensors[bucket[0]].description().dtype == description.dtype);
        let fits = |&bucket: &usize| {
            members[bucket].len() < limits.count && sizes[bucket].saturating_add(description.bytes()) <= limits.bytes
        };
        let bucket = latest.filter(fits).unwrap_or_else(|| {
            members.push(Vec::new());
            sizes.push(0);
            members.len() - 1
        });
        members[bucket].push(index);
        packed.push(Member { description: description.clone(), bucket, offset: sizes[bucket] });
        sizes[bucket] += description.bytes();
    }
    (members, packed)
}

impl Buckets {
    /// Queues the packing of tensors that are on one device.
    pub fn pack(channel: &Channel, tensors: &[&Tensor], limits: BucketLimits, wait: &Wait<'_>) -> Result<Self> {
        for (index, tensor) in tensors.iter().enumerate() {
            channel.check_owns(tensor).map_err(|error| error.on(format_args!("cannot pack tensor {index}")))?;
            let (device, first) = (tensor.device(), tensors[0].device());
            if device != first {
                bail!(Argument, "cannot pack tensor {index}, which is on {device}, with tensor 0 on {first}");
            }
        }
        channel.wait_for_capacity(wait)?;
        let (members, packed) = assign(tensors, limits);
        let buffer = |members: &Vec<usize>| channel.copy_end_to_end(members.iter().map(|&index| tensors[index]), wait);
        let buffers = members.iter().map(buffer).collect::<Result<_>>()?;
        Ok(Self { channel: channel.clone(), buffers, packed, is_unpacked: false.into() })
    }

    /// The channel of its tensors.
    pub fn channel(&self) -> &Channel {
        &self.channel
    }

    /// How many buckets there are.
    pub fn count(&self) -> usize {
        self.buffers.len()
    }

    /// How many tensors they hold.
    pub fn tensor_count(&self) -> usize {
        self.packed.len()
    }

    fn device(&self) -> &Device {
        self.buffers.first().map_or(self.channel.device(), Tensor::device)
    }

    /// One bucket, as [`Tensor::data`] gives it, but to be written as well.
    pub fn data(&self, index: usize, stream: Option<&Stream>, wait: &Wait<'_>) -> Result<stoker_array> {
        if self.is_unpacked.load(Relaxed) {
            bail!(State, "the buckets have been unpacked, and tensors show their memory; pack again");
        }
        let missing = || error!(Argument, "there is no bucket {index}: there are {}", self.count());
        self.buffers.get(index).ok_or_else(missing)?.data(stream, wait)
    }

    /// Each tensor as the buckets hold it once the work queued on `stream` has ended, or now. They are views.
    pub fn unpack(&self, stream: Option<&Stream>, wait: &Wait<'_>) -> Result<Vec<Tensor>> {
        stream.map_or(Ok(()), |stream| self.channel.order_after(self.device(), stream, wait))?;
        self.is_unpacked.store(true, Relaxed);
        let view = |member: &Member| self.buffers[member.bucket].view_at(member.offset, member.description.clone());
        Ok(self.packed.iter().map(view).collect())
    }

    /// Each bucket's dtype, size and tensors, as JSON.
    pub fn describe(&self) -> serde_json::Value {
        let bucket = |(index, buffer): (usize, &Tensor)| {
            let members = (0..self.packed.len()).filter(|&member| self.packed[member].bucket == index);
            let (dtype, bytes) = (buffer.description().dtype.name(), buffer.description().bytes());
            serde_json::json!({ "dtype": dtype, "bytes": bytes, "tensors": Vec::from_iter(members) })
        };
        serde_json::json!({
            "device": self.device().to_string(),
            "unpacked": self.is_unpacked.load(Relaxed),
            "buckets": Vec::from_iter(self.buffers.iter().enumerate().map(bucket)),
        })
    }
}
