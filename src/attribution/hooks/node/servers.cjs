'use strict';
// Follows each request through a server, so that the supervisor can ask who sent it. The request is not changed.

const { AsyncLocalStorage } = require('node:async_hooks');
const { subscribe } = require('node:diagnostics_channel');
const { JOURNAL, send } = require('./journal.cjs');
const { quietly, resembling } = require('./patch.cjs');
const { statSync } = require('./real-fs.cjs');

/** @type {AsyncLocalStorage<Request | undefined> | undefined} It slows every promise, so only a server has one. */
let context;
/** @type {WeakMap<object, Request>} */
const byMessage = new WeakMap();
let arrived = 0;
let open = 0;

class Request {
  number = ++arrived;
  since = statSync(JOURNAL).size;
  isOver = false;
  /** @type {object | undefined} Set once a message has named the request. */
  facts;

  /**
   * @param {import('node:net').Socket} socket
   * @param {import('node:http').ServerResponse} response
   */
  constructor(socket, response) {
    this.socket = socket;
    this.response = response;
  }

  isOpen() {
    return !this.isOver && !this.response.writableEnded;
  }

  /**
   * The `serving` of a message. That may be written long after, when the request is over.
   * @param {import('./stack.cjs').Place | undefined} place
   */
  at(place) {
    const toJSON = () => {
      const { remoteAddress: client, remotePort: from, localAddress: host, localPort: port } = this.socket;
      if (!this.isOpen() || !client || !from || !host || !port) return undefined;
      this.facts = { client, from, host, port, since: this.since };
      return { ...this.facts, place: place && [place.file, place.line] };
    };
    return { toJSON };
  }

  end() {
    this.isOver = true;
    if (this.facts) send('served', { serving: this.facts });
    if (--open === 0) context?.disable();
  }
}

/** The unanswered request that the running code works for. */
function current() {
  const request = context?.getStore();
  return request?.isOpen() ? request : undefined;
}

const isBusy = () => open > 0;

/**
 * Makes a method run for the request that `choose` gives.
 * @type {(prototype: any, name: string, choose: (self: object) => Request | undefined) => void}
 */
function runFor(prototype, name, choose) {
  // Another tool may yet wrap the inherited one.
  const owner = Object.hasOwn(prototype, name) ? { [name]: prototype[name] } : Object.getPrototypeOf(prototype);
  /** @type {(this: object, ...args: unknown[]) => unknown} */
  const method = function (...args) {
    const request = choose(this);
    if (!context || request === current()) return Reflect.apply(owner[name], this, args);
    return context.run(request, Reflect.apply, owner[name], this, args);
  };
  Reflect.defineProperty(prototype, name, { value: resembling(method, owner[name]), configurable: true, writable: true });
}

function followStreams() {
  // The events of a request's body come from its socket, and so from outside the context.
  runFor(require('node:http').IncomingMessage.prototype, 'emit', (message) => {
    const request = byMessage.get(message);
    return request?.isOpen() ? request : current();
  });
  // A socket's data comes in the context that opened it, though a pool may have lent it to another request.
  runFor(require('node:net').Socket.prototype, 'push', () => undefined);
}

/** @param {any} news */
function begin({ request: message, response, socket }) {
  if (!context) followStreams();
  context ??= new AsyncLocalStorage();
  const request = new Request(socket, response);
  byMessage.set(message, request);
  open++;
  response.once('close', () => quietly(() => request.end()));
  context.enterWith(request);
}

function install() {
  subscribe('http.server.request.start', (news) => quietly(() => begin(news)));
}

module.exports = { current, install, isBusy };
