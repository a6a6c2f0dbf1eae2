// Drives the pages of page.rs as a user would, and reads the canvas's pixels.
/* global ready, byId */
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";

const MS = 1e6;
const WHITE = "255,255,255";
const [TICK, BOX] = [15, 39];

function tools(page) {
  const settle = () => page.evaluate(() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done))));
  /** A time on the nth row, in the canvas's and the window's coordinates. */
  const place = (row, time, y) => page.evaluate(async ([row, time, y]) => {
    const plot = await ready;
    const inner = [Math.floor(plot.painter.x(time)), plot.top(plot.view.rows[row]) + y];
    return { inner, outer: [inner[0], inner[1] + plot.canvas.getBoundingClientRect().top] };
  }, [row, time, y]);
  const text = async (selector) => (await settle(), page.locator(selector).innerText());
  const point = async (...where) => page.mouse.move(...(await place(...where)).outer);
  return {
    text,
    press: async (...keys) => {
      for (const key of keys) await page.keyboard.press(key);
    },
    click: async (...where) => page.mouse.click(...(await place(...where)).outer),
    /** The names of the rows that are wholly in sight. */
    rows: () => page.evaluate(() => ready.then((plot) => {
      const { view, model, scroller } = plot;
      const rows = view.rows.filter((row) => row.type !== "heading" && plot.top(row) >= 50 && plot.top(row) + row.height <= scroller.clientHeight);
      return rows.map(({ type, index }) => (type === "cpu" ? model.cpuName(index) : model.about.tasks[index].comm));
    })),
    async keepOnly(picker, pattern) {
      await page.click(`#pick-${picker}`);
      await page.fill(`#${picker} input[type=search]`, pattern);
      await page.click(`#${picker} >> text=Only these`);
      await page.click(`#pick-${picker}`);
    },
    async open(url) {
      await page.goto(url);
      await page.evaluate(() => ready.then(() => {}));
    },
    point,
    hover: async (...where) => (await point(...where), text("#tip")),
    span: () => page.evaluate(() => ready.then(({ view }) => [view.start, view.end])),
    /** The distinct colours from one time to another, apart from the grid's. */
    async colors(row, from, to, y = BOX) {
      await settle();
      const [[x, top], [end]] = [(await place(row, from, y)).inner, (await place(row, to, y)).inner];
      const bytes = await page.evaluate(async (box) => [...(await ready).context.getImageData(...box).data], [x, top, Math.max(end - x, 1), 1]);
      const pixels = Array.from({ length: bytes.length / 4 }, (_, index) => bytes.slice(4 * index, 4 * index + 3).join());
      return [...new Set(pixels)].filter((color) => color !== "236,238,241");
    },
  };
}

const scenarios = {
  async explore(page, { text, point, hover, span, colors }) {
    assert.equal(await text("h1"), "</title><b>");
    const [hog, ...others] = await colors(0, 110 * MS, 790 * MS);
    assert.deepEqual([hog === WHITE, others], [false, []]);
    assert.deepEqual(await colors(0, 10 * MS, 90 * MS), [WHITE], "idle is blank");
    assert.notDeepEqual(await colors(1, 1 * MS, 2 * MS), [WHITE], "the task before the first switch");
    const lost = await colors(1, 410 * MS, 590 * MS);
    assert.ok(lost.includes(WHITE) && lost.length > 1, "a loss is hatched");

    assert.match(await hover(0, 500 * MS, BOX), /hog-1010\s+on CPU 0 for 700.000 ms\s+5\.(499|500)/);
    assert.match(await hover(0, 50 * MS, BOX), /<idle>/);
    assert.match(await hover(1, 500 * MS, BOX), /unknown/);
    assert.match(await hover(1, 650 * MS, TICK), /sched_waking\s+waker-1012 · CPU 1 · dn\.2\.[^]*victim-1011 runs 150.000 ms later, on CPU 0\s+pid=1011/);
    assert.match(await hover(1, 250 * MS, TICK), /tracepoint:999\s+<img src=x>-1013[^]*<\/script><script>throw 1<\/script> \\u\{202e\} bytes=123456/);
    const unmarked = await colors(1, 250 * MS, 251 * MS);
    await page.mouse.down();
    await page.mouse.up();
    assert.match(await text("tr[aria-selected=true]"), /5\.250000000/);
    assert.notDeepEqual(await colors(1, 250 * MS, 251 * MS), unmarked);
    await page.keyboard.press("ArrowDown");
    assert.match(await text("#details"), /sched_switch[^]*5\.400000000/);
    await page.keyboard.press("Escape");

    await point(0, 500 * MS, BOX);
    await page.mouse.wheel(0, -2000);
    await page.waitForFunction(() => byId("listed").textContent === "0 events in view");
    const [start, end] = await span();
    assert.ok(start > 490 * MS && end < 510 * MS);
    assert.deepEqual(await colors(0, start, end), [hog], "a box reaches both edges");
    await page.keyboard.press("s");
    assert.ok((await span())[1] > end);
    await page.keyboard.press("0");

    await page.click("#pick-tasks");
    await page.fill("#tasks input[type=search]", "victim");
    await page.click("#tasks >> text=Only these");
    assert.equal(await text("#listed"), "4 events in view");
    assert.match(await text("tbody"), /waker-1012[^]*sched_waking[^]*hog-1010[^]*next_pid=1011/);
    assert.ok(!(await colors(0, 110 * MS, 640 * MS)).includes(hog));
    await page.click("#tasks >> text=All");
    await page.click("#pick-kinds");
    await page.uncheck("#kinds label:has-text('sched_switch') input");
    assert.equal(await text("#listed"), "3 events in view");
    assert.deepEqual(await colors(0, 110 * MS, 640 * MS), [hog], "boxes outlive their events");
    await page.click("#kinds >> text=All");
    await page.click("#pick-cpus");
    await page.uncheck("#cpus label:has-text('CPU 0') input");
    assert.match(await text("#pick-cpus"), /1 of 2/);
    await page.keyboard.press("Escape");
    assert.match(await hover(0, 100 * MS, BOX), /waker-1012\s+on CPU 1/);
    await page.click("#pick-cpus");
    await page.click("#cpus >> text=All");
    await page.keyboard.press("Escape");

    await page.fill("#search", "/bytes=\\d{6}/");
    await page.keyboard.press("Enter");
    assert.equal(await text("#matched"), "1 of 1 event");
    await page.click("#tab-waits");
    assert.match(await text("tbody"), /150.000 ms\s+victim-1011\s+5\.650000000\s+0\s+100% hog-1010/);
    await page.click("tbody tr");
    assert.equal(await text("#markers"), "A to B: 150.000 ms");
    assert.deepEqual(await span(), [605 * MS, 845 * MS]);
    await page.click("#theme");
    assert.ok(!(await colors(0, 610 * MS, 640 * MS, 2)).includes(WHITE));
  },

  async incident(page, { text, span, colors }) {
    assert.deepEqual(await span(), [620 * MS, 780 * MS]);
    assert.match(await text("#details"), /perfwhen:hit[^]*lasted 50.000 ms\s+spin<T>\s+\S*hog.c:7\s+main/);
    assert.match((await colors(0, 710 * MS, 740 * MS, 1)).join(" "), /^217,45,3\d$/, "a red bracket");
    await page.click("tbody tr:nth-child(2)");
    assert.match(await text("#details"), /5\.750000000/);
  },

  async stall(page, { text, span, colors }) {
    const [VICTIM, CULPRIT] = ["33,96,196", "217,45,32"];
    const firstTasks = () => page.evaluate(() => ready.then(({ view, model }) => view.rows.slice(3, 5).map((row) => model.about.tasks[row.index].comm)));
    assert.deepEqual(await span(), [605 * MS, 845 * MS]);
    assert.match(await text("#stalls [aria-pressed=true]"), /Stalled 150.000 ms: run-queue\s*victim victim-1011\s*culprit hog-1010 \(had the CPU\)/);
    assert.deepEqual(await firstTasks(), ["victim", "hog"]);
    const isNear = (color, wanted) => color.split(",").every((part, index) => Math.abs(part - wanted.split(",")[index]) < 20);
    assert.ok((await colors(3, 660 * MS, 790 * MS, 1)).every((color) => isNear(color, VICTIM)));
    assert.ok((await colors(4, 660 * MS, 790 * MS, 1)).every((color) => isNear(color, CULPRIT)));
    assert.deepEqual(await colors(4, 610 * MS, 640 * MS, 1), [WHITE]);
    await page.click("#stalls button:nth-child(2)");
    assert.deepEqual(await span(), [170 * MS, 330 * MS]);
    assert.match(await text("#stalls [aria-pressed=true]"), /culprit <img src=x>-1013 \(<b>\)/);
    assert.deepEqual(await firstTasks(), ["waker", "<img src=x>"]);
  },

  async throttled(page, { text, hover, colors }) {
    assert.deepEqual(await colors(2, 60 * MS, 90 * MS, 4), ["194,54,111"]);
    assert.match(await hover(2, 60 * MS, 10), /throttled by its CPU quota for 80.000 ms/);
    assert.equal(await text("#legend-throttled"), "throttled");
    await page.click("#tab-waits");
    assert.equal(await text("#listed"), "no task is known to have waited");
  },

  async dense(page, { text, colors }) {
    assert.equal(await text("#listed"), "300,000 events in view");
    const drawn = await page.evaluate(async () => {
      const plot = await ready;
      const { model, context } = plot;
      let rectangles = 0;
      context.fillRect = () => rectangles++;
      plot.draw();
      delete context.fillRect;
      const [cpu, isRight] = [model.occupants[0], (event) => model.fields(3 * event + 1) === `turn=${event} left=${999999 - 7 * event}`];
      const onTime = cpu.times.every((time, index) => time === (index >> 1) * 4000 + (index % 2) * 1000);
      return { rectangles, switches: cpu.times.length, onTime, fields: Array.from({ length: 100000 }).every((_, event) => isRight(event)), load: plot.load[500] };
    });
    assert.ok(drawn.rectangles < 8 * 1400 && Math.abs(drawn.load - 0.25) < 0.01, JSON.stringify(drawn));
    assert.deepEqual([drawn.switches, drawn.onTime, drawn.fields], [200000, true, true]);
    await page.fill("#search", "turn=77777 ");
    await page.keyboard.press("Enter");
    assert.match(await text("tr[aria-selected=true]"), /turn=77777/);
    await page.locator("#plot").focus();
    for (let press = 0; press < 26; press++) await page.keyboard.press("w");
    const start = 77777 * 4000;
    assert.deepEqual(await colors(0, start + 1100, start + 1500), [WHITE]);
    assert.ok(!(await colors(0, start + 50, start + 400)).includes(WHITE));
  },

  async address(page, { text, press, point, span, keepOnly }) {
    const seen = async () => [await span(), await text("body"), await page.inputValue("#search"), await page.$eval("#plot", (plot) => plot.toDataURL())];
    const first = await seen();
    await point(0, 700 * MS, BOX);
    await page.evaluate(() => {
      const turn = () => byId("plot").dispatchEvent(new WheelEvent("wheel", { deltaY: -100, clientX: 700, clientY: 200 }));
      turn();
      return Promise.resolve().then(turn).then(turn);
    });
    await page.mouse.move(0, 0);
    assert.notDeepEqual(await span(), first[0]);
    await page.goBack();
    await page.waitForFunction((end) => ready.then(({ view }) => view.end === end), first[0][1]);
    assert.deepEqual(await seen(), first, "Back undoes all turns of the wheel");

    await keepOnly("tasks", "/victim|hog/");
    await keepOnly("cpus", "CPU 0");
    await keepOnly("kinds", "sched");
    await page.fill("#search", "hog");
    await press("Enter");
    await page.click("#arrows");
    await press("l", "c");
    await page.waitForURL(/clock=1/);
    const chosen = await seen();
    const link = page.url();
    await page.reload();
    assert.deepEqual(await seen(), chosen);
    await page.goto(link.replace(/#.*/, "#span=9.1&cpus=x&tasks=99999&event=999&box=77.1&hit=9&pin=99.99&stall=4&a=-1&tab=x"));
    await page.waitForFunction(() => byId("search").value === "");
    await page.goto(link);
    await page.waitForFunction(() => byId("search").value === "hog");
    assert.deepEqual(await seen(), chosen, "a link pasted into an open tab");
  },

  async search(page, { text, press, span }) {
    const found = async (query) => (await page.fill("#search", query), await press("Enter"), (await text("#matched")).replace(/^\d+ of /, ""));
    assert.equal(await found("victim-1011"), "4 events", "as many as the filter of tasks keeps");
    assert.equal(await found("/^sched_switch$/"), "6 events");
    assert.equal(await found("/^SCHED:sched_waking$/i"), "1 event");
    assert.equal(await found("/[/"), "not a regular expression: unterminated character class");
    assert.match(await found("^sched"), /^no match as text/);
    await found("waking");
    await press("Control+Enter");
    assert.deepEqual(await span(), [450 * MS, 850 * MS]);
    await press("Escape");
    assert.deepEqual([await text("#matched"), await page.evaluate(() => ready.then(({ view }) => view.matches.length))], ["", 0]);
    assert.equal(await page.$eval("#plot", (plot) => getComputedStyle(plot).outlineStyle), "solid");
  },

  async selection(page, { text, press, point, click, span, rows, open }) {
    await open(`${page.url()}#span=${850 * MS}.${950 * MS}`);
    await page.waitForFunction(() => byId("listed").textContent === "0 events in view");
    await click(0, 900 * MS, BOX);
    assert.match(await text("#details"), /victim-1011\s+on CPU 0 for at least 200.000 ms\s+woken by waker-1012 on CPU 1, 150.000 ms before/);
    assert.deepEqual(await span(), [850 * MS, 950 * MS]);
    await press("0", "Escape");
    await point(0, 500 * MS, BOX);
    await press("ArrowDown", "1", "ArrowDown", "2");
    assert.equal(await text("#markers"), "A to B: 100.000 ms", "the resting mouse gives way");
    await press("l");
    await page.click("text=Only this task");
    assert.deepEqual(await rows(), ["CPU 0", "victim", "CPU 1"]);

    await page.click("#tab-events");
    await text("tbody");
    const cell = await page.locator("tbody tr:last-child td:last-child").boundingBox();
    await page.mouse.move(cell.x + 12, cell.y + 10);
    await page.mouse.down();
    await page.mouse.move(cell.x + 400, cell.y + 10, { steps: 3 });
    await page.mouse.up();
    await text("tbody");
    assert.equal(await page.evaluate(() => getSelection().toString()), "prev_pid=1010 ==> next_pid=1011");
  },

  async hits(page, { text, press, keepOnly, open }) {
    await press("h");
    assert.match(await text("#details"), /perfwhen:hit[^]*5\.750000000[^]*spin<T>/, "though -e left its event out");
    await page.click("tbody tr:first-child");
    assert.match(await text("tr[aria-selected=true]"), /5\.700000000/);
    await press("ArrowDown");
    assert.match(await text("#details"), /5\.750000000/);
    await keepOnly("cpus", "CPU 1");
    assert.equal(await text("#listed"), "0 hits");
    await open(page.url().replace(/#.*/, ""));
    await keepOnly("tasks", "victim");
    assert.equal(await text("#listed"), "0 hits");
  },

  async narrow(page, { text }) {
    for (const width of [700, 800, 900, 1280]) {
      await page.setViewportSize({ width, height: 800 });
      for (const tab of ["events", "waits", "hits"]) {
        await page.click(`#tab-${tab}`);
        await text("tbody");
        const last = await page.locator("th:last-child").boundingBox();
        assert.ok(last.width >= 160 && last.x + last.width <= width + 1, `${tab} at ${width}: ${JSON.stringify(last)}`);
      }
      assert.ok((await page.locator("#details li").first().boundingBox()).height < 80, `a frame at ${width}`);
    }
  },

  async clock(page, { text, press }) {
    const session = await page.context().newCDPSession(page);
    await session.send("Emulation.setTimezoneOverride", { timezoneId: "Asia/Kolkata" });
    await page.reload();
    await page.evaluate(() => ready.then(() => {}));
    assert.match(await text("#facts"), /2023-11-15 03:43:25 UTC\+05:30/);
    await press("l", "c");
    assert.match(await text("#details"), /5\.650000000 s · 03:43:25\.900000/);
    assert.match(await text("tbody"), /03:43:25\.900000000/);
    assert.equal(await page.evaluate(() => ready.then((plot) => plot.gradations()[0].label)), "03:43:25.90");
  },

  async blame(page, { text, press, rows }) {
    await press("l");
    const lines = (await text("tbody")).split("\n").map((line) => line.split("\t")).map(([wait, task, , cpu, holder]) => [wait, task, cpu, holder].join(" "));
    assert.deepEqual(lines.slice(0, 3), [
      "32.000 ms victim-1011 120 97% hog-1010",
      "20.000 ms moved-1020 3 95% busy-2100 on CPU 100",
      "10.000 ms sh-1021 127 100% busy-2127",
    ]);
    assert.match((await rows()).join(), /CPU 120,victim/);
    await press("l");
    assert.match((await rows()).join(), /CPU 100,moved/);
  },

  /** Each case has a page, the pickers' choices, and the totals that `--summary` gives under the same filter. */
  async summary(page, { text, keepOnly, open }, cases) {
    const folder = page.url();
    for (const { file, pickers, tasks } of JSON.parse(cases)) {
      await open(new URL(file, folder).href);
      for (const [picker, pattern] of Object.entries(pickers)) await keepOnly(picker, pattern);
      await page.click("#tab-waits");
      const shown = await page.evaluate(() => ready.then(({ view, model }) => {
        const totals = view.rows.filter((row) => row.type === "task").map(({ index }) => {
          const { run, wait, maxWait, throttled } = view.totals[index];
          const listed = view.longestWaits().filter(({ task }) => task === index).map(({ start, end }) => end - start);
          return [model.labels[3 + index], [run, wait, maxWait, throttled, listed.length, listed.reduce((a, b) => a + b, 0)]];
        });
        return { tasks: Object.fromEntries(totals), waits: view.longestWaits().length };
      }));
      const all = Object.values(tasks);
      assert.deepEqual(shown, { tasks, waits: all.reduce((sum, totals) => sum + totals[4], 0) }, `${file} ${JSON.stringify(pickers)}`);
      assert.equal(await text("tbody td >> nth=0"), `${(Math.max(...all.map((totals) => totals[2])) / MS).toFixed(3)} ms`);
    }
  },

  async cut(page) {
    const url = new URL(page.url());
    const whole = readFileSync(url, "utf8");
    for (const length of [whole.indexOf("block-times") + 20, whole.length - 100]) {
      writeFileSync(url, whole.slice(0, length));
      await page.reload();
      assert.equal(await page.textContent("h1"), "This file is cut off");
    }
  },

  async empty(page, { text }) {
    for (const key of ["w", "d", "ArrowDown", "1", "z", "h", "o", "n", "Enter"]) await page.keyboard.press(key);
    assert.equal(await text("#listed"), "0 events in view");
    await page.keyboard.press("l");
    assert.equal(await text("#listed"), "no task is known to have waited");
  },
};

export default async (page, scenario, ...parameters) => {
  page.setDefaultTimeout(15000);
  await page.evaluate(() => ready.then(() => {}));
  await scenarios[scenario](page, tools(page), ...parameters);
};
