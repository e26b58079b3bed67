//! Takes the credentials out of settings files that the tests need.

use crate::secrets::looks_secret;

/// Sections and keys of git's configuration that hold credentials, or say where to get them.
const GIT_SECTIONS: [&str; 7] = ["credential", "http", "include", "includeif", "sendemail", "imap", "github"];
const GIT_KEYS: [&str; 4] = ["askpass", "sshcommand", "gitproxy", "proxy"];

pub fn git_config(text: &str) -> String {
    let (mut clean, mut dropping) = (String::new(), false);
    for line in text.replace("\\\r\n", "").replace("\\\n", "").split_inclusive('\n') {
        let mut setting = line.trim_start_matches(['\u{feff}', ' ', '\t']);
        if let Some(header) = setting.strip_prefix('[') {
            let section = header.split([' ', '.', ']', '\t']).next().unwrap_or_default().to_ascii_lowercase();
            dropping = GIT_SECTIONS.contains(&section.as_str());
            setting = header.split_once(']').map_or("", |(_, rest)| rest);
        }
        let key = setting.split('=').next().unwrap_or_default().trim().to_ascii_lowercase();
        let is_comment = line.trim_start().starts_with(['#', ';']);
        if !dropping && !is_comment && !GIT_KEYS.contains(&key.as_str()) && !looks_secret(&key) {
            clean += &without_url_credentials(line);
        }
    }
    clean
}

/// For files of `name = value` lines, TOML among them.
pub fn settings(text: &str) -> String {
    let is_secret = |line: &str| {
        let mut names =
            line.rsplit('=').skip(1).filter_map(|before| before.trim_end().rsplit([' ', '{', ',', '.']).next());
        names.any(|name| looks_secret(name.trim_matches('"')) || name.contains("credential"))
    };
    let (mut clean, mut dropped) = (String::new(), Unclosed::default());
    for line in text.split_inclusive('\n').filter(|line| !line.trim_start().starts_with('#')) {
        if dropped.is_open() || is_secret(line) {
            dropped.read(line);
        } else {
            clean += &without_url_credentials(line);
        }
    }
    clean
}

/// Follows a TOML value over several lines.
#[derive(Default)]
struct Unclosed {
    brackets: usize,
    quote: Option<&'static str>,
}

impl Unclosed {
    fn is_open(&self) -> bool {
        self.brackets > 0 || self.quote.is_some()
    }

    fn read(&mut self, line: &str) {
        let mut rest = line.as_bytes();
        while let Some(&first) = rest.first() {
            let mark = match self.quote {
                Some(quote) => Some(quote).filter(|quote| rest.starts_with(quote.as_bytes())),
                None => ["\"\"\"", "'''", "\"", "'"].into_iter().find(|quote| rest.starts_with(quote.as_bytes())),
            };
            let mut step = mark.map_or(1, str::len);
            match (self.quote, first) {
                (quote, _) if mark.is_some() => self.quote = quote.xor(mark),
                (Some("\"" | "\"\"\""), b'\\') => step = 2,
                (None, b'[' | b'{') => self.brackets += 1,
                (None, b']' | b'}') => self.brackets = self.brackets.saturating_sub(1),
                (None, b'#') => break,
                _ => {}
            }
            rest = rest.get(step..).unwrap_or_default();
        }
        self.quote = self.quote.filter(|quote| quote.len() > 1);
    }
}

/// The user name goes too, since a token often stands there alone. Only ssh needs its user.
pub fn without_url_credentials(line: &str) -> String {
    let mut parts = line.split("://");
    let mut clean = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let authority = part.split(['/', ' ', '"', '\'', '\n']).next().unwrap_or_default();
        let user = authority.rsplit_once('@').map(|(user, _)| user);
        let user = user.filter(|user| !clean.ends_with("ssh") || user.contains(':'));
        clean += "://";
        clean += &part[user.map_or(0, |user| user.len() + 1)..];
    }
    clean
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn git_keeps_its_settings_and_loses_every_kind_of_token() {
        let config = "[core]\n\tbare = false\n\tsshCommand = ssh -i HIDDEN\n[HTTP \"https://git.example/\"]\n\
            \textraheader = AUTHORIZATION: \\\n basic HIDDEN\n[remote \"origin\"]\n\turl = https://x:HIDDEN@git.example/a@b\n\
            \tpushurl = ssh://git@git.example/a\n[url \"https://HIDDEN@git.example/\"]\n\tinsteadOf = gh:\n\
            [includeIf \"gitdir:/a\"]\n\tpath = HIDDEN\n[hub]\n\ttoken = HIDDEN\n# old: HIDDEN\n";
        let clean = "[core]\n\tbare = false\n[remote \"origin\"]\n\turl = https://git.example/a@b\n\
            \tpushurl = ssh://git@git.example/a\n[url \"https://git.example/\"]\n\tinsteadOf = gh:\n[hub]\n";
        assert_eq!(git_config(config), clean);
    }

    #[test]
    fn a_secret_value_of_several_lines_goes_whole() {
        let text =
            "token = '''\nHIDDEN]\n'''\na = 1\ncredential-provider = [ # ]\n \"HIDDEN\\\"]\",\n]\nb = [\n 2,\n]\n";
        assert_eq!(settings(text), "a = 1\nb = [\n 2,\n]\n");
    }

    #[test]
    fn settings_lose_secret_keys_and_url_credentials() {
        let text = "[registries.a]\ntoken = \"HIDDEN\"\nindex = \"sparse+https://u:HIDDEN@a.example/\"\nb = { token = \"HIDDEN\" }\n";
        assert_eq!(settings(text), "[registries.a]\nindex = \"sparse+https://a.example/\"\n");
    }
}
