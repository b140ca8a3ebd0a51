import assert from "node:assert/strict";
import { test } from "node:test";

import { billing } from "../../tests/outside/support/billing.mjs";
import { example, scratch, server, TOKEN } from "../../tests/outside/support/salve.mjs";
import { SECRETS } from "../../tests/outside/support/senders.mjs";
import { look, open, panel } from "./browser.js";

test("an incident shows its schema diff and its code diff, and its pull request is opened from there", async (t) => {
  const { hub, settings, drift } = await billing(t);
  const salve = await server(t, scratch(t, { "salve.toml": settings }), { ...SECRETS, ...hub.env });
  const page = await open(t, `${salve.url}/#/incidents`);
  await page.getByLabel("Token").fill("not-the-token");
  await page.keyboard.press("Enter");
  await page.getByText("That token is not valid here.").waitFor();
  await page.getByLabel("Token").fill(TOKEN);
  await page.keyboard.press("Enter");
  await page.getByText("No alert has arrived.").waitFor();

  await drift(salve, "Error: <b>POST /v1/charges</b> answered 400");
  await page.getByRole("link", { name: "<b>POST /v1/charges</b>" }).click();
  await panel(page, "Schema diff").getByText("+payment_method").waitFor();
  await panel(page, "Code diff").getByText("payment_method").waitFor();
  await page.getByRole("button", { name: "Approve and open pull request" }).waitFor();
  await look(page, "incident");
  assert.deepEqual(hub.branches(), ["main"]);
  await page.getByRole("button", { name: "Approve and open pull request" }).click();
  await page.getByRole("link", { name: "#1" }).waitFor();

  await page.getByRole("link", { name: "Pull requests" }).click();
  await page.getByRole("cell", { name: "Open" }).waitFor();
  hub.pulls[0].state = "closed";
  await page.getByRole("cell", { name: "Closed" }).waitFor();
  await look(page, "pull-requests");

  await page.getByRole("link", { name: "Incidents" }).click();
  await page.getByLabel("Log").fill(example("drift")["error.log"]);
  await look(page, "incidents");
  await page.getByRole("button", { name: "Repair" }).click();
  await page.getByRole("status").getByText("Healed").waitFor();
});
