"""Choosing a backend: a run gets the one that was asked for, or does not start."""

import json
import os
import platform
import signal
from pathlib import Path

import pytest

from harness import HOME, processes, wait_until

ANNOUNCE = ["sh", "-c", "echo RAN$((1+1))"]


def program(job, text, path=HOME / "bin/runsc"):
    job.write(path, "#!/bin/sh\n" + text).chmod(0o755)
    return job.workspace / path


def assert_refused(run, *words):
    assert run.outcome == (125, "error") and "RAN2" not in run.text, run
    assert all(word in run.report["error"] for word in words), run


@pytest.mark.parametrize("name", ["gvisor", "podman"])
def test_only_gvisor_has_another_kernel_and_says_what_it_lacks(job, contain, name):
    job.policy(f"version: 1\nbackend: {name}\n")
    run = contain(job.probe("answer(os.uname().release)"))
    assert (run.report["backend"], run.answer != platform.release()) == (name, name == "gvisor")
    lacking = {control for control, state in run.report["controls"].items() if state != "enforced"}
    if contain.route == "rootless":
        assert lacking == {"kernel-audit", "memory"}
    else:
        assert lacking == ({"kernel-audit"} if name == "gvisor" else set())


@pytest.mark.parametrize(
    ("name", "advice"), [("gvisor", "apt-get install runsc"), ("podman", "apt-get install podman")]
)
@pytest.mark.parametrize("runtime", ["/no/such/program", "no-such-program", "/bin/false", "/bin/true", "/etc/passwd"])
def test_a_missing_or_broken_runtime_is_an_error_with_advice(job, name, advice, runtime):
    assert_refused(job.contain(ANNOUNCE, "--backend", name, "--runtime", runtime), advice)


def test_a_runtime_that_fails_is_quoted(job):
    runsc = program(job, 'test "$1" = --version && exec echo runsc version 1; echo no platform >&2; exit 1')
    assert_refused(
        job.contain(ANNOUNCE, "--backend", "gvisor", "--runtime", runsc), "no platform", "apt-get install runsc"
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--backend gvisor --runtime runc", "is another program"),
        ("--backend podman --runtime runsc", "use --backend gvisor"),
        ("--runtime runsc", "--backend"),
        ("--backend landlock --image tests:1", "cannot run an image"),
        ("--backend podman --image oci-archive:image.tar", "not an image's name"),
        ("--backend docker", "gvisor"),
    ],
)
def test_a_choice_that_would_do_something_else_is_refused(job, options, words):
    assert_refused(job.contain(ANNOUNCE, *options.split()), words)


@pytest.mark.parametrize(("name", "planted"), [("gvisor", "runsc"), ("podman", "podman"), ("podman", "runc")])
def test_no_runtime_comes_from_the_checkout(job, name, planted):
    path = program(job, "touch /tmp/ran", f"bin/{planted}")
    run = job.contain(["true"], "--backend", name, env={"PATH": f"{path.parent}:bin:{job.env['PATH']}"})
    assert run.outcome == (0, "passed")
    assert_refused(job.contain(ANNOUNCE, "--backend", name, "--runtime", path), "may not come from the workspace")
    assert not Path("/tmp/ran").exists()


def test_podman_needs_subordinate_ids_only_without_privilege(job):
    listed = Path("/etc/subuid").read_text()
    Path("/etc/subuid").write_text("")
    try:
        assert_refused(job.contain(ANNOUNCE, "--backend", "podman", "--elevate", "never"), "--add-subuids")
        assert "RAN2" in job.contain(ANNOUNCE, "--backend", "podman", "--elevate", "sudo").text
    finally:
        Path("/etc/subuid").write_text(listed)


def test_a_runtime_that_dies_under_the_tests_is_an_error(job):
    run = job.launch(["sh", "-c", "echo ready; sleep 600"], "--backend", "gvisor").wait_for("ready\n")
    for pid in processes("runsc-sandbox"):
        os.kill(pid, signal.SIGKILL)
    assert_refused(run.wait(), "interrupted")
    assert wait_until(lambda: not processes("runsc"))


def test_the_baseline_decides_the_backend(job):
    baseline = job.write(job.temp / "reviewed.yml", "version: 1\nbackend: gvisor\n")
    job.policy("version: 1\nbackend: podman\nimage: tests:1\n")
    run = job.contain(["true"], "--baseline", baseline)
    assert run.report["backend"] == "gvisor" and len(run.findings("policy-widened")) == 2


def test_a_ceiling_requires_its_backend(job, ceiling):
    ceiling("backend: gvisor\n")
    assert job.contain(["true"]).report["backend"] == "gvisor"
    for name in ("namespaces", "podman"):
        assert_refused(job.contain(ANNOUNCE, "--backend", name), "which requires gvisor")


def test_a_ceilings_backend_rules_out_an_image_that_it_does_not_name(job, ceiling):
    ceiling("backend: namespaces\n")
    job.policy("version: 1\nimage: private:1\n")
    assert_refused(job.contain(ANNOUNCE), "image", "/etc/contain-tests/policy.yml")


def test_doctor_lists_the_backends_that_work(job):
    broken = program(job, "exit 1")
    run = job.tool("doctor", "--format", "json", env={"PATH": broken.parent})
    found = {tried["backend"]: tried for tried in json.loads(run.stdout)["backends"]}
    assert {name: tried["works"] for name, tried in found.items()} == {
        "namespaces": True,
        "gvisor": False,
        "podman": True,
        "landlock": True,
        "microvm": False,
    }
    assert [found[name]["images"] for name in ("namespaces", "gvisor", "podman")] == [True, None, True]
    assert run.code == 0 and "apt-get install runsc" in found["gvisor"]["detail"]


def test_a_run_can_be_cancelled_while_its_runtime_starts(job):
    runsc = program(job, 'test "$1" = --version && exec echo runsc version 1; exec sleep 4321')
    run = job.launch(ANNOUNCE, "--backend", "gvisor", "--runtime", runsc)
    assert wait_until(lambda: processes("sleep 4321"))
    run.process.send_signal(signal.SIGTERM)
    assert (run.wait().outcome, processes("sleep 4321")) == ((143, "cancelled"), {})


def test_an_image_that_the_baseline_lacks_is_a_widening(job):
    baseline = job.write(job.temp / "reviewed.yml", "version: 1\n")
    job.policy("version: 1\nbackend: podman\nimage: private:1\n")
    run = job.contain(["true"], "--baseline", baseline)
    assert (run.code, run.report["backend"], len(run.findings("policy-widened"))) == (0, "podman", 1)


def test_a_signal_to_the_first_process_does_not_end_gvisor(job):
    assert job.contain(["sh", "-c", "kill -TERM 1; kill -USR1 1; sleep 0.3"], "--backend", "gvisor").code == 0
