"""Cgroups of one test's own, which stand for the runner's service. No other lab's runs show up in them."""

import contextlib
import os
import tempfile
from pathlib import Path

from harness import UID, wait_until

ROOT = Path("/sys/fs/cgroup")
IS_V2 = (ROOT / "cgroup.controllers").exists()


def own_groups():
    """The lab's own group in each hierarchy that holds a cap."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if IS_V2 or {"memory", "pids", "cpu", "cpuacct"} & set(controllers.split(",")):
            yield ROOT / controllers / path.lstrip("/")


class Service:
    def __init__(self):
        # In version 2 a group that holds processes passes no controller down, so the slice goes beside it.
        parents = [group.parent if IS_V2 and group != ROOT else group for group in own_groups()]
        self.slices = [Path(tempfile.mkdtemp(prefix="lab-", suffix=".slice", dir=parent)) for parent in parents]
        self.entrances = []
        for folder in self.slices:
            folder.chmod(0o755)
            (folder / "runner.service").mkdir()
            if IS_V2:
                (folder / "cgroup.subtree_control").write_text("+cpu +memory +pids")
            self.entrances.append(
                os.open(folder / "runner.service" / ("cgroup.procs" if IS_V2 else "tasks"), os.O_WRONLY)
            )

    def enter(self):
        """For a new process to call. The kernel checks the rights of whoever opened the files."""
        for entrance in self.entrances:
            os.write(entrance, b"0")

    def delegate(self):
        """What systemd's Delegate=yes does."""
        for folder in self.slices:
            for group in (folder, folder / "runner.service"):
                os.chown(group, UID, UID)
                os.chown(group / "cgroup.procs", UID, UID)

    def limit_memory(self, size):
        name = "memory.max" if IS_V2 else "memory.limit_in_bytes"
        [file] = [file for folder in self.slices for file in folder.glob(f"runner.service/{name}")]
        file.write_text(str(size))

    def groups(self):
        # Unlike a glob, a walk does not mind a group that vanishes.
        return [Path(group) for folder in self.slices for group, _, _ in os.walk(folder, topdown=False)]

    def groups_of_runs(self):
        return [group for group in self.groups() if group.name.startswith("contain-tests")]

    def remove(self):
        def is_removed():
            for group in self.groups():
                with contextlib.suppress(OSError):
                    group.rmdir()
            return not self.groups()

        for entrance in self.entrances:
            os.close(entrance)
        assert wait_until(is_removed), f"a process outlived its test in {self.groups()}"
