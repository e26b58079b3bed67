"""Hands the owner, and a server's request, on to threads, timers and pool jobs."""

from __future__ import annotations

from . import MODULES, disguised, quietly
from .imports import when_imported
from .journal import serve, serving
from .origin import heir, pass_on, work_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .origin import Owner
    from .servers import Work

OWNER = "_contain_tests_owner"


def hand_over(kind: type, begins: str, runs: str, choose: Callable[[Any], Owner | None]) -> None:
    """The method `begins` is called by the test, and `runs` on the other thread."""
    original_begin, original_run = getattr(kind, begins), getattr(kind, runs)

    @quietly
    def remember(work: object) -> None:
        served = None if is_pools(work) else serving.get()
        vars(work)[OWNER] = choose(work), served.passed_on() if served else None

    @quietly
    def adopt(work: object) -> tuple[Owner | None, Work | None]:
        owner, served = vars(work).pop(OWNER, (None, None))
        before = work_for(owner), serve(served)
        # From Python 3.14, a thread runs in a context of its own.
        pass_on(vars(work).get("_context"))
        return before

    def begin(self: object, *args: object, **keywords: object) -> object:
        __tracebackhide__ = True
        remember(self)
        return original_begin(self, *args, **keywords)

    def run(self: object, *args: object, **keywords: object) -> object:
        owner, served = adopt(self) or (None, None)
        try:
            return original_run(self, *args, **keywords)
        finally:
            quietly(work_for)(owner)
            quietly(serve)(served)

    setattr(kind, begins, disguised(begin, original_begin))
    setattr(kind, runs, disguised(run, original_run))


def is_pools(thread: object) -> bool:
    target = getattr(thread, "_target", None)
    return getattr(target, "__module__", None) in ("multiprocessing.pool", "concurrent.futures.thread")


def for_thread(thread: Any) -> Owner | None:
    is_timer = isinstance(thread, MODULES["threading"].Timer)
    return heir(is_shared=is_pools(thread), is_daemon=thread.daemon and not is_timer)


when_imported("threading", lambda module: hand_over(module.Thread, "start", "_bootstrap_inner", for_thread))
when_imported(
    "concurrent.futures.thread", lambda pools: hand_over(pools._WorkItem, "__init__", "run", lambda _: heir())
)
