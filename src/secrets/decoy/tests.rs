use base64::engine::general_purpose::{STANDARD, URL_SAFE, URL_SAFE_NO_PAD};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn plant(real: &str) -> (Arc<Decoys>, String) {
    let outer = BTreeMap::from([("KEY".into(), real.into()), ("OTHER".into(), "x".into())]);
    let decoys = Decoys::new(&outer, |_| true).unwrap().unwrap();
    let value = decoys.variables()[0].1.clone();
    (decoys, value)
}

#[test]
fn formats_keep_their_shape_and_nothing_else() {
    let pem = "-----BEGIN PRIVATE KEY-----\nRealRealRealRealRealReal0000\nReal00==\n-----END PRIVATE KEY-----\n";
    for (real, shape) in [
        ("sk_live_RealRealReal0000RealReal", "sk_live_[a-zA-Z0-9]{24}"),
        ("Bearer ghp_realrealrealrealreal", "Bearer ghp_[a-z]{20}"),
        ("AKIAREALREALREAL0000", "AKIA[A-Z0-9]{16}"),
        ("0123456789abcdef0123456789abcdef", "[0-9a-f]{32}"),
        ("1234", "[0-9]{16}"),
        ("", "[a-z]{12}"),
        ("123e4567-e89b-12d3-a456-426614174000", "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"),
        (
            "postgres://real:real@db.real.internal:5432/real",
            r"postgres://[a-z]{4}:[a-z]{12}@[a-z]{8}\.example:[0-9]{4}/[a-z]{4}",
        ),
        ("https://hooks.real.example/real", r"https://[a-z]{10}\.example/[a-z]{4}/[a-z]{12}"),
        (pem, "-----BEGIN PRIVATE KEY-----\n[a-zA-Z0-9]{28}\n[a-zA-Z0-9]{6}==\n-----END PRIVATE KEY-----\n"),
        (r#"{"id": 1234, "token": "realrealrealreal"}"#, r#"\{"id": [0-9]{4}, "token": "[a-z]{16}"\}"#),
        (r#"{"real.example": "real"}"#, r#"\{"[a-z]{12}": "[a-z]{12}"\}"#),
    ] {
        let value = plant(real).1;
        assert!(regex::Regex::new(&format!("^{shape}$")).unwrap().is_match(&value), "{real} became {value}");
        assert!(!value.to_lowercase().contains("realreal") && value != plant(real).1, "{real} became {value}");
    }
}

#[test]
fn encoded_values_still_decode() {
    assert_eq!(STANDARD.decode(plant(&STANDARD.encode([251; 32])).1).unwrap().len(), 32);
    let real = "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.eyJzdWIiOiIxMjM0NTY3ODkwIn0.RealRealRealReal0000";
    let value = plant(real).1;
    assert_eq!(value.len(), real.len());
    for part in value.split('.').take(2) {
        let document: serde_json::Value = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(part).unwrap()).unwrap();
        assert!(document.is_object());
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_decoy_is_found_in_every_form_and_chunking(
        real in r#"(|ghp_|a://|eyJ|-----BEGIN A-----|\{"key":")([a-fA-F0-9=:@/.+é-]{0,40}|\PC{0,40})(|==|"\})"#,
        lead in "[a-z~?]{0,3}",
        chunk in 1..20usize,
    ) {
        let (decoys, value) = plant(&real);
        let text = format!("{lead}{value}~");
        let each = |form: fn(u8) -> String| text.bytes().map(form).collect::<String>();
        let quoted = each(|byte| if byte.is_ascii_alphanumeric() { char::from(byte).into() } else { format!("%{byte:02X}") });
        let (hex, escaped) = (each(|byte| format!("{byte:02X} ")), each(|byte| format!("%{byte:02x}")));
        for form in [&text, &text.to_uppercase(), &STANDARD.encode(&text), &URL_SAFE.encode(&text), &hex, &quoted, &escaped] {
            let mut search = decoys.search();
            let found: Vec<_> = form.as_bytes().chunks(chunk).flat_map(|bytes| search.feed(bytes)).collect();
            prop_assert_eq!(found, ["KEY"], "{} in {}", value, form);
        }
        let others = format!("{real} {}", plant(&real).1);
        prop_assert!(decoys.search().feed(others.as_bytes()).is_empty());
    }
}
