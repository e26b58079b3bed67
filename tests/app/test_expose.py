"""`--expose`: something outside calls a server of the tests'."""

import socket

import pytest

from harness import PRIVATE, processes, wait_until
from harness.inside import attempt, tcp
from harness.servers import tcp_server

# It answers only once the caller has finished, and then ends at once.
UPPER = """
import os
server = socket.create_server((%r, 9099), family=family_of(%r))
print("listening", flush=True)
peer = server.accept()[0]
peer.sendall(peer.makefile("rb").read().upper() + os.environ.get("PAYMENTS_API_KEY", "").encode())
"""


def upper(job, host):
    return job.probe(UPPER % (host, host))


def call(host, text):
    with socket.create_connection((host, 9099), 20) as peer:
        peer.sendall(text)
        peer.shutdown(socket.SHUT_WR)
        return peer.makefile("rb").read()


@pytest.mark.every_backend
def test_a_caller_that_half_closes_gets_the_whole_answer(job, contain):
    run = job.launch(upper(job, "127.0.0.1"), "--expose", "9099", root=contain.route == "root").wait_for("listening")
    assert call("::1", b"hook" * 500_000) == b"HOOK" * 500_000
    assert (run.wait().outcome, run.events("connect")) == ((0, "passed"), [])
    assert tcp("127.0.0.1", 9099) == "ECONNREFUSED"


@pytest.fixture
def bridge(far):
    """The runner's address on the way to a container."""
    with socket.socket(type=socket.SOCK_DGRAM) as asker:
        asker.connect((PRIVATE[0], 9))
        return asker.getsockname()[0]


def test_the_tests_and_the_wait_can_use_the_exposed_address_too(job, bridge):
    place = f"{bridge}:9099"
    app = ["--start", "sleep 0.3; exec python3 -m http.server -b 127.0.0.1 9099", "--wait-for", place]
    run = job.contain(["curl", "-sf", f"http://{place}/README.md"], "--expose", place, *app)
    assert (run.outcome, run.report["findings"]) == ((0, "passed"), []) and "shop" in run.stdout, run


def test_only_the_named_address_leads_in(job, far, bridge):
    run = job.launch(upper(job, "::1"), "--expose", f"{bridge}:9099").wait_for("listening")
    assert tcp("127.0.0.1", 9099) == "ECONNREFUSED"
    assert far.there(call, bridge, b"page") == b"PAGE" and run.wait().code == 0
    run = job.launch(upper(job, "0.0.0.0"), "--expose", "9099", "--decoy", "PAYMENTS_API_KEY").wait_for("listening")
    assert far.there(tcp, bridge, 9099) == "ECONNREFUSED"
    assert call("127.0.0.1", b"key").startswith(b"KEY")
    assert "exposed port 9099" in run.wait().findings("decoy-leaked")[0]["message"]


def test_a_port_with_no_listener_is_closed_on_both_sides_and_nothing_outlives_sigkill(job):
    probe = job.probe(
        "import sys, time; answer([tcp('127.0.0.1', 9099), tcp('::1', 9099)]); sys.stdout.flush(); time.sleep(99)"
    )
    run = job.launch(probe, "--expose", "9099", "--expose", "0.0.0.0:9099", "--expose", "localhost:9099").wait_for("]")
    assert run.answer == ["ECONNREFUSED"] * 2
    assert attempt(call, "127.0.0.1", b"early") in ("ECONNRESET", "EPIPE", "ENOTCONN")
    run.process.kill()
    assert wait_until(lambda: not processes("contain-tests __"))
    assert tcp("127.0.0.1", 9099) == "ECONNREFUSED"


@pytest.mark.parametrize(
    ("port", "words"),
    [("9099", "127.0.0.1:9099: it is in use"), ("192.0.2.9:80", "no such address"), ("shop:80", "no IP address")],
)
def test_a_port_that_cannot_be_had_is_an_error(job, port, words):
    with tcp_server(port=9099):
        run = job.contain(["true"], "--expose", port)
    assert run.outcome == (125, "error") and words in run.text, run


def test_the_baseline_and_the_ceiling_bind_it(job, ceiling):
    job.policy("version: 1\nnetwork:\n  expose: [9099, '0.0.0.0:9098']\n")
    baseline = job.write(job.temp / "base.yml", "version: 1\nnetwork:\n  expose: [9098]\n")
    ceiling("network:\n  expose: [9098, 9099]\n")
    run = job.contain(["true"], "--baseline", baseline)
    assert run.report["policy"]["effective"]["network"]["expose"] == ["9098"], run
    assert len(run.findings("policy-widened")) == 2
    ceiling("")
    job.policy("version: 1\n")
    run = job.contain(["true"], "--expose", "9099")
    assert run.code == 125 and "network.expose" in run.text, run
