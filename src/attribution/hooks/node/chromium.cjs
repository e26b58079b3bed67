'use strict';
// Claims for what a Chromium's pages request, read from the DevTools messages on the pipes to it. None is changed.
// A page belongs to the test that opened it, or that last loaded an address in it.

const childProcess = require('node:child_process');
const { send } = require('./journal.cjs');
const { quietly, watch } = require('./patch.cjs');
const { named, runner, running } = require('./tests.cjs');

/**
 * @typedef {import('./tests.cjs').Test} Test
 * @typedef {object} Page With its frames and workers.
 * @property {Test | undefined} test
 * @property {Test | undefined} [next] It has asked for another document, which has not arrived.
 * @property {Set<string>} origins Those that it has requested.
 * @property {string} target
 */

const COMMANDS = /^\{"id":\d+,"method":"(Target\.createTarget|Page\.(navigate|reload))"/;
const EVENTS =
  /^\{"method":"(Network\.(requestWillBeSent|webSocketCreated)|Target\.(attachedTo|detachedFrom)Target|Page\.frameNavigated)"/;
const LONGEST_START = 64;
const LOCAL = /^\w+:\/\/(localhost|127\.[\d.]+|\[::1\]|0\.0\.0\.0)(:|$)/;

/** @type {{ test?: Test, place?: import('./stack.cjs').Place }} The latest call of Playwright's API. */
let driver = {};
/** @type {Set<Browser>} */
const browsers = new Set();

class Browser {
  /** @type {Map<string, Page>} By session. */
  pages = new Map();
  /** @type {Map<string, { first: Test | undefined, last: Test | undefined }>} Who opened pages in each context. */
  openers = new Map();
  /** @type {Map<string, unknown>} By origin, the call for which it was last claimed. */
  claimed = new Map();
  /** @type {Buffer[] | undefined} The message so far, unless it is of no interest. */
  parts = [];

  /** @param {number} pid */
  constructor(pid) {
    this.pid = pid;
    send('browser', { child: pid });
  }

  /** @type {(page: Page, address: string, owner: Test | undefined) => void} */
  claim(page, address, owner) {
    if (!/^(http|ws)s?:/.test(address)) return;
    const { origin, hostname, port, protocol } = new URL(address.replace(/^ws/, 'http'));
    page.origins.add(origin);
    const isRival = (/** @type {Page} */ other) => other !== page && other.test !== owner && other.origins.has(origin);
    const test = owner && running.has(owner) && ![...this.pages.values()].some(isRival) ? owner : undefined;
    const call = test && driver.test === test ? driver : undefined;
    if (call && this.claimed.get(origin) === call) return;
    this.claimed.set(origin, call);
    const target = { host: hostname.replace(/^\[|\]$/g, ''), port: Number(port) || (protocol === 'https:' ? 443 : 80) };
    send('page', { browser: this.pid, ...target, ...(test && named(test)), ...call?.place });
  }

  /** @param {any} message */
  command({ method, params, sessionId }) {
    const [test, page] = [runner.testBehind([]), this.pages.get(sessionId)];
    if (method === 'Target.createTarget') {
      this.openers.set(params.browserContextId, { first: test, ...this.openers.get(params.browserContextId), last: test });
    } else if (page) {
      if ((params.frameId ?? page.target) === page.target) page.next = test;
      // The browser connects before it reports the request.
      if (params.url) this.claim(page, params.url, test);
    }
  }

  /** @param {any} message */
  event({ method, params, sessionId }) {
    const page = this.pages.get(sessionId);
    if (method === 'Target.attachedToTarget') {
      this.pages.set(params.sessionId, page ?? this.opened(params.targetInfo));
    } else if (method === 'Target.detachedFromTarget') {
      this.pages.delete(params.sessionId);
    } else if (page && method === 'Page.frameNavigated') {
      if (params.frame.id === page.target && page.next) Object.assign(page, { test: page.next, next: undefined });
    } else if (page) {
      const isNext = page.next && params.type === 'Document' && params.frameId === page.target;
      this.claim(page, params.url ?? params.request.url, isNext ? page.next : page.test);
    }
  }

  /** @type {(target: any) => Page} */
  opened({ type, targetId, openerId, browserContextId }) {
    const openers = this.openers.get(browserContextId);
    const opener = [...this.pages.values()].find((page) => page.target === openerId);
    const test = openerId ? opener?.test : type === 'page' ? openers?.last : openers?.first;
    return { test, origins: new Set(), target: targetId };
  }

  /** @param {Buffer} chunk Each message ends with a zero. */
  read(chunk) {
    for (let start = 0; start < chunk.length; ) {
      const end = chunk.indexOf(0, start);
      const part = chunk.subarray(start, end < 0 ? undefined : end);
      const isDull = this.parts?.length === 0 && part.length >= LONGEST_START && !EVENTS.test(part.toString('latin1', 0, LONGEST_START));
      if (isDull) this.parts = undefined;
      this.parts?.push(part);
      if (end < 0) return;
      const text = this.parts ? Buffer.concat(this.parts).toString() : '';
      [this.parts, start] = [[], end + 1];
      if (EVENTS.test(text)) quietly(() => this.event(JSON.parse(text)));
    }
  }
}

/**
 * A test calls Playwright's API. The app may act on the request that follows before the browser has reported it.
 * @type {(test: Test, place: import('./stack.cjs').Place | undefined) => void}
 */
function drive(test, place) {
  if (!place && driver.test === test) return;
  driver = { test, place };
  for (const browser of browsers) {
    for (const page of browser.pages.values()) {
      if (page.test === test) for (const origin of page.origins) if (LOCAL.test(origin)) browser.claim(page, origin, test);
    }
  }
}

function install() {
  watch(childProcess.ChildProcess.prototype, 'spawn', ([{ args }], child) => {
    if (!args.includes('--remote-debugging-pipe')) return;
    return () => {
      const [commands, events] = child.stdio.slice(3);
      if (!child.pid || !events) return;
      const browser = new Browser(child.pid);
      browsers.add(browser);
      child.once('exit', () => browsers.delete(browser));
      watch(commands, 'write', ([text]) => void (typeof text === 'string' && COMMANDS.test(text) && browser.command(JSON.parse(text))));
      watch(events, 'push', ([chunk]) => void (chunk && browser.read(chunk)));
    };
  });
}

module.exports = { drive, install };
