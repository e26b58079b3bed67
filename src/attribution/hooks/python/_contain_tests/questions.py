"""Tells the supervisor where the code stands while a C library connects, which raises no audit event."""

from __future__ import annotations

import _socket
import atexit
import fcntl
import posix
import sys
import time

from . import MODULES, Real, quietly
from .imports import C_CLIENTS
from .journal import NOWHERE, encode, serving_by_thread
from .origin import by_thread, trace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

    from .journal import Origin

# Out of the way of tests that expect the lowest free descriptor.
FIRST_DESCRIPTOR = 200
STOP = b"stop"
# These have no Python frames of their own, so the caller is known by the name that it calls.
ALL_IN_C = {"pycurl": "perform", "pyodbc": "connect", "pymssql": "connect", "cx_Oracle": "connect"}
Socket = _socket.socket
signals, sleep = MODULES["_signal"], time.sleep


def is_connecting(top: FrameType) -> bool:
    frame: FrameType | None = top
    while frame:
        module = str(frame.f_globals.get("__name__"))
        step = f"{module}.{frame.f_code.co_name}".lower()
        is_opening = step.endswith(("connect", "perform", "connections.__init__", "_ldap_call"))
        if is_opening and module.partition(".")[0] in C_CLIENTS:
            return True
        frame = frame.f_back
    return any(client in MODULES and name in top.f_code.co_names for client, name in ALL_IN_C.items())


@quietly
def locate() -> Origin:
    """With several threads connecting, only what they all agree on is certain."""
    threads = sys._current_frames().items()
    origins = {trace(top, by_thread.get(thread), False) for thread, top in threads if is_connecting(top)}
    if len(origins) == 1:
        return origins.pop()
    tests = {origin[:2] for origin in origins}
    return (*tests.pop(), None, None) if len(tests) == 1 else NOWHERE


@quietly
def served() -> object:
    """The request of the only thread that is connecting."""
    ((thread, top),) = ((thread, top) for thread, top in sys._current_frames().items() if is_connecting(top))
    return serving_by_thread[thread].describe(top)


class Listener:
    """A thread that the threading module does not list, and that takes no signals."""

    def __init__(self) -> None:
        self.address, self.task = f"\0contain-tests/{Real.getpid()}".encode(), ""
        first = Socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
        try:
            first.bind(self.address)
            self.socket = Socket(fileno=fcntl.fcntl(first.fileno(), fcntl.F_DUPFD_CLOEXEC, FIRST_DESCRIPTOR))
        finally:
            first.close()
        self.socket.settimeout(None)
        mask = signals.pthread_sigmask(signals.SIG_BLOCK, signals.valid_signals())
        try:
            Real.start_thread(quietly(self.serve), ())
        finally:
            signals.pthread_sigmask(signals.SIG_SETMASK, mask)

    def is_open(self) -> bool:
        """A program may close every descriptor, and use the number again."""
        return bool(quietly(self.socket.getsockname)() == self.address)

    def serve(self) -> None:
        self.task = f"/proc/self/task/{MODULES['_thread'].get_native_id()}"
        while self.is_open():
            question, sender = self.socket.recvfrom(256)
            if question == STOP:
                return
            quietly(self.answer)(question, sender)

    def answer(self, question: bytes, sender: bytes) -> None:
        number = int(question.partition(b'"id":')[2].split(b",")[0].strip(b" }"))
        if self.is_open():
            answer = encode(locate() or NOWHERE, id=number, serving=served() if serving_by_thread else None)
            self.socket.sendto(answer, _socket.MSG_DONTWAIT, sender)

    def stop(self) -> None:
        if self.is_open():
            self.socket.sendto(STOP, _socket.MSG_DONTWAIT, self.address)
            for _ in range(2000):
                if self.task and not Real.access(self.task, posix.F_OK):
                    break
                sleep(0.0001)

    def close(self) -> None:
        if self.is_open():
            self.socket.close()
        self.socket.detach()


listeners: list[Listener] = []


@quietly
def listen() -> None:
    if not listeners:
        listeners.append(Listener())


@quietly
def forget() -> None:
    listeners.pop().close()


@quietly
def stop() -> None:
    quietly(listeners[0].stop)()
    forget()


atexit.register(stop)
posix.register_at_fork(after_in_child=forget)
# Python warns of a fork in a process with threads. The next test starts ours again.
if sys.version_info >= (3, 12):
    posix.register_at_fork(before=stop)
