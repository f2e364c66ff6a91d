// A document's fields, whatever they are called and whatever they hold.

import { count, el } from "./dom.js";

const SHORT = 32;
const LONGEST = 1200;
const MOST_ITEMS = 30;

export function clipped(text, limit = LONGEST) {
  return text.length > limit ? `${text.slice(0, limit).replace(/[\ud800-\udbff]$/, "")}…` : text;
}

export function asText(value) {
  if (Array.isArray(value)) return value.map(asText).join(", ");
  return typeof value === "object" ? JSON.stringify(value) : String(value);
}

/** Isolated, so that right-to-left text cannot reorder what surrounds it. */
export const usersText = (...children) => el("bdi", children);
export const quoted = (text) => ["“", usersText(clipped(text, 120)), "”"];

/** The pieces of one of the server's highlights. */
export const marked = (pieces) => usersText(pieces.map(({ text, match }) => (match ? el("mark", text) : text)));

function withText(fields) {
  return fields.map((field) => ({ ...field, text: asText(field.value) })).filter(({ value, text }) => value !== null && text);
}

/** The pieces of the text that best shows the match, and a few short values, led by the field `first`. */
export function summary({ fields, highlights }, first) {
  const size = (pieces) => pieces.reduce((sum, { text }) => sum + text.length, 0);
  const marks = (pieces) => pieces.filter(({ match }) => match).length;
  const texts = Object.values(highlights).filter((pieces) => size(pieces) > SHORT);
  const facts = withText(fields)
    .filter(({ kind, text }) => text.length <= SHORT && kind !== "location" && kind !== "vector")
    .sort((one, other) => (other.field === first) - (one.field === first))
    .slice(0, 3)
    .map(({ name, kind, text }) => (kind === "number" || kind === "boolean" ? `${name} ${text}` : text));
  return { facts, snippet: texts.sort((one, other) => marks(other) - marks(one) || size(other) - size(one))[0] };
}

/** Every field. With `filterBy`, a category or an item of a list is a button that calls it. */
export function fieldList(fields, id, filterBy) {
  function shown({ field, value, kind, text, choices }) {
    if (kind === "vector" && Array.isArray(value)) return `a vector of ${count(value.length, "number")}`;
    if (!filterBy || !choices.length) return usersText(clipped(text));
    const chips = choices.slice(0, MOST_ITEMS).map((item) => {
      const onclick = () => filterBy(field, item);
      return el("button.chip", { onclick, title: "Filter by this" }, usersText(clipped(asText(item), 80)));
    });
    return [chips, choices.length > MOST_ITEMS && "…"];
  }
  const rows = withText(fields).map((field) => [el("dt", usersText(field.name)), el("dd", shown(field))]);
  return el("dl.fields", rows, el("dt", "id"), el("dd", usersText(id)));
}

/** What retrieved a result, in its column's colour. */
export function sourceBadge(source, rank, embeddings) {
  const kind = embeddings.includes(source) ? "embedding" : source === "keyword" || source === "votes" ? source : "note";
  const name = source === "main" ? "embedding" : source;
  return el(`span.badge.${kind}`, rank ? { title: `Rank ${rank} among the candidates from ${name}` } : null, name,
    rank && el("b", ` ${rank}`));
}
