//! The run's certificate authority. Its key is never written anywhere, and is good only for the hosts concerned.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use policy::{Host, HttpPolicy};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CidrSubnet, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints, SerialNumber,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;

/// Under a wildcard the tests choose the names.
const MOST_CACHED: usize = 256;
const DAY: Duration = Duration::from_hours(24);
const DAYS_VALID: u32 = 30;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// One for all hosts.
    server_key: KeyPair,
    configs: RefCell<HashMap<Host, Arc<ServerConfig>>>,
}

impl Authority {
    /// There is none if the policy has nothing read.
    pub fn new(policy: &HttpPolicy) -> io::Result<Option<Self>> {
        let Some(constraints) = constraints(policy) else { return Ok(None) };
        // In lower case, since the name of its file in OpenSSL's folders is a hash of that form.
        let mut params = params(DnType::CommonName, "contain-tests: the authority of one run");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        params.name_constraints = Some(constraints);
        let key = || KeyPair::generate().map_err(io::Error::other);
        let issuer = CertifiedIssuer::self_signed(params, key()?).map_err(io::Error::other)?;
        Ok(Some(Self { issuer, server_key: key()?, configs: RefCell::default() }))
    }

    pub fn certificate_der(&self) -> &[u8] {
        self.issuer.der()
    }

    pub fn certificate_pem(&self) -> String {
        let lines = data_encoding::BASE64.encode(self.certificate_der()).into_bytes();
        let lines = String::from_iter(lines.chunks(64).map(|line| format!("{}\n", String::from_utf8_lossy(line))));
        format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
    }

    pub(super) fn server_config(&self, host: &Host) -> io::Result<Arc<ServerConfig>> {
        let mut configs = self.configs.borrow_mut();
        if let Some(config) = configs.get(host) {
            return Ok(config.clone());
        }
        if configs.len() == MOST_CACHED {
            configs.clear();
        }
        let config = Arc::new(self.issue(host).map_err(io::Error::other)?);
        configs.insert(host.clone(), config.clone());
        Ok(config)
    }

    fn issue(&self, host: &Host) -> Result<ServerConfig, Box<dyn std::error::Error + Send + Sync>> {
        // For an address, GnuTLS would hold a common name against the authority's constraints.
        let mut params = params(DnType::OrganizationName, "contain-tests");
        params.subject_alt_names = CertificateParams::new([host.to_string()])?.subject_alt_names;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let certificate = params.signed_by(&self.server_key, &self.issuer)?;
        let key = PrivatePkcs8KeyDer::from(self.server_key.serialize_der());
        let mut config = ServerConfig::builder_with_provider(super::cryptography())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone(), self.issuer.der().clone()], key.into())?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
        Ok(config)
    }
}

fn params(kind: DnType, subject: &str) -> CertificateParams {
    let now = rcgen::date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let mut params = CertificateParams::default();
    (params.not_before, params.not_after) = (now - DAY, now + DAY * DAYS_VALID);
    // By default it would follow from the key, which the hosts share.
    params.serial_number = Some(SerialNumber::from_slice(&sys::random::bytes::<16>()));
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(kind, subject);
    params
}

/// A kind of name with no permitted subtree would be free, so each kind gets at least one that is nobody's.
fn constraints(policy: &HttpPolicy) -> Option<NameConstraints> {
    let (names, networks) = policy.subjects();
    if names.is_empty() && networks.is_empty() {
        return None;
    }
    let nobodys =
        [GeneralSubtree::DnsName("invalid".into()), GeneralSubtree::IpAddress(CidrSubnet::from_v4_prefix([0; 4], 32))];
    let names = names.iter().map(|name| GeneralSubtree::DnsName(name.to_string()));
    let networks =
        networks.iter().map(|it| GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(it.addr(), it.prefix_len())));
    Some(NameConstraints {
        permitted_subtrees: names.chain(networks).chain(nobodys).collect(),
        excluded_subtrees: Vec::new(),
    })
}
