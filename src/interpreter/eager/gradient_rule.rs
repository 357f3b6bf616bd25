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
    /// This backward operator computes the gradients. The second, if there is one, does less work when only the first
    /// output gets a gradient, as a batch normalisation's does. It reads nothing that the first does not.
    Graph(Arc<Backward>, Option<Arc<Backward>>),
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
                backprop: {
                    let only_first = Vec::from_iter((0..has_gradient.len()).map(|output| output == 0));
                    let is_within = |ours: &[bool], all: &[bool]| ours.iter().zip(all).all(|(ours, all)| ours <= all);
                    let reads_less = |other: &Arc<Backward>| {
                        is_within(&other.saved_inputs, &backward.saved_inputs)
                            && is_within(&other.saved_outputs, &backward.saved_outputs)
                    };
                    let has_others =
                        backward.saved_gradients[1..].contains(&true) && has_gradient[0] && !op.has_custom_type();
                    let narrow = has_others
                        .then(|| op.backward(&key.arguments, &mask.inputs, &only_first, policy.eager, policy));
                    let narrow = narrow.and_then(|narrow| narrow.ok()?).filter(reads_less);
                    Backprop::Graph(backward, narrow)
                },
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
