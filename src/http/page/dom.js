// Builds elements and fetches JSON. Data only ever becomes text nodes, never markup.
// The page's scripts are joined into one, this one first.
/* exported byId, element, visible, data, pill, number, count, period, table, show, ask, Refusal, explain, session */
"use strict";

/** @typedef {Node | string | null} Child */

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
function byId(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no ${type.name} #${id}`);
  return found;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {string} classes
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[K]}
 */
function element(tag, classes, ...children) {
  const made = document.createElement(tag);
  if (classes) made.className = classes;
  for (const child of children) {
    if (child !== null) made.append(typeof child === "string" ? visible(child) : child);
  }
  return made;
}

/**
 * The text, with the characters that break lines, reorder or hide text written as escapes.
 * @param {string} text
 * @returns {string}
 */
function visible(text) {
  const acts = /[\p{Cc}\p{Bidi_Control}\u200b\u2028\u2029\ufeff]/gu;
  return text.replace(acts, (c) => (c === "\n" ? "\\n" : `\\u{${c.charCodeAt(0).toString(16)}}`));
}

/**
 * Someone else's text, set apart from the page's own.
 * @param {string} text
 * @returns {HTMLElement}
 */
function data(text) {
  return element("bdi", text.length > 28 ? "long" : "", text);
}

/**
 * @param {string} word
 * @param {string} tone
 * @returns {HTMLElement}
 */
function pill(word, tone) {
  return element("span", `pill ${tone}`, word);
}

/**
 * @param {number | null} value
 * @returns {string}
 */
function number(value) {
  return value === null ? "–" : value.toLocaleString("en");
}

/**
 * @param {number} amount
 * @param {string} one
 * @param {string} [many]
 * @returns {string}
 */
function count(amount, one, many = `${one}s`) {
  return `${number(amount)} ${amount === 1 ? one : many}`;
}

/**
 * @param {number} seconds
 * @returns {string}
 */
function period(seconds) {
  if (seconds < 120) return `${Math.max(0, Math.round(seconds))} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.round(seconds / 3600)} h`;
  return `${number(Math.round(seconds / 86400))} days`;
}

/**
 * @param {string[]} heads
 * @param {Child[][]} rows
 * @param {string[]} numeric The heads of the columns that align right.
 * @returns {HTMLTableElement}
 */
function table(heads, rows, numeric) {
  const classes = heads.map((head) => (numeric.includes(head) ? "number" : ""));
  /** @type {(tag: "th" | "td", child: Child, at: number) => HTMLElement} On a phone, each cell bears its head. */
  const cell = (tag, child, at) => {
    const made = element(tag, classes[at] ?? "", child);
    made.dataset.head = heads[at] ?? "";
    return made;
  };
  /** @type {(tag: "th" | "td", cells: Child[]) => HTMLElement} */
  const row = (tag, cells) => element("tr", "", ...cells.map((child, at) => cell(tag, child, at)));
  const body = element("tbody", "");
  for (const cells of rows) body.append(row("td", cells));
  return element("table", "", element("thead", "", row("th", heads)), body);
}

/**
 * Makes a node's children like these, and keeps the nodes that it can. So focus, scrolling and open details stay.
 * @param {Node} parent
 * @param {Node[]} children No listener of theirs is kept.
 * @returns {void}
 */
function patch(parent, children) {
  while (parent.childNodes.length > children.length) parent.lastChild?.remove();
  children.forEach((child, at) => {
    const old = parent.childNodes[at];
    if (!old) return void parent.appendChild(child);
    if (old.isEqualNode(child)) return;
    if (!(old instanceof Element && child instanceof Element && old.tagName === child.tagName)) return old.replaceWith(child);
    for (const name of old.getAttributeNames()) if (!child.hasAttribute(name) && name !== "open") old.removeAttribute(name);
    for (const { name, value } of child.attributes) {
      // The page's policy forbids the attribute, but not the property.
      if (name === "style" && (old instanceof SVGElement || old instanceof HTMLElement)) old.style.cssText = value;
      else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    patch(old, [...child.childNodes]);
  });
}

/**
 * Changes what a part of the page holds. While someone is selecting text in it, it stays as it is, and the page says so.
 * @param {string} id
 * @param {...Node} children
 * @returns {void}
 */
function show(id, ...children) {
  const [part, selection, focused] = [byId(id, HTMLElement), getSelection(), document.activeElement];
  part.classList.toggle("frozen", Boolean(selection && !selection.isCollapsed && part.contains(selection.anchorNode)));
  byId("frozen", HTMLElement).hidden = !document.querySelector(".frozen");
  if (part.classList.contains("frozen")) return;
  const target = focused instanceof HTMLAnchorElement && part.contains(focused) ? focused.href : null;
  patch(part, children);
  // A link keeps the focus when its row moves.
  if (target && focused instanceof HTMLAnchorElement && !(focused.isConnected && focused.href === target)) {
    [...part.querySelectorAll("a")].find((link) => link.href === target)?.focus({ preventScroll: true });
  }
}

/** What this tab remembers. It works, for as long as the page is open, where storage is forbidden too. */
const session = {
  /** @type {Map<string, string>} */
  values: new Map(),
  /** @type {(name: string) => string | null} */
  get(name) {
    try {
      return session.values.get(name) ?? sessionStorage.getItem(name);
    } catch {
      return null;
    }
  },
  /** @type {(name: string, value: string) => void} */
  set(name, value) {
    session.values.set(name, value);
    try {
      sessionStorage.setItem(name, value);
    } catch {
      // The map has it.
    }
  },
};

/** An answer other than 200. */
class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * Why a request has failed, in words for a person.
 * @param {unknown} error
 * @returns {string}
 */
function explain(error) {
  if (error instanceof Refusal) return error.message;
  if (error instanceof DOMException && error.name === "TimeoutError") return "No answer came in time.";
  if (error instanceof SyntaxError) return "The answer is not JSON. Does a proxy stand in the way?";
  return "The connection is lost. The page keeps trying.";
}

/**
 * @param {string} path From the page's own, which may be a proxy's prefix, with or without its last slash.
 * @param {number} seconds How long to wait.
 * @returns {Promise<unknown>}
 */
async function ask(path, seconds) {
  const token = session.get("token");
  // A header is a string of bytes, and the server compares UTF-8.
  const bytes = String.fromCharCode(...new TextEncoder().encode(token ?? ""));
  /** @type {HeadersInit} */
  const headers = token ? { Authorization: `Bearer ${bytes}` } : {};
  const url = `${location.origin}${location.pathname.replace(/\/?$/, "/")}${path}`;
  const response = await fetch(url, { headers, signal: AbortSignal.timeout(seconds * 1000) });
  if (response.ok) return response.json();
  /** @type {{error?: string}} */
  const body = await response.json().catch(() => ({}));
  throw new Refusal(response.status, body.error ?? `HTTP ${response.status}`);
}
