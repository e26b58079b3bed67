//! A file's bytes as text, and back to the same bytes.

const MARK: char = '\u{feff}';

#[derive(Clone, Copy)]
enum Units {
    Utf8,
    Latin1,
    Utf16(fn(u16) -> [u8; 2]),
}

#[derive(Clone, Copy)]
pub struct Encoding {
    units: Units,
    has_mark: bool,
}

/// The text has no byte order mark.
pub fn decode(content: &[u8]) -> Result<(String, Encoding), String> {
    let wide = |unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = content.as_chunks();
        let text = String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>());
        text.ok().filter(|_| odd.is_empty()).ok_or("it is broken UTF-16; save it as UTF-8")
    };
    let (text, units) = match (content, str::from_utf8(content)) {
        ([0xff, 0xfe, ..] | [1..=0x7f, 0, ..], _) => (wide(u16::from_le_bytes)?, Units::Utf16(u16::to_le_bytes)),
        ([0xfe, 0xff, ..] | [0, 1..=0x7f, ..], _) => (wide(u16::from_be_bytes)?, Units::Utf16(u16::to_be_bytes)),
        (_, Ok(text)) => (text.to_owned(), Units::Utf8),
        _ => (content.iter().copied().map(char::from).collect(), Units::Latin1),
    };
    if text.contains('\0') {
        return Err("it holds a NUL byte; save it as UTF-8 text".into());
    }
    let bare = text.strip_prefix(MARK);
    Ok((bare.unwrap_or(&text).to_owned(), Encoding { units, has_mark: bare.is_some() }))
}

impl Encoding {
    pub fn marked(self, text: &str) -> String {
        if self.has_mark { format!("{MARK}{text}") } else { text.to_owned() }
    }

    pub fn encode(self, text: &str) -> Result<Vec<u8>, String> {
        let text = self.marked(text);
        match self.units {
            Units::Utf8 => Ok(text.into_bytes()),
            Units::Utf16(bytes) => Ok(text.encode_utf16().flat_map(bytes).collect()),
            Units::Latin1 => (text.chars().map(u8::try_from).collect::<Result<_, _>>())
                .map_err(|_| "its encoding cannot hold the new text; save it as UTF-8".into()),
        }
    }
}
