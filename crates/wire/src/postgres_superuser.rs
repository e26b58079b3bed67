//! Rewrites the statements with which fixtures turn off and check foreign keys, for which the server wants a superuser.
//!
//! The run's role still runs them. The routines that they call decide what it may do, so nothing rests on this.

use crate::postgres::message;
use crate::postgres_session::{HEAD, LONGEST_READ, Words};

/// Rails names every table in one message. This holds about 8,000; a longer one passes unread.
pub const LONGEST_SCRIPT: usize = 512 << 10;
/// Since Rails 8, and before.
const UNVALIDATIONS: [&str; 2] = [
    "UPDATE pg_catalog.pg_constraint SET convalidated=false WHERE",
    "UPDATE pg_constraint SET convalidated=false WHERE",
];
const UNVALIDATE: &str = "SELECT pg_catalog.contain_tests_unvalidate(oid) FROM pg_catalog.pg_constraint WHERE";
const EVERY_KEY: &str = "constraint_type = 'FOREIGN KEY'";
/// The role cannot validate those of an extension's tables.
const IS_OWN: &str = "pg_catalog.contain_tests_owns(format('%I.%I', table_schema, table_name)::regclass)";

/// The length of the message that `bytes` start with, if it is worth reading whole.
pub fn script_length(bytes: &[u8]) -> Option<usize> {
    let (&[b'Q' | b'P', a, b, c, d], body) = bytes.split_first_chunk::<HEAD>()? else { return None };
    let length = u32::from_be_bytes([a, b, c, d]) as usize + 1;
    let start = &body[..body.len().min(length.min(LONGEST_READ).checked_sub(HEAD)?)];
    let mentions = |word: &[u8]| start.windows(word.len()).any(|it| it.eq_ignore_ascii_case(word));
    (length <= LONGEST_SCRIPT && (mentions(b"trigger") || mentions(b"convalidated"))).then_some(length)
}

/// What the server gets in place of the message that `bytes` start with, if that has such a statement.
pub fn rewrite_message(bytes: &[u8]) -> Option<Vec<u8>> {
    let body = bytes.get(HEAD..script_length(bytes)?)?;
    let end_of_field = |from: usize| Some(from + body[from..].iter().position(|&byte| byte == 0)?);
    // A prepared statement's name comes first.
    let start = if bytes[0] == b'P' { end_of_field(0)? + 1 } else { 0 };
    let end = end_of_field(start)?;
    let script = rewrite(str::from_utf8(&body[start..end]).ok()?)?;
    Some(message(bytes[0], &[&body[..start], script.as_bytes(), &body[end..]].concat()))
}

fn rewrite(script: &str) -> Option<String> {
    let (mut words, mut rewritten) = (Words(script), String::new());
    while !words.0.is_empty() {
        let statement = words.statement()?;
        rewritten += switch_triggers(statement).or_else(|| check_keys(statement)).as_deref().unwrap_or(statement);
    }
    (rewritten != script).then_some(rewritten)
}

/// `ALTER TABLE ... DISABLE TRIGGER ALL`, and its opposite.
fn switch_triggers(statement: &str) -> Option<String> {
    let mut words = Words(statement);
    words.take_all(&["alter", "table"]).then_some(())?;
    let lookup = if words.take_all(&["if", "exists"]) { "to_regclass" } else { "regclass" };
    let is_only = words.take("only");
    let mut parts = Vec::new();
    while parts.is_empty() || words.take(".") {
        parts.push(format!("\"{}\"", words.name()?.replace('"', "\"\"")));
    }
    let is_on = ["disable", "enable"].into_iter().find(|verb| words.take(verb))? == "enable";
    (words.take_all(&["trigger", "all"]) && words.has_ended()).then_some(())?;
    let table = format!("pg_catalog.{lookup}({}::text)", literal(&parts.join(".")));
    Some(format!("CALL pg_catalog.contain_tests_switch_triggers({table}, {is_only}, {is_on});"))
}

/// Rails' block that marks each foreign key as unchecked, and then validates it.
fn check_keys(statement: &str) -> Option<String> {
    Words(statement).take("do").then_some(())?;
    let update = UNVALIDATIONS.into_iter().find(|update| statement.contains(update))?;
    Some(statement.replacen(update, UNVALIDATE, 1).replacen(EVERY_KEY, &format!("{EVERY_KEY} AND {IS_OWN}"), 1))
}

pub fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::postgres_session::{parse, query};

    #[test]
    fn only_the_statement_itself_changes() {
        let around = |middle| format!("SELECT ';', E'\\';', $a$;$$;$a$, $1 AS \";\"; {middle} SELECT 1 -- ;");
        let script = around("/* ; */ alter table if exists only A . \"it's\" enable trigger all;");
        let call = r#"CALL pg_catalog.contain_tests_switch_triggers(pg_catalog.to_regclass(E'"a"."it''s"'::text), true, true);"#;
        let rewritten = around(call).replace(" CALL", "CALL");
        assert_eq!(rewrite_message(&query(&script)), Some(query(&rewritten)));
        assert_eq!(rewrite_message(&parse(b"s", &script)), Some(parse(b"s", &rewritten)));
    }

    #[test]
    fn text_stays_text() {
        let inner = format!("; ALTER TABLE a DISABLE TRIGGER ALL; DO {};", UNVALIDATIONS[0]);
        for (open, close) in [("'", "'"), ("e'''\\'", "'"), ("\"", "\""), ("$é$ $$", "$é$"), ("/*", "*/"), ("--", "")]
        {
            assert_eq!(rewrite(&format!("SELECT {open}{inner}{close}")), None, "{open}");
            assert_eq!(rewrite(&format!("SELECT {open}{inner}")), None, "{open}");
        }
        assert_eq!(rewrite("ALTER TABLE a DISABLE TRIGGER ALL, ADD b int; ALTER TABLE a DISABLE TRIGGER b"), None);
    }

    #[test]
    fn a_script_past_the_limit_is_not_waited_for() {
        let script = |blanks| query(&format!("ALTER TABLE a DISABLE TRIGGER ALL{}", " ".repeat(blanks)));
        assert_eq!(script_length(&script(9000)[..LONGEST_READ]), Some(script(9000).len()));
        assert_eq!(script_length(&script(LONGEST_SCRIPT)), None);
    }
}
