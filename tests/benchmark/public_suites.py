"""The public suites that are timed."""

import json
import shlex

from compatibility.catalog import COMMONS_IO, EXPRESS, FLASK, GO_NET, HASHIE, MUSTACHE
from compatibility.suite import Suite, check_out
from suites.sameness import counted, jest_counts

JEST = Suite("JavaScript", "css-to-react-native", "3.2.0", "node_modules/.bin/jest", jest_counts, (
    "jest@29.7.0", "@babel/plugin-transform-modules-commonjs@7.27.1"))  # fmt: skip

WITHOUT_RUBYS = (
    """echo 'module ContainTests; end; require "rubygems"' >/tmp/off.rb; RUBYOPT='--disable-gems -r/tmp/off' """
)
WITHOUT_PYTHONS = "import sys, site; sys.modules['_contain_tests'] = sys; site.main(); import pytest; pytest.main()"
# By runner: a suite, and a script that runs it without the hook.
UNHOOKED = {
    "pytest": (FLASK, f'python -S -c "{WITHOUT_PYTHONS}" tests'),
    "jest": (JEST, f"/usr/bin/node {JEST.command}"),
    "mocha": (EXPRESS, f"/usr/bin/{EXPRESS.command}"),
    "RSpec": (HASHIE, WITHOUT_RUBYS + HASHIE.command),
    "minitest": (MUSTACHE, WITHOUT_RUBYS + MUSTACHE.command),
    "go test": (GO_NET, f"GOFLAGS=-mod=readonly {GO_NET.command}"),
    "JUnit": (COMMONS_IO, COMMONS_IO.command.replace("java", "java -Xshare:on")),
}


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
