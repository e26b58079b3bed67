//! `contain-tests policy`

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use policy::finding::{Action, Finding, Level, Rule};
use policy::{
    self, Handling, Host, HttpRequest, Key, Layer, NetworkPolicy, Origin, Preset, Reason, RequestPath, Suggestion,
    Target, export,
};

use super::key_options::{ExportKeys, RunKeys};
use super::policy_options::Effective;
use super::{say, write_whole};
use crate::events::Source;
use crate::gateway::{self, DnsSettings};
use crate::{report, run, settings};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a policy, against this runner's ceiling and a baseline too; exit 1 if it is refused or widens
    Check {
        /// The policy file, as with --policy
        #[arg(conflicts_with = "policy")]
        file: Option<PathBuf>,
        #[command(flatten)]
        effective: Effective<RunKeys>,
    },
    /// Print the policy that a run would get, with the origin of each value
    Show(Effective<RunKeys>),
    /// Say which rule decides on a target, without connecting to it; exit 0 if it is allowed, 1 if denied
    Explain {
        /// IPv6 goes in brackets. Or an HTTP request, as 'METHOD URL'
        #[arg(value_name = "HOST:PORT", required_unless_present = "variable")]
        target: Option<String>,
        /// Say instead whether the tests would get this variable, and why
        #[arg(long, value_name = "NAME", conflicts_with = "target")]
        variable: Option<String>,
        #[command(flatten)]
        effective: Effective<RunKeys>,
    },
    /// Print the narrowest policy for what runs did; make them with --mode audit
    Suggest {
        /// Result folders
        #[arg(required = true, value_name = "DIR")]
        folders: Vec<PathBuf>,
    },
    /// List what NEW allows and OLD does not; exit 1 if there is any
    Diff { old: PathBuf, new: PathBuf },
    /// Print the network rules as a manifest for a cluster, and warn on stderr of what it cannot express
    Export(Export),
    /// Print the JSON Schema of the policy file
    Schema,
}

#[derive(clap::Args)]
pub struct Export {
    /// The kind of manifest
    #[arg(long, value_enum)]
    format: Manifest,

    /// The manifest's name
    #[arg(long, default_value = "contain-tests")]
    name: String,

    /// Its namespace [default: the one that it is applied to]
    #[arg(long)]
    namespace: Option<String>,

    /// A label that the pods must have; may be repeated [default: every pod of the namespace]
    #[arg(long, value_name = "KEY=VALUE")]
    selector: Vec<String>,

    #[command(flatten)]
    effective: Effective<ExportKeys>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Manifest {
    /// A NetworkPolicy: addresses and ports
    Kubernetes,
    /// A CiliumNetworkPolicy: host names too
    Cilium,
}

pub fn main(command: Command) -> ExitCode {
    let is_clean = match command {
        Command::Check { file, effective } => check(file, effective),
        Command::Show(effective) => effective.load().map(|policy| say(&policy.with_origins())).map(|()| true),
        Command::Explain { variable: Some(name), effective, .. } => explain_variable(&name, effective),
        Command::Explain { target, effective, .. } => explain(&target.unwrap_or_default(), effective),
        Command::Suggest { folders } => suggest(&folders),
        Command::Diff { old, new } => diff(&old, &new),
        Command::Export(options) => export(options),
        Command::Schema => write_whole(&policy::json_schema()).map(|()| true),
    };
    super::exit_code(is_clean)
}

fn check(file: Option<PathBuf>, mut effective: Effective<RunKeys>) -> Result<bool, String> {
    effective.options.policy = effective.options.policy.or(file);
    let workspace = effective.workspace()?;
    let policy = match effective.options.load(&workspace) {
        Err(error) if error.is_unreadable => return Err(error.to_string()),
        Err(error) => {
            say(&format!("{error}\n"));
            return Ok(false);
        }
        Ok(policy) => policy,
    };
    say_widenings(&policy.widenings, policy.file.as_deref());
    match &policy.file {
        Some(file) if policy.widenings.is_empty() => say(&format!("{} is valid.\n", file.display())),
        None if policy.widenings.is_empty() => say("There is no policy file, so the defaults apply.\n"),
        _ => {}
    }
    Ok(policy.widenings.is_empty())
}

fn say_widenings(widenings: &[policy::Widening], file: Option<&Path>) {
    for widening in widenings {
        match (&widening.origin, file) {
            (Origin::Default, Some(file)) => say(&format!("{}: {widening}\n", file.display())),
            (origin, _) => say(&format!("{origin}: {widening}\n")),
        }
    }
}

fn explain(target: &str, effective: Effective<RunKeys>) -> Result<bool, String> {
    let request = target.split_once(' ').zip(policy::request_target(target));
    let target = request.clone().map_or_else(|| target.parse::<Target>(), |(_, target)| Ok(target));
    let (target, policy) = (target.map_err(|error| format!("{error}"))?, effective.load_with_recordings()?);
    let mut network = policy.network.clone();
    // The host of a stub or a recording is never looked up.
    if let Some(handling @ (Handling::Stub(_) | Handling::Replay)) = network.handling(&target) {
        say(&format!("{target} is not reached: {handling}\n"));
        return Ok(true);
    }
    let refusal_behind_name = gateway::close_as_a_run_would(&mut network, &target);
    if let (Some(handling @ (Handling::Rules | Handling::Record)), None) =
        (network.handling(&target), &refusal_behind_name)
    {
        return Ok(match request {
            Some(((method, url), _)) if handling == Handling::Rules => explain_request(&network, method, url, &target),
            _ => {
                say(&format!("{target} is allowed in part: {handling}\n"));
                true
            }
        });
    }
    network.warnings.iter().for_each(|warning| _ = writeln!(std::io::stderr(), "contain-tests: warning: {warning}"));
    let mut decision = network.judge(&target);
    if let Some(reason) = refusal_behind_name.filter(|_| decision.allowed || decision.reason == Reason::NoRule) {
        (decision.allowed, decision.reason) = (false, reason);
    }
    let is_internal = *network.preset == Preset::Private
        && matches!(decision.reason, Reason::NoRule | Reason::Audit)
        && matches!(&target.host, Host::Name(name)
            if !network.mentions_name(name) && DnsSettings::of_runner().is_internal(name.as_str()));
    if (decision.allowed || is_internal)
        && let Some(holder) =
            run::Outer::holder_at(&target, &policy).map_err(|error| format!("cannot tell who listens: {error}"))?
    {
        say(&format!("{target} is denied: {holder}, so it is closed unless a rule names its host and port\n"));
        return Ok(false);
    }
    if is_internal {
        say(&format!("{target} is allowed: the private preset, as long as this internal name has a private address\n"));
        return Ok(true);
    }
    let origin = network.origin_of(&decision.reason).map(|origin| format!(" ({origin})")).unwrap_or_default();
    say(&format!("{target} is {}: {}{origin}\n", if decision.allowed { "allowed" } else { "denied" }, decision.reason));
    if matches!(decision.reason, Reason::Drop(_)) {
        say("The caller gets no answer, and that is only a notice.\n");
    } else if !decision.allowed && network.expects(&target.host, Some(target.port)) {
        say("The policy expects that, so a refusal is only a notice.\n");
    } else if matches!(&target.host, Host::Name(name) if network.takes_for_made_up(name.as_str())) {
        say("Its ending is no public top-level domain, so the lookup fails, and that is only a notice.\n");
    }
    Ok(decision.allowed)
}

fn explain_request(network: &NetworkPolicy, method: &str, url: &str, target: &Target) -> bool {
    let url = url.trim().parse::<http::Uri>().unwrap_or_default();
    let (method, scheme) = (&method.to_ascii_uppercase(), &url.scheme_str().unwrap_or_default().to_ascii_lowercase());
    let path = &RequestPath::new(url.path());
    let (is_allowed, why) = match network.rule_for(&HttpRequest { method, scheme, target, path }) {
        Some(rule) => (true, format!("the rule {} ({})", rule.value, rule.origin)),
        None if network.audits(target) => (true, Reason::Audit.to_string()),
        None => (false, Reason::NoRule.to_string()),
    };
    say(&format!(
        "{method} {} at {target} is {}: {why}\n",
        path.as_str(),
        if is_allowed { "allowed" } else { "denied" }
    ));
    is_allowed
}

fn explain_variable(name: &str, effective: Effective<RunKeys>) -> Result<bool, String> {
    let (passes, why) = run::Outer::explain(name, &effective.load()?);
    say(&format!("{why}\n"));
    Ok(passes)
}

fn suggest(folders: &[PathBuf]) -> Result<bool, String> {
    let mut suggestion = Suggestion::default();
    for folder in folders {
        let seen = report::read(folder).map_err(|error| format!("cannot read {}: {error}", folder.display()))?;
        if !seen.omitted.is_empty() {
            crate::trace::flush();
            eprintln!(
                "contain-tests: {} lists only some of what its run did, so the policy may lack rules",
                folder.display()
            );
        }
        seen.reached.iter().for_each(|reached| suggestion.connection(&reached.target, false));
        seen.policy.iter().for_each(|policy| suggestion.carry_over(&policy.effective));
        let went_out = seen.requests.iter().filter(|it| it.source == Source::Network);
        went_out.for_each(|it| suggestion.request(&it.request));
        let was_read = |target: &str| {
            seen.requests
                .iter()
                .any(|it| policy::request_target(&it.request).is_some_and(|it| it.to_string() == target))
        };
        for Finding { rule, level, subject, fix, .. } in &seen.findings {
            let (value, fix) = (
                fix.in_policy().and_then(|fix| fix.value.as_deref()),
                fix.in_policy().map(|fix| (fix.action, fix.key)),
            );
            match (rule, level) {
                (Rule::HttpDenied, _) if fix == Some((Action::Add, Key::NetworkHttp)) => {
                    suggestion.request(value.unwrap_or_default())
                }
                (Rule::EgressDenied, _) if fix.is_none() && was_read(subject) => {}
                (Rule::EgressDenied | Rule::DnsDenied | Rule::UncontainedService, _)
                    if fix == Some((Action::Keep, Key::NetworkExpect)) =>
                {
                    suggestion.stays_blocked(subject)
                }
                (Rule::EgressDenied, _) if fix == Some((Action::Keep, Key::NetworkDrop)) => {
                    suggestion.stays_dropped(subject)
                }
                (_, Level::Notice) => {}
                (Rule::EgressDenied, _) => suggestion
                    .connection(subject, *level == Level::Error && fix != Some((Action::Add, Key::NetworkAllow))),
                (Rule::UncontainedService, _) => suggestion.connection(subject, true),
                (Rule::DnsDenied, _) => suggestion.stays_blocked(subject),
                (Rule::VariableRemoved, _) => suggestion.variable(subject),
                _ => {}
            }
        }
    }
    write_whole(&crate::github::defuse(&suggestion.to_yaml())).map(|()| true)
}

fn diff(old: &Path, new: &Path) -> Result<bool, String> {
    let workspace = run::find_workspace(None)?;
    let load = |file| settings::load(&workspace, Some(file), Layer::default()).map_err(|error| error.to_string());
    let widenings = policy::widenings(&load(old)?, &load(new)?).map_err(|error| error.to_string())?;
    say_widenings(&widenings, Some(new));
    if widenings.is_empty() {
        say(&format!("{} allows nothing that {} does not.\n", new.display(), old.display()));
    }
    Ok(widenings.is_empty())
}

fn export(Export { format, name, namespace, selector, effective }: Export) -> Result<bool, String> {
    let format = match format {
        Manifest::Kubernetes => export::Format::Kubernetes,
        Manifest::Cilium => export::Format::Cilium,
    };
    let pods = export::Pods::new(name, namespace, &selector)?;
    let exported = export::export(effective.load()?.network, format, &pods)?;
    exported.warnings.iter().for_each(|warning| _ = writeln!(std::io::stderr(), "contain-tests: warning: {warning}"));
    write_whole(&exported.manifest).map(|()| true)
}
