// Which boxes are shown, and where. It starts from the layout in the data, and makes room for highlighted columns.
import { FONTS, wrap } from "./lines.js";
import { data, inputsOf, nodes, readersOf, splitPath } from "./model.js";
import { ROWS, columnPath, connectedNodes } from "./path.js";

/** `line` and `rowLine` are what a further line adds to a name and to a row. They match `style.css`. */
export const BOX = { height: 52, line: 19, row: 21, rowLine: 15, gap: 16, namePadding: 44, rowPadding: 28 };
const BOX_WIDTH = { usual: 184, wide: 244 };
const RANK_WIDTH = { min: 236, roomy: 426, max: 600 };
/** The size of names in a graph that is seen from far, and the least that they may measure on the screen. */
const FAR_NAME_SIZE = { usual: 18, roomy: 24 };
export const MIN_NAME_SIZE = 11;
const RANK_GAP = { min: 52, max: 140 };
const LANE_GAP = 12;
const MAX_ROWS = 10;
const MAX_BREADTH = 12;
const MAX_DEPTH = { node: 3, column: 8 };

/** @typedef {import("./model.js").GraphNode} GraphNode */

/**
 * @typedef {object} View
 * @property {GraphNode | null} node
 * @property {string | null} column
 * @property {boolean} isNear
 * @property {boolean} withIndirect
 * @property {Set<string>} opened The nodes whose boxes list all their highlighted columns.
 */

/** @typedef {{ name: string, isDirect: boolean, lines: string[], top: number, height: number }} Row */

/**
 * @typedef {object} Slot A box, or the place where a box's edges pass through a later rank.
 * @property {number} rank Counted among the ranks that are shown.
 * @property {number} order
 * @property {number} top
 * @property {number} height
 * @property {Slot[]} neighbours The slots that its edges connect it to, on either side.
 */

/**
 * @typedef {object} BoxParts
 * @property {GraphNode} node
 * @property {number} left
 * @property {number} width
 * @property {boolean} isHighlighted
 * @property {string[]} titleLines
 * @property {number} headHeight
 * @property {Row[]} rows Its highlighted columns. A row's `top` is measured from the box's.
 * @property {number} moreRows How many of those are listed only when the box is opened.
 * @property {[number, number]} hiddenCounts How many of its inputs and readers are not shown.
 * @property {Slot[]} lanes
 */

/** @typedef {Slot & BoxParts} Box */
/** @typedef {ReturnType<typeof compose>} Scene */

/** @param {View} view @param {{ width: number, height: number }} viewport */
export function compose({ node: chosen, column, isNear, withIndirect, opened }, viewport) {
  const path = chosen && column !== null ? columnPath(`${chosen.name}.${column}`, withIndirect) : null;
  /** @type {Map<string, [string, boolean][]>} */
  const highlightedColumns = new Map();
  for (const [end, isDirect] of path?.columns ?? []) {
    const { name, column } = splitPath(end);
    const rows = highlightedColumns.get(name) ?? [];
    if (column !== ROWS) rows.push([column ?? "", isDirect]);
    highlightedColumns.set(name, rows);
  }
  const sources = [...highlightedColumns.keys()].map((name) => name.split(".")[0]).filter((name) => nodes.has(name));
  sources.forEach((name) => highlightedColumns.set(name, []));
  const connected = chosen && connectedNodes(chosen);
  /** @param {GraphNode} node */
  const isHighlighted = (node) => (path ? highlightedColumns.has(node.name) : (connected?.has(node) ?? false));
  const centre = isNear ? (chosen ?? nodeWithMostInputs()) : null;
  const shown = centre ? neighbourhood(centre, path && isHighlighted) : new Set(data.nodes);
  const own = centre && ranksAmong(shown);
  const rankOf = (/** @type {GraphNode} */ node) => own?.get(node) ?? node.rank;
  const ranks = [...new Set([...shown].map(rankOf))].sort((left, right) => left - right);

  // The whole of a tall graph is stretched, which gives its names and its edges more room.
  const heights = [...shown].map((node) => node.y);
  const graphHeight = chosen || centre ? 0 : Math.max(...heights) - Math.min(...heights) + BOX.height;
  const wanted = Math.min(RANK_WIDTH.max, ((viewport.width / viewport.height) * graphHeight) / ranks.length || 0);
  /** The widest rank with which the graph still fits across, with readable names. @param {number} nameSize */
  const widest = (nameSize) => (viewport.width * nameSize) / MIN_NAME_SIZE / ranks.length;
  const farNameSize =
    Math.min(wanted, widest(FAR_NAME_SIZE.roomy)) > RANK_WIDTH.roomy ? FAR_NAME_SIZE.roomy : FAR_NAME_SIZE.usual;
  const stretch = Math.max(0, Math.floor(Math.min(wanted, widest(farNameSize))) - RANK_WIDTH.min);
  const hasLongName = [...shown]
    .filter((node) => !chosen || isHighlighted(node))
    .some((node) => wrap(titleOf(node), FONTS.name, BOX_WIDTH.usual - BOX.namePadding).length > 2);
  const width = Math.round((hasLongName ? BOX_WIDTH.wide : BOX_WIDTH.usual) + 0.4 * stretch);

  /** @type {Map<string, Box>} */
  const boxes = new Map();
  for (const node of shown) {
    const { height, ...content } = boxContent(node, highlightedColumns.get(node.name) ?? [], opened, width);
    /** @param {GraphNode[]} others */
    const countHidden = (others) => others.filter((other) => !shown.has(other)).length;
    boxes.set(node.name, {
      ...{ rank: ranks.indexOf(rankOf(node)), order: node.y, top: node.y - height / 2, height, neighbours: [] },
      ...{ node, isHighlighted: isHighlighted(node), ...content, lanes: [], left: 0, width },
      hiddenCounts: [countHidden(inputsOf(node)), countHidden(readersOf(node))],
    });
  }

  const edges = [...boxes.values()].flatMap((to) =>
    to.node.inputs.flatMap((name) => boxes.get(name) ?? []).map((from) => ({ from, to })),
  );
  for (const { from, to } of edges.filter(({ from, to }) => from.rank < to.rank)) {
    while (from.rank + from.lanes.length + 1 < to.rank) {
      const rank = from.rank + from.lanes.length + 1;
      const order = from.node.lanes[from.lanes.length] ?? from.node.y;
      const lane = { rank, order, top: order, height: 0, neighbours: [] };
      join(from.lanes.at(-1) ?? from, lane);
      from.lanes.push(lane);
    }
    join(from.lanes[to.rank - from.rank - 2] ?? from, to);
  }

  /** @type {Slot[][]} */
  const stacks = ranks.map(() => []);
  for (const box of boxes.values()) [box, ...box.lanes].forEach((slot) => stacks[slot.rank].push(slot));
  stacks.forEach((stack) => stack.sort((left, right) => left.order - right.order));
  if (centre) closeGaps(stacks, ranks.indexOf(rankOf(centre)));
  else stacks.forEach(separate);

  // Many edges into one box need a wider gap, if the window has room for it.
  const maxEdges = Math.max(0, ...[...boxes.values()].map((box) => box.neighbours.length));
  const spare = Math.min(RANK_GAP.max, 6 * maxEdges, viewport.width / Math.min(ranks.length, 3) - width);
  const rankWidth = width + Math.round(Math.max(RANK_GAP.min + 0.6 * stretch, chosen || centre ? spare : 0));
  boxes.forEach((box) => (box.left = box.rank * rankWidth));
  return { boxes, edges, ranks, rankWidth, width, centre, farNameSize, columnEdges: path?.edges ?? null };
}

/** A node's name without its zone or source, or a publish's target. @param {GraphNode} node */
function titleOf({ kind, name, caption }) {
  return kind === "publish" ? caption : name.slice(name.indexOf(".") + 1);
}

/**
 * @param {GraphNode} node
 * @param {[string, boolean][]} columns Its highlighted columns, and whether each is directly on the path.
 * @param {Set<string>} opened
 * @param {number} width
 */
function boxContent(node, columns, opened, width) {
  const titleLines = wrap(titleOf(node), FONTS.name, width - BOX.namePadding);
  const headHeight = BOX.height + (titleLines.length - 1) * BOX.line;
  // A button for one more row would take that row's place.
  const moreRows = columns.length > MAX_ROWS + 1 ? columns.length - MAX_ROWS : 0;
  const place = new Map(node.columns.map(({ name }, index) => [name, index]));
  const inOrder = (/** @type {typeof columns} */ some) =>
    some.toSorted(([left], [right]) => (place.get(left) ?? 0) - (place.get(right) ?? 0));
  let bottom = headHeight + 3;
  const rows = inOrder(moreRows && !opened.has(node.name) ? columns.slice(0, MAX_ROWS) : columns).map(
    ([name, isDirect]) => {
      const lines = wrap(name, FONTS.row, width - BOX.rowPadding);
      const [top, height] = [bottom, BOX.row + (lines.length - 1) * BOX.rowLine];
      bottom += height;
      return { name, isDirect, lines, top, height };
    },
  );
  const height = rows.length ? bottom + (moreRows ? BOX.row : 0) + 5 : headHeight;
  return { titleLines, headHeight, rows, moreRows, height };
}

/** @param {Slot} left @param {Slot} right */
function join(left, right) {
  left.neighbours.push(right);
  right.neighbours.push(left);
}

/** The page of a large graph starts at this node. */
function nodeWithMostInputs() {
  return data.nodes.reduce((best, node) => (node.inputs.length > best.inputs.length ? node : best), data.nodes[0]);
}

/** @param {GraphNode} centre @param {((node: GraphNode) => boolean) | null} isOnPath For a column. */
function neighbourhood(centre, isOnPath) {
  const limits = data.isLarge ? [isOnPath ? MAX_DEPTH.column : MAX_DEPTH.node, MAX_BREADTH] : [];
  return connectedNodes(centre, isOnPath ?? undefined, ...limits);
}

/** Each node's rank within its band, if only these nodes are shown. @param {Set<GraphNode>} shown */
function ranksAmong(shown) {
  /** @type {Map<GraphNode, number>} */
  const ranks = new Map();
  for (const node of data.nodes.filter((node) => shown.has(node))) {
    const neighbours = inputsOf(node).filter((input) => input.band === node.band && shown.has(input));
    const first = data.bands.find((band) => band.name === node.band)?.first ?? 0;
    ranks.set(node, Math.max(first, ...neighbours.map((input) => (ranks.get(input) ?? 0) + 1)));
  }
  return ranks;
}

/** Closes the gaps that hidden boxes leave, from one rank outwards. @param {Slot[][]} stacks @param {number} start */
function closeGaps(stacks, start) {
  const outwards = [...stacks.keys()].sort((left, right) => Math.abs(left - start) - Math.abs(right - start));
  for (const rank of outwards) {
    for (const slot of stacks[rank]) {
      const placed = slot.neighbours.filter((other) => Math.abs(other.rank - start) < Math.abs(rank - start));
      const middles = placed.reduce((sum, other) => sum + other.top + other.height / 2, 0);
      slot.top = middles / Math.max(placed.length, 1) - slot.height / 2;
    }
    separate(stacks[rank].sort((one, other) => one.top + one.height / 2 - (other.top + other.height / 2)));
  }
}

/**
 * Moves slots as little as possible, so that they keep their order and do not overlap. Slots that touch move together.
 * @param {Slot[]} stack
 */
function separate(stack) {
  /** @type {{ slots: Slot[], top: number, height: number }[]} */
  const blocks = [];
  const space = (/** @type {Slot} */ slot) => slot.height + (slot.height ? BOX.gap : LANE_GAP);
  const margin = (/** @type {Slot} */ slot) => (space(slot) - slot.height) / 2;
  for (const slot of stack) {
    let block = { slots: [slot], top: slot.top - margin(slot), height: space(slot) };
    for (let above = blocks.at(-1); above && above.top + above.height > block.top; above = blocks.at(-1)) {
      blocks.pop();
      const slots = [...above.slots, ...block.slots];
      const top = (above.top * above.slots.length + (block.top - above.height) * block.slots.length) / slots.length;
      block = { slots, top, height: above.height + block.height };
    }
    blocks.push(block);
  }
  for (const block of blocks) {
    for (const slot of block.slots) {
      slot.top = Math.round(block.top + margin(slot));
      block.top += space(slot);
    }
  }
}
