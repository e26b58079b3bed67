'use strict';
// Follows jest-circus, through the events that it offers to a test environment.

const { createRequire } = require('node:module');
const vm = require('node:vm');
const { markOn, marked, newMark } = require('./marks.cjs');
const { quietly, watch } = require('./patch.cjs');
const { begin, beginFile, end, leave, runner, running } = require('./tests.cjs');

/**
 * @typedef {import('./tests.cjs').Test} Test
 * @typedef {object} Entry jest's record of a test or a `describe` block.
 * @property {string} name
 * @property {Entry} [parent]
 * @property {Entry[]} [children]
 * @property {{ fn: Function, type: string }[]} [hooks]
 * @property {Function} fn
 * @property {boolean} concurrent
 * @property {unknown[]} errors
 * @property {number} invocations
 * @property {Error} asyncError Made where the test is defined.
 */

/** One test file, from the moment its environment exists. */
class FileRun {
  /** @type {Map<Entry, Test>} */
  tests = new Map();
  /** @type {Map<string, () => Test | undefined>} */
  marks = new Map();
  /** @type {Set<Entry>} Failures that jest may try again. */
  undecided = new Set();
  /** @type {Test | undefined} */
  current;
  /** @type {unknown} */
  loadError;
  hasFinished = false;

  /** @type {(environment: any, file: string) => FileRun} */
  static attach(environment, file) {
    const run = new FileRun(environment.global, file);
    const handler = environment.handleTestEvent;
    environment.handleTestEvent = (/** @type {any} */ event, /** @type {any} */ state) => {
      // An environment's own handler may still change a result, so it goes first.
      const result = handler?.call(environment, event, state);
      quietly(() => run.handle(event, state));
      return result;
    };
    runner.environments = () => [process.env, run.global.process.env];
    runner.testBehind = (sites) => run.marks.get(markOn(sites) ?? '')?.();
    beginFile(file);
    return run;
  }

  /**
   * @param {any} global
   * @param {string} file
   */
  constructor(global, file) {
    this.global = global;
    this.file = file;
  }

  /** @type {(owner: { fn: Function }, test: () => Test | undefined) => void} */
  mark(owner, test) {
    const name = newMark();
    this.marks.set(name, test);
    owner.fn = marked(owner.fn, name);
  }

  /** @type {(block: Entry, titles: string[]) => void} */
  collect(block, titles) {
    for (const hook of block.hooks ?? []) if (hook.type.endsWith('Each')) this.mark(hook, () => this.current);
    for (const entry of block.children ?? []) {
      const test = { titles: [...titles, entry.name], file: this.file };
      if (entry.children) {
        this.collect(entry, test.titles);
      } else {
        this.tests.set(entry, test);
        this.mark(entry, () => test);
      }
    }
  }

  /** @param {Entry} entry */
  conclude(entry) {
    const [test, errors] = [this.tests.get(entry), entry.errors.flat().filter(Boolean)];
    const outcome = entry.errors.length ? 'failed' : entry.invocations > 1 ? 'flaky' : 'passed';
    if (test) end(test, outcome, [...errors, entry.asyncError]);
  }

  /** @type {(event: { name: string, test: Entry }, state: any) => void} */
  handle({ name, test: entry }, state) {
    const test = this.tests.get(entry);
    if (name === 'run_start') {
      this.collect(state.rootDescribeBlock, []);
    } else if (name === 'run_finish') {
      this.hasFinished = true;
      for (const failed of this.undecided) this.conclude(failed);
      if (state.unhandledErrors.length) end({ titles: [], file: this.file }, 'failed', state.unhandledErrors.flat());
    } else if (test && (name === 'test_skip' || name === 'test_todo')) {
      end(test, 'skipped');
    } else if (test && (name === 'test_started' || name === 'test_fn_start')) {
      begin(test, !entry.concurrent);
      this.current = running.size === 1 ? test : undefined;
    } else if (test && name === 'test_done') {
      this.current = undefined;
      this.undecided.delete(entry);
      if (entry.errors.length && this.global[Symbol.for('RETRY_TIMES')]) this.undecided.add(entry);
      else this.conclude(entry);
      leave(test);
    }
  }
}

/** @param {any} prototype That of jest's module loader, of which each test file has one. */
function follow(prototype) {
  /** @type {WeakMap<object, FileRun>} */
  const runs = new WeakMap();
  watch(prototype, 'requireInternalModule', (args, runtime) => {
    if (runs.has(runtime) || !/\/jest-circus\//.test(args[0])) return;
    runs.set(runtime, FileRun.attach(runtime._environment, runtime._testPath));
  });
  watch(prototype, 'teardown', (_, runtime) => {
    const run = runs.get(runtime);
    if (!run) return;
    runs.delete(runtime);
    const error = run.loadError ?? (run.hasFinished ? 'the file has no tests' : 'the file could not be loaded');
    if (!run.hasFinished || !run.tests.size) end({ titles: [], file: run.file }, 'failed', [error]);
    runner.environments = () => [process.env];
    runner.testBehind = () => undefined;
  });
  for (const name of ['requireModule', 'unstable_importModule']) {
    const load = prototype[name];
    if (!load) continue;
    prototype[name] = function (/** @type {unknown[]} */ ...args) {
      const run = args[1] === undefined ? runs.get(this) : undefined;
      const note = (/** @type {unknown} */ error) => {
        if (run && !run.hasFinished) run.loadError = error;
        throw error;
      };
      if (!run) return Reflect.apply(load, this, args);
      try {
        const result = Reflect.apply(load, this, args);
        return name === 'requireModule' ? result : result.catch(note);
      } catch (error) {
        return note(error);
      }
    };
  }
}

/** jest has loaded its runtime by the time it makes a context for the first test file. */
function install() {
  let isFollowing = false;
  watch(vm, 'createContext', () => {
    if (isFollowing || !process.env.JEST_WORKER_ID) return;
    const { cache } = createRequire('/');
    const path = Object.keys(cache).find((path) => path.endsWith('/jest-runtime/build/index.js'));
    isFollowing = path !== undefined;
    if (path) follow(cache[path]?.exports.default.prototype);
  });
}

module.exports = { install };
