//! The fuzz harness: what must hold for any stored report, and any message to or from a worker.

use super::Report;
use super::protocol::{CallRequest, Reply};

/// A stored report, which must never choose a candidate that is not there.
pub fn report(stored: &[u8]) {
    for count in [1, 3] {
        assert!(Report::decode(stored, count).is_none_or(|report| report.winner < count && !report.tuned));
    }
}

/// A message in either direction, which must mean the same once it is written again.
pub fn message(bytes: &[u8]) {
    if let Some(request) = CallRequest::decode(bytes) {
        let written = request.encode().unwrap();
        let again = CallRequest::decode(&written).unwrap();
        assert_eq!((again.origin, again.code, again.input), (request.origin, request.code, request.input));
        assert_eq!((again.function, again.setup), (request.function, request.setup));
    }
    if let Some(written) = Reply::decode(bytes).map(|reply| reply.encode()) {
        assert_eq!(Reply::decode(&written).unwrap().encode(), written);
    }
}
