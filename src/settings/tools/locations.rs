//! Where the tools look for their settings.

use std::env::split_paths;
use std::fs::DirEntry;
use std::path::{Path, PathBuf};

use policy::tool_settings::{Format, Variables, maven_settings_files};

use crate::settings::if_present;

/// A path starts at `/`, at each path in a `$VARIABLE`, or at where a `@program` on `PATH` is installed.
/// A last `*` stands for every file in the folder.
#[rustfmt::skip]
const RUNNER: &[(Format, &[&str])] = &[
    (Format::Pip, &[
        "$PIP_CONFIG_FILE", "$HOME/.config/pip/pip.conf", "$XDG_CONFIG_HOME/pip/pip.conf", "$HOME/.pip/pip.conf",
        "/etc/pip.conf", "/etc/xdg/pip/pip.conf", "$XDG_CONFIG_DIRS/pip/pip.conf", "$VIRTUAL_ENV/pip.conf",
        "@python3/pip.conf", "@python/pip.conf",
    ]),
    (Format::Uv, &[
        "$UV_CONFIG_FILE", "$HOME/.config/uv/uv.toml", "$XDG_CONFIG_HOME/uv/uv.toml", "/etc/uv/uv.toml",
        "/etc/xdg/uv/uv.toml", "$XDG_CONFIG_DIRS/uv/uv.toml",
    ]),
    (Format::Npm, &[
        "$NPM_CONFIG_USERCONFIG", "$NPM_CONFIG_GLOBALCONFIG", "$HOME/.npmrc", "/etc/npmrc", "/usr/local/etc/npmrc",
        "$NPM_CONFIG_PREFIX/etc/npmrc", "$PREFIX/etc/npmrc", "@node/etc/npmrc", "@npm/npmrc",
    ]),
    (Format::Yarn, &[
        "$YARN_CONFIG", "$HOME/.yarnrc", "$HOME/.config/yarn/config", "/usr/local/share/.yarnrc", "/etc/yarnrc",
        "/usr/local/etc/yarnrc", "@node/etc/yarnrc",
    ]),
    (Format::YarnBerry, &["$HOME/.yarnrc.yml"]),
    (Format::Maven, &[
        "$HOME/.m2/settings.xml", "/etc/maven/settings.xml", "$MAVEN_HOME/conf/settings.xml",
        "$M2_HOME/conf/settings.xml", "@mvn/conf/settings.xml",
    ]),
    (Format::GradleProperties, &[
        "$HOME/.gradle/gradle.properties", "$GRADLE_USER_HOME/gradle.properties", "$GRADLE_HOME/gradle.properties",
        "@gradle/gradle.properties",
    ]),
    (Format::GradleScript, &[
        "$HOME/.gradle/init.gradle", "$HOME/.gradle/init.gradle.kts", "$HOME/.gradle/init.d/*",
        "$GRADLE_USER_HOME/init.gradle", "$GRADLE_USER_HOME/init.gradle.kts", "$GRADLE_USER_HOME/init.d/*",
        "$GRADLE_HOME/init.d/*", "@gradle/init.d/*",
    ]),
    (Format::Cargo, &[
        "$HOME/.cargo/config.toml", "$HOME/.cargo/config", "$CARGO_HOME/config.toml", "$CARGO_HOME/config",
    ]),
    (Format::Go, &["$GOENV", "$HOME/.config/go/env", "$XDG_CONFIG_HOME/go/env", "$GOROOT/go.env", "@go/go.env"]),
    (Format::AptConfig, &["$APT_CONFIG", "/etc/apt/apt.conf", "/etc/apt/apt.conf.d/*"]),
    (Format::AptSources, &["/etc/apt/sources.list", "/etc/apt/sources.list.d/*"]),
    (Format::Kubeconfig, &["$KUBECONFIG", "$HOME/.kube/config"]),
];

/// In any folder of the workspace, or above it.
const PROJECT: &[(Format, &[&str])] = &[
    (Format::Pip, &["pip.conf"]),
    (Format::Uv, &["uv.toml"]),
    (Format::Pyproject, &["pyproject.toml"]),
    (Format::Npm, &[".npmrc"]),
    (Format::Yarn, &[".yarnrc"]),
    (Format::YarnBerry, &[".yarnrc.yml"]),
    (Format::Maven, &["pom.xml", ".mvn/settings.xml"]),
    (Format::MavenOptions, &[".mvn/maven.config", ".mvn/jvm.config"]),
    (Format::GradleProperties, &["gradle.properties", "gradle-wrapper.properties", "maven-wrapper.properties"]),
    (Format::GradleScript, &["settings.gradle", "settings.gradle.kts", "build.gradle", "build.gradle.kts"]),
    (Format::Cargo, &[".cargo/config.toml", ".cargo/config"]),
];

/// The settings in these are other projects' or samples, and would close ports for nothing.
#[rustfmt::skip]
const SKIPPED: &[&str] = &[
    ".git", "node_modules", "site-packages", "__pycache__", "vendor", "target", "fixtures", "__fixtures__", "testdata",
];
/// Marks a virtual environment or a cache.
const LEAF_MARKS: [&str; 2] = ["pyvenv.cfg", "CACHEDIR.TAG"];

fn each(table: &'static [(Format, &[&str])]) -> impl Iterator<Item = (&'static str, Format)> {
    table.iter().flat_map(|(format, places)| places.iter().map(|place| (*place, *format)))
}

/// Most of these do not exist.
pub fn of_runner(workspace: &Path, variables: Variables<'_>) -> Vec<(PathBuf, Format)> {
    let mut files = Vec::new();
    for (place, format) in each(RUNNER) {
        files.extend(paths(place, variables).into_iter().map(|path| (path, format)));
    }
    let named = values("MAVEN_ARGS", variables).flat_map(maven_settings_files);
    files.extend(named.map(|path| (path.into(), Format::Maven)));
    for folder in workspace.ancestors().skip(1) {
        files.extend(each(PROJECT).map(|(place, format)| (folder.join(place), format)));
    }
    files
}

/// npm takes its variables in either case.
fn values<'a>(name: &'a str, variables: Variables<'a>) -> impl Iterator<Item = &'a str> {
    variables.iter().filter(move |(own, value)| own.eq_ignore_ascii_case(name) && !value.is_empty()).map(|it| &*it.1)
}

fn paths(place: &str, variables: Variables<'_>) -> Vec<PathBuf> {
    let (start, rest) = place.split_once('/').unwrap_or((place, ""));
    let starts: Vec<PathBuf> = match start.split_at_checked(1) {
        Some(("$", name)) => values(name, variables).flat_map(split_paths).collect(),
        Some((_, program)) => values("PATH", variables)
            .flat_map(split_paths)
            .map(|folder| folder.join(program))
            .filter(|program| program.exists())
            .filter_map(|program| Some([if_present(program.canonicalize(), &program)?, program]))
            .flatten()
            .filter_map(|program| Some(program.parent()?.parent()?.into()))
            .collect(),
        None => vec!["/".into()],
    };
    let within = |start: PathBuf| match rest.strip_suffix('*') {
        Some(folder) => sorted_entries(&start.join(folder)).iter().map(DirEntry::path).collect(),
        None if rest.is_empty() => vec![start],
        None => vec![start.join(rest)],
    };
    starts.into_iter().flat_map(within).collect()
}

fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> {
    if_present(folder.read_dir(), folder).into_iter().flatten().filter_map(|entry| if_present(entry, folder))
}

fn sorted_entries(folder: &Path) -> Vec<DirEntry> {
    let mut entries: Vec<_> = entries(folder).collect();
    entries.sort_by_cached_key(DirEntry::file_name);
    entries
}

/// Outer folders come first. No link to a folder is followed.
pub fn in_workspace(workspace: &Path) -> Vec<(PathBuf, Format)> {
    let by_name: Vec<_> = each(PROJECT).map(|it| (it.0.rsplit('/').next().unwrap_or_default(), it)).collect();
    let (mut files, mut folders) = (Vec::new(), vec![workspace.to_owned()]);
    while let Some(folder) = folders.pop() {
        let (mut inner, mut is_leaf) = (Vec::new(), false);
        for entry in entries(&folder) {
            let name = entry.file_name();
            let name = name.to_string_lossy();
            is_leaf |= LEAF_MARKS.contains(&&*name) && folder != workspace;
            if if_present(entry.file_type(), &folder).is_some_and(|kind| kind.is_dir()) {
                inner.extend((!SKIPPED.contains(&&*name)).then(|| entry.path()));
            } else if name.starts_with("requirements") && name.ends_with(".txt") {
                files.push((entry.path(), Format::Requirements));
            } else {
                let known = by_name.iter().find(|(own, (place, _))| *own == name && entry.path().ends_with(place));
                files.extend(known.map(|(_, (_, format))| (entry.path(), *format)));
            }
        }
        folders.extend(inner.into_iter().filter(|_| !is_leaf));
    }
    files.sort_by_cached_key(|(path, _)| (path.components().count(), path.clone()));
    files
}
