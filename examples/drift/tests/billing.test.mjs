import assert from "node:assert/strict";
import { test } from "node:test";

import { chargeSubscriber } from "../billing.mjs";

// The vendor as it behaves since its change.
globalThis.fetch = async (_url, { body }) => {
  const { amount, payment_method } = JSON.parse(body);
  if (!payment_method || !amount?.value || !amount?.currency) {
    return Response.json({ error: "Received unknown parameter 'source'" }, { status: 400 });
  }
  return Response.json({ id: "ch_1", receipt: { url: "https://payments.example/r/1" } });
};

test("a subscriber is charged, and gets a receipt", async () => {
  assert.equal(await chargeSubscriber({ card: "pm_1" }, 900), "https://payments.example/r/1");
});
