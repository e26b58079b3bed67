//! Joins new entries with those that a file already has, in an order that the tests' timing does not change.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::Saved;
use crate::fields::QUERY;
use crate::folder::HarFile;
use crate::har;
use crate::ignore::Ignore;
use crate::message::Request;
use crate::replay::index::Index;
use crate::replay::pattern::{Pattern, Sent, recorded_fields};
use crate::scrub::looks_random;

/// How much of a field's full name is sorted by.
const LONGEST_NAME: usize = 100;

/// A request that was made again loses all its earlier answers, and keeps what people added to its entries.
pub fn merge(earlier: Option<HarFile>, new: Vec<(Request, Value)>, saved: &mut Saved) -> Result<Value, String> {
    let (mut file, entries, of_log) = match earlier {
        Some((content, entries, of_log)) => {
            (serde_json::from_slice(&har::json_of(&content)?).map_err(|error| error.to_string())?, entries, of_log)
        }
        None => {
            let creator = json!({"name": "contain-tests", "version": "1"});
            (json!({"log": {"version": "1.2", "creator": creator, "entries": []}}), Vec::new(), Arc::default())
        }
    };
    let list = file.pointer_mut("/log/entries").and_then(Value::as_array_mut).ok_or("it has no list of entries")?;
    let mut old = Vec::from_iter(list.drain(..).map(Some));
    let (index, mut repeats, mut merged) = (Index::new(&entries), HashMap::new(), Vec::new());
    saved.recorded = new.len();
    for (request, mut json) in new {
        let (mut ignore, mut position) = ([of_log.clone(), Arc::default()], usize::MAX);
        if let Some(group) = same_request(&index, &request) {
            let (repeat, all) = (repeats.entry(group).or_insert(0), &index.groups[group].entries);
            let entry = &entries[all[(*repeat).min(all.len() - 1)]];
            (ignore, position, *repeat) = (entry.ignore.clone(), entry.number, *repeat + 1);
            for key in ["_ignore", "comment"] {
                if let Some(added) = old[position - 1].as_ref().and_then(|old| old.get(key)) {
                    json[key] = added.clone();
                }
            }
        }
        merged.push((Some(order(&request, &ignore)), position, json));
    }
    for (group, repeats) in repeats {
        let replaced = &index.groups[group].entries;
        replaced.iter().for_each(|at| old[entries[*at].number - 1] = None);
        saved.dropped += replaced.len().saturating_sub(repeats);
    }
    let mut orders: HashMap<_, _> = entries.iter().map(|it| (it.number, order(&it.request, &it.ignore))).collect();
    merged.extend((1..).zip(old).filter_map(|(number, json)| Some((orders.remove(&number), number, json?))));
    saved.kept = merged.len() - saved.recorded;
    merged.sort_by(|one, other| (&one.0, one.1).cmp(&(&other.0, other.1)));
    list.extend(merged.into_iter().map(|(.., json)| json));
    Ok(file)
}

/// The placeholder equals only itself here: a call with a wrong key does not replace one with the real key.
fn same_request(index: &Index, request: &Request) -> Option<usize> {
    index.matches(&Sent::new(request)).into_iter().map(|(_, group)| group).find(|group| {
        let earlier = &index.groups[*group].pattern;
        let (fields, ignored) = recorded_fields(request, &earlier.ignore);
        Pattern::new(&fields, &ignored, earlier.ignore.clone()).identity() == earlier.identity()
    })
}

/// Sorts by server, path and method, and then by the other fields. Random values and time stamps have no part in it,
/// so that requests are still in the order of their answers when `_ignore` later makes repeats of them.
fn order(request: &Request, ignore: &[Arc<Ignore>; 2]) -> impl Ord + use<> {
    let (fields, ignored) = recorded_fields(request, ignore);
    let steady = |at: usize| {
        let value = fields.0[at].value.clone().filter(|value| !ignored[at] && !is_by_chance(value))?;
        let line = std::iter::successors(Some(&fields.0[at]), |field| Some(&fields.0[field.parent?]));
        Some((Vec::from_iter(line.flat_map(|field| field.name.bytes().chain(*b".")).take(LONGEST_NAME)), value))
    };
    let mut values = Vec::from_iter((QUERY..fields.0.len()).filter_map(steady));
    values.sort_by(|one, other| one.0.cmp(&other.0));
    let server = request.url.origin().ascii_serialization();
    (server, fields.path().to_vec(), request.method.to_string(), values, request.variant())
}

fn is_by_chance(value: &[u8]) -> bool {
    let is_time = value.len() >= 10 && value.iter().all(|byte| byte.is_ascii_digit() || b".:-+TZ ".contains(byte));
    let is_date = value.len() == 10 && value[4] == b'-';
    (is_time && !is_date) || looks_random(value)
}
