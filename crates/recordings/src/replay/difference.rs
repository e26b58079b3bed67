//! Says how a request differs from a recorded one.

use std::collections::HashSet;

use super::pattern::{Pattern, Sent, covered, is_loose, recorded_fields};
use crate::fields::{BODY, Fields, PATH};
use crate::har::Entry;
use crate::scrub::{Finder, Scrubber};

const MOST_LISTED: usize = 3;
/// How many characters of a value are shown, and how many of those come before the first that differs.
const SHOWN: usize = 60;
const LEAD: usize = 30;
/// Scrubbing a longer value would make a miss slow.
const LONGEST_QUOTED: usize = 64 << 10;

/// Returns a sentence, and the listed fields that `_ignore` could name. Neither holds a secret.
pub fn describe(sent: &Sent<'_>, entry: &Entry, pattern: &Pattern, finder: &Finder) -> (String, Vec<String>) {
    let (recorded, ignored) = recorded_fields(&entry.request, &entry.ignore);
    let (mut pairs, mut paired) = (Vec::new(), HashSet::new());
    for (at, field) in recorded.0.iter().enumerate().filter(|(at, _)| !ignored[*at]) {
        let Some((value, token)) = field.value.as_ref().zip(field.token()) else { continue };
        let other = sent.field(field.place).filter(|at| sent.fields.0[*at].value.is_some());
        paired.extend(other);
        if !(sent.has(&token) || (is_loose(value) && sent.fits(field.place, value))) {
            pairs.push((other, Some(at)));
        }
    }
    let covered = covered(&sent.fields, &pattern.ignore, &pattern.loose);
    let is_extra = |at: &usize| sent.fields.0[*at].value.is_some() && !covered[*at] && !paired.contains(at);
    pairs.extend((0..covered.len()).filter(is_extra).map(|at| (Some(at), None)));

    let scrubber = Scrubber::new(finder);
    let (mut phrases, mut names) = (Vec::new(), Vec::new());
    for &(ours, theirs) in pairs.iter().take(MOST_LISTED) {
        let (fields, at) = theirs.map_or((&sent.fields, ours.unwrap_or_default()), |at| (&recorded, at));
        let name = format!("{:.100}", String::from_utf8_lossy(&scrubber.text(fields.full_name(at).as_bytes())));
        let shown = |fields, at: Option<usize>, entry| at.map(|at| shown(fields, at, entry, &scrubber));
        let (ours, theirs) = (shown(&sent.fields, ours, sent.request), shown(&recorded, theirs, &entry.request));
        let both = ours.iter().zip(&theirs).flat_map(|(one, other)| one.0.chars().zip(other.0.chars()));
        let same = both.take_while(|(one, other)| one == other).count();
        phrases.push(match (ours.map(|it| excerpt(it, same)), theirs.map(|it| excerpt(it, same))) {
            (Some(ours), Some(theirs)) if ours == theirs => format!("{name} has another value"),
            (Some(ours), Some(theirs)) => format!("{name} is {ours}, but was recorded as {theirs}"),
            (Some(ours), None) => format!("{name} is {ours}, but was not recorded"),
            (None, theirs) => format!("{name} is missing, but was recorded as {}", theirs.unwrap_or_default()),
        });
        names.extend((at > BODY).then_some(name));
    }
    phrases.extend(pairs.get(MOST_LISTED).map(|_| format!("and {} more", pairs.len() - MOST_LISTED)));
    (phrases.join("; "), names)
}

/// The value without its secrets, and whether it needs quotes.
fn shown(fields: &Fields, at: usize, request: &crate::Request, scrubber: &Scrubber<'_>) -> (String, bool) {
    let field = &fields.0[at];
    let value = field.value.as_deref().unwrap_or_default();
    if at == PATH {
        return (scrubber.url(&request.url).path().into(), true);
    }
    let is_text = value.len() <= LONGEST_QUOTED && str::from_utf8(value).is_ok();
    let parent = field.parent.filter(|_| field.name.parse::<usize>().is_ok() || field.name == "value");
    match is_text.then(|| scrubber.field(&fields.full_name(parent.unwrap_or(at)), value)) {
        Some(clean) => (String::from_utf8_lossy(&clean).into(), field.is_text),
        None => (format!("{} bytes", value.len()), false),
    }
}

fn excerpt((text, is_quoted): (String, bool), same: usize) -> String {
    let length = text.chars().count();
    let start = if length > SHOWN { same.saturating_sub(LEAD) } else { 0 };
    let dots = |is_cut| if is_cut { "…" } else { "" };
    let part = String::from_iter(text.chars().skip(start).take(SHOWN));
    let part = format!("{}{part}{}", dots(start > 0), dots(start + SHOWN < length));
    if is_quoted { format!("{part:?}") } else { part }
}
