//! Bundles, and OpenSSL's folders of certificates.

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use super::{Certificate, parts_of};

const PUBLIC_KINDS: [&str; 4] = ["CERTIFICATE", "TRUSTED CERTIFICATE", "X509 CERTIFICATE", "X509 CRL"];

/// What is put at the end of a bundle. Its first line tells it from the certificate as a log may show it.
pub fn addition(certificate: &str) -> String {
    format!("\n# Added by contain-tests for one run\n{certificate}")
}

/// Without anything else that the file holds, such as a key.
pub fn certificates_in(bundle: &[u8]) -> String {
    let text = String::from_utf8_lossy(bundle);
    let blocks = text.split("-----BEGIN ").skip(1).filter_map(|block| {
        let (kind, rest) = block.split_once("-----").filter(|(kind, _)| PUBLIC_KINDS.contains(kind))?;
        Some(format!("-----BEGIN {kind}-----{}-----END {kind}-----\n", rest.split_once("-----END ")?.0))
    });
    blocks.collect()
}

/// How the file's name starts in a folder. OpenSSL hashes a name in lower case and in UTF-8, as the authority's is.
pub fn hashed_name(certificate: &Certificate<'_>) -> yasna::ASN1Result<String> {
    let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, &parts_of(&certificate.name)?.concat());
    Ok(hash.as_ref()[..4].iter().rev().map(|byte| format!("{byte:02x}")).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_certificates_are_copied() {
        let block = |kind: &str| format!("-----BEGIN {kind}-----\r\nQUJD\r\n-----END {kind}-----");
        let bundle = format!("\u{feff}{}\r\ntoken\r\n{}", block("CERTIFICATE"), block("PRIVATE KEY"));
        assert_eq!(certificates_in(bundle.as_bytes()), block("CERTIFICATE") + "\n");
    }
}
