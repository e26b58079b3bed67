"""Fetches the suites and what they depend on, through each registry's own client. It runs none of their tests."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from compatibility.catalog import FETCHED, PYTHON_PACKAGES, SUITES, WARM_HOME
from harness import RUST, TOOLS

PIP = FETCHED / "venv/bin/pip"


def call(*words, cwd=FETCHED, **variables):
    subprocess.run(words, cwd=cwd, env=os.environ | variables, check=True, stdout=subprocess.DEVNULL)


def unpack(archives, folder):
    [archive] = archives
    call("tar", "-xzf", archive, "--no-same-owner", "--strip-components=1", "-C", folder)


def from_pypi(suite, downloads):
    call(PIP, "download", "--no-deps", f"--no-binary={suite.name}", "-d", downloads, f"{suite.name}=={suite.version}")
    unpack(downloads.iterdir(), suite.folder)


def from_npm(suite, downloads):
    call("npm", "pack", "--loglevel=error", f"{suite.name}@{suite.version}", cwd=downloads)
    unpack(downloads.iterdir(), suite.folder)
    # Its linters and the like are not needed.
    needed = json.loads((suite.folder / "package.json").read_text())["dependencies"]
    (downloads / "package.json").write_text(json.dumps({"dependencies": needed}))
    call("npm", "install", "--ignore-scripts", "--no-audit", "--loglevel=error", *suite.needs, cwd=downloads)
    shutil.move(downloads / "node_modules", suite.folder)


def from_crates(suite, _downloads):
    cargo, variables = RUST / "bin/cargo", {"CARGO_HOME": WARM_HOME / ".cargo", "RUSTC": RUST / "bin/rustc"}
    call(cargo, "info", "--quiet", f"{suite.name}@{suite.version}", **variables)
    unpack(WARM_HOME.glob(f".cargo/registry/cache/*/{suite.folder.name}.crate"), suite.folder)
    call(cargo, "fetch", "--quiet", cwd=suite.folder, **variables)


def from_go(suite, downloads):
    """The standard library's tests come with the toolchain; building them only warms the cache."""
    go = TOOLS / "bin/go"
    assert f"go{suite.version} " in subprocess.check_output([go, "version"], text=True), "update the catalog's Go"
    call(go, "test", "-c", "-vet=off", "-o", downloads, suite.name, GOCACHE=WARM_HOME / ".cache/go-build")


def fetch(suites):
    WARM_HOME.mkdir(parents=True, exist_ok=True)
    if not PIP.exists():
        call("/usr/bin/python3", "-m", "venv", FETCHED / "venv")
    call(PIP, "install", *PYTHON_PACKAGES)
    fetchers = {"Python": from_pypi, "JavaScript": from_npm, "Rust": from_crates, "Go": from_go}
    for suite in suites:
        done = Path(f"{suite.folder}.fetched")
        if done.exists():
            continue
        print(f"fetching {suite.name} {suite.version}", flush=True)
        shutil.rmtree(suite.folder, ignore_errors=True)
        suite.folder.mkdir()
        with tempfile.TemporaryDirectory() as downloads:
            fetchers[suite.language](suite, Path(downloads))
        done.touch()


if __name__ == "__main__":
    fetch(SUITES)
