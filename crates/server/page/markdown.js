// Markdown's blocks, from text that may stop anywhere. HTML in it is only text.

import { copyButton, element } from "./dom.js";
import { highlight } from "./highlight.js";
import { inline } from "./inline.js";

const MAX_DEPTH = 12;
const MAX_COLUMNS = 64;
const FENCE = /^( *)(`{3,}(?=[^`]*$)|~{3,}) *(\S*)/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)])(?: {1,4}|$)/;
const TASK = /^\[([ xX])\] /;

const isBlank = (line) => !line?.trim();
const indentOf = (line) => line.search(/[^ ]|$/);
const untab = (line) => line.replace(/^\t/, "    ");
const dedent = (line, width) => line.slice(Math.min(width, indentOf(line)));

export function markdown(text) {
  return blocks(text.split(/\r?\n/), 0);
}

function blocks(lines, depth) {
  if (depth > MAX_DEPTH) return [element("p", {}, lines.join("\n"))];
  const nodes = [];
  for (let start = 0; start < lines.length; ) {
    if (isBlank(lines[start])) {
      start++;
      continue;
    }
    const [node, end] = (readerFor(lines, start) ?? paragraph)(lines, start, depth);
    nodes.push(node);
    start = end;
  }
  return nodes;
}

/** A reader returns its node and the index of the first line after it. */
function readerFor(lines, index) {
  const line = lines[index];
  if (FENCE.test(line)) return code;
  if (HEADING.test(line)) return heading;
  if (RULE.test(line)) return () => [element("hr"), index + 1];
  if (QUOTE.test(line)) return quote;
  if (ITEM.test(line)) return list;
  return line.includes("|") && isTableRule(lines[index + 1]) ? table : null;
}

function endOf(lines, from, belongs) {
  while (from < lines.length && belongs(lines[from], from)) from++;
  return from;
}

function paragraph(lines, start) {
  const end = endOf(lines, start + 1, (line, index) => !isBlank(line) && !readerFor(lines, index));
  const text = lines.slice(start, end).map((line) => line.trim());
  return [element("p", {}, inline(text.join("\n"))), end];
}

function heading(lines, start) {
  const [, marks, text] = HEADING.exec(lines[start]);
  return [element(`h${Math.min(marks.length + 1, 6)}`, {}, inline(text)), start + 1];
}

function code(lines, start) {
  const [, indent, fence, language] = FENCE.exec(lines[start]);
  const closes = (line) => line.trim().startsWith(fence) && /^[`~]+$/.test(line.trim());
  const end = endOf(lines, start + 1, (line) => !closes(line));
  const text = lines.slice(start + 1, end).map((line) => dedent(line, indent.length)).join("\n");
  const bar = element("figcaption", {}, element("span", {}, language || "text"), copyButton("Copy code", () => text));
  const listing = element("pre", { tabIndex: 0 }, element("code", {}, highlight(text, language)));
  return [element("figure", {}, bar, listing), end + 1];
}

function quote(lines, start, depth) {
  const end = endOf(lines, start, (line) => QUOTE.test(line));
  const inner = lines.slice(start, end).map((line) => line.replace(QUOTE, ""));
  return [element("blockquote", {}, blocks(inner, depth + 1)), end];
}

function list(lines, start, depth) {
  const [, , first] = ITEM.exec(lines[start]);
  const node = first ? element("ol", { start: Number(first) }) : element("ul");
  for (;;) {
    const match = ITEM.exec(lines[start] ?? "");
    if (!match || Boolean(match[2]) !== Boolean(first) || RULE.test(lines[start])) return [node, start];
    const [marker, indent] = match;
    const end = endOf(lines, start + 1, (line) => isBlank(line) || indentOf(untab(line)) > indent.length + 1);
    const rest = lines.slice(start + 1, end).map((line) => dedent(untab(line), marker.length));
    const text = lines[start].slice(marker.length).replace(TASK, (_, mark) => (mark === " " ? "☐ " : "☑ "));
    node.append(element("li", {}, blocks([text, ...rest], depth + 1)));
    start = end;
  }
}

function cellsOf(line) {
  const cells = line.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/);
  return cells.map((cell) => cell.trim().replaceAll("\\|", "|"));
}

function isTableRule(line) {
  if (!line?.includes("|")) return false;
  const cells = cellsOf(line);
  return cells.length <= MAX_COLUMNS && cells.every((cell) => /^:?-+:?$/.test(cell));
}

function table(lines, start) {
  const alignment = (rule) => (!rule.endsWith(":") ? "left" : rule.startsWith(":") ? "center" : "right");
  const columns = cellsOf(lines[start + 1]).map(alignment);
  const row = (line, tag) => {
    const cells = cellsOf(line);
    while (cells.length < columns.length) cells.push("");
    return element("tr", {}, cells.map((cell, index) => element(tag, { className: columns[index] ?? "" }, inline(cell))));
  };
  const end = endOf(lines, start + 2, (line) => line.includes("|"));
  const body = element("tbody", {}, lines.slice(start + 2, end).map((line) => row(line, "td")));
  const node = element("table", {}, element("thead", {}, row(lines[start], "th")), body);
  return [element("div", { className: "table", tabIndex: 0 }, node), end];
}
