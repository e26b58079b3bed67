//! Any PostgreSQL opening is read without a panic, and a login is recognised from its first byte on.
#![no_main]

#[path = "../../src/gateway/postgres_wire.rs"]
pub mod wire;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let may_be_opening = wire::may_be_opening(bytes);
    if let Ok(wire::Opening::Login { role, database, .. }) = wire::parse_opening(bytes) {
        assert!(may_be_opening && (0..8).all(|length| wire::may_be_opening(&bytes[..length])));
        assert!([role, database].iter().all(|name| !name.is_empty() && !name.contains(&0)));
    }
    assert!(wire::without_channel_binding(b'R', bytes).len() <= bytes.len() + 5);
});
