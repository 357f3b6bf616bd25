//! Buckets, for C.

use super::arguments::{items, output, outputs};
use super::boundary::boundary;
use super::channel::ChannelObject;
use super::handles::{self, Kind, Object, Typed};
use super::limits::{self, check_limit};
use super::stream::{Interruptible, optional_stream};
use super::tensor::{return_tensors, with_tensors};
use crate::abi::{stoker_array, stoker_buckets, stoker_channel, stoker_status, stoker_stream, stoker_tensor};
use crate::error::bail;
use crate::interpreter::buckets::{BucketLimits, Buckets};

type BucketsObject = Interruptible<Buckets>;

impl Object for BucketsObject {
    fn describe(&self) -> serde_json::Value {
        self.object.describe()
    }

    fn released(&self) {
        self.interrupt();
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for BucketsObject {
    const KIND: Kind = Kind::Buckets;
}

/// Queues copies of tensors, all on one device, into a few flat buffers. `bucket_count` receives the number of buffers.
///
/// Each tensor in turn is appended to the latest bucket of its dtype. It starts a new bucket if that one would exceed
/// `max_bytes` (0 is 25 MiB) or `max_count` tensors (0 is 1024). Ranks that pack the same shapes therefore get the same
/// buckets.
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
    boundary(|| {
        let (channel, defaults) = (handles::borrow::<ChannelObject>(channel)?, BucketLimits::default());
        // SAFETY: `tensors` is NULL or points to `count` items; `buckets` and `bucket_count` are NULL or writable.
        let (tensors, buckets, bucket_count) = unsafe {
            (
                items(tensors, check_limit(count, limits::MAX_TENSORS, "count")?, "tensors")?,
                output(buckets, "buckets")?,
                output(bucket_count, "bucket_count")?,
            )
        };
        let limits = BucketLimits {
            bytes: if max_bytes == 0 { defaults.bytes } else { max_bytes },
            count: if max_count == 0 { defaults.count } else { max_count },
        };
        let packed =
            with_tensors(tensors, |tensors| Buckets::pack(&channel.object, tensors, limits, &channel.default_wait()))?;
        let count = packed.count();
        buckets.write(handles::insert(Interruptible::new(packed))?);
        bucket_count.write(count);
        Ok(())
    })
}

/// Returns one bucket as a 1-D array in its device's memory. The caller may overwrite it until `stoker_buckets_unpack`.
///
/// It waits as `stoker_tensor_data` does, and returns the error of any tensor in the bucket that failed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_buckets_data(
    buckets: stoker_buckets,
    index: usize,
    stream: stoker_stream,
    timeout_ms: i64,
    data: *mut stoker_array,
) -> stoker_status {
    boundary(|| {
        // SAFETY: `data` is NULL or writable.
        let (data, buckets) = (unsafe { output(data, "data") }?, handles::borrow::<BucketsObject>(buckets)?);
        data.write(buckets.object.data(index, optional_stream(stream)?.as_ref(), &buckets.wait(timeout_ms)?)?);
        Ok(())
    })
}

/// Returns `count` tensors with the packed tensors' shapes and the buckets' current contents, without a copy.
///
/// Operators on them wait for the work queued so far on `stream`. If that is 0, all writes to the buckets must have
/// finished.
///
/// A bucket is freed once the handle of the buckets and its last view have been released.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_buckets_unpack(
    buckets: stoker_buckets,
    stream: stoker_stream,
    tensors: *mut stoker_tensor,
    count: usize,
) -> stoker_status {
    boundary(|| {
        let (buckets, stream) = (handles::borrow::<BucketsObject>(buckets)?, optional_stream(stream)?);
        if count != buckets.object.tensor_count() {
            bail!(Argument, "count is {count}, but the buckets hold {} tensors", buckets.object.tensor_count());
        }
        let wait = buckets.until_released(buckets.object.channel().wait());
        // SAFETY: `tensors` is NULL or writable for `count` items.
        return_tensors(unsafe { outputs(tensors, count, "tensors") }?, || buckets.object.unpack(stream.as_ref(), &wait))
    })
}
