'use strict';
// Counts in Playwright Test's main process, as one more reporter.

const vm = require('node:vm');
const { quietly } = require('./patch.cjs');
const { end } = require('./tests.cjs');

/**
 * @typedef {object} Case Playwright's record of a test or a suite.
 * @property {string} title
 * @property {Case} [parent]
 * @property {{ file: string, line: number }} location
 * @property {number} retries
 * @property {{ status: string, errors: unknown[] }[]} results
 * @property {() => string[]} titlePath The root's, the project's and the file's titles come first.
 * @property {() => 'expected' | 'unexpected' | 'flaky' | 'skipped'} outcome
 * @property {string} [_requireFile]
 * @property {string} [_parallelMode]
 */

const VARIABLE = 'PW_TEST_REPORTER';
const REPORTER = '/.contain-tests/node_modules/playwright-reporter.cjs';
const OUTCOMES = /** @type {const} */ ({ expected: 'passed', unexpected: 'failed', flaky: 'flaky', skipped: 'skipped' });

/** @type {(suite: Case | undefined) => boolean} Such a suite is retried as a whole. */
const isSerial = (suite) => suite !== undefined && (suite._parallelMode === 'serial' || isSerial(suite.parent));

class Reporter {
  /** @type {Set<Case>} */
  uncounted = new Set();

  constructor() {
    delete process.env[VARIABLE];
  }

  printsToStdio() {
    return false;
  }

  /** @type {(config: unknown, suite: { allTests(): Case[] }) => void} */
  onBegin(_, suite) {
    quietly(() => (this.uncounted = new Set(suite.allTests())));
  }

  /** @param {Case} test */
  onTestEnd(test) {
    quietly(() => {
      const hasPassed = test.outcome() === 'expected' || test.outcome() === 'flaky';
      if (test.results.length > test.retries || (hasPassed && !isSerial(test.parent))) this.count(test);
    });
  }

  /** @param {{ message?: string, location?: { file: string, line: number } }} error */
  onError(error) {
    // One with no place is about the run, such as that it found no tests.
    const { file, line = 0 } = error.location ?? {};
    if (file) quietly(() => end({ titles: [], file }, 'failed', [error], { file, line }));
  }

  onEnd() {
    for (const test of this.uncounted) quietly(() => this.count(test));
  }

  /** @param {Case} test */
  count(test) {
    if (!this.uncounted.delete(test)) return;
    const { file, line } = test.location;
    const errors = test.results.filter(({ errors }) => errors.length).at(-1)?.errors;
    const titles = test.titlePath().slice(3).filter(Boolean);
    end({ titles, file: test._requireFile ?? file }, OUTCOMES[test.outcome()], errors, { file, line });
  }
}

function install() {
  if ((process.env[VARIABLE] ?? REPORTER) !== REPORTER) return;
  Reflect.defineProperty(vm, Symbol.for('contain-tests reporter'), { value: Reporter });
  process.env[VARIABLE] = REPORTER;
}

module.exports = { install };
