// Loads the commonly used built-in modules before the snapshot, and has Node compile and set up what
// it otherwise would on first use. No file can shadow these, and only `process.moduleLoadList` shows
// that they are loaded.
(require) => {
  'use strict';
  const COMMON = `assert buffer child_process crypto events fs fs/promises os path perf_hooks querystring
    readline stream string_decoder timers/promises url util zlib`;
  for (const name of COMMON.split(/\s+/)) {
    try {
      require(name);
    } catch {
      // This Node lacks it.
    }
  }

  // None of this may draw a random number, or ask for the time zone, which code can change.
  const { inspect } = require('util');
  const sample = () => [1.5, 'a', 2n, null, { b: [1] }, new Map([[1, 2]]), new Set([1])];
  inspect([sample(), new Error('sample'), Array.from({ length: 30 }, (_, index) => index)]);
  require('assert').deepStrictEqual(sample(), sample());
  Buffer.from(Buffer.from('é').toString('base64'), 'base64').toString();
  (1234.5).toLocaleString('en-US', { style: 'currency', currency: 'USD' });
  (1234.5).toLocaleString();
  'a'.localeCompare('b');
  new URL('https://example.com/?a=1').searchParams.get('a');
  require('crypto').createHash('sha256').update('a').digest('hex');
};
