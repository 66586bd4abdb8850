// The details beside the graph: of the project, or of one node.
import { sliceCalendar } from "./calendar.js";
import { rowChart, timeline } from "./charts.js";
import { sqlLines, stepLine, writtenLines } from "./code.js";
import { columnList } from "./columns.js";
import { firstOf, fragment, html, prose } from "./elements.js";
import { blockedBy, data, stateOf, historyOf, inputsOf, lastRuns, readersOf, writtenOf } from "./model.js";
import { nodesOnOneSide } from "./path.js";
import { rejectList, runList } from "./runs.js";
import { ago, counted, exact, formatTime, size } from "./wording.js";

/** @typedef {import("./elements.js").Child} Child */
/** @typedef {import("./model.js").GraphNode} GraphNode */

const MAX_LINKS = 24;
const BANDS = ["raw", "trusted", "curated", "sinks"];

/** @type {Record<string, string>} */
const KINDS = { l1: "L1 table", l2: "L2 table" };

const KEYS = [
  ["/", "search"],
  ["← ↑ → ↓", "move between boxes; with Shift, pan"],
  ["Enter", "choose"],
  ["Esc", "step back"],
  ["+ − 0", "zoom and fit"],
];

/** Returns false if it has no content. @param {string} title @param {(Child | Child[])[]} content */
function section(title, ...content) {
  return content.flat().some(Boolean) && html("section", {}, html("h2", {}, title), ...content);
}

/** @param {GraphNode[]} all */
function links(all) {
  const link = (/** @type {GraphNode} */ { name, band }) =>
    html("a", { class: `chip ${band}`, href: fragment(name) }, name);
  return all.length > 0 && html("div", { class: "chips" }, firstOf(all, MAX_LINKS, link));
}

/** @param {(string[] | false | null | undefined)[]} all Pairs of a value and its meaning. */
function figures(all) {
  const shown = all.flatMap((pair) => (pair ? html("p", {}, html("b", {}, pair[0]), pair[1]) : []));
  return shown.length > 0 && html("div", { class: "figures" }, shown);
}

export function overview() {
  const count = (/** @type {string[]} */ kinds, /** @type {string} */ word) => {
    const found = data.nodes.filter((node) => kinds.includes(node.kind)).length;
    return found > 0 && [exact(found), found === 1 ? word : `${word}${word.endsWith("sh") ? "es" : "s"}`];
  };
  const runs = lastRuns();
  const inState = (/** @type {string} */ state) => data.nodes.filter((node) => stateOf(node)?.state === state);
  const order = (/** @type {{ band: string }} */ place) => BANDS.indexOf(place.band);
  const places = [...data.places]
    .sort((left, right) => order(left) - order(right))
    .map(({ name, band, deny, doc }) =>
      html(
        "li",
        {},
        html("span", { class: `chip ${band}` }, name),
        html("span", { class: "quiet" }, band === "sinks" ? "sink" : `${band} zone`),
        deny.map((label) => html("span", { class: "label" }, `no ${label}`)),
        doc && html("p", {}, prose(doc)),
      ),
    );
  return [
    html(
      "section",
      {},
      html("p", { class: "kind" }, "Project"),
      html("h1", {}, data.project),
      data.history && html("p", { class: "quiet" }, `As it stood at ${formatTime(data.history.time)}`),
      figures([
        count(["source"], "source"),
        count(["stream", "external"], "input"),
        count(["l1", "l2"], "table"),
        count(["publish"], "publish"),
      ]),
    ),
    section("Failed", links(inState("failed"))),
    section("Blocked", links(inState("blocked"))),
    section("Stale", links(inState("stale"))),
    section(
      "Last runs",
      runs.length ? timeline(runs) : html("p", { class: "quiet" }, "This page was made without a ledger of runs."),
    ),
    section("Zones and sinks", places.length > 0 && html("ul", { class: "places" }, places)),
    data.isLarge && section("Sources", links(data.nodes.filter((node) => node.kind === "source"))),
    section(
      "Keys",
      html(
        "dl",
        {},
        KEYS.flatMap(([key, action]) => [html("dt", {}, html("kbd", {}, key)), html("dd", {}, action)]),
      ),
    ),
  ];
}

/** @param {GraphNode} node @param {string | null} chosen A column's name. */
export function details(node, chosen) {
  const history = historyOf(node);
  const nodeRuns = history?.turns ?? [];
  const rejects = history?.rejects ?? [];
  return [
    html(
      "section",
      {},
      html("p", { class: `kind ${node.band}` }, KINDS[node.kind] ?? node.kind),
      html("h1", { tabindex: -1 }, node.name),
      node.doc && html("p", { class: "doc" }, prose(node.doc)),
      stateSummary(node),
      html(
        "dl",
        {},
        node.facts.flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]),
      ),
    ),
    section("Columns", columnList(node, chosen)),
    section(node.sql ? "SQL" : "Steps", definition(node)),
    section("Slices", history?.calendar?.slices.length ? sliceCalendar(history.calendar) : null),
    section(
      "Rows",
      nodeRuns.length > 1 &&
        nodeRuns.some((nodeRun) => nodeRun.inserted !== undefined) &&
        rowChart(nodeRuns, history?.size?.rows),
    ),
    section("Rejects", rejects.length > 0 && rejectList(node, rejects, rejects[0].total)),
    section("Last runs", nodeRuns.length > 0 && runList(node, nodeRuns)),
    section("Reads", neighbours(node, inputsOf, "Further upstream")),
    section("Used by", neighbours(node, readersOf, "Further downstream")),
  ];
}

/** @param {GraphNode} node @param {typeof inputsOf} next @param {string} title Of those that are not next to it. */
function neighbours(node, next, title) {
  const nearest = new Set(next(node));
  const further = links(nodesOnOneSide(node, next).filter((other) => !nearest.has(other)));
  return [links([...nearest]), further && html("h3", {}, title), further];
}

/** A rule as it was written and as it was compiled, or a stream's query. @param {GraphNode} node */
function definition(node) {
  // Only a stream's query can still have its own lines in the plan.
  const hasLines = !writtenOf(node).length && node.sql?.includes("\n");
  const sql = node.sql ? (hasLines ? writtenLines(node.sql) : sqlLines(node.sql)) : [];
  const lines = [...sql, ...node.steps.map(stepLine)];
  const compiled = lines.length > 0 && html("div", { class: "code" }, lines);
  const written = writtenOf(node).flatMap(({ place, text }) => [
    html("p", { class: "place quiet" }, place),
    html("div", { class: "code as-written" }, writtenLines(text, place.endsWith(".sql"))),
  ]);
  if (!written.length) return [compiled];
  return [...written, compiled && html("details", {}, html("summary", {}, "As compiled"), compiled)];
}

/** @param {GraphNode} node */
function stateSummary(node) {
  const [state, history] = [stateOf(node), historyOf(node)];
  if (!state || !history) return [];
  const written = history.turns.findLast((nodeRun) => nodeRun.done > 0);
  const blocked = links(blockedBy(node));
  return [
    html(
      "p",
      { class: "standing" },
      html("b", { class: `state ${state.state}` }, state.word),
      state.reason && html("span", {}, prose(state.reason)),
      written && html("span", { class: "quiet", title: formatTime(written.finish) }, `written ${ago(written.finish)}`),
      history.size &&
        html("span", { class: "quiet" }, `${counted(history.size.rows, "row")}, ${size(history.size.bytes)}`),
    ),
    state.error && html("p", { class: "error" }, prose(state.error)),
    blocked && html("div", { class: "blocks" }, html("p", { class: "quiet" }, "This failure blocks"), blocked),
  ];
}
