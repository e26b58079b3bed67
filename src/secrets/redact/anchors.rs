//! Finds the places where the prefix of a known shape may begin.

use std::sync::LazyLock;

use aho_corasick::{Span, packed};

use super::tokens::SHAPES;

/// Shorter texts are not worth building the searchers for.
const SEARCHERS_FROM: usize = 512;
const ANCHOR_BYTES: usize = 4;
const BUCKETS: usize = 8;

/// For each byte, the shapes that begin with it, as bits.
pub(super) const BY_FIRST_BYTE: [u64; 256] = {
    let (mut table, mut index) = ([0; 256], 0);
    while index < SHAPES.len() {
        table[SHAPES[index].0.as_bytes()[0] as usize] |= 1 << index;
        index += 1;
    }
    table
};

/// A searcher filters by as many bytes as its shortest anchor has, so the few short prefixes get one of their own.
/// `None` on a processor without vector instructions.
static SEARCHERS: LazyLock<Option<[packed::Searcher; 2]>> = LazyLock::new(|| {
    let prefixes = SHAPES.iter().map(|(prefix, _)| &prefix[..prefix.len().min(ANCHOR_BYTES)]);
    let (short, mut long): (Vec<_>, Vec<_>) = prefixes.partition(|prefix| prefix.len() < ANCHOR_BYTES);
    long.retain(|anchor| !short.iter().any(|start| anchor.starts_with(start)));
    long.sort_unstable();
    long.dedup();
    // It deals the anchors out to its buckets in turn, and has fewer false alarms if those in a bucket look alike.
    let hands: Vec<_> = long.chunks(long.len().div_ceil(BUCKETS)).collect();
    let long = (0..hands[0].len()).flat_map(|turn| hands.iter().map(move |hand| hand[turn % hand.len()]));
    Some([packed::Searcher::new(short)?, packed::Searcher::new(long)?])
});

/// Yields positions in rising order.
pub(super) struct Anchors<'a> {
    text: &'a [u8],
    from: usize,
    /// Each searcher with its next match, or the text's length.
    searches: Option<[(&'static packed::Searcher, usize); 2]>,
}

impl<'a> Anchors<'a> {
    pub(super) fn new(text: &'a [u8], from: usize) -> Self {
        let searchers = if text.len() - from < SEARCHERS_FROM { None } else { SEARCHERS.as_ref() };
        let searches = searchers.map(|both| both.each_ref().map(|searcher| (searcher, search(searcher, text, from))));
        Self { text, from, searches }
    }

    /// The first position worth a closer look. Near its end, the text may break off within an anchor.
    fn skip(&mut self) -> usize {
        let Some(searches) = &mut self.searches else { return self.from };
        let mut first = self.text.len() - (ANCHOR_BYTES - 1);
        for (searcher, next) in searches {
            if *next < self.from {
                *next = search(searcher, self.text, self.from);
            }
            first = first.min(*next);
        }
        first.max(self.from)
    }
}

impl Iterator for Anchors<'_> {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        let found = (self.skip()..self.text.len()).find(|&at| BY_FIRST_BYTE[usize::from(self.text[at])] != 0)?;
        self.from = found + 1;
        Some(found)
    }
}

fn search(searcher: &packed::Searcher, text: &[u8], from: usize) -> usize {
    searcher.find_in(text, Span { start: from, end: text.len() }).map_or(text.len(), |anchor| anchor.start())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_prefix_is_found_wherever_it_lies_and_wherever_the_text_breaks_off() {
        for ((prefix, _), at) in
            SHAPES.iter().flat_map(|shape| (SEARCHERS_FROM..SEARCHERS_FROM + 70).map(move |at| (shape, at)))
        {
            let text = format!("{:at$}{prefix}{:99}", "", "");
            for end in (at + 1..=at + ANCHOR_BYTES).chain([text.len()]) {
                assert_eq!(Anchors::new(&text.as_bytes()[..end], 0).next(), Some(at), "{prefix} in {end} bytes");
            }
        }
    }
}
