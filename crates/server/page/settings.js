// The settings dialog, and the request that the settings make of a conversation.

import { byId } from "./dom.js";
import { load, save } from "./store.js";

const dialog = byId("settings");
const form = dialog.querySelector("form");
const numberInputs = [...form.querySelectorAll("input[type=number]")];

/** Each field's text, by its name. The numeric fields are named as in the API. */
let settings = load("settings") ?? {};

export function setUpSettings() {
  document.documentElement.dataset.theme = settings.theme ?? "";
  byId("open-settings").onclick = () => {
    for (const field of form.querySelectorAll("[name]")) field.value = settings[field.name] ?? "";
    dialog.showModal();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    settings = Object.fromEntries(new FormData(form));
    save("settings", settings);
    document.documentElement.dataset.theme = settings.theme;
    dialog.close();
  };
}

export function showServerDefaults(params = {}) {
  for (const input of numberInputs) {
    const value = params[input.name];
    if (input.name === "seed" || typeof value !== "number" || value < 0) continue;
    // The server's numbers have single precision.
    input.placeholder = Number(value.toPrecision(6));
  }
}

export function requestFor(messages) {
  const said = messages.filter((message) => message.content);
  const body = {
    messages: said.map(({ role, content, reasoning }) => ({ role, content, reasoning_content: reasoning || undefined })),
    timings_per_token: true,
  };
  if (settings.system?.trim()) body.messages.unshift({ role: "system", content: settings.system });
  if (settings.reasoning) body.chat_template_kwargs = { enable_thinking: settings.reasoning === "on" };
  for (const { name } of numberInputs) if (settings[name]) body[name] = Number(settings[name]);
  return body;
}
