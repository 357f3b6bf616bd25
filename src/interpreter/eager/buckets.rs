//! Buckets: many tensors packed into a few buffers, which a collective library may overwrite.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::apply::Manner;
use super::channel::Channel;
use super::layout::Layout;
use super::site::follow;
use super::tensor::Tensor;
use crate::abi::stoker_array;
use crate::device::{Device, Stream, Wait};
use crate::error::{Result, bail, error};
use crate::interpreter::ops::{Description, Op};

/// The most that one bucket holds. A tensor that is larger than `bytes` has one to itself.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Of all its tensors together.
    pub bytes: usize,
    /// How many tensors.
    pub count: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { bytes: 25 << 20, count: 1024 }
    }
}

/// What a tensor is, its bucket, and its offset there in bytes.
type Place = (Description, usize, usize);

/// Copies of some tensors, end to end in buffers of one dtype each. Until `unpack`, no tensor shows those.
pub struct Buckets {
    channel: Channel,
    buffers: Vec<Tensor>,
    places: Vec<Place>,
    is_unpacked: AtomicBool,
}

/// A tensor joins the latest bucket of its dtype, or begins the next. So ranks with the same shapes agree.
fn assign(tensors: &[&Tensor], limits: Limits) -> (Vec<Vec<usize>>, Vec<Place>) {
    let (mut members, mut sizes, mut places) = (Vec::<Vec<usize>>::new(), Vec::<usize>::new(), Vec::new());
    for (index, description) in tensors.iter().map(|tensor| tensor.description()).enumerate() {
        let latest = members.iter().rposition(|bucket| tensors[bucket[0]].description().dtype == description.dtype);
        let has_room = |&bucket: &usize| {
            members[bucket].len() < limits.count && sizes[bucket].saturating_add(description.bytes()) <= limits.bytes
        };
        let bucket = latest.filter(has_room).unwrap_or_else(|| {
            members.push(Vec::new());
            sizes.push(0);
            members.len() - 1
        });
        members[bucket].push(index);
        places.push((description.clone(), bucket, sizes[bucket]));
        sizes[bucket] += description.bytes();
    }
    (members, places)
}

impl Channel {
    /// Queues the packing of tensors that are on one device.
    pub fn pack(&self, tensors: &[&Tensor], limits: Limits, wait: &Wait<'_>) -> Result<Buckets> {
        let core = &self.0;
        for (index, tensor) in tensors.iter().enumerate() {
            core.check_owns(tensor).map_err(|error| error.on(format_args!("cannot pack tensor {index}")))?;
            let (device, first) = (tensor.device(), tensors[0].device());
            if device != first {
                bail!(Argument, "cannot pack tensor {index}, which is on {device}, with tensor 0 on {first}");
            }
        }
        core.make_room(wait)?;
        let ((members, places), concat) = (assign(tensors, limits), Op::new("Concat", Some(r#"{"axis":0}"#))?);
        let flat = |&member: &usize| {
            let dense = tensors[member].dense()?;
            let description = Description::new(dense.description().dtype, &[dense.description().count() as i64]);
            Ok(Tensor { layout: Arc::new(Layout::dense(description)), ..dense })
        };
        let buffer = |members: &Vec<usize>| {
            let parts = members.iter().map(flat).collect::<Result<Vec<_>>>()?;
            let whole = core.apply_one(&concat, &Vec::from_iter(&parts), Manner::Internal, wait)?;
            let is_view = parts.iter().any(|part| Arc::ptr_eq(&part.storage, &whole.storage));
            if is_view { core.transfer(&whole, whole.storage.site.as_ref()) } else { whole.resident() }
        };
        let buffers = members.iter().map(buffer).collect::<Result<_>>()?;
        Ok(Buckets { channel: self.clone(), buffers, places, is_unpacked: false.into() })
    }
}

impl Buckets {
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
        self.places.len()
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
        let core = &self.channel.0;
        stream.map_or(Ok(()), |stream| follow(core.site(self.device())?.as_deref(), stream, wait))?;
        self.is_unpacked.store(true, Relaxed);
        let view = |(description, bucket, offset): &Place| {
            let buffer = &self.buffers[*bucket];
            core.adopt(buffer.storage.clone(), buffer.offset + offset, Layout::dense(description.clone()))
        };
        Ok(self.places.iter().map(view).collect())
    }

    /// Each bucket's dtype, size and tensors, as JSON.
    pub fn describe(&self) -> serde_json::Value {
        let bucket = |(index, buffer): (usize, &Tensor)| {
            let members = (0..self.places.len()).filter(|&member| self.places[member].1 == index);
            let description = buffer.description();
            serde_json::json!({ "dtype": description.dtype.name(), "bytes": description.bytes(), "tensors": Vec::from_iter(members) })
        };
        serde_json::json!({
            "device": self.device().to_string(),
            "unpacked": self.is_unpacked.load(Relaxed),
            "buckets": Vec::from_iter(self.buffers.iter().enumerate().map(bucket)),
        })
    }
}
