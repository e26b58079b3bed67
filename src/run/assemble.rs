//! Puts the report together once the tests have ended.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use policy::finding::{Level, Rule};
use protocol::{Failure, Step};
use sys::signals;

use super::limits::Limit;
use super::prepare::Prepared;
use super::supervise::{Context, Finished};
use super::verdict::Reported;
use super::{advice, decoys, docker, record, review, shared_databases, verdict, workspace};
use crate::events::{Event, MOST_REACHED_LISTED, TEST_EVENTS, TestState};
use crate::report::{self, Note, Omitted, Ran, Reached, Report, Requested, Results, Sources};
use crate::trace::OrTrace;

const MOST_FLAKY_LISTED: usize = 1000;

/// Fills in all that is known even if it fails.
pub fn assemble(
    report: &mut Report,
    context: &Context<'_>,
    prepared: &Prepared,
    finished: &mut Finished,
) -> Result<(), Failure> {
    let Context { policy, recorder, places, .. } = *context;
    // A run that is cancelled by now still keeps its outputs. A further signal stops that.
    finished.cancelled_by = finished.cancelled_by.or(signals::take());
    let collected = workspace::collect(&*finished.sandbox, context, prepared).inspect_err(|_| {
        _ = close_the_record(report, context, prepared, finished, Results::default()).or_trace("close the record")
    })?;
    let sources = Sources::new(collected.tree, &places.workspace, places.repository_root(), &places.cwd);
    let (readers, tails): (Vec<_>, Vec<_>) =
        finished.streams.drain(..).map(|heard| (heard.results, heard.tail)).unzip();
    let hooked = std::mem::take(&mut finished.outcomes.files);
    let mut ran = BTreeSet::new();
    let mut reported = Reported::new(&finished.outcomes);
    let mut log_test = |named @ Ran { test, file, state, is_flaky }: Ran| {
        reported.add(&named);
        // The hooks have logged their files' tests already, perhaps under other names.
        if file.is_none_or(|file| !hooked.contains(file)) {
            let shown = file.map(|file| recorder.redact(file));
            recorder.event(&Event::Test { test, file: shown.as_deref(), outcome: state, flaky: is_flaky });
            let has_room = hooked.len() + ran.len() < record::MOST_FILES;
            ran.extend(file.filter(|_| has_room && state != TestState::Skipped).map(String::from));
        }
    };
    let redact = |text: &str| recorder.redact(text).into_owned();
    let identities = &finished.outcomes.identities;
    let mut results = report::collect(&sources, &collected.reports, identities, readers, &redact, &mut log_test);
    if results.unnamed > 0 {
        recorder.event(&Event::Dropped { of: TEST_EVENTS, count: Some(results.unnamed) });
    }
    ran.extend(hooked);
    report.notes = collected.kept.notes;
    report.notes.extend(decoys::unmatched(policy, prepared.decoys.as_deref()));
    let (masked, originals) = (&prepared.masked, &collected.kept.originals);
    let recorded = record::TestFiles { places, policy, masked, originals, left: sources.tree() }.record(&ran, report);
    finished.limits.extend(collected.kept.hit_disk_cap.then_some(Limit::Disk));
    verdict::judge_tests(report, context, prepared, finished, sources.tree(), &reported, &mut results);

    report.kept_files = collected.kept.files;
    finished.cancelled_by = finished.cancelled_by.or(signals::take());
    let output = String::from_utf8_lossy(&tails.join(&b'\n')).into_owned();
    let has_failed = finished.ending.as_ref().is_some_and(|ending| ending.status != 0);
    if has_failed
        && policy.docker_images.is_empty()
        && policy.files.sockets.is_empty()
        && !recorder.has_finding(Rule::DockerDenied)
    {
        docker::missed_in(&output).into_iter().for_each(|finding| recorder.finding(finding));
    }
    let written = close_the_record(report, context, prepared, finished, results);
    if has_failed && finished.cancelled_by.is_none() {
        report.notes.extend(advice::on_failure(&advice::Failed {
            output: &output,
            removed_variables: &prepared.environment.removed,
            hidden_files: &prepared.hidden_files,
            policy,
            route: finished.sandbox.route(),
            is_hidden: &|path: &Path| !prepared.plan.shows(path) && path.exists(),
        }));
    }
    report.notes.extend(advice::on_discarded(&collected.discarded));
    finished.trouble.take().or(collected.kept.trouble).map_or(Ok(()), Err)?;
    recorded.step("hash the test files")?;
    written.step("write events.jsonl")?;
    verdict::decide(report, finished, *policy.fail_on);
    Ok(())
}

/// Moves what the run saw into the report. Returns whether all of the log reached the disk.
fn close_the_record(
    report: &mut Report,
    context: &Context<'_>,
    prepared: &Prepared,
    finished: &Finished,
    results: Results,
) -> io::Result<()> {
    verdict::record_limits(finished, &prepared.budget, context.recorder);
    verdict::record_leftovers(finished, context.recorder);
    review::record_widenings(context.policy, context.places, context.recorder);
    let record = context.recorder.close();
    report.tests = results.counts;
    report.flaky_tests = results.flaky.into_iter().take(MOST_FLAKY_LISTED).collect();
    report.findings = record.findings.into_iter().chain(results.findings).collect();
    report.findings.sort_by_key(|finding| finding.rank());
    if context.policy.has_baseline {
        report.findings.iter_mut().for_each(|finding| finding.fix.point_at_input());
    }
    let omitted = record.omitted.into_iter().map(|(rule, level, count)| Omitted { rule, level, count });
    report.omitted = omitted.chain(results.omitted).collect();
    report.reached =
        record.reached.into_iter().map(|((test, target), count)| Reached { test, target, count }).collect();
    let requested = record.requested.into_iter();
    report.requests =
        requested.map(|((test, request, source), count)| Requested { test, request, source, count }).collect();
    if report.reached.len().max(report.requests.len()) == MOST_REACHED_LISTED {
        let text = format!("The list of what the tests reached ends at {MOST_REACHED_LISTED} rows; see events.jsonl.");
        report.notes.push(Note { level: Level::Notice, text });
    }
    report.notes.extend(shared_databases::notes(&report.reached, context.policy, context.outer));
    verdict::describe(report, finished, context.policy, record.events_dropped);
    record.written
}
