//! The variables that frameworks load by themselves from the folder that they run in.

use std::path::Path;

use crate::trace::IfPresent;

const LONGEST_NAME: usize = 60;
/// As Next.js, Vite, Rails, Symfony and the `dotenv` libraries name them.
const NAMES: [&str; 8] = [
    ".env",
    ".env.local",
    ".env.development",
    ".env.development.local",
    ".env.production",
    ".env.production.local",
    ".env.test",
    ".env.test.local",
];

/// Each file's name, with its variables.
pub fn read(folder: &Path) -> impl Iterator<Item = (&'static str, Vec<(String, String)>)> {
    NAMES.into_iter().filter_map(move |name| {
        let text = sys::read_small(folder.join(name)).if_present(format_args!("read a listener's {name}"))?;
        Some((name, text.trim_start_matches('\u{feff}').split(['\r', '\n']).filter_map(variable).collect()))
    })
}

fn variable(line: &str) -> Option<(String, String)> {
    let (name, value) = line.split_once('=').filter(|_| !line.trim_start().starts_with('#'))?;
    let value = value.split(" #").next()?.trim().trim_matches(['"', '\'']);
    // A line of a longer value must not be shown as a name.
    let name = name.trim().trim_start_matches("export ").trim();
    let is_name = name.len() <= LONGEST_NAME && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
    Some((if is_name { name } else { "part of a value" }.into(), value.into()))
}
