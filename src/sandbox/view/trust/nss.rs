//! NSS's database of certificates, the only place where Chromium on Linux looks for authorities besides its own.

use std::io;
use std::ops::RangeInclusive;
use std::path::Path;

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rusqlite::Connection;

use super::Certificate;

/// The table has a column for each PKCS #11 attribute, and a query for a missing one fails.
#[rustfmt::skip]
const ATTRIBUTES: [RangeInclusive<u32>; 18] = [
    0x0..=0x3, 0x10..=0x12, 0x80..=0x8b, 0x90..=0x90, 0x100..=0x10c, 0x110..=0x111, 0x120..=0x128, 0x130..=0x134, 0x160..=0x166,
    0x170..=0x172, 0x180..=0x181, 0x200..=0x202, 0x210..=0x210, 0xce53_4351..=0xce53_4374, 0xce53_6351..=0xce53_6360,
    0xce53_63b4..=0xce53_63b5, 0x8000_0001..=0x8000_0001, 0xd5a0_db00..=0xd5a0_db00,
];
const CLASS: u32 = 0x0;
const IS_STORED: u32 = 0x1;
const IS_PRIVATE: u32 = 0x2;
const LABEL: u32 = 0x3;
const VALUE: u32 = 0x11;
const CERTIFICATE_TYPE: u32 = 0x80;
const ISSUER: u32 = 0x81;
const SERIAL_NUMBER: u32 = 0x82;
const SUBJECT: u32 = 0x101;
const ID: u32 = 0x102;
const TRUST_FOR_SERVERS: u32 = 0xce53_6358;
/// For clients, code and mail.
const TRUST_FOR_OTHERS: [u32; 3] = [0xce53_6359, 0xce53_635a, 0xce53_635b];
const CERTIFICATE_HASH: u32 = 0xce53_63b4;

const CERTIFICATE_CLASS: &[u8] = &1_u32.to_be_bytes();
const TRUST_CLASS: &[u8] = &0xce53_4353_u32.to_be_bytes();
const X509: &[u8] = &[0; 4];
const TRUSTED_AUTHORITY: &[u8] = &0xce53_4352_u32.to_be_bytes();
const UNTRUSTED_AUTHORITY: &[u8] = &0xce53_435b_u32.to_be_bytes();

/// SQLite needs a file, which lies in `folder` for a moment. NSS makes the database's other files by itself.
pub fn database(certificate: &Certificate<'_>, folder: &Path) -> io::Result<Vec<u8>> {
    let path = folder.join(format!("contain-tests-{}.db", sys::random::hex::<8>()));
    std::fs::File::create_new(&path)?;
    let content = fill(&path, certificate).map_err(io::Error::other).and_then(|()| std::fs::read(&path));
    std::fs::remove_file(&path).and(content)
}

fn fill(path: &Path, Certificate { der, serial_number, name }: &Certificate<'_>) -> rusqlite::Result<()> {
    let database = Connection::open(path)?;
    let columns = String::from_iter(ATTRIBUTES.into_iter().flatten().map(|attribute| format!(", a{attribute:x}")));
    database.execute_batch(&format!(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
         CREATE TABLE nssPublic (id PRIMARY KEY UNIQUE ON CONFLICT ABORT{columns})"
    ))?;
    let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, der);
    let both: [(u32, &[u8]); 5] = [
        (IS_STORED, &[1]),
        (IS_PRIVATE, &[0]),
        (LABEL, b"contain-tests"),
        (ISSUER, name),
        (SERIAL_NUMBER, serial_number),
    ];
    let certificate =
        vec![(CLASS, CERTIFICATE_CLASS), (CERTIFICATE_TYPE, X509), (VALUE, der), (SUBJECT, name), (ID, hash.as_ref())];
    let mut trust =
        vec![(CLASS, TRUST_CLASS), (CERTIFICATE_HASH, hash.as_ref()), (TRUST_FOR_SERVERS, TRUSTED_AUTHORITY)];
    trust.extend(TRUST_FOR_OTHERS.map(|attribute| (attribute, UNTRUSTED_AUTHORITY)));
    for (id, own) in (1..).zip([certificate, trust]) {
        let (columns, values): (String, Vec<_>) =
            both.into_iter().chain(own).map(|(attribute, value)| (format!(", a{attribute:x}"), value)).unzip();
        let insert = format!("INSERT INTO nssPublic (id{columns}) VALUES ({id}{})", ", ?".repeat(values.len()));
        database.execute(&insert, rusqlite::params_from_iter(values))?;
    }
    Ok(())
}
