"""`workflow fix` moves a background start and its wait into `start` and `wait-for`, or says why not."""

import textwrap

import pytest
import yaml

PATH = ".github/workflows/ci.yml"
BEFORE = """\
on: push
jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - run: |  # the app
          npm run build
          nohup npm start > app.log 2>&1 &
        working-directory: web
        env:
          MODE: it's a test
          KEY: ${{ secrets.KEY }}

      - name: Wait
        run: npx wait-on -t 120000 http-get://localhost:3000/health tcp:9229

      - run: pip install pytest

      # The tests
      - run: pytest generated
"""
AFTER = """\
on: push
jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      # the app
      - run: npm run build
        working-directory: web
        env:
          MODE: it's a test
          KEY: ${{ secrets.KEY }}

      - run: pip install pytest

      # The tests
      - uses: org/contain-tests@v1
        with:
          tests: generated/**
          shell: bash -e
          start: |
            cd web
            export MODE="it's a test"
            npm start
          wait-for: |
            http://localhost:3000/health
            localhost:9229
          wait-timeout: '120s'
          run: pytest generated
"""
URL = "http://localhost:3000"
WAIT = f"npx wait-on {URL}"


def fix(job, *steps):
    """A step is its script, or all of its keys."""
    steps = [{"run": textwrap.dedent(step)} if isinstance(step, str) else step for step in steps]
    document = {"on": "push", "jobs": {"test": {"runs-on": "ubuntu-latest", "steps": steps}}}
    path = job.write(PATH, yaml.safe_dump(document, sort_keys=False))
    run = job.tool("workflow", "fix", "--tests", "generated/**")
    assert run.code == 0, run.text
    return run, steps, yaml.safe_load(path.read_text())["jobs"]["test"]["steps"]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_only_the_start_and_its_wait_leave_their_steps(job, newline):
    path = job.write(PATH, BEFORE.replace("\n", newline).encode())
    runs = [job.tool("workflow", "fix", "--tests", "generated/**") for _ in range(2)]
    assert path.read_bytes() == AFTER.replace("\n", newline).encode(), runs[0].text
    assert "starts the app without KEY" in runs[0].text
    assert job.bare(["actionlint", "-shellcheck=", "-pyflakes=", path]).code == 0


@pytest.mark.parametrize(
    ("script", "start", "target"),
    [
        (f"npm start & {WAIT}", "npm start", URL),
        (f"(PORT=3000 nohup node app.js &>/dev/null &)\nyarn wait-on {URL}", "PORT=3000 node app.js", URL),
        (f"cd web && npm start &\nuntil curl -sf {URL}; do sleep 1; done", "cd web && npm start", URL),
        (f"./app &\ntimeout 30 bash -c 'until curl -s {URL} >/dev/null; do sleep 1; done'", "./app", URL),
        (f"./app &\nfor i in $(seq 1 30); do\n  curl -f {URL} && break\n  echo $i; sleep 1\ndone", "./app", URL),
        (f"./app &\nsleep 3\ncurl --retry 5 --retry-connrefused {URL}", "./app", URL),
        ("./app &\nwhile ! nc -z localhost 81; do sleep 0.1; done", "./app", "localhost:81"),
        ("./app &\n./wait-for-it.sh 127.0.0.1:81 -t 9", "./app", "127.0.0.1:81"),
        ("python manage.py runserver 0.0.0.0:81 &\nsleep 5", "python manage.py runserver 0.0.0.0:81", "localhost:81"),
        ("uvicorn shop:app &\nsleep 5", "uvicorn shop:app", "localhost:8000"),
    ],
)
def test_the_usual_forms_in_the_same_step_and_in_an_earlier_one(job, script, start, target):
    for steps in ([f"{script}\npytest"], [script, "pytest"]):
        run, _, [step] = fix(job, *steps)
        assert [step["with"].get(name) for name in ("start", "wait-for", "run")] == [start, target, "pytest"], run.text


def test_the_pid_and_the_kill_go_and_settings_serve_both(job):
    _, _, [step] = fix(job, f"export A=1\n./app &\nPID=$!\n{WAIT}\npytest\nkill $PID")
    assert (step["with"]["start"], step["with"]["run"]) == ("export A=1\n./app\n", "export A=1\npytest\n")


def test_a_wait_that_is_joined_to_the_tests(job):
    _, _, [step] = fix(job, f"npm start & {WAIT} && pytest -q")
    assert [step["with"][name] for name in ("start", "wait-for", "run")] == ["npm start", URL, "pytest -q"]


def test_what_follows_a_loop_that_exits_goes_with_it(job):
    loop = f"for i in $(seq 1 30); do curl -sf {URL} && exit 0; sleep 3; done\ncat app.log\nexit 1"
    _, _, [step] = fix(job, f"npm run start:test >app.log &\n{loop}", "pytest")
    assert [step["with"][name] for name in ("start", "wait-for", "wait-timeout")] == ["npm run start:test", URL, "90s"]


def test_a_sleep_stays_while_the_port_is_unknown(job):
    run, _, [step] = fix(job, "npm start &", "sleep 5", "pytest")
    assert (step["with"]["start"], step["with"]["run"]) == ("npm start", "sleep 5\npytest\n")
    assert "wait-for" not in step["with"] and "Put its address in `wait-for`" in run.text


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        (["npm start &"], [], "nothing says where it listens"),
        (["./api &\n./web &", WAIT], [], "several things"),
        (["gunicorn --daemon shop:app", WAIT], [], "daemon"),
        (["if true; then ./app & fi", WAIT], [], "branch"),
        (["docker compose up -d", WAIT], [], "a container"),
        ([f"./app &\nfor i in 1 2; do curl {URL} && UP=1; done\n[ $UP = 1 ]"], [], "uses $UP"),
        (["sudo ./app &", WAIT], [], "calls sudo"),
        (["npx serve &", WAIT], [], "download serve"),
        (["./app --key ${{ secrets.KEY }} &", WAIT], [], "pastes a secret"),
        ([{"run": "./app &", "env": {"REF": "${{ github.head_ref }}"}}, WAIT], [], "only at run time"),
        ([{"run": "./app &", "if": "matrix.e2e"}, WAIT], [], "has an `if`"),
        (["./app &", WAIT, f"curl -X POST {URL}/seed"], [], 'step 3" may use it too'),
        (["./app &", WAIT, f"curl -f {URL}/orders"], [], 'step 3" may use it too'),
        (["./app &", "sleep 3", "./wait-for-it.sh localhost:5432"], [], 'step 3" may use it too'),
        (["./app &", WAIT], ["lhci autorun"], 'step 4" may use it too'),
        (["./app &", WAIT], [{"uses": "zaproxy/action-baseline@v1"}], "not certain what"),
        (["./app >app.log &", WAIT], ["cat app.log"], "uses app.log"),
        (["./app &\necho $! >pid.txt", WAIT], ["kill $(cat pid.txt)"], "uses pid.txt"),
    ],
)
def test_what_is_not_sure_stays_and_is_explained(job, before, after, reason):
    run, old, new = fix(job, *before, "pytest", *after)
    tests = new.pop(len(before))
    assert new == old[: len(before)] + old[len(before) + 1 :] and "start" not in tests["with"]
    assert reason in run.text and "`start` input" in run.text and "`allow-net`" in run.text, run.text


def test_a_script_that_prepares_for_its_app_is_kept_whole(job):
    script = f"python manage.py migrate\n./app &\n{WAIT}\npytest"
    run, _, [step] = fix(job, script)
    assert step["with"]["run"] == script and "start" not in step["with"] and "come before it" in run.text


def test_a_display_or_a_cache_is_no_app(job):
    run, old, new = fix(job, "Xvfb :99 &\nredis-server --daemonize yes\nsleep 2", "echo 'a & b' 2>&1 && pytest")
    assert new[0] == old[0] and "start" not in new[1]["with"] and "background" not in run.text


def test_what_it_writes_runs(job):
    job.write("site/index.html", "pong")
    job.write("generated/test_a.py", "import urllib.request as r\ndef test_a(): r.urlopen('http://localhost:8123')")
    server = {"run": "python3 -m http.server $PORT &", "working-directory": "site", "env": {"PORT": "8123"}}
    _, _, [step] = fix(job, server, "until curl -s localhost:8123/index.html; do sleep 1; done", "pytest -q generated")
    inputs = step["with"]
    run = job.contain(["sh", "-c", inputs["run"]], "--start", inputs["start"], "--wait-for", inputs["wait-for"])
    assert run.code == 0 and '"GET /index.html HTTP/1.1" 200' in run.stored("app.log").replace("/1.0", "/1.1")
