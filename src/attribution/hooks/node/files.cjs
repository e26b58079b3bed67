'use strict';
// Claims for writes outside the writable folders, and for reads of what looks like a credential file.

const fs = require('node:fs');
const { resolve } = require('node:path');
const { config, send } = require('./journal.cjs');
const { watch } = require('./patch.cjs');
const { pathOf } = require('./stack.cjs');
const { origin } = require('./tests.cjs');

const CREDENTIAL =
  /(^|\/)\.(aws|ssh|azure|kube|docker|gnupg|config|env|npmrc|pypirc|netrc|pgpass)\b|cred(ential)?s(?!.*\.[cm]?[jt]s$)|secrets\//;
const WRITABLE = [config.workspace, process.env.HOME ?? '/tmp', '/tmp', '/var/tmp', '/dev', '/proc', '/.contain-tests'];
/** Which argument each function writes to. */
const WRITERS = { writeFile: 0, appendFile: 0, mkdir: 0, rm: 0, unlink: 0, rename: 1, copyFile: 1, symlink: 1 };

let isClaiming = false;
/** @type {unknown} `readFileSync` hands the same name on to `openSync`. */
let lastHarmlessRead;

/** @type {(file: unknown, isWrite: boolean) => (() => void) | void} */
function claim(file, isWrite) {
  if (isClaiming || typeof file === 'number' || (!isWrite && file === lastHarmlessRead)) return;
  const name = pathOf(String(file));
  const isSuspect = CREDENTIAL.test(name);
  if (!isSuspect && !isWrite) {
    if (typeof file === 'string') lastHarmlessRead = file;
    return;
  }
  const path = resolve(name);
  if (!isSuspect && WRITABLE.some((folder) => `${path}/`.startsWith(`${folder}/`))) return;
  const from = origin();
  if (from.file || from.test) send('open', { path, ...from });
  // These functions call one another, and one claim is enough.
  isClaiming = true;
  return () => (isClaiming = false);
}

/** @param {unknown} flags */
function writes(flags) {
  return typeof flags === 'number' ? (flags & 3) !== fs.constants.O_RDONLY : typeof flags === 'string' && /[wa+]/.test(flags);
}

// Destructuring is slow until a function is optimised, and a runner reads thousands of files before that.
function install() {
  /** @type {(name: string, before: (args: unknown[]) => (() => void) | void) => void} */
  const watchEveryForm = (name, before) => {
    watch(fs, name, before);
    watch(fs, `${name}Sync`, before);
    watch(fs.promises, name, before);
  };
  for (const [name, index] of Object.entries(WRITERS)) watchEveryForm(name, (args) => claim(args[index], true));
  watchEveryForm('open', (args) => claim(args[0], writes(args[1])));
  watchEveryForm('readFile', (args) => claim(args[0], false));
  watch(fs, 'createReadStream', ([file]) => claim(file, false));
  watch(fs, 'createWriteStream', ([file]) => claim(file, true));
}

module.exports = { install };
