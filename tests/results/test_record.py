"""What a report records for later: the command, the commit, the policy and the test files."""

import hashlib
import json

from harness.inside import SECRET
from harness.job import MERGE_SHA

PASSING = "def test_a():\n    pass\n"


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def files(run):
    return {file.pop("path"): file for file in run.report["test_files"]}


def test_secrets_are_redacted_and_set_values_are_only_hashed(job):
    run = job.contain(["true", f"--key={SECRET}-payments-key"], "--env", "REGION=far-north")
    assert run.report["command"] == {"words": ["true", "--key=***"], "script_sha256": None}
    assert run.report["policy"]["effective"]["env"]["set"] == {"REGION": f"sha256:{sha256('far-north')}"}
    assert "far-north" not in run.everything


def test_the_actions_script_is_only_hashed(job):
    script, out = "true expanded-by-the-workflow", job.temp / "out"
    run = job.tool("action", env={"CONTAIN_TESTS_INPUT_RUN": script, "CONTAIN_TESTS_INPUT_OUT": out})
    run.out = out
    assert run.report["command"]["script_sha256"] == sha256(script)
    assert "expanded-by" not in run.everything


def test_the_commit_comes_from_loose_and_packed_references_and_worktrees(job):
    def commit(*options):
        return job.contain(["true"], *options).report["commit"]

    first = job.git("rev-parse", "HEAD").strip()
    assert commit() == first
    job.git("worktree", "add", "-q", "-b", "other", "../other")
    job.write("more", "")
    job.commit("more")
    job.git("pack-refs", "--all")
    second = job.git("rev-parse", "HEAD").strip()
    assert (commit(), commit("--workspace", job.workspace.parent / "other")) == (second, first)
    job.git("checkout", "-q", "--orphan", "unborn")
    assert commit() == MERGE_SHA


def test_the_policys_hash_ignores_spelling_and_order_but_not_meaning(job):
    options = ["--allow-net", "b.example", "--allow-net", "A.example:443", "--allow-net", "b.example"]
    one = job.contain(["true"], *options, "--timeout", "120s", "--output", "1024KiB").report["policy"]
    job.policy("version: 1\nlimits: {output: 1MiB, timeout: 2m}\nnetwork:\n  allow: [a.example:443, b.example]\n")
    assert job.contain(["true"]).report["policy"] == one
    assert one["sha256"] == sha256(json.dumps(one["effective"], sort_keys=True, separators=(",", ":")))
    assert job.contain(["true"], "--allow-net", "c.example").report["policy"]["sha256"] != one["sha256"]


def test_files_are_hashed_as_checked_out_or_else_as_left(job):
    for path in ("generated/test_a.py", "generated/test_idle.py", "tests/test_own.py"):
        job.write(path, PASSING)
    script = """
        cp tests/test_own.py generated/test_new.py
        echo '# changed' >> generated/test_a.py
        pytest -q --junitxml=junit.xml generated/test_a.py generated/test_new.py tests
        """
    run = job.contain(["sh", "-c", script], "--tests", "generated/test_*.py", "--allow-write", "generated")
    assert files(run) == {
        "generated/test_a.py": {"sha256": sha256(PASSING), "origin": "checkout", "generated": True},
        "generated/test_new.py": {"sha256": sha256(PASSING), "origin": "run", "generated": True},
        "tests/test_own.py": {"sha256": sha256(PASSING), "origin": "checkout", "generated": False},
    }
    assert run.report["not_known_to_have_run"] == ["generated/test_idle.py"]


def test_a_hidden_file_is_not_hashed_when_the_tests_name_it(job):
    hidden = job.write("private.py", "key = 1\n")
    line = json.dumps({"pid": 2, "op": "start", "test": "t", "test_file": str(hidden)})
    command = ["sh", "-c", f"echo '{line}' >> /.contain-tests/run/journal"]
    assert sha256("key = 1\n") in job.contain(command).everything
    assert sha256("key = 1\n") not in job.contain(command, "--hide", "private.py").everything


def test_passed_go_and_cargo_tests_name_their_files(job):
    job.write("go.mod", "module example.com/m\n")
    job.write("p/sum_test.go", "package p\nfunc TestSum(t *testing.T) {}\n")
    job.write("p/idle_test.go", "package p\nfunc TestIdle(t *testing.T) {}\n")
    job.write("src/lib.rs", "#[test]\nfn adds() {}\n")
    steps = [("run", "TestSum"), ("pass", "TestSum"), ("pass", "")]
    go = "".join(json.dumps({"Action": act, "Package": "example.com/m/p", "Test": name}) + "\n" for act, name in steps)
    cargo = "running 1 test\ntest tests::adds ... ok\n\ntest result: ok. 1 passed; 0 failed; 0 ignored; 0 measured\n"
    run = job.contain(["cat", job.write("printed", go + cargo)])
    assert list(files(run)) == ["p/sum_test.go", "src/lib.rs"]
    assert [event["test"] for event in run.events("test")] == ["p/sum_test.go::TestSum", "src/lib.rs::tests::adds"]


def test_publishing_shards_keeps_the_record(job):
    for name in "ab":
        job.write(f"tests/test_{name}.py", PASSING)
    runs = [job.contain(["pytest", "--junitxml=j.xml", f"tests/test_{name}.py"], "--tests", "tests") for name in "ab"]
    job.tool("publish", "--no-api", *(run.out for run in runs))
    summary = job.env["GITHUB_STEP_SUMMARY"].read_text()
    assert "2 files, 2 generated" in summary and "not known to have run" not in summary
    assert runs[0].report["policy"]["sha256"][:12] in summary and runs[0].report["commit"][:12] in summary
