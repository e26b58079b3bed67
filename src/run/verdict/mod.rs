//! From what happened to what the report says of it.

mod counts;
mod generated;
mod reported;
pub mod skips;

use policy::finding::{Finding, Level, PolicyFix, Rule};
use policy::{FailOn, Policy};
use sys::Beneath;

use super::limits::{Budget, Limit};
use super::prepare::Prepared;
use super::supervise::{Context, Finished};
use crate::events::{Event, Recorder};
use crate::report::{Control, Note, Report, Results, Usage, Verdict};
pub use reported::Reported;

const MOST_RUNNING_NAMED: usize = 10;

/// Completes the counts, and finds the tests that should have run and did not. `tree` is the workspace as it was left.
pub fn judge_tests(
    report: &mut Report,
    context: &Context<'_>,
    prepared: &Prepared,
    finished: &mut Finished,
    tree: &Beneath,
    reported: &Reported,
    results: &mut Results,
) {
    let was_stopped = finished.cancelled_by.is_some() || !finished.limits.is_empty() || !finished.has_run_tests;
    let status = finished.ending.as_ref().filter(|_| !was_stopped).map(|ending| ending.status);
    let outcomes = &mut finished.outcomes;
    let not_run = generated::check(context, report, results, reported, outcomes);
    // A run that was stopped may just not have reached them.
    not_run.into_iter().filter(|_| status.is_some()).for_each(|finding| context.recorder.finding(finding));
    let skips = skips::Skips { prepared, places: context.places, tree, misses: &outcomes.misses };
    let skipped = skips.findings(std::mem::take(&mut outcomes.skips), results);
    skipped.into_iter().for_each(|finding| context.recorder.finding(finding));
    report.notes.extend(counts::complete(results, outcomes, &reported.retried, status));
}

pub fn record_limits(finished: &Finished, budget: &Budget, recorder: &Recorder) {
    for limit in finished.limits.iter().collect::<std::collections::BTreeSet<_>>() {
        let (name, mut value) = (limit.option(), budget.value(*limit));
        let finding = if *limit == Limit::Timeout && budget.is_step_out_of_time() {
            value = "timeout-minutes".into();
            Finding::new(Rule::LimitHit, name, "The run was stopped just before the step's timeout-minutes were up")
                .with_fix("Look for a runaway test, or raise the step's timeout-minutes.")
        } else {
            Finding::new(Rule::LimitHit, name, format!("The run hit its {name} cap of {value}"))
                .with_policy_fix(PolicyFix::raise(limit.key()), "Look for a runaway test, or raise {key} (--{option}).")
        };
        recorder.event(&Event::Limit { limit: name, value: &value });
        let running = if *limit == Limit::Timeout { &*finished.outcomes.unfinished } else { &[] };
        if running.is_empty() || finished.outcomes.has_gaps {
            recorder.finding(finding);
            continue;
        }
        for culprit in running.iter().take(MOST_RUNNING_NAMED) {
            let message =
                format!("{}, while {} was running", finding.message, culprit.short_test().unwrap_or("a test"));
            recorder.finding(Finding { message, ..finding.clone() }.by(culprit.clone()));
        }
    }
}

pub fn record_leftovers(finished: &Finished, recorder: &Recorder) {
    for (program, count) in finished.ending.iter().flat_map(|ending| &ending.left) {
        let message = format!("{program} was still running when the command ended, and was killed");
        recorder.finding(Finding { count: *count, ..Finding::new(Rule::ProcessLeft, program, message) });
    }
}

/// Fills in what was enforced, what was used, and what the reader should know of both.
pub fn describe(report: &mut Report, finished: &Finished, policy: &Policy, events_dropped: u64) {
    let own = ["environment", "timeout", "disk", "output"].into_iter();
    let own = own
        .chain(policy.limits.cpu_time.as_ref().map(|_| "cpu-time"))
        .chain(policy.databases.first().map(|_| "database"));
    let kernel_audit = ("kernel-audit", finished.outcomes.kernel_records_lost.is_some());
    for (name, is_enforced) in own.map(|name| (name, true)).chain([kernel_audit]).chain(finished.sandbox.controls()) {
        report.controls.insert(name.into(), if is_enforced { Control::Enforced } else { Control::Unavailable });
    }
    report.route = finished.sandbox.route().map(|route| route.name().into());
    if let Some(backend) = finished.sandbox.backend().filter(|backend| *backend != *policy.backend) {
        report.backend = backend.to_string();
        let text = format!("There is no way to make namespaces here, so the tests ran under the {backend} backend.");
        report.notes.push(Note { level: Level::Notice, text });
    }
    report.usage = Some(Usage {
        wall_seconds: finished.wall_time.as_millis() as f64 / 1000.0,
        cpu_seconds: finished.used.cpu_time.as_millis() as f64 / 1000.0,
        peak_memory_bytes: finished.used.memory,
    });

    let mut warn = |text| report.notes.push(Note { level: Level::Warning, text });
    for socket in &policy.files.sockets {
        warn(format!(
            "The tests had full use of what listens on {}; containment does not cover what that can do.",
            socket.display()
        ));
    }
    finished.warnings.iter().cloned().for_each(&mut warn);
    finished.sandbox.inside().skipped.iter().for_each(|failure| warn(format!("Left out of the sandbox: {failure}.")));
    for name in &finished.still_open {
        warn(format!("{name} is closed by name only: the runner's DNS gave no whole answer about it."));
    }
    if events_dropped > 0 {
        warn(format!(
            "events.jsonl reached its size limit, and {events_dropped} events were dropped. The findings' counts are complete."
        ));
    }
    if let Some(lost @ 1..) = finished.outcomes.kernel_records_lost {
        warn(format!("A flood made the kernel audit miss {lost} system calls. What is refused stayed refused."));
    }
    if finished.packets_unhandled > 0 {
        warn(format!(
            "A flood made the gateway drop {} packets. None of them left the sandbox.",
            finished.packets_unhandled
        ));
    }
}

/// The first verdict that applies.
pub fn decide(report: &mut Report, finished: &Finished, fail_on: FailOn) {
    let listed = report.findings.iter().map(|finding| (finding.rule, finding.level));
    let mut all = listed.chain(report.omitted.iter().map(|more| (more.rule, more.level)));
    let violated = all.any(|(rule, level)| rule.can_violate() && fail_on.trips(level));
    (report.verdict, report.exit_code) =
        match (finished.cancelled_by, finished.ending.as_ref().map(|ending| ending.status)) {
            (Some(signal), _) => (Verdict::Cancelled, 128 + signal as u8),
            _ if !finished.limits.is_empty() => (Verdict::Limited, 124),
            _ if violated => (Verdict::Violated, 123),
            (_, Some(0)) => (Verdict::Passed, 0),
            (_, Some(status)) => (Verdict::Failed, status),
            (_, None) => (Verdict::Error, 125),
        };
}
