'use strict';
// Notices when code looks for a variable that was removed.

const { config, send } = require('./journal.cjs');
const { quietly } = require('./patch.cjs');
const servers = require('./servers.cjs');
const { capture, isOwn, placesOf } = require('./stack.cjs');
const { origin, runner } = require('./tests.cjs');

/** For a secret in one test or request, or a setting in one file. It bounds the cost of a read in a loop. */
const MOST_LOOKS = 16;
const DEEPEST_STACK = 6;
/** What lies between a reader and this hook: the hook itself, and jest's copy of the environment. */
const GO_BETWEEN = /^node:internal\/contain-tests\/|\/jest-util\/build\//;

/** @type {Map<string | symbol, { period: unknown, looks: number, sent: Set<string> }>} */
const watched = new Map([...config.secrets, ...config.settings].map((name) => [name, { period: -1, looks: 0, sent: new Set() }]));

/** @param {string | symbol} name */
function missed(name) {
  const state = watched.get(name);
  if (!state) return;
  const isSetting = config.settings.includes(String(name));
  const period = isSetting ? runner.file : (servers.current() ?? runner.epoch);
  if (state.period !== period) Object.assign(state, { period, looks: 0, sent: new Set() });
  if (++state.looks > MOST_LOOKS) return;
  runner.hasMissedSetting ||= isSetting;
  quietly(() => {
    const sites = capture();
    const isDirect = isOwn(sites.map((site) => site.getFileName()).find((file) => file && !GO_BETWEEN.test(file)));
    if (!isSetting && !isDirect) return;
    const stack = placesOf(sites).map(({ file, line }) => [file, line]);
    if (state.sent.has(String(stack))) return;
    state.sent.add(String(stack));
    if (isSetting) send('miss', { name, stack: stack.slice(0, DEEPEST_STACK), is_direct: isDirect });
    else send('env', { name, reader: stack[0], ...origin(sites) });
  });
}

/**
 * Only a lookup that misses gets as far as the prototypes, so a variable that is set is never seen here, and nothing
 * is added to the environment. jest's copy has the same prototype.
 */
function install() {
  if (!watched.size) return;
  const prototype = Object.getPrototypeOf(process.env);
  const { get, has } = Reflect;
  const watcher = new Proxy(
    {},
    {
      get: (target, name, receiver) => (missed(name), get(target, name, receiver)),
      has: (target, name) => (missed(name), has(target, name)),
    },
  );
  Object.setPrototypeOf(prototype === Object.prototype ? process.env : prototype, watcher);
}

module.exports = { install };
