//! Parsers of the bytes that the tests choose. They do no I/O, and `fuzz/` has a target for each.

pub mod dns;
pub mod framing;
pub mod head;
pub mod journal;
pub mod packet;
pub mod postgres;
pub mod postgres_session;
pub mod postgres_superuser;
pub mod proxy;
pub mod range;
pub mod sniff;
pub mod swap;
pub mod websocket;
