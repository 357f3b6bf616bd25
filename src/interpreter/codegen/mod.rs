//! From a [`stoker_kernels::Kernel`] to source for a device, and the launches that run it.
//!
//! A [`Program`] is all that decides a source. Sizes, strides and constants are arguments, and kernels that only move
//! elements know only their size, so one program serves many kernels. `text/` holds what the languages share.

mod functions;
mod plan;
mod program;

pub use plan::{Parameter, Plan, Step};
pub use program::Program;

/// The threads of a block, in every launch.
pub const THREADS: u32 = 256;

/// The rows and columns of a matrix product that one block makes.
const TILE: usize = 64;

/// What a device's compiler takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// CUDA C.
    Cuda,
    /// OpenCL C.
    OpenCl,
}

impl Language {
    /// The language that a device's properties call so, if source is generated for it.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "cuda" => Some(Self::Cuda),
            "opencl" => Some(Self::OpenCl),
            _ => None,
        }
    }

    /// That of a source's file name.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Cuda => "cu",
            Self::OpenCl => "cl",
        }
    }

    /// What the compiler must be told. Without contraction, a fused chain rounds as its operators do one by one.
    pub fn options(self) -> &'static [&'static str] {
        match self {
            Self::Cuda => &["--fmad=false"],
            Self::OpenCl => &[],
        }
    }

    /// The bytes of arguments that every device takes.
    pub fn most_argument_bytes(self) -> usize {
        match self {
            Self::Cuda => 4096,
            Self::OpenCl => 1024,
        }
    }

    fn prelude(self) -> &'static str {
        match self {
            Self::Cuda => include_str!("text/cuda.h"),
            Self::OpenCl => include_str!("text/opencl.h"),
        }
    }
}
