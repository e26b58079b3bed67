//! What one statement of a script has to do with an app in the background.

use std::sync::LazyLock;

use regex::Regex;

use super::super::arguments::{Arguments, is_among};
use super::super::shell;
use super::super::statements::{DAEMON_WORDS, Statement};
use super::wait::{self, Wait};

/// What goes in the background and is not the app under test.
const NOT_APPS: &str = "Xvfb xvfb Xvnc fluxbox dbus-daemon pulseaudio redis-server valkey-server mongod postgres mysqld \
    mariadbd memcached minio elasticsearch rabbitmq-server etcd chromedriver geckodriver dockerd kubectl ssh ngrok \
    cloud-sql-proxy cloud_sql_proxy ollama emulator tail sleep ffmpeg tcpdump logs install pull";
/// These run the app in the background with `-d` or `-D`.
const DAEMONS: &str = "gunicorn rails puma unicorn rackup thin";
/// These listen on 8000 unless told otherwise, and have no settings file that could tell them.
const ON_8000: &str = "runserver uvicorn daphne http.server";

static LAST_REDIRECTION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"\s*(?:\s\d|&)?(?:>>?|<)\s*(?:&[\d-]|([\w./${}-]+|"[\w./${}-]+"))$"#));
static NOHUP: LazyLock<Regex> = LazyLock::new(|| pattern(r"(^|&& |^(?:\w+=\S* +)+)nohup +"));

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

pub enum Kind {
    Start(Start),
    /// It puts itself in the background, or is put there in a branch or a loop.
    Daemon,
    Wait(Wait),
    /// Keeps the app's pid in this variable or file.
    Pid(String),
    Stop,
    /// Prints a fixed text, or changes how the shell reports.
    Remark,
    /// Sets the folder or a variable for what follows.
    Setting,
    Other,
}

pub struct Start {
    /// In the foreground, and writing to its own streams.
    pub command: String,
    /// The files that its output went to.
    pub logs: Vec<String>,
}

/// Each command without the keywords before it.
pub fn commands(text: &str) -> Vec<Vec<String>> {
    let is_keyword = |word: &String| is_among(word, "if then elif else do while until ! {");
    let commands = shell::commands(text).into_iter().map(|words| words.into_iter().skip_while(is_keyword));
    commands.map(Vec::from_iter).filter(|words| !words.is_empty()).collect()
}

pub fn kind(script: &str, statement: &Statement) -> Kind {
    let text = script[statement.range.clone()].trim();
    let commands = commands(text);
    let mentions =
        |names: &str| commands.iter().flatten().any(|it| is_among(it.rsplit('/').next().unwrap_or(it), names));
    let all_are = |names: &str| commands.iter().all(|words| is_among(&words[0], names));
    let is_simple = !text.contains(['>', '|']) && !text.contains("$(");
    match &commands[..] {
        _ if mentions(NOT_APPS) && statement.is_background && !mentions("start serve dev runserver") => Kind::Other,
        _ if statement.is_background => {
            start(text, script[..statement.end].ends_with('&')).map_or(Kind::Daemon, Kind::Start)
        }
        _ if mentions(NOT_APPS) && mentions(DAEMON_WORDS) => Kind::Other,
        _ if mentions(DAEMON_WORDS) && !mentions("docker podman git stop kill delete") => Kind::Daemon,
        _ if mentions(DAEMONS) && mentions("-d -D") => Kind::Daemon,
        [words] if text.contains("$!") && !mentions("kill trap") && !text.contains("GITHUB_") => {
            let name = words.iter().find_map(|word| shell::assignment(word)).map(|(name, _)| name);
            let file = text.rsplit_once('>').map(|(_, file)| file.trim());
            file.or(name).map_or(Kind::Remark, |place| Kind::Pid(place.trim_matches('"').into()))
        }
        _ if all_are("kill pkill killall cat true :") && mentions("kill pkill killall") => Kind::Stop,
        [words]
            if words[0] == "trap" && words.get(1).is_some_and(|it| it.starts_with("kill ") && !it.contains(';')) =>
        {
            Kind::Stop
        }
        _ if is_simple && all_are("echo printf set disown") && !text.contains(" -a") => Kind::Remark,
        _ if commands
            .iter()
            .all(|it| is_among(&it[0], "cd export source . set") || it.iter().all(|it| it.contains('='))) =>
        {
            Kind::Setting
        }
        _ => wait::read(text, &commands).map_or(Kind::Other, Kind::Wait),
    }
}

/// Gives nothing if the `&` lies deep in the statement, as in a branch.
fn start(text: &str, is_whole: bool) -> Option<Start> {
    let inner = || text.strip_prefix('(')?.strip_suffix(')')?.trim().strip_suffix('&').filter(|it| !it.contains('\n'));
    let mut command = if is_whole { text } else { inner()? }.trim();
    let mut logs = Vec::new();
    while let Some(found) = LAST_REDIRECTION.captures(command) {
        let (whole, file) = (found.get(0)?, found.get(1).map(|file| file.as_str().trim_matches('"')));
        if whole.as_str().contains('<') && file != Some("/dev/null") {
            break;
        }
        logs.extend(file.filter(|file| *file != "/dev/null").map(str::to_owned));
        command = &command[..whole.start()];
    }
    logs.extend(command.contains("nohup").then(|| "nohup.out".into()));
    let teed = shell::commands(command).into_iter().filter(|words| words[0] == "tee");
    logs.extend(teed.filter_map(|mut words| words.pop()));
    Some(Start { command: NOHUP.replace(command, "$1").into_owned(), logs })
}

impl Start {
    /// Where the command says that it listens, or where its program does if told nothing.
    pub fn port(&self) -> Option<u16> {
        let words = shell::commands(&self.command).pop()?;
        let words = Arguments(&words);
        let port = |text: &str| text.rsplit(':').next()?.parse().ok().filter(|port| *port != 0);
        let given = words.values("--port --bind -b -S runserver http.server").into_iter().find_map(port);
        // Any other argument may move it.
        let is_told_nothing = || {
            let is_bare = |word: &str| !word.starts_with('-') || is_among(word, "-m --host --reload --noreload");
            words.words().all(|word| is_bare(word) && !word.contains(['$', '=']) && port(word).is_none())
        };
        given.or((words.has(ON_8000) && is_told_nothing()).then_some(8000))
    }
}
