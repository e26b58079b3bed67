"""Runs some public suites in a real container with no privilege, contained and not. It runs only when named."""

import shlex

import pytest

from compatibility.catalog import SUITES
from compatibility.suite import FETCHED, check_out
from harness import UID, job_container
from suites.sameness import alarms, counted

# These pass in the container's bare image, and are quick.
NAMES = ["click", "flask", "jinja2"]


@pytest.mark.parametrize("suite", [it for it in SUITES if it.name in NAMES], ids=lambda suite: suite.name)
def test_the_counts_are_the_same(job, containers, monkeypatch, suite):
    suites = {"type": "bind", "source": str(FETCHED), "destination": str(FETCHED), "options": ["rbind", "ro"]}
    mounts = [*job_container.mounts(), suites]
    monkeypatch.setattr(job_container, "mounts", lambda: mounts)
    check_out(job, suite)
    container, command = containers(UID), shlex.split(f"{suite.venv}/bin/{suite.command}")
    run, bare = container.contain(command), container.run(command)
    counts = counted(bare, suite.parse)
    print(suite.name, counts)
    assert (run.report["backend"], counted(run, suite.parse)) == ("landlock", counts) and counts[0] > 0, run
    assert [alarm for alarm in alarms(run) if alarm[0] != "test-failed"] == []
