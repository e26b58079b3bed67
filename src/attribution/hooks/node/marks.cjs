'use strict';
// Frames whose names say which test a stack belongs to.

const { types } = require('node:util');

const MARK = 'contain-tests:';
let marksMade = 0;

const newMark = () => MARK + marksMade++;

/** @param {NodeJS.CallSite[]} sites */
function markOn(sites) {
  const name = sites.map((site) => site.getFunctionName()).find((name) => name?.includes(MARK));
  return name?.slice(name.indexOf(MARK));
}

/**
 * Puts a frame of this name beneath a function, also while it awaits.
 * @param {Function} body
 * @param {string} name
 * @param {() => unknown} [onCall]
 */
function marked(body, name, onCall) {
  if (typeof body !== 'function' || types.isGeneratorFunction(body)) return body;
  const awaiter = async (/** @type {unknown} */ promise) => await promise;
  /** @type {(this: unknown, ...args: unknown[]) => unknown} */
  const caller = function (...args) {
    onCall?.();
    const result = Reflect.apply(body, this, args);
    return types.isPromise(result) ? awaiter(result) : result;
  };
  Object.defineProperty(awaiter, 'name', { value: name });
  // The length tells the runner whether to pass `done`.
  return Object.defineProperties(caller, { name: { value: name }, length: { value: body.length } });
}

module.exports = { markOn, marked, newMark };
