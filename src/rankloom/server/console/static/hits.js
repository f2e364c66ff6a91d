// One hit, which opens to say why it is there.

import { clipped, fieldList, marked, sourceBadge, summary, usersText } from "./documents.js";
import { el, sentence, signed } from "./dom.js";
import { addRule } from "./fixes.js";

const CROPPED = 200; // characters of a highlight

/** `page` has the engine, the search, the filter's threshold, the ids that are open, and `filterBy`. */
export function hitItem(hit, rank, stage, page) {
  const { facts, snippet } = summary(hit, page.sortedBy);
  const badges = [
    hit.explanation.rules?.length > 0 && el("span.badge.live", "rule"),
    hit.removed ? el("span.badge.bad", "filtered out") : sourceBadges(hit, page),
  ];
  const head = el(
    "summary",
    el("span.rank", hit.removed ? "×" : rank),
    el(
      "span.body",
      el("span.title", hit.marked_title.length ? marked(hit.marked_title) : usersText(clipped(hit.title || hit.id, CROPPED))),
      snippet && el("span.snippet", marked(snippet)),
      el("span.facts", facts.map((fact) => el("span", usersText(fact)))),
    ),
    page.isRanked && el(
      "span.aside",
      el("span.score", hit.score?.toFixed(3).replace("-", "−")),
      stage === "final" && el("span.badges", badges),
    ),
  );
  const details = el("details", head);
  const key = `${stage} ${hit.id}`;
  const explain = () => details.childElementCount === 1 && details.append(explanation(hit, stage, page));
  details.ontoggle = () => (details.open ? (page.opened.add(key), explain()) : page.opened.delete(key));
  if ((details.open = page.opened.has(key))) explain();
  const item = el(hit.removed ? "li.hit.removed" : "li.hit", details);
  item.dataset.id = hit.id;
  return item;
}

function sourceBadges(hit, { engine }) {
  return Object.entries(hit.explanation.retrieved_by).map(([source, rank]) => sourceBadge(source, rank, engine.embeddings));
}

function ruleButtons(hit, { search }) {
  const buttons = Object.entries({ pin: "Pin for this query", hide: "Hide for this query" }).map(([action, label]) => {
    return el("button.small", { onclick: ({ target }) => addRule(target, search, action, hit) }, label);
  });
  return el("div.buttons", buttons);
}

function explanation(hit, stage, page) {
  const { matched, drivers, relevance, exact, rules = [] } = hit.explanation;
  const hasQuery = Boolean(page.search.query.trim());
  const matches = Object.entries(matched).map(([field, words]) => [
    el("dt", usersText(field)),
    el("dd", words.map((word) => [el("mark", usersText(word)), " "])),
  ]);
  const needed = page.threshold?.toFixed(3);
  return el(
    "div.explanation",
    page.isRanked && ruleButtons(hit, page),
    hit.title.length > CROPPED && [el("h3", "Whole title"), el("p", usersText(hit.title))],
    rules.map((rule) => el("p", sentence(rule))),
    hit.removed && el("p", `The relevance filter removed it: its chance of relevance is below ${needed}. `, sourceBadges(hit, page)),
    relevance !== undefined && el("p", `Its chance of relevance is ${relevance.toFixed(3)}; the filter needs ${needed}.`),
    exact && el("p", `The query is its ${exact}.`),
    stage === "final" && drivers.length > 0 && [el("h3", "What drives the score"), driverBars(drivers)],
    hasQuery && [el("h3", "Matched words"), matches.length ? el("dl.fields", matches) : el("p", "It holds no word of the query.")],
    el("h3", "Fields"),
    fieldList(hit.fields, hit.id, page.filterBy),
  );
}

const breakable = (name) => name.split(/(?<=[:/])/).map((part) => [part, el("wbr")]);

function driverBars(drivers) {
  const low = Math.min(0, ...drivers.map(({ adds }) => adds));
  const span = Math.max(0, ...drivers.map(({ adds }) => adds)) - low;
  const rows = drivers.map(({ feature, value, adds }) => {
    const style = { left: `${(100 * (Math.min(adds, 0) - low)) / span}%`, width: `${(100 * Math.abs(adds)) / span}%` };
    return el(
      "li",
      el("span", el("code", usersText(breakable(feature))), el("span.faint", ` = ${value === null ? "missing" : +value.toPrecision(3)}`)),
      el("span.track", el(adds < 0 ? "i.lowers" : "i", { style })),
      el("span.adds", signed(adds, Math.abs(adds) < 0.1 ? 3 : 2)),
    );
  });
  return el("ul.drivers", rows);
}
