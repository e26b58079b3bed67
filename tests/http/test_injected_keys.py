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


def test_a_websocket_needs_its_own_rule_and_keeps_the_key_out(job, bank, client):
    probe = client("""
        key, peer = os.environ["BANK"], connect(port=8443)
        head = "Connection: Upgrade\\r\\nUpgrade: websocket\\r\\nSec-WebSocket-Key: a2V5\\r\\nAuthorization: " + key
        peer.sendall(f"GET /v1/live HTTP/1.1\\r\\nHost: api.bank.example:8443\\r\\n{head}\\r\\n\\r\\n".encode())
        stream = peer.makefile("rb")
        while stream.readline().strip():
            pass
        greeting = stream.read(stream.read(2)[1]).decode()
        peer.sendall(b"\\x81\\x02hi")
        answer([greeting == key + " p", stream.read(4)[2:].decode()])""")
    run = job.contain(probe, *INJECT, "--allow-http", "GET wss://api.bank.example:8443/v1/live")
    assert (run.answer, run.code, run.report["notes"]) == ([True, "hi"], 0, [])
    assert bank.heard()[0]["headers"]["authorization"] == REAL


def test_the_real_value_is_a_secret_whatever_its_name(job):
    job.write("notes.txt", f"remember {REAL}\n")
    run = job.contain(job.probe('answer([leaks("notes.txt"), SECRET in str(os.environ)])'), *OPTIONS, "--verbose")
    assert run.answer == [False, False] and SECRET not in run.everything


def test_a_missing_secret_is_noted(job):
    run = job.contain(job.probe('answer(os.environ.get("BANK"))'), *OPTIONS, env={"BANK": ""})
    assert run.answer is None and "No decoy was made for BANK" in run.text
