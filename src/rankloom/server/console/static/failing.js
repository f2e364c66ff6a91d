// The queries that fail searchers, each with a way to mend it.

import { request } from "./api.js";
import { clipped, usersText } from "./documents.js";
import { $, count, el, empty, figure, fill, percent, showError, whole } from "./dom.js";
import { addSynonym, synonymForm } from "./fixes.js";

let engine;
let asked = 0;

export function show(described) {
  engine = described;
  refresh();
}

async function refresh() {
  const turn = ++asked;
  try {
    const insights = await request("GET", `insights?days=${$("days").value}`, undefined, { seconds: 120 });
    if (turn !== asked) return;
    showError($("failing-error"), null);
    fill($("insights"), insights.searches ? content(insights) : nothingLogged());
  } catch (error) {
    if (turn !== asked) return;
    showError($("failing-error"), error);
    fill($("insights"));
  }
}

function nothingLogged() {
  const why = engine.logging
    ? "Queries arrive here as people search through `POST /search`."
    : "This server runs with `--no-log`, so no queries arrive here.";
  return el("div.card", empty("No searches in this period", why));
}

function content(insights) {
  const rate = (share) => (share === null ? "–" : percent(share));
  const link = (query) => el("a", { href: `#search?${new URLSearchParams({ q: query })}` }, usersText(clipped(query, 200)));
  const row = (what, searches, more) => el("li", el("span", what), el("span.faint", count(searches, "search", "searches")), more);
  const mendable = ({ query, searches }) => row(link(query), searches, synonymForm({ query }));
  const reworded = ({ from, to, searches }) => {
    const button = el("button.small", { onclick: () => addSynonym(button, { query: from }, to) }, "Add as a synonym");
    return row([link(from), " → ", link(to)], searches, button);
  };
  const common = ({ query, searches, click_rate: clicked }) => row(link(query), searches, el("span.faint", `${rate(clicked)} clicked`));
  const figures = el(
    "dl.figures.wide",
    figure("Searches", whole(insights.searches)),
    figure("Found nothing", rate(insights.no_result_rate)),
    figure("Clicked", rate(insights.click_rate)),
    figure("Put in a cart", rate(insights.cart_rate)),
    figure("Bought", rate(insights.purchase_rate)),
  );
  return [
    el("div.card.padded", figures),
    list("Found nothing", "If the catalogue has it under other words, add those as a synonym.", insights.no_result.map(mendable)),
    list("Got no click", "Open a query to pin the right result, or to hide a wrong one.", insights.no_click.map(mendable)),
    list("Reworded", "Searchers gave up on the first words, and tried the second.", insights.rewordings.map(reworded)),
    list("Commonest", "The queries in which a fix reaches the most people.", insights.commonest.map(common)),
  ];
}

function list(title, advice, rows) {
  const heading = el("div", el("h2", title), el("p.faint", rows.length ? advice : "None in this period."));
  return el("section.card.padded", { ariaLabel: title }, heading, el("ol.queries", rows));
}

$("days").onchange = refresh;
