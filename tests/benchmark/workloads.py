"""What the contenders are given to do."""

import base64
import json
import random
import shutil
import time
from pathlib import Path

from harness import HOME, SECRET

PORT = 18099
BULK_MIB, EXCHANGES = 1000, 2000
# A client asks for the bulk with `b`, or to be left connected with `k`. After anything else the server closes.
SERVER = f"""
server, block, kept = socket.create_server(("127.0.0.1", {PORT}), backlog=1024), bytes(1 << 20), []
print("up", flush=True)
while True:
    peer = server.accept()[0]
    request = peer.recv(1)
    for _ in range({BULK_MIB} if request == b"b" else 0):
        peer.sendall(block)
    if request == b"k":
        kept.append(peer)
        peer.sendall(b"k")
    else:
        for one in [peer, *kept]:
            one.close()
        kept.clear()
"""
CLIENT = f"""
import sys, time
space = bytearray(1 << 20)
def connect(request):
    peer = socket.socket()
    peer.connect((sys.argv[1], {PORT}))
    peer.sendall(request)
    return peer
def ask(request):
    total = 0
    with connect(request) as peer:
        while length := peer.recv_into(space):
            total += length
    return total
"""
MANY_FILES = "import resource as r; r.setrlimit(r.RLIMIT_NOFILE, [r.getrlimit(r.RLIMIT_NOFILE)[1]] * 2)\n"


def server(job):
    job.start(job.probe(MANY_FILES + SERVER), env={"PAYMENTS_API_KEY": None}).wait_for("up")


def relay_client(job, host):
    code = f"""
started = time.perf_counter()
assert ask(b"b") == {BULK_MIB} << 20
between = time.perf_counter()
for _ in range({EXCHANGES}):
    ask(b"s")
print({BULK_MIB} / (between - started), "MiB/s", (time.perf_counter() - between) / {EXCHANGES} * 1e6, "us")
"""
    return [*job.probe(CLIENT + code), host]


def connections_one_by_one(job, count):
    return [*job.probe(f"{CLIENT}for _ in range({count}): ask(b's')"), "127.0.0.1"]


def connections_at_once(job, count):
    code = f"peers = [connect(b'k') for _ in range({count})]\nassert all(peer.recv(1) for peer in peers)\nask(b's')"
    return [*job.probe(MANY_FILES + CLIENT + code), "127.0.0.1"]


def denied_connections(job, host, count):
    return job.probe(f"""
        for port in range(10000, 10000 + {count}):
            with socket.socket() as peer:
                assert peer.connect_ex(("{host}", port)) == errno.ECONNREFUSED""")


def wrk(origin):
    return ["sh", "-c", f'wrk -t1 -c8 -d2s -H "Authorization: Bearer $PAYMENTS_API_KEY" {origin}/v1/charges']


def recording(job, origin, count):
    def entry(number):
        unknown = {"httpVersion": "HTTP/1.1", "cookies": [], "headersSize": -1, "bodySize": -1}
        text = json.dumps({"id": number, "object": "charge", "note": "-" * 500})
        content = {"size": len(text), "mimeType": "application/json", "text": text}
        headers = [{"name": "Content-Length", "value": str(len(text))}]
        return {
            "startedDateTime": "2026-01-01T00:00:00Z",
            "time": 1,
            "request": {"method": "GET", "url": f"{origin}/v1/charges/{number}", "headers": [], **unknown},
            "response": {"status": 200, "statusText": "OK", "headers": headers, "content": content, **unknown},
        }

    log = {"version": "1.2", "creator": {"name": "lab", "version": "1"}, "entries": list(map(entry, range(count)))}
    return job.write("recordings/bank.har", json.dumps({"log": log}).encode())


def replay_client(job, origin):
    return job.probe(f"""
        import http.client, ssl, time
        context = ssl._create_unverified_context()
        peer = http.client.HTTPSConnection("{origin.removeprefix("https://")}", context=context)
        started = time.perf_counter()
        for number in range(0, 10_000, 5):
            peer.request("GET", f"/v1/charges/{{number}}")
            assert json.load(peer.getresponse())["id"] == number
        print((time.perf_counter() - started) / 2000 * 1e6, "us")""")


def junit_report(job, count):
    """A command that writes a report of so many tests, of which one in a hundred failed."""
    failure = '<failure message="assert 1 == 2">tests/test_shop.py:1: AssertionError</failure>'
    cases = (
        f'<testcase classname="tests.test_shop" name="test_{n}" time="0.001">{"" if n % 100 else failure}</testcase>\n'
        for n in range(count)
    )
    job.write("tests/test_shop.py", "".join(f"def test_{n}(): pass\n" for n in range(0, 10_000, 100)))
    source = job.write(f"report-{count}.txt", f"<testsuite>\n{''.join(cases)}</testsuite>\n".encode())
    return ["sh", "-c", 'cp "$0" junit.xml; exit 1', source]


def long_output(job, megabytes):
    """A file like a verbose run's log. One line in a thousand holds a secret, and one a workflow command."""
    chance = random.Random(0)
    shapes = [
        "tests/test_orders.py::test_total_with_discount[case-{0}] PASSED                    [ 42%]",
        "2026-01-05 12:00:00,{0} INFO  shop.http: GET http://localhost:8080/orders/{0} 200 in 3 ms",
        '  File "/home/runner/work/shop/shop/shop/orders.py", line {0}, in total',
        '{{"level":"debug","order":{0},"trace":"{1}","message":"the basket was priced"}}',
        "ok {0} - adds an item",
    ]
    rare = [f"the key is {SECRET}-payments-key", "::error::forged ##[error]forged"]
    lines = [
        rare[n % 1000]
        if n % 1000 < len(rare)
        else chance.choice(shapes).format(chance.randrange(1000), base64.b64encode(chance.randbytes(18)).decode())
        for n in range(20_000)
    ]
    return job.write("output.log", ("\n".join(lines).encode()[:999_999] + b"\n") * megabytes)


def fill(folder, count):
    for number in range(count):
        path = folder / f"{number // 100}/{number}.py"
        if number % 100 == 0:
            path.parent.mkdir(parents=True)
        path.touch()


def large_workspace(job, committed, installed):
    """A copy of the checkout, with so many more files. Its objects are packed and its index fresh, as after a clone."""
    workspace = Path(shutil.copytree(job.workspace, f"/home/workspace-{committed}"))
    fill(workspace / "src", committed)
    fill(workspace / "node_modules", installed)
    time.sleep(0.1)
    job.git("-C", workspace, "add", "src")
    job.git("-C", workspace, "-c", "gc.auto=0", "commit", "-q", "-m", "Grow")
    job.git("-C", workspace, "gc", "-q")
    return workspace


def untracked_files(job, kind, megabytes):
    """A copy of the checkout with one large file of a kind, which must all be read."""
    chance = random.Random(1)
    rows = (
        {"id": n, "name": f"customer {n}", "city": chance.choice(["Oslo", "Lima"]), "total": chance.random()}
        for n in range(20_000)
    )
    name, block = {
        "binary data": lambda: ("model.bin", chance.randbytes(1_000_000)),
        "a log": lambda: ("build.log", long_output(job, 1).read_bytes().replace(SECRET.encode(), b"-" * len(SECRET))),
        "JSON": lambda: ("rows.json", json.dumps(list(rows), indent=1).encode()[:1_000_000]),
    }[kind]()
    workspace = Path(shutil.copytree(job.workspace, f"/home/untracked-{name}", ignore=shutil.ignore_patterns("*.log")))
    with (workspace / name).open("wb") as file:
        file.writelines([block] * megabytes)
    return workspace


def large_home(count):
    """Half of the files are in a cache that the tests get to see, and half are hidden from them."""
    home = Path(shutil.copytree(HOME, f"/home/home-{count}"))
    for folder in (".cargo/registry", "documents"):
        fill(home / folder, count // 2)
    return home


PLAYWRIGHT = {
    "package.json": "{}",
    "playwright.config.js": """module.exports = {
      use: { baseURL: 'http://localhost:3000', launchOptions: { executablePath: '/usr/bin/chromium' } },
      webServer: { command: `${process.execPath} app.js`, port: 3000 },
    };""",
    "app.js": """require('http').createServer((request, answer) => {
      answer.setHeader('content-type', 'text/html');
      answer.end(`<h1>${request.url}</h1><form action="/paid"><input name="sum"><button>Pay</button></form>`);
    }).listen(3000);""",
    "form.spec.js": """const { test, expect } = require('@playwright/test');
    for (let sum = 1; sum <= 8; sum++) test(`pays ${sum}`, async ({ page }) => {
      await page.goto('/');
      await page.getByRole('textbox').fill(`${sum}`);
      await page.getByRole('button').click();
      await expect(page.getByRole('heading')).toHaveText(`/paid?sum=${sum}`);
    });""",
}
