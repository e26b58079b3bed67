"""A stub gets a host's requests, and the host is never looked up."""

import pytest

from harness import PRIVATE, PUBLIC, SECRET
from harness.servers import tcp_server

CALL = 'answer(call("GET", "https://api.stripe.com/v1"))'
CHARGE = {"id": "ch_1", "object": "charge"}


@pytest.mark.every_backend
@pytest.mark.parametrize("mode", ["enforce", "audit"])
def test_both_ports_lead_to_the_stub(job, far, client, stub, mode):
    probe = client("""
        query("127.0.0.1", "api.stripe.com", kind=16)
        answer([call("POST", f"{scheme}://api.stripe.com/v1/charges?a=1", b"x=1") for scheme in ("http", "https")])""")
    run = job.contain(probe, "--stub-net", f"api.stripe.com={stub.url}/mock/", "--mode", mode)
    assert (run.answer, run.code, run.report["findings"], far.seen) == ([CHARGE] * 2, 0, [], [])
    seen = [(method, path, headers["Host"], body) for method, path, headers, body in stub.heard]
    assert seen == [("POST", "/mock/v1/charges?a=1", "api.stripe.com", b"x=1")] * 2
    events = [(event["method"], event["url"], event["status"], event["source"]) for event in run.events("http")]
    assert events == [("POST", f"{it}://api.stripe.com/v1/charges?a=1", 200, "stub") for it in ("http", "https")]


def test_other_ports_and_hosts_stay_closed(job, client, stub):
    probe = client('answer([tcp("api.stripe.com", 8443), call("GET", "https://files.stripe.com/")])')
    run = job.contain(probe, "--stub-net", f"api.stripe.com={stub.url}")
    assert (run.answer, stub.heard) == (["ECONNREFUSED", "failed"], [])
    assert run.subjects("egress-denied") == ["api.stripe.com:8443", "files.stripe.com:443"]


def test_a_stub_that_the_tests_start(contain, client):
    probe = client("""
        import http.server, threading
        server = http.server.HTTPServer(("127.0.0.1", 12111), http.server.SimpleHTTPRequestHandler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        answer(call("GET", "https://eu.api.stripe.com/README.md"))""")
    run = contain(probe, "--stub-net", "*.stripe.com=http://localhost:12111", "--network", "none")
    assert (run.answer, run.code) == ("shop\n", 0)


@pytest.mark.parametrize(
    ("host", "name", "closing", "opening", "named"),
    [
        ("127.0.0.1", "localhost", ["--network", "none"], [], "api.stripe.com"),
        (PRIVATE[0], "db", ["--network", "loopback"], [], "api.stripe.com"),
        (PUBLIC, "other.example", [], ["--allow-net", "other.example"], "other.example"),
    ],
)
def test_the_stub_must_itself_be_allowed(job, far, client, stub, host, name, closing, opening, named):
    listen = tcp_server if host == "127.0.0.1" else lambda *args: far.there(tcp_server, *args)
    with listen(host, 0, stub.handle) as server:
        options = ["--stub-net", f"api.stripe.com=http://{name}:{server.port}"]
        closed = job.contain(client(CALL), *options, *closing)
        assert (closed.answer, closed.code, stub.heard) == (403, 123, [])
        assert closed.subjects("egress-denied")[0].endswith(f":{server.port}")
        assert job.contain(client(CALL), *options, *opening).answer == CHARGE
    assert stub.heard[0][2]["Host"].split(":")[0] == named


def test_a_stub_that_is_not_running_is_named(job, client):
    run = job.contain(client(CALL), "--stub-net", "api.stripe.com=http://localhost:12111")
    assert (run.answer, run.code) == (502, 0)
    assert "its stub at localhost:12111 cannot be reached" in run.findings("egress-denied")[0]["message"]


def test_a_deny_rule_wins(job, client, stub):
    run = job.contain(client(CALL), "--stub-net", f"api.stripe.com={stub.url}", "--deny-net", "*.stripe.com")
    assert (run.answer, run.code, stub.heard) == ("failed", 123, [])


def test_a_stub_gets_the_decoy_and_not_the_key(job, client, stub):
    probe = client('call("GET", "https://api.stripe.com/", Authorization=os.environ["PAYMENTS_API_KEY"])')
    options = ["--stub-net", f"api.stripe.com={stub.url}", "--inject-secret", "PAYMENTS_API_KEY=api.stripe.com"]
    assert job.contain(probe, *options).code == 0
    sent = stub.heard[0][2]["Authorization"]
    assert len(sent) == len(job.env["PAYMENTS_API_KEY"]) and SECRET not in sent


def test_a_denial_on_a_web_port_offers_the_ways_to_green_safest_first(job):
    run = job.contain(job.probe('tcp("api.stripe.com", 443); tcp("api.stripe.com", 25)'))
    fixes = {finding["subject"]: finding["fix"] for finding in run.findings("egress-denied")}
    ways = ["--record", "--stub-net", "--allow-http", "--inject-secret", "network.allow"]
    assert sorted(ways, key=fixes["api.stripe.com:443"].index) == ways
    assert "--stub-net" not in fixes["api.stripe.com:25"]
