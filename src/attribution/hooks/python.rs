//! Makes every Python that the tests can reach load the hook, with no variable that a command could overwrite.
//!
//! A `sitecustomize` in the standard library serves all virtualenvs of that interpreter, even ones made later.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use sys::Beneath;

use super::{FOLDER, Installation};
use crate::sandbox::conda_prefixes;
use crate::trace::{IfPresent, OrTrace};

macro_rules! parts {
    ($($name:literal),*) => { &[
        ("python/start.py", STARTER),
        $((concat!("python/", $name, ".py"), include_str!(concat!("python/_contain_tests/", $name, ".py")))),*
    ] };
}

#[rustfmt::skip]
pub const SOURCES: &[(&str, &str)] = parts![
    "__init__", "children", "clients", "databases", "events", "for_pytest", "for_unittest", "imports", "journal",
    "lifecycle", "origin", "questions", "servers", "skips", "sqlite_copies", "temporary", "threads", "trust",
    "variables"
];
const STARTER: &str = include_str!("python/sitecustomize.py");
/// For a project whose own `sitecustomize`, on `PYTHONPATH`, shadows ours.
const PATH_FILE: &str = concat!(
    r#"import os; "PYTHONPATH" in os.environ and os.path.exists("/.contain-tests/python/start.py") and "#,
    r#"exec("with open('/.contain-tests/python/start.py', 'rb') as file: exec(file.read())", {"__name__": "start"})"#,
    "\n"
);
#[rustfmt::skip]
const VERSIONS: [&str; 13] = [
    "python3.8", "python3.9", "python3.10", "python3.11", "python3.12", "python3.13", "python3.13t", "python3.14",
    "python3.14t", "python3.15", "python3.15t", "python3.16", "python3.16t",
];
/// Version managers: the variable that moves one, its place in the home, and where it keeps its interpreters.
const MANAGERS: [(&str, &str, &str); 4] = [
    ("PYENV_ROOT", ".pyenv", "versions"),
    ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", ""),
    ("ASDF_DATA_DIR", ".asdf", "installs/python"),
    ("MISE_DATA_DIR", ".local/share/mise", "installs/python"),
];
const MOST_VERSIONS_EACH: usize = 32;
const LARGEST_FILE: u64 = 64 << 10;

pub fn install(installation: &mut Installation<'_>) {
    if installation.has_image {
        let folder = format!("{FOLDER}/python-path");
        installation.prepend("PYTHONPATH", &folder, ":");
        installation.files.push((Path::new(&folder).join("sitecustomize.py"), STARTER.into()));
        return;
    }
    let prefixes = prefixes(installation);
    let libraries = prefixes.iter().flat_map(|prefix| ["lib", "lib64"].map(|name| prefix.join(name)));
    let libraries: BTreeSet<_> = libraries.flat_map(|folder| versions_in(&folder)).collect();
    let files = &mut *installation.files;
    for library in &libraries {
        if library.join("os.py").is_file() {
            add_starter(library, files);
        }
        let is_folder = |path: &PathBuf| path.symlink_metadata().is_ok_and(|facts| facts.is_dir());
        let packages = ["site-packages", "dist-packages"].map(|name| library.join(name)).into_iter().find(is_folder);
        files.extend(packages.map(|folder| (folder.join("contain-tests.pth"), PATH_FILE.into())));
    }
}

/// Installations and virtualenvs, or folders that may be one.
fn prefixes(installation: &Installation<'_>) -> BTreeSet<PathBuf> {
    let variable = |name: &str| installation.environment.get(OsStr::new(name));
    let path = |name: &str| variable(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let on_path = variable("PATH").into_iter().flat_map(std::env::split_paths);
    let on_path = on_path.filter(|folder| folder.is_absolute() && folder.ends_with("bin"));
    let projects = BTreeSet::from([
        installation.config.workspace.into(),
        std::env::current_dir().or_trace("find the current folder").unwrap_or_default(),
    ]);
    let mut found: BTreeSet<_> = on_path.filter_map(|folder| Some(folder.parent()?.to_owned())).collect();
    found.extend(projects.iter().flat_map(|project| [".venv", "venv", "env"].map(|name| project.join(name))));
    found.extend(["VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT"].into_iter().filter_map(path));
    found.extend(conda_prefixes(installation.environment));
    found.extend(["/usr", "/usr/local"].map(PathBuf::from));
    found.remove(Path::new("/"));
    found.retain(|prefix| prefix.exists());
    found.extend(found.iter().filter_map(|prefix| base_of(prefix)).collect::<Vec<_>>());
    for (name, usual, inner) in MANAGERS {
        let root = path(name).or_else(|| Some(std::env::home_dir()?.join(usual)));
        let versions = root.and_then(|root| root.join(inner).read_dir().if_present("list the versions of Python"));
        let versions = versions.into_iter().flatten().filter_map(|entry| entry.or_trace("list a version of Python"));
        found.extend(versions.take(MOST_VERSIONS_EACH).map(|version| version.path()));
    }
    found
}

/// The installation behind a link to an interpreter, or behind a virtualenv that holds a copy.
fn base_of(prefix: &Path) -> Option<PathBuf> {
    let program = prefix.join("bin/python3");
    if program.symlink_metadata().if_present(format_args!("look at {}", program.display()))?.is_symlink() {
        return Some(
            program
                .canonicalize()
                .if_present(format_args!("resolve {}", program.display()))?
                .parent()?
                .parent()?
                .into(),
        );
    }
    let settings = read(prefix, "pyvenv.cfg")?;
    let (_, home) = settings.lines().filter_map(|line| line.split_once('=')).find(|(key, _)| key.trim() == "home")?;
    Some(Path::new(home.trim()).parent().filter(|base| base.is_absolute())?.into())
}

fn versions_in(folder: &Path) -> Vec<PathBuf> {
    let Some(opened) = Beneath::open(folder).if_present(format_args!("open {}", folder.display())) else {
        return Vec::new();
    };
    let exists = |name: &&str| rustix::fs::statat(&opened, *name, rustix::fs::AtFlags::empty()).is_ok();
    let versions = VERSIONS
        .into_iter()
        .filter(exists)
        .filter_map(|name| folder.join(name).canonicalize().if_present(format_args!("resolve {name}")));
    // A link in the checkout must not choose just any folder.
    versions.filter(|path| VERSIONS.iter().any(|name| path.ends_with(name)) && path.is_dir()).collect()
}

/// An interpreter whose own `sitecustomize` cannot be kept gets no hook.
fn add_starter(library: &Path, files: &mut Vec<(PathBuf, String)>) -> Option<()> {
    let path = library.join("sitecustomize.py");
    let replaced = match path.symlink_metadata().if_present(format_args!("look at {}", path.display())) {
        None => None,
        // The target is read in the sandbox, so a link shows nothing that is hidden there.
        Some(facts) if facts.is_symlink() => path.canonicalize().if_present(format_args!("resolve {}", path.display())),
        Some(_) => {
            let copy = library.join("_replaced_sitecustomize.py");
            files.push((copy.clone(), read(library, "sitecustomize.py")?));
            Some(copy)
        }
    };
    let replaced = serde_json::to_string(&replaced.unwrap_or_default())
        .or_trace(format_args!("hook the Python in {}", library.display()))?;
    files.push((path, STARTER.replacen(r#"REPLACED = """#, &format!("REPLACED = {replaced}"), 1)));
    Some(())
}

fn read(folder: &Path, name: &str) -> Option<String> {
    let content = Beneath::open(folder).and_then(|folder| folder.read(Path::new(name), LARGEST_FILE));
    let path = folder.join(name);
    String::from_utf8(content.if_present(format_args!("read {}", path.display()))?)
        .or_trace(format_args!("read {}", path.display()))
}
