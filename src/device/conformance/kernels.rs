//! Cases about compiling and launching.

use super::{Fixture, require};
use crate::device::{Argument, Buffer, Grid, Source};
use crate::error::{Result, Status, bail};

const GRID: Grid = Grid { blocks: [5, 3, 1], threads: [32, 2, 1], shared_bytes: 0 };
const THREADS: u32 = 5 * 3 * 32 * 2;

const CUDA: &str = r#"
extern "C" __global__ void count(unsigned *out, unsigned first) {
  unsigned x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  unsigned place = y * gridDim.x * blockDim.x + x;
  out[place] = first + place * STEP;
}"#;

const OPENCL: &str = r"
kernel void count(global uint *out, uint first) {
  uint place = get_global_id(1) * get_global_size(0) + get_global_id(0);
  out[place] = first + place * STEP;
}";

fn text(fixture: &Fixture) -> Result<&'static str> {
    match fixture.device.properties()?.language.as_str() {
        "cuda" => Ok(CUDA),
        "opencl" => Ok(OPENCL),
        _ => bail!(Unsupported, "{} takes neither CUDA C nor OpenCL C", fixture.device),
    }
}

pub(super) fn bad_source_gives_diagnostics(fixture: &mut Fixture) -> Result<()> {
    match fixture.device.compile(&Source::new(text(fixture)?)) {
        Ok(_) => bail!(Device, "source with an undefined name compiled"),
        Err(error) if error.status() == Status::Compile && error.message().contains("STEP") => Ok(()),
        Err(error) => Err(error),
    }
}

/// Runs a kernel that counts from 1000 in threes, into a buffer after its first number.
fn count(fixture: &mut Fixture) -> Result<Buffer> {
    let stream = fixture.stream.clone();
    let compiled = fixture.device.compile(&Source { text: text(fixture)?, options: &["-DSTEP=3"] })?;
    // SAFETY: the image is as the compiler made it.
    let module = unsafe { fixture.device.load_module(&compiled.image) }?;
    let missing = module.kernel("absent").err().map(|error| error.status());
    require!(missing == Some(Status::NotFound), "a kernel that does not exist gave {missing:?}");

    let buffer = fixture.upload(&stream, &[0; 4 + 4 * THREADS as usize])?;
    let (address, first) = (buffer.address(), 1000_u32.to_ne_bytes());
    let arguments = [Argument::Address(address.start().addr() + 4), Argument::Value(first[..].into())];
    fixture.delay(&stream)?;
    // SAFETY: these are the kernel's arguments, and it writes one number for each thread.
    unsafe { stream.launch(&module.kernel("count")?, GRID, &arguments) }.map(|()| buffer)
}

pub(super) fn a_kernel_loads_and_launches(fixture: &mut Fixture) -> Result<()> {
    count(fixture).and_then(|_| fixture.stream.sync_within(&fixture.wait))
}

pub(super) fn a_kernel_computes(fixture: &mut Fixture) -> Result<()> {
    let (stream, buffer) = (fixture.stream.clone(), count(fixture)?);
    let wanted = [0].into_iter().chain((0..THREADS).map(|index| 1000 + index * 3)).flat_map(u32::to_ne_bytes);
    fixture.expect_in(&stream, &buffer, &wanted.collect::<Vec<_>>(), "after a kernel")
}
