"""A real container, made by runc as the runner has Docker make one for a job. Its network is the lab's."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness.job import BINARY, HOME, NEWEST_NODE, TOOLS, UID
from harness.run import Run

CAPABILITIES = """CHOWN DAC_OVERRIDE FSETID FOWNER MKNOD NET_RAW SETGID SETUID SETFCAP SETPCAP NET_BIND_SERVICE
    SYS_CHROOT KILL AUDIT_WRITE"""
# Podman's list of allowed calls is at hand. Docker's lacks these.
PODMAN_PROFILE = Path("/usr/share/containers/seccomp.json")
ONLY_PODMAN = """clone clone3 fsconfig fsmount fsopen fspick get_mempolicy keyctl mbind mount mount_setattr move_mount
    open_tree pidfd_getfd pivot_root reboot set_mempolicy setns syslog umount umount2 unshare"""
NEW_NAMESPACES, ENOSYS = 0x7E020000, 38
# With read-only cgroups, runc makes none.
RUNC = """awk '$3 ~ /^cgroup/ { print $2 }' /proc/mounts | xargs -n1 mount -n -o remount,bind,ro
    exec runc --rootless=true "$@" """
TOOL_CACHE = HOME / "tool-cache"
# The runner changes a variable that starts with one of these.
PATHS = {
    HOME / "work/_temp/_github_home": "/github/home",
    HOME / "work/_temp/_github_workflow": "/github/workflow",
    HOME / "work": "/__w",
    TOOL_CACHE: "/__t",
}
INSTALLED = "/usr/local/bin/contain-tests"
DOCKERS_RESOLVER = "127.0.0.11"


def inside(value):
    text = str(value)
    host = next((host for host in PATHS if f"{text}/".startswith(f"{host}/")), None)
    return PATHS[host] + text.removeprefix(str(host)) if host else text


def seccomp():
    rules = json.loads(PODMAN_PROFILE.read_text())["syscalls"]
    plain = [rule for rule in rules if rule["action"] == "SCMP_ACT_ALLOW" and not rule["includes"].get("caps")]
    allowed = {name for rule in plain for name in rule["names"]} - set(ONLY_PODMAN.split())
    no_namespace = {"index": 0, "value": NEW_NAMESPACES, "valueTwo": 0, "op": "SCMP_CMP_MASKED_EQ"}
    calls = [
        {"names": sorted(allowed), "action": "SCMP_ACT_ALLOW"},
        {"names": ["clone"], "action": "SCMP_ACT_ALLOW", "args": [no_namespace]},
        {"names": ["clone3"], "action": "SCMP_ACT_ERRNO", "errnoRet": ENOSYS},
    ]
    return {"defaultAction": "SCMP_ACT_ERRNO", "syscalls": calls}


def make_image(root):
    """Busybox, bash and Python: no compiler, git, curl, sudo or certificates. The libraries are mounted."""
    for folder in ("usr/bin", "usr/local/bin", "etc", "run", "var", "root", "tmp", "var/tmp"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for folder in ("tmp", "var/tmp"):
        (root / folder).chmod(0o1777)
    for link, target in {"bin": "usr/bin", "lib": "usr/lib", "lib64": "usr/lib64", "var/run": "/run"}.items():
        (root / link).symlink_to(target)
    for program in ("busybox", "bash", "python3"):
        shutil.copy(f"/usr/bin/{program}", root / "usr/bin")
    subprocess.run(["chroot", root, "/usr/bin/busybox", "--install", "-s", "/usr/bin"], check=True)
    shutil.copy(BINARY, f"{root}{INSTALLED}")
    files = {
        "passwd": "root:x:0:0::/root:/bin/sh",
        "hosts": "127.0.0.1 localhost\n::1 localhost",
        "resolv.conf": f"nameserver {DOCKERS_RESOLVER}\noptions ndots:0",
        "os-release": "ID=lab",
    }
    for name, text in files.items():
        (root / "etc" / name).write_text(text + "\n")


def mounts():
    def made(kind, place, *options):
        return {"type": kind, "source": kind, "destination": place, "options": ["nosuid", *options]}

    def bound(source, place, *options):
        return {"type": "bind", "source": str(source), "destination": str(place), "options": ["rbind", *options]}

    return [
        made("proc", "/proc"),
        made("sysfs", "/sys", "ro"),
        made("tmpfs", "/dev", "mode=755"),
        made("devpts", "/dev/pts", "newinstance", "ptmxmode=0666"),
        made("tmpfs", "/dev/shm", "noexec", "mode=1777", "size=64m"),
        *(bound(folder, folder, "ro") for folder in ("/usr/lib", "/usr/lib64", TOOLS / "venv")),
        *(bound(host, place) for host, place in PATHS.items()),
        bound(HOME / "work/_temp", "/__w/_temp"),
        bound(NEWEST_NODE.parent, "/__e/node24", "ro"),
    ]


class JobContainer:
    """With `is_strict`, it is a restricted pod: no capability, none to gain, and a read-only image."""

    def __init__(self, job, uid, is_strict=False):
        self.job, self.folder = job, Path(tempfile.mkdtemp(dir="/var/tmp"))
        self.image, self.root = self.folder / "image", self.folder / "root"
        for folder in (*PATHS, self.root, self.folder / "upper", self.folder / "work"):
            folder.mkdir(parents=True, exist_ok=True)
        make_image(self.image)
        layers = f"lowerdir={self.image},upperdir={self.folder}/upper,workdir={self.folder}/work"
        subprocess.run(["mount", "-n", "-t", "overlay", "-o", layers, "image", self.root], check=True)
        kept = [] if is_strict else [f"CAP_{name}" for name in CAPABILITIES.split()]
        self.process = {
            "user": {"uid": uid, "gid": uid},
            "capabilities": dict.fromkeys(["bounding", *(["effective", "permitted"] if uid == 0 else [])], kept),
            "noNewPrivileges": is_strict,
        }
        config = {
            "ociVersion": "1.0.2",
            "root": {"path": str(self.root), "readonly": is_strict},
            "hostname": "3f2a9c1d7e3b",
            "process": self.process | {"args": ["/bin/tail", "-f", "/dev/null"], "cwd": "/"},
            "mounts": mounts(),
            "linux": {
                "namespaces": [{"type": kind} for kind in ("pid", "ipc", "uts", "mount")],
                "seccomp": seccomp(),
                "maskedPaths": ["/proc/kcore", "/proc/keys", "/proc/timer_list", "/sys/firmware"],
                "readonlyPaths": ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"],
            },
        }
        (self.folder / "config.json").write_text(json.dumps(config))
        with open(self.folder / "log", "w") as log:
            started = subprocess.run(self._runc("run", "--detach", "--bundle", self.folder), stdout=log, stderr=log)
        assert started.returncode == 0, (self.folder / "log").read_text()

    def _runc(self, *words):
        return ["unshare", "--mount", "sh", "-ec", RUNC, "runc", "--root", self.folder / "state", *words, "job"]

    def start(self, command, env=None, out=None):
        """As `docker exec` runs a step. The runner's user owns the job's folders, whoever the container's is."""
        subprocess.run(["chown", "-hR", f"{UID}:{UID}", HOME], stderr=subprocess.DEVNULL, check=False)
        own = {"PATH": f"{TOOLS}/venv/bin:/usr/local/bin:/usr/bin", "HOME": "/github/home", "USER": None}
        variables = self.job.env | own | {"RUNNER_TOOL_CACHE": TOOL_CACHE} | (env or {})
        step = {
            "args": list(map(inside, command)),
            "cwd": inside(self.job.workspace),
            "env": [f"{name}={inside(value)}" for name, value in variables.items() if value is not None],
        }
        (self.folder / "step.json").write_text(json.dumps(self.process | step))
        words = self._runc("exec", "--process", self.folder / "step.json")
        process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        return Run(process, out)

    def run(self, *args, **how):
        return self.start(*args, **how).wait()

    def contain(self, command, *options):
        out = self.job.temp / "result"
        return self.run([INSTALLED, "run", "--out", out, *options, "--", *command], out=out)

    def close(self):
        subprocess.run(self._runc("delete", "--force"), check=True)
        subprocess.run(["umount", "-n", self.root], check=True)
        shutil.rmtree(self.folder)
