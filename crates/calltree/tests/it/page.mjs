// What a user does on the flame graph, and what they must see.
import assert from "node:assert/strict";

const ROW = 19;

function tools(page) {
  const point = async (depth, part) => {
    const box = await page.locator("#flame").boundingBox();
    return [box.x + box.width * part, box.y + (depth + 0.5) * ROW];
  };
  return {
    click: async (depth, part) => page.mouse.click(...(await point(depth, part))),
    hover: async (depth, part) => page.mouse.move(...(await point(depth, part))),
    press: async (...keys) => {
      for (const key of keys) await page.keyboard.press(key);
    },
    async shows(selector, pattern) {
      const part = page.locator(selector);
      await part.filter({ hasText: pattern }).waitFor({ state: "attached", timeout: 5000 }).catch(async () => assert.match(await part.textContent(), pattern));
    },
    rows: () => page.$$eval("tbody tr", (rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent).join("|"))),
    /** The share of each frame below the zoomed one, by the keys. */
    async children() {
      const shares = {};
      await page.keyboard.press("ArrowDown");
      for (const key of ["ArrowLeft", "ArrowLeft", "ArrowRight", "ArrowRight"]) {
        await page.keyboard.press(key);
        shares[await page.textContent("#name")] = /total (\S+)/.exec(await page.textContent("#shares"))[1];
      }
      await page.keyboard.press("ArrowUp");
      return shares;
    },
    colour: (depth, part) =>
      page.$eval("#flame", (canvas, [x, y]) => [...canvas.getContext("2d").getImageData(canvas.width * x, y, 1, 1).data], [part, depth * ROW + 2]),
  };
}

const scenarios = {
  async explore(page, { click, hover, press, shows, rows, colour }) {
    await shows("#notes", /100.00 ms in 4 samples · nothing lost/);
    assert.equal((await rows())[0], "60.00%|60.00 ms|60.00%|60.00 ms|copy|app");
    assert.ok((await rows()).includes("0.00%|0 ns|30.00%|30.00 ms|beta|app"), "recursion counts once");
    const [user, inlined, kernel] = [await colour(3, 0.3), await colour(4, 0.3), await colour(4, 0.7)];
    assert.ok(user[0] > user[2] && kernel[2] > kernel[0] && inlined[2] > user[2]);

    await hover(4, 0.7);
    await shows("#tip", /^readtotal 20.00% \(20.00 ms\)[^]*kernel$/);
    await click(3, 0.6);
    await shows("#details", /^beta total 30.00%/);
    await hover(4, 0.1);
    await shows("#tip", /^betatotal 10.00%/);
    await press("Escape", "ArrowDown", "ArrowRight", "ArrowDown", "ArrowDown", "Enter");
    await shows("#details", /^gamma total 20.00%/);
    await press("Backspace");
    await shows("#details", /^main total 20.00%/);
    await page.click("#reset");

    await press("/");
    await page.keyboard.type("BETA");
    await shows("#matched", /^30.00% matched$/);
    await page.fill("#search", "/^(beta|copy)$/");
    await shows("#matched", /^80.00% matched$/);
    assert.equal((await rows()).length, 2);
    assert.notDeepEqual(await colour(4, 0.3), inlined);
    await press("Enter");
    await shows("#details", /^copy total 50.00%.*inlined/);
    await page.fill("#search", "/(/");
    await shows("#matched", /not a regular expression: unterminated group/);
    await press("Escape", "i");
    await click(1, 0.9);
    await press("ArrowDown");
    await shows("#details", /^beta total 20.00%/);
    await press("Escape", "i");

    await page.getByRole("button", { name: /^Function\b/ }).click();
    assert.match((await rows())[0], /alpha/);
    await press("Enter");
    assert.match((await rows())[0], /read/, "a title keeps the focus, and takes keys");
    await press("Enter");
    await page.getByRole("cell", { name: "gamma" }).click();
    await shows("#details", /^gamma total 20.00%.*in all its calls/);
    await page.selectOption("#thread", { label: "two 100/101 (20.00%)" });
    assert.equal((await rows())[0], "100.00%|20.00 ms|100.00%|20.00 ms|gamma|app");
    await page.selectOption("#event", "faults");
    await shows("#notes", /^faults of two 100\/101: 7 events/);
    assert.equal((await rows())[1], "100.00%|7|100.00%|7|touch|app");

    const paper = () => page.$eval("body", (body) => getComputedStyle(body).backgroundColor);
    const light = await paper();
    await page.emulateMedia({ colorScheme: "dark" });
    await page.waitForSelector("[data-theme=dark]");
    assert.notEqual(await paper(), light);
    await page.click("#theme");
    assert.equal(await paper(), light);
    return "done";
  },

  async compare(page, { click, press, shows, rows, colour }) {
    assert.equal((await rows())[0], "+75.00|0.00%|75.00%|+75.00|75.00%|new|app");
    const [shrunk, grown] = [await colour(2, 0.2), await colour(2, 0.8)];
    assert.ok(shrunk[2] > shrunk[0] && grown[0] > grown[2]);
    await press("b");
    await click(2, 0.2);
    await shows("#details", /^gone total 0.00% \(−50.00 from 50.00%\)/);
    return "done";
  },

  async names(page, { hover, rows }) {
    await hover(2, 0.01);
    assert.equal(await page.locator("script").count(), 3);
    return (await rows()).join("\n");
  },

  async picture(page) {
    assert.equal(await page.locator("script, parsererror").count(), 0);
    return page.$$eval("title", (titles) => titles.map((title) => title.textContent).join("\n"));
  },

  async large(page, { click, hover, press, shows }) {
    await page.fill("#search", "c49");
    await shows("#matched", /^1.00% matched$/);
    await page.fill("#search", "bottom");
    await press("Enter");
    await shows("#details", /^bottom total 50.00%/);
    assert.ok((await page.$eval("#scroller", (scroller) => scroller.scrollTop)) > 9900 * ROW);
    await hover(5, 0.2);
    await shows("#tip", /^deep/);
    await hover(6, 0.2);
    await page.mouse.wheel(0, -500);
    await page.waitForSelector("#tip", { state: "hidden" });
    await press("Escape", "i");
    await click(1, 0.995);
    await shows("#details", /^c9 total 1.00%/);
    return "done";
  },

  async address(page, { click, press, shows }) {
    const seen = () => page.evaluate(() => [
      ...[...document.querySelectorAll("select, input")].map((control) => control.value),
      ...[...document.querySelectorAll("[aria-pressed=true], [aria-sort], [aria-selected=true], #details, #notes")].map((part) => part.textContent),
      document.querySelector("canvas").toDataURL(),
    ]);
    const first = await seen();
    await page.selectOption("#thread", { label: "one 100/100 (80.00%)" });
    await shows("#notes", /^cpu-clock of one 100\/100: 80.00 ms in 3 samples/);
    await page.fill("#search", "/COPY/i");
    await page.getByRole("button", { name: /^Function\b/ }).click();
    const unzoomed = await seen();
    await click(3, 0.9);
    await press("ArrowDown", "t");
    await page.mouse.move(0, 0);
    await page.waitForURL(/theme=dark/);
    const zoomed = await seen();
    const link = page.url();
    await page.reload();
    assert.deepEqual(await seen(), zoomed);
    await page.goBack();
    await shows("#details", /^all total/);
    assert.deepEqual(await seen(), unzoomed);
    await page.goBack();
    await shows("#notes", /^cpu-clock: 100/);
    assert.deepEqual(await seen(), first);
    await page.goto(link);
    await shows("#notes", /of one/);
    assert.deepEqual(await seen(), zoomed, "a link pasted into an open tab");
    await page.goto("about:blank");
    await page.goBack();
    assert.deepEqual(await seen(), zoomed, "back from another page");
    await page.goto(link.replace(/#.*/, "#event=9&thread=x&zoom=99.x&within=999&focus=999&frame=1.99&function=-1&sort=77.7"));
    await shows("#details", /^all total 100.00%/);
    return "done";
  },

  async zoom(page, { click, press, shows, children }) {
    await click(3, 0.6);
    await press("i");
    await shows("#details", /^all under beta total 30.00%/);
    assert.deepEqual(await children(), { copy: "10.00%", read: "20.00%" });
    await press("i");
    await shows("#details", /^beta total 30.00%/);
    await press("Escape", "i");
    await click(1, 0.55);
    await press("i");
    await shows("#details", /^all that end in copy total 10.00%/);
    return "done";
  },

  async search(page, { click, press, shows }) {
    await page.fill("#search", "/ALLOC/");
    await shows("#matched", /^no match; \/…\/i ignores case$/);
    await page.fill("#search", "/ALLOC/gi");
    await shows("#matched", /^40.00% matched$/);
    await click(2, 0.1);
    await shows("#details", /^a total/);
    await press("n", "n");
    await shows("#matched", /^2 of 3 · 40.00% matched$/);
    await shows("#details", /^realloc total 10.00%/);
    await press("n");
    await shows("#details", /^alloc_tiny total 0.00%/);
    await click(4, 0.2);
    await shows("#details", /^alloc_tiny/);
    await press("Escape");
    await page.getByRole("cell", { name: "realloc" }).click();
    await shows("#matched", /^40.00% matched$/);
    await press("/", "Control+Enter");
    await shows("#details", /^malloc total 30.00%/);
    assert.ok(await page.isEnabled("#reset"), "it has zoomed");
    await press("Escape");
    await shows("#matched", /^$/);
    assert.equal(await page.$eval("#flame", (canvas) => getComputedStyle(canvas).outlineStyle), "solid");
    return "done";
  },

  async callers(page, { press, shows, children }) {
    await page.fill("#search", "memset");
    await page.focus("#functions");
    await press("ArrowDown", "Enter");
    await shows("#focus", /^All callers.*\(50.00% of all\)/);
    const callers = await children();
    await press("C");
    assert.deepEqual(await children(), { fault: "60.00%", memset: "10.00%" });
    await press("Escape");
    await shows("#details", /^all total 100.00%/);
    return Object.entries(callers).sort().map((entry) => entry.join(" ")).join(", ");
  },

  async threads(page, { click, press, shows, rows }) {
    assert.match((await rows())[0], /^−40.00\|.*\|gone\|/, "the largest change is first, though it is a fall");
    await page.selectOption("#thread", "same");
    assert.deepEqual([...new Set((await rows()).map((row) => row.split("|")[0]))], ["+0.00"]);
    await click(2, 0.1);
    await press("b");
    await shows("#details", /^a total 50.00% \(\+0.00/);
    await page.selectOption("#thread", "fresh");
    await shows("#notes", /against none in/);
    assert.match((await rows())[0], /^100.00%\|/);
    await page.selectOption("#thread", "old");
    await shows("#notes", /only in/);
    assert.match((await rows())[0], /^100.00%\|40 ns.*gone/);
    return "done";
  },

  async narrow(page, { click }) {
    await page.evaluate(() => {
      const context = document.querySelector("canvas").getContext("2d");
      globalThis.drawn = new Set();
      context.fillText = (text) => globalThis.drawn.add(text);
    });
    for (const width of [700, 800, 900, 1280]) {
      await page.setViewportSize({ width, height: 800 });
      await page.keyboard.press("Escape");
      await click(2, 0.9);
      const name = await page.locator("tbody tr:has-text('lookup') .name").boundingBox();
      assert.ok(name.width >= 160 && name.x + 160 <= width, `at ${width}: ${JSON.stringify(name)}`);
      assert.ok(await page.$$eval("#shares, #name, .name, th, html", (parts) => parts.every((part) => part.scrollWidth <= part.clientWidth + 1)), `nothing is cut at ${width}`);
      const kept = await page.$$eval("#name, tbody .name", (cells) => cells.map((cell) => [...cell.childNodes].filter((node) => node.nodeType === 3).map((node) => node.data).join("")));
      assert.equal(kept.filter((text) => /lookup|rebuild_cache/.test(text)).length, 3, kept.join("\n"));
    }
    assert.ok((await page.evaluate(() => [...globalThis.drawn])).some((text) => /^….*rebuild_cache$/.test(text)));
    await page.click("#name", { clickCount: 3 });
    return page.evaluate(() => getSelection().toString().trim());
  },

  heading: (page) => page.textContent("h1"),

  notes: (page) => page.textContent("#notes"),
};

export default async (page, scenario) => console.log(await scenarios[scenario](page, tools(page)));
