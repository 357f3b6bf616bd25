//! The cache key of a build.

use super::bytes::{Digest, digest};
use super::encoding::Writer;

/// What is known of a build before it runs, as named parts. The first part is the source's digest.
///
/// Headers and other inputs that only compiling reveals are stored with the build instead. So is the compiler, which
/// a machine in the prebuilt mode may lack.
#[derive(Clone)]
pub(super) struct Key(pub Vec<(&'static str, String)>);

impl Key {
    pub fn encode(&self) -> Vec<u8> {
        Writer::default().list(self.0.iter().map(|(_, value)| value)).finish()
    }

    pub fn digest(&self) -> Digest {
        digest(&self.encode())
    }

    pub fn source(&self) -> &str {
        &self.0[0].1
    }

    pub fn with_source(&self, source: &str) -> Self {
        let mut key = self.clone();
        source.clone_into(&mut key.0[0].1);
        key
    }
}
