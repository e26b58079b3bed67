"""Attaches to a module once the program imports it, so that the hook itself imports nothing early."""

from __future__ import annotations

import sys

from . import CONFIG, MODULES, load, quietly

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any

# Clients that connect from C, and on the thread that calls them.
C_CLIENTS = (
    *("psycopg2", "psycopg", "MySQLdb", "mariadb", "pymssql", "pyodbc", "oracledb", "cx_Oracle"),
    *("pycurl", "curl_cffi", "ldap"),
)
# By module: the part of the hook, and its function that attaches to the module.
HTTP_MODULES = {
    "http.client": ("clients", "for_http_client"),
    "httpcore": ("clients", "for_httpcore"),
    "aiohttp.client_reqrep": ("clients", "for_aiohttp"),
    "uvloop": ("clients", "for_uvloop"),
    "http.server": ("servers", "for_http_server"),
    "wsgiref.handlers": ("servers", "for_wsgiref"),
    "gunicorn.http.wsgi": ("servers", "for_gunicorn"),
    "daphne.server": ("servers", "for_daphne"),
    **{f"uvicorn.protocols.http.{name}_impl": ("servers", "for_uvicorn") for name in ("h11", "httptools", "zttp")},
}

watched: dict[str, list[Callable[[Any], object]]] = {}


def when_imported(name: str, attach: Callable[[Any], object]) -> None:
    watched.setdefault(name, []).append(quietly(attach))
    if name in MODULES:
        quietly(attach)(MODULES[name])


class Watcher:
    def __init__(self) -> None:
        self.searching: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        # Another finder of this kind may ask all the finders in turn, as we do.
        if name not in watched or name in self.searching:
            return None
        self.searching.add(name)
        try:
            return quietly(self.find_watched)(name, path, target)
        finally:
            self.searching.discard(name)

    def find_watched(self, name: str, path: Any, target: Any) -> ModuleSpec | None:
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in sys.meta_path)))
        loader: Any = spec.loader
        # Only a loader of this one module may be changed.
        if getattr(loader, "name", None) == name:

            def exec_module(module: object) -> None:
                __tracebackhide__ = True
                vars(loader).pop("exec_module", None)
                loader.exec_module(module)
                for attach in watched[name]:
                    attach(module)

            loader.exec_module = exec_module
        return spec


def attach_runner(part: str, module: object) -> None:
    for needed in ("threads", "temporary", "lifecycle"):
        load(needed)
    load(part).attach(module)
    if CONFIG["settings"]:
        load("skips").attach(module)


def attach_http(module: Any) -> None:
    part, function = HTTP_MODULES[module.__name__]
    getattr(load(part), function)(module)


sys.meta_path.insert(0, Watcher())
when_imported("_pytest.config", lambda module: attach_runner("for_pytest", module))
when_imported("unittest", lambda module: attach_runner("for_unittest", module))
for _module in HTTP_MODULES:
    when_imported(_module, attach_http)
for _client in C_CLIENTS:
    when_imported(_client, lambda _: load("questions").listen())
