// E2B's npm package, against the server that the environment names.
const assert = require("assert/strict");
const { Sandbox, CommandExitError } = require("e2b");

(async () => {
  let box = await Sandbox.create({ metadata: { from: "node" }, envs: { A: "é" } });
  assert.equal((await box.commands.run("echo $A $(id -un)")).stdout, "é user\n");
  await assert.rejects(box.commands.run("exit 3"), CommandExitError);

  await box.files.write("d/a.txt", "one");
  await box.files.write([{ path: "d/b.bin", data: new Uint8Array([0, 255]).buffer }]);
  assert.deepEqual([...(await box.files.read("d/b.bin", { format: "bytes" }))], [0, 255]);
  assert.deepEqual((await box.files.list("d")).map((it) => it.name), ["a.txt", "b.bin"]);
  assert.equal(await box.files.exists("nothing"), false);

  const reader = await box.commands.run("head -n 1", { background: true, stdin: true });
  await box.commands.sendStdin(reader.pid, "line\n");
  assert.equal((await reader.wait()).stdout, "line\n");

  let screen = "";
  const onData = (bytes) => (screen += Buffer.from(bytes));
  const terminal = await box.pty.create({ cols: 90, rows: 30, onData });
  await box.pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
  await terminal.wait();
  assert.match(screen, /30 90/);

  await box.pause();
  box = await Sandbox.connect(box.sandboxId);
  assert.equal(await box.files.read("d/a.txt"), "one");
  const listed = await Sandbox.list({ query: { metadata: { from: "node" } } }).nextItems();
  assert.deepEqual(listed.map((it) => it.sandboxId), [box.sandboxId]);
  await box.kill();
  assert.equal(await box.isRunning(), false);
  console.log("done");
})();
