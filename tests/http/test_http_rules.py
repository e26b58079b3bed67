"""A rule by method and URL opens just that."""

import pytest
import yaml

from harness import LINK_LOCAL, SECRET

API = "https://api.bank.example"
RULE = ("--allow-http", f"GET {API}/v1/**")
HOST = "Host: api.bank.example\r\n"


@pytest.mark.every_backend
def test_each_request_on_a_connection_is_judged_and_named(job, bank):
    job.write(
        "test_a.py",
        f"""\
        import requests
        session = requests.Session()
        def test_read():
            assert session.get("{API}/v1/charges?page=2&access_token=issued").ok
        def test_delete():
            assert session.delete("{API}/v1/charges/7?x=1", data=b"x" * 3_000_000).status_code == 403
            assert session.get("{API}/v1/charges").ok
        """,
    )
    run = job.contain(["pytest", "-q"], *RULE)
    assert (run.code, run.report["tests"]["passed"], len({it["link"] for it in bank.heard()})) == (123, 2, 1)
    [finding] = run.report["findings"]
    denied = f"DELETE {API}/v1/charges/7"
    assert (finding["rule"], finding["subject"], finding["policy_fix"]["value"]) == ("http-denied", denied, denied)
    assert (finding["test"], finding["line"]) == ("test_a.py::test_delete", 6)
    assert run.events("http")[0]["url"] == f"{API}/v1/charges?page=2&access_token=***"
    listed = f"- `test_a.py::test_delete`\n  - `{denied}` (denied)\n  - `GET {API}/v1/charges` (network)\n"
    assert listed in run.stored("summary.md")
    assert f"request  {denied} (denied, 1 time)" in job.tool("log", run.out, "--test", "test_delete").stdout


def test_what_is_ambiguous_is_refused(job, bank, client):
    paths = ["/v1/../v2", "/v1/%2e%2E/v2", "/v1/..%2fv2", "/v1/..;/v2", "/v1//../v2", "/v1/..\\v2", "//v2/v1/", "*"]
    paths.append("/v1/.%09./v2")
    heads = [f"GET {path} HTTP/1.1\r\n{HOST}" for path in paths]
    extras = [HOST, "X-HTTP-Method-Override: DELETE\r\n", "X-Original-URL: /v2\r\n", "Connection: Host\r\n"]
    extras += ["X_HTTP_Method_Override: DELETE\r\n", "X_Original_URL: /v2\r\n", "Transfer_Encoding: chunked\r\n"]
    extras += [f"Connection: Upgrade\r\nUpgrade: {protocol}\r\n" for protocol in ("websocket", "tcp")]
    heads += [f"GET /v1/ HTTP/1.1\r\n{HOST}{extra}" for extra in extras]
    heads += [f"GET /v1/ HTTP/1.1\r\nHost: {host}\r\n" for host in ("logs.bank.example", "api.bank.example:8443")]
    heads += [f"GET https://logs.bank.example/v1/ HTTP/1.1\r\n{HOST}", "GET /v1/ HTTP/1.1\r\n"]
    heads += [f"CONNECT api.bank.example:443 HTTP/1.1\r\n{HOST}", f"GET /v1/?_method=DELETE HTTP/1.1\r\n{HOST}"]
    probe = client(f"""
        replies = [statuses(connect(), head + "\\r\\n")[0] for head in {heads!r}]
        answer([*replies, statuses(connect(name="logs.bank.example"), "")[0]])""")
    run = job.contain(probe, *RULE)
    assert (run.answer, run.code) == ([403] * (len(heads) + 1), 123)
    assert set(bank.lines()) == {"GET /v1/end"}


@pytest.mark.parametrize("step", [1, -1])
def test_a_request_with_two_lengths_is_refused(job, bank, client, step):
    lengths = "".join(["Content-Length: 5\r\n", "Transfer-Encoding: chunked\r\n"][::step])
    both = f"PUT /v1/both HTTP/1.1\r\n{HOST}{lengths}\r\n0\r\n\r\n"
    # As a body, the same text is only data.
    chunked = f"PUT /v1/a HTTP/1.1\r\n{HOST}Transfer-Encoding: chunked\r\n\r\n{len(both):x}\r\n{both}\r\n0\r\n\r\n"
    run = job.contain(client(f"answer(statuses(connect(), {chunked + both!r}))"), "--allow-http", f"PUT {API}/v1/*")
    assert (run.answer, bank.lines(), run.code) == ([200, 403], ["PUT /v1/a"], 123)
    assert "both Content-Length and Transfer-Encoding" in run.findings("http-denied")[0]["message"]


def test_no_request_follows_a_body_that_a_server_may_leave_unread(job, bank, client):
    script = f"curl -sS --http1.1 -d body -X GET {API}/v1/a --next --http1.1 -d body {API}/v1/b {API}/v1/c"
    assert job.contain(script.split(), "--allow-http", f"GET,POST {API}/v1/*").stdout.count('"size":4') == 3
    first, second, third = bank.heard()
    assert first["headers"]["connection"] == "close" and first["link"] != second["link"] == third["link"]


def test_the_rule_that_a_finding_offers_has_the_connections_port(job, bank, client):
    probe = client('statuses(connect(port=8443), "GET /v2 HTTP/1.1\\r\\nHost: api.bank.example\\r\\n\\r\\n")')
    run = job.contain(probe, "--allow-http", f"GET {API}:8443/v1/*")
    assert run.subjects("http-denied") == [f"GET {API}:8443/v2"]


def test_the_server_sees_the_path_that_was_judged(job, bank, client):
    heads = "".join(f"GET {path} HTTP/1.1\r\n{HOST}\r\n" for path in ["/v2/../v1/a?b=../c", "/v1/%7Ea%20b"])
    assert job.contain(client(f"answer(statuses(connect(), {heads!r}))"), *RULE).answer == [200] * 3
    assert bank.lines()[:2] == ["GET /v1/a?b=../c", "GET /v1/%7Ea%20b"]


def test_a_rule_opens_nothing_but_its_requests(job, far, bank, client):
    probe = client(f"""
        other = connect()
        other.sendall(b"\\x00binary\\r\\n\\r\\n")
        other.recv(100)
        addresses = [("api.bank.example", 80), ("api.bank.example", 8443), ("{bank.address}", 443)]
        answer([*(tcp(*address) for address in addresses), udp("api.bank.example", 443), call("GET", API + "/v2")])""")
    run = job.contain(probe, *RULE)
    assert (run.answer, bank.heard(), far.seen) == (["ECONNREFUSED"] * 4 + [403], [], [])
    assert len(run.findings("egress-denied")) == 4 and "no valid HTTP request" in run.text


@pytest.mark.parametrize("closing", ["name", "address", "link-local"])
def test_deny_rules_and_closed_targets_win(job, far, bank, client, closing):
    denied = {"name": "api.bank.example", "address": bank.address, "link-local": "other.example"}[closing]
    far.names.update({"api.bank.example": LINK_LOCAL} if closing == "link-local" else {})
    run = job.contain(client('answer(call("GET", API + "/v1/"))'), *RULE, "--deny-net", denied)
    assert (run.answer, run.code) == ("failed" if closing == "name" else 403, 123)
    assert (run.subjects("egress-denied"), bank.heard(), far.reached(LINK_LOCAL)) == (
        ["api.bank.example:443"],
        [],
        False,
    )


def test_audit_mode_and_suggest_learn_the_rules(job, bank, client):
    probe = client(f"""
        urls = [("GET", "/v1/a"), ("POST", "/v1/a?x=1"), ("GET", "/v2/{job.env["PAYMENTS_API_KEY"]}/b")]
        answer([call(method, API + path)["size"] for method, path in urls])""")
    run = job.contain(probe, *RULE, "--mode", "audit")
    assert (run.code, [it["level"] for it in run.findings("http-denied")]) == (0, ["warning"] * 2)
    suggested = job.tool("policy", "suggest", run.out).stdout
    rules = [f"GET {API}/v2/*/b", f"GET,POST {API}/v1/a"]
    assert yaml.safe_load(suggested)["network"] == {"preset": "none", "http": rules} and SECRET not in run.everything
    job.policy(suggested)
    again = job.contain(probe)
    assert (again.answer, again.report["findings"]) == ([0] * 3, [])


def test_explain_and_export_know_the_rules(job, far):
    asked = [job.tool("policy", "explain", f"{method} {API}/v1/a", *RULE) for method in ("get", "PUT")]
    assert [run.code for run in asked] == [0, 1] and RULE[1] in asked[0].stdout
    assert "is judged" in job.tool("policy", "explain", "api.bank.example:443", *RULE).stdout
    far.forget()
    stubbed = job.tool("policy", "explain", "api.stripe.com:80", "--stub-net", "api.stripe.com=http://localhost:1")
    assert "go to the stub" in stubbed.stdout and not far.seen
    exported = job.tool("policy", "export", "--format", "cilium", *RULE)
    assert f"{RULE[1]} of network.http cannot be enforced" in exported.stderr and "bank" not in exported.stdout


def test_the_ceiling_binds_rules_keys_and_recording(job, ceiling):
    ceiling(f"network:\n  http: ['GET {API}/v1/**']\n  allow: [other.example]\n  stubs: {{}}\n")
    for fine in [f"GET {API}/v1/*/x", "* https://other.example/**"]:
        assert job.tool("policy", "check", "--allow-http", fine).code == 0
    for option, value in [
        ("--allow-http", f"* {API}/v1/**"),
        ("--inject-secret", "PAYMENTS_API_KEY=other.example"),
        ("--stub-net", "api.stripe.com=http://localhost:1"),
        ("--record", "api.bank.example:443"),
    ]:
        run = job.contain(["true"], option, value, "--recordings", "tapes")
        assert run.code == 125 and f"{option}: " in run.text and "ceiling" in run.text
