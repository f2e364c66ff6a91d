// Starting an experiment, reading it, and acting on it.

import { describeEngine, request } from "./api.js";
import { $, busy, confirmed, count, el, empty, fill, message, percent, showError, signed, whole } from "./dom.js";

const POLL_MS = 5000;
const DATES = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "short" });
const METHODS = {
  interleave: {
    name: "Interleaving",
    share: 100,
    most: 100,
    help: "These searchers see both variants' results mixed on one page. It needs few clicks.",
  },
  split: { name: "A/B split", share: 50, most: 99.9, help: "These searchers see b alone, and the others a." },
};

let timer, drawn, pollFailed;
let latest; // the experiment at the top of the screen, which the buttons act on
let asked = 0;

export function show(engine) {
  const indexOption = $("challenger").querySelector("[value=index]");
  indexOption.disabled = !engine.embeddings.length;
  if (indexOption.disabled && indexOption.selected) $("challenger").value = "engine";
  showChallenger();
  const noData = "This server runs with `--no-log`, so an experiment gets no data from it, and none can be started here.";
  fill($("no-log"), !engine.logging && message(noData, "warning"));
  $("start").disabled = !engine.logging;
  showError($("experiment-error"), null);
  refresh();
}

async function refresh() {
  clearTimeout(timer);
  if ($("view-experiments").hidden) return;
  const turn = ++asked;
  try {
    const overview = document.hidden && drawn ? null : await request("GET", "experiments", undefined, { seconds: 120 });
    if (turn !== asked) return;
    if (pollFailed) showError($("experiment-error"), null);
    pollFailed = false;
    if (overview) render(overview);
  } catch (error) {
    if (turn !== asked) return;
    pollFailed = true;
    showError($("experiment-error"), error);
    if (error.needsKey) return;
  }
  timer = setTimeout(refresh, POLL_MS);
}

function render(overview) {
  if (drawn === (drawn = JSON.stringify(overview))) return;
  const { experiments, can_roll_back: canRollBack } = overview;
  [latest] = experiments;
  const isRunning = experiments.some(({ status }) => status === "running");
  $("promote").hidden = $("stop").hidden = !isRunning;
  $("roll-back").hidden = !canRollBack;
  $("start-form").hidden = isRunning;
  $("experiment-layout").classList.toggle("single", isRunning);
  const text = "Try another fit, or other settings of the vector index, on some of your searchers. Their clicks decide.";
  fill($("experiments"), experiments.length ? experiments.map(card) : el("div.card", empty("No experiments yet", text)));
}

function card(experiment) {
  const { status, method, winner, started, ended } = experiment;
  const facts = [
    `Experiment ${experiment.id}`,
    `${METHODS[method].name}, ${+(100 * experiment.share).toFixed(1)}%`,
    ended ? DATES.formatRange(1000 * started, 1000 * ended) : `since ${DATES.format(1000 * started)}`,
    `${count(experiment.searches, "search", "searches")} by ${count(experiment.searchers, "searcher")}`,
  ];
  const pill = { running: "pill.live", promoted: "pill.good" }[status] ?? "pill";
  return el(
    "article.card.padded.experiment",
    el("h2", el("span", el("span.faint", "What b changes: "), experiment.change), el(`span.${pill}`, status[0].toUpperCase() + status.slice(1))),
    el("p.facts", facts.map((fact) => el("span", fact))),
    el(
      "div.outcome",
      el("div", el(`p.verdict.wins-${winner}`, experiment.verdict), experiment.interval && intervalPlot(experiment)),
      variants(experiment),
    ),
    el("p.faint", `The score is the ${experiment.measure}.`),
  );
}

function intervalPlot({ difference, interval: [low, high], winner }) {
  const reach = 1.15 * Math.max(-low, high, 0.01);
  const place = (value) => 50 + (50 * value) / reach;
  const points = (value) => signed(100 * value, 1);
  return el(
    `figure.interval.wins-${winner}`,
    el(
      "div.axis",
      { ariaHidden: "true" },
      el("i.zero"),
      el("i.range", { style: { left: `${place(low)}%`, width: `${place(high) - place(low)}%` } }),
      el("i.estimate", { style: { left: `${place(difference)}%` } }),
    ),
    el("div.ends", { ariaHidden: "true" }, el("span", "← a is better"), el("span", "0"), el("span", "b is better →")),
    el(
      "figcaption",
      el("b", `b − a = ${points(difference)} points`),
      `. The 95% interval is ${points(low)} to ${points(high)}, and holds however often you look.`,
    ),
  );
}

function variants({ a, b }) {
  const time = (value) => `${value.toFixed(1)} ms`;
  const rows = [
    ["Score", "score", percent],
    ["Searches", "searches", whole],
    ["Clicks", "clicks", whole],
    ["Carts", "carts", whole],
    ["Purchases", "purchases", whole],
    ["Median latency", "p50_ms", time],
    ["p99 latency", "p99_ms", time],
  ];
  const cells = (key, format) => [a, b].map((side) => el("td", typeof side[key] === "number" ? format(side[key]) : "–"));
  return el(
    "table",
    el("thead", el("tr", el("td"), ["a", "b"].map((name) => el("th", { scope: "col" }, name)))),
    el("tbody", rows.map(([name, key, format]) => el("tr", el("th", { scope: "row" }, name), cells(key, format)))),
  );
}

/** `ask` gets the engine as it is now, and says whether to go on. */
function act(button, label, path, body, ask) {
  return busy($(button), label, $("experiment-error"), async () => {
    if (!(await ask(await describeEngine()))) return;
    try {
      await request("POST", path, body, { seconds: Infinity });
    } finally {
      await refresh();
    }
  });
}

/** The id is taken at the click, so that neither a refresh nor another tab can change what is confirmed. */
function end(button, label, path, ask) {
  $(button).onclick = () => {
    const { id, change } = latest ?? {};
    act(button, label, path, { id }, (engine) => ask(id ? `In experiment ${id}, b changes ${change}.` : "", engine));
  };
}

function showChallenger() {
  for (const kind of ["index", "engine"]) {
    $(`challenger-${kind}`).hidden = $(`challenger-${kind}`).disabled = $("challenger").value !== kind;
  }
}

function showMethod() {
  const { share, most, help } = METHODS[$("method").value];
  Object.assign($("share"), { value: share, max: most });
  fill($("method-help"), help);
}

$("start-form").onsubmit = (event) => {
  event.preventDefault();
  const { engine, ...settings } = Object.fromEntries([...new FormData(event.target)].filter(([, value]) => value));
  const index = Object.entries(settings).map(([name, value]) => [name, name === "kind" ? value : Number(value)]);
  if ($("challenger").value === "index" && !index.length) {
    return showError($("experiment-error"), new Error("Change at least one index setting, or choose an A/A test."));
  }
  const body = { method: $("method").value, share: $("share").valueAsNumber / 100, engine };
  const warning = "The last promotion can then no longer be rolled back.";
  const ask = (now) => !now.can_roll_back || confirmed("Start an experiment?", "Its b takes the place of the old a.", "Start", warning);
  act("start", "Building b…", "experiments", index.length ? { ...body, index: Object.fromEntries(index) } : body, ask);
};
end("promote", "Promoting…", "experiments/promote", (which, engine) => {
  const warning = engine.promotion_ends_filter && "Variant b has no relevance filter, so this turns the live one off.";
  return confirmed("Promote b?", `${which} Everyone will get b. You can roll back until the models next change.`, "Promote", warning);
});
end("stop", "Stopping…", "experiments/stop", (which) =>
  confirmed("Stop this experiment?", `${which} Everyone returns to a. Its results stay, but it cannot be resumed.`, "Stop"),
);
end("roll-back", "Rolling back…", "experiments/rollback", (which) =>
  confirmed("Undo the promotion?", `${which} Everyone returns to a, and b is discarded. No document is lost.`, "Roll back"),
);
$("challenger").onchange = showChallenger;
$("method").onchange = showMethod;
showMethod();
