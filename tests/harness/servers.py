"""Small servers, on threads of the test process, that record what reaches them."""

import contextlib
import socket
import threading
from typing import NamedTuple

from harness.inside import family_of

PONG = b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\nConnection: close\r\n\r\npong"


class Arrival(NamedTuple):
    protocol: str  # tcp, udp, unix or dns
    host: str
    port: int
    data: bytes = b""  # a datagram, or the name in a query


def in_background(work, *args):
    def quietly():
        with contextlib.suppress(OSError):
            work(*args)

    threading.Thread(target=quietly, daemon=True).start()


def pong(peer):
    request = peer.recv(65536)
    peer.sendall(PONG if request.startswith(b"GET") else b"pong")


def echo(peer):
    while data := peer.recv(1 << 16):
        peer.sendall(data)


class Server:
    """A bound socket. Closing it frees the address, although a thread is waiting on it."""

    def __init__(self, bound, seen):
        self.socket, self.seen = bound, [] if seen is None else seen
        name = bound.getsockname()
        self.host, self.port = name[:2] if isinstance(name, tuple) else (name, 0)

    def close(self):
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def stream_server(listener, protocol, handle, seen):
    server = Server(listener, seen)

    def serve(peer):
        with peer:
            handle(peer)

    def accept():
        while True:
            peer, _ = listener.accept()
            server.seen.append(Arrival(protocol, server.host, server.port))
            in_background(serve, peer)

    in_background(accept)
    return server


def tcp_server(host="127.0.0.1", port=0, handle=pong, seen=None):
    return stream_server(socket.create_server((host, port), family=family_of(host), backlog=1024), "tcp", handle, seen)


def unix_server(path):
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    listener.listen()
    return stream_server(listener, "unix", pong, None)


def udp_server(host="127.0.0.1", port=0, reply=lambda _: b"pong", seen=None):
    bound = socket.socket(family_of(host), socket.SOCK_DGRAM)
    bound.bind((host, port))
    server = Server(bound, seen)

    def serve():
        # A closed socket reports a datagram from nobody.
        while (received := bound.recvfrom(65536))[1]:
            data, sender = received
            server.seen.append(Arrival("udp", server.host, server.port, data))
            bound.sendto(reply(data), sender)

    in_background(serve)
    return server
