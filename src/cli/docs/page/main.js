// Updates the page when the URL's fragment changes, or a button or key is pressed.
import { READABLE_SCALE, fitArea, fitsInView, follow, frame, hasUserZoom } from "./camera.js";
import { pan, reveal, viewportSize, zoom } from "./camera.js";
import { byId, fragment } from "./elements.js";
import { areaInBox, areaOf, draw } from "./graph.js";
import { data, nodes, splitPath } from "./model.js";
import { details, overview } from "./panel.js";
import { isRead } from "./path.js";
import { MIN_NAME_SIZE, compose } from "./scene.js";
import "./search.js";
import { switchTheme } from "./theme.js";
import { counted } from "./wording.js";

/** @type {import("./scene.js").View} */
const view = { node: null, column: null, isNear: data.isLarge, withIndirect: !data.isLarge, opened: new Set() };
/** Null until the user turns the neighbourhood view on or off. @type {boolean | null} */
let wantsNear = data.isLarge || null;
/** @type {import("./scene.js").Scene} */
let scene;
/** The message to show if the fragment names a node or column that does not exist. */
let notice = "";
/** The node that is chosen, or else the one that was chosen last. @type {string | undefined} */
let lastChosen;

function readFragment() {
  // Unlike `decodeURIComponent`, this accepts a stray `%`.
  const text = new URLSearchParams(`path=${location.hash.slice(1).replace(/[+&]/g, encodeURIComponent)}`).get("path");
  const { name, column } = splitPath(text ?? "");
  view.node = nodes.get(name) ?? null;
  // A column such as `_file` is not listed, and has a path only where a rule reads it.
  const isKnown = view.node?.columns.some((own) => own.name === column) || isRead(`${name}.${column}`);
  view.column = isKnown ? column : null;
  view.opened.clear();
  lastChosen = view.node?.name ?? lastChosen;
  if (!view.node) notice = name && `The project has no node ${name}.`;
  else notice = column && !isKnown ? `${name} has no column ${column}.` : "";
}

/** The boxes of the lit path, or else all of them. */
function pathBoxes() {
  return [...scene.boxes.values()].filter((box) => !view.node || box.isHighlighted);
}

/** Whether a column's path is too spread out to be read at once, unless the boxes between its own are left out. */
function isPathScattered() {
  if (view.column === null) return false;
  const lit = [...compose({ ...view, isNear: false }, viewportSize()).boxes.values()].filter(
    (box) => box.isHighlighted,
  );
  const { top, bottom } = areaOf(lit);
  return lit.length < nodes.size && (bottom - top) * READABLE_SCALE > viewportSize().height;
}

/**
 * Draws the graph. The box of `steady` stays where it is on the screen. Returns whether both layouts have that box.
 * @param {string | undefined} steady
 */
function renderGraph(steady) {
  const before = scene?.boxes.get(steady ?? "");
  scene = compose(view, viewportSize());
  draw(scene, view);
  const after = scene.boxes.get(steady ?? "");
  if (before && after) follow(areaOf([before]), areaOf([after]));
  byId("near").setAttribute("aria-pressed", String(wantsNear ?? view.isNear));
  byId("indirect").setAttribute("aria-pressed", String(view.withIndirect));
  return Boolean(before && after);
}

/** Draws the graph, and moves it so that what is chosen can be read. @param {boolean} isAnimated */
function showGraph(isAnimated) {
  view.isNear = data.isLarge || (view.node !== null && (wantsNear ?? isPathScattered()));
  const isSteady = renderGraph(lastChosen);
  const boxes = pathBoxes();
  byId("hint").textContent = hint();
  if (!boxes.length) return;
  const box = scene.boxes.get((view.node ?? scene.centre)?.name ?? "") ?? boxes[0];
  const focus = areaInBox(box, view.column);
  const minScale = view.node || scene.centre ? READABLE_SCALE : MIN_NAME_SIZE / scene.farNameSize;
  if (!isSteady || !hasUserZoom()) frame(areaOf(boxes), focus, minScale, isAnimated);
  else if (view.node) reveal(focus);
  if (!fitsInView(areaOf(boxes))) byId("hint").append(" Drag to see more.");
}

function renderPanel() {
  const panel = byId("panel");
  const scrolled = panel.dataset.node === (view.node?.name ?? "") ? panel.scrollTop : 0;
  const content = view.node ? details(view.node, view.column) : overview();
  panel.replaceChildren(...content.flatMap((part) => part || []));
  panel.dataset.node = view.node?.name ?? "";
  panel.scrollTop = scrolled;
  // The second call wins where the path is longer than the panel.
  panel.querySelector(".column.chosen")?.scrollIntoView({ block: "nearest" });
  panel.querySelector(".column.chosen > a")?.scrollIntoView({ block: "nearest" });
  document.title = view.node ? `${view.node.name} · ${data.project}` : data.project;
}

/**
 * Runs `render`, which may replace the element that has the focus, and then focuses its successor.
 * @param {() => void} render
 */
function keepingFocus(render) {
  const focused = document.activeElement;
  const [isInGraph, isInPanel] = ["#world", "#panel"].map((area) => focused?.closest(area));
  render();
  if (focused !== document.body && focused?.isConnected) return;
  const path = focused?.getAttribute("data-path");
  const same = splitPath(path ?? "").name === view.node?.name && linkTo(isInPanel ? "panel" : "world", path);
  // From a column in the panel, Tab goes on through its path.
  const column = !isInGraph && byId("panel").querySelector(".column.chosen > a");
  const successor = column || same || (isInPanel && byId("panel").querySelector("h1[tabindex]"));
  const target = successor || linkTo("world", view.node?.name);
  if (target instanceof HTMLElement) target.focus({ preventScroll: true });
}

function hint() {
  const near = view.node ? "" : `, near ${scene.centre?.name}`;
  const part = scene.centre && `${scene.boxes.size} of ${counted(nodes.size, "node")}${near}.`;
  const lines = scene.columnEdges?.some((edge) => !edge.isDirect)
    ? "Solid lines carry values. Dashed ones filter, join or group."
    : "Lines carry values.";
  const next =
    view.column !== null ? lines : view.node ? "Choose a column to highlight its path." : "Choose a node, or search.";
  return nodes.size ? [notice, part, next].filter(Boolean).join(" ") : "The project has no nodes yet.";
}

/** @param {string} area @param {string | null | undefined} path */
function linkTo(area, path) {
  return [...byId(area).querySelectorAll("a")].find((link) => path && link.dataset.path === path);
}

function fit() {
  const boxes = view.column === null ? [...scene.boxes.values()] : pathBoxes();
  if (boxes.length) fitArea(areaOf(boxes));
  byId("hint").textContent = hint();
}

/** Moves the focus along an edge, or within a rank. @param {number} right @param {number} down */
function moveFocus(right, down) {
  const name = splitPath(document.activeElement?.closest("#world a")?.getAttribute("data-path") ?? "").name;
  const from = scene.boxes.get(name);
  const all = [...scene.boxes.values()];
  let to = scene.boxes.get((view.node ?? scene.centre)?.name ?? "") ?? all[0];
  if (from) {
    const isNext = (/** @type {typeof from} */ box) => {
      if (down) return box.rank === from.rank && Math.sign(box.top - from.top) === down;
      return right > 0 ? box.node.inputs.includes(name) : from.node.inputs.includes(box.node.name);
    };
    to = all.filter(isNext).sort((one, other) => Math.abs(one.top - from.top) - Math.abs(other.top - from.top))[0];
  }
  if (!to) return;
  linkTo("world", to.node.name)?.focus({ preventScroll: true });
  reveal(areaOf([to]));
}

/** @param {() => void} change */
function changeView(change) {
  change();
  view.opened.clear();
  keepingFocus(() => showGraph(true));
}

/** Opens or closes the list of a box's columns. @param {string} name */
function toggleBox(name) {
  if (!view.opened.delete(name)) view.opened.add(name);
  renderGraph(name);
  const button = [...byId("world").querySelectorAll("button")].find((own) => own.dataset.node === name);
  const box = scene.boxes.get(name);
  button?.focus({ preventScroll: true });
  if (box) reveal(areaOf([box]));
}

/** Each button, the keys that do the same, and what they do. @type {[string, string, () => void][]} */
const COMMANDS = [
  ["near", "n", () => changeView(() => (wantsNear = !(wantsNear ?? view.isNear)))],
  ["indirect", "j", () => changeView(() => (view.withIndirect = !view.withIndirect))],
  ["theme", "t", switchTheme],
  ["closer", "+=", () => zoom(1.25)],
  ["farther", "-", () => zoom(0.8)],
  ["fit", "0", fit],
];
COMMANDS.forEach(([id, , action]) => byId(id).addEventListener("click", action));

byId("world").addEventListener("click", ({ target, defaultPrevented }) => {
  const name = target instanceof HTMLButtonElement && !defaultPrevented && target.dataset.node;
  if (name) toggleBox(name);
});
// Tab may reach a box's button that is outside the view.
byId("world").addEventListener("keyup", ({ key, target }) => {
  const { node, path } = target instanceof HTMLElement ? target.dataset : {};
  const box = key === "Tab" && scene.boxes.get(node ?? path ?? "");
  if (box) reveal(node ? { ...areaOf([box]), top: box.top + box.height - 60 } : areaInBox(box, null));
});

addEventListener("keydown", (event) => {
  if (event.target === byId("search") || event.ctrlKey || event.metaKey || event.altKey) return;
  const command = COMMANDS.find(([, keys]) => [...keys].includes(event.key.toLowerCase()));
  const arrow = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
  if (command) byId(command[0]).click();
  else if (event.key === "/") byId("search").focus();
  else if (event.key === "Escape") location.hash = view.node && view.column !== null ? fragment(view.node.name) : "";
  else if (!arrow || document.activeElement?.closest("#panel")) return;
  else if (event.shiftKey) pan(-80 * arrow[0], -80 * arrow[1]);
  else moveFocus(arrow[0], arrow[1]);
  event.preventDefault();
});
addEventListener("hashchange", () => {
  readFragment();
  keepingFocus(() => {
    showGraph(true);
    renderPanel();
  });
});
// On a phone the height alone changes whenever the keyboard opens, which is no reason for a new layout.
let windowWidth = innerWidth;
addEventListener("resize", () => {
  if (innerWidth !== windowWidth && !hasUserZoom()) keepingFocus(() => showGraph(false));
  else if (view.node) pathBoxes().forEach((box) => box.node === view.node && reveal(areaInBox(box, view.column)));
  windowWidth = innerWidth;
});

byId("project").textContent = data.project;
byId("near").toggleAttribute("disabled", data.isLarge);
readFragment();
showGraph(false);
renderPanel();
