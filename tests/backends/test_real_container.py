"""The default backend in a real container, with Docker's default capabilities and system calls."""

import json

import pytest

from harness import PRIVATE, PUBLIC, PUBLIC6, SECRET, UID
from harness.job_container import INSTALLED

USERS = {"root": (0, False), "user": (UID, False), "restricted-pod": (UID, True)}


@pytest.mark.parametrize("user", USERS)
def test_the_policy_holds(job, far, containers, user):
    container = containers(*USERS[user])
    token = job.write(container.root / "run/secrets/kubernetes.io/serviceaccount/token", SECRET)
    far.names["db"] = PRIVATE[0]
    probe = job.probe(f"""
        secrets = ["/var/{token.relative_to(container.root)}", "/__w/_temp/git-credentials-1.config", ".env"]
        write("README.md"), write("kept.txt", "kept"), write("/__t/planted"), write("/github/home/planted")
        answer([
            [tcp({PUBLIC!r}, 443), tcp({PUBLIC6!r}, 443), tcp("api.payments.example", 80), tcp("db", 8080)],
            [*map(leaks, secrets), SECRET in repr(os.environ), os.path.exists("/proc/1/cmdline")],
            os.getcwd(),
        ])""")
    written = [job.workspace / "kept.txt", job.temp / "_github_home/planted", job.env["HOME"] / "tool-cache/planted"]

    run = container.contain(probe, "--allow-write", "kept.txt")

    assert run.answer == [["ECONNREFUSED"] * 3 + ["pong"], [False] * 5, "/__w/shop/shop"]
    assert (run.outcome, run.report["backend"]) == ((123, "violated"), "landlock")
    assert run.subjects("egress-denied") == [f"{PUBLIC}:443", f"[{PUBLIC6}]:443", "api.payments.example:80"]
    assert (far.reached(PUBLIC), far.reached(PUBLIC6)) == (False, False)
    assert [path.exists() for path in written] == [True, False, False]
    assert ((job.workspace / "README.md").read_text(), list(job.temp.glob("contain-tests*"))) == ("shop\n", [])
    assert container.run(probe).answer[:2] == [["pong"] * 4, [True] * 5]
    assert all(path.exists() for path in written)


@pytest.mark.parametrize("user", ["root", "restricted-pod"])
def test_doctor_proves_the_backend_and_sends_nothing(job, far, containers, user):
    container = containers(*USERS[user])
    run = container.run([INSTALLED, "doctor", "--format", "json"])
    found = json.loads(run.stdout)
    assert (run.code, found["route"], far.seen) == (0, None, []), [it for it in found["checks"] if it["detail"]]
    assert [tried["backend"] for tried in found["backends"] if tried["works"]] == ["landlock"]
    others = [(check["control"], check["status"]) for check in found["checks"] if check["status"] != "proven"]
    assert others == [("network", "off"), ("network", "off"), ("kernel-audit", "unavailable")]
    assert [*job.temp.glob("contain-tests*"), *(container.root / "tmp").iterdir()] == []
