//! Reads the tools' settings files, for the mirrors, proxies and clusters that they name.

mod locations;

#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, VecDeque};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use policy::tool_settings::{self, Format, Named, Service, ToolSettings, Variables};
use policy::{PolicyError, format_size};

use super::if_present;

const MOST_BYTES: u64 = 8 << 20;
const MOST_SERVICES: usize = 2000;
const MOST_WARNINGS: usize = 5;

/// Every file counts, even one that another overrides: what it names is a way onward all the same.
pub fn read(workspace: &Path, variables: Variables<'_>) -> Result<ToolSettings, PolicyError> {
    let files = locations::of_runner(workspace, variables).into_iter().chain(locations::in_workspace(workspace));
    from_files(files, workspace, variables)
}

fn from_files(
    files: impl Iterator<Item = (PathBuf, Format)>,
    workspace: &Path,
    variables: Variables<'_>,
) -> Result<ToolSettings, PolicyError> {
    let mut queue: VecDeque<_> = files.map(|(path, format)| (path, format, false)).collect();
    let (mut found, mut seen_files, mut seen_targets) = (ToolSettings::default(), BTreeSet::new(), BTreeSet::new());
    while let Some((path, format, is_named_by_checkout)) = queue.pop_front() {
        // Most are absent, which one call tells.
        let real = path.metadata().and_then(|facts| facts.is_file().then(|| path.canonicalize()).transpose());
        let Some(real) = if_present(real, &path).flatten() else { continue };
        let is_checkouts = is_named_by_checkout || path.starts_with(workspace) || real.starts_with(workspace);
        if !seen_files.insert((real, format)) {
            continue;
        }
        let file = path.strip_prefix(workspace).unwrap_or(&path);
        let refuse =
            |cause: String| Err(PolicyError::new(file.display(), cause, "shorten it, or move it out of the way"));
        let named = match content_of(&path) {
            Ok(content) if content.len() as u64 > MOST_BYTES => {
                return refuse(format!(
                    "it is larger than {}, so its mirrors cannot be closed",
                    format_size(MOST_BYTES)
                ));
            }
            Ok(content) => tool_settings::parse(format, &content, variables, is_checkouts),
            Err(error) => Err(format!("it cannot be read: {error}")),
        };
        let Named { servers, files } = named.unwrap_or_else(|cause| {
            found.warnings.push(format!("What {} names is not closed: {cause}.", file.display()));
            Named::default()
        });
        let folder = path.with_file_name("");
        queue.extend(files.into_iter().map(|(other, format)| (folder.join(other), format, is_checkouts)));
        let new = servers.into_iter().filter(|(target, _)| seen_targets.insert(target.clone()));
        found.services.extend(new.map(|(target, what)| Service { target, what, file: file.into() }));
        if found.services.len() > MOST_SERVICES {
            return refuse(format!("with it, settings files name over {MOST_SERVICES} servers, too many to close"));
        }
    }
    if let more @ 1.. = found.warnings.len().saturating_sub(MOST_WARNINGS) {
        found.warnings.truncate(MOST_WARNINGS);
        found.warnings.push(format!("{more} more settings files cannot be read either."));
    }
    Ok(found)
}

/// At most one byte more than the limit.
fn content_of(path: &Path) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    // A link in the checkout may lead to a file of the kernel's that never ends.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    file.take(MOST_BYTES + 1).read_to_end(&mut content).map(|_| content)
}
