//! Chooses the variables that the tests get.

mod second_way;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::time::Duration;

use database::Url;
use policy::{Policy, Target};

use super::Outer;
use crate::engine::Client;
use crate::gateway::{JobSecrets, Listeners};
use crate::github::workflow::job::{Grants, Settings};
use crate::sandbox::Repository;
use crate::secrets::{Environment, RemovedSecrets};
use crate::trace::OrTrace;

/// The gateway waits meanwhile.
const PATIENCE_WITH_DOCKER: Duration = Duration::from_secs(3);

pub fn choose(outer: &Outer, policy: &Policy, set: &[(String, String)]) -> Environment {
    let job = read_job(outer);
    let none = Settings::default();
    let settings = job.as_ref().unwrap_or(&none);
    let is_replaced = |name: &str| is_set(policy, name) || policy.has_decoy(name) || policy.is_database(name);
    let mut plain = settings.spelled_out.clone();
    plain.retain(|name| !is_replaced(name) && objection(outer, policy, settings, name).is_none());

    let passes = |name: &str| (is_allowed(policy, name) || plain.contains(name)) && !policy.env.removes(name);
    let mut environment = Environment::filter(&outer.0, passes, set);
    plain.iter().for_each(|name| environment.mark_plain(name, is_allowed(policy, name)));
    deny(&mut environment, policy);
    environment.from_secrets.clone_from(&settings.from_secrets);
    environment.from_secrets.extend(policy.network.http.injections.iter().map(|it| it.variable.clone()));
    environment.drop_removed_values(&outer.0);
    environment.removed.retain(|name| !policy.is_database(name));
    environment.has_named_services = settings.is_in_container && !settings.services.is_empty();
    environment.unknown_job = job.err();
    environment
}

/// Call this once the redactor knows all secrets, since a name may hold one.
pub fn trace_fates(outer: &Outer, policy: &Policy, environment: &Environment) {
    if !tracing::enabled!(tracing::Level::DEBUG) {
        return;
    }
    let settings = read_job(outer).or_trace("pass the workflow's plain settings").unwrap_or_default();
    let names: BTreeSet<_> = outer.0.keys().chain(environment.passed.keys()).collect();
    for name in names.into_iter().map(|name| name.to_string_lossy()) {
        tracing::debug!("{}", tell(&name, fate(&name, outer, policy, &settings, environment)));
    }
}

/// What may listen on the runner with the secrets that these tests do not get.
pub fn listeners(outer: &Outer, environment: &Environment) -> Listeners {
    let (outer, environment) = (Outer(outer.0.clone()), environment.clone());
    let has_named_services = environment.has_named_services;
    let read = move || {
        let grants = in_checkout(&outer, Grants::read).or_trace("tell which secrets the job's steps get");
        let (is_job_unknown, grants) = (grants.is_none(), grants.unwrap_or_default());
        let removed = RemovedSecrets::new(&outer.0, &environment, |text| grants.is_written(text));
        let docker = Client::new(outer.text("DOCKER_HOST"), Some(PATIENCE_WITH_DOCKER));
        JobSecrets { removed, grants, is_job_unknown, docker }
    };
    Listeners::new(Box::new(read), has_named_services)
}

fn read_job(outer: &Outer) -> Result<Settings, String> {
    in_checkout(outer, Settings::read)
}

fn in_checkout<T>(outer: &Outer, read: fn(&BTreeMap<OsString, OsString>, &[&Path]) -> T) -> T {
    let nearest = std::env::current_dir().or_trace("find the current folder").and_then(|cwd| Repository::around(&cwd));
    let job_folder = outer.text("GITHUB_WORKSPACE").map(Path::new);
    let folders: Vec<_> = job_folder.into_iter().chain(nearest.iter().map(|it| &*it.root)).collect();
    read(&outer.0, &folders)
}

/// Why a variable that the workflow spells out does not pass by itself.
fn objection(outer: &Outer, policy: &Policy, settings: &Settings, name: &str) -> Option<&'static str> {
    let value = outer.text(name).unwrap_or_default();
    let mut guarded = policy.databases.iter().filter_map(|database| Url::parse(outer.text(&database.variable)?).ok());
    let is_second_way = guarded.any(|url| second_way::leads_to(&url, name, value));
    Environment::objection(name, value, &settings.services)
        .or(is_second_way.then_some("it is a second way into a database that --database guards"))
}

fn deny(environment: &mut Environment, policy: &Policy) {
    let passed = environment.passed.keys().map(|name| name.to_string_lossy().into_owned());
    let names: BTreeSet<_> =
        passed.chain(environment.removed.clone()).filter(|name| policy.env.removes(name)).collect();
    for name in names {
        environment.remove(&name);
        environment.carriers.remove(&name);
        environment.denied.extend(policy.env.deny.matches(&name).then_some(name));
    }
}

/// The caller's variables that may hold a secret: all but the plain settings. One that is made from `secrets` goes by a
/// name that says so.
pub fn private(outer: &Outer, environment: &Environment) -> BTreeMap<OsString, OsString> {
    let mut variables = outer.0.clone();
    variables.retain(|name, _| !environment.plain.contains(&*name.to_string_lossy()));
    let from_secrets = environment.from_secrets.iter().filter_map(|name| Some((name, outer.text(name)?)));
    variables.extend(from_secrets.map(|(name, value)| (format!("{name}_SECRET").into(), value.into())));
    variables
}

pub fn move_into_image(environment: &mut Environment, image: &[(String, String)], policy: &Policy, workspace: &Path) {
    environment.move_into_image(image, workspace);
    deny(environment, policy);
}

pub fn warnings(environment: &Environment) -> Vec<String> {
    let unknown_job = environment.unknown_job.iter().map(|cause| {
        format!("The workflow's plain settings were not passed, since {cause}. --allow-env NAME passes one.")
    });
    let carriers = environment.carriers.iter().map(|name| {
        format!("{name} was removed, since its value holds a secret. --env {name}=VALUE sets it without one.")
    });
    unknown_job.chain(carriers).collect()
}

impl Outer {
    /// The variables that a run from here would give the tests.
    pub fn preview(policy: &Policy) -> Environment {
        choose(&Self::current(), policy, &Vec::from_iter(policy.env.set.iter().map(|entry| entry.value.clone())))
    }

    /// What listens at an allowed target now, if a run from here would refuse it for holding secrets.
    pub fn holder_at(target: &Target, policy: &Policy) -> std::io::Result<Option<String>> {
        let (outer, mut policy) = (Self::current(), policy.clone());
        let listeners = listeners(&outer, &Self::preview(&policy));
        if listeners.explain(&policy.network, target)?.is_some() {
            super::databases::find(&mut policy, &outer).map_err(|it| it.text).or_trace("find the databases");
        }
        Ok(listeners.explain(&policy.network, target)?.map(|holder| holder.to_string()))
    }

    /// Whether the tests of a run from here would get this variable, and why.
    pub fn explain(name: &str, policy: &Policy) -> (bool, String) {
        let outer = Self::current();
        let environment = Self::preview(policy);
        let settings = read_job(&outer).unwrap_or_default();
        let (passes, why) = fate(name, &outer, policy, &settings, &environment);
        let cause = environment.unknown_job.as_ref().filter(|_| !passes);
        let cause = cause.map(|cause| format!(". No plain setting passes, since {cause}")).unwrap_or_default();
        (passes, format!("{}{cause}", tell(name, (passes, why))))
    }
}

/// Whether the tests get this variable, and why.
fn fate(
    name: &str,
    outer: &Outer,
    policy: &Policy,
    settings: &Settings,
    environment: &Environment,
) -> (bool, &'static str) {
    let is_passed = environment.passed.contains_key(OsStr::new(name));
    match objection(outer, policy, settings, name) {
        _ if policy.is_database(name) => (true, "it names the stand-in of a database"),
        _ if policy.env.deny.matches(name) => (false, "env.deny removes it on purpose"),
        _ if policy.env.removes(name) => {
            (false, "env.deny removes it, and quietens variable-removed once it is merged")
        }
        _ if is_set(policy, name) => (true, "env.set gives its value"),
        _ if environment.by_image.contains(name) && is_passed => (true, "the image gives its value"),
        _ if !outer.0.contains_key(OsStr::new(name)) => (false, "it is not set here"),
        _ if policy.network.http.injects(name) => (true, "env.inject puts a random value in its place"),
        _ if policy.env.decoy.matches(name) => (true, "env.decoy puts a random value in its place"),
        _ if is_allowed(policy, name) => (true, "env.allow names it"),
        _ if environment.plain.contains(name) && is_passed => (true, "the workflow spells out its value"),
        _ if is_passed => (true, "it is on the built-in list"),
        _ if environment.carriers.contains(name) => (false, "its value holds a secret"),
        _ if environment.by_image.contains(name) => (false, "it names a path on the runner, not in the image"),
        Some(objection) => (false, objection),
        None => (false, "it is not on the built-in list, and the job's workflow is not known to spell out its value"),
    }
}

fn tell(name: &str, (passes, why): (bool, &str)) -> String {
    format!("{name} {}: {why}", if passes { "passes" } else { "does not pass" })
}

fn is_allowed(policy: &Policy, name: &str) -> bool {
    policy.env.allow.matches(name) && !policy.has_decoy(name) && !policy.is_database(name)
}

fn is_set(policy: &Policy, name: &str) -> bool {
    policy.env.set.iter().any(|entry| entry.0 == name)
}
