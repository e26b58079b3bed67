"""mocha: the test and the line behind a finding, and counts with no reporter."""

import pytest

from attribution.marks import assert_all_but_a_tenth_are_named, assert_same_output, expected, places
from harness import WEB_MODULES

MOCHA = WEB_MODULES / ".bin/mocha"
SHARED = """\
const net = require('net'), cp = require('child_process'), quiet = () => {};
const dial = (port) => new Promise((done) => net.connect(port, '203.0.113.1').on('error', quiet).on('close', done));
"""
DEEDS = """\
const { dial, cp, quiet } = require('../helpers.js');
let release;
describe('pay', () => {
  before(() => dial(80)); // => 203.0.113.1:80 None
  describe('each', () => {
    afterEach(() => dial(81)); // => 203.0.113.1:81 pay > each > has a hook
    it('has a hook', () => {});
  });
  it('fetches', async () => {
    await null;
    await fetch('http://get.example/').catch(quiet); // => get.example:80 pay > fetches
    cp.execSync('curl -s child.example; true'); // => child.example:80 pay > fetches
    process.env.PAYMENTS_API_KEY; // => PAYMENTS_API_KEY pay > fetches
  });
  it('calls back', (done) => {
    setTimeout(() => dial(82).then(() => done()), 1); // => 203.0.113.1:82 pay > calls back
  });
  it('leaves work behind', () => {
    new Promise((done) => (release = done)).then((over) => dial(83).then(over)); // => 203.0.113.1:83 None
  });
  it('is innocent', () => new Promise((done) => release(done)));
});
"""
RESULTS = """\
let tries = 0;
describe('cart', () => {
  it('passes', () => {});
  it('fails', async () => { await null; require('assert').strictEqual(1 + 1, 3, 'bad sum'); });
  it('reads', () => require('fs').readFileSync('absent'));
  it('is planned');
  it('skips', function () { this.skip(); });
  it('is flaky', function () { this.retries(2); if (++tries < 3) throw new Error('again'); });
  describe('unready', () => {
    beforeEach(() => { throw new Error('no set-up', { cause: new Error('none') }); });
    it('never runs', () => {});
  });
});
"""
MODES = pytest.mark.parametrize("mode", [[], ["--parallel", "--jobs=2"]], ids=["serial", "parallel"])


@pytest.fixture(autouse=True)
def project(job):
    job.write("helpers.js", SHARED + "module.exports = { dial, cp, quiet };")


def check_deeds(job, *options):
    path = job.write("test/pay.js", DEEDS)
    job.write("test/other.mjs", "it('other', () => {});")
    run = job.contain([MOCHA, "--timeout=60s", *options])
    assert places(run) == expected(path, "test/pay.js"), run
    assert run.report["tests"] == {"passed": 6, "failed": 0, "skipped": 0}, run


@pytest.mark.every_backend
def test_each_deed_of_mocha_has_its_test_and_line(job):
    check_deeds(job)


def test_each_deed_of_a_worker_has_its_test_and_line(job):
    check_deeds(job, "--parallel", "--jobs=2")


@MODES
def test_mocha_is_counted_and_prints_the_same(job, mode):
    job.write("test/cart.js", RESULTS)
    command, file = [MOCHA, "--slow=60s", "--timeout=60s", *mode], "test/cart.js"
    run = job.contain(command)
    assert (run.code, run.report["tests"]) == (3, {"passed": 2, "failed": 3, "skipped": 2, "flaky": 1}), run
    assert set(places(run, "test-failed").values()) == {
        (f"{file}::cart > fails", file, 4),
        (f"{file}::cart > reads", file, 5),
        (f'{file}::cart > unready > "before each" hook for "never runs"', file, 10),
    }
    assert_same_output(run, job.bare(command))


def test_a_thousand_connections_of_mochas_workers(job):
    for first in range(100, 200, 25):
        job.write(
            f"test/from{first}.js",
            f"""\
            const {{ dial, quiet }} = require('../helpers.js');
            for (let n = {first}; n < {first + 25}; n++) it(`number ${{n}}`, async () => {{
              await Promise.all([0, 1, 2, 3, 4].map((k) => dial(n * 10 + k)));
              for (let k = 5; k < 10; k++) await dial(n * 10 + k);
            }});
            """,
        )
    run = job.contain([MOCHA, "--parallel", "--jobs=3", "--timeout=60s"])
    assert run.report["tests"] == {"passed": 100, "failed": 0, "skipped": 0}, run
    assert_all_but_a_tenth_are_named(run, 1000, lambda port: f"::number {port // 10}")
