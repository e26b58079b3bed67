'use strict';
// Installs each part by itself, so that one which does not fit this Node leaves the others working.

const { quietly } = require('./patch.cjs');

const PLAYWRIGHTS_WORKER = /playwright(\/test)?\/lib\/(worker\/workerProcessEntry|common\/process)\.js$/;

quietly(() => require('./real-fs.cjs').install());
quietly(() => require('./inherit.cjs').install());
quietly(() => require('./network.cjs').install());
quietly(() => require('./clients.cjs').install());
quietly(() => require('./servers.cjs').install());
quietly(() => require('./children.cjs').install());
quietly(() => require('./variables.cjs').install());
quietly(() => require('./runner.cjs').install());
quietly(() => require('./node-test.cjs').install());
quietly(() => require('./jest.cjs').install());
quietly(() => require('./mocha.cjs').install());
if (PLAYWRIGHTS_WORKER.test(process.argv[1] ?? '')) quietly(() => require('./playwright.cjs').install());
quietly(() => require('./journal.cjs').config.reads_http && require('./trust.cjs').install());
if (process.env.VITEST) quietly(() => require('./vitest.cjs').install());
// Last, since the modules above keep the file functions that they found.
quietly(() => require('./files.cjs').install());
