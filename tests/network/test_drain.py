"""What the tests sent just before they ended still arrives, or the report says that it did not."""

import contextlib
import signal
import socket
import subprocess
import threading
import time

import pytest

from harness import PRIVATE, wait_until
from harness.inside import attempt
from harness.observe import SLOWDOWN
from harness.servers import tcp_server

API = "api.payments.example"
LOST = "Not all that the tests sent"


def fill(job, host, port, head=b""):
    """Sends until every buffer on the way is full, says how much that was, and ends."""
    return job.probe(f"""
        peer = socket.create_connection(("{host}", {port}))
        peer.sendall({head})
        peer.settimeout(0.3)
        total = 0
        while isinstance(sent := attempt(peer.send, bytes(1 << 16)), int):
            total += sent
        answer(total)""")


class LateReader:
    """Reads nothing until `go` is set. `got` then gets the number of zero bytes, or the name of the error."""

    def __init__(self):
        self.go, self.got = threading.Event(), []

    def __call__(self, peer):
        self.go.wait(60)
        self.got.append(attempt(lambda: peer.makefile("rb").read().count(0)))

    def reads_all_of(self, run):
        run.wait_for("ANSWER")
        time.sleep(1.5)
        self.go.set()
        assert run.wait().outcome == (0, "passed") and LOST not in run.text
        assert wait_until(lambda: self.got) and self.got == [run.answer]


@pytest.mark.every_backend
def test_a_reader_that_starts_after_the_end_gets_everything(job):
    with tcp_server(handle=(reader := LateReader())) as app:
        reader.reads_all_of(job.launch(fill(job, "127.0.0.1", app.port)))


def test_so_does_one_whose_name_is_checked(job, serve):
    port = serve(reader := LateReader())
    head = f"POST / HTTP/1.1\r\nHost: {API}\r\nContent-Length: 999999999\r\n\r\n".encode()
    reader.reads_all_of(job.launch(fill(job, API, port, head), "--allow-net", API))


def test_so_does_one_behind_a_proxy(job, serve):
    def tunnel(peer):
        peer.recv(999)
        peer.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        reader(peer)

    reader = LateReader()
    job.env["HTTPS_PROXY"] = f"http://{PRIVATE[1]}:{serve(tunnel, PRIVATE[1])}"
    reader.reads_all_of(job.launch(fill(job, API, 5000), "--allow-net", API))


def test_a_trickle_counts_as_progress(job):
    def trickle(peer):
        has_ended.wait(60)
        # For longer than a pause may last, and too little to make the gateway's socket writable.
        for _ in range(65):
            peer.recv(12_000, socket.MSG_WAITALL)
            time.sleep(0.1)
        got.append(65 * 12_000 + len(peer.makefile("rb").read()))

    got, has_ended = [], threading.Event()
    with tcp_server(handle=trickle) as app:
        run = job.launch(fill(job, "127.0.0.1", app.port)).wait_for("ANSWER")
        has_ended.set()
        assert run.wait().code == 0 and wait_until(lambda: got) and got == [run.answer]
    assert LOST not in run.text


def test_a_reader_that_has_stopped_is_named_and_gets_a_reset(job):
    with tcp_server(handle=(reader := LateReader())) as app:
        run = job.contain(fill(job, "127.0.0.1", app.port))
        reader.go.set()
        assert wait_until(lambda: reader.got) and reader.got == ["ECONNRESET"]
    assert run.outcome == (0, "passed") and run.seconds < 15 * SLOWDOWN
    (note,) = [note for note in run.report["notes"] if LOST in note["text"]]
    assert note["level"] == "warning" and f"127.0.0.1:{app.port}" in note["text"]


@pytest.mark.parametrize("afterwards", ["", "; sleep 60"], ids=["while draining", "while running"])
def test_a_cancellation_does_not_wait_for_the_reader(job, afterwards):
    with tcp_server(handle=LateReader()) as app:
        run = job.launch(["sh", "-c", f'"$@"{afterwards}', "-", *fill(job, "127.0.0.1", app.port)]).wait_for("ANSWER")
        time.sleep(0.5)
        cancelled = time.monotonic()
        run.process.send_signal(signal.SIGTERM)
        assert run.wait().outcome == (143, "cancelled")
    assert time.monotonic() - cancelled < 3 * SLOWDOWN and LOST in run.text


@pytest.mark.every_backend
def test_idle_connections_and_a_server_that_waits_to_be_heard_cost_no_time(job):
    with tcp_server(handle=LateReader()) as app:
        probe = job.probe(f"""
            idle = [socket.create_connection(("127.0.0.1", {app.port})) for _ in range(20)]
            idle[0].send(b"unread")
            unheard = socket.create_connection(("{PRIVATE[0]}", 7), 0.3)
            while attempt(unheard.sendall, bytes(1 << 20)) is None:
                pass
            print("ending", flush=True)
            os._exit(0)""")
        run = job.launch(probe).wait_for("ending")
        ended = time.monotonic()
        assert run.wait().outcome == (0, "passed")
    assert time.monotonic() - ended < 3 * SLOWDOWN and LOST not in run.text


def test_a_server_may_accept_after_the_run(job):
    with socket.create_server(("127.0.0.1", 0), backlog=100) as listener:
        script = f"for n in {{1..50}}; do printf $n > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}; done"
        assert job.contain(["bash", "-c", script]).code == 0
        listener.settimeout(5)
        assert [int(listener.accept()[0].makefile().read()) for _ in range(50)] == list(range(1, 51))


@contextlib.contextmanager
def slow_link():
    shape = ["root", "tbf", "rate", "8mbit", "burst", "8k", "limit", "4m"]
    subprocess.run(["tc", "qdisc", "add", "dev", "eth0", *shape], check=True)
    try:
        yield
    finally:
        subprocess.run(["tc", "qdisc", "delete", "dev", "eth0", "root"], check=True)


@pytest.mark.parametrize("host", [PRIVATE[0], API])
def test_a_last_burst_of_datagrams_arrives_over_a_slow_link(job, far, host):
    probe = job.probe(f"""
        peer, target = socket.socket(type=socket.SOCK_DGRAM), (socket.gethostbyname("{host}"), 8125)
        for number in range(400):
            peer.sendto(b"%1000d" % number, target)""")

    def numbers():
        return [int(arrival.data) for arrival in far.seen if arrival.protocol == "udp"]

    with slow_link():
        assert job.contain(probe, "--allow-net", API).code == 0
        wait_until(lambda: len(numbers()) == 400, 5)
    assert sorted(numbers()) == list(range(400))
    # The link itself can swap neighbours, when two processors feed it.
    assert max(abs(place - number) for place, number in enumerate(numbers())) < 20
