//! RESP2, Redis's wire protocol. This is its only parser, for the client and for the embedded server.
//!
//! Every value starts with a line that `parse_line` reads. [`parse_frame`] builds on that for a non-blocking reader,
//! and [`read_value`] for a blocking one. The `redis` crate's parser would serve neither: it has no limits for hostile
//! input, and aborts the process if it cannot allocate a large value.

use std::io::{self, BufRead, BufWriter, ErrorKind, Read, Write};

use redis::{ServerError, Value};

use crate::sys::fallible;

/// Enough for any `i64`.
const MAX_DIGITS: usize = 19;
const MAX_LINE_BYTES: usize = 1 << 16;
/// Bounds the recursion in [`read_value`]. The deepest reply in use, to `CLUSTER SLOTS`, has four levels.
const MAX_DEPTH: usize = 16;

/// The most that a frame may hold.
#[derive(Clone, Copy, Debug)]
pub struct FrameLimits {
    /// The size of the whole frame, as it is sent.
    pub bytes: usize,
    /// The number of its elements.
    pub words: usize,
}

/// Why bytes could not be parsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParseError {
    /// More bytes are needed.
    Incomplete,
    /// The value is above a limit, or declares that it will be.
    TooLarge,
    /// The bytes are invalid, whatever follows them.
    Malformed,
}

/// The line that starts a value.
#[derive(PartialEq)]
pub(super) enum Line<'a> {
    Simple(&'a [u8]),
    Error(&'a [u8]),
    Integer(i64),
    /// A bulk string of this many bytes follows, and then CRLF.
    Bulk(usize),
    /// This many values follow.
    Array(usize),
    Nil,
}

/// Parses the line at the start of `bytes`, and returns it with its size.
pub(super) fn parse_line(bytes: &[u8]) -> Result<(Line<'_>, usize), ParseError> {
    let (&kind, rest) = bytes.split_first().ok_or(ParseError::Incomplete)?;
    let (line, length) = match kind {
        b'+' => text(rest).map(|text| (Line::Simple(text), text.len()))?,
        b'-' => text(rest).map(|text| (Line::Error(text), text.len()))?,
        b':' => integer(rest).map(|(number, length)| (Line::Integer(number), length))?,
        b'$' | b'*' => {
            let (number, length) = integer(rest)?;
            match usize::try_from(number) {
                Ok(size) if kind == b'$' => (Line::Bulk(size), length),
                Ok(count) => (Line::Array(count), length),
                Err(_) if number == -1 => (Line::Nil, length),
                Err(_) => return Err(ParseError::Malformed),
            }
        }
        _ => return Err(ParseError::Malformed),
    };
    Ok((line, skip_crlf(bytes, 1 + length)?))
}

/// The bytes before the end of the line.
fn text(bytes: &[u8]) -> Result<&[u8], ParseError> {
    match bytes.iter().take(MAX_LINE_BYTES).position(|byte| b"\r\n".contains(byte)) {
        Some(end) => Ok(&bytes[..end]),
        None if bytes.len() < MAX_LINE_BYTES => Err(ParseError::Incomplete),
        None => Err(ParseError::TooLarge),
    }
}

/// The decimal number at the start of `bytes`, and its length.
fn integer(bytes: &[u8]) -> Result<(i64, usize), ParseError> {
    let sign = usize::from(bytes.starts_with(b"-"));
    let digits = bytes[sign..].iter().take(MAX_DIGITS).take_while(|byte| byte.is_ascii_digit()).count();
    let (number, rest) = bytes.split_at(sign + digits);
    if rest.is_empty() {
        return Err(ParseError::Incomplete);
    }
    let value = str::from_utf8(number).ok().and_then(|number| number.parse().ok());
    Ok((value.ok_or(ParseError::Malformed)?, number.len()))
}

/// The offset after the CRLF that must be at `at`.
fn skip_crlf(bytes: &[u8], at: usize) -> Result<usize, ParseError> {
    match bytes.get(at..) {
        Some([b'\r', b'\n', ..]) => Ok(at + 2),
        None | Some([] | [b'\r']) => Err(ParseError::Incomplete),
        _ => Err(ParseError::Malformed),
    }
}

/// Parses the *frame* at the start of `bytes`: a flat array, as a command or a push to a subscriber is.
///
/// Returns its elements, which borrow from `bytes`, and its size. An integer element is given as its digits. A frame
/// that declares more than `limits` is refused before its contents arrive.
pub fn parse_frame(bytes: &[u8], limits: FrameLimits) -> Result<(Vec<&[u8]>, usize), ParseError> {
    // The type is checked first, so that no line of text is waited for beyond the limits.
    let line_at = |at: usize, types: &[u8]| match bytes.get(at) {
        Some(kind) if !types.contains(kind) => Err(ParseError::Malformed),
        _ => parse_line(&bytes[at..]).map(|(line, size)| (line, at + size)),
    };
    let (Line::Array(count), mut at) = line_at(0, b"*")? else { return Err(ParseError::Malformed) };
    if count > limits.words {
        return Err(ParseError::TooLarge);
    }
    let mut words = Vec::with_capacity(count.min(8));
    for _ in 0..count {
        let (start, end) = match line_at(at, b"$:")? {
            (Line::Bulk(size), start) => (start, start.saturating_add(size)),
            (Line::Integer(0..), after) => (at + 1, after - 2),
            _ => return Err(ParseError::Malformed),
        };
        if end.saturating_add(2) > limits.bytes {
            return Err(ParseError::TooLarge);
        }
        at = skip_crlf(bytes, end)?;
        words.push(&bytes[start..end]);
    }
    Ok((words, at))
}

/// Reads one reply, and nothing beyond it. A bulk string is read straight into its one, fallible, allocation.
pub fn read_value(from: &mut impl BufRead) -> io::Result<Value> {
    if from.fill_buf()?.is_empty() {
        return Err(io::Error::other("the server hung up; if it needs TLS, the scheme is rediss://"));
    }
    read_nested(from, MAX_DEPTH)
}

fn read_nested(from: &mut impl BufRead, depth: usize) -> io::Result<Value> {
    let cut_short = || io::Error::other("the server hung up in the middle of an answer");
    let not_redis =
        || io::Error::other("its answer is not in Redis's protocol; check the port, and redis:// or rediss://");
    // A server of another protocol may never send a line's end.
    if parse_line(from.fill_buf()?) == Err(ParseError::Malformed) {
        return Err(not_redis());
    }
    let mut line = Vec::new();
    from.by_ref().take(MAX_LINE_BYTES as u64 + 2).read_until(b'\n', &mut line)?;
    match parse_line(&line).map(|(line, _)| line) {
        Ok(Line::Simple(b"OK")) => Ok(Value::Okay),
        Ok(Line::Simple(text)) => Ok(Value::SimpleString(String::from_utf8_lossy(text).into_owned())),
        Ok(Line::Error(text)) => server_error(&String::from_utf8_lossy(text)).map(Value::ServerError),
        Ok(Line::Integer(number)) => Ok(Value::Int(number)),
        Ok(Line::Nil) => Ok(Value::Nil),
        Ok(Line::Bulk(size)) if u32::try_from(size).is_ok() => {
            let mut bytes = fallible::with_capacity(size + 2)?;
            from.take(size as u64 + 2).read_to_end(&mut bytes)?;
            skip_crlf(&bytes, size).map_err(|_| cut_short())?;
            bytes.truncate(size);
            Ok(Value::BulkString(bytes))
        }
        Ok(Line::Array(count)) if depth > 0 => {
            let mut values = Vec::new();
            for _ in 0..count {
                values.try_reserve(1).map_err(|_| ErrorKind::OutOfMemory)?;
                values.push(read_nested(from, depth - 1)?);
            }
            Ok(Value::Array(values))
        }
        Err(ParseError::Incomplete) => Err(cut_short()),
        _ => Err(not_redis()),
    }
}

/// An error's first word is its code, such as `MOVED`.
fn server_error(text: &str) -> io::Result<ServerError> {
    let (code, details) = text.split_once(' ').map_or((text, None), |(code, details)| (code, Some(details.to_owned())));
    redis::make_extension_error(code.to_owned(), details).try_into().map_err(io::Error::other)
}

/// Writes the commands as one pipeline, and flushes it.
pub(super) fn write_commands(to: impl Write, commands: &[&[&[u8]]]) -> io::Result<()> {
    let mut to = BufWriter::new(to);
    let mut write = || {
        for command in commands {
            write!(to, "*{}\r\n", command.len())?;
            for word in *command {
                write!(to, "${}\r\n", word.len())?;
                to.write_all(word)?;
                to.write_all(b"\r\n")?;
            }
        }
        to.flush()
    };
    let written = write();
    // Dropping the writer would try once more to send what is left.
    let _ = to.into_parts();
    written
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const LIMITS: FrameLimits = FrameLimits { bytes: 1 << 20, words: 100 };

    #[test]
    fn what_is_declared_too_large_is_refused_before_it_arrives() {
        for (bytes, error) in [
            (&b"*101\r\n"[..], ParseError::TooLarge),
            (b"*1\r\n$999999999999999999\r\n", ParseError::TooLarge),
            (b"*1\r\n$18446744073709551617\r\n", ParseError::Malformed),
            (b"*1\r\n$-1\r\n", ParseError::Malformed),
            (b"*1\r\n+text without an end", ParseError::Malformed),
            (b"*1\r\n*1\r\n", ParseError::Malformed),
            (b"*1\r\n$1\r\nab\r\n", ParseError::Malformed),
            (b"GET / HTTP/1.1\r\n", ParseError::Malformed),
        ] {
            assert_eq!(parse_frame(bytes, LIMITS), Err(error), "{}", bytes.escape_ascii());
        }
    }

    #[test]
    fn replies_are_read_one_at_a_time_as_the_redis_crate_reads_them() {
        let replies: [&[u8]; 8] = [
            b"+OK\r\n",
            b"*2\r\n*2\r\n:0\r\n$2\r\n\r\n\r\n*0\r\n",
            b"+PONG\r\n",
            b":-9223372036854775808\r\n",
            b"$0\r\n\r\n",
            b"$-1\r\n",
            b"*-1\r\n",
            b"-LIMIT it is full\r\n",
        ];
        let all = replies.concat();
        let mut from = io::BufReader::with_capacity(1, &all[..]);
        for reply in replies {
            assert_eq!(read_value(&mut from).unwrap(), redis::parse_redis_value(reply).unwrap());
            assert!((0..reply.len()).all(|cut| read_value(&mut &reply[..cut]).is_err()));
        }
    }

    #[test]
    fn a_reply_that_is_foreign_too_deep_or_too_long_is_refused() {
        let (deep, long) = ("*1\r\n".repeat(100_000), "+".repeat(2 * MAX_LINE_BYTES));
        for reply in ["HTTP/1.1 400", "$4294967296\r\n", "*-2\r\n", ":1\n", &deep, &long] {
            assert!(read_value(&mut reply.as_bytes()).unwrap_err().to_string().contains("not in Redis's protocol"));
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_frame_is_read_whole_or_not_yet(
            words in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..20), 0..6),
            after in prop::collection::vec(any::<u8>(), 0..9),
        ) {
            let frame = words.iter().fold(redis::cmd("X"), |mut command, word| {
                command.arg(&word[..]);
                command
            }).get_packed_command();
            let followed = [&frame[..], &after].concat();
            let (read, size) = parse_frame(&followed, LIMITS).unwrap();
            prop_assert!(read[1..] == words && size == frame.len());
            for cut in 0..frame.len() {
                prop_assert_eq!(parse_frame(&frame[..cut], LIMITS), Err(ParseError::Incomplete));
            }
            prop_assert_eq!(parse_frame(&frame, FrameLimits { bytes: size - 1, ..LIMITS }), Err(ParseError::TooLarge));
        }
    }
}
