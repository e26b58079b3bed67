//! Replaces byte strings in a stream. Where the stream is cut makes no difference.

use memchr::memmem;

/// What to look for, which is not empty, and what takes its place.
pub type Pair = (Vec<u8>, Vec<u8>);

/// It has no `Debug`, since it holds secrets.
#[derive(Clone)]
pub struct Swap {
    pairs: Vec<Pair>,
    /// The end of the input so far, if a match may begin with it.
    held: Vec<u8>,
}

impl Swap {
    pub fn new(pairs: Vec<Pair>) -> Self {
        Self { pairs, held: Vec::new() }
    }

    pub fn keeps_length(&self) -> bool {
        self.pairs.iter().all(|(from, to)| from.len() == to.len())
    }

    pub fn holds_in_any_case(&self, text: &[u8]) -> bool {
        self.pairs.iter().any(|(from, _)| text.windows(from.len()).any(|part| part.eq_ignore_ascii_case(from)))
    }

    /// Replaces the leftmost match, and the longest of those that start together. With `is_last`, nothing is held back,
    /// and another stream may follow.
    pub fn push(&mut self, chunk: &[u8], is_last: bool) -> Vec<u8> {
        let mut text = std::mem::take(&mut self.held);
        text.extend_from_slice(chunk);
        let mut next = Vec::from_iter(self.pairs.iter().map(|(from, _)| memmem::find(&text, from)));
        let undecided = |from: usize| if is_last { text.len() } else { self.first_undecided(&text, from) };
        let (mut out, mut at, mut end) = (Vec::with_capacity(text.len()), 0, undecided(0));
        loop {
            let matches = next.iter().zip(&self.pairs).filter_map(|(start, pair)| Some(((*start)?, pair)));
            let first = matches.min_by_key(|(start, (from, _))| (*start, std::cmp::Reverse(from.len())));
            let Some((start, (from, to))) = first.filter(|(start, _)| *start < end) else { break };
            out.extend_from_slice(&text[at..start]);
            out.extend_from_slice(to);
            at = start + from.len();
            end = if at > end { undecided(at) } else { end };
            for (start, (from, _)) in next.iter_mut().zip(&self.pairs).filter(|(it, _)| it.is_some_and(|it| it < at)) {
                *start = memmem::find(&text[at..], from).map(|offset| at + offset);
            }
        }
        out.extend_from_slice(&text[at..end]);
        self.held = text[end..].into();
        out
    }

    fn first_undecided(&self, text: &[u8], from: usize) -> usize {
        let longest = self.pairs.iter().map(|(from, _)| from.len()).max().unwrap_or_default();
        let begins = |rest: &[u8]| self.pairs.iter().any(|(it, _)| it.len() > rest.len() && it.starts_with(rest));
        (text.len().saturating_sub(longest).max(from)..text.len()).find(|at| begins(&text[*at..])).unwrap_or(text.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cut_gives_the_same_and_only_a_possible_start_waits() {
        let pairs = [("abab", "1"), ("ababc", "22"), ("bc", "333")].map(|(from, to)| (from.into(), to.into()));
        let (mut swap, text) = (Swap::new(pairs.into()), b"xababcababab.bcaba");
        for size in 1..=text.len() {
            let mut out = Vec::from_iter(text.chunks(size).flat_map(|chunk| swap.push(chunk, false)));
            out.extend(swap.push(b"", true));
            assert_eq!(str::from_utf8(&out), Ok("x221ab.333aba"), "{size}");
        }
        assert_eq!(swap.push(b"data: ab\n\nab", false), b"data: ab\n\n");
    }
}
