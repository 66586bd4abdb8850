// Builds elements. Text is always added as text nodes, so that a name cannot be read as HTML.
import { exact } from "./wording.js";

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */

/** @template {Element} T @param {T} element @param {Attributes} attributes @param {(Child | Child[])[]} children */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== null && value !== undefined) element.setAttribute(name, String(value));
  }
  for (const child of children.flat()) {
    if (child) element.append(child);
  }
  return element;
}

/** @param {string} tag @param {Attributes} attributes @param {(Child | Child[])[]} children */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Attributes} attributes @param {(Child | Child[])[]} children */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {(string | false | null | undefined)[]} names */
export function classes(...names) {
  return names.filter(Boolean).join(" ");
}

/** The link to a node, or to a `node.column`. @param {string} path */
export function fragment(path) {
  return `#${encodeURIComponent(path)}`;
}

/** Text with `code` in it. @param {string} text */
export function prose(text) {
  return text.split(/`([^`]*)`/).map((part, index) => (index % 2 ? html("code", {}, part) : part));
}

/**
 * The first items of a list, and a button that shows the others.
 * @template T
 * @param {T[]} items
 * @param {number} limit
 * @param {(item: T) => HTMLElement} draw
 */
export function firstOf(items, limit, draw) {
  const [first, rest] = [items.slice(0, limit).map(draw), items.slice(limit)];
  if (!rest.length) return first;
  const button = html("button", { class: "chip" }, `Show ${exact(rest.length)} more`);
  const more = first[0].matches("li") ? html("li", {}, button) : button;
  button.addEventListener("click", () => {
    const added = rest.map(draw);
    more.replaceWith(...added);
    const target = added[0].querySelector("a") ?? added[0];
    if (!target.matches("a")) target.tabIndex = -1;
    target.focus();
  });
  return [...first, more];
}
