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

/** A fraction with more digits than a number holds. `String` gives them all. */
class LongNumber extends Number {
  constructor(text) {
    super(text);
    this.text = text;
  }

  toString(radix = 10) {
    return radix === 10 ? this.text : super.toString(radix);
  }
}

const digits = (number) => number.replace(/e.*|[-.]/gi, "").replace(/^0+|0+$/g, "");

// JSON's functions cannot be given a number's text, so long ones pass through them as marked strings.
const newMark = () => `number${Math.random().toString(36).slice(2)}:`;

function parse(json) {
  const mark = newMark();
  let isInString = false;
  const marked = json.replace(/\\.|"|-?\d[\d.eE+-]*/g, (token) => {
    if (token === '"') isInString = !isInString;
    if (isInString || token === '"') return token;
    const number = Number(token);
    const fits = /[.eE]/.test(token) ? digits(String(number)) === digits(token) : Number.isSafeInteger(number);
    return fits ? token : `"${mark}${token}"`;
  });
  if (marked.length === json.length) return JSON.parse(json);
  return JSON.parse(marked, (_, value) => {
    if (typeof value !== "string" || !value.startsWith(mark)) return value;
    const text = value.slice(mark.length);
    return /[.eE]/.test(text) ? new LongNumber(text) : BigInt(text);
  });
}

function stringify(args) {
  const mark = newMark();
  const isLong = (value) => typeof value === "bigint" || value instanceof LongNumber;
  const marked = JSON.stringify(args, (_, value) => (isLong(value) ? mark + String(value) : value));
  return marked.replace(new RegExp(`"${mark}([^"]*)"`, "g"), "$1");
}

function encode(name, args) {
  if (typeof name !== "string" || name === "" || name.includes("\n")) {
    throw new TypeError(`${JSON.stringify(name)} cannot name a tool`);
  }
  return `${name}\n${stringify(args)}`;
}

function decode(answer) {
  if (answer.startsWith("+")) return parse(answer.slice(1));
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
