// Pans and zooms the graph, with the mouse, by touch or from code.
import { byId } from "./elements.js";

/** @typedef {{ left: number, top: number, right: number, bottom: number }} Area */

const canvas = byId("canvas");
const MARGIN = { side: 20, top: 52, bottom: 60 };
const MAX_FRAMED_SCALE = 1.1;
const camera = { x: 0, y: 0, scale: 1 };

/** At this scale the smallest text in a box is 11 px high. */
export const READABLE_SCALE = 0.92;

/** Whether the user has set the zoom. From then on only `fitArea` changes it. */
let isZoomed = false;

/** @param {Partial<typeof camera>} change @param {boolean} isAnimated */
function moveCamera(change, isAnimated) {
  Object.assign(camera, change);
  canvas.classList.toggle("gliding", isAnimated);
  canvas.classList.toggle("far", camera.scale < 0.7);
  byId("world").style.transform = `translate(${camera.x}px, ${camera.y}px) scale(${camera.scale})`;
  byId("bands").style.setProperty("--x", `${camera.x}px`);
  byId("bands").style.setProperty("--scale", String(camera.scale));
}

/** The point at `x` and `y` on the canvas stays where it is. @param {number} factor */
export function zoom(factor, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
  const scale = Math.min(2.5, Math.max(0.05, camera.scale * factor));
  const change = scale / camera.scale;
  isZoomed = true;
  moveCamera({ x: x - (x - camera.x) * change, y: y - (y - camera.y) * change, scale }, false);
}

/** @param {number} right @param {number} down */
export function pan(right, down) {
  moveCamera({ x: camera.x + right, y: camera.y + down }, false);
}

export function viewportSize() {
  const [width, height] = [canvas.clientWidth - 2 * MARGIN.side, canvas.clientHeight - MARGIN.top - MARGIN.bottom];
  return { width: Math.max(width, 1), height: Math.max(height, 1) };
}

/** @param {Area} area */
function scaleToFit({ left, top, right, bottom }) {
  const { width, height } = viewportSize();
  return Math.min(MAX_FRAMED_SCALE, width / (right - left), height / (bottom - top));
}

/** Shows all of an area, however small that makes it. @param {Area} area */
export function fitArea(area) {
  isZoomed = false;
  frame(area, area, 0.05, true);
}

/**
 * Shows as much of an area as fits at `minScale` or at the user's zoom, and always the `focus` within it.
 * @param {Area} area
 * @param {Area} focus
 * @param {number} minScale
 * @param {boolean} isAnimated
 */
export function frame(area, focus, minScale, isAnimated) {
  const { width, height } = viewportSize();
  const scale = isZoomed ? camera.scale : Math.max(minScale, scaleToFit(area));
  /** @param {number} room @param {"left" | "top"} start @param {"right" | "bottom"} end */
  const offset = (room, start, end) => {
    const centred = (/** @type {Area} */ own) => (room - (own[start] + own[end]) * scale) / 2;
    if ((area[end] - area[start]) * scale <= room) return centred(area);
    return Math.max(room - area[end] * scale, Math.min(-area[start] * scale, centred(focus)));
  };
  const [x, y] = [MARGIN.side + offset(width, "left", "right"), MARGIN.top + offset(height, "top", "bottom")];
  moveCamera({ x, y, scale }, isAnimated);
}

/** Pans as little as possible to show an area, or its top left if it is too large. @param {Area} area */
export function reveal({ left, top, right, bottom }) {
  const [{ width, height }, { scale }] = [viewportSize(), camera];
  const x = Math.max(MARGIN.side - left * scale, Math.min(camera.x, MARGIN.side + width - right * scale));
  const y = Math.max(MARGIN.top - top * scale, Math.min(camera.y, MARGIN.top + height - bottom * scale));
  if (x !== camera.x || y !== camera.y) moveCamera({ x, y }, true);
}

/** Keeps a box where it is on the screen, when a new layout has moved it. @param {Area} before @param {Area} after */
export function follow(before, after) {
  pan((before.left - after.left) * camera.scale, (before.top - after.top) * camera.scale);
}

/** Whether all of an area can be seen at once, at the current zoom. @param {Area} area */
export function fitsInView({ left, top, right, bottom }) {
  return (right - left) * camera.scale <= canvas.clientWidth && (bottom - top) * camera.scale <= canvas.clientHeight;
}

export const hasUserZoom = () => isZoomed;

/** @type {Map<number, PointerEvent>} */
const pointers = new Map();
let dragDistance = 0;

canvas.addEventListener("pointerdown", (event) => {
  if (event.button === 0) pointers.set(event.pointerId, event);
  dragDistance = 0;
});
for (const type of /** @type {const} */ (["pointerup", "pointercancel"])) {
  addEventListener(type, (event) => pointers.delete(event.pointerId));
}
addEventListener("pointermove", (event) => {
  const before = pointers.get(event.pointerId);
  if (!before) return;
  pointers.set(event.pointerId, event);
  const [right, down] = [event.clientX - before.clientX, event.clientY - before.clientY];
  dragDistance += Math.hypot(right, down);
  pan(right / pointers.size, down / pointers.size);
  const other = [...pointers.values()].find((pointer) => pointer !== event);
  if (!other) return;
  const distance = (/** @type {PointerEvent} */ own) =>
    Math.hypot(own.clientX - other.clientX, own.clientY - other.clientY);
  zoom(distance(event) / (distance(before) || 1));
});
// A drag that starts on a box does not select it.
canvas.addEventListener("click", (event) => event.detail > 0 && dragDistance > 4 && event.preventDefault(), true);
canvas.addEventListener("dragstart", (event) => event.preventDefault());
canvas.addEventListener(
  "wheel",
  (event) => {
    event.preventDefault();
    const { left, top } = canvas.getBoundingClientRect();
    // A pinch on a touchpad arrives as small wheel events with Ctrl pressed.
    const step = Math.max(-0.3, Math.min(0.3, -event.deltaY * (event.ctrlKey ? 0.01 : 0.002)));
    // A sideways swipe on a touchpad also has a little vertical movement, which is not meant as a zoom.
    if (Math.abs(event.deltaY) > Math.abs(event.deltaX))
      zoom(Math.exp(step), event.clientX - left, event.clientY - top);
    pan(-event.deltaX, 0);
  },
  { passive: false },
);
