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
    shows: async (selector, pattern) => assert.match(await page.textContent(selector), pattern),
    rows: () => page.$$eval("tbody tr", (rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent).join("|"))),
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
    await shows("#details", /^beta · total 30.00%/);
    await hover(4, 0.1);
    await shows("#tip", /^betatotal 10.00%/);
    await press("Escape", "ArrowDown", "ArrowRight", "ArrowDown", "ArrowDown", "Enter");
    await shows("#details", /^gamma · total 20.00%/);
    await press("Backspace");
    await shows("#details", /^main · total 20.00%/);
    await page.click("#reset");

    await press("/");
    await page.keyboard.type("BETA");
    await shows("#matched", /^30.00% matched$/);
    await page.fill("#search", "/^(beta|copy)$/");
    await shows("#matched", /^80.00% matched$/);
    assert.equal((await rows()).length, 2);
    assert.notDeepEqual(await colour(4, 0.3), inlined);
    await press("Enter");
    await shows("#details", /^copy · total 50.00%.*inlined/);
    await page.fill("#search", "/(/");
    await shows("#matched", /not a regular expression/);
    await press("Escape", "i");
    await click(1, 0.9);
    await press("ArrowDown");
    await shows("#details", /^beta · total 20.00%/);
    await press("i");

    await page.getByRole("button", { name: /^Function\b/ }).click();
    assert.match((await rows())[0], /alpha/);
    await page.getByRole("cell", { name: "gamma" }).click();
    await shows("#matched", /^20.00% matched$/);
    await page.selectOption("#thread", { label: "two 100/101 (20.00%)" });
    assert.equal((await rows())[0], "100.00%|20.00 ms|100.00%|20.00 ms|gamma|app");
    await page.selectOption("#event", "faults");
    await shows("#notes", /faults: 7 events/);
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
    await shows("#details", /^gone · total 0.00% \(−50.00 from 50.00%\)/);
    return "done";
  },

  async names(page, { hover, rows }) {
    await hover(2, 0.01);
    assert.equal(await page.locator("script").count(), 2);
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
    await shows("#details", /^bottom · total 50.00%/);
    assert.ok((await page.$eval("#scroller", (scroller) => scroller.scrollTop)) > 9900 * ROW);
    await hover(5, 0.2);
    await shows("#tip", /^deep/);
    await press("Escape", "i");
    await click(1, 0.995);
    await shows("#details", /^c9 · total 1.00%/);
    return "done";
  },

  notes: (page) => page.textContent("#notes"),
};

export default async (page, scenario) => console.log(await scenarios[scenario](page, tools(page)));
