'use strict';
// Playwright loads a reporter from a file of its own. playwright-counts.cjs has the class.

class Idle {
  printsToStdio() {
    return false;
  }
}

module.exports = Reflect.get(require('node:vm'), Symbol.for('contain-tests reporter')) ?? Idle;
