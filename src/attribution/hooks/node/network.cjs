'use strict';
// Claims for connections, datagrams and lookups.

const dgram = require('node:dgram');
const { subscribe } = require('node:diagnostics_channel');
const dns = require('node:dns');
const net = require('node:net');
const { senders } = require('./clients.cjs');
const { send } = require('./journal.cjs');
const { quietly, watch } = require('./patch.cjs');
const servers = require('./servers.cjs');
const { origin, originLater, runner } = require('./tests.cjs');

/** @typedef {import('./journal.cjs').Origin} Origin */

const MOST_WAITING = 256;
const [major, minor] = process.versions.node.split('.').map(Number);
const announcesAttempts = major > 21 || (major === 21 && minor >= 6) || (major === 20 && minor >= 12);

/** @type {Origin | undefined} Of the `connect` call in progress, for the lookup that it makes. */
let connecting;
/** @type {(() => Origin) | undefined} Of the request that fetch is about to connect for. */
let fetching;
/** @type {Map<string, { port: number, from: Origin }[]>} Datagrams that wait for a name to resolve. */
const unresolved = new Map();

/** @type {(host: string, port: number, from: Origin) => void} */
function claim(host, port, from) {
  // Most loopback connections never reach the gateway, so their claims must not linger.
  const imminent = !/^(127\.|::1?$|0\.0\.0\.0$)/.test(host);
  if (Number.isInteger(port) && port > 0 && port < 65536) send('connect', { host, port, imminent, ...from });
}

/** @type {(args: any[], socket: net.Socket) => (() => void) | void} */
function beforeConnect(args, socket) {
  const [first, second] = Array.isArray(args[0]) ? args[0] : args;
  const options = typeof first === 'object' ? first : { port: first, host: typeof second === 'string' && second };
  const [port, requester] = [Number(options.port), fetching];
  fetching = undefined;
  if (options.path || !port) return;
  const from = (requester ?? origin)();
  if (net.isIP(options.host)) {
    claim(options.host, port, from);
    return;
  }
  const event = announcesAttempts ? 'connectionAttempt' : 'lookup';
  const resolved = (/** @type {unknown[]} */ ...news) => {
    const address = news[announcesAttempts ? 0 : 1];
    if (typeof address === 'string') claim(address, port, from);
  };
  socket.on(event, resolved).once('close', () => socket.off(event, resolved));
  connecting = from;
  return () => (connecting = undefined);
}

/** @param {any[]} args */
function beforeLookup(args) {
  const [host, callback] = [args[0], args.at(-1)];
  if (typeof host !== 'string' || net.isIP(host)) return;
  const datagrams = connecting ? undefined : unresolved.get(host);
  if (host !== 'localhost') send('lookup', { host, imminent: true, ...(connecting ?? datagrams?.[0].from ?? origin()) });
  if (!datagrams || typeof callback !== 'function') return;
  unresolved.delete(host);
  args[args.length - 1] = (/** @type {unknown[]} */ ...answer) => {
    const address = answer[1];
    if (typeof address === 'string') for (const { port, from } of datagrams) claim(address, port, from);
    return callback(...answer);
  };
}

function watchDatagrams() {
  /** @type {WeakMap<dgram.Socket, string>} A stream of datagrams needs one claim in each test. */
  const lastClaims = new WeakMap();
  /** @type {WeakMap<dgram.Socket, [unknown, unknown]>} */
  const peers = new WeakMap();
  /** @type {(socket: dgram.Socket, port: unknown, address: unknown) => void} */
  const announce = (socket, port, address) => {
    const host = (typeof address === 'string' && address) || '127.0.0.1';
    const key = `${runner.epoch} ${servers.current()?.number} ${host} ${Number(port)}`;
    if (!Number(port) || lastClaims.get(socket) === key) return;
    lastClaims.set(socket, key);
    const datagram = { port: Number(port), from: origin() };
    if (net.isIP(host)) claim(host, datagram.port, datagram.from);
    else unresolved.set(host, [...(unresolved.get(host) ?? []).slice(-MOST_WAITING), datagram]);
  };
  watch(dgram.Socket.prototype, 'connect', ([port, address], socket) => {
    peers.set(socket, [port, address]);
    announce(socket, port, address);
  });
  watch(dgram.Socket.prototype, 'send', (args, socket) => {
    // Node sends again, from its queue, what came before the socket was bound. The key makes that a repeat.
    const [port, address] = peers.get(socket) ?? args.slice(args[3] && typeof args[3] !== 'function' ? 3 : 1);
    announce(socket, port, address);
  });
}

/** fetch may connect long after the call, when no caller is on the stack. */
function watchFetch() {
  /** @type {Map<any, () => Origin>} */
  const waiting = new Map();
  /** @type {(name: string, listener: (news: any) => unknown) => void} */
  const on = (name, listener) => subscribe(`undici:${name}`, (news) => void quietly(() => listener(news)));
  on('request:create', ({ request }) => {
    const from = originLater();
    senders.set(request, from);
    if (waiting.size < MOST_WAITING) waiting.set(request, from);
  });
  on('client:sendHeaders', ({ request }) => waiting.delete(request));
  on('request:error', ({ request }) => waiting.delete(request));
  on('client:connectError', () => (fetching = undefined));
  on('client:beforeConnect', ({ connectParams: { protocol, host } }) => {
    const request = [...waiting.keys()].find((request) => new URL(request.origin).origin === `${protocol}//${host}`);
    fetching = waiting.get(request);
    waiting.delete(request);
  });
}

function install() {
  watch(net.Socket.prototype, 'connect', beforeConnect);
  for (const owner of [dns, dns.Resolver.prototype, dns.promises, dns.promises.Resolver.prototype]) {
    for (const name of Object.keys(owner)) if (/^(lookup$|resolve)/.test(name)) watch(owner, name, beforeLookup);
  }
  watchDatagrams();
  watchFetch();
}

module.exports = { install };
