//! Decides which variables the tests get.

mod carried;
mod held;
mod plain;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::{allow_list, looks_secret, values};
pub use held::RemovedSecrets;

/// Variables that name a credential file or folder, whatever the value looks like.
const CREDENTIAL_POINTERS: &[&str] = &[
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AZURE_CLIENT_CERTIFICATE_PATH",
    "AZURE_CONFIG_DIR",
    "BOTO_CONFIG",
    "CLOUDSDK_AUTH_CREDENTIAL_FILE_OVERRIDE",
    "CLOUDSDK_CONFIG",
    "DOCKER_CERT_PATH",
    "DOCKER_CONFIG",
    "GH_CONFIG_DIR",
    "GNUPGHOME",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "GOOGLE_GHA_CREDS_PATH",
    "KRB5_CLIENT_KTNAME",
    "KRB5_KTNAME",
    "KUBECONFIG",
    "NETRC",
    "NPM_CONFIG_USERCONFIG",
    "PGPASSFILE",
    "PGSERVICEFILE",
    "PGSSLKEY",
    "PIP_CONFIG_FILE",
    "TF_CLI_CONFIG_FILE",
];

/// The action's inputs arrive in such variables. They are not the job's.
const OUR_OWN: &str = "CONTAIN_TESTS_";

const IMAGE_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The environment of the tests. It has no `Debug`, since allowed values may be secret.
#[derive(Clone)]
pub struct Environment {
    pub passed: BTreeMap<OsString, OsString>,
    /// The names that the tests do not get, sorted.
    pub removed: Vec<String>,
    /// The names whose value the job's workflow spells out, and which pass for that reason. They hold no secret.
    pub plain: BTreeSet<String>,
    /// The names among `removed` that `env.deny` removes on purpose.
    pub denied: BTreeSet<String>,
    /// Files and folders named by removed credential variables. They may be relative, and need not exist.
    pub credential_paths: Vec<PathBuf>,
    /// The names among `removed` that would have passed, but for a secret in their value.
    pub carriers: BTreeSet<String>,
    /// The names whose value the workflow makes from `secrets`. They are secret whatever they look like.
    pub from_secrets: BTreeSet<String>,
    /// Why the job's text is not known, so that no setting is plain.
    pub unknown_job: Option<String>,
    /// Whether the job runs in a container, and has services beside it.
    pub has_named_services: bool,
    /// The names that running in an image sets or removes.
    pub by_image: BTreeSet<String>,
    /// The names that pass because the caller asked for them.
    chosen: BTreeSet<String>,
}

impl Environment {
    /// Keeps the built-in harmless variables and those that `allowed` names, then applies `set`.
    pub fn filter(
        outer: &BTreeMap<OsString, OsString>,
        allowed: impl Fn(&str) -> bool,
        set: &[(String, String)],
    ) -> Environment {
        let mut passed: BTreeMap<OsString, OsString> =
            set.iter().map(|(name, value)| (name.into(), value.into())).collect();
        let (mut removed, mut credential_paths) = (Vec::new(), Vec::new());
        let (mut carriers, mut chosen) = (BTreeSet::new(), BTreeSet::from_iter(set.iter().map(|it| it.0.clone())));
        for (name, value) in outer {
            let text = name.to_string_lossy();
            let (is_allowed, is_listed) = (allowed(&text), allow_list::admits(&text));
            chosen.extend(is_allowed.then(|| text.to_string()));
            if is_allowed || (is_listed && !carried::shows_secret(&value.to_string_lossy())) {
                passed.entry(name.clone()).or_insert_with(|| value.clone());
                continue;
            }
            credential_paths.extend(named_credentials(&text, value).iter().map(|path| expand_home(path, outer)));
            if !passed.contains_key(name) && !text.starts_with(OUR_OWN) {
                carriers.extend(is_listed.then(|| text.to_string()));
                removed.push(text.into_owned());
            }
        }
        credential_paths.retain(|path| !is_needed(path, outer, &passed));
        credential_paths.sort();
        credential_paths.dedup();
        removed.sort();
        let (plain, denied, from_secrets, by_image) = Default::default();
        Environment {
            passed,
            removed,
            plain,
            denied,
            credential_paths,
            carriers,
            from_secrets,
            unknown_job: None,
            has_named_services: false,
            by_image,
            chosen,
        }
    }

    /// Why a variable does not pass by itself although the workflow spells it out, if it does not.
    pub fn objection(name: &str, value: &str, services: &[String]) -> Option<&'static str> {
        plain::objection(name, value, services)
    }

    /// Says that an allowed variable passes only as a plain setting.
    pub fn mark_plain(&mut self, name: &str, is_asked_for: bool) {
        self.plain.insert(name.into());
        if !is_asked_for {
            self.chosen.remove(name);
        }
    }

    /// Whether the caller asks for it, or the workflow spells it out.
    pub fn passes_on_purpose(&self, name: &str) -> bool {
        self.chosen.contains(name) || self.plain.contains(name)
    }

    /// Takes a variable away, however it would have passed.
    pub fn remove(&mut self, name: &str) {
        self.plain.remove(name);
        if self.passed.remove(OsStr::new(name)).is_some() {
            self.removed.insert(self.removed.partition_point(|other| **other < *name), name.into());
        }
    }

    /// Those that the tests do not get with this value. One that is made from `secrets` goes by a name that says so.
    pub fn withheld<'a>(
        &self,
        variables: impl IntoIterator<Item = (&'a OsString, &'a OsString)>,
    ) -> impl Iterator<Item = (Cow<'a, str>, Cow<'a, str>)> {
        variables.into_iter().filter(|(name, value)| self.passed.get(*name) != Some(value)).map(|(name, value)| {
            let name = name.to_string_lossy();
            (if self.from_secrets.contains(&*name) { "SECRET".into() } else { name }, value.to_string_lossy())
        })
    }

    /// Removes what passes unasked and holds a secret of a variable that does not pass.
    pub fn drop_removed_values(&mut self, outer: &BTreeMap<OsString, OsString>) {
        let from_secrets = self.from_secrets.clone();
        self.drop_carriers(|name, _| from_secrets.contains(name));
        let mut secrets = Vec::new();
        for (name, value) in
            self.withheld(outer.iter().filter(|(name, _)| !name.to_string_lossy().starts_with(OUR_OWN)))
        {
            values::collect(&name, &value, &mut secrets);
        }
        self.drop_holding(&secrets);
    }

    /// Removes what passes unasked and holds one of these secrets, as it is or encoded.
    pub fn drop_holding(&mut self, secrets: &[String]) {
        if secrets.is_empty() {
            return;
        }
        let facts = self.passed.iter().filter(|(name, _)| allow_list::is_fact(&name.to_string_lossy()));
        let facts: Vec<_> = facts.map(|(_, value)| value.to_string_lossy().into_owned()).collect();
        let known = carried::Known::new(secrets, &facts);
        // No test runs without PATH, so only the entry goes.
        if let Some(path) = self.passed.get_mut(OsStr::new("PATH")).filter(|_| !self.chosen.contains("PATH")) {
            let kept = std::env::split_paths(path).filter(|folder| !known.is_in(&folder.to_string_lossy()));
            *path = std::env::join_paths(kept).unwrap_or_default();
        }
        self.drop_carriers(|_, value| known.is_in(value));
    }

    fn drop_carriers(&mut self, carries: impl Fn(&str, &str) -> bool) {
        let passed = self.passed.iter().map(|(name, value)| (name.to_string_lossy(), value.to_string_lossy()));
        let unasked = passed.filter(|(name, _)| !self.chosen.contains(&**name) && !allow_list::is_fact(name));
        let found: Vec<_> =
            unasked.filter(|(name, value)| carries(name, value)).map(|(name, _)| name.into_owned()).collect();
        found.iter().for_each(|name| self.remove(name));
        self.carriers.extend(found);
    }

    /// The image's variables win, and those that name the runner's folders go, except where the policy chose them.
    /// A plain setting wins over the image's.
    pub fn move_into_image(&mut self, image: &[(String, String)], workspace: &Path) {
        let is_chosen = |name: &str| self.chosen.contains(name);
        let is_on_the_runner = |value: &OsStr| {
            std::env::split_paths(value).any(|path| path.is_absolute() && !path.starts_with(workspace) && path.exists())
        };
        // An image gets a fresh `RUNNER_TEMP` too.
        let goes = |name: &OsString, value: &mut OsString| {
            name != "RUNNER_TEMP" && !is_chosen(&name.to_string_lossy()) && is_on_the_runner(value)
        };
        self.by_image.extend(self.passed.extract_if(.., goes).map(|(name, _)| name.to_string_lossy().into_owned()));
        self.removed.extend(self.by_image.iter().cloned());
        for (name, value) in image {
            if !((is_chosen(name) || self.plain.contains(name)) && self.passed.contains_key(OsStr::new(name))) {
                self.passed.insert(name.into(), value.into());
                self.by_image.insert(name.clone());
            }
        }
        self.passed.entry("PATH".into()).or_insert_with(|| IMAGE_PATH.into());
        self.removed.retain(|name| !self.passed.contains_key(OsStr::new(name)));
        self.removed.sort();
    }

    /// By its name or its value, or because it points to a credential.
    pub fn is_secret(name: &str, value: &str) -> bool {
        looks_secret(name) || carried::shows_secret(value) || !named_credentials(name, OsStr::new(value)).is_empty()
    }

    /// Puts a decoy in a variable's place. A credential file that the real value names stays hidden.
    pub fn plant(&mut self, name: &str, decoy: &str) {
        self.removed.retain(|removed| removed != name);
        self.carriers.remove(name);
        self.chosen.insert(name.into());
        self.passed.insert(name.into(), decoy.into());
    }
}

fn is_credential_pointer(name: &str) -> bool {
    CREDENTIAL_POINTERS.iter().any(|pointer| pointer.eq_ignore_ascii_case(name))
}

fn named_credentials(name: &str, value: &OsStr) -> Vec<PathBuf> {
    let text = value.to_string_lossy();
    // Some tools take the credential itself in place of a path; as a path it could end up in a message.
    let inline = text.contains(['\n', '{']) || text.len() > 1024;
    if name == "KUBECONFIG" && !inline {
        std::env::split_paths(value).collect()
    } else if !inline && (is_credential_pointer(name) || (looks_secret(name) && values::is_path(name, &text))) {
        vec![value.into()]
    } else {
        Vec::new()
    }
}

fn expand_home(path: &Path, outer: &BTreeMap<OsString, OsString>) -> PathBuf {
    match (path.strip_prefix("~"), outer.get(OsStr::new("HOME"))) {
        (Ok(rest), Some(home)) => Path::new(home).join(rest),
        _ => path.to_owned(),
    }
}

/// `NETRC=/dev/null` or `TOKEN_DIR=/tmp` must not take away what every test needs, nor a CA bundle that goes by a
/// second name.
fn is_needed(path: &Path, outer: &BTreeMap<OsString, OsString>, passed: &BTreeMap<OsString, OsString>) -> bool {
    let own_folders = ["HOME", "PWD", "GITHUB_WORKSPACE"].into_iter().filter_map(|name| outer.get(OsStr::new(name)));
    let mut needed = own_folders.map(Path::new).chain(["/tmp", "/var/tmp", "/dev/null", "."].map(Path::new));
    needed.any(|needed| needed.starts_with(path))
        || passed
            .iter()
            .any(|(name, value)| allow_list::is_ca_bundle(&name.to_string_lossy()) && Path::new(value) == path)
}

#[cfg(test)]
mod tests;
