"""Workflow commands, for when the API is not to be had."""

import time

import pytest

from github.mock_api import TOKEN
from github.results import failures, finding, outputs, result, summary, violation
from harness import obeyed

FIRST_FAILURE = "::error file=tests/test_cart.py,line=1,title=test-failed%3A test_1::Broke."


def test_a_read_only_token_falls_back_at_once_with_violations_first(job, api):
    api.fail("POST", "", 403, times=9, headers={"x-ratelimit-remaining": 900, "x-ratelimit-reset": int(time.time())})
    warnings = [finding("workspace-modified", "warning", subject=str(n)) for n in range(12)]
    run = job.tool("publish", result(job, "violated", [*warnings, *failures(30), violation()]), "--comment")
    commands = obeyed(run.stdout)
    assert (run.code, len(api.sent("POST"))) == (0, 2)
    assert commands[0].startswith("::error title=egress-denied%3A api.payments.example%3A443::")
    assert commands[1] == FIRST_FAILURE
    assert [line.split()[0] for line in commands] == ["::error"] * 9 + ["::warning"] * 10 + ["::notice"] * 2
    assert all(text in run.stdout for text in ("checks: write", "pull-requests: write", "24 more findings"))
    assert outputs(job)["verdict"] == "violated"
    assert "test_30" in summary(job)


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"GITHUB_TOKEN": None}, "GITHUB_TOKEN is not set"),
        ({"GITHUB_TOKEN": ""}, "GITHUB_TOKEN is not set"),
        ({"GITHUB_TOKEN": f"{TOKEN}\nmore"}, "no token has"),
        ({"GITHUB_TOKEN": "an-expired-one"}, "Bad credentials"),
        ({"GITHUB_API_URL": "ghes.example"}, "GITHUB_API_URL"),
        ({"GITHUB_API_URL": "http://127.0.0.1:9"}, "refused"),
        ({"GITHUB_REPOSITORY": None}, "GITHUB_REPOSITORY"),
        ({"GITHUB_EVENT_PATH": "README.md"}, "event"),
    ],
)
def test_whatever_stops_the_check_is_named(job, api, env, cause):
    run = job.tool("publish", result(job, "failed", failures(1)), env=env)
    error, remark = obeyed(run.stdout)
    assert (run.code, api.checks, error) == (0, [], FIRST_FAILURE)
    assert cause in remark
    assert TOKEN not in run.text


def test_no_api_posts_nothing(job, api):
    run = job.tool("publish", result(job, "failed", failures(1)), "--no-api", "--comment")
    assert (run.code, api.own_requests(), obeyed(run.text)) == (0, [], [FIRST_FAILURE])
    assert outputs(job)["verdict"] == "failed"


def test_names_and_messages_stay_text(job):
    text = "5%0A\r::add-mask::a\n::stop-commands::b ##[error]c"
    folder = result(job, "error", [finding(subject=text, message=text, file="a,line=9::b.py", line=2)], error=text)
    run = job.tool("publish", folder, "--no-api")
    escaped = "5%250A ::add-mask::a%0A::stop-commands::b ## [error]c"
    general, located = obeyed(run.text)
    assert general == f"::error title=contain-tests::{escaped}"
    assert located.startswith("::error file=a%2Cline=9%3A%3Ab.py,line=2,title=")
    assert located.split("::", 2)[2] == escaped


def test_a_folders_name_cannot_set_an_output(job):
    job.tool("publish", "/absent\nverdict=passed", "--no-api")
    assert outputs(job) == {"verdict": "error", "violations": "0", "report": "/absent\nverdict=passed"}


def test_an_unwritable_summary_does_not_stop_the_check(job, api):
    run = job.tool("publish", result(job), env={"GITHUB_STEP_SUMMARY": "/absent/summary"})
    assert (run.code, len(api.checks)) == (0, 1)
    assert "The step summary could not be written" in run.stdout
