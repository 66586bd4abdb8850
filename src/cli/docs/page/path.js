// What is upstream and downstream of a node or a column.
import { data, inputsOf, readersOf, splitPath } from "./model.js";

/** A pseudo-column for which rows a table has. A column that filters or joins them affects all the table's columns. */
export const ROWS = "\0";

/** @typedef {import("./model.js").GraphNode} GraphNode */
/** @typedef {{ from: string, to: string, isDirect: boolean }} ColumnEdge Each end is `node.column`. */

/** @type {Map<string, ColumnEdge[]>} */
const edgesInto = new Map();
/** @type {Map<string, ColumnEdge[]>} */
const edgesOutOf = new Map();

/** @param {Map<string, ColumnEdge[]>} index @param {string} end @param {ColumnEdge} edge */
function addEdge(index, end, edge) {
  if (!index.get(end)?.push(edge)) index.set(end, [edge]);
}

for (const node of data.nodes) {
  /** @param {string[]} origins @param {string} column @param {boolean} isDirect */
  const link = (origins, column, isDirect) => {
    for (const from of origins) {
      const edge = { from, to: `${node.name}.${column}`, isDirect };
      addEdge(edgesInto, edge.to, edge);
      addEdge(edgesOutOf, from, edge);
    }
  };
  for (const column of node.columns) {
    link(column.direct, column.name, true);
    link(
      column.indirect.filter((from) => !column.direct.includes(from)),
      column.name,
      false,
    );
  }
  link(node.pickers, ROWS, false);
}

/** Whether any node reads this `node.column`. @param {string} path */
export const isRead = (path) => edgesOutOf.has(path);

/** @param {string} path */
const rowsOf = (path) => `${splitPath(path).name}.${ROWS}`;

/** @param {string} path */
const upstreamEdges = (path) => [...(edgesInto.get(path) ?? []), ...(edgesInto.get(rowsOf(path)) ?? [])];

/** @param {string} path @returns {ColumnEdge[]} */
function downstreamEdges(path) {
  const { name, column } = splitPath(path);
  if (column !== ROWS) return edgesOutOf.get(path) ?? [];
  return readersOf({ name }).map((reader) => ({ from: path, to: `${reader.name}.${ROWS}`, isDirect: false }));
}

/**
 * The edges on a column's path, and the columns on it. Each is marked as direct if the column's values flow through it.
 * @param {string} path
 * @param {boolean} withIndirect
 */
export function columnPath(path, withIndirect) {
  const columns = new Map([[path, true]]);
  /** @type {Map<string, ColumnEdge>} */
  const edges = new Map();
  for (const onlyDirect of withIndirect ? [true, false] : [true]) {
    for (const [next, end] of /** @type {const} */ ([
      [upstreamEdges, "from"],
      [downstreamEdges, "to"],
    ])) {
      const reached = new Set([path]);
      for (const edge of walk(reached, next)) {
        if (onlyDirect && !edge.isDirect) continue;
        reached.add(edge[end]);
        const key = `${edge.from}\n${edge.to}`;
        if (!edges.has(key)) edges.set(key, { ...edge, isDirect: onlyDirect });
        if (!columns.has(edge[end])) columns.set(edge[end], onlyDirect);
      }
    }
  }
  return { columns, edges: [...edges.values()] };
}

/**
 * The columns upstream or downstream of one, the nearest first, each with the edges by which it is reached. A column is
 * in both lists if its values flow along one route, and it filters, joins or groups on another.
 * @param {string} path
 * @param {"from" | "to"} end `from` for upstream.
 */
export function pathOnOneSide(path, end) {
  const next = end === "from" ? upstreamEdges : downstreamEdges;
  /** @param {(edge: ColumnEdge) => boolean} isFollowed @param {(edge: ColumnEdge) => boolean} isListed */
  const collect = (isFollowed, isListed) => {
    /** @type {Map<string, ColumnEdge[]>} */
    const found = new Map();
    const reached = new Set([path]);
    for (const edge of walk(reached, (own) => next(own).filter(isFollowed))) {
      reached.add(edge[end]);
      if (isListed(edge)) addEdge(found, edge[end], edge);
    }
    return found;
  };
  const isDirect = (/** @type {ColumnEdge} */ edge) => edge.isDirect;
  const direct = collect(isDirect, isDirect);
  const carriesValues = new Set([...direct.values()].flat());
  const indirect = collect(
    () => true,
    (edge) => !carriesValues.has(edge),
  );
  return { direct, indirect };
}

/** Every node upstream or downstream, the nearest first. @param {GraphNode} node @param {typeof inputsOf} next */
export function nodesOnOneSide(node, next) {
  const reached = new Set(next(node));
  for (const other of walk(reached, next)) reached.add(other);
  return [...reached];
}

/** Also visits items that are added meanwhile. @template T, U @param {Set<T>} set @param {(item: T) => U[]} next */
function* walk(set, next) {
  for (const item of set) yield* next(item);
}

/**
 * A node, and the wanted nodes up to `depth` edges upstream or downstream. It takes at most `breadth` at each distance.
 * @param {GraphNode} node
 * @param {(other: GraphNode) => boolean} isWanted
 */
export function connectedNodes(node, isWanted = () => true, depth = Infinity, breadth = Infinity) {
  const reached = new Set([node]);
  for (const next of [inputsOf, readersOf]) {
    for (let [last, distance] = [[node], 0]; last.length && distance < depth; distance += 1) {
      last = [...new Set(last.flatMap(next))]
        .filter((other) => !reached.has(other) && isWanted(other))
        .slice(0, breadth);
      last.forEach((other) => reached.add(other));
    }
  }
  return reached;
}
