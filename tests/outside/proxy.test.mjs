import assert from "node:assert/strict";
import { test } from "node:test";

import { billing } from "./support/billing.mjs";
import { example, loopback, salve, scratch, server, start, TOKEN, until } from "./support/salve.mjs";

const files = example("drift");
const OLD = { amount: 900, currency: "usd", source: "pm_1" };
const NEW = { amount: { value: 900, currency: "usd" }, payment_method: "pm_1" };

/** The proxy, started before its vendor changed. */
async function proxied(t, args = [], env = {}) {
  const vendor = { document: files["vendor-old.yaml"], requests: [] };
  const upstream = await loopback(t, ({ url, headers, json }) => {
    if (url.pathname === "/openapi.json") return [200, vendor.document];
    const body = json();
    vendor.requests.push({ body, dryRun: headers["x-dry-run"], key: headers["idempotency-key"] });
    if (body.payment_method === "broken") return [500, {}];
    return body.amount.value
      ? [200, { id: "ch_1", receipt: { url: "r" } }]
      : [400, { error: "unknown parameter 'source'" }];
  });
  const folder = scratch(t);
  const proxy = start(t, folder, ["app", "proxy", "--upstream", upstream, "--listen", "127.0.0.1:0", ...args], env);
  const url = await proxy.said(/Point the app at (\S+)\n/);
  const charge = (body) => fetch(`${url}/v1/charges`, { method: "POST", body: JSON.stringify(body) });
  assert.equal((await charge({ ...NEW, payment_method: "broken" })).status, 500);
  vendor.document = files["vendor-new.yaml"];
  return { vendor, proxy, charge, command: (...args) => salve(folder, ["app", ...args]) };
}

test("a rejection gives a transform that applies only once approved, and no request is repeated", async (t) => {
  const { vendor, proxy, charge, command } = await proxied(t);
  assert.equal((await charge(OLD)).status, 400);
  const id = await proxy.said(/The transform (\w+) is proposed/);
  assert.equal((await charge(OLD)).status, 400);
  assert.equal(vendor.requests.length, 3);

  await command("approve", id);
  const reply = await until("the transform", async () => {
    const reply = await charge(OLD);
    return reply.ok && reply;
  });
  assert.deepEqual(await reply.json(), { id: "ch_1", receipt_url: "r" });
  assert.deepEqual(vendor.requests.at(-1).body, NEW);
  assert.deepEqual(
    await (await charge(NEW)).json(),
    { id: "ch_1", receipt: { url: "r" } },
    "fixed code passes through",
  );
});

test("a value that nobody sent is not invented", async (t) => {
  const { proxy, charge, command } = await proxied(t, ["--vendor-dry-run", "X-Dry-Run: true"]);
  await charge({ amount: 900, source: "pm_1" });
  const id = await proxy.said(/The transform (\w+) is blocked/);
  assert.match((await command("approve", id)).stderr, /"currency" is a required property/);
});

test("a transform is tried in a dry run, reported to the server, and retired once the fix is merged and live", async (t) => {
  const { hub, settings, change } = await billing(t, "auto_pr = true");
  const salve = await server(t, scratch(t, { "salve.toml": settings }), hub.env);
  await change();
  const args = ["--vendor-dry-run", "X-Dry-Run: true", "--server", salve.url, "--service", "billing"];
  const { vendor, proxy, charge, command } = await proxied(t, args, { SALVE_TOKEN: TOKEN });
  await charge(OLD);
  const id = await proxy.said(/The transform (\w+) is proposed/);
  assert.deepEqual(vendor.requests.slice(2), [{ body: NEW, dryRun: "true", key: `salve-dry-run-${id}` }]);

  await command("approve", id);
  await until("the transform", async () => (await charge(OLD)).ok);
  Object.assign(await until("the pull request", () => hub.pulls[0]), {
    state: "closed",
    merged_at: new Date().toISOString(),
  });
  await charge(NEW);
  await proxy.said(/(is retired)/);
  assert.match((await command("transforms")).stdout, new RegExp(`^${id} retired`));
});
