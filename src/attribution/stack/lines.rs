//! From an address to a file and a line, by DWARF 4 as rustc writes it. Only the units that are asked about are read.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::path::Path;

use gimli::{AttributeValue, DebugAbbrev, DebugAbbrevOffset, DebugAranges, DebugInfo, DebugLine, DebugLineOffset};
use gimli::{DW_AT_comp_dir, DW_AT_stmt_list, EndianSlice, LittleEndian};
use wire::journal::Place;

use super::elf;

const MOST_ROWS: usize = 2 << 20;
const MOST_FILES: u64 = 4096;
const LONGEST_PATH: usize = 512;
const LARGEST_ABBREVIATIONS: u64 = 64 << 10;

pub struct Lines {
    file: File,
    units: Range<u64>,
    abbreviations: Range<u64>,
    programs: Range<u64>,
    texts: Range<u64>,
    /// In order, with the offset of each one's unit.
    ranges: Vec<(Range<u64>, u64)>,
    tables: HashMap<u64, Table>,
}

#[derive(Default)]
struct Table {
    files: Vec<String>,
    /// In order: an address, and the file and line from there on. Line 0 is none.
    rows: Vec<(u64, u32, u32)>,
}

impl Lines {
    pub fn of(file: File) -> Option<Self> {
        let names = [".debug_aranges", ".debug_info", ".debug_abbrev", ".debug_line", ".debug_str"];
        let [index, units, abbreviations, programs, texts] = elf::sections(&file, names)?;
        let index = elf::read(&file, index.start, index.end - index.start)?;
        let (mut headers, mut ranges) = (DebugAranges::new(&index, LittleEndian).headers(), Vec::new());
        while let Some(header) = headers.next().ok()? {
            let mut entries = header.entries();
            while let Some(entry) = entries.next().ok()? {
                // The linker gives this address to what it has left out.
                let range = Some(entry.range()).filter(|range| range.begin > 0);
                ranges.extend(range.map(|range| (range.begin..range.end, header.debug_info_offset().0 as u64)));
            }
        }
        ranges.sort_unstable_by_key(|(range, _)| range.start);
        Some(Self { file, units, abbreviations, programs, texts, ranges, tables: HashMap::new() })
    }

    pub fn place(&mut self, address: u64) -> Option<Place> {
        let before = &self.ranges[..self.ranges.partition_point(|(range, _)| range.start <= address)];
        let &(_, unit) = before.last().filter(|(range, _)| range.contains(&address))?;
        if !self.tables.contains_key(&unit) {
            if self.tables.values().map(|table| table.rows.len() + 32 * table.files.len()).sum::<usize>() > MOST_ROWS {
                self.tables.clear();
            }
            self.tables.insert(unit, self.table(unit).unwrap_or_default());
        }
        let Table { files, rows } = self.tables.get(&unit)?;
        let &(_, file, line) = rows[..rows.partition_point(|(start, ..)| *start <= address)].last()?;
        Some((files.get(file as usize)?.clone(), line)).filter(|_| line > 0)
    }

    fn read(&self, section: &Range<u64>, offset: u64, most: u64) -> Option<Vec<u8>> {
        let start = section.start.checked_add(offset)?;
        elf::read(&self.file, start, section.end.checked_sub(start)?.min(most))
    }

    /// What begins with its own length.
    fn read_whole(&self, section: &Range<u64>, offset: u64) -> Option<Vec<u8>> {
        self.read(section, offset, 4 + elf::number(&self.read(section, offset, 4)?, 0..4))
    }

    /// The compiler's folder, and the offset of the unit's line program.
    fn unit(&self, offset: u64) -> Option<(String, u64)> {
        let unit = self.read_whole(&self.units, offset)?;
        let unit = DebugInfo::new(&unit, LittleEndian).units().next().ok()??;
        let known = self.read(&self.abbreviations, unit.debug_abbrev_offset().0 as u64, LARGEST_ABBREVIATIONS)?;
        let known = DebugAbbrev::new(&known, LittleEndian).abbreviations(DebugAbbrevOffset(0)).ok()?;
        let root = unit.entry(&known, unit.root_offset()).ok()?;
        let (AttributeValue::DebugStrRef(folder), AttributeValue::DebugLineRef(program)) =
            (root.attr_value(DW_AT_comp_dir)?, root.attr_value(DW_AT_stmt_list)?)
        else {
            return None;
        };
        let folder = self.read(&self.texts, folder.0 as u64, LONGEST_PATH as u64)?;
        Some((std::ffi::CStr::from_bytes_until_nul(&folder).ok()?.to_str().ok()?.into(), program.0 as u64))
    }

    fn table(&self, unit: u64) -> Option<Table> {
        let (folder, program) = self.unit(unit)?;
        let program = self.read_whole(&self.programs, program)?;
        let program = DebugLine::new(&program, LittleEndian).program(DebugLineOffset(0), 8, None, None).ok()?;
        let text = |value: Option<AttributeValue<EndianSlice<'_, LittleEndian>>>| match value {
            Some(AttributeValue::String(text)) if text.len() <= LONGEST_PATH => text.to_string_lossy().into_owned(),
            _ => String::new(),
        };
        let header = program.header();
        let path = |index| {
            let Some(file) = header.file(index) else { return String::new() };
            let path = Path::new(&folder).join(text(file.directory(header))).join(text(Some(file.path_name())));
            path.to_string_lossy().into_owned()
        };
        let files = (0..=MOST_FILES.min(header.file_names().len() as u64)).map(path).collect();
        let (mut program, mut rows) = (program.rows(), Vec::new());
        let mut is_left_out = None;
        while let Some((_, row)) = program.next_row().ok().filter(|_| rows.len() < MOST_ROWS)? {
            if !*is_left_out.get_or_insert(row.address() == 0) {
                let line = row.line().filter(|_| !row.end_sequence()).map_or(0, |line| line.get() as u32);
                rows.push((row.address(), row.file_index() as u32, line));
            }
            is_left_out.take_if(|_| row.end_sequence());
        }
        // One function may end where the next begins.
        rows.sort_by_key(|(address, _, line)| (*address, *line > 0));
        Some(Table { files, rows })
    }
}
