"""Resets SQLite copies from inside the sandbox, so that the supervisor never opens a file that a test has written."""

from __future__ import annotations

import gc
import os
import sqlite3
from contextlib import closing, suppress

from . import Real, read

BUSY, LOCKED = 5, 6
connect, stat = sqlite3.connect, os.stat


class StillLockedError(Exception):
    pass


def back_up(source: sqlite3.Connection, target: sqlite3.Connection) -> None:
    def give_up_if_locked(status: int, *_: int) -> None:
        if status in (BUSY, LOCKED):
            raise StillLockedError("another process holds a transaction open")

    try:
        source.backup(target, progress=give_up_if_locked)
    except StillLockedError:
        release_locks()
        for connection in source, target:
            connection.execute("PRAGMA busy_timeout = 5000")
        try:
            source.backup(target, progress=give_up_if_locked)
        finally:
            for connection in source, target:
                connection.execute("PRAGMA busy_timeout = 0")


def release_locks() -> None:
    """Ends the transactions and the half-read queries that tests left on the copies."""
    gc.collect()
    for thing in gc.get_objects():
        if issubclass(type(thing), (sqlite3.Connection, sqlite3.Cursor)):
            with suppress(sqlite3.Error):
                is_cursor = isinstance(thing, sqlite3.Cursor)
                _, _, file = (thing.connection if is_cursor else thing).execute("PRAGMA database_list").fetchone()
                if str(file).startswith("/.contain-tests/"):
                    thing.fetchall() if is_cursor else thing.rollback()


def opened(path: str) -> sqlite3.Connection:
    return connect(path, timeout=0, isolation_level=None, check_same_thread=False)


class Copy:
    def __init__(self, path: str) -> None:
        self.path = path
        self.connection: sqlite3.Connection | None = None
        self.seed: sqlite3.Connection | None = None
        self.inode = 0
        self.version: object = None

    def branch(self, worker: str) -> list[str]:
        """Moves on to a copy of the worker's own. Returns the old path and the new."""
        folder, _, name = self.path.rpartition("/")
        paths = [self.path, f"{folder}/{worker}-{Real.getpid()}-{name}"]
        with closing(opened(paths[0])) as source, closing(opened(paths[1])) as target:
            back_up(source, target)
        self.path = paths[1]
        return paths

    def live(self) -> sqlite3.Connection:
        """A test may have deleted or replaced the file."""
        if not self.connection or not Real.access(self.path, os.F_OK) or stat(self.path).st_ino != self.inode:
            if self.connection:
                self.connection.close()
            self.connection, self.version = opened(self.path), None
            self.connection.execute("PRAGMA synchronous = OFF")
            self.inode = stat(self.path).st_ino
        return self.connection

    def current_version(self) -> object:
        """It changes when any other connection commits."""
        try:
            return self.live().execute("PRAGMA data_version").fetchone()
        except sqlite3.OperationalError:
            return object()

    def keep(self) -> None:
        if self.current_version() != self.version:
            self.seed = self.seed or opened(f"{self.path}.seed-{Real.getpid()}")
            self.seed.execute("PRAGMA synchronous = OFF")
            back_up(self.live(), self.seed)
            self.version = self.current_version()

    def reset(self) -> None:
        if self.seed and (self.current_version() != self.version or self.has_open_write()):
            back_up(self.seed, self.live())
            self.version = self.current_version()

    def has_open_write(self) -> bool:
        try:
            self.live().executescript("BEGIN IMMEDIATE; ROLLBACK")
        except sqlite3.OperationalError:
            return True
        return False


class Copies:
    def __init__(self, listing: str) -> None:
        self.copies = [Copy(path) for path in read(listing).decode().splitlines()]

    def carry_out(self, request: str, worker: str) -> list[str]:
        if request == "copy":
            return [path for copy in self.copies for path in copy.branch(worker)]
        for copy in self.copies:
            copy.keep() if request == "keep" else copy.reset()
        return []
