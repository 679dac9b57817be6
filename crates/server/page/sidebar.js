// The list of conversations, which is a drawer on a narrow screen.

import { byId, element, iconButton } from "./dom.js";
import { conversations } from "./store.js";

const TITLE_LENGTH = 80;

export function setDrawer(isOpen) {
  document.body.classList.toggle("drawer-open", isOpen);
  document.querySelector("main").inert = isOpen;
  byId("menu").setAttribute("aria-expanded", isOpen);
  if (isOpen) byId("new-chat").focus();
}

export function setUpDrawer() {
  byId("menu").onclick = () => setDrawer(true);
  byId("scrim").onclick = () => setDrawer(false);
  matchMedia("(width < 48rem)").onchange = () => setDrawer(false);
  byId("sidebar").onkeydown = (event) => {
    if (event.key !== "Escape") return;
    event.stopPropagation();
    setDrawer(false);
    byId("menu").focus();
  };
}

export function showConversations(currentId, onDelete) {
  const row = ({ id, messages }) => {
    const title = messages[0].content.trim().slice(0, TITLE_LENGTH);
    const link = element("a", { href: `#${id}`, onclick: () => setDrawer(false) }, title);
    if (id === currentId) link.setAttribute("aria-current", "page");
    const remove = iconButton("trash", `Delete “${title}”`, () => {
      if (confirm(`Delete “${title}”?`)) onDelete(id);
    });
    return element("li", {}, link, remove);
  };
  byId("conversations").replaceChildren(...conversations().map(row));
}
