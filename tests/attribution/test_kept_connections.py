"""Each request that the gateway reads names its own test and line, whoever opened the connection."""

import re

import pytest

from attribution.test_through_app import AIO, ENV, app_line, place
from harness import NEWEST_MODULES, NEWEST_NODE, NODE_MODULES

TRUST = "REQUESTS_CA_BUNDLE=$SSL_CERT_FILE NODE_EXTRA_CA_CERTS=$SSL_CERT_FILE "
RULES = [f"--allow-http=GET {scheme}://api.example/open" for scheme in ("http", "https")]
PYTHON_HEAD = """\
import asyncio, httpx, requests, subprocess, urllib3, uvloop
from aio import get
session, pool, loop = requests.Session(), urllib3.PoolManager(), uvloop.new_event_loop()
client, client2, waiting = httpx.Client(), httpx.Client(http2=True), httpx.AsyncClient()
"""
PYTHON_CLIENTS = [
    "session.get(URL)",
    "pool.request('GET', URL)",
    "client.get(URL)",
    "client2.get(URL)",
    "loop.run_until_complete(waiting.get(URL))",
    "loop.run_until_complete(get(URL))",
    "subprocess.run(['curl', '-s', URL, URL])",
]
NODE_HEAD = """\
const agent = { keepAlive: true, maxSockets: 1 }, test = globalThis.test ?? require('node:test');
const http = require('http'), https = require('https');
const agents = { http: new http.Agent(agent), https: new https.Agent(agent) };
const read = (request) => new Promise((done) => request.on('response', (reply) => reply.resume().on('end', done)));
"""
NODE_CLIENTS = ["await (await fetch(URL)).text();", "await read(SCHEME.get(URL, { agent: agents.SCHEME }));"]
SUITES = {
    "pytest": ("test_a.py", ["pytest", "-q"]),
    "node": ("a.test.js", ["node", "--test"]),
    "jest": ("a.test.js", [NODE_MODULES / ".bin/jest"]),
    "vitest-5": ("a.test.js", [NEWEST_MODULES / ".bin/vitest", "run", "--globals"]),
}


def write_suite(job, file):
    """Three tests use each client, with two lines for each scheme. Gives each URL's test, file and line."""
    in_python = file.endswith(".py")
    lines, places = (PYTHON_HEAD if in_python else NODE_HEAD).splitlines(), {}
    for n, client in enumerate((PYTHON_CLIENTS if in_python else NODE_CLIENTS) * 3):
        lines.append(f"def test_{n}():" if in_python else f"test('test_{n}', async () => {{")
        for scheme in ("http", "https") * 2:
            url = f"{scheme}://api.example/{len(lines) + 1}"
            lines.append("    " + client.replace("URL", repr(url)).replace("SCHEME", scheme))
            places[f"GET {url}"] = {(f"{file}::test_{n}", file, len(lines))}
        lines.append("" if in_python else "});")
    job.write(file, "\n".join(lines))
    return places


@pytest.mark.parametrize("suite", SUITES)
def test_every_client_on_one_connection(job, suite):
    file, command = SUITES[suite]
    job.write("aio.py", AIO)
    job.write("package.json", "{}")
    places, found = write_suite(job, file), {}
    path = f"{NEWEST_NODE}:{ENV['PATH']}" if suite == "vitest-5" else ENV["PATH"]
    run = job.contain(["sh", "-c", TRUST + '"$@"', "sh", *command], *RULES, env={"PATH": path})
    for finding in run.findings("http-denied"):
        found.setdefault(finding["subject"], set()).add(place(finding))
    assert found == places, run
    assert len(run.events("connect")) <= len(places) / 2


def test_the_apps_own_kept_connection(job):
    source = """\
        import flask, requests
        app, session = flask.Flask(__name__), requests.Session()
        @app.get("/<name>")
        def call(name):
            return session.get(f"https://api.example/{name}").text
        call("start")
        app.run(port=8080)
        """
    job.write("shop.py", source)
    tests = [f"def test_{n}(): session.get('http://localhost:8080/{n}')" for n in range(2, 42)]
    job.write("test_a.py", "\n".join(["session = __import__('requests').Session()", *tests]))
    start = ["--start", f"{TRUST}python3 shop.py", "--wait-for", "localhost:8080"]
    run = job.contain(["pytest", "-q", "-n", "2"], *start, *RULES, env=ENV)
    found = {re.sub(".*/", "", finding["subject"]): finding for finding in run.findings("http-denied")}
    assert place(found.pop("start")) == (None, "shop.py", 5), run
    expected = {str(n): (f"test_a.py::test_{n}", "test_a.py", n, "shop.py:5") for n in range(2, 42)}
    assert {name: (*place(finding), app_line(finding)) for name, finding in found.items()} == expected
