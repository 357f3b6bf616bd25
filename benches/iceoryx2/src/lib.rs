//! One publisher and one subscriber of byte slices, set up to lose nothing, for `benches/process.cpp`.
//!
//! The subscriber polls, which is iceoryx2's fastest way to wait. A failure panics, and so ends the benchmark.

use std::ffi::{CStr, c_char, c_void};
use std::time::{Duration, Instant};

use iceoryx2::port::publisher::Publisher;
use iceoryx2::port::subscriber::Subscriber;
use iceoryx2::prelude::*;
use iceoryx2::service::port_factory::publish_subscribe::PortFactory;

const TIMEOUT: Duration = Duration::from_secs(60);

/// A port, with the node that must outlive it.
pub struct End<Port> {
    port: Port,
    _node: Node<ipc::Service>,
}

type Sender = End<Publisher<ipc::Service, [u8], ()>>;
type Receiver = End<Subscriber<ipc::Service, [u8], ()>>;

fn connect<Port>(
    name: &CStr,
    capacity: usize,
    make_port: impl FnOnce(&PortFactory<ipc::Service, [u8], ()>) -> Port,
) -> Box<End<Port>> {
    set_log_level(LogLevel::Error);
    let node = NodeBuilder::new().signal_handling_mode(SignalHandlingMode::Disabled).create().expect("a node");
    let service = node
        .service_builder(&ServiceName::new(&name.to_string_lossy()).expect("a service name"))
        .publish_subscribe::<[u8]>()
        .payload_alignment(Alignment::new(64).expect("a power of two"))
        .max_publishers(1)
        .max_subscribers(1)
        .history_size(0)
        .subscriber_max_buffer_size(capacity)
        .subscriber_max_borrowed_samples(1)
        .enable_safe_overflow(false)
        .open_or_create()
        .expect("a service");
    Box::new(End { port: make_port(&service), _node: node })
}

/// # Safety
/// `name` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn peer_sender_open(name: *const c_char, bytes: usize, capacity: usize) -> Box<Sender> {
    // SAFETY: `name` points to a NUL-terminated string that outlives this call.
    connect(unsafe { CStr::from_ptr(name) }, capacity, |service| {
        service
            .publisher_builder()
            .initial_max_slice_len(bytes)
            .max_loaned_samples(1)
            .backpressure_strategy(BackpressureStrategy::RetryUntilDelivered)
            .create()
            .expect("a publisher")
    })
}

/// # Safety
/// `payload` points to `bytes` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn peer_send(sender: &Sender, payload: *const u8, bytes: usize) {
    // SAFETY: `payload` points to `bytes` readable bytes, which do not change during this call.
    let payload = unsafe { std::slice::from_raw_parts(payload, bytes) };
    let sample = sender.port.loan_slice_uninit(bytes).expect("a loan").write_from_slice(payload);
    assert_eq!(sample.send().expect("a delivery"), 1, "the subscriber has gone");
}

#[unsafe(no_mangle)]
pub extern "C" fn peer_sender_close(_: Box<Sender>) {}

/// # Safety
/// `name` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn peer_receiver_open(name: *const c_char, capacity: usize) -> Box<Receiver> {
    // SAFETY: `name` points to a NUL-terminated string that outlives this call.
    connect(unsafe { CStr::from_ptr(name) }, capacity, |service| {
        service.subscriber_builder().buffer_size(capacity).create().expect("a subscriber")
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn peer_receive(receiver: &Receiver, check: extern "C" fn(*mut c_void, *const u8), user: *mut c_void) {
    let mut since = None;
    for polls in 1u64.. {
        if let Some(sample) = receiver.port.receive().expect("a sample or none") {
            return check(user, sample.payload().as_ptr());
        }
        if polls % 65_536 == 0 {
            assert!(since.get_or_insert_with(Instant::now).elapsed() < TIMEOUT, "the publisher has gone silent");
        }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn peer_receiver_close(_: Box<Receiver>) {}
