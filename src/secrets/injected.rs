//! A secret that never enters the sandbox, and the decoy that stands for it there.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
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
        // Of `Bearer KEY` or a JSON document, a part may be sent or repeated alone.
        let (real_parts, decoy_parts) = (parts_of(real), parts_of(decoy));
        let is_aligned = real_parts.len() == decoy_parts.len();
        let parts =
            real_parts.iter().copied().zip(decoy_parts).filter(|(real, _)| is_aligned && real.len() >= SHORTEST_PART);
        let texts = Vec::from_iter(parts.chain([(real, decoy)]).filter(|(real, decoy)| real != decoy));
        // A part that has no decoy of its own, as in `user:password` or its base64, is blanked.
        let login = login_in(real).unwrap_or_default();
        let others = real_parts.iter().copied().chain(login.split(':')).filter(|part| !decoy.contains(part));
        let blanked = others.filter(|part| part.len() >= SHORTEST_PART).map(|part| (part, "x".repeat(part.len())));
        let encoded = texts.iter().flat_map(|(real, decoy)| paired_forms(real, decoy));
        let encoded = encoded.chain(blanked.flat_map(|(real, blank)| paired_forms(real, &blank)));
        let inward = encoded.filter(|(form, _)| form.len() >= SHORTEST_PART).chain([(real.into(), decoy.into())]);
        let outward = texts.iter().map(|(real, decoy)| (decoy.as_bytes().into(), real.as_bytes().into()));
        Self { variable: variable.into(), outward: distinct(outward), inward: distinct(inward) }
    }
}

fn parts_of(value: &str) -> Vec<&str> {
    value.split([' ', '"', '\n', ':', '@', '|']).collect()
}

/// What a ready-made token for Basic authentication stands for.
fn login_in(value: &str) -> Option<String> {
    let token = value.rsplit(' ').next()?.trim_end_matches('=');
    String::from_utf8(STANDARD_NO_PAD.decode(token).ok()?).ok().filter(|login| login.contains(':'))
}

/// The first pair for each text, since the plainest form comes first.
fn distinct(pairs: impl Iterator<Item = Pair>) -> Vec<Pair> {
    let mut seen = std::collections::HashSet::new();
    pairs.filter(|(from, _)| !from.is_empty() && seen.insert(from.clone())).collect()
}
