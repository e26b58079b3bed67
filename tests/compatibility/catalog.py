"""The public suites, and how each is run."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass

from harness import TOOLS
from suites.sameness import cargo_counts, go_counts, pytest_counts, tap_counts

FETCHED = TOOLS / "compatibility"
# What an earlier step of a job would have left in the home.
WARM_HOME = FETCHED / "home"
PYTHON_PACKAGES = [
    "asgiref==3.8.1",
    "blinker==1.9.0",
    "click==8.1.8",
    "flask==3.1.0",
    "itsdangerous==2.2.0",
    "jinja2==3.1.5",
    "markupsafe==3.0.2",
    "pytest==8.3.4",
    "python-dotenv==1.0.1",
    "werkzeug==3.1.3",
]


@dataclass(frozen=True)
class Suite:
    language: str
    name: str
    version: str
    command: str
    parse: Callable
    # The npm packages that the tests need besides the suite's own dependencies.
    needs: tuple = ()

    @property
    def folder(self):
        return FETCHED / f"{self.name.replace('/', '-')}-{self.version}"


def check_out(job, suite):
    shutil.copytree(suite.folder, job.workspace, symlinks=True, dirs_exist_ok=True)
    job.git("add", "--force", "--", ".", ":!node_modules", ":!.env*", ":!gha-creds-*", ":!.*rc")
    job.git("commit", "-q", "--allow-empty", "-m", "Import")
    job.env["PATH"] = f"{FETCHED}/venv/bin:{job.env['PATH']}"


FLASK = Suite("Python", "flask", "3.1.0", "pytest tests", pytest_counts)
SUITES = [
    Suite("Python", "click", "8.1.8", "pytest tests", pytest_counts),
    FLASK,
    Suite("Python", "joblib", "1.4.2", "pytest joblib/test/test_parallel.py -k nested", pytest_counts),
    Suite("JavaScript", "qs", "6.13.0", "npx tape 'test/*.js'", tap_counts, (
        "tape@5.9.0", "es-value-fixtures@1.4.2", "for-each@0.3.3", "has-override-mistake@1.0.1", "has-symbols@1.0.3",
        "has-property-descriptors@1.0.2", "iconv-lite@0.5.2", "mock-property@1.1.0", "object-inspect@1.13.2",
        "safer-buffer@2.1.2")),
    Suite("JavaScript", "@fastify/cors", "11.0.1", "node --test", tap_counts, ("fastify@5.3.3", "cors@2.8.5")),
    Suite("Rust", "tempfile", "3.14.0", "cargo test --tests", cargo_counts),
    Suite("Rust", "walkdir", "2.5.0", "cargo test --lib", cargo_counts),
    Suite("Go", "os/exec", "1.26.3", "go test -short -v -count=1 -vet=off os/exec", go_counts),
]  # fmt: skip
