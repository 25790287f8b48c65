// Calls the tools that the host has granted to this sandbox.
//
//   const { callTool } = require("thawbox-tools");
//   const rows = await callTool("order_status", { id: 7 });
"use strict";

const fs = require("fs");

const DEVICE = "/dev/tools";

/** `code` names the kind of refusal. `retryAfter` is in seconds, or null if waiting will not help. */
class ToolError extends Error {
  constructor(message, code, retryAfter = null) {
    super(message);
    Object.assign(this, { name: "ToolError", code, retryAfter });
  }
}

function encode(name, args) {
  if (typeof name !== "string" || name === "" || name.includes("\n")) {
    throw new TypeError(`${JSON.stringify(name)} cannot name a tool`);
  }
  return `${name}\n${JSON.stringify(args)}`;
}

function decode(answer) {
  if (answer.startsWith("+")) return JSON.parse(answer.slice(1));
  const end = answer.indexOf("\n");
  const [code, delay] = answer.slice(1, end).split(" ");
  throw new ToolError(answer.slice(end + 1), code, delay === "-" ? null : Number(delay));
}

function explain(error) {
  const message = "the sandbox was copied during the call, which may have been carried out";
  return error.code === "ECONNRESET" ? new ToolError(message, "interrupted") : error;
}

function askSync(call) {
  const device = fs.openSync(DEVICE, "r+");
  try {
    fs.writeFileSync(device, call);
    return decode(fs.readFileSync(device, "utf8"));
  } catch (error) {
    throw explain(error);
  } finally {
    fs.closeSync(device);
  }
}

// A call blocks one of libuv's four threads while it waits. Calls take turns at three of them, so
// that other file operations go on, and so that no call waits for a place while one that has a place
// waits for a thread.
let places = 3;
const waiting = [];

async function ask(call) {
  if (--places < 0) await new Promise((resume) => waiting.push(resume));
  let device;
  try {
    device = await fs.promises.open(DEVICE, "r+");
    await device.writeFile(call);
    return decode(await device.readFile("utf8"));
  } catch (error) {
    throw explain(error);
  } finally {
    if (device) await device.close();
    if (places++ < 0) waiting.shift()();
  }
}

/** Resolves to the tool's result, or rejects with a ToolError. */
exports.callTool = async (name, args = {}) => ask(encode(name, args));
/** Returns the tool's result, or throws a ToolError. */
exports.callToolSync = (name, args = {}) => askSync(encode(name, args));
/** Returns each tool's name, description and arguments. */
exports.listTools = () => askSync("\n");
exports.ToolError = ToolError;
