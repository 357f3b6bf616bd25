//! Weights in the form that a kernel packs them to. Tensors never change, so that form is kept with their storage.

use stoker_kernels::cpu::Packing;

use super::memory::{Allocation, HostAllocator};
use crate::sys::lock::Mutex;

/// A storage keeps at most so many forms: one for the forward pass, and one for the backward pass.
const MAX_FORMS: usize = 2;

struct Form {
    /// Where the weights start in their storage.
    offset: usize,
    format: Vec<isize>,
    /// Unless the weights are constant, it waits for their second use, since those being trained are used only once.
    memory: Allocation,
}

// SAFETY: a form owns its memory, which is not tied to a thread.
unsafe impl Send for Form {}

/// The packed forms of one storage. Those of a model's constant are shared by every channel that runs it.
#[derive(Default)]
pub(super) struct PackedWeights {
    forms: Mutex<Vec<Form>>,
    is_constant: bool,
}

impl PackedWeights {
    /// For weights that will be used again, and so are packed on their first use.
    pub(super) fn of_constant() -> Self {
        Self { is_constant: true, ..Self::default() }
    }

    /// Notes a use of the weights at `offset`, and returns their packed form or null. `pack` fills a new one.
    pub(super) fn get(
        &self,
        offset: usize,
        packing: &Packing,
        host: &HostAllocator,
        pack: impl FnOnce(*mut u8),
    ) -> *const u8 {
        let is_match = |form: &Form| form.offset == offset && form.format == packing.format;
        let mut forms = self.forms.lock();
        let index = match forms.iter().position(is_match) {
            Some(index) if forms[index].memory.exists() => return forms[index].memory.start,
            Some(index) => index,
            None if forms.len() == MAX_FORMS => return std::ptr::null(),
            None => {
                forms.push(Form { offset, format: packing.format.clone(), memory: Allocation::default() });
                if !self.is_constant {
                    return std::ptr::null();
                }
                forms.len() - 1
            }
        };
        drop(forms);
        // Without the memory, the kernel packs as it goes.
        let Ok(mut memory) = host.allocate(packing.bytes) else { return std::ptr::null() };
        pack(memory.start);
        let mut forms = self.forms.lock();
        if !forms[index].memory.exists() {
            std::mem::swap(&mut forms[index].memory, &mut memory);
        }
        forms[index].memory.start
    }
}
