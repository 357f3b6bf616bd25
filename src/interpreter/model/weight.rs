//! The values of a model that are known before it runs, and the forms in which they are kept.

use std::sync::Arc;

use serde_json::json;

use super::graph::ValueId;
use super::opsets::built_in;
use crate::device::Wait;
use crate::error::Result;
use crate::interpreter::eager::{Channel, Constant};
use crate::interpreter::ops::Description;
use crate::sys::lock::Mutex;

/// A constant that is kept as it was read, or packed into panels, or both. Either form gives the other exactly.
struct Weight {
    description: Description,
    forms: Mutex<Forms>,
}

struct Forms {
    plain: Option<Constant>,
    /// Its panels and, for a matrix, those of its transpose.
    panels: [Option<Constant>; 2],
}

#[derive(Clone)]
struct Known {
    weight: Arc<Weight>,
    is_transposed: bool,
}

/// An item for each value of a model. A clone shares the elements.
#[derive(Clone, Default)]
pub(super) struct Constants(Vec<Option<Known>>);

impl Constants {
    /// Adds a value that is not known.
    pub fn new_value(&mut self) -> ValueId {
        self.0.push(None);
        self.0.len() - 1
    }

    pub fn value_count(&self) -> usize {
        self.0.len()
    }

    pub fn set(&mut self, value: ValueId, constant: Constant) {
        let description = constant.description().clone();
        let weight = Weight { description, forms: Mutex::new(Forms { plain: Some(constant), panels: [None, None] }) };
        self.0[value] = Some(Known { weight: Arc::new(weight), is_transposed: false });
    }

    /// Makes `value` the transpose of a known matrix, without a copy.
    pub fn set_transposed(&mut self, value: ValueId, matrix: ValueId) {
        self.0[value] = self.0[matrix].clone().map(|known| Known { is_transposed: !known.is_transposed, ..known });
    }

    pub fn forget(&mut self, value: ValueId) {
        self.0[value] = None;
    }

    pub fn is_known(&self, value: ValueId) -> bool {
        self.0[value].is_some()
    }

    pub fn description(&self, value: ValueId) -> Option<Description> {
        let Known { weight, is_transposed } = self.0[value].as_ref()?;
        let mut description = weight.description.clone();
        if *is_transposed {
            description.shape.reverse();
        }
        Some(description)
    }

    /// Equal for values that are views of one weight.
    pub fn identity(&self, value: ValueId) -> Option<usize> {
        Some(Arc::as_ptr(&self.0[value].as_ref()?.weight).addr())
    }

    /// The value, if it is known and has not been packed, which a small one never is.
    pub fn plain(&self, value: ValueId) -> Option<Constant> {
        let Known { weight, is_transposed } = self.0[value].as_ref()?;
        let plain = weight.forms.lock().plain.clone()?;
        Some(if *is_transposed { plain.transposed() } else { plain })
    }

    /// A known value. If it is kept only as panels, they are unpacked on `cpu`.
    pub fn get(&self, value: ValueId, cpu: &Channel) -> Result<Constant> {
        if let Some(plain) = self.plain(value) {
            return Ok(plain);
        }
        let Known { weight, is_transposed } = self.0[value].as_ref().expect("the value is known");
        let (index, panels) = {
            let forms = weight.forms.lock();
            (0..2).find_map(|index| Some((index, forms.panels[index].clone()?))).expect("a weight has some form")
        };
        let (wait, shape) = (Wait::forever(), &weight.description.shape[..]);
        let unpack = built_in("UnpackPanels", json!({"shape": shape, "transposed": index}))?;
        let plain = cpu.apply(&unpack, &[&cpu.constant(&panels, None, &wait)?])?.into_constant(&wait)?;
        Ok(if *is_transposed { plain.transposed() } else { plain })
    }

    /// The panels of known `float32` weights. Unless `keeps_plain`, they are from now on its only form.
    pub fn panels(&self, value: ValueId, keeps_plain: bool, cpu: &Channel) -> Result<Constant> {
        let Known { weight, is_transposed } = self.0[value].as_ref().expect("the value is known");
        let (index, packed) = (usize::from(*is_transposed), weight.forms.lock().panels.clone());
        let panels = packed[index].clone().map_or_else(|| cpu.pack_into_panels(&self.get(value, cpu)?), Ok)?;
        let forms = &mut *weight.forms.lock();
        forms.plain.take_if(|_| !keeps_plain);
        Ok(forms.panels[index].get_or_insert(panels).clone())
    }
}
