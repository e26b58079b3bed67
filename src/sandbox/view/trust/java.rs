//! Java's truststores: JKS, and PKCS #12, which is the usual one since version 18.

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA1_OUTPUT_LEN, digest};
use yasna::models::ObjectIdentifier;
use yasna::{DERWriter, Tag};

use super::parts_of;
use crate::trace::OrTrace;

const ALIAS: &str = "contain-tests";
const USUAL_PASSWORD: &str = "changeit";
/// The second is JCEKS, which keeps certificates in the same way.
const JKS_MARKS: [[u8; 4]; 2] = [[0xfe, 0xed, 0xfe, 0xed], [0xce; 4]];
const JKS_TRUSTED_ENTRY: u32 = 2;

const DATA: &[u64] = &[1, 2, 840, 113_549, 1, 7, 1];
const CERTIFICATE_BAG: &[u64] = &[1, 2, 840, 113_549, 1, 12, 10, 1, 3];
const X509_CERTIFICATE: &[u64] = &[1, 2, 840, 113_549, 1, 9, 22, 1];
const FRIENDLY_NAME: &[u64] = &[1, 2, 840, 113_549, 1, 9, 20];
/// Java trusts only certificates with this attribute.
const TRUSTED_USAGE: &[u64] = &[2, 16, 840, 1, 113_894, 746_875, 1, 1];
const ANY_USAGE: &[u64] = &[2, 5, 29, 37, 0];

/// The values that a line of options gives to a system property.
pub fn property(options: &str, name: &str) -> Vec<String> {
    let words = shlex::split(options).unwrap_or_default();
    words
        .iter()
        .filter_map(|word| Some(word.strip_prefix("-D")?.strip_prefix(name)?.strip_prefix('=')?.into()))
        .collect()
}

/// The store with one more trusted certificate, or nothing if it has another format.
pub fn with_certificate(store: &[u8], certificate: &[u8], passwords: &[String]) -> Option<Vec<u8>> {
    match JKS_MARKS.iter().any(|mark| store.starts_with(mark)) {
        true => extend_jks(store, certificate, passwords),
        false => extend_pkcs12(store, certificate).or_trace("read a truststore as PKCS #12"),
    }
}

/// Java checks the digest at the end only if it is given a password.
fn extend_jks(store: &[u8], certificate: &[u8], passwords: &[String]) -> Option<Vec<u8>> {
    let seal = |password: &str, body: &[u8]| {
        let password = Vec::from_iter(password.encode_utf16().flat_map(u16::to_be_bytes));
        digest(&SHA1_FOR_LEGACY_USE_ONLY, &[&password[..], b"Mighty Aphrodite", body].concat())
    };
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let (body, old_seal) = store.split_last_chunk::<SHA1_OUTPUT_LEN>()?;
    let password = passwords.iter().find(|password| seal(password, body).as_ref() == old_seal);
    let (mark_and_version, rest) = body.split_first_chunk::<8>().filter(|(head, _)| head[7] == 2)?;
    let (count, entries) = rest.split_first_chunk()?;
    let mut body = [
        &mark_and_version[..],
        &u32::from_be_bytes(*count).checked_add(1)?.to_be_bytes(),
        entries,
        &JKS_TRUSTED_ENTRY.to_be_bytes(),
        &text(ALIAS),
        // Its date.
        &[0; 8],
        &text("X.509"),
        &(certificate.len() as u32).to_be_bytes(),
        certificate,
    ]
    .concat();
    body.extend(seal(password.map_or(USUAL_PASSWORD, String::as_str), &body).as_ref());
    Some(body)
}

/// The old parts stay as they are, encrypted or not. The optional MAC is left out, so no password is needed.
fn extend_pkcs12(store: &[u8], certificate: &[u8]) -> yasna::ASN1Result<Vec<u8>> {
    let fields = parts_of(store)?;
    let parts = yasna::parse_ber(fields.get(1).map_or(&[], Vec::as_slice), |content| {
        content.read_sequence(|content| {
            content.next().read_oid()?;
            content.next().read_tagged(Tag::context(0), |data| data.read_bytes())
        })
    })?;
    let old = parts_of(&parts)?;
    let bags = yasna::construct_der(|bags| bags.write_sequence(|bags| write_bag(bags.next(), certificate)));
    let parts = yasna::construct_der(|parts| {
        parts.write_sequence(|parts| {
            old.iter().for_each(|part| parts.next().write_der(part));
            write_typed(parts.next(), DATA, &bags);
        });
    });
    Ok(yasna::construct_der(|store| {
        store.write_sequence(|store| {
            store.next().write_u8(3);
            write_typed(store.next(), DATA, &parts);
        });
    }))
}

fn write_bag(to: DERWriter<'_>, certificate: &[u8]) {
    let attribute = |to: DERWriter<'_>, kind, write_value: &dyn Fn(DERWriter<'_>)| {
        to.write_sequence(|attribute| {
            write_oid(attribute.next(), kind);
            attribute.next().write_set_of(|values| write_value(values.next()));
        });
    };
    to.write_sequence(|bag| {
        write_oid(bag.next(), CERTIFICATE_BAG);
        bag.next().write_tagged(Tag::context(0), |value| write_typed(value, X509_CERTIFICATE, certificate));
        bag.next().write_set_of(|attributes| {
            attribute(attributes.next(), FRIENDLY_NAME, &|value| value.write_bmp_string(ALIAS));
            attribute(attributes.next(), TRUSTED_USAGE, &|value| write_oid(value, ANY_USAGE));
        });
    });
}

fn write_typed(to: DERWriter<'_>, kind: &[u64], bytes: &[u8]) {
    to.write_sequence(|typed| {
        write_oid(typed.next(), kind);
        typed.next().write_tagged(Tag::context(0), |value| value.write_bytes(bytes));
    });
}

fn write_oid(to: DERWriter<'_>, numbers: &[u64]) {
    to.write_oid(&ObjectIdentifier::from_slice(numbers));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_that_is_cut_short_or_is_none_is_left_alone() {
        for store in [&b""[..], b"\xfe\xed\xfe\xed\0\0\0\x02", b"-----BEGIN CERTIFICATE-----", b"\x30\x03\x02\x01\x03"]
        {
            assert_eq!(with_certificate(store, b"certificate", &[]), None, "{store:?}");
        }
    }

    #[test]
    fn a_property_is_found_by_its_whole_name() {
        let options = r#"-Xmx1g -Da.store="/my files/s.jks" -Da.storePassword=x"#;
        assert_eq!(property(options, "a.store"), ["/my files/s.jks"]);
    }
}
