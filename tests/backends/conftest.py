"""Images, made from this machine's own files, in the runner's podman store."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import UID


def copy_into(root, *paths):
    for path in paths:
        target = root / str(path).lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        if Path(path).is_dir():
            shutil.copytree(path, target, ignore=shutil.ignore_patterns("config-*", "sitecustomize*", "test", "rdoc"))
        else:
            shutil.copy(path, target)


class Store:
    """It lies outside the home, whose owners each command resets."""

    def __init__(self, job):
        self.job, self.folder = job, Path("/var/tmp/podman")
        for name in ("data", "run", "image"):
            (self.folder / name).mkdir(parents=True, mode=0o700)
            shutil.chown(self.folder / name, UID, UID)
        job.env |= {"XDG_DATA_HOME": self.folder / "data", "XDG_RUNTIME_DIR": self.folder / "run"}

    def podman(self, *words):
        run = self.job.bare(["podman", *words])
        assert run.code == 0, run
        return run.stdout

    def add(self, name, *programs, driver="vfs", files=(), variables=()):
        """Busybox needs no C library, so without `programs` the image has none."""
        self.job.write("/home/runner/.config/containers/storage.conf", f'[storage]\ndriver = "{driver}"\n')
        root = self.folder / "image"
        libraries = [re.findall(r"/\S+", subprocess.check_output(["ldd", path], text=True)) for path in programs]
        copy_into(root, "/bin/busybox", *programs, *files, *{path for found in libraries for path in found})
        subprocess.run(["chroot", root, "/bin/busybox", "--install", "-s", "/bin"], check=True)
        self.job.write(root / "etc/passwd", "root:x:0:0::/root:/bin/sh\n")
        self.job.write(root / "etc/image-name", name)
        root.chmod(0o755)
        subprocess.run(["tar", "-C", root, "--owner=0", "-cf", self.folder / "image.tar", "."], check=True)
        self.podman("import", *(f"--change=ENV={entry}" for entry in variables), self.folder / "image.tar", name)
        return ["--backend", "podman", "--image", name]


@pytest.fixture
def store(job):
    store = Store(job)
    yield store
    # This ends the process that holds the user's podman namespace.
    store.podman("system", "migrate")
