//! The TLS configuration: the trusted authorities, and the client's certificate.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::{Node, RedisSettings};
use crate::sys::file::File;

/// The objects of one kind in a PEM file. There is at least one.
fn read_pem<T: PemObject>(option: &str, path: &Path) -> io::Result<Vec<T>> {
    let read = || {
        let file = File::open(path)?;
        let objects: Result<Vec<T>, _> = T::pem_slice_iter(&file.read(0, file.metadata()?.size as usize)?).collect();
        // The parser's own message can quote the file, which may be a private key.
        objects.ok().filter(|objects| !objects.is_empty()).ok_or(io::Error::other("it is not a PEM file of that kind"))
    };
    // The path is not shown either, since a user may have given the key itself as the option's value.
    read().map_err(|cause| io::Error::other(format!("{option}: {cause}")))
}

/// rustls's verifier, with one more name to try for nodes that a cluster identifies by IP address.
///
/// A managed cluster may list its nodes by address and give them all one certificate, issued for the host name in the
/// user's URL. rustls alone checks only the name that was dialled, and would reject every such node. Each check here is
/// still rustls's own.
#[derive(Debug)]
struct ClusterVerifier {
    webpki: Arc<WebPkiServerVerifier>,
    /// The hosts in the URL. They get no fallback: each must have a certificate for its own name.
    url_hosts: Vec<ServerName<'static>>,
}

impl ServerCertVerifier for ClusterVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        revocation: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let verify = |name: &ServerName<'_>| self.webpki.verify_server_cert(certificate, chain, name, revocation, now);
        let is_discovered = matches!(host, ServerName::IpAddress(_)) && !self.url_hosts.iter().any(|name| name == host);
        verify(host).or_else(|why| {
            self.url_hosts.iter().filter(|_| is_discovered).find_map(|name| verify(name).ok()).ok_or(why)
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.webpki.verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.webpki.verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.webpki.supported_verify_schemes()
    }
}

/// The provider is named here and not installed, since the process-wide default belongs to the host.
pub(super) fn configure(settings: &RedisSettings) -> io::Result<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &settings.ca_file {
        Some(path) => read_pem::<CertificateDer>("ca_file", path)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    #[allow(deprecated, reason = "the provider that rustls prefers needs more than gcc and make to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let webpki = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build();
    let webpki = webpki.map_err(|_| io::Error::other("no certificate authority is known; name one in ca_file"))?;
    let host = |seed: &Node| if let Node::Tcp(host, _) = seed { host.clone().try_into().ok() } else { None };
    let verifier = ClusterVerifier { webpki, url_hosts: settings.url.seeds.iter().filter_map(host).collect() };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(io::Error::other)?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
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
