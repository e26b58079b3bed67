"""Suites whose lines say what is expected of them, and what a run made of those lines."""

import difflib
import re


def expected(path, file):
    """A line that ends in the comment `=> SUBJECT TEST` causes that finding. The test may be None."""
    marks = [
        (n, re.search(r" (?:#|//) => (\S+) (.+)", text)) for n, text in enumerate(path.read_text().splitlines(), 1)
    ]
    return {m[1]: (None if m[2] == "None" else f"{file}::{m[2]}", file, n) for n, m in marks if m}


def places(run, *rules):
    rules = rules or ("egress-denied", "dns-denied", "secret-read")
    return {f["subject"]: (f["test"], f["file"], f["line"]) for rule in rules for f in run.findings(rule)}


def assert_same_output(contained, bare):
    """But for times, and for what surrounds the command's own output."""
    own = re.search(r"::stop-commands::(\w+)\n(.*)::\1::", contained.stdout, re.DOTALL)[2]
    one, other = (re.sub(r"[\d.]+ ?(seconds|ms|s|runs/s|assertions/s)\b", "", text) for text in (own, bare.stdout))
    assert one == other, "\n".join(difflib.unified_diff(other.splitlines(), one.splitlines()))


def assert_all_but_a_tenth_are_named(run, total, test_of):
    """Each of `total` connections went to a port of its own, from which `test_of` tells the end of the test's name."""
    events = [event for event in run.events("connect") if event["target"].startswith(("203.0.113.1:", "far.example:"))]
    named = {(int(event["target"].rpartition(":")[2]), event["test"]) for event in events if event.get("test")}
    assert len({event["target"] for event in events}) == total, run
    wrong = [(port, test) for port, test in named if not test.endswith(test_of(port))]
    print(f"{len(named)} of {total} named")
    assert not wrong, wrong
    assert len(named) >= 0.9 * total, len(named)
