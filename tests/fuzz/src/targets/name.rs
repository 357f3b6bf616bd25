//! Names of devices and types, and versions.

use stoker::internal::device::DeviceName;
use stoker::internal::dtype::{self, Dtype};
use stoker::internal::platform::compare_versions;

pub fn device(text: &str) {
    let name = DeviceName::parse(Some(text)).ok();
    assert_eq!(DeviceName::parse(Some(&format!(" {} ", text.to_ascii_uppercase()))).ok(), name);
    if let Some(name) = name {
        assert_eq!(DeviceName::parse(Some(&name.to_string())).unwrap(), name);
        // A plug-in's file is named after its type.
        assert!(name.kind().is_none_or(|kind| !kind.contains(['/', '.', '\0'])));
    }
}

pub fn dtype(text: &str) {
    if let Ok(dtype) = Dtype::parse(text) {
        assert_eq!(Dtype::parse(dtype.name()).unwrap(), dtype);
    }
}

pub fn serialized_dtype(bytes: &[u8]) {
    if let Ok((dtype, quantization)) = dtype::deserialize(bytes) {
        assert_eq!(dtype::serialize(dtype, quantization), bytes);
        assert!(quantization.is_none_or(|it| dtype.is_integer() && it.scale > 0.0 && it.scale.is_finite()));
    }
}

/// Up to three versions, one to a line, which must be in a total order.
pub fn versions(text: &str) {
    let mut versions: Vec<_> = text.splitn(3, '\n').collect();
    versions.sort_by(|a, b| compare_versions(a, b));
    for (place, earlier) in versions.iter().enumerate() {
        for later in &versions[place..] {
            let order = compare_versions(earlier, later);
            assert!(order.is_le() && compare_versions(later, earlier) == order.reverse());
        }
    }
}
