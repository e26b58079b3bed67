"""`contain-tests log`: whether a file or a test ever ran, and what it did."""

import json
import shutil

from harness.job import PROJECT

FIXTURE = PROJECT / "tests/fixtures/reports/schema-1"


def log(job, *words):
    run = job.tool("log", *words, "--format", "json")
    return run.code, json.loads(run.stdout)


def artifact(job, name):
    return shutil.copytree(FIXTURE, job.temp / "downloads" / name)


def test_a_passed_test_is_found_by_file_and_by_name(job):
    for name in "ab":
        job.write(f"tests/test_{name}.py", f"def test_{name}():\n    pass\n")
    runs = [job.contain(["pytest", "--junitxml=j.xml", f"tests/test_{name}.py"], "--tests", "tests") for name in "ab"]
    source = job.workspace / "tests/test_a.py"
    for question in (["--file", "./tests/test_a.py"], ["--file", source], ["--test", "test_a"]):
        code, answer = log(job, job.temp, *question)
        [found] = answer["runs"]
        assert (code, found["folder"], found["verdict"]) == (0, str(runs[0].out), "passed")
        assert (found["files"], found["policy"]) == (runs[0].report["test_files"], runs[0].report["policy"])
        assert found["tests"] == [{"test": "tests/test_a.py::test_a", "file": "tests/test_a.py", "outcome": "passed"}]
    code, answer = log(job, runs[1].out, "--file", "tests/test_a.py")
    assert (code, answer["runs"], answer["not_known_to_have_run"]) == (1, [], [str(runs[1].out)])


def test_a_schema_1_folder_tells_what_one_test_did(job):
    run = job.tool("log", artifact(job, "run-1/results"), job.temp / "downloads", "--test", "test_charge")
    for part in ("violated", "0123456789abcdef", "127.0.0.1:8080", "other.example:80", "test_charge (passed)"):
        assert part in run.stdout
    assert (run.code, "test_bad" in run.stdout, "Recorded in 1 of 1 run." in run.stdout) == (0, False, True)


def test_damaged_folders_are_named_and_an_interrupted_run_still_counts(job):
    artifact(job, "whole")
    (artifact(job, "interrupted") / "report.json").unlink()
    corrupt = artifact(job, "corrupt")
    (corrupt / "report.json").write_text("{")
    (corrupt / "events.jsonl").write_bytes(b"\xff{")
    code, answer = log(job, job.temp / "downloads", job.temp / "missing", "--test", "test_charge")
    assert (code, [run["verdict"] for run in answer["runs"]]) == (0, ["violated", None])
    named = {problem["folder"].rpartition("/")[2] for problem in answer["problems"]}
    assert named == {"interrupted", "corrupt", "missing"}


def test_the_status_tells_no_match_from_no_search(job):
    assert log(job, FIXTURE)[0] == 0
    assert log(job, FIXTURE, "--test", "charge")[0] == 1
    assert log(job, FIXTURE, "--test", "test_charge", "--file", "tests/test_sum.py")[0] == 1
    assert log(job, job.workspace)[0] == 2
    assert log(job, job.temp / "missing")[0] == 2
