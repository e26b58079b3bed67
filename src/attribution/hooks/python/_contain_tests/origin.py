"""Which test and line the running code works for. Work belongs to the test that began it, not to the current one."""

from __future__ import annotations

import sys
from _contextvars import Context, ContextVar

from . import CONFIG, COROUTINE, MODULES, Real, quietly
from .journal import label, serving

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType

    from .journal import Origin

    Place = tuple[str, int]
    Stack = tuple[Place, ...]

WORKSPACE: str = CONFIG["workspace"].rstrip("/") + "/"
FIRST_FOLDER = quietly(Real.getcwd)() or "/"
INSTALLED = ("/site-packages/", "/dist-packages/", "/node_modules/", "/lib/python3.")
ENVIRONMENT = f"{sys.prefix}/" if sys.prefix.startswith(WORKSPACE) else f"{sys.prefix}/bin/"
MOST_TASKS_SEARCHED = 64
DEEPEST_STACK = 6


class Test:
    def __init__(self, name: str | None, file: str | None, code: CodeType | None) -> None:
        self.name, self.file, self.code, self.pid = name, file, code, Real.getpid()
        self.label = label(self.pid, name, file)
        # The variables that it removed on purpose.
        self.unset: set[bytes] = set()


class Owner:
    """Why a thread, task or job runs. `place` is the line that began it.

    What is shared, such as a session fixture's thread, serves later tests too. A daemon may or may not.
    """

    def __init__(
        self, test: Test, place: Place | None = None, is_shared: bool = False, is_daemon: bool = False
    ) -> None:
        self.test, self.place, self.is_shared, self.is_daemon = test, place, is_shared, is_daemon


running: list[Test] = []
# Tasks and callbacks inherit this by themselves.
in_context: ContextVar[Owner | None] = ContextVar("contain-tests", default=None)
by_thread: dict[int, Owner | None] = {}
own_files: dict[str, str] = {}


def work_for(owner: Owner | None) -> Owner | None:
    """Returns the owner before."""
    before = in_context.get()
    in_context.set(owner)
    if owner:
        by_thread[Real.get_ident()] = owner
    else:
        by_thread.pop(Real.get_ident(), None)
    return before


def pass_on(context: object) -> None:
    if isinstance(context, Context):
        context.run(in_context.set, in_context.get())
        context.run(serving.set, serving.get())


def own_file(name: str) -> str:
    """The absolute path if this is the workspace's own code, or else nothing."""
    if name not in own_files:
        path = Real.normpath(name if name.startswith("/") else f"{FIRST_FOLDER}/{name}")
        is_own = path.startswith(WORKSPACE) and not path.startswith(ENVIRONMENT) and not name.startswith("<")
        own_files[name] = path if is_own and not any(part in path[len(WORKSPACE) - 1 :] for part in INSTALLED) else ""
    return own_files[name]


def own_stack(frame: FrameType | None, with_importers: bool = False) -> Stack:
    """The workspace's own frames, from the innermost to the runner."""
    places: list[Place] = []
    while frame and len(places) < DEEPEST_STACK:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        if file := own_file(code.co_filename):
            places.append((file, frame.f_lineno))
        is_runner = module.startswith("pluggy") or (module.startswith("unittest.") and code.co_name == "run")
        if is_runner or (code.co_name == "<module>" and not with_importers):
            break
        frame = frame.f_back
    return tuple(places)


def is_test_file(path: str) -> bool:
    """For code that runs outside any test, as a module's top level does."""
    return path.rpartition("/")[2].startswith("test") or path.endswith("_test.py")


def located(test: str | None, test_file: str | None, place: tuple[str | None, int | None] | None) -> Origin:
    return (test, test_file, place[0], place[1]) if place else (test, test_file, None, None)


def holds(outer: CodeType | None, code: CodeType) -> bool:
    inner = (constant for constant in outer.co_consts if type(constant) is type(code)) if outer else ()
    return outer is code or any(holds(constant, code) for constant in inner)


def waiting_line(test: Test) -> Place | None:
    """For a task that a library or wait_for made: the one line at which the test's code awaits something."""
    asyncio, places = MODULES["asyncio"], set()
    tasks = asyncio.all_tasks()
    for task in tasks if len(tasks) <= MOST_TASKS_SEARCHED else ():
        step, place, innermost = task.get_coro(), None, None
        while getattr(step, "cr_frame", None):
            innermost = step.cr_code
            if test.file and own_file(innermost.co_filename) == test.file:
                place = (test.file, step.cr_frame.f_lineno) if step.cr_await else None
            step = step.cr_await
        if place and innermost is not asyncio.sleep.__code__:
            places.add(place)
    return places.pop() if len(places) == 1 else None


def trace(start: FrameType | None, owner: Owner | None, is_this_thread: bool = True) -> Origin:
    test = owner.test if owner else None
    current = running[-1] if running else None
    # A runner may keep one task, and so one context, for all its async tests.
    if current and current is not test and current.code and current.code.co_flags & COROUTINE:
        frame = start
        while frame and frame.f_code is not current.code:
            frame = frame.f_back
        if frame:
            owner, test = Owner(current), current
    is_over = test is not None and test not in running
    in_test = in_workspace = code_in_test = None
    frame, is_in_task = start, False
    while frame and not in_test:
        code = frame.f_code
        name = code.co_filename
        file = own_files[name] if name in own_files else own_file(name)
        if file:
            if file == test.file if test else is_test_file(file):
                in_test, code_in_test = (file, frame.f_lineno), code
            in_workspace = in_workspace or (file, frame.f_lineno)
        elif code.co_name in ("run_forever", "run_until_complete") and not is_in_task:
            # The frames beyond belong to whoever turns the loop.
            if is_over or not test or not is_this_thread:
                break
            is_in_task, in_test = True, quietly(waiting_line)(test)
        frame = frame.f_back
    if not owner or not test:
        return located(None, None, in_test or in_workspace)
    is_certain = True
    if is_over:
        # Code of the current test that an earlier test's worker runs was handed to it.
        is_handed = current and code_in_test and current.code is not test.code and holds(current.code, code_in_test)
        is_certain = not (owner.is_shared or is_handed or (owner.is_daemon and not in_test))
    elif not is_this_thread and frame and not in_test:
        # Another thread's context cannot be read, so the task may be anyone's.
        is_certain = False
    began = None
    if is_certain:
        job = by_thread.get(Real.get_ident()) if is_this_thread else None
        began = owner.place or (job.place if job and job.test is test else None)
    place = in_test or (began if began and began[0] == test.file else in_workspace or began)
    # A forked child cannot tell when the test ends. The supervisor can, and knows who started the child.
    if is_certain and test.pid == Real.getpid():
        return located(test.name, test.file, place)
    return located(None, None, place)


def here() -> Origin:
    return trace(Real.frame(1), in_context.get())


def heir(is_shared: bool = False, is_daemon: bool = False) -> Owner | None:
    """The owner for work that the caller begins."""
    owner = in_context.get()
    if not owner and not running:
        return None
    name, test_file, file, line = here()
    # The stack may have overruled the context.
    if (
        running
        and (name, test_file) == (running[-1].name, running[-1].file)
        and (not owner or owner.test not in running)
    ):
        owner = Owner(running[-1])
    if name is None or not owner:
        return None
    return Owner(owner.test, (file, line) if file and line else None, is_shared or owner.is_shared, is_daemon)
