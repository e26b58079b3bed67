"""Proxies and certificates, as an enterprise runner has them."""

import contextlib
import socket
import ssl
import subprocess
import threading

import pytest

from github.mock_api import TOKEN, MockApi
from github.results import result
from harness import obeyed
from harness.servers import tcp_server

NO_ROOTS = {"SSL_CERT_FILE": "/dev/null", "SSL_CERT_DIR": "/absent"}


@pytest.fixture
def secure(job):
    """An API that speaks TLS under a private certificate, which the job is told to trust."""
    key, certificate = job.temp / "key.pem", job.temp / "certificate.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ghes.example"
    request += " -addext subjectAltName=DNS:ghes.example,IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    api = MockApi(tls)
    url = api.url.replace("http:", "https:")
    job.env |= {"GITHUB_API_URL": url, "GITHUB_TOKEN": TOKEN, "SSL_CERT_FILE": certificate}
    yield api
    api.close()


def copy(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)


def test_https_goes_through_the_proxy(job, secure):
    asked = []

    def tunnel(peer):
        asked.append(peer.recv(65536).decode())
        with socket.create_connection(("127.0.0.1", secure.port)) as api:
            peer.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=copy, args=(peer, api), daemon=True).start()
            copy(api, peer)

    with tcp_server(port=3129, handle=tunnel):
        env = {"GITHUB_API_URL": "https://ghes.example/api/v3/", "https_proxy": "http://127.0.0.1:3129"}
        job.tool("publish", result(job), env=env)
    assert len(secure.checks) == 1
    assert asked[0].startswith("CONNECT ghes.example:443 ")
    assert TOKEN not in asked[0]


def test_http_goes_through_the_proxy_unless_exempt(job, api):
    job.tool("publish", result(job), env={"GITHUB_API_URL": "http://ghes.example/api/v3", "HTTP_PROXY": api.url})
    job.tool("publish", result(job), env={"HTTP_PROXY": "http://127.0.0.1:9", "NO_PROXY": "127.0.0.1"})
    route = "/api/v3/repos/org/shop/check-runs"
    assert [request.target for request in api.requests] == [f"http://ghes.example{route}", route]


def test_an_unknown_certificate_gets_no_token(job, secure):
    run = job.tool("publish", result(job), env={"SSL_CERT_FILE": None})
    assert (run.code, secure.requests) == (0, [])
    assert "certificate" in obeyed(run.stdout)[0]


def test_plain_http_needs_no_roots(job, api):
    job.tool("publish", result(job), env=NO_ROOTS)
    assert len(api.checks) == 1


def test_https_with_no_roots_falls_back_and_says_what_to_install(job, secure):
    run = job.tool("publish", result(job), env=NO_ROOTS)
    assert (run.code, secure.requests) == (0, [])
    assert "ca-certificates" in obeyed(run.stdout)[0]
