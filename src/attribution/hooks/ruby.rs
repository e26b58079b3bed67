//! Makes every Ruby that the tests can reach load the hook, with no variable that a command could overwrite.
//!
//! At each start RubyGems requires `rubygems/defaults/ENGINE`, if there is one. The standard Ruby has none.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::{FOLDER, Installation};
use crate::trace::IfPresent;

macro_rules! parts {
    ($($name:literal),*) => { &[$((concat!("ruby/", $name, ".rb"), include_str!(concat!("ruby/", $name, ".rb")))),*] };
}

#[rustfmt::skip]
const SOURCES: &[(&str, &str)] = parts![
    "start", "main", "journal", "watch", "stack", "tests", "threads", "children", "variables", "network", "rspec",
    "minitest"
];
const STARTER: &str = include_str!("ruby/start.rb");
const STARTERS_PLACE: &str = "rubygems/defaults/ruby.rb";
/// Version managers: the variable that moves one, its place in the home, and where it keeps its interpreters.
const MANAGERS: [(&str, &str, &str); 3] = [
    ("RBENV_ROOT", ".rbenv", "versions"),
    ("ASDF_DATA_DIR", ".asdf", "installs/ruby"),
    ("MISE_DATA_DIR", ".local/share/mise", "installs/ruby"),
];
const MOST_ENTRIES: usize = 32;

pub fn install(installation: &mut Installation<'_>) {
    if installation.has_image {
        installation.prepend("RUBYOPT", &format!("-r{FOLDER}/ruby/start.rb"), " ");
    } else {
        let libraries = prefixes(installation).into_iter().flat_map(|prefix| entries(&prefix.join("lib/ruby")));
        let starters: BTreeSet<_> = libraries.filter_map(|library| starter_in(&library)).collect();
        if starters.is_empty() {
            return;
        }
        installation.files.extend(starters.into_iter().map(|path| (path, STARTER.into())));
    }
    let config = &installation.config;
    let settings = format!("{}\0{}", config.workspace.display(), config.secrets.join("\0"));
    let sources = SOURCES.iter().map(|(name, text)| (*name, String::from(*text))).chain([("ruby/settings", settings)]);
    installation.files.extend(sources.map(|(name, text)| (Path::new(FOLDER).join(name), text)));
}

fn prefixes(installation: &Installation<'_>) -> BTreeSet<PathBuf> {
    let variable = |name: &str| installation.environment.get(OsStr::new(name));
    let on_path = variable("PATH").into_iter().flat_map(std::env::split_paths).filter(|folder| folder.is_absolute());
    let programs = on_path.map(|folder| folder.join("ruby")).filter(|program| program.is_file());
    let mut found: BTreeSet<_> =
        programs.filter_map(|program| Some(resolved(&program)?.parent()?.parent()?.to_owned())).collect();
    for (name, usual, inner) in MANAGERS {
        let root = variable(name).map(PathBuf::from).filter(|root| root.is_absolute());
        let root = root.or_else(|| Some(std::env::home_dir()?.join(usual)));
        found.extend(root.into_iter().flat_map(|root| entries(&root.join(inner))));
    }
    found
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let listing = folder.read_dir().if_present(format_args!("list {}", folder.display()));
    listing.into_iter().flatten().flatten().take(MOST_ENTRIES).map(|entry| entry.path()).collect()
}

fn resolved(path: &Path) -> Option<PathBuf> {
    path.canonicalize().if_present(format_args!("resolve {}", path.display()))
}

/// Where the starter goes, if this is a standard library that has nothing there and no link on the way.
fn starter_in(library: &Path) -> Option<PathBuf> {
    let library = resolved(Some(library).filter(|library| library.join("English.rb").is_file())?)?;
    let starter = library.join(STARTERS_PLACE);
    let nearest = starter.ancestors().find(|path| path.symlink_metadata().is_ok())?;
    let is_free = nearest != starter && nearest.is_dir() && resolved(nearest)? == nearest;
    (is_free && library.parent()?.ends_with("lib/ruby")).then_some(starter)
}
