// Which view is shown.

import { access, describeEngine } from "./api.js";
import { $, count, el, empty, fill } from "./dom.js";
import * as experiments from "./experiments.js";
import * as failing from "./failing.js";
import { showFixes } from "./fixes.js";
import { askForKey } from "./key.js";
import * as rate from "./rate.js";
import * as report from "./report.js";
import { resume } from "./saving.js";
import * as search from "./search.js";

const views = new Map(Object.entries({ search, failing, rate, experiments, report }));
let visits = 0;

async function route() {
  const { hash } = location;
  const [, asked, parameters] = hash.match(/^#?(\w*)\??(.*)/);
  const name = views.has(asked) ? asked : "search";
  const visit = ++visits;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.id === `to-${name}` ? "page" : null;
    if (link.ariaCurrent) document.title = `${link.textContent} · rankloom`;
  }
  // Asked each time, since a refit may change the fields and the embeddings.
  const { engine, error } = await describeEngine().then(
    (engine) => ({ engine }),
    (error) => ({ error }),
  );
  if (visit !== visits || hash !== location.hash) return;
  for (const each of views.keys()) $(`view-${each}`).hidden = !engine || each !== name;
  fill($("unavailable"), error && unavailable(error));
  fill($("engine-name"), engine && [el("b", engine.name), ` · ${count(engine.documents, "document")}`]);
  $("change-key").hidden = !engine?.keys;
  if (!engine) return;
  resume(engine);
  showFixes(engine, $(`view-${name}`));
  views.get(name).show(engine, new URLSearchParams(parameters));
}

function unavailable(error) {
  if (!error.needsKey) {
    return empty("The engine is out of reach", error.message, el("button", { onclick: route }, "Try again"));
  }
  const button = el("button.primary", { onclick: () => askForKey() }, "Enter the key");
  return empty("This server has keys", "The console needs the admin key.", button);
}

access.addEventListener("unlocked", route);
addEventListener("hashchange", route);
route();
