"""A runner that has Docker's programs, and an image of busybox."""

import pytest

from harness import HOME, TOOLS
from harness.archives import busybox, saved, tar


@pytest.fixture
def docker(job):
    """The options for an engine that holds `lab/busybox:1`."""
    job.env["PATH"] = f"{TOOLS}/docker/usr/bin:{TOOLS}/docker/usr/sbin:{TOOLS}/conda/compose/bin:{job.env['PATH']}"
    layers = [busybox(), tar({"www/index.html": "from the image\n"})]
    return ["--docker-image", job.write(HOME / "busybox.tar", tar(saved(layers, "lab/busybox:1")))]
