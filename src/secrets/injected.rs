//! A secret that never enters the sandbox, and the decoy that stands for it there.

use wire::swap::Pair;

use super::redact::paired_forms;

/// Shorter texts turn up by chance.
const SHORTEST_PART: usize = 8;

/// It has no `Debug`, on purpose.
pub struct InjectedKey {
    pub variable: String,
    /// From the decoy to the real value.
    pub outward: Vec<Pair>,
    /// The other way, in every encoding in which a server may repeat it.
    pub inward: Vec<Pair>,
}

impl InjectedKey {
    pub fn new(variable: &str, real: &str, decoy: &str) -> Self {
        let (real, decoy) = (real.trim(), decoy.trim());
        // Of `Bearer KEY` or a JSON document, a part may be sent or repeated alone. Their decoys have the same parts.
        let [real_parts, decoy_parts] = [real, decoy].map(|it| Vec::from_iter(it.split([' ', '"', '\n', ':', '@'])));
        let is_aligned = real_parts.len() == decoy_parts.len();
        let parts =
            real_parts.into_iter().zip(decoy_parts).filter(|(real, _)| is_aligned && real.len() >= SHORTEST_PART);
        let texts = Vec::from_iter(parts.chain([(real, decoy)]).filter(|(real, decoy)| real != decoy));
        let encoded = texts.iter().flat_map(|(real, decoy)| paired_forms(real, decoy));
        let inward = encoded.filter(|(form, _)| form.len() >= SHORTEST_PART).chain([(real.into(), decoy.into())]);
        let outward = texts.iter().map(|(real, decoy)| (decoy.as_bytes().into(), real.as_bytes().into()));
        Self { variable: variable.into(), outward: distinct(outward), inward: distinct(inward) }
    }
}

/// The first pair for each text, since the plainest form comes first.
fn distinct(pairs: impl Iterator<Item = Pair>) -> Vec<Pair> {
    let mut seen = std::collections::HashSet::new();
    pairs.filter(|(from, _)| !from.is_empty() && seen.insert(from.clone())).collect()
}
