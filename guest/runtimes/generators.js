// Gives each copy of Node random numbers of its own. The worker and the server's interpreter both
// call this function before any other code has run.
(require) => {
  'use strict';
  const { closeSync, openSync, readSync, writeSync } = require('fs');
  const vm = require('vm');

  // The server's interpreter may be a job of a worker that has called this already.
  const KEY = Symbol.for('thawbox.generators');
  if (Math.random[KEY]) return Math.random[KEY];

  // How many values Node makes from one batch of entropy, at most.
  const CACHED_UUIDS = 128;
  const CACHED_INTEGERS = 1024;

  // V8's generator cannot be seeded again, so xoshiro128** takes its place, seeded on first use.
  const state = new Int32Array(4);
  let isSeeded = false;
  const { imul } = Math;
  const rotate = (word, bits) => (word << bits) | (word >>> (32 - bits));
  const next = () => {
    const result = imul(rotate(imul(state[1], 5), 7), 9);
    const shifted = state[1] << 9;
    state[2] ^= state[0];
    state[3] ^= state[1];
    state[1] ^= state[2];
    state[0] ^= state[3];
    state[2] ^= shifted;
    state[3] = rotate(state[3], 11);
    return result;
  };
  const random = () => {
    if (!isSeeded) {
      const source = openSync('/dev/urandom');
      readSync(source, state);
      closeSync(source);
      isSeeded = true;
    }
    return ((next() >>> 5) * 2 ** 26 + (next() >>> 6)) / 2 ** 53;
  };
  Math.random = random;
  random();

  // Each context has a `Math` of its own. Node's `runInNewContext` makes one without `vm.createContext`,
  // and `compileFunction` and modules enter one without `runInContext`, so both are wrapped.
  const { createContext } = vm;
  const { runInContext } = vm.Script.prototype;
  const contexts = new WeakSet();
  const install = new vm.Script(`(draw) => {
    const isOwn = typeof Math === 'object' && Math instanceof ({}).constructor;
    if (isOwn) Math.random = { random: () => draw() }.random;
  }`);
  const prepare = (context) => {
    if (!contexts.has(context)) {
      runInContext.call(install, context)(random);
      contexts.add(context);
    }
    return context;
  };
  vm.createContext = { createContext: (...all) => prepare(createContext(...all)) }.createContext;
  vm.Script.prototype.runInContext = function (context, options) {
    return runInContext.call(this, prepare(context), options);
  };

  const generators = {
    resetMathRandom: () => (isSeeded = false),

    // Has OpenSSL seed itself anew at its next use, which may be in a copy.
    expireOpenSsl() {
      const { randomBytes } = require('crypto');
      let feint;
      try {
        feint = openSync('/proc/thawbox/feign_fork', 'r+');
      } catch {
        // A stored sandbox keeps the kernel that it had.
        return;
      }
      writeSync(feint, '1');
      randomBytes(8);
      writeSync(feint, '0');
      closeSync(feint);
    },

    // Node keeps some of OpenSSL's output for later calls.
    dropCachedEntropy() {
      const { randomInt, randomUUID } = require('crypto');
      for (let count = 0; count < CACHED_UUIDS; count++) randomUUID();
      for (let count = 0; count < CACHED_INTEGERS; count++) randomInt(2);
    },
  };
  Object.defineProperty(random, KEY, { value: generators });
  return generators;
};
