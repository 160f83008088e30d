// Selecting, searching, and the first view.

function showSelection() {
  showSelectionInGraph();
  showSelectionInDiagnostics();
  drawDetails();
  showSelectionInSource();
  mark(
    document,
    "lit",
    [...document.querySelectorAll(".axis")].filter((axis) => state.path.links.has(axis.link)),
  );
}

// The line that calls a box: the innermost one that all of its nodes share.
function lineOf(item) {
  if (!item.isBox) return item.lines[0];
  const inside = nodes.filter((node) => !node.stored && [...enclosing(node)].includes(item));
  return item.last.lines.find((line) => inside.every((node) => node.lines.includes(line)));
}

function select(item, line = item && lineOf(item), peers = []) {
  Object.assign(state, { item, line, peers });
  if (item) for (const box of enclosing(item)) box.isOpen = true;
  showSelection();
  if (item) bringIntoView(item);
}

// A line may run many times, so the selected node and a fault come first. A frame's line leads to its fault.
function selectLine(line, near = state.item) {
  const drawn = line.nodes.filter((node) => !node.stored);
  const peers = drawn.length ? drawn : line.nodes;
  const own = peers.filter((node) => node.lines[0] === line);
  const choice = own.length ? own : peers;
  const best = choice.includes(near) ? near : (choice.find((node) => node.severity) ?? choice.at(-1));
  select(best ?? line.leadsTo ?? null, line, peers);
}

function follow(link, user = null) {
  state.path = pathFrom([link], user?.isBox ? null : user);
  const item = user ?? standIn(link.node);
  select(item, item === state.item ? state.line : link.node.lines[0]);
  byId("details").querySelector(".step")?.scrollIntoView({ block: "nearest" });
}

function selectDiagnostic(diagnostic) {
  const fault = nodes[diagnostic.node] ?? null;
  state.path = pathFrom(
    diagnostic.origins.map(({ link }) => links[link]),
    fault,
  );
  showDiagnostic(diagnostic);
  select(fault);
}

const search = { input: byId("search"), list: byId("matches"), found: [], at: 0 };

function searchText(item) {
  const results = (item.results ?? []).flatMap((result) => [result.name, typeText(result.type)]);
  return (item.searchText ??= [item.name, item.op, item.scope, ...results].join(" ").toLowerCase());
}

function findMatches() {
  const query = search.input.value.trim().toLowerCase();
  const words = query.split(/\s+/);
  const found = [...boxes.slice(1), ...nodes].filter((item) =>
    words.every((word) => searchText(item).includes(word)),
  );
  const isExact = (item) => item.name.toLowerCase() === query;
  search.found = query ? found.sort((a, b) => isExact(b) - isExact(a)).slice(0, MOST_ROWS) : [];
  const rows = search.found.map((item, index) => {
    const about = item.isBox
      ? plural(item.count, "node")
      : `${item.op ?? ""} ${typeText(item.results[0]?.type)}`;
    const row = element("div", "row", element("code", "", item.name), element("div", "where", about));
    Object.assign(row, { id: `match-${index}`, role: "option" });
    row.addEventListener("click", () => choose(item));
    return row;
  });
  const count =
    rows.length < found.length ? `The first ${rows.length} of ${found.length}` : `${found.length} found`;
  search.list.replaceChildren(...rows, element("p", "faint", count));
  showMatches(Boolean(query));
  pointAt(0);
}

function showMatches(isShown) {
  search.list.hidden = !isShown;
  search.input.ariaExpanded = String(isShown);
}

function pointAt(index) {
  search.at = Math.max(Math.min(index, search.found.length - 1), 0);
  const row = byId(`match-${search.at}`);
  mark(search.list, "selected", [row]);
  row?.scrollIntoView({ block: "nearest" });
  search.input.setAttribute("aria-activedescendant", row?.id ?? "");
}

function choose(item) {
  if (view.scale < 1) zoom(1 / view.scale);
  select(item);
  graphPane.focus();
}

search.input.addEventListener("input", findMatches);
search.input.addEventListener("focus", findMatches);
search.input.addEventListener("blur", () => showMatches(false));
search.list.addEventListener("mousedown", (event) => event.preventDefault()); // or the list closes before the click
search.input.addEventListener("keydown", (event) => {
  if (event.key === "ArrowDown") pointAt(search.at + 1);
  else if (event.key === "ArrowUp") pointAt(search.at - 1);
  else if (event.key === "Enter" && search.found.length) choose(search.found[search.at]);
  else if (event.key === "Escape") graphPane.focus();
  else return;
  event.preventDefault();
});

document.addEventListener("keydown", (event) => {
  if (event.target === search.input) return;
  if (event.key === "/") {
    event.preventDefault();
    search.input.focus();
    search.input.select();
  } else if (event.key === "Escape") {
    state.path = pathFrom([]);
    showSelection();
  }
});

byId("zoom-in").addEventListener("click", () => zoom(1.25));
byId("zoom-out").addEventListener("click", () => zoom(0.8));
byId("fit").addEventListener("click", () => fit());
byId("weights").addEventListener("change", () => {
  drawGraph(state.item);
  showSelection();
});
byId("close-all").addEventListener("click", () => {
  for (const box of boxes) box.isOpen = false;
  drawGraph();
  select(state.item && standIn(state.item));
  fit(0.7);
});
byId("theme").addEventListener("click", () => {
  const { style } = document.documentElement;
  const isDark = style.colorScheme
    ? style.colorScheme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
});

function start() {
  const first = data.diagnostics.find(isFault);
  document.title = [data.title, "anftrace"].filter(Boolean).join(" · ");
  byId("title").textContent = data.title || "anftrace";
  Object.assign(byId("headline"), {
    textContent: data.headline,
    title: data.headline,
    className: first?.severity ?? "",
  });
  drawDiagnostics();
  drawSource();
  openFirstLevels();
  if (nodes[first?.node]) for (const box of enclosing(nodes[first.node])) box.isOpen = true;
  drawGraph();
  if (first) selectDiagnostic(first);
  else showSelection();
  if (!nodes.length) byId("cards").append(element("p", "empty", "The report holds no graph."));
  else fit(state.item ? 0.85 : 0.7);
  if (state.item) bringIntoView(state.item);
  graphPane.focus();
}

start();
