//! The process that parses: it reads a job, scans on all cores, and writes the result.

use std::collections::HashMap;
use std::io::{self, BufWriter, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};

use policy::secret_names::looks_secret;
use policy::{Host, Key, Layer, Policy, Preset, Target, is_internal_name};

use super::analysis::{Context, Language, analyse};
use super::{Job, RELEVANT_KEYS, Scan, Skipped, Task, Unparsed, source};

/// The only argument of a worker.
pub const ARGUMENT: &str = "__scan";

const MOST_FINDINGS: usize = 10_000;
const STACK_BYTES: usize = 64 << 20;

pub fn main() -> ExitCode {
    serve().inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn serve() -> io::Result<()> {
    rustix::thread::set_no_new_privs(true)?;
    let mut text = Vec::new();
    io::stdin().read_to_end(&mut text)?;
    let mut output = BufWriter::new(io::stdout());
    match serde_json::from_slice(&text)? {
        Task::Scan(job) => serde_json::to_writer(&mut output, &scan(&job)?)?,
        Task::Skips(job) => serde_json::to_writer(&mut output, &job.answer())?,
    }
    io::Write::flush(&mut output)
}

fn scan(job: &Job) -> io::Result<Scan> {
    let mut layer = Layer::default();
    RELEVANT_KEYS.into_iter().zip(job.policy.clone()).for_each(|(key, values)| layer.option(key, values));
    let mut policy = layer.into_policy(&job.workspace).map_err(io::Error::other)?;
    policy.network.http.recorded = job.recorded.iter().flat_map(|target| target.parse()).collect();
    policy.network.http.record = job.record.iter().flat_map(|rule| rule.parse()).collect();

    let is_provided = |name: &str| {
        let is_named = policy.env.allow.matches(name) || policy.has_decoy(name);
        (is_named || job.provided.iter().any(|own| own == name)) && !policy.env.removes(name)
    };
    let opening = [Key::NetworkAllow, Key::NetworkHttp, Key::NetworkStubs, Key::EnvInject];
    let opened = opening.into_iter().flat_map(|key| policy.values(key)).map(|rule| rule.value);
    let opened: Vec<String> = opened.chain(job.recorded.iter().chain(&job.record).cloned()).collect();
    let shared_files = Mutex::new(HashMap::<PathBuf, Option<String>>::new());
    let read = |path: &Path| {
        let mut known = shared_files.lock().unwrap_or_else(PoisonError::into_inner);
        known.entry(path.into()).or_insert_with(|| source::read(&job.root, path).ok()).clone()
    };
    let context = Context {
        is_secret: &|name| (looks_secret(name) || policy.secret_names.matches(name)) && !is_provided(name),
        is_denied: &|host, port| is_denied(&policy, host, port),
        opens_domain: &|ending| opened.iter().any(|rule| rule.contains(ending)),
        is_provided: &is_provided,
        has_database: job.has_database,
        workspace: &job.workspace,
        read: &read,
    };
    let mut scan = scan_all(job, &context)?;
    scan.findings.sort_by(|one, other| (&one.file, one.line, one.rule).cmp(&(&other.file, other.line, other.rule)));
    scan.skipped.sort_by(|one, other| one.file.cmp(&other.file));
    scan.unparsed.sort_by(|one, other| one.file.cmp(&other.file));
    Ok(scan)
}

fn scan_all(job: &Job, context: &Context<'_>) -> io::Result<Scan> {
    let (next, total) = (AtomicUsize::new(0), Mutex::new(Scan::default()));
    let work = || {
        while let Some(file) = job.files.get(next.fetch_add(1, Ordering::Relaxed)) {
            let Some(language) = Language::of(file) else { continue };
            let analysed = source::read(&job.root, file).and_then(|text| {
                let analysis = analyse(file, language, &text, context).map_err(|why| why.to_string())?;
                Ok((analysis, memchr::memchr_iter(b'\n', text.as_bytes()).count() as u64))
            });
            let mut scan = total.lock().unwrap_or_else(PoisonError::into_inner);
            match analysed {
                Err(reason) => scan.skipped.push(Skipped { file: file.to_string_lossy().into(), reason }),
                Ok((mut analysis, lines)) => {
                    let room = (MOST_FINDINGS - scan.findings.len()).min(analysis.findings.len());
                    scan.unlisted += analysis.findings.split_off(room).len() as u64;
                    scan.findings.extend(analysis.findings);
                    scan.unparsed
                        .extend(analysis.unparsed.map(|line| Unparsed { file: file.to_string_lossy().into(), line }));
                    (scan.files, scan.lines, scan.silenced) =
                        (scan.files + 1, scan.lines + lines, scan.silenced + analysis.silenced);
                }
            }
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(job.files.len());
    std::thread::scope(|scope| {
        (0..threads)
            .try_for_each(|_| std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).map(drop))
    })?;
    Ok(total.into_inner().unwrap_or_else(PoisonError::into_inner))
}

/// As a run would decide, as far as that is known without a lookup. Without a port, one allowed port is enough.
fn is_denied(policy: &Policy, host: &str, port: Option<u16>) -> bool {
    let (network, Ok(host)) = (&policy.network, host.trim_matches(['[', ']']).parse::<Host>()) else { return false };
    match &host {
        Host::Name(name) if name.as_str().ends_with(".invalid") || (port.is_none() && network.allows_name(name)) => {
            false
        }
        Host::Name(name)
            if is_internal_name(name.as_str())
                && !network.mentions_name(name)
                && *network.preset == Preset::Private =>
        {
            false
        }
        Host::Name(name) if port.is_none() && network.handling_of_name(name).is_some() => false,
        _ if network.handling(&Target { host: host.clone(), port: port.unwrap_or(443) }).is_some() => false,
        Host::Name(name) if network.takes_for_made_up(name.as_str()) => false,
        // The tests' own servers are there.
        Host::Name(name) if name.is_localhost() => false,
        Host::Address(address) if address.is_loopback() || address.is_unspecified() => false,
        _ => !network.judge(&Target { host, port: port.unwrap_or(443) }).allowed,
    }
}
