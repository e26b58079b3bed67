"""What listens on the runner and holds the job's secrets is closed."""

import contextlib
import json
import os
import socketserver
import subprocess
import textwrap
import threading

import pytest
import yaml

from harness import PRIVATE, SECRET
from harness.servers import tcp_server

RULE = "uncontained-service"
FILE = ".github/workflows/ci.yml"
RUNNING = {"GITHUB_WORKFLOW_REF": f"org/shop/{FILE}@refs/pull/12/merge", "GITHUB_JOB": "test"}
NO_KEY = {"PAYMENTS_API_KEY": None}
LIVE = "sk_live_" + "0aZ9" * 6
RUNNER = "10.51.0.2"

# Prints a line for each request. A title takes the place of the arguments and the variables, as in gunicorn.
SERVER = """\
import ctypes, os, socket, sys
host, *how = sys.argv[1:]
server = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
if "reuse" in how: server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
if "device" in how: server.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
server.bind((host, 8080)); server.listen()
if "title" in how:
    start, _, _, end = map(int, open("/proc/self/stat").read().split()[47:51])
    ctypes.memmove(start, b"gunicorn: master".ljust(end - start, b"\\0"), end - start)
if "worker" in how:
    import subprocess
    worker = subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[server.fileno()], env={"KEY": sys.argv[-1]})
print("up", flush=True)
while True:
    with server.accept()[0] as peer:
        if peer.recv(999): print("request", flush=True); peer.sendall(b"pong")
"""


def serve(job, host="127.0.0.1", *how, **options):
    job.write("server.py", SERVER)
    return job.start(["python3", "server.py", host, *how], **options).wait_for("up")


def call(job, *options, host="127.0.0.1", port=8080, **how):
    return job.contain(job.probe(f"answer(tcp({host!r}, {port}))"), *options, **how)


def refusal(run):
    assert (run.answer, run.outcome) == ("ECONNREFUSED", (123, "violated")), run
    assert SECRET not in run.everything and LIVE not in run.everything
    return run.findings(RULE)[0]


def is_open(run):
    return (run.answer, run.code, run.report["findings"]) == ("pong", 0, [])


def workflow(job, steps="", keys="", own=""):
    body = f"{textwrap.dedent(keys)}\nsteps:\n{textwrap.dedent(steps)}\n- uses: org/contain-tests@v1\n"
    body += textwrap.indent(own, "  ")
    job.write(FILE, f"on: push\njobs:\n  test:\n{textwrap.indent(body, '    ')}".encode())
    job.env |= RUNNING


def test_the_finding_names_the_process_the_variable_and_both_fixes(job, contain):
    app = serve(job, root=contain.route == "root")
    run = contain(job.probe("answer(tcp('localhost', 8080))"), "--verbose")
    finding = refusal(run)
    assert (finding["subject"], "request" in app.text) == ("127.0.0.1:8080", False)
    assert f"python3 (pid {app.process.pid})" in finding["message"]
    assert finding["message"].endswith("holds PAYMENTS_API_KEY")
    assert "`start`" in finding["fix"] and "`allow-net: localhost:8080`" in finding["fix"]
    assert ("tcp", "127.0.0.1:8080") in run.connections("denied") - run.connections("allowed")


@pytest.mark.parametrize(
    ("bound", "host"),
    [("0.0.0.0", RUNNER), ("::", "127.0.0.1"), ("::1", "::1"), ("::", "fd51::2"), ("0.0.0.0", "127.0.0.9")],
)
def test_every_address_of_the_runner_is_covered(job, bound, host):
    serve(job, bound)
    assert refusal(call(job, host=host))


def test_another_hosts_port_of_the_same_number_stays_open(job):
    serve(job, "0.0.0.0")
    assert is_open(call(job, host=PRIVATE[0]))


def test_a_name_that_leads_to_the_runner_needs_its_port_named(job, far):
    far.names["app.payments.example"] = RUNNER
    serve(job, "0.0.0.0")
    finding = refusal(call(job, "--allow-net", "*.payments.example", host="app.payments.example"))
    assert finding["policy_fix"]["value"] == "app.payments.example:8080"
    assert is_open(call(job, "--allow-net", "app.payments.example:8080", host="app.payments.example"))


def test_datagrams_are_refused_too(job):
    code = "s = socket.socket(type=socket.SOCK_DGRAM); s.bind(('', 8125)); print('up', flush=True); print(s.recv(9))"
    app = job.start(job.probe(code)).wait_for("up")
    assert refusal(job.contain(job.probe("answer(udp('127.0.0.1', 8125))"))) and "ping" not in app.text


def test_only_a_rule_for_that_host_and_port_opens_it(job):
    serve(job)
    wide = ["localhost", "localhost:8000-9000", "127.0.0.0/8:8080", "localhost:8081", f"{RUNNER}:8080"]
    assert refusal(call(job, "--mode", "audit", *(f"--allow-net={rule}" for rule in wide)))
    assert is_open(call(job, "--allow-net", "localhost:8080"))
    denied = call(job, "--deny-net", "localhost:8080")
    assert (denied.subjects("egress-denied"), denied.subjects(RULE)) == (["127.0.0.1:8080"], [])


def test_expect_suggest_and_explain(job):
    serve(job)
    expected = call(job, "--expect-net", "localhost:8080")
    assert (expected.answer, expected.code, expected.findings(RULE)[0]["level"]) == ("ECONNREFUSED", 0, "notice")
    assert yaml.safe_load(job.tool("policy", "suggest", expected.out).stdout)["network"]["expect"] == ["127.0.0.1:8080"]
    suggested = job.tool("policy", "suggest", call(job).out).stdout
    assert "left closed on purpose: 127.0.0.1:8080" in suggested and "allow" not in yaml.safe_load(suggested)["network"]
    explained = job.tool("policy", "explain", "localhost:8080")
    assert explained.code == 1 and "holds PAYMENTS_API_KEY" in explained.text and SECRET not in explained.text
    assert job.tool("policy", "explain", "localhost:8080", "--allow-net", "localhost:8080").code == 0


def test_the_baseline_and_the_ceiling_must_name_it_too(job, ceiling):
    serve(job)
    rule = "network:\n  allow: ['localhost:8080']\n"
    job.policy(f"version: 1\n{rule}")
    baseline = job.write(job.temp / "baseline.yml", "version: 1\n")
    assert "the baseline" in refusal(call(job, "--baseline", baseline))["fix"]
    assert call(job, "--baseline", baseline, "--allow-net", "localhost:8080").answer == "pong"
    ceiling("network:\n  preset: private\n")
    assert "ceiling" in refusal(call(job))["fix"]
    ceiling(rule)
    assert is_open(call(job))


def test_a_listener_that_starts_or_is_replaced_during_the_run(job):
    probe = """
        import time
        def until(reply):
            while tcp("127.0.0.1", 8080) != reply: time.sleep(0.01)
        print("waiting", flush=True); until("pong"); print("reached", flush=True)
        while tcp("127.0.0.1", 8080) != "ECONNREFUSED": time.sleep(0.01)
        print("gone", flush=True)
        while tcp("127.0.0.1", 8081) != "pong": tcp("127.0.0.1", 8080)
        answer(tcp("127.0.0.1", 8080))"""
    run = job.launch(job.probe(probe)).wait_for("waiting")
    harmless = serve(job, env=NO_KEY)
    run.wait_for("reached")
    harmless.process.kill()
    run.wait_for("gone")
    app = serve(job)
    with tcp_server(port=8081):
        assert refusal(run.wait()) and "request" not in app.text


def test_a_listener_is_inspected_once(job):
    serve(job, env=NO_KEY, root=True)
    run = job.contain(job.probe("answer({tcp('127.0.0.1', 8080) for _ in range(20)} == {'pong'})"), "--verbose")
    assert run.answer and run.text.count("only the workflow can tell") == 1


def test_every_process_and_socket_at_the_address_counts(job):
    shared = serve(job, "127.0.0.1", "worker", LIVE, env=NO_KEY)
    assert "cat (pid" in refusal(call(job))["message"]
    shared.process.kill()
    shared.wait()
    for env in (NO_KEY, {}, NO_KEY):
        serve(job, "127.0.0.1", "reuse", env=env)
    assert refusal(call(job))


def test_a_socket_that_is_bound_to_a_device(job):
    app = serve(job, "0.0.0.0", "device", root=True)
    assert refusal(call(job, root=True)) and "request" not in app.text


def test_fake_keys_and_the_runners_own_tokens_do_not_count(job):
    job.env |= {"NODE_AUTH_TOKEN": "XXXXX-XXXXX-XXXXX-XXXXX", "GPG_KEY": "A035C8C19219BA82", "DB_PASSWORD": "postgres"}
    job.env["ACTIONS_RUNTIME_TOKEN"] = "ghs_" + "a1" * 18
    serve(job, env={"PAYMENTS_API_KEY": "sk_test_" + "b2" * 12})
    assert is_open(call(job))


def test_a_removed_value_under_another_name_and_a_live_token_count(job):
    serve(job, env={**NO_KEY, "ADDRESS": f"https://pay.example/{job.env['PAYMENTS_API_KEY']}", "OTHER": LIVE})
    assert refusal(call(job))["message"].endswith("holds ADDRESS, OTHER")


@pytest.mark.parametrize(
    ("step", "value", "is_closed"),
    [
        ("run: ./app &\n  env:\n    BILLING: ${{ secrets.BILLING }}", "x1", True),
        ("run: BILLING=${{ secrets.BILLING }} ./app &", "x1", True),
        ("run: ./app &\n  env:\n    BILLING: ${{ secrets.BILLING }}", "", False),
        (f"run: ./app &\n  env:\n    BILLING: {LIVE}", LIVE, False),
        ("run: BILLING=fake ./app &\n  env:\n    BILLING: ${{ secrets.BILLING }}", "fake", False),
    ],
    ids=["env", "script", "fork", "spelled out", "replaced"],
)
def test_the_apps_own_step_counts(job, step, value, is_closed):
    workflow(job, f"- {step}")
    serve(job, env={**NO_KEY, "BILLING": value})
    run = call(job)
    assert refusal(run)["message"].endswith("holds BILLING") if is_closed else is_open(run)


@pytest.mark.parametrize("level", ["keys", "own"])
def test_a_secret_that_the_tests_step_has_too_is_known_by_its_value(job, level):
    workflow(job, **{level: "env:\n  BILLING: ${{ secrets.BILLING }}"})
    job.env |= {**NO_KEY, "BILLING": "x1"}
    fake = serve(job, env={"BILLING": "other"})
    assert is_open(call(job))
    fake.process.kill()
    fake.wait()
    serve(job)
    assert refusal(call(job))


def test_behind_a_title_the_parent_tells(job):
    job.write("server.py", SERVER)
    app = job.start(["bash", "-c", "trap 'kill $!; wait' TERM; python3 server.py 127.0.0.1 title & wait"]).wait_for(
        "up"
    )
    try:
        message = refusal(call(job))["message"]
    finally:
        app.process.terminate()
        app.wait()
    assert "gunicorn (pid" in message and "going by its parent, bash" in message


def test_behind_a_title_with_no_parent_the_workflow_tells(job):
    serve(job, "127.0.0.1", "title")
    install = "- run: pip install gunicorn\n  env:\n    INDEX: ${{ secrets.INDEX }}\n- run: gunicorn shop:app &\n"
    workflow(job, install)
    assert is_open(call(job))
    workflow(job, install + "  env:\n    BILLING: ${{ secrets.BILLING }}")
    assert refusal(call(job))["message"].endswith("holds BILLING, going by the workflow")


SERVICE = "services:\n  it:\n    image: %s\n    ports: ['%s']\n    env:\n      %s: ${{ secrets.A }}"
WITH_KEY = "\n  env:\n    BILLING: ${{ secrets.BILLING }}"
HERE_DOCUMENT = "- run: |\n    cat >.env <<END\n    SMTP=${{ secrets.A }}\n    END\n"
COMPOSE = "services:\n  web:\n    ports: ['${PORT:-8080}:80']\n    environment:\n      KEY: ${BILLING}\n"


@pytest.mark.parametrize(
    ("keys", "steps", "holder"),
    [
        (SERVICE % ("org/shop", "8080:80", "SMTP_PASSWORD"), "", "the service it"),
        (SERVICE % ("org/shop", "8080:80", "POSTGRES_PASSWORD"), "", "the service it"),
        (SERVICE % ("org/shop", "8081:80", "BILLING"), "", None),
        (SERVICE % ("postgis/postgis:16", "8080:5432", "POSTGRES_PASSWORD"), "", None),
        ("", "- run: docker run -d --name a -e BILLING -p 127.0.0.1:8080:80 shop" + WITH_KEY, "docker run"),
        ("", "- run: docker run -d --network=host -e KEY=$BILLING shop" + WITH_KEY, "docker run"),
        ("", "- run: docker run -dp 8080:80 shop -e BILLING" + WITH_KEY, None),
        ("", "- run: docker compose up -d" + WITH_KEY, "the Compose service web"),
        ("", "- run: docker compose up -d", None),
        ("", "- run: cd api && docker compose -f up.yml up -d" + WITH_KEY, "the Compose service web"),
        ("", "- uses: hoverkraft-tech/compose-action@v2" + WITH_KEY, "the Compose service web"),
        ("", '- run: echo "BILLING=${{ secrets.A }}" >.env\n- run: docker compose up -d', "the Compose service web"),
        ("", '- run: echo "${{ secrets.ALL }}" >.env\n- run: docker compose -f file.yml up -d', "an env file"),
        ("", HERE_DOCUMENT + "- run: docker run --env-file .env -p 8080:80 shop", "SMTP"),
        ("", HERE_DOCUMENT + "- run: docker run -p 8080:80 shop", None),
        ("", "- run: |\n    cp a .env\n    login -p ${{ secrets.A }}\n    docker compose -f file.yml up -d", None),
        ("", "- run: sudo -E ./app &" + WITH_KEY, "sudo"),
        ("", "- run: sudo ./app &" + WITH_KEY, None),
    ],
)
def test_another_users_listener_is_judged_by_the_workflow(job, keys, steps, holder):
    workflow(job, steps, keys)
    job.write("compose.yaml", COMPOSE)
    job.write("api/up.yml", COMPOSE)
    job.write("file.yml", "services:\n  web:\n    ports: ['8080:80']\n    env_file: .env\n")
    with tcp_server(port=8080):
        run = call(job)
    assert holder in refusal(run)["message"] if holder else is_open(run)


@contextlib.contextmanager
def docker_proxy(port, address, inner):
    """Has only the real one's arguments."""
    arguments = f"-proto tcp -host-ip 0.0.0.0 -host-port {port} -container-ip {address} -container-port {inner}"
    with subprocess.Popen(["sh", "-c", "read _", "docker-proxy", *arguments.split()], stdin=subprocess.PIPE):
        yield


def test_a_port_that_docker_chose_and_the_containers_own_address(job):
    workflow(job, keys=SERVICE % ("org/shop", "8080", "BILLING"))
    with tcp_server() as server, docker_proxy(server.port, PRIVATE[1], 8080):
        assert refusal(call(job, port=server.port)) and refusal(call(job, host=PRIVATE[1]))
        assert is_open(call(job, host=PRIVATE[0]))


def test_a_job_in_a_container_reaches_its_service_by_name(job, far):
    far.names["shop"] = PRIVATE[0]
    workflow(job, keys="container: node\nservices:\n  shop:\n    image: shop\n    options: -e KEY=${{ secrets.A }}")
    finding = refusal(call(job, host="shop"))
    assert is_open(call(job, "--allow-net", finding["policy_fix"]["value"], host="shop"))
    assert is_open(call(job, "--allow-net", "shop:8080", host="shop"))


def test_an_http_rule_or_a_stub_is_no_way_round(job):
    app = serve(job)
    by_rule = call(job, "--network", "none", "--allow-http", "GET http://localhost:8080/**")
    stub = "api.payments.example=http://localhost:8080"
    by_stub = call(job, "--stub-net", stub, host="api.payments.example", port=80)
    assert [run.subjects(RULE) for run in (by_rule, by_stub)] == [["127.0.0.1:8080"]] * 2 and "request" not in app.text


ISSUED = "q7Hd02nVx81LmZ4w"


def unknown_workflow(job):
    job.env |= {**RUNNING, **NO_KEY}
    for name in (".env", ".env.local"):
        job.write(name, "")


@pytest.mark.parametrize(
    ("value", "is_closed"), [(ISSUED, True), ("sk_test_" + ISSUED, False), ("a-phrase-for-the-build", False)]
)
def test_with_no_workflow_to_tell_an_issued_value_counts(job, value, is_closed):
    unknown_workflow(job)
    serve(job, env={"BILLING_KEY": value})
    run = call(job)
    assert refusal(run)["message"].endswith("holds BILLING_KEY") if is_closed else is_open(run)
    assert ISSUED not in run.everything


def test_a_secret_in_the_arguments(job):
    serve(job, "127.0.0.1", f"--auth={job.env['PAYMENTS_API_KEY']}", env=NO_KEY)
    assert refusal(call(job))["message"].endswith("holds a secret in its arguments")


@pytest.mark.parametrize(("option", "is_closed"), [("--api-key", True), ("--requirepass", False), ("--commit", False)])
def test_with_no_workflow_to_tell_an_issued_argument_counts(job, option, is_closed):
    unknown_workflow(job)
    serve(job, "127.0.0.1", option, ISSUED)
    assert refusal(call(job)) if is_closed else is_open(call(job))


@pytest.mark.parametrize(
    ("steps", "text", "env", "is_closed"),
    [
        ("", f"A=1\nKEY={LIVE}\n", {}, True),
        ("", f"\ufeffexport KEY = '{LIVE}' # live\r\n", {}, True),
        ("", f"# KEY={LIVE}\nSECRET_KEY={ISSUED}\n", {}, False),
        ("", f"KEY={LIVE}\n", {"KEY": "fake"}, False),
        ('- run: echo "KEY=${{ secrets.A }}" >.env', "KEY=x1\n", {}, True),
        ('- run: echo "KEY=${{ secrets.A }}" >.env', "KEY=\n", {}, False),
        ("- run: ./deploy\n  env:\n    KEY: ${{ secrets.A }}", "KEY=x1\n", {}, False),
        ('- run: echo "${{ secrets.ALL }}" >.env', f"DEBUG=1\nKEY={ISSUED}\n", {}, True),
    ],
    ids=["live", "as saved", "harmless", "replaced", "written", "fork", "namesake", "whole file"],
)
def test_an_env_file_in_the_apps_folder(job, steps, text, env, is_closed):
    workflow(job, steps)
    job.write(".env.local", "")
    job.write(".env", text.encode())
    serve(job, env=NO_KEY | env)
    run = call(job)
    assert refusal(run)["message"].endswith("KEY, going by the .env in its folder") if is_closed else is_open(run)


@contextlib.contextmanager
def docker_engine(job, image, variable, mode):
    """Answers as Docker does for one container, which is published on port 8080 unless it has the runner's network."""
    ports = [{"PrivatePort": 80, "PublicPort": 8080}] if mode == "bridge" else []
    networks = {mode: {"IPAddress": PRIVATE[1] if ports else "", "GlobalIPv6Address": ""}}
    listed = {"Id": "c1", "Ports": ports, "HostConfig": {"NetworkMode": mode}}
    replies = {
        "/containers/json": [{**listed, "NetworkSettings": {"Networks": networks}}],
        "/containers/c1/json": {
            "Name": "/web",
            "Config": {"Image": image, "Env": [variable]},
            "Args": [variable] * (variable[0] == "-"),
        },
    }

    class Engine(socketserver.StreamRequestHandler):
        def handle(self):
            path = self.rfile.readline().split()[1].decode()
            while self.rfile.readline().strip():
                pass
            self.wfile.write(f"HTTP/1.0 200 OK\r\n\r\n{json.dumps(replies[path])}".encode())

    with socketserver.UnixStreamServer(str(job.temp / "docker.sock"), Engine) as engine:
        os.chmod(engine.server_address, 0o666)
        job.env["DOCKER_HOST"] = f"unix://{engine.server_address}"
        threading.Thread(target=engine.serve_forever, args=[0.01]).start()
        try:
            yield
        finally:
            engine.shutdown()


@pytest.mark.parametrize(
    ("is_known", "image", "variable", "mode", "is_closed"),
    [
        (False, "org/shop", f"BILLING_KEY={ISSUED}", "bridge", True),
        (False, "org/shop", f"BILLING_KEY={ISSUED}", "host", True),
        (False, "org/shop", "BILLING_KEY=fake", "bridge", False),
        (False, "postgres:16", f"POSTGRES_PASSWORD={ISSUED}", "bridge", False),
        (True, "org/shop", f"BILLING_KEY={LIVE}", "bridge", True),
        (True, "org/shop", f"-k {LIVE}", "bridge", True),
        (True, "org/shop", f"BILLING_KEY={ISSUED}", "bridge", False),
    ],
)
def test_docker_tells_what_the_workflow_does_not(job, is_known, image, variable, mode, is_closed):
    workflow(job, "- run: make up") if is_known else unknown_workflow(job)
    with tcp_server(port=8080), docker_engine(job, image, variable, mode):
        runs = [call(job), *([call(job, host=PRIVATE[1])] if mode == "bridge" else [])]
    for run in runs:
        assert "the container web" in refusal(run)["message"] if is_closed else is_open(run)


def test_a_container_that_nothing_tells_of_is_closed(job):
    unknown_workflow(job)
    with tcp_server() as server:
        assert is_open(call(job, port=server.port))
        with docker_proxy(server.port, PRIVATE[1], 8080):
            assert refusal(call(job, port=server.port)) and refusal(call(job, host=PRIVATE[1]))


@pytest.mark.parametrize(
    ("words", "is_closed"), [("-- -Eu app ./app", True), (f"env API_KEY={ISSUED} ./app", True), ("grep -E a", False)]
)
def test_with_no_workflow_to_tell_a_running_sudo_does(job, words, is_closed):
    unknown_workflow(job)
    # Only its arguments are sudo's.
    waiting = ["sudo", "-s", *words.split()]
    with tcp_server(port=8080), subprocess.Popen(waiting, executable="sh", stdin=subprocess.PIPE):
        run = call(job)
    assert "going by the arguments of sudo" in refusal(run)["message"] if is_closed else is_open(run)
