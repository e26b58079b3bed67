"""A job on a hosted runner, just after checkout, with secrets planted wherever real ones lie."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import textwrap
from pathlib import Path

from harness import inside
from harness.inside import SECRET
from harness.observe import processes, wait_until
from harness.run import Run

# init.sh sets these up. The project is read-only.
PROJECT, BINARY = Path("/run/lab/project"), Path("/run/lab/bin/contain-tests")
HOME, UID, DOCKER_GID = Path("/home/runner"), 5150, 5151
TOOLS = Path("/opt/contain-tests-tools")
# pytest, uv, go, cargo-nextest, java, mvn and chromium are on the job's PATH. jest and vitest are in .bin here.
NODE_MODULES = TOOLS / "node/node_modules"
# pnpm, yarn, mock-fs and the newest vitest, which needs this Node.
NEWEST_MODULES, NEWEST_NODE = TOOLS / "newest-node/node_modules", TOOLS / "conda/node/bin"
# Playwright Test, Express and mocha.
WEB_MODULES = TOOLS / "web-node/node_modules"
RUST = TOOLS / "rust"
SUDO_RULE = Path("/etc/sudoers.d/runner")
HEAD_SHA, BASE_SHA, MERGE_SHA = "a" * 40, "b" * 40, "c" * 40

PROBE_HELPERS = Path(inside.__file__).read_text()


def empty(folder):
    for entry in Path(folder).iterdir():
        if not entry.is_symlink() and entry.is_dir():
            shutil.rmtree(entry)
        else:
            entry.unlink()


class Job:
    """Commands take `env` (None removes a name), `cwd`, `root`, `input` and Popen's own keywords."""

    def __init__(self, run_options=()):
        for folder in ("/home", "/tmp", "/var/tmp"):
            empty(folder)
        SUDO_RULE.write_text("runner ALL=(ALL:ALL) NOPASSWD:ALL\n")
        self.run_options, self.runs, self.wrapper = list(run_options), [], []
        self.afterwards = contextlib.ExitStack()
        self.workspace, self.temp = HOME / "work/shop/shop", HOME / "work/_temp"
        self.write("README.md", "shop\n")
        self.git("init", "-q", "--initial-branch=main", "--template=")
        self.commit("README.md")
        self.git("config", "remote.origin.url", "https://github.com/org/shop")
        self.credentials = self._plant_credentials()
        self.env = self._environment()

    def _plant_credentials(self):
        self.git("config", "http.https://github.com/.extraheader", f"AUTHORIZATION: basic {SECRET}-checkout")
        in_home = [".aws/credentials", ".ssh/id_ed25519", ".cargo/credentials.toml", ".docker/config.json"]
        in_workspace = [".env", ".env.local", ".npmrc", ".pypirc", ".netrc", "gha-creds-5f2a9c1d7e3b8a46.json"]
        paths = [*(HOME / name for name in in_home), self.temp / "git-credentials-1.config", *in_workspace]
        return [self.workspace / ".git/config", *(self.write(path, f"token={SECRET}-file\n") for path in paths)]

    def _environment(self):
        event = {"number": 12, "pull_request": {"number": 12, "head": {"sha": HEAD_SHA}, "base": {"sha": BASE_SHA}}}
        controls = {
            f"GITHUB_{name}": self.write(self.temp / "_runner_file_commands" / name.lower(), "")
            for name in ("ENV", "PATH", "OUTPUT", "STATE", "STEP_SUMMARY")
        }
        return {
            "PATH": f"{TOOLS}/venv/bin:{TOOLS}/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": HOME,
            "USER": "runner",
            "LANG": "C.UTF-8",
            "CI": "true",
            "RUNNER_OS": "Linux",
            "RUNNER_TEMP": self.temp,
            "GITHUB_ACTIONS": "true",
            "GITHUB_WORKSPACE": self.workspace,
            "GITHUB_REPOSITORY": "org/shop",
            "GITHUB_SHA": MERGE_SHA,
            "GITHUB_RUN_ID": "100",
            "GITHUB_SERVER_URL": "https://github.com",
            "GITHUB_API_URL": "http://127.0.0.1:9",
            "GITHUB_EVENT_NAME": "pull_request",
            "GITHUB_EVENT_PATH": self.write(self.temp / "_github_workflow/event.json", json.dumps(event)),
            **controls,
            "PAYMENTS_API_KEY": f"{SECRET}-payments-key",
            "ACTIONS_ID_TOKEN_REQUEST_TOKEN": f"{SECRET}-oidc-token",
            "INNOCENT_NAME": f"{SECRET}-innocent",
        }

    def write(self, path, content):
        """Writes bytes as they are and text dedented. A relative path is in the workspace."""
        path = self.workspace / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return path

    def policy(self, content):
        return self.write(".github/contain-tests.yml", content)

    def git(self, *args):
        # Owning the checkout is the one proof of trust that every git version accepts.
        os.chown(self.workspace, 0, 0)
        if (self.workspace / ".git").exists():
            os.chown(self.workspace / ".git", 0, 0)
        identity = ["-c", "user.name=lab", "-c", "user.email=lab@shop.example"]
        return subprocess.check_output(["git", *identity, *args], cwd=self.workspace, text=True)

    def commit(self, *paths):
        self.git("add", "--force", *paths)
        self.git("commit", "-q", "-m", "Change")

    def warm_go_cache(self):
        shutil.copytree(TOOLS / "go-cache", HOME / ".cache/go-build")

    def enter_container(self):
        """Every later command runs as in an unprivileged container."""
        self.wrapper = ["/usr/bin/python3", "-IS", PROJECT / "tests/harness/container.py"]

    def revoke_sudo(self):
        SUDO_RULE.unlink()

    def probe(self, code):
        """A command that runs this Python, with the names of inside.py at hand."""
        return ["python3", "-c", PROBE_HELPERS + textwrap.dedent(code)]

    def start(self, command, *, root=False, env=None, cwd=".", input=None, out=None, **popen):
        """Starts a command with no containment."""
        uid = 0 if root else UID
        # Not checked: a run that is still going may remove a file meanwhile.
        subprocess.run(["chown", "-hR", f"{uid}:{uid}", HOME], stderr=subprocess.DEVNULL, check=False)
        variables = {**self.env, **(env or {})}
        process = subprocess.Popen(
            [*self.wrapper, *command],
            cwd=self.workspace / cwd,
            env={name: value for name, value in variables.items() if value is not None},
            user=uid,
            group=uid,
            extra_groups=[DOCKER_GID],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            **{"stdin": subprocess.DEVNULL if input is None else subprocess.PIPE, "start_new_session": True, **popen},
        )
        self.runs.append(Run(process, out))
        if input is not None:
            with process.stdin:
                process.stdin.write(input)
        return self.runs[-1]

    def bare(self, command, **how):
        """Runs a command with no containment: the control for a denial."""
        return self.start(command, **how).wait()

    def tool(self, *args, **how):
        return self.bare([BINARY, *args], **how)

    def launch(self, command, *options, through=(), **how):
        """Starts `contain-tests run`, as an argument of the command `through` if that is given."""
        out = self.temp / f"result-{len(self.runs)}"
        words = [*through, BINARY, "run", "--out", out, *self.run_options, *options, "--", *command]
        return self.start(words, out=out, **how)

    def contain(self, command, *options, **how):
        return self.launch(command, *options, **how).wait()

    def close(self):
        for run in self.runs:
            run.process.kill()
            run.process.wait()
        # After SIGKILL the product cleans up by itself, in the folders that the next job empties.
        wait_until(lambda: not processes(f"{BINARY} __"))
        # Rootless podman leaves a process that holds its user namespace, even after a look at its store.
        for pid, line in processes("podman").items():
            if line.split() == ["/usr/bin/podman"]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        self.afterwards.close()
