// Builds elements and fetches JSON. Data only ever becomes text nodes, never markup.
// The page's scripts are joined into one, this one first.
/* exported byId, element, visible, data, pill, number, count, period, table, show, ask, Refusal, session */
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
  /** @type {(tag: "th" | "td", cells: Child[]) => HTMLElement} */
  const row = (tag, cells) => element("tr", "", ...cells.map((cell, at) => element(tag, classes[at] ?? "", cell)));
  const body = element("tbody", "");
  for (const cells of rows) body.append(row("td", cells));
  return element("table", "", element("thead", "", row("th", heads)), body);
}

/**
 * Replaces what a part of the page holds, unless nothing changed or someone is selecting text in it.
 * @param {string} id
 * @param {...Node} children
 * @returns {void}
 */
function show(id, ...children) {
  const part = byId(id, HTMLElement);
  const selection = getSelection();
  if (selection && !selection.isCollapsed && part.contains(selection.anchorNode)) return;
  const old = part.childNodes;
  if (old.length === children.length && children.every((child, at) => child.isEqualNode(old.item(at)))) return;
  part.replaceChildren(...children);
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
 * @param {string} path Relative, so that the page works behind a proxy's prefix.
 * @param {number} seconds How long to wait.
 * @returns {Promise<unknown>}
 */
async function ask(path, seconds) {
  const token = session.get("token");
  // A header is a string of bytes, and the server compares UTF-8.
  const bytes = String.fromCharCode(...new TextEncoder().encode(token ?? ""));
  /** @type {HeadersInit} */
  const headers = token ? { Authorization: `Bearer ${bytes}` } : {};
  const response = await fetch(path, { headers, signal: AbortSignal.timeout(seconds * 1000) });
  if (response.ok) return response.json();
  /** @type {{error?: string}} */
  const body = await response.json().catch(() => ({}));
  throw new Refusal(response.status, body.error ?? `HTTP ${response.status}`);
}
