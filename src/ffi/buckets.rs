//! Buckets, for C.

use super::arguments::{items, output, outputs};
use super::channel::ChannelObject;
use super::guard::guard;
use super::handles::{self, Kind, Object, Typed};
use super::limits::{self, at_most};
use super::stream::{Awaited, optional_stream};
use super::tensor::{return_tensors, with_tensors};
use crate::abi::{stoker_array, stoker_buckets, stoker_channel, stoker_status, stoker_stream, stoker_tensor};
use crate::error::bail;
use crate::interpreter::eager::{Buckets, Limits};

type BucketsObject = Awaited<Buckets>;

impl Object for BucketsObject {
    fn describe(&self) -> serde_json::Value {
        self.object.describe()
    }

    fn released(&self) {
        self.abandon();
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for BucketsObject {
    const KIND: Kind = Kind::Buckets;
}

/// Queues the copying of tensors, all on one device, end to end into a few buffers, and says how many.
///
/// Each tensor in turn joins the latest bucket of its dtype, unless that would pass `max_bytes` (0 is 25 MiB) or
/// `max_count` tensors (0 is 1024); then it begins a new one. So ranks that pack the same shapes get the same buckets.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_buckets_pack(
    channel: stoker_channel,
    tensors: *const stoker_tensor,
    count: usize,
    max_bytes: usize,
    max_count: usize,
    buckets: *mut stoker_buckets,
    bucket_count: *mut usize,
) -> stoker_status {
    guard(|| {
        let (channel, usual) = (handles::borrow::<ChannelObject>(channel)?, Limits::default());
        // SAFETY: the caller's pointers are NULL or valid.
        let (tensors, buckets, bucket_count) = unsafe {
            (
                items(tensors, at_most(count, limits::TENSORS, "count")?, "tensors")?,
                output(buckets, "buckets")?,
                output(bucket_count, "bucket_count")?,
            )
        };
        let limits = Limits {
            bytes: if max_bytes == 0 { usual.bytes } else { max_bytes },
            count: if max_count == 0 { usual.count } else { max_count },
        };
        let packed = with_tensors(tensors, |tensors| channel.object.pack(tensors, limits, &channel.usual_wait()))?;
        let count = packed.count();
        buckets.write(handles::insert(Awaited::new(packed))?);
        bucket_count.write(count);
        Ok(())
    })
}

/// Gives one bucket as a vector in its device's memory, which the caller may overwrite until it unpacks them.
///
/// It waits as `stoker_tensor_data` does, and gives the error of any tensor in the bucket that failed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_buckets_data(
    buckets: stoker_buckets,
    index: usize,
    stream: stoker_stream,
    timeout_ms: i64,
    data: *mut stoker_array,
) -> stoker_status {
    guard(|| {
        // SAFETY: the caller's pointer is NULL or writable.
        let (data, buckets) = (unsafe { output(data, "data") }?, handles::borrow::<BucketsObject>(buckets)?);
        data.write(buckets.object.data(index, optional_stream(stream)?.as_ref(), &buckets.wait(timeout_ms)?)?);
        Ok(())
    })
}

/// Gives `count` tensors like those that were packed, with the elements that the buckets hold, without a copy.
///
/// Operators on them wait for the work queued on `stream` so far. With 0, all writing must have ended by now.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_buckets_unpack(
    buckets: stoker_buckets,
    stream: stoker_stream,
    tensors: *mut stoker_tensor,
    count: usize,
) -> stoker_status {
    guard(|| {
        let (buckets, stream) = (handles::borrow::<BucketsObject>(buckets)?, optional_stream(stream)?);
        if count != buckets.object.tensor_count() {
            bail!(Argument, "count is {count}, but the buckets hold {} tensors", buckets.object.tensor_count());
        }
        let wait = buckets.until_released(buckets.object.channel().wait());
        // SAFETY: the caller's pointer is NULL or writable.
        return_tensors(unsafe { outputs(tensors, count, "tensors") }?, || buckets.object.unpack(stream.as_ref(), &wait))
    })
}
