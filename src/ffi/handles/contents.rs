//! Type-erased storage for a slot's object: inline if it fits, as buffers, tensors and cache values do, and else boxed.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;

use super::Object;

type Inline = MaybeUninit<[usize; 5]>;

pub(super) struct Contents {
    inline: UnsafeCell<Inline>,
    vtable: UnsafeCell<MaybeUninit<&'static Vtable>>,
}

// SAFETY: both fields are written only while the slot is free, and an `Object` is `Sync`.
unsafe impl Sync for Contents {}

/// The operations on an object whose type the caller does not know.
struct Vtable {
    object: unsafe fn(&Contents) -> &dyn Object,
    destroy: unsafe fn(&Contents, bool),
}

const fn fits<T>() -> bool {
    size_of::<T>() <= size_of::<Inline>() && align_of::<T>() <= align_of::<Inline>()
}

impl Contents {
    /// # Safety
    /// It is empty, and nothing else can reach it.
    #[inline(always)]
    pub(super) unsafe fn fill<T: Object>(&self, object: T) {
        let inline = self.inline.get();
        // SAFETY: nothing else can reach the storage, and `fits` chooses a form that has its size and alignment.
        unsafe {
            let vtable = const { &Vtable { object: |this| this.get::<T>(), destroy: Self::destroy_as::<T> } };
            (*self.vtable.get()).write(vtable);
            if fits::<T>() { inline.cast::<T>().write(object) } else { inline.cast::<Box<T>>().write(Box::new(object)) }
        }
    }

    /// # Safety
    /// It holds a `T` for as long as the result is used.
    #[inline(always)]
    pub(super) unsafe fn get<T>(&self) -> &T {
        let inline = self.inline.get();
        // SAFETY: `fill` stored a `T` in the form that `fits::<T>` chooses, and it has not been destroyed.
        unsafe { if fits::<T>() { &*inline.cast::<T>() } else { &*inline.cast::<Box<T>>() } }
    }

    /// # Safety
    /// It holds an object for as long as the result is used.
    #[inline(always)]
    pub(super) unsafe fn object(&self) -> &dyn Object {
        // SAFETY: `fill` stored the vtable of the object's type.
        unsafe { ((*self.vtable.get()).assume_init().object)(self) }
    }

    /// Drops the object, after calling its `released` if `notify` is set.
    ///
    /// # Safety
    /// It holds an object that nothing else can reach.
    #[inline(always)]
    pub(super) unsafe fn destroy(&self, notify: bool) {
        // SAFETY: `fill` stored the vtable of the object's type, and nothing else can reach the object.
        unsafe { ((*self.vtable.get()).assume_init().destroy)(self, notify) }
    }

    unsafe fn destroy_as<T: Object>(&self, notify: bool) {
        let inline = self.inline.get();
        // SAFETY: `fill` stored a `T` in the form that `fits::<T>` chooses, and nothing else can reach it.
        unsafe {
            if notify {
                self.get::<T>().released();
            }
            if fits::<T>() { inline.cast::<T>().drop_in_place() } else { inline.cast::<Box<T>>().drop_in_place() }
        }
    }
}
