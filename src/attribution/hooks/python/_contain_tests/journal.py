"""Writes the messages that message.rs describes."""

from __future__ import annotations

import posix
from _contextvars import ContextVar

from . import WRITABLE_FOLDER, Real, append

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .servers import Work

    # The test, its file, and the file and line of the deed.
    Origin = tuple[str | None, str | None, str | None, int | None]

JOURNAL = f"{WRITABLE_FOLDER}/journal".encode()
NOWHERE: Origin = (None, None, None, None)
ESCAPES = {**dict.fromkeys(range(32), " "), 9: "\\t", 10: "\\n", 34: '\\"', 92: "\\\\"}
# Three such texts and two paths fit in the supervisor's longest line.
LONGEST_TEXT = 1000
# Fewer than the supervisor keeps for a process, so that a claim we do not repeat still stands.
MOST_STANDING = 16
STARTED = b'{"op":"start",%b}\n'
ENDED = {"passed": b'{"op":"end","outcome":"passed",%b}\n', "skipped": b'{"op":"end","outcome":"skipped",%b}\n'}

standing: dict[object, Origin] = {}
# An `end` that goes out with the `start` right after it.
held: list[bytes] = []
kept: list[Kept] = []
# The request that a server's running code works for. Another thread's context cannot be read, so it is kept twice.
serving: ContextVar[Work | None] = ContextVar("contain-tests-serving", default=None)
serving_by_thread: dict[int, Work] = {}


def serve(work: Work | None) -> Work | None:
    """For a whole thread. Returns the work before."""
    before = serving.get()
    serving.set(work)
    if work:
        serving_by_thread[Real.get_ident()] = work
    else:
        serving_by_thread.pop(Real.get_ident(), None)
    return before


def served_now() -> object:
    """The `serving` of a message about what the caller does."""
    work = serving.get()
    return work.describe(Real.frame(1)) if work else None


def quoted(text: str | None) -> str:
    if text is None:
        return "null"
    text = text[:LONGEST_TEXT]
    is_plain = text.isprintable() and '"' not in text and "\\" not in text
    return f'"{text if is_plain else text.translate(ESCAPES)}"'


def as_json(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{','.join(map(as_json, value))}]"
    if isinstance(value, dict):
        pairs = [f'"{name}":{as_json(item)}' for name, item in value.items() if item is not None]
        return f"{{{','.join(pairs)}}}"
    if isinstance(value, bool):
        return "true" if value else "false"
    return quoted(value) if isinstance(value, str) else f"{value:d}"


def encode(origin: Origin, **fields: object) -> bytes:
    fields["test"], fields["test_file"], fields["file"], fields["line"] = origin
    return f"{as_json(fields)}\n".encode("utf-8", "replace")


def send(op: str, origin: Origin = NOWHERE, **fields: object) -> None:
    if op == "end":
        standing.clear()
    fields.setdefault("pid", Real.getpid())
    append(JOURNAL, encode(origin, op=op, **fields))


def label(pid: int, test: str | None, test_file: str | None) -> bytes:
    """What a test's `start` and `end` have in common."""
    return f'"pid":{pid},"test":{quoted(test)},"test_file":{quoted(test_file)}'.encode("utf-8", "replace")


class Kept:
    """A descriptor for a runner that holds several of its own. Opening the journal takes longer than writing to it."""

    # An odd choice, by which a number that was closed and used again is told from ours.
    FLAGS = posix.O_WRONLY | posix.O_APPEND | posix.O_NONBLOCK | posix.O_NOATIME

    def __init__(self) -> None:
        from fcntl import F_GETFL, fcntl

        self.number = number = Real.open(JOURNAL, self.FLAGS)
        self.flags: Callable[[], int] = lambda: fcntl(number, F_GETFL)
        self.first_flags = self.flags()

    def is_open(self) -> bool:
        try:
            return self.flags() == self.first_flags
        except OSError:
            return False


def keep_open() -> None:
    if not kept:
        kept.append(Kept())


def send_progress(message: bytes = b"") -> None:
    """Every test sends two of these, and `send` would take several times as long."""
    standing.clear()
    try:
        if held:
            message = held.pop() + message
        if kept and kept[0].is_open():
            Real.write(kept[0].number, message)
        else:
            append(JOURNAL, message)
    except Exception:
        return


def flush() -> None:
    if held:
        send_progress()


def claim(op: str, origin: Origin, fd: int | None = None, **target: object) -> None:
    key, request = (op, *target.values()), served_now()
    if request:
        standing.clear()
        send(op, origin, serving=request, fd=fd, **target)
    elif standing.get(key) != origin:
        if len(standing) >= MOST_STANDING:
            standing.clear()
        standing[key] = origin
        send(op, origin, **target)


posix.register_at_fork(after_in_child=standing.clear)
posix.register_at_fork(after_in_child=held.clear)
# A child cannot tell when the request is answered. The supervisor can, and knows who started the child.
posix.register_at_fork(after_in_child=lambda: serve(None))
