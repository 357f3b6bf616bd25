//! The library's exports, under their C names. `build.rs` takes their signatures from the library's source.

use std::ffi::{CString, c_char, c_void};
use std::sync::OnceLock;

use pyo3::exceptions::PyImportError;
use pyo3::prelude::*;

use crate::abi::*;

macro_rules! exports {
    ($(fn $name:ident($($parameter:ident: $kind:ty),* $(,)?) -> $result:ty;)*) => {
        struct Exports {
            $($name: unsafe extern "C" fn($($kind),*) -> $result,)*
        }

        impl Exports {
            /// # Safety
            /// `library` is the `dlopen` handle of Stoker's library.
            #[allow(clippy::missing_transmute_annotations)]
            unsafe fn find(library: *mut c_void) -> PyResult<Self> {
                // SAFETY: each symbol is the function whose signature its field was made from.
                Ok(unsafe { Self { $($name: std::mem::transmute(symbol(library, stringify!($name))?),)* } })
            }
        }

        $(
            #[inline]
            #[allow(dead_code, clippy::too_many_arguments)]
            pub unsafe fn $name($($parameter: $kind),*) -> $result {
                // SAFETY: the caller keeps to the header's contract for this function.
                unsafe { (EXPORTS.get().expect("the module is initialised").$name)($($parameter),*) }
            }
        )*
    };
}

include!(concat!(env!("OUT_DIR"), "/exports.rs"));

static EXPORTS: OnceLock<Exports> = OnceLock::new();

/// # Safety
/// `library` is a `dlopen` handle.
unsafe fn symbol(library: *mut c_void, name: &str) -> PyResult<*mut c_void> {
    // SAFETY: `library` is open, and the name is a C string.
    let address = unsafe { libc::dlsym(library, CString::new(name)?.as_ptr()) };
    if address.is_null() {
        return Err(PyImportError::new_err(format!(
            "Stoker's library has no {name}, so it is older than this package"
        )));
    }
    Ok(address)
}

/// Finds the exports in the very library that ctypes calls, so that both see the same handles.
pub fn init(py: Python<'_>) -> PyResult<()> {
    let library: usize = py.import("stoker._library")?.getattr("DLOPEN_HANDLE")?.extract()?;
    // SAFETY: that module opened the library, which is never unloaded.
    _ = EXPORTS.set(unsafe { Exports::find(std::ptr::with_exposed_provenance_mut(library)) }?);
    Ok(())
}
