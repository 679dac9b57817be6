// The open conversation, and the replies that are being generated.

import { showProps } from "./about.js";
import { fetchProps, streamChat } from "./api.js";
import { byId, fitHeight, icon, keepingScroll, submitOnEnter } from "./dom.js";
import { retryMarkdown } from "./markdown.js";
import { replyView, userView } from "./message.js";
import { chosenModel, offerModels } from "./models.js";
import { requestFor, setUpSettings, showServerDefaults } from "./settings.js";
import { setDrawer, setUpDrawer, showConversations } from "./sidebar.js";
import { deleteConversation, loadConversation, newConversation, saveConversation } from "./store.js";

const RECONNECT_MS = 1500;

const prompt = byId("prompt");
const scroller = byId("scroller");

let current;
let updateLastReply = () => {};
let frame = 0;
let isConnected = false;
/** By conversation id. A reply goes on while another conversation is open. */
const running = new Map();

function notify(text) {
  byId("notice").textContent = text;
  byId("notice").hidden = !text;
}

async function connect() {
  try {
    let props = await fetchProps();
    if (props.role === "router") {
      await offerModels(connect);
      const model = chosenModel();
      byId("placement").hidden = true;
      props = await fetchProps(model);
      if (model !== chosenModel()) return;
    }
    showProps(props);
    showServerDefaults(props.default_generation_settings?.params);
    isConnected = true;
    retryMarkdown();
    notify("");
  } catch (error) {
    const isLoading = error.status === 503;
    byId("model").textContent = isLoading ? "Loading the model…" : "Not connected";
    notify(isLoading ? "" : error.message);
    if (isLoading || error.status === 0) setTimeout(connect, RECONNECT_MS);
  }
}

function keep(conversation) {
  conversation.updated = Date.now();
  if (!saveConversation(conversation)) {
    notify("This conversation could not be saved: the browser’s storage is full or turned off.");
  }
  showConversations(current.id, remove);
}

function remove(id) {
  running.get(id)?.controller.abort();
  running.delete(id);
  deleteConversation(id);
  if (id === current.id) location.hash = "";
  showConversations(current.id, remove);
}

function openFromAddress() {
  const id = location.hash.slice(1);
  current = running.get(id)?.conversation ?? loadConversation(id) ?? newConversation();
  showConversations(current.id, remove);
  showMessages();
}

function showMessages() {
  updateLastReply = () => {};
  const view = (message, index) => {
    if (message.role === "user") return userView(message, (content) => replaceFrom(index, { role: "user", content }));
    const { node, update } = replyView(message, () => regenerate(index));
    updateLastReply = update;
    return node;
  };
  byId("messages").replaceChildren(...current.messages.map(view));
  byId("welcome").hidden = current.messages.length > 0;
  showProgress();
  scroller.scrollTop = scroller.scrollHeight;
}

function showProgress() {
  const isRunning = running.has(current.id);
  keepingScroll(() => updateLastReply(isRunning));
  byId("send").hidden = isRunning;
  byId("stop").hidden = !isRunning;
  byId("messages").classList.toggle("running", isRunning);
}

function showProgressSoon() {
  frame ||= requestAnimationFrame(() => {
    frame = 0;
    showProgress();
  });
}

function regenerate(index) {
  if (index === current.messages.length - 1 || confirm("Replace this reply and all that follows it?")) replaceFrom(index);
}

/** Puts `messages` in the place of those from `index` on, and asks for a reply. */
async function replaceFrom(index, ...messages) {
  const conversation = current;
  if (running.has(conversation.id)) return;
  const reply = { role: "assistant", content: "", reasoning: "" };
  conversation.messages.splice(index, Infinity, ...messages, reply);
  const controller = new AbortController();
  running.set(conversation.id, { conversation, controller });
  history.replaceState(null, "", `#${conversation.id}`);
  keep(conversation);
  showMessages();
  byId("announcer").textContent = "";
  if (!matchMedia("(pointer: coarse)").matches) prompt.focus();

  await generate({ ...requestFor(conversation.messages), model: chosenModel() }, reply, controller.signal);
  // It is no longer listed if the conversation was deleted.
  if (running.delete(conversation.id)) keep(conversation);
  showProgress();
  if (reply.error) return;
  byId("announcer").textContent = "The reply has ended.";
  if (isConnected) retryMarkdown();
  else connect();
}

async function generate(body, reply, signal) {
  try {
    for await (const { choices, timings } of streamChat(body, signal)) {
      const { delta, finish_reason } = choices?.[0] ?? {};
      reply.content += delta?.content ?? "";
      reply.reasoning += delta?.reasoning_content ?? "";
      reply.ending = finish_reason ?? reply.ending;
      reply.timings = timings ?? reply.timings;
      showProgressSoon();
    }
  } catch (error) {
    if (signal.aborted) reply.ending = "stopped";
    else reply.error = error.message;
  }
}

const stop = () => running.get(current.id)?.controller.abort();

for (const button of document.querySelectorAll("[data-icon]")) button.prepend(icon(button.dataset.icon));
for (const button of document.querySelectorAll("[data-close]")) button.onclick = () => button.closest("dialog").close();

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  const content = prompt.value;
  if (!content.trim() || running.has(current.id)) return;
  prompt.value = "";
  fitHeight(prompt);
  replaceFrom(current.messages.length, { role: "user", content });
};
byId("stop").onclick = stop;
byId("new-chat").onclick = () => {
  location.hash = "";
  setDrawer(false);
  prompt.focus();
};
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !document.querySelector("dialog[open]")) stop();
});
addEventListener("hashchange", openFromAddress);
addEventListener("storage", () => {
  const stored = loadConversation(current.id);
  if (stored?.updated > current.updated) openFromAddress();
  else showConversations(current.id, remove);
});
addEventListener("pagehide", () => running.forEach(({ conversation }) => keep(conversation)));

submitOnEnter(prompt);
setUpSettings();
setUpDrawer();
openFromAddress();
connect();
