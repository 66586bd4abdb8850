// A node's last runs and its rejects, in the panel.
import { firstOf, fragment, html, prose } from "./elements.js";
import { historyOf } from "./model.js";
import { counted, duration, exact, formatTime } from "./wording.js";

/** @typedef {import("./model.js").GraphNode} GraphNode */
/** @typedef {import("./model.js").NodeRun} NodeRun */

const MAX_RUNS = 8;

/** @param {GraphNode} node @param {import("./model.js").Reject[]} rejects @param {number} total */
export function rejectList(node, rejects, total) {
  /** @param {import("./model.js").Reject} reject */
  const item = ({ owner = node.name, file, line, column_name, reason }) => {
    const place = [file, line && `line ${line}`, column_name && `column ${column_name}`].filter(Boolean).join(", ");
    const input = owner !== node.name && [place ? ", in " : "In ", html("a", { href: fragment(owner) }, owner)];
    return html("li", {}, prose(reason), html("p", { class: "quiet" }, place, input));
  };
  const summary = counted(total, "rejected row") + (total > rejects.length ? `, ${rejects.length} of them here` : "");
  const owners = [...new Set(rejects.map(({ owner = node.name }) => `'${owner.replaceAll("'", "''")}'`))];
  return [
    html("p", { class: "quiet" }, `${summary}.`),
    html("ul", { class: "rejects" }, rejects.map(item)),
    html(
      "p",
      { class: "quiet" },
      prose("To see the records, give this to `elt query`: "),
      html("code", { class: "query" }, `select * from elt.rejects where node in (${owners.join(", ")})`),
    ),
  ];
}

/** @param {GraphNode} node @param {NodeRun[]} nodeRuns */
export function runList(node, nodeRuns) {
  const items = firstOf(nodeRuns.toReversed(), MAX_RUNS, (nodeRun) => runItem(node, nodeRun));
  return html("ul", { class: "node-runs" }, items);
}

/** @param {GraphNode} node @param {NodeRun} nodeRun */
function runItem(node, nodeRun) {
  const { start, finish, status, done, read, rejected, inserted, updated, deleted, error } = nodeRun;
  /** @param {string} name @param {number | undefined} count */
  const figure = (name, count) => count !== undefined && html("span", {}, `${name} `, html("b", {}, exact(count)));
  const isRule = node.kind === "l1" || node.kind === "l2";
  // One run may commit the slices that another has counted.
  const hasNetChange = isRule && !historyOf(node)?.calendar;
  const rejects = html("div", { class: "run-rejects", hidden: true }, rejected ? runRejects(node, nodeRun) : []);
  const opener = html("button", { "aria-expanded": false }, figure("Rejected", rejected));
  opener.addEventListener("click", () => {
    opener.setAttribute("aria-expanded", String(!rejects.toggleAttribute("hidden")));
    rejects.scrollIntoView({ block: "nearest" });
  });
  return html(
    "li",
    {},
    html(
      "p",
      {},
      html("i", { class: `dot ${status}`, role: "img", "aria-label": status }),
      formatTime(start),
      html("span", { class: "quiet" }, status === "succeeded" ? "" : `${status}, `, duration(finish - start)),
    ),
    html(
      "p",
      { class: "counts" },
      node.kind === "stream" && figure("Batches", done),
      figure("Read", read),
      figure("Inserted", inserted),
      figure("Updated", updated || undefined),
      figure(isRule ? "Deleted or replaced" : "Deleted", deleted || undefined),
      Boolean(deleted) && hasNetChange && figure("Net change", (inserted ?? 0) - (deleted ?? 0)),
      Boolean(rejected) && opener,
    ),
    rejects,
    error && html("p", { class: "quiet failure" }, prose(error)),
  );
}

/** @param {GraphNode} node @param {NodeRun} nodeRun */
function runRejects(node, { rejects, rejected = 0 }) {
  if (rejects) return rejectList(node, rejects, Math.max(rejected, rejects.length));
  const reason =
    `A row is listed under the last run that rejected it, and the page lists the rows of ${MAX_RUNS} runs. ` +
    "`elt.rejects` has the others.";
  return [html("p", { class: "quiet" }, prose(`No rows are listed for this run. ${reason}`))];
}
