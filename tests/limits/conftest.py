"""The routes to privilege, with and without a cgroup to use."""

import subprocess

import pytest

from harness import UID
from limits.service import Service


class Route:
    """`delegated` is `rootless` on a runner whose user may make cgroups."""

    def __init__(self, name, job, service):
        self.name, self.job, self.service = name, job, service
        self.has_cgroups = name != "rootless"
        self.options = {"root": [], "sudo": ["--elevate", "sudo"]}.get(name, ["--elevate", "never"])
        if name == "delegated":
            service.delegate()

    def launch(self, command, *options, **how):
        how = {"root": self.name == "root", "preexec_fn": self.service.enter, **how}
        return self.job.launch(command, *self.options, *options, **how)

    def contain(self, command, *options, **how):
        return self.launch(command, *options, **how).wait()


def pytest_configure(config):
    config.addinivalue_line("markers", "routes(*names): the routes that the `route` fixture takes, if not all")


def pytest_generate_tests(metafunc):
    if "route" in metafunc.fixturenames:
        chosen = metafunc.definition.get_closest_marker("routes")
        metafunc.parametrize(
            "route", chosen.args if chosen else ["root", "sudo", "delegated", "rootless"], indirect=True
        )


@pytest.fixture
def service(job):
    service = Service()
    yield service
    job.close()
    service.remove()


@pytest.fixture
def route(request, job, service):
    return Route(request.param, job, service)


@pytest.fixture
def small_disk(job):
    """Mounts a tmpfs of this size, in the lab's own mount namespace."""
    mounted = []

    def mount(folder, size):
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["mount", "-n", "-t", "tmpfs", "-o", f"size={size},uid={UID}", "small", folder], check=True)
        mounted.append(folder)
        return folder

    yield mount
    for folder in mounted:
        subprocess.run(["umount", "-n", "--lazy", folder], check=True)
