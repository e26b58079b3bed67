//! Brings toolchains and their caches back from the hidden parts of the runner.

use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::tree::trace;
use super::{Planner, scrub};
use crate::sandbox::plan::Access;
use crate::sys::{Beneath, read_small};

/// A tool's folder never comes back whole, since tools keep their credentials there too.
struct Tool {
    /// The variable that moves the folder, if there is one.
    variable: &'static str,
    /// Relative to the home.
    folder: &'static str,
    programs: &'static [&'static str],
    /// Writable, and thrown away.
    caches: &'static [&'static str],
    /// Copied without their credentials.
    settings: &'static [&'static str],
}

const NONE: Tool = Tool { variable: "", folder: "", programs: &[], caches: &[], settings: &[] };

#[rustfmt::skip]
const TOOLS: &[Tool] = &[
    Tool { variable: "RUSTUP_HOME", folder: ".rustup", programs: &["toolchains"], settings: &["settings.toml"], ..NONE },
    Tool { variable: "CARGO_HOME", folder: ".cargo", programs: &["bin", "env"], caches: &["registry", "git"],
           settings: &["config.toml", "config"] },
    Tool { variable: "PYENV_ROOT", folder: ".pyenv", programs: &["bin", "libexec", "plugins", "pyenv.d", "shims", "version"],
           caches: &["versions"], ..NONE },
    Tool { variable: "NVM_DIR", folder: ".nvm", programs: &["versions", "alias", "nvm.sh", "nvm-exec"], ..NONE },
    Tool { variable: "PYTHONUSERBASE", folder: ".local", programs: &["bin"], caches: &["lib"], ..NONE },
    Tool { variable: "PIPX_HOME", folder: ".local/pipx", caches: &["venvs", "shared"], ..NONE },
    Tool { variable: "GOPATH", folder: "go", programs: &["bin"], caches: &["pkg/mod", "pkg/sumdb"], ..NONE },
    Tool { folder: ".m2", caches: &["repository", "wrapper"], settings: &["toolchains.xml"], ..NONE },
    Tool { variable: "GRADLE_USER_HOME", folder: ".gradle", caches: &["caches", "wrapper", "jdks", "native"], ..NONE },
    Tool { folder: ".npm", caches: &["_cacache", "_npx"], ..NONE },
    Tool { folder: ".yarn", programs: &["bin"], caches: &["berry/cache"], ..NONE },
    Tool { variable: "BUN_INSTALL", folder: ".bun", programs: &["bin"], caches: &["install/cache"], ..NONE },
    Tool { variable: "VOLTA_HOME", folder: ".volta", programs: &["bin", "tools"], ..NONE },
    Tool { variable: "RBENV_ROOT", folder: ".rbenv", programs: &["bin", "libexec", "rbenv.d", "shims", "version", "versions"], ..NONE },
    Tool { variable: "ASDF_DATA_DIR", folder: ".asdf", programs: &["bin", "lib", "installs", "plugins", "shims"], ..NONE },
    Tool { variable: "SDKMAN_DIR", folder: ".sdkman", programs: &["candidates"], ..NONE },
    Tool { folder: ".nuget", caches: &["packages"], ..NONE },
    Tool { folder: ".gem", caches: &["ruby"], ..NONE },
    Tool { programs: &["sdk", ".tool-versions"], caches: &[".virtualenvs"], ..NONE },
    Tool { folder: ".config", settings: &["go/env", "go/telemetry/mode"], ..NONE },
    Tool { folder: ".local/share", programs: &["mise/installs", "mise/shims", "fnm/node-versions"],
           caches: &["uv/python", "uv/tools", "pipx/venvs", "pipx/shared", "virtualenvs", "hatch/env", "pnpm/store", "gem/ruby"], ..NONE },
    Tool { folder: ".cache", programs: &["puppeteer", "Cypress", "selenium"],
           caches: &["uv", "pip", "pypoetry/virtualenvs", "go-build", "ms-playwright", "node", "node-gyp", "yarn", "deno"], ..NONE },
];

/// Variables that the tests get, and that name what a toolchain needs: one path, or a list of them.
#[rustfmt::skip]
const NAMING_PROGRAMS: &[&str] = &[
    "JAVA_HOME", "GOROOT", "DOTNET_ROOT", "ANDROID_HOME", "GRADLE_HOME", "M2_HOME", "MAVEN_HOME", "LD_LIBRARY_PATH",
    "PYTHONPATH", "NODE_PATH", "CLASSPATH", "PKG_CONFIG_PATH", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS",
];
#[rustfmt::skip]
const NAMING_CACHES: &[&str] = &[
    "VIRTUAL_ENV", "CONDA_PREFIX", "GOCACHE", "GOMODCACHE", "CARGO_TARGET_DIR", "PLAYWRIGHT_BROWSERS_PATH", "UV_CACHE_DIR",
    "UV_PYTHON_INSTALL_DIR", "UV_TOOL_DIR", "UV_PROJECT_ENVIRONMENT", "PIP_CACHE_DIR", "NUGET_PACKAGES", "GEM_HOME",
];

/// A folder with one of these is an installation of one toolchain, and needed whole.
const INSTALLATION_MARKS: [&str; 7] =
    ["pyvenv.cfg", "conda-meta", "lib/modules", "pkg/tool", "Cellar", "bin/m2.conf", "lib/rustlib"];
const BESIDE_PROGRAMS: [&str; 5] = ["lib", "lib64", "libexec", "include", "share"];
const MOST_LINKS_FOLLOWED: usize = 1000;

impl Planner<'_> {
    pub(super) fn show_toolchains(&mut self) {
        if let Some(cache) = self.outer_path("RUNNER_TOOL_CACHE") {
            self.bring_back(&cache, Access::ReadOnly);
        }
        TOOLS.iter().for_each(|tool| self.show_tool(tool));
        for (names, access) in [(NAMING_CACHES, Access::Throwaway), (NAMING_PROGRAMS, Access::ReadOnly)] {
            for path in names.iter().flat_map(|name| self.passed_paths(name)).collect::<Vec<_>>() {
                self.bring_back(&path, access);
            }
        }
        for folder in self.passed_paths("PATH") {
            self.show_programs(&folder);
            self.follow_links_in(&folder);
        }
        let usual = |base: &Path| [".venv", "venv", "env", ".env"].map(|name| base.join(name));
        let on_path = self.passed_paths("PATH").into_iter().filter_map(|folder| Some(folder.parent()?.to_owned()));
        let local = [self.around.workspace, self.around.cwd].into_iter().flat_map(usual);
        for environment in local.chain(on_path).chain(self.passed_paths("VIRTUAL_ENV")) {
            self.show_interpreter_of(&environment);
        }
    }

    fn passed_paths(&self, name: &str) -> Vec<PathBuf> {
        let list = self.around.passed.get(OsStr::new(name));
        list.into_iter().flat_map(std::env::split_paths).filter(|path| path.is_absolute()).collect()
    }

    fn show_tool(&mut self, tool: &Tool) {
        let usual = self.real_home.as_ref().map(|home| home.join(tool.folder));
        let Some(folder) =
            self.passed_paths(tool.variable).into_iter().next().or(usual).filter(|folder| folder.exists())
        else {
            return;
        };
        for (names, access) in [(tool.programs, Access::ReadOnly), (tool.caches, Access::Throwaway)] {
            names.iter().for_each(|name| self.bring_back(&folder.join(name), access));
        }
        for file in tool.settings.iter().map(|name| folder.join(name)) {
            self.copy_settings(&file, scrub::settings);
        }
    }

    /// Puts a cleaned copy of a settings file where programs will look for it.
    pub(super) fn copy_settings(&mut self, file: &Path, clean: fn(&str) -> String) {
        if let Some((folder, name)) = file.parent().zip(file.file_name())
            && file.is_file()
            && let (Ok(folder), Ok(traced), Ok(text)) = (trace(folder), trace(file), read_small(file))
            && !traced.has_link_in(self.around.workspace)
        {
            self.tree.add_links(&folder);
            self.tree.write(folder.path.join(name), clean(&text));
        }
    }

    pub(super) fn bring_back(&mut self, path: &Path, access: Access) {
        if let Some(Ok(traced)) = path.exists().then(|| trace(path))
            && !traced.has_link_in(self.around.workspace)
            && !traced.path.starts_with(self.around.workspace)
            && !["/proc", "/sys", "/dev", "/run"].iter().any(|folder| traced.path.starts_with(folder))
            && (self.tree.shows(&traced.path) || !self.is_too_wide(&traced.path))
        {
            // It fails only for a socket or the like, which is no part of a toolchain.
            _ = self.tree.show(&traced, access, true);
        }
    }

    fn is_too_wide(&self, folder: &Path) -> bool {
        let is_tools_folder = |home: &PathBuf| TOOLS.iter().any(|tool| home.join(tool.folder) == folder);
        self.protected.iter().any(|protected| protected.starts_with(folder))
            || self.real_home.iter().any(is_tools_folder)
    }

    /// Shows a folder of programs and, if it is the `bin` of an installation, what they load from beside it.
    fn show_programs(&mut self, folder: &Path) {
        let prefix = folder.parent().filter(|_| folder.ends_with("bin") || folder.ends_with("sbin"));
        if let Some(prefix) = prefix.filter(|prefix| !self.tree.shows(folder) && !self.is_too_wide(prefix)) {
            if INSTALLATION_MARKS.iter().any(|mark| prefix.join(mark).exists()) {
                self.bring_back(prefix, Access::Throwaway);
            }
            BESIDE_PROGRAMS.iter().for_each(|name| self.bring_back(&prefix.join(name), Access::ReadOnly));
        }
        self.bring_back(folder, Access::ReadOnly);
    }

    /// Installers link programs into a folder on the `PATH` and keep them elsewhere.
    fn follow_links_in(&mut self, folder: &Path) {
        if ["/bin", "/sbin", "/usr/bin", "/usr/sbin"].iter().any(|packaged| folder == Path::new(packaged)) {
            return;
        }
        let Some(folder) = folder.canonicalize().ok().filter(|folder| !folder.starts_with(self.around.workspace))
        else {
            return;
        };
        let is_program =
            |path: &Path| path.metadata().is_ok_and(|facts| facts.is_file() && facts.permissions().mode() & 0o111 != 0);
        let entries = folder.read_dir().into_iter().flatten().flatten();
        for link in
            entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())).take(MOST_LINKS_FOLLOWED)
        {
            let target = link.path().read_link().ok().filter(|target| target.components().count() > 1);
            let Some(program) = target.and_then(|target| folder.join(target).canonicalize().ok()) else { continue };
            if !self.tree.shows(&program) && is_program(&program) {
                program.parent().filter(|folder| folder.ends_with("bin")).inspect(|folder| self.show_programs(folder));
                self.bring_back(&link.path(), Access::ReadOnly);
            }
        }
    }

    /// A virtualenv may be part of the untrusted checkout, so what it names must really be a Python installation.
    fn show_interpreter_of(&mut self, environment: &Path) -> Option<()> {
        let settings = Beneath::open(environment).ok()?.read(Path::new("pyvenv.cfg"), 64 << 10).ok()?;
        let settings = String::from_utf8(settings).ok()?;
        let home = settings.lines().filter_map(|line| line.split_once('=')).find(|(key, _)| key.trim() == "home")?;
        let programs = Some(Path::new(home.1.trim()))
            .filter(|path| path.is_absolute() && path.ends_with("bin") && !self.tree.shows(path))?;
        let mut libraries = programs.parent()?.join("lib").read_dir().ok()?.flatten();
        libraries.any(|library| library.path().join("os.py").is_file()).then(|| self.show_programs(programs))
    }
}
