'use strict';
// Follows mocha, through the events of each runner. With `--parallel`, every worker has one for each file.

const { EventEmitter } = require('node:events');
const { markOn, marked, newMark } = require('./marks.cjs');
const { quietly } = require('./patch.cjs');
const { begin, beginFile, end, runner, running, stop } = require('./tests.cjs');

/**
 * @typedef {import('./tests.cjs').Test} Test
 * @typedef {object} Runnable mocha's record of a test or a hook.
 * @property {Function} fn
 * @property {string} [file]
 * @property {{ file?: string, _beforeEach: Runnable[], _afterEach: Runnable[] }} [parent]
 * @property {() => string[]} titlePath
 * @property {() => number} currentRetry
 * @typedef {object} Attempt It lasts until its `afterEach` hooks have run.
 * @property {Runnable} runnable
 * @property {Test} test
 * @property {string} mark
 * @property {import('./tests.cjs').Outcome} [outcome]
 * @property {unknown[]} errors
 */

const OWN_FRAMES = /^\s+at .*node:internal\/contain-tests\/.*(\n|$)/gm;
const DEEPEST_CAUSE = 8;
const FIRST_FOLDER = process.cwd();
/** @type {WeakMap<Function, Function>} */
const unmarked = new WeakMap();

/** @type {(runnable: Runnable) => Test} */
const testOf = (runnable) => ({
  titles: runnable.parent ? runnable.titlePath() : [],
  file: runnable.file ?? runnable.parent?.file,
});

/**
 * mocha prints Node's own frames, and so would print the hook's.
 * @type {(error: any, depth?: number) => void}
 */
function hideOwnFrames(error, depth = 0) {
  if (typeof error?.stack !== 'string' || depth > DEEPEST_CAUSE) return;
  const stack = error.stack.replace(OWN_FRAMES, '');
  if (stack !== error.stack) error.stack = error.stack.endsWith('\n') ? stack : stack.trimEnd();
  for (const inner of [error.cause, ...(Array.isArray(error.errors) ? error.errors : [])]) hideOwnFrames(inner, depth + 1);
}

/** @param {any} error mocha has cut the current folder from its stack. */
function withWholePaths(error) {
  const stack = String(error?.stack).replace(/ \((?!\/|file:|node:)(?=.*:\d+:\d+\)$)/gm, () => ` (${FIRST_FOLDER}/`);
  return { message: error?.message, stack };
}

/**
 * The mark is there for one call, since a retry copies the function and a hook serves many tests.
 * @type {(runnable: Runnable, mark: string) => void}
 */
function markNextCall(runnable, mark) {
  const body = unmarked.get(runnable.fn) ?? runnable.fn;
  runnable.fn = marked(body, mark, () => (runnable.fn = body));
  unmarked.set(runnable.fn, body);
}

/** @param {EventEmitter} events */
function follow(events) {
  /** @type {Attempt | undefined} */
  let attempt;
  /** @type {(name: string, listener: (runnable: Runnable, error: unknown) => unknown) => void} */
  const on = (name, listener) => void events.on(name, (runnable, error) => quietly(() => listener(runnable, error)));

  const conclude = () => {
    if (!attempt) return;
    const { test, outcome, errors, runnable } = attempt;
    attempt = undefined;
    if (outcome) end(test, outcome === 'passed' && runnable.currentRetry() > 0 ? 'flaky' : outcome, errors);
    else stop(test);
  };
  /** @param {Runnable} runnable */
  const turnTo = (runnable) => {
    conclude();
    const { file } = testOf(runnable);
    if (file !== runner.file) beginFile(file);
  };
  /** @type {(runnable: Runnable, outcome: import('./tests.cjs').Outcome, errors?: unknown[]) => void} */
  const note = (runnable, outcome, errors = []) => {
    if (runnable !== attempt?.runnable) end(testOf(runnable), outcome, errors);
    else if (attempt.outcome !== 'failed') Object.assign(attempt, { outcome, errors });
  };

  on('fail', (runnable, error) => {
    hideOwnFrames(error);
    // What the main process hears from a worker is a copy, and was counted there.
    if ('run' in runnable) note(runnable, 'failed', [withWholePaths(error)]);
  });
  if (events.constructor.name === 'ParallelBufferedRunner') return;

  on('test', (runnable) => {
    turnTo(runnable);
    const test = testOf(runnable);
    attempt = { runnable, test, mark: newMark(), errors: [] };
    runner.testBehind = (sites) => (attempt && markOn(sites) === attempt.mark ? attempt.test : undefined);
    begin(test, true);
    markNextCall(runnable, attempt.mark);
  });
  on('hook', (hook) => {
    if (!hook.parent?._beforeEach.includes(hook) && !hook.parent?._afterEach.includes(hook)) turnTo(hook);
    else if (attempt) markNextCall(hook, attempt.mark);
  });
  on('pass', (runnable) => note(runnable, 'passed'));
  on('pending', (runnable) => note(runnable, 'skipped'));
  on('retry', (_, error) => hideOwnFrames(error));
  for (const name of ['suite', 'suite end', 'end']) on(name, conclude);
}

/** A runner is caught when its constructor sets a field that only it has, however mocha was loaded. */
function install() {
  const FIELD = '_defaultGrep';
  Object.defineProperty(EventEmitter.prototype, FIELD, {
    configurable: true,
    set(value) {
      Object.defineProperty(this, FIELD, { value, configurable: true, enumerable: true, writable: true });
      // A run that a test starts is part of that test.
      if (!running.size && !this._opts?.dryRun && typeof this.runSuite === 'function') quietly(() => follow(this));
    },
  });
}

module.exports = { install };
