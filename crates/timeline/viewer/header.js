// What stands above the plot: the title, the notes and the stalls.

/** @param {Model} model */
function introduce({ about, times, interrupts }) {
  const facts = [about.origin, startDate(about), duration(about.length), counted(times.length, "event")];
  setTitle(about.title || "Timeline");
  byId("facts").textContent = visible(facts.filter(Boolean).join(" · "));
  byId("notes").hidden = about.notes.length === 0;
  for (const note of about.notes) {
    const pieces = visible(`${note}.`).split("`");
    byId("notes").append(element("li", "", ...pieces.map((piece, index) => (index % 2 ? element("span", "code", piece) : piece))));
  }
  byId("legend-throttled").hidden = about.tasks.every((task) => task.throttled === 0);
  byId("legend-irq").hidden = byId("legend-softirq").hidden = interrupts.every((track) => track.values.length === 0);
}

/**
 * A line for each stall, which shows it.
 * @param {Plot} plot
 */
function addStalls(plot) {
  const { view } = plot;
  const { stalls } = view.model.about;
  byId("stalls").hidden = stalls.length === 0;
  for (const stall of stalls) {
    const threads = stall.threads.map(({ role, comm, tid, evidence }) => visible(`${role} ${comm}-${tid}${evidence && ` (${evidence})`}`));
    const heading = element("b", "", visible(`Stalled ${duration(stall.length)}: ${stall.cause}`));
    const button = element("button", "", heading, ...threads.map((text) => element("span", "", text)));
    button.onclick = () => plot.showStall(stall);
    view.addEventListener("change", () => (button.ariaPressed = String(view.stall === stall)));
    byId("stalls").append(button);
  }
}
