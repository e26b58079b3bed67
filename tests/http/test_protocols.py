"""What is decrypted stays the HTTP that it was."""

import pytest

from harness import BINARY, PUBLIC, wait_until
from harness.servers import tcp_server

API = "https://api.bank.example"
RULES = [f"--allow-http=* {origin}/**" for origin in (API, f"{API}:8443", "http://api.bank.example")]
KEY = "--inject-secret=PAYMENTS_API_KEY=api.bank.example"


@pytest.mark.parametrize(("version", "port", "upstream"), [("2", 443, "2.0"), ("2", 8443, "1.1"), ("1.1", 443, "1.1")])
def test_versions_chunks_and_compression(job, bank, version, port, upstream):
    curl = f"curl -sS --http{version} -w ' %{{http_version}}\\n' -H 'X-cAse: 1' -b 'a=1; b=2'"
    url = f"{API}:{port}/v1"
    script = f"head -c 3000000 /dev/zero | {curl} -T - {url}/up; {curl} -i {url}/a {url}/b; {curl} -I {url}/head"
    run = job.contain(["sh", "-c", f"{script}; {curl} --compressed {url}/packed/br | wc -c"], *RULES)
    assert (run.code, run.report["findings"]) == (0, [])
    assert f'"size":3000000,"url":"/v1/up"}} {version}\n' in run.stdout and "alt-svc" not in run.stdout
    assert f"\n{100002 + len(version)}\n" in run.stdout
    _, first, second, _, _ = heard = bank.heard()
    assert {(it["version"], it["headers"]["cookie"]) for it in heard} == {(upstream, "a=1; b=2")}
    assert first["link"] == second["link"] and ("X-cAse" in first["rawHeaders"]) == (version == "1.1")


def test_many_streams_at_once_reach_a_server_with_http_1(job, bank):
    command = f"curl -sS --http2 --parallel {API}:8443/v1/[1-40]"
    run = job.contain(command.split(), *RULES)
    assert (run.code, run.stdout.count('"url"'), len(set(bank.lines()))) == (0, 40, 40)


def test_an_offer_of_http_2_without_tls_is_passed_over(job, bank):
    script = "for how in 2 2-prior-knowledge; do curl -sS --http$how http://api.bank.example/v1/$how; done"
    assert job.contain(["sh", "-c", script], *RULES).code == 0
    assert bank.lines() == ["GET /v1/2", "GET /v1/2-prior-knowledge"] and "upgrade" not in bank.heard()[0]["headers"]


@pytest.mark.parametrize("options", [[], [KEY]])
def test_an_event_arrives_before_its_stream_ends(job, bank, client, options):
    probe = client("""
        stream = urllib.request.urlopen(API + "/v1/events", timeout=10)
        first = stream.readline()
        call("GET", API + "/v1/release")
        answer((first + stream.read()).decode())""")
    assert job.contain(probe, *RULES, *options).answer == "data: first\n\ndata: last\n\n"


def test_a_large_download_takes_little_memory(job, bank):
    script = f"curl -sS {API}/v1/mebibytes/128 | (sleep 1; wc -c); sleep 60"
    run = job.launch(["sh", "-c", script], *RULES, KEY).wait_for(str(128 << 20))
    with open(f"/proc/{run.process.pid}/status") as status:
        fields = dict(line.split(":") for line in status)
    assert fields["Name"].strip() == BINARY.name and int(fields["RssAnon"].split()[0]) < 32 << 10
    assert int(fields["VmHWM"].split()[0]) < 96 << 10


def test_a_server_that_hangs_up_or_keeps_silent_does_so_inside(job, bank, client):
    probe = client("""
        connect().sendall(b"GET /v1/never HTTP/1.1\\r\\nHost: api.bank.example\\r\\n\\r\\n")
        answer(call("GET", API + "/v1/hang-up"))""")
    run = job.contain(probe, *RULES)
    assert (run.answer, run.code, run.report["notes"]) == ("failed", 0, [])
    assert [(event["status"], event["source"]) for event in run.events("http")] == [(None, "network")] * 2


@pytest.mark.parametrize("size", [0, 2, 3_000_000])
def test_a_request_sent_just_before_the_end_is_delivered(job, far, size):
    heard = []
    with far.there(tcp_server, PUBLIC, 0, lambda peer: heard.append(peer.makefile("rb").read())) as server:
        probe = job.probe(f"""
            peer = socket.create_connection(("other.example", {server.port}))
            head = b"PUT / HTTP/1.1\\r\\nHost: other.example\\r\\nContent-Length: {size}\\r\\n\\r\\n"
            peer.sendall(head + bytes({size}))
            os._exit(0)""")
        run = job.contain(probe, "--allow-http", f"PUT http://other.example:{server.port}/")
        assert (run.code, run.report["notes"]) == (0, []) and wait_until(lambda: heard, 3)
    assert heard[0].endswith(b"\r\n\r\n" + bytes(size))


def test_a_head_past_the_limit_is_refused(job, bank, client):
    probe = client('answer([call("GET", API, Big="x" * 200_000), call("GET", API, Big="x" * 9000)["size"]])')
    run = job.contain(probe, *RULES)
    assert run.answer in ([431, 0], ["failed", 0]) and "over 64 KiB" in run.findings("egress-denied")[0]["message"]


def test_a_server_that_cannot_prove_its_name_gets_nothing(job, bank, client):
    probe = client('answer(call("GET", "https://logs.bank.example/"))')
    run = job.contain(probe, "--allow-http", "GET https://logs.bank.example/")
    assert (run.answer, bank.heard()) == (502, []) and "could not prove its name" in run.text
    distrusting = {"SSL_CERT_FILE": "/dev/null", "SSL_CERT_DIR": "/nonexistent"}
    assert job.contain(client('answer(call("GET", API))'), *RULES, env=distrusting).answer == 502


def test_only_named_hosts_are_decrypted_and_the_authority_is_good_for_no_others(job, bank, client):
    probe = client("""
        import ssl
        real = ssl.create_default_context(cafile="real.pem")
        peer = real.wrap_socket(socket.create_connection(("api.bank.example", 443)), server_hostname="api.bank.example")
        answer(peer.getpeercert()["issuer"][0][0][1])
        chain = "openssl s_client -showcerts -connect a.stripe.com:443 </dev/null"
        os.system(chain + " | sed 1,/END/d | openssl x509 -text")""")
    job.write("real.pem", bank.authority.read_text())
    run = job.contain(probe, "--allow-net", "api.bank.example", "--stub-net", "*.stripe.com=http://localhost:1")
    constraints = run.stdout.split("Name Constraints: critical")[1].split("X509v3")[0].split()
    assert run.answer == "lab"
    assert constraints == ["Permitted:", "DNS:stripe.com", "DNS:invalid", "IP:0.0.0.0/255.255.255.255"]


@pytest.mark.parametrize(
    ("command", "level"),
    [
        (["curl", "--cacert", "real.pem", "--capath", "/nonexistent", API], "error"),
        (["python3", "-c", f"import requests; requests.get('{API}', verify='real.pem')"], "error"),
        (["curl", "--pinnedpubkey", "sha256//" + "A" * 43 + "=", API], "warning"),
    ],
)
def test_a_client_that_pins_is_told_so(job, bank, command, level):
    job.write("real.pem", bank.authority.read_text())
    [finding] = job.contain(command, *RULES).report["findings"]
    assert (finding["subject"], finding["level"], finding["process"]) == ("api.bank.example:443", level, command[0])
    assert "pins" in finding["message"] and bank.heard() == []
