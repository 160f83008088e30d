// A layered layout of what is open. Each box is laid out alone, the innermost first, and nothing recurses.

const GAP = { x: 18, y: 26, lane: 8, margin: 12, title: 28 };
const MOST_LANES = 20000; // in one box; further edges go straight

// `before` and `after` are an item's siblings, which decide its row. `next` has ports too.
const unjoined = () => ({
  before: new Set(),
  after: new Set(),
  next: new Set(),
  lanes: new Map(),
  centre: undefined,
});

// `size` gives the width and height of a node, a closed box, or an open box's title.
function layOut(isShown, size) {
  const open = [root];
  const cards = [];
  for (const box of open) {
    // Edges cross a box's border at a port, one for each item that they come from.
    Object.assign(box, { shown: box.items.filter(isShown), entries: new Map(), exits: new Map() });
    for (const item of box.shown) {
      Object.assign(item, size(item), unjoined());
      (item.isOpen ? open : cards).push(item);
    }
  }
  const edges = visibleEdges(isShown);
  for (const box of open.toReversed()) arrangeBox(box);
  root.x = root.y = 0;
  for (const box of open) {
    for (const cell of box.cells) {
      cell.x += box.x;
      cell.y += box.y;
    }
  }
  for (const edge of edges) edge.points = route(edge);
  return { open: open.slice(1), cards, edges };
}

// The node itself, or the outermost closed box around it.
function standIn(item) {
  let found = item;
  for (const box of enclosing(item)) if (!box.isOpen) found = box;
  return found;
}

function visibleEdges(isShown) {
  const standIns = nodes.map((node) => (isShown(node) ? standIn(node) : null));
  const leaving = new Map();
  const edges = [];
  for (const node of nodes) {
    for (const source of node.sources) {
      const [from, to] = [standIns[source.index], standIns[node.index]];
      if (!from || !to || from === to) continue;
      if (!leaving.has(from)) leaving.set(from, new Map());
      if (!leaving.get(from).has(to)) {
        edges.push({ from, to, legs: connect(from, to), keys: [] });
        leaving.get(from).set(to, edges.at(-1));
      }
      leaving.get(from).get(to).keys.push(edgeKey(source, node));
    }
  }
  return edges;
}

// The legs of an edge, each inside one box: out to the box that holds both ends, across it, and in again.
function connect(from, to) {
  const port = (ports) => {
    if (!ports.has(from)) ports.set(from, { isPort: true, width: 0, height: 0, ...unjoined() });
    return ports.get(from);
  };
  const [outward, inward] = [[], []];
  let [tail, head] = [from, to];
  while (tail.parent !== head.parent) {
    if (tail.depth > head.depth) {
      outward.push([tail, port(tail.parent.exits)]);
      tail = tail.parent;
    } else {
      inward.unshift([port(head.parent.entries), head]);
      head = head.parent;
    }
  }
  tail.after.add(head);
  head.before.add(tail);
  const legs = [...outward, [tail, head], ...inward];
  for (const [upper, lower] of legs) upper.next.add(lower);
  return legs;
}

// Gives each item a row below those that it reads. A circle is broken at the item that runs first.
function rank(items) {
  const waiting = new Map(items.map((item) => [item, item.before.size]));
  const ordered = new Set(items.filter((item) => !item.before.size));
  const rest = items.values();
  const addOne = () => {
    for (let next = rest.next(); !next.done; next = rest.next()) {
      if (!ordered.has(next.value)) return ordered.add(next.value);
    }
  };
  for (const item of items) item.rank = 1; // row 0 is for ports
  if (!ordered.size) addOne();
  let done = 0;
  for (const item of ordered) {
    for (const user of item.after) {
      if (ordered.has(user)) continue;
      user.rank = Math.max(user.rank, item.rank + 1);
      waiting.set(user, waiting.get(user) - 1);
      if (!waiting.get(user)) ordered.add(user);
    }
    if (++done === ordered.size) addOne();
  }
  for (const item of items) {
    if (item.before.size || !item.after.size) continue;
    item.rank = Math.max(
      1,
      [...item.after].reduce((least, user) => Math.min(least, user.rank), Infinity) - 1,
    );
  }
}

// The rows of a box. An edge that passes a row gets a lane in it, which all edges from that item share.
function rowsOf(items) {
  const rows = [];
  const put = (cell) => (rows[cell.rank] ??= []).push(Object.assign(cell, { above: [], below: [] }));
  const join = (upper, lower) => {
    upper.below.push(lower);
    lower.above.push(upper);
  };
  items.forEach(put);
  let lanes = 0;
  for (const item of items) {
    let last = item;
    for (const user of [...item.next].sort((a, b) => a.rank - b.rank)) {
      while (last.rank < user.rank - 1 && lanes++ < MOST_LANES) {
        const lane = { rank: last.rank + 1, width: 0, height: 0 };
        put(lane);
        join(last, lane);
        item.lanes.set(lane.rank, lane);
        last = lane;
      }
      if (user.rank > item.rank) join(last, user);
    }
  }
  return rows.filter(Boolean);
}

// Puts each cell as near to its neighbours as the row allows: cells that would overlap move as one block.
function align(row, side) {
  for (const cell of row) {
    // Cards line up with cards, and lanes give way to them. Otherwise a chain beside a lane would slant.
    const cards = cell[side].filter((other) => other.width);
    const near = cell.width && cards.length ? cards : cell[side];
    cell.wish = near.length
      ? near.reduce((sum, other) => sum + other.centre, 0) / near.length
      : (cell.centre ?? 0);
  }
  row.sort((a, b) => a.wish - b.wish);
  const blocks = [];
  let offset = 0;
  for (const cell of row) {
    const room = cell.width ? cell.width + GAP.x : GAP.lane;
    cell.offset = offset + room / 2;
    offset += room;
    const weight = cell.width ? 1 : 0.001;
    const block = { sum: weight * (cell.wish - cell.offset), weight, count: 1 };
    while (blocks.length && blocks.at(-1).sum / blocks.at(-1).weight > block.sum / block.weight) {
      const previous = blocks.pop();
      block.sum += previous.sum;
      block.weight += previous.weight;
      block.count += previous.count;
    }
    blocks.push(block);
  }
  const cells = row.values();
  for (const { sum, weight, count } of blocks) {
    for (let left = count; left; left--) {
      const cell = cells.next().value;
      cell.centre = cell.offset + sum / weight;
    }
  }
}

function arrangeBox(box) {
  rank(box.shown);
  const lastRank = box.shown.reduce((most, item) => Math.max(most, item.rank), 0);
  for (const port of box.entries.values()) port.rank = 0;
  for (const port of box.exits.values()) port.rank = lastRank + 1;
  const rows = rowsOf([...box.entries.values(), ...box.shown, ...box.exits.values()]);
  for (const row of rows) align(row, "above");
  for (let sweep = 0; sweep < 2; sweep++) {
    for (const row of rows.toReversed()) align(row, "below");
    for (const row of rows) align(row, "above");
  }
  const cells = (box.cells = rows.flat());
  const left = cells.reduce(
    (least, cell) => Math.min(least, cell.centre - cell.width / 2),
    cells[0]?.centre ?? 0,
  );
  const right = cells.reduce((most, cell) => Math.max(most, cell.centre + cell.width / 2), left);
  box.width = Math.max(right - left + 2 * GAP.margin, box === root ? 0 : box.width);
  let y = box === root ? GAP.margin : GAP.title - (box.entries.size ? GAP.margin / 2 : 0);
  for (const row of rows) {
    const height = row.reduce((most, cell) => Math.max(most, cell.height), 0);
    for (const cell of row) {
      Object.assign(cell, {
        x: cell.centre - cell.width / 2 + (box.width - left - right) / 2,
        y,
        rowHeight: height,
      });
    }
    y += height + GAP.y;
  }
  box.height = y - GAP.y + (box.exits.size ? 0 : GAP.margin);
}

function route({ from, to, legs }) {
  const middle = (cell) => cell.x + cell.width / 2;
  const points = [[middle(from), from.y + from.height]];
  legs.forEach(([upper, lower], index) => {
    if (lower.rank > upper.rank) points.push([points.at(-1)[0], upper.y + upper.rowHeight]);
    for (let row = upper.rank + 1; row < lower.rank && upper.lanes.has(row); row++) {
      const { x, y, rowHeight } = upper.lanes.get(row);
      points.push([x, y], [x, y + rowHeight]);
    }
    if (lower === to) points.push([middle(to), to.y - 5]);
    else points.push([middle(lower.isPort ? lower : legs[index + 1][0]), lower.y]);
  });
  return points;
}
