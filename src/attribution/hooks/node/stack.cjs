'use strict';
// Stacks, and the lines of the workspace's own source that they stand for.

const { findSourceMap } = require('node:module');
const { fileURLToPath } = require('node:url');
const { config } = require('./journal.cjs');
const { quietly } = require('./patch.cjs');
const { unmocked } = require('./real-fs.cjs');

/** @typedef {{ file: string, line: number }} Place */

const DEEPEST = 100;
const WORKSPACE = `${config.workspace}/`;
const RealError = Error;
const { captureStackTrace } = Error;
/** Newer versions of Node start with a formatter of their own. */
const nodesFormatter = Error.prepareStackTrace;
/** @type {Set<string>} Node is slow to find that a file has no source map. */
const unmapped = new Set();

/** The callers, and the functions that await them. */
function capture() {
  const { prepareStackTrace, stackTraceLimit } = RealError;
  try {
    RealError.prepareStackTrace = (_, sites) => sites;
    RealError.stackTraceLimit = DEEPEST;
    /** @type {{ stack?: NodeJS.CallSite[] }} */
    const holder = {};
    captureStackTrace(holder);
    return Array.isArray(holder.stack) ? holder.stack : [];
  } catch {
    return [];
  } finally {
    Reflect.set(RealError, 'prepareStackTrace', prepareStackTrace);
    Reflect.set(RealError, 'stackTraceLimit', stackTraceLimit);
  }
}

/** @param {string} name */
function pathOf(name) {
  return name.startsWith('file:') ? (quietly(() => fileURLToPath(name)) ?? name) : name;
}

/** @param {string | null | undefined} name A path or a URL. */
function isOwn(name) {
  const path = pathOf(name ?? '');
  return path.startsWith(WORKSPACE) && !/\/(node_modules|\.yarn)\/|\/\.pnp\./.test(path.slice(WORKSPACE.length - 1));
}

/**
 * The workspace's own places in a stack that is already text.
 * @param {string} text
 * @returns {Place[]}
 */
function placesIn(text) {
  const frames = text.matchAll(/^\s*at (?:async )?(?:.*? \()??((?:file:\/\/)?\/.*):(\d+):\d+\)?$/gm);
  return [...frames].filter(([, name]) => isOwn(name)).map(([, name, line]) => ({ file: pathOf(name), line: +line }));
}

/**
 * Source maps are with whoever formats stacks: the runner, or else Node.
 * @param {NodeJS.CallSite} site
 * @returns {Place | undefined}
 */
function placeOf(site) {
  const format = RealError.prepareStackTrace;
  if (format && format !== nodesFormatter) {
    const text = quietly(() => format(new RealError(), [site]));
    if (typeof text === 'string') return placesIn(text)[0];
  }
  const [name, line] = [site.getFileName() ?? '', site.getLineNumber() ?? 0];
  const map = unmapped.has(name) ? undefined : findSourceMap(name);
  if (!map) {
    unmapped.add(name);
    return { file: pathOf(name), line };
  }
  const entry = map.findEntry(line - 1, (site.getColumnNumber() ?? 1) - 1);
  if (!('originalSource' in entry) || !isOwn(entry.originalSource)) return undefined;
  return { file: pathOf(entry.originalSource), line: entry.originalLine + 1 };
}

/**
 * The workspace's own places in a stack, innermost first.
 * @param {NodeJS.CallSite[]} sites
 */
function placesOf(sites) {
  return sites.filter((site) => isOwn(site.getFileName())).flatMap((site) => quietly(() => unmocked(() => placeOf(site))) ?? []);
}

/**
 * @param {Place[]} places
 * @param {string | undefined} testFile
 * @returns {Place | undefined}
 */
function best(places, testFile) {
  return places.find((place) => place.file === testFile) ?? places[0];
}

module.exports = { best, capture, isOwn, pathOf, placesIn, placesOf };
