"""Fetches the suites and what they depend on, through each registry's own client. It runs none of their tests."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from compatibility.catalog import SUITES
from compatibility.suite import FETCHED
from harness import RUST, TOOLS

# PyPI and npm give the dependencies as they were on this day.
AS_OF = "2025-06-01"
DEBIAN = "bookworm"


def call(*words, cwd=FETCHED, **variables):
    subprocess.run(words, cwd=cwd, env=os.environ | variables, check=True, stdout=subprocess.DEVNULL)


def unpack(archives, folder):
    [archive] = archives
    folder.mkdir()
    call("tar", "-xzf", archive, "--no-same-owner", "--strip-components=1", "-C", folder)


def from_pypi(suite, downloads):
    pip, uv, pinned = TOOLS / "venv/bin/pip", TOOLS / "venv/bin/uv", f"{suite.name}=={suite.version}"
    call(pip, "download", "--no-deps", f"--no-binary={suite.name}", "-d", downloads, pinned)
    unpack(downloads.iterdir(), suite.source)
    call(uv, "venv", "--quiet", "--python=/usr/bin/python3", suite.venv)
    how = ["--quiet", "--compile-bytecode", "--link-mode=copy", f"--exclude-newer={AS_OF}"]
    call(uv, "pip", "install", *how, pinned, "pytest==8.3.4", *suite.needs, VIRTUAL_ENV=suite.venv)


def from_npm(suite, downloads):
    if suite.is_from_debian:
        unpack_from_debian(suite, downloads, "--skip-patches")
    else:
        call("npm", "pack", "--loglevel=error", f"{suite.name}@{suite.version}", cwd=downloads)
        unpack(downloads.iterdir(), suite.source)
    # Its linters and the like are not needed.
    needed = json.loads((suite.source / "package.json").read_text()).get("dependencies", {})
    (downloads / "package.json").write_text(json.dumps({"dependencies": needed}))
    how = ["--ignore-scripts", "--no-audit", "--loglevel=error", f"--before={AS_OF}"]
    call("npm", "install", *how, *suite.needs, cwd=downloads)
    shutil.move(downloads / "node_modules", suite.source)


def from_crates(suite, _downloads):
    cargo, variables = RUST / "bin/cargo", {"CARGO_HOME": suite.home / ".cargo", "RUSTC": RUST / "bin/rustc"}
    call(cargo, "info", "--quiet", f"{suite.name}@{suite.version}", **variables)
    unpack(suite.home.glob(f".cargo/registry/cache/*/{suite.folder.name}.crate"), suite.source)
    call(cargo, "fetch", "--quiet", cwd=suite.source, **variables)


def from_go(suite, downloads):
    """The standard library's tests come with the toolchain; building them only warms the cache, which they share."""
    go, cache = TOOLS / "bin/go", FETCHED / "go-build"
    assert f"go{suite.version} " in subprocess.check_output([go, "version"], text=True), "update the catalog's Go"
    call(go, "test", "-c", "-vet=off", "-o", downloads, suite.name, GOCACHE=cache)
    shutil.copytree(cache, suite.home / ".cache/go-build", copy_function=os.link)
    suite.source.mkdir()
    # A project has Go files, and only then gets the hook.
    (suite.source / "doc.go").write_text("package shop\n")


def install_from_debian(packages):
    if packages and subprocess.run(["dpkg", "--status", *packages], capture_output=True, check=False).returncode:
        apt = [*(["sudo"] if os.geteuid() else []), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
        call(*apt, "update")
        call(*apt, "install", "-y", "--no-install-recommends", "-o", "DPkg::Lock::Timeout=300", *packages)


def from_debian(suite, downloads):
    install_from_debian(suite.needs)
    unpack_from_debian(suite, downloads)


def unpack_from_debian(suite, downloads, *how):
    """With a list of sources of its own, so that the machine's stays as it is."""
    query = ["apt-get", "indextargets", "--format=$(REPO_URI)", "Origin: Debian", f"Codename: {DEBIAN}"]
    mirrors = subprocess.check_output(query, text=True).split()
    assert mirrors, f"{suite.name} comes from Debian {DEBIAN}, which apt does not list here"
    state = FETCHED / "apt"
    (state / "lists/partial").mkdir(parents=True, exist_ok=True)
    (state / "sources.list").write_text(f"deb-src {mirrors[0]} {DEBIAN} main\n")
    folders = {"Etc::SourceList": "sources.list", "Etc::SourceParts": "none", "State::Lists": "lists", "Cache": "."}
    apt = ["apt-get", "-qq", *(f"-oDir::{name}={state / path}" for name, path in folders.items())]
    call(*apt, "update")
    call(*apt, "source", "--download-only", f"{suite.name}={suite.version}", cwd=downloads)
    # apt has checked the files against its signed index.
    call("dpkg-source", "--no-check", "--no-copy", *how, "--extract", *downloads.glob("*.dsc"), suite.source)


FETCHERS = {
    "Python": from_pypi,
    "JavaScript": from_npm,
    "Rust": from_crates,
    "Go": from_go,
    "Java": from_debian,
    "Ruby": from_debian,
    "Perl": from_debian,
}


def fetch(suites):
    for suite in suites:
        done, recipe = suite.folder / "fetched", repr((suite.needs, suite.build, AS_OF))
        if done.exists() and done.read_text() == recipe:
            continue
        print(f"fetching {suite.name} {suite.version}", flush=True)
        shutil.rmtree(suite.folder, ignore_errors=True)
        suite.home.mkdir(parents=True)
        with tempfile.TemporaryDirectory() as downloads:
            FETCHERS[suite.language](suite, Path(downloads))
        call("bash", "-ec", suite.build, cwd=suite.source, PATH=f"{suite.venv}/bin:{os.environ['PATH']}")
        done.write_text(recipe)


if __name__ == "__main__":
    # psutil has a part in C.
    install_from_debian(["python3-dev"])
    fetch(SUITES)
