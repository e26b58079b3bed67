"""The tests hold a decoy, and only one host ever gets the real key."""

import base64

import pytest

from harness import SECRET

API = "https://api.bank.example"
INJECT = ("--inject-secret", "BANK=api.bank.example")
OPTIONS = (*INJECT, "--allow-net", "api.bank.example")
REAL = f"p{SECRET}/Key+4711abcdEFGH"


@pytest.fixture(autouse=True)
def key(job):
    job.env["BANK"] = REAL


@pytest.mark.every_backend
@pytest.mark.parametrize("real", [REAL, "short-one", f"{REAL}\n"])
def test_headers_get_the_key_and_echoes_get_the_decoy(job, bank, client, real):
    probe = client("""
        import base64, gzip, urllib.parse
        key = os.environ["BANK"].strip()
        basic = "Basic " + base64.b64encode(b"me:" + key.encode()).decode()
        def get(path, value="Bearer " + key, **more):
            return urllib.request.urlopen(urllib.request.Request(API + path, headers={"Authorization": value, **more}))
        plain, packed = get("/v1/me"), get("/v1/packed/gzip", **{"Accept-Encoding": "br, gzip"})
        encoded = get("/v1/encoded", key).read().decode().split()
        echoes = [plain.headers["x-you"], json.load(plain)["you"], get("/v1/slowly").read().decode()]
        echoes += [gzip.decompress(packed.read()).decode().lstrip("-"), json.load(get(":8443/v1/me"))["you"]]
        decoders = [base64.b64decode, urllib.parse.unquote_to_bytes, bytes.fromhex]
        decoded = [decode(text).decode() for decode, text in zip(decoders, encoded)]
        login = json.load(get("/v1/me", basic))["you"]
        answer([echoes == ["Bearer " + key] * 5, decoded == [key] * 3, login == basic])""")
    run = job.contain(probe, *OPTIONS, "--allow-env", "BANK", env={"BANK": real})
    assert (run.answer, run.code, run.report["findings"]) == ([True] * 3, 0, [])
    real, heard = real.strip(), [request["headers"] for request in bank.heard()]
    basic = "Basic " + base64.b64encode(f"me:{real}".encode()).decode()
    assert {headers["authorization"] for headers in heard} == {f"Bearer {real}", real, basic}
    assert heard[1]["accept-encoding"] == "gzip" and real not in run.everything


@pytest.mark.parametrize(
    "real",
    [f"Token {REAL}", "Basic " + base64.b64encode(f"me:{REAL}".encode()).decode()],
    ids=["scheme", "login"],
)
def test_an_echo_of_the_secret_part_alone_is_blanked(job, bank, client, real):
    probe = client("""
        request = urllib.request.Request(API + "/v1/words", headers={"Authorization": os.environ["BANK"]})
        text = urllib.request.urlopen(request).read().decode()
        answer([SECRET in text, "x" * 20 in text])""")
    assert job.contain(probe, *OPTIONS, env={"BANK": real}).answer == [False, True]
    assert bank.heard()[0]["headers"]["authorization"] == real


def test_an_echo_over_plain_http_gets_the_decoy(job, bank, client):
    probe = client("""
        call("GET", API + "/v1/me", Authorization=os.environ["BANK"])
        answer(call("GET", "http://api.bank.example/v1/last") == os.environ["BANK"])""")
    assert job.contain(probe, *OPTIONS).answer is True


def test_ranges_are_served_from_the_reply_with_the_decoy(job, bank, client):
    probe = client("""
        key = os.environ["BANK"]
        text = "-" * 500 + key + "+" * 500
        def get(bytes):
            return call("GET", API + "/v1/ranged", Authorization=key, Range=f"bytes={bytes}")
        spans = [(0, 9), (495, 505), (506, 520), (1000, 2000)]
        answer([[get(f"{first}-{last}") == text[first : last + 1] for first, last in spans],
            get("500-505,506-520") == text, get(f"{len(text)}-2000")])""")
    run = job.contain(probe, *OPTIONS)
    assert (run.answer, run.report["findings"]) == ([[True] * 4, True, 416], [])


def test_a_reply_that_cannot_be_searched_is_withheld(job, bank, client):
    run = job.contain(client('answer(call("GET", API + "/v1/packed/br", Authorization=os.environ["BANK"]))'), *OPTIONS)
    assert run.answer == 502 and "cannot be searched" in run.findings("egress-denied")[0]["message"]


@pytest.mark.parametrize(
    ("call", "place"),
    [
        ('call("GET", API + "/v1/?key=" + urllib.parse.quote(key))', "URL"),
        ('call("POST", API + "/v1/", key.encode())', "body"),
        ('call("POST", API + "/v1/", gzip.compress(key.encode() * 9), **{"Content-Encoding": "gzip"})', "body"),
        ('call("GET", "http://api.bank.example/v1/", Authorization=key)', "api.bank.example:80"),
        ('call("GET", "https://api.stripe.com/", Authorization=key)', "api.stripe.com:443, in the headers"),
    ],
)
def test_anywhere_else_the_decoy_is_a_leak(job, bank, client, stub, call, place):
    probe = client(f'import gzip; key = os.environ["BANK"]; {call}')
    run = job.contain(probe, *OPTIONS, "--stub-net", f"api.stripe.com={stub.url}")
    [finding] = run.report["findings"]
    assert (run.code, finding["rule"], finding["subject"]) == (123, "decoy-leaked", "BANK") and place in finding[
        "message"
    ]
    sent = bank.heard() + [str(headers) for _, _, headers, _ in stub.heard]
    assert len(sent) == 1 and SECRET not in str(sent)


def test_a_key_opens_nothing(job, bank, client):
    probe = client('answer(call("DELETE", API + "/v1/", Authorization=os.environ["BANK"]))')
    assert job.contain(probe, *INJECT).answer == "failed"
    assert job.contain(probe, *INJECT, "--allow-http", f"GET {API}/**").answer == 403 and bank.heard() == []


def test_another_host_at_the_same_address_gets_no_key(job, bank, client):
    probe = client("""
        key = os.environ["BANK"]
        head = f"GET /v1/ HTTP/1.1\\r\\nHost: logs.bank.example\\r\\nAuthorization: {key}\\r\\n\\r\\n"
        answer(statuses(connect(), head))""")
    run = job.contain(probe, *INJECT, "--allow-net", "*.bank.example")
    assert run.answer == [403, 200] and SECRET not in str(bank.heard())


@pytest.mark.parametrize("real", [REAL, "short-one"])
def test_a_websocket_needs_its_own_rule_and_is_searched_both_ways(job, bank, client, real):
    probe = client("""
        key, peer = os.environ["BANK"], connect(port=8443)
        head = "Connection: Upgrade\\r\\nUpgrade: websocket\\r\\nSec-WebSocket-Key: a2V5\\r\\nAuthorization: " + key
        peer.sendall(f"GET /v1/live HTTP/1.1\\r\\nHost: api.bank.example:8443\\r\\n{head}\\r\\n\\r\\n".encode())
        stream = peer.makefile("rb")
        while stream.readline().strip():
            pass
        frame = lambda: stream.read(stream.read(2)[1]).decode()
        greeting = frame() + frame()
        peer.sendall(bytes([0x81, 0x80 + len(key), 7, 7, 7, 7, *(byte ^ 7 for byte in key.encode())]))
        answer([greeting == key + " p", frame() == key])""")
    run = job.contain(probe, *INJECT, "--allow-http", "GET wss://api.bank.example:8443/v1/live", env={"BANK": real})
    assert (run.answer, run.report["notes"], bank.heard()[0]["headers"]["authorization"]) == ([True] * 2, [], real)
    [finding] = run.report["findings"]
    assert (finding["rule"], finding["subject"]) == ("decoy-leaked", "BANK") and "stream" in finding["message"]


def test_the_real_value_is_a_secret_whatever_its_name(job):
    job.write("notes.txt", f"remember {REAL}\n")
    run = job.contain(job.probe('answer([leaks("notes.txt"), SECRET in str(os.environ)])'), *OPTIONS, "--verbose")
    assert run.answer == [False, False] and SECRET not in run.everything


@pytest.mark.parametrize("place", ["input", "policy"])
def test_the_keys_host_is_not_taken_for_a_secret(job, bank, place):
    if place == "policy":
        job.policy("version: 1\nenv:\n  inject:\n    BANK_KEY: api.bank.example\n")
    else:
        job.env["CONTAIN_TESTS_INPUT_INJECT_SECRET"] = "BANK_KEY=api.bank.example"
    run = job.contain(["curl", "-s", API], "--record", "api.bank.example", "--recordings", "tapes")
    assert (run.code, run.events("http")[0]["url"]) == (0, f"{API}/") and "tapes/api.bank.example.har" in run.text


def test_a_key_in_the_place_of_the_host_is_refused(job):
    run = job.contain(["cat", "/.contain-tests/authority.pem"], "--inject-secret", "BANK=0123456789abcdef0123")
    assert run.code == 125 and "is no HOST" in run.text and "0123456789" not in run.everything


def test_a_missing_secret_is_noted(job):
    run = job.contain(job.probe('answer(os.environ.get("BANK"))'), *OPTIONS, env={"BANK": ""})
    assert run.answer is None and "No decoy was made for BANK" in run.text
