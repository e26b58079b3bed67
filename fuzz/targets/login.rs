//! Any PostgreSQL opening or message is read without a panic, and a login is recognised from its first byte on.
#![no_main]

use wire::{postgres, postgres_session, postgres_superuser};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let may_be_opening = postgres::may_be_opening(bytes);
    if let Ok(postgres::Opening::Login { role, database, .. }) = postgres::parse_opening(bytes) {
        assert!(may_be_opening && (0..8).all(|length| postgres::may_be_opening(&bytes[..length])));
        assert!([role, database].iter().all(|name| !name.is_empty() && !name.contains(&0)));
        if let Ok(sent) = postgres::parse_opening(&postgres::with_database(bytes, "copy")) {
            assert!(matches!(sent, postgres::Opening::Login { role: same, database: b"copy", .. } if same == role));
        }
    }
    assert!(postgres_session::next_message(bytes).is_some() || bytes.len() < postgres_session::LONGEST_READ);
    postgres_session::parse_statement(&String::from_utf8_lossy(bytes));
    postgres_superuser::rewrite_message(bytes);
    postgres_superuser::rewrite_message(&postgres_session::query(&format!(
        "trigger {}",
        String::from_utf8_lossy(bytes)
    )));
    assert!(postgres::without_channel_binding(b'R', bytes).len() <= bytes.len() + 5);
});
