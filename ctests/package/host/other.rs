//! Someone else's Rust archive, with its own copy of the standard library and another allocator.

#[global_allocator]
static ALLOCATOR: std::alloc::System = std::alloc::System;

#[unsafe(no_mangle)]
pub extern "C" fn other_catches_a_panic() -> i32 {
    std::panic::set_hook(Box::new(|_| {}));
    std::panic::catch_unwind(|| panic!("{}", vec![1; 100].len())).is_err().into()
}
