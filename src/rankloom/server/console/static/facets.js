// Filters: the values that can be chosen beside the results, and those that are chosen.

import { asText, clipped, usersText } from "./documents.js";
import { $, el, fill, whole } from "./dom.js";

const FEW = 6;
const SIGNS = { gte: "≥", gt: ">", lte: "≤", lt: "<" };

let chosen = new Map(); // by field, as `filters` takes them: a list of values, or a range
let sections = new Map();
let onChange;

const isRange = (wanted) => wanted?.constructor === Object;
const valuesOf = (field) => (chosen.has(field) && !isRange(chosen.get(field)) ? [chosen.get(field)].flat() : []);
// The server spells a value as its oldest document does, which need not be how it was chosen.
const folded = (value) => asText(value).normalize("NFKD").replace(/\p{M}/gu, "").replace(/\s+/g, " ").trim().toLowerCase();
const isSame = (one, other) => folded(one) === folded(other);

export const filters = () => (chosen.size ? Object.fromEntries(chosen) : null);

/** `given` is the JSON of `filters`, from the page's address. */
export function setUp(engine, given, changed) {
  onChange = changed;
  try {
    chosen = new Map(Object.entries(JSON.parse(given) ?? {}));
  } catch {
    chosen = new Map();
  }
  sections = new Map(engine.facets.map((field) => [field, section(field, engine.kinds[field])]));
  fill($("facets"), [...sections.values()].map(({ node }) => node));
}

function set(field, wanted) {
  if (Object.keys(wanted).length) chosen.set(field, wanted);
  else chosen.delete(field);
  onChange();
}

export function choose(field, value, isChosen = true) {
  const others = valuesOf(field).filter((each) => !isSame(each, value));
  set(field, isChosen ? [...others, value] : others);
}

function section(field, kind) {
  const { body, update } = kind === "number" || kind === "date" ? range(field, kind) : values(field);
  return { node: el("fieldset.facet", el("legend", usersText(field)), body), update };
}

/** Its boxes are made once, so that an answer never interrupts typing in them. */
function range(field, kind) {
  const box = (name) => el("input", { type: kind, step: "any", ariaLabel: `${field} ${name}`, onchange: read });
  const boxes = { gte: box("from"), lte: box("to") };
  const extent = el("p.faint");
  function read() {
    const given = Object.entries(boxes).filter(([, { value }]) => value);
    set(field, Object.fromEntries(given.map(([bound, { value }]) => [bound, kind === "number" ? Number(value) : value])));
  }
  function update({ min, max }) {
    const shown = (end) => (kind === "date" ? end.slice(0, 10) : end.toLocaleString("en", { maximumSignificantDigits: 10 }));
    fill(extent, min !== null && `${shown(min)} to ${shown(max)}`);
    for (const [bound, input] of Object.entries(boxes)) {
      if (input !== document.activeElement) input.value = chosen.get(field)?.[bound] ?? "";
    }
    return min !== null;
  }
  Object.assign(boxes.gte, { placeholder: "from" });
  Object.assign(boxes.lte, { placeholder: "to" });
  return { body: [el(`div.bounds.${kind}`, Object.values(boxes)), extent], update };
}

function values(field) {
  const body = el("div");
  let isOpen = false;
  function update(facet) {
    const focused = body.contains(document.activeElement) && document.activeElement.name;
    const isChosen = (value) => valuesOf(field).some((each) => isSame(each, value));
    const listed = facet.values.filter(({ value }, at) => isOpen || at < FEW || isChosen(value));
    const rows = listed.map(({ value, count }) => {
      const onchange = ({ target }) => choose(field, value, target.checked);
      const box = el("input", { type: "checkbox", name: `=${value}`, checked: isChosen(value), onchange });
      return el("label", box, usersText(clipped(asText(value), 80)), el("span.count", whole(count)));
    });
    const onclick = () => ((isOpen = !isOpen), update(facet));
    fill(
      body,
      rows,
      isOpen && facet.more && el("p.faint", "Rarer values are not listed."),
      facet.values.length > FEW && el("button.quiet.small", { name: "more", onclick }, isOpen ? "Fewer" : "More"),
    );
    [...body.querySelectorAll("[name]")].find(({ name }) => name === focused)?.focus();
    return facet.values.length > 0;
  }
  return { body, update };
}

export function showFacets(facets) {
  const counted = new Map(Object.entries(facets));
  for (const [field, { node, update }] of sections) node.hidden = !(counted.has(field) && update(counted.get(field)));
  $("facet-panel").hidden = [...sections.values()].every(({ node }) => node.hidden);
}

export function removable(text, onclick) {
  return el("button.chip.chosen", { onclick, ariaLabel: `Remove the filter ${text}` }, usersText(clipped(text, 100)), "×");
}

export function chosenChips() {
  return [...chosen].map(([field, wanted]) => {
    if (!isRange(wanted)) return valuesOf(field).map((value) => removable(`${field}: ${asText(value)}`, () => choose(field, value, false)));
    const bounds = Object.entries(wanted).map(([bound, value]) => `${SIGNS[bound] ?? bound} ${value}`);
    return removable(`${field} ${bounds.join(", ")}`, () => set(field, {}));
  });
}
