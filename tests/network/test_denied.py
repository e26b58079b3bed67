"""Anything that is not allowed is refused at once, recorded, and never sent."""

import pytest

from harness import LINK_LOCAL, PRIVATE, PUBLIC, PUBLIC6, SLOWDOWN, endpoint
from harness.servers import tcp_server, udp_server

REFUSED = "ECONNREFUSED"


def assert_denied(job, far, contain, protocol, host, port, *options, subject=None):
    probe = job.probe(f"""
        import time
        start = time.monotonic()
        answer([{protocol}("{host}", {port}), time.monotonic() - start < {SLOWDOWN}])""")
    assert job.bare(probe).answer[0] == "pong"
    assert far.seen
    far.forget()
    run = contain(probe, *options)
    target = subject or endpoint(host, port)
    assert run.answer == [REFUSED, True]
    assert far.seen == []
    assert run.connections("denied") == {(protocol, target)}
    assert (run.outcome, run.subjects("egress-denied")) == ((123, "violated"), [target])
    return run


@pytest.mark.parametrize("host", [PUBLIC, PUBLIC6, LINK_LOCAL, "api.payments.example"])
@pytest.mark.parametrize(("protocol", "port"), [("tcp", 443), ("udp", 8125)])
@pytest.mark.every_backend
def test_a_swallowed_call_is_refused_and_fails_the_run(job, far, contain, protocol, host, port):
    run = assert_denied(job, far, contain, protocol, host, port)
    assert run.subjects("dns-denied") == []
    assert all(event["reason"] and event["time"] for event in run.events("connect"))
    assert endpoint(host, port) in run.text


@pytest.mark.parametrize(("protocol", "port"), [("tcp", 443), ("udp", 8125)])
def test_a_mapped_address_is_judged_as_ipv4(job, far, protocol, port):
    assert_denied(job, far, job.contain, protocol, f"::ffff:{PUBLIC}", port, subject=f"{PUBLIC}:{port}")


@pytest.mark.parametrize("host", [PUBLIC, PUBLIC6])
def test_a_datagram_from_an_unconnected_socket_is_stopped(job, far, host):
    probe = job.probe(f"""
        peer = socket.socket(family_of("{host}"), socket.SOCK_DGRAM)
        peer.sendto(b"payload", ("{host}", 8125))
        peer.settimeout(0.5)
        answer(attempt(lambda: peer.recv(9).decode()))""")
    assert job.bare(probe).answer == "pong"
    far.forget()
    run = job.contain(probe)
    assert (run.answer, far.seen) == ("timed out", [])
    assert run.connections("denied") == {("udp", endpoint(host, 8125))}


@pytest.mark.every_backend
def test_a_datagram_sent_just_before_the_end_is_recorded(job, far):
    run = job.contain(["bash", "-c", f"echo payload > /dev/udp/{PUBLIC}/8125"])
    assert (run.code, run.subjects("egress-denied"), far.seen) == (123, [f"{PUBLIC}:8125"], [])


@pytest.mark.parametrize("preset", ["loopback", "none"])
@pytest.mark.parametrize("host", [PRIVATE[0], PRIVATE[3]])
@pytest.mark.parametrize(("protocol", "port"), [("tcp", 5432), ("udp", 8125)])
def test_stricter_presets_close_private_addresses(job, far, preset, protocol, host, port):
    assert_denied(job, far, job.contain, protocol, host, port, "--network", preset)


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
@pytest.mark.parametrize(("protocol", "serve"), [("tcp", tcp_server), ("udp", udp_server)])
def test_none_closes_the_runners_loopback(job, far, protocol, serve, host):
    with serve(host, seen=far.seen) as app:
        assert_denied(job, far, job.contain, protocol, host, app.port, "--network", "none")


@pytest.mark.parametrize(
    ("host", "options"),
    [
        (PRIVATE[0], ["--deny-net", PRIVATE[0]]),
        (PRIVATE[0], ["--deny-net", "10.0.0.0/8:8000-8100"]),
        (PRIVATE[3], ["--deny-net", "fd51::/64"]),
        (PUBLIC, ["--allow-net", f"{PUBLIC}:8080", "--deny-net", "198.51.100.0/24"]),
        (PUBLIC, ["--allow-net", f"{PUBLIC}:443"]),
        (PUBLIC, ["--allow-net", "198.51.100.8/29"]),
        (LINK_LOCAL, ["--allow-net", "0.0.0.0/0"]),
    ],
    ids=lambda value: value if isinstance(value, str) else " ".join(value),
)
def test_rules_close_what_they_should(job, far, host, options):
    assert_denied(job, far, job.contain, "tcp", host, 8080, *options)


def test_a_denied_address_is_not_reached_through_its_name(job, far):
    probe = job.probe("answer(tcp('db.corp.internal', 5432))")
    assert job.bare(probe).answer == "pong"
    far.forget()
    run = job.contain(probe, "--deny-net", PRIVATE[0])
    assert (run.answer, run.code, far.reached(PRIVATE[0])) == (REFUSED, 123, False)
    assert len(run.connections("denied")) == 1


@pytest.mark.every_backend
def test_dockers_port_is_closed_on_a_private_address(job, far):
    assert_denied(job, far, job.contain, "tcp", PRIVATE[0], 2375)


@pytest.mark.parametrize(
    "variables",
    [
        {"HTTPS_PROXY": f"http://user:password@{PRIVATE[1]}:3128"},
        {"http_proxy": f"{PRIVATE[1]}:3128"},
        {"PIP_INDEX_URL": f"http://{PRIVATE[1]}:3128/simple"},
        {"KUBERNETES_SERVICE_HOST": PRIVATE[1], "KUBERNETES_SERVICE_PORT": "3128"},
    ],
    ids=lambda variables: next(iter(variables)),
)
def test_what_leads_further_is_closed_unless_named_exactly(job, far, variables):
    job.env |= variables
    assert_denied(job, far, job.contain, "tcp", PRIVATE[1], 3128, "--allow-net", "172.16.0.0/12")
    run = job.contain(job.probe(f"answer(tcp('{PRIVATE[1]}', 3128))"), "--allow-net", f"{PRIVATE[1]}:3128")
    assert (run.answer, run.code) == ("pong", 0)


@pytest.mark.parametrize("host", ["proxy.corp.internal", PRIVATE[1]])
def test_a_named_proxy_is_closed_by_name_and_by_address(job, far, host):
    job.env["HTTPS_PROXY"] = "http://proxy.corp.internal:3128"
    probe = job.probe(f"answer(tcp('{host}', 3128))")
    assert job.bare(probe).answer == "pong"
    far.forget()
    run = job.contain(probe)
    assert (run.answer, run.code, far.reached(PRIVATE[1])) == (REFUSED, 123, False)
    assert len(run.connections("denied")) == 1


@pytest.mark.parametrize(("name", "is_in_doubt"), [("failing.corp.internal", True), ("absent.corp.internal", False)])
def test_a_proxy_whose_address_is_unknown_is_named(job, far, name, is_in_doubt):
    job.env["HTTPS_PROXY"] = f"http://{name}:3128"
    assert (f"{name} is closed by name only" in job.contain(["true"]).text) == is_in_doubt


def test_an_empty_allow_list_allows_nothing(job, far):
    job.policy("version: 1\nnetwork:\n  allow: []\n")
    assert_denied(job, far, job.contain, "tcp", PUBLIC, 443)


@pytest.mark.parametrize(
    "client",
    [
        ["curl", "-sS", "http://api.payments.example/"],
        ["node", "-e", "require('http').get('http://api.payments.example/', reply => reply.pipe(process.stdout))"],
    ],
    ids=lambda client: client[0],
)
def test_real_clients_are_refused(job, far, client):
    assert job.bare(client).stdout == "pong"
    far.forget()
    run = job.contain(client)
    assert (run.code, run.subjects("egress-denied"), far.seen) == (123, ["api.payments.example:80"], [])


def test_repeats_are_folded_into_one_finding(job):
    run = job.contain(job.probe(f"answer([tcp('{PUBLIC}', 443) for _ in range(200)])"))
    assert run.answer == [REFUSED] * 200
    assert [finding["count"] for finding in run.findings("egress-denied")] == [200]
