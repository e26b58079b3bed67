"""The action in a real container, whose image has no compiler, git, curl, sudo or certificates."""

import os
import shutil

import pytest
import yaml

from github import composite
from github.launcher import ACTION
from github.results import outputs, summary
from github.test_launcher import ASSET, ASSETS, DOWNLOADS, RELEASED, release
from github.test_transport import secure
from harness import BASE_SHA, BINARY, HEAD_SHA, PRIVATE, PROJECT, PUBLIC, SECRET, UID, obeyed, processes
from harness.job_container import INSTALLED

__all__ = ["release", "secure"]

TESTS = f"""
import os, socket

def test_the_service():
    peer = socket.create_connection((os.environ["CACHE_HOST"], 8080), 30)
    assert (peer.send(b"ping"), peer.recv(4)) == (4, b"pong")

def test_a_live_api():
    print(os.environ, open(".env").read() if os.path.exists(".env") else "", os.listdir("/github/home"))
    socket.socket().connect_ex(("{PUBLIC}", 443))
"""


@pytest.fixture(autouse=True)
def checkout_without_git(job):
    shutil.rmtree(job.workspace / ".git")
    composite.install()


def failures(runs):
    return {name: obeyed(run.text) for name, run in runs.items() if run.code}


def example(name):
    [keys] = yaml.safe_load((PROJECT / "workflows" / name).read_text())["jobs"].values()
    return next(step["with"] for step in keys["steps"] if "contain-tests@" in step.get("uses", ""))


def test_the_example_downloads_the_release_contains_and_publishes(job, api, far, containers, release):
    # It is the program that the image lacks.
    shutil.copy(BINARY, ASSETS / DOWNLOADS[1:] / ASSET)
    record = [ACTION / "dist/record-release.sh", job.env["GITHUB_SERVER_URL"] + DOWNLOADS, ASSETS / DOWNLOADS[1:]]
    assert job.bare(record).code == 0
    container = containers(0)
    os.unlink(f"{container.root}{INSTALLED}")
    far.names["redis"] = PRIVATE[1]
    job.write("generated-tests/test_shop.py", TESTS.encode())
    job.write(job.temp / "_github_home/left-at-home", SECRET)
    job.write(".github/workflows/ci.yml", (PROJECT / "workflows/container.yml").read_bytes())
    job.env |= {"GITHUB_API_URL": api.url, "GITHUB_JOB": "generated-tests", "CACHE_HOST": "redis"}
    job.env["GITHUB_WORKFLOW_REF"] = "org/shop/.github/workflows/ci.yml@refs/pull/12/merge"
    job.env["PYTEST_ADDOPTS"] = "-s"

    runs = composite.use(job, container, **example("container.yml"))

    tests = runs["Run the tests"]
    assert (list(failures(runs)), tests.code, "2 passed" in tests.text) == (["Run the tests"], 123, True), runs
    assert (SECRET in tests.text, "left-at-home" in tests.text, far.reached(PUBLIC)) == (False, False, False)
    assert [(check["conclusion"], check["head_sha"]) for check in api.checks] == [("failure", HEAD_SHA)]
    assert [(one["path"], one["start_line"]) for one in api.annotations] == [("generated-tests/test_shop.py", 10)]
    assert (outputs(job)["verdict"], "under the landlock backend" in summary(job)) == ("violated", True)


def test_the_pod_example_runs_under_its_baseline(job, api, far, containers):
    api.trees[BASE_SHA][".github/contain-tests.yml"] = "version: 1\n"
    job.policy(f"version: 1\nnetwork:\n  allow: [{PUBLIC}]\n")
    job.write("generated-tests/test_shop.py", TESTS.encode())
    job.write(".venv/bin/pytest", '#!/bin/sh\nCACHE_HOST=redis.ci.svc.cluster.local exec pytest "$@"').chmod(0o755)
    far.names["redis.ci.svc.cluster.local"] = PRIVATE[1]
    inputs = example("arc.yml")
    inputs["allow-net"] = inputs["allow-net"].replace("6379", "8080")
    runs = composite.use(job, containers(UID, is_strict=True), **inputs)
    assert ("2 passed" in runs["Run the tests"].text, far.reached(PUBLIC)) == (True, False), runs
    assert {one["path"] for one in api.annotations} == {"generated-tests/test_shop.py", ".github/contain-tests.yml"}


def test_with_no_release_and_no_compiler_the_ways_forward_are_named(job, api, containers):
    [[error]] = failures(composite.use(job, containers(0), run="true")).values()
    assert all(words in error for words in ("Rust", "C compiler", "release", "'binary'"))


def test_a_download_with_another_checksum_is_refused(job, api, containers, release):
    job.write(f"{ASSETS}{DOWNLOADS}/{ASSET}", f"not {RELEASED}")
    [[error]] = failures(composite.use(job, containers(0), run="true")).values()
    assert "SHA-256" in error


def test_an_image_without_bash_is_told_to_install_it(job, api, containers):
    container = containers(0)
    (container.root / "usr/bin/bash").unlink()
    runs = composite.use(job, container, run="true", binary=INSTALLED)
    assert (list(runs), "apk add bash" in failures(runs)["Look for bash"][0]) == (["Look for bash"], True)


def test_with_no_certificates_the_server_is_still_verified(job, secure, containers):
    job.env["SSL_CERT_FILE"] = None
    runs = composite.use(job, containers(0), run="true", binary=INSTALLED)
    assert ("UnknownIssuer" in runs["Get the reviewed policy"].text, secure.requests) == (True, []), runs


def test_a_cancellation_that_no_signal_tells_of_ends_the_tests(job, api, containers):
    runs = composite.use(job, containers(0), cancel_at="RAN2", run="echo RAN$((1 + 1)); sleep 7541", binary=INSTALLED)
    assert (runs["Run the tests"].wait().code, processes("sleep 7541")) == (130, {})
    assert ([check["conclusion"] for check in api.checks], outputs(job)["verdict"]) == (["cancelled"], "cancelled")
