'use strict';
// Follows vitest, through the task that a worker's state names as the current one.

const { quietly, resembling } = require('./patch.cjs');
const { capture } = require('./stack.cjs');
const { begin, beginFile, end, runner, running } = require('./tests.cjs');

/**
 * @typedef {import('./tests.cjs').Test} Test
 * @typedef {object} Task vitest's record of a test, a suite or a file.
 * @property {string} name
 * @property {string} [filepath]
 * @property {Task} [suite]
 * @property {Task[]} [tasks]
 * @property {boolean} [concurrent]
 * @property {{ state: string, duration?: number, retryCount?: number, errors?: { message?: string }[] }} [result]
 */

/** @type {Map<Task, Test>} */
const begun = new Map();
/** @type {WeakSet<Task>} */
const counted = new WeakSet();
/** @type {Task | undefined} */
let file;
/** A test that timed out goes on running, with the runner still beneath it on the stack. */
let hasAbandoned = false;
/** @type {string | null | undefined} From version 5, the runner is one of vitest's own chunks. */
let runnersChunk;

/** @type {(task: Task | undefined) => string[]} */
const titlesOf = (task) => (task && !task.filepath ? [...titlesOf(task.suite), task.name].filter(Boolean) : []);
/** @type {(task: Task) => Test} */
const testOf = (task) => begun.get(task) ?? { titles: titlesOf(task), file: file?.filepath };
/** @type {(task: Task) => boolean} */
const timedOut = (task) => task.result?.errors?.some((error) => /timed out/.test(error?.message ?? '')) ?? false;

/** @param {Task} task */
function count(task) {
  if (counted.has(task)) return;
  counted.add(task);
  const { state, errors, retryCount } = task.result ?? {};
  hasAbandoned ||= timedOut(task);
  task.tasks?.forEach(count);
  // A suite has errors of its own when it fails to load, or a hook of it fails.
  if (!task.tasks || errors?.length) {
    const passed = retryCount ? 'flaky' : 'passed';
    end(testOf(task), state === 'fail' ? 'failed' : state === 'pass' ? passed : 'skipped', errors);
  }
  begun.delete(task);
}

/** @param {Task | undefined} task */
function becameCurrent(task) {
  for (const earlier of begun.keys()) if (earlier.result?.duration !== undefined) count(earlier);
  if (!task || (task.filepath && task !== file)) {
    if (file?.result) count(file);
    file = task;
    beginFile(task?.filepath);
  } else if (!task.tasks && !begun.has(task)) {
    runnersChunk ??= capture().find((site) => site.getFunctionName() === 'runTest')?.getFileName();
    begun.set(task, testOf(task));
    begin(testOf(task), !task.concurrent);
  }
}

/** @param {{ current?: Task }} state */
function follow(state) {
  let { current } = state;
  Reflect.defineProperty(state, 'current', {
    configurable: true,
    enumerable: true,
    get: () => current,
    set(task) {
      current = task;
      quietly(() => becameCurrent(task));
    },
  });
  runner.testBehind = (sites) => {
    const files = sites.map((site) => site.getFileName() ?? '');
    const isCalledByRunner = files.some((name) => name === runnersChunk || name.includes('/@vitest/runner/'));
    return isCalledByRunner && running.size === 1 && !hasAbandoned ? [...running][0] : undefined;
  };
}

/** vitest publishes each state with `defineProperty`, which no setter would notice. */
function install() {
  const { defineProperty } = Object;
  /** @type {typeof defineProperty} */
  const watched = (target, key, descriptor) => {
    if (key === '__vitest_worker__') quietly(() => follow(descriptor.value));
    return defineProperty(target, key, descriptor);
  };
  Object.defineProperty = resembling(watched, defineProperty);
}

module.exports = { install };
