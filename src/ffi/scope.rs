//! Scopes, for C.

use std::ffi::c_char;

use super::arguments::{file_path, known_flags, optional_text_within, output, outputs, text};
use super::channel::ChannelObject;
use super::guard::guard;
use super::handles::{self, Borrowed, Kind, Object, Typed};
use super::hold::return_text;
use super::limits;
use super::stream::Awaited;
use super::tensor::{TensorObject, return_tensors};
use crate::abi::{
    STOKER_FOREVER, STOKER_SCOPE_LOCAL, stoker_channel, stoker_handle, stoker_scope, stoker_status, stoker_tensor,
};
use crate::error::{Error, Result, error};
use crate::interpreter::eager::{Reach, Scope};

type ScopeObject = Awaited<Scope>;

impl Object for ScopeObject {
    fn describe(&self) -> serde_json::Value {
        self.object.describe()
    }

    fn released(&self) {
        self.abandon();
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for ScopeObject {
    const KIND: Kind = Kind::Scope;
}

fn borrow(scope: stoker_scope) -> Result<Borrowed<ScopeObject>> {
    handles::borrow(scope)
}

fn reach(flags: u32) -> Result<Reach> {
    known_flags(flags, STOKER_SCOPE_LOCAL, "flags")?;
    Ok(if flags == 0 { Reach::Inherited } else { Reach::Local })
}

fn miss(name: &str) -> Error {
    error!(Miss, "the scope has no tensor {name:?}")
}

/// Creates an empty scope for the tensors of a channel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_scope_create(channel: stoker_channel, scope: *mut stoker_scope) -> stoker_status {
    guard(|| {
        // SAFETY: the caller's pointer is NULL or writable.
        let (scope, channel) = (unsafe { output(scope, "scope") }?, handles::borrow::<ChannelObject>(channel)?);
        scope.write(handles::insert(Awaited::new(Scope::new(&channel.object)))?);
        Ok(())
    })
}

/// Creates an empty scope that sees the names of `parent` and its ancestors, up to 1024 in all, and keeps them alive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_scope_create_child(parent: stoker_scope, child: *mut stoker_scope) -> stoker_status {
    guard(|| {
        // SAFETY: the caller's pointer is NULL or writable.
        unsafe { output(child, "child") }?.write(handles::insert(Awaited::new(borrow(parent)?.object.child()?))?);
        Ok(())
    })
}

/// Names a tensor in this scope, in place of any that had the name here. The caller still releases its own handle.
///
/// A name is any text but the empty one. It hides the same name in an ancestor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_scope_set(
    scope: stoker_scope,
    name: *const c_char,
    tensor: stoker_tensor,
) -> stoker_status {
    guard(|| {
        let (scope, tensor) = (borrow(scope)?, handles::borrow::<TensorObject>(tensor)?);
        // SAFETY: the caller's pointer is NULL or a C string.
        scope.object.set(unsafe { text(name, "name") }?, &tensor.tensor)
    })
}

/// Gives a new handle to the tensor of this name in the scope or its nearest ancestor, or `STOKER_MISS`.
///
/// To a tape it is the same tensor that was set. `flags` is 0 or `STOKER_SCOPE_LOCAL`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_scope_get(
    scope: stoker_scope,
    name: *const c_char,
    flags: u32,
    tensor: *mut stoker_tensor,
) -> stoker_status {
    guard(|| {
        let (scope, reach) = (borrow(scope)?, reach(flags)?);
        // SAFETY: the caller's pointers are NULL or valid.
        let (name, place) = unsafe { (text(name, "name")?, outputs(tensor, 1, "tensor")?) };
        return_tensors(place, || Ok([scope.object.get(name, reach).ok_or_else(|| miss(name))?]))
    })
}

/// Takes a name out of this scope, or gives `STOKER_MISS`. Its ancestors are left alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_scope_remove(scope: stoker_scope, name: *const c_char) -> stoker_status {
    guard(|| {
        // SAFETY: the caller's pointer is NULL or a C string.
        let (scope, name) = (borrow(scope)?, unsafe { text(name, "name") }?);
        scope.object.remove(name).map(drop).ok_or_else(|| miss(name))
    })
}

/// Changes a name in this scope. It fails with `STOKER_E_NOT_FOUND` or `STOKER_E_EXISTS`, and then changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_scope_rename(
    scope: stoker_scope,
    name: *const c_char,
    new_name: *const c_char,
) -> stoker_status {
    // SAFETY: the caller's pointers are NULL or C strings.
    guard(|| unsafe { borrow(scope)?.object.rename(text(name, "name")?, text(new_name, "new_name")?) })
}

/// Gives the names that `stoker_scope_get` would find with these flags, as a sorted JSON array of strings.
///
/// It lives until `hold` is released.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_scope_list(
    scope: stoker_scope,
    flags: u32,
    json: *mut *const c_char,
    hold: *mut stoker_handle,
) -> stoker_status {
    guard(|| {
        let names = serde_json::Value::from_iter(borrow(scope)?.object.list(reach(flags)?).into_keys());
        // SAFETY: the caller's pointers are NULL or writable.
        unsafe { return_text(&names.to_string(), json, "json", hold) }
    })
}

/// Sets a key of this scope's metadata, which is text that its checkpoints carry. A NULL `value` removes the key.
///
/// It hides the same key in an ancestor. Keys that start with `stoker.` are reserved.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_scope_set_metadata(
    scope: stoker_scope,
    key: *const c_char,
    value: *const c_char,
) -> stoker_status {
    guard(|| {
        let scope = borrow(scope)?;
        // SAFETY: the caller's pointers are NULL or C strings.
        let (key, value) =
            unsafe { (text(key, "key")?, optional_text_within(value, limits::METADATA_BYTES, "value")?) };
        scope.object.set_metadata(key, value)
    })
}

/// Gives the value for a key in the metadata of the scope or its nearest ancestor, or `STOKER_MISS`.
///
/// It lives until `hold` is released. `flags` is 0 or `STOKER_SCOPE_LOCAL`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_scope_get_metadata(
    scope: stoker_scope,
    key: *const c_char,
    flags: u32,
    value: *mut *const c_char,
    hold: *mut stoker_handle,
) -> stoker_status {
    guard(|| {
        // SAFETY: the caller's pointers are NULL or valid.
        let (key, ..) = unsafe { (text(key, "key")?, output(value, "value")?, output(hold, "hold")?) };
        let found = borrow(scope)?.object.get_metadata(key, reach(flags)?);
        let found = found.ok_or_else(|| error!(Miss, "the scope has no metadata {key:?}"))?;
        // SAFETY: the caller's pointers are writable.
        unsafe { return_text(&found, value, "value", hold) }
    })
}

/// Gives all that `stoker_scope_get_metadata` would find with these flags, as a JSON object of strings.
///
/// It lives until `hold` is released.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_scope_list_metadata(
    scope: stoker_scope,
    flags: u32,
    json: *mut *const c_char,
    hold: *mut stoker_handle,
) -> stoker_status {
    guard(|| {
        let metadata = serde_json::Value::from_iter(borrow(scope)?.object.list_metadata(reach(flags)?));
        // SAFETY: the caller's pointers are NULL or writable.
        unsafe { return_text(&metadata.to_string(), json, "json", hold) }
    })
}

/// Saves the tensors that `stoker_scope_list` names as a safetensors file, which is on the disk when this returns.
///
/// It has the metadata that `stoker_scope_list_metadata` gives, and `"format": "pt"` unless that has another `format`.
/// The file replaces any other in one step: after a failure or a crash the old one is whole. `timeout_ms` bounds the
/// wait for the tensors to be computed, and a tensor that failed is an error. Safetensors has no `complex128`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_scope_save(
    scope: stoker_scope,
    path: *const c_char,
    flags: u32,
    timeout_ms: i64,
) -> stoker_status {
    guard(|| {
        // SAFETY: the caller's pointer is NULL or a C string.
        let (scope, path) = (borrow(scope)?, unsafe { file_path(path) }?);
        scope.object.save(path, reach(flags)?, &scope.wait(timeout_ms)?)
    })
}

/// Sets every tensor of a safetensors file in this scope, on the channel's device. After an error it has set none.
///
/// It sets each key of the file's metadata too, but for the reserved ones.
/// A missing file gives `STOKER_E_NOT_FOUND`, and a damaged one `STOKER_E_IO`. Damage to the elements is found only in
/// Stoker's own files, which have a checksum.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_scope_load(scope: stoker_scope, path: *const c_char) -> stoker_status {
    guard(|| {
        // SAFETY: the caller's pointer is NULL or a C string.
        let (scope, path) = (borrow(scope)?, unsafe { file_path(path) }?);
        scope.object.load(path, &scope.wait(STOKER_FOREVER)?)
    })
}
