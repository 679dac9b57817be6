// What the browser keeps. Each conversation has its own key, so that two tabs do not overwrite each other's.

const PREFIX = "guanaco.v1.";
const CONVERSATION = "conversation.";

export function load(name) {
  try {
    return JSON.parse(localStorage.getItem(PREFIX + name));
  } catch {
    return null;
  }
}

/** Returns false if the storage is full or turned off. */
export function save(name, value) {
  try {
    localStorage.setItem(PREFIX + name, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}

export function newConversation() {
  return { id: crypto.getRandomValues(new Uint32Array(2)).join("-"), updated: 0, messages: [] };
}

export function loadConversation(id) {
  const conversation = load(CONVERSATION + id);
  const isWhole = Array.isArray(conversation?.messages) && typeof conversation.messages[0]?.content === "string";
  return isWhole ? conversation : null;
}

export const saveConversation = (conversation) => save(CONVERSATION + conversation.id, conversation);

export const deleteConversation = (id) => localStorage.removeItem(PREFIX + CONVERSATION + id);

/** Newest first. */
export function conversations() {
  const start = PREFIX + CONVERSATION;
  try {
    const ids = Object.keys(localStorage).filter((key) => key.startsWith(start)).map((key) => key.slice(start.length));
    return ids.map(loadConversation).filter(Boolean).sort((a, b) => b.updated - a.updated);
  } catch {
    return [];
  }
}
