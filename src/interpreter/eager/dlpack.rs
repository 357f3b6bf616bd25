//! DLPack 1.x: tensors that other libraries share with us, and we with them, without a copy.

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::access;
use super::channel::Channel;
use super::import::{OnDrop, check_alignment};
use super::tensor::Tensor;
use crate::array::MAX_RANK;
use crate::device::{Device, DeviceName, Stream, Wait};
use crate::dtype::Dtype;
use crate::error::{Result, bail, error};
use crate::interpreter::ops::{Description, Shape};
use crate::interpreter::planning::{Layout, dense_strides};
use crate::sys::fork;

const VERSION: [u32; 2] = [1, 1];
const READ_ONLY: u64 = 1;
const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;
/// A plug-in's device. DLPack's own OpenCL type would promise a `cl_mem`, and ours are pointers.
const EXTENSION: i32 = 12;
const CUDA_MANAGED: i32 = 13;

/// DLPack's type codes, each with the types that differ only in their bits.
const CODES: &[(u8, &[Dtype])] = &[
    (0, &[Dtype::Int8, Dtype::Int16, Dtype::Int32, Dtype::Int64]),
    (1, &[Dtype::Uint8, Dtype::Uint16, Dtype::Uint32, Dtype::Uint64]),
    (2, &[Dtype::Float16, Dtype::Float32, Dtype::Float64]),
    (4, &[Dtype::Bfloat16]),
    (5, &[Dtype::Complex64, Dtype::Complex128]),
    (6, &[Dtype::Bool]),
    (10, &[Dtype::Float8E4m3fn]),
    (11, &[Dtype::Float8E4m3fnuz]),
    (12, &[Dtype::Float8E5m2]),
    (13, &[Dtype::Float8E5m2fnuz]),
];

/// `DLManagedTensorVersioned`, with its inner structs spelled out.
#[repr(C)]
struct Managed {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Managed)>,
    flags: u64,
    data: *mut u8,
    device_type: i32,
    device_id: i32,
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Export {
    managed: Managed,
    tensor: Tensor,
    epoch: u32,
}

unsafe extern "C" fn delete_export(managed: *mut Managed) {
    let export = managed.cast::<Export>();
    // SAFETY: only an `Export` has this deleter, which its consumer calls once. A forked child leaves it alone.
    if unsafe { export.as_ref() }.is_some_and(|export| export.epoch == fork::epoch()) {
        // SAFETY: `to_dlpack` leaked this box, and this is the only call of its deleter.
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(unsafe { Box::from_raw(export) })));
    }
}

impl Tensor {
    /// The tensor that `to_dlpack` takes: itself, or a queued copy. This does not wait.
    ///
    /// A view with a negative stride is copied, since PyTorch aborts on one. So is a tensor whose axes we reordered.
    pub fn exportable(&self) -> Result<Self> {
        if self.raw.layout.is_reordered() || self.strides().iter().any(|&stride| stride < 0) {
            self.on_device()
        } else {
            self.uploaded()
        }
    }

    /// A read-only `DLManagedTensorVersioned`, whose elements become valid as those of [`Self::data`] do.
    pub fn to_dlpack(&self, stream: Option<&Stream>, wait: &Wait<'_>) -> Result<NonNull<c_void>> {
        let (Description { dtype, shape, .. }, device) = (self.description(), self.device());
        let code = CODES.iter().find(|(_, dtypes)| dtypes.contains(dtype)).map(|(code, _)| *code);
        let code = code.ok_or_else(|| error!(Unsupported, "DLPack has no type for {dtype}"))?;
        let first = access::share(&self.core, &self.raw, stream, wait)?;
        let managed = Managed {
            version: VERSION,
            context: ptr::null_mut(),
            deleter: Some(delete_export),
            flags: READ_ONLY,
            code,
            data: if shape.contains(&0) { ptr::null_mut() } else { first },
            device_type: match device.kind() {
                "cpu" => CPU,
                "gpu" => CUDA,
                _ => EXTENSION,
            },
            device_id: device.index() as i32,
            rank: shape.len() as i32,
            bits: 8 * dtype.size() as u8,
            lanes: 1,
            shape: shape.as_ptr(),
            strides: self.strides().as_ptr(),
            byte_offset: 0,
        };
        Ok(NonNull::from(Box::leak(Box::new(Export { managed, tensor: self.clone(), epoch: fork::epoch() }))).cast())
    }
}

impl Managed {
    /// # Safety
    /// `shape` and `strides` are null, or point to `rank` integers each.
    unsafe fn layout(&self) -> Result<Layout> {
        let Self { code, bits, lanes, rank, .. } = *self;
        let family = CODES.iter().find(|(known, _)| *known == code && lanes == 1);
        let Some(&dtype) =
            family.and_then(|(_, dtypes)| dtypes.iter().find(|dtype| 8 * dtype.size() == usize::from(bits)))
        else {
            bail!(Unsupported, "there is no dtype for its type code {code} with {bits} bits and {lanes} lanes");
        };
        let Some(rank) = usize::try_from(rank).ok().filter(|&rank| rank <= MAX_RANK) else {
            bail!(Limit, "its rank is {rank}, but it must be from 0 to {MAX_RANK}");
        };
        if rank != 0 && self.shape.is_null() {
            bail!(Argument, "its shape is NULL");
        }
        // SAFETY: the list is not null, and has `rank` integers.
        let read =
            |list: *const i64| (0..rank).map(|axis| unsafe { list.add(axis).read_unaligned() }).collect::<Shape>();
        let shape = read(self.shape);
        if dtype.bytes_of(&shape)? > isize::MAX as usize {
            bail!(Argument, "its shape is {shape:?}: no memory is that large");
        }
        let strides = if self.strides.is_null() { dense_strides(&shape) } else { read(self.strides) };
        Ok(Layout::new(Description::new(dtype, &shape), &strides))
    }

    fn device(&self, channel: &Channel) -> Result<Device> {
        let name = match (self.device_type, channel.device().kind()) {
            (CPU | CUDA_HOST, _) => "cpu0".to_owned(),
            // Managed memory is of every GPU, and DLPack numbers it 0.
            (CUDA_MANAGED, "gpu") if self.device_id == 0 => return Ok(channel.device().clone()),
            (CUDA | CUDA_MANAGED, _) => format!("gpu:{}", self.device_id),
            (EXTENSION, kind) if !["cpu", "gpu"].contains(&kind) => format!("{kind}:{}", self.device_id),
            (other, _) => bail!(Unsupported, "a channel on {} cannot take its device type {other}", channel.device()),
        };
        Device::open(&DeviceName::parse(Some(&name))?)
    }
}

/// The bytes that a layout reaches before its first element, and in all.
fn byte_range(layout: &Layout) -> Option<(usize, usize)> {
    let Description { dtype, shape, .. } = &layout.description;
    if shape.contains(&0) {
        return Some((0, 0));
    }
    let (mut before, mut all) = (0, dtype.size() as i64);
    for (extent, stride) in shape.iter().zip(&layout.strides) {
        let reach = (extent - 1).checked_mul(*stride)?.checked_mul(dtype.size() as i64)?;
        all = all.checked_add(reach.checked_abs()?)?;
        before -= reach.min(0);
    }
    Some((before as usize, all as usize))
}

impl Channel {
    /// A tensor that reads a `DLManagedTensorVersioned`. If this succeeds, its deleter is called after the last use.
    ///
    /// # Safety
    /// `managed` is valid. Its elements are written by the work queued on `stream` so far, or without one are there by
    /// now, and they do not change until it is deleted.
    pub unsafe fn from_dlpack(
        &self,
        managed: NonNull<c_void>,
        stream: Option<&Stream>,
        wait: &Wait<'_>,
    ) -> Result<Tensor> {
        // SAFETY: every version starts with its number, and this one's fields are read only if that is ours.
        let given = match unsafe { managed.cast::<[u32; 2]>().read() } {
            // SAFETY: with our major version, the struct has the layout of `Managed`.
            [major, _] if major == VERSION[0] => unsafe { managed.cast::<Managed>().as_ref() },
            [major, minor] => {
                bail!(Unsupported, "its version is {major}.{minor}; pass a DLManagedTensorVersioned of 1.x")
            }
        };
        // SAFETY: a valid DLPack tensor's shape and strides have an integer for each axis.
        let (layout, device) = (unsafe { given.layout() }?, given.device(self)?);
        let Some((before, size)) = byte_range(&layout) else { bail!(Argument, "its strides reach past any memory") };
        if size != 0 && given.data.is_null() {
            bail!(Argument, "its data is NULL");
        }
        let first = given.data.wrapping_add(given.byte_offset as usize);
        check_alignment(first, layout.description.dtype)?;
        let context = self.0.context_for(&device)?;
        stream.map_or(Ok(()), |stream| self.order_after(&device, stream, wait))?;
        let (deleter, address) = (given.deleter, managed.as_ptr().expose_provenance());
        let delete = move || {
            if let Some(deleter) = deleter {
                // SAFETY: this is the one call of the deleter, which DLPack allows on any thread.
                unsafe { deleter(ptr::with_exposed_provenance_mut(address)) };
            }
        };
        Ok(self.wrap_foreign(
            context.as_ref(),
            first.wrapping_sub(before),
            size,
            before,
            layout,
            Arc::new(OnDrop(Some(delete))),
        ))
    }
}
