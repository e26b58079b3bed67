//! The places that a trace names, in the shapes that runtimes print them.

const MAX_FRAMES: usize = 100;

#[derive(Debug, PartialEq, Eq)]
pub struct Frame {
    pub path: String,
    pub line: u32,
}

/// The innermost frame first.
pub fn frames(trace: &str) -> Vec<Frame> {
    let has_panic = trace.lines().any(|line| line.starts_with("panic: "));
    // A Rust test may panic in several threads; its own comes last.
    let start = trace.rfind("\nthread '").unwrap_or(0);
    let (mut frames, mut outermost_first) = (Vec::new(), Vec::new());
    for line in trace[start..].lines() {
        let Some(frame) = frame(line.trim()) else { continue };
        // Python prints the innermost frame last. In Go's log, too, the last line is nearest to the failure.
        if frame.path.ends_with(".py") || (is_go_log(line) && !has_panic) {
            outermost_first.push(frame);
        } else if !is_go_log(line) {
            frames.push(frame);
        }
    }
    outermost_first.into_iter().rev().chain(frames).take(MAX_FRAMES).collect()
}

/// Such as `    sum_test.go:9: got 2`.
pub fn is_go_log(line: &str) -> bool {
    let Some((path, rest)) = line.split_once(".go:") else { return false };
    let after_number = rest.trim_start_matches(|c: char| c.is_ascii_digit());
    path.starts_with([' ', '\t'])
        && !path.trim_start().contains(':')
        && (after_number == ":" || after_number.starts_with(": "))
}

fn frame(line: &str) -> Option<Frame> {
    if let Some((path, rest)) = line.strip_prefix("File \"").and_then(|rest| rest.split_once("\", line ")) {
        return Some(Frame { path: path.to_owned(), line: number(rest)? });
    }
    if let Some((_, rest)) = line.split_once(" panicked at ") {
        // Before Rust 1.73 the message came first.
        return place(rest.rsplit_once("', ").map_or(rest, |(_, place)| place));
    }
    if let Some(rest) = line.strip_prefix("❯ ") {
        return place(
            rest.split_once(' ').filter(|(function, _)| !function.contains('/')).map_or(rest, |(_, place)| place),
        );
    }
    if let Some(frame) = dart(line) {
        return Some(frame);
    }
    let Some(call) = line.strip_prefix("at ") else { return place(line.strip_prefix("# ").unwrap_or(line)) };
    if let Some((path, rest)) = call.split_once(") in ").and_then(|(_, place)| place.rsplit_once(":line ")) {
        return Some(Frame { path: path.to_owned(), line: number(rest)? });
    }
    match call.split_once(" (") {
        Some((_, rest)) => place(rest),
        None => jvm(call).or_else(|| place(call.strip_prefix("async ").unwrap_or(call))),
    }
}

/// `test/sum_test.dart 13:9  main.<fn>`, or `#4  main.<anonymous closure> (file:///app/test/sum_test.dart:13:9)`.
fn dart(line: &str) -> Option<Frame> {
    if line.starts_with('#') && line.contains(".dart:") {
        return place(line.rsplit_once(" (")?.1);
    }
    let (stem, rest) = line.split_once(".dart ")?;
    Some(Frame { path: format!("{stem}.dart"), line: number(rest)? })
}

/// `app//com.acme.SumTest.adds(SumTest.java:12)` names `com/acme/SumTest.java`.
fn jvm(call: &str) -> Option<Frame> {
    let (method, rest) = call.rsplit_once('(').filter(|(_, rest)| !rest.contains('/'))?;
    let Frame { path, line } = place(rest)?;
    let package = method.rsplit('/').next()?.rsplitn(3, '.').nth(2);
    Some(Frame { path: package.map_or(path.clone(), |package| format!("{}/{path}", package.replace('.', "/"))), line })
}

/// `path.ext:12` at the start of `text`.
fn place(text: &str) -> Option<Frame> {
    let (end, line) = text.match_indices(':').find_map(|(end, _)| Some((end, number(&text[end + 1..])?)))?;
    let path = &text[..end];
    let (_, extension) = path.split('?').next()?.rsplit_once('.')?;
    let is_extension = (1..=7).contains(&extension.len()) && extension.bytes().all(|byte| byte.is_ascii_alphabetic());
    // pytest marks source lines with `>` and messages with `E`; neither is a frame.
    let is_quoted =
        path.starts_with("E ") || path.starts_with('>') || path.contains(['"', '\t']) || path.contains(": ");
    (is_extension && !is_quoted).then(|| Frame { path: path.to_owned(), line })
}

fn number(text: &str) -> Option<u32> {
    text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok().filter(|line| *line > 0)
}
