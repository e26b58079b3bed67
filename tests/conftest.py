"""The lab's fixtures, and the rule that no test may be skipped."""

import contextlib
import functools
import json
import os
import shutil
import socket
import subprocess
import types
from pathlib import Path

import pytest

from harness.bank import ADDRESS, FOLDER, serving
from harness.far_side import FarSide
from harness.job import BINARY, Job
from harness.job_container import DOCKERS_RESOLVER, JobContainer
from harness.resolver import Resolver


def pytest_addoption(parser):
    parser.addoption(
        "--run-option",
        action="append",
        default=[],
        help="an option for every `contain-tests run`, as in --run-option=--timeout=5m",
    )
    parser.addoption("--shard", default="1/1", metavar="K/N", help="run every Nth test, from the Kth on")
    parser.addoption("--every-route", action="store_true", help="try gVisor and Podman on every route to privilege")


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("every_backend"):
        default = pytest.param("namespaces", id=pytest.HIDDEN_PARAM)
        metafunc.parametrize("backend", [default, "gvisor", "podman", "landlock"], indirect=True)


def pytest_collection_modifyitems(config, items):
    """A runtime takes a while to start, so most tests try one on the usual route alone."""

    def is_wanted(item):
        marker, chosen = item.get_closest_marker("every_backend"), getattr(item, "callspec", None)
        if not marker or chosen.params["backend"] == "namespaces":
            return True
        route = chosen.params.get("contain") or chosen.params.get("route") or "sudo"
        has_route = route == "sudo" or marker.kwargs.get("every_route") or config.getoption("--every-route")
        if chosen.params["backend"] == "landlock":
            # It takes no route, so all that can differ is whether the caller is root.
            has_route = route == "sudo" or (has_route and route == "root")
        return has_route and chosen.params["backend"] not in marker.kwargs.get("but", "").split()

    first, stride = map(int, config.getoption("--shard").split("/"))
    items[:] = list(filter(is_wanted, items))[first - 1 :: stride]


def pytest_sessionstart():
    # The fixtures empty /home and /tmp, so they must never meet a real machine.
    if not BINARY.exists() or [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise pytest.UsageError("these tests run only in the lab: use scripts/lab")


def fail_if_skipped(report):
    if report.skipped:
        report.outcome = "failed"
        report.longrepr = f"a skipped test proves nothing, so it fails: {report.longrepr}"
        vars(report).pop("wasxfail", None)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return fail_if_skipped((yield))


@pytest.fixture(scope="session")
def network():
    return FarSide()


@pytest.fixture
def far(network):
    network.reset()
    return network


@pytest.fixture(scope="session")
def bank_server(network):
    with serving("log"):
        yield FOLDER


@pytest.fixture
def bank(bank_server, far):
    """api.bank.example, over HTTPS. logs.bank.example has the same address, and is not in the certificate."""
    log = bank_server / "log"
    log.write_text("")
    far.names.update({"api.bank.example": ADDRESS, "logs.bank.example": ADDRESS})

    def heard():
        return [json.loads(line) for line in log.read_text().splitlines()]

    return types.SimpleNamespace(
        address=ADDRESS,
        authority=bank_server / "ca.pem",
        heard=heard,
        lines=lambda: [f"{request['method']} {request['url']}" for request in heard()],
    )


@pytest.fixture
def backend(request):
    return getattr(request, "param", "namespaces")


@pytest.fixture
def job(request, far, backend):
    chosen = [] if backend == "namespaces" else ["--backend", backend]
    job = Job([*request.config.getoption("--run-option"), *chosen])
    yield job
    job.close()


@pytest.fixture(scope="session")
def dockers_resolver(network):
    Resolver(DOCKERS_RESOLVER, network.names, network.seen)


@pytest.fixture
def containers(job, dockers_resolver):
    """Starts a real container for the job."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **how: stack.enter_context(contextlib.closing(JobContainer(job, *args, **how)))


@pytest.fixture
def no_kvm():
    """Even where the machine has it. The lab's mounts are its own."""
    if not os.path.exists("/dev/kvm"):
        yield
        return
    Path("/run/lab/no-kvm").touch(mode=0)
    subprocess.run(["mount", "--no-mtab", "--bind", "-o", "ro", "/run/lab/no-kvm", "/dev/kvm"], check=True)
    yield
    subprocess.run(["umount", "--no-mtab", "/dev/kvm"], check=True)


@pytest.fixture
def ceiling(job):
    yield lambda text: job.write("/etc/contain-tests/policy.yml", "version: 1\n" + text)
    shutil.rmtree("/etc/contain-tests")


@pytest.fixture(params=["root", "sudo", "rootless"])
def contain(request, job):
    """`job.contain`, once for each way in which the sandbox gets its privilege."""
    if request.param == "rootless":
        job.revoke_sudo()
    options = {"root": [], "sudo": ["--elevate", "sudo"], "rootless": ["--elevate", "never"]}[request.param]
    job.run_options += options
    call = functools.partial(job.contain, root=request.param == "root")
    call.route = request.param
    return call
