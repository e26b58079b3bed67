//! What a step's script does, followed through wrappers, package scripts, shell scripts and make targets.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::Checkout;
use super::arguments::{Arguments, is_among};
use super::generated::{WORKSPACE, resolve};
use super::runners::Call;
use super::shell::{self, Piece};
use super::step::Step;

const MAX_DEPTH: usize = 16;
const MAX_SCRIPTS: usize = 500;

/// Programs that may read, write or name the tests, but never run them.
const HARMLESS: &str = "echo printf cat ls cp mv rm rmdir ln mkdir touch chmod chown test [ [[ stat du wc head tail \
    grep rg sed awk sort diff cmp tee tree tar zip unzip gzip rsync scp git gh curl wget jq yq aws gsutil sha256sum \
    basename dirname realpath which type case ruff flake8 pylint black isort mypy pyright bandit pyflakes compileall \
    py_compile eslint prettier biome tsc oxlint gofmt goimports golangci-lint staticcheck rustfmt javac shellcheck \
    semgrep codespell pre-commit actionlint contain-tests";
const WRAPPERS: &str = "if then else elif do while until ! { time exec command env export nice nohup stdbuf xvfb-run \
    npx bunx uvx cross-env dotenv c8 nyc sudo";
const WRAPPER_VALUED: &str = "-u -n -p -s -e -k -C -w -F --package --with --python --group --extra --directory --project \
    --prefix --cwd --dir --filter --workspace --from --env-file --name --source --rcfile --signal --kill-after";
const FOLDER_OPTIONS: &str = "-C --directory --prefix --cwd --dir --chdir";
const OUTPUT_OPTIONS: &str = "-o --out --output --out-dir --outdir --output-dir --dest --exclude --ignore";
const INSTALLERS: &str = "pip pip3 pipx uv poetry pipenv pdm conda mamba micromamba npm pnpm yarn bun apt apt-get apk \
    dnf yum brew gem bundle cargo go rustup playwright";

#[derive(Default)]
pub struct Survey {
    /// The first program that runs generated tests.
    pub runner: Option<String>,
    /// The first thing that it does and a sandbox would not allow.
    pub obstacle: Option<String>,
}

pub fn survey(checkout: &Checkout<'_>, step: &Step<'_>) -> Survey {
    let mut walk = Walk { checkout, found: Survey::default(), variables: HashMap::new(), depth: 0, scripts: 0 };
    let Some(script) = step.script() else { return walk.found };
    let filled = |value| step.variants(value).join(" ");
    let variables: HashMap<_, _> = step.variables().iter().map(|it| (it.name.to_owned(), filled(it.value))).collect();
    let is_python = step.setting("shell").is_some_and(|shell| shell.starts_with("python"));
    for start in step.variants(step.setting("working-directory").unwrap_or_default()) {
        let folder = resolve(Path::new(""), &start).filter(|_| !start.contains('$')).unwrap_or_default();
        for script in step.variants(script) {
            (walk.variables, walk.scripts) = (variables.clone(), 0);
            if is_python {
                walk.python_code(&script, &folder);
            } else {
                walk.script(&script, &folder);
            }
        }
    }
    walk.found
}

struct Walk<'a> {
    checkout: &'a Checkout<'a>,
    found: Survey,
    variables: HashMap<String, String>,
    depth: usize,
    scripts: usize,
}

impl Walk<'_> {
    fn script(&mut self, text: &str, start: &Path) {
        self.scripts += 1;
        if self.scripts > MAX_SCRIPTS {
            return;
        }
        if let Some(file) = ["GITHUB_OUTPUT", "GITHUB_ENV", "GITHUB_PATH", "GITHUB_STATE", "GITHUB_STEP_SUMMARY"]
            .into_iter()
            .find(|file| text.contains(file))
        {
            self.object(format!("it writes to {file}, which contained tests cannot do. Move that to another step"));
        }
        let (mut folder, mut previous) = (start.to_owned(), start.to_owned());
        let (mut saved, mut piped) = (Vec::new(), Vec::new());
        for piece in shell::pieces(text) {
            let words = match piece {
                Piece::Command(words) => self.expand(&words, &folder),
                Piece::Enter => vec!["pushd".into(), ".".into()],
                Piece::Leave => vec!["popd".into()],
            };
            let keywords = words.iter().take_while(|word| is_among(word, "if then else do {")).count();
            match Arguments(&words[keywords..]).shift() {
                ("popd", _) => folder = saved.pop().unwrap_or(folder),
                ("cd", rest) if rest.has("-") => std::mem::swap(&mut folder, &mut previous),
                (verb @ ("cd" | "pushd"), rest) => {
                    saved.extend((verb == "pushd").then(|| folder.clone()));
                    let target = Some(rest.split("").1.shift().0).filter(|target| !target.contains('$'));
                    let next = target.and_then(|target| resolve(&folder, target)).unwrap_or(folder.clone());
                    previous = std::mem::replace(&mut folder, next);
                }
                ("for", Arguments([name, _, values @ ..])) => _ = self.variables.insert(name.clone(), values.join(" ")),
                ("xargs", rest) => self.command(Arguments(&[rest.split("-n -P -I -L").1.0, &piped].concat()), &folder),
                _ => self.command(Arguments(&words), &folder),
            }
            piped = words.into_iter().filter(|word| self.checkout.generated.is_named_by(&folder, word)).collect();
        }
    }

    fn expand(&self, words: &[String], folder: &Path) -> Vec<String> {
        let lookup = |name: &str| match name {
            "GITHUB_WORKSPACE" => Some(WORKSPACE.to_owned()),
            "PWD" => Some(format!("{WORKSPACE}/{}", folder.display())),
            _ => self.variables.get(name).cloned(),
        };
        let split = |word: &String| match shell::expand(word, lookup) {
            filled if word.starts_with('$') && !filled.contains("${") => {
                filled.split_whitespace().map(str::to_owned).collect()
            }
            filled => vec![filled],
        };
        words.iter().flat_map::<Vec<_>, _>(split).collect()
    }

    fn command(&mut self, words: Arguments<'_>, folder: &Path) {
        if self.depth < MAX_DEPTH && !words.0.is_empty() {
            self.depth += 1;
            self.dispatch(words, folder);
            self.depth -= 1;
        }
    }

    fn dispatch(&mut self, words: Arguments<'_>, folder: &Path) {
        let (path, arguments) = words.shift();
        if let Some((name, value)) = path.split_once('=').filter(|(name, _)| !name.contains(['/', '-'])) {
            self.variables.insert(name.to_owned(), value.to_owned());
            return self.command(arguments, folder);
        }
        let program = path.rsplit('/').next().unwrap_or(path);
        let program = program.split('@').next().unwrap_or(program);
        let (options, operands) = arguments.split(WRAPPER_VALUED);
        let (verb, after_verb) = operands.shift();
        let inner = moved(folder, options);
        if is_install(program, verb, after_verb) {
            return self.object(format!(
                "it installs packages with {program}, which needs the network. Move that to an earlier step"
            ));
        }
        if is_among(program, "sudo docker docker-compose podman") {
            self.object(format!("it calls {program}, which contained tests cannot use. Move that to another step"));
        }
        // A project's own scripts/test is not the system's `test`.
        let is_harmless = is_among(program, HARMLESS) && (program != "test" || path == program);
        if is_harmless || arguments.has("--version --help") {
            return;
        }
        match program {
            "command" if options.has("-v") => {}
            _ if is_among(program, WRAPPERS) => self.command(operands, &inner),
            "timeout" => self.command(after_verb, folder),
            "find" => self.find(arguments, folder),
            "coverage" if verb != "run" => {}
            "uv" | "poetry" | "pipenv" | "pdm" | "hatch" | "rye" | "pipx" | "conda" | "coverage" if verb == "run" => {
                let (options, command) =
                    after_verb.split(if program == "coverage" { "--source --rcfile" } else { WRAPPER_VALUED });
                self.command(command, &moved(&inner, options));
            }
            "npm" | "yarn" | "pnpm" => self.package_manager(arguments, folder),
            "bun" if verb == "run" => self.package_manager(arguments, folder),
            "bash" | "sh" | "dash" | "zsh" | "source" | "." => {
                let (options, command) = arguments.split("-o -eo -euo -euxo");
                if options.words().any(|option| !option.starts_with("--") && option.contains('c')) {
                    self.script(command.shift().0, folder);
                } else {
                    self.command(command, folder);
                }
            }
            "make" => self.make(arguments, folder),
            "node" if options.has("--check -c") => {}
            "tox" | "nox" => self.tox(program, arguments, folder),
            _ if program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') == "python" => {
                if options.has("-c") {
                    self.python_code(verb, folder)
                } else {
                    self.command(arguments.split("-W -X").1, folder)
                }
            }
            _ => self.runner(path, program, arguments, folder),
        }
    }

    fn runner(&mut self, path: &str, program: &str, arguments: Arguments<'_>, folder: &Path) {
        let more = self.variables.get("PYTEST_ADDOPTS").filter(|_| program == "pytest").and_then(|it| shlex::split(it));
        let words = [&more.unwrap_or_default(), arguments.0].concat();
        match (Call { checkout: self.checkout, folder, arguments: Arguments(&words) }).collects(program) {
            Some(true) => self.report(program),
            Some(false) => {}
            None if is_among(program, "node tsx ts-node") => {
                self.command(arguments.split("-r --require --import").1, folder)
            }
            None => self.unknown(path, arguments, folder),
        }
    }

    /// A program that is one of the tests, or is given them as input, is taken to run them.
    fn unknown(&mut self, path: &str, arguments: Arguments<'_>, folder: &Path) {
        let names = |word: &str| self.checkout.generated.is_named_by(folder, word);
        let is_input = |(previous, word): (&str, &str)| {
            let (option, value) = word.split_once('=').unwrap_or((previous, word));
            !is_among(option, OUTPUT_OPTIONS) && (names(value) || value.split_whitespace().any(names))
        };
        let program = path.rsplit('/').next().unwrap_or(path);
        let only_handles =
            is_among(program.split(['-', '_', '.']).next().unwrap_or(program), "gen generate lint format");
        let text = resolve(folder, path).and_then(|file| self.checkout.text(&file));
        let is_shell = |text: &String| {
            path.ends_with(".sh")
                || text.lines().next().is_some_and(|line| line.starts_with("#!") && line.ends_with("sh"))
        };
        if names(path) || names(&path.replace('.', "/")) || (!only_handles && arguments.with_previous().any(is_input)) {
            self.report(program);
        }
        if let Some(text) = text.filter(is_shell) {
            self.variables.insert("@".into(), arguments.0.join(" "));
            self.script(&text, folder);
        }
    }

    fn python_code(&mut self, code: &str, folder: &Path) {
        let pieces: Vec<_> = code.split(['"', '\'', ' ']).map(str::to_owned).collect();
        if ["pytest", "unittest", "subprocess", "runpy"].iter().any(|module| code.contains(module)) {
            self.unknown("python", Arguments(&pieces), folder);
        }
    }

    fn find(&mut self, arguments: Arguments<'_>, folder: &Path) {
        let Some(at) = arguments.words().position(|word| word == "-exec") else { return };
        let filled = arguments.0[at + 1..].iter().map(|word| word.replace("{}", arguments.shift().0));
        self.command(Arguments(&filled.collect::<Vec<_>>()), folder);
    }

    fn package_manager(&mut self, arguments: Arguments<'_>, folder: &Path) {
        let own = Arguments(arguments.0.split(|word| word == "--").next().unwrap_or_default());
        let folder = &moved(folder, own);
        let (name, rest) = match arguments.split(WRAPPER_VALUED).1.shift() {
            ("exec" | "dlx" | "x", rest) => return self.command(rest.split(WRAPPER_VALUED).1, folder),
            ("run" | "run-script", rest) => rest.split(WRAPPER_VALUED).1.shift(),
            ("t", rest) => ("test", rest),
            ("workspace", rest) => rest.shift().1.shift(),
            other => other,
        };
        let is_passed = |&(previous, word): &(&str, &str)| {
            word != "--"
                && ![previous, word.split('=').next().unwrap_or(word)].iter().any(|it| is_among(it, FOLDER_OPTIONS))
        };
        let rest: Vec<String> = rest.with_previous().filter(is_passed).map(|(_, word)| word.to_owned()).collect();
        let manifest = folder.ancestors().find_map(|at| Some((at, self.checkout.text(&at.join("package.json"))?)));
        let (home, text) = manifest.unwrap_or((folder, String::new()));
        let manifest: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
        let spans_packages = own.has("-r --recursive -ws --workspaces workspace")
            || !own.values("-w --workspace -F --filter").is_empty();
        match manifest["scripts"][name].as_str().filter(|_| !spans_packages) {
            Some(script) => {
                let passed = shlex::try_join(rest.iter().map(String::as_str)).unwrap_or_default();
                let hook = |when: &str| manifest["scripts"][format!("{when}{name}")].as_str().unwrap_or_default();
                for script in [hook("pre"), &format!("{script} {passed}"), hook("post")] {
                    self.script(script, home);
                }
            }
            None if name.starts_with("test") => {
                if (Call { checkout: self.checkout, folder, arguments: Arguments(&rest) }).collects("jest")
                    == Some(true)
                {
                    self.report(&format!("the package script {name}"));
                }
            }

            None => self.command(Arguments(&[&[name.to_owned()], &rest[..]].concat()), folder),
        }
    }

    fn make(&mut self, arguments: Arguments<'_>, folder: &Path) {
        let folder = &moved(folder, arguments);
        self.unknown("make", arguments, folder);
        let text = self.checkout.text(&folder.join("Makefile")).unwrap_or_default().replace("\\\n", " ");
        let text = text.replace("$(MAKE)", "make").replace("$(", "${").replace(')', "}");
        for (name, value) in text.lines().filter(|line| !line.starts_with('\t')).filter_map(|it| it.split_once('=')) {
            self.variables.insert(name.trim_end_matches([' ', '\t', ':', '?']).into(), value.trim().into());
        }
        let mut targets: Vec<&str> = arguments.words().collect();
        let mut next = 0;
        while let Some(&target) = targets.get(next).filter(|_| next < MAX_SCRIPTS) {
            next += 1;
            let mut lines = text.lines();
            let rule = lines.find_map(|line| {
                line.split_once(':').filter(|(names, _)| !line.starts_with('\t') && is_among(target, names))
            });
            let needed: Vec<_> =
                rule.iter().flat_map(|it| it.1.split_whitespace()).filter(|it| !targets.contains(it)).collect();
            targets.extend(needed);
            for line in lines.take_while(|line| line.is_empty() || line.starts_with(['\t', '#'])) {
                self.script(line.trim_start_matches(['\t', '@', '-', '+']), folder);
            }
        }
    }

    /// Their sessions are taken to run pytest on the whole project, unless they are named for other work.
    fn tox(&mut self, program: &str, arguments: Arguments<'_>, folder: &Path) {
        let chosen = arguments.values("-e -s --session").join(",");
        let is_other_work =
            |name: &str| is_among(name, HARMLESS) || is_among(name, "lint docs format type typing style");
        let passed = Arguments(arguments.0.splitn(2, |word| word == "--").nth(1).unwrap_or_default());
        let collects = Call { checkout: self.checkout, folder, arguments: passed }.collects("pytest") == Some(true);
        if collects && !arguments.has("--notest") && !chosen.split(',').all(is_other_work) {
            self.report(program);
        }
    }

    fn report(&mut self, runner: &str) {
        self.found.runner.get_or_insert_with(|| runner.to_owned());
    }

    fn object(&mut self, obstacle: String) {
        self.found.obstacle.get_or_insert(obstacle);
    }
}

/// The folder that a tool's own options send it to.
fn moved(folder: &Path, options: Arguments<'_>) -> PathBuf {
    options.values(FOLDER_OPTIONS).pop().and_then(|path| resolve(folder, path)).unwrap_or_else(|| folder.to_owned())
}

fn is_install(program: &str, verb: &str, rest: Arguments<'_>) -> bool {
    let installs = is_among(verb, "install i ci add sync get fetch")
        || (is_among(verb, "pip tool mod") && is_among(rest.shift().0, "install sync download"))
        || (program == "yarn" && verb.is_empty());
    installs && is_among(program, INSTALLERS)
}
