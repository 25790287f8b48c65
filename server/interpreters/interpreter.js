// Runs cells of code in one global scope, as a notebook does.
//
// Orders come on standard input and messages leave on standard output; the other side, which
// describes them, is server/src/guest/relay.rs.
(() => {
  const { readFileSync, writeFileSync } = require("fs");
  const { performance } = require("perf_hooks");
  const { inspect } = require("util");
  const [generatorsSource, user] = process.argv.splice(1);

  // The user whom commands run as can change what root's cells make.
  if (process.geteuid() === 0 && user !== "0") {
    // Git then trusts that user's repositories.
    process.env.SUDO_UID ??= user;
    try {
      writeFileSync("/proc/thawbox/co_owner", user);
    } catch {
      // A stored sandbox keeps the kernel that it had.
    }
  }

  const generators = require("vm").runInThisContext(generatorsSource, "generators.js")(require);
  const bootId = () => readFileSync("/proc/sys/kernel/random/boot_id", "utf8");
  let boot = bootId();
  const reseedIfCopied = () => {
    const earlier = boot;
    if ((boot = bootId()) === earlier) return;
    generators.resetMathRandom();
    generators.expireOpenSsl();
    generators.dropCachedEntropy();
  };
  // Timers and servers need not wait for the next cell.
  process.on("SIGURG", reseedIfCopied);

  const session = new (require("inspector").Session)();
  session.connect();
  const post = (method, parameters) =>
    new Promise((resolve, reject) =>
      session.post(method, parameters, (error, answer) => (error ? reject(error) : resolve(answer))),
    );

  const out = process.stdout.write.bind(process.stdout);
  let order = "";
  const write = (line) => out(`${order} ${line}\n`);
  // Half of a surrogate pair does not survive this, and could not be read as JSON.
  const clean = (_, it) => (typeof it === "string" ? Buffer.from(it).toString() : it);
  const send = (type, fields) => write(JSON.stringify({ type, ...fields }, clean));
  for (const name of ["stdout", "stderr"]) {
    process[name].write = (data, encoding, done = encoding) => {
      send(name, { text: Buffer.from(data).toString(), timestamp: Date.now() * 1e6 });
      if (typeof done === "function") process.nextTick(done);
      return true;
    };
  }

  const report = (error) => {
    const { name = "Error", message = String(error), stack = "" } = Object(error);
    send("error", { name: String(name), value: String(message), traceback: String(stack) });
  };
  process.on("uncaughtException", report);

  // The inspector's REPL mode allows `await` at the top and declaring a name again, but it gives
  // only handles to values.
  const KEY = Symbol.for("thawbox.value");
  const fetchValue = async ({ objectId, value, unserializableValue }) => {
    await post("Runtime.callFunctionOn", {
      objectId: (await post("Runtime.evaluate", { expression: "globalThis" })).result.objectId,
      functionDeclaration: "function (it) { this[Symbol.for('thawbox.value')] = it }",
      arguments: [{ objectId, value, unserializableValue }],
    });
    return [globalThis[KEY]];
  };

  // It ends a cell that is waiting. One that computes never lets it run, and the host kills that.
  let interrupt = () => {};
  process.on("SIGINT", () => interrupt(new Error("interrupted")));
  const unlessInterrupted = (promise) =>
    Promise.race([promise, new Promise((_, reject) => (interrupt = reject))]);

  // The output of a process that a cell has started may still be on its way at the cell's end.
  const LINGER_MS = 250;
  const { setTimeout: sleep } = require("timers/promises");
  const load = () => readFileSync("/proc/loadavg", "utf8").split(" ");
  const lastPid = () => load()[4];
  const waitForHelpers = async () => {
    const end = performance.now() + LINGER_MS;
    while (performance.now() < end && !load()[3].startsWith("1/")) await sleep(1);
  };

  let count = 0;
  const obey = async ({ id, code, env }) => {
    order = id;
    write("begin");
    const earlierPid = lastPid();
    send("number_of_executions", { execution_count: ++count });
    const earlier = Object.keys(env).map((name) => [name, process.env[name]]);
    Object.assign(process.env, env);
    try {
      reseedIfCopied();
      const options = { expression: code, replMode: true, awaitPromise: true, objectGroup: "cell" };
      const { result, exceptionDetails } = await unlessInterrupted(post("Runtime.evaluate", options));
      const [value] = await fetchValue(exceptionDetails?.exception ?? result);
      if (exceptionDetails) throw value;
      const settled = await unlessInterrupted(value);
      if (settled !== undefined) send("result", { text: inspect(settled), is_main_result: true });
    } catch (error) {
      report(error);
    }
    await post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
    for (const [name, value] of earlier) {
      if (value === undefined) delete process.env[name];
      else process.env[name] = value;
    }
    if (lastPid() !== earlierPid) await waitForHelpers();
    write("end");
  };

  (async () => {
    for await (const line of require("readline").createInterface({ input: process.stdin })) {
      await obey(JSON.parse(line));
    }
  })();
})();
