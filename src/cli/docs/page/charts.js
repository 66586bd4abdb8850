// Charts of the ledger's data: runs and row counts.
import { classes, firstOf, fragment, html, svg } from "./elements.js";
import { counted, duration, exact, formatTime } from "./wording.js";

/** @typedef {import("./model.js").NodeRun} NodeRun */

const MAX_BARS = 60;

/**
 * A bar for each run, whose height is the run's duration. The selected run's nodes are listed below the bars.
 * @param {import("./model.js").Run[]} runs
 */
export function timeline(runs) {
  const longest = Math.max(1, ...runs.map((run) => run.finish - run.start));
  const detail = html("div");
  const buttons = runs.map((run) => {
    const label = `${formatTime(run.start)}: ${run.status} after ${duration(run.finish - run.start)}`;
    const bar = html("i", { class: run.status, style: `height: ${12 + (88 * (run.finish - run.start)) / longest}%` });
    const button = html("button", { title: label, "aria-label": label }, bar);
    button.addEventListener("click", () => {
      buttons.forEach((other) => other.setAttribute("aria-pressed", String(other === button)));
      detail.replaceChildren(html("p", { class: "quiet" }, label), gantt(run));
    });
    return button;
  });
  buttons.at(-1)?.click();
  return [html("div", { class: "runs" }, buttons), detail];
}

/** @param {import("./model.js").Run} run */
function gantt({ start, finish, nodeRuns }) {
  const percentage = (/** @type {number} */ time) => `${(100 * time) / Math.max(1, finish - start)}%`;
  const priority = (/** @type {NodeRun} */ nodeRun) =>
    nodeRun.status === "succeeded" ? nodeRun.finish - nodeRun.start : finish;
  const sorted = nodeRuns.toSorted(([, left], [, right]) => priority(right) - priority(left));
  const inOrder = [sorted.slice(0, MAX_BARS), sorted.slice(MAX_BARS)].flatMap((part) =>
    part.sort(([, left], [, right]) => left.start - right.start),
  );
  const rows = firstOf(inOrder, MAX_BARS, ([node, nodeRun]) => {
    const style = `left: ${percentage(nodeRun.start - start)}; width: ${percentage(nodeRun.finish - nodeRun.start)}`;
    return html(
      "a",
      { href: fragment(node.name), title: `${node.name}: ${nodeRun.status}` },
      html("span", {}, node.name),
      html("span", { class: "track" }, html("i", { class: nodeRun.status, style })),
      html("span", { class: "quiet" }, duration(nodeRun.finish - nodeRun.start)),
    );
  });
  return html("div", { class: "gantt" }, rows);
}

/**
 * The rows that each run wrote, and below the axis those that it deleted. Given the table's current row count,
 * it also shows the count after each run.
 * @param {NodeRun[]} nodeRuns
 * @param {number | undefined} rows
 */
export function rowChart(nodeRuns, rows) {
  const written = nodeRuns.map((nodeRun) => (nodeRun.inserted ?? 0) + (nodeRun.updated ?? 0));
  const totals = rows === undefined ? [] : [rows];
  for (const nodeRun of totals.length ? nodeRuns.slice(1).reverse() : []) {
    totals.unshift(Math.max(0, totals[0] - (nodeRun.inserted ?? 0) + (nodeRun.deleted ?? 0)));
  }
  const deleted = nodeRuns.map((nodeRun) => nodeRun.deleted ?? 0);
  const [maxRows, maxDeleted] = [Math.max(1, ...written, ...totals), Math.max(...deleted)];
  const left = 14 + 7 * exact(Math.max(maxRows, maxDeleted)).length;
  const [width, height] = [368 - left, 84];
  // A few deletions among many rows still get a bar that can be seen.
  const below = maxDeleted && Math.min(height - 14, Math.max(14, (height * maxDeleted) / (maxRows + maxDeleted)));
  const step = width / nodeRuns.length;
  const x = (/** @type {number} */ index) => left + (index + 0.5) * step;
  const y = (/** @type {number} */ count) =>
    8 + height - below - count * (count < 0 ? below / maxDeleted : (height - below) / maxRows);
  const bars = nodeRuns.flatMap((nodeRun, index) => {
    const [barWidth, top] = [Math.min(22, step * 0.7), Math.min(y(written[index]), y(0) - 2)];
    const shape = { x: x(index) - barWidth / 2, y: top, width: barWidth, height: y(0) - top, rx: 2 };
    const label = `${formatTime(nodeRun.start)}: ${counted(written[index], "row")} written`;
    const title = svg("title", {}, totals.length ? `${label}, ${counted(totals[index], "row")} in all` : label);
    const bar = svg("rect", { ...shape, class: classes("bar", nodeRun.status === "failed" && "failed") }, title);
    if (!deleted[index]) return [bar];
    const deletion = { ...shape, y: y(0), height: Math.max(2, y(-deleted[index]) - y(0)), class: "bar deleted" };
    const deletionLabel = `${formatTime(nodeRun.start)}: ${counted(deleted[index], "row")} deleted`;
    return [bar, svg("rect", deletion, svg("title", {}, deletionLabel))];
  });
  const axis = [...(maxDeleted ? [-maxDeleted] : []), 0, maxRows].flatMap((count) => [
    svg("path", { class: "rule", d: `M${left} ${y(count)}h${width}` }),
    svg("text", { x: left - 6, y: y(count) + 4, "text-anchor": "end" }, exact(count)),
  ]);
  const chart = svg(
    "svg",
    { class: "chart", viewBox: "0 0 370 114", role: "img", "aria-label": "Rows in each run" },
    axis,
    bars,
    svg("polyline", { points: totals.map((count, index) => `${x(index)},${y(count)}`).join(" ") }),
    totals.map((count, index) => svg("circle", { cx: x(index), cy: y(count), r: 2.5 })),
    svg("text", { x: left, y: 110 }, formatTime(nodeRuns[0].start)),
    nodeRuns.length > 1 &&
      svg("text", { x: left + width, y: 110, "text-anchor": "end" }, formatTime(nodeRuns[nodeRuns.length - 1].start)),
  );
  const meanings = [
    ["written", "written by the run"],
    ...(maxDeleted ? [["deleted", "deleted or replaced"]] : []),
    ...(totals.length ? [["total", "in the table"]] : []),
  ];
  return [chart, legend(meanings)];
}

/** @param {string[][]} entries Pairs of a CSS class and its meaning. */
export function legend(entries) {
  const entry = (/** @type {string[]} */ [kind, meaning]) => html("span", {}, html("i", { class: kind }), meaning);
  return html("p", { class: "legend" }, entries.map(entry));
}
