// Adding a synonym, a pin or a hide, showing what it did, and taking it back.

import { exchange, request } from "./api.js";
import { clipped, quoted, usersText } from "./documents.js";
import { $, busy, count, el, fill, showError } from "./dom.js";
import { kept } from "./storage.js";

const TRIES = 5;
const SHOWN = 3;

/** Dispatches "change" once the rules have changed. */
export const rules = new EventTarget();
// Newest first: {list, entry, query, doc, before, after}, where `entry` was added to that list of the rules.
let fixes = [];
let storage, fresh; // Only a fix that was just made is shown unfolded.

export function showFixes(engine, view) {
  storage = kept(`fixes of ${engine.name}`);
  fixes = storage.read() ?? [];
  view.querySelector(".for-fixes")?.append($("fixing"));
  showError($("fix-error"), null);
  render();
}

/** `search` is a body of POST /search, by which the effect is shown. */
export function addSynonym(button, search, meant) {
  return add(button, "synonyms", { from: search.query.trim(), to: [meant.trim()] }, search);
}

/** `action` is "pin" or "hide". */
export function addRule(button, search, action, { id, title }) {
  return add(button, "rules", { query: search.query.trim(), [action]: [id] }, search, { id, title });
}

export function synonymForm(search) {
  const input = el("input", { required: true, pattern: ".*\\S.*", placeholder: "should also find…", dir: "auto" });
  const button = el("button.small", "Add synonym");
  input.ariaLabel = `What ${search.query} should also find`;
  const onsubmit = (event) => (event.preventDefault(), addSynonym(button, search, input.value));
  return el("form.synonym", { onsubmit }, input, button);
}

const spelt = (entry) => JSON.stringify(Object.entries(entry).sort());
const placeOf = (entry, list) => list.findLastIndex((each) => spelt(each) === spelt(entry));

/** Read, change and write one list, from the start again if someone else wrote in between. */
async function edit(list, change) {
  for (let tries = 1; ; tries++) {
    const { content, headers } = await exchange("GET", "rules");
    const changed = { ...content, [list]: change(content[list] ?? []) };
    try {
      return await request("PUT", "rules", changed, { headers: { "If-Match": headers.get("ETag") } });
    } catch (error) {
      if (error.status !== 412 || tries === TRIES) throw error;
    }
  }
}

async function look(search) {
  const { final, total } = await request("POST", "console-api/compare", { matching: "close", ...search, k: 50 });
  const hits = final.filter(({ removed }) => !removed);
  return { total, ids: hits.map(({ id }) => id), titles: hits.slice(0, SHOWN).map(({ id, title }) => clipped(title || id, 120)) };
}

async function add(button, list, entry, search, doc) {
  await busy(button, "Adding…", $("fix-error"), async () => {
    const fix = { list, entry, query: search.query, doc, before: await look(search) };
    await edit(list, (entries) => {
      if (placeOf(entry, entries) >= 0) throw new Error("The rules have that already, so nothing was added.");
      return [...entries, entry];
    });
    fixes.unshift((fresh = fix));
    try {
      fix.after = await look(search);
    } finally {
      changed();
    }
  });
  $("fixing").scrollIntoView({ block: "nearest" });
}

function undo(button, fix) {
  return busy(button, "Undoing…", $("fix-error"), async () => {
    await edit(fix.list, (entries) => {
      const at = placeOf(fix.entry, entries);
      if (at >= 0) return entries.toSpliced(at, 1);
      forget(fix);
      throw new Error("That rule has been changed or removed since, so the rules were left as they are.");
    });
    forget(fix);
  });
}

function forget(fix) {
  fixes = fixes.filter((each) => spelt(each.entry) !== spelt(fix.entry));
  changed();
}

function changed() {
  storage.write(fixes);
  render();
  rules.dispatchEvent(new Event("change"));
}

function render() {
  const earlier = fixes.filter((fix) => fix !== fresh);
  const open = Boolean($("fixes").querySelector("details[open]"));
  const folded = el("details", { open }, el("summary", count(earlier.length, "earlier change")), earlier.map(card));
  fill($("fixes"), fixes.includes(fresh) && card(fresh), earlier.length > 0 && folded);
}

function card(fix) {
  const { entry, query, doc, before, after } = fix;
  const searched = el("a", { href: `#search?${new URLSearchParams({ q: query })}` }, quoted(query));
  const done = doc
    ? [entry.pin ? "Pinned " : "Hid ", quoted(doc.title || doc.id), " for ", searched, "."]
    : [searched, " now also finds ", quoted(entry.to[0]), "."];
  const button = el("button.small", { onclick: () => undo(button, fix) }, "Undo");
  const side = (name, { total, ids, titles }) => {
    const place = doc && ids.indexOf(doc.id) + 1;
    const facts = [total !== null && count(total, "result"), doc && (place ? `it is number ${place}` : "it is not shown")];
    const heading = el("p", el("b", `${name}: `), facts.filter(Boolean).join(", ") || "the first hits");
    return el("div", heading, el("ol", titles.map((title) => el("li.line", usersText(title)))));
  };
  const isSame = after && spelt(after) === spelt(before);
  return el(
    "article.card.fix",
    el("header", el("p", done, isSame && " That changed nothing in its first results."), button),
    after && !isSame && el("div.pairs", side("Before", before), side("After", after)),
  );
}
