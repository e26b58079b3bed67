"""Findings are made at the tested commit, and shown on the pull request's head."""

import difflib
import json

import pytest

from github.results import finding, result, summary
from harness import BASE_SHA, HEAD_SHA, MERGE_SHA, obeyed

OF_HEAD = [f"line {number}\n" for number in range(1, 41)]
# The base branch added three lines at the top, removed two and changed one.
MERGED = ["import os\n"] * 3 + OF_HEAD[:9] + OF_HEAD[11:29] + ["changed\n"] + OF_HEAD[30:]
PATCH = "".join(list(difflib.unified_diff(OF_HEAD, MERGED))[2:])
CHANGED = {"filename": "a.py", "status": "modified", "patch": PATCH}


def compare(api, *files, status="ahead", tested=MERGE_SHA):
    api.answers[f"compare/{HEAD_SHA}...{tested}"] = {"status": status, "files": list(files)}


def failed_at(job, *places, commit=MERGE_SHA):
    findings = [finding(subject=f"{file} {line}", file=file, line=line) for file, line in places]
    return result(job, "failed", findings, commit=commit)


def asked(api):
    return [request for request in api.own_requests() if request.method == "GET"]


def shown(api):
    return sorted((one["path"], one["start_line"]) for one in api.annotations)


def test_lines_move_in_the_annotations_and_in_every_summary(job, api):
    compare(api, CHANGED)
    job.tool("publish", failed_at(job, ("a.py", 5), ("a.py", 13), ("a.py", 41), ("same.py", 5)), "--comment")
    assert shown(api) == [("a.py", 2), ("a.py", 12), ("a.py", 40), ("same.py", 5)]
    for text in (summary(job), api.checks[0]["output"]["summary"], api.comments[0]["body"]):
        assert "a.py:12" in text
        assert "a.py:13" not in text


@pytest.mark.parametrize("options", [[], ["--no-api"]])
def test_lines_move_in_workflow_commands(job, api, options):
    compare(api, CHANGED)
    api.fail("POST", "", 403)
    run = job.tool("publish", failed_at(job, ("a.py", 5)), *options)
    assert obeyed(run.stdout)[0].startswith("::error file=a.py,line=2,")


def test_what_only_the_base_has_is_pinned_on_no_other_line(job, api):
    compare(api, CHANGED, {"filename": "new.py", "status": "added", "patch": "@@ -0,0 +1 @@\n+x"})
    job.tool("publish", failed_at(job, ("a.py", 31), ("new.py", 1)))
    assert shown(api) == [("a.py", 1), ("new.py", 1)]
    messages = " ".join(one["message"] for one in api.annotations)
    assert "at line 31 of the tested commit" in messages
    assert "has this file" in messages


def test_a_file_that_the_base_renamed(job, api):
    compare(api, {**CHANGED, "filename": "b.py", "previous_filename": "a.py", "status": "renamed"})
    job.tool("publish", failed_at(job, ("b.py", 5)))
    assert shown(api) == [("a.py", 2)]


@pytest.mark.parametrize(
    ("status", "files"),
    [
        ("ahead", [{"filename": "a.py", "status": "modified", "changes": 0}]),
        ("ahead", [{**CHANGED, "filename": f"{number}.txt"} for number in range(300)]),
        ("diverged", [{**CHANGED, "patch": "@@ -1 +1,2 @@\n+x\n y"}]),
    ],
    ids=["no patch", "too many files", "no merge"],
)
def test_a_file_that_the_comparison_does_not_describe_is_fetched(job, api, status, files):
    compare(api, *files, status=status)
    api.trees = {HEAD_SHA: {"a.py": "".join(OF_HEAD)}, MERGE_SHA: {"a.py": "".join(MERGED)}}
    job.tool("publish", failed_at(job, ("a.py", 5), ("a.py", 13), ("generated.py", 5)))
    assert shown(api) == [("a.py", 2), ("a.py", 12), ("generated.py", 5)]


def test_fetching_is_bounded(job, api):
    compare(api, status="diverged")
    api.trees[MERGE_SHA] = {}
    job.tool("publish", failed_at(job, *((f"{number}.py", 1) for number in range(80))))
    assert (len(asked(api)), len(api.annotations)) == (51, 80)
    assert "line numbers in 30 files" in summary(job)


def test_nothing_is_asked_when_the_head_was_tested(job, api):
    job.tool("publish", failed_at(job, ("a.py", 5), commit=HEAD_SHA))
    assert (shown(api), asked(api)) == ([("a.py", 5)], [])


def test_lines_that_cannot_be_moved_say_so(job, api):
    job.tool("publish", failed_at(job, ("a.py", 5), ("b.py", 5)))
    assert (shown(api), len(asked(api))) == ([("a.py", 5), ("b.py", 5)], 1)
    assert "are those of the tested commit" in api.checks[0]["output"]["summary"]


def test_each_shard_moves_from_its_own_commit(job, api):
    compare(api, CHANGED)
    compare(api, tested="d" * 40)
    shards = [failed_at(job, ("a.py", 5)), failed_at(job, ("a.py", 13)), failed_at(job, ("a.py", 7), commit="d" * 40)]
    job.tool("publish", *shards)
    assert (shown(api), len(asked(api))) == ([("a.py", 2), ("a.py", 7), ("a.py", 12)], 2)


OLD_HEAD, OLD_MERGE, LOCAL = "1" * 40, "2" * 40, "3" * 40


@pytest.mark.parametrize(
    ("tested", "checked"),
    [
        (HEAD_SHA, HEAD_SHA),
        (MERGE_SHA, HEAD_SHA),
        (LOCAL, HEAD_SHA),
        (None, HEAD_SHA),
        (OLD_HEAD, OLD_HEAD),
        (OLD_MERGE, OLD_HEAD),
        (BASE_SHA, BASE_SHA),
    ],
)
def test_a_comments_check_is_on_what_was_tested(job, api, tested, checked):
    def commit(message, *parents):
        return {"message": message, "parents": [{"sha": parent} for parent in parents]}

    api.answers = {
        "pulls/12": {"head": {"sha": HEAD_SHA}},
        f"git/commits/{MERGE_SHA}": commit("Merge", BASE_SHA, HEAD_SHA),
        f"git/commits/{OLD_MERGE}": commit(f"Merge {OLD_HEAD} into {BASE_SHA}", BASE_SHA, OLD_HEAD),
        f"git/commits/{OLD_HEAD}": commit("Merge branch 'main' into topic", "4" * 40, BASE_SHA),
        f"git/commits/{BASE_SHA}": commit("Release", "5" * 40),
    }
    job.write(job.env["GITHUB_EVENT_PATH"], json.dumps({"issue": {"number": 12, "pull_request": {}}}))
    job.tool("publish", result(job, commit=tested), env={"GITHUB_EVENT_NAME": "issue_comment", "GITHUB_SHA": BASE_SHA})
    assert [check["head_sha"] for check in api.checks] == [checked]
