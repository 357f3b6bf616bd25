//! Generates CUDA C or OpenCL C for a [`stoker_kernels::Kernel`], and plans the launches that run it.
//!
//! A [`Program`] holds everything that decides a source. Sizes, strides and constants are passed as arguments, and a
//! kernel that only moves elements depends only on their size, so one program serves many kernels.
//!
//! `text/` has the templates, which both languages share. A source is part of its cache key, so any edit there, even to
//! a comment, makes users compile again.

mod functions;
mod launch_plan;
mod program;

pub use launch_plan::{LaunchPlan, LaunchStep, Parameter};
pub use program::Program;

/// The threads of a block, in every launch.
pub const THREADS: u32 = 256;

/// The side of the square tile that one block of a matrix multiplication computes.
const TILE: usize = 64;

/// The language that a device's compiler takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// CUDA C.
    Cuda,
    /// OpenCL C.
    OpenCl,
}

impl Language {
    /// The language with this name in a device's properties, if source is generated for it.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "cuda" => Some(Self::Cuda),
            "opencl" => Some(Self::OpenCl),
            _ => None,
        }
    }

    /// The extension of a source file.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Cuda => "cu",
            Self::OpenCl => "cl",
        }
    }

    /// The compiler's options. FMA contraction is off, so that a fused chain rounds as its operators do one by one.
    pub fn options(self) -> &'static [&'static str] {
        match self {
            Self::Cuda => &["--fmad=false"],
            Self::OpenCl => &[],
        }
    }

    /// The most bytes of kernel arguments that every device of this language accepts.
    pub fn max_argument_bytes(self) -> usize {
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
