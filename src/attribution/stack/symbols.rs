//! From an address to a function's name, which a program has even without debug information.

use std::fs::File;
use std::ops::Range;

use super::elf;

const SYMBOL_BYTES: usize = 24;
const FUNCTION: u8 = 2;
const LONGEST_NAME: u64 = 512;

pub struct Symbols {
    file: File,
    names: Range<u64>,
    /// In order, with the offset of each one's name.
    functions: Vec<(Range<u64>, u64)>,
}

impl Symbols {
    pub fn of(file: File) -> Option<Self> {
        let [table, names] = elf::sections(&file, [".symtab", ".strtab"])?;
        let table = elf::read(&file, table.start, table.end - table.start)?;
        let function = |row: &[u8]| {
            let start = elf::number(row, 8..16);
            (start..start.saturating_add(elf::number(row, 16..24)), elf::number(row, 0..4))
        };
        let rows = table.chunks_exact(SYMBOL_BYTES).filter(|row| row[4] & 0xf == FUNCTION);
        let mut functions: Vec<_> = rows.map(function).collect();
        functions.sort_unstable_by_key(|(range, _)| range.start);
        Some(Self { file, names, functions })
    }

    /// As in `shop::tests::pays`. A closure has the name of the function around it.
    pub fn function(&self, address: u64) -> Option<String> {
        let before = &self.functions[..self.functions.partition_point(|(range, _)| range.start <= address)];
        let start = self.names.start.checked_add(before.last().filter(|(range, _)| range.contains(&address))?.1)?;
        let name = elf::read(&self.file, start, self.names.end.checked_sub(start)?.min(LONGEST_NAME))?;
        plain_path(str::from_utf8(name.split(|byte| *byte == 0).next()?).ok()?)
    }
}

/// Reads the path at the start of a name in either of rustc's manglings. A method has none.
fn plain_path(name: &str) -> Option<String> {
    let is_legacy = name.starts_with("_ZN");
    let mut rest = name.strip_prefix("_ZN").or_else(|| {
        let mut rest = name.strip_prefix("_R")?.trim_start_matches('I');
        while let Some(nested) = rest.strip_prefix('N') {
            rest = nested.get(1..)?;
        }
        rest.strip_prefix('C')
    })?;
    let mut parts = Vec::new();
    loop {
        if !is_legacy && rest.starts_with('s') {
            rest = rest.split_once('_')?.1;
        }
        let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
        let Some(length) = rest[..digits].parse().ok().filter(|_| !rest.starts_with('0')) else { break };
        let text = &rest[digits..];
        let (part, after) = text.strip_prefix('_').filter(|_| !is_legacy).unwrap_or(text).split_at_checked(length)?;
        // The last part of a legacy name is a hash.
        if part.contains('$') || (is_legacy && after.starts_with('E')) {
            break;
        }
        parts.push(part);
        rest = after;
    }
    (!parts.is_empty()).then(|| parts.join("::"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn both_manglings_give_the_path() {
        for name in [
            "_ZN4shop5tests4pays17h0123456789abcdefE",
            "_ZN4shop5tests4pays28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE",
            "_RNvNtCs1234abcd_4shop5testss_4pays",
            "_RNCNvNtCs1234abcd_4shop5tests4pays0B5_",
        ] {
            assert_eq!(super::plain_path(name).as_deref(), Some("shop::tests::pays"), "{name}");
        }
        for name in ["main", "_RNvMCs1_4shopNtB2_4Cart3new", "_ZN99shop", "_RNé"] {
            assert_eq!(super::plain_path(name), None, "{name}");
        }
    }
}
