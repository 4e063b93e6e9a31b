// Draws whatever a processor says of a key, or of many: plain values as facts, lists as tables.
/* global element, data, pill, number, table, session */
/* exported linkTo, drawView, drawItems, drawRows */

/** @typedef {Record<string, unknown>} Fields */

/** Common words that deserve a colour in any view, by the field that holds them. */
const TONES = new Map([
  ["status succeeded", "good"],
  ["status failed", "bad"],
  ["status requested", "warn"],
  ["status running", "quiet"],
  ["status open", "quiet"],
  ["status completed", "quiet"],
  ["trust verified", "good"],
  ["trust unverified", "warn"],
]);

/**
 * @param {string} processor
 * @param {string} key With none, it leads to the processor's list.
 * @returns {HTMLAnchorElement}
 */
function linkTo(processor, key) {
  const link = element("a", "", key ? data(key) : processor);
  link.href = `#${new URLSearchParams(key ? { processor, key } : { processor })}`;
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
  if (value instanceof Node) return value;
  if (typeof value === "number") return String(value);
  if (isFields(value) && Object.keys(value).length) {
    const lines = Object.entries(value).map(([inner, each]) => {
      return element("div", "", element("span", "quiet", data(inner), " "), data(typeof each === "string" ? each : JSON.stringify(each)));
    });
    return element("div", "fields", ...lines);
  }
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
 * A field `next`, or `NAME_next`, gives the parameter `after`, or `NAME_after`, of the next page. The tab remembers
 * which page led to which, for the way back.
 * @param {string} name
 * @param {unknown} cursor
 * @returns {HTMLElement[]}
 */
function drawPager(name, cursor) {
  const prefix = name.slice(0, -"next".length);
  const [wanted, after, of] = [new URLSearchParams(location.hash.slice(1)), `${prefix}after`, prefix && ` of ${prefix.slice(0, -1)}`];
  /** @type {(label: string, rel: string, to: string) => HTMLElement} */
  const link = (label, rel, to) => {
    const target = new URLSearchParams(wanted);
    if (to) target.set(after, to);
    else target.delete(after);
    return Object.assign(element("a", "button", label + of), { rel, href: `#${target}` });
  };
  /** @type {(page: string) => string} */
  const trail = (page) => {
    const others = [...wanted].filter(([parameter]) => !parameter.endsWith("after"));
    return `before ${new URLSearchParams([...others, [after, page]])}`;
  };
  const [here, links] = [wanted.get(after) ?? "", /** @type {HTMLElement[]} */ ([])];
  const before = session.get(trail(here));
  if (here) links.push(link(before === null ? "First page" : "Previous page", "prev", before ?? ""));
  if (cursor !== null) {
    session.set(trail(String(cursor)), here);
    links.push(link("Next page", "next", String(cursor)));
  }
  return links.length ? [element("nav", "controls", ...links)] : [];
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
      rest.push(...drawPager(name, value));
    } else if (name === "warnings" && Array.isArray(value)) {
      rest.unshift(...value.map((warning) => element("p", "warn", `This link has an ${warning}`)));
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
  return [facts, element("div", "", ...rest), element("details", "", element("summary", "", "JSON"), json)];
}

/**
 * A page of a processor's list. Each item's first field is its key.
 * @param {string} processor
 * @param {Fields[]} items
 * @param {string | null} next
 * @returns {HTMLElement[]}
 */
function drawItems(processor, items, next) {
  const linked = items.map((item) => {
    const [name, key] = Object.entries(item)[0] ?? ["key", ""];
    return { ...item, [name]: linkTo(processor, String(key)) };
  });
  const none = element("p", "quiet", next === null ? "There are none." : "None so far. The next page searches on.");
  return [items.length ? drawList(processor, linked) : none, ...drawPager("next", next)];
}

/**
 * A page of a table or of windows, with each field of an object as a column.
 * @param {Fields[]} rows
 * @param {string | null} next
 * @returns {HTMLElement[]}
 */
function drawRows(rows, next) {
  /** @type {Fields[]} */
  const each = rows.flatMap((row) => (Array.isArray(row.windows) ? row.windows.map((it) => ({ key: row.key, ...it })) : [row]));
  const flat = each.map(({ key, value, ...times }) => {
    const fields = isFields(value) ? Object.entries(value).map(([name, each]) => [`value.${name}`, each]) : [["value", value]];
    return { key, ...Object.fromEntries(fields), ...times };
  });
  return [rows.length ? drawList("Rows", flat) : element("p", "quiet", "No rows."), ...drawPager("next", next)];
}
