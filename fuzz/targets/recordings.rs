//! Any HAR file is read, and any request looked up, without a panic. What is recorded is replayed, without the secret.
#![no_main]

use std::ops::Range;

use recordings::{Answer, Exchange, Folder, Recordings, Request, Tape};

const SECRET: &[u8] = b"Q7Z";

fn finder(text: &[u8]) -> Vec<Range<usize>> {
    text.windows(SECRET.len()).enumerate().filter(|it| it.1 == SECRET).map(|(at, _)| at..at + SECRET.len()).collect()
}

/// The first line is the path and the query, and the rest the body.
fn request(bytes: &[u8]) -> Option<Request> {
    let (line, body) = bytes.split_at(bytes.iter().position(|byte| *byte == b'\n').map_or(0, |end| end + 1));
    let url = format!("https://api.example.com/{}", String::from_utf8_lossy(line).replace('#', "")).parse().ok()?;
    Some(Request { method: "POST".parse().ok()?, url, headers: Default::default(), body: body.to_vec().into() })
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(request) = request(bytes) else { return };
    if let Ok(recordings) = Recordings::parse(bytes) {
        _ = recordings.answer(request.clone(), &finder);
    }
    let workspace = std::env::temp_dir().join(format!("fuzz-recordings-{}", std::process::id()));
    std::fs::create_dir(&workspace).unwrap();
    let (folder, mut tape) = (Folder::new(&workspace, ".".as_ref()).unwrap(), Tape::default());
    let answer = Answer { body: request.body.clone(), ..Answer::default() };
    tape.add(0, Exchange { request: request.clone(), answer });
    let saved = tape.save(&folder, &|_| Box::new(finder)).remove(0);
    let file = std::fs::read(workspace.join(saved.path));
    std::fs::remove_dir_all(&workspace).unwrap();
    assert_eq!(saved.error, None);

    let file = file.unwrap();
    let is_scrubbed = String::from_utf8_lossy(&file).contains(recordings::PLACEHOLDER);
    match Recordings::parse(&file).unwrap().answer(request.clone(), &finder) {
        Ok(answer) => assert!(finder(&answer.body).is_empty()),
        // A secret may have been a key, or have spanned several fields. In a body that is no text, the file hides that.
        Err(miss) => assert!(is_scrubbed || str::from_utf8(bytes).is_err() || bytes.contains(&0), "{}", miss.reason),
    }
});
