// Markdown within a line: code, emphasis and links.

import { element } from "./dom.js";

const MAX_DEPTH = 8;
const SAFE_SCHEMES = ["http:", "https:", "mailto:"];
const EMPHASIS = { "*": ["em"], "**": ["strong"], "***": ["strong", "em"], "~~": ["del"] };

// Lengths are bounded so that no text takes quadratic time.
const TOKEN = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<ticks>`+)/,
    /(?<emphasis>\*+|_+|~~)/,
    /!?\[(?<label>[^[\]\n]{0,500})\]\((?<target>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: "[^"\n]{0,200}")?\)/,
    /<(?<angled>https?:[^\s<>]{1,2000})>/,
    /(?<bare>https?:\/\/[^\s<>`]{0,2000}[^\s<>`.,:;!?'"*_)\]])/,
    /(?<lineBreak>\n|<br ?\/?>)/,
  ]
    .map((part) => part.source)
    .join("|"),
  "g",
);

const isWordCharacter = (character = "") => /[\p{L}\p{N}]/u.test(character);

/** Nodes and strings for a text. */
export function inline(text, depth = 0) {
  if (depth > MAX_DEPTH) return [text];
  const nodes = [];
  const unclosed = new Set();
  let position = 0;
  for (;;) {
    TOKEN.lastIndex = position;
    const match = TOKEN.exec(text);
    if (!match) return [...nodes, text.slice(position)];
    nodes.push(text.slice(position, match.index));
    position = match.index + match[0].length;

    const { escaped, ticks, emphasis, label, target, angled, bare, lineBreak } = match.groups;
    if (escaped) nodes.push(escaped);
    else if (lineBreak) nodes.push(element("br"));
    else if (target) nodes.push(link(target, label ? inline(label, depth + 1) : target) ?? match[0]);
    else if (angled || bare) nodes.push(link(angled ?? bare, angled ?? bare) ?? match[0]);
    else {
      const mark = ticks ?? emphasis;
      const mayClose = !unclosed.has(mark) && (ticks || opensEmphasis(text, match.index, mark));
      const end = mayClose ? findClosing(text, position, mark) : -1;
      if (end < 0) {
        if (mayClose) unclosed.add(mark);
        nodes.push(mark);
        continue;
      }
      const inner = text.slice(position, end);
      nodes.push(ticks ? element("code", {}, inner) : emphasise(mark, inline(inner, depth + 1)));
      position = end + mark.length;
    }
  }
}

const tagsOf = (mark) => EMPHASIS[mark.replaceAll("_", "*")];
const emphasise = (mark, children) => tagsOf(mark).reduce((inner, tag) => element(tag, {}, inner), children);

function opensEmphasis(text, start, mark) {
  const isInWord = mark[0] === "_" && isWordCharacter(text[start - 1]);
  return tagsOf(mark) && !isInWord && /\S/.test(text[start + mark.length] ?? "");
}

function findClosing(text, from, mark) {
  const isCode = mark[0] === "`";
  // Marks within a code span close nothing.
  const runs = new RegExp(isCode ? "`+" : `[${mark[0]}]+|\`[^\`\\n]{1,500}\``, "g");
  runs.lastIndex = from;
  for (let run = runs.exec(text); run; run = runs.exec(text)) {
    // A run of three may close two kinds of emphasis at once.
    const fits = run[0] === mark || (!isCode && run[0] === mark[0].repeat(3));
    const isInWord = mark[0] === "_" && isWordCharacter(text[runs.lastIndex]);
    if (fits && (isCode || (/\S/.test(text[run.index - 1]) && !isInWord))) return runs.lastIndex - mark.length;
  }
  return -1;
}

/** Images become links too: loading one would tell another host about the conversation. */
function link(target, children) {
  if (!URL.canParse(target)) return null;
  const { protocol, href } = new URL(target);
  if (!SAFE_SCHEMES.includes(protocol)) return null;
  return element("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, children);
}
