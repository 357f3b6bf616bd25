//! The profiler, through its Rust functions.

use std::time::Duration;

use stoker::internal::profile::{self, Value};
use stoker::queue::{Consumer, Options, Queue};

#[test]
fn spans_nest_and_are_described_only_while_recording() {
    let queue = Queue::create(Options::new(Some("cpu"), &[8])).unwrap();
    let mut consumer = Consumer::open(None, queue.observer().name(), None).unwrap();
    drop(profile::span_with("before", |_| unreachable!()));

    profile::start(None).unwrap();
    let outer = profile::span_with("operator", |label| label.name("Add").text("shapes", format_args!("{:?}", [2, 3])));
    assert!(consumer.front(Some(Duration::from_millis(5))).is_err());
    outer.note(|label| label.number("bytes", 24));
    drop(outer);
    profile::counter("live tensors", 3);
    let recorded = profile::stop().unwrap();

    let [add, wait, count] = recorded.events().collect::<Vec<_>>()[..] else { panic!("{}", recorded.table()) };
    assert_eq!([add.name(), wait.name(), count.name()], ["Add", "queue.wait_for_batch", "live tensors"]);
    assert_eq!([add.category(), wait.category()], ["operator", "queue"]);
    let arguments = [("shapes".into(), Value::Text("[2, 3]".into())), ("bytes".into(), Value::Number(24.0))];
    assert_eq!(add.arguments().collect::<Vec<_>>(), arguments);
    assert_eq!(add.own_time(), add.duration() - wait.duration());
    assert!(count.is_counter() && !profile::is_on());
    drop(profile::span_with("after", |_| unreachable!()));
}
