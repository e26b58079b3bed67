"""Result folders written by hand, and what publishing leaves in the step's files."""

import json
import re


def finding(rule="test-failed", level="error", **fields):
    blank = {"subject": "it", "count": 1, "test": None, "file": None, "line": None, "message": "Broke.", "fix": None}
    return {"rule": rule, "level": level, **blank, **fields}


def failures(count):
    return [finding(subject=f"test_{n}", file="tests/test_cart.py", line=n) for n in range(1, count + 1)]


def violation(host="api.payments.example:443", **fields):
    return finding("egress-denied", **{"subject": host, "message": f"A test tried to reach {host}", **fields})


def result(job, verdict="passed", findings=(), **fields):
    folder = job.temp / f"shard-{len(list(job.temp.glob('shard-*')))}"
    report = {"schema": 1, "verdict": verdict, "tests": None, "findings": list(findings), **fields}
    job.write(folder / "report.json", json.dumps(report).encode())
    return folder


def outputs(job):
    entries = re.findall(r"^(\w+)(?:=([^\n]*)|<<(\w+)\n(.*?)\n\3)$", job.env["GITHUB_OUTPUT"].read_text(), re.M | re.S)
    return {name: line or lines for name, line, _, lines in entries}


def summary(job):
    return job.env["GITHUB_STEP_SUMMARY"].read_text()
