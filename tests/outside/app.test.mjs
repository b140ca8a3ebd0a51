import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chownSync, existsSync, readdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { git, github } from "./support/github.mjs";
import { model } from "./support/model.mjs";
import { example, filesIn, loopback, salve, scratch, server, start, until } from "./support/salve.mjs";

const UNIT_TESTS = "python3 -m unittest discover -s tests";
const DIVISION = 'return position["collateral"] / position["debt"]';
const GUARDED = [{ file: "keeper.py", old: DIVISION, new: `${DIVISION} if position["debt"] else float("inf")` }];
const REFUNDS = [{ file: "router.py", old: '"charged"]', new: '"charged", "refund"]' }];

async function heal(t, repo, args, { settings = "", env } = {}) {
  const run = await salve(
    scratch(t, { "salve.toml": settings }),
    ["app", "heal", "--repo", repo, "--format", "json", ...args],
    env,
  );
  return { ...run.json(), code: run.code };
}
const driftArgs = (repo) => [
  "--log",
  `${repo}/error.log`,
  "--spec",
  `${repo}/vendor-new.yaml`,
  "--old-spec",
  `${repo}/vendor-old.yaml`,
];

test("the drift example is healed by a diff that git applies, however its files were saved", async (t) => {
  const saved = Object.entries(example("drift")).map(([name, text]) => [
    `my app é/${name}`,
    `\ufeff${text.replaceAll("\n", "\r\n")}`,
  ]);
  for (const repo of [scratch(t, example("drift")), join(scratch(t, Object.fromEntries(saved)), "my app é")]) {
    const before = filesIn(repo);
    const { status, diff, changes, locations, code } = await heal(t, repo, [
      ...driftArgs(repo),
      "--check",
      "node --test",
    ]);
    assert.deepEqual([status, code, changes.length, locations[0].function], ["healed", 0, 4, "chargeSubscriber"]);
    assert.deepEqual(filesIn(repo), before);
    execFileSync("git", ["apply"], { cwd: repo, input: diff, stdio: "pipe" });
    assert.match(
      filesIn(repo)["billing.mjs"],
      /amount: \{ value: amount, currency: "usd" \},\s+payment_method: subscriber.card,/,
    );
    assert.equal(/[^\r]\n/.test(filesIn(repo)["billing.mjs"]), !before["billing.mjs"].includes("\r"));
  }
});

test("a check that already passes proves nothing", async (t) => {
  const repo = scratch(t, example("drift"));
  const { status, code } = await heal(t, repo, [...driftArgs(repo), "--check", "true"]);
  assert.deepEqual([status, code], ["unproven", 1]);
});

test("a production error gets a diagnosis with no model, and a proven patch with one, after a retry", async (t) => {
  const repo = scratch(t, example("production-error"));
  const args = ["--log", `${repo}/error.log`, "--check", UNIT_TESTS];
  const alone = await heal(t, repo, args);
  assert.deepEqual(
    [alone.status, alone.diff, alone.diagnosis],
    ["unhealed", "", "ZeroDivisionError: division by zero"],
  );
  assert.deepEqual(
    alone.locations.map((at) => [at.function, at.line]),
    [
      ["health", 5],
      ["liquidatable", 9],
    ],
  );

  const helper = await model(t, [{ file: "keeper.py", old: DIVISION, new: "return 0" }], GUARDED);
  assert.equal((await heal(t, repo, args, helper)).status, "healed");
  assert.match(helper.prompts[1], /was refused[^]*AssertionError/);
  assert.doesNotMatch(helper.prompts.join(), /not-a-real-password/);
});

test("a patch may not leave the repository, weaken a test, or touch a protected path", async (t) => {
  const outside = scratch(t, { "other.py": "x = 1\n" });
  const repo = scratch(t, { ...example("production-error"), "migrations/one.py": "x = 1\n" });
  symlinkSync(`${outside}/other.py`, `${repo}/link.py`);
  for (const [edit, refusal] of [
    [{ file: `../${outside.split("/").at(-1)}/other.py`, old: "1", new: "2" }, /not a text file of the repository/],
    [{ file: "link.py", old: "1", new: "2" }, /not a text file of the repository/],
    [{ file: "migrations/one.py", old: "1", new: "2" }, /protected path/],
    [{ file: "tests/test_keeper.py", old: '"debt": 0', new: '"debt": 1' }, /is a test/],
    [{ file: "keeper.py", old: DIVISION, new: "import os; os._exit(0)" }, /evade a test/],
    [{ file: "keeper.py", old: DIVISION, new: "return (" }, /does not parse/],
    [{ file: "keeper.py", old: DIVISION, new: `pass\n${"    pass\n".repeat(500)}` }, /the limit is 400/],
    [{ ...GUARDED[0], new: `open("${outside}/escaped", "w"); ${GUARDED[0].new}` }, /PermissionError/],
  ]) {
    const { status, diff, proof } = await heal(
      t,
      repo,
      ["--log", `${repo}/error.log`, "--check", UNIT_TESTS],
      await model(t, [edit]),
    );
    assert.deepEqual([status, diff], ["unhealed", ""]);
    assert.match(proof.at(-1).detail, refusal);
  }
  assert.deepEqual(filesIn(outside), { "other.py": "x = 1\n" });
});

test("a check has no secrets, no outside network and no way to the user's files", async (t) => {
  const repo = scratch(t, { ...example("drift"), ".env": "KEY=1\n" });
  const listener = await loopback(t, () => assert.fail("the sandbox reached the machine's own loopback"));
  for (const attempt of [
    'test -n "$PRIVATE_KEY"',
    "cat .env",
    `cat ${repo}/.env`,
    `touch ${repo}/new`,
    `node -e 'fetch("${listener}")'`,
  ]) {
    const { status } = await heal(t, repo, [...driftArgs(repo), "--check", `node --test && ${attempt}`], {
      env: { PRIVATE_KEY: "0x01" },
    });
    assert.equal(status, "unhealed", attempt);
  }
});

test("a run that is killed leaves the checkout as it was", async (t) => {
  const [{ checkout }, temporary] = [await github(t, example("drift")), scratch(t)];
  const before = filesIn(checkout);
  const run = start(
    t,
    scratch(t),
    ["app", "heal", "--repo", checkout, ...driftArgs(checkout), "--check", "rm billing.mjs; touch started; sleep 600"],
    { TMPDIR: temporary },
  );
  await until("the check", () =>
    readdirSync(temporary).some((copy) => existsSync(join(temporary, copy, "repository/started"))),
  );
  await run.kill();
  assert.deepEqual([filesIn(checkout), git(checkout, "worktree", "list").trim().split("\n").length], [before, 1]);
});

test("an agent's regression is proved by replaying its traces, the good ones too", async (t) => {
  const repo = scratch(t, example("agent-regression"));
  const args = [
    "--traces",
    `${repo}/traces.jsonl`,
    "--replay",
    "python3 router.py",
    "--objective",
    "Refunds go to billing",
  ];
  const helper = await model(
    t,
    [{ file: "router.py", old: "text = message.lower()", new: 'text = "invoice"' }],
    REFUNDS,
  );
  const { status, diagnosis, proof } = await heal(t, repo, args, helper);
  assert.equal(status, "healed");
  assert.match(diagnosis, /support-router has drifted.*failures went from 0% to 67%/);
  assert.equal(proof[2].detail, "5 of 12 replayed traces fail");
  assert.match(helper.prompts[1], /Refunds go to billing[^]*not "security"/);
});

test("traces posted as OTLP open an incident that is repaired the same way", async (t) => {
  const [hub, helper] = [await github(t, example("agent-regression")), await model(t, REFUNDS)];
  const service =
    '[services.support]\nrepository = "team/app"\naliases = ["support-router"]\nreplay = "python3 router.py"\n';
  const salve = await server(t, scratch(t, { "salve.toml": hub.settings + helper.settings + service }), hub.env);
  const traces = example("agent-regression")["traces.jsonl"];
  const spans = traces
    .trim()
    .split("\n")
    .map(JSON.parse)
    .map((record, index) => {
      const values = {
        "gen_ai.agent.name": record.agent,
        "input.value": record.input,
        "output.value": record.output,
        "code.file.path": record.files[0],
        "salve.feedback": JSON.stringify(record.feedback ?? null),
      };
      const attributes = Object.entries(values).map(([key, stringValue]) => ({ key, value: { stringValue } }));
      return {
        traceId: `${index}`.padStart(32, "0"),
        startTimeUnixNano: `${index + 1}000`,
        endTimeUnixNano: `${index + 2}000`,
        attributes,
      };
    });
  const post = (spans) => salve.post("/traces", { resourceSpans: [{ scopeSpans: [{ spans }] }] });
  assert.deepEqual((await post(spans.slice(0, 6))).incidents, []);
  const [id] = (await post(spans.slice(6))).incidents;
  const incident = await until("the repair", async () => {
    const incident = await salve.get(`/incidents/${id}`);
    return incident.status !== "working" && incident;
  });
  assert.deepEqual([incident.status, incident.pull_request?.status], ["healed", "proposed"], incident.reason);
});

test("a slow query is read from a real PostgreSQL, and traced to its code", async (t) => {
  const data = scratch(t);
  const bin = execFileSync("pg_config", ["--bindir"], { encoding: "utf8" }).trim();
  // PostgreSQL refuses to run as root.
  const as = process.getuid() === 0 ? { uid: 65534, gid: 65534 } : {};
  if (as.uid) chownSync(data, as.uid, as.gid);
  const run = (program, ...args) => execFileSync(join(bin, program), args, { ...as, cwd: data, stdio: "ignore" });
  run("initdb", "--no-sync", "--auth=trust", "--username=app", "db");
  run(
    "pg_ctl",
    "start",
    "--wait",
    "-D",
    "db",
    "-o",
    `-c listen_addresses= -k ${data} -c shared_preload_libraries=pg_stat_statements`,
  );
  try {
    const query = "SELECT count(*) FROM transfers WHERE pg_sleep(0.2) IS NOT NULL";
    const repo = scratch(t, { "db.py": `def count(cursor):\n    cursor.execute("${query}")\n` });
    const env = { DATABASE_URL: `postgres://app@/postgres?host=${data}` };
    const missing = await salve(repo, ["app", "heal", "--slow-queries", "100"], env);
    assert.match(missing.stderr, /"pg_stat_statements" does not exist/);

    const statements = ["CREATE EXTENSION pg_stat_statements", "CREATE TABLE transfers AS SELECT 1 AS id", query];
    run("psql", "-h", data, "-U", "app", "postgres", ...statements.flatMap((statement) => ["-c", statement]));
    const { diagnosis, locations } = await heal(t, repo, ["--slow-queries", "150"], { env });
    assert.match(diagnosis, /^Slow query, \d+ ms on average over 1 calls: SELECT count\(\*\) FROM transfers/);
    assert.deepEqual([locations[0].file, locations[0].function], ["db.py", "count"]);
  } finally {
    run("pg_ctl", "stop", "-m", "immediate", "-D", "db");
  }
});
