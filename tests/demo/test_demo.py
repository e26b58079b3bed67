"""The README's first command."""

import json
import re
import shutil
from pathlib import Path

import pytest

from harness import BINARY, HOME, PROJECT

PLAIN_PATH = "/usr/bin:/bin"
REFUSAL = re.compile("api.payments.example:443: .*Connection refused")


@pytest.fixture
def demo(job):
    """A copy of the demo, on somebody's laptop."""
    job.env = {"HOME": HOME, "PATH": PLAIN_PATH}
    job.revoke_sudo()
    return shutil.copytree(PROJECT / "demo", HOME / "contain-tests/demo")


@pytest.mark.parametrize(
    "how",
    [
        pytest.param({"env": {"CONTAIN_TESTS": BINARY}}, id="named"),
        pytest.param({"env": {"PATH": f"{BINARY.parent}:{PLAIN_PATH}"}}, id="on-path"),
        pytest.param({"env": {"CONTAIN_TESTS": BINARY}, "root": True}, id="root"),
    ],
)
def test_the_demo_shows_a_stripped_secret_a_refusal_and_the_report(job, far, demo, how):
    run = job.bare([demo / "run"], **how)
    assert run.code == 0, run
    assert "PAYMENTS_API_KEY is not set" in run.text
    assert REFUSAL.search(run.text)
    folder = Path(re.search("The report is in (.*):", run.text)[1])
    report = json.loads((folder / "report.json").read_text())
    assert (report["verdict"], report["tests"]) == ("violated", {"passed": 2, "failed": 0, "skipped": 0})
    assert [f["subject"] for f in report["findings"] if f["level"] == "error"] == ["api.payments.example:443"]
    assert "at test_shop.py:14" in run.text and "shop.py:12 tried to reach" in run.text
    assert "POST /checkout" in (folder / "app.log").read_text()
    assert far.seen == []
    assert sorted(file.name for file in (demo / "suite").iterdir()) == ["shop.py", "test_shop.py"]


def test_the_demo_needs_no_network(job, demo):
    run = job.bare(["unshare", "--net", demo / "run"], root=True, env={"CONTAIN_TESTS": BINARY})
    assert run.code == 0, run
    assert REFUSAL.search(run.text)


def test_the_demo_fails_when_the_run_goes_otherwise(job, demo):
    run = job.bare([demo / "run"], env={"CONTAIN_TESTS": "/bin/false"})
    assert run.code == 1
    assert "expected exit status 123" in run.text
