// Draws the topology: a column for each rank, and a gap in a column for each edge that passes through it.
/* global visible */
/* exported drawGraph */

/**
 * @typedef {object} Vertex
 * @property {string} id
 * @property {string} name
 * @property {"source" | "processor" | "sink"} kind
 * @property {string | null} type
 * @property {string | null} topic
 * @property {string | null} trust
 * @property {number} rank
 */
/** @typedef {{from: string, port: string | null, to: string}} Edge */
/**
 * @typedef {object} Stateful
 * @property {string} name
 * @property {string} type
 * @property {string | null} key_label
 * @property {[string, string | null][]} lists
 * @property {boolean} table
 * @property {boolean} windows
 * @property {boolean} pending
 * @property {[string, (string | boolean)[]][]} view_filters
 * @property {[string, (string | boolean)[]][]} list_filters
 */
/** @typedef {{keys: [string, string], things: [string, string]}} Words */
/** @typedef {{application: string, nodes: Vertex[], edges: Edge[], processors: Stateful[], held: Words}} Topology */
/** @typedef {{text: string, tone: string}} Mark */
/** @typedef {{node: Vertex | null, rank: number, y: number, before: Place[], after: Place[]}} Place */

const BOX = { width: 196, height: 46, gapX: 116, gapY: 12, passage: 8, margin: 4 };

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {...(Node | string)} children
 * @returns {SVGElement}
 */
function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.append(...children.map((child) => (typeof child === "string" ? visible(child) : child)));
  return made;
}

/**
 * Gives each node a place, and each edge the places that it runs through.
 * @param {Topology} topology
 * @returns {{places: Place[], routes: {edge: Edge, through: Place[]}[], height: number}}
 */
function layOut(topology) {
  /** @type {Place[]} */
  const places = [];
  /** @type {(node: Vertex | null, rank: number) => Place} */
  const add = (node, rank) => {
    /** @type {Place} */
    const place = { node, rank, y: places.length, before: [], after: [] };
    places.push(place);
    return place;
  };
  const byName = new Map(topology.nodes.map((node) => [node.id, add(node, node.rank)]));
  const routes = topology.edges.flatMap((edge) => {
    const [from, to] = [byName.get(edge.from), byName.get(edge.to)];
    if (!from || !to) return [];
    const through = [from];
    let last = from;
    while (last.rank < to.rank) {
      const next = last.rank + 1 === to.rank ? to : add(null, last.rank + 1);
      last.after.push(next);
      next.before.push(last);
      through.push(next);
      last = next;
    }
    return [{ edge, through }];
  });

  const ranks = [...new Set(places.map((place) => place.rank))].sort((a, b) => a - b);
  const columns = ranks.map((rank) => places.filter((place) => place.rank === rank));
  /** @type {(place: Place) => number} */
  const room = (place) => (place.node ? BOX.height : BOX.passage) + BOX.gapY;
  /** @type {(column: Place[]) => number} */
  const span = (column) => column.reduce((sum, place) => sum + room(place), 0);
  const height = Math.max(...columns.map(span));
  /** @type {(column: Place[], side: "before" | "after") => void} */
  const settle = (column, side) => {
    // Each place moves level with its neighbours, which untangles most edges.
    for (const place of column) {
      if (place[side].length) place.y = place[side].reduce((sum, other) => sum + other.y, 0) / place[side].length;
    }
    column.sort((a, b) => a.y - b.y);
    let [top, left] = [0, span(column)];
    for (const place of column) {
      top = Math.min(Math.max(top, place.y - room(place) / 2), height - left);
      place.y = top + room(place) / 2;
      top += room(place);
      left -= room(place);
    }
  };
  for (let sweep = 0; sweep < 3; sweep++) {
    for (const column of [...columns].reverse()) settle(column, "after");
    for (const column of columns) settle(column, "before");
  }
  return { places, routes, height };
}

/**
 * @param {Topology} topology
 * @param {(node: Vertex) => Mark | null} markOf What to say in a node's corner.
 * @returns {SVGElement}
 */
function drawGraph(topology, markOf) {
  const { places, routes, height } = layOut(topology);
  /** @type {(place: Place) => number} */
  const left = (place) => BOX.margin + place.rank * (BOX.width + BOX.gapX);
  /** @type {(text: string, max: number) => string} */
  const fit = (text, max) => (text.length > max ? `${text.slice(0, max - 1)}…` : text);
  /** @type {(place: Place, other: Place) => number} Edges reach a node apart, in the order of their starts. */
  const entry = (place, other) => {
    const order = [...place.before].sort((a, b) => a.y - b.y).indexOf(other);
    return place.y + ((order + 1) / (place.before.length + 1) - 0.5) * BOX.height;
  };

  const edges = routes.map(({ edge, through }) => {
    let [x, y, path] = [0, 0, ""];
    through.forEach((place, at) => {
      const previous = through[at - 1];
      if (!previous) {
        [x, y] = [left(place) + BOX.width, place.y];
        path = `M${x} ${y}`;
        return;
      }
      const [toX, toY] = place.node ? [left(place) - 7, entry(place, previous)] : [left(place), place.y];
      const bend = x + (toX - x) * 0.3;
      path += `C${bend} ${y} ${bend} ${toY} ${x + (toX - x) * 0.75} ${toY}`;
      [x, y] = [place.node ? toX : toX + BOX.width, toY];
      path += `H${x}`;
    });
    return shape(
      "g",
      {},
      shape("path", { class: "edge", d: path }),
      shape("path", { class: "arrow", d: `M${x} ${y - 3.5}l7 3.5-7 3.5z` }),
      shape("text", { class: "port", x: x - 3, y: y - 5 }, fit(edge.port ?? "", 16)),
    );
  });

  const nodes = places.flatMap((place) => {
    if (!place.node) return [];
    const { name, kind, type, topic, trust } = place.node;
    const about = `${kind} · ${{ source: `trust ${trust}`, processor: type, sink: topic }[kind]}`;
    const mark = markOf(place.node);
    const transform = `translate(${left(place)} ${place.y - BOX.height / 2})`;
    return shape(
      "g",
      { class: `node ${kind} ${mark?.tone ?? ""}`, transform },
      shape("title", {}, topic ? `${name}: topic ${topic}` : name),
      shape("rect", { width: BOX.width, height: BOX.height, rx: 8 }),
      shape("text", { class: "name", x: 12, y: 20 }, fit(name, mark ? 13 : 21)),
      shape("text", { class: "about", x: 12, y: 36 }, fit(about, 30)),
      shape("text", { class: "mark", x: BOX.width - 10, y: 20 }, mark?.text ?? ""),
    );
  });

  const width = Math.max(...places.map(left)) + BOX.width + BOX.margin;
  const label = topology.edges.map((edge) => `${edge.from} feeds ${edge.to}`).join(", ");
  const picture = shape("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label });
  picture.append(...edges, ...nodes);
  // It may shrink a little to fit. Past that it scrolls, and stays legible.
  picture.style.minWidth = `${width * 0.75}px`;
  picture.style.maxWidth = `${width}px`;
  return picture;
}
