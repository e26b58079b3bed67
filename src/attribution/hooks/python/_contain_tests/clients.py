"""Says who sends each HTTP request. A connection that is kept alive may have been opened by another test."""

from __future__ import annotations

from . import CONFIG, MODULES, Real, before
from .events import HANDLERS, lookup, text
from .journal import claim, send, served_now, serving
from .origin import here

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LOOPBACK = ("127.", "::1", "::ffff:127.")
LONGEST_REQUEST_LINE = 1 << 16


def announce(socket: Any, is_multiplexed: bool = False) -> None:
    (host, port), (own_host, own_port) = socket.getpeername()[:2], socket.getsockname()[:2]
    if isinstance(port, int) and (
        CONFIG["reads_http"] or host.startswith(LOOPBACK) or host == own_host or serving.get()
    ):
        ends, fd = {"from": own_port, "host": host, "port": port}, socket.fileno()
        inode = Real.stat(fd).st_ino
        send("request", here(), fd=fd, inode=inode, is_multiplexed=is_multiplexed, serving=served_now(), **ends)


def for_http_client(_: object) -> None:
    """Also for urllib, urllib3, requests and botocore."""

    def sent(args: tuple[Any, ...]) -> None:
        connection, data = args
        end = data.find(b"\r\n", 0, LONGEST_REQUEST_LINE) if isinstance(data, bytes) else -1
        if end > 0 and data.endswith(b" HTTP/1.1", 0, end):
            announce(connection.sock)

    HANDLERS["http.client.send"] = sent


def for_httpcore(_: object) -> None:
    """For httpx."""

    def sends(connection: Any, *_: object, **__: object) -> None:
        announce(connection._network_stream.get_extra_info("socket"), hasattr(connection, "_h2_state"))

    for kind, prefix in (("_sync", ""), ("_async", "Async")):
        for version in ("11", "2"):
            if module := MODULES.get(f"httpcore.{kind}.http{version}"):
                before(getattr(module, f"{prefix}HTTP{version}Connection"), "_send_request_headers", sends)


def for_aiohttp(module: Any) -> None:
    before(module.ClientRequest, "send", lambda _, conn: announce(conn.transport.get_extra_info("socket")))


def for_uvloop(module: Any) -> None:
    """It connects and looks names up in C, which raises no audit event."""

    def connects(_: object, protocol_factory: object, host: object = None, port: Any = None, **__: object) -> None:
        if host and 0 <= int(port) < 1 << 16:
            claim("connect", here(), host=text(host), port=int(port))

    before(module.Loop, "create_connection", connects)
    before(module.Loop, "getaddrinfo", lambda _, host, *__, **___: lookup((host,)))
