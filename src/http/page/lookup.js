// Looks up one key, or lists a processor's keys, and keeps that fresh.
// The look-up lives in the URL's fragment, so it can be shared, and Back goes back.
/* global byId, element, data, show, ask, Refusal, explain, linkTo, drawView, drawItems, drawRows */
/* exported startLookup, refreshLookup */

/** @typedef {{items?: Fields[], rows?: Fields[], next: string | null}} Listing */

/** The parameters that narrow a key's windows, and the ids of their inputs. */
const BOUNDS = ["from", "to"];

/** How many pages of a list are searched at once for any item that fits its filter. */
const SEARCHED_PAGES = 10;

/** A look-up that takes long is refreshed less often, so that it takes no more than this share of the time. */
const BUSY_SHARE = 0.2;

const lookup = { processors: /** @type {Stateful[]} */ ([]), turn: 0, restsUntil: 0 };

/** @returns {void} */
function suggestKey() {
  const chosen = lookup.processors[byId("processor", HTMLSelectElement).selectedIndex];
  byId("key", HTMLInputElement).placeholder = `${chosen?.key_label ?? "Key"}, or nothing for a list`;
  for (const bound of BOUNDS) byId(bound, HTMLInputElement).hidden = !chosen?.windows;
}

/**
 * Makes the form show what the link asks for.
 * @param {Stateful} processor
 * @param {URLSearchParams} wanted
 * @returns {void}
 */
function fillForm(processor, wanted) {
  byId("processor", HTMLSelectElement).value = processor.name;
  for (const name of ["key", ...BOUNDS]) byId(name, HTMLInputElement).value = wanted.get(name) ?? "";
  suggestKey();
  const filters = wanted.get("key") ? processor.view_filters : processor.list_filters;
  const labels = filters.map(([name, values]) => {
    const options = [new Option("any", ""), ...values.map((value) => new Option(String(value), String(value)))];
    return element("label", "quiet", `${name} `, Object.assign(element("select", "", ...options), { name }));
  });
  show("filters", ...labels);
  for (const select of byId("filters", HTMLElement).querySelectorAll("select")) select.value = wanted.get(select.name) ?? "";
}

/**
 * @param {Stateful} processor
 * @param {URLSearchParams} wanted
 * @returns {Promise<HTMLElement[]>}
 */
async function fetchAndDraw(processor, wanted) {
  const path = `v1/${processor.table ? "tables" : "processors"}/${encodeURIComponent(processor.name)}`;
  const key = wanted.get("key");
  if (key) {
    const view = await ask(`${path}?${wanted}`, 30).catch((error) => {
      // An id that was pasted may have brought white space along. One may really have it, so that is tried first.
      if (!(error instanceof Refusal && error.status === 404 && key.trim() && key.trim() !== key)) throw error;
      wanted.set("key", key.trim());
      return ask(`${path}?${wanted}`, 30);
    });
    return drawView(view, processor.lists);
  }
  wanted.delete("key");
  for (let searched = 1; ; searched++) {
    const { items, rows, next } = /** @type {Listing} */ (await ask(`${path}?${wanted}`, 30));
    if (rows) return drawRows(rows, next);
    if (items?.length || next === null || searched === SEARCHED_PAGES) return drawItems(processor.name, items ?? [], next);
    wanted.set("after", next);
  }
}

/**
 * @param {boolean} isNew Whether the link has changed, so that someone waits to see this.
 * @returns {Promise<void>}
 */
async function lookUp(isNew) {
  const wanted = new URLSearchParams(location.hash.slice(1));
  const [name, turn, began] = [wanted.get("processor"), ++lookup.turn, performance.now()];
  const processor = lookup.processors.find((it) => it.name === name);
  /** @type {HTMLElement[]} */
  let drawn = [];
  lookup.restsUntil = Infinity;
  if (processor) {
    if (isNew) fillForm(processor, wanted);
    byId("found", HTMLElement).ariaBusy = String(isNew);
    wanted.delete("processor");
    drawn = await fetchAndDraw(processor, wanted).catch((error) => {
      return [element("p", error instanceof Refusal && error.status === 404 ? "quiet" : "bad", data(explain(error)))];
    });
  } else if (wanted.size) {
    const what = name === null ? ["names no processor"] : ["names the processor ", data(name), ", which this application does not have"];
    drawn = [element("p", "bad", "This link ", ...what, ". Write it as #processor=NAME&key=KEY.")];
  }
  // A slow answer must not replace that of a later look-up.
  if (turn !== lookup.turn) return;
  lookup.restsUntil = began + (performance.now() - began) / BUSY_SHARE;
  if (isNew && byId("found", HTMLElement).contains(getSelection()?.anchorNode ?? null)) getSelection()?.removeAllRanges();
  if (!processor) show("filters");
  show("found", ...drawn);
  byId("found", HTMLElement).ariaBusy = "false";
  if (isNew && drawn.length) byId("lookup-panel", HTMLElement).scrollIntoView();
}

/** @returns {void} */
function refreshLookup() {
  if (performance.now() >= lookup.restsUntil) lookUp(false);
}

/**
 * @param {Stateful[]} processors
 * @returns {void}
 */
function startLookup(processors) {
  lookup.processors = processors;
  byId("lookup-panel", HTMLElement).hidden = !processors.length;
  byId("processor", HTMLSelectElement).replaceChildren(...processors.map(({ name }) => new Option(name, name)));
  show("lists", element("span", "quiet", "List:"), ...processors.map(({ name }) => linkTo(name, "")));
  suggestKey();
  lookUp(true);
}

/**
 * @param {string[][]} parameters Those with no value are left out.
 * @returns {void}
 */
function goTo(parameters) {
  const fragment = `#${new URLSearchParams(parameters.filter(([, value]) => value))}`;
  if (location.hash === fragment) lookUp(true);
  else location.hash = fragment;
}

byId("lookup", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  const [processor, key] = [byId("processor", HTMLSelectElement).value, byId("key", HTMLInputElement).value];
  const bounds = BOUNDS.map((bound) => byId(bound, HTMLInputElement)).filter((it) => key && !it.hidden);
  goTo([["processor", processor], ["key", key], ...bounds.map((it) => [it.id, it.value.trim()])]);
});
byId("filters", HTMLElement).addEventListener("change", ({ target }) => {
  if (!(target instanceof HTMLSelectElement)) return;
  const kept = [...new URLSearchParams(location.hash.slice(1))].filter(([name]) => name !== target.name && !name.endsWith("after"));
  goTo([...kept, [target.name, target.value]]);
});
byId("processor", HTMLSelectElement).addEventListener("change", suggestKey);
addEventListener("hashchange", () => lookUp(true));
// A link to what is shown already changes no fragment.
addEventListener("click", ({ target }) => {
  if (target instanceof Element && target.closest("a")?.hash === location.hash) lookUp(true);
});
