// Drives the pages of page.rs as a user would, and reads the canvas's pixels.
/* global ready, byId */
import assert from "node:assert/strict";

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
    assert.match(await text("tbody"), /150.000 ms\s+victim-1011\s+5\.650000000\s+CPU 0\s+hog-1010/);
    await page.click("tbody tr");
    assert.equal(await text("#markers"), "A to B: 150.000 ms");
    assert.deepEqual(await span(), [605 * MS, 845 * MS]);
    await page.click("#theme");
    assert.ok(!(await colors(0, 610 * MS, 640 * MS, 2)).includes(WHITE));
  },

  async incident(page, { text, span, colors }) {
    assert.deepEqual(await span(), [620 * MS, 780 * MS]);
    assert.match(await text("#details"), /perfwhen:hit[^]*lasted 50.000 ms\s+spin<T>\s+hog.c:7\s+main/);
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

  async empty(page, { text }) {
    for (const key of ["w", "d", "ArrowDown", "1", "z"]) await page.keyboard.press(key);
    assert.equal(await text("#listed"), "0 events in view");
  },
};

export default async (page, scenario) => {
  page.setDefaultTimeout(15000);
  await page.evaluate(() => ready.then(() => {}));
  await scenarios[scenario](page, tools(page));
};
