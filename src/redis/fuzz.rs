//! Fuzz harnesses for what a server sends. They open no connection.

use super::resp::{self, FrameLimits, ParseError};
use super::routes::{self, Routes};
use super::{Node, Value, connection};

/// Checks that a frame is parsed only once it is complete, within its limits, and as the `redis` crate parses it.
pub fn push(bytes: &[u8]) {
    const LIMITS: FrameLimits = FrameLimits { bytes: 200, words: 5 };
    let half = resp::parse_frame(&bytes[..bytes.len() / 2], LIMITS);
    let whole = resp::parse_frame(bytes, LIMITS);
    assert!(half == Err(ParseError::Incomplete) || half == whole, "more bytes changed the result");
    let Ok((words, size)) = whole else { return };
    assert!(size <= LIMITS.bytes && words.len() <= LIMITS.words);
    assert_eq!(resp::parse_frame(&bytes[..size - 1], LIMITS), Err(ParseError::Incomplete));
    let theirs = redis::parse_redis_value(&bytes[..size]).unwrap().into_sequence().unwrap();
    assert_eq!(theirs.len(), words.len());
    for (theirs, ours) in theirs.into_iter().zip(words) {
        match theirs {
            Value::Int(number) => assert_eq!(str::from_utf8(ours).unwrap().parse(), Ok(number)),
            other => assert_eq!(other, Value::BulkString(ours.to_vec())),
        }
    }
}

/// Reads a reply, and then interprets it as a redirection and as a cluster's slots.
pub fn reply(bytes: &[u8]) {
    let _ = connection::receive(bytes, 2);
    let Ok(value) = connection::receive(bytes, 1) else { return };
    if let Value::BulkString(ours) = &value {
        let start = bytes.iter().position(|&byte| byte == b'\n').unwrap() + 1;
        assert!(bytes[start..].strip_prefix(&ours[..]).is_some_and(|rest| rest.starts_with(b"\r\n")));
    }
    let asked = Node::Tcp("asked.invalid".into(), 1);
    let redirection =
        if let Value::ServerError(refusal) = &value { routes::redirection(refusal, &asked) } else { None };
    let mut routes = Routes::new(Some(value), &asked);
    assert!(routes.primaries.contains(routes.owner(b"key")));
    if let Some(node) = redirection {
        routes.moved(b"key", node.clone());
        assert_eq!(*routes.owner(b"key"), node);
    }
}
