'use strict';
// Follows a worker of Playwright Test, which runs one test at a time. It tracks asynchronous context already.

const { AsyncLocalStorage } = require('node:async_hooks');
const { createRequire } = require('node:module');
const chromium = require('./chromium.cjs');
const { watch } = require('./patch.cjs');
const { isOwn } = require('./stack.cjs');
const { begin, beginFile, explainSkip, runner, running, stop } = require('./tests.cjs');

/**
 * @typedef {import('./tests.cjs').Test} Test
 * @typedef {import('./stack.cjs').Place} Place
 * @typedef {{ endWallTime?: number, stack?: Place[], location?: Place }} Step A call of Playwright's API.
 */

const GLOBALS = /\/(playwright|@playwright\/test)\/lib\/(common\/)?globals\.js$/;

/** @type {AsyncLocalStorage<{ test: Test, step?: Step } | undefined>} */
const context = new AsyncLocalStorage();
/** @type {{ test: Test, info: any } | undefined} */
let current;
/** @type {(() => any) | undefined} */
let currentTestInfo;

/** @type {(step: Step, test: Test) => Place | undefined} */
function placeOf({ stack, location }, test) {
  const places = (stack ?? (location ? [location] : [])).filter(({ file }) => isOwn(file));
  const place = places.find(({ file }) => file === test.file) ?? places[0];
  return place && { file: place.file, line: place.line };
}

/** @param {any} prototype That of `testInfo`. */
function follow(prototype) {
  /** @type {(args: any[], info: unknown, runnable: { type: string, fixture?: { slot?: unknown } }) => void} */
  const runAs = (args, info, { type, fixture }) => {
    // A worker's fixture, such as the browser, has a time limit of its own.
    const isTests = info === current?.info && /^test$|Each$/.test(type) && !fixture?.slot;
    const [body, store] = [args[1], isTests && current ? { test: current.test } : undefined];
    args[1] = () => context.run(store, body);
  };
  watch(prototype, '_runWithTimeout', (args, info) => runAs(args, info, args[0]));
  // Its name in version 1.48.
  watch(prototype, '_runAsStage', (args, info) => args[0].runnable && runAs(args, info, args[0].runnable));
  watch(prototype, '_addStep', ([{ category }]) => {
    const test = category === 'pw:api' && runner.testBehind([]);
    if (!test) return;
    return (step) => {
      context.enterWith({ test, step });
      chromium.drive(test, placeOf(step, test));
    };
  });
  runner.testBehind = () => [...running].find((test) => test === context.getStore()?.test);
  runner.placeBehind = () => {
    const { test, step } = context.getStore() ?? {};
    return test && step && !step.endWallTime ? placeOf(step, test) : undefined;
  };
}

function testBegins() {
  if (!currentTestInfo) {
    const { cache } = createRequire('/');
    currentTestInfo = cache[Object.keys(cache).find((path) => GLOBALS.test(path)) ?? '']?.exports.currentTestInfo;
    follow(Object.getPrototypeOf(currentTestInfo?.()));
  }
  const info = currentTestInfo?.();
  const test = { titles: info.titlePath.slice(1).filter(Boolean), file: info._requireFile ?? info.file };
  if (test.file !== runner.file) beginFile(test.file);
  current = { test, info };
  begin(test, true);
}

/** The main process counts it, since only that knows whether it will run again. */
function testEnds() {
  if (!current) return;
  if (current.info.status === 'skipped') explainSkip(current.test);
  stop(current.test);
  current = undefined;
}

function install() {
  chromium.install();
  watch(process, 'send', ([message]) => {
    if (message.params?.method === 'testBegin') testBegins();
    else if (message.params?.method === 'testEnd') testEnds();
  });
}

module.exports = { install };
