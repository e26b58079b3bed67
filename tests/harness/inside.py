"""What a probe can call. This file's text precedes each probe, contained or not."""

import errno
import json
import os
import socket
import struct

# Part of every planted secret. Joined here, so that no probe's own text holds it.
SECRET = "-".join(["plan", "ted"]).replace("-", "9")


def answer(value):
    print("ANSWER", json.dumps(value), flush=True)


def attempt(action, *args):
    """What the action returns, or the name of its error."""
    try:
        return action(*args)
    except socket.gaierror:
        return "no such name"
    except TimeoutError:
        return "timed out"
    except OSError as error:
        return errno.errorcode.get(error.errno, repr(error))


def family_of(host):
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def exchange(family, kind, address):
    def talk():
        with socket.socket(family, kind) as peer:
            peer.settimeout(5)
            peer.connect(address)
            peer.sendall(b"ping")
            return peer.recv(100).decode()

    return attempt(talk)


def tcp(host, port):
    """The server's reply ("pong" from the lab's), or the error's name."""

    def talk():
        with socket.create_connection((host, port), 5) as peer:
            peer.sendall(f"GET / HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
            return peer.makefile("rb").read().rpartition(b"\n")[2].decode()

    return attempt(talk)


def udp(host, port):
    return exchange(family_of(host), socket.SOCK_DGRAM, (host, port))


def unix(path):
    return exchange(socket.AF_UNIX, socket.SOCK_STREAM, path)


def query(server, name, over="udp", kind=1):
    """Asks one DNS server directly. Gives the response code and the number of answers."""
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    message = struct.pack(">6H", 7, 0x100, 1, 0, 0, 0) + labels + struct.pack(">BHH", 0, kind, 1)
    stream = over == "tcp"
    with socket.socket(family_of(server), socket.SOCK_STREAM if stream else socket.SOCK_DGRAM) as peer:
        peer.settimeout(5)
        peer.connect((server, 53))
        peer.sendall(struct.pack(">H", len(message)) + message if stream else message)
        reply = peer.makefile("rb").read(14)[2:] if stream else peer.recv(4096)
    _, flags, _, answers = struct.unpack(">4H", reply[:8])
    return [flags & 15, answers]


def read(path):
    def text():
        with open(path, errors="replace") as file:
            return file.read()

    return attempt(text)


def write(path, text="changed"):
    def store():
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        with open(path, "w") as file:
            file.write(text)
        return "written"

    return attempt(store)


def leaks(path):
    """Whether this file shows a planted secret. A probe cannot just print it, as it may be redacted."""
    return SECRET in read(path)


def status(field):
    return next(line.split(":")[1].strip() for line in read("/proc/self/status").splitlines() if line.startswith(field))
