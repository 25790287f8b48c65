// What only a worker that waits in a snapshot needs. `Role` in guest/abi describes what it declares to
// the kernel.
(require) => {
  'use strict';
  const { existsSync, openSync, readFileSync, writeSync } = require('fs');

  const ORDERS = 3;
  const TERMINAL = '=terminal';
  const EXTRA_ROOTS = 'NODE_EXTRA_CA_CERTS';

  const declare = (entries) => writeSync(ORDERS, [...entries, ''].join('\0'));
  // Roots can be added later, but not taken back.
  if (process.env[EXTRA_ROOTS]) declare([EXTRA_ROOTS]);

  // The streams were pipes when Node made its objects for them.
  const useTerminal = () => {
    for (const name of ['stdout', 'stderr']) {
      const { fd, _destroy } = process[name];
      const stream = new (require('tty').WriteStream)(fd);
      Object.assign(stream, { _type: 'tty', fd, _isStdio: true, destroySoon: stream.destroy, _destroy });
      Object.defineProperty(process, name, { get: () => stream });
      console[`_${name}`] = stream;
      process.on('SIGWINCH', () => stream._refreshSize());
    }
  };

  // Node has made its list of roots, so these go into each context that asks for that list.
  const trustExtraRoots = (file) => {
    const tls = require('tls');
    const contexts = Object.getPrototypeOf(new tls.SecureContext().context);
    const { addRootCerts } = contexts;
    const read = () => {
      // Parsing one takes a while, and Node has most of them.
      const bare = (text) => text.replace(/\s/g, '');
      const known = new Set(tls.rootCertificates.map(bare));
      try {
        const all = readFileSync(file, 'latin1').match(/-----BEGIN [^]*?-----END [^-]*-----/g) ?? [];
        return all.filter((it) => !known.has(bare(it))).join('\n');
      } catch (error) {
        writeSync(2, `Warning: Ignoring extra certs from \`${file}\`, load failed: ${error.message}\n`);
        return '';
      }
    };
    let extra;
    contexts.addRootCerts = function () {
      addRootCerts.call(this);
      if ((extra ??= read())) this.addCACert(extra);
    };
  };

  return {
    // Gives this process one of the job's variables.
    apply(variable) {
      if (variable === TERMINAL) return useTerminal();
      const equals = variable.indexOf('=');
      const [name, value] = [variable.slice(0, equals), variable.slice(equals + 1)];
      process.env[name] = value;
      if (name === EXTRA_ROOTS && value) trustExtraRoots(require('path').resolve(value));
    },

    // Declares what `preload` looks at: a job for which that differs must start cold.
    watch(preload) {
      const { env } = process;
      const read = new Set();
      const noting = (act) => (_, name) => (typeof name === 'string' && read.add(name), act(env, name));
      const set = (_, name, value) => Reflect.set(env, name, value);
      const watched = new Proxy(env, { get: noting(Reflect.get), has: noting(Reflect.has), set });
      const streams = ['stdin', 'stdout', 'stderr'].map((name) => {
        const { get } = Object.getOwnPropertyDescriptor(process, name);
        Object.defineProperty(process, name, { get: () => (read.add(TERMINAL), get.call(process)) });
        return [name, get];
      });
      process.env = watched;
      preload();
      if (process.env === watched) process.env = env;
      for (const [name, get] of streams) Object.defineProperty(process, name, { get });
      if (process.moduleLoadList.includes('NativeModule tty')) read.add(TERMINAL);
      declare(read);
    },

    // Another `node` may come to stand before this one in `PATH`.
    declareAbsentFiles() {
      for (const folder of process.env.PATH?.split(':') ?? []) {
        if (existsSync(`${folder}/node`)) break;
        declare([`=absent ${require('path').resolve(folder)}/node`]);
      }
    },

    // Node cannot fork, so the kernel copies it, threads and all.
    allowCopies: () => declare(['=replicable']),
    becomeCopy: (pid) => Object.defineProperty(process, 'pid', { value: pid }),

    // The wall clock jumps at a restore, and the monotonic one does not. Returns what a copy must call.
    correctTimeOrigin() {
      const { performance } = require('perf_hooks');
      let origin;
      const get = () => (origin ??= Date.now() - performance.now());
      Object.defineProperty(performance, 'timeOrigin', { get, configurable: true });
      return () => (origin = undefined);
    },

    // Freeing the heap and joining Node's threads takes longer than most jobs. Node runs microtasks
    // after `exit` only when the event loop has drained; if nothing else listens, the job is then
    // over. But only the whole teardown runs the cleanup hooks of native add-ons, which all come
    // through `dlopen`.
    skipTeardown() {
      const { dlopen, emit, reallyExit } = process;
      // These can ask for profiles, which `reallyExit` writes.
      const mayProfile = process.env.NODE_OPTIONS || process.env.NODE_V8_COVERAGE;
      let mayHaveAddOn = false;
      const set = (value) => {
        mayHaveAddOn = true;
        Object.defineProperty(process, 'dlopen', { value, writable: true });
        return value;
      };
      Object.defineProperty(process, 'dlopen', { get: () => set(dlopen), set });
      const exit = () => {
        if (mayHaveAddOn || process.listenerCount('exit') !== listeners || process.emit !== emit) return;
        const code = Number(process.exitCode ?? 0) & 0xff;
        try {
          if (!mayProfile) writeSync(openSync('/proc/thawbox/exit', 'r+'), `${code}`);
        } finally {
          reallyExit(code);
        }
      };
      const listeners = process.on('exit', () => queueMicrotask(exit)).listenerCount('exit');
    },
  };
};
