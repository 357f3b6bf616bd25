//! Flat arrays in Redis's protocol, read from bytes that may be incomplete or hostile: the commands that the embedded
//! server takes, and what a server pushes to a subscriber.

/// The most that a frame may hold.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Of the whole frame, as it is sent.
    pub bytes: usize,
    /// Its elements.
    pub words: usize,
}

/// Why bytes are not a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// More bytes may make them one.
    Incomplete,
    /// The frame says that it is above the limits.
    TooLarge,
    /// No further bytes can help.
    Malformed,
}

/// Enough for any size, and too few to overflow.
const MAX_DIGITS: usize = 18;

/// The number after the type's byte at `at`, and where its line ends.
fn number(bytes: &[u8], at: usize) -> Result<(usize, usize), Flaw> {
    let (mut value, mut end) = (0, at + 1);
    while let digit @ b'0'..=b'9' = *bytes.get(end).ok_or(Flaw::Incomplete)? {
        if end - at > MAX_DIGITS {
            return Err(Flaw::Malformed);
        }
        (value, end) = (value * 10 + usize::from(digit - b'0'), end + 1);
    }
    if end == at + 1 { Err(Flaw::Malformed) } else { Ok((value, line_end(bytes, end)?)) }
}

fn line_end(bytes: &[u8], at: usize) -> Result<usize, Flaw> {
    match bytes.get(at..) {
        Some([b'\r', b'\n', ..]) => Ok(at + 2),
        None | Some([] | [b'\r']) => Err(Flaw::Incomplete),
        _ => Err(Flaw::Malformed),
    }
}

/// The words of the frame that `bytes` start with, and its size. A number's word is its digits.
pub fn parse(bytes: &[u8], limits: Limits) -> Result<(Vec<&[u8]>, usize), Flaw> {
    if *bytes.first().ok_or(Flaw::Incomplete)? != b'*' {
        return Err(Flaw::Malformed);
    }
    let (count, mut at) = number(bytes, 0)?;
    if count > limits.words {
        return Err(Flaw::TooLarge);
    }
    let mut words = Vec::with_capacity(count.min(8));
    for _ in 0..count {
        let (start, end) = match bytes.get(at).ok_or(Flaw::Incomplete)? {
            b'$' => number(bytes, at).map(|(size, start)| (start, start + size))?,
            b':' => (at + 1, number(bytes, at)?.1 - 2),
            _ => return Err(Flaw::Malformed),
        };
        if end + 2 > limits.bytes {
            return Err(Flaw::TooLarge);
        }
        at = line_end(bytes, end)?;
        words.push(&bytes[start..end]);
    }
    Ok((words, at))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const ROOMY: Limits = Limits { bytes: 1 << 20, words: 100 };

    #[test]
    fn what_is_declared_too_large_is_refused_before_it_arrives() {
        for (bytes, flaw) in [
            (&b"*101\r\n"[..], Flaw::TooLarge),
            (b"*1\r\n$999999999999999999\r\n", Flaw::TooLarge),
            (b"*1\r\n$18446744073709551617\r\n", Flaw::Malformed),
            (b"*1\r\n$-1\r\n", Flaw::Malformed),
            (b"*1\r\n*1\r\n", Flaw::Malformed),
            (b"*1\r\n$1\r\nab\r\n", Flaw::Malformed),
            (b"GET / HTTP/1.1\r\n", Flaw::Malformed),
        ] {
            assert_eq!(parse(bytes, ROOMY), Err(flaw), "{}", bytes.escape_ascii());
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
            let (read, size) = parse(&followed, ROOMY).unwrap();
            prop_assert!(read[1..] == words && size == frame.len());
            for cut in 0..frame.len() {
                prop_assert_eq!(parse(&frame[..cut], ROOMY), Err(Flaw::Incomplete));
            }
            prop_assert_eq!(parse(&frame, Limits { bytes: size - 1, ..ROOMY }), Err(Flaw::TooLarge));
        }
    }
}
