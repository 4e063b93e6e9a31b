// Looks up one key, and draws whatever its processor says of it: plain values as facts, lists as tables.
// The look-up lives in the URL's fragment, so it can be shared, and Back turns a page back.
/* global byId, element, data, pill, number, table, ask, Refusal */
/* exported linkTo, startLookup */

/** @typedef {Record<string, unknown>} Fields */
/** @typedef {{rows: Fields[], next: string | null}} Rows */

/** Common words that deserve a colour in any view, by the field that holds them. */
const TONES = new Map([
  ["status succeeded", "good"],
  ["status failed", "bad"],
  ["status running", "quiet"],
  ["status open", "quiet"],
  ["status completed", "quiet"],
  ["trust verified", "good"],
  ["trust unverified", "warn"],
]);

/** The parameters that narrow a key's windows, and the ids of their inputs. */
const BOUNDS = ["from", "to"];

const lookup = { processors: /** @type {Stateful[]} */ ([]), turn: 0 };

/**
 * @param {string} processor
 * @param {string} key
 * @returns {HTMLAnchorElement}
 */
function linkTo(processor, key) {
  const link = element("a", "", data(key));
  link.href = `#${new URLSearchParams({ processor, key })}`;
  link.addEventListener("click", () => byId("lookup-panel", HTMLElement).scrollIntoView());
  return link;
}

/**
 * @param {unknown} value
 * @returns {value is Fields}
 */
function isFields(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/**
 * @param {string} name
 * @param {unknown} value
 * @returns {Child}
 */
function drawValue(name, value) {
  if (value === null || value === undefined) return element("span", "quiet", "–");
  if (typeof value === "number") return String(value);
  if (typeof value !== "string") return data(JSON.stringify(value));
  const tone = TONES.get(`${name} ${value}`);
  return tone ? pill(value, tone) : data(value);
}

/**
 * @param {string} title
 * @param {Fields[]} rows
 * @returns {HTMLElement}
 */
function drawList(title, rows) {
  const names = [...new Set(rows.flatMap((row) => Object.keys(row)))];
  const cells = rows.map((row) => names.map((name) => drawValue(name, row[name])));
  const numeric = names.filter((name) => rows.every((row) => typeof row[name] === "number"));
  const heading = element("h3", "", `${title} `, element("span", "quiet", number(rows.length)));
  return element("div", "", heading, element("div", "scroll tall", table(names, cells, numeric)));
}

/**
 * A field `next`, or `NAME_next`, gives the parameter `after`, or `NAME_after`, of the next page.
 * @param {string} name
 * @param {unknown} cursor
 * @returns {HTMLElement}
 */
function drawPager(name, cursor) {
  const prefix = name.slice(0, -"next".length);
  const button = element("button", "", `Next page${prefix ? ` of ${prefix.slice(0, -1)}` : ""}`);
  button.addEventListener("click", () => {
    const wanted = new URLSearchParams(location.hash.slice(1));
    wanted.set(`${prefix}after`, String(cursor));
    location.hash = String(wanted);
  });
  return button;
}

/**
 * @param {unknown} view
 * @param {Stateful["lists"]} lists The lists that come first, with their titles. One with none is left out.
 * @returns {HTMLElement[]}
 */
function drawView(view, lists) {
  const titles = new Map(lists);
  const fields = isFields(view) ? view : { value: view };
  const names = new Set([...titles.keys(), ...Object.keys(fields)]);
  for (const [name, title] of titles) if (title === null) names.delete(name);
  const [facts, rest] = [element("dl", ""), /** @type {HTMLElement[]} */ ([])];
  /** @type {(name: string, value: unknown) => void} */
  const addFact = (name, value) => {
    if (value === null || value === undefined) return;
    facts.append(element("div", "", element("dt", "", name), element("dd", "", drawValue(name, value))));
  };
  for (const name of names) {
    const value = fields[name];
    if (/(^|_)next$/.test(name)) {
      if (value !== null) rest.push(drawPager(name, value));
    } else if (Array.isArray(value) && value.every(isFields)) {
      if (value.length) rest.push(drawList(titles.get(name) ?? name, value));
    } else if (isFields(value)) {
      for (const [inner, each] of Object.entries(value)) addFact(`${name}.${inner}`, each);
    } else {
      addFact(name, value);
    }
  }
  const json = element("pre", "");
  for (const line of JSON.stringify(view, null, 2).split("\n")) json.append(element("div", "", line));
  return [facts, ...rest, element("details", "", element("summary", "", "JSON"), json)];
}

/** @returns {void} */
function suggestKey() {
  const chosen = lookup.processors[byId("processor", HTMLSelectElement).selectedIndex];
  const input = byId("key", HTMLInputElement);
  input.placeholder = chosen?.key_label ?? (chosen?.table ? "Key, or nothing for all rows" : "Key");
  input.required = !chosen?.table;
  for (const bound of BOUNDS) byId(bound, HTMLInputElement).hidden = !chosen?.windows;
}

/**
 * A page of a table or of windows, with each field of an object as a column.
 * @param {Rows} page
 * @returns {HTMLElement[]}
 */
function drawRows({ rows, next }) {
  /** @type {Fields[]} */
  const each = rows.flatMap((row) => (Array.isArray(row.windows) ? row.windows.map((it) => ({ key: row.key, ...it })) : [row]));
  const flat = each.map(({ key, value, ...times }) => {
    const fields = isFields(value) ? Object.entries(value).map(([name, each]) => [`value.${name}`, each]) : [["value", value]];
    return { key, ...Object.fromEntries(fields), ...times };
  });
  const list = rows.length ? drawList("Rows", flat) : element("p", "quiet", "No rows.");
  return next === null ? [list] : [list, drawPager("next", next)];
}

/** @returns {Promise<void>} */
async function lookUp() {
  const found = byId("found", HTMLElement);
  const wanted = new URLSearchParams(location.hash.slice(1));
  const processor = lookup.processors.find(({ name }) => name === wanted.get("processor"));
  const [key, turn] = [wanted.get("key"), ++lookup.turn];
  if (!processor || (!key && !processor.table)) return found.replaceChildren();
  byId("processor", HTMLSelectElement).value = processor.name;
  byId("key", HTMLInputElement).value = key ?? "";
  for (const bound of BOUNDS) byId(bound, HTMLInputElement).value = wanted.get(bound) ?? "";
  suggestKey();
  wanted.delete("processor");
  found.replaceChildren(element("p", "quiet", "Looking…"));
  /** @type {HTMLElement[]} */
  let drawn;
  try {
    if (!key) wanted.delete("key");
    const view = await ask(`v1/${processor.table ? "tables" : "processors"}/${encodeURIComponent(processor.name)}?${wanted}`, 30);
    drawn = key ? drawView(view, processor.lists) : drawRows(/** @type {Rows} */ (view));
  } catch (error) {
    const absent = error instanceof Refusal && error.status === 404;
    drawn = [element("p", absent ? "quiet" : "bad", data(error instanceof Error ? error.message : String(error)))];
  }
  // A slow answer must not replace that of a later look-up.
  if (turn === lookup.turn) found.replaceChildren(...drawn);
}

/**
 * @param {Stateful[]} processors
 * @returns {void}
 */
function startLookup(processors) {
  lookup.processors = processors;
  byId("lookup-panel", HTMLElement).hidden = !processors.length;
  byId("processor", HTMLSelectElement).replaceChildren(...processors.map(({ name }) => new Option(name, name)));
  suggestKey();
  lookUp();
}

byId("lookup", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  const [processor, key] = [byId("processor", HTMLSelectElement).value, byId("key", HTMLInputElement).value];
  const bounds = BOUNDS.map((bound) => byId(bound, HTMLInputElement)).filter((it) => key && !it.hidden && it.value.trim());
  const fragment = `#${new URLSearchParams([["processor", processor], ["key", key], ...bounds.map((it) => [it.id, it.value.trim()])])}`;
  if (location.hash === fragment) lookUp();
  else location.hash = fragment;
});
byId("processor", HTMLSelectElement).addEventListener("change", suggestKey);
addEventListener("hashchange", lookUp);
