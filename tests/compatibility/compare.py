"""Runs each public suite contained and not. scripts/compatibility names this file; the plain lab leaves it out."""

import shlex
import shutil

import pytest

from compatibility.catalog import SUITES, WARM_HOME, check_out
from harness import HOME
from suites.sameness import alarms, counted, install_rustup

HEADER = ["Suite", "Language", "Command", "Uncontained", "Contained", "Warnings and errors"]


@pytest.fixture(scope="module")
def table():
    rows = [HEADER, ["---"] * len(HEADER)]
    yield rows
    print("\n\nCounts are passed / failed / skipped.\n", *(f"| {' | '.join(row)} |" for row in rows), sep="\n")


@pytest.mark.parametrize("suite", SUITES, ids=lambda suite: suite.name)
def test_the_counts_are_the_same(job, table, suite):
    check_out(job, suite)
    shutil.copytree(WARM_HOME, HOME, symlinks=True, dirs_exist_ok=True)
    install_rustup(job)
    # Contained first, so that both start from the same files.
    contained, bare = (run(shlex.split(suite.command)) for run in (job.contain, job.bare))
    outside, inside = counted(bare, suite.parse), counted(contained, suite.parse)
    raised = [alarm for alarm in alarms(contained) if alarm[0] != "test-failed"]
    cells = [" / ".join(map(str, counts)) for counts in (outside, inside)]
    table.append([f"{suite.name} {suite.version}", suite.language, f"`{suite.command}`", *cells, str(len(raised))])
    assert outside[0] > 0, bare
    assert (inside, contained.code, raised) == (outside, bare.code, []), f"{contained}\n{bare}"
