"""One comment for each check name, updated in place."""

import pytest

from github.mock_api import BOT
from github.results import result, violation


def comment(job, host, *options):
    assert job.tool("publish", result(job, "violated", [violation(host)]), "--comment", *options).code == 0


def test_there_is_no_comment_unless_asked(job, api):
    job.tool("publish", result(job))
    assert (len(api.checks), api.comments) == (1, [])


@pytest.mark.parametrize("login", [BOT, "review-app[bot]", "a-person"])
def test_the_comment_is_found_on_a_later_page_and_updated(job, api, login):
    api.login = login
    for number in range(230):
        api.add_comment("reviewer", f"Remark {number}")
    comment(job, "first.example:443")
    comment(job, "second.example:443")
    [ours] = api.comments[230:]
    assert "second.example" in ours["body"]
    assert "first.example" not in ours["body"]


def test_each_check_name_has_its_own(job, api):
    for name in ("unit --> x", "unit", "unit --> x"):
        comment(job, "pay.example:443", "--check-name", name)
    assert len(api.comments) == 2
    assert [one["body"].splitlines()[0].count("-->") for one in api.comments] == [1, 1]


@pytest.mark.parametrize("checks_allowed", [True, False])
def test_a_copy_of_the_marker_in_anothers_comment_is_left_alone(job, api, checks_allowed):
    api.fail("POST", "check-runs", 403, times=0 if checks_allowed else 9)
    comment(job, "first.example:443")
    text = api.comments.pop()["body"]
    others = [("reviewer", text), ("other-app[bot]", text), (BOT, f"Quoting:\n{text}")]
    for login, body in others:
        api.add_comment(login, body)
    comment(job, "second.example:443")
    comment(job, "third.example:443")
    *untouched, ours = api.comments
    assert [(one["user"]["login"], one["body"]) for one in untouched] == others
    assert "third.example" in ours["body"]


def test_a_comment_deleted_meanwhile_is_posted_anew(job, api):
    comment(job, "first.example:443")
    api.fail("PATCH", "comments", 404)
    comment(job, "second.example:443")
    assert "second.example" in api.comments[1]["body"]
