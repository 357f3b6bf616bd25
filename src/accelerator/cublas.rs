//! Matrix products through cuBLAS, where it is installed and the operands lie as it needs.

use std::ffi::c_int;
use std::ptr;
use std::sync::OnceLock;

use cudarc::cublas::sys::{self, cublasHandle_t, cublasOperation_t, cublasStatus_t};
use stoker_kernels::{Element, Kernel, Product, Work};

use crate::device::{Device, Stream};
use crate::error::{Error, Result, Status, bail};
use crate::log::emit;
use crate::platform::{self, toolkit};
use crate::sys::fork::PerProcess;
use crate::sys::lock::Mutex;

/// Every entry point that we call. cudarc panics on one that is missing.
const ENTRY_POINTS: &str = "cublasCreate_v2 cublasSetStream_v2 cublasSgemmStridedBatched cublasDgemmStridedBatched";
/// It spreads a batch over an axis of the grid that holds no more.
const MOST_MATRICES: usize = 65535;

/// Loads cuBLAS by its path, after which cudarc finds it by name.
fn load() -> Result<()> {
    let path = toolkit::find(toolkit::CUBLAS)?;
    // SAFETY: this is NVIDIA's library, and the symbols are only looked for.
    unsafe {
        platform::load(&path)?;
        if !sys::is_culib_present() {
            bail!(Unavailable, "{} is not cuBLAS 12 or 13", path.display());
        }
        match ENTRY_POINTS.split(' ').find(|name| sys::culib().get::<*const ()>(*name).is_err()) {
            Some(missing) => bail!(Unavailable, "{} lacks {missing}", path.display()),
            None => Ok(()),
        }
    }
}

fn is_present() -> bool {
    static PRESENT: OnceLock<bool> = OnceLock::new();
    let mut why = None;
    let present = *PRESENT.get_or_init(|| load().map_err(|error| why = Some(error)).is_ok());
    if let Some(why) = why {
        emit!(Info, "matrix products use a generated kernel, which is slower than cuBLAS: {why}");
    }
    present
}

/// Its code becomes a number at once, since a newer library may have codes that the enum lacks.
fn outcome(device: &Device, function: &str, code: u32) -> Result<()> {
    let status = match code {
        0 => return Ok(()),
        _ if code == cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED as u32 => Status::Memory,
        _ => Status::Device,
    };
    Err(Error::new(status, format_args!("{device}: {function} failed with status {code}")))
}

/// An operand's matrices, as cuBLAS takes their transposes.
struct Matrices {
    operation: cublasOperation_t,
    leading: c_int,
    stride: i64,
}

impl Matrices {
    fn new(starts: &stoker_kernels::View, [rows, columns]: [usize; 2], [row, column]: [isize; 2]) -> Option<Self> {
        let stride = match starts.axes() {
            [] => 0,
            [only] if only.stride >= 0 => only.stride as i64,
            _ => return None,
        };
        // The distance between `count` runs of adjacent elements. A stride along an extent of 1 means nothing.
        let leading = |count: usize, apart: isize, length: usize, step: isize| {
            let apart = if count == 1 { length } else { usize::try_from(apart).ok()? };
            c_int::try_from(apart).ok().filter(|_| (step == 1 || length == 1) && apart >= length)
        };
        // Read by columns, a matrix that lies by rows is its own transpose already.
        let by_rows = leading(rows, row, columns, column).map(|leading| (cublasOperation_t::CUBLAS_OP_N, leading));
        let (operation, leading) =
            by_rows.or_else(|| Some((cublasOperation_t::CUBLAS_OP_T, leading(columns, column, rows, row)?)))?;
        Some(Self { operation, leading, stride })
    }
}

/// A product that cuBLAS can do.
pub(super) struct Call {
    is_double: bool,
    /// `m`, `n`, `k` and the batch.
    sizes: [c_int; 4],
    operands: [Matrices; 2],
}

impl Call {
    pub(super) fn new(device: &Device, kernel: &Kernel) -> Option<Self> {
        let Work::MatMul(Product { batch, m, n, k, strides }) = kernel.work else { return None };
        if device.kind() != "gpu" || !matches!(kernel.element, Element::F32 | Element::F64) || batch > MOST_MATRICES {
            return None;
        }
        let [m_size, n_size, k_size, batch] = [m, n, k, batch].map(|size| c_int::try_from(size).ok());
        let operand = |input: usize, shape| Matrices::new(&kernel.inputs[input].view, shape, strides[input]);
        let (sizes, operands) = ([m_size?, n_size?, k_size?, batch?], [operand(0, [m, k])?, operand(1, [k, n])?]);
        is_present().then_some(Self { is_double: kernel.element == Element::F64, sizes, operands })
    }
}

/// A new handle's math mode is the default one, which never rounds to TF32.
struct Handle(cublasHandle_t, Device);

// SAFETY: any thread may use a handle, one at a time.
unsafe impl Send for Handle {}

/// Destroying a handle waits for its whole device, so those that are let go are kept for the next stream.
static SPARE: PerProcess<Mutex<Vec<Handle>>> = PerProcess::new();

/// One stream's handle, from its first product on.
#[derive(Default)]
pub(super) struct Cublas(Mutex<Option<Handle>>);

impl Cublas {
    /// The addresses are those of the call's operands, which stay valid until the product has ended.
    pub(super) unsafe fn queue(&self, stream: &Stream, call: &Call, inputs: &[usize], output: usize) -> Result<()> {
        let (device, mut own) = (stream.device(), self.0.lock());
        let _spans = stream.spans("device.launch", |label| label.name("cublas"));
        device.while_current(&mut || {
            let handle = match &*own {
                Some(handle) => handle.0,
                None => own.insert(Handle::on(stream)?).0,
            };
            let Call { sizes: [m, n, k, batch], operands: [a, b], .. } = call;
            // The transpose of the product, by columns, is the product by rows: so the operands change places.
            macro_rules! gemm {
                ($function:ident) => {
                    sys::$function(
                        handle,
                        b.operation,
                        a.operation,
                        *n,
                        *m,
                        *k,
                        &1.0,
                        inputs[1] as _,
                        b.leading,
                        b.stride,
                        inputs[0] as _,
                        a.leading,
                        a.stride,
                        &0.0,
                        output as _,
                        *n,
                        i64::from(*m) * i64::from(*n),
                        *batch,
                    ) as u32
                };
            }
            // SAFETY: the handle is of the current context and is locked, and the caller vouches for the memory.
            let code = unsafe {
                if call.is_double { gemm!(cublasDgemmStridedBatched) } else { gemm!(cublasSgemmStridedBatched) }
            };
            outcome(device, "cuBLAS's matrix product", code)
        })
    }
}

impl Handle {
    /// The stream's device is current, and cuBLAS is loaded.
    fn on(stream: &Stream) -> Result<Self> {
        let device = stream.device();
        let spare = SPARE.get().lock().extract_if(.., |spare| spare.1 == *device).next();
        let mut raw = spare.map_or(ptr::null_mut(), |spare| spare.0);
        if raw.is_null() {
            // SAFETY: the handle is writable.
            outcome(device, "cublasCreate", unsafe { sys::cublasCreate_v2(&mut raw) } as u32)?;
        }
        // SAFETY: both are live, and of one context.
        let code = unsafe { sys::cublasSetStream_v2(raw, stream.raw().unwrap_or_default().cast()) } as u32;
        outcome(device, "cublasSetStream", code).map(|()| Self(raw, device.clone()))
    }
}

impl Drop for Cublas {
    fn drop(&mut self) {
        if let Some(handle) = self.0.get_mut().take().filter(|handle| !handle.1.is_inherited()) {
            SPARE.get().lock().push(handle);
        }
    }
}
