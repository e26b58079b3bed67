"""The lab: a simulated runner and the network beyond it. Start it with scripts/lab."""

from harness.far_side import LINK_LOCAL, PRIVATE, PUBLIC, PUBLIC6, PUBLIC_DNS, endpoint
from harness.inside import SECRET
from harness.job import (
    BASE_SHA,
    BINARY,
    HEAD_SHA,
    HOME,
    MERGE_SHA,
    NEWEST_MODULES,
    NEWEST_NODE,
    NODE_MODULES,
    PROJECT,
    RUST,
    TOOLS,
    UID,
    WEB_MODULES,
)
from harness.observe import SLOWDOWN, obeyed, processes, runtimes, wait_until

__all__ = [
    "BASE_SHA",
    "BINARY",
    "HEAD_SHA",
    "HOME",
    "LINK_LOCAL",
    "MERGE_SHA",
    "NEWEST_MODULES",
    "NEWEST_NODE",
    "NODE_MODULES",
    "PRIVATE",
    "PROJECT",
    "PUBLIC",
    "PUBLIC6",
    "PUBLIC_DNS",
    "RUST",
    "SECRET",
    "SLOWDOWN",
    "TOOLS",
    "UID",
    "WEB_MODULES",
    "endpoint",
    "obeyed",
    "processes",
    "runtimes",
    "wait_until",
]
