//! The embedded server's fuzz harness, which a property test also runs.

use super::state::ServerState;
use super::{Limits, commands};
use crate::redis::resp;

const LIMITS: Limits = Limits { message_bytes: 256, connections: 4, stored_bytes: 1024 };
const TOKEN: &str = "secret";
const UNAUTHENTICATED: u64 = 3;

/// Sends each piece as one of four clients, and panics if the server breaks an invariant.
///
/// Clients 0 and 1 have authenticated and read their replies. Client 2 has, and never reads. Client 3 has not.
pub fn requests<'a>(pieces: impl IntoIterator<Item = (u8, &'a [u8])>) {
    let mut server = ServerState::new(LIMITS, Some(TOKEN));
    (0..=UNAUTHENTICATED).for_each(|id| server.connect(id));
    (0..UNAUTHENTICATED)
        .for_each(|id| commands::receive(&mut server, id, format!("*2\r\n$4\r\nAUTH\r\n$6\r\n{TOKEN}\r\n").as_bytes()));
    let (mut sent, mut received) = (Vec::new(), [Vec::new(), Vec::new(), Vec::new(), Vec::new()]);
    for (client, bytes) in pieces {
        let id = u64::from(client % 4);
        commands::receive(&mut server, id, bytes);
        if id == UNAUTHENTICATED {
            sent.extend_from_slice(bytes);
        }
        let (stored, buffered) = server.usage();
        assert!(stored <= LIMITS.stored_bytes && buffered <= LIMITS.buffered());
        for id in [0, 1, UNAUTHENTICATED] {
            // At first a few bytes, as to a socket that is nearly full.
            let (received, mut capacity) = (&mut received[id as usize], 7);
            while let Some(parts) = server.output(id).filter(|parts| !parts.is_empty()) {
                let before = received.len();
                parts.iter().for_each(|part| received.extend_from_slice(part));
                received.truncate(received.len().min(before + capacity));
                server.mark_sent(id, received.len() - before);
                capacity *= 16;
            }
        }
    }
    for mut replies in received.iter().map(Vec::as_slice) {
        while !replies.is_empty() {
            resp::read_value(&mut replies).expect("a reply is not in Redis's protocol");
        }
    }
    if !sent.windows(TOKEN.len()).any(|window| window == TOKEN.as_bytes()) {
        let mut lines = received[UNAUTHENTICATED as usize].split_inclusive(|&byte| byte == b'\n');
        assert!(lines.all(|line| line.starts_with(b"-")), "a client without the token was served");
    }
    (0..=UNAUTHENTICATED).for_each(|id| server.disconnect(id));
    assert!(server.channels.is_empty() && server.usage().1 == 0, "something outlived its client");
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    /// A command that the server knows, or nearly.
    fn command() -> impl Strategy<Value = Vec<u8>> {
        let forms = vec![
            "AUTH ?",
            "PING",
            "SETBIT k ? 1",
            "SETBIT ? 9 1",
            "GET ?",
            "HSETNX ? ? ?",
            "HSETNX h ? ?",
            "HGET h ?",
            "PEXPIRE ? ?",
            "DEL ?",
            "SUBSCRIBE ?",
            "UNSUBSCRIBE ?",
            "PUBLISH ? ?",
            "PUBSUB NUMSUB ? ?",
            "? ?",
        ];
        let words = ["k", "h", "", "0", "3000", "-1", "18446744073709551615", "\r\n+OK", &"x".repeat(200), TOKEN];
        let word = select(words.map(str::to_owned).to_vec());
        (select(forms), prop::collection::vec(word, 3)).prop_map(|(form, mut words)| {
            let mut command = redis::Cmd::new();
            for word in form.split(' ') {
                command.arg(if word == "?" { words.pop().unwrap() } else { word.to_owned() });
            }
            command.get_packed_command()
        })
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn no_mix_of_commands_cuts_and_damage_breaks_an_invariant(
            steps in prop::collection::vec(
                (any::<u8>(), command(), any::<Index>(), prop::option::weighted(0.03, any::<u8>())),
                0..150,
            ),
        ) {
            let mut pieces = Vec::new();
            for (client, mut bytes, index, damage) in steps {
                let index = index.index(bytes.len());
                bytes[index] = damage.unwrap_or(bytes[index]);
                pieces.extend([(client, bytes[..index].to_vec()), (client, bytes[index..].to_vec())]);
            }
            requests(pieces.iter().map(|(client, bytes)| (*client, &bytes[..])));
        }
    }
}
