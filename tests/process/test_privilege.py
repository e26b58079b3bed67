"""The tests run as the caller, with no privilege and no way to gain any."""

import os
import platform
import socket
from pathlib import Path

import pytest

from harness import PRIVATE, UID
from harness.job import DOCKER_GID, SUDO_RULE

NUMBERS = {
    "mount": (165, 40),
    "fsopen": (430, 430),
    "unshare": (272, 97),
    "setns": (308, 268),
    "bpf": (321, 280),
    "keyctl": (250, 219),
    "add_key": (248, 217),
    "finit_module": (313, 273),
    "open_by_handle_at": (304, 265),
    "ioctl": (16, 29),
    "socket": (41, 198),
    "clone3": (435, 435),
    "io_uring_setup": (425, 425),
}
CLONE_NEWUSER, TIOCSTI, NO_SUCH_TYPE = 0x10000000, 0x5412, 15

# The arguments make each call harmless: where it is let through it fails for another reason, or changes only the probe.
CALLS = {
    "mount": ("mount", [0], "EPERM"),
    "fsopen": ("fsopen", [0], "EPERM ENOSYS"),
    "user namespace": ("unshare", [CLONE_NEWUSER], "EPERM"),
    "setns": ("setns", [-1], "EPERM"),
    "bpf": ("bpf", [-1], "EPERM"),
    "keyctl": ("keyctl", [-1], "EPERM ENOSYS"),
    "add_key": ("add_key", [0], "EPERM ENOSYS"),
    "module": ("finit_module", [-1], "EPERM"),
    "file handle": ("open_by_handle_at", [-1], "EPERM"),
    "TIOCSTI": ("ioctl", [-1, TIOCSTI], "EPERM"),
    "TIOCSTI with high bits": ("ioctl", [-1, 1 << 32 | TIOCSTI], "EPERM"),
    "raw socket": ("socket", [socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_UDP], "EPERM"),
    "packet socket": ("socket", [socket.AF_PACKET, socket.SOCK_RAW], "EPERM"),
    "vsock": ("socket", [socket.AF_VSOCK, NO_SUCH_TYPE], "EPERM EAFNOSUPPORT"),
    "clone3": ("clone3", [0], "ENOSYS"),
    "io_uring": ("io_uring_setup", [0], "ENOSYS"),
}


@pytest.mark.every_backend
def test_the_route_is_reported_and_every_control_enforced(contain, backend):
    report = contain(["true"]).report
    assert (report["verdict"], report["route"]) == ("passed", None if backend == "landlock" else contain.route)
    assert [report["controls"][name] for name in ("environment", "files", "network")] == ["enforced"] * 3


@pytest.mark.parametrize(
    ("in_ci", "has_sudo", "route"), [(True, True, "sudo"), (True, False, "rootless"), (False, True, "rootless")]
)
def test_auto_picks_the_route(job, in_ci, has_sudo, route):
    if not has_sudo:
        job.revoke_sudo()
    report = job.contain(["true"], env={} if in_ci else {"CI": None, "GITHUB_ACTIONS": None}).report
    assert (report["verdict"], report["route"]) == ("passed", route)


def test_sudo_that_was_asked_for_and_is_refused_is_an_error(job):
    job.revoke_sudo()
    run = job.contain(["touch", "ran"], "--elevate", "sudo", "--allow-write", "ran")
    assert run.outcome == (125, "error")
    assert "sudo" in run.text
    assert not (job.workspace / "ran").exists()


@pytest.mark.parametrize("root", [False, True])
def test_a_machine_where_no_route_works_refuses_namespaces_with_advice(job, root):
    # As in a default container job: no capabilities, no sudo, and no further user namespace. The limit that is
    # lowered here belongs to the new user namespace alone.
    job.revoke_sudo()
    drop = "setpriv --bounding-set=-all --inh-caps=-all --ambient-caps=-all"
    container = ["unshare", "--map-current-user", "--keep-caps", "sh", "-ec"]
    container += [f'echo 0 > /proc/sys/user/max_user_namespaces; exec {drop} "$@"', "sh"]
    command = ["sh", "-c", "echo RAN$((1 + 1))"]
    assert job.bare([*container, *command], root=root).stdout == "RAN2\n"
    run = job.contain(command, "--backend", "namespaces", through=container, root=root)
    assert run.outcome == (125, "error")
    assert "RAN2" not in run.text
    assert "namespace" in run.text
    assert "SYS_ADMIN" in run.text, run


@pytest.mark.every_backend
def test_no_capabilities_and_the_callers_uid(job, contain, backend):
    # With none permitted, none can be ambient.
    fields = ["CapInh", "CapPrm", "CapEff", "CapBnd", "Seccomp:"]
    probe = job.probe(f"""
        import ctypes
        no_new_privs = ctypes.CDLL(None).prctl(39, 0, 0, 0, 0)
        answer([os.getresuid(), [int(status(field), 16) for field in {fields}], no_new_privs])""")
    assert job.bare(probe, root=True).answer[1][2] != 0
    uid = 0 if contain.route == "root" or (contain.route, backend) == ("rootless", "gvisor") else UID
    # Only privilege can empty the bounding set. With no_new_privs it is never drawn on.
    bounding = job.bare(probe).answer[1][3] if backend == "landlock" and uid != 0 else 0
    assert contain(probe).answer == [[uid] * 3, [0, 0, 0, bounding, 2], 1]


@pytest.mark.every_backend
def test_sudo_does_not_work_inside(job):
    command = ["sh", "-c", "echo uid:$(sudo -n id -u):"]
    assert "uid:0:" in job.bare(command).stdout
    assert "uid::" in job.contain(command, "--elevate", "sudo").stdout


@pytest.mark.every_backend(but="landlock")
def test_the_docker_group_is_not_held(job, contain):
    probe = job.probe(f"answer({DOCKER_GID} in os.getgroups())")
    assert job.bare(probe).answer is True
    assert contain(probe).answer is False


@pytest.mark.every_backend
def test_dangerous_calls_fail_so_that_programs_fall_back(job, contain):
    column = ["x86_64", "aarch64"].index(platform.machine())
    calls = {label: [NUMBERS[name][column], *map(int, args)] for label, (name, args, _) in CALLS.items()}
    # The new user namespace would take root's rights from the calls after it.
    calls["user namespace"] = calls.pop("user namespace")
    probe = job.probe(f"""
        import ctypes
        libc = ctypes.CDLL(None, use_errno=True)
        def call(words):
            failed = libc.syscall(*map(ctypes.c_long, words + [0] * 5)) < 0
            return errno.errorcode[ctypes.get_errno()] if failed else "done"
        answer({{label: call(words) for label, words in {calls}.items()}})""")
    bare, contained = job.bare(probe, root=True).answer, contain(probe).answer
    assert {label: got for label, got in contained.items() if got not in CALLS[label][2].split()} == {}
    assert {label: got for label, got in bare.items() if got == contained[label]} == {}


@pytest.mark.every_backend
def test_other_processes_and_their_ipc_are_out_of_sight(job, contain):
    neighbour = job.start(["sleep", "60"]).process.pid
    segment = job.bare(["ipcmk", "--shmem", "1024"]).stdout.split()[-1]
    probe = job.probe(f"""
        lines = [read(f"/proc/{{pid}}/cmdline") for pid in os.listdir("/proc") if pid.isdigit()]
        segments = read("/proc/sysvipc/shm").splitlines()[1:]
        answer([any(line.startswith("sleep") for line in lines), attempt(os.kill, {neighbour}, 0), bool(segments)])""")
    assert job.bare(probe).answer == [True, None, True]
    assert contain(probe).answer == [False, "ESRCH", False]
    job.bare(["ipcrm", "--shmem-id", segment])


@pytest.mark.every_backend(but="gvisor landlock")
def test_the_sandboxs_init_cannot_be_inspected(job, contain):
    probe = job.probe("answer([os.getpid() > 1, read('/proc/1/mem'), attempt(os.readlink, '/proc/1/fd/0')])")
    has_init, *attempts = contain(probe).answer
    assert has_init
    assert attempts == ["EACCES", "EACCES"]


@pytest.mark.every_backend
def test_inherited_descriptors_are_closed(job, contain):
    with socket.create_connection((PRIVATE[0], 7)) as peer, open(job.credentials[1]) as file:
        inherited = [peer.fileno(), file.fileno()]
        probe = job.probe("answer([fd for fd in range(3, 1024) if attempt(os.fstat, fd) != 'EBADF'])")
        assert job.bare(probe, pass_fds=inherited).answer == sorted(inherited)
        assert contain(probe, pass_fds=inherited).answer == []


@pytest.mark.every_backend
def test_no_folder_is_held_open_while_the_command_is_looked_up(job, contain):
    def look_up_dot(folders):
        return contain(["."], "--env", f"PATH={':'.join(folders)}").code

    is_a_folder, not_found = 126, 127
    assert look_up_dot(["/proc/self/cwd"]) == is_a_folder
    assert look_up_dot(f"/proc/self/fd/{number}" for number in range(100)) == not_found


@pytest.mark.every_backend
def test_the_command_has_no_hold_on_the_callers_terminal(job, contain, backend):
    probe = job.probe("answer([attempt(lambda: os.open('/dev/tty', os.O_RDWR) > 0), os.isatty(0)])")
    controller, terminal = os.openpty()
    how = {"stdin": terminal, "start_new_session": False}
    try:
        assert job.bare(["setsid", "--ctty", *probe], **how).answer == [True, True]
        refusal, is_terminal = contain(probe, through=["setsid", "--ctty"], **how).answer
        assert (refusal, is_terminal) == ("EIO" if backend == "gvisor" else "ENXIO", False)
    finally:
        os.close(controller)
        os.close(terminal)


@pytest.mark.every_backend
def test_only_harmless_devices_are_there(job, contain, backend):
    probe = job.probe("answer(os.listdir('/dev'))")
    needed = {"null", "zero", "random", "urandom", "tty", "ptmx", "pts", "shm", "fd", "stdin", "stdout", "stderr"}
    assert set(job.bare(probe).answer) - needed - {"full"}
    emulated = {"fuse"} if backend == "gvisor" else set()
    assert set(contain(probe).answer) - {"full", "mqueue"} - emulated == needed


@pytest.mark.parametrize("program", ["sudo", "git"])
def test_no_program_from_the_checkout_runs_outside(job, program):
    marker = job.temp / "ran-outside"
    job.write(f"bin/{program}", f"#!/bin/sh\ntouch {marker}\n").chmod(0o755)
    job.git("config", "core.fsmonitor", str(job.workspace / "bin" / program))
    job.env["PATH"] = f"{job.workspace}/bin:bin:{job.env['PATH']}"
    assert job.contain(["sh", "-c", "echo > README.md"], "--elevate", "sudo").outcome == (0, "passed")
    assert not marker.exists()
    job.bare(["sh", "-c", program])
    assert marker.exists()


def test_a_sudo_that_logs_its_input_never_sees_the_plan(job):
    SUDO_RULE.write_text(SUDO_RULE.read_text() + "Defaults log_input, iolog_dir=/var/tmp/sudo-io, !compress_io\n")
    run = job.contain(["true"], "--allow-env", "PAYMENTS_API_KEY")
    logs = [path.read_bytes() for path in Path("/var/tmp/sudo-io").rglob("*") if path.is_file()]
    # sudo-rs keeps no such log, so it stays usable.
    expected = ("sudo", False) if "sudo-rs" in job.bare(["sudo", "--version"]).text else ("rootless", True)
    assert (run.report["route"], bool(logs)) == expected
    assert [log for log in logs if b"PAYMENTS" in log or b"Build" in log] == []
