//! Feeds the embedded group server's parser and commands. A byte from 0xfc up says which client sends what follows.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let pieces = bytes.chunk_by(|_, &next| next < 0xfc).map(|piece| match piece {
        [client @ 0xfc..=0xff, rest @ ..] => (*client, rest),
        _ => (0, piece),
    });
    stoker::group::server::exercise::exercise(pieces);
});
