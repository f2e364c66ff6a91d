// Building the page. A string becomes a text node, never markup.

export const $ = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `el("p.faint", {title: "…"}, "text", node)`. The properties are optional, and false children are left out. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  if (children[0]?.constructor === Object) {
    const { style, ...properties } = children.shift();
    Object.assign(node, properties);
    Object.assign(node.style, style);
  }
  node.append(...present(children));
  return node;
}

export function fill(node, ...children) {
  node.replaceChildren(...present(children));
}

/** One of the server's sentences, with what it puts in backticks set as code. */
export function sentence(text) {
  return text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? el("code", part) : part));
}

/** A caret under an excerpt becomes a mark in it, which stays in place in any font and at any width. */
export function message(text, kind = "note") {
  const [, cause = text, excerpt, indent] = text.match(/^([^]*)\n {2}(.*)\n {2}( *)\^$/) ?? [];
  if (excerpt === undefined) return el(`p.message.${kind}`, sentence(cause));
  const [letters, at] = [[...excerpt], indent.length];
  const pointed = el("samp", letters.slice(0, at).join(""), el("mark", letters[at] ?? " "), letters.slice(at + 1).join(""));
  return el(`p.message.${kind}`, sentence(cause), pointed);
}

export function showError(node, error) {
  fill(node, error && message(error.message, "error"));
}

export function empty(title, text, ...more) {
  return el("div.empty", el("h2", title), el("p", sentence(text)), more);
}

export const figure = (name, value) => el("div", el("dt", name), el("dd", value));

/** Run `work` while `button` says what is going on, and put a failure in `errors`. */
export async function busy(button, label, errors, work) {
  if (button.ariaBusy) return;
  const idle = button.textContent;
  // Not `disabled`, which would take the keyboard's focus away.
  Object.assign(button, { textContent: label, ariaBusy: "true" });
  showError(errors, null);
  try {
    await work();
  } catch (error) {
    showError(errors, error);
  } finally {
    Object.assign(button, { textContent: idle, ariaBusy: null });
  }
}

export function confirmed(title, text, action, warning) {
  const dialog = $("confirm-dialog");
  fill($("confirm-title"), title);
  fill($("confirm-text"), text);
  fill($("confirm-warning"), warning && message(warning, "warning"));
  fill($("confirm"), action);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

/** Whether a key press is free to be a shortcut. */
export function isShortcut(event) {
  const isTyping = event.target.matches("input:not([type=radio]), select");
  return !(isTyping || event.isComposing || event.altKey || document.querySelector("dialog[open]"));
}

export const count = (number, noun, plural = `${noun}s`) => `${whole(number)} ${number === 1 ? noun : plural}`;
export const whole = (number) => number.toLocaleString("en");
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const signed = (number, digits) => `${number < 0 ? "−" : "+"}${Math.abs(number).toFixed(digits)}`;
