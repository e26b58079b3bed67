"""jest, vitest and node:test: the test and the line behind a finding, and counts with no reporter."""

import json
import re

import pytest

from harness import NEWEST_MODULES, NEWEST_NODE, NODE_MODULES, PUBLIC, SLOWDOWN

JEST, VITEST = NODE_MODULES / ".bin/jest", NODE_MODULES / ".bin/vitest"
RUNNERS = {
    "node": ["node", "--test"],
    "jest-band": [JEST, "--runInBand"],
    # With no cache to tell it that the files are quick, jest uses workers for two of them.
    "jest-workers": ["sh", "-c", f"NODE_OPTIONS=--no-warnings {JEST} --maxWorkers=2"],
    "vitest-forks": [VITEST, "run", "--globals", "--pool=forks"],
    "vitest-threads": [VITEST, "run", "--globals", "--pool=threads"],
    "vitest-5": [NEWEST_MODULES / ".bin/vitest", "run", "--globals"],
}
SHARED = "const sleep = (ms) => new Promise((done) => setTimeout(done, ms)), quiet = () => {};"

# Each line that ends in a comment gives a finding's subject and its test.
DEEDS = f"""
const cp = require('child_process'), net = require('net'), app = require('../app.js');
const post = {{ method: 'POST', body: 'x' }};
const closed = (socket) => new Promise((done) => socket.on('error', quiet).on('close', done));
process.env.IMPORT_TOKEN; // IMPORT_TOKEN None
describe('pay', () => {{
  test('fetches', async () => {{
    await sleep(1);
    await fetch('http://get.example/').catch(quiet); // get.example:80 pay > fetches
    await fetch('https://post.example/', post).catch(quiet); // post.example:443 pay > fetches
  }});
}});
test('sockets', async () => {{
  await closed(require('https').get('https://tls.example/')); // tls.example:443 sockets
  await closed(net.connect(81, '{PUBLIC}')); // {PUBLIC}:81 sockets
  await app.charge(); // app.example:80 sockets
  await require('dns').promises.resolveTxt('text.example').catch(quiet); // text.example sockets
  const udp = require('dgram').createSocket('udp4');
  await new Promise((done) => udp.send('x', 8125, 'udp.example', done)); // udp.example:8125 sockets
  await sleep(200);
  udp.close();
}});
test('calls back', () => new Promise((done) => {{
  setTimeout(() => closed(net.connect(82, '{PUBLIC}')).then(done), 1); // {PUBLIC}:82 calls back
}}));
test('children', async () => {{
  cp.spawnSync('curl', ['-s', 'http://sync.example/']); // sync.example:80 children
  cp.execSync('curl -s http://shell.example/; true'); // shell.example:80 children
  await new Promise((done) => cp.exec('curl -s http://exec.example/', done)); // exec.example:80 children
}});
test('reads', () => {{
  if (process.env.PAYMENTS_API_KEY != null || 'PAYMENTS_API_KEY' in process.env) throw 1; // PAYMENTS_API_KEY reads
  if (JSON.stringify(process.env).includes('_TOKEN')) throw new Error('listed');
  process.env.MOCKED_TOKEN = 'fake';
  if (process.env.MOCKED_TOKEN !== 'fake') throw new Error('not set');
}});
let release;
test('leaves a timer', () => {{
  const timer = setInterval(async () => {{
    if (!release) return;
    clearInterval(timer);
    await null;
    closed(net.connect(83, '{PUBLIC}')).then(release); // {PUBLIC}:83 None
  }}, 5);
}});
test('innocent', () => new Promise((done) => (release = done)));
CONCURRENTLY(() => {{
  TOGETHER('slow', async () => {{
    await sleep(50);
    await fetch('http://slow.example/').catch(quiet); // slow.example:80 both > slow
  }});
  TOGETHER('quick', async () => {{
    await fetch('http://quick.example/').catch(quiet); // quick.example:80 both > quick
    await sleep(100);
  }});
}});
"""
APP = "exports.charge = async () => { await null; await fetch('http://app.example/').catch(() => {}); };"

RESULTS = """
describe('cart', () => {
  test('passes', () => {});
  test('fails', async () => {
    await sleep(1);
    require('assert').strictEqual(1 + 1, 3, 'bad sum');
  });
  test.skip('skipped', () => {});
  test.todo('planned');
});
test('runs a suite of its own', () => {
  const inner = "require('node:test')('inner', () => { throw new Error('expected'); })";
  require('child_process').spawnSync('node', ['-e', inner]);
});
"""

TEMPORARY = """
const fs = require('fs'), os = require('os');
for (const name of ['one', 'two']) test(name, () => {
  if (os.tmpdir() !== process.env.TMPDIR) throw new Error('they differ');
  fs.writeFileSync(os.tmpdir() + '/same-name', '', { flag: 'wx' });
});
fs.writeFileSync(os.tmpdir() + '/at-load', '', { flag: 'wx' });
"""


@pytest.fixture(params=RUNNERS)
def runner(request, job):
    job.write("package.json", "{}")
    if request.param == "vitest-5":
        job.env["PATH"] = f"{NEWEST_NODE}:{job.env['PATH']}"
    return request.param


def write_suite(job, runner, name, body):
    is_node = runner == "node"
    header = "const { describe, test } = require('node:test');" if is_node else ""
    options = "{ concurrency: 2 }, " if is_node else ""
    body = body.replace("CONCURRENTLY(", f"describe('both', {options}")
    body = body.replace("TOGETHER", "test" if is_node else "test.concurrent")
    return job.write(f"test/{name}.test.js", header + SHARED + body).read_text()


def places(run, *rules):
    return {f["subject"]: (f["test"], f["file"], f["line"]) for rule in rules for f in run.findings(rule)}


def test_each_deed_has_its_test_and_line(job, runner):
    source, file = write_suite(job, runner, "pay", DEEDS), "test/pay.test.js"
    write_suite(job, runner, "other", "test('other', () => {});")
    job.write("app.js", APP)
    marks = [(n, re.search(r"; // (\S+) (.+)", text)) for n, text in enumerate(source.splitlines(), 1)]
    expected = {m[1]: (None if m[2] == "None" else f"{file}::{m[2]}", file, n) for n, m in marks if m}
    run = job.contain(RUNNERS[runner], env={"IMPORT_TOKEN": "stripped-1", "MOCKED_TOKEN": "stripped-2"})
    assert places(run, "egress-denied", "dns-denied", "secret-read") == expected, run
    assert run.report["tests"] == {"passed": 10, "failed": 0, "skipped": 0}, run


def test_counts_and_failures_need_no_reporter(job, runner):
    write_suite(job, runner, "cart", RESULTS)
    write_suite(job, runner, "broken", "\nthrow new Error('cannot load');")
    run = job.contain(RUNNERS[runner])
    assert (run.code, run.report["tests"]) == (1, {"passed": 2, "failed": 2, "skipped": 2}), run
    cart, broken = "test/cart.test.js", "test/broken.test.js"
    assert places(run, "test-failed") == {
        f"{cart}::cart > fails": (f"{cart}::cart > fails", cart, 6),
        broken: (None, broken, 2),
    }
    assert any("bad sum" in finding["message"] for finding in run.findings("test-failed"))
    assert runner == "node" or "internal/contain-tests" not in run.text


def test_a_long_or_ill_formed_name_is_still_counted(job):
    write_suite(job, "node", "odd", r"test('half \ud83d', () => {}); test('x'.repeat(20000), () => {});")
    run = job.contain(RUNNERS["node"])
    assert run.report["tests"] == {"passed": 2, "failed": 0, "skipped": 0}, run


def test_each_test_and_worker_can_have_its_own_tmpdir(job, runner):
    write_suite(job, runner, "a", TEMPORARY)
    write_suite(job, runner, "b", "test('other', () => {});" if "jest" in runner else TEMPORARY)
    assert job.contain(RUNNERS[runner]).code == 1
    run = job.contain(RUNNERS[runner], "--tmp-per-test")
    assert (run.code, run.report["tests"]["failed"]) == (0, 0), run


@pytest.mark.parametrize("runner", ["jest-band", "vitest-forks", "vitest-5"], indirect=True)
def test_typescript_tables_retries_and_timeouts(job, runner):
    retry = "jest.retryTimes(1); test('flaky'," if "jest" in runner else "test('flaky', { retry: 1 },"
    job.write(
        "test/typed.test.ts",
        f"""\
        interface Card {{
          number: string;
        }}
        test.each([1, 2])('case %i', async (n: number) => {{
          await new Promise((done) => setTimeout(done, 1));
          await fetch(`http://case${{n}}.example/`).catch(() => {{}});
        }});
        let tries: number = 0, resume: any, finish: any;
        {retry} () => {{ expect(++tries).toBe(2); }});
        test('times out', async () => {{
          await new Promise((done) => (resume = done));
          await fetch('http://late.example/').catch(finish);
        }}, 20);
        test('innocent', () => new Promise((done) => {{ finish = done; resume(); }}));
        """,
    )
    job.write("babel.config.json", f'{{"plugins": ["{NODE_MODULES}/@babel/plugin-transform-typescript"]}}')
    run, file = job.contain(RUNNERS[runner]), "test/typed.test.ts"
    found = places(run, "egress-denied")
    assert found.pop("late.example:80") in [(None, file, 12), (f"{file}::times out", file, 12)]
    assert found == {f"case{n}.example:80": (f"{file}::case {n}", file, 6) for n in (1, 2)}
    assert run.report["tests"] == {"passed": 4, "failed": 1, "skipped": 0, "flaky": 1}
    assert run.report["flaky_tests"] == [f"{file}::flaky"]


@pytest.mark.every_backend
def test_subtests_hooks_and_modules_of_node_test(job):
    job.write(
        "a.test.mjs",
        f"""\
        import {{ test }} from 'node:test';
        import {{ lookup }} from 'node:dns/promises';
        test('outer', async (t) => {{
          t.beforeEach(() => fetch('http://hook.example/').catch(() => {{}}));
          await t.test('inner', () => fetch('http://{PUBLIC}:81/').catch(() => {{}}));
          await fetch('http://outer.example/').catch(() => lookup('localhost'));
        }});
        """,
    )
    run = job.contain(["node", "a.test.mjs"])
    assert places(run, "egress-denied") == {
        "hook.example:80": ("a.test.mjs::outer > inner", "a.test.mjs", 4),
        f"{PUBLIC}:81": ("a.test.mjs::outer > inner", "a.test.mjs", 5),
        "outer.example:80": ("a.test.mjs::outer", "a.test.mjs", 6),
    }
    assert run.report["tests"] == {"passed": 2, "failed": 0, "skipped": 0}


@pytest.mark.parametrize("path", ["/usr/local/bin:/usr/bin", "/usr/bin"])
def test_the_hook_loads_unnoticed(job, contain, path):
    job.write(
        "a.js",
        """\
        fetch('http://plain.example/').catch(() => {});
        const seen = [process.argv, process.execArgv, Object.keys(require.cache), Error.stackTraceLimit];
        console.log('ANSWER', JSON.stringify([...seen, process.env['odd-name'], process.noDeprecation]));
        """,
    )
    command = ["env", "NODE_OPTIONS=--no-deprecation", "odd-name=kept", "node", "a.js", "two words", "*"]
    run = contain(command, env={"PATH": path})
    assert run.answer == job.bare(command, env={"PATH": path}).answer
    assert places(run, "egress-denied") == {"plain.example:80": (None, "a.js", 1)}


def test_a_hook_that_is_named_twice_loads_once(job):
    write_suite(
        job, "node", "a", "test('once', () => { require('child_process').execSync('curl -s a.example; true'); });"
    )
    run = job.contain(["node", "--require", "/.contain-tests/node_modules/preload.cjs", "test/a.test.js"])
    assert places(run, "egress-denied") == {"a.example:80": ("test/a.test.js::once", "test/a.test.js", 1)}


def test_a_node_that_may_not_read_the_hook_runs_without_it(job):
    flag = "--permission" if job.bare(["node", "--permission", "-e", "0"]).code == 0 else "--experimental-permission"
    assert job.contain(["node", flag, "-e", "0"]).code == 0


FORK = (
    "require('child_process').{}(process.execPath, ['test/a.test.js'], {{ env: {{ NODE_OPTIONS: '--no-warnings' }} }})"
)
OVERWRITERS = {
    "yarn": [NEWEST_MODULES / ".bin/yarn", "--offline", "test"],
    "pnpm": [NEWEST_MODULES / ".bin/pnpm", "--config.node-options=--no-warnings", "absolute"],
    "spawn": ["node", "-e", FORK.format("spawn") + ".stdout.resume()"],
    "spawnSync": ["node", "-e", FORK.format("spawnSync")],
}


@pytest.mark.parametrize("starter", OVERWRITERS)
def test_the_hook_outlasts_an_overwritten_node_options(job, starter):
    scripts = {"test": "NODE_OPTIONS=--no-warnings node test/a.test.js", "absolute": "$NODE test/a.test.js"}
    job.write("package.json", json.dumps({"private": True, "scripts": scripts}))
    body = "test('pays', () => process.env.NODE_OPTIONS.includes('--no-warnings') && fetch('http://a.example/').catch(quiet));"
    write_suite(job, "node", "a", body)
    run = job.contain(OVERWRITERS[starter])
    assert places(run, "egress-denied") == {"a.example:80": ("test/a.test.js::pays", "test/a.test.js", 1)}, run


def test_a_tests_child_gets_the_options_that_the_test_gives_it(job):
    body = """test('starts', () => {
      const child = require('child_process').execSync('echo $NODE_OPTIONS', { env: { NODE_OPTIONS: '--no-warnings' } });
      require('assert').equal(child, '--no-warnings\\n');
    });"""
    write_suite(job, "node", "a", body)
    assert job.contain(RUNNERS["node"]).outcome == (0, "passed")


@pytest.mark.parametrize("runner", ["node", "jest-band", "vitest-forks"], indirect=True)
def test_a_suite_that_mocks_the_file_system(job, runner):
    body = f"""const mock = require('{NEWEST_MODULES}/mock-fs'), fs = require('fs'), assert = require('assert');
    const files = [];
    test('mocks', () => {{
      mock({{ '/data/a': '' }});
      // One of these has the number of the hook's own descriptor.
      while (files.length < 100) files.push(fs.openSync('/data/a', 'a'));
    }});
    test('connects', () => new Promise((done) => require('net').connect(81, '{PUBLIC}').on('error', () => done())));
    test('restores', () => {{
      const content = fs.readFileSync('/data/a', 'utf8');
      mock.restore();
      assert.equal(content, '');
    }});"""
    write_suite(job, runner, "a", body)
    run = job.contain(RUNNERS[runner])
    assert run.report["tests"] == {"passed": 3, "failed": 0, "skipped": 0}, run
    assert places(run, "egress-denied") == {f"{PUBLIC}:81": ("test/a.test.js::connects", "test/a.test.js", 8)}


@pytest.mark.parametrize("runner", ["node", "jest-band", "vitest-5"], indirect=True)
def test_a_timeout_names_the_test_that_hung(job, runner):
    write_suite(job, runner, "a", "test('quick', () => {}); test('hangs', () => { for (;;); });")
    run = job.contain(RUNNERS[runner], "--timeout", f"{5 * SLOWDOWN}s")
    assert [found["test"] for found in run.findings("limit-hit")] == ["test/a.test.js::hangs"], run


def test_a_leftover_node_goes_by_its_programs_name(job):
    script = "node -e 'console.log(); setInterval(() => {}, 99)' > up & until test -s up; do sleep .05; done"
    run = job.contain(["sh", "-c", script], env={"PATH": f"{NEWEST_NODE}:{job.env['PATH']}"})
    assert run.subjects("process-left") == ["node"]
