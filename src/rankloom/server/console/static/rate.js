// Rating from the keyboard. The next result shows at once, while ratings are saved one after another.

import { request } from "./api.js";
import { asText, clipped, fieldList, sourceBadge, usersText } from "./documents.js";
import { $, count, el, empty, fill, isShortcut, showError } from "./dom.js";
import { showSummary } from "./filter.js";
import * as outbox from "./saving.js";

const GRADES = ["Not relevant", "Related", "Relevant", "Exactly it"];
const BATCH = 20;
const REFILL_AT = 5;
const RECENT = 5;

const { ledger, saving } = outbox;
const rater = Math.random().toString(36).slice(2); // The server gives each rater other results.
const skipped = new Set();
let engine, chosen, summaryTimer, displayed;
let queue = [];
let passedOver = {};
let loads = 0;
let state = "loading"; // or "more", "exhausted" or "failed"

const keys = (steps) => steps.map(({ offer }) => offer.key);

/** Put one search's hits ahead of the queue, when the view is next shown. */
export function rateFirst(asked, hits) {
  chosen = { asked, hits };
}

export async function show(described) {
  engine = described;
  for (const key of keys(ledger.steps.filter(({ grade }) => grade === undefined))) skipped.add(key);
  showSummary();
  restart();
  if (chosen) {
    const [{ asked, hits }, load] = [chosen, loads];
    chosen = null;
    try {
      const known = await request("POST", "console-api/grades", { ...asked, doc_ids: hits.map(({ id }) => id) });
      if (load !== loads) return;
      queue = hits.map(({ id, title, fields, removed, explanation }, at) => {
        return { ...asked, ...known[at], doc_id: id, title, fields, removed, sources: Object.keys(explanation.retrieved_by) };
      });
    } catch (error) {
      showError($("rate-error"), error);
    }
  }
  refill();
}

function restart() {
  queue = [];
  loads += 1;
  state = "loading";
  showError($("rate-error"), null);
  render();
}

async function refill() {
  const [load, since] = [++loads, ledger.next];
  state = "loading";
  const held = [...queue.map(({ key }) => key), ...keys(ledger.unsent.filter(({ isUndo }) => !isUndo))];
  const wholePages = $("order").querySelector(":checked").value === "true";
  try {
    const body = { rater, limit: BATCH, whole_pages: wholePages, held, skipped: [...skipped] };
    const { results, ...counts } = await request("POST", "console-api/queue", body);
    if (load !== loads) return;
    const met = new Set([...queue.map(({ key }) => key), ...keys(ledger.steps.filter(({ id }) => id >= since))]);
    queue.push(...results.filter(({ key }) => !met.has(key)));
    passedOver = counts;
    state = results.length < BATCH ? "exhausted" : "more";
  } catch (error) {
    if (load !== loads) return;
    state = "failed";
    showError($("rate-error"), error);
  }
  render();
}

function advance(grade) {
  if (!queue.length) return;
  const offer = queue.shift();
  if (grade === undefined) skipped.add(offer.key);
  outbox.record(offer, grade);
  showError($("rate-error"), null);
  // An empty queue is always asked for again, so that what is said of it is up to date.
  if (!queue.length || (queue.length <= REFILL_AT && state === "more")) refill();
  render();
}

function putBack(offer, place) {
  queue = queue.filter(({ key }) => key !== offer.key).toSpliced(place, 0, offer);
  render();
}

function undo() {
  const offer = outbox.undo();
  if (!offer) return;
  skipped.delete(offer.key);
  putBack(offer, 0);
}

function render() {
  const offer = queue[0];
  // A refill must not redraw the result that is being read, or have it read aloud again.
  if (!offer || offer !== displayed) fill($("offer"), offer ? offerCard(offer) : nothingToRate());
  displayed = offer;
  $("grades").hidden = $("skip").hidden = !offer;
  $("undo").disabled = !ledger.steps.length && !ledger.unsent.length;
  const waiting = new Set(ledger.unsent.map(({ id }) => id));
  // A rating stays listed until its undo is saved.
  const undone = ledger.unsent.filter(({ isUndo }) => isUndo).map((change) => ({ ...change, grade: change.was }));
  const listed = [...ledger.steps, ...undone].sort((one, other) => other.id - one.id);
  const recent = listed.filter(({ id }, at) => at < RECENT || waiting.has(id));
  fill($("recent"), recent.map((step) => recentItem(step, waiting.has(step.id))));
}

function recentItem({ offer, grade, isUndo }, isWaiting) {
  const [going, failed] = isUndo ? ["Undoing…", "Undo not saved"] : ["Saving…", "Not saved"];
  const progress = !isWaiting ? el("span.state.good", "Saved") : outbox.failure ? el("span.state.bad", failed) : el("span.state", going);
  return el(
    "li",
    el(`span.grade.is-${grade ?? "skipped"}`, grade === undefined ? "Skipped" : GRADES[grade]),
    el("span.line", usersText(clipped(offer.title || offer.doc_id, 200)), el("span.faint", " for ", usersText(clipped(offer.query, 200)))),
    grade !== undefined && progress,
  );
}

function offerCard(offer) {
  const isOnlyNear = offer.sources.length > 0 && offer.sources.every((source) => engine.embeddings.includes(source));
  const context = Object.entries(offer.context).map(([name, value]) => `${name} ${clipped(asText(value), 40)}`);
  const about = [offer.searches && `Asked ${count(offer.searches, "time")}`, ...context].filter(Boolean);
  return [
    el(
      "div.asked",
      el("p.label", "Query"),
      el("h2", usersText(offer.query)),
      el("p.facts", about.map((fact) => el("span", usersText(fact)))),
    ),
    el(
      "div.offered",
      el(
        "p.label",
        "Result",
        isOnlyNear ? el("span.badge.embedding", "found only by its meaning") : offer.sources.filter(Boolean).map((source) => sourceBadge(source, null, engine.embeddings)),
        offer.removed && el("span.badge.bad", "filtered out"),
        offer.grade !== null && el("span.badge", `rated ${offer.grade} before`),
      ),
      el(
        "div.scroll",
        { tabIndex: 0, role: "group", ariaLabel: "Title and fields" },
        el("h3", usersText(offer.title || offer.doc_id)),
        fieldList(offer.fields, offer.doc_id),
      ),
    ),
  ];
}

function nothingToRate() {
  if (state === "loading") return el("div.empty", el("p", "Loading the queue…"));
  const again = el("button", { onclick: () => show(engine) }, "Look again");
  if (state === "failed") return empty("The queue did not load", "The cause is above.", again);
  const others = passedOver.with_others ? `Other raters have ${count(passedOver.with_others, "result")} open.` : "";
  if (passedOver.skipped) {
    const button = el("button", { onclick: unskip }, "Show them again");
    return empty(`You skipped ${count(passedOver.skipped, "result")}`, others || "Nothing else is left.", button);
  }
  if (others) return empty("The rest is with other raters", `${others} They return when a rater leaves, or after 15 minutes.`, again);
  const source = engine.logging
    ? "Results arrive here as people search through `POST /search`."
    : "This server runs with `--no-log`, so no results arrive here.";
  return empty("Nothing is left to rate", `${source} You can also search, and choose “Rate these results”.`, again);
}

function unskip() {
  skipped.clear();
  ledger.steps = ledger.steps.filter(({ grade }) => grade !== undefined);
  outbox.send();
  show(engine);
}

saving.addEventListener("change", () => $("view-rate").hidden || (engine && render()));
saving.addEventListener("saved", () => {
  clearTimeout(summaryTimer);
  summaryTimer = setTimeout(showSummary, 300);
});
// It goes behind the result that is being read, which the next key is meant for.
saving.addEventListener("overtaken", ({ detail: offer }) => engine && putBack(offer, queue[0]?.key === offer.key ? 0 : 1));
fill(
  $("grades"),
  GRADES.map((name, grade) =>
    el(`button.is-${grade}`, { onclick: () => advance(grade), ariaKeyShortcuts: String(grade) }, el("kbd", grade), name),
  ),
);
$("undo").onclick = undo;
$("skip").onclick = () => advance();
$("order").onchange = () => {
  restart();
  refill();
};
addEventListener("keydown", (event) => {
  // A key that is held down must not rate results that nobody has read.
  if ($("view-rate").hidden || !isShortcut(event) || event.repeat) return;
  const key = event.key.toLowerCase();
  const digit = event.code.match(/^Digit([0-3])$/)?.[1] ?? key.match(/^[0-3]$/)?.[0];
  if (event.ctrlKey || event.metaKey) {
    if (key !== "z" || event.shiftKey) return;
    undo();
  } else if (digit) advance(Number(digit));
  else if (key === "u") undo();
  else if (key === "s") advance();
  else return;
  event.preventDefault();
});
addEventListener("pagehide", () => {
  if (engine) request("POST", "console-api/queue", { rater, limit: 0 }, { keepalive: true }).catch(() => {});
});
