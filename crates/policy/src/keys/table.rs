//! Every key of the policy. [`Declaration`] says what each part of an entry means.
//!
//! Keys are shown, and narrowed, in this order.

use super::Form::{List, Map, One, Records};
use super::Item::{Choice, Count, Duration, Number, Path, Pattern, Size, Switch, Text};
use super::Narrow::{Always, Free, WhereNamed};
use super::{Declaration, Flag, Group, words};
use crate::describe::{path, patterns, plain, size, spelled, variables};
use crate::http::Injection;
use crate::layer::{assignment, variable_pattern};
use crate::overlap::{names_cover, paths_cover};
use crate::paths::{self, Reach};
use crate::{Backend, Database, Exposure, FailOn, Mode, NetRule, Preset, Setting, Stub, WorkspaceMode};
use crate::{backend, database, format_duration, format_size, units};

/// Turns each `Name = Declaration { .. }` into `Key::Name`, so that no key exists without all of its parts.
macro_rules! keys {
    ($($key:ident = $declaration:expr,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Key {
            $($key,)*
        }

        impl Key {
            pub const ALL: &[Self] = &[$(Self::$key,)*];

            pub(crate) fn declaration(self) -> &'static Declaration {
                match self {
                    $(Self::$key => const { &$declaration },)*
                }
            }
        }
    };
}

keys!(
    NetworkPreset = Declaration {
        path: "network.preset",
        about: "What is reachable with no rule. Default: private.",
        option: Flag {
            name: "network",
            value_name: "PRESET",
            help: "What is reachable with no rule: private (the runner's loopback and private addresses), \
                loopback or none [default: private]",
            heading: Some("Network"),
            group: Group::Reach,
        },
        form: One(Choice(|| words(&Preset::ALL))),
        read: |policy, given| given.choice(&Preset::ALL).map(|it| policy.network.preset = it),
        show: |policy| plain([&policy.network.preset]),
        narrow: Always(|it, own, bound| it.ranked(
            &mut own.network.preset,
            &bound.network.preset,
            &[Preset::None, Preset::Loopback, Preset::Private]
        )),
    },
    NetworkAllow = Declaration {
        path: "network.allow",
        about: "Addresses, CIDRs, host names or *.suffix to allow, each with an optional :port or :from-to.",
        option: Flag {
            name: "allow-net",
            value_name: "RULE",
            help: "Allow an address, a CIDR, a host name or *.suffix, with an optional :port or :from-to",
            heading: Some("Network"),
            group: Group::Reach,
        },
        form: List(Text),
        read: |policy, given| given.list(str::parse).map(|it| policy.network.allow.extend(it)),
        show: |policy| plain(&policy.network.allow),
        narrow: Always(|it, own, bound| it.allow_rules(&mut own.network, &bound.network)),
    },
    NetworkDeny = Declaration {
        path: "network.deny",
        about: "Targets to deny, even if they are allowed.",
        option: Flag {
            name: "deny-net",
            value_name: "RULE",
            help: "Deny what a rule matches, even if it is also allowed",
            heading: Some("Network"),
            group: Group::Reach,
        },
        form: List(Text),
        read: |policy, given| given.list(str::parse).map(|it| policy.network.deny.extend(it)),
        show: |policy| plain(&policy.network.deny),
        narrow: WhereNamed(|it, own, bound| it.restrictions(
            &mut own.network.deny,
            &bound.network.deny,
            NetRule::covers
        )),
    },
    NetworkExpect = Declaration {
        path: "network.expect",
        about: "Denied targets whose refusal is only a notice.",
        option: Flag {
            name: "expect-net",
            value_name: "RULE",
            help: "Keep what a rule matches blocked, but report it as a notice only",
            heading: Some("Network"),
            group: Group::Run,
        },
        form: List(Text),
        read: |policy, given| given.list(str::parse).map(|it| policy.network.expect.extend(it)),
        show: |policy| plain(&policy.network.expect),
        narrow: WhereNamed(|it, own, bound| it.permissions(
            &mut own.network.expect,
            &bound.network.expect,
            NetRule::covers,
            NetRule::to_string
        )),
    },
    NetworkDrop = Declaration {
        path: "network.drop",
        about: "Targets to deny in silence, so that the caller times out. Only a notice.",
        option: Flag {
            name: "drop-net",
            value_name: "RULE",
            help: "Deny what a rule matches in silence, so that the caller times out, with only a notice",
            heading: Some("Network"),
            group: Group::Run,
        },
        form: List(Text),
        read: |policy, given| given.list(str::parse).map(|it| policy.network.drop.extend(it)),
        show: |policy| plain(&policy.network.drop),
        narrow: WhereNamed(|it, own, bound| it.drop_rules(&mut own.network, &bound.network)),
    },
    NetworkHttp = Declaration {
        path: "network.http",
        about: "HTTP requests to allow, as in GET,HEAD https://api.example.com/v1/**.",
        option: Flag {
            name: "allow-http",
            value_name: "METHOD URL",
            help: "Allow just these requests, as in 'GET,HEAD https://api.example.com/v1/**'",
            heading: Some("HTTP"),
            group: Group::Reach,
        },
        form: List(Text),
        read: |policy, given| given.list(str::parse).map(|it| policy.network.http.rules.extend(it)),
        show: |policy| plain(&policy.network.http.rules),
        narrow: Always(|it, own, bound| it.http_rules(own, bound)),
    },
    NetworkStubs = Declaration {
        path: "network.stubs",
        about: "For each host, the URL of a mock that gets its HTTP and HTTPS requests.",
        option: Flag {
            name: "stub-net",
            value_name: "HOST[:PORT]=URL",
            help: "Send a host's HTTP and HTTPS requests to the mock at this URL",
            heading: Some("HTTP"),
            group: Group::Reach,
        },
        form: Map,
        read: |policy, given| {
            for stub in given.list(str::parse::<Stub>)? {
                policy.network.http.stubs.retain(|earlier| earlier.hosts != stub.hosts);
                policy.network.http.stubs.push(stub);
            }
            Ok(())
        },
        show: |policy| plain(&policy.network.http.stubs),
        narrow: WhereNamed(|it, own, bound| it.permissions(
            &mut own.network.http.stubs,
            &bound.network.http.stubs,
            Stub::covers,
            Stub::to_string
        )),
    },
    NetworkExpose = Declaration {
        path: "network.expose",
        about: "TCP ports of the runner, as PORT (on loopback) or ADDRESS:PORT, that lead to the tests' own listener.",
        option: Flag {
            name: "expose",
            value_name: "[ADDRESS:]PORT",
            help: "Lead this TCP port of the runner, on loopback by default, to the tests' own listener",
            heading: Some("Network"),
            group: Group::Run,
        },
        form: List(Text),
        read: |policy, given| given.list(str::parse).map(|it| policy.network.expose.extend(it)),
        show: |policy| plain(&policy.network.expose),
        narrow: Always(|it, own, bound| it.permissions(
            &mut own.network.expose,
            &bound.network.expose,
            Exposure::covers,
            Exposure::to_string
        )),
    },
    NetworkRecordings = Declaration {
        path: "network.recordings",
        about: "A folder of HAR files in the checkout. A host that they name is answered from them.",
        option: Flag {
            name: "recordings",
            value_name: "DIR",
            help: "Answer the hosts that this folder's HAR files name from those files, with no network",
            heading: Some("HTTP"),
            group: Group::Reach,
        },
        form: One(Path),
        read: |policy, given| given.single(paths::path).map(|it| policy.network.http.recordings = Some(it)),
        show: |policy| spelled(&policy.network.http.recordings, |it| path(it)),
        narrow: Free,
    },
    EnvAllow = Declaration {
        path: "env.allow",
        about: "Names or globs of variables that pass to the tests, besides harmless ones and plain settings.",
        option: Flag {
            name: "allow-env",
            value_name: "GLOB",
            help: "Pass these variables to the tests, besides the built-in harmless ones and the workflow's \
                plain settings",
            heading: Some("Environment"),
            group: Group::Scan,
        },
        form: List(Text),
        read: |policy, given| given.add_to(&mut policy.env.allow, variable_pattern),
        show: |policy| patterns(&policy.env.allow),
        narrow: Always(|it, own, bound| it.permitting_globs(&mut own.env.allow, &bound.env.allow, names_cover)),
    },
    EnvDeny = Declaration {
        path: "env.deny",
        about: "Names or globs of variables that are removed on purpose, however they would pass.",
        option: Flag {
            name: "deny-env",
            value_name: "GLOB",
            help: "Remove these variables on purpose, however they would pass",
            heading: Some("Environment"),
            group: Group::Scan,
        },
        form: List(Text),
        read: |policy, given| given.add_to(&mut policy.env.deny, variable_pattern),
        show: |policy| [patterns(&policy.env.deny), patterns(&policy.env.unreviewed_deny)].concat(),
        narrow: WhereNamed(|it, own, bound| it.denied_variables(&mut own.env, &bound.env)),
    },
    EnvSet = Declaration {
        path: "env.set",
        about: "Variables to set for the tests. Nothing in a value is expanded.",
        option: Flag {
            name: "env",
            value_name: "NAME=VALUE",
            help: "Set a variable for the tests",
            heading: Some("Environment"),
            group: Group::Scan,
        },
        form: Map,
        read: |policy, given| given.untrimmed(assignment).map(|it| policy.env.set.extend(it)),
        show: |policy| variables(&policy.env.set),
        narrow: WhereNamed(|it, own, bound| it.set_variables(&mut own.env, &bound.env)),
    },
    EnvDecoy = Declaration {
        path: "env.decoy",
        about: "Names or globs of variables that get a random value, whose leaks are reported.",
        option: Flag {
            name: "decoy",
            value_name: "GLOB",
            help: "Give these variables random values of the same shape, and report where those turn up",
            heading: Some("Environment"),
            group: Group::Scan,
        },
        form: List(Text),
        read: |policy, given| given.add_to(&mut policy.env.decoy, variable_pattern),
        show: |policy| patterns(&policy.env.decoy),
        narrow: WhereNamed(|it, own, bound| it.decoys(&mut own.env, &bound.env)),
    },
    EnvInject = Declaration {
        path: "env.inject",
        about: "For each variable, the host whose HTTPS requests get its real value. The tests get a decoy.",
        option: Flag {
            name: "inject-secret",
            value_name: "NAME=HOST",
            help: "Give the tests a decoy, and put the real value in the headers of allowed HTTPS requests to HOST",
            heading: Some("HTTP"),
            group: Group::Scan,
        },
        form: Map,
        read: |policy, given| {
            for Setting { value, origin } in given.list(Injection::parse)? {
                let each = value.into_iter().map(|value| Setting { value, origin: origin.clone() });
                policy.network.http.injections.extend(each);
            }
            Ok(())
        },
        show: |policy| Injection::by_variable(&policy.network.http.injections),
        narrow: Always(|it, own, bound| it.injections(own, bound)),
    },
    FilesWorkspace = Declaration {
        path: "files.workspace",
        about: "Whether writes to the workspace are thrown away or refused. Default: overlay.",
        option: Flag {
            name: "workspace-mode",
            value_name: "MODE",
            help: "overlay (writes work, and are thrown away) or read-only [default: overlay]",
            heading: Some("Files"),
            group: Group::Run,
        },
        form: One(Choice(|| words(&WorkspaceMode::ALL))),
        read: |policy, given| given.choice(&WorkspaceMode::ALL).map(|it| policy.files.workspace = it),
        show: |policy| plain([&policy.files.workspace]),
        narrow: WhereNamed(|it, own, bound| it.ranked(
            &mut own.files.workspace,
            &bound.files.workspace,
            &[WorkspaceMode::ReadOnly, WorkspaceMode::Overlay]
        )),
    },
    FilesRead = Declaration {
        path: "files.read",
        about: "More files and folders to show, read-only.",
        option: Flag {
            name: "allow-read",
            value_name: "PATH",
            help: "Let the tests read a file or folder that they would not see",
            heading: Some("Files"),
            group: Group::Run,
        },
        form: List(Path),
        read: |policy, given| given.list(paths::path).map(|it| policy.files.read.extend(it)),
        show: |policy| spelled(&policy.files.read, |it| path(it)),
        narrow: Always(|it, own, bound| it.readable_paths(&mut own.files, &bound.files)),
    },
    FilesSockets = Declaration {
        path: "files.sockets",
        about: "Unix sockets. The tests get full use of what listens there.",
        option: Flag {
            name: "allow-socket",
            value_name: "PATH",
            help: "Let the tests connect to a unix socket, which gives them full use of what listens there",
            heading: Some("Files"),
            group: Group::Run,
        },
        form: List(Path),
        read: |policy, given| given.list(paths::path).map(|it| policy.files.sockets.extend(it)),
        show: |policy| spelled(&policy.files.sockets, |it| path(it)),
        narrow: Always(|it, own, bound| it.permissions(
            &mut own.files.sockets,
            &bound.files.sockets,
            PartialEq::eq,
            |it| it.display().to_string()
        )),
    },
    FilesWrite = Declaration {
        path: "files.write",
        about: "Globs of workspace paths that are kept after the run.",
        option: Flag {
            name: "allow-write",
            value_name: "GLOB",
            help: "Keep what the tests write to these workspace paths",
            heading: Some("Files"),
            group: Group::Run,
        },
        form: List(Pattern),
        read: |policy, given| given.add_paths_to(&mut policy.files.write, Reach::Keepable),
        show: |policy| patterns(&policy.files.write),
        narrow: WhereNamed(|it, own, bound| it.permitting_globs(&mut own.files.write, &bound.files.write, paths_cover)),
    },
    FilesHide = Declaration {
        path: "files.hide",
        about: "Globs of paths that the tests cannot see, besides the known credential files.",
        option: Flag {
            name: "hide",
            value_name: "GLOB",
            help: "Hide these paths, besides the known credential files",
            heading: Some("Files"),
            group: Group::Run,
        },
        form: List(Pattern),
        read: |policy, given| given.add_paths_to(&mut policy.files.hide, Reach::Anywhere),
        show: |policy| patterns(&policy.files.hide),
        narrow: WhereNamed(|it, own, bound| it.restricting_globs(&mut own.files.hide, &bound.files.hide)),
    },
    FilesTmpPerTest = Declaration {
        path: "files.tmp-per-test",
        about: "Whether each test gets an empty temporary folder. Default: false.",
        option: Flag {
            name: "tmp-per-test",
            value_name: "BOOL",
            help: "Give each test an empty temporary folder of its own, under Python's and Node's test runners",
            heading: Some("Files"),
            group: Group::Run,
        },
        form: One(Switch),
        read: |policy, given| given.choice(&[true, false]).map(|it| policy.files.tmp_per_test = it),
        show: |policy| plain([&policy.files.tmp_per_test]),
        narrow: WhereNamed(|it, own, bound| it.ranked(
            &mut own.files.tmp_per_test,
            &bound.files.tmp_per_test,
            &[true, false]
        )),
    },
    Timeout = Declaration {
        path: "limits.timeout",
        about: "Wall-clock time, such as 90s or 10m. Default: 1h.",
        option: Flag {
            name: "timeout",
            value_name: "DURATION",
            help: "Wall-clock time for the run, such as 90s or 10m [default: 1h]",
            heading: Some("Limits"),
            group: Group::Run,
        },
        form: One(Duration),
        read: |policy, given| given.single(units::duration).map(|it| policy.limits.timeout = it),
        show: |policy| spelled([&policy.limits.timeout], |it| format_duration(*it)),
        narrow: WhereNamed(
            |it, own, bound| it.cap(&mut own.limits.timeout, &bound.limits.timeout, |it| format_duration(*it))
        ),
    },
    CpuTime = Declaration {
        path: "limits.cpu-time",
        about: "CPU time of all processes together, such as 90s. Default: no cap.",
        option: Flag {
            name: "cpu-time",
            value_name: "DURATION",
            help: "CPU time of all processes together [default: no cap]",
            heading: Some("Limits"),
            group: Group::Run,
        },
        form: One(Duration),
        read: |policy, given| given.single(units::duration).map(|it| policy.limits.cpu_time = Some(it)),
        show: |policy| spelled(&policy.limits.cpu_time, |it| format_duration(*it)),
        narrow: WhereNamed(|it, own, bound| it
            .optional_cap(&mut own.limits.cpu_time, &bound.limits.cpu_time, |it| format_duration(*it))),
    },
    Memory = Declaration {
        path: "limits.memory",
        about: "Memory of all processes together, such as 512MiB or 2GB. Default: a share of the machine.",
        option: Flag {
            name: "memory",
            value_name: "SIZE",
            help: "Memory of all processes together, such as 512MiB or 2GB [default: a share of the machine]",
            heading: Some("Limits"),
            group: Group::Run,
        },
        form: One(Size),
        read: |policy, given| given.single(units::size).map(|it| policy.limits.memory = Some(it)),
        show: |policy| spelled(&policy.limits.memory, size),
        narrow: WhereNamed(|it, own, bound| {
            own.limits.memory_within_default |= bound.limits.memory.is_none();
            it.optional_cap(&mut own.limits.memory, &bound.limits.memory, |it| format_size(*it));
        }),
    },
    Disk = Declaration {
        path: "limits.disk",
        about: "Space for what the tests write, such as 2GB. Default: a share of the machine.",
        option: Flag {
            name: "disk",
            value_name: "SIZE",
            help: "Space for what the tests write [default: a share of the machine]",
            heading: Some("Limits"),
            group: Group::Run,
        },
        form: One(Size),
        read: |policy, given| given.single(units::size).map(|it| policy.limits.disk = Some(it)),
        show: |policy| spelled(&policy.limits.disk, size),
        narrow: WhereNamed(|it, own, bound| {
            own.limits.disk_within_default |= bound.limits.disk.is_none();
            it.optional_cap(&mut own.limits.disk, &bound.limits.disk, |it| format_size(*it));
        }),
    },
    Output = Declaration {
        path: "limits.output",
        about: "How much the tests may print. Default: 64MiB.",
        option: Flag {
            name: "output",
            value_name: "SIZE",
            help: "How much the tests may print [default: 64MiB]",
            heading: Some("Limits"),
            group: Group::Run,
        },
        form: One(Size),
        read: |policy, given| given.single(units::size).map(|it| policy.limits.output = it),
        show: |policy| spelled([&policy.limits.output], size),
        narrow: WhereNamed(|it, own, bound| it.cap(&mut own.limits.output, &bound.limits.output, |it| format_size(*it))),
    },
    Cpus = Declaration {
        path: "limits.cpus",
        about: "CPUs kept busy, such as 2 or 0.5. Default: all.",
        option: Flag {
            name: "cpus",
            value_name: "NUMBER",
            help: "How many CPUs the tests may keep busy, such as 2 or 0.5 [default: all]",
            heading: Some("Limits"),
            group: Group::Run,
        },
        form: One(Number),
        read: |policy, given| given.single(units::cpus).map(|it| policy.limits.cpus = Some(it)),
        show: |policy| plain(&policy.limits.cpus),
        narrow: WhereNamed(|it, own, bound| it.optional_cap(&mut own.limits.cpus, &bound.limits.cpus, f64::to_string)),
    },
    Processes = Declaration {
        path: "limits.processes",
        about: "Processes and threads at one time. Default: 4096.",
        option: Flag {
            name: "processes",
            value_name: "COUNT",
            help: "Processes and threads at one time [default: 4096]",
            heading: Some("Limits"),
            group: Group::Run,
        },
        form: One(Count),
        read: |policy, given| given.single(units::processes).map(|it| policy.limits.processes = it),
        show: |policy| plain([&policy.limits.processes]),
        narrow: WhereNamed(|it, own, bound| it.cap(&mut own.limits.processes, &bound.limits.processes, u64::to_string)),
    },
    Tests = Declaration {
        path: "tests",
        about: "Globs of the generated test files, which are scanned before the run.",
        option: Flag {
            name: "tests",
            value_name: "GLOB",
            help: "The generated test files: they are scanned first, and the report says which are known to have run",
            heading: None,
            group: Group::Scan,
        },
        form: List(Pattern),
        read: |policy, given| given.add_paths_to(&mut policy.tests, Reach::Workspace),
        show: |policy| patterns(&policy.tests),
        narrow: WhereNamed(|it, own, bound| it.restricting_globs(&mut own.tests, &bound.tests)),
    },
    SecretNames = Declaration {
        path: "scan.secret-names",
        about: "Names or globs of variables that the scan takes for secret, besides those that look it.",
        option: Flag {
            name: "secret-name",
            value_name: "GLOB",
            help: "Variables that the scan takes for secret, besides those that look it",
            heading: None,
            group: Group::Scan,
        },
        form: List(Text),
        read: |policy, given| given.add_to(&mut policy.secret_names, variable_pattern),
        show: |policy| patterns(&policy.secret_names),
        narrow: WhereNamed(|it, own, bound| it.restricting_globs(&mut own.secret_names, &bound.secret_names)),
    },
    Junit = Declaration {
        path: "junit",
        about: "Globs of test reports. Default: any XML report that the run writes in the workspace.",
        option: Flag {
            name: "junit",
            value_name: "GLOB",
            help: "Test reports to read [default: any XML report that the run writes in the workspace]",
            heading: None,
            group: Group::Run,
        },
        form: List(Pattern),
        read: |policy, given| given.add_paths_to(&mut policy.junit, Reach::Workspace),
        show: |policy| patterns(&policy.junit),
        narrow: Free,
    },
    Databases = Declaration {
        path: "databases",
        about: "Variables that hold the URL of a database, for which the tests get a stand-in.",
        option: Flag {
            name: "database",
            value_name: "VAR",
            help: "Give the tests a stand-in for the database whose URL this variable holds",
            heading: Some("Databases"),
            group: Group::Scan,
        },
        form: Records,
        read: |policy, given| given.list(Database::parse).map(|it| database::add(&mut policy.databases, it)),
        show: |policy| plain(&policy.databases),
        narrow: WhereNamed(|it, own, bound| it.databases(&mut own.databases, &bound.databases)),
    },
    Mode = Declaration {
        path: "mode",
        about: "audit lets outbound traffic that no rule matches pass, and reports it. Default: enforce.",
        option: Flag {
            name: "mode",
            value_name: "MODE",
            help: "enforce, or audit: let outbound traffic that no rule matches pass, and report it as warnings \
                [default: enforce]",
            heading: None,
            group: Group::Export,
        },
        form: One(Choice(|| words(&Mode::ALL))),
        read: |policy, given| given.choice(&Mode::ALL).map(|it| policy.network.mode = it),
        show: |policy| plain([&policy.network.mode]),
        narrow: Always(|it, own, bound| it.ranked(
            &mut own.network.mode,
            &bound.network.mode,
            &[Mode::Enforce, Mode::Audit]
        )),
    },
    FailOn = Declaration {
        path: "fail-on",
        about: "The lowest level of finding that fails the run. Default: error.",
        option: Flag {
            name: "fail-on",
            value_name: "LEVEL",
            help: "The lowest level of finding that fails the run: error, warning or never [default: error]",
            heading: None,
            group: Group::Run,
        },
        form: One(Choice(|| words(&FailOn::ALL))),
        read: |policy, given| given.choice(&FailOn::ALL).map(|it| policy.fail_on = it),
        show: |policy| plain([&policy.fail_on]),
        narrow: WhereNamed(|it, own, bound| it.ranked(
            &mut own.fail_on,
            &bound.fail_on,
            &[FailOn::Warning, FailOn::Error, FailOn::Never]
        )),
    },
    DockerImages = Declaration {
        path: "docker.images",
        about: "Images, by name or as archives, for a Docker engine of the tests' own.",
        option: Flag {
            name: "docker-image",
            value_name: "NAME|FILE.tar",
            help: "Give the tests a Docker engine of their own, which holds just these images",
            heading: Some("Backend"),
            group: Group::Run,
        },
        form: List(Text),
        read: |policy, given| given.list(backend::image).map(|it| policy.docker_images.extend(it)),
        show: |policy| plain(&policy.docker_images),
        narrow: Always(|it, own, bound| it.permissions(
            &mut own.docker_images,
            &bound.docker_images,
            String::eq,
            String::clone
        )),
    },
    Backend = Declaration {
        path: "backend",
        about: "The boundary that the tests run behind. Default: auto, which is namespaces where those can be made, else landlock.",
        option: Flag {
            name: "backend",
            value_name: "NAME",
            help: "The boundary that the tests run behind: namespaces, gvisor, podman, landlock, microvm, or auto \
                for namespaces where those can be made and else landlock [default: auto]",
            heading: Some("Backend"),
            group: Group::Run,
        },
        form: One(Choice(|| words(&Backend::ALL))),
        read: |policy, given| given.choice(&Backend::ALL).map(|it| policy.backend = it),
        show: |policy| plain([&policy.backend]),
        narrow: WhereNamed(|it, own, bound| it.backend(own, bound)),
    },
    Image = Declaration {
        path: "image",
        about: "The image that the tests run in: a name, or a .tar file in the workspace. Default: the runner's system folders.",
        option: Flag {
            name: "image",
            value_name: "NAME|FILE.tar",
            help: "The image that the tests run in, from Docker's or Podman's store or from an archive \
                [default: the runner's system folders]",
            heading: Some("Backend"),
            group: Group::Run,
        },
        form: One(Text),
        read: |policy, given| given.single(backend::image).map(|it| policy.image = Some(it)),
        show: |policy| plain(&policy.image),
        narrow: WhereNamed(|it, own, bound| it.image(&mut own.image, &bound.image)),
    },
);
