// The check of a drift case: plays the vendor's new version on loopback, runs the app, and compares both ends.
import assert from "node:assert";
import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { promisify } from "node:util";

const expected = JSON.parse(readFileSync("tests/expected.json", "utf8"));
let received;
const server = createServer(async (request, response) => {
  const url = new URL(request.url, "http://vendor");
  const body = await text(request);
  const isForm = request.headers["content-type"]?.includes("urlencoded");
  const fields = (query) => Object.fromEntries(new URLSearchParams(query));
  received = { path: url.pathname, fields: !body ? fields(url.search) : isForm ? fields(body) : JSON.parse(body) };
  response.setHeader("content-type", "application/json").end(JSON.stringify(expected.reply ?? {}));
});
await new Promise((listening) => server.listen(0, "127.0.0.1", listening));

const env = { ...process.env, API: `http://127.0.0.1:${server.address().port}` };
const { stdout } = await promisify(execFile)("sh", ["-c", process.argv[2]], { env });
server.close();

if (expected.path) assert.equal(received.path, expected.path);
if (expected.sends) assert.deepStrictEqual(received.fields, expected.sends);
if (expected.prints) assert.equal(stdout.trim(), expected.prints);
