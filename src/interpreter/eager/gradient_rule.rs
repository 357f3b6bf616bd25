//! Gradient rules: how gradients go back through one plan, and which tensors a tape must save for that.

use std::sync::Arc;

use smallvec::SmallVec;

use super::context::DeviceContext;
use crate::error::{Error, error};
use crate::interpreter::ops::{Backward, Policy};
use crate::interpreter::planning::{Layout, PlanKey};

/// Which gradients a tape needs of an operator.
#[derive(PartialEq, Eq)]
pub(super) struct GradientMask {
    /// Which inputs need gradients.
    pub(super) inputs: SmallVec<[bool; 16]>,
    /// How many outputs may get one.
    pub(super) outputs: usize,
}

pub(super) struct GradientRule {
    pub(super) backprop: Backprop,
    pub(super) outputs: Vec<Arc<Layout>>,
    /// The inputs that get gradients, and the inputs and outputs that are saved.
    pub(super) targets: Vec<usize>,
    pub(super) saved_inputs: Vec<usize>,
    pub(super) saved_outputs: Vec<usize>,
}

pub(super) enum Backprop {
    /// This backward operator computes the gradients.
    Graph(Arc<Backward>),
    /// The gradient moves back to this device.
    MoveTo(Option<Arc<DeviceContext>>),
    /// The operator has no gradient. That is an error only if a gradient reaches its outputs.
    Blocked(Error),
}

fn true_indices(mask: &[bool]) -> Vec<usize> {
    (0..mask.len()).filter(|&index| mask[index]).collect()
}

impl GradientRule {
    /// Gives `None` if no gradient passes the operator. This may call a host's shape rule.
    pub(super) fn new(
        key: &PlanKey,
        outputs: Vec<Arc<Layout>>,
        mask: &GradientMask,
        lacks_gradient: bool,
        policy: &Policy,
    ) -> Option<Self> {
        let may_get =
            |(index, output): (usize, &Arc<Layout>)| index < mask.outputs && output.description.dtype.is_real();
        let has_gradient: Vec<_> = outputs.iter().enumerate().map(may_get).collect();
        let op = &key.specialized_op();
        // Complex tensors are tracked only so that a gradient which reaches one is an error, and not zero.
        let is_complex = |layout: &Arc<Layout>| layout.description.dtype.is_complex();
        let is_tracked_complex = |(layout, &is_tracked): (&Option<Arc<Layout>>, &bool)| {
            is_tracked && layout.as_ref().is_some_and(is_complex)
        };
        let is_blocked = match has_gradient.contains(&true) {
            true => key.layouts.iter().zip(&mask.inputs).any(is_tracked_complex),
            false if outputs.iter().any(is_complex) => true,
            false => return None,
        };
        if is_blocked {
            let error = error!(
                Unsupported,
                "operator {} takes a complex tensor, which has no gradient; pause the tape to make it a constant",
                op.type_name()
            );
            return Some(Self::saving_nothing(Backprop::Blocked(error), outputs, Vec::new()));
        }
        match op.backward(&key.arguments, &mask.inputs, &has_gradient, policy.eager, policy) {
            Ok(Some(backward)) => Some(Self {
                outputs,
                targets: true_indices(&backward.input_gradients),
                saved_inputs: true_indices(&backward.saved_inputs),
                saved_outputs: true_indices(&backward.saved_outputs),
                backprop: Backprop::Graph(backward),
            }),
            Ok(None) if !lacks_gradient => None,
            Ok(None) => {
                let error = error!(Unsupported, "operator {} was registered without a gradient", op.type_name());
                Some(Self::saving_nothing(Backprop::Blocked(error), outputs, Vec::new()))
            }
            Err(error) => Some(Self::saving_nothing(Backprop::Blocked(error), outputs, Vec::new())),
        }
    }

    pub(super) fn saving_nothing(backprop: Backprop, outputs: Vec<Arc<Layout>>, targets: Vec<usize>) -> Self {
        Self { backprop, outputs, targets, saved_inputs: Vec::new(), saved_outputs: Vec::new() }
    }
}
