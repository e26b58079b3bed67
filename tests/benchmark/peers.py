"""The tools that contain-tests is measured beside. Each function wraps a command in one of them."""

import contextlib
import shutil
from pathlib import Path

from benchmark.measure import Contender
from harness import TOOLS, UID, bank

INSTALLED = TOOLS / "benchmark"
# Where a command in slirp4netns's namespace finds the runner's loopback.
SLIRP_NETWORK, SLIRP_HOST = "203.0.113.0/24", "203.0.113.2"
IN_SLIRP = f"""
ip netns add slirp && trap 'kill $!; ip netns delete slirp' EXIT &&
read -rn1 < <(exec slirp4netns --configure --mtu=65520 --cidr={SLIRP_NETWORK} --ready-fd=3 \\
  --netns-type=path /run/netns/slirp tap0 3>&1 >&2) &&
nsenter --net=/run/netns/slirp "$@"
"""


def bubblewrap(command, workspace):
    program = shutil.which("bwrap", path=INSTALLED / "bubblewrap/bin") or "bwrap"
    view = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp", "--tmpfs", "/home"]
    overlay = ["--overlay-src", workspace, "--tmp-overlay", workspace]
    words = [program, *view, *overlay, "--unshare-all", "--die-with-parent", *command]
    return Contender("bubblewrap", words, root=True, is_peer=True)


def srt(command):
    return Contender("srt", [INSTALLED / "srt/node_modules/.bin/srt", *command], is_peer=True)


def podman(command):
    """Its root is a skeleton around the runner's /usr, so that no image is pulled or unpacked."""
    skeleton = Path("/home/skeleton")
    (skeleton / "usr").mkdir(parents=True)
    for link in filter(Path.is_symlink, Path("/").iterdir()):
        (skeleton / link.name).symlink_to(link.readlink())
    engine = ["podman", "--storage-driver=vfs", "--cgroup-manager=cgroupfs", "--events-backend=none", "--runtime=runc"]
    words = [*engine, "run", "--rm", "--network=none", "--volume=/usr:/usr:ro", "--rootfs", skeleton, *command]
    return Contender("rootless podman", words, env=runtime_folder(), is_peer=True)


def runtime_folder():
    """What a login would give the runner's user, and rootless runtimes need."""
    folder = Path(f"/run/user/{UID}")
    folder.mkdir(parents=True, exist_ok=True)
    shutil.chown(folder, UID, UID)
    return {"XDG_RUNTIME_DIR": folder}


def pasta(command, port):
    """As root, like slirp4netns, since not every machine lets users open /dev/net/tun."""
    options = ["--quiet", "--runas=0", "--config-net", "--tcp-ports=none", "--udp-ports=none", "--udp-ns=none"]
    words = [INSTALLED / "passt/bin/pasta", *options, f"--tcp-ns={port}", "--", *command]
    return Contender("pasta", words, root=True, is_peer=True)


@contextlib.contextmanager
def mitmproxy(job, origin, *options):
    """Decrypts what comes to its port, and passes it on to the origin. Gives its own URL."""
    settings = ["--set=flow_detail=0", f"--set=ssl_verify_upstream_trusted_ca={bank.FOLDER}/ca.pem"]
    words = [INSTALLED / "mitmproxy/bin/mitmdump", f"--mode=reverse:{origin}@127.0.0.1:18443", *settings, *options]
    server = job.start(words, env={"PYTHONUNBUFFERED": "1"}).wait_for("listening")
    yield "https://localhost:18443"
    server.process.terminate()
    server.wait()


def slirp4netns(command):
    return Contender("slirp4netns", ["bash", "-c", IN_SLIRP, "slirp", *command], root=True, is_peer=True)
