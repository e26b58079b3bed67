"""Floods cost the supervisor little, keep their true counts, and hide no violation."""

import socket

import pytest

from harness import PRIVATE, PUBLIC, endpoint

MIB = 1 << 20
LATE = endpoint(PUBLIC, 443)
# The largest of all our processes and the probe, so an upper bound for the supervisor.
MEASURED = [
    "python3",
    "-c",
    "import resource, subprocess, sys; code = subprocess.call(sys.argv[1:]); "
    "open('peak', 'w').write(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)); sys.exit(code)",
]
KNOCK = """
        def knock(host, port):
            with socket.socket() as peer:
                return errno.errorcode.get(peer.connect_ex((host, port)))
"""


@pytest.fixture
def flood(job, far):
    """Runs the probe, follows it with one forbidden call, and checks what must hold after any flood."""

    def peak():
        return int((job.workspace / "peak").read_text()) << 10

    def run_flood(code, *options, then=f'tcp("{PUBLIC}", 443)'):
        # That is mostly the program's own code: 20 MiB of a release build, and far more of a debug build.
        job.contain(["true"], through=MEASURED)
        idle = peak()
        run = job.contain(job.probe(f"{KNOCK}{code}\n        {then}"), *options, through=MEASURED)
        assert peak() - idle < 32 * MIB
        assert all(file.stat().st_size < 5 * MIB for file in run.out.iterdir())
        assert run.outcome == (123, "violated"), run
        assert not far.reached(PUBLIC)
        return run

    return run_flood


def dropped(run, of):
    return sum(event.get("count", 0) for event in run.events("dropped") if event["of"] == of)


def total(run, rule):
    omitted = [more for more in run.report.get("omitted", []) if more["rule"] == rule]
    return sum(entry["count"] for entry in run.findings(rule) + omitted)


def test_a_flood_of_allowed_connections(flood):
    run = flood(f"""
        answer(list({{knock("{PRIVATE[0]}", 9) for _ in range(16000)}}))""")
    logged = [event for event in run.events("connect") if event["decision"] == "allowed"]
    assert (run.answer, run.subjects("egress-denied")) == (["ECONNREFUSED"], [LATE])
    assert 0 < dropped(run, "allowed connections") == 16000 - len(logged)
    assert run.connections("denied") == {("tcp", LATE)}
    assert f"{16000 - len(logged)} events were dropped" in run.text


def test_a_flood_of_distinct_findings(flood):
    run = flood(f"""
        answer(list({{knock("{PUBLIC}", port) for port in range(10000, 26000)}}))""")
    listed = len(run.findings("egress-denied"))
    assert (run.answer, total(run, "egress-denied")) == (["ECONNREFUSED"], 16001)
    assert 0 < dropped(run, "denied connections") == 16001 - len(run.events("connect"))
    assert f"{16001 - listed} more of egress-denied" in run.text
    assert len(run.text) < 64 << 10


def test_a_flood_of_notices_and_warnings(job, flood):
    for number in range(1500):
        job.write(f"data/{number}", "tracked")
    job.commit("data")
    run = flood("""
        [write(f"data/{name}") for name in os.listdir("data")]""")
    assert (total(run, "workspace-modified"), run.subjects("egress-denied")) == (1500, [LATE])
    assert LATE in run.text


def test_a_flood_of_names(far, flood):
    run = flood("""
        padding = ".".join(["x" * 60] * 3)
        [query("127.0.0.53", f"n{number}.{padding}.example") for number in range(10000)]""")
    assert (total(run, "dns-denied"), run.subjects("egress-denied")) == (10000, [LATE])
    assert 0 < dropped(run, "denied lookups") == 10000 - len(run.events("dns"))
    assert far.lookups == set()


def test_a_flood_of_open_connections_with_unread_data(flood):
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as silent:
        run = flood(f"""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (4000, 4000))
        held = [socket.create_connection({silent.getsockname()}) for _ in range(3000)]
        answer(sum(peer.send(bytes(32768)) > 0 for peer in held))""")
    assert (run.answer, run.subjects("egress-denied")) == (3000, [LATE])


def test_a_flood_of_denied_datagrams(flood):
    run = flood(f"""
        sender = socket.socket(type=socket.SOCK_DGRAM)
        answer(sum(sender.sendto(bytes(1000), ("{PUBLIC}", 9)) > 0 for _ in range(30000)))""")
    unjudged = [finding["count"] for finding in run.findings("egress-denied") if finding["subject"] == "(unknown)"]
    assert (total(run, "egress-denied"), sum(unjudged)) == (run.answer + 1, dropped(run, "packets"))
    assert LATE in run.subjects("egress-denied")
    assert ("made the gateway drop" in run.text) == (dropped(run, "packets") > 0)


@pytest.mark.parametrize(
    "call", [f'tcp("{PUBLIC}", 443)', f'sender.sendto(b"x", ("{PUBLIC}", 443))'], ids=["tcp", "udp"]
)
def test_a_flood_of_allowed_datagrams(flood, call):
    code = f"""
        sender = socket.socket(type=socket.SOCK_DGRAM)
        [sender.sendto(bytes(1000), ("{PRIVATE[0]}", 9)) for _ in range(50000)]"""
    assert flood(code, then=call).subjects("egress-denied") == [LATE]


@pytest.mark.parametrize("line", ["x" * 99 + "\n", "x" * 100], ids=["lines", "one line"])
def test_a_flood_of_output(flood, line):
    run = flood(f"""
        [os.write(1, {line.encode()!r} * 1000) for _ in range(200)]""")
    assert run.raw_stdout.count(b"x" * 11) >= 200_000 * 9


def test_output_past_its_cap_is_cut_with_a_mark(job):
    run = job.contain(["yes"], "--output", "1MiB", env={"GITHUB_ACTIONS": None})
    assert run.outcome == (124, "limited")
    assert run.stdout.count("y\n") >= MIB // 2
    assert len(run.text) < MIB + 4096
    assert "the output is cut here" in run.stdout


def test_a_name_after_a_flood_of_names_is_still_told_apart(job):
    probe = job.probe("""
        [query("127.0.0.53", f"n{number}.example") for number in range(4200)]
        answer(tcp("late.example", 80))""")
    run = job.contain(probe)
    assert (run.answer, run.subjects("egress-denied")) == ("ECONNREFUSED", ["late.example:80"])
