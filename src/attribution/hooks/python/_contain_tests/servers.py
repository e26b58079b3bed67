"""Follows each request through a server, so that the supervisor can ask who sent it. The request is not changed."""

from __future__ import annotations

from . import MODULES, Real, before, disguised, load, quietly
from .imports import when_imported
from .journal import JOURNAL, send, serve, serving
from .origin import own_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

    from .origin import Place

# The frames beyond belong to whoever started the server.
LOOPS = ("asyncio.events", "asyncio.runners", "socketserver", "gunicorn.arbiter", "uvloop", "uvicorn.server")


class Request:
    def __init__(self, client: Any, server: Any, is_answered: Callable[[], object] = bool) -> None:
        # A unix socket has no ports, and fails here.
        ends = {"client": str(client[0]), "from": +client[1], "host": str(server[0]), "port": +server[1]}
        self.facts = {**ends, "since": Real.stat(JOURNAL).st_size}
        self.is_answered, self.is_over, self.is_named = is_answered, False, False
        while first_steps:
            quietly(first_steps.pop())()

    def end(self) -> None:
        was_named, self.is_named, self.is_over = self.is_named, False, True
        if was_named:
            send("served", serving=self.facts)


class Work:
    """What a thread or a task does for a request. `place` is the line that began it."""

    def __init__(self, request: Request, place: Place | None = None, is_certain: bool = True) -> None:
        self.request, self.place, self.is_certain = request, place, is_certain

    def place_of(self, frame: FrameType | None) -> Place | None:
        while frame and frame.f_globals.get("__name__") not in LOOPS:
            if file := own_file(frame.f_code.co_filename):
                return file, frame.f_lineno
            frame = frame.f_back
        return self.place

    def passed_on(self) -> Work:
        return Work(self.request, self.place_of(Real.frame(1)), self.is_certain)

    def describe(self, frame: FrameType) -> object:
        request = self.request
        if not self.is_certain or request.is_over or request.is_answered():
            return None
        request.is_named = True
        return {**request.facts, "place": self.place_of(frame)}


@quietly
def begin(socket: Any) -> None:
    end()
    work = Work(Request(socket.getpeername(), socket.getsockname()))
    # Greenlets share their thread.
    if "gevent" in MODULES or "eventlet" in MODULES:
        serving.set(work)
    else:
        serve(work)


@quietly
def end(*_: object) -> None:
    if work := serve(None):
        work.request.end()


def follow_tasks(loop: Any) -> None:
    """A library's task, such as one that connects, has none of the server's own code on its stack."""
    original = loop.create_task

    def create_task(*args: object, **keywords: object) -> object:
        __tracebackhide__ = True
        if work := serving.get():
            serving.set(quietly(work.passed_on)())
        try:
            return original(*args, **keywords)
        finally:
            if work:
                serving.set(work)

    loop.create_task = disguised(create_task, original)


def leave_at(queue: type) -> None:
    """Code that takes jobs from a queue may work for other requests than the one that started it."""

    def takes(*_: object, **__: object) -> None:
        # The frames between are those of `before`.
        if (work := serving.get()) and own_file(Real.frame(3).f_code.co_filename):
            serve(Work(work.request, is_certain=False))

    before(queue, "get", takes)


def for_http_server(module: Any) -> None:
    """Also for the development servers of Flask and Django."""
    handler = module.BaseHTTPRequestHandler
    original = handler.handle_one_request

    def handle_one_request(self: object) -> object:
        try:
            return original(self)
        finally:
            end()

    before(handler, "parse_request", lambda self: begin(self.connection))
    before(handler, "finish", end)
    handler.handle_one_request = disguised(handle_one_request, original)


def for_wsgiref(module: Any) -> None:
    before(module.BaseHandler, "close", lambda self: hasattr(self, "request_handler") and end())


def for_gunicorn(module: Any) -> None:
    before(module, "create", lambda request, socket, *_, **__: begin(socket) if request.version < (2, 0) else end())
    before(module.Response, "close", end)


def for_uvicorn(module: Any) -> None:
    original = module.RequestResponseCycle.run_asgi

    async def run_asgi(self: Any, *args: object, **keywords: object) -> object:
        request = quietly(lambda: Request(self.scope["client"], self.scope["server"], lambda: self.response_complete))()
        serving.set(Work(request) if request else None)
        try:
            return await original(self, *args, **keywords)
        finally:
            if request:
                quietly(request.end)()

    module.RequestResponseCycle.run_asgi = disguised(run_asgi, original)


def for_daphne(module: Any) -> None:
    def creates(_: object, protocol: Any, scope: dict[str, Any]) -> None:
        serving.set(None)
        if scope["type"] == "http" and scope["http_version"].startswith("1"):
            request = Request(scope["client"], scope["server"])
            protocol.notifyFinish().addBoth(lambda _: quietly(request.end)())
            serving.set(Work(request))

    before(module.Server, "create_application", creates)


# Put off until the first request, since many programs import a server and never run it.
first_steps: list[Callable[[], object]] = [
    lambda: when_imported("asyncio.base_events", lambda module: follow_tasks(module.BaseEventLoop)),
    lambda: follow_tasks(MODULES["uvloop"].Loop),
    lambda: when_imported("queue", lambda module: leave_at(module.Queue)),
    lambda: when_imported("asyncio.queues", lambda module: leave_at(module.Queue)),
]
load("threads")
