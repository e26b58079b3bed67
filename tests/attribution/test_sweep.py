"""A search through the private network is a warning; waiting for a server is not."""

import pytest

from harness import PRIVATE

HOST = PRIVATE[0]


@pytest.mark.parametrize(
    ("call", "host", "subject"),
    [("tcp", HOST, f"{HOST}:1000-1050"), ("udp", HOST, f"{HOST}:1000-1050"), ("tcp", "fd51::7", "[fd51::7]:1000-1050")],
)
def test_closed_ports_of_one_host(job, call, host, subject):
    knock = {"tcp": "tcp(*target)", "udp": "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', target)"}[call]
    run = job.contain(job.probe(f"for target in [('{host}', port) for port in range(1000, 1051)]: {knock}"))
    assert (run.outcome, run.subjects("network-sweep")) == ((0, "passed"), [subject])
    assert run.findings("network-sweep")[0]["level"] == "warning"
    assert "tried 51 " in run.findings("network-sweep")[0]["message"]


def test_dials_that_are_still_pending_at_the_end(job):
    probe = job.probe("""
        peers = [socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK) for _ in range(60)]
        for n, peer in enumerate(peers):
            peer.connect_ex((f"10.51.0.{130 + n}", 22))""")
    run = job.contain(probe, "--fail-on", "warning")
    assert (run.outcome, run.subjects("network-sweep")) == ((123, "violated"), ["10.51.0.128/26"])


def test_retries_answers_and_loopback_do_not_count(job):
    probe = job.probe(f"""
        closed = [("{HOST}", port) for port in range(1000, 1050)] * 2 + [("127.0.0.1", 2000 + n) for n in range(60)]
        answered = [tcp("{HOST}", 80), udp("{HOST}", 8125)]
        answer([list({{tcp(*target) for target in closed}}), answered])""")
    run = job.contain(probe)
    assert (run.answer, run.report["findings"]) == ([["ECONNREFUSED"], ["pong", "pong"]], [])
