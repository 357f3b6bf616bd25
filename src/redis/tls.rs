//! The TLS configuration: whom to believe, and what to show a server that asks for a certificate.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use super::Settings;
use crate::sys::file::File;

/// The objects of one kind in a PEM file. There is at least one.
fn read_pem<T: PemObject>(option: &str, path: &Path) -> io::Result<Vec<T>> {
    let read = || {
        let file = File::open(path)?;
        let objects: Result<Vec<T>, _> = T::pem_slice_iter(&file.read(0, file.facts()?.size as usize)?).collect();
        // The parser's own message can quote the file, which may be a private key.
        objects.ok().filter(|objects| !objects.is_empty()).ok_or(io::Error::other("it is not a PEM file of that kind"))
    };
    read().map_err(|cause| io::Error::other(format!("{option} {path:?}: {cause}")))
}

/// The provider is named here and not installed, since the process-wide default belongs to the host.
pub(super) fn configure(settings: &Settings) -> io::Result<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &settings.ca_file {
        Some(path) => read_pem::<CertificateDer>("ca_file", path)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    #[allow(deprecated, reason = "the provider that rustls prefers needs more than gcc and make to build")]
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let builder =
        builder.with_safe_default_protocol_versions().map_err(io::Error::other)?.with_root_certificates(roots);
    let config = match (&settings.cert_file, &settings.key_file) {
        (None, None) => builder.with_no_client_auth(),
        (None, Some(_)) => return Err(io::Error::other("key_file needs cert_file")),
        (Some(certificate), key) => {
            let key = read_pem::<PrivateKeyDer>("key_file", key.as_ref().unwrap_or(certificate))?.swap_remove(0);
            builder.with_client_auth_cert(read_pem("cert_file", certificate)?, key).map_err(io::Error::other)?
        }
    };
    Ok(Arc::new(config))
}
