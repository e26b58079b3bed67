'use strict';
// Says who sends each HTTP request. A connection that is kept alive may have been opened by another test.

const { subscribe } = require('node:diagnostics_channel');
const net = require('node:net');
const { config, send } = require('./journal.cjs');
const { quietly, watch } = require('./patch.cjs');
const { fstatSync } = require('./real-fs.cjs');
const servers = require('./servers.cjs');
const { originLater } = require('./tests.cjs');

/** @typedef {import('./journal.cjs').Origin} Origin */

const LOOPBACK = /^((::ffff:)?127\.|::1$)/;
/** @type {WeakMap<object, () => Origin>} By request. It may get its socket when no caller is on the stack. */
const senders = new WeakMap();

/** @type {(socket: any, sender: () => Origin, isMultiplexed?: boolean) => void} */
function announce(socket, sender, isMultiplexed = false) {
  const { remoteAddress: host, remotePort: port, localAddress, localPort: from } = socket;
  if (typeof host !== 'string' || !port || !from) return;
  if (!config.reads_http && !LOOPBACK.test(host) && host !== localAddress && !servers.isBusy()) return;
  const { fd } = socket._handle;
  send('request', { from, host, port, fd, inode: fstatSync(fd).ino, is_multiplexed: isMultiplexed, ...sender() });
}

function watchFetch() {
  /** @type {WeakMap<object, { completed: boolean, aborted: boolean }[]>} By socket. */
  const inFlight = new WeakMap();
  /** @param {any} news */
  const sends = ({ request, socket }) => {
    const others = (inFlight.get(socket) ?? []).filter((other) => !other.completed && !other.aborted);
    inFlight.set(socket, [...others, request]);
    announce(socket, senders.get(request) ?? (() => ({})), others.length > 0);
  };
  subscribe('undici:client:sendHeaders', (news) => quietly(() => sends(news)));
}

function watchAgents() {
  const { Agent, ClientRequest } = require('node:http');
  /** @param {object} request */
  const note = (request) => void (senders.has(request) || senders.set(request, originLater()));
  watch(Agent.prototype, 'addRequest', ([request]) => note(request));
  watch(ClientRequest.prototype, 'onSocket', ([socket], request) => {
    note(request);
    const sends = () => quietly(() => announce(socket, senders.get(request) ?? (() => ({}))));
    if (socket.connecting) socket.prependOnceListener('connect', sends);
    else sends();
  });
}

function install() {
  watchFetch();
  // Loading http would slow every start. A program's first request connects before it is given its socket.
  let isWatching = false;
  watch(net.Socket.prototype, 'connect', () => {
    if (isWatching || !Reflect.get(process, 'moduleLoadList').includes('NativeModule _http_client')) return;
    isWatching = true;
    watchAgents();
  });
}

module.exports = { install, senders };
