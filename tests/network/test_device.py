"""The sandbox has an ordinary network device that leads nowhere, and does without the modules that kernels may lack."""

import pytest

from harness import BINARY, HOME, PRIVATE, PUBLIC, PUBLIC6, endpoint
from harness.servers import tcp_server

OWN_SERVERS = """
def own_address(family, beyond):
    with socket.socket(family, socket.SOCK_DGRAM) as peer:
        peer.connect((beyond, 9))
        return peer.getsockname()[0]
def reaches_itself(family, beyond, bound):
    mine = own_address(family, beyond)
    server = socket.create_server((mine if bound else "", 0), family=family)
    socket.create_connection((mine, server.getsockname()[1]), 5).send(b"tcp")
    inbox = socket.socket(family, socket.SOCK_DGRAM)
    inbox.bind((mine if bound else "", 0))
    inbox.settimeout(5)
    socket.socket(family, socket.SOCK_DGRAM).sendto(b"udp", (mine, inbox.getsockname()[1]))
    return (server.accept()[0].recv(3) + inbox.recv(3)).decode()
families = [(socket.AF_INET, "203.0.113.1"), (socket.AF_INET6, "2001:db8::1")]
own = [reaches_itself(*family, bound) for family in families for bound in (True, False)]
"""


@pytest.mark.every_backend(every_route=True)
def test_a_device_has_a_mac_and_addresses_that_reach_the_tests_own_servers(job, contain, backend):
    code = """
import subprocess
listed = subprocess.check_output(["node", "-p", "JSON.stringify(os.networkInterfaces())"])
answer([own, [own_address(*family) for family in families], tcp(own_address(*families[0]), 1), json.loads(listed)])
"""
    run = contain(job.probe(OWN_SERVERS + code))
    own, addresses, closed_port, devices = run.answer
    assert (own, closed_port, run.outcome) == (["tcpudp"] * 4, "ECONNREFUSED", (0, "passed"))
    if backend == "landlock":
        # The devices are the container's own.
        assert set(addresses) <= {entry["address"] for name in set(devices) - {"lo"} for entry in devices[name]}
        return
    assert [entry["address"] for entry in devices["eth0"]] == addresses and set(devices) == {"lo", "eth0"}
    assert all(entry["mac"].strip("0:") and not entry["internal"] for entry in devices["eth0"])


def test_the_default_route_names_the_device_and_both_its_ends_are_inside(job):
    commands = ["ip -j route show default", "ip -j link show type veth"]
    [route], links = job.contain(job.probe(f"answer([json.load(os.popen(it)) for it in {commands}])")).answer
    assert route["dev"] == "eth0"
    assert {(link["ifname"], link["link"]) for link in links} == {("eth0", "peer0"), ("peer0", "eth0")}


def test_a_socket_that_is_bound_to_the_device_is_judged_like_any_other(job, far):
    hosts = [PRIVATE[0], PRIVATE[3], PUBLIC, PUBLIC6]
    probe = job.probe(f"""
        def call(kind, host, port):
            with socket.socket(family_of(host), kind) as peer:
                peer.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
                peer.settimeout(2)
                peer.connect((host, port))
                peer.send(b"ping")
                return peer.recv(9).decode()
        answer([[attempt(call, kind, host, 7) for kind in (1, 2)] for host in {hosts}])""")
    assert job.bare(probe).answer == [["ping"] * 2] * 4
    far.forget()
    run = job.contain(probe)
    # The kernel gives an ICMP error over IPv4 only to sockets of the device that it came by.
    assert run.answer == [["ping"] * 2] * 2 + [["ECONNREFUSED", "timed out"], ["ECONNREFUSED"] * 2]
    assert set(run.subjects("egress-denied")) == {endpoint(host, 7) for host in hosts[2:]}
    assert not far.reached(PUBLIC) and not far.reached(PUBLIC6)


@pytest.mark.parametrize("joins_on", ["198.18.0.1", "0.0.0.0"])
@pytest.mark.parametrize("sends_on", ["198.18.0.1", "0.0.0.0"])
def test_a_broadcast_or_multicast_reaches_the_tests_own_socket(job, far, joins_on, sends_on):
    probe = job.probe(f"""
        inbox, sender = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(2))
        inbox.bind(("", 0))
        inbox.settimeout(5)
        membership = socket.inet_aton("233.252.0.1") + socket.inet_aton("{joins_on}")
        inbox.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, membership)
        sender.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton("{sends_on}"))
        sender.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        def heard(to):
            sender.sendto(to.encode(), (to, inbox.getsockname()[1]))
            return inbox.recv(99).decode()
        answer([attempt(heard, to) for to in ("198.18.0.255", "233.252.0.1")])""")
    run = job.contain(probe)
    assert (run.answer, run.outcome, far.seen) == (["198.18.0.255", "233.252.0.1"], (0, "passed"), [])


def without(job, *modules):
    """Runs a copy of the program that misspells these modules, so that the kernel answers as if it lacked them."""
    program = BINARY.read_bytes()
    for module in modules:
        assert module.encode() in program
        program = program.replace(module.encode(), misspelt(module).encode())
    copy = job.write(HOME / "bin/contain-tests", program)
    copy.chmod(0o755)
    through = ["sh", "-c", f'shift; exec {copy} "$@"', "sh"]
    return lambda command, *options: job.contain(command, *options, through=through)


def misspelt(module):
    return module[:-1] + "0"


@pytest.mark.parametrize("elevate", ["sudo", "never"])
def test_the_network_works_without_nft_socket(job, far, elevate):
    with tcp_server() as app:
        targets = [("127.0.0.1", app.port), ("127.0.0.1", 4), (PRIVATE[3], 80), (PUBLIC, 80)]
        probe = job.probe(OWN_SERVERS + f"answer([own, [tcp(*target) for target in {targets}], udp('::1', 4)])")
        run = without(job, "nft_socket")(probe, "--elevate", elevate, "--verbose")
    assert run.answer == [["tcpudp"] * 4, ["pong", "ECONNREFUSED", "pong", "ECONNREFUSED"], "ECONNREFUSED"]
    assert run.subjects("egress-denied") == [f"{PUBLIC}:80"] and not far.reached(PUBLIC)
    assert "the firewall uses xt_socket" in run.stderr


@pytest.mark.parametrize(
    ("modules", "named"),
    [(["nft_tproxy"], "{}"), (["nft_socket", "xt_socket"], "{}, or else {} with nft_compat")],
)
def test_only_the_missing_module_is_named(job, modules, named):
    run = without(job, *modules)(["true"])
    assert run.outcome == (125, "error")
    assert run.report["error"].endswith("the kernel lacks the module " + named.format(*map(misspelt, modules)))


def test_without_veth_the_addresses_are_on_loopback_and_a_warning_says_so(job):
    code = f"answer([own, 'eth0' in dict(socket.if_nameindex()).values(), tcp('{PRIVATE[0]}', 80)])"
    run = without(job, "veth")(job.probe(OWN_SERVERS + code))
    assert (run.answer, run.code) == ([["tcpudp"] * 4, False, "pong"], 0)
    assert [note["level"] for note in run.report["notes"] if misspelt("veth") in note["text"]] == ["warning"]
