"""Turns audit events into claims: what this process is about to do, and for which test and line."""

from __future__ import annotations

import posix
import sys

from . import Real
from .children import announce_untracked
from .journal import JOURNAL, claim
from .origin import WORKSPACE, here

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

WRITING = posix.O_WRONLY | posix.O_RDWR | posix.O_CREAT
WRITABLE = (
    *("/.contain-tests/", "/tmp/", "/var/tmp/", "/dev/"),
    *([WORKSPACE] if Real.access(WORKSPACE, posix.W_OK) else []),
)
HOME = posix.environ.get(b"HOME", b"/tmp").decode("utf-8", "replace").rstrip("/") + "/"
CREDENTIAL_WORDS = ("credential", "creds", "secret", "token", "/etc/", ".pem", ".key", ".p12", ".tfvars", "id_")
# Other names that start with a dot may be credentials.
HARMLESS = ("/site-packages/", "/dist-packages/", "/lib/python3.", "_cache/", "/.hypothesis/", "/.contain-tests/")


def text(value: Any) -> str:
    return value.decode("utf-8", "replace") if isinstance(value, bytes) else str(value)


def connect(args: tuple[Any, ...]) -> None:
    address = args[1]
    if isinstance(address, tuple) and isinstance(address[0], (str, bytes)) and 0 <= address[1] < 1 << 16:
        host, fd = text(address[0]).partition("%")[0] or "0.0.0.0", args[0].fileno()
        claim("connect", here(), fd if fd >= 0 else None, host=host, port=address[1])


def lookup(args: tuple[Any, ...]) -> None:
    host = text(args[0] or "localhost")
    if host != "localhost" and ":" not in host and host.strip("0123456789."):
        claim("lookup", here(), host=host)


def absolute(path: str) -> str:
    return Real.normpath(path if path.startswith("/") else f"{Real.getcwd()}/{path}")


def write(target: Any) -> None:
    path = absolute(text(Real.fspath(target)))
    is_writable = path.startswith(WRITABLE) or (path.startswith(HOME) and not path.startswith(WORKSPACE))
    if not is_writable and "__pycache__" not in path:
        claim("open", here(), path=path)


def opened(args: tuple[Any, ...]) -> None:
    target, _, flags = args
    if target is JOURNAL or isinstance(target, int):
        return
    path = text(Real.fspath(target))
    if path.endswith(".pyc"):
        return
    if flags & WRITING:
        write(path)
    elif not path.endswith(".py"):
        name = f"/{path}".replace(WORKSPACE, "/")
        if ("/." in name or any(map(name.__contains__, CREDENTIAL_WORDS))) and not any(
            map(name.__contains__, HARMLESS)
        ):
            claim("open", here(), path=absolute(path))


def changed(args: tuple[Any, ...]) -> None:
    write(args[0])


def moved(args: tuple[Any, ...]) -> None:
    write(args[0])
    write(args[1])


HANDLERS: dict[str, Callable[[tuple[Any, ...]], None]] = {
    "open": opened,
    **dict.fromkeys(("socket.connect", "socket.sendto", "socket.sendmsg"), connect),
    **dict.fromkeys(("socket.getaddrinfo", "socket.gethostbyname"), lookup),
    **dict.fromkeys(("os.mkdir", "os.remove", "os.rmdir", "os.truncate", "sqlite3.connect"), changed),
    **dict.fromkeys(("os.rename", "os.link", "os.symlink"), moved),
    "os.system": lambda _: announce_untracked(),
}


# The default keeps the table within reach while the interpreter clears its modules.
def audit(event: str, args: tuple[Any, ...], handlers: Any = HANDLERS) -> None:
    if event in handlers:
        try:
            handlers[event](args)
        except Exception:
            return


sys.addaudithook(audit)
