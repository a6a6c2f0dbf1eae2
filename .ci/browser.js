// usage: node browser.js PAGE SCRIPT [ARGUMENT]...
// Opens PAGE in headless Chromium and calls SCRIPT's default export with the Playwright page and
// the arguments. An exception, a console error or a request to the network fails the run.
import { execFileSync } from "node:child_process";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

const [file, script, ...parameters] = process.argv.slice(2);
const { default: drive } = await import(pathToFileURL(script).href);
const browser = await chromium.launch({
  executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic", "--disable-background-networking"],
});

const faults = [];
try {
  const page = await browser.newPage({ viewport: { width: 1400, height: 900 } });
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
  await page.route(
    (url) => !["file:", "data:", "blob:"].includes(url.protocol),
    (route) => {
      faults.push(`the page asked for ${route.request().url()}`);
      return route.abort();
    },
  );
  await page.goto(pathToFileURL(file).href);
  await drive(page, ...parameters);
} finally {
  await browser.close();
  for (const fault of faults) console.error(fault);
}
process.exitCode = faults.length === 0 ? 0 : 1;
