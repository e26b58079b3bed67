"""When the sandbox is the likely cause of a failure, the summary says so and names the option."""

import pytest

from harness.job import HOME


def notes(run):
    return " ".join(note["text"] for note in run.report["notes"])


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("os.environ['INNOCENT_NAME']", "--allow-env INNOCENT_NAME"),
        (f"open('{HOME}/data/words.txt')", f"--allow-read {HOME}/data/words.txt"),
        ("open('/usr/local/new', 'w')", "A write to /usr/local/new was refused"),
        ("open('/tmp/a', 'w').close(); os.rename('/tmp/a', 'a')", "separate mounts"),
    ],
)
def test_the_cause_and_the_option_are_named(job, code, advice):
    job.write(HOME / "data/words.txt", "one\n")
    run = job.contain(["python3", "-c", f"import os; {code}"])
    assert run.code == 1
    assert advice in notes(run)
    assert advice in run.text


@pytest.mark.parametrize("code", ["assert 1 == 2", "open('/no/such/file')", "print('INNOCENT_NAME')"])
def test_an_ordinary_failure_or_a_pass_gets_no_advice(job, code):
    assert notes(job.contain(["python3", "-c", code])) == ""


def test_a_registry_gets_an_earlier_step_and_no_allow_rule(job):
    mirror = {"PIP_INDEX_URL": "http://mirror.example/simple"}
    run = job.contain(["python3", "-c", "import socket; socket.create_connection(('mirror.example', 80))"], env=mirror)
    (finding,) = run.report["findings"]
    assert "earlier step" in finding["fix"]
    assert "allow" not in finding["fix"]


def test_discarded_outputs_that_look_wanted_are_listed(job):
    script = "mkdir htmlcov __pycache__; touch .coverage htmlcov/index.html __pycache__/a.pyc other.txt"
    assert ": .coverage, htmlcov. To keep one" in notes(job.contain(["sh", "-c", script]))
    assert ": htmlcov. To keep one" in notes(job.contain(["sh", "-c", script], "--allow-write", ".coverage"))
