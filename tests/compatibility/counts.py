"""Reads the counts of the runners that only public suites use."""

import re
from collections import Counter

from suites.sameness import tally


def unittest_counts(text):
    ran = tally(text, r"^Ran \d+ tests? in", test="tests")["tests"]
    [*_, ending] = ["", *re.findall(r"^(?:OK|FAILED).*", text, re.MULTILINE)]
    words = {"failures": "failed", "errors": "failed", "skipped": "skipped", "expected failures": "skipped"}
    counts = Counter()
    for word, number in re.findall(rf"({'|'.join(words)})=(\d+)", ending):
        counts[words[word]] += int(number)
    return counts + Counter(passed=ran - counts.total())


def junit_counts(text):
    words = {"successful": "passed", "failed": "failed", "skipped": "skipped", "aborted": "skipped"}
    counts = Counter()
    for number, word in re.findall(rf"^\[ *(\d+) tests ({'|'.join(words)}) *\]", text, re.MULTILINE):
        counts[words[word]] += int(number)
    return counts


def mocha_counts(text):
    return tally(text, r"^  \d+ (?:passing|failing|pending)", passing="passed", failing="failed", pending="skipped")


def ruby_counts(text):
    """RSpec's and minitest's."""
    words = {"examples": "all", "runs": "all", "failure": "failed", "failures": "failed", "errors": "failed"}
    counts = tally(text, r"^\d+ (?:examples|runs), .*", pending="skipped", skips="skipped", **words)
    return counts + Counter(passed=counts["all"] - counts["failed"] - counts["skipped"])


def prove_counts(text):
    """Only `prove -v` shows skipped tests."""
    counts = Counter()
    for line in re.findall(r"^(?:(?:not )?ok \d+.*|.* \.+ skipped: .*)", text, re.MULTILINE):
        is_skipped = re.search(r"# (skip|todo)|\. skipped: ", line, re.IGNORECASE)
        counts["skipped" if is_skipped else "passed" if line.startswith("ok") else "failed"] += 1
    return counts
