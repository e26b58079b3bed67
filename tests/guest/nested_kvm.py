"""The microVM under KVM. Only scripts/guest runs this file: its machine emulates a processor that has KVM."""

from harness import PRIVATE, PUBLIC
from harness.microvm import MICROVM

SCRIPT = f"""
echo kept >kept.txt
cat /sys/devices/system/clocksource/clocksource0/available_clocksource
true </dev/tcp/{PRIVATE[0]}/8080 && echo reached
true </dev/tcp/{PUBLIC}/443
"""


def test_a_microvm_uses_kvm(job, far):
    run = job.contain(["bash", "-c", SCRIPT], *MICROVM, "--allow-write", "kept.txt", "--memory", "256MiB")
    assert (run.code, run.subjects("egress-denied")) == (123, [f"{PUBLIC}:443"]), run
    assert "kvm-clock" in run.text and "reached" in run.text and "emulated" not in run.text, run
    assert (job.workspace / "kept.txt").read_text() == "kept\n"
