//! One source of values, as text. A file and the options both become a layer, so both are checked alike.

use std::path::Path;

use super::database::{Database, DatabaseMode, DatabaseReset};
use super::error::{Invalid, PolicyError, choose};
use super::paths::{self, Reach};
use super::{Form, Globs, Item, Key, Origin, Policy, Setting, file};

const MAX_LIST_ITEMS: usize = 1000;

#[derive(Default)]
pub struct Layer {
    keys: Vec<(Key, Vec<Setting<String>>)>,
    /// With an empty list too, which in a ceiling means that nothing is allowed.
    mentioned: Vec<Key>,
    /// Options that apply to every database.
    pub database_mode: Option<String>,
    pub database_reset: Option<String>,
    /// An option with no key, since a policy never records.
    pub record: Vec<String>,
}

impl Layer {
    /// Reads a policy file's content. `path` is for origins and errors.
    pub fn parse(path: &Path, content: &[u8]) -> Result<Self, PolicyError> {
        file::parse(path, content)
    }

    /// Adds the values that were given for the option of `key`.
    pub fn option(&mut self, key: Key, values: impl IntoIterator<Item = String>) {
        self.add(key, values.into_iter().map(|value| Setting { value, origin: Origin::Option }).collect());
    }

    pub(super) fn add(&mut self, key: Key, texts: Vec<Setting<String>>) {
        self.mentioned.push(key);
        if !texts.is_empty() {
            self.keys.push((key, texts));
        }
    }

    /// The defaults with this layer alone on top.
    pub fn into_policy(self, workspace: &Path) -> Result<Policy, PolicyError> {
        let mut policy = Policy::default();
        self.apply(&mut policy, workspace).map(|()| policy)
    }

    /// Makes its relative paths and patterns start at a subfolder of the workspace.
    pub fn starting_at(mut self, folder: &Path) -> Self {
        let folder = folder.to_string_lossy();
        for (key, texts) in self.keys.iter_mut().filter(|_| !folder.is_empty()) {
            let start = match key.form() {
                Form::One(Item::Path) | Form::List(Item::Path) => folder.to_string(),
                Form::One(Item::Pattern) | Form::List(Item::Pattern) => globset::escape(&folder),
                _ => continue,
            };
            for text in texts {
                // The others are absolute, or mistakes that must stay recognisable.
                if text.trim().starts_with(|first| !"/~$!\u{201c}\u{201e}\u{2018}".contains(first)) {
                    text.value = format!("{start}/{}", text.trim());
                }
            }
        }
        self
    }

    pub(super) fn mentions(&self, key: Key) -> bool {
        self.mentioned.contains(&key)
    }

    /// Adds to the lists of `policy` and replaces its single values. `workspace` is absolute and free of links.
    pub fn apply(&self, policy: &mut Policy, workspace: &Path) -> Result<(), PolicyError> {
        for (key, texts) in &self.keys {
            (key.declaration().read)(policy, &Given { key: *key, texts, workspace })?;
        }
        let http = &mut policy.network.http;
        for rule in &self.record {
            http.record.push(rule.trim().parse().map_err(|invalid: Invalid| invalid.at("--record"))?);
        }
        if !http.record.is_empty() && http.recordings.is_none() {
            return Err(Invalid::new("there is no folder to write to", "add --recordings DIR").at("--record"));
        }
        let databases = &mut policy.databases;
        set_for_each(databases, "--database-mode", &self.database_mode, DatabaseMode::parse, |it| &mut it.mode)?;
        set_for_each(databases, "--database-reset", &self.database_reset, DatabaseReset::parse, |it| &mut it.reset)
    }
}

fn set_for_each<T: Copy>(
    databases: &mut [Setting<Database>],
    option: &str,
    text: &Option<String>,
    parse: fn(&str) -> Result<T, Invalid>,
    field: fn(&mut Database) -> &mut T,
) -> Result<(), PolicyError> {
    let Some(text) = text else { return Ok(()) };
    let value = parse(text.trim()).map_err(|invalid| invalid.at(option))?;
    if databases.is_empty() {
        return Err(Invalid::new("there is no database for it to apply to", "add --database VARIABLE").at(option));
    }
    for database in databases {
        (*field(&mut database.value), database.origin) = (value, Origin::Option);
    }
    Ok(())
}

/// What one layer says about one key: at least one text.
pub(super) struct Given<'a> {
    key: Key,
    texts: &'a [Setting<String>],
    workspace: &'a Path,
}

type Parsed<T> = Result<Vec<Setting<T>>, PolicyError>;

impl Given<'_> {
    fn refuse(&self, origin: &Origin, invalid: Invalid) -> PolicyError {
        invalid.for_key(self.key, origin)
    }

    pub fn untrimmed<T>(&self, parse: impl Fn(&str) -> Result<T, Invalid>) -> Parsed<T> {
        if let Some(extra) = self.texts.get(MAX_LIST_ITEMS) {
            let invalid = Invalid::new(format!("the list has over {MAX_LIST_ITEMS} items"), "use fewer, wider ones");
            return Err(self.refuse(&extra.origin, invalid));
        }
        let parsed = self.texts.iter().map(|text| match parse(text) {
            Ok(value) => Ok(Setting { value, origin: text.origin.clone() }),
            Err(invalid) => Err(self.refuse(&text.origin, invalid)),
        });
        parsed.collect()
    }

    pub fn list<T>(&self, parse: impl Fn(&str) -> Result<T, Invalid>) -> Parsed<T> {
        self.untrimmed(|text| match text.trim() {
            "" => Err(Invalid::new("the value is empty", "give one, or leave it out")),
            text => parse(visible(text)?),
        })
    }

    pub fn single<T>(&self, parse: impl Fn(&str) -> Result<T, Invalid>) -> Result<Setting<T>, PolicyError> {
        self.list(parse)?.pop().ok_or_else(|| Invalid::new("there is no value", "give one").at(self.key.path()))
    }

    pub fn choice<T: Copy + std::fmt::Display>(&self, choices: &[T]) -> Result<Setting<T>, PolicyError> {
        self.single(|text| choose(text, choices))
    }

    pub fn add_paths_to(&self, globs: &mut Globs, reach: Reach) -> Result<(), PolicyError> {
        self.add_to(globs, |text| paths::pattern(text, self.workspace, reach))
    }

    pub fn add_to(
        &self,
        globs: &mut Globs,
        parse: impl Fn(&str) -> Result<String, Invalid>,
    ) -> Result<(), PolicyError> {
        let patterns = self.list(|text| parse(text).and_then(Globs::checked))?;
        globs.extend(patterns).map_err(|invalid| self.refuse(&self.texts[0].origin, invalid))
    }
}

/// Refuses what pasting leaves behind, which would make a pattern match nothing without anyone noticing.
fn visible(text: &str) -> Result<&str, Invalid> {
    if text.contains(|c: char| c.is_control() || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}')) {
        Err(Invalid::value(text, "holds a line break or an invisible character", "type it again, one value an item"))
    } else if text.starts_with(['\u{201c}', '\u{201e}', '\u{2018}']) {
        Err(Invalid::value(text, "has typographic quotes", "use straight ones"))
    } else {
        Ok(text)
    }
}

pub(super) fn variable_pattern(text: &str) -> Result<String, Invalid> {
    if text.contains('=') {
        Err(Invalid::value(text, "holds a value", "give the name alone here; env.set and --env set values"))
    } else if text.starts_with('$') {
        Err(Invalid::value(text, "starts with `$`", "give the variable's name alone"))
    } else if text.contains(char::is_whitespace) || (text.contains([',', ';']) && !text.contains('{')) {
        Err(Invalid::new("the item holds several names", "give each as an item of its own"))
    } else {
        Ok(text.to_owned())
    }
}

/// No error repeats any of `text`: a mistyped entry may be all secret.
pub(super) fn assignment(text: &str) -> Result<(String, String), Invalid> {
    let Some((name, value)) = text.split_once('=') else {
        let fix = "write NAME=VALUE, or pass the runner's own value with --allow-env or env.allow";
        return Err(Invalid::new("an entry has no `=`", fix));
    };
    let name = name.trim_start();
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte)) {
        let fix = "use letters, digits, `_`, `.` and `-`, with no space before `=`";
        return Err(Invalid::new("a variable's name is not valid", fix));
    }
    if value.contains('\0') {
        return Err(Invalid::new("a variable's value holds a NUL character", "remove it"));
    }
    Ok((name.to_owned(), value.to_owned()))
}
