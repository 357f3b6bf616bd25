//! A tensor without its channel, as the interpreter's internals see it.

use std::sync::Arc;

use super::context::DeviceContext;
use super::storage::Storage;
use crate::abi::stoker_array;
use crate::array::Array;
use crate::interpreter::ops::Description;
use crate::interpreter::planning::Layout;

/// A strided view of a storage. It does not keep its channel alive, so the channel's own state can hold one.
#[derive(Clone)]
pub(super) struct RawTensor {
    pub(super) storage: Arc<Storage>,
    /// Of the first element, in bytes.
    pub(super) offset: usize,
    pub(super) layout: Arc<Layout>,
    /// Identifies it to tapes. A channel gives out ids in increasing order.
    pub(super) id: u64,
}

impl RawTensor {
    #[inline]
    pub(super) fn description(&self) -> &Description {
        &self.layout.description
    }

    /// Its accelerator, or `None` for the CPU.
    #[inline]
    pub(super) fn context(&self) -> Option<&Arc<DeviceContext>> {
        self.storage.context.as_ref()
    }

    #[inline]
    pub(super) fn is_dense_on_host(&self) -> bool {
        self.layout.is_dense && self.storage.is_on_host()
    }

    /// Describes dense elements of its dtype and shape that begin at `start`.
    #[inline(always)]
    pub(super) fn array_at(&self, start: *mut u8) -> stoker_array {
        let description = self.description();
        let array = Array::without_data(description.bytes(), description.dtype, &description.shape);
        stoker_array { data: start.cast(), ..*array.raw() }
    }
}
