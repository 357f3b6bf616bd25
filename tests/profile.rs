//! The profiler's spans.

use std::time::Duration;

use stoker::profile;
use stoker::queue::{Consumer, Options, Queue};

#[test]
fn spans_are_recorded_only_while_asked_for_and_up_to_a_bound() {
    let queue = Queue::create(Options::new(Some("cpu"), &[8])).unwrap();
    let mut consumer = Consumer::open(None, queue.observer().name(), None).unwrap();
    drop(profile::span("before"));

    profile::start(2);
    let outer = profile::span("step");
    assert!(consumer.front(Some(Duration::from_millis(5))).is_err());
    drop(outer);
    drop(profile::span("one too many"));
    let recording = profile::stop();

    let [wait, step] = &recording.events[..] else { panic!("{recording:?}") };
    assert_eq!((wait.name, step.name, recording.dropped), ("queue.wait_for_batch", "step", 1));
    assert!(step.start <= wait.start && wait.duration <= step.duration);
    drop(profile::span("after"));
    assert!(profile::stop().events.is_empty());
}
