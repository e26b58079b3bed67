//! What must hold for every declaration, those still to come included.

use super::from_options;
use crate::keys::Narrow;
use crate::narrow::narrow;
use crate::{Form, Item, Key, Policy};

/// Policies that differ from the defaults in this key alone.
fn samples(key: Key) -> Vec<Policy> {
    let texts = match key.form() {
        Form::One(Item::Choice(words)) => words(),
        _ => ["true", "7", "7s", "7MiB", "a", "b", "a=b", "a=b.example", "a=http://b", "GET http://a/"]
            .map(String::from)
            .into(),
    };
    let policies = texts.iter().filter_map(|text| from_options(&[(key, text)]).ok());
    let samples: Vec<_> = policies.filter(|policy| policy.document() != Policy::default().document()).collect();
    assert!(!samples.is_empty(), "no sample sets {}", key.path());
    samples
}

#[test]
fn a_key_shows_what_it_read_and_no_other_key_does() {
    for &key in Key::ALL {
        for policy in samples(key) {
            let changed = Key::ALL.iter().filter(|key| policy.values(**key) != Policy::default().values(**key));
            assert_eq!(Vec::from_iter(changed), [&key]);
        }
    }
}

#[test]
fn any_change_to_a_bound_key_is_a_widening_one_way_and_is_undone() {
    for &key in Key::ALL.iter().filter(|key| !matches!(key.declaration().narrow, Narrow::Free)) {
        for sample in samples(key) {
            let mut reported = Vec::new();
            for (mut own, bound) in [(sample.clone(), Policy::default()), (Policy::default(), sample)] {
                reported.extend(narrow(&mut own, &bound, &|_| true).unwrap().iter().map(|widening| widening.key));
                assert_eq!(narrow(&mut own, &bound, &|_| true).unwrap(), [], "{}", key.path());
            }
            assert!(!reported.is_empty() && reported.iter().all(|it| *it == key), "{}: {reported:?}", key.path());
        }
    }
}
