"""The QEMU and the kernel that scripts/install-tools unpacks."""

from harness.job import TOOLS

KIT = TOOLS / "guest"
QEMU = KIT / "qemu/qemu-system-x86_64"
RELEASE = (KIT / "release").read_text().strip()
KERNEL = KIT / f"boot/vmlinuz-{RELEASE}"
MICROVM = ["--backend", "microvm", "--runtime", QEMU, "--kernel", KERNEL]
