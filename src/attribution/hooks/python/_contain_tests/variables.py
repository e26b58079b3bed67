"""Notices when the workspace's own code asks for a stripped secret and finds it absent."""

from __future__ import annotations

import os

from . import CONFIG, Real, quietly
from .events import HANDLERS
from .journal import claim
from .origin import here, in_context, own_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

SECRETS = {name.encode(): name for name in CONFIG["secrets"]}
MAPPING_MODULES = ("os", "collections.abc", "_collections_abc")


@quietly
def missed(key: bytes, frame: FrameType) -> None:
    method = ""
    while frame.f_back and frame.f_globals.get("__name__") in MAPPING_MODULES:
        method, frame = frame.f_code.co_name, frame.f_back
    owner = in_context.get()
    unset = owner.test.unset if owner else set()
    # A test of what happens without the variable does not want its value.
    if method == "pop" or frame.f_code.co_name in ("delenv", "delitem"):
        unset.add(key)
    elif method != "setdefault" and key not in unset and own_file(frame.f_code.co_filename):
        claim("env", here(), name=SECRETS[key])


class Variables(dict):  # type: ignore[type-arg]  # Python 3.8 cannot subscript dict.
    """Stands behind os.environ. Reading a variable that exists costs nothing."""

    def __missing__(self, key: bytes) -> bytes:
        if key in SECRETS:
            missed(key, Real.frame(1))
        raise KeyError(key)


def removed(args: tuple[bytes, ...]) -> None:
    if args[0] in SECRETS and (owner := in_context.get()):
        owner.test.unset.add(args[0])


HANDLERS["os.unsetenv"] = removed
vars(os.environ)["_data"] = vars(os.environb)["_data"] = Variables(vars(os.environ)["_data"])
