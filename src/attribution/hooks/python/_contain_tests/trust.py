"""Adds the run's authority to the bundles that the supervisor cannot know, such as those installed during the run."""

from __future__ import annotations

import posix
import posixpath

from . import WRITABLE_FOLDER, Real, append, disguised, quietly, read
from .imports import when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

AUTHORITY = "/.contain-tests/authority.pem"
CERTIFICATE = read(AUTHORITY)
# With fewer certificates, a file is some test's own choice. A package's file needs only to be more than a pin.
FEWEST_IN_A_BUNDLE, FEWEST_IN_A_PACKAGE = 20, 2


def lacks_authority(bundle: bytes, fewest: int = FEWEST_IN_A_BUNDLE) -> bool:
    return bundle.count(b"-----BEGIN CERTIFICATE-----") >= fewest and CERTIFICATE not in bundle


def file_lacks_authority(file: Any) -> bool:
    path = Real.fspath(file)
    is_packaged = "/site-packages/" in str(path) or "/dist-packages/" in str(path)
    return posixpath.isfile(path) and lacks_authority(
        read(path), FEWEST_IN_A_PACKAGE if is_packaged else FEWEST_IN_A_BUNDLE
    )


def attach_ssl(ssl: Any) -> None:
    load, load_defaults = ssl.SSLContext.load_verify_locations, ssl.SSLContext.set_default_verify_paths
    default_paths = ssl.get_default_verify_paths

    @quietly
    def complete(context: Any, file: Any, data: Any = None) -> None:
        if (file and file_lacks_authority(file)) or (isinstance(data, str) and lacks_authority(data.encode())):
            load(context, AUTHORITY)

    def load_verify_locations(self: Any, cafile: Any = None, capath: Any = None, cadata: Any = None) -> None:
        __tracebackhide__ = True
        load(self, cafile, capath, cadata)
        complete(self, cafile, cadata)

    def set_default_verify_paths(self: Any) -> None:
        load_defaults(self)
        complete(self, quietly(lambda: default_paths().cafile)())

    ssl.SSLContext.load_verify_locations = disguised(load_verify_locations, load)
    ssl.SSLContext.set_default_verify_paths = disguised(set_default_verify_paths, load_defaults)


def attach_grpc(grpc: Any) -> None:
    """Its core reads the variable first, and then the package's file."""
    variable, roots = b"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", read(f"{grpc.__path__[0]}/_cython/_credentials/roots.pem")
    if not posix.environ.get(variable) and lacks_authority(roots):
        copy = f"{WRITABLE_FOLDER}/grpc-roots-{len(roots)}"
        draft = f"{copy}-{Real.getpid()}"
        if append(draft, roots + b"\n" + CERTIFICATE, posix.O_CREAT | posix.O_TRUNC):
            Real.rename(draft, copy)
            posix.putenv(variable, copy)


def attach_subprocess(subprocess: Any) -> None:
    """Node learns of the authority only through a variable."""
    start = subprocess.Popen.__init__

    @quietly
    def complete(args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        command, variables = args[0] if args else keywords["args"], keywords["env"]
        words = command if isinstance(command, (list, tuple)) else str(command).split()
        if posixpath.basename(str(words[0])) in ("node", "nodejs", "npm", "npx", "pnpm", "yarn"):
            keywords["env"] = {"NODE_EXTRA_CA_CERTS": AUTHORITY, **variables}

    def __init__(self: Any, *args: Any, **keywords: Any) -> None:
        __tracebackhide__ = True
        if keywords.get("env") is not None:
            complete(args, keywords)
        start(self, *args, **keywords)

    subprocess.Popen.__init__ = disguised(__init__, start)


when_imported("ssl", attach_ssl)
when_imported("grpc", attach_grpc)
when_imported("subprocess", attach_subprocess)
