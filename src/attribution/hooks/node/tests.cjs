'use strict';
// The tests that are running, and which of them a stack belongs to. Running at the time is never proof enough.

const { WRITABLE_FOLDER, config, keepOpen, send } = require('./journal.cjs');
const { quietly } = require('./patch.cjs');
const { closeSync, existsSync, mkdtempSync, openSync, readFileSync } = require('./real-fs.cjs');
const servers = require('./servers.cjs');
const { best, capture, placesIn, placesOf } = require('./stack.cjs');

/**
 * @typedef {import('./journal.cjs').Origin} Origin
 * @typedef {import('./stack.cjs').Place} Place
 * @typedef {{ titles: string[], file: string | undefined, outerTmp?: string }} Test Its suites' titles come first.
 * @typedef {'passed' | 'flaky' | 'failed' | 'skipped'} Outcome
 */

/** What the runner's adapter knows. */
const runner = {
  /** @type {string | undefined} */
  file: undefined,
  /** @type {(sites: NodeJS.CallSite[]) => Test | undefined} */
  testBehind: () => undefined,
  /** @type {() => Place | undefined} For work whose stack has lost its caller. */
  placeBehind: () => undefined,
  /** Every copy of the environment that the tests see. */
  environments: () => [process.env],
  /** Goes up whenever the supervisor forgets this process's claims. */
  epoch: 0,
  /** Until then, no skip can be due to a removed variable. */
  hasMissedSetting: false,
};
/** @type {Set<Test>} */
const running = new Set();
/** @type {Map<string, number>} How many tests have begun under each title, or whole name, in this file. */
const uses = new Map();
const isUnderPytest = 'PYTEST_CURRENT_TEST' in process.env;
const sharedTmp = process.env.TMPDIR || '/tmp';
/** @type {Set<string | undefined>} */
const ownTmps = new Set([process.env.TMPDIR]);
/** @type {string | undefined} */
let workerTmp;
/** @type {boolean | undefined} */
let isNested;

/** @param {string} folder */
function useTmp(folder) {
  ownTmps.add(folder);
  // A folder that the suite chose itself stays.
  for (const environment of runner.environments()) if (ownTmps.has(environment.TMPDIR)) environment.TMPDIR = folder;
}

/** @param {string | undefined} file */
function beginFile(file) {
  runner.file = file;
  quietly(keepOpen);
  running.clear();
  uses.clear();
  if (config.tmp_per_test) quietly(() => useTmp((workerTmp ??= mkdtempSync(`${sharedTmp}/w`))));
}

/** @param {Test} test */
function named({ titles, file }) {
  return { test: titles.join(' > ') || undefined, test_file: file };
}

/**
 * @param {Test} test
 * @param {boolean} isAlone
 */
function begin(test, isAlone) {
  if (running.has(test)) return;
  running.add(test);
  for (const key of new Set([test.titles.join(' > '), ...test.titles.slice(-1)])) uses.set(key, (uses.get(key) ?? 0) + 1);
  runner.epoch++;
  send('start', { ...named(test), is_inner: isInnerRun() || undefined });
  if (config.tmp_per_test && isAlone) {
    test.outerTmp = process.env.TMPDIR;
    quietly(() => useTmp(mkdtempSync(`${sharedTmp}/t`)));
  }
}

/** @param {Test} test */
function leave(test) {
  if (running.delete(test) && test.outerTmp) useTmp(test.outerTmp);
}

/** @param {Test} test It is not counted, or not yet. */
function stop(test) {
  leave(test);
  runner.epoch++;
  send('stop', named(test));
}

/** Tells the processes that this one is about to start that a test started them. */
function markAsTesting() {
  if (running.size) closeSync(openSync(`${WRITABLE_FOLDER}/node-testing-${process.pid}`, 'a'));
}

function wasStartedByTest() {
  for (let pid = process.ppid; pid > 1; ) {
    if (existsSync(`${WRITABLE_FOLDER}/node-testing-${pid}`)) return true;
    pid = Number(readFileSync(`/proc/${pid}/stat`, 'utf8').split(')').at(-1)?.split(' ')[2]);
  }
  return false;
}

/** Whether a test started this run. Its tests are then part of that one. */
function isInnerRun() {
  return (isNested ??= isUnderPytest || (quietly(wasStartedByTest) ?? false));
}

/** @param {Test} test The supervisor finds it by its titles, and reads what its skip depends on. */
function explainSkip(test) {
  if (runner.hasMissedSetting && !isInnerRun()) send('skip', { ...named(test), titles: test.titles });
}

/**
 * @param {Test} test With no titles, it stands for its file.
 * @param {Outcome} outcome
 * @param {any[]} errors The first gives the message, and the first with a place in the workspace gives that.
 * @param {Place} [definition]
 */
function end(test, outcome, errors = [], definition = undefined) {
  leave(test);
  if (isInnerRun()) return;
  if (outcome === 'skipped') explainSkip(test);
  runner.epoch++;
  const failure = outcome === 'failed' && quietly(() => describeFailure(test, errors, definition));
  send('end', { ...named(test), outcome, ...failure });
}

/** @type {(test: Test, errors: any[], definition?: Place) => object} */
function describeFailure(test, errors, definition) {
  const plain = (/** @type {unknown} */ text) => String(text ?? '').replace(/\x1b\[[\d;]*m/g, '');
  const places = errors.flatMap((error) => placesIn(plain(error?.stack || error?.message || error)));
  const [message] = plain(errors[0]?.message || errors[0]).split(/\n\s+at .*:\d+:\d+/);
  return { file: test.file, ...(best(places, test.file) ?? definition), message };
}

/**
 * The lines that open the blocks around a place, going by indentation.
 * @param {Place} place
 */
function blocksAround({ file, line }) {
  const lines = readFileSync(file, 'utf8').split('\n');
  let [openers, depth] = ['', Infinity];
  for (let index = line - 1; index >= 0 && depth > 0; index--) {
    const indent = lines[index].search(/\S/);
    if (indent < 0 || indent >= depth) continue;
    depth = indent;
    openers += `${lines[index].trim()}${lines[index].trimEnd().endsWith('(') ? lines[index + 1].trim() : ''}\n`;
  }
  return openers;
}

/**
 * A callback has no runner on its stack, but may be written inside a running test.
 * @param {Place[]} places
 */
function testAround(places) {
  const outermost = places.filter((place) => place.file === runner.file).at(-1);
  if (!outermost || !running.size) return undefined;
  const openers = blocksAround(outermost);
  const isOpened = (/** @type {string} */ title) => [...'\'"`'].some((quote) => openers.includes(`(${quote}${title}${quote},`));
  const matches = [...running].filter(({ titles }) => {
    const title = titles.at(-1) ?? '';
    return uses.get(titles.join(' > ')) === 1 && (uses.get(title) === 1 ? isOpened(title) : titles.length > 1 && titles.every(isOpened));
  });
  return matches.length === 1 ? matches[0] : undefined;
}

/**
 * Notes the stack now, and leaves the costly part until the answer is wanted.
 * @param {NodeJS.CallSite[]} sites
 * @returns {() => Origin}
 */
function originLater(sites = capture()) {
  const known = quietly(() => runner.testBehind(sites));
  const caller = runner.placeBehind();
  const request = servers.current();
  return () => {
    const places = placesOf(sites);
    const test = known ?? quietly(() => testAround(places));
    return { ...(test && named(test)), ...(best(places, test?.file ?? runner.file) ?? caller), serving: request?.at(places[0]) };
  };
}

/** @param {NodeJS.CallSite[]} [sites] */
function origin(sites) {
  return originLater(sites)();
}

module.exports = { begin, beginFile, end, explainSkip, isInnerRun, leave, markAsTesting, named, origin, originLater, runner, running, stop };
