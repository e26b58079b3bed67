"""Which steps `workflow check` reports, and which secrets it names."""

import json

import pytest
import yaml

PYTHON = {
    "pytest": True,
    "pytest -q generated/": True,
    "pytest generated/test_a.py::test_one": True,
    "python3.12 -m pytest --base-url http://localhost:8080 -k smoke": True,
    "pytest --cov unit": True,
    "FAST=1 timeout 60 uv run --with httpx pytest -x": True,
    "poetry run coverage run -m pytest": True,
    "python -m unittest discover -s generated": True,
    "python -m unittest generated.test_a": True,
    "python generated/test_a.py": True,
    "tox -e py312": True,
    "cd generated && pytest": True,
    "(cd unit && pytest); pytest": True,
    "pytest \\\n  unit \\\n  generated 2>&1 | tee log": True,
    'for f in generated/*.py; do python "$f"; done': True,
    "find generated -name '*.py' | xargs -n 1 python": True,
    'echo "$(pytest)"': True,
    'bash -c "pytest generated"': True,
    'pytest "$GITHUB_WORKSPACE/generated"': True,
    "pytest ${{ github.workspace }}/generated": True,
    "pytest ${{ inputs.path }}": True,
    "pytest ${{ matrix.suite }}": True,
    "./scripts/test": True,
    "python -c 'import pytest; pytest.main([\"generated\"])'": True,
    "make check": True,
    "./own-runner generated": True,
    "pytest unit": False,
    "pytest -q unit > generated/log": False,
    "pytest generated-by-hand": False,
    "pytest $SUITE": False,
    "pytest --ignore generated": False,
    "pytest --ignore-glob='generated/*'": False,
    "pytest --version": False,
    "cd unit && pytest": False,
    "python -m unittest discover -s unit": False,
    "tox -e lint": False,
    "make lint": False,
    "ruff check generated && python -m mypy generated": False,
    "cp -r generated /tmp; echo pytest generated # pytest": False,
    "cat <<EOF\npytest generated\nEOF": False,
    "pip install pytest -r generated/requirements.txt": False,
    "pytest . --ignore-glob '*test_a.py'": False,
    "python tools/write.py --out generated": False,
    "contain-tests run -- pytest generated": False,
    "npm test; go test ./...; cargo test; mvn test": False,
}
JAVASCRIPT = {
    "npm test": True,
    "yarn run all": True,
    "yarn workspace shop test": True,
    "pnpm exec vitest run": True,
    "npx jest gener": True,
    "node --test": True,
    "node generated/a.test.js": True,
    "npm test -- unit": False,
    "npm run lint": False,
    "npm ci": False,
    "npx vitest run --exclude 'generated/**'": False,
    "npx jest --testPathIgnorePatterns /generated/": False,
    "node --test unit": False,
    "pytest": False,
}
GO = {
    "go test -race ./...": True,
    "go test ./generated": True,
    "go test": False,
    "go test ./unit/...": False,
    "go vet ./generated": False,
}
RUST = {
    "cargo +stable test": True,
    "cargo nextest run --test a": True,
    "cargo test --lib": False,
    "cargo test --test other": False,
    "cargo test --no-run": False,
    "cargo clippy": False,
}
JAVA = {
    "./mvnw -B verify": True,
    "./gradlew --no-daemon build": True,
    "mvn package -DskipTests": False,
    "gradle build -x test": False,
    "mvn -f unit/pom.xml test": False,
}


def check(job, *options):
    run = job.tool("workflow", "check", "--format", "json", *options)
    findings = json.loads(run.stdout)["findings"]
    assert run.code == (1 if findings else 0), run.text
    return findings


def reported(job, steps, tests="generated/**", **keys):
    body = {"runs-on": "ubuntu-latest", **keys, "steps": steps}
    job.write(".github/workflows/ci.yml", yaml.safe_dump({"on": "push", "jobs": {"test": body}}).encode())
    return [finding["subject"].removeprefix("test / ") for finding in check(job, "--tests", tests)]


@pytest.mark.parametrize(
    ("file", "scripts"),
    [("test_a.py", PYTHON), ("a.test.js", JAVASCRIPT), ("a_test.go", GO), ("tests/a.rs", RUST), ("ATest.java", JAVA)],
)
def test_only_steps_that_run_the_tests_are_reported(job, file, scripts):
    job.write(f"generated/{file}", "")
    job.write("unit/README", "")
    job.write("scripts/test", "#!/bin/sh\npytest\n")
    job.write("Makefile", b"lint:\n\truff check generated\ncheck: lint all\nall:\n\t@pytest\n")
    job.write("package.json", json.dumps({"scripts": {"test": "jest", "lint": "eslint .", "all": "npm test"}}))
    steps = [{"name": script, "run": script} for script in scripts]
    found = reported(job, steps, env={"SUITE": "unit"}, strategy={"matrix": {"suite": ["unit", "generated"]}})
    assert {script: script in found for script in scripts} == scripts


def test_tests_that_are_not_written_yet_count(job):
    steps = [{"name": script, "run": script} for script in ("pytest", "pytest unit", "go test ./...")]
    assert reported(job, steps) == ["pytest", "go test ./..."]
    assert reported(job, steps, tests="generated/*.py") == ["pytest"]
    assert reported(job, [{"name": "one", "run": "pytest generated/test_a.py"}]) == ["one"]


def test_the_working_directory_and_testpaths_decide_what_is_collected(job):
    job.write("generated/test_a.py", "")
    job.write("unit/test_b.py", "")
    steps = [{"name": "default", "run": "pytest"}, {"name": "root", "run": "pytest", "working-directory": "."}]
    defaults = {"run": {"working-directory": "unit"}}
    assert reported(job, steps, defaults=defaults) == ["root"]
    job.write("pyproject.toml", '[tool.pytest.ini_options]\ntestpaths = ["unit"]\n')
    assert reported(job, steps, defaults=defaults) == []


def test_secrets_are_named_with_their_level(job):
    job.policy("version: 1\ntests: [generated]\n")
    job.write(
        ".github/workflows/ci.yaml",
        """\
        env:
          BILLING: ${{ secrets.BILLING }}
          SHADOWED: ${{ secrets.OTHER }}
        jobs:
          test:
            env: {GH: "${{ github.token }}", SHADOWED: plain, DB_PASSWORD: postgres}
            steps:
              - run: pytest
                env:
                  COPY: ${{ env.BILLING }}
                security: {read-only: true}
        """,
    )
    [finding] = check(job)
    assert (finding["rule"], finding["file"], finding["line"]) == ("uncontained-tests", ".github/workflows/ci.yaml", 8)
    assert "them: BILLING (workflow env), GH (job env), COPY (step env)." in finding["message"]
    assert "`security:` key, which GitHub does not have" in finding["message"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("jobs: [\n", "not valid YAML"),
        ("name: ci\n", "no `jobs`"),
        ("on:\u00a0push\njobs:\n  a: b\n", "non-breaking space"),
        ("jobs: {}\njobs: {}\n", "repeat"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "too large"),
    ],
    ids=["syntax", "other", "space", "repeat", "aliases"],
)
def test_a_bad_file_is_an_error_and_the_others_are_still_checked(job, content, cause):
    job.write(".github/workflows/bad.yml", content)
    job.write(".github/workflows/good.yml", "jobs: {a: {steps: [run: pytest]}}\n")
    run = job.tool("workflow", "check", "--tests", "generated")
    assert run.code == 2 and "bad.yml" in run.text and cause in run.text and "good.yml" in run.text


def test_the_tests_must_be_named(job):
    run = job.tool("workflow", "check")
    assert run.code == 2 and "--tests" in run.text


@pytest.mark.parametrize("command", ["check", "fix"])
def test_no_link_is_followed_out_of_the_checkout(job, command):
    content = "jobs:\n  a:\n    steps:\n      - run: pytest\n"
    outside = job.write(job.temp / "outside.yml", content)
    job.write(".github/workflows/README", "").with_name("ci.yml").symlink_to(outside)
    run = job.tool("workflow", command, "--tests", "generated")
    assert run.code == 2 and "leads out of the checkout" in run.text and outside.read_text() == content
