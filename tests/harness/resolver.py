"""A DNS server for a table of names, over UDP and TCP."""

import ipaddress
import struct

from harness.servers import Arrival, tcp_server, udp_server

A, CNAME, AAAA = 1, 5, 28
SERVER_FAILURE, NO_SUCH_NAME = 2, 3


def encode(name):
    return b"".join(bytes([len(label)]) + label.encode() for label in name.split(".")) + b"\0"


def record(name, kind, data):
    return encode(name) + struct.pack(">HHIH", kind, 1, 0, len(data)) + data


class Resolver:
    """Each entry of `names` is an address, or another name for an alias. Every TTL is 0. `failing.*` gets SERVFAIL."""

    def __init__(self, host, names, seen):
        self.host, self.names, self.seen = host, names, seen
        udp_server(host, 53, self.respond)
        tcp_server(host, 53, self.converse)

    def converse(self, peer):
        with peer.makefile("rb") as stream:
            while length := stream.read(2):
                reply = self.respond(stream.read(int.from_bytes(length, "big")))
                peer.sendall(struct.pack(">H", len(reply)) + reply)

    def respond(self, message):
        labels, at = [], 12
        while length := message[at]:
            labels.append(message[at + 1 : at + 1 + length])
            at += 1 + length
        asked = b".".join(labels).lower()
        self.seen.append(Arrival("dns", self.host, 53, asked))
        name, kind = asked.decode(errors="replace"), int.from_bytes(message[at + 1 : at + 3], "big")
        records = self.records(name, kind)
        flags = 0x8180 | (0 if name in self.names else SERVER_FAILURE if name.startswith("failing.") else NO_SUCH_NAME)
        return message[:2] + struct.pack(">5H", flags, 1, len(records), 0, 0) + message[12 : at + 5] + b"".join(records)

    def records(self, name, kind):
        value = self.names.get(name)
        if value is None:
            return []
        if value in self.names:
            return [record(name, CNAME, encode(value)), *self.records(value, kind)]
        address = ipaddress.ip_address(value)
        return [record(name, kind, address.packed)] if kind == {4: A, 6: AAAA}[address.version] else []
