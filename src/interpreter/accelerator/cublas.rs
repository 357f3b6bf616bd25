//! Matrix products through cuBLAS, where it is installed and the operands lie as it needs.

use std::ffi::c_int;
use std::ptr;
use std::sync::OnceLock;

use cudarc::cublas::sys::{self, cublasHandle_t, cublasOperation_t, cublasStatus_t};
use parking_lot::Mutex;
use stoker_kernels::{Element, Kernel, MatMul, Work};

use crate::device::{Device, Stream, entry_points};
use crate::error::{Error, Result, Status, error};
use crate::log::emit;
use crate::platform::{self, toolkit};
use crate::sys::exit;
use crate::sys::float_environment::preserved;
use crate::sys::fork::PerProcess;

entry_points! {
    struct Functions like sys {
        cublasCreate_v2(*mut cublasHandle_t);
        cublasSetStream_v2(cublasHandle_t, sys::cudaStream_t);
        cublasSgemmStridedBatched(
            cublasHandle_t, cublasOperation_t, cublasOperation_t, c_int, c_int, c_int, *const f32,
            *const f32, c_int, i64, *const f32, c_int, i64, *const f32, *mut f32, c_int, i64, c_int
        );
        cublasDgemmStridedBatched(
            cublasHandle_t, cublasOperation_t, cublasOperation_t, c_int, c_int, c_int, *const f64,
            *const f64, c_int, i64, *const f64, c_int, i64, *const f64, *mut f64, c_int, i64, c_int
        );
    }
}

/// It spreads a batch over an axis of the grid that holds no more.
const MAX_MATRICES: usize = 65535;

fn load() -> Result<Functions> {
    let path = toolkit::find(toolkit::CUBLAS)?;
    // SAFETY: this is NVIDIA's library.
    let library = exit::while_loading(|| unsafe { platform::load(&path) })?;
    Functions::of(library).map_err(|missing| error!(Unavailable, "{} lacks {missing}", path.display()))
}

fn functions() -> Option<&'static Functions> {
    static FOUND: OnceLock<Option<Functions>> = OnceLock::new();
    let mut why = None;
    let found = FOUND.get_or_init(|| load().map_err(|error| why = Some(error)).ok());
    if let Some(why) = why {
        emit!(Info, "matrix products use a generated kernel, which is slower than cuBLAS: {why}");
    }
    found.as_ref()
}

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
    functions: &'static Functions,
    is_double: bool,
    /// `m`, `n`, `k` and the batch.
    sizes: [c_int; 4],
    operands: [Matrices; 2],
}

impl Call {
    pub(super) fn new(device: &Device, kernel: &Kernel) -> Option<Self> {
        let Work::MatMul(MatMul { batch, m, n, k, strides }) = kernel.work else { return None };
        if device.kind() != "gpu" || !matches!(kernel.element, Element::F32 | Element::F64) || batch > MAX_MATRICES {
            return None;
        }
        let [m_size, n_size, k_size, batch] = [m, n, k, batch].map(|size| c_int::try_from(size).ok());
        let operand = |input: usize, shape| Matrices::new(&kernel.inputs[input].view, shape, strides[input]);
        let (sizes, operands) = ([m_size?, n_size?, k_size?, batch?], [operand(0, [m, k])?, operand(1, [k, n])?]);
        Some(Self { functions: functions()?, is_double: kernel.element == Element::F64, sizes, operands })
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
                None => own.insert(Handle::on(stream, call.functions)?).0,
            };
            let Call { sizes: [m, n, k, batch], operands: [a, b], .. } = call;
            // The transpose of the product, by columns, is the product by rows: so the operands change places.
            macro_rules! gemm {
                ($function:ident) => {
                    (call.functions.$function)(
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
                    )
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
    /// The stream's device is current.
    fn on(stream: &Stream, functions: &Functions) -> Result<Self> {
        let device = stream.device();
        let spare = SPARE.get().lock().extract_if(.., |spare| spare.1 == *device).next();
        let mut raw = spare.map_or(ptr::null_mut(), |spare| spare.0);
        if raw.is_null() {
            // SAFETY: the handle is writable.
            outcome(device, "cublasCreate", preserved(|| unsafe { (functions.cublasCreate_v2)(&mut raw) }))?;
        }
        // SAFETY: both are live, and of one context.
        let code = unsafe { (functions.cublasSetStream_v2)(raw, stream.raw_for_library().unwrap_or_default().cast()) };
        let handle = || Self(raw, device.clone());
        outcome(device, "cublasSetStream", code).map(|()| handle()).inspect_err(|_| SPARE.get().lock().push(handle()))
    }
}

impl Drop for Cublas {
    fn drop(&mut self) {
        if let Some(handle) = self.0.get_mut().take().filter(|handle| !handle.1.is_inherited()) {
            SPARE.get().lock().push(handle);
        }
    }
}
