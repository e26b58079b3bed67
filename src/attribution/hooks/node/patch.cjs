'use strict';
// Watching a function without changing what it does.

const { apply } = Reflect;

/**
 * @template T
 * @param {() => T} action
 * @returns {T | undefined}
 */
function quietly(action) {
  try {
    return action();
  } catch {
    return undefined;
  }
}

/**
 * Gives a stand-in the original's name, length and `promisify` settings.
 * @template {Function} T
 * @param {T} standIn
 * @param {Function} original
 */
function resembling(standIn, original) {
  for (const key of Reflect.ownKeys(original)) {
    const descriptor = Reflect.getOwnPropertyDescriptor(original, key);
    if (descriptor && key !== 'prototype') Reflect.defineProperty(standIn, key, descriptor);
  }
  return standIn;
}

/**
 * Calls `before` ahead of each call of a method. If that gives a function, it is called afterwards, with the result
 * or, after a throw, with nothing. Neither can make the call fail.
 * @param {any} owner
 * @param {string} name
 * @param {(args: any[], self: any) => ((result: any) => void) | void} before
 */
function watch(owner, name, before) {
  const original = owner[name];
  if (typeof original !== 'function') return;
  /** @type {(this: unknown, ...args: unknown[]) => unknown} */
  const watched = function (...args) {
    /** @type {ReturnType<typeof before>} */
    let after = undefined;
    try {
      after = before(args, this);
    } catch {
      // As `quietly` does, with no closure: a runner makes thousands of these calls.
    }
    if (!after) return apply(original, this, args);
    /** @type {unknown} */
    let result;
    try {
      return (result = apply(original, this, args));
    } finally {
      quietly(() => after(result));
    }
  };
  owner[name] = resembling(watched, original);
}

module.exports = { quietly, resembling, watch };
