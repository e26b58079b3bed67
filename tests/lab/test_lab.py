"""The lab is what the other tests take it for."""

import shutil
import subprocess
import sys

import pytest

from harness import BINARY, PROJECT, PUBLIC, PUBLIC6, PUBLIC_DNS, UID, obeyed


def test_the_only_link_leads_to_the_far_side(far):
    def links():
        listing = subprocess.check_output(["ip", "-brief", "link", "show", "up"], text=True)
        return [line.split()[0].partition("@")[0] for line in listing.splitlines()]

    assert links() == far.there(links) == ["lo", "eth0"]


def test_the_far_side_records_what_reaches_it(job, far):
    probe = job.probe(f"""
        answer([tcp("files.payments.example", 443), udp("{PUBLIC6}", 8125), tcp("db", 5432), tcp("{PUBLIC}", 1),
                query("{PUBLIC_DNS}", "other.example", "tcp"), query("{PUBLIC_DNS}", "absent.example")])""")
    assert job.bare(probe).answer == ["pong", "pong", "pong", "ECONNREFUSED", [0, 1], [3, 0]]
    assert far.reached(PUBLIC)
    assert far.reached(PUBLIC6)
    assert {"db.corp.internal", "other.example", "absent.example"} <= far.lookups


def test_the_runner_has_sudo_until_it_is_revoked(job):
    assert job.bare(["sh", "-c", "id -u; sudo -n id -u"]).text == f"{UID}\n0\n"
    job.revoke_sudo()
    assert job.bare(["sudo", "-n", "true"]).code == 1


def test_labs_start_together_through_sudo_from_under_home_and_tmp(job):
    def start(copy):
        for folder in ("scripts", "tests"):
            shutil.copytree(PROJECT / folder, f"{copy}/{folder}")
        shutil.copy(PROJECT / "pyproject.toml", copy)
        test = f"{copy}/tests/lab/test_lab.py::test_the_far_side_records_what_reaches_it"
        return job.start([f"{copy}/scripts/lab", test], env={"CONTAIN_TESTS": shutil.copy(BINARY, copy)})

    for run in [start("/home/runner/a copy"), start("/tmp/copy")]:
        assert "1 passed" in run.wait().stdout, run


def test_workflow_commands_are_recognised_as_the_runner_does():
    commands = ["::error::x", "\u00a0 ::ERROR file=a::x", "text ##[error]x"]
    assert obeyed("\r".join([*commands, "| ::error::x", "## [error]x", "::unknown::x"])) == commands


@pytest.mark.parametrize(
    "source",
    [
        "def test_it(): pytest.skip()",
        "def test_it(): pytest.xfail()",
        "pytest.importorskip('no_such_module')",
    ],
)
def test_a_skipped_test_fails_the_run(job, source):
    file = job.write("test_it.py", f"import pytest\n{source}\n")
    command = ["unshare", "--net", sys.executable, "-B", "-m", "pytest", "-p", "conftest", file]
    run = job.bare(command, root=True, env={"PYTHONPATH": PROJECT / "tests"})
    assert run.code == (2 if "importorskip" in source else 1)
    assert "a skipped test proves nothing" in run.text


def test_the_guests_selection_names_tests_that_exist():
    names = [line for line in (PROJECT / "tests/guest/selection.txt").read_text().splitlines() if line[:6] == "tests/"]
    command = ["unshare", "--net", sys.executable, "-B", "-m", "pytest", "--collect-only", *names]
    listing = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True, check=False)
    assert listing.returncode == 0, listing.stdout + listing.stderr
