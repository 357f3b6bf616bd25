//! Matrix multiplication by cuBLAS's strided batched GEMM, where cuBLAS is installed and takes the operands' layouts.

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
    struct CublasApi like sys {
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

/// cuBLAS maps the batch to an axis of the grid, which has at most this many blocks.
const MAX_BATCH: usize = 65535;

fn load() -> Result<CublasApi> {
    let path = toolkit::find(toolkit::CUBLAS)?;
    // SAFETY: the path is that of the toolkit's cuBLAS, whose initialisers may run on any thread.
    let library = exit::while_loading(|| unsafe { platform::load(&path) })?;
    CublasApi::of(library).map_err(|missing| error!(Unavailable, "{} lacks {missing}", path.display()))
}

fn functions() -> Option<&'static CublasApi> {
    static FOUND: OnceLock<Option<CublasApi>> = OnceLock::new();
    let mut why = None;
    let found = FOUND.get_or_init(|| load().map_err(|error| why = Some(error)).ok());
    if let Some(why) = why {
        emit!(Info, "matrix products use a generated kernel, which is slower than cuBLAS: {why}");
    }
    found.as_ref()
}

fn check_status(device: &Device, function: &str, code: u32) -> Result<()> {
    let status = match code {
        0 => return Ok(()),
        _ if code == cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED as u32 => Status::Memory,
        _ => Status::Device,
    };
    Err(Error::new(status, format_args!("{device}: {function} failed with status {code}")))
}

/// The layout of one operand, in cuBLAS's terms. cuBLAS is column-major, so it is given each matrix's transpose.
struct OperandLayout {
    operation: cublasOperation_t,
    leading: c_int,
    stride: i64,
}

impl OperandLayout {
    fn new(starts: &stoker_kernels::View, [rows, columns]: [usize; 2], [row, column]: [isize; 2]) -> Option<Self> {
        let stride = match starts.axes() {
            [] => 0,
            [only] if only.stride >= 0 => only.stride as i64,
            _ => return None,
        };
        // The leading dimension: the distance between `count` contiguous runs. The stride of an axis of extent 1 is
        // ignored.
        let leading = |count: usize, apart: isize, length: usize, step: isize| {
            let apart = if count == 1 { length } else { usize::try_from(apart).ok()? };
            c_int::try_from(apart).ok().filter(|_| (step == 1 || length == 1) && apart >= length)
        };
        // A row-major matrix, read as column-major, is already its transpose.
        let by_rows = leading(rows, row, columns, column).map(|leading| (cublasOperation_t::CUBLAS_OP_N, leading));
        let (operation, leading) =
            by_rows.or_else(|| Some((cublasOperation_t::CUBLAS_OP_T, leading(columns, column, rows, row)?)))?;
        Some(Self { operation, leading, stride })
    }
}

/// The arguments of one GEMM call, `[batch, m, k]` by `[batch, k, n]`, except for the addresses.
pub(super) struct Gemm {
    functions: &'static CublasApi,
    is_double: bool,
    /// `m`, `n`, `k` and the batch.
    sizes: [c_int; 4],
    operands: [OperandLayout; 2],
}

impl Gemm {
    pub(super) fn new(device: &Device, kernel: &Kernel) -> Option<Self> {
        let Work::MatMul(MatMul { batch, m, n, k, strides, .. }) = kernel.work else { return None };
        if device.kind() != "gpu" || !matches!(kernel.element, Element::F32 | Element::F64) || batch > MAX_BATCH {
            return None;
        }
        let [m_size, n_size, k_size, batch] = [m, n, k, batch].map(|size| c_int::try_from(size).ok());
        let operand = |input: usize, shape| OperandLayout::new(&kernel.inputs[input].view, shape, strides[input]);
        let (sizes, operands) = ([m_size?, n_size?, k_size?, batch?], [operand(0, [m, k])?, operand(1, [k, n])?]);
        Some(Self { functions: functions()?, is_double: kernel.element == Element::F64, sizes, operands })
    }
}

/// A cuBLAS handle. It keeps the default math mode, which never rounds to TF32.
struct Handle(cublasHandle_t, Device);

// SAFETY: cuBLAS lets any thread use a handle, one at a time, and each is only reached through a mutex.
unsafe impl Send for Handle {}

/// Destroying a handle synchronises its whole device, so unused ones are kept for the next stream.
static SPARE: PerProcess<Mutex<Vec<Handle>>> = PerProcess::new();

/// One stream's handle, which its first matrix multiplication creates.
#[derive(Default)]
pub(super) struct Cublas(Mutex<Option<Handle>>);

impl Cublas {
    /// Queues the multiplication on the stream.
    ///
    /// # Safety
    /// The addresses are of memory on the stream's device, which is laid out as `gemm` says and stays valid until the
    /// work has ended.
    pub(super) unsafe fn queue(&self, stream: &Stream, gemm: &Gemm, inputs: &[usize], output: usize) -> Result<()> {
        let (device, mut own) = (stream.device(), self.0.lock());
        let _spans = stream.spans("device.launch", |label| label.name("cublas"));
        device.while_current(&mut || {
            let handle = match &*own {
                Some(handle) => handle.0,
                None => own.insert(Handle::bound_to(stream, gemm.functions)?).0,
            };
            let Gemm { sizes: [m, n, k, batch], operands: [a, b], .. } = gemm;
            // A row-major C = AB is the column-major C^T = B^T A^T, so the operands are swapped.
            macro_rules! call {
                ($function:ident) => {
                    (gemm.functions.$function)(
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
            // SAFETY: the handle belongs to the current context and is locked. By this function's contract, the
            // addresses hold matrices of these sizes and strides until the work has ended.
            let code = unsafe {
                if gemm.is_double { call!(cublasDgemmStridedBatched) } else { call!(cublasSgemmStridedBatched) }
            };
            check_status(device, "cuBLAS's matrix product", code)
        })
    }
}

impl Handle {
    /// Takes a spare handle or creates one, and binds it to the stream. The stream's device must be current.
    fn bound_to(stream: &Stream, functions: &CublasApi) -> Result<Self> {
        let device = stream.device();
        let spare = SPARE.get().lock().extract_if(.., |spare| spare.1 == *device).next();
        let mut raw = spare.map_or(ptr::null_mut(), |spare| spare.0);
        if raw.is_null() {
            // SAFETY: `raw` is writable, and the device is current.
            check_status(device, "cublasCreate", preserved(|| unsafe { (functions.cublasCreate_v2)(&mut raw) }))?;
        }
        // SAFETY: the handle and the stream are live, and belong to the same context.
        let code = unsafe { (functions.cublasSetStream_v2)(raw, stream.raw_for_library().unwrap_or_default().cast()) };
        let handle = || Self(raw, device.clone());
        check_status(device, "cublasSetStream", code)
            .map(|()| handle())
            .inspect_err(|_| SPARE.get().lock().push(handle()))
    }
}

impl Drop for Cublas {
    fn drop(&mut self) {
        if let Some(handle) = self.0.get_mut().take().filter(|handle| !handle.1.is_inherited()) {
            SPARE.get().lock().push(handle);
        }
    }
}
