import assert from "node:assert/strict";
import { test } from "node:test";

import { PROXY, rpc, scratch, server, VAULT } from "../../tests/outside/support/salve.mjs";
import { look, open, panel } from "./browser.js";

const [DEPOSIT, WITHDRAW] = ["0xd0e30db0", "0x3ccfd60b"];
const MARKUP = '<img src=x onerror="document.title=1"><script>alert(1)</script>';

test("the vault is healed, every panel fills, and two wallets force a rollback", async (t) => {
  const dev = await server(t, scratch(t), {}, "dev");
  const [, alice, bob, ...savers] = await rpc(dev.chain, "eth_accounts");
  const send = (from, data, ether = 0) =>
    rpc(dev.chain, "eth_sendTransaction", {
      from,
      to: PROXY,
      data,
      value: `0x${(BigInt(ether) * 10n ** 18n).toString(16)}`,
    });
  await send(savers[0], DEPOSIT, 20);
  let account = alice;
  const page = await open(t, dev.url, async (page) => {
    // A wallet whose signatures are anvil's own.
    await page.exposeFunction("wallet", ({ method, params = [] }) =>
      method === "eth_requestAccounts" ? [account] : rpc(dev.chain, method, ...params),
    );
    await page.addInitScript(() => (window.ethereum = { request: (call) => window.wallet(call) }));
  });

  await page.getByText("No pipeline has run yet.").waitFor();
  await page.getByRole("link", { name: "Heal a contract" }).press("Enter");
  await page.getByLabel("Solidity source").fill(VAULT);
  await page.getByLabel("Proxy address").fill(PROXY);
  await look(page, "new");
  await page.getByLabel("Proxy address").press("Enter");

  await panel(page, "Watch")
    .getByRole("img", { name: /^Balance: 20 ether, baseline 20/ })
    .waitFor();
  for (const [index, saver] of savers.slice(1).entries()) {
    await send(saver, DEPOSIT, 3 + 2 * index);
    if (index % 2) await send(savers[index], WITHDRAW);
    await rpc(dev.chain, "anvil_mine", 12);
  }
  await rpc(dev.chain, "anvil_mine", 40);
  await page.getByRole("status").getByText("Healed").waitFor();

  assert.match(
    await panel(page, "Findings").innerText(),
    /High\s*Reentrancy[^]*confidence[^]*symbolic[^]*WITNESS[^]*withdraw\(\)/,
  );
  assert.equal(await panel(page, "Candidates").getByRole("button").count(), 3);
  assert.ok((await panel(page, "Candidates").locator("td.added .token").count()) > 0);
  assert.equal(await panel(page, "Gates").getByText("Pass", { exact: true }).count(), 5);
  assert.match(await panel(page, "Deployment").innerText(), /Transaction\s+0x[^]*Rollback target\s+0x[^]*Reward/);
  assert.equal(await panel(page, "Watch").getByRole("img").count(), 3);
  await look(page, "pipeline");

  await page.getByRole("button", { name: "Force rollback" }).click();
  const dialog = page.getByRole("dialog");
  await dialog.getByText(/This reopens reentrancy/).waitFor();
  await dialog.getByRole("button", { name: "Sign with wallet" }).click();
  await dialog.getByText("Signed", { exact: true }).waitFor();
  await look(page, "signing");
  account = bob;
  await dialog.getByRole("button", { name: "Sign with wallet" }).click();
  await dialog.getByText("Signed", { exact: true }).nth(1).waitFor();
  await page.keyboard.press("Escape");
  await page.getByRole("status").getByText("Rolled back").waitFor();
  await panel(page, "Deployment").getByText("alice@example.com and bob@example.com").first().waitFor();

  await page.getByRole("link", { name: "Knowledge base" }).click();
  assert.equal(await panel(page, "Partitions").locator("dd").first().innerText().then(Number).then(Boolean), true);
  await look(page, "knowledge");
  await page.getByRole("link", { name: "Pipelines" }).click();
  await page.getByRole("link", { name: "VulnerableVault" }).waitFor();
  await look(page, "pipelines");
  await dev.kill();
  await page.getByRole("alert").getByText("The server does not answer").waitFor();
});

test("markup in a source or a message stays text, and a failed gate shows its counterexample", async (t) => {
  const dev = await server(t, scratch(t), {}, "dev");
  const source = VAULT.replace(/(function withdraw\(\).*\{)/, `$1 // ${MARKUP}`);
  const page = await open(t, `${dev.url}/#/pipelines/new`);
  await page
    .getByLabel("Or choose files")
    .setInputFiles({ name: "Vault.sol", mimeType: "text/plain", buffer: Buffer.from(source) });
  await page.getByText("Vault.sol").waitFor();
  await page.getByRole("button", { name: "Start" }).click();
  await page.getByRole("status").getByText("Healed").waitFor();
  await page.getByLabel("Whole files").check();
  await panel(page, "Candidates").getByText(MARKUP).first().waitFor();
  assert.equal(await page.locator("main img, main script").count(), 0);

  const show = async (request) => page.goto(`${dev.url}/#/pipelines/${(await dev.post("/heal", request)).pipeline_id}`);
  await show({ contract_source: `import '${MARKUP}'; contract A {}` });
  await page
    .getByText(/cannot find the import.*<img src=x/)
    .first()
    .waitFor();
  assert.equal(await page.locator("main img, main script").count(), 0);

  const disabled = VAULT.replace(/(function withdraw\(\).*\{)/, "$1 if (block.number > 0) revert();");
  await show({ contract_source: VAULT, patched_sources: { "Vault.sol": disabled } });
  await panel(page, "Gates").getByText("New code", { exact: true }).first().waitFor();
  await look(page, "refused");
});
