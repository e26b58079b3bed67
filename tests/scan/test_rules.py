"""The rules, in every language. A line that ends in `!rule` must get that finding, and no other line may get one."""

import json
import re
from pathlib import Path

import pytest

CASES = Path(__file__).parent.parent / "fixtures/scan"


def scan(job):
    run = job.tool("scan", "tests", "--format", "json")
    findings = json.loads(run.stdout)["findings"]
    assert run.code == int(bool(findings)), run
    return findings


@pytest.mark.parametrize("language", ["python", "javascript", "go", "rust", "java"])
def test_the_marked_lines_and_no_others_are_found(job, language):
    expected = []
    for source in (CASES / language).iterdir():
        name = f"tests/{source.stem}"
        job.write(name, source.read_bytes())
        for number, line in enumerate(source.read_text().splitlines(), 1):
            expected += [(name, number, rule) for rule in re.findall(r" !([a-z]+-[a-z]+)", line)]
    assert expected
    assert sorted((found["file"], found["line"], found["rule"]) for found in scan(job)) == sorted(expected)


def test_subjects_hold_no_password_and_no_value(job):
    job.write(
        "tests/test_a.py",
        """\
        import os, requests
        requests.get("https://user:hunter2@API.shop.example:8443/v1?key=hunter2")
        os.getenv("SHOP_TOKEN", "hunter2")
        db.execute("insert into t values ('hunter2'); drop table if exists orders")
        open(f"/etc/{name}.conf", "w")
        """,
    )
    findings = scan(job)
    subjects = {found["subject"] for found in findings}
    assert subjects == {"api.shop.example", "SHOP_TOKEN", "DROP TABLE IF EXISTS orders", "/etc/*.conf"}
    assert "hunter2" not in json.dumps([(found["message"], found["fix"]) for found in findings])


def test_the_policy_decides_which_hosts_are_denied(job):
    job.write(
        "tests/a.test.js", "fetch('https://a.example/');\nfetch('http://a.example/');\nfetch('http://10.0.0.1/');\n"
    )
    job.policy("version: 1\nnetwork: {allow: ['a.example:443']}\n")
    assert [found["line"] for found in scan(job)] == [2]


def test_values_that_double_on_every_line_stay_small(job):
    job.write(
        "tests/test_a.py", "a = 'x'\n" + "a = a + a\nb = [b, b]\nc = c.d(c, c)\n" * 2000 + "os.getenv('A_TOKEN')\n"
    )
    assert [found["line"] for found in scan(job)] == [6002]


def test_a_syntax_error_hides_nothing_after_it(job):
    job.write("tests/test_a.py", "import os\ndef broken(:\n    pass\n\ndef test_a():\n    os.getenv('A_TOKEN')\n")
    assert [found["line"] for found in scan(job)] == [6]


@pytest.mark.parametrize(
    ("policy", "subjects"),
    [
        ("", ["api.openai.com", "*.amazonaws.com"]),
        ("network: {allow: ['api.openai.com:443']}", ["*.amazonaws.com"]),
        ("network: {stubs: {s3.eu-west-1.amazonaws.com: 'http://localhost:4566'}}", ["api.openai.com"]),
        ("env: {set: {OPENAI_BASE_URL: 'http://localhost:4010'}}", ["*.amazonaws.com"]),
    ],
)
def test_the_policy_can_cover_an_sdk(job, policy, subjects):
    job.write("tests/test_a.py", "import boto3, openai\nopenai.models.list()\nboto3.client('s3').list_buckets()\n")
    job.policy(f"version: 1\n{policy}\n")
    assert [found["subject"] for found in scan(job)] == subjects


def test_jests_folder_of_mocks_covers_an_sdk(job):
    job.write("tests/a.test.js", "require('stripe')('key').charges.list();\nrequire('@sendgrid/mail').send({});\n")
    job.write("__mocks__/@sendgrid/mail.js", "module.exports = { send() {} };\n")
    assert [found["subject"] for found in scan(job)] == ["api.stripe.com"]
