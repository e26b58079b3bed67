"""What `workflow fix` writes, what it keeps, and what it leaves alone."""

import re
import textwrap

import pytest
import yaml

BEFORE = """\
# Café
on: push
env:
  BILLING: ${{ secrets.BILLING }}
  REGION: ${{ vars.REGION }}
  MODE: test
defaults:
  run:
    working-directory: app
jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - run:   ./start.sh   # spacing stays

      # The tests
      - env:
          TOKEN: ${{ secrets.TOKEN }}  # from the vault
          LEVEL: ${{ github.event.inputs.level }}
        name: Générés
        id: tests
        run: |  # two lines
          echo start

          pytest ../generated
          # the end
        if: success()
        continue-on-error: true
        timeout-minutes: 5
      - run: echo done
"""
AFTER = """\
# Café
on: push
env:
  BILLING: ${{ secrets.BILLING }}
  REGION: ${{ vars.REGION }}
  MODE: test
defaults:
  run:
    working-directory: app
jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - run:   ./start.sh   # spacing stays

      # The tests
      - env:
          # from the vault
          LEVEL: ${{ github.event.inputs.level }}
        name: Générés
        id: tests
        uses: org/contain-tests@v1
        with:
          tests: generated/**
          allow-env: |
            REGION
            LEVEL
          shell: bash -e
          working-directory: app
          run: |  # two lines
            echo start

            pytest ../generated
            # the end
        if: success()
        continue-on-error: true
        timeout-minutes: 5
      - run: echo done
"""
SAVED = {
    "plain": str.encode,
    "crlf-and-mark": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "no-final-newline": lambda text: text.rstrip().encode(),
    "latin-1": lambda text: text.encode("latin-1"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: f"\ufeff{text}".encode("utf-16-be"),
}
PATH = ".github/workflows/ci.yml"
LINUX = "runs-on: ubuntu-latest"


def fix(job, *options):
    return job.tool("workflow", "fix", "--tests", "generated/**", *options)


def workflow(job, steps, keys=LINUX):
    body = textwrap.indent(f"{keys}\nsteps:\n{steps}", "    ")
    return job.write(PATH, f"on: push\njobs:\n  test:\n{body}".encode())


def steps_of(path):
    return yaml.safe_load(path.read_text())["jobs"]["test"]["steps"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("on: push\n".encode("utf-16-le"), "UTF-16 with no byte order mark"),
        ("on: push\n".encode("utf-16")[:-1], "broken UTF-16LE"),
        (b"\xef\xbb\xbfname: caf\xe9\n", "broken UTF-8"),
    ],
    ids=["no mark", "cut", "mark and latin-1"],
)
def test_a_file_that_cannot_be_written_back_is_refused_with_the_cause(job, content, cause):
    path = job.write(PATH, content)
    run = fix(job)
    assert (run.code, cause in run.text, path.read_bytes()) == (2, True, content), run


@pytest.mark.parametrize(("keys", "shell"), [(f"{LINUX}\ncontainer: python:3", "sh"), ("runs-on: ubuntu-slim", "bash")])
def test_a_step_in_an_unprivileged_container_is_converted(job, keys, shell):
    path = workflow(job, "- run: pytest", keys)
    assert (fix(job).code, steps_of(path)[0]["with"]["shell"]) == (0, f"{shell} -e")


def assert_valid(job, path):
    run = job.bare(["actionlint", "-shellcheck=", "-pyflakes=", path])
    assert run.code == 0, run.text


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_every_other_byte_stays_and_a_second_run_changes_nothing(job, saved):
    path = job.write(PATH, saved(BEFORE))
    path.chmod(0o640)
    for _ in range(2):
        run = fix(job)
        assert run.code == 0 and path.read_bytes() == saved(AFTER), run.text
    assert path.stat().st_mode & 0o777 == 0o640 and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("saved", ["plain", "crlf-and-mark", "no-final-newline"])
def test_the_diff_writes_nothing_and_applies(job, saved):
    path = job.write(PATH, SAVED[saved](BEFORE))
    run = job.bare(["sh", "-c", "/run/lab/bin/contain-tests workflow fix --tests 'generated/**' --diff >change"])
    assert run.code == 0 and path.read_bytes() == SAVED[saved](BEFORE)
    job.git("apply", "--whitespace=nowarn", "change")
    assert path.read_bytes() == SAVED[saved](AFTER)


def test_every_scalar_style_keeps_its_script(job):
    scripts = [
        "pytest # plain",
        "pytest\n    -q",
        "\n    pytest",
        "'pytest -k ''a b'''",
        '"pytest \\\n    -k \\"a\\"\\n"',
        ">-\n    pytest\n    -q",
        "|+\n    pytest\n\n",
        "|2\n      pytest\n    true",
        "|\n    pytest",
    ]
    path = workflow(job, "\n".join(f"- run: {script}" for script in scripts))
    before = [step["run"] for step in steps_of(path)]
    run = fix(job)
    assert run.code == 0 and [step["with"]["run"] for step in steps_of(path)] == before, run.text
    assert_valid(job, path)


def test_keys_move_or_go_wherever_they_stand(job):
    steps = """\
        - shell: sh # posix
          env: # only secrets
            A: >-
              ${{ secrets.A }}
          run: pytest .. --key "$A"
          security:
            read-only: true
          working-directory: 'unit'
        """
    keys = "runs-on: ${{ matrix.os }}\nstrategy: {matrix: {os: [ubuntu-22.04, ubuntu-24.04]}}"
    path = workflow(job, textwrap.dedent(steps), keys)
    run = fix(job, "--uses", "shop/contain-tests@abc")
    inputs = {
        "tests": "generated/**",
        "shell": "sh",
        "working-directory": "unit",
        "run": 'pytest .. --key "$A"',
    }
    assert run.code == 0 and steps_of(path) == [{"uses": "shop/contain-tests@abc", "with": inputs}], run.text
    assert "# posix" in path.read_text() and "# only secrets" in path.read_text()
    assert "`security:` key" in run.text and "reads A, which is now unset" in run.text
    assert_valid(job, path)


@pytest.mark.parametrize(
    ("permissions", "missing"),
    [
        ("{contents: read}", "checks pull-requests"),
        ("read-all", "checks"),
        ("{checks: write, pull-requests: read}", ""),
    ],
)
def test_a_missing_permission_is_mentioned_and_not_added(job, permissions, missing):
    path = workflow(job, "- run: pytest\n", f"{LINUX}\npermissions: {permissions}")
    assert re.findall(r"needs `([\w-]+): \w+` under", fix(job).text) == missing.split()
    assert f"permissions: {permissions}\n" in path.read_text()


@pytest.mark.parametrize(
    ("keys", "steps", "reason"),
    [
        ("runs-on: [self-hosted, Windows]", "- run: pytest", "Windows"),
        ("runs-on: ${{ matrix.os }}\nstrategy: {matrix: {include: [os: macos-15]}}", "- run: pytest", "macOS"),
        ("runs-on: ${{ inputs.runner }}", "- run: pytest", "chosen at run time"),
        (LINUX, "- run: pytest --key=${{ secrets.KEY }}", "pastes a secret"),
        (LINUX, "- run: pytest --key=${{ github['token'] }}", "pastes a secret"),
        (LINUX, "- run: pytest --key=${{ env.K }}\n  env:\n    K: ${{ secrets.K }}", "pastes a secret"),
        (LINUX, "- run: pytest\n  if: env.K\n  env:\n    K: ${{ secrets.K }}", "would be dropped"),
        (LINUX, "- run: pytest\n  env: ${{ fromJSON(inputs.env) }}", "names are unknown"),
        (LINUX, "- run: pytest; echo a=1 >>$GITHUB_OUTPUT", "GITHUB_OUTPUT"),
        (LINUX, "- run: python -m pip install . && pytest", "installs packages"),
        (LINUX, "- run: sudo pytest", "calls sudo"),
        (LINUX, "- run: npm run test:server &", "only starts something in the background"),
        (LINUX, "- &tests\n  run: pytest\n- *tests", "anchor or alias"),
        (LINUX, "- {run: pytest}", "flow mapping"),
    ],
)
def test_what_is_not_safe_is_left_alone(job, keys, steps, reason):
    path = workflow(job, steps, keys)
    before = path.read_bytes()
    run = fix(job)
    assert run.code == 1 and reason in run.text and path.read_bytes() == before, run.text


def test_one_refusal_does_not_stop_the_other_steps(job):
    path = workflow(job, "- run: pytest\n- run: sudo pytest\n")
    assert fix(job).code == 1 and ["uses" in step for step in steps_of(path)] == [True, False]


def test_reports_that_later_steps_read_are_kept_and_other_files_are_named(job):
    steps = """\
        - run: pytest --cov
        - run: coverage xml --rcfile .coveragerc
        - run: coverage combine && diff-cover lcov.info
          working-directory: out
        - run: cat results.txt >>"$GITHUB_ENV"
        - uses: actions/upload-artifact@v4
          with:
            path: |
              coverage.xml
              reports/junit.xml
              screenshots
              coverage.py
              old-results.json
        """
    job.write("old-results.json", "{}")
    path = workflow(job, textwrap.dedent(steps))
    run = fix(job)
    kept = steps_of(path)[0]["with"]["allow-write"].split()
    assert kept == [".coverage", "out/.coverage", "out/.coverage.*", "out/lcov.info", "reports/junit.xml"], run.text
    assert "loses what it writes to coverage.py, old-results.json, results.txt, screenshots, which" in run.text
    assert_valid(job, path)


@pytest.mark.parametrize(
    ("keys", "script", "loss"),
    [
        ("env: {KEY: '${{ secrets.KEY }}'}", "pytest", "loses the job's secret KEY"),
        ("", "./mvnw verify", "Maven's downloads"),
        ("", "uv run pytest", "uv's downloads"),
        ("", "./gradlew test", "Gradle's downloads"),
        ("env: {DB: 'postgres://localhost/shop'}", "pytest", "add `database: DB`"),
        ("services: {db: {image: 'mysql:8'}}", "pytest", "shares the service db"),
    ],
)
def test_what_the_step_loses_is_said(job, keys, script, loss):
    workflow(job, "- run: pytest; mvn --offline test\n")
    assert loss not in fix(job).text
    path = workflow(job, f"- run: {script}\n", f"{LINUX}\n{keys}")
    run = fix(job)
    assert run.code == 0 and loss in run.text, run.text
    assert {"allow-net", "database"}.isdisjoint(steps_of(path)[0]["with"])


def test_a_script_that_cannot_be_read_is_no_all_clear(job):
    workflow(job, "- run: ./missing.sh\n")
    run = fix(job)
    assert run.code == 0 and "runs ./missing.sh, which could not be read" in run.text and "No step" not in run.text
