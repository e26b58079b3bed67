'use strict';
// Loads the hook's modules past `require`, under names that runners leave out of stack traces and coverage.

try {
  const { readFileSync } = require('node:fs');
  const vm = require('node:vm');
  /** @type {Map<string, { exports: unknown }>} */
  const loaded = new Map();

  /** @type {(name: string) => unknown} */
  const load = (name) => {
    if (!name.startsWith('./')) return require(name);
    const module = loaded.get(name) ?? { exports: {} };
    if (!loaded.has(name)) {
      loaded.set(name, module);
      const filename = `node:internal/contain-tests${name.slice(1)}`;
      vm.compileFunction(readFileSync(`${__dirname}/${name}`, 'utf8'), ['module', 'require'], { filename })(module, load);
    }
    return module.exports;
  };
  delete require.cache[__filename];
  // From version 24, `node --test` names this file to its children a second time.
  const LOADED = Symbol.for('contain-tests');
  if (!(LOADED in vm) && Reflect.defineProperty(vm, LOADED, {})) load('./main.cjs');
} catch {
  // The tests run just the same without the hook.
}
