use std::io::Read;
use std::ops::Range;

use flate2::read::GzEncoder;
use http::HeaderMap;
use serde_json::{Value, json};

use crate::scrub::{Genre, Scrubber};
use crate::{Answer, Exchange, Finder, Folder, LARGEST_BODY, Recordings, Request, Room, Tape};

const JOBS_SECRET: &str = "the-jobs-secret";

fn finder_with(learned: &[String]) -> Box<Finder> {
    let secrets = [learned, &[JOBS_SECRET.into()]].concat();
    Box::new(move |text| {
        let places = |secret: &String| -> Vec<Range<usize>> {
            memchr::memmem::find_iter(text, secret).map(|at| at..at + secret.len()).collect()
        };
        secrets.iter().flat_map(places).collect()
    })
}

fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
    pairs.iter().map(|(name, value)| (http::HeaderName::from_static(name), value.parse().unwrap())).collect()
}

fn request(path: &str, body: &str) -> Request {
    let url = format!("https://api.example.com{path}").parse().unwrap();
    Request { method: http::Method::POST, url, headers: HeaderMap::new(), body: body.to_owned().into() }
}

fn entry(path: &str, body: &str, answer: &str) -> Value {
    json!({
        "request": {"method": "POST", "url": format!("https://api.example.com{path}"), "postData": {"text": body}},
        "response": {"status": 200, "content": {"text": answer}},
    })
}

fn parse(log: &Value) -> Result<Recordings, String> {
    Recordings::parse(json!({"log": log}).to_string().as_bytes())
}

/// The answer's body, or why there is none.
fn ask(recordings: &Recordings, path: &str, body: &str) -> Result<String, String> {
    let answer = recordings.answer(request(path, body), &*finder_with(&[])).map_err(|miss| miss.reason)?;
    Ok(String::from_utf8_lossy(&answer.body).into())
}

/// The file that these give.
fn record(exchanges: Vec<(Request, Answer)>) -> Result<String, String> {
    let (workspace, mut tape) = (tempfile::tempdir().unwrap(), Tape::default());
    (0..).zip(exchanges).for_each(|(turn, (request, answer))| tape.add(turn, Exchange { request, answer }));
    let saved = tape.save(&Folder::new(workspace.path(), "tapes".as_ref())?, &finder_with).remove(0);
    saved.error.map_or_else(|| Ok(std::fs::read_to_string(workspace.path().join(saved.path)).unwrap()), Err)
}

fn answer(body: impl Into<Vec<u8>>, pairs: &[(&'static str, &str)]) -> Answer {
    Answer { body: body.into().into(), headers: headers(pairs), ..Answer::default() }
}

fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    GzEncoder::new(plain, flate2::Compression::fast()).read_to_end(&mut packed).unwrap();
    packed
}

fn scrubbed(text: &str) -> String {
    String::from_utf8(Scrubber::new(&*finder_with(&[])).body(text.as_bytes(), Genre::Data, false)).unwrap()
}

#[test]
fn the_order_of_keys_does_not_count_but_that_of_lists_does() {
    let entries = [entry("/a?x=1&y=2&y=3", r#"{"a": [1, 2], "b": "3"}"#, "json"), entry("/a", "a=1&b=x+y", "form")];
    let recordings = parse(&json!({"entries": entries})).unwrap();
    assert_eq!(ask(&recordings, "/a?y=2&x=1&y=3", r#"{"b":"3","a":[1.0,2]}"#).unwrap(), "json");
    assert_eq!(ask(&recordings, "/%61", "b=x%20y&a=1").unwrap(), "form");
    for (path, body) in [
        ("/a?x=1&y=3&y=2", r#"{"a": [1, 2], "b": "3"}"#),
        ("/a?x=1&y=2&y=3", r#"{"a": [2, 1], "b": "3"}"#),
        ("/a?x=1&y=2&y=3", r#"{"a": [1, 2], "b": 3}"#),
        ("/a", "a=1&b=x+y&c="),
        ("/a", "a=1"),
    ] {
        assert!(ask(&recordings, path, body).is_err(), "{path} {body}");
    }
}

#[test]
fn repeats_take_turns_though_an_ignored_field_differs() {
    let entries =
        ["1", "2"].map(|n| entry(&format!("/a?ts={n}"), &format!(r#"{{"meta": {{"id": {n}}}, "id": 0}}"#), n));
    let recordings = parse(&json!({"entries": entries, "_ignore": ["query.ts", "meta.id"]})).unwrap();
    let again = || ask(&recordings, "/a?ts=9", r#"{"meta": {"id": 9}, "id": 0}"#).unwrap();
    assert_eq!([again(), again(), again()], ["1", "2", "2"]);
    assert!(ask(&recordings, "/a?ts=1", r#"{"meta": {"id": 1}, "id": 7}"#).is_err());
}

#[test]
fn a_miss_shows_the_nearest_entry_without_secrets() {
    let entries = [entry("/other", "", ""), entry("/pay", "amount=5&password=theirs", "")];
    let sent = format!("amount=6&password=ours&note={JOBS_SECRET}");
    assert_eq!(
        ask(&parse(&json!({"entries": entries})).unwrap(), "/pay", &sent).unwrap_err(),
        "The nearest is entry 2 of : body.amount is \"6\", but was recorded as \"5\"; body.password has another value; \
         body.note is \"REDACTED\", but was not recorded."
    );
}

#[test]
fn a_broken_entry_is_numbered() {
    for (pointer, value, cause) in [
        ("/request/url", json!("api.example.com/a"), "its URL is not valid"),
        ("/request/method", json!("GE T"), "its method is not valid"),
        ("/response/status", json!(1000), "1000 is no HTTP status"),
        ("/response", json!(JOBS_SECRET), "invalid type: string, expected an object"),
    ] {
        let mut broken = entry("/", "", "");
        *broken.pointer_mut(pointer).unwrap() = value;
        let error = parse(&json!({"entries": [entry("/", "", ""), broken]})).err().unwrap();
        assert!(error.starts_with(&format!("entry 2: {cause}")), "{error}");
    }
}

#[test]
fn a_secret_goes_by_its_name_in_any_syntax() {
    for text in [
        r#"{"access_token": "@", "n": 1}"#,
        r#"{"inner": "{\"password\":\"@\"}"}"#,
        r#"[{"name": "api_key", "value": "@"}]"#,
        r#"{"password": {"value": "@"}}"#,
        r#"{"api_keys": ["@", "@"]}"#,
        r#"{"link": "https://a.example/?sig=@&n=1"}"#,
        "user%5Bpassword%5D=@&n=1",
        "<a:Password>@</a:Password>",
        r#"<input name="csrf_token" value="@">"#,
        "data: {\"client_secret\":\"@\"}\n\n",
        "--b\r\nContent-Disposition: form-data; name=\"password\"\r\n\r\n@\r\n--b--\r\n",
        "--b\r\nContent-Disposition: form-data; name=\"password\"\r\n\r\n@\r\n--b--\r\nan epilogue",
        "a preamble\r\n--b\r\nContent-Disposition: form-data; name=\"password\"\r\n\r\n@\r\n--b--\r\n",
    ] {
        assert_eq!(scrubbed(&text.replace('@', "hunter-two")), text.replace('@', "REDACTED"));
    }
}

#[test]
fn what_only_resembles_a_secret_stays() {
    let text = r#"{"token": "the", "max_tokens": 4096, "key": "a/cat.jpeg", "next_page_token": "a1b2c3d4e5f6g7h8i9"}"#;
    assert_eq!(scrubbed(text), text);
}

#[test]
fn a_credential_that_is_seen_once_goes_everywhere_and_the_replay_still_matches() {
    let mut login = request("/login", "");
    login.headers = headers(&[("authorization", "Bearer sent-in-a-header")]);
    let issued = answer(gzip(br#"{"token": "issued-token"}"#), &[("content-encoding", "gzip")]);
    let echo = answer("sent-in-a-header its-own-cookie", &[("set-cookie", "session=its-own-cookie; Secure")]);
    let file = record(vec![(request(&format!("/a/issued-token?x={JOBS_SECRET}"), ""), echo), (login, issued)]).unwrap();
    for secret in ["sent-in-a-header", "issued-token", "its-own-cookie", JOBS_SECRET] {
        assert!(!file.contains(secret), "{secret}");
    }
    let recordings = Recordings::parse(file.as_bytes()).unwrap();
    assert_eq!(ask(&recordings, "/a/other?x=fake", "").unwrap(), "REDACTED REDACTED");
    assert_eq!(ask(&recordings, "/login", "").unwrap(), r#"{"token": "REDACTED"}"#);
}

#[test]
fn a_secret_in_wide_text_is_not_written() {
    let wide = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let body = wide(&format!("\u{feff}<r><Password>hunter-two</Password>{JOBS_SECRET} é</r>"));
    let file = record(vec![(request("/", ""), answer(body, &[("content-type", "text/xml; charset=utf-16")]))]).unwrap();
    let replayed = Recordings::parse(file.as_bytes()).unwrap().answer(request("/", ""), &*finder_with(&[]));
    assert_eq!(replayed.ok().unwrap().body, wide("\u{feff}<r><Password>REDACTED</Password>REDACTED é</r>"));
}

#[test]
fn the_order_of_the_exchanges_does_not_change_the_file() {
    let exchanges = || ["/b", "/a?n=2", "/a?n=1"].map(|path| (request(path, ""), answer(path, &[])));
    assert_eq!(record(exchanges().into()).unwrap(), record(exchanges().into_iter().rev().collect()).unwrap());
}

#[test]
fn a_body_past_the_limit_is_refused_however_it_comes() {
    let mut capture = Room::default().capture(0);
    capture.push(&vec![0; LARGEST_BODY]);
    capture.push(b"1");
    assert!(capture.finish().is_err() && Room::default().capture(LARGEST_BODY as u64 + 1).finish().is_err());
    let bomb = answer(gzip(&vec![0; 1 << 20]).repeat(17), &[("content-encoding", "gzip")]);
    assert!(record(vec![(request("/", ""), bomb)]).unwrap_err().ends_with("larger than the limit of 16 MiB"));
}
