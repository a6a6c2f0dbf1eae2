// The scenarios of page.rs.
import assert from "node:assert/strict";

const titles = (page) => page.locator("#groups tbody td:nth-child(4)").allTextContents();
const LOCK = "lock, shop in get, by saver in save";
const REBUILD = "shop in rebuild";

const scenarios = {
  async explore(page) {
    assert.equal(await page.textContent("h1"), "31 incidents");
    assert.deepEqual(await titles(page), [LOCK, REBUILD]);
    assert.match(await page.innerText("#details"), /On db-1.*perfwhen timeline -i \/no\/such.data.*Culprit saver\/8.*held the mutex.*save/s);
    assert.equal(await page.textContent("#scale"), "Time lost in each 5 minutes, up to 900.000 ms");
    assert.equal(await page.locator("#bars i").count(), 31);

    await page.keyboard.press("ArrowDown");
    assert.equal(await page.textContent("h2"), REBUILD);
    assert.equal(await page.locator("#bars i:not(.other)").count(), 30);
    await page.keyboard.press("c");
    await page.click("th:has-text('Count')");
    await page.waitForURL(/sort=1/);
    await page.reload();
    assert.deepEqual(await titles(page), [REBUILD, LOCK]);
    assert.equal(await page.textContent("h2"), REBUILD);
    assert.equal(await page.textContent("#scale"), "Incidents in each 5 minutes, up to 1");

    await page.click("#bars > div:last-child");
    assert.deepEqual(await titles(page), [LOCK]);
    assert.match(await page.textContent("#tip"), /900.000 ms in 1: lock/);
    await page.goBack();
    await page.waitForSelector("#whole", { state: "hidden" });
    assert.equal((await titles(page)).length, 2);

    for (const [query, expected] of [["DB-1", [LOCK]], ["/^work$/", [LOCK]], ["nothing", []], ["rebuild", [REBUILD]]]) {
      await page.fill("#search", query);
      assert.deepEqual(await titles(page), expected);
    }
    assert.equal(await page.textContent("#matched"), "1 group, 300.000 ms");
    console.log("done");
  },

  async timeline(page) {
    const [tab] = await Promise.all([page.waitForEvent("popup"), page.click("#open")]);
    const faults = [];
    tab.on("pageerror", (error) => faults.push(error));
    await tab.waitForSelector("td:has-text('worker')");
    await tab.keyboard.press("s");
    assert.deepEqual(faults, []);
    console.log(await tab.textContent("h1"));
  },

  async text(page) {
    console.log(await page.innerText("body"));
  },
};

export default (page, name) => scenarios[name](page);
