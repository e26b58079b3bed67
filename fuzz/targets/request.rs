//! A request's head and path are read without a panic, and no path that a rule passes leads out of it. A reply loses its
//! key wherever it is cut.
#![no_main]

use policy::{HttpRequest, HttpRule, RequestPath};
use wire::framing::Framing;
use wire::range::ByteRange;
use wire::swap::Swap;

fn judge(text: &str) -> Option<()> {
    let mut lines = text.lines();
    let request = http::Request::get(lines.next()?);
    let request = lines.filter_map(|line| line.split_once(':')).fold(request, |it, (name, value)| it.header(name, value));
    let (head, ()) = request.body(()).ok()?.into_parts();
    _ = (wire::head::upgrade(&head.headers), wire::head::other_methods(&head.uri, &head.headers).count());
    wire::head::authority(&head, "https").ok()?;
    let (target, path) = ("a.example:443".parse().ok()?, RequestPath::new(head.uri.path()));
    let rule: HttpRule = "GET https://a.example/v1/**".parse().ok()?;
    if rule.matches(&HttpRequest { method: "GET", scheme: "https", target: &target, path: &path }) {
        let decode = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let decoded = decode(&decode(path.as_str()));
        let mut depth = 0;
        for segment in decoded.strip_prefix("/v1/").unwrap().split(['/', '\\']).flat_map(|it| it.split(';').next()) {
            depth += i32::from(!["", "."].contains(&segment)) - 2 * i32::from(segment == "..");
            assert!(depth >= 0, "{} leads out", head.uri);
        }
    }
    Some(())
}

fn swapped(bytes: &[u8], size: usize) -> Vec<u8> {
    let mut swap = Swap::new([("abab", "1"), ("ababc", "22"), ("bca", "")].map(|(from, to)| (from.into(), to.into())).into());
    let mut out = Vec::from_iter(bytes.chunks(size).flat_map(|chunk| swap.push(chunk, false)));
    out.extend(swap.push(b"", true));
    out
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    assert_eq!(swapped(bytes, bytes.len() + 1), swapped(bytes, 1 + bytes.len() % 7));
    wire::websocket::Rewriter::new(Swap::new(vec![("ab".into(), "123".into())])).push(bytes);
    let mut framing = Framing::default();
    assert_eq!(Framing::default().feed(bytes), bytes.chunks(1 + bytes.len() % 7).find_map(|chunk| framing.feed(chunk)));
    let Ok(text) = str::from_utf8(bytes) else { return };
    judge(text);
    if let Some((range, sent)) = text.split_once('\n').and_then(|it| Some((ByteRange::parse(it.0.as_bytes())?, it.1))) {
        _ = (range.widened(9), range.narrow(sent.as_bytes(), 9));
    }
    if let Ok(rule) = text.parse::<HttpRule>() {
        _ = rule.to_string();
    }
});
