//! What `sslmode` and `sslrootcert` ask of a connection, with libpq's meanings.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::connect::or_variable;
use crate::Url;

const SYSTEM_AUTHORITIES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];

pub struct Tls {
    pub config: Arc<ClientConfig>,
    pub name: ServerName<'static>,
    pub is_required: bool,
    /// The same choices, for libpq's programs.
    pub(super) mode: &'static str,
    pub(super) authorities: Option<PathBuf>,
}

impl Tls {
    pub(super) fn of(url: &Url) -> Result<Option<Self>, String> {
        if url.parameter(&["sslcert", "sslkey"]).is_some() {
            return Err("client certificates (sslcert) are not supported; name a role that has a password".into());
        }
        let file = or_variable(url.parameter(&["sslrootcert"]), "PGSSLROOTCERT");
        let mode = match (or_variable(url.parameter(&["sslmode", "ssl"]), "PGSSLMODE").as_deref(), file.as_deref()) {
            (Some("disable" | "false" | "0"), _) => return Ok(None),
            (Some("verify-full" | "true" | "1"), _) | (_, Some("system")) => "verify-full",
            (Some("verify-ca"), _) | (Some("require"), Some(_)) => "verify-ca",
            (Some("require" | "no-verify"), _) => "require",
            (None | Some("allow" | "prefer"), _) => "prefer",
            _ => return Err("sslmode must be disable, allow, prefer, require, verify-ca or verify-full".into()),
        };
        let authorities = mode.starts_with("verify").then(|| authorities_file(file)).transpose()?;
        let config = config(authorities.as_ref().map(read_certificates).transpose()?, mode == "verify-full")?;
        let name = ServerName::try_from(url.host.clone()).map_err(|_| "the URL's host is no name that TLS can use")?;
        Ok(Some(Self { config, name, is_required: mode != "prefer", mode, authorities }))
    }
}

/// Encrypts, and takes any certificate.
pub fn unverified_tls() -> Result<Arc<ClientConfig>, String> {
    config(None, false)
}

fn config(trusted: Option<Vec<CertificateDer<'static>>>, checks_name: bool) -> Result<Arc<ClientConfig>, String> {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but aws-lc is a far larger C build")]
    let provider = Arc::new(crypto::ring::default_provider());
    let verifier = Verifier { trusted, checks_name, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| format!("cannot set up TLS: {error}"))?;
    Ok(Arc::new(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth()))
}

fn authorities_file(named: Option<String>) -> Result<PathBuf, String> {
    let own = std::env::home_dir().filter(|_| named.is_none()).map(|home| home.join(".postgresql/root.crt"));
    let system =
        std::env::var_os("SSL_CERT_FILE").map(PathBuf::from).into_iter().chain(SYSTEM_AUTHORITIES.map(PathBuf::from));
    let file = named.filter(|name| name != "system").map(PathBuf::from);
    let file = file.or_else(|| own.into_iter().chain(system).find(|file| file.is_file()));
    file.and_then(|file| std::path::absolute(file).ok())
        .ok_or_else(|| "name the server's authority with sslrootcert".into())
}

fn read_certificates(file: &PathBuf) -> Result<Vec<CertificateDer<'static>>, String> {
    let read = CertificateDer::pem_file_iter(file).and_then(Iterator::collect);
    read.map_err(|error| format!("cannot read the certificates in {}: {error}", file.display()))
}

#[derive(Debug)]
struct Verifier {
    /// Absent when the mode asks for encryption alone.
    trusted: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trusted) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(certificate)?;
        // A self-signed server is trusted by naming its own certificate.
        if !trusted.iter().any(|known| known == certificate) {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(trusted.iter().cloned());
            verify_server_cert_signed_by_trust_anchor(&parsed, &roots, intermediates, now, self.algorithms.all)?;
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.trusted {
            Some(_) => crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.trusted {
            Some(_) => crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
