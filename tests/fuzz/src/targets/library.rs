//! Shared libraries and the loader's list of them. Nothing is loaded.

use std::os::unix::ffi::OsStrExt;

use stoker::internal::sys::{elf, loader, memory_library};

fn holds(file: &[u8], text: &[u8]) -> bool {
    text.is_empty() || file.windows(text.len()).any(|window| window == text)
}

/// Preparing an image only makes unique symbols weak, and what it needs is named in it.
pub fn elf(file: &[u8]) {
    let mut prepared = file.to_vec();
    let outcome = memory_library::prepare(&mut prepared);
    for (&before, &after) in file.iter().zip(&prepared).filter(|(before, after)| before != after) {
        assert!(outcome.is_ok() && (before >> 4, after) == (10, 2 << 4 | before & 0xf));
    }
    super::with_file(file, |path| {
        if let Ok(needs) = elf::dependencies(path) {
            assert!(needs.libraries.iter().all(|name| holds(file, name.as_bytes())));
        }
    });
}

pub fn loader_cache(file: &[u8]) {
    assert!(loader::listed_in(file, "libc.so.6").iter().all(|path| holds(file, path.as_os_str().as_bytes())));
}
