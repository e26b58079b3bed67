"""`--start` and `--wait-for`: the app's life, from its start to its last words."""

import signal
import subprocess

import pytest

from harness import PRIVATE, PUBLIC, SECRET, SLOWDOWN, obeyed, processes, wait_until
from harness.servers import tcp_server
from output.test_terminal import Person

# Its arguments are Python, run once its port is bound. It writes its last words a moment after SIGTERM.
SERVER = """
import http.server, os, signal, socket, ssl, sys, time

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/crash":
            os._exit(7)
        self.send_response(status())
        self.end_headers()

def last_words(*_):
    time.sleep(0.3)
    open("last-words", "a").write("written")
    os._exit(0)

def daemonise():
    for _ in range(2):
        if os.fork():
            os._exit(0)
        os.setsid()
    os.closerange(0, 3)
    for _ in range(3):
        os.open("/dev/null", os.O_RDWR)

status = lambda: 404
host = os.environ.get("HOST", "127.0.0.1")
http.server.HTTPServer.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
server = http.server.HTTPServer((host, 8080), Handler)
if os.environ.get("LAST_WORDS"):
    signal.signal(signal.SIGTERM, last_words)
exec("\\n".join(sys.argv[1:]))
server.serve_forever()
"""
URL = "http://localhost:8080/health"
APP = ["--start", "python3 shop_server.py", "--wait-for", URL]
RAN = ["sh", "-c", "echo RAN$((1 + 1))"]


@pytest.fixture(autouse=True)
def server(job):
    job.write("shop_server.py", SERVER)


def warnings(run):
    return " ".join(note["text"] for note in run.report["notes"] if note["level"] == "warning")


@pytest.mark.every_backend
def test_a_daemon_is_awaited_and_stopped_and_the_tests_leftovers_are_not_the_apps(job, contain):
    script = """echo "app: $CONTAIN_TESTS_APP [$PAYMENTS_API_KEY] [$(cat)]"
        env -i LAST_WORDS=1 /usr/bin/python3 shop_server.py 'daemonise()'"""
    tests = 'echo "tests: [$CONTAIN_TESTS_APP] $(cat)"; curl -so /dev/null localhost:8080 || exit; sleep 99 & exit 3'
    options = ["--start", script, "--wait-for", URL, "--allow-write", "last-words"]
    run = contain(["sh", "-c", tests], *options, input=b"typed")
    assert (run.outcome, run.subjects("process-left")) == ((3, "failed"), ["sleep"]), run
    assert "tests: [] typed" in run.text and run.stored("app.log") == "app: 1 [] []\n"
    assert (job.workspace / "last-words").read_text() == "written"
    assert (run.events("connect"), processes("shop_server"), "app" in warnings(run)) == ([], {}, False)


def test_the_command_keeps_its_place_and_its_errors(job):
    look = "import signal; answer([os.getsid(0) == os.getpid(), status('SigBlk'), status('Seccomp'), dict(os.environ),"
    probe = job.probe("import os\n" + look + " os.listdir('/proc/self/fd')])")
    assert job.contain(probe, *APP).answer == job.contain(probe).answer
    assert job.contain(["sh", "-c", "kill -KILL 0"], *APP).outcome == (137, "failed")
    missing = job.contain(["no-such-runner"], *APP)
    assert missing.code == 127 and "no-such-runner: command not found" in missing.text


def test_the_app_is_under_the_policy(job, far):
    job.write("call.py", job.probe(f"answer([tcp({PUBLIC!r}, 443), status('Seccomp'), read('.env')])")[-1])
    run = job.contain(["true"], "--start", "python3 call.py; python3 shop_server.py", "--wait-for", URL)
    assert (run.code, run.subjects("egress-denied"), far.seen) == (123, [f"{PUBLIC}:443"], [])
    assert '["ECONNREFUSED", "2", "ENOENT"]' in run.stored("app.log")


@pytest.mark.every_backend
def test_an_app_that_dies_keeps_the_tests_from_starting(job):
    run = job.contain(RAN, "--start", "(sleep 0.2; echo gone$((6 * 7)); exit 3) &", "--wait-for", URL)
    assert run.outcome == (125, "error") and run.seconds < 20 * SLOWDOWN, run
    assert "the app ended" in run.text and "| gone42" in run.text and "RAN2" not in run.text


def test_a_script_may_prepare_and_end_but_not_fail(job):
    assert job.contain(RAN, "--start", "touch prepared", *APP).outcome == (0, "passed")
    run = job.contain(RAN, "--start", "sleep 99", "--start", "(sleep 0.2; exit 4) &", "--wait-for", URL)
    assert run.code == 125 and "the app (`(sleep 0.2; exit 4) &`) ended with status 4" in run.text, run


def test_the_actions_start_is_one_script_and_its_wait_is_a_list(job):
    start = "cat >note <<EOF\n  indented\n\nEOF\npython3 shop_server.py\n"
    inputs = {"START": start, "WAIT_FOR": f"localhost:8080\r\n\r\n{URL}\n", "WAIT_TIMEOUT": "1 min", "RUN": "cat note"}
    run = job.tool("action", env={f"CONTAIN_TESTS_INPUT_{name}": value for name, value in inputs.items()})
    assert run.code == 0 and "\n  indented\n\n" in run.stdout, run


def test_a_script_needs_no_wait(job):
    run = job.contain(["sh", "-c", "until test -e up; do sleep 0.05; done"], "--start", "touch up\r\nsleep 99\r\n")
    assert (run.outcome, run.report["findings"], warnings(run)) == ((0, "passed"), [], "")


@pytest.mark.parametrize(
    ("script", "words"),
    [("python3 shop_server.py &", "ended with status 7"), ("python3 shop_server.py & sleep 99", "stopped listening")],
)
def test_a_later_death_is_told(job, script, words):
    run = job.contain(["sh", "-c", "curl -s localhost:8080/crash; sleep 0.3"], "--start", script, "--wait-for", URL)
    assert run.code == 0 and f"While the tests ran, the app {words}" in warnings(run), run


def test_a_server_of_the_runners_is_not_the_app(job):
    with tcp_server(port=8080) as other:
        run = job.contain(RAN, "--start", "sleep 99", "--wait-for", "localhost:8080", "--wait-timeout", "300ms")
        assert (run.code, other.seen, run.events("connect")) == (125, [], []), run
        assert "raise wait-timeout" in run.text and "does not count" in run.text and "RAN2" not in run.text
        alone = job.contain(RAN, "--wait-for", "localhost:8080")
    assert (alone.code, alone.events("connect"), (alone.out / "app.log").exists()) == (0, [], False)


def test_only_what_the_policy_allows_is_awaited(job, far):
    run = job.contain(RAN, *APP, "--wait-for", f"{PRIVATE[0]}:5432", "--wait-for", "db.corp.internal:80")
    assert (run.code, run.report["reached"]) == (0, []), run
    far.forget()
    for target in (f"{PUBLIC}:80", "http://api.payments.example/"):
        run = job.contain(RAN, "--wait-for", target)
        assert (run.code, run.report["findings"], far.reached(PUBLIC)) == (125, [], False), run
        assert "which the tests may not reach" in run.text


SLOW_STARTS = {
    "accepts before it answers": "time.sleep(0.6)",
    "forgets a connection": "held = server.socket.accept(); time.sleep(0.05)",
    "hangs up": "[server.socket.accept()[0].close() for _ in range(5)]",
    "answers 503": "due = time.time() + 0.5; status = lambda: 503 if time.time() < due else 200",
}


@pytest.mark.parametrize("how", SLOW_STARTS)
def test_a_url_is_ready_only_when_it_answers(job, how):
    note = 'open("at", "w").write(str(vars().get("due", time.time())))'
    script = f"HOST=::1 python3 shop_server.py '{SLOW_STARTS[how]}' '{note}'"
    run = job.contain(
        ["sh", "-c", "date +%s.%N; cat at"], "--start", script, "--wait-for", URL, env={"GITHUB_ACTIONS": None}
    )
    started, ready = map(float, run.stdout.split())
    assert 0 < started - ready < 0.25 * SLOWDOWN


def test_https_takes_the_apps_own_certificate(job):
    new = [
        "openssl",
        "req",
        "-x509",
        "-nodes",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-subj",
        "/CN=x",
    ]
    wrap = "tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER); tls.load_cert_chain('/tmp/c', '/tmp/k')"
    wrap += "; server.socket = tls.wrap_socket(server.socket, server_side=True)"
    script = f'{subprocess.list2cmdline(new)} -keyout /tmp/k -out /tmp/c\npython3 shop_server.py "{wrap}"'
    run = job.contain(RAN, "--start", script, "--wait-for", "https://localhost:8080/up?x=1")
    assert run.code == 0 and "GET /up?x=1 " in run.stored("app.log"), run


def test_the_log_is_redacted_searched_and_capped_and_is_no_test_output(job):
    job.commit(job.write("known", f"{SECRET}-oidc-token"[::-1]))
    script = """rev known; echo; echo '=== 3 failed in 0.1s ==='; echo 'test a ... FAILED'
        head -c 1000000 /dev/zero | tr '\\0' '\\n'; echo "$PAYMENTS_API_KEY"; echo the end; python3 shop_server.py"""
    run = job.contain(
        ["true"], "--start", script, "--wait-for", URL, "--output", "100KiB", "--decoy", "PAYMENTS_API_KEY"
    )
    log = run.stored("app.log")
    assert log.startswith("***\n") and "the log is cut here" in log and "the end" in log and len(log) <= 100 << 10
    assert [(it["rule"], "app.log" in it["message"]) for it in run.report["findings"]] == [("decoy-leaked", True)]
    assert run.report["tests"] is None and SECRET not in run.everything


def test_the_end_of_the_log_cannot_command_the_runner(job):
    script = r"""printf '::error::a\n ::add-mask::b\r::warning::c ##[error]d\n'
        python3 -c 'import os; os.environ["REGION"]'"""
    run = job.contain(RAN, "--start", script, "--wait-for", URL, "--tests", "*.py", env={"REGION": "eu"})
    assert (run.code, obeyed(run.text), run.findings("tests-not-run")) == (125, [], []) and "::add-mask::b" in run.text
    assert "--allow-env REGION" in run.text


def test_an_app_that_ignores_sigterm_is_killed(job):
    run = job.contain(["true"], "--start", "trap '' TERM; python3 shop_server.py", "--wait-for", URL)
    assert (run.code, run.report["findings"], processes("shop_server")) == (0, [], {})
    assert "did not end within 5 s" in warnings(run)


def test_the_wait_can_be_cancelled_or_run_out_of_time(job):
    options = ["--start", "echo up; sleep 99 &", "--wait-for", URL]
    run = job.launch(RAN, *options)
    assert wait_until(lambda: (run.out / "app.log").exists() and run.stored("app.log")), run
    run.process.send_signal(signal.SIGINT)
    assert run.wait().outcome == (130, "cancelled") and "the tests did not start" in run.text, run
    limited = job.contain(RAN, *options, "--timeout", "500ms")
    assert limited.outcome == (124, "limited") and "RAN2" not in run.text + limited.text


def test_a_cancelled_run_signals_the_tests_and_keeps_the_apps_last_words(job):
    tests = ["sh", "-c", "trap 'echo caught$((1 + 1)); exit' TERM; echo waiting$((1 + 1)); sleep 99 & wait"]
    run = job.launch(tests, *APP, "--env", "LAST_WORDS=1", "--allow-write", "last-words").wait_for("waiting2")
    run.process.terminate()
    assert run.wait().outcome == (143, "cancelled") and "caught2" in run.text and warnings(run) == ""
    assert (job.workspace / "last-words").read_text() == "written"


def test_at_a_terminal_ctrl_c_is_the_tests_once_they_run(job):
    person = Person(job, *APP, "--env", "PS1=ready> ", "--", "bash", "--norc")
    assert "no job control" not in person.see("ready> ")
    person.type("sh -c 'echo $((6 * 7))sleeping; exec sleep 99'\r")
    person.see("42sleeping")
    person.type("\x03")
    person.see("ready> ")
    person.type("curl -so /dev/null localhost:8080 && exit 5\r")
    assert person.status() == 5
    waiting = Person(job, "--start", "sleep 98", "--wait-for", URL, "--", "true")
    assert wait_until(lambda: "sleep 98 " in processes("sleep 98").values())
    waiting.type("\x03")
    assert waiting.status() == 130


@pytest.mark.parametrize(
    ("option", "words"),
    [("--wait-for=8080", "write a URL"), ("--wait-timeout=soon", "write a duration"), ("--start= ", "is empty")],
)
def test_a_mistaken_option_is_explained(job, option, words):
    run = job.contain(RAN, option)
    assert run.code == 125 and words in run.text, run
