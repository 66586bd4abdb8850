// A node's columns in the panel. The chosen one has its whole path as text.
import { classes, firstOf, fragment, html, prose } from "./elements.js";
import { columnAt, splitPath } from "./model.js";
import { ROWS, pathOnOneSide } from "./path.js";
import { counted, exact } from "./wording.js";

/** @typedef {import("./path.js").ColumnEdge} ColumnEdge */

const MAX_PATH_ITEMS = 100;
const MAX_NOTES = 3;

/** @param {import("./model.js").GraphNode} node @param {string | null} chosen A column's name. */
export function columnList(node, chosen) {
  const names = node.columns.map(({ name }) => name);
  // A hidden column such as `_file` is listed only while it is chosen.
  if (chosen !== null && !names.includes(chosen)) names.push(chosen);
  return names.map((name) => {
    const [path, isChosen] = [`${node.name}.${name}`, name === chosen];
    const column = columnAt(path);
    return html(
      "div",
      { class: classes("column", isChosen && "chosen") },
      html(
        "a",
        { href: fragment(isChosen ? node.name : path), "aria-current": isChosen, "data-path": path },
        html("span", { class: "name" }, name),
        column?.isKey && html("span", { class: "key" }, "key"),
        labelsOf(column),
        html("code", {}, column?.type ?? "hidden"),
      ),
      column?.doc && html("p", {}, prose(column.doc)),
      sourceNames(column).map((text) => html("p", { class: "in-source" }, text)),
      isChosen && pathText(path),
    );
  });
}

/** @param {import("./model.js").Column | undefined} column */
function labelsOf(column) {
  return (column?.labels ?? []).map((label) => html("span", { class: "label" }, label));
}

/** Such as `In the source: 'tier' or 'level'`. @param {import("./model.js").Column | undefined} column */
export function sourceNames(column) {
  return (column?.inSource ?? []).map(({ field, position, names }) => {
    const all = [...(position === null ? [] : [`field ${position}`]), ...names.map((name) => `'${name}'`)];
    return `${field ? `${column?.name}${field} in` : "In"} the source: ${all.join(" or ")}`;
  });
}

/** @param {string} path */
function pathText(path) {
  const [inputs, readers] = [pathOnOneSide(path, "from"), pathOnOneSide(path, "to")];
  return html(
    "div",
    { class: "path" },
    html("p", {}, `A column of ${splitPath(path).name}`),
    pathList("Comes from", path, inputs.direct, "from", "Its values come from no other column."),
    pathList("Used by", path, readers.direct, "to", "No other column has its values."),
    pathList("Indirect inputs", path, inputs.indirect, "from"),
    pathList("Used indirectly by", path, readers.indirect, "to"),
  );
}

/**
 * @param {string} title
 * @param {string} path The chosen column.
 * @param {Map<string, ColumnEdge[]>} reached
 * @param {"from" | "to"} end
 * @param {string} [whenEmpty] Without it, an empty list is left out.
 */
function pathList(title, path, reached, end, whenEmpty) {
  if (!reached.size) return whenEmpty ? [html("h3", {}, title), html("p", {}, whenEmpty)] : [];
  const items = firstOf([...reached], MAX_PATH_ITEMS, ([other, edges]) => {
    const { name, column } = splitPath(other);
    const notes = [...new Set(edges.map((edge) => edgeNote(edge, path, end)))].filter(Boolean);
    const rest = notes.length - MAX_NOTES;
    return html(
      "li",
      {},
      column === ROWS
        ? html("a", { href: fragment(name) }, "the rows of ", html("b", {}, name))
        : html("a", { href: fragment(other) }, `${name}.`, html("b", {}, column)),
      labelsOf(columnAt(other)),
      [...notes.slice(0, MAX_NOTES), ...sourceNames(columnAt(other))].map((note) => html("small", {}, note)),
      rest > 0 && html("small", {}, `and on ${counted(rest, "other route")}`),
    );
  });
  const count = html("span", { class: "quiet" }, ` ${exact(reached.size)}`);
  return [html("h3", {}, title, count), html("ul", { "aria-label": title }, items)];
}

/**
 * How a listed column connects to the next one towards the chosen column. Empty for a value that flows straight between
 * the two.
 * @param {ColumnEdge} edge
 * @param {string} path
 * @param {"from" | "to"} end The end of the edge that is listed.
 */
function edgeNote({ from, to, isDirect }, path, end) {
  const [start, finish] = [splitPath(from), splitPath(to)];
  if (end === "from") {
    if (finish.column === ROWS) return `filters, joins or groups ${finish.name}`;
    return isDirect ? (to === path ? "" : `into ${to}`) : `chooses or orders ${to}`;
  }
  if (start.column === ROWS) return `read from ${start.name}`;
  if (finish.column === ROWS) return `filtered, joined or grouped by ${from}`;
  return isDirect ? (from === path ? "" : `from ${from}`) : `chosen or ordered by ${from}`;
}
