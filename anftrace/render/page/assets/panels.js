// The diagnostics, and the details of the selection.

const MOST_ROWS = 40;
const diagnosticsPane = byId("diagnostics");
const targets = []; // each row of a diagnostic that points at a node or a line

const place = (line) => `${line.file.split(/[/\\]/).at(-1)}:${line.number}`;
const nodeButton = (node, text = node.name) => button("link", () => select(node), text);

// Text in which `this` is code.
function prose(text) {
  return element(
    "span",
    "prose",
    ...text.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? element("code", "", part) : part)),
  );
}

function listed(title, rows, toElement) {
  if (!rows.length) return null;
  const rest = rows.length > MOST_ROWS && element("p", "faint", `and ${rows.length - MOST_ROWS} more`);
  return element("div", "", element("h3", "", title), ...rows.slice(0, MOST_ROWS).map(toElement), rest);
}

// A frame or a note. A frame with no line stands for the function around the fault that has its name.
function targetRow(row, fault, ...content) {
  const line = lines[row.line];
  const around = fault ? [...enclosing(fault)].find((box) => box !== root && box.name === row.call) : null;
  const item = nodes[row.node] ?? (line ? null : around);
  if (!line && !item) return element("div", "row", ...content);
  const where = line && element("div", "where", `${place(line)}  ${line.text?.trim() ?? ""}`);
  const made = button("row", () => (item ? select(item, line) : selectLine(line, fault)), ...content, where);
  targets.push({ made, line, item });
  return made;
}

function diagnosticElement(diagnostic) {
  const fault = nodes[diagnostic.node];
  const kind = element("b", "kind", `${diagnostic.severity}[${diagnostic.code}]`);
  const head = button("row head", () => selectDiagnostic(diagnostic), kind, prose(diagnostic.message));
  if (fault) head.append(element("div", "where", fault.lines.length ? place(fault.lines[0]) : fault.name));
  const labelled = (label, text) => [element("b", label, `${label}: `), prose(text)];
  const more = element(
    "div",
    "more",
    listed("Follow a size", diagnostic.origins, ({ text, link }) =>
      button("row origin", () => follow(links[link], fault), element("code", "", text)),
    ),
    ...diagnostic.notes.map((note) => targetRow(note, fault, ...labelled("note", note.text))),
    ...diagnostic.help.map((way) => element("div", "row", ...labelled("help", way))),
    diagnostic.frames.length && element("h3", "", "Inference stack, innermost last"),
    ...diagnostic.frames.map((frame) =>
      element("div", "call", targetRow(frame, fault, element("code", "", frame.text))),
    ),
  );
  return (diagnostic.element = element("article", diagnostic.severity, head, more));
}

function drawDiagnostics() {
  fill(diagnosticsPane, data.diagnostics.map(diagnosticElement));
  const slowest = timed.toSorted((a, b) => b.share - a.share).slice(0, 10);
  const timeRow = (node) =>
    targetRow(
      { node: node.index },
      null,
      element("code", "", node.name),
      element("div", "faint", percent(node.share)),
    );
  const text = element(
    "details",
    "",
    element("summary", "", "The report as text"),
    element("pre", "", data.text),
  );
  const signature = ["Inputs", "Outputs"].map((side) =>
    listed(side, data[side.toLowerCase()], (line) => element("div", "result", line)),
  );
  const notes = data.notes.map((note) => element("p", "faint", note));
  diagnosticsPane.append(
    element("div", "rest", ...signature, listed("Slowest nodes", slowest, timeRow), ...notes, text),
  );
}

function showSelectionInDiagnostics() {
  const own = data.diagnostics.filter((diagnostic) => nodes[diagnostic.node] === state.item);
  if (own.length && !own.some((diagnostic) => diagnostic.element.matches(".current"))) showDiagnostic(own[0]);
  const rows = targets.filter(({ line, item }) => (line ? line === state.line : item === state.item));
  mark(diagnosticsPane, "selected", [
    ...rows.map(({ made }) => made),
    ...own.map((d) => d.element.firstChild),
  ]);
}

function showDiagnostic(diagnostic) {
  mark(diagnosticsPane, "current", [diagnostic.element]);
  diagnostic.element.firstChild.scrollIntoView({ block: "nearest" });
}

const facetText = (link) => `${link.facet}${link.axis === null ? "" : ` ${link.axis}`} is ${link.size}`;

function stepRow(link) {
  const what = {
    set: "set here",
    moved: "moved here",
    changed: link.formula ?? "changed here",
    unknown: "can't be followed further",
  };
  const { node } = link;
  const where = `${nodeLabel(node, node.name)}  ${node.lines.length ? place(node.lines[0]) : (node.scope ?? "")}`;
  return button(
    "row step",
    () => select(node),
    `${facetText(link)}: ${what[link.effect]}`,
    element("div", "where", where),
  );
}

function resultRow(result, user) {
  const name = user ? nodeButton(result.node, result.name) : result.name;
  return element("div", "result", name, " ", typeElement(result, "button", user));
}

// What crosses a box's border: the results that it reads, and those that it hands out.
function crossing(box) {
  const inside = new Set(nodes.filter((node) => [...enclosing(node)].includes(box)));
  const read = (users) => [...new Set(users.flatMap((node) => node.operands))];
  return {
    operands: read([...inside]).filter(({ node }) => !inside.has(node) && !node.stored),
    results: read(nodes.filter((node) => !inside.has(node))).filter(
      ({ node }) => inside.has(node) && !node.stored,
    ),
  };
}

function itemDetails(item) {
  const { operands, results } = item.isBox ? crossing(item) : item;
  const about = item.isBox
    ? [plural(item.count, "node")]
    : [item.op !== item.name && item.op, item.scope && `in ${item.scope}`];
  if (item.share !== undefined) about.push(percent(item.share));
  return [
    element("h2", "", item.name),
    element("p", "faint", about.filter(Boolean).join(" · ")),
    listed(
      "Results",
      results.filter((result) => result.type),
      (result) => resultRow(result),
    ),
    listed("Operands", operands, (operand) => resultRow(operand, item)),
    listed("Attributes", item.facts ?? [], ([key, value]) => element("div", "result", `${key}: ${value}`)),
  ];
}

function drawDetails() {
  const pane = byId("details");
  const { item, path, peers } = state;
  const steps = [...path.links].filter((link) => link.effect);
  const parts = [
    ...(item
      ? itemDetails(item)
      : [element("p", "faint", "Select a node or a line. Click a size to see where it comes from.")]),
    listed(
      path.starts.length > 1 ? "Where the sizes come from" : "Where the size comes from",
      steps,
      stepRow,
    ),
    listed("Read by", item?.users ?? [], (user) => element("div", "result", nodeButton(user))),
    peers.length > 1 &&
      listed("On this line", peers, (peer) =>
        element("div", "result", nodeButton(peer), " ", typeText(peer.results[0]?.type)),
      ),
  ];
  // The keyboard keeps its place, though the button that had it is replaced.
  const focused = pane.contains(document.activeElement) && document.activeElement;
  pane.replaceChildren(...parts.filter(Boolean));
  if (focused) {
    const buttons = [...pane.querySelectorAll("button")];
    const same = buttons.find(
      (made) => made.link === focused.link && made.textContent === focused.textContent,
    );
    (same ?? buttons[0] ?? graphPane).focus();
  }
}
