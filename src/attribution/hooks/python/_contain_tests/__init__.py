"""Loads the hook's parts when they are needed. It must never raise, print, or import what a program may patch."""

from __future__ import annotations

import _thread
import marshal
import posix
import posixpath
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, ParamSpec, TypeVar

    P = ParamSpec("P")
    T = TypeVar("T")

WRITABLE_FOLDER = "/.contain-tests/run"
CACHE = f"{WRITABLE_FOLDER}/python-{sys.hexversion}-"
# Coverage tools leave alone code whose file name is in angle brackets.
FILE_NAME = "<contain-tests>"
COROUTINE = 0x80
MODULES = sys.modules
PACKAGE = MODULES[__name__]
PACKAGE.__path__ = []


class Real:
    """Bound before any test can mock them, and in a class, where pyfakefs does not look."""

    open, read, write, close = posix.open, posix.read, posix.write, posix.close
    mkdir, rename, unlink, access = posix.mkdir, posix.rename, posix.unlink, posix.access
    stat = posix.stat
    getpid, getcwd, fspath, normpath = posix.getpid, posix.getcwd, posix.fspath, posixpath.normpath
    get_ident, start_thread, frame = _thread.get_ident, _thread.start_new_thread, sys._getframe


def quietly(function: Callable[P, T]) -> Callable[P, T | None]:
    def call(*args: P.args, **keywords: P.kwargs) -> T | None:
        try:
            return function(*args, **keywords)
        except Exception:
            return None

    return call


def read(path: str) -> bytes:
    descriptor = Real.open(path, posix.O_RDONLY)
    try:
        return b"".join(iter(lambda: Real.read(descriptor, 1 << 16), b""))
    finally:
        Real.close(descriptor)


def append(path: str | bytes, data: bytes, flags: int = 0) -> bool:
    """Keeps no descriptor, since tests count and close them. Says whether all was written."""
    descriptor = Real.open(path, posix.O_WRONLY | posix.O_APPEND | flags, 0o644)
    try:
        return Real.write(descriptor, data) == len(data)
    finally:
        Real.close(descriptor)


def keep_bytecode(part: str, code: Any) -> None:
    draft = f"{CACHE}{part}-{Real.getpid()}"
    if quietly(append)(draft, marshal.dumps(code), posix.O_CREAT | posix.O_EXCL):
        quietly(Real.rename)(draft, CACHE + part)


def bytecode(part: str) -> Any:
    try:
        return marshal.loads(read(CACHE + part))
    except Exception:
        code = compile(read(f"/.contain-tests/python/{part}.py"), FILE_NAME, "exec", dont_inherit=True)
    keep_bytecode(part, code)
    return code


def load(part: str) -> Any:
    """A part can import only the parts that were loaded before it."""
    if part not in vars(PACKAGE):
        module = type(sys)(f"{__name__}.{part}")
        module.__package__ = __name__
        exec(bytecode(part), vars(module))
        vars(PACKAGE)[part] = MODULES[module.__name__] = module
    return vars(PACKAGE)[part]


def disguised(wrapper: T, original: object) -> T:
    """functools.wraps, without importing functools."""
    for name in ("__module__", "__name__", "__qualname__", "__doc__"):
        setattr(wrapper, name, getattr(original, name, ""))
    vars(wrapper)["__wrapped__"] = original
    return wrapper


def before(owner: object, name: str, notice: Callable[..., object]) -> None:
    """Has `notice` see the arguments of each call first. It cannot make the call fail."""
    original, notice = getattr(owner, name), quietly(notice)

    def call(*args: object, **keywords: object) -> object:
        __tracebackhide__ = True
        notice(*args, **keywords)
        return original(*args, **keywords)

    async def awaited(*args: object, **keywords: object) -> object:
        __tracebackhide__ = True
        notice(*args, **keywords)
        return await original(*args, **keywords)

    is_async = getattr(getattr(original, "__code__", None), "co_flags", 0) & COROUTINE
    setattr(owner, name, disguised(awaited if is_async else call, original))


# The file is read-only JSON of the supervisor's making. The json module would cost more than the whole hook.
CONFIG: dict[str, Any] = eval(read("/.contain-tests/config.json"), {"true": True, "false": False, "null": None})

if not Real.access(CACHE + "__init__", posix.F_OK):
    keep_bytecode("__init__", Real.frame().f_code)
for _part in ("journal", "origin", "imports", "children", "events"):
    load(_part)
if CONFIG["secrets"] or CONFIG["settings"]:
    load("variables")
if CONFIG["reads_http"]:
    load("trust")
if CONFIG["has_generated"]:
    quietly(lambda: load("journal").send("uses", path=load("events").absolute(sys.argv[0])))()
