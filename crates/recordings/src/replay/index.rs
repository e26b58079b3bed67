//! Finds the recorded requests that are like a given one, without looking at them all.

use std::collections::{HashMap, HashSet};

use super::pattern::{Closeness, Pattern, Sent, recorded_fields, words};
use crate::fields::{METHOD, PATH, hash};
use crate::har::Entry;

/// How many recorded requests a miss is compared with, for each token and in all.
const NEIGHBOURS_EACH: usize = 16;
const NEIGHBOURS: usize = 128;

/// The repeats of one request.
pub struct Group {
    pub pattern: Pattern,
    pub path: Vec<u8>,
    /// Indices of entries, in order.
    pub entries: Vec<usize>,
}

#[derive(Default)]
pub struct Index {
    pub groups: Vec<Group>,
    /// Each group under all its tokens, sorted.
    tokens: Vec<(u64, usize)>,
    /// Each group under one token that a match must have: the rarest. Sorted.
    anchors: Vec<(u64, usize)>,
    loose_places: HashSet<u64>,
}

fn under(list: &[(u64, usize)], token: u64) -> &[(u64, usize)] {
    let rest = &list[list.partition_point(|it| it.0 < token)..];
    &rest[..rest.partition_point(|it| it.0 == token)]
}

impl Index {
    pub fn new(entries: &[Entry]) -> Self {
        let (mut index, mut known) = (Self::default(), HashMap::new());
        for (at, Entry { request, ignore, .. }) in entries.iter().enumerate() {
            let (fields, ignored) = recorded_fields(request, ignore);
            let pattern = Pattern::new(&fields, &ignored, ignore.clone());
            let group = *known.entry(pattern.identity()).or_insert(index.groups.len());
            if group == index.groups.len() {
                // These only help to find the nearest. The method's place stands for the server.
                let hints = words(fields.0[PATH].place, fields.path()).chain([fields.0[METHOD].place]);
                index.tokens.extend(hints.chain(required(&pattern)).map(|token| (token, group)));
                index.loose_places.extend(pattern.loose.iter().map(|it| it.0));
                index.groups.push(Group { pattern, path: fields.path().into(), entries: Vec::new() });
            }
            index.groups[group].entries.push(at);
        }
        index.tokens.sort_unstable();
        index.tokens.dedup();
        for (group, Group { pattern, .. }) in index.groups.iter().enumerate() {
            let rarest = || required(pattern).min_by_key(|token| under(&index.tokens, *token).len());
            let anchor = if pattern.is_plain() { Some(hash(&pattern.exact)) } else { rarest() };
            index.anchors.extend(anchor.map(|token| (token, group)));
        }
        index.anchors.sort_unstable();
        index
    }

    /// The groups that match, the closest first.
    pub fn matches(&self, sent: &Sent<'_>) -> Vec<(Closeness, usize)> {
        let loose = sent.fields.0.iter().enumerate().filter(|(_, field)| self.loose_places.contains(&field.place));
        let words = loose.flat_map(|(at, field)| words(field.place, sent.value(at)));
        let tokens = sent.tokens.iter().copied().chain([hash(&sent.tokens)]).chain(words);
        let mut tried = HashSet::new();
        let anchored = tokens.map(|token| under(&self.anchors, token));
        let groups = anchored.filter(|list| list.first().is_some_and(|it| tried.insert(it.0))).flatten().map(|it| it.1);
        let mut found: Vec<_> = groups.filter_map(|it| Some((self.groups[it].pattern.closeness(sent)?, it))).collect();
        found.sort_unstable_by_key(|&(closeness, group)| (std::cmp::Reverse(closeness), group));
        found
    }

    /// The likest of those for the same server that share something rare with the request, or its path.
    pub fn nearest(&self, sent: &Sent<'_>) -> Option<&Group> {
        let (method, path) = (&sent.fields.0[METHOD], &sent.fields.0[PATH]);
        let tokens = sent.tokens.iter().copied().chain(words(path.place, sent.fields.path())).chain([method.place]);
        let mut lists = Vec::from_iter(tokens.map(|token| under(&self.tokens, token)));
        lists.sort_by_key(|list| list.len());
        let lists = path.token().map(|token| under(&self.tokens, token)).into_iter().chain(lists);
        let neighbours = lists.flat_map(|list| list.iter().take(NEIGHBOURS_EACH)).take(NEIGHBOURS);
        let method = method.token().unwrap_or_default();
        let likeness = |&&(_, at): &&(u64, usize)| {
            let Group { pattern, path: recorded, .. } = &self.groups[at];
            let same_start = recorded.iter().zip(sent.fields.path()).take_while(|(one, other)| one == other).count();
            let path = if sent.fits(path.place, recorded) { usize::MAX } else { same_start };
            let shared = sent.tokens.iter().filter(|token| pattern.exact.binary_search(token).is_ok()).count();
            let has_method = pattern.exact.binary_search(&method).is_ok();
            (path, has_method, shared, std::cmp::Reverse((pattern.exact.len(), at)))
        };
        neighbours.max_by_key(likeness).map(|it| &self.groups[it.1])
    }
}

fn required(pattern: &Pattern) -> impl Iterator<Item = u64> {
    pattern.exact.iter().copied().chain(pattern.loose.iter().flat_map(|(place, value)| words(*place, value)))
}
