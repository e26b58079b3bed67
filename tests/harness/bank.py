"""An HTTPS API on the far side, under an authority that the runner trusts. tests/http/api.cjs has its routes."""

import contextlib
import subprocess
from pathlib import Path

from harness.far_side import ip
from harness.job import PROJECT

ADDRESS, FOLDER = "198.51.100.44", Path("/run/lab/bank")


@contextlib.contextmanager
def serving(log):
    """Once in a lab. The authority is ca.pem in FOLDER."""
    FOLDER.mkdir()
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    leaf = "-addext subjectAltName=DNS:api.bank.example,DNS:api.stripe.com -addext basicConstraints=CA:FALSE"
    leaf += " -CA ca.pem -CAkey ca.key"
    for rest in ["-subj /CN=lab -keyout ca.key -out ca.pem", f"-subj /CN=bank -keyout key -out cert {leaf}"]:
        subprocess.run(f"{new} {rest}".split(), cwd=FOLDER, check=True, capture_output=True)
    with open("/etc/ssl/certs/ca-certificates.crt", "a") as bundle:
        bundle.write((FOLDER / "ca.pem").read_text())
    ip(f"address add {ADDRESS} dev eth0\n", "-n", "far")
    command = ["ip", "netns", "exec", "far", "node", PROJECT / "tests/http/api.cjs", ADDRESS, "key", "cert", log]
    with subprocess.Popen(command, cwd=FOLDER, stdout=subprocess.PIPE) as server:
        assert server.stdout.readline() == b"ready\n"
        yield
        server.kill()
