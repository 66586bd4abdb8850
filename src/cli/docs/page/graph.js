// Draws a scene.
import { byId, classes, fragment, html, svg } from "./elements.js";
import { FONTS, textWidth } from "./lines.js";
import { data, stateOf, historyOf, splitPath } from "./model.js";
import { ROWS } from "./path.js";
import { BOX } from "./scene.js";
import { counted, exact } from "./wording.js";

/** @typedef {import("./scene.js").Box} Box */
/** @typedef {import("./scene.js").Scene} Scene */

/** @param {Scene} scene @param {import("./scene.js").View} view */
export function draw(scene, view) {
  const { boxes, edges, columnEdges, centre } = scene;
  const lines = edges.map(({ from, to }) => {
    const isHighlighted = !columnEdges && from.isHighlighted && to.isHighlighted;
    return svg("path", { class: classes("edge", isHighlighted && "lit"), d: route(scene, from, to, null, null) });
  });
  const columnLines = (columnEdges ?? []).flatMap((edge) => {
    const [start, end] = [splitPath(edge.from), splitPath(edge.to)];
    const [from, to] = [boxes.get(start.name), boxes.get(end.name)];
    if (!from || !to) return [];
    const d = route(scene, from, to, start.column, end.column);
    return svg("path", { class: classes("thread", edge.isDirect ? "direct" : "indirect"), d });
  });
  const tabStop = (view.node ?? centre ?? data.nodes[0])?.name;
  byId("world").className = classes(view.node && "choosing");
  byId("world").replaceChildren(
    svg("svg", { "aria-hidden": true }, lines, columnLines.reverse()),
    ...[...boxes.values()].map((box) => drawBox(box, scene, view, box.node.name === tabStop)),
  );
  byId("bands").replaceChildren(...data.bands.flatMap((band) => drawBand(band, scene)));
}

/** @param {Box[]} boxes @returns {import("./camera.js").Area} */
export function areaOf(boxes) {
  const lefts = boxes.map((box) => box.left);
  const [top, bottom] = [
    Math.min(...boxes.map((box) => box.top)),
    Math.max(...boxes.map((box) => box.top + box.height)),
  ];
  return { left: Math.min(...lefts), top, right: Math.max(...lefts) + boxes[0].width, bottom };
}

/** A column's row and what is just above it, or else the title. @param {Box} box @param {string | null} column */
export function areaInBox(box, column) {
  const [area, row] = [areaOf([box]), box.rows.find(({ name }) => name === column)];
  if (!row) return { ...area, bottom: box.top + box.headHeight };
  return { ...area, top: box.top + Math.max(0, row.top - 2 * BOX.height), bottom: box.top + row.top + row.height };
}

/** @param {(typeof data.bands)[number]} band @param {Scene} scene */
function drawBand({ name, first, last }, { ranks, rankWidth, width }) {
  const own = ranks.filter((rank) => rank >= first && rank <= last);
  if (!own.length) return [];
  const left = ranks.indexOf(own[0]) * rankWidth - (rankWidth - width) / 2;
  const places = data.places.filter((place) => place.band === name).map((place) => place.name);
  const style = `--left: ${left}px; --width: ${own.length * rankWidth}px`;
  return html("div", { class: `band ${name}`, style }, html("p", {}, html("b", {}, name), " ", places.join(", ")));
}

/** @param {string[]} lines */
const drawLines = (lines) => lines.map((line) => html("span", { class: "line" }, line));

/** @param {Box} box @param {Scene} scene @param {import("./scene.js").View} view @param {boolean} isTabStop */
function drawBox(box, scene, view, isTabStop) {
  const { node, left, top, width, height, isHighlighted, titleLines, headHeight, rows, moreRows, hiddenCounts } = box;
  // From far, a name grows as much as its lines allow.
  const room = (width - BOX.namePadding) / Math.max(...titleLines.map((line) => textWidth(line, FONTS.name)));
  const farSize = Math.min(scene.farNameSize, 15 * room, (headHeight - 6) / titleLines.length / 1.15);
  const [, parent, title] = /^(.*->|[^.]*\.)?(.*)$/s.exec(node.name) ?? [];
  const [state, rowCount] = [stateOf(node), historyOf(node)?.size?.rows];
  const isChosen = node === view.node;
  const isPublish = node.kind === "publish";
  const head = html(
    "a",
    {
      class: "head",
      href: fragment(node.name),
      title: node.name,
      style: `height: ${headHeight}px; --far-size: ${farSize.toFixed(1)}px`,
      tabindex: isTabStop ? 0 : -1,
      "data-path": node.name,
    },
    html("span", { class: "name" }, drawLines(titleLines)),
    state && html("i", { class: `dot ${state.state}`, role: "img", "aria-label": state.word, title: state.word }),
    html(
      "span",
      { class: "caption" },
      html(
        "span",
        {},
        isPublish ? `published to ${title}` : [parent?.slice(0, -1), node.caption].filter(Boolean).join(" · "),
      ),
      rowCount !== undefined && html("span", { title: counted(rowCount, "row") }, exact(rowCount)),
    ),
  );
  const columnRows = rows.map(({ name, isDirect, lines }) => {
    const path = `${node.name}.${name}`;
    const kind = classes("row", isDirect ? "direct" : "indirect", isChosen && name === view.column && "chosen");
    return html(
      "a",
      { class: kind, href: fragment(path), title: path, tabindex: -1, "data-path": path },
      drawLines(lines),
    );
  });
  const isOpen = view.opened.has(node.name);
  const opener = html(
    "button",
    { class: "more", "aria-expanded": isOpen, "data-node": node.name },
    isOpen ? "Show fewer" : `and ${exact(moreRows)} more`,
  );
  const hiddenBadges = hiddenCounts.map((count, side) => {
    const title = `${counted(count, side ? "reader" : "input")} not shown`;
    return count > 0 && html("span", { class: side ? "unseen after" : "unseen before", title }, `+${count}`);
  });
  return html(
    "div",
    {
      class: classes("box", node.band, `is-${node.kind}`, isHighlighted && "lit", isChosen && "chosen"),
      style: `left: ${left}px; top: ${top}px; width: ${width}px; height: ${height}px`,
    },
    head,
    columnRows,
    moreRows > 0 && opener,
    hiddenBadges,
  );
}

/**
 * An edge meets a box at its column's row, at the button that lists that row, or else at the title.
 * @param {Box} box
 * @param {string | null} column
 */
function edgeY(box, column) {
  const row = box.rows.find(({ name }) => name === column);
  if (row) return box.top + row.top + row.height / 2;
  const isUnlisted = box.moreRows > 0 && column !== null && column !== ROWS;
  return box.top + (isUnlisted ? box.height - 5 - BOX.row / 2 : box.headHeight / 2);
}

/** @param {Scene} scene @param {Box} from @param {Box} to @param {string | null} start @param {string | null} end */
function route({ rankWidth, width }, from, to, start, end) {
  let [x, y] = [from.rank * rankWidth + width, edgeY(from, start)];
  let path = `M${x} ${y}`;
  const bend = (rankWidth - width) / 2;
  // A rule may reference a table of a later tier.
  if (to.rank < from.rank) {
    const [right, height] = [to.left + width, edgeY(to, end)];
    return `M${from.left} ${y}C${from.left - bend} ${y} ${right + bend} ${height} ${right} ${height}`;
  }
  const curveTo = (/** @type {number} */ rank, /** @type {number} */ height) => {
    path += `C${x + bend} ${y} ${rank * rankWidth - bend} ${height} ${rank * rankWidth} ${height}`;
    [x, y] = [rank * rankWidth + width, height];
  };
  for (const lane of from.lanes.filter((lane) => lane.rank < to.rank)) {
    curveTo(lane.rank, lane.top);
    path += `H${x}`;
  }
  curveTo(to.rank, edgeY(to, end));
  return path;
}
