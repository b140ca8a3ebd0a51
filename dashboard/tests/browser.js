import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";

import { chromium } from "playwright-core";

const NAMES = ["chromium", "chromium-browser", "google-chrome"];
const QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"];

/** A page in real Chromium. A script error or a breach of the content security policy fails the test. */
export async function open(t, url, prepare = () => {}) {
  const onPath = process.env.PATH.split(delimiter).flatMap((folder) => NAMES.map((name) => join(folder, name)));
  const executablePath = process.env.CHROMIUM ?? onPath.find(existsSync);
  assert.ok(executablePath, "install Chromium, or name it in CHROMIUM");
  const browser = await chromium.launch({ executablePath, args: QUIET });
  const page = await browser.newPage({ viewport: { width: 1280, height: 900 } });
  page.setDefaultTimeout(180_000);
  const errors = [];
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("console", (message) => /Content Security Policy/.test(message.text()) && errors.push(message.text()));
  t.after(async () => {
    await browser.close();
    assert.deepEqual(errors, []);
  });
  await prepare(page);
  await page.goto(url);
  return page;
}

export const panel = (page, name) => page.getByRole("region", { name, exact: true });

/** Nothing sticks out sideways on a phone. With SCREENSHOTS set to a folder, each view is also saved there. */
export async function look(page, name) {
  for (const [view, width, colorScheme] of [
    ["phone", 390, "light"],
    ["dark", 1280, "dark"],
    ["light", 1280, "light"],
  ]) {
    await page.setViewportSize({ width, height: 900 });
    await page.emulateMedia({ colorScheme });
    assert.ok((await page.evaluate(() => document.documentElement.scrollWidth)) <= width, `${name} overflows: ${view}`);
    if (process.env.SCREENSHOTS)
      await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}-${view}.png`), fullPage: true });
  }
}
