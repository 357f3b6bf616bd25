//! Scopes, for C.

use std::ffi::c_char;

use super::arguments::{c_text, file_path, items, known_flags, optional_text_within, output, outputs, sized, text};
use super::boundary::boundary;
use super::channel::ChannelObject;
use super::handles::{self, Borrowed, Kind, Object, Typed};
use super::hold::{Hold, return_text};
use super::limits::{self, check_limit};
use super::stream::Interruptible;
use super::tensor::{TensorObject, return_tensors};
use crate::abi::{
    STOKER_FOREVER, STOKER_LOAD_MAP, STOKER_SCOPE_LOCAL, stoker_channel, stoker_handle, stoker_load_options,
    stoker_scope, stoker_status, stoker_tensor,
};
use crate::error::{Error, Result, error};
use crate::interpreter::checkpoint::{self, LoadOptions};
use crate::interpreter::scope::{Lookup, Scope};

type ScopeObject = Interruptible<Scope>;

impl Object for ScopeObject {
    fn describe(&self) -> serde_json::Value {
        self.object.describe()
    }

    fn released(&self) {
        self.interrupt();
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for ScopeObject {
    const KIND: Kind = Kind::Scope;
}

fn borrow(scope: stoker_scope) -> Result<Borrowed<ScopeObject>> {
    handles::borrow(scope)
}

fn lookup(flags: u32) -> Result<Lookup> {
    known_flags(flags, STOKER_SCOPE_LOCAL, "flags")?;
    Ok(if flags == 0 { Lookup::Inherited } else { Lookup::Local })
}

fn miss(name: &str) -> Error {
    error!(Miss, "the scope has no tensor {name:?}")
}

/// Creates an empty scope for the tensors of a channel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_scope_create(channel: stoker_channel, scope: *mut stoker_scope) -> stoker_status {
    boundary(|| {
        // SAFETY: `scope` is NULL or writable.
        let (scope, channel) = (unsafe { output(scope, "scope") }?, handles::borrow::<ChannelObject>(channel)?);
        scope.write(handles::insert(Interruptible::new(Scope::new(&channel.object)))?);
        Ok(())
    })
}

/// Creates an empty scope that also sees the names of `parent` and its ancestors, and keeps those scopes alive.
///
/// A scope can have up to 1024 ancestors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_scope_create_child(parent: stoker_scope, child: *mut stoker_scope) -> stoker_status {
    boundary(|| {
        // SAFETY: `child` is NULL or writable.
        unsafe { output(child, "child") }?.write(handles::insert(Interruptible::new(borrow(parent)?.object.child()?))?);
        Ok(())
    })
}

/// Binds a name to a tensor in this scope, replacing any earlier binding here and hiding any in an ancestor.
///
/// A name is any non-empty text. The scope keeps the tensor alive, and the caller still releases its own handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_scope_set(
    scope: stoker_scope,
    name: *const c_char,
    tensor: stoker_tensor,
) -> stoker_status {
    boundary(|| {
        let (scope, tensor) = (borrow(scope)?, handles::borrow::<TensorObject>(tensor)?);
        // SAFETY: `name` is NULL or a C string.
        scope.object.set(unsafe { text(name, "name") }?, &tensor.tensor)
    })
}

/// Looks up a name in the scope and then in its ancestors, nearest first. Returns `STOKER_MISS` if none has it.
///
/// The caller releases the new handle. A tape treats it as the same tensor that was set. `flags` is 0 or
/// `STOKER_SCOPE_LOCAL`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_scope_get(
    scope: stoker_scope,
    name: *const c_char,
    flags: u32,
    tensor: *mut stoker_tensor,
) -> stoker_status {
    boundary(|| {
        let (scope, lookup) = (borrow(scope)?, lookup(flags)?);
        // SAFETY: `name` is NULL or a C string; `tensor` is NULL or writable.
        let (name, destination) = unsafe { (text(name, "name")?, outputs(tensor, 1, "tensor")?) };
        return_tensors(destination, || Ok([scope.object.get(name, lookup).ok_or_else(|| miss(name))?]))
    })
}

/// Removes a name from this scope, or returns `STOKER_MISS`. Its ancestors are not changed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_scope_remove(scope: stoker_scope, name: *const c_char) -> stoker_status {
    boundary(|| {
        // SAFETY: `name` is NULL or a C string.
        let (scope, name) = (borrow(scope)?, unsafe { text(name, "name") }?);
        scope.object.remove(name).map(drop).ok_or_else(|| miss(name))
    })
}

/// Renames a tensor in this scope. If it fails, with `STOKER_E_NOT_FOUND` or `STOKER_E_EXISTS`, nothing has changed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_scope_rename(
    scope: stoker_scope,
    name: *const c_char,
    new_name: *const c_char,
) -> stoker_status {
    // SAFETY: `name` and `new_name` are NULL or C strings.
    boundary(|| unsafe { borrow(scope)?.object.rename(text(name, "name")?, text(new_name, "new_name")?) })
}

/// Returns the names that `stoker_scope_get` would find with these flags, as a sorted JSON array of strings.
///
/// It is valid until the caller releases `hold`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_scope_list(
    scope: stoker_scope,
    flags: u32,
    json: *mut *const c_char,
    hold: *mut stoker_handle,
) -> stoker_status {
    boundary(|| {
        let names = serde_json::Value::from_iter(borrow(scope)?.object.list(lookup(flags)?).into_keys());
        // SAFETY: `json` and `hold` are NULL or writable.
        unsafe { return_text(&names.to_string(), json, "json", hold) }
    })
}

/// The body of the exports that return an array of strings.
unsafe fn return_texts(
    texts: impl Iterator<Item = String>,
    first: *mut *const *const c_char,
    what: &str,
    count: *mut usize,
    hold: *mut stoker_handle,
) -> Result<()> {
    // SAFETY: the three outputs are NULL or writable.
    let (first, count, hold) = unsafe { (output(first, what)?, output(count, "count")?, output(hold, "hold")?) };
    let texts = Vec::from_iter(texts.map(|text| c_text(&text).into_bytes_with_nul()));
    let addresses = Vec::from_iter(texts.iter().map(|text| text.as_ptr().expose_provenance()));
    let (start, length) = (addresses.as_ptr().cast(), addresses.len());
    hold.write(handles::insert(Hold::new((texts, addresses)))?);
    first.write(start);
    count.write(length);
    Ok(())
}

/// As `stoker_scope_list`, but returns an array of `count` strings, which is valid until the caller releases `hold`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_scope_names(
    scope: stoker_scope,
    flags: u32,
    names: *mut *const *const c_char,
    count: *mut usize,
    hold: *mut stoker_handle,
) -> stoker_status {
    boundary(|| {
        let all = borrow(scope)?.object.list(lookup(flags)?).into_keys();
        // SAFETY: the three outputs are NULL or writable.
        unsafe { return_texts(all, names, "names", count, hold) }
    })
}

/// Sets a key of this scope's metadata: text that is saved in its checkpoints. A NULL `value` removes the key.
///
/// It hides the same key in an ancestor. Keys that start with `stoker.` are reserved.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_scope_set_metadata(
    scope: stoker_scope,
    key: *const c_char,
    value: *const c_char,
) -> stoker_status {
    boundary(|| {
        let scope = borrow(scope)?;
        // SAFETY: `key` and `value` are NULL or C strings.
        let (key, value) =
            unsafe { (text(key, "key")?, optional_text_within(value, limits::MAX_METADATA_BYTES, "value")?) };
        scope.object.set_metadata(key, value)
    })
}

/// Returns the value for a key in the metadata of the scope or its nearest ancestor, or `STOKER_MISS`.
///
/// It is valid until the caller releases `hold`. `flags` is 0 or `STOKER_SCOPE_LOCAL`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_scope_get_metadata(
    scope: stoker_scope,
    key: *const c_char,
    flags: u32,
    value: *mut *const c_char,
    hold: *mut stoker_handle,
) -> stoker_status {
    boundary(|| {
        // SAFETY: `key` is NULL or a C string; `value` and `hold` are NULL or writable.
        let (key, ..) = unsafe { (text(key, "key")?, output(value, "value")?, output(hold, "hold")?) };
        let found = borrow(scope)?.object.get_metadata(key, lookup(flags)?);
        let found = found.ok_or_else(|| error!(Miss, "the scope has no metadata {key:?}"))?;
        // SAFETY: `value` and `hold` are NULL or writable.
        unsafe { return_text(&found, value, "value", hold) }
    })
}

/// Returns all that `stoker_scope_get_metadata` would find with these flags, as a JSON object of strings.
///
/// It is valid until the caller releases `hold`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_scope_list_metadata(
    scope: stoker_scope,
    flags: u32,
    json: *mut *const c_char,
    hold: *mut stoker_handle,
) -> stoker_status {
    boundary(|| {
        let metadata = serde_json::Value::from_iter(borrow(scope)?.object.list_metadata(lookup(flags)?));
        // SAFETY: `json` and `hold` are NULL or writable.
        unsafe { return_text(&metadata.to_string(), json, "json", hold) }
    })
}

/// Returns the keys of `stoker_scope_list_metadata` as a sorted array of `count` strings, which is valid until the
/// caller releases `hold`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_scope_metadata_keys(
    scope: stoker_scope,
    flags: u32,
    keys: *mut *const *const c_char,
    count: *mut usize,
    hold: *mut stoker_handle,
) -> stoker_status {
    boundary(|| {
        let all = borrow(scope)?.object.list_metadata(lookup(flags)?).into_keys();
        // SAFETY: the three outputs are NULL or writable.
        unsafe { return_texts(all, keys, "keys", count, hold) }
    })
}

/// Saves the tensors that `stoker_scope_list` names as a safetensors file, which is synced to disk before this returns.
///
/// The file has the metadata that `stoker_scope_list_metadata` returns, plus `"format": "pt"` unless that sets
/// `format`. It replaces any old file atomically: after a failure or a crash the old one is intact. `timeout_ms` limits
/// the wait for the tensors to be computed. A tensor that failed is an error, and so is `complex128`, which safetensors
/// lacks.
///
/// A symbolic link at `path` is followed, and the old file's permissions are kept. A killed process leaves a
/// `.stoker-*.tmp` only if the file system lacks `O_TMPFILE`, or the kill comes just before the rename.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_scope_save(
    scope: stoker_scope,
    path: *const c_char,
    flags: u32,
    timeout_ms: i64,
) -> stoker_status {
    boundary(|| {
        // SAFETY: `path` is NULL or a C string.
        let (scope, path) = (borrow(scope)?, unsafe { file_path(path) }?);
        scope.object.save(path, lookup(flags)?, &scope.wait(timeout_ms)?)
    })
}

/// Loads every tensor of a checkpoint into this scope, on the channel's device. After an error nothing is set.
///
/// `path` is a safetensors file, a sharded checkpoint's index, whose name ends in `.json`, or a folder that has
/// `model.safetensors` or `model.safetensors.index.json`. Shards are looked for beside `path` itself, even if that is a
/// symbolic link. An index whose shard has an absolute name, or one with `..`, is refused.
///
/// It also sets the files' metadata, except the reserved keys. A missing file gives `STOKER_E_NOT_FOUND`, and a damaged
/// one `STOKER_E_IO`. Damaged elements are detected only in files that Stoker wrote, which have a checksum.
///
/// Keys of the scope's metadata that the files lack are kept.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_scope_load(scope: stoker_scope, path: *const c_char) -> stoker_status {
    // SAFETY: `path` is NULL or a C string.
    unsafe { stoker_scope_load_with(scope, path, std::ptr::null()) }
}

/// As `stoker_scope_load`, but can load only some tensors, or map the files. `options` may be NULL.
///
/// A name that the checkpoint lacks gives `STOKER_E_NOT_FOUND`. Only the shards that have the chosen tensors are
/// opened. A checksum covers a whole file, so it is not checked if some of the file's tensors are left out.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_scope_load_with(
    scope: stoker_scope,
    path: *const c_char,
    options: *const stoker_load_options,
) -> stoker_status {
    // SAFETY: `path` is NULL or a C string. `options` is NULL or valid, and has NULL or `name_count` C strings.
    boundary(|| unsafe {
        let (scope, path, mut chosen) = (borrow(scope)?, file_path(path)?, LoadOptions::default());
        if !options.is_null() {
            let options = sized(options, "options")?;
            known_flags(options.flags, STOKER_LOAD_MAP, "options->flags")?;
            known_flags(options.reserved, 0, "options->reserved")?;
            chosen.maps = options.flags & STOKER_LOAD_MAP != 0;
            let count = check_limit(options.name_count, limits::MAX_TENSORS, "options->name_count")?;
            let names = items(options.names, count, "options->names")?.iter();
            let names = names.map(|&name| text(name, "an item of options->names")).collect::<Result<_>>()?;
            chosen.names = (!options.names.is_null()).then_some(names);
        }
        scope.object.load_with(path, &chosen, &scope.wait(STOKER_FOREVER)?)
    })
}

/// Returns the sorted names of the tensors that `stoker_scope_load` would load, and reads only a header or an index.
///
/// The array of `count` strings is valid until the caller releases `hold`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_checkpoint_names(
    path: *const c_char,
    names: *mut *const *const c_char,
    count: *mut usize,
    hold: *mut stoker_handle,
) -> stoker_status {
    // SAFETY: `path` is NULL or a C string, and the three outputs are NULL or writable.
    boundary(|| unsafe { return_texts(checkpoint::names(file_path(path)?)?.into_iter(), names, "names", count, hold) })
}
