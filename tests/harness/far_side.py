"""Everything beyond the runner: a second network namespace, joined to the lab's and to nothing else."""

import concurrent.futures
import ctypes
import subprocess

from harness import inside
from harness.resolver import Resolver
from harness.servers import echo, tcp_server, udp_server

# Documentation addresses stand in for the internet.
PUBLIC, PUBLIC6, PUBLIC_DNS = "198.51.100.7", "2001:db8:5::7", "198.51.100.53"
PRIVATE = ["10.51.0.7", "172.19.0.7", "192.168.51.7", "fd51::7"]
# No cloud's metadata service has this address; the real ones are only ever given to `policy explain`.
LINK_LOCAL = "169.254.51.7"
HOSTS = [PUBLIC, PUBLIC6, LINK_LOCAL, *PRIVATE]

# Every host answers "pong" on these, and sends back what it gets on ECHO_PORT (TCP and UDP).
TCP_PORTS, UDP_PORT, ECHO_PORT = (80, 443, 2375, 3128, 5432, 8080), 8125, 7

NAMES = {
    "api.payments.example": PUBLIC,
    "v6.payments.example": PUBLIC6,
    "files.payments.example": "edge.cdn.example",
    "edge.cdn.example": PUBLIC,
    "other.example": PUBLIC,
    "db.corp.internal": PRIVATE[0],
    "proxy.corp.internal": PRIVATE[1],
}

CLONE_NEWNET = 0x40000000


def endpoint(host, port):
    """`host:port` as reports write it."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def ip(script, *options):
    subprocess.run(["ip", *options, "-batch", "-"], input=script, text=True, check=True)


def add_address(address):
    return f"address add {address} dev eth0 {'nodad' if ':' in address else 'broadcast +'}\n"


class FarSide:
    """`seen` lists every Arrival at its hosts and at the runner's resolver; tests may add to `names`."""

    def __init__(self):
        self.seen, self.names = [], dict(NAMES)
        up = "link set lo up\nlink set eth0 up\n"
        ip("netns add far\nlink add eth0 type veth peer name eth0 netns far\n")
        addresses = ["10.51.0.1/24", "fd51::1/64", PUBLIC_DNS, *HOSTS]
        ip(up + "".join(map(add_address, addresses)), "-n", "far")
        ip(up + add_address("10.51.0.2/24") + add_address("fd51::2/64"))
        ip("route add default via 10.51.0.1\nroute add ::/0 via fd51::1\n")
        self.there(self.start_servers)
        Resolver("127.0.0.53", self.names, self.seen)
        # Neighbour discovery takes a moment, which no test should pay for.
        for host in HOSTS:
            assert inside.tcp(host, 80) == "pong", f"the lab cannot reach {host}"

    def start_servers(self):
        for host in HOSTS:
            for port in TCP_PORTS:
                tcp_server(host, port, seen=self.seen)
            udp_server(host, UDP_PORT, seen=self.seen)
            tcp_server(host, ECHO_PORT, echo, self.seen)
            udp_server(host, ECHO_PORT, bytes, self.seen)
        Resolver(PUBLIC_DNS, self.names, self.seen)

    def there(self, action, *args):
        """Calls the action on the far side. The sockets that it makes stay there."""

        def enter_and_call():
            with open("/run/netns/far") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0
            return action(*args)

        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            return thread.submit(enter_and_call).result()

    def reached(self, host):
        return any(arrival.host == host for arrival in self.seen)

    @property
    def lookups(self):
        return {arrival.data.decode(errors="replace") for arrival in self.seen if arrival.protocol == "dns"}

    def forget(self):
        self.seen.clear()

    def reset(self):
        self.forget()
        self.names.clear()
        self.names.update(NAMES)
