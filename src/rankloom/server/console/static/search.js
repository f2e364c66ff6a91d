// Search as you type, with each stage's results side by side.

import { request } from "./api.js";
import { clipped, usersText } from "./documents.js";
import { $, count, el, fill, isShortcut, message, sentence, showError, whole } from "./dom.js";
import * as facets from "./facets.js";
import { rules, synonymForm } from "./fixes.js";
import { hitItem } from "./hits.js";
import { rateFirst } from "./rate.js";

const PAUSE_MS = 120;
const FILTER_PAUSE_MS = 450; // Half of an expression is an error, so give the typist longer.
const CONTEXT = "context.";
const DEFAULTS = { where: "", sort: "", matching: "close", k: "10" }; // by the id of each control
const ORDERS = { number: ["lowest", "highest"], date: ["oldest", "newest"] };
const DEEPEST = 10000; // that the server pages to
const HINTS = { number: "number", location: "degrees", category: "any", list: "a|b", vector: "[0.1, …]" };

const opened = new Set();
let engine, timer, pending, shown;
let offset = 0;
let draft = null; // {box, text, isDeleting}, while the latest entry of the history is still being typed
let isComposing = false;

export function show(described, typed) {
  engine = described;
  fill($("sort"), el("option", { value: "" }, "relevance"), engine.sorts.map(sortOptions));
  $("query").value = typed.get("q") ?? "";
  for (const [id, usual] of Object.entries(DEFAULTS)) {
    $(id).value = typed.get(id) ?? usual;
    $(id).value ||= usual;
  }
  $("where").placeholder = exampleFilter();
  offset = Math.max(0, parseInt(typed.get("offset")) || 0);
  facets.setUp(engine, typed.get("filters"), searchAnew);
  const inputs = Object.entries(engine.context).map(([name, kind]) => {
    const input = el("input", { value: typed.get(CONTEXT + name) ?? "", placeholder: HINTS[kind], spellcheck: false });
    input.dataset.column = name;
    return el("label.inline", el("span", name), input);
  });
  fill($("context"), inputs);
  if (!matchMedia("(pointer: coarse)").matches) $("query").focus({ preventScroll: true });
  draft = null;
  history.replaceState(null, "", address());
  search();
}

function sortOptions(field) {
  const [up, down] = ORDERS[engine.kinds[field]] ?? ["A", "Z"];
  return [el("option", { value: field }, `${field}, ${up} first`), el("option", { value: `-${field}` }, `${field}, ${down} first`)];
}

function exampleFilter() {
  const named = (...kinds) => Object.keys(engine.kinds).find((name) => kinds.includes(engine.kinds[name]));
  const [category, number] = [named("category", "list"), named("number")];
  const clauses = [category && `(term ${category}:…)`, number && `(range ${number} :gte …)`].filter(Boolean);
  return clauses.length > 1 ? `(and ${clauses.join(" ")})` : (clauses[0] ?? "(term id:…)");
}

function typedContext() {
  const inputs = [...$("context").querySelectorAll("input")].filter((input) => input.value.trim());
  return inputs.map((input) => [input.dataset.column, input.value.trim()]);
}

function address() {
  const given = [
    ["q", $("query").value],
    ...Object.entries(DEFAULTS).map(([id, usual]) => [id, $(id).value !== usual && $(id).value]),
    ["filters", facets.filters() && JSON.stringify(facets.filters())],
    ["offset", offset],
    ...typedContext().map(([name, value]) => [CONTEXT + name, value]),
  ];
  return `#search?${new URLSearchParams(given.filter(([, value]) => value))}`.replace(/\?$/, "");
}

/** Each search is an entry of the history. Typing on in one `box`, or deleting on, stays within its entry. */
function searchAnew({ box, from = 0 } = {}) {
  const text = box?.value;
  const isSameBox = box && draft?.box === box;
  const isDeleting = isSameBox && draft.text.startsWith(text);
  const goesOn = isSameBox && (text.startsWith(draft.text) || (isDeleting && draft.isDeleting));
  offset = from;
  if (address() !== location.hash) history[goesOn ? "replaceState" : "pushState"](null, "", address());
  draft = box && { box, text, isDeleting };
  search();
}

/** An answer to what is no longer typed must never be shown, however late it comes. */
function cancel() {
  clearTimeout(timer);
  pending?.abort();
}

async function search() {
  cancel();
  $("to-search").href = address();
  const [query, sort, where] = [$("query").value, $("sort").value, $("where").value.trim()];
  // Browsing and sorting need a set of matches, which broad matching does not have.
  $("matching").disabled = !query.trim() || Boolean(sort);
  const matching = $("matching").disabled ? "close" : $("matching").value;
  const asked = { query, context: Object.fromEntries(typedContext()), where: where || null, filters: facets.filters(), matching };
  const page = { k: Number($("k").value), offset, sort: sort ? [sort] : null, facets: matching === "close" ? engine.facets : null };
  const { signal } = (pending = new AbortController());
  const clearWhere = () => (($("where").value = ""), searchAnew());
  fill($("chosen"), facets.chosenChips(), where && facets.removable(where, clearWhere));
  $("results").ariaBusy = "true";
  suggest(query, signal);
  try {
    const answer = await request("POST", "console-api/compare", { ...asked, ...page }, { signal });
    if (!signal.aborted) render({ ...answer, asked, page });
  } catch (error) {
    if (!signal.aborted) render(null, error);
  }
}

async function suggest(query, signal) {
  // An engine of format 1 has none, and any other fault is reported by the search itself.
  const { suggestions = [] } = await request("POST", "suggest", { query, k: 6 }, { signal }).catch(() => ({}));
  if (signal.aborted) return;
  const chips = suggestions.map((text) => {
    const onclick = () => {
      $("query").value = text;
      $("query").focus();
      searchAnew();
    };
    return el("button.chip", { type: "button", onclick }, usersText(text));
  });
  fill($("suggestions"), chips);
}

function render(answer, error) {
  shown = answer;
  showError($("search-error"), error);
  Object.assign($("results"), { hidden: !answer, ariaBusy: null });
  fill($("search-status"), answer && status(answer));
  fill($("search-synonym"), answer?.asked.query.trim() && synonymForm(answer.asked));
  if (!answer) return fill($("columns"));
  const { asked, page: { sort, k }, threshold } = answer;
  const [isRanked, sortedBy] = [answer.keyword !== null, sort?.[0].replace(/^-/, "")];
  const page = { engine, opened, search: asked, filterBy: facets.choose, threshold, isRanked, sortedBy };
  const ranking = threshold === null ? answer.ranking : `${answer.ranking}, then the relevance filter`;
  const order = isRanked ? ranking : sort ? $("sort").selectedOptions[0].text : "the whole catalogue";
  const corrected = answer.corrected ? [`Showing results for “${answer.corrected}”.`] : [];
  fill($("notices"), [...corrected, ...answer.notices.map((notice) => `Note: ${notice}`)].map((notice) => message(notice)));
  facets.showFacets(answer.facets);
  $("results").classList.toggle("unranked", !isRanked);
  fill(
    $("columns"),
    isRanked && column("keyword", "Keyword", "BM25", answer.keyword, page),
    isRanked && column("embedding", "Embedding", "cosine", answer.embedding, page),
    column("final", isRanked ? "Final" : "Results", order, answer.final, page),
  );
  const hasMore = answer.total === null ? kept(answer) === k : offset + k < answer.total;
  $("previous").disabled = !offset;
  $("next").disabled = !hasMore || offset + 2 * k > DEEPEST;
  const steps = Object.entries(answer.seconds);
  const total = steps.reduce((sum, [, seconds]) => sum + seconds, 0);
  fill($("plan"), answer.plan.map((line) => el("li", clipped(line, 400))));
  fill($("total-time"), "Time: ", milliseconds(total));
  fill($("steps"), steps.map(([name, seconds]) => el("li", name, el("span.track", share(seconds / total)), milliseconds(seconds))));
  $("rate-these").hidden = !answer.final.length || !asked.query.trim();
}

const kept = ({ final }) => final.filter((hit) => !hit.removed).length;

function status(answer) {
  const { total } = answer;
  const span = kept(answer) ? `${whole(offset + 1)}–${whole(offset + kept(answer))}` : "";
  if (total === null) return span ? `Results ${span}. Broad matching has no total.` : "No results";
  return [el("b", count(total, "result")), span && kept(answer) < total && `, showing ${span}`];
}

const milliseconds = (seconds) => el("span", `${(1000 * seconds).toFixed(1)} ms`);
const share = (part) => el("i", { style: { width: `${100 * part}%` } });

function column(stage, title, method, hits, page) {
  let rank = offset;
  const items = hits?.map((hit) => hitItem(hit, hit.removed ? null : ++rank, stage, page));
  const content = items?.length ? el("ol", items) : el("p.nothing", whyNone(stage, hits));
  return el(`section.card.column.${stage}`, { ariaLabel: title }, el("header", el("h2", title), el("span", method)), content);
}

function whyNone(stage, hits) {
  if (!hits) return ["This engine has no embedding. Refit it once it has clicks, or fit it with ", el("code", "--pretrained"), "."];
  if (!engine.documents) return sentence("The engine holds no documents. Add some with `rankloom add`.");
  if (offset) return "It has no more results.";
  const among = shown.asked.where || shown.asked.filters ? " that passes the filters" : "";
  return stage === "keyword" ? `No document${among} holds a word of this query.` : `No document${among} was found.`;
}

function searchSoon({ target }) {
  cancel();
  // While an input method composes, the box holds pinyin or kana, which is not the query.
  if (isComposing) return;
  if (target === $("query")) opened.clear();
  if (target.matches("select")) return searchAnew();
  timer = setTimeout(searchAnew, target === $("query") ? PAUSE_MS : FILTER_PAUSE_MS, { box: target });
}

/** Light up the same document in the other columns. */
function trace(event) {
  const id = event.type.endsWith("out") ? undefined : event.target.closest(".hit")?.dataset.id;
  for (const hit of $("columns").querySelectorAll(".hit")) hit.classList.toggle("same", hit.dataset.id === id);
}

const form = $("search-form");
form.addEventListener("input", searchSoon);
form.addEventListener("compositionstart", () => (isComposing = true));
form.addEventListener("compositionend", (event) => {
  isComposing = false;
  searchSoon(event);
});
form.onsubmit = (event) => event.preventDefault();
form.onkeydown = (event) => {
  // Safari ends a composition before the Enter that ends it, and gives that Enter the code 229.
  if (event.key !== "Enter" || event.isComposing || event.keyCode === 229 || !event.target.matches("input")) return;
  searchAnew({ box: event.target });
  draft = null;
};
for (const type of ["pointerover", "pointerout", "focusin", "focusout"]) $("columns").addEventListener(type, trace);
$("stage").onchange = ({ target }) => ($("columns").dataset.stage = target.value);
$("rate-these").onclick = () => {
  rateFirst({ query: shown.asked.query, context: shown.asked.context }, shown.final);
  location.hash = "rate";
};
for (const [id, step] of [["previous", -1], ["next", 1]]) {
  $(id).onclick = () => {
    searchAnew({ from: Math.max(0, offset + step * shown.page.k) });
    scrollTo(0, 0);
  };
}
const narrow = matchMedia("(max-width: 860px)");
(narrow.onchange = () => ($("facet-panel").open = !narrow.matches))();
rules.addEventListener("change", () => $("view-search").hidden || search());
addEventListener("hashchange", cancel);
addEventListener("keydown", (event) => {
  if (event.key !== "/" || $("view-search").hidden || !isShortcut(event) || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  $("query").select();
});
