"""A client for the API on the far side, and a stub on the runner."""

import http.server
import types

import pytest

from harness.servers import tcp_server

CLIENT = """
import urllib.error, urllib.request
API = "https://api.bank.example"
def call(method, url, body=None, **headers):
    try:
        text = urllib.request.urlopen(urllib.request.Request(url, body, headers, method=method), timeout=20).read()
        return json.loads(text) if text.startswith(b"{") else text.decode()
    except urllib.error.HTTPError as error:
        return error.code
    except OSError:
        return "failed"
def connect(host="api.bank.example", port=443, name=None):
    import ssl
    context = ssl.create_default_context()
    context.check_hostname = name is None
    return context.wrap_socket(socket.create_connection((host, port), 20), server_hostname=name or host)
def statuses(peer, text):
    import re
    peer.sendall(text.encode() + b"GET /v1/end HTTP/1.0\\r\\n\\r\\n")
    replies = b""
    while isinstance(more := attempt(peer.recv, 65536), bytes) and more:
        replies += more
    return [int(status) for status in re.findall(rb"HTTP/1.. (\\d+)", replies)]
"""


@pytest.fixture
def client(job):
    """Like `job.probe`, with `call`, `connect` and `statuses` at hand."""
    return lambda code: [*job.probe("")[:2], job.probe(CLIENT)[2] + job.probe(code)[2]]


class Stub(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.heard.append((self.command, self.path, self.headers, body))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 34\r\n\r\n")
        self.wfile.write(b'{"id": "ch_1", "object": "charge"}')

    do_POST = do_GET


@pytest.fixture
def stub():
    """A mock on the runner's loopback. `heard` lists each request's method, path, headers and body."""
    stub = types.SimpleNamespace(heard=[], handle=lambda peer: Stub(peer, None, stub))
    with tcp_server(handle=stub.handle) as server:
        stub.port, stub.url = server.port, f"http://localhost:{server.port}"
        yield stub
