"""Ways to look at the runner from outside a run."""

import contextlib
import os
import re
import time
from pathlib import Path

# How many times slower than usual this machine is. scripts/guest sets it.
SLOWDOWN = int(os.environ.get("LAB_SLOWDOWN", "1"))

COMMANDS = (
    "set-output|save-state|set-env|add-path|add-mask|add-matcher|remove-matcher"
    "|error|warning|notice|debug|group|endgroup|echo|stop-commands"
)
COMMAND = re.compile(rf"^\s*::({COMMANDS})( .*?)?::|##\[({COMMANDS})( [^\]]*)?\]", re.IGNORECASE)


def obeyed(text):
    """The lines that GitHub's runner would take for workflow commands, if commands were never stopped."""
    return [line for line in re.split(r"\r\n|\r|\n", text) if COMMAND.search(line)]


def processes(text):
    """The command lines, by pid, of the lab's live processes that mention this text."""
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            line = (entry / "cmdline").read_bytes().replace(b"\0", b" ").decode(errors="replace")
            if text in line:
                found[int(entry.name)] = line
    return found


def runtimes():
    """The command lines of the lab's processes that belong to gVisor or Podman."""
    return [line for line in processes("").values() if re.match(r"\S*(runsc|runc|podman|conmon)", line)]


def wait_until(condition, seconds=15):
    """Whether the condition came true in time."""
    deadline = time.monotonic() + seconds * SLOWDOWN
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True
