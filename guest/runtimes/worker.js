// Waits, with its modules loaded, for code to run as `node -e` would.
//
// Its arguments are the rehearsal, which is empty in a cold start, generators.js, and the modules to
// preload. engine/src/runtime.rs describes the orders. It runs under `node -e` itself, so the job
// finds the globals of that, and the block keeps this file's names from the job.
'use strict';
{
  const fs = require('fs');
  const Module = require('module');
  const path = require('path');
  const vm = require('vm');

  const ORDERS = 3;
  const REHEARSALS = 4;

  const [rehearsal, generatorsSource, , ...preloads] = process.argv.splice(1);
  const isWarm = rehearsal !== '';
  const evalModule = module;
  const chunk = Buffer.allocUnsafeSlow(1 << 16);
  const reseeders = [];

  // The wall clock jumps at a restore, and the monotonic one does not.
  const correctTimeOrigin = () => {
    const { performance } = require('perf_hooks');
    let origin;
    const get = () => (origin ??= Date.now() - performance.now());
    Object.defineProperty(performance, 'timeOrigin', { get, configurable: true });
    reseeders.push(() => (origin = undefined));
  };

  const preload = () => {
    // With a file name, Node would look for a package.json beside it, and remember finding none.
    const parent = new Module('preload');
    parent.paths = evalModule.paths;
    for (const name of preloads) {
      try {
        parent.require(name);
      } catch (error) {
        fs.writeSync(2, `cannot preload ${name}: ${String(error).split('\n')[0]}\n`);
        process.exit(1);
      }
    }
  };

  // Tells the kernel which variables the modules read, so that a job which sets one starts cold.
  const preloadForSnapshot = () => {
    const { env } = process;
    const read = new Set();
    const noting = (act) => (_, name) => (typeof name === 'string' && read.add(name), act(env, name));
    const set = (_, name, value) => Reflect.set(env, name, value);
    const watched = new Proxy(env, { get: noting(Reflect.get), has: noting(Reflect.has), set });
    process.env = watched;
    preload();
    if (process.env === watched) process.env = env;
    fs.writeSync(ORDERS, [...read, ''].join('\0'));
  };

  // Node calls its own loader experimental when a script borrows it, once.
  const findImporter = () => {
    const loader = vm.constants?.USE_MAIN_CONTEXT_DEFAULT_LOADER;
    if (!loader) return (specifier) => import(specifier);
    const { emitWarning } = process;
    process.emitWarning = () => {};
    vm.runInThisContext('import("node:vm")', { importModuleDynamically: loader });
    process.emitWarning = emitWarning;
    return loader;
  };

  const readOrders = () => {
    // They are all there at once, so a short read is the last.
    const parts = [];
    let length;
    while ((length = fs.readSync(ORDERS, chunk)) === chunk.length) parts.push(Buffer.from(chunk));
    fs.closeSync(ORDERS);
    if (parts.length === 0) return chunk.toString('utf8', 0, length);
    return Buffer.concat([...parts, chunk.subarray(0, length)]).toString();
  };

  const enterWorkingDirectory = () => {
    const filename = path.join(process.cwd(), '[eval]');
    if (filename !== evalModule.filename) {
      evalModule.filename = filename;
      evalModule.paths = Module._nodeModulePaths(process.cwd());
    }
  };

  // A script is the main module, as if it were in the working directory.
  const asMainModule = (name, source) => {
    const main = new Module('.');
    main.filename = path.resolve(name);
    main.path = process.cwd();
    main.paths = evalModule.paths;
    process.mainModule = main;
    process.execArgv.length = 0;
    process.argv.splice(1, 0, main.filename);
    delete process._eval;
    return main._compile.bind(main, source, main.filename);
  };

  // Gives this process the job's arguments and variables. Returns a function that runs the code,
  // and adds no frame of this file to its stack.
  const takeOrders = (orders, importModuleDynamically) => {
    let start = 0;
    const field = () => orders.slice(start, (start = orders.indexOf('\0', start) + 1) - 1);
    const [name, argumentCount, variableCount] = [field(), Number(field()), Number(field())];
    for (let count = 0; count < argumentCount; count++) process.argv.push(field());
    for (let count = 0; count < variableCount; count++) {
      const variable = field();
      const equals = variable.indexOf('=');
      process.env[variable.slice(0, equals)] = variable.slice(equals + 1);
    }
    for (const reseed of reseeders) reseed();
    enterWorkingDirectory();

    let source = orders.slice(start);
    if (name !== '') source = source.replace(/^\uFEFF/, '');
    if (name !== '' && name !== '-') return asMainModule(name, source);
    if (name === '-') process.argv.splice(1, 0, name);
    // Node has taken it back, as this file's own code has returned.
    globalThis.module = evalModule;
    process.execArgv[1] = source;
    Object.defineProperty(process, '_eval', { value: source });
    const filename = name === '-' ? '[stdin]' : '[eval]';
    return vm.runInThisContext.bind(vm, source, { filename, importModuleDynamically });
  };

  // Freeing the heap takes longer than most jobs. Node runs microtasks after `exit` only when the
  // event loop has drained; if nothing else listens, the job is then over. But only
  // the whole teardown runs the cleanup hooks of native add-ons, which all come through `dlopen`.
  const skipTeardown = () => {
    const { dlopen, emit, reallyExit } = process;
    let mayHaveAddOn = false;
    const set = (value) => {
      mayHaveAddOn = true;
      Object.defineProperty(process, 'dlopen', { value, writable: true });
      return value;
    };
    Object.defineProperty(process, 'dlopen', { get: () => set(dlopen), set });
    const exit = () => {
      if (!mayHaveAddOn && process.listenerCount('exit') === listeners && process.emit === emit) {
        reallyExit(Number(process.exitCode ?? 0));
      }
    };
    const listeners = process.on('exit', () => queueMicrotask(exit)).listenerCount('exit');
  };

  // Under `-e`, `crypto` is the module and not the Web API, for code that names it.
  Object.defineProperty(globalThis, 'crypto', {
    configurable: true,
    get: () => evalModule.require('crypto'),
    set: (value) => Object.defineProperty(globalThis, 'crypto', { value, writable: true }),
  });

  const generators = isWarm && vm.runInThisContext(generatorsSource, 'generators.js')(require);
  if (isWarm) {
    reseeders.push(generators.resetMathRandom);
    correctTimeOrigin();
    skipTeardown();
  }
  if (isWarm && preloads.length > 0) preloadForSnapshot();
  else preload();
  if (isWarm && process.moduleLoadList.includes('NativeModule internal/crypto/random')) {
    if (preloads.length > 0) reseeders.push(generators.dropCachedEntropy);
  }
  const importer = findImporter();
  if (isWarm) {
    // V8 would not compile the same text twice, here or when the working set is recorded.
    for (let count = 0; count < REHEARSALS; count++) {
      takeOrders(['', 0, 0, `${rehearsal}//${count}`].join('\0'), importer)();
    }
    // Node remembers the working directory until it is changed.
    process.chdir('.');
  }
  // What preloading has left in the queues runs before the snapshot.
  setImmediate(() => {
    if (isWarm) generators.expireOpenSsl();
    process.nextTick(takeOrders(readOrders(), importer));
  });
}
