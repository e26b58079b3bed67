"""The public suites that are timed."""

import json
import shlex

from compatibility.suite import Suite, check_out
from suites.sameness import counted, jest_counts

JEST = Suite("JavaScript", "css-to-react-native", "3.2.0", "node_modules/.bin/jest", jest_counts, (
    "jest@29.7.0", "@babel/plugin-transform-modules-commonjs@7.27.1"))  # fmt: skip


def prepare(job, suite):
    """Returns the suite's command."""
    check_out(job, suite)
    if suite is JEST:
        # The package leaves out its Babel settings, and its jest settings are for an older release.
        job.write("babel.config.json", json.dumps({"plugins": ["@babel/plugin-transform-modules-commonjs"]}))
        job.write("package.json", json.dumps({"jest": {"cacheDirectory": "<rootDir>/.cache"}}))
    return shlex.split(suite.command)


def check_counts(suite, series):
    """Times compare only if every run passed the same tests."""
    counts = {counted(sample, suite.parse) for one in series for sample in one.samples}
    assert len(counts) == 1 and counts.pop()[0] > 0, "the runs did not pass the same tests"
