// Finds nodes and columns by name, name in the source, label or description.
import { sourceNames } from "./columns.js";
import { byId, fragment, html } from "./elements.js";
import { data } from "./model.js";
import { counted } from "./wording.js";

/** Results are drawn this many at a time, as the user scrolls or moves through them. */
const RESULTS_AT_ONCE = 500;

const field = /** @type {HTMLInputElement} */ (byId("search"));
const results = byId("results");
let active = 0;
/** @type {typeof entries} */
let matching = [];

/**
 * @param {string} path
 * @param {string[]} names Its own name first, and then those in the source.
 * @param {string} band
 * @param {string} note
 * @param {(string | null)[]} more
 * @param {string} detail
 */
function entry(path, names, band, note, more, detail = "") {
  const [name, text] = [path.toLowerCase(), [path, ...names, ...more].join(" ").toLowerCase()];
  return { path, own: names.map((own) => own.toLowerCase()), name, text, band, note, detail };
}

// Among equally good matches, nodes come first.
const entries = [
  ...data.nodes.map(({ name, band, kind, doc, caption }) =>
    entry(name, [name.slice(name.indexOf(".") + 1)], band, kind, [doc, kind === "publish" ? caption : ""]),
  ),
  ...data.nodes.flatMap((node) =>
    node.columns.map((column) => {
      const { name, type, labels, doc, inSource } = column;
      const marks = labels.map((label) => `@${label}`);
      const [names, note] = [[name, ...inSource.flatMap((own) => own.names)], [...marks, type].join(" ")];
      return entry(`${node.name}.${name}`, names, node.band, note, [doc, ...marks], sourceNames(column).join(". "));
    }),
  ),
];

/** @param {string} query */
function matches(query) {
  const words = query.split(/\s+/);
  /** @type {(typeof entries)[]} */
  const tiers = [[], [], [], []];
  for (const found of entries.filter(({ text }) => words.every((word) => text.includes(word)))) {
    const { own, name } = found;
    const tests = [
      own.includes(query) || name === query,
      own.some((one) => one.startsWith(query)),
      own.some((one) => one.includes(query)),
      true,
    ];
    tiers[tests.indexOf(true)].push(found);
  }
  return tiers.flat();
}

/** @param {boolean} isOpen */
function setOpen(isOpen) {
  results.hidden = !isOpen;
  field.setAttribute("aria-expanded", String(isOpen));
}

const options = results.getElementsByTagName("a");

/** Draws more results, until at least `count` are drawn. @param {number} count */
function drawResults(count) {
  const drawn = options.length;
  if (count <= drawn) return;
  for (const [index, { path, band, note, detail }] of matching.slice(drawn, count + RESULTS_AT_ONCE - 1).entries()) {
    const place = {
      id: `result-${drawn + index}`,
      "aria-posinset": drawn + index + 1,
      "aria-setsize": matching.length,
    };
    const attributes = { ...place, class: band, role: "option", href: fragment(path), tabindex: -1 };
    const name = html("span", {}, path, detail && html("small", {}, detail));
    results.append(html("a", attributes, name, html("code", {}, note)));
  }
}

/** @param {number} index */
function activate(index) {
  options[active]?.setAttribute("aria-selected", "false");
  active = (index + matching.length) % Math.max(matching.length, 1);
  drawResults(active + 1);
  options[active]?.setAttribute("aria-selected", "true");
  field.setAttribute("aria-activedescendant", options[active]?.id ?? "");
  options[active]?.scrollIntoView({ block: "nearest" });
}

function showResults() {
  const query = field.value.trim().toLowerCase();
  matching = query ? matches(query) : [];
  const count = matching.length ? counted(matching.length, "result") : "Nothing matches.";
  results.replaceChildren(html("p", { class: "quiet" }, count));
  setOpen(query !== "");
  activate(0);
  results.scrollTop = 0;
}

results.addEventListener("scroll", () => {
  if (results.scrollTop + 3 * results.clientHeight > results.scrollHeight) drawResults(options.length + 1);
});
field.addEventListener("input", showResults);
field.addEventListener("focus", showResults);
field.addEventListener("blur", () => setOpen(false));
field.addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step) activate(active + step);
  else if (event.key === "Enter") options[active]?.click();
  else if (event.key === "Escape") field.blur();
  else return;
  event.preventDefault();
});
// The field keeps the focus until the click has come.
results.addEventListener("mousedown", (event) => event.preventDefault());
results.addEventListener("click", (event) => {
  if (!(event.target instanceof Element && event.target.closest("a"))) return;
  field.value = "";
  field.blur();
});
