// The data that `elt docs` puts in the page. Times are milliseconds from 1970.
import { byId } from "./elements.js";

/**
 * @typedef {object} Column
 * @property {string} name
 * @property {string} type
 * @property {string | null} doc
 * @property {string[]} labels
 * @property {{ field: string, position: number | null, names: string[] }[]} inSource What the source calls it, or a
 *   `field` of its struct such as `.city`, where that differs.
 * @property {boolean} isKey
 * @property {string[]} direct Each `node.column` that its values are computed from.
 * @property {string[]} indirect Each one that only chooses or orders its values.
 */

/**
 * @typedef {object} GraphNode A source, or a node of the plan.
 * @property {string} name
 * @property {string} kind
 * @property {string} caption
 * @property {string | null} doc
 * @property {string[]} inputs
 * @property {Column[]} columns
 * @property {string[]} pickers Each `node.column` that filters, joins or groups its rows.
 * @property {[string, string][]} facts
 * @property {string | null} sql
 * @property {string[]} steps
 * @property {string} band
 * @property {number} rank
 * @property {number} y
 * @property {number[]} lanes
 */

/**
 * @typedef {object} NodeRun What one run did for one node.
 * @property {string} run
 * @property {number} start
 * @property {number} finish
 * @property {string} status
 * @property {number} done How many attempts succeeded.
 * @property {number} [read]
 * @property {number} [rejected]
 * @property {number} [inserted]
 * @property {number} [updated]
 * @property {number} [deleted]
 * @property {string} [error]
 * @property {Reject[]} [rejects] The first rows that it rejected.
 */

/** @typedef {{ number: number, start: string, status: string, rows?: number }} Slice */
/** @typedef {{ by: "hour" | "day" | "month", slices: Slice[] }} Calendar */

/**
 * @typedef {object} Reject
 * @property {string} [owner] The node that `elt.rejects` lists it under. Only a run's rejects have it.
 * @property {string} [file]
 * @property {number} [line]
 * @property {string} [column_name]
 * @property {string} reason
 */

/** @typedef {{ place: string, text: string, uses: string[] }} Written A rule, steps, a function or a `.sql` file. */

/**
 * @typedef {object} State
 * @property {string} state The CSS class that sets its colour.
 * @property {string} word
 * @property {string | null} reason
 * @property {string | null} error
 * @property {string[]} blockedBy The failed nodes that prevent it from running.
 */

/**
 * @typedef {object} NodeHistory
 * @property {NodeRun[]} turns Its last runs, the oldest first.
 * @property {(Reject & { total: number })[]} rejects
 * @property {Calendar | null} calendar
 * @property {{ rows: number, bytes: number } | null} size
 * @property {State | null} state
 */

/**
 * @type {{
 *   project: string,
 *   places: { name: string, band: string, deny: string[], doc: string | null }[],
 *   bands: { name: string, first: number, last: number }[],
 *   nodes: GraphNode[],
 *   written: Record<string, Written>,
 *   isLarge: boolean,
 *   history: { time: number, nodes: Record<string, NodeHistory> } | null,
 * }}
 */
export const data = JSON.parse(byId("data").textContent ?? "");

export const nodes = new Map(data.nodes.map((node) => [node.name, node]));
const histories = new Map(Object.entries(data.history?.nodes ?? {}));

/** @type {Map<string, GraphNode[]>} */
const readers = new Map(data.nodes.map((node) => [node.name, []]));
data.nodes.forEach((node) => node.inputs.forEach((input) => readers.get(input)?.push(node)));

/** @param {GraphNode} node */
export const inputsOf = (node) => node.inputs.flatMap((name) => nodes.get(name) ?? []);

/** @param {{ name: string }} node */
export const readersOf = (node) => readers.get(node.name) ?? [];

/** @param {GraphNode} node */
export const historyOf = (node) => histories.get(node.name);

/** A node's name has one dot at most, and a column's may have more. @param {string} path */
export function splitPath(path) {
  const dot = path.indexOf(".", path.indexOf(".") + 1);
  return dot < 0 ? { name: path, column: null } : { name: path.slice(0, dot), column: path.slice(dot + 1) };
}

/** @param {string} path */
export function columnAt(path) {
  const { name, column } = splitPath(path);
  return nodes.get(name)?.columns.find((own) => own.name === column);
}

/** A rule's text, and then that of everything that it uses. @param {GraphNode} node */
export function writtenOf(node) {
  const keys = new Set([`rule ${node.name}`]);
  for (const key of keys) data.written[key]?.uses.forEach((used) => keys.add(used));
  return [...keys].flatMap((key) => data.written[key] ?? []);
}

/** @param {GraphNode} node */
export const stateOf = (node) => historyOf(node)?.state ?? null;

/** The nodes that cannot run until this one has recovered. @param {GraphNode} node */
export const blockedBy = (node) => data.nodes.filter((other) => stateOf(other)?.blockedBy.includes(node.name));

/** @typedef {{ start: number, finish: number, status: string, nodeRuns: [GraphNode, NodeRun][] }} Run */

/** The last runs, the oldest first. A node's own list may include older runs. */
export function lastRuns() {
  /** @type {Map<string, Run>} */
  const runs = new Map();
  for (const node of data.nodes) {
    for (const nodeRun of historyOf(node)?.turns ?? []) {
      const run = runs.get(nodeRun.run) ?? {
        start: nodeRun.start,
        finish: nodeRun.finish,
        status: "succeeded",
        nodeRuns: [],
      };
      run.start = Math.min(run.start, nodeRun.start);
      run.finish = Math.max(run.finish, nodeRun.finish);
      if (run.status !== "failed" && nodeRun.status !== "succeeded") run.status = nodeRun.status;
      run.nodeRuns.push([node, nodeRun]);
      runs.set(nodeRun.run, run);
    }
  }
  return [...runs.values()].sort((left, right) => left.start - right.start).slice(-30);
}
