//! Converts C arguments into checked Rust values. `what` is always the parameter's name in the header.
//!
//! Each unsafe function here requires that its pointer is NULL, or valid for the declared type and count for `'a`.

use std::ffi::{CStr, CString, OsStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::str::Utf8Error;
use std::time::Duration;
use std::{ptr, slice};

use super::limits::{self, check_limit};
use crate::abi::{STOKER_FOREVER, stoker_release_fn};
use crate::error::{Result, bail, error};
use crate::sys::Timeout;

/// No struct will ever be larger, so a larger `struct_size` is uninitialised.
const MAX_STRUCT_SIZE: usize = 4096;

/// An output parameter. Check it before the work starts, and write it only once nothing can fail.
#[inline]
pub(super) unsafe fn output<'a, T>(pointer: *mut T, what: &str) -> Result<&'a mut MaybeUninit<T>> {
    // SAFETY: `pointer` is NULL or writable.
    Ok(&mut unsafe { outputs(pointer, 1, what) }?[0])
}

/// An output array of `count` items.
#[inline]
pub(super) unsafe fn outputs<'a, T>(pointer: *mut T, count: usize, what: &str) -> Result<&'a mut [MaybeUninit<T>]> {
    if count == 0 {
        return Ok(&mut []);
    }
    check_range(pointer, count, what)?;
    // SAFETY: `check_range` passed, and a pointer that is not NULL is writable for `count` items.
    Ok(unsafe { slice::from_raw_parts_mut(pointer.cast(), count) })
}

/// Writes a result that the caller may decline by passing NULL.
#[inline]
pub(super) unsafe fn write_optional<T>(pointer: *mut T, value: T) {
    if !pointer.is_null() {
        // SAFETY: a pointer that is not NULL is writable for one `T`.
        unsafe { pointer.write_unaligned(value) };
    }
}

/// `count` items. `(NULL, 0)` is valid and empty.
#[inline]
pub(super) unsafe fn items<'a, T>(pointer: *const T, count: usize, what: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    check_range(pointer, count, what)?;
    // SAFETY: `check_range` passed, and a pointer that is not NULL points to `count` initialised items.
    Ok(unsafe { slice::from_raw_parts(pointer, count) })
}

/// As `items`, for a list whose only limit is `MAX_ITEMS`.
pub(super) unsafe fn list<'a, T>(pointer: *const T, count: usize, what: &str) -> Result<&'a [T]> {
    if count > limits::MAX_ITEMS {
        bail!(Limit, "{what} has {count} items, but the most is {}", limits::MAX_ITEMS);
    }
    // SAFETY: `pointer` is NULL or points to `count` items.
    unsafe { items(pointer, count, what) }
}

/// The bytes of a `key` and its `key_size`.
#[inline]
pub(super) unsafe fn key_bytes<'a>(key: *const c_void, size: usize) -> Result<&'a [u8]> {
    // SAFETY: `key` is NULL or points to `size` bytes.
    unsafe { items(key.cast(), check_limit(size, limits::MAX_KEY_BYTES, "key_size")?, "key") }
}

#[inline]
fn check_range<T>(pointer: *const T, count: usize, what: &str) -> Result<()> {
    if pointer.is_null() {
        bail!(Argument, "{what} is NULL");
    }
    if !pointer.is_aligned() {
        bail!(Argument, "{what} is not aligned for its type");
    }
    if count > isize::MAX as usize / size_of::<T>() {
        bail!(Argument, "{what} cannot have {count} items: no memory is that large");
    }
    Ok(())
}

/// UTF-8 text that must not be NULL.
pub(super) unsafe fn text<'a>(pointer: *const c_char, what: &str) -> Result<&'a str> {
    // SAFETY: `pointer` is NULL or a C string.
    unsafe { optional_text(pointer, what) }?.ok_or_else(|| error!(Argument, "{what} is NULL"))
}

/// UTF-8 text, or NULL.
pub(super) unsafe fn optional_text<'a>(pointer: *const c_char, what: &str) -> Result<Option<&'a str>> {
    // SAFETY: `pointer` is NULL or a C string.
    unsafe { optional_text_within(pointer, limits::MAX_TEXT_BYTES, what) }
}

/// UTF-8 text of up to `max` bytes.
#[cfg(feature = "eager")]
pub(super) unsafe fn text_within<'a>(pointer: *const c_char, max: usize, what: &str) -> Result<&'a str> {
    // SAFETY: `pointer` is NULL or a C string.
    unsafe { optional_text_within(pointer, max, what) }?.ok_or_else(|| error!(Argument, "{what} is NULL"))
}

/// UTF-8 text of up to `max` bytes, or NULL.
pub(super) unsafe fn optional_text_within<'a>(
    pointer: *const c_char,
    max: usize,
    what: &str,
) -> Result<Option<&'a str>> {
    // The message does not quote the text, since it may hold a password.
    let invalid = |why: Utf8Error| error!(Argument, "{what} is not UTF-8 at byte {}", why.valid_up_to());
    let decode = |text: &'a OsStr| str::from_utf8(text.as_bytes()).map_err(invalid);
    // SAFETY: `pointer` is NULL or a C string.
    unsafe { os_str_within(pointer, max, what) }?.map(decode).transpose()
}

/// A path or an argument, which need not be UTF-8, or NULL.
pub(super) unsafe fn optional_os_str<'a>(pointer: *const c_char, what: &str) -> Result<Option<&'a OsStr>> {
    // SAFETY: `pointer` is NULL or a C string.
    unsafe { os_str_within(pointer, limits::MAX_TEXT_BYTES, what) }
}

#[inline]
unsafe fn os_str_within<'a>(pointer: *const c_char, max: usize, what: &str) -> Result<Option<&'a OsStr>> {
    // SAFETY: `pointer` is NULL or a C string.
    match unsafe { optional_c_text(pointer) }.map(CStr::to_bytes) {
        Some(bytes) if bytes.len() > max => bail!(Limit, "{what} has {} bytes, but the most is {max}", bytes.len()),
        bytes => Ok(bytes.map(OsStr::from_bytes)),
    }
}

/// Any C string, however long, or NULL.
pub(super) unsafe fn optional_c_text<'a>(pointer: *const c_char) -> Option<&'a CStr> {
    // SAFETY: a pointer that is not NULL points to a NUL-terminated string that outlives `'a`.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) })
}

/// The name of a file, in any encoding.
pub(super) unsafe fn file_path<'a>(path: *const c_char) -> Result<&'a Path> {
    // SAFETY: `path` is NULL or a C string.
    let path = unsafe { optional_os_str(path, "path") }?.filter(|path| !path.is_empty());
    Ok(Path::new(path.ok_or_else(|| error!(Argument, "path is NULL or empty"))?))
}

/// Converts text to a C string. An interior NUL would truncate it, so it becomes `?`.
pub(super) fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "?")).unwrap_or_default()
}

/// Parses a `timeout_ms`.
#[inline]
pub(super) fn timeout(milliseconds: i64) -> Result<Timeout> {
    match u64::try_from(milliseconds) {
        Ok(milliseconds) => Ok(Some(Duration::from_millis(milliseconds))),
        Err(_) if milliseconds == STOKER_FOREVER => Ok(None),
        Err(_) => bail!(Argument, "timeout_ms is {milliseconds}; use 0 to poll, more to wait, or STOKER_FOREVER"),
    }
}

/// Parses a `limit_ms`. 0 gives `None`, which means the default.
pub(super) fn time_limit(milliseconds: i64, what: &str) -> Result<Option<Timeout>> {
    let invalid = |_| error!(Argument, "{what} is {milliseconds}; use 0 for the default, more, or STOKER_FOREVER");
    (milliseconds != 0).then(|| timeout(milliseconds).map_err(invalid)).transpose()
}

/// Refuses flag bits outside `known`.
#[inline]
pub(super) fn known_flags<T: Into<u64>>(flags: T, known: T, what: &str) -> Result<()> {
    match flags.into() & !known.into() {
        0 => Ok(()),
        unknown => bail!(Argument, "{what} has bits that this version of Stoker does not know: {unknown:#x}"),
    }
}

/// Reads a struct that starts with `struct_size`. Fields that the caller's version lacks are zero.
///
/// `T` must be a `repr(C)` struct without padding, for which any bytes are valid.
pub(super) unsafe fn sized<T: Copy>(pointer: *const T, what: &str) -> Result<T> {
    // SAFETY: every such struct starts with a `size_t`.
    let size = unsafe { struct_size(pointer, what) }?;
    // SAFETY: `pointer` is not NULL, and is readable for its `struct_size`, which is `size`.
    let given = unsafe { slice::from_raw_parts(pointer.cast::<u8>(), size) };
    let (known, tail) = given.split_at(size.min(size_of::<T>()));
    if tail.iter().any(|&byte| byte != 0) {
        bail!(Unsupported, "{what} sets fields past byte {}, which this version of Stoker does not know", known.len());
    }
    let mut value = MaybeUninit::<T>::zeroed();
    // SAFETY: `known` is no longer than `T`, and any bytes are valid for `T`.
    unsafe {
        ptr::copy_nonoverlapping(known.as_ptr(), value.as_mut_ptr().cast(), known.len());
        Ok(value.assume_init())
    }
}

/// Writes the fields of `value` that fit in the caller's `struct_size`, and zeroes any that this version lacks.
pub(super) unsafe fn write_sized<T: Copy>(pointer: *mut T, value: &T, what: &str) -> Result<()> {
    const SKIP: usize = size_of::<usize>();
    // SAFETY: `pointer` is NULL or writable for its `struct_size`, and at most `size_of::<T>()` bytes of `value` are
    // read.
    unsafe {
        let size = struct_size(pointer, what)?;
        let fields = pointer.cast::<u8>().add(SKIP);
        fields.write_bytes(0, size - SKIP);
        fields.copy_from_nonoverlapping(ptr::from_ref(value).cast::<u8>().add(SKIP), size.min(size_of::<T>()) - SKIP);
    }
    Ok(())
}

pub(super) unsafe fn struct_size<T>(pointer: *const T, what: &str) -> Result<usize> {
    // SAFETY: `pointer` is NULL or points to a struct that starts with a `size_t`.
    let size = unsafe { items(pointer.cast::<usize>(), 1, what) }?[0];
    // Every version's size is a multiple of a pointer's. Any other could truncate a pointer field.
    if !(1..=MAX_STRUCT_SIZE).contains(&size) || !size.is_multiple_of(align_of::<usize>()) {
        bail!(Argument, "{what}->struct_size is {size}; set it to the size of the struct");
    }
    Ok(size)
}

/// A callback's `void *user`. The header allows the library to pass it back on any thread.
#[derive(Clone, Copy)]
pub(super) struct UserData(*mut c_void);

// SAFETY: the library never reads through the pointer.
unsafe impl Send for UserData {}
// SAFETY: the library never reads through the pointer.
unsafe impl Sync for UserData {}

impl UserData {
    pub(super) fn new(pointer: *mut c_void) -> Self {
        Self(pointer)
    }

    pub(super) fn get(self) -> *mut c_void {
        self.0
    }
}

/// A release callback as a closure. Dropping the closure does not call it.
pub(super) unsafe fn release_callback(release: stoker_release_fn, user: *mut c_void) -> impl FnOnce() + Send + Sync {
    let user = UserData::new(user);
    move || {
        if let Some(release) = release {
            // SAFETY: the host keeps `release` and `user` valid until this call, and the closure runs at most once.
            unsafe { release(user.get()) }
        }
    }
}
