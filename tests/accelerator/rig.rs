//! Runs one kernel on the CPU and on each device.

use std::ffi::{CString, c_char};
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;
use std::{mem, ptr};

use stoker::Result;
use stoker::internal::accelerator::{Accelerator, Launcher};
use stoker::internal::device::{self, Buffer, Device, DeviceName, Wait};
use stoker::internal::{log, platform};
use stoker_kernels::cpu::{CpuKernel, Scratch, SingleThread};
use stoker_kernels::{Element, Expression, Kernel, Operand, Operation, View, Work};

/// An input, with the memory that its view reaches and no more.
#[derive(Clone)]
pub struct Input {
    pub operand: Operand,
    pub bytes: Vec<u8>,
    /// The offset of position 0, in bytes.
    pub start: usize,
}

impl Input {
    pub fn dense(element: Element, bytes: Vec<u8>) -> Self {
        Self { operand: Operand { element, view: View::dense(bytes.len() / element.size()) }, bytes, start: 0 }
    }
}

pub struct Case {
    pub kernel: Kernel,
    inputs: Vec<Input>,
}

/// Only a broken test waits this long.
pub fn wait() -> Wait<'static> {
    Wait::new(Duration::from_secs(300))
}

/// An entry point of the stand-in driver. `F` is its signature.
unsafe fn standin<F: Copy>(name: &std::ffi::CStr) -> F {
    // SAFETY: the library is the stand-in, and by this function's contract `F` is the symbol's function pointer type.
    unsafe { mem::transmute_copy(&platform::load("libcuda.so.1").unwrap().symbol(name).unwrap()) }
}

pub fn standin_calls(function: &str) -> u64 {
    let function = CString::new(function).unwrap();
    // SAFETY: the signature is the one in `standin.h`, and `function` is a C string that outlives the call.
    unsafe { standin::<unsafe extern "C" fn(*const c_char) -> u64>(c"standin_calls")(function.as_ptr()) }
}

/// OpenCL, and CUDA on the stand-in.
pub fn accelerators() -> [Accelerator; 2] {
    static DEVICES: OnceLock<[Device; 2]> = OnceLock::new();
    let open = || {
        let target = Path::new(env!("CARGO_MANIFEST_DIR")).join("target");
        let folders = format!("{0}/standin:{0}/standin/cublas:{0}/tools/cuda-nvrtc", target.display());
        log::set_flag("STOKER_LIBRARY_PATH", Some(&folders)).unwrap();
        log::set_flag("STOKER_CACHE", Some("memory")).unwrap();
        // Each buffer is then an allocation of its own, whose bounds the stand-in checks.
        stoker::internal::sys::fault::plan("pool.share:skip");
        // SAFETY: the plug-in is ours, and the function is as `standin.h` declares it.
        unsafe {
            device::load_plugin(&target.join("debug/libstoker_opencl.so")).expect("run `make faults-lib` first");
            let set = standin::<unsafe extern "C" fn(*const c_char, *const c_char)>(c"standin_set");
            set(c"STANDIN_ARCH".as_ptr(), c"250".as_ptr());
        }
        ["opencl0", "gpu0"].map(|name| Device::open(&DeviceName::parse(Some(name)).unwrap()).unwrap())
    };
    DEVICES.get_or_init(open).each_ref().map(|device| Accelerator::new(device.create_stream().unwrap()).unwrap())
}

/// The first input's elements.
pub fn identity(element: Element) -> Expression {
    let mut expression = Expression::default();
    expression.push(Operation::Input(0), element);
    expression
}

fn aligned(bytes: &[u8]) -> Vec<u64> {
    let mut words = vec![0_u64; bytes.len().div_ceil(8)];
    // SAFETY: `words` is a new allocation of at least `bytes.len()` bytes.
    unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), words.as_mut_ptr().cast(), bytes.len()) };
    words
}

impl Case {
    pub fn new(work: Work, inputs: Vec<Input>, element: Element, count: usize) -> Self {
        let operands = inputs.iter().map(|input| input.operand.clone()).collect();
        Self { kernel: Kernel { work, inputs: operands, element, count }, inputs }
    }

    pub fn map(expression: Expression, inputs: Vec<Input>, count: usize) -> Self {
        let element = expression.element();
        Self::new(Work::Map(expression), inputs, element, count)
    }

    fn size(&self) -> usize {
        self.kernel.count * self.kernel.element.size()
    }

    pub fn on_cpu(&self) -> Vec<u8> {
        let memory: Vec<_> = self.inputs.iter().map(|input| aligned(&input.bytes)).collect();
        let start = |(words, input): (&Vec<u64>, &Input)| words.as_ptr().cast::<u8>().wrapping_add(input.start);
        let starts: Vec<_> = memory.iter().zip(&self.inputs).map(start).collect();
        let mut output = vec![0_u64; self.size().div_ceil(8)];
        // SAFETY: the memory is as the kernel describes it.
        unsafe {
            CpuKernel::new(self.kernel.clone()).run(
                &starts,
                &[output.as_mut_ptr().cast()],
                Scratch::default(),
                &SingleThread,
            )
        }
        .unwrap();
        output.into_iter().flat_map(u64::to_ne_bytes).take(self.size()).collect()
    }

    pub fn on(&self, accelerator: &Accelerator) -> Result<Vec<u8>> {
        self.launch(accelerator, &accelerator.prepare(&self.kernel, &wait())?)
    }

    pub fn launch(&self, accelerator: &Accelerator, launcher: &Launcher) -> Result<Vec<u8>> {
        let (stream, wait) = (accelerator.stream(), wait());
        let upload = |input: &Input| {
            let buffer = stream.allocate(input.bytes.len(), &wait).unwrap();
            // SAFETY: the bytes outlive the waits below.
            unsafe { stream.write((&buffer, 0), input.bytes.as_ptr(), input.bytes.len(), &wait) }.unwrap();
            buffer
        };
        let buffers: Vec<Buffer> = self.inputs.iter().map(upload).collect();
        let starts: Vec<_> =
            buffers.iter().zip(&self.inputs).map(|(all, input)| all.fix().addr() + input.start).collect();
        let (output, mut bytes) = (stream.allocate(self.size(), &wait)?, vec![0; self.size()]);
        // SAFETY: the memory is as the kernel describes it, and outlives the wait.
        let queued = unsafe {
            (launcher.launch(accelerator, &starts, output.fix().addr(), &wait))
                .and_then(|()| stream.read(bytes.as_mut_ptr(), (&output, 0), bytes.len(), &wait))
        };
        stream.sync_within(&wait).and(queued).map(|()| bytes)
    }

    /// Each device gives what the CPU does, to within `ulps` of a real's last place.
    pub fn check(&self, accelerators: &[Accelerator], ulps: impl Fn(usize) -> f64) {
        let (expected, element) = (self.on_cpu(), self.kernel.element);
        for accelerator in accelerators {
            let (found, device) = (self.on(accelerator).unwrap(), accelerator.stream().device());
            let pairs = found.chunks(element.size()).zip(expected.chunks(element.size()));
            for (position, (found, expected)) in pairs.enumerate() {
                let inputs = || self.inputs.iter().map(|input| input.at(position)).collect::<Vec<_>>();
                assert!(
                    agree(element, found, expected, ulps(position)),
                    "{device} gave {found:x?} for {expected:x?} at {position}, where the inputs are {:x?}, of {:?}",
                    inputs(),
                    self.kernel
                );
            }
        }
    }
}

impl Input {
    fn at(&self, position: usize) -> Option<&[u8]> {
        let size = self.operand.element.size();
        let start = self.start.checked_add_signed(self.operand.view.offset(position) * size as isize)?;
        self.bytes.get(start..start + size)
    }
}

/// Every NaN is like every other, and where there is a tolerance, zero's sign is free.
fn agree(element: Element, a: &[u8], b: &[u8], ulps: f64) -> bool {
    let near = |x: f64, y: f64, epsilon: f64, least: f64| {
        x.is_nan() && y.is_nan() || ulps > 0.0 && y.is_finite() && (x - y).abs() <= ulps * epsilon * y.abs().max(least)
    };
    let above = |bytes: &[u8], infinity| u16::from_ne_bytes(bytes.try_into().unwrap()) & 0x7fff > infinity;
    let halves = |part| a.chunks(a.len() / 2).zip(b.chunks(a.len() / 2)).all(|(a, b)| agree(part, a, b, ulps));
    a == b
        || match element {
            Element::F16 => above(a, 0x7c00) && above(b, 0x7c00),
            Element::Bf16 => above(a, 0x7f80) && above(b, 0x7f80),
            Element::F32 => {
                let [x, y] = [a, b].map(|bytes| f32::from_ne_bytes(bytes.try_into().unwrap()).into());
                near(x, y, f32::EPSILON.into(), f32::MIN_POSITIVE.into())
            }
            Element::F64 => {
                let [x, y] = [a, b].map(|bytes| f64::from_ne_bytes(bytes.try_into().unwrap()));
                near(x, y, f64::EPSILON, f64::MIN_POSITIVE)
            }
            Element::C64 => halves(Element::F32),
            Element::C128 => halves(Element::F64),
            _ => false,
        }
}
