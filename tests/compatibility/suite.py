"""A public suite: where its fetched files lie, and how a job gets them."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass

from harness import HOME, TOOLS
from suites.sameness import install_rustup

FETCHED = TOOLS / "compatibility"


@dataclass(frozen=True)
class Suite:
    language: str
    name: str
    version: str
    command: str
    parse: Callable
    # What the tests need besides the suite's own dependencies, from the same registry.
    needs: tuple = ()
    # A script that builds it, as an earlier step of a job would.
    build: str = ""
    # For `contain-tests run`.
    options: str = ""
    is_application: bool = False
    # For a package whose own registry leaves its tests out.
    is_from_debian: bool = False

    @property
    def folder(self):
        return FETCHED / f"{self.name.replace('/', '-')}-{self.version}"

    @property
    def source(self):
        return self.folder / "source"

    @property
    def venv(self):
        return self.folder / "venv"

    @property
    def home(self):
        """The caches that an earlier step would have left."""
        return self.folder / "home"


def check_out(job, suite):
    shutil.copytree(suite.source, job.workspace, symlinks=True, dirs_exist_ok=True)
    job.git("add", "--force", "--", ".", ":!node_modules", ":!.env*", ":!gha-creds-*", ":!.*rc")
    job.git("commit", "-q", "--allow-empty", "-m", "Import")
    shutil.copytree(suite.home, HOME, symlinks=True, dirs_exist_ok=True)
    if suite.language == "Python":
        job.env["PATH"] = f"{suite.venv}/bin:{job.env['PATH']}"
    if suite.language == "Rust":
        install_rustup(job)
