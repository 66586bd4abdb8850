// Shows SQL and steps, as they were written or as they were compiled.
import { html } from "./elements.js";

const TOKEN = /--[^\n]*|\/\*.*?\*\/|'(?:[^']|'')*'|"(?:[^"]|"")*"|[\p{L}\p{N}_$.]+|\s+|./gsu;
const CLAUSE =
  /^(select|from|where|group|having|window|qualify|order|limit|union|except|intersect|join|left|right|full|inner|cross)$/;
const KEYWORD = new RegExp(
  `${CLAUSE.source}|^(all|and|as|asc|at|between|by|case|cast|desc|distinct|else|end|exists|filter|in|interval|is|latest|` +
    "like|not|null|on|or|outer|over|partition|then|using|when|with)$",
);

/** @param {string} token @param {boolean} isKeyword */
function highlight(token, isKeyword) {
  if (/^(--|\/\*)/.test(token)) return html("span", { class: "quiet" }, token);
  const kind = /^['\d]/.test(token) ? "literal" : isKeyword || KEYWORD.test(token.toLowerCase()) ? "keyword" : null;
  return kind ? html("span", { class: kind }, token) : token;
}

/** @param {string} step */
export function stepLine(step) {
  return html(
    "div",
    {},
    (step.match(TOKEN) ?? []).map((token, index) => highlight(token, index === 0)),
  );
}

/**
 * Keeps the text's lines and comments. A line that is too long wraps under its own start.
 * @param {string} text
 * @param {boolean} isSql Otherwise it is a declaration, whose outer lines each start with a keyword.
 */
export function writtenLines(text, isSql = true) {
  const plain = text.replace(/\r\n?/g, "\n").replace(/^\n+/, "").trimEnd();
  const indents = (plain.match(/^[ \t]*(?=\S)/gm) ?? []).map((indent) => indent.replaceAll("\t", "  ").length);
  const common = indents.reduce((least, own) => Math.min(least, own), Infinity);
  /** @type {(string | HTMLElement)[][]} */
  const lines = [[]];
  for (const token of plain.match(TOKEN) ?? []) {
    const highlighted = highlight(token, false);
    for (const [index, part] of token.split("\n").entries()) {
      if (index) lines.push([]);
      const piece = typeof highlighted === "string" ? part : html("span", { class: highlighted.className }, part);
      if (part) lines[lines.length - 1].push(piece);
    }
  }
  return lines.map((line) => {
    const isIndented = typeof line[0] === "string" && !line[0].trim();
    const indent = isIndented ? String(line.shift()).replaceAll("\t", "  ").slice(common) : "";
    if (!isSql && indent.length <= 2 && typeof line[0] === "string" && /^\w/.test(line[0])) {
      line[0] = highlight(line[0], true);
    }
    return html("div", { style: `--hang: ${Math.min(indent.length, 12) + 2}ch` }, indent, line, !line.length && " ");
  });
}

/** The plan holds a query on one line, so this puts each clause on a line of its own. @param {string} sql */
export function sqlLines(sql) {
  const tokens = sql.trim().match(TOKEN) ?? [];
  const words = tokens.map((token) => token.toLowerCase());
  /** For each open bracket, the clause that its query is in. Null if it has no query. @type {(string | null)[]} */
  const open = [""];
  const lines = [html("div")];
  const startLine = (/** @type {number} */ more) => {
    const depth = 2 * (open.filter((clause) => clause !== null).length - 1) + more;
    if (!lines[lines.length - 1].hasChildNodes()) lines.pop();
    lines.push(html("div", { style: `margin-left: ${depth}ch` }));
  };
  let [previous, isInBetween] = ["", false];
  for (const [index, word] of words.entries()) {
    if (!word.trim()) {
      if (lines[lines.length - 1].hasChildNodes()) lines[lines.length - 1].append(" ");
      continue;
    }
    const clause = open[open.length - 1];
    const continues = /^(left|right|full|inner|cross|outer|distinct)$/.test(previous);
    const isCall = /^(left|right)$/.test(word) && words[index + 1] === "(";
    if (clause !== null && CLAUSE.test(word) && !continues && !isCall) {
      open[open.length - 1] = word;
      startLine(0);
    } else if (/^(where|having)$/.test(clause ?? "") && /^(and|or)$/.test(word) && !isInBetween) {
      startLine(2);
    } else if (word === ")" && open.length > 1 && open.pop() !== null) {
      startLine(0);
    }
    lines[lines.length - 1].append(highlight(tokens[index], false));
    if (word === "(") open.push(words.slice(index + 1, index + 3).includes("select") ? "" : null);
    if (word === "," && clause === "select") startLine(2);
    [previous, isInBetween] = [word, word === "between" || (isInBetween && word !== "and")];
  }
  return lines;
}
