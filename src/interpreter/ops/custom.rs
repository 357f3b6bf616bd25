//! Operators that a host brings.

use super::{Argument, Description};
use crate::abi::stoker_array;
use crate::device::{Device, Stream, Wait};
use crate::error::{Result, bail};

/// A type of operator that a host has registered. No lock is held while a method runs.
pub trait Custom: Send + Sync + 'static {
    /// The type's name.
    fn name(&self) -> &str;

    /// The shape rule. `attributes` is a JSON object.
    fn describe(&self, attributes: &str, inputs: &[Option<Argument>], output_count: usize) -> Result<Vec<Description>>;

    /// Whether the shape rule reads this input's elements.
    fn reads_value(&self, _input: usize) -> bool {
        false
    }

    /// Whether the kernel takes memory of this device, which is not the CPU. Otherwise it is given host memory.
    fn runs_on(&self, _device: &Device) -> bool {
        false
    }

    /// The devices, or types of device, whose memory the kernel takes, for the list of operators.
    fn devices(&self) -> Vec<String> {
        vec!["cpu".to_owned()]
    }

    /// The kernel: it fills the outputs, or queues the work that does on the call's stream.
    fn run(&self, call: &CustomArgs<'_>) -> Result<()>;

    /// The gradient rule, if there is one.
    fn gradient(&self) -> Option<CustomGradient<'_>> {
        None
    }

    /// Waits for the host's code that is running, and has whatever would run more of it fail.
    fn revoke(&self, _wait: &Wait<'_>) -> Result<()> {
        bail!(Unsupported, "its definition cannot be revoked")
    }
}

/// One run of a [`Custom`] operator's kernel. Every array is dense, and an omitted input is all zeroes.
pub struct CustomArgs<'a> {
    /// A JSON object.
    pub attributes: &'a str,
    /// To be read only.
    pub inputs: &'a [stoker_array],
    /// To be filled.
    pub outputs: &'a [stoker_array],
    /// The stream whose device the arrays are on, or `None` if they are in host memory.
    pub stream: Option<&'a Stream>,
}

/// The operator that differentiates a [`Custom`] one.
///
/// It is made with the same attributes. It takes the saved inputs, the saved outputs and every output's gradient, and
/// gives a gradient for each input of a floating-point type.
#[derive(Clone, Copy, Debug)]
pub struct CustomGradient<'a> {
    /// Its type, which may be a built-in one.
    pub type_name: &'a str,
    /// Bit `i` saves input `i`.
    pub saved_inputs: u64,
    /// Bit `i` saves output `i`.
    pub saved_outputs: u64,
}
