// Puts the page together.

/** @type {SortedColumn<Group>[]} */
const COLUMNS = [
  { title: "Time lost", width: 100, style: "number", key: ({ total }) => total, cell: ({ total }) => duration(total) },
  { title: "Count", width: 80, style: "number", key: ({ count }) => count, cell: ({ count }) => count.toLocaleString("en-US") },
  { title: "Worst", width: 100, style: "number", key: ({ longest }) => longest, cell: ({ longest }) => duration(longest) },
  { title: "Cause and place", key: ({ title }) => title, cell: (group) => [swatch(colorOf(group)), visible(group.title)] },
  { title: "First", width: 150, style: "faint", key: ({ firstMs }) => firstMs, cell: ({ firstMs }) => clockTime(firstMs) },
  { title: "Last", width: 150, style: "faint", key: ({ lastMs }) => lastMs, cell: ({ lastMs }) => clockTime(lastMs) },
  {
    title: "Hosts",
    width: 120,
    style: "number",
    key: ({ hosts }) => hosts.length,
    cell: ({ hosts }) => (hosts.length > 1 ? counted(hosts.length, "host") : visible(hosts.join(""))),
  },
];

class Page {
  /** @type {Group | undefined} */
  chosen;
  /** The start of the bar whose groups are listed. @type {number | undefined} */
  atMs;
  showsCounts = false;
  chart = new Chart((startMs) => this.update({ atMs: startMs === this.atMs ? undefined : startMs }));
  /** @type {SortedTable<Group>} */
  table = new SortedTable(byId("groups"), {
    choose: (chosen) => this.update({ chosen }),
    open: (group) => openTimeline(group),
    sorted: () => this.address.save(),
  });
  /** @type {SearchBox} */
  search = new SearchBox({
    changed: () => this.update({}),
    step: (direction) => this.step(direction),
    open: () => openTimeline(this.chosen),
    home: byId("groups"),
  });
  /** @type {Address} */
  address = new Address({
    describe: () => ({
      // Without a rank, the costliest is meant.
      group: (this.chosen && digest.groups.indexOf(this.chosen)) || undefined,
      at: this.atMs,
      counts: this.showsCounts,
      q: this.search.query.text,
      sort: this.table.order,
    }),
    restore: (fields) => {
      this.table.restoreOrder(numbersOf(fields, "sort"));
      this.search.set(fields.get("q") ?? "");
      const [rank = 0] = numbersOf(fields, "group");
      this.update({ chosen: digest.groups[rank], atMs: numbersOf(fields, "at")[0], showsCounts: fields.has("counts") });
    },
    steps: ["at"],
  });

  constructor() {
    byId("counts").onclick = () => this.update({ showsCounts: !this.showsCounts });
    byId("whole").onclick = () => this.update({ atMs: undefined });
    bindKeys({
      "ArrowDown j n": () => this.step(1),
      "ArrowUp k N": () => this.step(-1),
      "Enter o": () => openTimeline(this.chosen),
      c: () => byId("counts").click(),
      Escape: () => (this.search.set(""), this.update({ atMs: undefined })),
    });
  }

  /** @param {1 | -1} direction */
  step(direction) {
    const { rows } = this.table;
    if (this.chosen) this.update({ chosen: rows.at((rows.indexOf(this.chosen) + direction) % rows.length) });
  }

  /** @param {Partial<Pick<Page, "chosen" | "atMs" | "showsCounts">>} changes */
  update(changes) {
    Object.assign(this, changes);
    const { test } = this.search.query;
    const matches = digest.groups.filter((group) => !test || isMatch(group, test));
    const listed = matches.filter(({ buckets }) => this.atMs === undefined || buckets.some(([startMs]) => startMs === this.atMs));
    this.table.show(COLUMNS, listed);
    if (!this.chosen || !listed.includes(this.chosen)) this.chosen = this.table.rows[0];
    this.table.highlight(this.chosen);
    this.chart.draw(matches, this);
    this.search.report(listed.length > 0 ? `${counted(listed.length, "group")}, ${duration(sumOf(listed, "total"))}` : "");
    byId("details").replaceChildren(...(this.chosen ? describeGroup(this.chosen) : []));
    byId("counts").ariaPressed = String(this.showsCounts);
    byId("whole").hidden = this.atMs === undefined;
    byId("whole").textContent = `Only the groups of ${clockTime(Math.min(this.atMs ?? 0, 8e15))} ×`;
    this.address.save();
  }
}

function start() {
  const { groups, notes } = digest;
  byId("notes").append(...notes.map((note) => element("li", "", visible(note))));
  setTitle(counted(sumOf(groups, "count"), "incident"));
  if (groups.length === 0) {
    for (const part of document.querySelectorAll("nav, main")) part.toggleAttribute("hidden");
    return;
  }
  const hosts = new Set(groups.flatMap((group) => group.hosts));
  const firstMs = Math.min(...groups.map((group) => group.firstMs));
  const lastMs = Math.max(...groups.map((group) => group.lastMs));
  const facts = [
    `${duration(sumOf(groups, "total"))} lost`,
    counted(groups.length, "group"),
    hosts.size > 1 ? counted(hosts.size, "host") : [...hosts].join(""),
    `${clockTime(firstMs)} to ${clockTime(lastMs)} (${Intl.DateTimeFormat().resolvedOptions().timeZone})`,
  ];
  byId("facts").textContent = visible(facts.filter(Boolean).join(" · "));
  new Page().address.restore();
}

start();
