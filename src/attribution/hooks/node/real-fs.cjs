'use strict';
// The real file system, for the hook's own use, even while a suite has put mock-fs or the like in its place.

const fs = require('node:fs');
const { watch } = require('./patch.cjs');

/** @type {Record<string, unknown> | undefined} Node's native functions, once something has asked for them. */
let binding;
/** @type {Record<string, unknown>} */
let originals = {};

/**
 * @template T
 * @param {() => T} action
 * @returns {T}
 */
function unmocked(action) {
  const live = binding;
  if (!live) return action();
  const mocks = Object.keys(originals).flatMap((name) => (live[name] === originals[name] ? [] : [{ name, mock: live[name] }]));
  for (const { name } of mocks) live[name] = originals[name];
  try {
    return action();
  } finally {
    for (const { name, mock } of mocks) live[name] = mock;
  }
}

/**
 * @template {Function} T
 * @param {T} original
 * @returns {T}
 */
function real(original) {
  return /** @type {any} */ ((/** @type {unknown[]} */ ...args) => unmocked(() => original(...args)));
}

/** Asking for the binding ourselves could print a deprecation warning. */
function install() {
  watch(process, 'binding', ([name]) => {
    if (name === 'fs' && !binding) return (result) => void ([binding, originals] = [result, { ...result }]);
  });
}

module.exports = {
  closeSync: real(fs.closeSync),
  existsSync: real(fs.existsSync),
  fstatSync: real(fs.fstatSync),
  install,
  mkdtempSync: real(fs.mkdtempSync),
  openSync: real(fs.openSync),
  readFileSync: real(fs.readFileSync),
  statSync: real(fs.statSync),
  unmocked,
  writeSync: real(fs.writeSync),
};
