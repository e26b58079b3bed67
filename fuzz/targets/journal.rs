//! Any line of the hooks' journal, and any answer of a hook, is read without a panic.
#![no_main]

#[path = "../../src/attribution/message.rs"]
pub mod message;

libfuzzer_sys::fuzz_target!(|line: &[u8]| {
    _ = serde_json::from_slice::<message::Message>(line);
    _ = serde_json::from_slice::<message::Answer>(line);
});
