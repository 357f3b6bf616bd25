//! Weights in the form that a kernel packs them to. Tensors never change, so that form is kept with their storage.

use stoker_kernels::cpu::Packing;

use super::memory::{Allocation, HostAllocator};

/// A storage keeps at most so many forms: one for the forward pass, and one for the backward pass.
const MAX_FORMS: usize = 2;

struct Form {
    /// Where the weights start in their storage.
    offset: usize,
    format: Vec<isize>,
    /// It does not exist until the second use, since weights that are being trained are used only once.
    memory: Allocation,
}

/// The packed forms of one storage.
#[derive(Default)]
pub(super) struct PackedWeights(Vec<Form>);

impl PackedWeights {
    /// Notes a use of the weights at `offset`, and returns their packed form or null. `pack` fills a new one.
    pub(super) fn get(
        &mut self,
        offset: usize,
        packing: &Packing,
        host: &HostAllocator,
        pack: impl FnOnce(*mut u8),
    ) -> *const u8 {
        let Some(form) = self.0.iter_mut().find(|form| form.offset == offset && form.format == packing.format) else {
            if self.0.len() < MAX_FORMS {
                self.0.push(Form { offset, format: packing.format.clone(), memory: Allocation::default() });
            }
            return std::ptr::null();
        };
        // Without the memory, the kernel packs as it goes.
        if !form.memory.exists()
            && let Ok(memory) = host.allocate(packing.bytes)
        {
            pack(memory.start);
            form.memory = memory;
        }
        form.memory.start
    }
}
