"""Says which line started each child process."""

from __future__ import annotations

import posix

from . import Real, disguised, quietly, read
from .imports import when_imported
from .journal import NOWHERE, send, served_now
from .origin import here

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

numbers = iter(range(1 << 62))
# Each by thread. A child that is being started in a wrapped call, one whose pid we never learn, and a fork.
starting: dict[int, int] = {}
untracked: dict[int, int] = {}
forking: dict[int, tuple[int, int]] = {}


@quietly
def last_pid() -> int:
    return int(read("/proc/loadavg").split()[-1])


def announce() -> int:
    settle()
    number = next(numbers)
    send("spawn", here(), id=number, last_pid=last_pid(), serving=served_now())
    return number


def announce_untracked() -> None:
    """For os.system. The claim stays open until the thread's next child or the test's end."""
    if Real.get_ident() not in starting:
        untracked[Real.get_ident()] = announce()


def settle() -> None:
    if Real.get_ident() in untracked:
        send("spawned", id=untracked.pop(Real.get_ident()), last_pid=last_pid())


@quietly
def started(find_pid: Callable[[], int]) -> None:
    number = starting.pop(Real.get_ident())
    send("spawned", id=number, child=quietly(find_pid)())


def wrap(owner: object, name: str) -> None:
    """A function that returns the child's pid, or a method that sets `pid`."""
    original = getattr(owner, name)

    def start(*args: Any, **keywords: object) -> object:
        __tracebackhide__ = True
        number = None if Real.get_ident() in starting else quietly(announce)()
        if number is not None:
            starting[Real.get_ident()] = number
        pid = None
        try:
            return (pid := original(*args, **keywords))
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        finally:
            if number is not None:
                started(lambda: int(pid or args[0].pid))

    setattr(owner, name, disguised(start, original))


@quietly
def before_fork() -> None:
    forking.pop(Real.get_ident(), None)
    # A fork server has nothing to say, and must not overrule the process that asked for the child.
    if Real.get_ident() not in starting and here() != NOWHERE:
        forking[Real.get_ident()] = (Real.getpid(), announce())


@quietly
def in_child() -> None:
    fork = forking.get(Real.get_ident())
    for inherited in (starting, untracked, forking):
        inherited.clear()
    if fork:
        send("spawned", pid=fork[0], id=fork[1], child=Real.getpid())


def wrap_spawns(os: object) -> None:
    wrap(os, "posix_spawn")
    wrap(os, "posix_spawnp")


when_imported("os", wrap_spawns)
posix.register_at_fork(before=before_fork, after_in_child=in_child)
when_imported("subprocess", lambda module: wrap(module.Popen, "_execute_child"))
when_imported("multiprocessing.process", lambda module: wrap(module.BaseProcess, "start"))
