'use strict';
// The hook's settings, and its messages to the supervisor. message.rs describes them.

const { constants } = require('node:fs');
const { closeSync, openSync, readFileSync, writeSync } = require('./real-fs.cjs');

/** @typedef {{ test?: string, test_file?: string, file?: string, line?: number, serving?: { toJSON(): unknown } }} Origin */

const WRITABLE_FOLDER = '/.contain-tests/run';
const JOURNAL = `${WRITABLE_FOLDER}/journal`;
// With these, a message stays within the longest line however it is escaped.
const LONGEST_MESSAGE = 1500;
const LONGEST_TEXT = 700;
const { stringify } = JSON;
const { pid } = process;

/** @type {{ workspace: string, secrets: string[], settings: string[], has_generated: boolean, reads_http: boolean, tmp_per_test?: boolean }} */
const config = JSON.parse(readFileSync('/.contain-tests/config.json', 'utf8'));

/** @type {(key: string, value: unknown) => unknown} */
function tidy(key, value) {
  if (typeof value !== 'string') return value;
  // The round trip mends half a surrogate pair, which the supervisor could not read.
  return Buffer.from(value.slice(0, key === 'message' ? LONGEST_MESSAGE : LONGEST_TEXT)).toString();
}

/** @param {object} message */
function encode(message) {
  // A replacer takes several times as long, and few messages need it. Half a surrogate pair shows as an escape.
  const text = stringify(message);
  return text.length > LONGEST_TEXT || text.includes('\\ud') ? stringify(message, tidy) : text;
}

/** @type {number | undefined} */
let kept;

function open() {
  return openSync(JOURNAL, constants.O_WRONLY | constants.O_APPEND);
}

/** For a runner, before its tests, which may count descriptors. None can close them all, since Node needs its own. */
function keepOpen() {
  kept ??= open();
}

/**
 * @param {string} op
 * @param {object} fields
 */
function send(op, fields) {
  try {
    const line = `${encode({ pid, op, ...fields })}\n`;
    const journal = kept ?? open();
    try {
      writeSync(journal, line);
    } finally {
      if (kept === undefined) closeSync(journal);
    }
  } catch {
    // A lost message costs only detail.
  }
}

module.exports = { JOURNAL, WRITABLE_FOLDER, config, keepOpen, send };
