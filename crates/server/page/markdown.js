// Shows Markdown that the server has parsed. Until it answers, or if it cannot, the text shows as plain text.

import { fetchMarkdown } from "./api.js";
import { copyButton, element, keepingScroll, updateChildren } from "./dom.js";

/** Small enough that the newest messages of a long conversation are ready at once. */
const BATCH_CHARACTERS = 16_000;
const MIN_PAUSE_MS = 40;
/** The model shares the server's cores, so a stream spends at most a fifth of its time on rendering. */
const PAUSE_PER_RENDER = 4;
const PAUSE_AFTER_FAILURE_MS = 1000;

/** The views that need rendering, oldest first. One request is in flight at a time. */
const queue = new Set();
const failed = new Set();
let isRendering = false;

/** One text, which may grow. While it streams, only what follows its finished blocks is rendered again. */
export class MarkdownView {
  #text = "";
  #isStreaming = false;
  /** How many of the node's children are finished blocks, and the length of their source. */
  #finished = { blocks: 0, length: 0 };
  #renderedLength = 0;
  #pendingCode = new Text();
  #isPlain = true;

  constructor(className) {
    this.node = element("div", { className, dir: "auto" });
  }

  /** `text` starts with the previous one. */
  show(text, isStreaming) {
    const isSame = text === this.#text && isStreaming === this.#isStreaming;
    if (!text || (isSame && this.node.getAttribute("aria-busy") === "false")) return;
    [this.#text, this.#isStreaming] = [text, isStreaming];
    if (this.#isPlain) this.showPlain();
    else this.#extendOpenCode();
    this.node.setAttribute("aria-busy", true);
    queue.add(this);
    renderQueue();
  }

  showPlain() {
    this.#isPlain = true;
    const rest = element("p", { className: "plain" }, this.#text.slice(this.#finished.length));
    updateChildren(this.node, [rest], this.#finished.blocks);
  }

  /** Highlighting slows down as a listing grows, so its newest lines show at once, without colours. */
  #extendOpenCode() {
    const code = this.node.lastChild?.querySelector(":scope > pre > code");
    if (!code) return;
    const rendered = this.#text.slice(0, this.#renderedLength);
    if (/```|~~~/.test(this.#text.slice(rendered.trimEnd().lastIndexOf("\n") + 1))) return;
    // The server drops a listing's last line break.
    this.#pendingCode.data = this.#text.slice(rendered.replace(/\n$/, "").length);
    code.append(this.#pendingCode);
  }

  /** The text to render, and a function that takes the result. */
  nextJob() {
    // A whole text is rendered from its start, since a link's reference may be in any block.
    const [isStreaming, { length }] = [this.#isStreaming, this.#text];
    const from = isStreaming ? this.#finished : { blocks: 0, length: 0 };
    const finish = ({ blocks, finished_blocks, finished_length }) => {
      updateChildren(this.node, blocks.map(build), from.blocks);
      this.#finished = { blocks: from.blocks + finished_blocks, length: from.length + finished_length };
      [this.#isPlain, this.#renderedLength] = [false, length];
      if (length < this.#text.length) this.#extendOpenCode();
      this.node.setAttribute("aria-busy", queue.has(this));
    };
    return { view: this, text: this.#text.slice(from.length), isStreaming, finish };
  }
}

/** Tries again to render the texts that were left plain. */
export function retryMarkdown() {
  for (const view of failed) queue.add(view);
  failed.clear();
  renderQueue();
}

async function renderQueue() {
  if (isRendering) return;
  isRendering = true;
  // Lets the caller add the rest of a conversation, and put its nodes in the document.
  await null;
  for (let jobs = nextBatch(); jobs.length; jobs = nextBatch()) {
    const pause = await render(jobs);
    if (pause) await new Promise((resolve) => setTimeout(resolve, pause));
  }
  isRendering = false;
}

/** Takes the newest views from the queue. One that has left the document is queued again when it is shown. */
function nextBatch() {
  const jobs = [];
  let characters = 0;
  for (const view of [...queue].reverse()) {
    if (view.node.isConnected) {
      const job = view.nextJob();
      characters += job.text.length;
      if (jobs.length && characters > BATCH_CHARACTERS) break;
      jobs.push(job);
    }
    queue.delete(view);
    failed.delete(view);
  }
  return jobs;
}

/** Resolves to the time to wait before the next request. */
async function render(jobs) {
  const start = performance.now();
  const isStreaming = jobs.some((job) => job.isStreaming);
  try {
    const results = await fetchMarkdown(jobs.map((job) => job.text));
    keepingScroll(() => jobs.forEach((job, index) => job.finish(results[index])));
    return isStreaming ? Math.max(MIN_PAUSE_MS, PAUSE_PER_RENDER * (performance.now() - start)) : 0;
  } catch {
    keepingScroll(() => jobs.forEach(({ view }) => view.showPlain()));
    for (const { view } of jobs) failed.add(view);
    return isStreaming ? PAUSE_AFTER_FAILURE_MS : 0;
  }
}

/** A node is a string, or `[tag, attributes, ...children]`. The server chooses tags and checks links. */
function build(node) {
  if (typeof node === "string") return node;
  const [tag, attributes, ...rest] = node;
  const children = rest.map(build);
  switch (tag) {
    case "a": {
      const { href } = attributes;
      const properties = { href, title: href, target: "_blank", rel: "noopener noreferrer" };
      return element("a", properties, children.length ? children : href);
    }
    case "ol":
      return element("ol", { start: Number(attributes.start) }, children);
    case "pre":
      return listing(attributes.language, element("code", {}, children));
    case "table":
      return element("div", { className: "table", tabIndex: 0 }, element("table", {}, children));
    default:
      return element(tag, attributes.class ? { className: attributes.class } : {}, children);
  }
}

function listing(language, code) {
  const copy = copyButton("Copy code", () => code.textContent);
  const bar = element("figcaption", {}, element("span", {}, language || "text"), copy);
  return element("figure", {}, bar, element("pre", { tabIndex: 0 }, code));
}
