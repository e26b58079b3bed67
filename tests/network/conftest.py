"""A real TLS and HTTP server on the far side, which hosts several names at one address."""

import contextlib
import http.server
import ssl
import subprocess
import types

import pytest

from harness import PUBLIC
from harness.servers import tcp_server


class Page(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        size = len(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        while (
            self.headers.get("Transfer-Encoding")
            and (chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2))[:-2]
        ):
            size += len(chunk) - 2
        self.server.heard.append(self.headers["Host"])
        self.wfile.write(f"HTTP/1.1 200 OK\r\nContent-Length: {len(str(size)) + 4}\r\n\r\ngot {size}".encode())

    do_POST = do_GET

    def log_message(self, format, *args):
        self.server.heard.append(format % args)


@pytest.fixture
def serve(far):
    """Starts a TCP server on the far side, at the public address unless told otherwise. Gives its port."""
    with contextlib.ExitStack() as stack:
        yield lambda handle, host=PUBLIC: stack.enter_context(far.there(tcp_server, host, 0, handle)).port


@pytest.fixture
def site(job, serve):
    """`heard` lists each server name and Host. The certificate is site.pem in the workspace."""
    key, certificate = job.temp / "site.key", job.workspace / "site.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=site -addext"
    names = "subjectAltName=DNS:api.payments.example,DNS:other.example"
    subprocess.run([*command.split(), names, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    site = types.SimpleNamespace(heard=[], context=ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    site.context.load_cert_chain(certificate, key)
    site.context.sni_callback = lambda _, name, __: site.heard.append(name)

    def secure(peer):
        with site.context.wrap_socket(peer, server_side=True) as inner:
            Page(inner, None, site)

    site.secure, site.https, site.http = secure, serve(secure), serve(lambda peer: Page(peer, None, site))
    return site
