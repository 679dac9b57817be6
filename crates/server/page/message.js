// The views of single messages.

import { copyButton, element, fitHeight, iconButton, submitOnEnter } from "./dom.js";
import { MarkdownView } from "./markdown.js";

const ENDINGS = { stopped: "Stopped", length: "Cut off at the token limit" };
/** By message. A conversation's nodes are made again with each turn, but its replies are rendered once. */
const markdownViews = new WeakMap();

function article(className, label, ...children) {
  const node = element("article", { className }, ...children);
  node.setAttribute("aria-label", label);
  return node;
}

export function userView(message, onEdit) {
  const edit = iconButton("edit", "Edit", () => {
    const form = editor(message.content, onEdit, () => {
      node.replaceChildren(bubble, footer);
      edit.focus();
    });
    node.replaceChildren(form);
    fitHeight(form.elements[0]);
    form.elements[0].focus();
  });
  const bubble = element("div", { className: "bubble", dir: "auto" }, message.content);
  const footer = element("footer", {}, copyButton("Copy message", () => message.content), edit);
  const node = article("user", "You", bubble, footer);
  return node;
}

function editor(value, onSave, onCancel) {
  const textarea = element("textarea", { value, required: true });
  textarea.setAttribute("aria-label", "Edited message");
  submitOnEnter(textarea);
  const buttons = element(
    "div",
    { className: "buttons" },
    element("span", { className: "note leading" }, "Later messages will be replaced."),
    element("button", { type: "button", className: "outlined", onclick: onCancel }, "Cancel"),
    element("button", { className: "primary" }, "Resend"),
  );
  const form = element("form", {}, textarea, buttons);
  form.onkeydown = (event) => {
    if (event.key === "Escape") onCancel();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    if (textarea.value.trim()) onSave(textarea.value);
  };
  return form;
}

/** Returns the node, and a function that brings it up to date with `message`. */
export function replyView(message, onRegenerate) {
  const summary = element("summary");
  if (!markdownViews.has(message)) {
    markdownViews.set(message, [new MarkdownView("markdown"), new MarkdownView("markdown content")]);
  }
  const [thoughts, content] = markdownViews.get(message);
  const reasoning = element("details", {}, summary, thoughts.node);
  const error = element("p", { className: "error" });
  error.setAttribute("role", "alert");
  const status = element("span", { className: "note" });
  const copy = copyButton("Copy reply", () => message.content);
  const footer = element("footer", {}, copy, iconButton("redo", "Regenerate", onRegenerate), status);
  const node = article("assistant", "Assistant", reasoning, content.node, error, footer);

  let wasThinking = false;
  const update = (isStreaming) => {
    // It opens while the model thinks and closes for the answer. Between those, the reader decides.
    const isThinking = isStreaming && Boolean(message.reasoning) && !message.content;
    if (isThinking !== wasThinking) reasoning.open = wasThinking = isThinking;
    reasoning.hidden = !message.reasoning;
    summary.textContent = isThinking ? "Thinking…" : "Reasoning";
    thoughts.show(message.reasoning, isThinking);
    content.show(message.content, isStreaming);
    error.hidden = !message.error;
    error.textContent = message.error ?? "";
    copy.hidden = !message.content;
    status.textContent = [ENDINGS[message.ending], ...speeds(message.timings)].filter(Boolean).join(" · ");
    node.setAttribute("aria-busy", isStreaming);
  };
  update(false);
  return { node, update };
}

function speeds(timings) {
  if (!timings?.predicted_n) return [];
  const { predicted_n, predicted_per_second, prompt_n, prompt_per_second, cache_n } = timings;
  return [
    predicted_per_second && `${predicted_per_second.toFixed(1)} tokens/s`,
    `${predicted_n} generated`,
    prompt_per_second && `${prompt_n} prefilled at ${prompt_per_second.toFixed(0)}/s`,
    cache_n && `${cache_n} cached`,
  ];
}
