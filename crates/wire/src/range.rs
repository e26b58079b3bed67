//! Ranges of bytes (RFC 9110, section 14), asked for with a margin that is cut off again.

use std::ops::Range;

#[derive(Clone, Copy)]
pub enum ByteRange {
    /// The first byte, and the last if one is named.
    From(u64, Option<u64>),
    Suffix(u64),
}

/// What becomes of a partial reply.
#[derive(Debug, PartialEq, Eq)]
pub struct Narrowed {
    /// Of the body that came. Empty if nothing that was asked for is there.
    pub kept: Range<u64>,
    pub content_range: String,
}

fn without_unit(text: &[u8], separator: char) -> Option<&str> {
    let (unit, rest) = str::from_utf8(text).ok()?.trim().split_once(separator)?;
    unit.eq_ignore_ascii_case("bytes").then_some(rest)
}

impl ByteRange {
    /// Nothing, unless the `Range` header names exactly one.
    pub fn parse(header: &[u8]) -> Option<Self> {
        match without_unit(header, '=')?.trim().split_once('-')? {
            ("", length) => length.parse().ok().map(Self::Suffix),
            (first, "") => Some(Self::From(first.parse().ok()?, None)),
            (first, last) => Some(Self::From(first.parse().ok()?, Some(last.parse().ok()?))),
        }
    }

    pub fn widened(self, margin: u64) -> String {
        match self {
            Self::From(first, None) => format!("bytes={}-", first.saturating_sub(margin)),
            Self::From(first, Some(last)) => {
                format!("bytes={}-{}", first.saturating_sub(margin), last.saturating_add(margin))
            }
            Self::Suffix(length) => format!("bytes=-{}", length.saturating_add(margin)),
        }
    }

    /// Whatever the server chose to send, nothing is kept within `margin` of a place where it cut.
    pub fn narrow(self, content_range: &[u8], margin: u64) -> Option<Narrowed> {
        let (sent, total) = without_unit(content_range, ' ')?.split_once('/')?;
        let (first, last) = sent.split_once('-')?;
        let sent: Range<u64> = first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?;
        let wanted = match self {
            Self::From(first, last) => first..last.map_or(u64::MAX, |last| last.saturating_add(1)),
            Self::Suffix(length) => sent.end.saturating_sub(length)..sent.end,
        };
        // With no total, a reply that stops short has reached the end.
        let is_end = total.parse().map_or(sent.end < wanted.end.saturating_add(margin), |it: u64| it == sent.end);
        let start = wanted.start.max(if sent.start == 0 { 0 } else { sent.start.saturating_add(margin) });
        let end = wanted.end.min(if is_end { sent.end } else { sent.end.saturating_sub(margin) });
        Some(if start < end {
            let content_range = format!("bytes {start}-{}/{total}", end - 1);
            Narrowed { kept: start - sent.start..end - sent.start, content_range }
        } else {
            Narrowed { kept: 0..0, content_range: format!("bytes */{total}") }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_margin_is_added_and_cut_off_again() {
        for (asked, wider, sent, kept, shown) in [
            ("20-29", "10-39", "10-39/100", 10..20, "20-29/100"),
            ("3-", "0-", "0-99/100", 3..100, "3-99/100"),
            ("-5", "-15", "85-99/100", 10..15, "95-99/100"),
            ("90-200", "80-210", "80-99/*", 10..20, "90-99/*"),
            ("20-", "10-", "10-49/100", 10..30, "20-39/100"),
            ("100-", "90-", "90-99/100", 0..0, "*/100"),
        ] {
            let range = ByteRange::parse(format!("Bytes={asked}").as_bytes()).unwrap();
            assert_eq!(range.widened(10), format!("bytes={wider}"));
            let narrowed = range.narrow(format!("bytes {sent}").as_bytes(), 10);
            assert_eq!(narrowed, Some(Narrowed { kept, content_range: format!("bytes {shown}") }), "{asked}");
        }
        assert!(["bytes=0-1,5-6", "items=0-9", "bytes=-"].iter().all(|it| ByteRange::parse(it.as_bytes()).is_none()));
    }
}
