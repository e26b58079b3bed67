//! Turns the policy and the facts of this machine into a plan.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use policy::{DatabaseReset, Name, Policy};
use protocol::{Caller, Cause, Content, Failure, Mount, Plan, Route, Scratch, Step};
use sys::mounts::MountEntry;
use sys::sockets::{self, Transport};
use sys::{Beneath, mounts, read_small};

use super::limits::Budget;
use super::places::{self, Places};
use super::verdict::skips;
use super::{App, Elevate, Outer, Program, decoys, http, sweep, variables};
use crate::attribution::hooks;
use crate::gateway::{DnsSettings, HttpSetup};
use crate::report::APP_LOG;
use crate::sandbox::backend::{self, Machine};
use crate::sandbox::{self, Additions, Anchor, Backend, Engine, FileView, Membership, Search, Surroundings};
use crate::secrets::{Decoys, Environment, Redactor, files, looks_secret};
use crate::trace::OrTrace;

/// The name, in the scratch folder, of the folder that the hooks write to.
const SCRIPT: &str = "/.contain-tests/script";

pub struct Facts<'a> {
    pub caller: Caller,
    pub outer: &'a Outer,
    pub places: &'a Places,
    pub out: &'a Path,
    pub policy: &'a Policy,
    pub app: &'a App,
    pub set: &'a [(String, String)],
    pub secrets: &'a files::Search,
    pub redactor: &'a Redactor,
}

pub struct Prepared {
    pub plan: Plan,
    pub backend: Box<dyn Backend>,
    pub budget: Budget,
    pub dns: DnsSettings,
    pub masked: Vec<PathBuf>,
    pub credentials: Vec<PathBuf>,
    pub hidden_files: Vec<PathBuf>,
    pub project_folders: Vec<PathBuf>,
    /// Knows the secrets that were found in files too.
    pub redactor: Arc<Redactor>,
    /// Shared SQLite databases, which no kept output may replace.
    pub database_files: Vec<PathBuf>,
    /// Why some variables that might have passed did not.
    pub variable_warnings: Vec<String>,
    pub stripped_secrets: Vec<String>,
    /// The removed variables that no test may be skipped for.
    pub removed_settings: Vec<String>,
    pub decoys: Option<Arc<Decoys>>,
    pub http: Option<Rc<HttpSetup>>,
    pub environment: Environment,
    /// What the clients' stores hold for the run's authority, which no kept output may.
    pub additions: Option<Additions>,
}

pub fn prepare(
    facts: Facts<'_>,
    mut environment: Environment,
    program: Program,
    runtime: &backend::RuntimeOptions,
    elevate: Elevate,
) -> Result<Prepared, Failure> {
    let Facts { outer, places, policy, set, .. } = facts;
    let caller = facts.caller.clone();
    let search = Search { path: outer.text("PATH").map(OsStr::new), checkouts: &places.checkouts() };
    let mount_table = mounts::table().step("read the mount table")?;
    let membership = Membership::current(&mount_table);
    let (routes, parent_groups) = (routes(elevate, &caller, outer), membership.parent_groups());
    let workspace = &places.workspace;
    let (scratch, budget) = make_room(places, outer, policy, &membership)?;
    let engine = Engine::find(policy, &caller, &search, workspace, &scratch.path)?;
    let backend =
        backend::find(policy, Machine { caller: &caller, routes, parent_groups, runtime, search, workspace, engine })?;

    if let Some(image) = backend.image() {
        variables::move_into_image(&mut environment, &image.variables, policy, &places.workspace);
    }
    let decoys = decoys::make(outer, policy)?;
    decoys.iter().flat_map(|decoys| decoys.variables()).for_each(|(name, decoy)| environment.plant(name, decoy));
    let dns = DnsSettings::of_runner();
    let mut generated =
        Vec::from(dns.sandbox_files(|name| Name::parse(name).is_ok_and(|name| policy.network.mentions_name(&name))));
    generated.extend(backend.placeholders().into_iter().map(|path| (path, String::new())));
    generated.extend(facts.app.files());
    let http = http::set_up(outer, policy, decoys.as_deref())?;
    let anchor = http.as_deref().map(|setup| http::anchor(setup, &scratch));
    let command = command_line(program, &mut generated);
    let lay_out = |environment: &_| {
        lay_out(&facts, environment, &*backend, &mount_table, &scratch, anchor.as_ref(), generated.clone())
    };
    let mut layout = lay_out(&environment)?;
    // A secret that was found in a file may be in a variable too, and the view depends on the variables.
    let passed = environment.passed.clone();
    environment.drop_holding(&layout.view.secrets);
    if environment.passed != passed {
        layout = lay_out(&environment)?;
    }
    let Layout { view, mut variables, stripped_secrets, removed_settings } = layout;
    let redactor = Arc::new(sweep::redactor(facts.redactor, &view));
    crate::trace::redact_with(&redactor);
    variables::trace_fates(outer, policy, &environment);

    for (name, value) in [("HOME", view.home.as_path()), ("TMPDIR", Path::new("/tmp")), ("PWD", &places.cwd)] {
        if set.iter().all(|(chosen, _)| chosen != name) {
            variables.insert(name.into(), value.into());
        }
    }
    let own_file = |(path, text): (_, &str)| Mount { path, content: Content::Text(text.into()), optional: false };
    let mut plan = Plan {
        network_settings: network_settings(&caller),
        caller,
        command,
        environment: variables.into_iter().collect(),
        cwd: places.cwd.clone(),
        workspace: places.workspace.clone(),
        writable_only: view.writable_only,
        mounts: view.mounts.into_iter().chain(hooks::sources().map(own_file)).collect(),
        scratch,
        caps: budget.caps.clone(),
        shown_cgroup: membership.group_to_show(&budget.caps),
    };
    if !policy.docker_images.is_empty() {
        for (name, value) in Engine::announce(&mut plan) {
            if set.iter().all(|(chosen, _)| chosen != name) {
                plan.environment.retain(|(other, _)| other != name);
                plan.environment.push((name.into(), value.into()));
            }
        }
    }
    sandbox::trace_view(&plan);
    Ok(Prepared {
        backend,
        decoys,
        http,
        additions: view.trust.map(|trust| trust.additions),
        plan,
        budget,
        dns,
        masked: view.masked,
        credentials: view.credentials,
        hidden_files: view.hidden_files,
        project_folders: view.project_folders,
        redactor,
        database_files: Vec::new(),
        variable_warnings: variables::warnings(&environment),
        environment,
        stripped_secrets,
        removed_settings,
    })
}

/// The files and variables that the tests see, with the hooks among them.
struct Layout {
    view: FileView,
    variables: BTreeMap<OsString, OsString>,
    stripped_secrets: Vec<String>,
    removed_settings: Vec<String>,
}

fn lay_out(
    Facts { caller, outer, places, out, policy, secrets, .. }: &Facts<'_>,
    environment: &Environment,
    backend: &dyn Backend,
    mount_table: &[MountEntry],
    scratch: &Scratch,
    anchor: Option<&Anchor<'_>>,
    mut generated: Vec<(PathBuf, String)>,
) -> Result<Layout, Failure> {
    let stripped_secrets: Vec<_> = environment.removed.iter().filter(|name| looks_secret(name)).cloned().collect();
    let removed_settings = skips::removed_settings(environment, outer, policy);
    let mut variables = environment.passed.clone();
    let config = hooks::Config {
        workspace: &places.workspace,
        secrets: &stripped_secrets,
        settings: &removed_settings,
        has_generated: !policy.tests.is_empty(),
        tmp_per_test: *policy.files.tmp_per_test,
        database_reset: policy.databases.iter().any(|database| database.reset == DatabaseReset::Test),
        reads_http: anchor.is_some(),
    };
    let has_image = backend.image().is_some();
    hooks::install(&mut hooks::Installation { config, has_image, environment: &mut variables, files: &mut generated });
    let mut private = sandbox::image_caches();
    private.extend([scratch.path.clone(), out.into(), out.join("events.jsonl"), out.join(APP_LOG)]);
    let surroundings = Surroundings {
        caller,
        workspace_as_given: &places.workspace_as_given,
        workspace: &places.workspace,
        cwd: &places.cwd,
        checkouts: &places.checkouts(),
        policy: &policy.files,
        may_reach_registries: policy.network.has_allow_rule_for_port(443),
        image: backend.image(),
        mount_table,
        outer: &outer.0,
        passed: &environment.passed,
        credential_paths: &environment.credential_paths,
        search: secrets,
        given_values: &sweep::given_values(environment, policy),
        tests: &sweep::test_files(policy),
        private: &Vec::from_iter(private.iter().map(PathBuf::as_path)),
        hooks_folder: (hooks::WRITABLE_FOLDER, hooks::SCRATCH),
        anchor,
    };
    let view = sandbox::decide_view(&surroundings, generated)?;
    let for_trust = view.trust.iter().flat_map(|trust| &trust.variables);
    variables.extend(for_trust.map(|(name, path)| (name.into(), path.into())));
    variables.extend(view.hook_variables.iter().map(|(name, value)| (name.into(), value.clone())));
    Ok(Layout { view, variables, stripped_secrets, removed_settings })
}

/// Where the tests' writes go, and how much of the machine they get.
fn make_room(
    places: &Places,
    outer: &Outer,
    policy: &Policy,
    membership: &Membership<'_>,
) -> Result<(Scratch, Budget), Failure> {
    let no_scratch = || Failure::new(Cause::Other, "no temporary folder outside the workspace is writable; set TMPDIR");
    let (path, on_disk) =
        sandbox::choose_scratch_parent(&places::temporary_folders(outer), &places.workspace).ok_or_else(no_scratch)?;
    let free_disk =
        Beneath::open(&path).map(|folder| sandbox::disk::free_space(&folder)).step("measure the free disk space")?;
    let budget = Budget::new(&policy.limits, machine_memory(membership), on_disk.then_some(free_disk));
    Ok((Scratch { path, in_memory: (!on_disk).then_some(budget.disk.saturating_add(1 << 20)) }, budget))
}

fn command_line(program: Program, generated: &mut Vec<(PathBuf, String)>) -> Vec<OsString> {
    match program {
        Program::Words(words) => words,
        Program::Script { mut shell, text } => {
            generated.push((SCRIPT.into(), text));
            if !shell.iter().any(|word| word.contains("{0}")) {
                shell.push("{0}".into());
            }
            shell.iter().map(|word| word.replace("{0}", SCRIPT).into()).collect()
        }
    }
}

fn machine_memory(membership: &Membership<'_>) -> u64 {
    let machine = rustix::system::sysinfo();
    let total = machine.totalram * u64::from(machine.mem_unit);
    membership.memory_limit().map_or(total, |limit| limit.min(total))
}

fn network_settings(caller: &Caller) -> Vec<(String, String)> {
    const FIRST_OPEN_PORT: &str = "ipv4/ip_unprivileged_port_start";
    const EPHEMERAL_PORTS: std::ops::RangeInclusive<u16> = 32_768..=60_999;
    // The tests may bind the ports that they could bind outside, although they have no capability.
    let first_open_port =
        if caller.uid == 0 { Ok("0".into()) } else { read_small(format!("/proc/sys/net/{FIRST_OPEN_PORT}")) };
    // A socket that got a runner's server's port by chance would hide that server, or connect to itself.
    let servers = [Transport::Tcp, Transport::Udp]
        .into_iter()
        .flat_map(|it| sockets::servers(it).or_trace("list the runner's servers").unwrap_or_default());
    let taken: BTreeSet<_> =
        servers.map(|server| server.port()).filter(|port| EPHEMERAL_PORTS.contains(port)).collect();
    // At most half, so that the tests never run out.
    let reserved = taken.iter().take(EPHEMERAL_PORTS.len() / 2).map(u16::to_string).collect::<Vec<_>>().join(",");
    let settings = [(FIRST_OPEN_PORT, first_open_port.unwrap_or_default()), ("ipv4/ip_local_reserved_ports", reserved)];
    settings.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| (name.into(), value)).collect()
}

/// The routes to privilege, in the order in which to try them.
pub fn routes(elevate: Elevate, caller: &Caller, outer: &Outer) -> Vec<Route> {
    let in_ci = outer.under_actions() || outer.text("CI").is_some_and(|value| value != "false" && value != "0");
    let (routes, why) = match elevate {
        _ if caller.uid == 0 => (vec![Route::Root, Route::Rootless], "the caller is root"),
        Elevate::Auto if in_ci => (vec![Route::Sudo, Route::Rootless], "this is CI"),
        Elevate::Auto => (vec![Route::Rootless, Route::Sudo], "this is not CI"),
        Elevate::Sudo => (vec![Route::Sudo], "--elevate says so"),
        Elevate::Never => (vec![Route::Rootless], "--elevate says so"),
    };
    tracing::debug!("the routes to try are {:?}, since {why}", Vec::from_iter(routes.iter().map(|it| it.name())));
    routes
}
