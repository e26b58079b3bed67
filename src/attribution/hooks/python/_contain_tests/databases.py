"""A pytest plugin that has the supervisor undo what each test wrote to the databases.

Unlike the rest of the hook it raises: a test must not start from a state that nobody meant.
"""

from __future__ import annotations

import os
from _socket import AF_UNIX, SHUT_WR, socket

from pluggy import HookimplMarker

from . import WRITABLE_FOLDER, Real, load, quietly

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator
    from typing import Any

SUPERVISOR = f"{WRITABLE_FOLDER}/databases"
SQLITE_COPIES = "/.contain-tests/sqlite/to-reset"
around = HookimplMarker("pytest")(hookwrapper=True, tryfirst=True)


class DatabaseResetError(Exception):
    pass


class Plugin:
    def __init__(self) -> None:
        self.worker = os.environ.get("PYTEST_XDIST_WORKER", "")
        # Once a request has failed, so does every later test.
        self.problem: str | None = None
        # Whether code that belongs to no single test has run since the seed was last noted.
        self.seed_may_differ = True
        self.is_in_test = False
        self.sqlite = load("sqlite_copies").Copies(SQLITE_COPIES) if Real.access(SQLITE_COPIES, os.F_OK) else None
        if self.worker:
            quietly(self.use_own_copies)()

    def ask(self, request: str) -> list[str]:
        __tracebackhide__ = True
        connection = socket(AF_UNIX)
        try:
            connection.settimeout(None)
            connection.connect(SUPERVISOR)
            connection.sendall(f"{request} {self.worker}\n".encode())
            connection.shutdown(SHUT_WR)
            status, *lines = b"".join(iter(lambda: connection.recv(1 << 16), b"")).decode().split("\n")
        except OSError as error:
            status, lines = "", [f"cannot ask for a database {request}: {error}"]
        finally:
            connection.close()
        if status != "ok":
            self.problem = f"contain-tests: {' '.join(lines)}"
            raise DatabaseResetError(self.problem)
        try:
            return lines + (self.sqlite.carry_out(request, self.worker) if self.sqlite else [])
        except Exception as error:
            raise DatabaseResetError(f"contain-tests: cannot reset a SQLite database: {error}") from None

    def use_own_copies(self) -> None:
        urls = [url.partition("://")[2] or url for url in self.ask("copy")]
        # The command may have passed the URL on under other names, or with another driver.
        for shared, own in zip(urls[::2], urls[1::2]):  # noqa: B905  # Python 3.8 has no `strict`.
            os.environ.update({name: text.replace(shared, own) for name, text in os.environ.items() if shared in text})

    def note_seed(self) -> None:
        __tracebackhide__ = True
        if self.problem:
            raise DatabaseResetError(self.problem)
        if self.seed_may_differ:
            self.ask("keep")
            self.seed_may_differ = False

    @around
    def pytest_runtest_setup(self, item: Any) -> Generator[None, Any, None]:
        # This runs after the test's own fixtures are torn down, and before the wider ones are.
        def teardown() -> None:
            __tracebackhide__ = True
            del item.teardown
            try:
                item.teardown()
            finally:
                was_in_test, self.is_in_test = self.is_in_test, False
                if was_in_test:
                    self.ask("reset")

        vars(item).pop("teardown", None)
        item.teardown = teardown
        yield

    @around
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, None]:
        if fixturedef.scope == "function":
            self.begin()
        yield
        if fixturedef.scope != "function":
            self.seed_may_differ = True
            if self.is_in_test:
                # Asked for by name from within a test. Later tests rely on what it wrote.
                self.begin()

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        self.seed_may_differ |= fixturedef.scope != "function"

    def begin(self) -> None:
        """A fixture must not be left half set up, so a problem waits for the test's call."""
        quietly(self.note_seed)()
        self.is_in_test = not self.problem

    @HookimplMarker("pytest")(tryfirst=True)
    def pytest_runtest_call(self) -> None:
        __tracebackhide__ = True
        self.note_seed()
        self.is_in_test = True
