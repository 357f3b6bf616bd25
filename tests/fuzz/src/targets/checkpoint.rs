//! Checkpoints.

use std::sync::LazyLock;

use stoker::internal::device::{Device, DeviceName, Wait};
use stoker::internal::eager::{Channel, ChannelOptions, Lookup, Scope};
use stoker::internal::ops::Description;

static CHANNEL: LazyLock<Channel> = LazyLock::new(|| {
    Channel::new(&Device::open(&DeviceName::parse(Some("cpu")).unwrap()).unwrap(), ChannelOptions::default()).unwrap()
});

fn contents(scope: &Scope) -> Vec<(String, Description, Vec<u8>)> {
    let tensors = scope.list(Lookup::Local).into_iter();
    tensors
        .map(|(name, tensor)| {
            (name, tensor.description().clone(), tensor.value(&Wait::forever()).unwrap().data().into())
        })
        .collect()
}

/// A header, and after a NUL the data. All of it loads or none, and what loads can be saved and loaded again.
pub fn file(bytes: &[u8]) {
    let (header, data) = bytes.split_at(bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len()));
    let data = data.get(1..).unwrap_or_default();
    super::with_file(&[&(header.len() as u64).to_le_bytes(), header, data].concat(), |path| {
        let (scope, again, wait) = (Scope::new(&CHANNEL), Scope::new(&CHANNEL), Wait::forever());
        if scope.load(path, &wait).is_err() {
            return assert!(scope.list(Lookup::Local).is_empty());
        }
        let loaded = contents(&scope);
        assert!(loaded.iter().all(|(_, description, bytes)| description.bytes() == bytes.len()));
        assert!(loaded.iter().map(|(.., bytes)| bytes.len()).sum::<usize>() <= data.len());
        scope.save(path, Lookup::Local, &wait).unwrap();
        again.load(path, &wait).unwrap();
        assert_eq!(contents(&again), loaded);
    });
}
