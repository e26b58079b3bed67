'use strict';
// Keeps the run's authority trusted where NODE_EXTRA_CA_CERTS is cleared or replaced, or a package brings its own bundle.

const childProcess = require('node:child_process');
const tls = require('node:tls');
const { quietly, watch } = require('./patch.cjs');
const { readFileSync } = require('./real-fs.cjs');

const AUTHORITY = '/.contain-tests/authority.pem';
/** With fewer certificates, a list is some test's own choice. */
const FEWEST_IN_A_BUNDLE = 20;
const RUNS_NODE = /(^|[\s/])(node|nodejs|npm|npx|pnpm|yarn)(\s|$)/;

function completeContexts() {
  const certificate = readFileSync(AUTHORITY, 'utf8');
  const extra = quietly(() => readFileSync(process.env.NODE_EXTRA_CA_CERTS ?? '', 'utf8')) ?? '';
  watch(tls, 'createSecureContext', ([options]) => {
    if (options?.ca) {
      const count = String(options.ca).split('-----BEGIN CERTIFICATE-----').length - 1;
      if (count >= FEWEST_IN_A_BUNDLE) return ({ context }) => context.addCACert(certificate);
    } else if (!extra.includes(certificate)) {
      // The context gets a store of its own, from which older versions leave the extra certificates out.
      return ({ context }) => context.addCACert(certificate + extra);
    }
  });
}

function completeChildren() {
  watch(childProcess.ChildProcess.prototype, 'spawn', ([{ args, envPairs }]) => {
    const isSet = envPairs.some((/** @type {string} */ pair) => pair.startsWith('NODE_EXTRA_CA_CERTS='));
    if (!isSet && RUNS_NODE.test(args.join(' '))) envPairs.push(`NODE_EXTRA_CA_CERTS=${AUTHORITY}`);
  });
  for (const name of ['spawnSync', 'execSync', 'execFileSync']) {
    watch(childProcess, name, (args) => {
      const at = Array.isArray(args[1]) || args.length > 2 ? 2 : 1;
      const env = args[at]?.env;
      if (env && !env.NODE_EXTRA_CA_CERTS && RUNS_NODE.test(args.slice(0, at).flat().join(' '))) {
        args[at] = { ...args[at], env: { ...env, NODE_EXTRA_CA_CERTS: AUTHORITY } };
      }
    });
  }
}

function install() {
  completeContexts();
  completeChildren();
}

module.exports = { install };
