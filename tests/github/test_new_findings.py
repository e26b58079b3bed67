"""What the pull request brings is marked, counted and listed first."""

import json

import pytest

from github.results import failures, finding, result, summary, violation
from harness import HEAD_SHA, MERGE_SHA, obeyed

CHANGED = {"filename": "a.py", "status": "modified", "patch": "@@ -1,3 +1,4 @@\n one\n-two\n+2\n+2b\n three"}


def others(count):
    return [{"filename": f"other/{n}.py", "status": "added"} for n in range(count)]


def at(file, line, **fields):
    return finding(subject=f"{file} {line}", file=file, line=line, **fields)


def marks(folder):
    return [found.get("new") for found in json.loads((folder / "report.json").read_text())["findings"]]


def test_each_finding_is_marked_in_the_result_folder(job, api):
    unpatched = {"filename": "big.py", "status": "modified", "changes": 9000}
    moved = {"filename": "moved.py", "status": "renamed", "changes": 0}
    api.files = [*others(250), CHANGED, unpatched, moved]
    places = [("a.py", 1), ("a.py", 2), ("a.py", 3), ("a.py", 4), ("a.py", None), ("other/7.py", None), ("big.py", 1)]
    places += [("moved.py", 1), ("same.py", 2), (None, None)]
    folder = result(job, "failed", [at(*place) for place in places], later_field=1)
    job.tool("publish", folder)
    assert marks(folder) == [False, True, True, False, None, True, None, False, False, None]
    assert json.loads((folder / "report.json").read_text())["later_field"] == 1
    assert api.checks[0]["output"]["title"].endswith("; 3 new findings")
    assert api.checks[0]["conclusion"] == "failure"


def test_new_findings_come_before_graver_ones_and_get_the_runners_annotations(job, api):
    api.files = [CHANGED]
    old = [violation(file="old.py", line=1, test="old.py::test_old"), *failures(20)]
    folder = result(job, "violated", [*old, at("a.py", 2)])
    job.tool("publish", folder)
    assert [one["path"] for one in api.annotations[:2]] == ["a.py", "old.py"]
    parts = ["New in this pull request", "a.py:2", "Other findings", "test_old", "test_1"]
    assert sorted(parts, key=summary(job).index) == parts
    api.fail("POST", "", 403)
    assert obeyed(job.tool("publish", folder).stdout)[0].startswith("::error file=a.py,line=2,")


def test_lines_are_moved_to_the_head_before_they_are_judged(job, api):
    api.files = [CHANGED]
    shifted = {"filename": "a.py", "status": "modified", "patch": "@@ -0,0 +1,2 @@\n+x\n+y"}
    folder = result(job, "failed", [at("a.py", 3), at("a.py", 5)], commit=MERGE_SHA)
    job.tool("publish", folder)
    assert marks(folder) == [None, None]
    api.answers[f"compare/{HEAD_SHA}...{MERGE_SHA}"] = {"status": "ahead", "files": [shifted]}
    job.tool("publish", folder)
    assert marks(folder) == [False, True]


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [("refused", "pull-requests: read"), ("cut short", "only 3000"), ("pushed since", "a newer commit")],
)
def test_an_uncertain_list_marks_nothing(job, api, trouble, cause):
    api.files = [CHANGED, *others(2999 if trouble == "cut short" else 1)]
    if trouble == "refused":
        api.fail("GET", "/files", 403)
    if trouble == "pushed since":
        api.answers["pulls/12"] = {"head": {"sha": "9" * 40}}
    run = job.tool("publish", result(job, "failed", [at("a.py", 2, new=True)]))
    assert (cause in run.stdout, obeyed(run.stdout)) == (True, []), run
    assert "new" not in (api.checks[0]["output"]["title"] + summary(job)).lower()
    assert len(api.annotations) == 1
