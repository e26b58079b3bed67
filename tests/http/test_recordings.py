"""Requests are recorded once, without secrets, and then answered with no network."""

import base64
import gzip
import http.server
import json
import signal
import types

import pytest

from harness import SECRET, TOOLS
from harness.servers import tcp_server

API = "https://api.bank.example"
REPLAY = ("--recordings", "tapes")
RECORD = (*REPLAY, "--record", "api.bank.example")
FETCH = """
import base64, gzip, urllib.parse
def fetch(url, body=None, method=None, **headers):
    body = body.encode() if isinstance(body, str) else body
    try:
        reply = urllib.request.urlopen(urllib.request.Request(url, body, headers, method=method), timeout=20)
    except urllib.error.HTTPError as error:
        reply = error
    reply.text = reply.read().decode("latin-1")
    return reply
def said(*args, **more):
    reply = fetch(*args, **more)
    return reply.text if reply.status == 200 else reply.status
"""


def entry(url, text="", method="GET", sent=None, *, request=None, response=None, content=None, **more):
    posted = {} if sent is None else {"postData": sent if isinstance(sent, dict) else {"text": sent}}
    return {
        "request": {"method": method, "url": url if ":" in url else API + url, **posted, **(request or {})},
        "response": {"status": 200, "content": content or {"text": text}, **(response or {})},
        **more,
    }


def har(*entries, **log):
    return json.dumps({"log": {"version": "1.2", "entries": entries, **log}}, indent=1).encode()


def headers(**values):
    return {"headers": [{"name": name.replace("_", "-"), "value": value} for name, value in values.items()]}


def saved(job, host="api.bank.example"):
    return (job.workspace / f"tapes/{host}.har").read_text()


def entries(job, host="api.bank.example"):
    return json.loads(saved(job, host))["log"]["entries"]


def notes(run):
    return " ".join(note["text"] for note in run.report["notes"])


@pytest.fixture
def script(client):
    """Like `client`, with `fetch` and `said` too."""
    return lambda code: [*client("")[:2], client(FETCH)[2] + client(code)[2]]


class Scripted(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.count += 1
        status, fields, body = self.server.reply(self)
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **fields}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_POST = do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def api(job):
    """A server on the runner, at the tests' URL. `reply` gives a status, headers and a body; at first, a number."""
    api = types.SimpleNamespace(count=0, reply=lambda _: (200, {}, str(api.count).encode()))
    with tcp_server(handle=lambda peer: Scripted(peer, None, api)) as server:
        job.write("url", f"http://localhost:{server.port}")
        api.record = (*REPLAY, "--record", f"localhost:{server.port}")
        yield api


def test_requests_match_whatever_their_order_and_repeats_take_turns(job, script):
    form = {"mimeType": "application/x-www-form-urlencoded", "params": [{"name": "a", "value": "x y"}, {"name": "b"}]}
    upload = '--one\r\nContent-Disposition: form-data; name="a"\r\n\r\n1\r\n'
    upload += '--one\r\nContent-Disposition: form-data; name="f"; filename="f.txt"\r\n\r\nhi\r\n--one--\r\n'
    tape = har(
        *[entry("/job", state) for state in ("queued", "running", "done")],
        entry("/q%7E?a=1&b=x%20y&c&d", "query"),
        entry("/json", "json", "POST", '{"a": 1.0, "b": {"c": [1, "2"], "d": null}}'),
        entry("/form", "form", "POST", form),
        entry("/upload", "upload", "POST", upload),
        entry("/botREDACTED/me?key=REDACTED", "any key"),
        entry("/botREDACTED/me?key=wrong", "wrong key"),
        *[
            entry(f"/pay?ts={n}", f"pay {n}", "POST", f'{{"n": 5, "meta": {{"id": {n}}}}}', _ignore=["meta.id"])
            for n in (1, 2)
        ],
        entry("/orders/77/items", "items", _ignore=["path.2"]),
        entry("/soap", "soap", "POST", "<a><Sent>1</Sent><Sum>2</Sum></a>", _ignore=["Sent"]),
        _ignore=["ts"],
    )
    job.write("tapes/bank.har", tape)
    probe = script("""
        def upload(text):
            parts = [f'name="f"; filename="f.txt"\\r\\n\\r\\n{text}', 'name="a"\\r\\n\\r\\n1']
            body = "".join(f"--two\\r\\nContent-Disposition: form-data; {part}\\r\\n" for part in parts)
            body += "--two--\\r\\n"
            return said(API + "/upload", body, **{"Content-Type": "multipart/form-data; boundary=two"})
        document = '{"b":{"d":null,"c":[1,"2"]},"a":1}'
        hits = [said(API + "/job") for _ in range(4)] + [
            said(API + "/q~?d&b=x+y&c&a=1"), said(API + "/json", document),
            said(API + "/json", gzip.compress(document.encode()), **{"Content-Encoding": "gzip"}),
            said(API + "/form", "b=&a=x+y"), upload("hi"),
            said(API + "/bot1:a/me?key=fake"), said(API + "/bot/me"), said(API + "/bot1/me?key=wrong"),
            *[said(API + "/pay?ts=9", '{"meta": {"id": "z"}, "n": 5}') for _ in range(2)],
            said(API + "/orders/8/items"), said(API + "/soap", "<a><Sent>999</Sent><Sum>2</Sum></a>")]
        misses = [
            said(API + "/job", method="DELETE"), said(API + "/job?x=1"), said(API + "/job", "body", "GET"),
            said(API + "/json", document.replace('[1,"2"]', '["2",1]')),
            said(API + "/json", document.replace('"2"', "2")),
            upload("ho"), said(API + "/bot1/admin/me"), said(API + "/pay", '{"n": 6}'), said(API + "/orders/8/9/items"),
            said(API + "/soap", "<a><Sent>1</Sent><Sum>3</Sum></a>")]
        answer([hits, misses])""")
    run = job.contain(probe, *REPLAY)
    hits = "queued,running,done,done,query,json,json,form,upload,any key,any key,wrong key,pay 1,pay 2,items,soap"
    assert (run.answer, run.code) == ([hits.split(","), [502] * 10], 123)
    assert {event["source"] for event in run.events("http")} == {"recording"}


def test_a_miss_names_the_line_and_the_difference_but_no_secret(job, bank):
    sent = '{"amount": 5, "password": "their-password", "note": "old"}'
    job.write("tapes/bank.har", har(entry("/v1/other"), entry("/v1/charges", "", "POST", sent), entry("/v1/charges")))
    job.write(
        "test_a.py",
        f"""\
        import json, os, urllib.request
        def test_pay():
            body = dict(amount=6, password="our-password", note="-" * 50 + os.environ["BANK_KEY"])
            urllib.request.urlopen("{API}/v1/charges", json.dumps(body).encode())
        """,
    )
    run = job.contain(["pytest", "-q", "--tb=line"], *REPLAY, "--allow-env", "BANK_KEY", env={"BANK_KEY": SECRET * 2})
    [miss] = run.findings("recording-missing")
    assert (miss["subject"], miss["test"], miss["line"]) == (f"POST {API}/v1/charges", "test_a.py::test_pay", 4)
    assert "entry 2 of tapes/bank.har: body.amount is 6, but was recorded as 5;" in miss["message"]
    assert "--record api.bank.example:443" in miss["fix"] and '"body.amount"' in miss["fix"]
    assert not any(secret in run.everything for secret in (SECRET[:8], "our-password", "their-password"))
    assert (run.code, bank.heard()) == (123, [])


def test_files_of_other_tools_as_people_save_them(job, script):
    stale = headers(content_encoding="br", Content_Length="3", transfer_encoding="chunked", set_cookie="a=1\nb=2")
    stale["headers"].append({"name": ":status", "value": "200"})
    browser = har(
        *[entry(url) for url in ("data:text/plain,x", "blob:https://a.example/1", "chrome-extension://abc/x.js")],
        entry("wss://api.bank.example/live", response={"status": 101}),
        entry("/page", response={"status": 0}),
        entry("/page#top", "decoded", response=stale),
        entry("/image", content={"text": "/wAB\r\n", "encoding": "base64"}),
        entry("/cached", "from the cache", request=headers(If_None_Match="x"), response={"status": 304}),
        entry("/size", method="HEAD", response=headers(content_length="1234")),
        entry("/omitted", content={"size": 5}),
        entry("/latin", content={"text": "é", "mimeType": "text/plain; charset=ISO-8859-1"}),
    )
    job.write("tapes/Browser.HAR", b"\xef\xbb\xbf" + browser.replace(b"\n", b"\r\n"))
    attached = entry("/attached", method="POST", sent={"text": "", "_file": "a.json"}, content={"_file": "b.zip"})
    unknown = entry("/binary", "stored", "PUT", "", request=headers(content_length="4"))
    job.write("tapes/playwright/har.har", har(entry("/gone", response={"status": -1}), attached, unknown))
    job.write("tapes/playwright/a.json", '{"a": 1, "b": 2}')
    job.write("tapes/playwright/b.zip", "attached")
    python = [entry("/raw", "a\udcff"), entry("/guess", content={"text": "Ã©", "size": 2})]
    job.write("tapes/mitm.har", har(*python, creator={"name": "mitmproxy"}).decode().encode("utf-16"))
    probe = script("""
        page, size = fetch(API + "/page"), fetch(API + "/size", method="HEAD")
        answer([page.text, page.headers["content-encoding"], page.headers.get_all("set-cookie"),
            size.headers["content-length"],
            said(API + "/cached", **{"If-None-Match": "x"}), said(API + "/attached", '{"b":2,"a":1}'),
            said(API + "/binary", "1234", "PUT"),
            *[said(API + path) for path in ("/image", "/cached", "/latin", "/raw", "/guess", "/omitted", "/gone")]])""")
    run = job.contain(probe, *REPLAY)
    assert run.answer[:7] == ["decoded", None, ["a=1", "b=2"], "1234", 304, "attached", "stored"]
    assert run.answer[7:] == ["\xff\0\1", "from the cache", "é", "a\xff", "Ã©", 502, 502]
    assert "entry 10 of tapes/Browser.HAR: it was saved without the answer's body" in run.text


@pytest.mark.parametrize("content", ["embed", "attach"])
def test_a_file_that_playwright_wrote(job, api, script, content):
    api.reply = lambda request: (200, {"Content-Type": "text/html; charset=utf-8"}, "é".encode() + request.body)
    job.write(
        "browse.cjs",
        f"""(async () => {{
          const {{ chromium }} = require("{TOOLS}/web-node/node_modules/@playwright/test");
          const browser = await chromium.launch({{ executablePath: "/usr/bin/chromium" }});
          const page = await browser.newPage({{ recordHar: {{ path: "tapes/page.har", content: "{content}" }} }});
          await page.goto(require("fs").readFileSync("url", "utf8"));
          const pay = () => fetch("/pay", {{ method: "POST", body: '{{"a":1,"b":2}}' }}).then((it) => it.text());
          await page.evaluate(pay);
          await page.context().close();
          await browser.close();
        }})();""",
    )
    assert job.bare(["node", "browse.cjs"]).code == 0
    count = api.count
    probe = script("""
        url = open("url").read()
        answer([text.encode("latin-1").decode() for text in (said(url), said(url + "/pay", '{"b": 2, "a": 1}'))])""")
    run = job.contain(probe, *REPLAY)
    assert (run.answer, run.code, api.count) == (["é", 'é{"a":1,"b":2}'], 0, count)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.har", har(entry("/"), entry("/"))[:-40], "tapes/a.har: entry 2: EOF"),
        ("a.har", har(entry("/"), {"request": SECRET}), "tapes/a.har: entry 2: invalid type: string, expected"),
        (
            "a.har",
            har(entry("/", content={"text": "?", "encoding": "base64"})),
            "entry 1: its body is not valid base64",
        ),
        ("a.har", har(entry("/", _ignore=["path"])), "entry 1: _ignore takes path.2"),
        ("a.har", har(entry("/", content={"_file": "lost.txt"})), "entry 1: its body file lost.txt: it does not exist"),
        ("a.har", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("a.zip", b"PK\3\4", "tapes/a.zip: it is a zip archive; unzip it"),
        ("../elsewhere.har", har(), "tapes: it does not exist"),
    ],
    ids=["cut", "type", "base64", "ignore", "body", "lfs", "zip", "folder"],
)
def test_a_broken_recording_stops_the_run(job, name, content, cause):
    job.write(name[3:] if name.startswith("../") else f"tapes/{name}", content)
    run = job.contain(["expr", "6", "*", "1111"], *REPLAY)
    assert run.code == 125 and cause in run.report["error"] and "6666" not in run.stdout


def test_a_folder_past_the_limit_is_refused_unread(job):
    with job.write("tapes/a.har", b"").open("r+b") as file:
        file.truncate(257 << 20)
    assert "tapes/a.har: the recordings are larger than the limit of 256 MiB" in job.contain(["true"], *REPLAY).text


@pytest.mark.parametrize(
    "name", [".env", ".git/config", "../outside.txt", "/etc/hostname", "out", "in", "keys.env", "hidden.txt"]
)
def test_a_body_file_is_never_one_that_the_tests_cannot_read(job, name):
    for path in (".env", "keys.env", "../outside.txt"):
        job.write(path, f"PORT=1\nAPI_TOKEN={SECRET}-4711-abcdef\n")
    job.write("hidden.txt", "plain")
    (job.workspace / "out").symlink_to("../outside.txt")
    (job.workspace / "in").symlink_to("keys.env")
    job.write("a.har", har(entry("/", content={"_file": name})))
    run = job.contain(["curl", "-s", API], "--recordings", ".", "--hide", "hidden.txt")
    assert run.code == 125 and f"a.har: entry 1: its body file {name}: " in run.report["error"]
    assert SECRET not in run.everything


def test_no_link_leads_out_and_none_is_written_through(job, bank):
    outside = job.write("../outside/api.bank.example.har", har(entry("/")))
    (job.workspace / "tapes").symlink_to(outside.parent)
    assert "tapes: it leads out of the checkout" in job.contain(["true"], *REPLAY).report["error"]
    assert "a link is in the way" in job.contain(["true"], *RECORD).report["error"]
    assert "must lie in the checkout" in job.contain(["true"], "--recordings", "../outside").report["error"]
    (job.workspace / "tapes").unlink()
    inside = job.write("other.har", har(entry("/")))
    job.write("tapes/README", "")
    (job.workspace / "tapes/api.bank.example.har").symlink_to("../other.har")
    assert "a link is in the way" in job.contain(["curl", "-s", API], *RECORD).report["error"]
    assert inside.read_bytes() == outside.read_bytes() == har(entry("/"))


def test_an_uncommitted_file_is_replayed_without_its_secrets(job, script):
    token = "ghp_" + "a1B2" * 9
    job.write("tapes/a.har", har(entry(f"/me?t={token}", f"yours is {token}")))
    run = job.contain(script('answer(said(API + "/me?t=fake"))'), *REPLAY)
    assert (run.answer, run.code) == ("yours is REDACTED", 0) and "tapes/a.har holds secrets" in notes(run)


def test_scan_and_explain_know_the_recorded_hosts(job):
    job.write("tapes/a.har", har(entry("https://api.stripe.com/v1")))
    job.write("test_a.py", 'import requests\ndef test_a():\n    requests.get("https://api.stripe.com/v1")\n')
    job.policy("version: 1\nenv: {inject: {STRIPE_KEY: api.stripe.com}}\n")
    others = [("--stub-net", "api.stripe.com=http://localhost:1"), ("--allow-http", "GET https://api.stripe.com/v1")]
    assert [job.tool("scan", "test_a.py", *options).code for options in ((), REPLAY, *others)] == [1, 0, 0, 0]
    assert "answered from recordings" in job.tool("policy", "explain", "api.stripe.com:443", *REPLAY).stdout


@pytest.mark.every_backend
def test_https_is_recorded_with_a_key_that_never_enters(job, bank):
    get = f'curl -sS --compressed -H "Authorization: Bearer ${{BANK-none}}" {API}/v1'
    calls = f"{get}/packed/gzip | tr -d -; {get}/me --http1.1 -d a=1; {get}/encoded"
    first = job.contain(
        ["sh", "-c", f"exec >/dev/null; {calls}"],
        *RECORD,
        "--inject-secret",
        "BANK=api.bank.example",
        env={"BANK": f"key{SECRET}4711"},
    )
    assert first.code == 0 and "Recorded 3 entries in tapes/api.bank.example.har." in first.text
    texts = [it["response"]["content"]["text"].lstrip("-") for it in entries(job)]
    assert texts[1:] == ['{"you":"Bearer REDACTED","size":3,"url":"/v1/me"}', "Bearer REDACTED"]
    assert texts[0].count("REDACTED") == 3 and SECRET not in saved(job)
    again = job.contain(["sh", "-c", calls], *REPLAY)
    assert (again.code, len(bank.heard())) == (0, 3) and texts[2] + texts[1] in again.stdout


def test_no_secret_is_written_and_the_replay_still_works(job, api, script):
    key, issued, signature = f"{SECRET}/+ key", "issued-by-the-api", "5ec2e7" * 8
    hook = job.workspace.joinpath("url").read_text() + "/hooks/T0123/B4567abcdefgh"

    def reply(request):
        if request.path == "/token":
            link = f"http://files.example/a?Expires=1&X-Amz-Signature={signature}"
            document = {"access_token": issued, "token_type": "Bearer", "link": link, "next_page_token": "page-2-of-9"}
            nested = json.dumps({**document, "inner": json.dumps({"password": "nested-password"})})
            fields = {"Set-Cookie": "sid=cookie-of-the-api; HttpOnly", "Location": link, "Content-Encoding": "gzip"}
            return 200, fields, gzip.compress(nested.replace("&", "\\u0026").encode())
        if request.path == "/xml":
            return 200, {}, b"<R><SessionToken>xml-session</SessionToken><Key>photos/2024/cat1.jpeg</Key></R>"
        if request.path == "/refused":
            return 400, {}, b'{"errors": {"password": ["is too short"]}}'
        echo = f"{request.path} {request.headers} {request.body.decode()} {issued}".encode()
        return 200, {"X-Echo": issued}, echo + b"\0" * (request.path == "/binary")

    api.reply = reply
    probe = script("""
        url, key = open("url").read(), os.environ.get("BANK_KEY", "x")
        word, quoted = os.environ.get("WORD", "y"), urllib.parse.quote(key, safe="")
        login = fetch(url + "/token", f"grant_type=password&password={word}&client_secret={quoted}")
        text = login.text.encode("latin-1")
        token = json.loads(gzip.decompress(text) if login.headers["content-encoding"] else text)
        basic = "Basic " + base64.b64encode(f"me:{word}".encode()).decode()
        part = f'--{word}1\\r\\nContent-Disposition: form-data; name="api_key"\\r\\n\\r\\n{word}\\r\\n--{word}1--\\r\\n'
        replies = [
            fetch(f"{url}/a/{quoted}/b?k={quoted}&t={token['access_token']}", Authorization=basic,
                Cookie="sid=cookie-of-the-api"),
            fetch(url + "/json", json.dumps({"any": key, "b64": base64.b64encode(key.encode()).decode(), "n": 1})),
            fetch(url + "/binary", key), fetch(url + "/upload", part),
            fetch(os.environ.get("WEBHOOK_URL", url + "/fake"), "hi"),
            fetch(url + "/file?" + token["link"].split("?")[1]),
            fetch(url + "/decoy?d=" + os.environ.get("OTHER_KEY", "z"))]
        answer([[reply.status for reply in replies], token["token_type"], token["next_page_token"],
            login.headers["set-cookie"].split("=")[0], fetch(url + "/refused").text,
            said(url + "/xml").split("<Key>")[1]])""")
    env = {"BANK_KEY": key, "WORD": "it's-my-word", "WEBHOOK_URL": hook, "OTHER_KEY": "k" * 30}
    passed = [word for name in ("BANK_KEY", "WORD", "WEBHOOK_URL") for word in ("--allow-env", name)]
    first = job.contain(probe, *api.record, *passed, "--decoy", "OTHER_KEY", env=env)
    kept = [
        "Bearer",
        "page-2-of-9",
        "sid",
        '{"errors": {"password": ["is too short"]}}',
        "photos/2024/cat1.jpeg</Key></R>",
    ]
    assert first.answer == [[200] * 7, *kept]
    contents = [it["response"]["content"] for it in entries(job, "localhost")]
    text = saved(job, "localhost") + "".join(
        base64.b64decode(it["text"]).decode() for it in contents if "encoding" in it
    )
    secrets = [SECRET, issued, signature, "my-word", "nested-password", "cookie-of", "xml-session", "B4567", '"date"']
    secrets += [base64.b64encode(plain.encode()).decode()[:16] for plain in (key, "me:it's-my-word")]
    assert [secret for secret in secrets if secret in text] == [] and "/decoy?d=REDACTED" in text
    again = job.contain(probe, *REPLAY)
    assert (again.answer, again.code, again.report["notes"], api.count) == (first.answer, 0, [], 10)


def test_another_interleaving_writes_the_same_bytes(job, api, script):
    api.reply = lambda request: (200, {}, request.path.encode())
    probe = """
        calls = [(f"/items/{n % 3}?page={n % 2}", None) for n in range(6)]
        calls += [("/items", '{"n": %d}' % n) for n in range(6)]
        upload = '--B\\r\\nContent-Disposition: form-data; name="a"\\r\\n\\r\\n1\\r\\n--B--'
        calls.append(("/up", upload.replace("B", os.urandom(8).hex())))
        for path, body in calls[::STEP]:
            fetch(open("url").read() + path, body, **{"X-Trace": os.urandom(8).hex()})"""
    assert job.contain(script(probe.replace("STEP", "1")), *api.record).code == 0
    first = saved(job, "localhost")
    assert job.contain(script(probe.replace("STEP", "-1")), *api.record).code == 0 and saved(job, "localhost") == first
    (job.workspace / "tapes/localhost.har").unlink()
    assert job.contain(script(probe.replace("STEP", "-1")), *api.record).code == 0 and saved(job, "localhost") == first
    assert len(entries(job, "localhost")) == 13


def test_recording_again_keeps_the_rest_and_what_is_ignored(job, api, script):
    def ask(*paths):
        return script(f"""
            body = lambda path: json.dumps(dict(id="a1" + os.urandom(9).hex())) if path == "/pay" else None
            answer([said(open("url").read() + path, body(path)) for path in {paths!r}])""")

    assert job.contain(ask(*["/pay"] * 5, "/a", "/a", "/b"), *api.record).answer == list("12345678")
    file = json.loads(saved(job, "localhost"))
    for it in file["log"]["entries"][3:]:
        it.update(_ignore=["id"], comment="by hand")
    job.write("tapes/localhost.har", json.dumps(file))
    assert job.contain(ask(*["/pay"] * 5), *REPLAY).answer == list("12345")
    again = job.contain(ask("/pay", "/a", "/a"), *api.record)
    assert "Kept 1 entry" in notes(again) and "Dropped 4 entries" in notes(again)
    assert [
        (it["response"]["content"]["text"], it.get("_ignore"), it.get("comment")) for it in entries(job, "localhost")
    ] == [
        ("10", None, None),
        ("11", None, None),
        ("8", None, None),
        ("9", ["id"], "by hand"),
    ]


def test_a_failed_or_cancelled_run_leaves_a_good_file_alone(job, api):
    get = 'curl -s "$(cat url)/a"; '
    assert job.contain(["sh", "-c", get + "exit 3"], *api.record).code == 3
    good = saved(job, "localhost")
    failed = job.contain(["sh", "-c", get + "exit 3"], *api.record)
    assert failed.code == 3 and "localhost.har was not written, since the tests failed" in notes(failed)
    cancelled = job.launch(["sh", "-c", get + "echo done-$?; sleep 60"], *api.record).wait_for("done-0")
    cancelled.process.send_signal(signal.SIGTERM)
    assert "No recording was written" in notes(cancelled.wait())
    assert (saved(job, "localhost"), api.count) == (good, 3)
    assert [path.name for path in (job.workspace / "tapes").iterdir()] == ["localhost.har"]


def test_streams_pass_at_once_and_an_abandoned_one_is_marked(job, bank, script):
    probe = script("""
        stream = urllib.request.urlopen(API + "/v1/events/whole", timeout=20)
        first = stream.readline()
        fetch(API + "/v1/release")
        rest = stream.read()
        answer([(first + rest).decode(),
            urllib.request.urlopen(API + "/v1/events/endless", timeout=20).readline().decode()])""")
    first = job.contain(probe, *RECORD)
    assert first.answer == [
        "data: first\n\ndata: last\n\n",
        "data: first\n",
    ] and "In 1 entry, one side hung up" in notes(first)
    assert [it["response"].get("_unfinished") for it in entries(job)] == [True, None, None]
    again = job.contain(probe, *REPLAY)
    assert (again.answer, again.code) == (first.answer, 0)


def test_a_body_past_the_limit_passes_but_is_an_error(job, bank):
    script = f"curl -sS {API}/v1/mebibytes/96 | wc -c; sleep 2"
    run = job.launch(["sh", "-c", script], *RECORD).wait_for(str(96 << 20))
    with open(f"/proc/{run.process.pid}/status") as status:
        fields = {name: value.split()[0] for name, value in (line.split(":", 1) for line in status) if value.strip()}
    assert int(fields["VmHWM"]) - int(fields["RssFile"]) - int(fields["RssShmem"]) < 48 << 10
    assert run.wait().code == 125 and not (job.workspace / "tapes").exists()
    assert (
        f"GET {API}/v1/mebibytes/96 cannot be recorded: its body is larger than the limit of 16 MiB"
        in run.report["error"]
    )


def test_a_body_that_cannot_be_searched_is_not_written(job, bank):
    run = job.contain(["curl", "-so", "/dev/null", f"{API}/v1/packed/br"], *RECORD)
    assert run.code == 125 and "compressed with br" in run.report["error"] and not (job.workspace / "tapes").exists()


def test_ten_thousand_recordings_answer_as_fast_as_ten(job, script):
    probe = script("""
        import http.client, statistics, time
        peer = http.client.HTTPConnection("api.bank.example")
        def took(n, status):
            start = time.perf_counter()
            peer.request("POST", "/bot1/items", json.dumps({"n": n, "ts": start, "token": "fake"}))
            reply = peer.getresponse()
            text = reply.read()
            assert reply.status == status and (status == 502 or text == str(n).encode())
            return time.perf_counter() - start
        answer([statistics.median(took(n % 10, 200) for n in range(200)),
            statistics.median(took(-n, 502) for n in range(1, 50))])""")

    def times(count):
        sent = '{"n": %d, "ts": 1, "token": "REDACTED"}'
        all_ = [
            entry("http://api.bank.example/botREDACTED/items", str(n), "POST", sent % n) for n in reversed(range(count))
        ]
        job.write("tapes/a.har", har(*all_, _ignore=["ts"]))
        return job.contain(probe, *REPLAY).answer

    assert all(many < 5 * few for few, many in zip(times(10), times(10_000), strict=True))
