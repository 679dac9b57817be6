// Which model the server runs, and where.

import { byId, element } from "./dom.js";

export function showProps({ model_alias, model_path = "", build_info, default_generation_settings, placement = {} }) {
  const name = (model_alias || model_path).split(/[\\/]/).filter(Boolean).pop() ?? "Model";
  const { device, description, threads, fallbacks = [] } = placement;
  const context = default_generation_settings?.n_ctx;

  byId("model").textContent = name;
  byId("welcome-detail").textContent = device ? `${name}, running on ${description || device}` : name;

  const chip = byId("placement");
  const warning = fallbacks.length > 0 && `${fallbacks.length} fallback${fallbacks.length > 1 ? "s" : ""}`;
  chip.textContent = [device ?? "About", warning].filter(Boolean).join(" · ");
  chip.classList.toggle("warning", warning);
  chip.hidden = false;
  chip.onclick = () => byId("about").showModal();

  const facts = {
    Model: model_path,
    Device: [device, description].filter(Boolean).join(": "),
    Threads: threads && String(threads),
    Context: context && `${context.toLocaleString()} tokens`,
    Fallbacks: warning ? element("ul", {}, fallbacks.map((reason) => element("li", {}, reason))) : "None",
    Build: build_info,
  };
  const known = Object.entries(facts).filter(([, value]) => value);
  byId("facts").replaceChildren(...known.flatMap(([term, value]) => [element("dt", {}, term), element("dd", {}, value)]));
}
