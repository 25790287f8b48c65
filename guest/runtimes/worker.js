// Waits, with its modules loaded, for code to run as `node -e` would.
//
// Its arguments are the rehearsal, generators.js, held.js, warmup.js, and the modules to preload. In a
// cold start, the rehearsal and the last two files are empty. engine/src/runtime.rs describes the
// orders. It runs under `node -e` itself, so the job finds the globals of that, and the block keeps
// this file's names from the job.
'use strict';
{
  const fs = require('fs');
  const Module = require('module');
  const path = require('path');
  const vm = require('vm');

  const ORDERS = 3;
  const REHEARSALS = 4;

  const [rehearsal, generatorsSource, heldSource, warmupSource, ...preloads] = process.argv.splice(1);
  const isWarm = rehearsal !== '';
  const evalModule = module;
  const chunk = Buffer.allocUnsafeSlow(1 << 16);
  const reseeders = [];

  const load = (source, name) => vm.runInThisContext(source, name)(require);
  const warmup = isWarm && load(warmupSource, 'warmup.js');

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
    if (orders[0] === '/') warmup.becomeCopy(Number(field().slice(1)));
    const [name, argumentCount, variableCount] = [field(), Number(field()), Number(field())];
    for (let count = 0; count < argumentCount; count++) process.argv.push(field());
    for (let count = 0; count < variableCount; count++) {
      const variable = field();
      if (isWarm) warmup.apply(variable);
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

  // Under `-e`, `crypto` is the module and not the Web API, for code that names it.
  Object.defineProperty(globalThis, 'crypto', {
    configurable: true,
    get: () => evalModule.require('crypto'),
    set: (value) => Object.defineProperty(globalThis, 'crypto', { value, writable: true }),
  });

  const generators = isWarm && load(generatorsSource, 'generators.js');
  if (isWarm) {
    reseeders.push(generators.resetMathRandom, warmup.correctTimeOrigin());
    warmup.skipTeardown();
    warmup.declareAbsentFiles();
    warmup.allowCopies();
  }
  if (isWarm && preloads.length > 0) warmup.watch(preload);
  else preload();
  if (isWarm && process.moduleLoadList.includes('NativeModule internal/crypto/random')) {
    if (preloads.length > 0) reseeders.push(generators.dropCachedEntropy);
  }
  const importer = findImporter();
  if (isWarm) {
    load(heldSource, 'held.js');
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
