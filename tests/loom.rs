//! The queue's ring and event count, compiled against loom's atomics and run in every order that loom can find.

#![allow(dead_code, unsafe_code)]

#[path = "../src/queue/event_count.rs"]
mod event_count;
#[path = "../src/queue/ring.rs"]
mod ring;

mod atomic {
    pub use loom::sync::atomic::{AtomicU32, AtomicU64};
    pub use loom::thread::yield_now;

    pub fn fence_after_update() {
        loom::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
    }
}

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use event_count::{EventCount, Wake};
use loom::cell::UnsafeCell;
use loom::sync::{Condvar, Mutex};
use loom::thread::{self, JoinHandle};
use ring::{Claim, ClaimError, Next, Ring, RingControl, RingEntry, RingOwner, TicketState};

/// An event count with the kernel's side of its futex. A lost wake-up shows as a deadlock.
#[derive(Default)]
struct Futex {
    count: EventCount,
    kernel: Mutex<()>,
    sleepers: Condvar,
}

impl Futex {
    fn wake(&self, wake: Option<Wake>) {
        let Some(wake) = wake else { return };
        let _kernel = self.kernel.lock().unwrap();
        if wake == Wake::One { self.sleepers.notify_one() } else { self.sleepers.notify_all() }
    }

    fn notify(&self) {
        self.wake(self.count.notify());
    }

    /// Waits until `poll` returns a value. Also returns whether it had to sleep.
    fn until<T>(&self, wake: Wake, mut poll: impl FnMut() -> Option<T>) -> (T, bool) {
        let (mut armed, mut slept) = (None, false);
        loop {
            if let Some(found) = poll() {
                return (found, slept);
            }
            match armed.take() {
                None => armed = Some(self.count.prepare_wait(wake)),
                Some(armed) => {
                    let kernel = self.kernel.lock().unwrap();
                    if self.count.0.load(Relaxed) == armed {
                        drop(self.sleepers.wait(kernel));
                    }
                    slept = true;
                }
            }
        }
    }
}

/// Loom reports any two accesses to a slot that the ring has not ordered.
struct Queue {
    control: RingControl,
    entries: Vec<RingEntry>,
    ring_owner: RingOwner,
    slots: Vec<UnsafeCell<u64>>,
    freed: Futex,
    filled: Futex,
}

// SAFETY: the ring gives each slot to one thread at a time, which is what the models check.
unsafe impl Sync for Queue {}

impl Queue {
    fn new(capacity: u32) -> Arc<Self> {
        let (control, entries) = (RingControl::default(), Vec::from_iter((0..capacity).map(|_| RingEntry::default())));
        let ring_owner = RingOwner::new(Ring { control: &control, entries: &entries }, capacity);
        let slots = (0..capacity).map(|_| UnsafeCell::new(0)).collect();
        Arc::new(Self { control, entries, ring_owner, slots, freed: Futex::default(), filled: Futex::default() })
    }

    fn ring(&self) -> Ring<'_> {
        Ring { control: &self.control, entries: &self.entries }
    }

    fn spawn<T: 'static>(self: &Arc<Self>, body: impl FnOnce(&Self) -> T + 'static) -> JoinHandle<T> {
        let queue = self.clone();
        thread::spawn(move || body(&queue))
    }

    fn reserve(&self) -> Claim {
        let mut redos_seen = 0;
        let (claim, slept) = self.freed.until(Wake::One, || {
            self.ring().claim_at_tail(1, redos_seen).or_else(|| self.ring().claim(1, &mut redos_seen).ok())
        });
        if slept {
            self.freed.count.prepare_wait(Wake::One);
            if self.ring().has_free() {
                self.freed.notify();
            }
        }
        claim
    }

    fn commit(&self, claim: Claim) -> bool {
        // SAFETY: loom fails the model if another access to the slot is not ordered with this one.
        self.slots[claim.slot as usize].with_mut(|slot| unsafe { *slot = claim.sequence + 100 });
        let committed = !self.ring().refuses(claim.ticket) && self.ring().commit(claim.ticket, 1, 0);
        self.filled.notify();
        committed
    }

    fn take(&self) -> Option<Claim> {
        let (next, _) =
            self.ring_owner.take_ready(self.ring()).or_else(|| match self.ring_owner.take(self.ring()) {
                Next::Ready((claim, Some(flags))) => Some((claim, flags)),
                _ => None,
            })?;
        // SAFETY: loom fails the model if another access to the slot is not ordered with this one.
        assert_eq!(self.slots[next.slot as usize].with(|slot| unsafe { *slot }), next.sequence + 100);
        Some(next)
    }

    fn front(&self) -> Claim {
        self.filled.until(Wake::All, || self.take()).0
    }

    fn offer(&self, slot: u32) {
        self.ring_owner.offer(self.ring(), slot);
        self.freed.notify();
    }

    fn reset(&self, sequence: u64) -> Vec<(Claim, TicketState)> {
        self.ring_owner.reset(self.ring(), sequence, || {
            thread::yield_now();
            true
        })
    }
}

fn model(preemptions: usize, body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(body);
}

#[test]
fn a_slot_goes_round_in_order_and_no_wake_is_lost() {
    model(3, || {
        let queue = Queue::new(1);
        let producer = queue.spawn(|queue| (0..2).all(|_| queue.commit(queue.reserve())));
        for sequence in 0..2 {
            let batch = queue.front();
            assert_eq!(batch.sequence, sequence);
            queue.offer(batch.slot);
        }
        assert!(producer.join().unwrap());
    });
}

#[test]
fn two_producers_never_share_a_number_or_a_slot() {
    model(2, || {
        let queue = Queue::new(2);
        let any = queue.spawn(|queue| queue.commit(queue.reserve()));
        let first = queue.spawn(|queue| queue.commit(queue.ring().claim_at(1, 0).unwrap_or_else(|_| queue.reserve())));
        assert!(any.join().unwrap() && first.join().unwrap());
        assert_eq!([queue.front().sequence, queue.front().sequence], [0, 1]);
    });
}

#[test]
fn a_producer_that_is_woken_alone_passes_the_wake_on() {
    model(2, || {
        let queue = Queue::new(2);
        let held = [(); 2].map(|()| queue.commit(queue.reserve()).then(|| queue.front()).unwrap());
        let producers = [(); 2].map(|()| queue.spawn(Queue::reserve));
        held.iter().for_each(|batch| queue.offer(batch.slot));
        let [first, second] = producers.map(|producer| producer.join().unwrap());
        assert!(first.sequence + second.sequence == 5 && first.slot != second.slot);
    });
}

#[test]
fn a_commit_beside_a_close_is_delivered_if_and_only_if_it_succeeded() {
    model(3, || {
        let queue = Queue::new(1);
        let producer = queue.spawn(|queue| queue.ring().claim(1, &mut 0).is_ok_and(|claim| queue.commit(claim)));
        queue.ring().close();
        let delivered = queue.take().is_some();
        assert_eq!(producer.join().unwrap(), delivered);
        assert_eq!(queue.ring_owner.take(queue.ring()), Next::Closed);
    });
}

#[test]
fn a_reset_beside_a_producer_gives_the_slot_to_exactly_one_and_mixes_no_numbers() {
    model(3, || {
        let queue = Queue::new(1);
        let producer = queue.spawn(|queue| {
            let claim = queue.ring().claim(1, &mut 0).ok()?;
            assert!([0, 50].contains(&claim.sequence));
            Some(queue.commit(claim))
        });
        let voided = queue.reset(50);
        if let [(claim, TicketState::Free)] = voided[..] {
            queue.offer(claim.slot);
        }
        let (committed, taken) = (producer.join().unwrap(), queue.take().map(|batch| batch.sequence));
        match voided[0].1 {
            TicketState::Free => assert_eq!(taken, committed.map(|_| 50)),
            state => assert_eq!((committed, taken), (Some(state == TicketState::Ready { flags: 0 }), None)),
        }
    });
}

#[test]
fn a_batch_beside_a_reset_is_either_delivered_under_its_own_number_or_discarded() {
    model(3, || {
        let queue = Queue::new(1);
        queue.commit(queue.reserve());
        let consumer = queue.spawn(Queue::take);
        let voided = queue.reset(50);
        assert_eq!(consumer.join().unwrap().map(|batch| batch.sequence), voided.is_empty().then_some(0));
    });
}

#[test]
fn a_slot_that_comes_back_during_a_reset_is_offered_once() {
    model(3, || {
        let queue = Queue::new(1);
        queue.commit(queue.reserve());
        let held = queue.front();
        let releaser = queue.spawn(move |queue| queue.offer(held.slot));
        queue.reset(50).iter().for_each(|(claim, _)| queue.offer(claim.slot));
        releaser.join().unwrap();
        for sequence in [50, 51] {
            let claim = queue.ring().claim(1, &mut 0).unwrap();
            assert_eq!((claim.sequence, queue.ring().claim(1, &mut 0)), (sequence, Err(ClaimError::Full)));
            queue.commit(claim);
            queue.offer(queue.take().unwrap().slot);
        }
    });
}

#[test]
fn a_number_to_redo_is_either_redone_or_given_up() {
    model(3, || {
        let queue = Queue::new(1);
        let dead = queue.ring().claim(2, &mut 0).unwrap();
        let producer = queue.spawn(|queue| queue.ring().claim(1, &mut 0).ok());
        assert!(queue.ring().redo(dead.ticket, 2));
        let given_up = queue.ring().lose_unclaimed(dead.ticket);
        assert_eq!(producer.join().unwrap(), (!given_up).then_some(dead));
        assert!(!queue.ring().commit(dead.ticket, 2, 0));
    });
}
