// How much is rated, and the relevance filter that the ratings train.

import { describeEngine, request } from "./api.js";
import { $, busy, confirmed, count, el, figure, fill, percent, showError, whole } from "./dom.js";

let asked = 0;

export async function showSummary() {
  const turn = ++asked;
  showError($("filter-error"), null);
  try {
    const summary = await request("GET", "ratings");
    if (turn === asked) render(summary);
  } catch (error) {
    if (turn === asked) showError($("filter-error"), error);
  }
}

function render({ ratings, irrelevant, queries, queries_with_relevant: answered, filter }) {
  fill(
    $("rating-counts"),
    figure("Results rated", whole(ratings)),
    figure("Not relevant", whole(irrelevant)),
    figure("Queries", whole(queries)),
    figure("With a relevant result", whole(answered)),
  );
  Object.assign($("filter-state"), { textContent: filter ? "On" : "Off", className: filter ? "pill good" : "pill" });
  $("filter-off").hidden = !filter;
  if (!filter) {
    return fill($("filter"), el("p.faint", "A model learns from the ratings, and removes the results that it finds irrelevant."));
  }
  const measured = filter.out_of_fold;
  const sample = `${count(measured.ratings, "rating")} of ${count(measured.queries, "query", "queries")}`;
  fill(
    $("filter"),
    el(
      "dl.figures",
      figure("Precision before", percent(measured.precision_before)),
      figure("Precision after", percent(measured.precision_after)),
      figure("Irrelevant removed", percent(measured.irrelevant_removed)),
      figure("Relevant removed", percent(measured.recall_loss)),
    ),
    el("p.faint", `Out of fold, on ${sample}. On new queries it loses at most ${percent(filter.recall_loss)} of recall, with 95% confidence.`),
    filter.remarks.map((remark) => el("p.faint", remark)),
  );
}

function change(button, label, method, body) {
  const action = method === "POST" ? "Train the filter" : "Turn the filter off";
  return busy(button, label, $("filter-error"), async () => {
    const warning = "The last promotion can then no longer be rolled back.";
    const { can_roll_back: endsRollBack } = await describeEngine();
    if (endsRollBack && !(await confirmed(`${action}?`, "It changes the live engine.", action, warning))) return;
    await request(method, "ratings/filter", body, { seconds: Infinity });
    await showSummary();
  });
}

$("filter-form").onsubmit = (event) => {
  event.preventDefault();
  change($("train"), "Training…", "POST", { recall_loss: $("recall-loss").valueAsNumber / 100 });
};
$("recall-loss").oninput = () => showError($("filter-error"), null);
$("filter-off").onclick = () => change($("filter-off"), "Turning off…", "DELETE");
