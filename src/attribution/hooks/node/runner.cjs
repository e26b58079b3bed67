'use strict';
// Says that a runner's main process began, and with what status it ended, which a pipe may hide from the command.

const { isMainThread } = require('node:worker_threads');
const { config, send } = require('./journal.cjs');
const { watch } = require('./patch.cjs');
const { isInnerRun } = require('./tests.cjs');

const RUNS_NO_TESTS = /^(-[hvV]|--(help|version|init|list.*|showConfig|clearCache|dry-run)|list|init|bench)$/;

/** @type {(script: string, words: string[]) => string | undefined} */
function nameOf(script, words) {
  if (process.execArgv.includes('--test')) return 'node --test';
  if (words[0] === 'test' && /playwright(\/test)?(\/cli\.js)?$/.test(script)) return 'playwright';
  return /\/_?(jest|vitest|mocha)(\.m?js)?$/.exec(script)?.[1];
}

function install() {
  const [, script = '', ...words] = process.argv;
  if (!isMainThread) return;
  if (config.has_generated && script) send('uses', { path: script });
  const name = nameOf(script, words);
  if (!name || process.env.NODE_TEST_CONTEXT || words.some((word) => RUNS_NO_TESTS.test(word)) || isInnerRun()) return;
  send('runner', { name });
  // jest sets the status in a listener of its own.
  watch(process, 'emit', ([event]) => {
    if (event === 'exit') return () => send('runner', { name, status: Number(process.exitCode ?? 0) });
  });
  if (name === 'playwright') require('./playwright-counts.cjs').install();
}

module.exports = { install };
