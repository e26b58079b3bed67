'use strict';
// Notices when the workspace's own code looks for a variable that was stripped.

const { config, send } = require('./journal.cjs');
const { quietly } = require('./patch.cjs');
const { capture, isOwn } = require('./stack.cjs');
const { origin, runner } = require('./tests.cjs');

/** For one name in one test. It bounds the cost of a read in a loop. */
const MOST_LOOKS = 16;
/** What lies between a reader and this hook: the hook itself, and jest's copy of the environment. */
const GO_BETWEEN = /^node:internal\/contain-tests\/|\/jest-util\/build\//;

/** @type {Map<string | symbol, { epoch: number, looks: number, isReported: boolean }>} */
const watched = new Map(config.secrets.map((name) => [name, { epoch: -1, looks: 0, isReported: false }]));

/** @param {string | symbol} name */
function missed(name) {
  const state = watched.get(name);
  if (!state) return;
  if (state.epoch !== runner.epoch) Object.assign(state, { epoch: runner.epoch, looks: 0, isReported: false });
  if (state.isReported || ++state.looks > MOST_LOOKS) return;
  quietly(() => {
    const sites = capture();
    const reader = sites.map((site) => site.getFileName()).find((file) => file && !GO_BETWEEN.test(file));
    state.isReported = isOwn(reader);
    if (state.isReported) send('env', { name, ...origin(sites) });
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
