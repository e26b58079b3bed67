"""Manifests for clusters. They are read and submitted here; no network plugin enforces them."""

import json
import ssl
import subprocess
import time
import urllib.error
import urllib.request
from ipaddress import ip_address, ip_network

import pytest
import yaml

from harness import SLOWDOWN, TOOLS

POLICY = """\
    version: 1
    network:
      allow: [api.payments.example:443, "*.cdn.example:443", 192.0.2.0/24:8000-8099, "[2001:db8::7]:443"]
      deny: [10.9.0.0/16, 192.0.2.9:8080]
    """
KUBERNETES = TOOLS / "conda/kubernetes/bin"


def export(job, format, *options, **how):
    run = job.tool("policy", "export", "--format", format, *options, **how)
    assert run.code == 0, run
    run.manifest = yaml.safe_load(run.stdout)
    run.spec = run.manifest["spec"]
    return run


def matches(rules, address, port, protocol):
    """Whether some rule of either format matches."""
    for rule in rules:
        blocks = rule.get("toCIDRSet") or [peer["ipBlock"] for peer in rule.get("to", []) if "ipBlock" in peer]
        ports = rule.get("ports") or [entry for group in rule.get("toPorts", []) for entry in group["ports"]]
        ranges = [(int(p["port"]), int(p.get("endPort", p["port"]))) for p in ports if p["protocol"] == protocol]
        for block in blocks:
            inside = [ip_address(address) in ip_network(cidr) for cidr in (block["cidr"], *block.get("except", []))]
            if inside[0] and not any(inside[1:]) and (not ports or any(a <= port <= b for a, b in ranges)):
                return True
    return False


@pytest.mark.parametrize("format", ["kubernetes", "cilium"])
def test_addresses_are_open_exactly_where_the_policy_allows_them(job, format):
    job.policy(POLICY)
    rules = export(job, format, env={"HTTPS_PROXY": "http://10.0.0.9:3128"}).spec["egress"]
    allowed = [("10.0.0.1", 80), ("10.0.0.9", 3129), ("192.0.2.9", 8079), ("192.0.2.1", 8099), ("2001:db8::7", 443)]
    denied = [("10.9.0.1", 80), ("10.0.0.9", 3128), ("10.0.0.1", 2375), ("10.0.0.1", 53), ("192.0.2.9", 8080)]
    denied += [("192.0.2.1", 8100), ("203.0.113.1", 443), ("fd00:ec2::254", 80), ("169.254.169.254", 80)]
    for protocol, expected in [("TCP", allowed), ("UDP", allowed), ("SCTP", [])]:
        assert [target for target in allowed + denied if matches(rules, *target, protocol)] == expected


def test_cilium_gets_names_and_keeps_what_is_closed_behind_them(job):
    job.policy(POLICY)
    spec = export(job, "cilium", "--network", "none").spec
    [named] = [rule for rule in spec["egress"] if "toFQDNs" in rule]
    names = [name for selector in named["toFQDNs"] for name in selector.values()]
    assert {"api.payments.example", "*.cdn.example", "*.*.cdn.example", "**.cdn.example"} < set(names)
    assert named["toPorts"] == [{"ports": [{"port": "443", "protocol": protocol} for protocol in ("TCP", "UDP")]}]
    assert spec["egress"][0]["toPorts"][0]["rules"]["dns"] == named["toFQDNs"]
    closed = [matches(spec["egressDeny"], host, 443, "TCP") for host in ("10.9.0.1", "169.254.169.254", "192.0.2.9")]
    assert (closed, spec["egressDeny"][0]) == ([True, True, False], {"toEntities": ["kube-apiserver"]})


@pytest.mark.parametrize(
    ("format", "options", "warning"),
    [
        ("kubernetes", "--allow-net api.example:443", "api.example:443 stays closed"),
        ("kubernetes", "--mode audit", "audit mode"),
        ("kubernetes", "--allow-net localhost:8080", "localhost:8080 is left out"),
        ("kubernetes", "--allow-net 192.0.2.1:53", "192.0.2.1:53 is left out"),
        ("cilium", "--deny-net localhost:9200", "localhost:9200 cannot be expressed"),
        ("cilium", "--allow-net 64:ff9b::/96", "NAT64"),
        ("cilium", "--allow-net *.a.example --deny-net b.a.example", "wherever b.a.example is denied"),
    ],
)
def test_what_cannot_be_expressed_opens_nothing_and_is_named(job, format, options, warning):
    run = export(job, format, "--network", "none", *options.split())
    assert (warning in run.stderr, run.spec["egress"]) == (True, [{}] if format == "cilium" else [])


def test_what_stays_open_is_named(job):
    warnings = export(job, "kubernetes", "--deny-net", "db.internal").stderr
    assert [text for text in ("db.internal", "cluster API", "DNS") if text not in warnings] == []


def test_names_and_labels_stay_text(job):
    run = export(job, "kubernetes", "--name", "123", "--namespace", "no", "--selector", "a.io/b=on", "--selector", "c=")
    assert run.manifest["metadata"] == {"name": "123", "namespace": "no"}
    assert run.spec["podSelector"] == {"matchLabels": {"a.io/b": "on", "c": ""}}


@pytest.mark.parametrize(
    "options",
    ["--name=Tests", "--namespace=a.b", "--selector=app", "--selector=a=b,c=d", "--selector=a=1 --selector=a=2"],
)
def test_a_bad_option_gives_no_manifest(job, options):
    run = job.tool("policy", "export", "--format", "cilium", *options.split())
    assert (run.code, run.stdout, options.split("=")[0] in run.stderr) == (2, "", True)


@pytest.fixture
def submit(job):
    """Asks a real API server, on the lab's loopback, whether it would store a NetworkPolicy."""
    folder = job.temp / "cluster"
    tokens, key = job.write(folder / "tokens", "lab-admin,admin,1,system:masters\n"), folder / "key.pem"
    subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
    store = "http://127.0.0.1:23790"
    commands = [
        f"etcd --data-dir={folder}/etcd --listen-client-urls={store} --advertise-client-urls={store}",
        f"kube-apiserver --etcd-servers={store} --cert-dir={folder} --bind-address=127.0.0.1 --secure-port=16443"
        f" --advertise-address=192.0.2.1 --endpoint-reconciler-type=none --token-auth-file={tokens}"
        f" --service-account-key-file={key} --service-account-signing-key-file={key}"
        " --service-account-issuer=https://cluster.example --service-cluster-ip-range=10.96.0.0/24",
    ]
    with (folder / "log").open("w") as log:
        servers = [subprocess.Popen(f"{KUBERNETES}/{line}".split(), stdout=log, stderr=log) for line in commands]

    def submit(manifest):
        request = urllib.request.Request(
            "https://127.0.0.1:16443/apis/networking.k8s.io/v1/namespaces/default/networkpolicies"
            "?dryRun=All&fieldValidation=Strict",
            manifest.encode(),
            {"Authorization": "Bearer lab-admin", "Content-Type": "application/yaml"},
        )
        deadline = time.monotonic() + 90 * SLOWDOWN
        while time.monotonic() < deadline and all(server.poll() is None for server in servers):
            try:
                trust = ssl.create_default_context(cafile=folder / "apiserver.crt")
                with urllib.request.urlopen(request, context=trust, timeout=30) as answer:
                    return answer.status, answer.headers["Warning"], json.load(answer)["spec"].get("egress", [])
            except urllib.error.HTTPError as error:
                if error.code in (400, 422):
                    return error.code, error.read().decode(), None
            except OSError:
                pass
            time.sleep(0.2)
        pytest.fail((folder / "log").read_text()[-3000:])

    yield submit
    for server in servers:
        server.kill()
        server.wait()


def test_a_real_api_server_accepts_the_network_policy(job, submit):
    job.policy(POLICY)
    everything = ["--allow-net", "0.0.0.0/0", "--allow-net", "::/0", "--selector", "tekton.dev/task=on"]
    for options in ([], everything, ["--network", "none", "--deny-net", "0.0.0.0/0", "--deny-net", "::/0"]):
        run = export(job, "kubernetes", *options)
        assert submit(run.stdout) == (201, None, run.spec["egress"])
    broken = export(job, "kubernetes").stdout.replace("10.9.0.0/16", "198.51.100.0/24")
    assert submit(broken)[0] == 422
