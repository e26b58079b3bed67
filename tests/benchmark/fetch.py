"""Installs the peers and fetches the suites. A peer that does not install shows in the table as unable to run."""

import os
import shutil
import subprocess
import sys

from benchmark.peers import INSTALLED
from benchmark.public_suites import UNHOOKED
from compatibility.fetch import fetch

# By the program that each brings. srt needs rg and socat.
PACKAGES = {
    "bwrap": "bubblewrap",
    "newuidmap": "uidmap",
    "podman": "podman",
    "rg": "ripgrep",
    "runc": "runc",
    "runsc": "runsc",
    "slirp4netns": "slirp4netns",
    "socat": "socat",
    "wrk": "wrk",
}


def attempt(*words):
    if not shutil.which(words[0]) or subprocess.run(words, check=False).returncode:
        print("failed:", *words, flush=True)


def from_debian():
    missing = [package for program, package in PACKAGES.items() if not shutil.which(program)]
    apt = [*(["sudo"] if os.geteuid() else []), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    if missing:
        attempt(*apt, "update")
    for package in missing:
        attempt(*apt, "install", "-y", "--no-install-recommends", "-o", "DPkg::Lock::Timeout=300", package)


def from_conda(name, version):
    if not (INSTALLED / name / "bin").exists():
        channel = ["--override-channels", "-c", "conda-forge"]
        attempt("micromamba", "create", "-q", "-y", "-p", INSTALLED / name, *channel, f"{name}={version}")


def main():
    from_debian()
    if "--tmp-overlay" not in subprocess.getoutput("bwrap --help"):
        from_conda("bubblewrap", "0.11.1")
    from_conda("passt", "2025_06_11.0293c6f")
    if not (INSTALLED / "srt/node_modules/.bin/srt").exists():
        quietly = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
        attempt("npm", "install", "--prefix", INSTALLED / "srt", *quietly, "@anthropic-ai/sandbox-runtime@0.0.78")
    if not (INSTALLED / "mitmproxy/bin/mitmdump").exists():
        attempt(sys.executable, "-m", "venv", INSTALLED / "mitmproxy")
        attempt(INSTALLED / "mitmproxy/bin/pip", "install", "-q", "mitmproxy==11.0.2")
    fetch(suite for suite, _ in UNHOOKED.values())


if __name__ == "__main__":
    main()
