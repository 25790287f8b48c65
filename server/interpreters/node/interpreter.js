// Takes orders from standard input, and runs each one's cell in one global scope, as a notebook does.
//
// Its arguments are the user who shares what cells make, the language, and then the name and the
// source of each of its parts. A part is compiled only when a cell needs it.
(() => {
  const { inspect } = require("util");
  const [user, language, ...sources] = process.argv.splice(1);

  // A cell may declare this name again.
  const ownRequire = require;
  const parts = new Map();
  const part = (name, ...given) => {
    if (!parts.has(name)) {
      const make = ownRequire("vm").runInThisContext(sources[sources.indexOf(name) + 1], `${name}.js`);
      parts.set(name, make(ownRequire, ...given));
    }
    return parts.get(name);
  };
  const { reseedIfCopied, lastPid, waitForHelpers } = part("sandbox", part("generators"), user);
  const { begin, send, end } = part("channel");

  const session = new (require("inspector").Session)();
  session.connect();
  const post = (method, parameters) =>
    new Promise((resolve, reject) =>
      session.post(method, parameters, (error, answer) => (error ? reject(error) : resolve(answer))),
    );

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

  const toScript = (cell) => {
    const code = language === "typescript" ? part("typescript")(cell) : cell;
    return /\b(im|ex)port\b/.test(code) ? part("modules")(code) : code;
  };

  const unquoted = (text) => inspect(text, { breakLength: Infinity, maxStringLength: null }).slice(1, -1);

  let count = 0;
  const obey = async ({ id, code, env, is_for_e2b: isForE2b }) => {
    begin(id);
    const earlierPid = lastPid();
    send("number_of_executions", { execution_count: ++count });
    const earlier = Object.keys(env).map((name) => [name, process.env[name]]);
    Object.assign(process.env, env);
    try {
      reseedIfCopied();
      const options = { expression: toScript(code), replMode: true, awaitPromise: true, objectGroup: "cell" };
      const { result, exceptionDetails } = await unlessInterrupted(post("Runtime.evaluate", options));
      const [value] = await fetchValue(exceptionDetails?.exception ?? result);
      if (exceptionDetails) throw value;
      const settled = await unlessInterrupted(value);
      const text = isForE2b && typeof settled === "string" ? unquoted(settled) : inspect(settled);
      if (settled !== undefined) send("result", { text, is_main_result: true });
    } catch (error) {
      report(error);
    }
    await post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
    for (const [name, value] of earlier) {
      if (value === undefined) delete process.env[name];
      else process.env[name] = value;
    }
    if (lastPid() !== earlierPid) await waitForHelpers();
    end();
  };

  (async () => {
    for await (const line of require("readline").createInterface({ input: process.stdin })) {
      await obey(JSON.parse(line));
    }
  })();
})();
