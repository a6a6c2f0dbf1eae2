// One group: its facts, the way into its timeline, and the stacks of its worst incident.

const NAMED_PLACES = 12;

/** The address of each timeline that has been opened. @type {Map<number, string>} */
const timelineAddresses = new Map();

/** Opens the group's worst timeline in a new tab, if the page holds it. @param {Group | undefined} group */
function openTimeline(group) {
  const position = group?.snapshot?.timeline;
  if (typeof position !== "number") return;
  const address = timelineAddresses.get(position) ?? URL.createObjectURL(new Blob([readJson("timelines")[position]], { type: "text/html" }));
  timelineAddresses.set(position, address);
  open(address);
}

/** @param {Group} group */
function describeOpener(group) {
  const { snapshot } = group;
  if (!snapshot) return element("p", "faint", "None of these has a snapshot. A watch with --snapshot DIR saves one of each.");
  const opener = Object.assign(element("div", ""), { id: "opener" });
  if (snapshot.timeline !== null) {
    const label = `Open the timeline of ${snapshot.length === group.longest ? "the worst" : `one of ${duration(snapshot.length)}`}`;
    opener.append(Object.assign(element("button", "", label), { id: "open", onclick: () => openTimeline(group) }));
  } else if (!snapshot.isHere) {
    opener.append(visible(`On ${snapshot.host ?? "its host"}, if the snapshot is still there:`));
  }
  opener.append(Object.assign(element("code", "code", visible(snapshot.command)), { id: "command" }));
  return opener;
}

/** @param {Party} party @param {number} index */
function describeParty({ comm, tid, cgroup, evidence, frames, isTruncated }, index) {
  const list = element("ol", "code");
  for (const { name, symbol, source, isOwn } of frames) {
    const line = element("li", isOwn ? "" : "faint", visible(name), element("span", "faint", visible(source.split("/").at(-1) ?? "")));
    line.title = visible(`${symbol ?? name} ${source}`);
    list.append(line);
  }
  if (isTruncated) list.append(element("li", "faint", "[truncated]"));
  const heading = element("h3", "", visible(`${index > 0 ? "Culprit " : ""}${comm}${tid === null ? "" : `/${tid}`}`));
  const facts = [evidence, cgroup && `cgroup ${cgroup}`, frames.length === 0 && "no stack was taken"].filter(Boolean);
  return element("div", "", heading, element("p", "faint", visible(facts.join(" · "))), list);
}

/** @param {Group} group */
function describeGroup(group) {
  const { title, longest, worstMs, worstHost, hosts, innerPlaces, unfinished, parties } = group;
  const places = innerPlaces.slice(0, NAMED_PLACES).map(([name, total]) => `${name} (${duration(total)})`);
  const facts = [
    `The worst took ${duration(longest)}, at ${clockTime(worstMs)}${worstHost ? ` on ${worstHost}` : ""}.`,
    unfinished > 0 && `${counted(unfinished, "incident")} had not ended.`,
    hosts.length > 1 && `Hosts: ${hosts.join(", ")}`,
    places.length > 0 && `Innermost: ${places.join(", ")}${innerPlaces.length > NAMED_PLACES ? ", …" : ""}`,
  ];
  return [
    element("h2", "", swatch(colorOf(group)), visible(title)),
    ...facts.flatMap((fact) => (fact ? [element("p", "", visible(fact))] : [])),
    describeOpener(group),
    Object.assign(element("div", "", ...parties.map(describeParty)), { id: "parties" }),
  ];
}
