//! Custom operators, which the host program defines.

use super::{Description, OpInput};
use crate::abi::stoker_array;
use crate::device::{Device, Stream, Wait};
use crate::error::{Result, bail};

/// A type of operator that the host program has registered. No lock is held while a method runs.
pub trait Custom: Send + Sync + 'static {
    /// The type's name.
    fn name(&self) -> &str;

    /// The shape rule. `attributes` is a JSON object.
    fn describe(&self, attributes: &str, inputs: &[Option<OpInput>], output_count: usize) -> Result<Vec<Description>>;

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

    /// The kernel. It fills the outputs, or queues work on the stream that will fill them.
    fn run(&self, args: &CustomArgs<'_>) -> Result<()>;

    /// The gradient rule, if there is one.
    fn gradient(&self) -> Option<CustomGradient<'_>> {
        None
    }

    /// Waits for the callbacks that are running, and makes every later call that needs one fail.
    fn revoke(&self, _wait: &Wait<'_>) -> Result<()> {
        bail!(Unsupported, "its definition cannot be revoked")
    }
}

/// The arguments of one run of a [`Custom`] operator's kernel. Every array is dense. For an omitted input, every field
/// is zero.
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
