// Runs the binary under test in scratch folders.
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { buffer } from "node:stream/consumers";
import { setTimeout as pause } from "node:timers/promises";

export const ROOT = resolve(import.meta.dirname, "../../..");
export const PROXY = "0x5FbDB2315678afecb367f032d93F642f64180aa3";
export const VAULT = readFileSync(join(ROOT, "contracts/VulnerableVault.sol"), "utf8");
const BINARY = process.env.SALVE ?? join(ROOT, "target/debug/salve");
const KEPT = /^(PATH|HOME|SALVE_CACHE|XDG_CACHE_HOME|NODE_EXTRA_CA_CERTS|npm_config_.*)$/;

export function scratch(t, files = {}) {
  const folder = mkdtempSync(join(tmpdir(), "salve-test-"));
  t.after(() => rmSync(folder, { recursive: true, force: true, maxRetries: 5 }));
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), text);
  }
  return folder;
}

/** Every file below a folder, as path → text. */
export function filesIn(folder) {
  const names = readdirSync(folder, { recursive: true }).filter((name) => statSync(join(folder, name)).isFile());
  return Object.fromEntries(names.map((name) => [name, readFileSync(join(folder, name), "utf8")]));
}

export const example = (name) => filesIn(join(ROOT, "examples", name));

function options(cwd, env) {
  const kept = Object.entries(process.env).filter(([name]) => KEPT.test(name));
  return { cwd, env: { ...Object.fromEntries(kept), SALVE_DATA_DIR: join(cwd, "data"), ...env } };
}

export function salve(cwd, args, env = {}) {
  return new Promise((done) =>
    execFile(BINARY, args, options(cwd, env), (error, stdout, stderr) =>
      done({ code: error?.code ?? 0, stdout, stderr, json: () => JSON.parse(stdout || assert.fail(stderr)) }),
    ),
  );
}

/** Polls until `probe` gives a value. The deadline only keeps a broken test from hanging. */
export async function until(what, probe) {
  for (const deadline = Date.now() + 240_000; Date.now() < deadline; await pause(50)) {
    const value = await probe();
    if (value) return value;
  }
  assert.fail(`gave up waiting for ${what}`);
}

export function start(t, cwd, args, env = {}) {
  const child = spawn(BINARY, args, options(cwd, env));
  const exited = once(child, "close");
  let output = "";
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (chunk) => (output += chunk));
  const kill = () => (child.kill("SIGKILL"), exited);
  t.after(kill);
  const said = (pattern) =>
    until(`${pattern}`, () => pattern.exec(output)?.[1] ?? assert.equal(child.exitCode, null, output));
  return { kill, said, output: () => output };
}

export const TOKEN = "a-token-for-the-tests";

/** `salve dev`, or `salve serve` with no chain. */
export async function server(t, cwd, env = {}, command = "serve") {
  const isDev = command === "dev";
  const process = start(t, cwd, [command, "--port", "0", ...(isDev ? ["--chain-port", "0"] : [])], {
    SALVE_TOKEN: TOKEN,
    ...env,
  });
  const url = `http://${await process.said(isDev ? /dashboard and API +http:\/\/(\S+)\n/ : /"address":"([^"]+)"/)}`;
  async function call(method, path, body) {
    const headers = { authorization: `Bearer ${TOKEN}`, "content-type": "application/json" };
    const reply = await fetch(url + path, { method, headers, body: body && JSON.stringify(body) });
    const text = await reply.text();
    assert.ok(reply.ok, `${method} ${path}: ${reply.status} ${text}`);
    return JSON.parse(text);
  }
  return {
    ...process,
    url,
    chain: isDev && (await process.said(/chain +(http:\S+)\n/)),
    get: (path) => call("GET", path),
    post: (path, body = {}) => call("POST", path, body),
    webhook: (source, { body, headers }) => fetch(`${url}/webhooks/${source}`, { method: "POST", body, headers }),
  };
}

/** A server on loopback. `handle` returns `[status, body, headers]`; a broken rule is thrown, and fails the test. */
export async function loopback(t, handle) {
  const broken = [];
  const listener = createServer(async (request, response) => {
    try {
      const raw = await buffer(request);
      const { method, headers } = request;
      const [status, body, more] = await handle({
        method,
        headers,
        raw,
        url: new URL(request.url, "http://here"),
        json: () => JSON.parse(raw),
      });
      const isJson = typeof body === "object" && !Buffer.isBuffer(body);
      response
        .writeHead(status, { ...(isJson && { "content-type": "application/json" }), ...more })
        .end(isJson ? JSON.stringify(body) : body);
    } catch (error) {
      broken.push(error.message);
      response.writeHead(400).end(error.message);
    }
  });
  await once(listener.listen(0, "127.0.0.1"), "listening");
  t.after(() => {
    listener.close().closeAllConnections();
    assert.deepEqual(broken, []);
  });
  return `http://127.0.0.1:${listener.address().port}`;
}

export async function rpc(url, method, ...params) {
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method, params });
  const { result, error } = await (
    await fetch(url, { method: "POST", headers: { "content-type": "application/json" }, body })
  ).json();
  assert.equal(error, undefined);
  return result;
}
