//! The forms in which ordinary programs print a value.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};

/// Where the `base64` command breaks its lines.
const BASE64_COLUMNS: usize = 76;

pub(super) fn forms(secret: &str) -> Vec<Vec<u8>> {
    let mut forms = Vec::new();
    // The line break after a value stays, or the next line would be joined to the mask.
    forms.push(secret.trim_end_matches(['\r', '\n']).into());
    base64_forms(secret.as_bytes(), &mut forms);
    if !secret.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
        url_forms(secret, &mut forms);
        json_forms(secret, &mut forms);
    }
    forms
}

fn base64_forms(secret: &[u8], forms: &mut Vec<Vec<u8>>) {
    let alone = STANDARD.encode(secret).into_bytes();
    if alone.len() > BASE64_COLUMNS {
        // Without the last group, which changes when `echo` adds a line break.
        forms.extend(alone[..secret.len() / 3 * 4].chunks(BASE64_COLUMNS).map(Vec::from));
    }
    forms.push(alone);
    for core in (0..3).map(|offset| base64_core(secret, offset)) {
        if core.iter().any(|byte| b"+/".contains(byte)) {
            forms.push(core.iter().map(|&byte| url_safe(byte)).collect());
        }
        forms.push(core);
    }
}

/// Inside longer data, only these characters depend on the secret alone.
fn base64_core(secret: &[u8], offset: usize) -> Vec<u8> {
    let encoded = STANDARD_NO_PAD.encode([&[0; 2][..offset], secret].concat()).into_bytes();
    encoded.get((offset * 8).div_ceil(6)..(offset + secret.len()) * 8 / 6).unwrap_or_default().into()
}

fn url_safe(base64: u8) -> u8 {
    match base64 {
        b'+' => b'-',
        b'/' => b'_',
        other => other,
    }
}

/// Libraries differ in the punctuation that they leave alone, and in how they write a space.
fn url_forms(secret: &str, forms: &mut Vec<Vec<u8>>) {
    const HEX: &[u8; 16] = b"0123456789ABCDEF";
    for (kept, plus) in [("-_.~", false), ("-_.~", true), ("-_.~/", false), ("-_.~!*'()", false), ("-_.*", true)] {
        let mut form = Vec::new();
        for byte in secret.bytes() {
            match byte {
                b' ' if plus => form.push(b'+'),
                _ if byte.is_ascii_alphanumeric() || kept.as_bytes().contains(&byte) => form.push(byte),
                _ => form.extend([b'%', HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 15)]]),
            }
        }
        forms.push(form);
    }
}

/// Plain JSON, then as PHP (slashes), Python (all but ASCII) and Go (HTML's characters) write it.
fn json_forms(secret: &str, forms: &mut Vec<Vec<u8>>) {
    let quoted = serde_json::Value::from(secret).to_string();
    let plain = &quoted[1..quoted.len() - 1];
    let escaping = |escaped: fn(char) -> bool| {
        let mut form = String::new();
        for c in plain.chars() {
            if escaped(c) {
                form.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
            } else {
                form.push(c);
            }
        }
        form
    };
    let all = [plain.into(), plain.replace('/', "\\/"), escaping(|c| !c.is_ascii()), escaping(|c| "<>&".contains(c))];
    forms.extend(all.map(String::into_bytes));
}

/// Each form of `one`, beside the same form of `other`. There may be repeats.
pub fn paired_forms(one: &str, other: &str) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> + use<> {
    let [one, other] = [one, other].map(|text| {
        let mut forms = vec![text.into(), data_encoding::HEXLOWER.encode(text.as_bytes()).into_bytes()];
        url_forms(text, &mut forms);
        json_forms(text, &mut forms);
        let cores = (0..3).map(|offset| base64_core(text.as_bytes(), offset));
        for form in cores.chain([STANDARD.encode(text).into_bytes()]) {
            forms.extend([form.iter().map(|&byte| url_safe(byte)).collect(), form]);
        }
        forms
    });
    one.into_iter().zip(other)
}
