// Colours code by what most languages share: comments, strings, numbers and keywords.

import { element } from "./dom.js";

const MAX_LENGTH = 50_000;
const KEYWORDS = new Set(
  `and as async await break case catch class const continue def default do done elif else end enum esac except export
  extends false False fi finally fn for from func function if impl import in interface is lambda let loop match mut new
  nil None not null or package private pub public raise return self static struct switch then this throw trait true True
  try type use var void while with yield`.split(/\s+/),
);

const HASH = /(?<!\S)#.*/;
const SLASHES = /\/\/.*|\/\*[^]*?(?:\*\/|$)/;
const COMMENTS = [
  [/^(py(thon)?|(ba|z)?sh|shell|ruby|rb|perl|r|ya?ml|toml|dockerfile|makefile)$/, HASH],
  [/^(c|cpp|c\+\+|cs|csharp|go|java|(java|type)script|[jt]sx?|json|kotlin|php|rs|rust|scala|swift)$/, SLASHES],
  [/^(sql|lua|haskell)$/, /--.*/],
];
// The look-arounds leave Rust's lifetimes alone.
const STRING = /"""[^]*?(?:"""|$)|"(?:[^"\\\n]|\\.)*"?|(?<![<&])'(?:[^'\\\n]|\\.){0,500}'(?!\w)/;

/** Nodes and strings for `code`. A language that is not listed stays plain. */
export function highlight(code, language) {
  const comment = COMMENTS.find(([names]) => names.test(language.toLowerCase()))?.[1];
  if (!comment || code.length > MAX_LENGTH) return [code];
  const token = new RegExp(`(${comment.source})|(${STRING.source})|(\\d[\\w.]*)|\\w+`, "g");
  const nodes = [];
  let position = 0;
  for (const { 0: text, 1: isComment, 2: isString, 3: isNumber, index } of code.matchAll(token)) {
    const className = isComment ? "comment" : isString ? "string" : isNumber ? "number" : KEYWORDS.has(text) && "keyword";
    if (!className) continue;
    nodes.push(code.slice(position, index), element("span", { className }, text));
    position = index + text.length;
  }
  return [...nodes, code.slice(position)];
}
