// Usage: node download.mjs URL FILE, with headers on standard input. It stands in for curl.
import { readFileSync, writeFileSync } from "node:fs";

const [url, file] = process.argv.slice(2);
const lines = readFileSync(0, "utf8").split("\n").filter(Boolean);
const headers = Object.fromEntries(lines.map((line) => line.split(": ")));
try {
  const answer = await fetch(url, { headers, signal: AbortSignal.timeout(120_000) });
  if (!answer.ok) throw new Error(`the server answered ${answer.status}`);
  writeFileSync(file, new Uint8Array(await answer.arrayBuffer()));
} catch (error) {
  console.error(`contain-tests: ${url}: ${/** @type {Error} */ (error).cause ?? error}`);
  process.exit(1);
}
