//! What a job starts out of the caller's sight: its services, `docker run`, Compose's services and `sudo`'s commands.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use policy::secret_names::{is_one_of, words};
use sys::Beneath;

use super::super::arguments::{Arguments, is_among};
use super::super::generated::resolve;
use super::super::text::fill;
use super::super::yaml::{self, Node};
use super::super::{MAX_BYTES, encoding, shell};
use super::expression::{self, SECRET};
use super::grants::secrets;
use super::scope::Scope;
use crate::trace::{IfPresent, OrTrace};

type Variables = BTreeMap<String, String>;

/// Stands for the names in an env file whose whole text is a secret.
pub const WHOLE_FILE: &str = "an env file";
const COMPOSE_FILES: &str = "compose.yaml compose.yml compose.override.yaml compose.override.yml docker-compose.yaml \
    docker-compose.yml docker-compose.override.yaml docker-compose.override.yml";
/// The options of `docker run` that take no value.
const SWITCHES: &str = "--detach --rm --init --privileged --interactive --tty --publish-all --read-only --quiet \
    --no-healthcheck --oom-kill-disable --replace";
const LOGIN_WORDS: &[&str] =
    &["PASSWORD", "PASSWD", "PASS", "PWD", "AUTH", "USER", "USERNAME", "DB", "DATABASE", "NAME"];
const OWN_KEYS: &str = "MINIO_ACCESS_KEY MINIO_SECRET_KEY MEILI_MASTER_KEY TYPESENSE_API_KEY VAULT_DEV_ROOT_TOKEN_ID";
/// The first word of a variable, and the images that take it as their own although their name lacks it.
const FAMILIES: [(&str, &str); 7] = [
    ("postgres", "postgis timescale pgvector citus paradedb"),
    ("pgpassword", "postgres postgis timescale pgvector"),
    ("mysql", "mariadb percona"),
    ("redis", "valkey keydb"),
    ("mongodb", "mongo"),
    ("sa", "mssql sql-edge"),
    ("kc", "keycloak"),
];

#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Container {
    /// Such as "the service `api`".
    pub label: String,
    /// The name under which a job in a container reaches it.
    pub host_name: Option<String>,
    pub ports: Vec<Published>,
    /// It listens in the runner's own network, or on ports that the text does not give.
    pub has_unknown_ports: bool,
    /// Its variables that come from `secrets`, other than its own login.
    pub secrets: BTreeSet<String>,
}

/// What a command that starts a container finds.
pub struct Surroundings<'a> {
    pub variables: &'a Variables,
    /// The secrets that the job has written to env files. Which file holds which is not followed.
    pub in_files: &'a Variables,
    /// Where `cd` has led, from the step's folder.
    pub moved: &'a Path,
}

/// Each end is a first and a last port.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Published {
    /// Absent if Docker chooses it.
    outer: Option<(u16, u16)>,
    inner: (u16, u16),
}

impl Published {
    /// `[[ADDRESS:]OUTER:]INNER[/PROTOCOL]`
    fn parse(text: &str) -> Option<Self> {
        let range = |text: &str| {
            let (first, last) = text.trim().split_once('-').unwrap_or((text.trim(), text.trim()));
            Some((first.parse().ok().filter(|port| *port != 0)?, last.parse().ok()?))
        };
        let mut parts = text.split('/').next()?.rsplit(':');
        Some(Self { inner: range(parts.next()?)?, outer: parts.next().and_then(range) })
    }

    /// `inner` is where Docker's proxy for the runner's port leads, if that is known.
    pub fn is_at(&self, port: u16, inner: Option<u16>) -> bool {
        let holds = |(first, last), port| (first..=last).contains(&port);
        self.outer.map_or(inner.is_some_and(|inner| holds(self.inner, inner)), |outer| holds(outer, port))
    }
}

impl Container {
    fn publish(&mut self, text: &str) {
        let port = Published::parse(text);
        self.has_unknown_ports |= port.is_none();
        self.ports.extend(port);
    }

    fn give(&mut self, image: &str, name: &str, value: &str) {
        if value.contains(SECRET) && !is_own_login(&image.to_lowercase(), name) {
            self.secrets.insert(name.into());
        }
    }

    /// `NAME=VALUE`, or a name alone, which takes its value from `variables`.
    fn give_entry(&mut self, image: &str, entry: &str, variables: &Variables) {
        let (name, value) = entry.split_once('=').unwrap_or((entry, variables.get(entry).map_or("", String::as_str)));
        self.give(image, name, value);
    }

    fn take_options(&mut self, image: &str, options: Arguments<'_>, variables: &Variables) {
        let values = |short: &'static str, long: &str| {
            let joined = options.words().filter_map(move |word| word.strip_prefix(short));
            let joined = joined.filter(|rest| !rest.is_empty() && !rest.starts_with('='));
            options.values(&format!("{short} -d{} {long}", &short[1..])).into_iter().chain(joined)
        };
        values("-e", "--env").for_each(|entry| self.give_entry(image, entry, variables));
        values("-p", "--publish").for_each(|port| self.publish(port));
        self.has_unknown_ports |= options.has("-P --publish-all") || options.values("--network --net") == ["host"];
    }
}

/// `image` is in lower case, and may follow the container's name.
pub fn is_own_login(image: &str, name: &str) -> bool {
    let words = words(name);
    let (Some(first), Some(last)) = (words.first(), words.last()) else { return false };
    let (first, image) = (first.to_lowercase(), image.split([':', '@']).next().unwrap_or(image));
    let is_in_family = |(word, images): &(&str, &str)| *word == first && images.split(' ').any(|it| image.contains(it));
    let is_its_own = (first.len() > 2 && image.contains(&first))
        || FAMILIES.iter().any(is_in_family)
        || is_among(&first, "password root admin");
    is_its_own && (is_one_of(last, LOGIN_WORDS) || first == "pgpassword" || is_among(name, OWN_KEYS))
}

pub fn services(scope: &Scope<'_>) -> Vec<Container> {
    let text = |node: &Node| expression::string(&scope.value(node));
    let service = |(id, service): (&str, &Node)| {
        let image = format!("{id} {}", service.get("image").map(text).unwrap_or_default());
        let host_name = scope.job.get("container").map(|_| id.to_lowercase());
        let mut container = Container { label: format!("the service {id}"), host_name, ..Container::default() };
        service.get("ports").map_or(&[][..], Node::items).iter().for_each(|port| container.publish(&text(port)));
        scope.block(service.get("env")).iter().for_each(|(name, value)| container.give(&image, name, value));
        let options = service.get("options").and_then(|options| shlex::split(&text(options))).unwrap_or_default();
        container.take_options(&image, Arguments(&options), &Variables::new());
        container
    };
    scope.job.get("services").into_iter().flat_map(Node::fields).map(service).collect()
}

pub fn started_by(scope: &Scope<'_>, step: &Node, command: Arguments<'_>, around: Surroundings<'_>) -> Vec<Container> {
    let Some(at) = command.words().position(|word| is_among(word, "docker podman docker-compose")) else {
        return Vec::new();
    };
    let mut variables = around.variables.clone();
    variables.extend(command.words().take(at).filter_map(shell::assignment).map(|(k, v)| (k.into(), v.into())));
    let rest = Arguments(&command.0[at..]);
    if rest.has("compose docker-compose") {
        return if rest.has("up start") {
            composed(scope, step, rest, Surroundings { variables: &variables, ..around })
        } else {
            Vec::new()
        };
    }
    let Some(verb) = rest.words().take(3).position(|word| is_among(word, "run create")) else { return Vec::new() };
    let rest = Arguments(&rest.0[verb + 1..]);
    let takes_value = |word: &str| match word.strip_prefix("--") {
        Some(_) => !word.contains('=') && !is_among(word, SWITCHES),
        None => {
            word.strip_prefix('-').is_some_and(|letters| letters.trim_start_matches(['d', 'i', 't', 'P']).len() == 1)
        }
    };
    let is_image = |(previous, word): (&str, &str)| !word.starts_with('-') && !takes_value(previous);
    let (options, image) = rest.0.split_at(rest.with_previous().position(is_image).unwrap_or(rest.0.len()));
    let image = Arguments(image).shift().0;
    let mut container = Container { label: "a container of `docker run`".into(), ..Container::default() };
    container.take_options(image, Arguments(options), &variables);
    if !Arguments(options).values("--env-file").is_empty() {
        around.in_files.iter().for_each(|(name, value)| container.give(image, name, value));
    }
    // One that has ended listens nowhere.
    container.has_unknown_ports &= !Arguments(options).has("--rm") || Arguments(options).has("-d -dit -itd --detach");
    vec![container]
}

/// Compose hands a container only the variables and the env files that its file names. It fills those from `.env` too.
fn composed(scope: &Scope<'_>, step: &Node, command: Arguments<'_>, around: Surroundings<'_>) -> Vec<Container> {
    let variables = &Variables::from_iter(around.in_files.clone().into_iter().chain(around.variables.clone()));
    let workspace = scope.runner.text("GITHUB_WORKSPACE").map(Path::new);
    let Some(files) = workspace.and_then(|it| Beneath::open(it).if_present("open the workspace")) else {
        return Vec::new();
    };
    let folder = step.get("working-directory").or(scope.job.at(&["defaults", "run", "working-directory"]));
    let folder = folder.map(|folder| PathBuf::from(expression::string(&scope.value(folder)))).unwrap_or_default();
    // The `cd` may have been a subshell's, which has ended.
    let folders = [resolve(&folder, &around.moved.to_string_lossy()), Some(folder)];
    let given = Some(command.values("-f --file")).filter(|names| !names.is_empty());
    let read = |name: &str| {
        let read_in =
            |folder: &PathBuf| files.read(&resolve(folder, name)?, MAX_BYTES).if_present("read a Compose file");
        let content = folders.iter().flatten().find_map(read_in)?;
        let root = encoding::decode(&content).and_then(|(text, _)| yaml::parse(&text));
        root.or_trace("parse a Compose file").filter(|root| scope.spend(root.weight))
    };
    let interpolated = |text: &str| {
        let braced = fill(text, "${", "}", |inner| {
            let (name, default) = inner.split_once([':', '-', '?', '+']).unwrap_or((inner, ""));
            variables.get(name).map_or(default.trim_start_matches('-').to_owned(), String::clone)
        });
        shell::expand(&braced, |name| variables.get(name).cloned())
    };
    let mut containers = BTreeMap::<String, Container>::new();
    for root in given.unwrap_or_else(|| COMPOSE_FILES.split(' ').collect()).into_iter().filter_map(read) {
        for (id, service) in root.get("services").into_iter().flat_map(Node::fields) {
            let container = containers.entry(id.into()).or_default();
            container.label = format!("the Compose service {id}");
            container.has_unknown_ports |= service.text_at(&["network_mode"]) == Some("host");
            for port in service.get("ports").map_or(&[][..], Node::items) {
                let ends = ["published", "target"].map(|end| port.text_at(&[end]).unwrap_or_default()).join(":");
                container.publish(&interpolated(port.text().unwrap_or(&ends)));
            }
            let image = format!("{id} {}", service.text_at(&["image"]).unwrap_or_default());
            if service.get("env_file").is_some() {
                around.in_files.iter().for_each(|(name, value)| container.give(&image, name, value));
            }
            let Some(environment) = service.get("environment") else { continue };
            let listed = environment.items().iter().filter_map(Node::text).map(str::to_owned);
            let mapped =
                environment.fields().map(|(name, it)| it.text().map_or(name.into(), |it| format!("{name}={it}")));
            listed.chain(mapped).for_each(|entry| container.give_entry(&image, &interpolated(&entry), variables));
        }
    }
    containers.into_values().collect()
}

/// The command that a step of Compose's usual action stands for. Its inputs are among the variables.
pub fn command_of_action(step: &Node, variables: &Variables) -> Option<Vec<String>> {
    step.text_at(&["uses"]).filter(|action| action.contains("/compose-action@"))?;
    let files = variables.get("INPUT_COMPOSE-FILE").into_iter().flat_map(|names| names.lines());
    let words = ["docker", "compose"].into_iter().chain(files.flat_map(|name| ["-f", name.trim()])).chain(["up"]);
    Some(words.map(str::to_owned).collect())
}

/// The secrets that a script writes to an env file: on a line that names it, or in a here-document or a group of `echo`s.
pub fn written_to_env_files(script: &str, variables: &Variables) -> Variables {
    let has_file = script.contains(".env");
    let name = |line: &str| {
        let line = shell::expand(line, |name| variables.get(name).cloned());
        let (before, _) = line.split_once(SECRET)?;
        let words =
            before.split_once('=').map(|(start, _)| start.split([' ', '\t', '"', '\'']).filter(|it| !it.is_empty()));
        match (&Vec::from_iter(words.into_iter().flatten())[..], line.contains(".env")) {
            ([name] | ["echo", name], _) | ([.., name], true) => Some((*name).to_owned()),
            (_, names_it) => names_it.then(|| WHOLE_FILE.into()),
        }
    };
    let lines = script.lines().filter(|line| has_file && !line.contains("GITHUB_ENV"));
    lines.filter_map(name).map(|name| (name, SECRET.into())).collect()
}

/// sudo clears the environment, except for what its arguments keep.
pub fn through_sudo(command: Arguments<'_>, variables: &Variables) -> Option<Container> {
    let at = command.words().position(|word| word == "sudo").filter(|_| !command.has("docker podman"))?;
    let arguments = Arguments(&command.0[at + 1..]);
    let options = arguments.split("-u -g").0;
    let is_kept = |name: &String| {
        options.has("-E --preserve-env") || options.values("--preserve-env").join(",").split(',').any(|it| it == name)
    };
    let set = arguments.words().filter_map(shell::assignment).filter(|(_, value)| value.contains(SECRET));
    let secrets = secrets(variables).filter(is_kept).chain(set.map(|(name, _)| name.to_owned())).collect();
    Some(Container { label: "a command of `sudo`".into(), has_unknown_ports: true, secrets, ..Container::default() })
}
