"""Runs a command as an unprivileged container does. Usage: container.py COMMAND...

It keeps Docker's default capabilities, gains no others, and is refused namespaces, mounts, eBPF and `pidfd_getfd`.
"""

import ctypes
import errno
import os
import struct
import sys

# x86-64's numbers.
UNSHARE, SETNS, MOUNTS, BPF, IO_URING, PIDFD_GETFD = 272, 308, [155, 165, 166, *range(428, 434), 442], 321, 425, 438
CLONE, CLONE3, NEW_NAMESPACES = 56, 435, 0x7E020000
# chown, dac_override, fowner, fsetid, kill, setgid, setuid, setpcap, net_bind_service, net_raw, sys_chroot, mknod,
# audit_write and setfcap.
KEPT = 0xA80425FB
PR_SET_SECCOMP, PR_CAPBSET_DROP, PR_SET_NO_NEW_PRIVS = 22, 24, 38


def instruction(code, value, if_so=0, if_not=0):
    return struct.pack("HBBI", code, if_so, if_not, value)


def refuse(error):
    return instruction(0x06, 0x50000 | error)


def seccomp_filter():
    errors = {CLONE3: errno.ENOSYS} | dict.fromkeys([UNSHARE, SETNS, *MOUNTS, BPF, IO_URING, PIDFD_GETFD], errno.EPERM)
    by_number = b"".join(instruction(0x15, number, 0, 1) + refuse(error) for number, error in errors.items())
    by_flags = instruction(0x15, CLONE, 0, 3) + instruction(0x20, 16) + instruction(0x45, NEW_NAMESPACES, 0, 1)
    return instruction(0x20, 0) + by_number + by_flags + refuse(errno.EPERM) + instruction(0x06, 0x7FFF0000)


def prctl(option, *values):
    return ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, [*values, 0, 0, 0, 0][:4]))


if __name__ == "__main__":
    for capability in range(64):
        if not KEPT >> capability & 1:
            prctl(PR_CAPBSET_DROP, capability)
    code = ctypes.create_string_buffer(seccomp_filter())
    program = ctypes.create_string_buffer(struct.pack("HP", len(code) // 8, ctypes.addressof(code)))
    assert prctl(PR_SET_NO_NEW_PRIVS, 1) == 0 and prctl(PR_SET_SECCOMP, 2, ctypes.addressof(program)) == 0
    os.execvp(sys.argv[1], sys.argv[1:])
