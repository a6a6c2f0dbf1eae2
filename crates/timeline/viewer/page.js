// Puts the page together.

/** Dragging the bar of tabs shares the height between the plot and the lists. */
function addSplitter() {
  const tabs = byId("tabs");
  tabs.onpointerdown = (event) => event.target instanceof HTMLButtonElement || tabs.setPointerCapture(event.pointerId);
  tabs.onpointermove = ({ pointerId, clientY }) => {
    const height = innerHeight - Math.max(clientY, 260) - tabs.offsetHeight / 2;
    if (tabs.hasPointerCapture(pointerId)) byId("panel").style.height = `${Math.max(height, 0)}px`;
  };
}

async function start() {
  const view = new View(await Model.load());
  const plot = new Plot(view);
  const lists = new Lists(plot);
  const search = addSearch(plot);
  introduce(view.model);
  addStalls(plot);
  addPickers(plot);
  addButtons(view);
  addKeys(lists, new Pointer(plot), search);
  addSplitter();
  for (const what of ["selection", "filters"]) view.addEventListener(what, () => showDetails(view));
  addAddress(lists, search);
  plot.draw();
  return plot;
}

/** The plot, once it is drawn: a way in for scripts and the console. */
const ready = start();
ready.catch((error) => setTitle(`This page is damaged, or the browser is too old: ${error}`));
