// Ratings on their way to the server. They go one at a time and in order, and what is unsent outlasts a reload.

import { request } from "./api.js";
import { clipped } from "./documents.js";
import { $, count, el, fill, message } from "./dom.js";
import { kept } from "./storage.js";

const PATIENCE_S = 10;
const MOST_STEPS = 200;

/**
 * `steps` can be undone: {id, offer, grade}, where a skip has no grade, and `offer.grade` is what it replaced.
 * `unsent` are changes: {id, offer, was, grade, isUndo, isTried}. `lost` are sentences on those that were refused.
 */
export const ledger = { steps: [], unsent: [], lost: [], next: 0 };
/** Dispatches "change", "saved", and "overtaken" with an offer that someone else has rated. */
export const saving = new EventTarget();
export let failure = null; // why the unsent changes wait
let storage, engineName, isSending;

export function resume(engine) {
  if (engine.name !== engineName) {
    storage = kept(`ratings of ${(engineName = engine.name)}`);
    Object.assign(ledger, { steps: [], unsent: [], lost: [] }, storage.read());
  }
  send();
}

export function record(offer, grade) {
  const id = ledger.next++;
  ledger.steps = [...ledger.steps, { id, offer, grade }].slice(-MOST_STEPS);
  if (grade !== undefined) ledger.unsent.push({ id, offer, was: offer.grade, grade });
  send();
}

/** Returns the offer to show again. After an undo that failed, it only tries that one again. */
export function undo() {
  const step = failure && ledger.unsent.at(-1)?.isUndo ? undefined : ledger.steps.pop();
  if (step?.grade !== undefined) {
    const { id, offer, grade } = step;
    const last = ledger.unsent.at(-1);
    if (last?.id === id && !last.isTried) ledger.unsent.pop();
    else ledger.unsent.push({ id, offer, was: grade, grade: offer.grade, isUndo: true });
  }
  send();
  return step?.offer;
}

export async function send() {
  if (isSending) return changed();
  isSending = true;
  if (!ledger.unsent.length) failure = null;
  while (ledger.unsent.length && !(failure = await sendFirst()));
  isSending = false;
  changed();
}

/** Returns an error if trying again may help. */
async function sendFirst() {
  const [change] = ledger.unsent;
  const { offer, was, grade, isTried } = change;
  change.isTried = true;
  changed();
  try {
    const body = { query: offer.query, context: offer.context, doc_id: offer.doc_id, was, grade };
    const { found } = await request("POST", "console-api/rate", body, { seconds: PATIENCE_S });
    // An earlier try may have arrived, though its answer did not.
    if (found === was || (isTried && found === grade)) {
      ledger.unsent.shift();
      saving.dispatchEvent(new Event("saved"));
    } else {
      abandon(change, `Someone else has ${found === null ? "withdrawn its rating" : `rated it ${found}`} meanwhile.`);
      saving.dispatchEvent(new CustomEvent("overtaken", { detail: { ...offer, grade: found } }));
    }
  } catch (error) {
    if (error.status !== 400 && error.status !== 422) return error;
    abandon(change, error.message);
  }
  return null;
}

/** Whatever else was done to that result rests on this change, so it goes too. */
function abandon({ offer, isUndo }, cause) {
  const isOther = (each) => each.offer.key !== offer.key;
  const what = `${isUndo ? "undo" : "rating"} of “${clipped(offer.title || offer.doc_id, 80)}”`;
  ledger.steps = ledger.steps.filter(isOther);
  ledger.unsent = ledger.unsent.filter(isOther);
  ledger.lost.push(`Your ${what} for “${clipped(offer.query, 80)}” was not saved. ${cause}`);
}

function changed() {
  storage.write(ledger);
  const { unsent, lost } = ledger;
  const waiting = count(unsent.length, "change");
  const forget = () => ((ledger.lost = []), changed());
  fill(
    $("unsaved"),
    failure && unsent.length > 0 && el(
      "div.banner",
      message(`${waiting} to the ratings ${unsent.length === 1 ? "is" : "are"} not saved. ${failure.message}`, "error"),
      el("button", { onclick: send }, isSending ? "Trying…" : "Try again"),
    ),
    lost.length > 0 && el("div.banner", message(lost.join("\n"), "error"), el("button", { onclick: forget }, "Dismiss")),
  );
  $("to-rate").dataset.unsaved = unsent.length + lost.length || "";
  saving.dispatchEvent(new Event("change"));
}

addEventListener("beforeunload", (event) => ledger.unsent.length > 0 && event.preventDefault());
