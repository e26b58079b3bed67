//! Reads a statement that only waits: for a time, or until a server on the runner answers.

use std::sync::LazyLock;

use regex::Regex;
use url::Url;

use super::super::arguments::{Arguments, is_among};
use super::line::commands;

const LOCAL_HOSTS: &str = "localhost 127.0.0.1 0.0.0.0 [::1]";
/// With `start`, `localhost` in `wait-for` means the app, so a wait for one of these services must stay.
const SERVICE_PORTS: [u16; 8] = [1433, 3306, 4444, 5432, 5672, 6379, 9200, 27017];
/// What a loop does besides asking.
const FILLERS: &str = "for done fi } echo printf break continue exit true false : [ [[ test seq cat tail kill $";
const MORE_THAN_A_GET: &str = "-X --request -d --data --data-raw --data-binary --json -F --form -T -H --header -u --user \
    -O --remote-name --post-data -c --cookie-jar";

static ROUNDS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:seq (?:[01] )?|\{[01]\.\.|-(?:lt|le|ge|gt) )(\d{1,5})\b").expect("a valid pattern")
});

#[derive(Default)]
pub struct Wait {
    /// As `wait-for` takes them.
    pub targets: Vec<String>,
    /// The longest that it waits, as far as it says.
    pub seconds: f64,
    /// One request with no retry, which may be a check in its own right.
    pub asks_once: bool,
}

pub fn read(text: &str, commands: &[Vec<String>]) -> Option<Wait> {
    let is_loop = text.contains("done");
    let mut wait = Wait::default();
    for words in commands {
        let is_filler =
            is_among(&words[0], FILLERS) || words.iter().all(|word| word.contains('=') || word.ends_with("++"));
        // `$((tries + 1))` reads as a command of its own.
        let is_sum = words.len() <= 3 && text.contains("((") && words.concat().contains('+');
        let is_kill = words[0] == "kill" && !Arguments(words).has("-0") && !text.contains("exit");
        if is_kill || !(is_filler || is_sum || (is_loop && words[0] == "grep")) {
            wait.take(Arguments(words))?;
        }
    }
    wait.asks_once = !is_loop && !text.contains("--retry") && (text.contains("curl") || text.contains("wget"));
    // Anything else checks the answer, or keeps it.
    let only_waits = (is_loop || !text.contains("$(")) && !text.contains("GITHUB_");
    let rounds = ROUNDS.captures(text).and_then(|found| found[1].parse().ok());
    wait.seconds *= rounds.filter(|_| is_loop && !text.starts_with("timeout")).unwrap_or(1.0);
    (only_waits && (!wait.targets.is_empty() || (wait.seconds > 0.0 && !is_loop))).then_some(wait)
}

impl Wait {
    /// Whether it asks once for something else, when the app is known to be up.
    pub fn is_a_check_after(&self, earlier: &[&Self]) -> bool {
        let known: Vec<_> = earlier.iter().flat_map(|wait| &wait.targets).collect();
        self.asks_once && !known.is_empty() && !self.targets.iter().all(|target| known.contains(&target))
    }

    fn take(&mut self, command: Arguments<'_>) -> Option<()> {
        let (path, rest) = command.shift();
        let number = |options: &str| rest.values(options).pop().and_then(seconds);
        match path.rsplit('/').next()?.split('@').next()?.trim_end_matches(".sh") {
            "sleep" => self.seconds += seconds(rest.shift().0)?,
            "npx" | "pnpx" | "bunx" | "yarn" | "pnpm" | "npm" | "exec" | "dlx" => self.take(rest.split("").1)?,
            "timeout" => {
                let (limit, inner) = rest.split("").1.shift();
                let before = self.seconds;
                self.take(inner)?;
                self.seconds = before + seconds(limit)?;
            }
            "bash" | "sh" if rest.has("-c") => {
                let script = rest.split("").1.shift().0;
                let inner = read(script, &commands(script)).filter(|_| !script.contains("sh -c"))?;
                self.targets.extend(inner.targets);
                self.seconds += inner.seconds;
            }
            "wait-on" | "wait-port" if !rest.has("-r --reverse -c --config") => {
                let limit = rest.values("-t --timeout").pop();
                let plain = limit.and_then(|it| it.parse::<f64>().ok()).map(|milliseconds| milliseconds / 1000.0);
                self.seconds += plain.or(limit.and_then(seconds)).unwrap_or_default();
                self.add(
                    rest.operands("-t --timeout -i --interval -d --delay -w --window --httpTimeout --tcpTimeout"),
                )?;
            }
            "wait-for-it" | "wait-for" if !rest.has("--") => {
                self.seconds += number("-t --timeout").unwrap_or_default();
                self.add(rest.operands("-t --timeout"))?;
            }
            "dockerize" if rest.operands("-wait -timeout").is_empty() => {
                self.seconds += number("-timeout").unwrap_or_default();
                self.add(rest.values("-wait"))?;
            }
            "nc" if rest.words().any(|word| word.starts_with('-') && word.contains('z')) => {
                self.add(vec![&rest.operands("-w").join(":")])?
            }
            "curl" | "wget" if !rest.has(MORE_THAN_A_GET) => {
                rest.values("-o --output").iter().all(|file| *file == "/dev/null").then_some(())?;
                self.seconds += number("--retry").unwrap_or_default() * number("--retry-delay").unwrap_or(1.0);
                let is_address =
                    |word: &&str| word.contains("://") || word.starts_with("localhost") || word.starts_with("127.");
                let urls = rest
                    .words()
                    .filter(is_address)
                    .map(|it| if it.contains("://") { it.into() } else { format!("http://{it}") });
                self.add(Vec::from_iter(urls).iter().map(String::as_str).collect())?;
            }
            _ => return None,
        }
        Some(())
    }

    fn add(&mut self, resources: Vec<&str>) -> Option<()> {
        let targets: Vec<_> = resources.into_iter().map(target).collect::<Option<_>>()?;
        (!targets.is_empty()).then(|| self.targets.extend(targets))
    }
}

fn seconds(text: &str) -> Option<f64> {
    let (number, unit) = text.strip_suffix('m').map_or((text.trim_end_matches('s'), 1.0), |number| (number, 60.0));
    number.parse::<f64>().ok().filter(|number| number.is_finite()).map(|number| number * unit)
}

/// Takes a URL, `HOST:PORT`, a port, and wait-on's `http-get://` and `tcp:` forms.
fn target(resource: &str) -> Option<String> {
    let text = match resource.replacen("-get://", "://", 1) {
        url if url.starts_with("http://") || url.starts_with("https://") => url,
        other => match other.trim_start_matches("tcp:").trim_start_matches(['/', ':']) {
            port if port.parse::<u16>().is_ok() => format!("tcp://localhost:{port}"),
            address => format!("tcp://{address}"),
        },
    };
    let url = Url::parse(&text).ok().filter(|url| url.username().is_empty() && !text.contains(['$', ' ']))?;
    let is_the_apps = is_among(url.host_str()?, LOCAL_HOSTS) && !SERVICE_PORTS.contains(&url.port_or_known_default()?);
    is_the_apps.then(|| text.trim_start_matches("tcp://").to_owned())
}
