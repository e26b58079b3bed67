"""What GitHub refuses costs that part alone."""

import pytest

from github.results import failures, finding, result
from harness import obeyed


def lines(api):
    return [one["start_line"] for one in api.annotations]


@pytest.mark.parametrize(("count", "refused"), [(1, [1]), (2, [1]), (120, [1, 50, 77, 120])])
def test_a_refused_annotation_is_the_only_one_lost(job, api, count, refused):
    api.dislikes = lambda part: isinstance(part, dict) and part["start_line"] in refused
    run = job.tool("publish", result(job, "failed", failures(count)))
    assert [check["conclusion"] for check in api.checks] == ["failure"]
    assert lines(api) == [line for line in range(1, count + 1) if line not in refused]
    *errors, remark = obeyed(run.stdout)
    assert [int(error.split("line=")[1].split(",")[0]) for error in errors] == refused
    assert "Validation Failed: CheckRun output invalid" in remark


def test_the_search_for_refused_annotations_ends(job, api):
    api.dislikes = lambda part: isinstance(part, dict) and part["start_line"] <= 100
    run = job.tool("publish", result(job, "failed", failures(150)))
    assert lines(api) == list(range(101, 151))
    assert len(api.own_requests()) <= 65
    assert "lacks 100 annotations" in run.stdout


@pytest.mark.parametrize("count", [0, 60])
def test_a_refused_summary_costs_neither_the_check_nor_the_comment(job, api, count):
    api.dislikes = lambda part: isinstance(part, str) and "odd" in part
    run = job.tool("publish", result(job, "failed", [finding(subject="odd"), *failures(count)]), "--comment")
    assert (api.checks[0]["conclusion"], len(api.annotations)) == ("failure", count)
    assert "refused the whole summary" in api.checks[0]["output"]["summary"]
    assert "refused the whole summary" in api.comments[0]["body"]
    assert "lacks its summary" in run.stdout


def test_characters_above_the_basic_plane_are_spelled_out(job, api):
    job.tool("publish", result(job, "violated", [finding("egress-denied", subject="😀", message="é 😀", file="a.py")]))
    assert [one["message"] for one in api.annotations] == ["é \\u{1f600}"]
    assert len(api.own_requests()) == 1
