//! The rules. Each judges one event, and names the mocks that would excuse it.

mod destructive_sql;
mod env_dump;
mod secret_env;
mod unmocked_network;
mod unmocked_sdk;
mod unscoped_write;

use std::sync::LazyLock;

use policy::finding::Finding;
use regex::bytes::Regex;

use super::mocks::Mocked;
use super::model::{Action, Event, HOLE};
use super::{Context, sdks};

const MAX_SUBJECT: usize = 120;

pub struct Suspect {
    pub finding: Finding,
    pub excuses: Vec<Mocked>,
}

type Check = fn(&Event, &Context) -> Option<Suspect>;

pub fn check<'a>(event: &'a Event, context: &'a Context) -> impl Iterator<Item = Suspect> + 'a {
    const CHECKS: [Check; 6] = [
        secret_env::check,
        env_dump::check,
        unmocked_network::check,
        unmocked_sdk::check,
        unscoped_write::check,
        destructive_sql::check,
    ];
    CHECKS.iter().filter(|_| event.action == Action::Call).filter_map(|check| check(event, context))
}

/// False only when no rule can find anything, which saves lowering the file.
pub fn may_apply(source: &str) -> bool {
    fn compile(pattern: &str) -> Regex {
        Regex::new(&format!("(?i-u){pattern}")).expect("the built-in patterns are valid")
    }
    static ANY: LazyLock<Regex> = LazyLock::new(|| {
        let words = "env|drop|truncate|delete|://|socket|dial|connect|host|smtp|ftp|imap|redis|telnet|grpc|home";
        compile(&format!("{words}|{}", sdks::triggers()))
    });
    static PATH: LazyLock<Regex> = LazyLock::new(|| compile(r#"["'`][/~]"#));
    static WRITE: LazyLock<Regex> = LazyLock::new(|| compile(unscoped_write::TRIGGERS));
    let source = source.as_bytes();
    ANY.is_match(source) || PATH.is_match(source) && WRITE.is_match(source)
}

/// A text as a subject: short, with `*` for what is not known.
fn shown(text: &str) -> String {
    text.chars().take(MAX_SUBJECT).map(|c| if c == HOLE { '*' } else { c }).collect()
}
