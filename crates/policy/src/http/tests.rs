use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::narrow::narrow;
use crate::{Layer, Policy, Suggestion};

fn try_policy(text: &str) -> Result<Policy, String> {
    let layer = Layer::parse(Path::new("p.yml"), format!("version: 1\n{text}").as_bytes());
    layer.and_then(|layer| layer.into_policy(Path::new("/repo"))).map_err(|error| error.to_string())
}

fn policy(text: &str) -> Policy {
    try_policy(text).unwrap()
}

fn opens(rule: &str, method: &str, path: &str) -> bool {
    let (target, path) = ("api.example:443".parse().unwrap(), RequestPath::new(path));
    rule.parse::<HttpRule>().unwrap().matches(&HttpRequest { method, scheme: "https", target: &target, path: &path })
}

#[test]
fn a_rule_opens_its_methods_and_paths_only() {
    let rule = "get, Head HTTPS://API.example/v1/*/items/**";
    for path in ["/v1/7/items/", "/v1/7/items/a/b", "/v1/%37/%69tems/x", "/v2/../v1/7/items/x", "/v1/7/items/a;b//c"] {
        assert!(opens(rule, "HEAD", path) && !opens(rule, "POST", path) && !opens(rule, "get", path), "{path}");
    }
    for path in ["/v1/7/items", "/v1/7/8/items/x", "/V1/7/items/x", "/v1//items/x", "/v1/;a/items/x"] {
        assert!(!opens(rule, "GET", path), "{path}");
    }
    assert!(
        opens("* https://*.example/*.json", "PURGE", "/a.json")
            && !opens("* https://*.example/*.json", "GET", "/a;.json")
    );
    assert!(
        !opens("GET http://api.example:443/**", "GET", "/") && !opens("GET https://api.example:8443/**", "GET", "/")
    );
    assert!(!opens("GET wss://api.example/**", "GET", "/") && !opens("GET https://api.example/%2A", "GET", "/a"));
}

#[test]
fn no_reading_of_a_path_leads_out_of_a_rule() {
    let ways = ["..", "%2e%2E", ".%2e", "..;", "..%3b", "/..", "a%2f..%2f..", "a%5c..%5c..", "a\\..\\..", "%252e%252e"];
    for way in ways.into_iter().chain(["%c0%ae%c0%ae", "%u002e%u002e", "..%00", "%2%65%2%65"]) {
        assert!(!opens("GET https://api.example/v1/**", "GET", &format!("/v1/{way}/v2")), "{way}");
    }
    let spelt = "GET https://api.example/projects/*%2F*/**";
    assert!(opens(spelt, "GET", "/projects/a%2fb/x") && !opens(spelt, "GET", "/projects/a%2F..%2F..%2Fb/x"));
}

#[test]
fn mistakes_are_named_and_repeat_no_secret() {
    for (text, expected) in [
        ("network: {http: ['https://a.example/']}", "needs a method"),
        ("network: {http: ['GET a.example/v1']}", "is no http"),
        ("network: {http: ['GET POST https://a.example/']}", "no list of methods"),
        ("network: {http: ['GET https://a.example/?key=hunter2']}", "query"),
        ("network: {http: ['GET https://me:hunter2@a.example/']}", "credentials"),
        ("network: {http: ['GET https://a.example/{id}']}", "write `*`"),
        ("network: {stubs: {a.example: 'localhost:1'}}", "is no http"),
        ("network: {stubs: {a.example: 'http://me:hunter2@localhost'}}", "credentials"),
        ("env: {inject: {KEY: 'hunter2!'}}", "is no HOST"),
        ("env: {inject: {KEY: sk_test_hunter2}}", "is no HOST"),
        ("env: {inject: {KEY: SG.hunter2.hunter2}}", "is no HOST"),
        ("env: {inject: {KEY: '*.com'}}", "is no HOST"),
        ("env: {inject: {KEY: 0.0.0.0/0}}", "is no HOST"),
    ] {
        let error = try_policy(text).unwrap_err();
        assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn each_target_has_one_handling_and_none_is_opened() {
    let mut network = policy(
        "network:
  allow: [open.example, keyed.example]
  deny: [denied.example]
  http: ['GET https://*.example/**', 'GET http://169.254.169.254/**']
  stubs: {'*.mock.example': 'http://localhost:1', 'a.mock.example': 'http://localhost:2'}
env: {inject: {KEY: 'keyed.example, closed.test'}}",
    )
    .network;
    network.http.recorded.extend(["taped.example:443", "localhost:3000"].map(|it| it.parse().unwrap()));
    let handling = |target: &str| network.handling(&target.parse().unwrap()).map(|it| it.to_string());
    for (target, expected) in [
        ("any.example:443", "judged"),
        ("a.mock.example:80", "localhost:2"),
        ("b.mock.example:443", "localhost:1"),
        ("taped.example:443", "from recordings"),
        ("[::1]:3000", "from recordings"),
        ("keyed.example:8443", "get a key"),
    ] {
        assert!(handling(target).is_some_and(|it| it.contains(expected)), "{target}");
    }
    let unread = ["any.example:80", "a.mock.example:22", "open.example:443", "denied.example:443", "closed.test:443"];
    for target in unread.into_iter().chain(["169.254.169.254:80"]) {
        assert_eq!(handling(target), None, "{target}");
    }
    assert!(!network.judge(&"any.example:443".parse().unwrap()).allowed);
}

#[test]
fn a_bound_keeps_what_both_allow() {
    let narrowed = |own: &str, bound: &str| {
        let mut own = policy(own);
        let widenings = narrow(&mut own, &policy(bound), &|_| true).unwrap();
        let document = own.document();
        let network = &document["network"];
        let kept = [&network["http"], &network["stubs"], &network["drop"], &document["env"]["inject"]];
        (String::from_iter(kept.iter().filter(|it| !it.is_null()).map(ToString::to_string)), widenings.len())
    };
    let (wide, small) =
        ("network: {http: ['* https://a.example/**']}", "network: {http: ['GET https://a.example/v1/*']}");
    let (host, kept) = ("network: {allow: [a.example]}", r#"["GET https://a.example/v1/*"]"#);
    for (own, bound, expected) in [
        (small, wide, (kept, 0)),
        (wide, small, (kept, 1)),
        (small, host, (kept, 0)),
        (host, small, (kept, 1)),
        (small, "", ("", 1)),
        ("network: {stubs: {a.example: 'http://db'}}", "network: {stubs: {a.example: 'http://mock'}}", ("", 1)),
        ("env: {inject: {KEY: b.example}}", "env: {inject: {KEY: a.example}}", ("", 1)),
        ("env: {inject: {KEY: a.example}}", "env: {allow: [KEY]}", (r#"{"KEY":"a.example"}"#, 0)),
        ("env: {inject: {KEY: a.example}}", "env: {allow: [KEY], decoy: [KEY]}", ("", 1)),
        ("env: {inject: {KEY: a.example}}", "env: {allow: [KEY], set: {KEY: fake}}", ("", 1)),
        ("env: {allow: [K*]}", "env: {allow: [K*], inject: {KEY: a.example}}", (r#"{"KEY":"a.example"}"#, 1)),
        ("", "network: {drop: [10.1.2.3, 192.0.2.1]}", (r#"["10.1.2.3"]"#, 1)),
    ] {
        let (kept, widenings) = narrowed(own, bound);
        assert_eq!((kept.as_str(), widenings), expected, "{own} within {bound}");
    }
}

#[test]
fn a_suggestion_is_a_policy_for_just_what_was_seen() {
    let mut suggestion = Suggestion::default();
    let seen =
        ["GET https://a.example/x", "PUT https://a.example/x", "GET https://a.example/k/***", "* https://a.example/"];
    seen.into_iter().chain(["GET https://a.example/**"]).for_each(|request| suggestion.request(request));
    let used =
        "network: {stubs: {b.example: 'http://localhost:1'}, recordings: tapes}\nenv: {inject: {KEY: a.example}}";
    suggestion.carry_over(&policy(used).document());
    let mut expected = policy(used).document();
    expected["network"]["preset"] = "none".into();
    expected["network"]["http"] = ["GET https://a.example/k/*", "GET,PUT https://a.example/x"].into();
    assert_eq!(policy(&suggestion.to_yaml().replace("version: 1\n", "")).document(), expected);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_pattern_covers_only_patterns_whose_paths_it_matches(
        wide in "(/(a|b|\\*|\\*\\*|a\\*)){1,3}", narrow in "(/(a|b|\\*|\\*\\*)){1,3}", path in "(/[ab]{1,2}){1,4}",
    ) {
        let oracle = regex::Regex::new(&format!("^{}$", wide.replace("**", ".+?").replace('*', "[^/]*").replace(".+?", ".*")));
        let [wide, narrow, path] = [wide, narrow, path].map(|it| RequestPath::pattern(&it));
        prop_assert_eq!(wide.covers(&path), oracle.unwrap().is_match(path.as_str()));
        prop_assert!(!(wide.covers(&narrow) && narrow.covers(&path)) || wide.covers(&path));
    }
}
