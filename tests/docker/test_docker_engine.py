"""What the tests' engine gives a container, what it refuses, and what it leaves behind."""

import json
import os
import signal
import textwrap

import pytest

from harness import BINARY, HOME, PRIVATE, PUBLIC, SECRET, inside, processes, wait_until
from harness.archives import programs, saved, tar

CLIENT = """
    import http.client, json, os, select, socket, subprocess

    def api(method, path, body=None):
        client = http.client.HTTPConnection("docker")
        client.sock = socket.socket(socket.AF_UNIX)
        client.sock.connect(os.environ["DOCKER_HOST"].removeprefix("unix://"))
        client.request(method, path, body if isinstance(body, str) else json.dumps(body))
        return client.getresponse().status

    def create(**host):
        return api("POST", "/containers/create", {"Image": "lab/busybox:1", "Cmd": ["true"], "HostConfig": host})

    def docker(*words, input=""):
        done = subprocess.run(["docker", *words], input=input, text=True, stdout=-1, stderr=-2)
        return done.stdout.strip()
"""


def probe(job, code):
    return job.probe(textwrap.dedent(CLIENT) + textwrap.dedent(code))


def leftovers():
    scratch = [name for folder in ("/tmp", "/var/tmp", HOME / "work/_temp") for name in os.listdir(folder)]
    running = [*processes("dockerd"), *processes("containerd"), *processes("__engine"), *processes("httpd -f")]
    return running + [name for name in scratch if name.startswith("contain-tests")]


def test_a_container_has_the_tests_network_and_files(job, contain, far, docker):
    script = f"""
        wget -qO- http://db.corp.internal:8080/ http://{PRIVATE[2]}/; wget -qO- http://{PUBLIC}/
        wget -qO- http://other.example/
        cat README.md .env .git/config; echo changed >README.md; echo kept >kept.txt
        touch /www/owned && busybox chown 999:999 /www/owned && stat -c 'owner %u' /www/owned
        busybox grep -E 'CapEff|NoNewPrivs|Seccomp_filters' /proc/self/status
        busybox chmod 444 /proc/meminfo /dev/null
    """
    code = f"""
        mount = ["-v", os.getcwd() + ":/work", "-w", "/work"]
        print(docker("run", "--rm", "-i", *mount, "lab/busybox:1", "sh", input={script!r}))
        names = [open(f"/proc/{{pid}}/comm").read() for pid in os.listdir("/proc") if pid.isdigit()]
        answer([open("README.md").read(), "dockerd\\n" in names, os.listdir("/.contain-tests/docker")])
    """
    run = contain(probe(job, code), *docker, "--allow-write", "kept.txt")
    assert run.answer == ["changed\n", False, ["docker.sock"]], run
    assert far.reached(PRIVATE[0]) and far.reached(PRIVATE[2]) and not far.reached(PUBLIC), run
    assert run.subjects("egress-denied") == [f"{PUBLIC}:80", "other.example:80"] and run.code == 123
    assert "shop" in run.stdout and "owner 999" in run.stdout and SECRET not in run.everything
    assert "CapEff:\t00000000a80405fb" in run.stdout and "NoNewPrivs:\t1" in run.stdout
    assert run.stdout.count("chmod: /") == 2 and "Seccomp_filters:\t2" in run.stdout
    assert [(job.workspace / name).read_text() for name in ("README.md", "kept.txt")] == ["shop\n", "kept\n"]
    assert not leftovers()


def test_more_than_a_plain_container_is_refused(job, docker):
    code = """
        os.symlink("/run/docker.sock", "socket"); os.symlink("/", "root")
        host = docker("network", "inspect", "--format={{.Id}}", "host")
        plain = create(Binds=[os.getcwd() + ":/work", "data:/data"], CapAdd=["CHOWN"], Devices=[])
        mistakes = [create(Binds=[os.getcwd() + "/socket:/x"]), api("POST", "/containers/create", "[")]
        refused = [
            create(privileged=True), create(PidMode="host"), create(IpcMode="host"), create(UsernsMode="host"),
            create(NetworkMode="host"), create(NetworkMode=host[:12]), create(CapAdd=["SYS_ADMIN"]),
            create(Devices=[{"PathOnHost": "/dev/kmsg"}]), create(SecurityOpt=["seccomp=unconfined"]),
            create(Tmpfs={"/x": "rbind"}), create(LogConfig={"Type": "syslog"}),
            *(create(Binds=[path + ":/x"]) for path in ["/", "/proc/1", "/store", os.path.expanduser("~/.aws")]),
            create(Mounts=[{"Type": "bind", "Source": os.getcwd() + "/root", "Target": "/x"}]),
            api("POST", "/volumes/create", {"DriverOpts": {"o": "bind", "device": "/run"}}),
            api("POST", "/networks/create", {"Name": "n", "Driver": "macvlan"}),
            api("POST", "/containers/any/exec", {"Privileged": True}),
            api("POST", "/build"), api("POST", "/images/load"), api("POST", "/images/create?fromImage=other&tag=1"),
        ]
        answer([plain, mistakes, set(refused) == {403}, len(docker("ps", "-aq").split())])
    """
    run = job.contain(probe(job, code), *docker)
    assert run.answer == [201, [500, 400], True, 1] and run.outcome == (123, "violated"), run
    subjects = f"""privileged PidMode=host IpcMode=host UsernsMode=host NetworkMode=host CapAdd=SYS_ADMIN Devices
        SecurityOpt=seccomp=unconfined Tmpfs=rbind Type=syslog / /proc/1 /store {HOME}/.aws {job.workspace}/root
        DriverOpts Driver=macvlan Privileged other:1"""
    assert run.subjects("docker-denied") == sorted([*subjects.split(), "POST /build", "POST /images/load"])
    assert all(finding["fix"] for finding in run.findings("docker-denied"))


def test_ports_are_the_tests_alone_and_sigkill_leaves_nothing(job, docker):
    code = """
        import time, urllib.request
        web = ["lab/busybox:1", "httpd", "-f", "-p", "80", "-h", "/www"]
        taken = socket.create_server(("127.0.0.1", 8001))
        clash = docker("run", "-d", "-p", "8001:80", *web)
        docker("run", "-d", "-p", "8000:80", "--name", "web", *web)
        docker("exec", "web", "wget", "-qO-", "http://127.0.0.1/")
        answer(["in use" in clash, urllib.request.urlopen("http://localhost:8000/").read().decode()])
        print("ready", flush=True); time.sleep(300)
    """
    run = job.launch(probe(job, code), *docker)
    assert wait_until(lambda: "ready" in run.text or run.process.poll() is not None, 60)
    assert run.answer == [True, "from the image\n"] and processes("httpd -f")
    assert inside.tcp("127.0.0.1", 8000) == "ECONNREFUSED"
    run.process.send_signal(signal.SIGKILL)
    assert wait_until(lambda: not leftovers()), leftovers()


@pytest.mark.parametrize("victims", ["setup", "all"])
def test_sigkill_of_a_rootless_run_leaves_no_file_of_another_id(job, docker, victims):
    script = "mkdir /own && touch /own/file && busybox chown -R 999:999 /own && echo ready && sleep 300"
    run = job.launch(["docker", "run", "lab/busybox:1", "sh", "-c", script], *docker, "--elevate", "never")
    assert wait_until(lambda: "ready" in run.text or run.process.poll() is not None, 60)
    if victims == "all":
        run.process.send_signal(signal.SIGSTOP)
    os.kill(min(processes(f"{BINARY} __setup")), signal.SIGKILL)
    if victims == "all":
        run.process.kill()
        assert wait_until(lambda: not processes(f"{BINARY} __setup") and not processes("dockerd")) and leftovers()
        assert job.contain(["true"], "--elevate", "never").code == 0
    else:
        assert run.wait().code == 125
    assert wait_until(lambda: not leftovers()), leftovers()


def test_a_container_counts_towards_the_caps(job, contain, docker):
    fill = "busybox head -c 600m /dev/zero | sort; sleep 60"
    run = contain(["docker", "run", "lab/busybox:1", "sh", "-c", fill], *docker, *limit(contain.route))
    assert run.report["verdict"] == "limited" and run.subjects("limit-hit") == [limit(contain.route)[0][2:]], run
    assert not leftovers()


def limit(route):
    """With no cgroup, the supervisor counts."""
    return ["--cpu-time", "1s"] if route == "rootless" else ["--memory", "400MiB"]


def test_the_engines_death_is_an_error(job, docker):
    run = job.launch(["sh", "-c", "echo ready; while docker version >/dev/null; do sleep 0.1; done"], *docker)
    assert wait_until(lambda: "ready" in run.text, 60), run
    [dockerd] = processes("/programs/dockerd")
    os.kill(dockerd, signal.SIGKILL)
    assert run.wait().outcome == (125, "error") and "Docker engine died" in run.text, run


def test_what_is_missing_or_cannot_work_is_an_error(job, docker):
    for backend in ("gvisor", "podman", "landlock"):
        run = job.contain(["true"], *docker, "--backend", backend)
        assert run.outcome == (125, "error") and "needs the namespaces backend" in run.text, run
    run = job.contain(["true"], *docker, env={"PATH": "/usr/bin"})
    assert run.outcome == (125, "error") and "apt-get install docker.io" in run.text, run
    run = job.contain(["true"], "--docker-image", job.write("notes.tar", "no archive"))
    assert run.outcome == (125, "error") and "cannot get the image" in run.text, run
    job.policy("version: 1\ndocker:\n  images: [redis:7]\n")
    run = job.contain(["true"])
    assert run.outcome == (125, "error") and "`docker pull redis:7`" in run.text, run


def test_a_search_for_docker_names_the_option(job):
    quiet = job.probe("socket.socket(socket.AF_UNIX).connect_ex('/var/run/docker.sock')")
    loud = job.probe("raise SystemExit('Could not find a working container runtime strategy')")
    for command, code in ((quiet, 0), (loud, 1)):
        run = job.contain(command)
        [finding] = run.findings("docker-denied")
        assert (run.code, finding["level"]) == (code, "warning") and "--docker-image" in finding["fix"], run


def test_doctor_runs_a_container(job, docker):
    run = job.tool("doctor", "--format", "json")
    assert json.loads(run.stdout)["docker"] == {"works": True, "detail": None}, run


def test_a_container_reaches_the_tests_and_may_publish_a_udp_port(job, docker):
    code = """
        server = socket.create_server(("0.0.0.0", 8002))
        script = "busybox nslookup db.corp.internal. | nc host.docker.internal 8002"
        docker("run", "-d", "--add-host", "host.docker.internal:host-gateway", "lab/busybox:1", "sh", "-c", script)
        server.settimeout(60)
        heard = server.accept()[0].recv(6).decode()
        echo = 'socket(S, 2, 2, 0); bind(S, pack("Snx12", 2, 69)); send(S, uc $_, 0, $a) while $a = recv(S, $_, 99, 0)'
        docker("run", "-d", "-p", "8003:69/udp", "lab/perl:1", "/usr/bin/perl", "-e", echo)

        def ask(host):
            # Those sent before the server listens are lost.
            for _ in range(100):
                with socket.socket(family_of(host), socket.SOCK_DGRAM) as client:
                    client.connect((host, 8003))
                    client.send(b"echo")
                    if select.select([client], [], [], 0.3)[0]:
                        return client.recv(99).decode()

        answer([heard, ask("127.0.0.1"), ask("::1")])
    """
    perl = job.write(HOME / "perl.tar", tar(saved([programs("/usr/bin/perl")], "lab/perl:1")))
    run = job.contain(probe(job, code), *docker, "--docker-image", perl)
    assert run.answer == ["Server", "ECHO", "ECHO"], run


def test_a_pull_request_cannot_add_an_image(job, docker, ceiling):
    first, second = "first.tar", "second.tar"
    for name in ("first", "second"):
        job.write(f"{name}.tar", tar(saved([tar({"mark": name})], f"lab/{name}:1")))
    images = ["docker", "images", "--format=holds {{.Repository}}"]
    job.policy(f"version: 1\ndocker:\n  images:\n    - {first}\n    - {second}\n")
    baseline = job.write(job.temp / "base.yml", f"version: 1\ndocker:\n  images: [{first}]\n")
    run = job.contain(images, "--baseline", baseline)
    assert "holds lab/first" in run.stdout and "holds lab/second" not in run.stdout, run
    assert [(found["subject"], found["line"]) for found in run.findings("policy-widened")] == [(second, 5)]
    ceiling(f"docker:\n  images: [{first}]\n")
    run = job.contain(images)
    assert run.outcome == (125, "error") and f"docker.images: {second}" in run.text and "holds lab" not in run.text, run
