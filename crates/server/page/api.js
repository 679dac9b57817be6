// Requests to the server.

import { byId } from "./dom.js";
import { load, save } from "./store.js";

const MARKDOWN_TIMEOUT_MS = 10_000;

let apiKey = load("key");

export class ServerError extends Error {
  /** `status` is 0 if there was no answer. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

async function request(path, options = {}, mayAskForKey = true) {
  for (;;) {
    const headers = { "Content-Type": "application/json", ...(apiKey && { Authorization: `Bearer ${apiKey}` }) };
    const response = await fetch(path, { ...options, headers }).catch(() => {
      throw new ServerError("The server cannot be reached.", 0);
    });
    if (response.ok) return response;
    if (response.status === 401 && mayAskForKey && (await askForKey())) continue;
    const body = await response.json().catch(() => null);
    throw new ServerError(body?.error?.message ?? `The server answered ${response.status}.`, response.status);
  }
}

/** Resolves to whether a key was given. */
function askForKey() {
  const dialog = byId("key");
  const form = dialog.querySelector("form");
  byId("key-note").textContent = apiKey ? "The server refused that key." : "It will be kept in this browser.";
  form.reset();
  form.onsubmit = (event) => {
    event.preventDefault();
    apiKey = form.elements.key.value.trim();
    save("key", apiKey);
    dialog.close("given");
  };
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "given"), { once: true });
  });
}

/** On a server of several models, naming one loads it. */
export async function fetchProps(model) {
  return (await request(model ? `props?model=${encodeURIComponent(model)}` : "props")).json();
}

export async function fetchModels() {
  return (await (await request("v1/models")).json()).data;
}

/** The blocks of each text. It runs in the background, so it never opens a dialog. */
export async function fetchMarkdown(texts) {
  const options = { method: "POST", body: JSON.stringify({ texts }), signal: AbortSignal.timeout(MARKDOWN_TIMEOUT_MS) };
  return (await request("page/markdown", options, false)).json();
}

/** Yields the chunks of a streamed chat completion. */
export async function* streamChat(body, signal) {
  const options = { method: "POST", body: JSON.stringify({ ...body, stream: true }), signal };
  const reader = (await request("v1/chat/completions", options)).body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new ServerError("The connection was lost before the reply ended.", 0);
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new ServerError(chunk.error.message, chunk.error.code);
      yield chunk;
    }
  }
}
