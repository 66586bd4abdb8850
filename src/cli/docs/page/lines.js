// Breaks a name into lines, so that a box shows all of it. The layout needs the lines before anything is drawn.

const ruler = /** @type {CanvasRenderingContext2D} */ (document.createElement("canvas").getContext("2d"));
const rootStyle = getComputedStyle(document.body);

/** These match `.head .name` and `.row` in `style.css`. */
export const FONTS = {
  name: `600 15px ${rootStyle.fontFamily}`,
  row: `600 12.5px ${rootStyle.getPropertyValue("--mono")}`,
};

/** @param {string} text @param {string} font */
export function textWidth(text, font) {
  ruler.font = font;
  return ruler.measureText(text).width;
}

/**
 * Lines end after a separator such as `_`, or anywhere in a word that is too long for a line.
 * @param {string} text
 * @param {string} font
 * @param {number} width
 */
export function wrap(text, font, width) {
  const fits = (/** @type {string} */ line) => textWidth(line, font) <= width;
  if (fits(text)) return [text];
  const lines = [""];
  for (const part of text.split(/(?<=[_\s./-])/).flatMap((word) => (fits(word) ? [word] : [...word]))) {
    if (fits(lines[lines.length - 1] + part)) lines[lines.length - 1] += part;
    else lines.push(part);
  }
  return lines;
}
