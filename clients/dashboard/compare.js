// Two fits of one target, side by side.
import { get, post } from "./api.js";
import { badge, card, dropZone, el, field, fill, filledTable, linkToFit, notes, quiet, subpage } from "./dom.js";
import { effectCard } from "./effect.js";
import * as format from "./format.js";
import { importanceCard } from "./plots.js";
import { scoreColumns, summary } from "./scores.js";

const sharedTarget = (a, b) => a.targets.find((name) => b.targets.includes(name));

/** Leads from a fit's page to its comparison with another of the same target. */
export function comparePicker(fit) {
  const select = el("select", { onchange: () => (location.hash = `#/compare/${fit.id}/${select.value}`) });
  const picker = Object.assign(field("Compare with", select), { hidden: true });
  get(`fits?members=${"job" in fit}`).then(({ items }) => {
    const others = items.filter((other) => other.id !== fit.id && sharedTarget(fit, other));
    select.append(new Option("choose a fit", ""), ...others.map((other) => new Option(format.title(other), other.id)));
    picker.hidden = others.length === 0;
  }, () => {});
  return picker;
}

function scoresTable(fits, scores) {
  const titles = new Set(scoreColumns(scores[1]).map(({ title }) => title));
  const columns = [
    { title: "Fit", cell: (row) => format.title(row.fit) },
    { title: "Rows", cell: (row) => format.count(row.rows) },
    ...scoreColumns(scores[0]).filter(({ title }) => titles.has(title)),
  ];
  return filledTable(columns, fits.map((fit, i) => ({ ...scores[i], fit, id: fit.id })));
}

function heldOutCard(fits, target) {
  const title = "On the rows that each held out";
  if (!fits.every((fit) => fit.validation)) return card(title, quiet("Only fits that were validated have such scores."));

  const caveat = "They may have held out different rows, so a small gap can be chance. Score one file with both to be sure.";
  const table = scoresTable(fits, fits.map((fit) => fit.validation.scores[target]));
  return card(title, quiet(caveat), table);
}

function fileCard(fits, target) {
  const place = el("div", { role: "status" });
  async function score(file) {
    const replies = await Promise.all(fits.map((fit) => post(`fits/${fit.id}/evaluate`, file)));
    return [notes(replies[0].warnings), scoresTable(fits, replies.map((reply) => reply.targets[target]))];
  }
  return card(
    "On a file of your own",
    quiet(`It needs ${target}, and should hold rows that neither fit has seen.`),
    dropZone("Drop a file here, or choose one", (file) => fill(place, () => score(file), `Scoring ${file.name}…`)),
    place,
  );
}

function overviewCard(fit) {
  const { verdict, reasons } = fit.diagnostics;
  return card([linkToFit(fit.id, format.title(fit)), " ", badge(verdict)], quiet(summary(fit)), notes(reasons));
}

function titledImportance(fit) {
  const section = importanceCard(fit.validation);
  section.querySelector("h2").append(`: ${format.title(fit)}`);
  return section;
}

async function load(ids) {
  const fits = await Promise.all([get(`fits/${ids[0]}`), get(`fits/${ids[1]}`)]);
  const title = fits.map(format.title).join(" and ");
  const target = sharedTarget(...fits);
  if (!target) throw new Error(`${title} predict different columns, so they cannot be compared.`);
  document.title = `${title} · bnnd`;

  const areSingle = fits.every((fit) => !fit.by && !fit.time);
  return [
    el("h1", {}, title),
    el("div", { class: "columns" }, fits.map(overviewCard)),
    heldOutCard(fits, target),
    fileCard(fits, target),
    areSingle && effectCard(fits, target),
    areSingle && el("div", { class: "columns" }, fits.filter((fit) => fit.validation).map(titledImportance)),
  ];
}

export const comparePage = (...ids) => subpage(() => load(ids));
