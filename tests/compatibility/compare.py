"""Runs each public suite contained and not. scripts/compatibility names this file; the plain lab leaves it out."""

import hashlib
import json
import os
import shlex

import pytest

from benchmark.measure import Contender, contained, hand_over_files, run_once
from compatibility.catalog import SUITES
from compatibility.suite import check_out
from compatibility.table import LONG, Result
from harness import BINARY
from harness.job import Job
from suites.sameness import counted

SHORT_ROUNDS, LONG_ROUNDS = 1, 3


def run_afresh(suite, side, options):
    """Each run gets a new job, so that none profits from what another compiled. Returns it with its alarms."""
    job = Job()
    check_out(job, suite)
    command = ["bash", "-c", suite.command]
    contender = contained(command, *options) if side == "contained" else Contender(side, command)
    hand_over_files([contender])
    sample = run_once(job, contender, weigh=False)
    # The guest cannot write there.
    if os.access(suite.folder, os.W_OK):
        (suite.folder / f"{side}.log").write_text(sample.text)
    if side != "contained":
        return sample, []
    report = json.loads((sample.out / "report.json").read_text())
    findings = [it for it in report["findings"] if it["level"] != "notice" and it["rule"] != "test-failed"]
    warnings = [note["text"] for note in report["notes"] if note["level"] == "warning"]
    return sample, [f"{it['rule']} {it['subject']}" for it in findings] + warnings


@pytest.mark.parametrize("suite", SUITES, ids=lambda suite: suite.name)
def test_the_counts_are_the_same(request, far, suite):
    is_timed, added = map(request.config.getoption, ("--timed", "--run-option"))
    if not added:
        Result.file(suite).unlink(missing_ok=True)
    options = [*added, *shlex.split(suite.options)]
    seconds, outcomes, alarms = {"contained": [], "uncontained": []}, {}, []

    def play_round():
        # The side that goes first alternates, so that a drift of the machine favours neither.
        # A cold start counts against the sandbox.
        for side in sorted(seconds, reverse=len(seconds["contained"]) % 2 == 1):
            sample, raised = run_afresh(suite, side, options)
            seconds[side].append(sample.seconds)
            outcomes[side] = (counted(sample, suite.parse), sample.code)
            alarms.extend(raised)
            print(
                f"\n{suite.name}, {side}: {outcomes[side]} in {sample.seconds:.1f} s",
                end="",
            )
        logs = f"the output is in {suite.folder}"
        assert (outcomes["contained"], alarms) == (outcomes["uncontained"], []), logs
        assert outcomes["contained"][0][0] > 0, logs

    play_round()
    # With a margin, since the median may yet make it a long one.
    rounds = LONG_ROUNDS if seconds["uncontained"][0] >= 0.9 * LONG else SHORT_ROUNDS
    for _ in range(rounds - 1 if is_timed else 0):
        play_round()
    program = hashlib.sha256(BINARY.read_bytes()).hexdigest()
    if not added:
        Result(outcomes["contained"][0], program, seconds if is_timed else None).save(suite)
