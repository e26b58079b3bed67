"""`--image`: the user's files in place of the runner's, under the same policy."""

import sysconfig
from pathlib import Path

import pytest

from harness import HOME, PUBLIC, SECRET, UID

NAME = "localhost/tests:1"


@pytest.mark.parametrize("driver", ["vfs", "overlay"])
@pytest.mark.parametrize("elevate", ["sudo", "never"])
def test_an_image_with_no_c_library_runs_under_the_policy(job, far, store, driver, elevate):
    options = store.add(NAME, driver=driver)
    script = f"""cat /etc/image-name; echo; id -un; id -u; pwd; echo $HOME
        for path in /usr/bin/python3 /opt .env {HOME}/.aws/credentials; do test -e $path && echo sees $path; done
        touch /bin/x 2>/dev/null || echo read-only
        env; echo changed > README.md; echo kept > kept.txt; nc {PUBLIC} 443 </dev/null 2>/dev/null"""
    run = job.contain(
        ["sh", "-c", script], *options, "--elevate", elevate, "--allow-write", "kept.txt", env={"GITHUB_ACTIONS": None}
    )
    assert run.stdout.splitlines()[:6] == [NAME, "runner", str(UID), str(job.workspace), str(HOME), "read-only"], run
    assert (run.outcome, run.subjects("egress-denied"), far.seen) == ((123, "violated"), [f"{PUBLIC}:443"], [])
    assert [(job.workspace / name).read_text() for name in ("README.md", "kept.txt")] == ["shop\n", "kept\n"]
    assert SECRET not in run.everything and "PAYMENTS_API_KEY=" not in run.stdout
    assert store.podman("ps", "--all", "--quiet") == ""


def test_the_images_variables_apply_unless_the_policy_chose_others(job, store):
    options = store.add(NAME, variables=["PATH=/app/bin:/bin", "FROM_IMAGE=yes", "MODE=image"])
    script = "echo =$PATH,$FROM_IMAGE,$MODE,$JAVA_HOME,$CI="
    run = job.contain(["sh", "-c", script], *options, "--env", "MODE=policy", env={"JAVA_HOME": "/usr/lib"})
    assert "=/app/bin:/bin,yes,policy,,true=" in run.text, run


def test_the_topmost_layer_wins_and_allowed_folders_are_shown(job, store):
    store.add(NAME, driver="overlay")
    job.write("context/new.txt", "new")
    job.write("context/Containerfile", f"FROM {NAME}\nCOPY new.txt /etc/image-name\n")
    store.podman("build", "--quiet", "--tag", "localhost/tests:2", "context")
    shown = job.write("/var/tmp/fixtures/data.txt", "+shown")
    options = ["--backend", "podman", "--image", "localhost/tests:2", "--allow-read", shown.parent]
    assert "new+shown" in job.contain(["cat", "/etc/image-name", shown], *options).text


def test_the_images_python_names_the_test_and_the_line(job, store):
    options = store.add(NAME, "/usr/bin/python3", files=[sysconfig.get_path("stdlib")])
    job.write(
        "test_shop.py",
        f"""\
        import socket, unittest
        class Shop(unittest.TestCase):
            def test_pay(self):
                with socket.socket() as peer: peer.connect_ex(("{PUBLIC}", 443))
        """,
    )
    run = job.contain(["python3", "-m", "unittest"], *options)
    [finding] = run.findings("egress-denied")
    assert (finding["test"], finding["line"]) == ("test_shop.py::Shop::test_pay", 4)


def test_the_images_ruby_names_the_test_and_the_line(job, store):
    folders = [*Path("/usr/lib").glob("*/ruby/[0-9]*"), *Path("/usr/lib/ruby").glob("[0-9]*")]
    [*_, minitest] = Path("/usr/lib/ruby/gems").glob("*/gems/minitest-*/lib")
    options = store.add(NAME, "/usr/bin/ruby", files=[*folders, minitest])
    job.write("test.rb", f"describe('shop') do\n  it('pays') {{ TCPSocket.new('{PUBLIC}', 443) }}\nend\n")
    run = job.contain(
        ["ruby", "--disable-gems", f"-I{minitest}", "-rsocket", "-rminitest/autorun", "test.rb"], *options
    )
    assert [(it["test"], it["line"]) for it in run.findings("egress-denied")] == [
        ("test.rb::shop#test_0001_pays", 2)
    ], run


def test_only_an_option_pulls_and_a_missing_image_is_an_error(job, store):
    store.add(NAME)
    job.write(HOME / ".docker/config.json", "{}")
    job.policy("version: 1\nbackend: podman\nimage: api.payments.example/tests:1\n")
    run = job.contain(["echo", "RAN"])
    assert run.outcome == (125, "error") and "podman pull api.payments.example/tests:1" in run.text
    assert "pinging" not in run.text
    run = job.contain(["echo", "RAN"], "--image", "api.payments.example/tests:2")
    assert run.outcome == (125, "error") and "cannot get the image" in run.text and "RAN" not in run.text
    assert "pinging" in run.text


def test_an_app_starts_in_an_image_with_no_bash(job, store):
    options = ["--start", "httpd -p 8080 -h /etc", "--wait-for", "http://localhost:8080/"]
    run = job.contain(["wget", "-qO-", "http://127.0.0.1:8080/image-name"], *store.add(NAME), *options)
    assert (run.outcome, run.report["findings"]) == ((0, "passed"), []) and NAME in run.stdout, run


@pytest.mark.parametrize("name", ["namespaces", "gvisor"])
def test_podmans_store_serves_the_other_backends(job, store, name):
    store.add(NAME, driver="overlay")
    run = job.contain(["cat", "/etc/image-name"], "--backend", name, "--image", NAME)
    assert run.report["backend"] == name and NAME in run.stdout, run
