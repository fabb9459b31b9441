import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { chromium } from "playwright-core";

const scratch = mkdtempSync(join(tmpdir(), "memprofile-html-"));
const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args: ["--disable-gpu", "--disable-quic"] });
after(async () => {
  await browser.close();
  rmSync(scratch, { recursive: true });
});

/** Opens a generated job's page, and afterwards checks that it was small, quiet and used no network. */
async function withPage([story, ...sizes], check, colorScheme = "light") {
  const folder = mkdtempSync(join(scratch, story));
  const file = join(folder, "report.html");
  execFileSync("generate", [story, folder, ...sizes]);
  execFileSync("memprofile", ["report", folder, "--html", file]);
  assert.ok(statSync(file).size < 5e6);

  const page = await browser.newPage({ viewport: { width: 1100, height: 900 }, colorScheme, offline: true });
  const trouble = [];
  page.on("console", (message) => trouble.push(message.text()));
  page.on("pageerror", (error) => trouble.push(error.message));
  page.on("request", (request) => request.url().startsWith("file:") || trouble.push(request.url()));
  await page.goto(`file://${file}`);
  await page.waitForSelector("#chart[data-view]");
  if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, `${story}${sizes[0] ?? ""}-${colorScheme}.png`) });
  await check(page);
  assert.deepEqual(trouble, []);
  await page.close();
}

const view = async (page) => (await page.getAttribute("#chart", "data-view")).split(" ").map(Number);

async function pointAt(page, share) {
  const box = await page.locator(".u-over").boundingBox();
  await page.mouse.move(box.x + box.width * share, box.y + box.height / 2, { steps: 3 });
}

test("an OOM job opens with the answer, and hovering names the processes and the kill", () =>
  withPage(["oom"], async (page) => {
    assert.match(await page.innerText(".verdict"), /ran out of memory[^]*liver\.h5[^]*norm\.py:31/);
    await pointAt(page, 0.8);
    assert.match(await page.innerText("#tip"), /After 2m40s, normalize[^]*liver\.h5[^]*GiB[^]*Killed/);
    await page.selectOption("#stack", "kind");
    assert.match(await page.innerText("#legend"), /Anonymous/);
  }));

test("dragging zooms, and the button resets", () =>
  withPage(["calm"], async (page) => {
    await pointAt(page, 0.25);
    await page.mouse.down();
    await pointAt(page, 0.5);
    await page.mouse.up();
    assert.deepEqual((await view(page)).map((t) => Math.round(t / 25)), [9, 18]);
    await page.click("#reset");
    assert.deepEqual(await view(page), [0, 900]);
  }));

test("the keyboard reaches the chart, moves, zooms, and sorts a table", () =>
  withPage(["calm"], async (page) => {
    for (const key of ["Tab", "Tab", "Tab", "ArrowRight", "+"]) await page.keyboard.press(key);
    const [from, to] = await view(page);
    assert.equal(Math.round(to - from), 450);
    assert.match(await page.innerText("#tip"), /After 7m48s, call/);
    await page.keyboard.press("0");
    assert.deepEqual(await view(page), [0, 900]);

    const phases = page.locator('[aria-label="Phases"]');
    await phases.getByRole("button", { name: "Peak" }).press("Enter");
    assert.deepEqual(await phases.locator("td:first-child").allInnerTexts(), ["call", "align", "plot", "unpack"]);
  }));

test("the page follows the system's dark mode, and the button changes it", () =>
  withPage(
    ["oom"],
    async (page) => {
      const red = () => page.evaluate(() => Number(getComputedStyle(document.body).backgroundColor.match(/\d+/)));
      assert.ok((await red()) < 50);
      await page.click("#theme");
      assert.ok((await red()) > 200);
    },
    "dark",
  ));

test("a job of 64 nodes opens on the hungriest, and any other can be chosen", () =>
  withPage(["nodes", "64", "0.5"], async (page) => {
    assert.match(await page.inputValue("#node"), /node0(38|39|40)/);
    await page.click("#nodes canvas", { position: { x: 300, y: 1 } });
    assert.match(await page.innerText("#tip"), /node001 after/);
    await page.press("#nodes", "ArrowDown");
    assert.equal(await page.inputValue("#node"), "node002");
  }));

test("a job of 1,500 nodes still gives a small page", () =>
  withPage(["nodes", "1500", "0.01"], async (page) => assert.match(await page.innerText("main"), /300 of 1,500/)));

test("an array shows each element's peak", () =>
  withPage(["array", "200"], async (page) => {
    await pointAt(page, 18 / 201);
    assert.match(await page.innerText("#tip"), /Job 8850_17\s+at least 4 GiB/);
  }));

test("markup in names, arguments, marks and output stays text", () =>
  withPage(["hostile"], async (page) => {
    await pointAt(page, 0.66);
    assert.match(await page.innerText("#tip"), /<img src=x/);
    assert.match(await page.innerText(".verdict"), /<\/script>/);
    assert.deepEqual(await page.evaluate(() => [window.hacked, document.images.length]), [undefined, 0]);
  }));
