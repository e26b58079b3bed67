//! One command: which kind of program it calls, and what is made of one that is not known.

use std::path::Path;

use super::super::arguments::{Arguments, is_among};
use super::super::generated::{Language, language, resolve};
use super::super::runners::Call;
use super::script::SHELLS;
use super::task::Task;
use super::{WORD_COST, Walk, moved};

/// Programs that may read, write or name the tests, but never run them.
const HARMLESS: &str = "echo printf cat ls cp mv rm rmdir ln mkdir touch chmod chown test [ [[ stat du wc head tail \
    grep rg sed awk sort diff cmp tee tree tar zip unzip gzip rsync scp git gh curl wget jq yq aws gsutil sha256sum \
    basename dirname realpath which type case esac fi done } : set unset exit return true false sleep wait kill read \
    pwd cut tr date mktemp uname ruff flake8 pylint black isort mypy pyright bandit pyflakes compileall py_compile \
    eslint prettier biome tsc tsgo vue-tsc tsd svelte-check xo standard stylelint oxlint rimraf gofmt goimports \
    golangci-lint staticcheck rustfmt javac rubocop standardrb phpstan psalm phpcs php-cs-fixer pint parallel-lint \
    shellcheck semgrep codespell pre-commit actionlint contain-tests";
const WRAPPERS: &str = "if then else elif do while until ! { time exec command env export local readonly declare nice \
    nohup stdbuf xvfb-run npx pnpx bunx uvx corepack cross-env dotenv c8 nyc sudo";
pub const WRAPPER_VALUED: &str = "-u -n -p -s -e -k -C -w -F --package --with --python --group --extra --directory \
    --project --prefix --cwd --dir --filter --workspace --from --env-file --name --source --rcfile --signal \
    --kill-after --only-group --with-requirements --spec --reporter";
const OUTPUT_OPTIONS: &str = "-o --out --output --out-dir --outdir --output-dir --dest --exclude --ignore";
const INSTALLERS: &str = "pip pip3 pipx uv poetry pipenv pdm conda mamba micromamba npm pnpm yarn bun apt apt-get apk \
    dnf yum brew gem bundle composer cargo go rustup playwright";
/// Among the arguments of an unknown program, these start a command that it wraps.
const STARTERS: &str = "pytest jest vitest mocha phpunit rspec gotestsum tox nox make rake just npm yarn pnpm npx go \
    cargo mvn mvnw gradle gradlew dotnet python python3 node php bash sh bundle composer uv poetry coverage";
const BEFORE_COMMAND: &str = "-- -c -m --command --run";
const DOWNLOADERS: [(&str, &str); 10] = [
    ("mvn mvnw", "Maven"),
    ("gradle gradlew", "Gradle"),
    ("sbt", "sbt"),
    ("uv uvx", "uv"),
    ("pipx", "pipx"),
    ("tox", "tox"),
    ("nox", "nox"),
    ("go gotestsum", "Go"),
    ("cargo", "Cargo"),
    ("dotnet", ".NET"),
];

impl Walk<'_> {
    pub(super) fn command(&mut self, words: Arguments<'_>, folder: &Path) {
        if !words.0.is_empty() {
            self.descend(words.words().map(|word| WORD_COST + word.len()).sum(), |walk| walk.dispatch(words, folder));
        }
    }

    fn dispatch(&mut self, words: Arguments<'_>, folder: &Path) {
        let (path, arguments) = words.shift();
        if let Some((name, value)) = path.split_once('=').filter(|(name, _)| !name.contains(['/', '-', '$'])) {
            return self.assign(name, value, arguments, folder);
        }
        let program = program(path);
        let (options, operands) = arguments.split(WRAPPER_VALUED);
        let (verb, after_verb) = operands.shift();
        let inner = moved(folder, options);
        if is_install(program, verb, after_verb) {
            self.object(format!(
                "it installs packages with {program}, which needs the network. Move that to an earlier step"
            ));
            if !is_among(program, "npm yarn pnpm bun composer") {
                return;
            }
        }
        if is_among(program, "sudo docker docker-compose podman") {
            let or_else = if program.starts_with("docker") { ", or set docker-image" } else { "" };
            self.object(format!(
                "it calls {program}, which contained tests cannot use. Move that to another step{or_else}"
            ));
        }
        // A project's own scripts/test is not the system's `test`.
        let is_own = path.contains('/') && (program == "test" || !path.contains("bin/"));
        if (is_among(program, HARMLESS) && !is_own)
            || arguments.words().last().is_some_and(|it| is_among(it, "--version --help"))
        {
            return;
        }
        if !arguments.has("-o --offline --no-restore --no-build --no-install --no-sync") {
            self.found.downloaders.extend(DOWNLOADERS.iter().filter(|it| is_among(program, it.0)).map(|it| it.1));
        }
        let by_name = |language| Task { tool: program, name: verb, folder, language };
        match program {
            "command" if options.has("-v") => {}
            "npx" if options.has("-c") => self.script(verb, folder),
            _ if is_among(program, WRAPPERS) => self.command(operands, &inner),
            _ if is_among(program, SHELLS) || is_among(path, "source .") => self.shell(program, arguments, folder),
            "eval" | "cross-env-shell" => self.script(&arguments.0.join(" "), folder),
            "timeout" => self.command(after_verb, folder),
            "bundle" if verb == "exec" => self.command(after_verb.split("").1, folder),
            "find" => self.find(arguments, folder),
            "docker" | "docker-compose" | "podman" if !arguments.has("run exec") => {}
            "coverage" if verb == "run" => {
                self.command(after_verb.split("--source --rcfile --include --omit").1, folder)
            }
            "coverage" => {}
            "uv" if verb == "tool" && after_verb.shift().0 == "run" => {
                self.command(after_verb.shift().1.split(WRAPPER_VALUED).1, &inner)
            }
            "uv" | "poetry" | "pipenv" | "pdm" | "hatch" | "rye" | "pixi" | "mise" | "pipx" | "conda" | "mamba"
            | "micromamba"
                if verb == "run" =>
            {
                let (options, command) = after_verb.split(WRAPPER_VALUED);
                self.toml_task(program, command, &moved(&inner, options));
            }
            "poe" => self.toml_task(program, operands, &inner),
            "pdm" if by_name(None).is_named_for_tests() => self.toml_task(program, operands, &inner),
            "deno" if verb == "task" => {
                self.undefined(Task { name: after_verb.shift().0, ..by_name(Some(Language::JavaScript)) })
            }
            "bun" if verb == "test" => self.runner(path, program, arguments, folder),
            "npm" | "yarn" | "pnpm" | "bun" => self.package_manager(program, arguments, folder),
            "node" if options.has("--run") && !options.has("--test") => {
                self.package_manager("npm", Arguments(&operands.after("run")), folder)
            }
            "wireit" | "nps" => self.cannot_read(program),
            "turbo" | "lerna" | "nx" => self.monorepo_runner(program, arguments, folder),
            "npm-run-all" | "npm-run-all2" | "run-s" | "run-p" | "concurrently" | "start-server-and-test" => {
                self.script_runner(program, arguments, folder)
            }
            "composer" => self.composer(arguments, folder),
            "make" | "gmake" => self.make(arguments, folder),
            "rake" => self.rake(arguments, folder),
            "rails" if !is_among(verb, "test t new server s runner generate") => self.rake(arguments, folder),
            "just" => self.just(arguments, folder),
            "task" | "go-task" => self.taskfile(arguments, folder),
            "tox" => self.tox(arguments, folder),
            "nox" => self.nox(arguments, folder),
            "invoke" | "inv" | "doit" => self.undefined(by_name(Some(Language::Python))),
            "grunt" | "gulp" => self.undefined(by_name(Some(Language::JavaScript))),
            "mage" => self.undefined(by_name(Some(Language::Go))),
            "ant" => self.undefined(by_name(Some(Language::Java))),
            "cargo" if is_among(verb, "make xtask") => self.undefined(Task {
                tool: &format!("cargo {verb}"),
                name: after_verb.split("").1.shift().0,
                ..by_name(Some(Language::Rust))
            }),
            "go" | "cargo" if verb == "run" => {
                self.report_if_given_tests(after_verb.split("").1.shift().0, after_verb, folder);
                self.cannot_read(format!("{program} run {}", after_verb.split("").1.shift().0).trim());
            }
            "node" | "ruby" | "php" if options.has(if program == "php" { "-l" } else { "--check -c" }) => {}
            "ruby" | "php" => self.interpreted(arguments.split("-I -r -d -c").1, folder),
            _ if program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') == "python" => {
                match arguments.split("-W -X") {
                    (options, code) if options.has("-c") => self.python_code(code.shift().0, folder),
                    (options, module) if options.has("-m") => self.command(module, folder),
                    (options, _) if options.has("-") => self.cannot_read("a script from standard input"),
                    (_, file) => self.interpreted(file, folder),
                }
            }
            _ => self.runner(path, program, arguments, folder),
        }
    }

    /// An interpreter's first operand is a file, even with no folder before it.
    fn interpreted(&mut self, words: Arguments<'_>, folder: &Path) {
        match words.shift() {
            ("", _) => {}
            (code, _) if code.contains([' ', '(']) && !code.starts_with('$') => {
                self.cannot_read("code on its command line")
            }
            (path, _) if path.contains(['/', '$']) => self.command(words, folder),
            (path, rest) => self.command(Arguments(&rest.after(&format!("./{path}"))), folder),
        }
    }

    fn runner(&mut self, path: &str, program: &str, arguments: Arguments<'_>, folder: &Path) {
        let more = self.variables.get("PYTEST_ADDOPTS").filter(|_| program == "pytest").and_then(|it| shlex::split(it));
        let words = [&more.unwrap_or_default(), arguments.0].concat();
        match (Call { checkout: self.checkout, folder, arguments: Arguments(&words) }).collects(program) {
            Some(true) => self.report(program),
            // `go build` says nothing of what else runs the tests.
            Some(false) => self.runners += usize::from(!is_among(program, "go cargo") || arguments.has("test nextest")),
            None if is_among(program, "node tsx ts-node") => {
                self.interpreted(arguments.split("-r --require --import").1, folder)
            }
            None => self.unknown(path, arguments, folder),
        }
    }

    fn unknown(&mut self, path: &str, arguments: Arguments<'_>, folder: &Path) {
        self.report_if_given_tests(path, arguments, folder);
        let is_shell = |text: &str| match text.lines().next().and_then(|line| line.strip_prefix("#!")) {
            Some(line) => line.split([' ', '/']).any(|word| is_among(word, SHELLS)),
            None => Path::new(path).extension().is_none_or(|it| it == "sh" || it == "bash"),
        };
        if self.script_file(path, arguments, folder, false, |text| {
            (path.contains('/') || path.ends_with(".sh")) && is_shell(text)
        }) {
            return;
        }
        self.unknowns += 1;
        let is_there = |path: &str| resolve(folder, path).is_some_and(|file| self.checkout.files.stat(&file).is_ok());
        let is_installed =
            path.contains(".bin/") || path.contains("/bin/") && !path.starts_with("./bin/") && !is_there(path);
        let is_file = path.contains('/') || path.ends_with(".sh") || language(path.as_ref()).is_some();
        if program(path).starts_with('$') {
            self.cannot_read("a command that is known only at run time");
        } else if (is_file && !is_installed) || is_there(&format!("{}.py", path.replace('.', "/"))) {
            self.cannot_read(path);
        } else if arguments.words().take(2).any(|word| word.split(':').any(|it| it == "test")) {
            self.cannot_read(&format!("a test command of {path}"));
        }
        if !only_handles_tests(path) {
            self.wrapped(arguments, folder);
        }
    }

    /// The command in `retry 3 pytest`, or in `nix-shell --run 'make test'`.
    fn wrapped(&mut self, arguments: Arguments<'_>, folder: &Path) {
        for (at, (previous, word)) in arguments.with_previous().enumerate() {
            let is_value = previous.starts_with('-') && !previous.contains('=') && !is_among(previous, BEFORE_COMMAND);
            if is_among(word, "install uninstall add remove upgrade update use show info list require") {
                return;
            } else if is_among(previous, BEFORE_COMMAND)
                && is_among(word.split_once(' ').unwrap_or_default().0, STARTERS)
            {
                return self.script(word, folder);
            } else if !is_value && (is_among(program(word), STARTERS) || word.ends_with(".sh")) {
                return self.command(Arguments(&arguments.0[at..]), folder);
            }
        }
    }

    /// A program that is one of the tests, or is given them as input, is taken to run them.
    pub(super) fn report_if_given_tests(&mut self, path: &str, arguments: Arguments<'_>, folder: &Path) {
        let names = |word: &str| self.checkout.generated.is_named_by(folder, word);
        let is_input = |(previous, word): (&str, &str)| {
            let (option, value) = word.split_once('=').unwrap_or((previous, word));
            !is_among(option, OUTPUT_OPTIONS) && (names(value) || value.split_whitespace().any(names))
        };
        if names(path)
            || names(&path.replace('.', "/"))
            || (!only_handles_tests(path) && arguments.with_previous().any(is_input))
        {
            self.report(program(path));
        }
    }

    pub(super) fn python_code(&mut self, code: &str, folder: &Path) {
        let pieces: Vec<_> = code.split(['"', '\'', ' ']).map(str::to_owned).collect();
        if ["pytest", "unittest", "subprocess", "runpy", "os.system"].iter().any(|module| code.contains(module)) {
            self.report_if_given_tests("python", Arguments(&pieces), folder);
            self.cannot_read("Python code");
        }
    }

    fn find(&mut self, arguments: Arguments<'_>, folder: &Path) {
        let Some(at) = arguments.words().position(|word| word == "-exec") else { return };
        let filled = arguments.0[at + 1..].iter().map(|word| word.replacen("{}", arguments.shift().0, 1));
        self.command(Arguments(&filled.collect::<Vec<_>>()), folder);
    }
}

/// The name of a program, without its folder, its version, or the `${NAME:-...}` that it is the default of.
fn program(path: &str) -> &str {
    let default = path.strip_prefix("${").and_then(|it| it.strip_suffix('}')?.split_once(":-"));
    let name = default.map_or(path, |it| it.1).rsplit(['/', '\\']).next().unwrap_or(path);
    let name = name.split(['@', '[']).next().filter(|it| !it.is_empty()).unwrap_or(name);
    match name.rsplit_once('.') {
        Some((stem, "phar" | "exe" | "cmd" | "bat")) => stem,
        Some((stem, "js" | "mjs" | "cjs")) if path.contains("node_modules/") => stem,
        _ => name,
    }
}

fn only_handles_tests(path: &str) -> bool {
    is_among(program(path).split(['-', '_', '.']).next().unwrap_or(path), "gen generate lint format")
}

pub fn is_install_command(words: Arguments<'_>) -> bool {
    let (path, arguments) = words.shift();
    let operands = arguments.split(WRAPPER_VALUED).1;
    let (verb, rest) = operands.shift();
    let is_wrapper = is_among(program(path), "sudo npx python python3") || verb == "playwright";
    is_install(program(path), verb, rest) || (is_wrapper && is_install(program(verb), rest.shift().0, rest.shift().1))
}

fn is_install(program: &str, verb: &str, rest: Arguments<'_>) -> bool {
    let installs = is_among(verb, "install i ci add sync get fetch")
        || (is_among(verb, "pip tool mod") && is_among(rest.shift().0, "install sync download"))
        || (program == "yarn" && verb.is_empty())
        || (program == "composer" && is_among(verb, "update require"));
    installs && is_among(program, INSTALLERS) && !(program == "composer" && verb == "ci")
}
