// Runs the solc package. `--serve` answers one line of standard JSON with another until stdin ends;
// `--version` and `--standard-json` act as a native solc does, for tools that expect one.
const fs = require("fs");
const readline = require("readline");

const [folder, ...flags] = process.argv.slice(2);

function load() {
  const solc = require(folder);
  // No import callback is given, so a source cannot read a file.
  return solc.compileStandardWrapper ?? solc.compile;
}

if (flags.includes("--version")) {
  const version = require(`${folder}/package.json`).version;
  console.log(`solc, the solidity compiler commandline interface\nVersion: ${version}+commit.00000000.Linux.g++`);
} else if (flags.includes("--serve")) {
  const compile = load();
  readline.createInterface({ input: process.stdin }).on("line", (line) => {
    process.stdout.write(`${compile(line).replaceAll("\n", "")}\n`);
  });
} else {
  process.stdout.write(load()(fs.readFileSync(0, "utf8")));
}
