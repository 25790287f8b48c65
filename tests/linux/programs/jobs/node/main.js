const childProcess = require("node:child_process");
const crypto = require("node:crypto");
const { once } = require("node:events");
const fs = require("node:fs");
const http = require("node:http");
const { buffer } = require("node:stream/consumers");
const { pipeline } = require("node:stream/promises");
const threads = require("node:worker_threads");
const zlib = require("node:zlib");

const content = Buffer.alloc(3_000_000, "a line of text\n");
const digest = (bytes) => crypto.createHash("sha256").update(bytes).digest("hex");

async function files() {
  await fs.promises.mkdir("data/deep", { recursive: true });
  const watcher = fs.watch("data");
  const [change] = await Promise.all([once(watcher, "change"), fs.promises.writeFile("data/text", content)]);
  watcher.close();
  await fs.promises.copyFile("data/text", "data/deep/copy");
  await pipeline(fs.createReadStream("data/deep/copy"), zlib.createGzip(), fs.createWriteStream("data/gz"));
  fs.symlinkSync("deep/copy", "data/link");
  console.log(change, fs.readdirSync("data"), fs.statSync("data/link").size, fs.realpathSync("data/link"));
  console.log(zlib.gunzipSync(fs.readFileSync("data/gz")).equals(content));
  await fs.promises.readFile("absent").catch((error) => console.log(error.code));
}

async function children() {
  console.log(childProcess.execSync("sort | uniq -c", { input: "b\na\nb\n" }).toString());
  console.log(childProcess.spawnSync("no-such-program").error.code);
  const sleeper = childProcess.spawn("sleep", ["600"]);
  sleeper.kill();
  console.log(await once(sleeper, "exit"));
  const child = childProcess.fork(__filename);
  child.send(21);
  const [[answer], exit] = await Promise.all([once(child, "message"), once(child, "exit")]);
  console.log(answer, exit);
}

async function workers() {
  const counter = new Int32Array(new SharedArrayBuffer(4));
  const all = [1, 2, 3].map(() => new threads.Worker(__filename, { workerData: counter }));
  console.log(await Promise.all(all.map((worker) => once(worker, "exit"))), counter[0]);
}

async function loopback() {
  const server = http.createServer(async (request, response) => response.end(await buffer(request)));
  await once(server.listen(0, "localhost"), "listening");
  const url = `http://localhost:${server.address().port}/`;
  const echo = async (body) => digest(await buffer((await fetch(url, { method: "POST", body })).body));
  console.log(await Promise.all(["short", content].map(echo)), digest(content));
  server.closeAllConnections();
  await once(server.close(), "close");
  const [error] = await once(http.get(url), "error");
  console.log(error.code);
}

if (!threads.isMainThread) {
  for (let step = 0; step < 1_000_000; step++) Atomics.add(threads.workerData, 0, 1);
} else if (process.send) {
  process.once("message", (number) => process.send(2 * number));
} else {
  files().then(children).then(workers).then(loopback);
}
