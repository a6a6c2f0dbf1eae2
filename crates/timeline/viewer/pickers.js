// The pickers of CPUs, tasks and events.

const MOST_CHOICES = 300;

/**
 * A button that opens a list of things to switch on and off.
 * @param {View} view
 * @param {keyof View["hidden"]} name
 * @param {string} title
 * @param {{index: number, label: string, note: () => string, color?: () => string}[]} choices
 */
function addPicker(view, name, title, choices) {
  const [button, popover, hidden] = [byId(`pick-${name}`), byId(name), view.hidden[name]];
  const search = Object.assign(element("input", ""), { type: "search", placeholder: "Find", ariaLabel: `Find ${title}` });
  const list = element("div", "choices");
  const found = () => {
    const { text, test } = parseQuery(search.value);
    return choices.filter(({ label }) => text === "" || test?.(label));
  };
  /** @type {(label: string, change: () => void) => HTMLButtonElement} */
  const action = (label, change) => Object.assign(element("button", "", label), { onclick: () => (change(), view.applyFilters(), fill()) });
  /** @param {typeof choices} kept */
  const keepOnly = (kept) => {
    for (const { index } of choices) hidden[index] = 1;
    for (const { index } of kept) hidden[index] = 0;
  };
  const only = action("Only these", () => keepOnly(found()));
  function fill() {
    const all = found();
    const lines = all.slice(0, MOST_CHOICES).map((choice) => {
      const box = Object.assign(element("input", ""), { type: "checkbox", checked: !hidden[choice.index] });
      box.onchange = () => ((hidden[choice.index] = Number(!box.checked)), view.applyFilters());
      const text = [element("span", "", choice.label), element("small", "", choice.note())];
      return element("label", "", box, choice.color ? swatch(choice.color()) : "", ...text, action("only", () => keepOnly([choice])));
    });
    only.hidden = search.value === "";
    const more = all.length > MOST_CHOICES ? `… and ${all.length - MOST_CHOICES} more` : "";
    list.replaceChildren(...lines, all.length > 0 ? more : parseQuery(search.value).error || "no match");
  }
  popover.append(element("div", "tools", search, only, action("All", () => hidden.fill(0)), action("None", () => keepOnly([]))), list);
  search.oninput = fill;
  search.autofocus = true;
  popover.addEventListener("beforetoggle", () => {
    const { left, bottom } = button.getBoundingClientRect();
    popover.style.inset = `${bottom + 4}px auto auto ${left}px`;
    fill();
  });
  const count = () => {
    const shown = choices.filter(({ index }) => !hidden[index]).length;
    button.textContent = shown === choices.length ? title : `${title}: ${shown} of ${choices.length}`;
    button.classList.toggle("narrowed", shown < choices.length);
  };
  view.addEventListener("filters", count);
}

/** @param {Plot} plot */
function addPickers({ view, model, painter }) {
  const { cpus, kinds } = model.about;
  const counts = kinds.map(() => 0);
  for (const step of model.steps) counts[step.kind] += step.count;
  addPicker(view, "cpus", "CPUs", view.cpuOrder.map((index) => ({ index, label: model.cpuName(index), note: () => `${duration(cpus[index].busy)} busy` })));
  addPicker(view, "tasks", "Tasks", view.taskOrder.map((index) => (
    { index, label: model.labels[Who.task + index], note: () => duration(view.totals[index].run), color: () => painter.palette.boxes[Who.task + index] }
  )));
  const events = kinds.map((name, index) => ({ index, label: visible(name), note: () => counts[index].toLocaleString("en-US") }));
  addPicker(view, "kinds", "Events", events.filter(({ index }) => counts[index] > 0).sort((a, b) => a.label.localeCompare(b.label)));
}
