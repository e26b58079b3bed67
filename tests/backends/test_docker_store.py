"""`--image` and `--docker-image` from the store of a real Docker engine, which stands for the runner's."""

import os

import pytest

from harness import HOME, TOOLS
from harness.archives import busybox, saved, tar
from harness.servers import tcp_server

DOCKER = TOOLS / "docker"
ENGINE = (
    "mount -t tmpfs run /run && mount -t tmpfs etc /etc/docker &&"
    " XDG_RUNTIME_DIR=/run exec dockerd --rootless --userland-proxy=false"
    " --storage-driver=vfs --bridge=none --iptables=false --ip-forward=false"
    " --group=root --data-root=/var/tmp/docker --host=unix:///var/tmp/docker.sock"
)
NAME = "api.payments.example/tests"


@pytest.fixture
def docker(job, request):
    """In a user namespace, it cannot change the machine's settings."""
    job.env |= {"PATH": f"{DOCKER}/usr/bin:{DOCKER}/usr/sbin:{job.env['PATH']}"}
    job.env["DOCKER_HOST"] = "unix:///var/tmp/docker.sock"
    job.write(HOME / ".docker/config.json", "{}")
    os.makedirs("/etc/docker", exist_ok=True)
    isolated = ["unshare", "--map-root-user", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    engine = job.start([*isolated, *getattr(request, "param", []), "sh", "-c", ENGINE])
    engine.wait_for("API listen")

    def load(name, mark):
        archive = tar(saved([busybox(), tar({"mark": mark})], name))
        run = job.bare(["docker", "load", "--input", job.write(HOME / "load.tar", archive)])
        assert run.code == 0, run

    return load


def test_dockers_store_gives_the_image_and_only_an_option_pulls(job, docker):
    docker(f"{NAME}:latest", "first")
    docker(f"{NAME}:2", "second")
    job.policy(f"version: 1\nimage: {NAME}\n")
    one, again = (job.contain(["cat", "/mark"], "--verbose") for _ in range(2))
    assert (one.report["backend"], "first" in one.stdout, "first" in again.stdout) == ("namespaces", True, True), one
    assert "unpacking the image" in one.text and "unpacking the image" not in again.text

    docker(f"{NAME}:latest", "rebuilt")
    assert "rebuilt" in job.contain(["cat", "/mark"], "--backend", "gvisor").stdout
    assert job.bare(["docker", "save", "--output", HOME / "saved.tar", f"{NAME}:2"]).code == 0
    assert "second" in job.contain(["cat", "/mark"], "--image", HOME / "saved.tar").stdout

    job.policy(f"version: 1\nimage: {NAME}:3\n")
    run = job.contain(["true"])
    assert run.outcome == (125, "error") and f"`docker pull {NAME}:3`" in run.text and "/v2/" not in run.text
    run = job.contain(["true"], "--image", f"{NAME}:3")
    assert run.outcome == (125, "error") and "api.payments.example/v2/" in run.text, run


def test_the_tests_engine_gets_only_the_named_image_from_the_store(job, docker):
    docker(f"{NAME}:latest", "first")
    docker(f"{NAME}:2", "second")
    script = f"docker run --rm {NAME} cat /mark && docker images --format='-holds {{{{.Tag}}}}'"
    run = job.contain(["sh", "-c", script], "--docker-image", NAME)
    assert run.code == 0 and "first-holds latest" in run.stdout and run.stdout.count("holds") == 1, run
    assert job.bare(["docker", "images", "--quiet"]).stdout.count("\n") == 2


@pytest.mark.parametrize("docker", [["--net"]], indirect=True)
def test_a_container_of_the_runners_that_holds_a_secret_is_closed(job, docker):
    docker(f"{NAME}:latest", "first")
    start = ["docker", "run", "-d", "--name=web", "--network=host", "--tmpfs=/dev", "-e", "PAYMENTS_API_KEY", NAME]
    assert (run := job.bare([*start, "sleep", "60"])).code == 0, run
    with tcp_server(port=8080):
        run = job.contain(job.probe("answer(tcp('127.0.0.1', 8080))"))
    assert "the container web" in run.findings("uncontained-service")[0]["message"]
