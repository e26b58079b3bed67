import subprocess

import pytest


def pytest_addoption(parser):
    parser.addoption("--timed", action="store_true", help="run several rounds of each suite, and keep their times")


@pytest.fixture(scope="session", autouse=True)
def own_sysfs():
    """The lab's /sys lists the machine's network devices, which psutil would compare with the lab's own."""
    script = """
        mkdir /run/sys
        mount -n -t sysfs sysfs /run/sys
        mount -n --rbind /sys/fs/cgroup /run/sys/fs/cgroup
        mount -n --move /run/sys /sys"""
    subprocess.run(["sh", "-ec", script], check=True)
