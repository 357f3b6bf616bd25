//! Atomic words that every process of this machine shares, whichever user runs it.
//!
//! They are a System V segment. Unlike a mapped file it cannot be truncated, so touching it never raises SIGBUS, and it
//! needs no writable folder. Any user can write it, so nothing that is read from it may decide memory safety.

use std::io;
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::*};

use super::errno::checked;
use crate::sys::fault;

/// Words that stay mapped for the life of the process, and of its forked children.
pub struct AttachedWords<const N: usize> {
    /// They are zero when the segment is made.
    pub words: &'static [AtomicU64; N],
    /// `None` if the segment is unavailable, and the words are private to this process.
    segment: Option<i32>,
}

impl<const N: usize> AttachedWords<N> {
    /// Whether other processes see these words.
    #[inline]
    pub fn is_shared(&self) -> bool {
        self.segment.is_some()
    }
}

/// A segment of `N` words, which is made by the first process that needs it.
pub struct SharedWords<const N: usize> {
    key: i32,
    current: AtomicPtr<AttachedWords<N>>,
    private: &'static [AtomicU64; N],
}

impl<const N: usize> SharedWords<N> {
    /// `key` names the segment, and `private` is the fallback if the system refuses it.
    pub const fn new(key: i32, private: &'static [AtomicU64; N]) -> Self {
        Self { key, current: AtomicPtr::new(ptr::null_mut()), private }
    }

    /// The words. Only the first call in a process asks the system.
    #[inline]
    pub fn get(&self) -> &AttachedWords<N> {
        // SAFETY: a published attachment is never changed or freed.
        unsafe { self.current.load(Acquire).as_ref() }.unwrap_or_else(|| self.refresh(|_| ()))
    }

    /// As `get`, but attaches again if the segment was removed and its key now names another. `on_move` gets the new
    /// words before any other thread of this process uses them.
    #[cold]
    pub fn refresh(&self, on_move: impl FnOnce(&[AtomicU64; N])) -> &AttachedWords<N> {
        let seen = self.current.load(Acquire);
        // SAFETY: a published attachment is never changed or freed.
        let known = unsafe { seen.as_ref() };
        let segment = self.find().ok();
        if let Some(known) = known.filter(|known| segment.is_none() || known.segment == segment) {
            return known;
        }
        let fresh = match (segment.and_then(|segment| Self::attach(segment).ok()), known) {
            (Some(words), _) => AttachedWords { words, segment },
            (None, Some(known)) => return known,
            (None, None) => AttachedWords { words: self.private, segment: None },
        };
        if known.is_some() {
            on_move(fresh.words);
        }
        let fresh = Box::into_raw(Box::new(fresh));
        // SAFETY: a published attachment is never freed. If the exchange fails, no other thread has seen `fresh`.
        unsafe {
            let Err(winner) = self.current.compare_exchange(seen, fresh, AcqRel, Acquire) else { return &*fresh };
            let unused = Box::from_raw(fresh);
            if unused.is_shared() {
                libc::shmdt(unused.words.as_ptr().cast());
            }
            &*winner
        }
    }

    /// Finds or creates the segment. The kernel refuses an existing one that has fewer than `N` words.
    fn find(&self) -> io::Result<i32> {
        fault::check("sys.shared_words")?;
        // SAFETY: `shmget` takes only integers, and changes no memory of this process.
        checked(unsafe { libc::shmget(self.key, size_of::<[AtomicU64; N]>(), libc::IPC_CREAT | 0o666) })
    }

    fn attach(segment: i32) -> io::Result<&'static [AtomicU64; N]> {
        // SAFETY: the kernel chooses the address, so nothing that exists is replaced.
        let start = unsafe { libc::shmat(segment, ptr::null(), 0) };
        checked(start as isize)?;
        // SAFETY: the mapping starts on a page, has at least `N` words, is valid with any bytes, and stays mapped.
        Ok(unsafe { &*start.cast() })
    }
}
