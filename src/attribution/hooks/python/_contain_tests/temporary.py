"""With tmp-per-test: a temporary folder for each test, and one for what a process's tests share."""

from __future__ import annotations

import os

from . import CONFIG, MODULES, Real, quietly

IS_ON: bool = CONFIG["tmp_per_test"]
PREFIX = "ct-"
# Side by side, not nested: the path of a unix socket must stay short.
_parent, _, _name = (os.environ.get("TMPDIR") or "/tmp").rpartition("/")
ROOT = _parent if _name.startswith(PREFIX) else f"{_parent}/{_name}".rstrip("/")

numbers = iter(range(1 << 62))
by_process: dict[int, str] = {}


def fresh() -> str:
    """It is never removed, since a module may have kept the path for later tests."""
    while True:
        path = f"{ROOT}/{PREFIX}{Real.getpid()}-{next(numbers)}"
        try:
            Real.mkdir(path, 0o700)
        except FileExistsError:
            continue
        return path


@quietly
def use(path: str | None) -> str | None:
    """Returns the folder before."""
    if not IS_ON or not path:
        return None
    before = os.environ.get("TMPDIR")
    os.environ["TMPDIR"] = path
    if "tempfile" in MODULES:
        vars(MODULES["tempfile"])["tempdir"] = path
    return before


@quietly
def use_fresh() -> str | None:
    return use(fresh())


@quietly
def use_shared() -> str | None:
    if IS_ON and Real.getpid() not in by_process:
        by_process[Real.getpid()] = fresh()
    return use(by_process.get(Real.getpid()))
