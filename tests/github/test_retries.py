"""A failing API: retries are bounded, wait as told, and never write anything twice."""

import contextlib
import time

import pytest

from github.mock_api import MockApi
from github.results import failures, result
from harness import obeyed


@pytest.mark.parametrize("applied", [True, False], ids=["landed", "lost"])
@pytest.mark.parametrize("status", [None, 502], ids=["no-answer", "502"])
@pytest.mark.parametrize("write", [("POST", "check-runs"), ("PATCH", "check-runs"), ("POST", "comments")], ids="-".join)
def test_a_write_of_unknown_fate_happens_exactly_once(job, api, write, status, applied):
    api.fail(*write, status, applied=applied)
    run = job.tool("publish", result(job, "failed", failures(120)), "--comment", "--check-name", "a & b/é")
    assert (api.faults[0].times, len(api.checks), len(api.comments), obeyed(run.text)) == (0, 1, 1, [])
    assert [one["start_line"] for one in api.annotations] == list(range(1, 121))


def test_a_silent_server_times_out(job, api):
    api.fail("POST", "", applied=True, silence=80)
    run = job.tool("publish", result(job))
    assert (len(api.checks), obeyed(run.text)) == (1, [])
    assert 20 <= run.seconds < 60


def test_an_earlier_check_of_the_same_name_is_not_taken_for_ours(job, api):
    job.tool("publish", result(job))
    api.fail("POST", "check-runs", 500)
    job.tool("publish", result(job, "failed"))
    assert [check["conclusion"] for check in api.checks] == ["success", "failure"]


def test_a_write_is_not_repeated_when_looking_fails(job, api):
    api.fail("POST", "check-runs", 502, applied=True)
    api.fail("GET", "check-runs", 404)
    run = job.tool("publish", result(job, "failed", failures(1)))
    assert (len(api.sent("POST")), len(api.checks)) == (1, 1)
    assert obeyed(run.stdout)[0].startswith("::error file=tests/test_cart.py")


def test_retries_end(job, api):
    api.fail("POST", "", 503, times=99)
    run = job.tool("publish", result(job, "failed", failures(1)))
    assert (run.code, len(api.sent("POST"))) == (0, 4)
    assert "503" in obeyed(run.stdout)[1]


def test_only_annotations_that_did_not_arrive_become_commands(job, api):
    api.fail("PATCH", "", 422, times=3)
    run = job.tool("publish", result(job, "failed", failures(52)))
    first, second, remark = obeyed(run.stdout)
    assert (len(api.annotations), api.checks[0]["conclusion"]) == (50, "failure")
    assert ("line=51," in first, "line=52," in second, "lacks 2 annotations" in remark) == (True, True, True)


@pytest.mark.parametrize("status", [403, 429])
def test_retry_after_is_honoured(job, api, status):
    api.fail("POST", "", status, headers={"Retry-After": 2})
    job.tool("publish", result(job))
    first, second = api.requests
    assert second.time - first.time >= 2
    assert len(api.checks) == 1


def test_a_used_up_allowance_is_waited_for(job, api):
    reset = int(time.time()) + 3
    api.fail("POST", "", 403, headers={"x-ratelimit-remaining": 0, "x-ratelimit-reset": reset})
    job.tool("publish", result(job))
    assert time.time() >= reset
    assert (len(api.requests), len(api.checks)) == (2, 1)


@pytest.mark.parametrize("seconds", [3600, 2**63 - 1])
def test_a_long_rate_limit_is_neither_waited_for_nor_ignored(job, api, seconds):
    api.fail("POST", "", 429, headers={"Retry-After": seconds})
    run = job.tool("publish", result(job, "failed", failures(1)), "--comment")
    assert (run.code, len(api.own_requests())) == (0, 1)
    assert run.seconds < 10
    assert "rate limit" in obeyed(run.stdout)[1]


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_renamed_repository_gets_its_check_and_comment(job, api, status):
    api.renamed = status
    run = job.tool("publish", result(job, "failed", failures(60)), "--comment")
    assert (len(api.checks), len(api.annotations), len(api.comments), obeyed(run.stdout)) == (1, 60, 1, [])


def test_the_token_does_not_follow_a_redirect_to_another_server(job, api):
    with contextlib.closing(MockApi()) as other:
        api.fail("POST", "", 307, headers={"Location": f"{other.url}/repos/org/shop/check-runs"})
        run = job.tool("publish", result(job))
    assert (len(api.requests), other.requests) == (1, [])
    assert "leaves GITHUB_API_URL" in obeyed(run.stdout)[0]


def test_a_circle_of_redirects_ends(job, api):
    api.fail("POST", "", 307, times=99, headers={"Location": "check-runs"})
    run = job.tool("publish", result(job))
    assert len(api.requests) == 6
    assert "redirected more than 5 times" in obeyed(run.stdout)[0]
