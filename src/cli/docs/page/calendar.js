// The calendar of a rule's slices. A line is a day of hours, a month of days or a year of months.
import { legend } from "./charts.js";
import { html } from "./elements.js";
import { counted } from "./wording.js";

/** @typedef {import("./model.js").Slice} Slice */

const DAY = 86_400_000;

/**
 * @typedef {object} CalendarKind
 * @property {string} unit What one line of the calendar is.
 * @property {number} across How many cells fit side by side.
 * @property {(number: number) => number} time When the slice with this number starts.
 * @property {(time: Date) => number[]} line The numbers of the first slices of this time's line and of the next one.
 */

/** @type {Record<string, CalendarKind>} */
const CALENDARS = {
  hour: {
    unit: "day",
    across: 12,
    time: (number) => (number * DAY) / 24,
    line: (time) => [0, 1].map((next) => 24 * (Math.floor(time.getTime() / DAY) + next)),
  },
  day: {
    unit: "month",
    across: 11,
    time: (number) => number * DAY,
    line: (time) => [0, 1].map((next) => new Date(time).setUTCMonth(time.getUTCMonth() + next, 1) / DAY),
  },
  month: {
    unit: "year",
    across: 12,
    time: (number) => Date.UTC(1970, number),
    line: (time) => [0, 1].map((next) => 12 * (time.getUTCFullYear() - 1970 + next)),
  },
};

/** @param {Slice} slice */
function sliceContent({ status, rows }) {
  return status !== "succeeded" ? status : rows === undefined ? "staged" : counted(rows, "row");
}

/** @param {import("./model.js").Calendar} calendar */
export function sliceCalendar({ by, slices }) {
  const { unit, across, time, line } = CALENDARS[by];
  /** The line's name and the cell's, such as `2025-03` and `04`. @param {number} number */
  const namesOf = (number) => {
    const [, year, month, day, hour] = /^(.+)-(..)-(..)T(..)/.exec(new Date(time(number)).toISOString()) ?? [];
    return { hour: [`${year}-${month}-${day}`, hour], day: [`${year}-${month}`, day], month: [year, month] }[by];
  };
  /** @type {Map<number, Slice>} */
  const numbered = new Map();
  // A failed slice is also listed as missing. Show the failure.
  slices.forEach((slice) => numbered.get(slice.number)?.status !== "failed" && numbered.set(slice.number, slice));
  const numbers = [...numbered.keys()].sort((left, right) => left - right);
  const maxRows = Math.max(1, ...slices.map((slice) => slice.rows ?? 0));

  const readout = html("p", { class: "readout", role: "status" });
  /** @type {Map<number, HTMLElement>} */
  const buttons = new Map();
  let chosen = numbers[numbers.length - 1];
  const dateOf = (/** @type {number} */ number) =>
    by === "hour" ? `${namesOf(number).join(" ")}:00 UTC` : namesOf(number).join("-");
  /** @param {Slice} slice */
  const choose = (slice) => {
    for (const [number, isChosen] of /** @type {const} */ ([
      [chosen, false],
      [slice.number, true],
    ])) {
      buttons.get(number)?.setAttribute("aria-pressed", String(isChosen));
      buttons.get(number)?.setAttribute("tabindex", isChosen ? "0" : "-1");
    }
    chosen = slice.number;
    readout.replaceChildren(html("b", {}, dateOf(chosen)), `: ${sliceContent(slice)}`);
  };
  /** @param {number} number */
  const cell = (number) => {
    const [slice, label] = [numbered.get(number), String(Number(namesOf(number)[1]))];
    if (!slice) return html("i", { "aria-hidden": true }, label);
    const title = `${dateOf(number)}: ${sliceContent(slice)}`;
    const style = slice.status === "succeeded" ? `--strength: ${18 + (32 * (slice.rows ?? 0)) / maxRows}%` : null;
    const button = html("button", { class: slice.status, title, "aria-label": title, style, tabindex: -1 }, label);
    button.addEventListener("click", () => choose(slice));
    buttons.set(number, button);
    return button;
  };

  const lineOf = (/** @type {number} */ number) => line(new Date(time(number)));
  const firsts = [...new Set(numbers.map((number) => lineOf(number)[0]))].reverse();
  const lines = firsts.flatMap((first, index) => {
    const [end, later] = [lineOf(first)[1], firsts[index - 1]];
    const cells = Array.from({ length: end - first }, (_, offset) => cell(first + offset));
    const gap = end < later ? [...new Set([end, later - 1].map((number) => namesOf(number)[0]))] : null;
    return [
      gap && html("p", { class: "gap" }, `${gap.join(" to ")}: no slices recorded`),
      html("span", {}, namesOf(first)[0]),
      html("div", {}, cells),
    ];
  });
  const attributes = { class: "calendar", style: `--across: ${across}`, role: "group" };
  const grid = html("div", { ...attributes, "aria-label": `Slices of each ${unit}` }, lines);
  grid.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[event.key];
    if (!step) return;
    event.preventDefault();
    const next =
      step > 0 ? numbers.find((own) => own >= chosen + step) : numbers.findLast((own) => own <= chosen + step);
    buttons.get(next ?? chosen)?.click();
    buttons.get(chosen)?.focus();
  });
  buttons.get(chosen)?.click();
  return [
    readout,
    grid,
    legend([
      ["succeeded", "built, stronger with more rows"],
      ["missing", "to do"],
      ["failed", "failed"],
    ]),
  ];
}
