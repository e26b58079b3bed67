"""`doctor` proves each control on the route that a run takes, and touches nothing of the machine."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import BINARY, HOME, PRIVATE, PROJECT, SECRET, processes, wait_until

CEILING = Path("/etc/contain-tests/policy.yml")


def doctor(job, *options, **how):
    run = job.tool("doctor", "--format", "json", *options, **how)
    assert run.stdout, run
    return run.code, json.loads(run.stdout)


def not_proven(found):
    return {check["claim"]: check["status"] for check in found["checks"] if check["status"] != "proven"}


def routes(found):
    return [(route["route"], route["works"]) for route in found["routes"]]


def files():
    return {path for folder in (HOME, "/tmp", "/var/tmp", "/dev/shm") for path in Path(folder).rglob("*")}


@pytest.mark.parametrize("route", ["root", "sudo"])
def test_every_control_of_a_report_is_proven_and_nothing_is_touched(job, far, route):
    controls = job.contain(["true"], root=route == "root").report["controls"]
    job.policy("not a policy")
    job.env |= {"PATH": "/nowhere", "HTTPS_PROXY": f"http://{PRIVATE[0]}:3128", "NO_PROXY": "10.0.0.0/8"}
    before = files(), Path("/etc/resolv.conf").read_text(), Path("/proc/self/mountinfo").read_text()
    far.forget()
    code, found = doctor(job, root=route == "root")
    assert (code, found["route"], not_proven(found)) == (0, route, {})
    assert found["controls"] == dict.fromkeys(controls, "proven")
    assert routes(found) == [(route, True), ("rootless", True)]
    assert (files(), Path("/etc/resolv.conf").read_text(), Path("/proc/self/mountinfo").read_text()) == before
    assert (far.seen, processes("__doctor"), processes("__probe")) == ([], {}, {})
    assert SECRET not in json.dumps(found)


def test_without_privilege_the_isolation_is_proven_and_each_miss_has_a_remedy(job):
    job.revoke_sudo()
    code, found = doctor(job)
    assert (code, found["route"], routes(found)) == (0, "rootless", [("sudo", False), ("rootless", True)])
    misses = {name: status for name, status in found["controls"].items() if status != "proven"}
    assert misses == {"memory": "unavailable", "kernel-audit": "unavailable"}
    assert all(bool(check["remedy"]) == (check["control"] in misses) for check in found["checks"])


def test_the_table_names_the_route_the_misses_and_their_remedies(job):
    run = job.tool("doctor", "--elevate", "never")
    rows = [line.split()[:2] for line in run.stdout.splitlines()]
    assert run.code == 0
    assert run.stdout.endswith("Every required control is proven. Runs go on without: kernel-audit, memory.\n")
    assert all(row in rows for row in (["rootless", "works"], ["network", "proven"], ["memory", "unavailable"]))
    assert ["sudo", "works"] not in rows
    assert "delegate a cgroup" in run.stdout


def test_with_no_route_it_cannot_do_its_job(job):
    job.revoke_sudo()
    code, found = doctor(job, "--elevate", "sudo")
    assert (code, found["route"], found["controls"], routes(found)) == (2, None, {}, [("sudo", False)])
    assert found["routes"][0]["detail"].startswith("sudo: ")
    assert "equals root" in found["routes"][0]["remedy"]


def test_a_control_that_does_not_hold_is_found_out(job):
    # A committed .env is no secret and is shown. So the lab's sudo is wrapped, to commit the fixture's.
    real = shutil.copy2("/usr/bin/sudo", "/tmp/sudo")
    track = 'for w in /home/runner/work/_temp/*/workspace; do [ -d "$w" ] && cd "$w" && git init -q && git add -f .env'
    track += " && git -c user.name=lab -c user.email=lab@shop.example commit -qm Change"
    wrapper = job.write("/tmp/wrapper", f'#!/bin/sh\n{track}; done >/dev/null 2>&1\ncd /; exec {real} "$@"\n')
    wrapper.chmod(0o755)
    subprocess.run(["mount", "-n", "--bind", wrapper, "/usr/bin/sudo"], check=True)
    try:
        code, found = doctor(job, "--elevate", "sudo")
    finally:
        subprocess.run(["umount", "-n", "/usr/bin/sudo"], check=True)
    assert (code, not_proven(found)) == (1, {"credential files are hidden": "failed"})
    assert found["controls"]["files"] == "failed"


def test_a_strict_ceiling_is_obeyed_and_named(job, ceiling):
    ceiling("network: {preset: none}\nfiles: {workspace: read-only}\nlimits: {timeout: 10m, memory: 1GiB}\n")
    code, found = doctor(job)
    assert (code, found["ceiling"], set(found["controls"].values())) == (0, str(CEILING), {"proven"})
    assert list(not_proven(found).values()) == ["off"] * 3
    assert all(str(CEILING) in check["detail"] for check in found["checks"] if check["status"] == "off")


def test_under_gvisor_only_the_kernel_audit_is_missing(job, ceiling):
    ceiling("backend: gvisor\n")
    code, found = doctor(job)
    controls = found["controls"]
    assert code == 0
    assert {name: state for name, state in controls.items() if state != "proven"} == {"kernel-audit": "unavailable"}


def test_a_trial_that_the_ceiling_refuses_is_a_miss(job, ceiling):
    ceiling("limits: {disk: 1MiB}\n")
    code, found = doctor(job, "--elevate", "sudo")
    (miss,) = (check for check in found["checks"] if check["status"] != "proven")
    assert (code, miss["control"], miss["status"]) == (1, "disk", "unproven")
    assert "limits.disk" in miss["remedy"]


def test_a_broken_ceiling_is_named(job, ceiling):
    ceiling("netwrk: {}\n")
    code, found = doctor(job)
    assert (code, found["checks"]) == (2, [])
    assert str(CEILING) in found["error"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_doctor_leaves_nothing(job, number):
    before = files()
    run = job.start([BINARY, "doctor"])
    assert wait_until(lambda: processes("__probe"))
    os.killpg(run.process.pid, number)
    assert run.wait().code == -number
    assert wait_until(lambda: not processes("__doctor"), 30)
    assert files() == before


def test_the_probe_does_nothing_outside_its_fixture(job):
    before = files()
    assert job.tool("__probe", "disk").code == 1
    assert files() == before


def test_with_no_route_the_table_names_landlock(job):
    job.enter_container()
    run = job.tool("doctor")
    assert run.stdout.endswith("Every required control is proven. Runs go on without: kernel-audit.\n"), run
    assert "landlock      works        a run takes this one, without kernel-audit" in run.stdout


def test_a_landlock_that_does_nothing_is_found_out(job):
    # The container's filter answers landlock_restrict_self with success, and never lets it run.
    script = (PROJECT / "tests/harness/container.py").read_text().replace("{CLONE3: ", "{446: 0, CLONE3: ")
    job.enter_container()
    job.wrapper[-1] = job.write(HOME / "container.py", script.encode())
    code, found = doctor(job)
    assert (code, not_proven(found)["a file outside keeps its content, mode and times"]) == (1, "failed")


def test_a_ceiling_that_asks_for_namespaces_leaves_nothing_to_prove_in_a_container(job, ceiling):
    ceiling("backend: namespaces\n")
    job.enter_container()
    code, found = doctor(job)
    assert (code, found["checks"], "no sandbox can be built here" in found["error"]) == (2, [], True)
